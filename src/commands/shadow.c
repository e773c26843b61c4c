/*
 * shadow.c
 *		Making a shadow, and exchanging its files with a table's.
 *
 * CLUSTER does the same, but builds the indexes after the exchange, under the lock.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/table.h"
#include "access/toast_internals.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/session.h"
#include "catalog/statistics.h"
#include "commands/cluster.h"
#include "commands/defrem.h"
#include "commands/movement.h"
#include "commands/shadow_twins.h"
#include "commands/tablecmds.h"
#include "compat.h"
#include "parser/parse_utilcmd.h"
#include "parser/parser.h"
#include "pgstat.h"
#include "postmaster/autovacuum.h"
#include "storage/predicate.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

Shadow *
shadow_create(Relation original)
{
	Shadow	   *shadow = palloc0(sizeof(Shadow));

	shadow->original = RelationGetRelid(original);
	shadow->relid = make_new_heap(shadow->original, original->rd_rel->reltablespace, original->rd_rel->relam,
								  original->rd_rel->relpersistence, ShareUpdateExclusiveLock);
	shadow->origins = OpenTemporaryFile(false);
	CommandCounterIncrement();
	return shadow;
}

/* Of a name that was written under the pinned search path, and is looked up under the session's. */
static List *
qualified(List *name)
{
	return list_length(name) == 1 ? lcons(makeString("pg_catalog"), name) : name;
}

/* It is parsed for the original, since a copy of an expression could not refer to the whole row. */
static IndexStmt *
index_definition(const Shadow *shadow, Oid index)
{
	int			nest_level = settings_pin();
	char	   *sql = pg_get_indexdef_string(index);
	RawStmt    *raw = linitial_node(RawStmt, raw_parser(sql, RAW_PARSE_DEFAULT));
	IndexStmt  *stmt = transformIndexStmt(shadow->original, castNode(IndexStmt, raw->stmt), sql);
	ListCell   *cell;

	settings_unpin(nest_level);
	foreach(cell, stmt->indexParams)
	{
		IndexElem  *column = lfirst(cell);

		column->collation = qualified(column->collation);
		column->opclass = qualified(column->opclass);
	}
	return stmt;
}

Oid
shadow_build_index(Shadow *shadow, Oid original)
{
	IndexStmt  *stmt = index_definition(shadow, original);
	MemoryContext caller;
	Oid			built;

	stmt->idxname = NULL;
	stmt->unique = stmt->nulls_not_distinct = false;
	stmt->reset_default_tblspc = true;
	built = define_index_quietly(shadow->relid, stmt).objectId;
	CommandCounterIncrement();

	caller = MemoryContextSwitchTo(GetMemoryChunkContext(shadow));
	shadow->indexes = lappend_oid(shadow->indexes, built);
	shadow->original_indexes = lappend_oid(shadow->original_indexes, original);
	MemoryContextSwitchTo(caller);
	return built;
}

void
shadow_build_indexes(Shadow *shadow)
{
	Relation	original = table_open(shadow->original, NoLock);
	ListCell   *cell;

	CommandCounterIncrement();
	foreach(cell, list_difference_oid(RelationGetIndexList(original), shadow->original_indexes))
	{
		Relation	index = index_open(lfirst_oid(cell), AccessShareLock);

		if (index->rd_index->indisready)
			(void) shadow_build_index(shadow, lfirst_oid(cell));
		index_close(index, NoLock);
	}
	table_close(original, NoLock);
}

/* Give "rel" the files that "from" describes. */
static void
assign_files(Relation pg_class, Relation rel, const FormData_pg_class *from)
{
	HeapTuple	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(RelationGetRelid(rel)));
	Form_pg_class to;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", RelationGetRelid(rel));
	to = (Form_pg_class) GETSTRUCT(tuple);
	to->relfilenode = from->relfilenode;
	to->reltablespace = from->reltablespace;
	to->reltoastrelid = from->reltoastrelid;
	to->relpages = from->relpages;
	to->reltuples = from->reltuples;
	to->relallvisible = from->relallvisible;
	to->relfrozenxid = from->relfrozenxid;
	to->relminmxid = from->relminmxid;
	CatalogTupleUpdate(pg_class, &tuple->t_self, tuple);
	if (OidIsValid(from->reltoastrelid))
		(void) changeDependencyFor(RelationRelationId, from->reltoastrelid, RelationRelationId, from->oid, to->oid);
	RelationCloseSmgr(rel);
}

/* Under wal_level "minimal", this tells which of the two skips WAL until the commit. */
static void
exchange_newness(Relation original, Relation shadow)
{
	shadow->rd_createSubid = original->rd_createSubid;
	relation_emptied_in(shadow) = relation_emptied_in(original);
	relation_first_emptied_in(shadow) = relation_first_emptied_in(original);
	relation_note_new_files(original);
}

/* Returns the TOAST table that the original now has, if any. */
static Oid
exchange_files(Oid original_id, Oid shadow_id)
{
	Relation	pg_class = table_open(RelationRelationId, RowExclusiveLock);
	Relation	original = relation_open(original_id, AccessExclusiveLock);
	Relation	shadow = relation_open(shadow_id, AccessExclusiveLock);
	FormData_pg_class old = {0};
	FormData_pg_class new = {0};

	CheckTableNotInUse(original, "change the layout of");
	TransferPredicateLocksToHeapRelation(original);
	memcpy(&old, original->rd_rel, CLASS_TUPLE_SIZE);
	memcpy(&new, shadow->rd_rel, CLASS_TUPLE_SIZE);
	assign_files(pg_class, original, &new);
	assign_files(pg_class, shadow, &old);
	exchange_newness(original, shadow);
	relation_close(shadow, NoLock);
	relation_close(original, NoLock);
	table_close(pg_class, RowExclusiveLock);
	return new.reltoastrelid;
}

static void
adopt_toast_table(Oid toast, Oid owner)
{
	Oid			index = toast_get_valid_index(toast, AccessExclusiveLock);

	RenameRelationInternal(toast, psprintf("pg_toast_%u", owner), true, false);
	RenameRelationInternal(index, psprintf("pg_toast_%u_index", owner), true, true);
	CommandCounterIncrement();
	ResetRelRewrite(toast);
}

static bool
autovacuum_will_analyze(Relation rel, double new_rows)
{
	const StdRdOptions *options = (StdRdOptions *) rel->rd_options;

	return AutoVacuumingActive() && (options == NULL || options->autovacuum.enabled) &&
		new_rows > autovacuum_anl_thresh + autovacuum_anl_scale * new_rows;
}

/* Statistics must not keep the values of rows that have left. */
static void
renew_statistics(const Shadow *shadow)
{
	Relation	rel = table_open(shadow->original, NoLock);

	pgstat_count_truncate(rel);
	pgstat_count_heap_insert(rel, shadow->nrows);
	if (!autovacuum_will_analyze(rel, (double) shadow->nrows))
		statistics_erase(shadow->original);
	erase_inherited_statistics(shadow->original);
	table_close(rel, NoLock);
}

void
shadow_take_over(Shadow *shadow)
{
	ObjectAddress dropped = {RelationRelationId, shadow->relid, 0};
	Oid			toast;
	ListCell   *original;
	ListCell   *index;

	FileClose(shadow->origins);
	if (shadow->twins != NULL)
		twins_close(shadow->twins);
	renew_statistics(shadow);
	toast = exchange_files(shadow->original, shadow->relid);
	forboth(original, shadow->original_indexes, index, shadow->indexes)
		(void) exchange_files(lfirst_oid(original), lfirst_oid(index));
	CommandCounterIncrement();
	performDeletion(&dropped, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	if (OidIsValid(toast))
		adopt_toast_table(toast, shadow->original);
	CommandCounterIncrement();
}

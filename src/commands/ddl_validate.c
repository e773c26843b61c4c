/*
 * ddl_validate.c
 *		Checking new keys and constraints against the rows of all sites.
 *
 * By now every site has the key, and keeps writers out.  The checks are
 * ordinary queries, which the planner spreads over the sites.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/index.h"
#include "catalog/keys.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/duplicates.h"
#include "commands/group_schema.h"
#include "commands/layout.h"
#include "commands/local_sql.h"
#include "commands/locking.h"
#include "commands/partitions.h"
#include "commands/sequences.h"
#include "commands/trigger.h"
#include "executor/references.h"
#include "executor/spi.h"
#include "executor/violation.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/planner.h"
#include "planner/planner.h"
#include "transaction/cut.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#define KEY_CHECK_OPENING "SELECT fk.\""

static planner_hook_type next_planner;

/*
 * PostgreSQL checks a foreign key that it has rebuilt, or just added and validated,
 * at a time when the sites differ.  That query is given no rows; validate_keys follows.
 */
static PlannedStmt *
on_plan(Query *query, const char *sql, int options, ParamListInfo params)
{
	const DdlWatch *watch = current_watch;

	if (watch != NULL && watch->is_replayed && IsA(watch->statement, AlterTableStmt) &&
		sql != NULL && strncmp(sql, KEY_CHECK_OPENING, strlen(KEY_CHECK_OPENING)) == 0 &&
		partition_command(watch->statement) == NULL)
	{
		query->jointree->quals = makeBoolConst(false, false);
		return plan_locally(query, sql, options, params);
	}
	return next_planner(query, sql, options, params);
}

void
validation_init(void)
{
	next_planner = planner_hook;
	planner_hook = on_plan;
}

static void
validate_unique_index(Oid oid)
{
	Relation	rel = table_open(IndexGetRelation(oid, false), AccessShareLock);
	Relation	index = index_open(oid, AccessShareLock);
	GlobalTable *table = table_get(RelationGetRelid(rel));

	if (table != NULL && (index->rd_index->indisunique || index->rd_index->indisexclusion) &&
		(!table_unique_key(table, oid)->is_implied || !index->rd_index->indimmediate))
	{
		require_no_duplicates(rel, index, "create");

		/* Keys given by hand before now were never reserved. */
		sequences_skip_stored(table->relid, table_unique_key(table, oid)->key.columns);
	}
	index_close(index, NoLock);
	table_close(rel, NoLock);
}

/* NULL for any other object, and for one that has been dropped again. */
static Form_pg_constraint
as_foreign_key(ObjectAddress object)
{
	HeapTuple	tuple;

	if (object.classId != ConstraintRelationId)
		return NULL;
	tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(object.objectId));
	if (tuple == NULL || ((Form_pg_constraint) GETSTRUCT(tuple))->contype != CONSTRAINT_FOREIGN)
		return NULL;
	return (Form_pg_constraint) GETSTRUCT(tuple);
}

static char *
references_query(const ForeignKey *key)
{
	List	   *columns = NIL;

	for (int i = 0; i < key->child.ncolumns; i++)
		columns = lappend(columns,
						  pstrdup(quote_identifier(get_attname(key->child.relid,
															   key->child_attnums[i],
															   false))));
	return psprintf("SELECT %s FROM %s", join_strings(columns, ", "),
					qualified_relation_name(key->child.relid));
}

/* Those in SPI's last result. */
static void
check_references(ForeignKey *key, TupleTableSlot *row)
{
	KeyReader	reader;
	KeyBatch	keys;
	int		   *homes;

	key_reader_init(&reader, &key->child);
	key_batch_init(&keys, &key->child);
	for (uint64 n = 0; n < SPI_processed; n++)
	{
		int			nulls;

		ExecStoreAllNullTuple(row);
		for (int i = 0; i < key->child.ncolumns; i++)
			row->tts_values[key->child_attnums[i] - 1] =
				SPI_getbinval(SPI_tuptable->vals[n], SPI_tuptable->tupdesc, i + 1,
							  &row->tts_isnull[key->child_attnums[i] - 1]);
		nulls = key_read(&reader, row);
		if (nulls == 0)
			key_batch_add(&keys, reader.values, reader.isnull, 0);
		else if (nulls < key->child.ncolumns && key->match == FKCONSTR_MATCH_FULL)
			raise_partly_null(key);
	}
	SPI_freetuptable(SPI_tuptable);

	homes = lock_parents(key, &keys, LATEST_PARENTS, GetCurrentCommandId(true));
	for (int i = 0; i < keys.count; i++)
	{
		if (homes[i] == NO_HOME)
			raise_missing_parent(key, &keys, i);
	}
}

/* As on one server, for a role that cannot read both tables: each row is checked as if new. */
static void
check_each_reference(Relation child, const char *name)
{
	ForeignKey *key = table_foreign_key(table_require(RelationGetRelid(child)), name);
	TupleTableSlot *row = MakeSingleTupleTableSlot(RelationGetDescr(child), &TTSOpsVirtual);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb references",
												  ALLOCSET_DEFAULT_SIZES);
	SavedRole	saved = role_assume(child->rd_rel->relowner);
	SavedRole	owner;
	Portal		rows;

	GetUserIdAndSecContext(&owner.role, &owner.security_context);
	SetUserIdAndSecContext(owner.role, owner.security_context | SECURITY_NOFORCE_RLS);
	PushActiveSnapshot(GetLatestSnapshot());
	SPI_connect();
	rows = SPI_cursor_open_with_args(NULL, references_query(key), 0, NULL, NULL, NULL, true,
									 CURSOR_OPT_NO_SCROLL);
	for (;;)
	{
		MemoryContext caller;

		SPI_cursor_fetch(rows, true, KEYS_PER_REQUEST);
		if (SPI_processed == 0)
			break;
		caller = MemoryContextSwitchTo(context);
		check_references(key, row);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	SPI_cursor_close(rows);
	SPI_finish();
	PopActiveSnapshot();
	role_restore(saved);
	ExecDropSingleTupleTableSlot(row);
}

/* VALIDATE CONSTRAINT lets writers in, which only one query under READ COMMITTED can bear. */
static void
validate_foreign_key(Form_pg_constraint key)
{
	Relation	child = table_open(key->conrelid, AccessShareLock);
	Relation	parent = table_open(key->confrelid, AccessShareLock);
	Trigger		trigger = {0};

	if (reads_latest_rows)
		lock_tables_everywhere(list_make2_oid(key->conrelid, key->confrelid), ShareLock);
	trigger.tgname = NameStr(key->conname);
	trigger.tgconstraint = key->oid;
	trigger.tgconstrrelid = key->confrelid;
	if (!RI_Initial_Check(&trigger, child, parent))
	{
		lock_tables_everywhere(list_make2_oid(key->conrelid, key->confrelid), ShareLock);
		check_each_reference(child, NameStr(key->conname));
	}
	table_close(parent, NoLock);
	table_close(child, NoLock);
}

bool
has_row_with(Relation rel, const char *condition)
{
	SavedRole	role = role_assume_owner(RelationGetRelid(rel));
	List	   *rows = session_sql(psprintf("SELECT 1 FROM %s WHERE %s LIMIT 1",
											qualified_relation_name(RelationGetRelid(rel)), condition));

	role_restore(role);
	return rows != NIL;
}

/* The CASE keeps the planner from trusting the constraint, which is marked valid by now. */
void
validate_check(Relation rel, const ConstrCheck *check)
{
	if (has_row_with(rel, psprintf("CASE WHEN NOT (%s) THEN true END",
								   predicate_deparse(rel, stringToNode(check->ccbin)))))
		ereport(ERROR,
				errcode(ERRCODE_CHECK_VIOLATION),
				errmsg("check constraint \"%s\" of relation \"%s\" is violated by some row",
					   check->ccname, RelationGetRelationName(rel)),
				errtableconstraint(rel, check->ccname));
}

/* A split table validates all its checks by itself. */
static void
validate_postponed_check(Oid constraint)
{
	HeapTuple	tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
	Form_pg_constraint form = tuple ? (Form_pg_constraint) GETSTRUCT(tuple) : NULL;
	GlobalTable *table = form ? table_get(form->conrelid) : NULL;
	ConstrCheck check = {0};
	Relation	rel;

	if (table == NULL || table_is_split(table) || !form->convalidated || form->coninhcount > 0 ||
		(check.ccbin = check_needing_origin(tuple)) == NULL)
		return;
	check.ccname = NameStr(form->conname);
	rel = table_open(form->conrelid, AccessShareLock);
	validate_check(rel, &check);
	table_close(rel, NoLock);
}

void
validate_keys(const Effects *effects, List *constraints, List *indexes)
{
	ListCell   *cell;

	foreach(cell, effects->created)
	{
		ObjectAddress object = lfirst_object(cell);
		Form_pg_constraint key = as_foreign_key(object);

		if (key != NULL && key->convalidated && !OidIsValid(key->conparentid))
			validate_foreign_key(key);
		else if (object.classId == ConstraintRelationId)
			validate_postponed_check(object.objectId);
		else if (object.classId == RelationRelationId &&
				 get_rel_relkind(object.objectId) == RELKIND_INDEX)
			validate_unique_index(object.objectId);
	}
	foreach(cell, indexes)
	{
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_INDEX)
			validate_unique_index(lfirst_oid(cell));
	}
	foreach(cell, constraints)
	{
		Form_pg_constraint key = as_foreign_key(object_address(ConstraintRelationId,
															   lfirst_oid(cell)));

		if (key != NULL)
			validate_foreign_key(key);
		else
			validate_postponed_check(lfirst_oid(cell));
	}
}

void
tie_tables(const Effects *effects)
{
	ListCell   *cell;

	foreach(cell, effects->created)
	{
		Form_pg_constraint key = as_foreign_key(lfirst_object(cell));

		if (key != NULL && table_is_global(key->conrelid) != table_is_global(key->confrelid))
			layout_tie_tables(key->conrelid);
		if (key != NULL)
			require_references_within_groups(table_get(key->confrelid));
	}
}

static void
tie_each(void *relids)
{
	ListCell   *cell;

	foreach(cell, (List *) relids)
	{
		if (!table_is_global(lfirst_oid(cell)))
			layout_tie_tables(lfirst_oid(cell));
	}
}

void
tie_needed_tables(List *objects)
{
	with_latest_rows(tie_each, definition_local_tables(objects));
}

/*
 * maintenance.c
 *		VACUUM, CLUSTER and REINDEX at the other sites.
 *
 * They change no answer, so each site does its part by itself, and one that is
 * down is left out.  Only inside a transaction do all sites act together.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_database.h"
#include "catalog/pg_inherits.h"
#include "catalog/session.h"
#include "catalog/table.h"
#include "commands/ddl_change.h"
#include "commands/defrem.h"
#include "commands/group_schema.h"
#include "commands/locking.h"
#include "commands/maintenance.h"
#include "commands/site_session.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "transaction/fence.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* The global tables and materialized views of a schema, or of all. */
static List *
all_relations(Oid schema)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, list_concat(global_table_oids(), global_view_oids()))
	{
		if (RELKIND_HAS_STORAGE(get_rel_relkind(lfirst_oid(cell))) &&
			(!OidIsValid(schema) || get_rel_namespace(lfirst_oid(cell)) == schema))
			relids = lappend_oid(relids, lfirst_oid(cell));
	}
	return relids;
}

static List *
named_relation(const RangeVar *name)
{
	return list_make1_oid(RangeVarGetRelid(name, NoLock, true));
}

static Oid
clustered_index(Oid relid)
{
	Relation	rel = table_open(relid, AccessShareLock);
	Oid			found = InvalidOid;
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
		found = get_index_isclustered(lfirst_oid(cell)) ? lfirst_oid(cell) : found;
	table_close(rel, AccessShareLock);
	return found;
}

static List *
relations_of(Node *statement)
{
	ReindexStmt *reindex = (ReindexStmt *) statement;
	List	   *relids = NIL;
	ListCell   *cell;

	if (IsA(statement, VacuumStmt))
	{
		foreach(cell, ((VacuumStmt *) statement)->rels)
			relids = list_concat(relids,
								 named_relation(lfirst_node(VacuumRelation, cell)->relation));
		return relids != NIL ? relids : all_relations(InvalidOid);
	}
	if (IsA(statement, ClusterStmt))
		return ((ClusterStmt *) statement)->relation ?
			named_relation(((ClusterStmt *) statement)->relation) : all_relations(InvalidOid);
	if (reindex->relation != NULL)
		return named_relation(reindex->relation);
	if (reindex->kind == REINDEX_OBJECT_SCHEMA)
		return all_relations(get_namespace_oid(reindex->name, false));
	return reindex->kind == REINDEX_OBJECT_DATABASE ? all_relations(InvalidOid) : NIL;
}

static bool
has_option(List *options, const char *name)
{
	bool		is_on = false;
	ListCell   *cell;

	foreach(cell, options)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			is_on = defGetBoolean(lfirst(cell));
	}
	return is_on;
}

/* Statistics are gathered afterward, for all sites together. */
static char *
vacuum_sql(const VacuumStmt *statement, const char *relation)
{
	List	   *options = NIL;
	ListCell   *cell;

	foreach(cell, statement->options)
	{
		DefElem    *option = lfirst(cell);
		const char *value = option->arg == NULL ? "" :
			IsA(option->arg, String) ?
			quote_literal_cstr(defGetString(option)) : defGetString(option);

		options = lappend(options, psprintf("%s %s", quote_identifier(option->defname), value));
	}
	return psprintf("VACUUM (%s) %s", join_strings(lappend(options, "ANALYZE false"), ", "),
					relation);
}

/* It would become valid, though no site has seen the keys of the others. */
static void
refuse_invalid_keys(const ReindexStmt *statement, Oid relid, Oid table)
{
	List	   *invalid = table_is_global(table) ? invalid_unique_indexes(table) : NIL;

	if (relid != table)
		invalid = list_difference_oid(invalid,
									  list_difference_oid(invalid,
														  find_all_inheritors(relid, NoLock, NULL)));
	if (invalid != NIL && (relid != table || !has_option(statement->params, "concurrently")))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot reindex invalid unique index \"%s\" of a global table",
					   get_rel_name(linitial_oid(invalid))),
				errhint("Drop the index and create it again."));
}

/* NULL if there is nothing to do.  Tablespaces are each site's own. */
static char *
sql_for(Node *statement, Oid relid, Oid table)
{
	char	   *name = qualified_relation_name(relid);
	ClusterStmt *cluster = (ClusterStmt *) statement;
	ReindexStmt *reindex = (ReindexStmt *) statement;

	if (IsA(statement, VacuumStmt))
		return relid != table ||
			has_option(((VacuumStmt *) statement)->options, "only_database_stats") ?
			NULL : vacuum_sql((VacuumStmt *) statement, name);
	if (IsA(statement, ClusterStmt) && cluster->indexname != NULL)
		return psprintf("CLUSTER %s USING %s", name, quote_identifier(cluster->indexname));
	if (IsA(statement, ClusterStmt))
		return OidIsValid(clustered_index(table)) ? psprintf("CLUSTER %s", name) : NULL;
	refuse_invalid_keys(reindex, relid, table);
	return psprintf("REINDEX %s%s %s", relid == table ? "TABLE" : "INDEX",
					has_option(reindex->params, "concurrently") ? " CONCURRENTLY" : "", name);
}

/* What CLUSTER or REINDEX of a split table, or of its index, means for its groups. */
static List *
sql_for_groups(Node *statement, Oid relid, Oid table)
{
	ClusterStmt *cluster = IsA(statement, ClusterStmt) ? (ClusterStmt *) statement : NULL;
	List	   *groups = any_table_is_split() && table_is_global(table) ? layout_require(table).groups : NIL;
	List	   *statements = NIL;
	ListCell   *cell;

	/* These reach the groups as they do any table. */
	if (groups == NIL || IsA(statement, VacuumStmt) ||
		(cluster ? cluster->relation == NULL : ((ReindexStmt *) statement)->kind == REINDEX_OBJECT_DATABASE))
		return NIL;
	if (cluster != NULL)
		relid = cluster->indexname ? get_relname_relid(cluster->indexname, get_rel_namespace(table)) : clustered_index(table);
	foreach(cell, relid == table ? groups : mirrors_of_index(table, relid))
	{
		Oid			part = lfirst_oid(cell);
		Oid			group = relid == table ? part : IndexGetRelation(part, false);

		statements = lappend(statements,
							 cluster == NULL ? sql_for(statement, part, group) :
							 psprintf("CLUSTER %s USING %s", qualified_relation_name(group), quote_identifier(get_rel_name(part))));
	}
	return statements;
}

/* PostgreSQL refuses, or warns of, those that are left out here. */
static bool
is_maintained_everywhere(Oid table)
{
	return OidIsValid(table) && get_rel_relkind(table) != RELKIND_VIEW &&
		get_rel_relkind(table) != RELKIND_SEQUENCE &&
		object_is_shared(object_address(RelationRelationId, table)) &&
		(may_maintain(table, GetUserId()) || owns_this_database(GetUserId()));
}

Node *
with_column_groups(Node *statement, const char *source)
{
	List	   *groups = NIL;
	ListCell   *cell;

	if (!IsA(statement, VacuumStmt) || ((VacuumStmt *) statement)->rels == NIL ||
		!any_table_is_split() || site_sql_in_progress() || came_by_session(source))
		return statement;
	foreach(cell, relations_of(statement))
	{
		Layout		layout;
		TransactionId xmin;

		if (layout_read(lfirst_oid(cell), &layout, &xmin))
			groups = list_concat(groups, layout.groups);
	}
	statement = copyObject(statement);
	foreach(cell, groups)
	{
		VacuumStmt *vacuum = (VacuumStmt *) statement;
		char	   *name = get_rel_name(lfirst_oid(cell));

		if (name != NULL)
			vacuum->rels = lappend(vacuum->rels,
								   makeVacuumRelation(makeRangeVar("ddb", name, -1), InvalidOid,
													  NIL));
	}
	return statement;
}

static List *
exclusive_locks(void *relids)
{
	return want_locks(NIL, relids, AccessExclusiveLock);
}

Maintenance
maintenance_begin(Node *statement, const char *source, bool is_top_level)
{
	const Maintenance nothing = {0};
	Maintenance work = nothing;
	List	   *tables = NIL;
	ListCell   *cell;

	if (!(IsA(statement, VacuumStmt) ? ((VacuumStmt *) statement)->is_vacuumcmd :
		  IsA(statement, ClusterStmt) || IsA(statement, ReindexStmt)) ||
		federation_get() == NULL || site_is_fenced())
		return nothing;
	foreach(cell, relations_of(statement))
	{
		Oid			index_table = IndexGetRelation(lfirst_oid(cell), true);
		Oid			table = OidIsValid(index_table) ? index_table : lfirst_oid(cell);
		char	   *sql = is_maintained_everywhere(table) ?
			sql_for(statement, lfirst_oid(cell), table) : NULL;

		if (sql == NULL)
			continue;
		work.elsewhere = lappend(work.elsewhere, sql);
		work.here = list_concat(work.here, sql_for_groups(statement, lfirst_oid(cell), table));
		tables = lappend_oid(tables, table);
	}
	if (site_sql_in_progress() || came_by_session(source))
		return nothing;

	if (tables != NIL && !IsA(statement, VacuumStmt) && IsInTransactionBlock(is_top_level))
		lock_with_turn(exclusive_locks, tables);
	work.elsewhere = list_concat(work.elsewhere, work.here);
	return work;
}

void
maintenance_finish(Maintenance work, bool is_top_level)
{
	SiteSet		reached;

	if (work.elsewhere == NIL)
		return;
	if (IsInTransactionBlock(is_top_level))
	{
		site_sql_all(other_sites(), AS_SUPERUSER, SQL_WRITES | SQL_USER_SETTINGS,
					 join_strings(work.elsewhere, "; "));
		if (work.here != NIL)
			site_sql_all(SITE_BIT(local_site()), AS_SUPERUSER, SQL_WRITES | SQL_USER_SETTINGS,
						 join_strings(work.here, "; "));
		return;
	}

	commit_and_go_on();
	reached = participants_reach(other_sites());
	foreach_site(site, other_sites() & ~reached)
		ereport(WARNING,
				errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
				errmsg("skipping maintenance at site \"%s\" --- could not reach it", site_name(site)));
	run_in_sessions(reached, work.elsewhere);
	if (work.here != NIL)
		run_in_sessions(SITE_BIT(local_site()), work.here);
}

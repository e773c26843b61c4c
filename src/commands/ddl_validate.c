/*
 * ddl_validate.c
 *		Checking new unique and foreign keys against the rows of all sites.
 *
 * By now every site has the key, and keeps writers out.  The checks are
 * ordinary queries, which the planner spreads over the sites.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/keys.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/layout.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

static void
refuse_validation(const char *key, const char *reason)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot validate \"%s\" across sites", key),
			errdetail_internal("%s", reason));
}

/* Other sites would answer as of the transaction's start. */
static void
require_fresh_snapshots(const char *key)
{
	if (IsolationUsesXactSnapshot())
		refuse_validation(key, "The transaction's isolation level must be READ COMMITTED.");
}

/* GROUP BY knows only the default equality of a type. */
static void
require_default_equality(Relation index, int column, Oid type)
{
	Oid			input = index->rd_opcintype[column];

	if (get_opfamily_member(index->rd_opfamily[column], input, input, BTEqualStrategyNumber) !=
		lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr)
		refuse_validation(RelationGetRelationName(index),
						  "Its operator class has an equality of its own.");
}

static char *
deparse_over(Relation rel, Node *expr)
{
	return deparse_expression(expr, deparse_context_for(RelationGetRelationName(rel),
														RelationGetRelid(rel)),
							  false, false);
}

static char *
index_keys_sql(Relation rel, Relation index)
{
	List	   *exprs = RelationGetIndexExpressions(index);
	List	   *keys = NIL;
	int			next_expr = 0;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		AttrNumber	attnum = index->rd_index->indkey.values[i];
		Node	   *key = attnum != 0 ? (Node *) column_var(RelationGetDescr(rel), attnum) :
			list_nth(exprs, next_expr++);
		char	   *sql = psprintf("(%s)", deparse_over(rel, key));

		require_default_equality(index, i, exprType(key));
		if (index->rd_indcollation[i] != exprCollation(key))
			sql = psprintf("%s COLLATE %s", sql,
						   generate_collation_name(index->rd_indcollation[i]));
		keys = lappend(keys, sql);
	}
	return join_strings(keys, ", ");
}

static char *
duplicates_query(Relation rel, Relation index)
{
	char	   *keys = index_keys_sql(rel, index);
	List	   *predicate = RelationGetIndexPredicate(index);
	char	   *filter = deparse_over(rel, (Node *) make_ands_explicit(predicate));

	if (!index->rd_index->indnullsnotdistinct)
		filter = psprintf("%s AND pg_catalog.int4eq(pg_catalog.num_nulls(%s), 0)",
						  filter, keys);
	return psprintf("SELECT %s FROM ONLY %s WHERE %s GROUP BY %s "
					"HAVING pg_catalog.int84gt(pg_catalog.count(*), 1) LIMIT 1",
					keys, qualified_relation_name(RelationGetRelid(rel)), filter, keys);
}

static void
report_duplicate(Relation rel, Relation index, bool show_key)
{
	List	   *values = NIL;

	for (int i = 1; i <= SPI_tuptable->tupdesc->natts; i++)
	{
		char	   *value = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, i);

		values = lappend(values, value ? value : "null");
	}
	ereport(ERROR,
			errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("could not create unique index \"%s\"", RelationGetRelationName(index)),
			show_key ?
			errdetail("Key (%s)=(%s) is duplicated.",
					  pg_get_indexdef_columns(RelationGetRelid(index), true),
					  join_strings(values, ", ")) :
			errdetail("Duplicate keys exist."),
			errtableconstraint(rel, RelationGetRelationName(index)));
}

/*
 * The planner takes a query that runs in this state and spells out an operator
 * for that of a foreign key's trigger, and would read only this site's rows.
 */
static void
lift_forced_row_security(Relation index, const char *sql)
{
	Oid			role;
	int			security_context;

	if (strstr(sql, " OPERATOR(") != NULL)
		refuse_validation(RelationGetRelationName(index),
						  "With forced row security, its operators must be in the search path.");
	GetUserIdAndSecContext(&role, &security_context);
	SetUserIdAndSecContext(role, security_context | SECURITY_NOFORCE_RLS);
}

/* As in an index build, expressions run as the owner, who sees every row. */
static void
find_duplicates(Relation rel, Relation index)
{
	bool		show_key = check_enable_rls(RelationGetRelid(rel), InvalidOid, true) != RLS_ENABLED;
	SavedRole	saved = role_assume(rel->rd_rel->relowner);
	int			nest_level = NewGUCNestLevel();
	char	   *sql = duplicates_query(rel, index);

	if (rel->rd_rel->relforcerowsecurity)
		lift_forced_row_security(index, sql);

	SPI_connect();
	if (SPI_execute(sql, false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not search \"%s\" for duplicates", RelationGetRelationName(rel));
	if (SPI_processed > 0)
		report_duplicate(rel, index, show_key);
	SPI_finish();

	AtEOXact_GUC(false, nest_level);
	role_restore(saved);
}

static void
validate_unique_index(Oid oid)
{
	Relation	rel = table_open(IndexGetRelation(oid, false), AccessShareLock);
	Relation	index = index_open(oid, AccessShareLock);
	GlobalTable *table = table_get(RelationGetRelid(rel));

	if (table != NULL && index->rd_index->indisunique &&
		!table_unique_key(table, oid)->is_implied)
	{
		require_fresh_snapshots(RelationGetRelationName(index));
		find_duplicates(rel, index);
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

static void
validate_foreign_key(Form_pg_constraint key)
{
	Relation	child = table_open(key->conrelid, AccessShareLock);
	Relation	parent = table_open(key->confrelid, AccessShareLock);
	Trigger		trigger = {0};

	require_fresh_snapshots(NameStr(key->conname));
	trigger.tgname = NameStr(key->conname);
	trigger.tgconstraint = key->oid;
	trigger.tgconstrrelid = key->confrelid;
	if (!RI_Initial_Check(&trigger, child, parent))
		refuse_validation(NameStr(key->conname),
						  "The current role must be able to read all rows of both tables.");
	table_close(parent, NoLock);
	table_close(child, NoLock);
}

void
validate_keys(const Effects *effects, List *more_keys)
{
	ListCell   *cell;

	foreach(cell, effects->created)
	{
		ObjectAddress object = lfirst_object(cell);
		Form_pg_constraint key = as_foreign_key(object);

		if (key != NULL && key->convalidated)
			validate_foreign_key(key);
		else if (object.classId == RelationRelationId &&
				 get_rel_relkind(object.objectId) == RELKIND_INDEX)
			validate_unique_index(object.objectId);
	}
	foreach(cell, more_keys)
		validate_foreign_key(as_foreign_key(object_address(ConstraintRelationId,
														   lfirst_oid(cell))));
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
	}
}

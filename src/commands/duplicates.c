/*
 * duplicates.c
 *		Searching all sites for rows that share a unique key.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/xact.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "commands/definition.h"
#include "commands/duplicates.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "transaction/cut.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

/* GROUP BY knows only the default equality of a type. */
static void
require_default_equality(Relation index, int column, Oid type)
{
	Oid			input = index->rd_opcintype[column];

	if (get_opfamily_member(index->rd_opfamily[column], input, input, BTEqualStrategyNumber) !=
		lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot validate \"%s\" across sites", RelationGetRelationName(index)),
				errdetail("Its operator class has an equality of its own."));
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
	return psprintf("SELECT %s FROM %s WHERE %s GROUP BY %s "
					"HAVING pg_catalog.int84gt(pg_catalog.count(*), 1) LIMIT 1",
					keys, qualified_relation_name(RelationGetRelid(rel)), filter, keys);
}

static char *
describe_duplicate(Relation index, uint64 row)
{
	List	   *values = NIL;

	for (int i = 1; i <= SPI_tuptable->tupdesc->natts; i++)
	{
		char	   *value = SPI_getvalue(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, i);

		values = lappend(values, value ? value : "null");
	}
	return psprintf("(%s)=(%s)", pg_get_indexdef_columns(RelationGetRelid(index), true),
					join_strings(values, ", "));
}

/* As in an index build, expressions run as the owner, who sees every row. */
List *
duplicate_keys(Relation rel, Relation index, long limit)
{
	MemoryContext caller = CurrentMemoryContext;
	SavedRole	saved = role_assume(rel->rd_rel->relowner);
	int			nest_level = NewGUCNestLevel();
	List	   *keys = NIL;
	Oid			owner;
	int			security_context;

	GetUserIdAndSecContext(&owner, &security_context);
	SetUserIdAndSecContext(owner, security_context | SECURITY_NOFORCE_RLS);

	/* Any other strategy would take the key to be unique. */
	set_config_option("ddb.join_strategy", "gather", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);

	CommandCounterIncrement();
	PushActiveSnapshot(reads_latest_rows ? GetLatestSnapshot() : GetTransactionSnapshot());
	SPI_connect();
	if (SPI_execute(duplicates_query(rel, index), true, limit) != SPI_OK_SELECT)
		elog(ERROR, "could not search \"%s\" for duplicates", RelationGetRelationName(rel));
	MemoryContextSwitchTo(caller);
	for (uint64 row = 0; row < SPI_processed; row++)
		keys = lappend(keys, describe_duplicate(index, row));
	SPI_finish();
	PopActiveSnapshot();

	AtEOXact_GUC(false, nest_level);
	role_restore(saved);
	return keys;
}

void
require_no_duplicates(Relation rel, Relation index, const char *action)
{
	List	   *keys = duplicate_keys(rel, index, 1);

	if (keys != NIL)
		ereport(ERROR,
				errcode(ERRCODE_UNIQUE_VIOLATION),
				errmsg("could not %s unique index \"%s\"", action, RelationGetRelationName(index)),
				may_see_values(RelationGetRelid(rel)) ?
				errdetail("Key %s is duplicated.", (char *) linitial(keys)) :
				errdetail("Duplicate keys exist."),
				errtableconstraint(rel, RelationGetRelationName(index)));
}

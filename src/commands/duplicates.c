/*
 * duplicates.c
 *		Searching all sites for rows that share a unique key, or break an exclusion
 *		constraint.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/xact.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "commands/definition.h"
#include "commands/duplicates.h"
#include "executor/spi.h"
#include "executor/unique.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "transaction/cut.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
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

		if (!index->rd_index->indisexclusion)
			require_default_equality(index, i, exprType(key));
		if (index->rd_indcollation[i] != exprCollation(key))
			sql = psprintf("%s COLLATE %s", sql,
						   generate_collation_name(index->rd_indcollation[i]));
		keys = lappend(keys, sql);
	}
	return join_strings(keys, ", ");
}

/* For the "keys" of all rows that the index constrains. */
static char *
keys_query(Relation rel, Relation index, const char *keys)
{
	List	   *predicate = RelationGetIndexPredicate(index);
	char	   *filter = deparse_over(rel, (Node *) make_ands_explicit(predicate));

	if (!index->rd_index->indnullsnotdistinct)
		filter = psprintf("%s AND pg_catalog.int4eq(pg_catalog.num_nulls(%s), 0)",
						  filter, keys);
	return psprintf("SELECT %s FROM %s WHERE %s",
					keys, qualified_relation_name(RelationGetRelid(rel)), filter);
}

static void
add_result_keys(KeyBatch *keys)
{
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];

	for (uint64 row = 0; row < SPI_processed; row++)
	{
		heap_deform_tuple(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, values, isnull);
		key_batch_add(keys, values, isnull, NO_HOME);
	}
	SPI_freetuptable(SPI_tuptable);
}

static void
find_equal_keys(Relation rel, Relation index, long limit, KeyBatch *found)
{
	List	   *positions = NIL;
	char	   *sql;

	/* A key may be a constant, which GROUP BY would not take for one. */
	for (int i = 1; i <= IndexRelationGetNumberOfKeyAttributes(index); i++)
		positions = lappend(positions, psprintf("%d", i));
	sql = psprintf("%s GROUP BY %s HAVING pg_catalog.int84gt(pg_catalog.count(*), 1)",
				   keys_query(rel, index, index_keys_sql(rel, index)),
				   join_strings(positions, ", "));
	if (SPI_execute(sql, true, limit) != SPI_OK_SELECT)
		elog(ERROR, "could not search \"%s\" for duplicates", RelationGetRelationName(rel));
	add_result_keys(found);
}

/* No join could use the sites' indexes for any operator, so each key is probed for. */
static void
find_conflicting_keys(Relation rel, Relation index, long limit, KeyBatch *found)
{
	GlobalTable *table = table_require(RelationGetRelid(rel));
	UniqueKey  *unique = table_unique_key(table, RelationGetRelid(index));
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb checks",
												  ALLOCSET_DEFAULT_SIZES);
	char	   *sql = keys_query(rel, index, index_keys_sql(rel, index));
	Portal		cursor = SPI_cursor_open_with_args(NULL, sql, 0, NULL, NULL, NULL, true,
												   CURSOR_OPT_NO_SCROLL);
	KeyBatch	keys;

	do
	{
		MemoryContext caller;

		SPI_cursor_fetch(cursor, true, KEYS_PER_REQUEST);
		caller = MemoryContextSwitchTo(context);
		key_batch_init(&keys, &unique->key);
		add_result_keys(&keys);
		count_unique_keys(table, unique, &keys, found);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	} while (keys.count > 0 && found->count < limit);
	SPI_cursor_close(cursor);
}

char *
describe_key(const KeyColumns *key, const Datum *values, const bool *isnull)
{
	List	   *texts = NIL;

	for (int i = 0; i < key->ncolumns; i++)
		texts = lappend(texts, value_text(values[i], isnull[i], TupleDescAttr(key->desc, i)->atttypid));
	return psprintf("(%s)=(%s)", pg_get_indexdef_columns(key->index, true), join_strings(texts, ", "));
}

/* As in an index build, expressions run as the owner, who sees every row. */
List *
duplicate_keys(Relation rel, Relation index, long limit)
{
	SavedRole	saved = role_assume_owner(RelationGetRelid(rel));
	int			nest_level = NewGUCNestLevel();
	List	   *keys = NIL;
	KeyBatch	found;

	/* Any other strategy would take the key to be unique. */
	set_config_option("ddb.join_strategy", "gather", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);

	key_batch_init(&found, &table_unique_key(table_require(RelationGetRelid(rel)),
											 RelationGetRelid(index))->key);
	CommandCounterIncrement();
	PushActiveSnapshot(reads_latest_rows ? GetLatestSnapshot() : GetTransactionSnapshot());
	SPI_connect();
	if (is_exclusion_key(found.key))
		find_conflicting_keys(rel, index, limit, &found);
	else
		find_equal_keys(rel, index, limit, &found);
	SPI_finish();
	PopActiveSnapshot();
	for (int i = 0; i < Min(found.count, limit); i++)
		keys = lappend(keys, describe_key(found.key, key_values(&found, i), key_isnull(&found, i)));

	AtEOXact_GUC(false, nest_level);
	role_restore(saved);
	return keys;
}

void
raise_duplicate(Relation rel, Relation index, const char *action, const char *key)
{
	if (index->rd_index->indisexclusion)
		ereport(ERROR,
				errcode(ERRCODE_EXCLUSION_VIOLATION),
				errmsg("could not %s exclusion constraint \"%s\"", action,
					   RelationGetRelationName(index)),
				may_see_values(RelationGetRelid(rel)) ?
				errdetail("Key %s conflicts with another key.", key) :
				errdetail("Key conflicts exist."),
				errtableconstraint(rel, RelationGetRelationName(index)));
	ereport(ERROR,
			errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("could not %s unique index \"%s\"", action, RelationGetRelationName(index)),
			may_see_values(RelationGetRelid(rel)) ?
			errdetail("Key %s is duplicated.", key) :
			errdetail("Duplicate keys exist."),
			errtableconstraint(rel, RelationGetRelationName(index)));
}

void
require_no_duplicates(Relation rel, Relation index, const char *action)
{
	List	   *keys = duplicate_keys(rel, index, 1);

	if (keys != NIL)
		raise_duplicate(rel, index, action, linitial(keys));
}

/*
 * row_home.c
 *		The SQL functions by which a site tells where its rows belong.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partitions.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "compat.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

PG_FUNCTION_INFO_V1(ddb_hash_bucket);
PG_FUNCTION_INFO_V1(ddb_row_home);
PG_FUNCTION_INFO_V1(ddb_known_home);
PG_FUNCTION_INFO_V1(ddb_leaf_number);

Datum
ddb_hash_bucket(PG_FUNCTION_ARGS)
{
	TypeCacheEntry *type = fcinfo->flinfo->fn_extra;

	if (type == NULL)
		fcinfo->flinfo->fn_extra = type = hashable_type(get_fn_expr_argtype(fcinfo->flinfo, 0));
	if (PG_ARGISNULL(1) || PG_GETARG_INT32(1) <= 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the number of buckets must be positive"));
	PG_RETURN_INT32(hash_bucket(type, PG_GET_COLLATION(), PG_GETARG_DATUM(0), PG_ARGISNULL(0),
								PG_GETARG_INT32(1)));
}

static GlobalTable *
check_arguments(FunctionCallInfo fcinfo)
{
	GlobalTable *table = PG_ARGISNULL(0) ? NULL : table_get(PG_GETARG_OID(0));
	bool		fits = table != NULL && !(table->follows_parent && table->is_partitioned) && !get_fn_expr_variadic(fcinfo->flinfo) &&
		PG_NARGS() == 1 + (table->follows_parent ? 1 : bms_num_members(table->placement_columns));

	for (int i = 1, attnum = -1; fits && i < PG_NARGS(); i++)
	{
		attnum = bms_next_member(table->placement_columns, attnum);
		fits = get_fn_expr_argtype(fcinfo->flinfo, i) ==
			(table->follows_parent ? TIDOID : TupleDescAttr(table->desc, attnum - 1)->atttypid);
	}
	if (!fits)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the arguments of ddb.row_home do not fit the layout of a global table"));
	return table;
}

/* It takes an address and not a key, so that nobody can ask which parents exist. */
static int
home_of_address(HomeFinder *finder, ItemPointer tid)
{
	Relation	rel = table_open(finder->table->relid, AccessShareLock);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	int			home = NO_HOME;

	if (ItemPointerIsValid(tid) && ItemPointerGetBlockNumber(tid) < RelationGetNumberOfBlocks(rel) &&
		table_tuple_fetch_row_version(rel, tid, finder->snapshot, row))
		home = home_of_row(finder, row);
	ExecDropSingleTupleTableSlot(row);
	table_close(rel, NoLock);
	return home;
}

static int
home_of_values(HomeFinder *finder, FunctionCallInfo fcinfo)
{
	GlobalTable *table = finder->table;
	Datum	   *values = palloc(table->desc->natts * sizeof(Datum));
	bool	   *isnull = palloc(table->desc->natts * sizeof(bool));

	for (int i = 1, attnum = -1; i < PG_NARGS(); i++)
	{
		attnum = bms_next_member(table->placement_columns, attnum);
		values[attnum - 1] = PG_GETARG_DATUM(i);
		isnull[attnum - 1] = PG_ARGISNULL(i);
	}
	return home_by_predicate(table, values, isnull);
}

static int
home_of_arguments(FunctionCallInfo fcinfo)
{
	GlobalTable *table = fcinfo->flinfo->fn_extra;
	HomeFinder	finder;
	int			home;

	/* The cache keeps a table until the transaction ends, but not longer. */
	if (table == NULL || PG_ARGISNULL(0) || table != table_get(PG_GETARG_OID(0)))
		fcinfo->flinfo->fn_extra = table = check_arguments(fcinfo);

	home_finder_init(&finder, table, GetActiveSnapshot());
	if (!table->follows_parent)
		home = home_of_values(&finder, fcinfo);
	else if (!bms_get_singleton_member(table->stored_homes, &home))
		home = PG_ARGISNULL(1) ? NO_HOME : home_of_address(&finder, (ItemPointer) PG_GETARG_POINTER(1));
	home_finder_end(&finder);
	return home;
}

/* A row that belongs nowhere counts as in home 0, as in home_of_stored_row. */
Datum
ddb_row_home(PG_FUNCTION_ARGS)
{
	int			home = home_of_arguments(fcinfo);

	PG_RETURN_INT32(home == NO_HOME ? 0 : home);
}

Datum
ddb_known_home(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(home_of_arguments(fcinfo));
}

Datum
ddb_leaf_number(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(leaf_number(table_require(PG_GETARG_OID(0)), PG_GETARG_OID(1)));
}

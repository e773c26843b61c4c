/*
 * dependency_suspects.c
 *		Finding the groups that may break a dependency, from summaries of them.
 *
 * Sites send a hash of each determinant and a fingerprint of what depends on it.
 * Hashes that collide, and equal values whose bytes differ, only add suspects.
 * A link has no such functions, and sends the distinct values.
 */
#include "postgres.h"

#include "advisor/dependency.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "compat.h"
#include "executor/bloom.h"
#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

/* Every row is tested, so the filter is made sparser than a join's. */
#define FILTER_ROOM_PER_SUSPECT 6

/* With more, all rows are fetched. */
#define MAX_LISTED_SUSPECTS 50000

/* That leaves room for a filter and a number. */
#define COLUMNS_PER_CALL (FUNC_MAX_ARGS - 2)

static bool
can_hash_determinants(const DependencySearch *search)
{
	ListCell   *dependency;
	ListCell   *cell;

	foreach(dependency, search->dependencies)
	{
		foreach(cell, ((Dependency *) lfirst(dependency))->determinant)
		{
			ComparedColumn *column = lfirst(cell);

			if (find_hashable_type(column->type) == NULL ||
				(OidIsValid(column->collation) && !get_collation_isdeterministic(column->collation)))
				return false;
		}
	}
	return true;
}

/* The number keeps the groups of different dependencies apart. */
static char *
hashed_keys_sql(const Dependency *dependency, int number)
{
	return psprintf("%d, %s", number,
					compared_sql(list_truncate(list_copy(dependency->determinant), COLUMNS_PER_CALL)));
}

/* Trailing zeros are the commonest cause of false suspects. */
static char *
fingerprint_sql(List *columns)
{
	List	   *arguments = NIL;
	ListCell   *cell;

	foreach(cell, columns)
	{
		ComparedColumn *column = lfirst(cell);

		if (list_length(arguments) == COLUMNS_PER_CALL)
			arguments = list_make1(psprintf("ddb.fingerprint(%s)", join_strings(arguments, ", ")));
		arguments = lappend(arguments,
							column->type == NUMERICOID ?
							psprintf("pg_catalog.trim_scale(%s)", column->sql) : column->sql);
	}
	return psprintf("ddb.fingerprint(%s)", join_strings(arguments, ", "));
}

/* If every determinant has the columns that place a row, each site can judge its own groups. */
static List *
shared_placement_columns(const DependencySearch *search)
{
	const Bitmapset *placement = table_require(search->relid)->placement_columns;
	List	   *columns = NIL;
	ListCell   *dependency;
	ListCell   *cell;

	foreach(dependency, search->dependencies)
	{
		columns = NIL;
		foreach(cell, ((Dependency *) lfirst(dependency))->determinant)
		{
			if (bms_is_member(((ComparedColumn *) lfirst(cell))->attnum, placement))
				columns = lappend(columns, lfirst(cell));
		}
		if (list_length(columns) < bms_num_members(placement))
			return NIL;
	}
	return columns;
}

/* Joining each row to the dependencies' numbers makes one scan serve them all. */
static char *
suspect_hashes_sql(const DependencySearch *search)
{
	List	   *placement = shared_placement_columns(search);
	List	   *numbers = NIL;
	List	   *hashes = NIL;
	List	   *fingerprints = NIL;
	ListCell   *cell;

	foreach(cell, search->dependencies)
	{
		Dependency *dependency = lfirst(cell);
		int			number = foreach_current_index(cell);

		numbers = lappend(numbers, psprintf("(%d)", number));
		hashes = lappend(hashes, psprintf("WHEN %d THEN ddb.bloom_hash(%s)", number,
										  hashed_keys_sql(dependency, number)));
		fingerprints = lappend(fingerprints, psprintf("WHEN %d THEN %s", number,
													  fingerprint_sql(dependency->dependent)));
	}
	return psprintf("SELECT CASE number %s END FROM %s, (VALUES %s) dependency (number) "
					"GROUP BY 1%s%s HAVING pg_catalog.count(DISTINCT CASE number %s END) > 1",
					join_strings(hashes, " "), search->from, join_strings(numbers, ", "),
					placement ? ", " : "", compared_sql(placement), join_strings(fingerprints, " "));
}

/* NULL if there is no suspect. */
static bytea *
filter_of_suspects(const DependencySearch *search)
{
	Tuplestorestate *hashes = tuplestore_begin_heap(false, false, work_mem);
	DestReceiver *receiver = CreateTuplestoreDestReceiver();
	TupleDesc	desc = CreateTemplateTupleDesc(1);
	TupleTableSlot *slot;
	bytea	   *filter = NULL;
	bool		isnull;

	TupleDescInitEntry(desc, 1, NULL, INT8OID, -1, 0);
	slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	SetTuplestoreDestReceiverParams(receiver, hashes, CurrentMemoryContext, false, NULL, NULL);
	run_search_query(suspect_hashes_sql(search), NIL, receiver);

	if (tuplestore_tuple_count(hashes) > 0)
		filter = empty_bloom(bloom_size((double) tuplestore_tuple_count(hashes) * FILTER_ROOM_PER_SUSPECT));
	while (filter != NULL && tuplestore_gettupleslot(hashes, true, false, slot))
	{
		CHECK_FOR_INTERRUPTS();
		bloom_add(filter, DatumGetUInt64(slot_getattr(slot, 1, &isnull)));
	}
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(hashes);
	return filter;
}

static List *
tests_by_hash(DependencySearch *search)
{
	bytea	   *filter = filter_of_suspects(search);
	List	   *tests = NIL;
	char	   *parameter;
	ListCell   *cell;

	if (filter == NULL)
		return NIL;
	parameter = add_search_parameter(search, BYTEAOID, PointerGetDatum(filter));
	foreach(cell, search->dependencies)
		tests = lappend(tests, psprintf("ddb.bloom_passes(%s, %s)", parameter,
										hashed_keys_sql(lfirst(cell), foreach_current_index(cell))));
	return tests;
}

/* That of GROUP BY, which the search path might not lead to. */
static char *
equality_sql(Oid type)
{
	Oid			equality = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;

	return psprintf("OPERATOR(%s.%s)",
					quote_identifier(get_namespace_name(GetSysCacheOid1(OPEROID, Anum_pg_operator_oprnamespace,
																		ObjectIdGetDatum(equality)))),
					get_opname(equality));
}

/* The number of suspects, and an array of their values in each of the "listed" columns. */
static char *
suspect_values_sql(const DependencySearch *search, const Dependency *dependency, List *listed)
{
	List	   *outputs = list_make1("pg_catalog.count(*)");
	List	   *keys = NIL;
	List	   *all = list_concat_copy(dependency->determinant, dependency->dependent);
	ListCell   *cell;

	foreach(cell, dependency->determinant)
	{
		keys = lappend(keys, psprintf("k%d", foreach_current_index(cell)));
		if (list_member_ptr(listed, lfirst(cell)))
			outputs = lappend(outputs, psprintf("pg_catalog.array_agg(%s)", (char *) llast(keys)));
	}
	return psprintf("SELECT %1$s FROM (SELECT %2$s FROM (SELECT %3$s FROM %4$s GROUP BY %3$s) pair (%2$s) "
					"GROUP BY %2$s HAVING pg_catalog.count(*) > 1 LIMIT %5$d) suspect",
					join_strings(outputs, ", "), join_strings(keys, ", "), compared_sql(all),
					search->from, MAX_LISTED_SUSPECTS + 1);
}

static char *
test_by_values(DependencySearch *search, const Dependency *dependency)
{
	List	   *listed = NIL;
	List	   *tests = list_make1("true");
	int64		count;
	bool		isnull;
	ListCell   *cell;

	/* There are no arrays of arrays. */
	foreach(cell, dependency->determinant)
	{
		if (OidIsValid(get_array_type(((ComparedColumn *) lfirst(cell))->type)))
			listed = lappend(listed, lfirst(cell));
	}
	run_search_query(suspect_values_sql(search, dependency, listed), NIL, NULL);
	count = DatumGetInt64(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &isnull));
	if (count == 0 || count > MAX_LISTED_SUSPECTS)
		return count == 0 ? "false" : "true";

	foreach(cell, listed)
	{
		ComparedColumn *column = lfirst(cell);
		int			output = foreach_current_index(cell) + 2;
		ArrayType  *values = DatumGetArrayTypeP(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc,
															  output, &isnull));
		char	   *parameter = add_search_parameter(search, SPI_gettypeid(SPI_tuptable->tupdesc, output),
													 PointerGetDatum(values));

		tests = lappend(tests, psprintf("(%s %s ANY (%s)%s)", column->sql, equality_sql(column->type), parameter,
										array_contains_nulls(values) ? psprintf(" OR %s IS NULL", column->sql) : ""));
	}
	return join_strings(tests, " AND ");
}

char *
find_suspect_groups(DependencySearch *search)
{
	List	   *tests = NIL;
	ListCell   *cell;

	/*
	 * Beside row security, only leakproof tests such as equality go to the
	 * sites.
	 */
	if (table_is_global(search->relid) && can_hash_determinants(search) &&
		check_enable_rls(search->relid, InvalidOid, true) != RLS_ENABLED)
		tests = tests_by_hash(search);
	else
	{
		foreach(cell, search->dependencies)
			tests = lappend(tests, test_by_values(search, lfirst(cell)));
	}
	return tests ? join_strings(tests, " OR ") : "false";
}

/*
 * work_table.c
 *		The keys that the current step of a recursive query will look up.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "executor/work_table.h"
#include "lib/qunique.h"
#include "utils/array.h"
#include "utils/sortsupport.h"
#include "utils/typcache.h"

static int
compare_keys(const void *a, const void *b, void *order)
{
	return ApplySortComparator(*(const Datum *) a, false, *(const Datum *) b, false, order);
}

static Datum
sorted_array(ArrayBuildState *keys, Oid collation)
{
	SortSupportData order = {.ssup_cxt = CurrentMemoryContext,.ssup_collation = collation};

	PrepareSortSupportFromOrderingOp(lookup_type_cache(keys->element_type, TYPECACHE_LT_OPR)->lt_opr, &order);
	qsort_arg(keys->dvalues, keys->nelems, sizeof(Datum), compare_keys, &order);
	keys->nelems = (int) qunique_arg(keys->dvalues, keys->nelems, sizeof(Datum), compare_keys, &order);
	return makeArrayResult(keys, CurrentMemoryContext);
}

/* The query's own scan of the work table has the same read pointer, which is therefore put back. */
Datum
work_table_keys(EState *estate, const KeyFilter *filter)
{
	RecursiveUnionState *recursion = (RecursiveUnionState *) DatumGetPointer(estate->es_param_exec_vals[filter->id].value);
	Tuplestorestate *rows = recursion->working_table;
	int64		position = tuplestore_tuple_count(rows);
	TupleTableSlot *row;
	ArrayBuildState *keys;
	MemoryContext caller;

	if (position > MAX_LISTED_KEYS)
		return (Datum) 0;
	row = MakeSingleTupleTableSlot(ExecGetResultType(&recursion->ps), &TTSOpsMinimalTuple);
	keys = initArrayResult(TupleDescAttr(row->tts_tupleDescriptor, filter->key_column - 1)->atttypid,
						   CurrentMemoryContext, true);
	caller = MemoryContextSwitchTo(estate->es_query_cxt);
	while (tuplestore_advance(rows, true))
		position--;
	for (tuplestore_rescan(rows); tuplestore_gettupleslot(rows, true, false, row);)
	{
		bool		isnull;
		Datum		key = slot_getattr(row, filter->key_column, &isnull);

		if (!isnull)
			(void) accumArrayResult(keys, key, false, keys->element_type, caller);
	}
	tuplestore_rescan(rows);
	(void) tuplestore_skiptuples(rows, position, true);
	MemoryContextSwitchTo(caller);
	ExecDropSingleTupleTableSlot(row);
	return sorted_array(keys, filter->key_collation);
}

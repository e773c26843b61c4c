/*
 * input_statistics.c
 *		Telling the planner about the rows that a query was sent with.
 *
 * It would take each column to have 200 values, and could then loop over an input for
 * every row of a table.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/placement.h"
#include "compat.h"
#include "lib/hyperloglog.h"
#include "planner/input_statistics.h"
#include "planner/statistics_column.h"

#define SAMPLE_ROWS 10000
#define SKETCH_BITS 10

/* If more than this share of the sample's values differ, the rest are taken to go on that way. */
#define GROWING_SHARE 0.1

typedef struct Measured
{
	EphemeralNamedRelation input;
	AttrNumber	attnum;
	HeapTuple	statistics;
} Measured;

PlannedInputs *planned_inputs = NULL;

static HeapTuple
measure_column(EphemeralNamedRelation input, AttrNumber attnum)
{
	TypeCacheEntry *type = find_hashable_type(TupleDescAttr(input->md.tupdesc, attnum - 1)->atttypid);
	TupleTableSlot *row;
	hyperLogLogState sketch;
	double		rows = 0;
	double		nulls = 0;
	double		values;

	if (type == NULL)
		return NULL;
	row = MakeSingleTupleTableSlot(input->md.tupdesc, &TTSOpsMinimalTuple);
	initHyperLogLog(&sketch, SKETCH_BITS);
	tuplestore_select_read_pointer(input->reldata, 0);
	tuplestore_rescan(input->reldata);
	for (; rows < SAMPLE_ROWS && tuplestore_gettupleslot(input->reldata, true, false, row); rows++)
	{
		bool		isnull;
		Datum		value = slot_getattr(row, attnum, &isnull);

		nulls += isnull;
		if (!isnull)
			addHyperLogLog(&sketch, (uint32) hash_everywhere(type, C_COLLATION_OID, value));
	}
	ExecDropSingleTupleTableSlot(row);
	values = Min(clamp_row_est(estimateHyperLogLog(&sketch)), rows);
	return make_plain_statistics(nulls / rows, values > GROWING_SHARE * rows ? -values / rows : values);
}

HeapTuple
input_statistics(const RangeTblEntry *rte, AttrNumber attnum)
{
	EphemeralNamedRelation input = planned_inputs && rte->rtekind == RTE_NAMEDTUPLESTORE ?
		get_ENR(planned_inputs->rows, rte->enrname) :
		NULL;
	MemoryContext caller;
	Measured   *measured;
	ListCell   *cell;

	if (input == NULL || input->md.enrtuples == 0 || attnum <= 0 || attnum > input->md.tupdesc->natts)
		return NULL;
	foreach(cell, planned_inputs->measured)
	{
		measured = lfirst(cell);
		if (measured->input == input && measured->attnum == attnum)
			return measured->statistics;
	}

	/* The genetic optimizer works in memory that it soon resets. */
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(input));
	measured = palloc(sizeof(Measured));
	measured->input = input;
	measured->attnum = attnum;
	measured->statistics = measure_column(input, attnum);
	planned_inputs->measured = lappend(planned_inputs->measured, measured);
	MemoryContextSwitchTo(caller);
	return measured->statistics;
}

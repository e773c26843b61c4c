/*
 * site_parallel.c
 *		Running a site's query with PostgreSQL's parallel workers.
 *
 * Parallel mode cannot last from one request to the next.  So such a query runs to its
 * end at once and its rows are kept, which suits only a small result.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/placement.h"
#include "compat.h"
#include "executor/site_parallel.h"
#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "transaction/launcher.h"
#include "utils/snapmgr.h"

#define MAX_RESULT_BYTES (1024 * 1024)

/* About what a tuplestore takes for a row, besides its values. */
#define ROW_OVERHEAD 48

typedef struct KeptResult
{
	DestReceiver receiver;
	Tuplestorestate *rows;
	TupleTableSlot *row;
} KeptResult;

static int
spare_workers(void)
{
	return Min(max_parallel_workers, max_worker_processes - RESERVED_WORKER_SLOTS);
}

bool
parallel_is_available(void)
{
	return max_parallel_workers_per_gather > 0 && spare_workers() > 0;
}

/* ddb.row_home runs the predicates of a table with replicas, unknown to the planner. */
static bool
has_unsafe_predicates(const GlobalTable *table)
{
	Query	   *query;

	if (table == NULL || !has_replicas(table))
		return false;
	query = makeNode(Query);
	query->havingQual = (Node *) table->predicate_exprs;
	return max_parallel_hazard(query) != PROPARALLEL_SAFE;
}

bool
parallel_plan_is_usable(const PlannedStmt *stmt)
{
	const Plan *top = stmt->planTree;
	ListCell   *cell;

	foreach(cell, stmt->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION && has_unsafe_predicates(table_get(rte->relid)))
			return false;
	}
	return top->plan_rows * (top->plan_width + ROW_OVERHEAD) <=
		Min(work_mem * 1024.0, MAX_RESULT_BYTES);
}

static bool
keep_row(TupleTableSlot *row, DestReceiver *receiver)
{
	tuplestore_puttupleslot(((KeptResult *) receiver)->rows, row);
	return true;
}

static void
run_in_parallel(QueryDesc *query)
{
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	KeptResult *result = palloc(sizeof(KeptResult));
	int			nest_level = NewGUCNestLevel();

	result->receiver = *None_Receiver;
	result->receiver.receiveSlot = keep_row;
	result->rows = tuplestore_begin_heap(false, false, work_mem);
	result->row = ExecInitExtraTupleSlot(query->estate, query->tupDesc, &TTSOpsMinimalTuple);
	query->dest = &result->receiver;

	(void) set_config_option("max_parallel_workers", psprintf("%d", Max(spare_workers(), 0)),
							 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	PushActiveSnapshot(query->snapshot);
	run_executor(query);
	PopActiveSnapshot();
	AtEOXact_GUC(true, nest_level);
	MemoryContextSwitchTo(caller);
}

TupleTableSlot *
parallel_next(QueryDesc *query)
{
	MemoryContext caller;
	KeptResult *result;
	bool		found;

	if (query->dest == None_Receiver)
		run_in_parallel(query);
	result = (KeptResult *) query->dest;
	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	found = tuplestore_gettupleslot(result->rows, true, false, result->row);
	MemoryContextSwitchTo(caller);
	return found ? result->row : NULL;
}

void
parallel_end(QueryDesc *query)
{
	if (query->dest->receiveSlot == keep_row)
		tuplestore_end(((KeptResult *) query->dest)->rows);
}

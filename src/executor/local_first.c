/*
 * local_first.c
 *		Lookups by unique key, which try this site first.
 *
 * PostgreSQL's own plan runs on the rows here.  If it finds the row, that is the
 * answer, at no more cost than on one server.  If not, it has done nothing, and
 * the statement is routed in the usual way.  If one other site is all that is left
 * to ask and has no row either, the row may have just moved here.  Only a snapshot
 * across the sites can tell, and so the general plan makes a last attempt.  It also
 * does for an UPDATE whose proviso has failed; see kept_keys.c.
 */
#include "postgres.h"

#include "compat.h"
#include "executor/takeover.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"

typedef struct Lookup
{
	QueryDesc  *query;
	PlannedStmt *routed;
	int			next_attempt;
	ExecProcNodeMtd run_first;
	bool		is_settled;

	/* The result of the next attempt. */
	Tuplestorestate *rows;
	TupleTableSlot *row;
} Lookup;

static void
run_routed(Lookup *lookup)
{
	QueryDesc  *first = lookup->query;
	DestReceiver *receiver = CreateTuplestoreDestReceiver();
	QueryDesc  *query = CreateQueryDesc(lookup->routed, first->sourceText, first->snapshot,
										InvalidSnapshot, receiver, first->params,
										first->queryEnv, 0);

	/* It holds one row at most, so it never needs a file, or closing. */
	lookup->rows = tuplestore_begin_heap(false, false, MAX_KILOBYTES);
	lookup->row = ExecInitExtraTupleSlot(first->estate, first->tupDesc, &TTSOpsMinimalTuple);
	SetTuplestoreDestReceiverParams(receiver, lookup->rows, CurrentMemoryContext, true, NULL, NULL);

	ExecutorStart(query, lookup->next_attempt);
	run_executor(query);
	if (query->operation != CMD_SELECT)
		first->estate->es_processed = query->estate->es_processed;
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
}

static TupleTableSlot *
run_lookup(PlanState *node)
{
	Lookup	   *lookup = takeover_state(node);

	if (lookup->rows == NULL)
	{
		TupleTableSlot *row = lookup->run_first(node);

		lookup->is_settled |= !TupIsNull(row) || node->state->es_processed > 0;
		if (lookup->is_settled)
			return row;
		run_routed(lookup);
	}
	return tuplestore_gettupleslot(lookup->rows, true, false, lookup->row) ? lookup->row : NULL;
}

void
take_over_lookup(QueryDesc *query, PlannedStmt *routed, int next_attempt)
{
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	Lookup	   *lookup = palloc0(sizeof(Lookup));

	lookup->query = query;
	lookup->routed = routed;
	lookup->next_attempt = next_attempt;
	lookup->run_first = query->planstate->ExecProcNodeReal;
	(void) take_over(query->planstate, run_lookup, lookup);
	MemoryContextSwitchTo(caller);
}

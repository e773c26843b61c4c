/*
 * ahead.c
 *		Sending the members of a union their queries at once.
 *
 * An Append reads its inputs one after another.  So before its first row, every
 * scan of a link that it is sure to come to is started.
 */
#include "postgres.h"

#include "executor/execPartition.h"
#include "executor/relay.h"
#include "executor/scan.h"
#include "executor/stream.h"
#include "executor/takeover.h"
#include "nodes/nodeFuncs.h"

static void start_ahead(PlanState *node, bool only_connects);

/* Under run-time partition pruning, "chosen" is all that may be started. */
static void
start_inputs(PlanState **inputs, int count, const PartitionPruneState *pruning, const Bitmapset *chosen, bool only_connects)
{
	for (int i = 0; i < count; i++)
	{
		if (pruning == NULL || bms_is_member(i, chosen))
			start_ahead(inputs[i], only_connects);
	}
}

static PlanState *
certain_input(PlanState *node)
{
	switch (nodeTag(node))
	{
		case T_SubqueryScanState:
			return ((SubqueryScanState *) node)->subplan;
		case T_ResultState:
			return ((ResultState *) node)->resconstantqual ? NULL : outerPlanState(node);
		case T_AggState:
		case T_SortState:
			return outerPlanState(node);
		default:
			return relayed_input(node);
	}
}

static void
start_ahead(PlanState *node, bool only_connects)
{
	AppendState *append = (AppendState *) node;
	MergeAppendState *merge = (MergeAppendState *) node;

	if (node == NULL)
		return;
	if (node->chgParam != NULL)
		ExecReScan(node);
	if (IsA(node, AppendState))
		start_inputs(append->appendplans, append->as_nplans, append->as_prune_state, append->as_valid_subplans, only_connects);
	else if (IsA(node, MergeAppendState))
		start_inputs(merge->mergeplans, merge->ms_nplans, merge->ms_prune_state, merge->ms_valid_subplans, only_connects);
	else if (!scan_start_ahead(node, only_connects))
		start_ahead(certain_input(node), only_connects);
}

static TupleTableSlot *
start_append(PlanState *node)
{
	ExecProcNodeMtd run = *(ExecProcNodeMtd *) takeover_state(node);

	start_ahead(node, true);
	start_ahead(node, false);
	ExecSetExecProcNode(node, run);
	return run(node);
}

static bool
take_over_append(PlanState *node, void *subplans)
{
	if (node == NULL || list_member_ptr(subplans, node))
		return false;
	if (IsA(node, AppendState) || IsA(node, MergeAppendState))
	{
		ExecProcNodeMtd *run = palloc(sizeof(ExecProcNodeMtd));

		*run = node->ExecProcNodeReal;
		(void) take_over(node, start_append, run);
	}
	return planstate_tree_walker(node, take_over_append, node->state->es_subplanstates);
}

void
take_over_appends(QueryDesc *query)
{
	Statement  *statement = statement_find(query->estate->es_query_cxt);
	MemoryContext caller;
	ListCell   *cell;

	if (statement == NULL || statement->links_read == NIL)
		return;
	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	(void) take_over_append(query->planstate, NIL);
	foreach(cell, query->estate->es_subplanstates)
		(void) take_over_append(lfirst(cell), NIL);
	MemoryContextSwitchTo(caller);
}

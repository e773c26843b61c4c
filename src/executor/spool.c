/*
 * spool.c
 *		The rows of a plan, read to their end and kept; and the keys node, which
 *		keeps one side of a join so that the other can be filtered by it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "compat.h"
#include "executor/spool.h"
#include "executor/stream.h"
#include "miscadmin.h"
#include "planner/planner.h"

typedef struct KeysState
{
	CustomScanState base;
	Spool	   *spool;
	TupleTableSlot *row;
	int			reader;			/* its read pointer, or 0 before its first row */
} KeysState;

Spool *
spool_create(PlanState *input)
{
	Spool	   *spool = palloc0(sizeof(Spool));

	spool->input = input;
	spool->row = ExecInitExtraTupleSlot(input->state, ExecGetResultType(input), &TTSOpsMinimalTuple);
	return spool;
}

/* As it would be sent.  The planner's width may be a guess. */
static Size
row_bytes(TupleTableSlot *row)
{
	Size		bytes = 1;

	slot_getallattrs(row);
	for (int i = 0; i < row->tts_nvalid; i++)
	{
		int			length = TupleDescAttr(row->tts_tupleDescriptor, i)->attlen;

		if (!row->tts_isnull[i])
			bytes += length == -1 ? toast_raw_datum_size(row->tts_values[i]) : Max(length, 0);
	}
	return bytes;
}

void
spool_fill(Spool *spool)
{
	MemoryContext caller;
	TupleTableSlot *row;

	if (spool->rows != NULL)
		return;
	caller = MemoryContextSwitchTo(spool->input->state->es_query_cxt);
	spool->rows = tuplestore_begin_heap(false, false, work_mem);
	spool->count = spool->bytes = 0;
	while (row = ExecProcNode(spool->input), !TupIsNull(row))
	{
		tuplestore_puttupleslot(spool->rows, row);
		spool->count++;
		spool->bytes += (double) row_bytes(row);
	}
	MemoryContextSwitchTo(caller);
}

void
spool_rewind(Spool *spool)
{
	tuplestore_select_read_pointer(spool->rows, 0);
	tuplestore_rescan(spool->rows);
}

static bool
read_from(Spool *spool, int reader, TupleTableSlot *row)
{
	MemoryContext caller = MemoryContextSwitchTo(spool->input->state->es_query_cxt);
	bool		found;

	CHECK_FOR_INTERRUPTS();
	tuplestore_select_read_pointer(spool->rows, reader);
	found = tuplestore_gettupleslot(spool->rows, true, false, row);
	MemoryContextSwitchTo(caller);
	if (found)
		slot_getallattrs(row);
	return found;
}

TupleTableSlot *
spool_next(Spool *spool)
{
	return read_from(spool, 0, spool->row) ? spool->row : NULL;
}

static void
drop_rows(Spool *spool)
{
	ExecClearTuple(spool->row);
	if (spool->rows != NULL)
		tuplestore_end(spool->rows);
	spool->rows = NULL;
	spool->stocked = 0;
}

void
spool_clear(Spool *spool)
{
	if (spool->rows != NULL && spool->input->chgParam == NULL)
		ExecReScan(spool->input);
	drop_rows(spool);
}

void
spool_end(Spool *spool)
{
	drop_rows(spool);
	ExecEndNode(spool->input);
}

void
spool_notice_change(Spool *spool, Bitmapset *changed)
{
	if (changed != NULL)
		UpdateChangedParamSet(spool->input, changed);
	if (spool->input->chgParam != NULL)
		spool_clear(spool);
}

bool
spool_is_replayable(const Spool *spool)
{
	const Plan *plan = spool->input->plan;
	const PlannedStmt *stmt = spool->input->state->es_plannedstmt;
	List	   *exprs = list_make2(plan->qual, plan->targetlist);

	if (IsA(plan, FunctionScan))
		exprs = lappend(exprs, ((const FunctionScan *) plan)->functions);
	else if (IsA(plan, ValuesScan))
		exprs = lappend(exprs, ((const ValuesScan *) plan)->values_lists);
	else if (!IsA(plan, SeqScan) && !IsA(plan, IndexScan) && !IsA(plan, IndexOnlyScan) &&
			 !IsA(plan, BitmapHeapScan))
		return false;
	return plan->initPlan == NIL && bms_is_empty(plan->extParam) &&
		spool->input->subPlan == NIL && !plan_shares_snapshot(stmt) &&
		(outerPlan(plan) == NULL || stmt->subplans == NIL) &&
		!contain_volatile_functions((Node *) exprs);
}

static void
begin_keys(CustomScanState *node, EState *estate, int eflags)
{
	KeysState  *state = (KeysState *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	Statement  *statement = statement_of(estate);
	Spool	   *spool = spool_create(ExecInitNode(linitial(plan->custom_plans), estate, eflags & ~EXEC_FLAG_REWIND));

	node->custom_ps = list_make1(spool->input);
	accept_any_slot(&node->ss);
	state->spool = spool;
	state->row = ExecInitExtraTupleSlot(estate, node->ss.ss_ScanTupleSlot->tts_tupleDescriptor,
										&TTSOpsMinimalTuple);
	spool->filter_id = intVal(linitial(plan->custom_private));
	spool->keys = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
	spool->key_context = CreateExprContext(estate);
	if (estate->es_epq_active == NULL)
		statement->key_spools = lappend(statement->key_spools, spool);
}

static TupleTableSlot *
exec_keys(CustomScanState *node)
{
	KeysState  *state = (KeysState *) node;
	Spool	   *spool = state->spool;

	if (state->reader == 0)
	{
		spool_fill(spool);
		spool_rewind(spool);
		state->reader = tuplestore_alloc_read_pointer(spool->rows, EXEC_FLAG_REWIND);
	}
	if (!read_from(spool, state->reader, state->row))
		return NULL;
	if (node->ss.ps.ps_ProjInfo == NULL)
	{
		TupleTableSlot *row = ExecClearTuple(node->ss.ss_ScanTupleSlot);

		memcpy(row->tts_values, state->row->tts_values, state->row->tts_nvalid * sizeof(Datum));
		memcpy(row->tts_isnull, state->row->tts_isnull, state->row->tts_nvalid * sizeof(bool));
		return ExecStoreVirtualTuple(row);
	}
	ResetExprContext(node->ss.ps.ps_ExprContext);
	node->ss.ps.ps_ExprContext->ecxt_scantuple = state->row;
	return ExecProject(node->ss.ps.ps_ProjInfo);
}

static void
end_keys(CustomScanState *node)
{
	ExecClearTuple(((KeysState *) node)->row);
	spool_end(((KeysState *) node)->spool);
}

static void
restart_keys(CustomScanState *node)
{
	KeysState  *state = (KeysState *) node;

	ExecClearTuple(state->row);
	spool_notice_change(state->spool, node->ss.ps.chgParam);
	if (state->spool->rows == NULL)
		state->reader = 0;
	if (state->reader == 0)
		return;
	tuplestore_select_read_pointer(state->spool->rows, state->reader);
	tuplestore_rescan(state->spool->rows);
}

static const CustomExecMethods exec_methods = {
	.CustomName = KEYS_NODE_NAME,
	.BeginCustomScan = begin_keys,
	.ExecCustomScan = exec_keys,
	.EndCustomScan = end_keys,
	.ReScanCustomScan = restart_keys
};

bool
is_keys_node(const PlanState *node)
{
	return IsA(node, CustomScanState) && ((const CustomScanState *) node)->methods == &exec_methods;
}

static Node *
create_keys(CustomScan *plan)
{
	KeysState  *state = (KeysState *) newNode(sizeof(KeysState), T_CustomScanState);

	state->base.methods = &exec_methods;
	return (Node *) state;
}

static const CustomScanMethods keys_methods = {KEYS_NODE_NAME, create_keys};

void
spool_init(void)
{
	RegisterCustomScanMethods(&keys_methods);
}

/*
 * relay.c
 *		Plan nodes that pass on another's rows.
 *
 * A relay gives their columns other names.  A gate passes none if the values of
 * its parameters rule its member out.
 */
#include "postgres.h"

#include "catalog/member.h"
#include "catalog/session.h"
#include "compat.h"
#include "executor/cover.h"
#include "executor/relay.h"
#include "miscadmin.h"
#include "planner/values.h"

typedef struct RelayState
{
	CustomScanState base;
	PlanState  *input;			/* NULL if the gate is closed for good */
	Restriction *restriction;
	List	   *value_states;
	Values		values;
	bool		is_decided;
	bool		is_open;
} RelayState;

static bool
is_open(RelayState *relay)
{
	ExprContext *econtext = relay->base.ss.ps.ps_ExprContext;
	MemoryContext caller;

	if (relay->is_decided)
		return relay->is_open;
	values_compute(&relay->values, relay->value_states, econtext);
	caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	relay->is_open = !bms_is_empty(restriction_members(relay->restriction,
													   member_bounds(relay->restriction->relid),
													   &relay->values));
	relay->is_decided = true;
	MemoryContextSwitchTo(caller);
	return relay->is_open;
}

static void
begin_relay(CustomScanState *node, EState *estate, int eflags)
{
	RelayState *relay = (RelayState *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;

	relay->restriction = linitial(plan->custom_private);
	relay->is_decided = relay->is_open = relay->restriction == NULL;
	relay->value_states = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
	values_init(&relay->values, plan->custom_exprs);

	/* Most members of most statements then cost nothing to start. */
	if ((eflags & EXEC_FLAG_EXPLAIN_ONLY) == 0 &&
		!uses_executor_params((Node *) plan->custom_exprs) &&
		!contain_mutable_functions((Node *) plan->custom_exprs) &&
		cannot_fail((Node *) plan->custom_exprs) && !is_open(relay))
		return;
	relay->input = ExecInitNode(linitial(plan->custom_plans), estate, eflags);
	node->custom_ps = list_make1(relay->input);
}

static TupleTableSlot *
exec_relay(CustomScanState *node)
{
	RelayState *relay = (RelayState *) node;
	ExprContext *econtext = node->ss.ps.ps_ExprContext;
	TupleTableSlot *row = node->ss.ss_ScanTupleSlot;
	int			natts = row->tts_tupleDescriptor->natts;

	while (is_open(relay))
	{
		TupleTableSlot *input = ExecProcNode(relay->input);

		if (TupIsNull(input))
			break;
		ExecClearTuple(row);
		slot_getallattrs(input);
		memcpy(row->tts_values, input->tts_values, natts * sizeof(Datum));
		memcpy(row->tts_isnull, input->tts_isnull, natts * sizeof(bool));
		ResetExprContext(econtext);
		econtext->ecxt_scantuple = ExecStoreVirtualTuple(row);
		if (ExecQual(node->ss.ps.qual, econtext))
			return node->ss.ps.ps_ProjInfo ? ExecProject(node->ss.ps.ps_ProjInfo) : row;
	}
	return NULL;
}

static void
end_relay(CustomScanState *node)
{
	ExecEndNode(((RelayState *) node)->input);
}

static void
restart_relay(CustomScanState *node)
{
	RelayState *relay = (RelayState *) node;

	if (relay->input == NULL)
		return;
	relay->is_decided = relay->restriction == NULL;
	if (node->ss.ps.chgParam != NULL)
		UpdateChangedParamSet(relay->input, node->ss.ps.chgParam);
	if (relay->input->chgParam == NULL)
		ExecReScan(relay->input);
}

static void
explain_relay(CustomScanState *node, List *ancestors, ExplainState *es)
{
	RelayState *relay = (RelayState *) node;

	if (relay->input == NULL)
		ExplainPropertyText("Skipped Member", qualified_relation_name(relay->restriction->relid), es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = RELAY_NODE_NAME,
	.BeginCustomScan = begin_relay,
	.ExecCustomScan = exec_relay,
	.EndCustomScan = end_relay,
	.ReScanCustomScan = restart_relay,
	.ExplainCustomScan = explain_relay
};

static bool
is_relay(const PlanState *node)
{
	return IsA(node, CustomScanState) && ((const CustomScanState *) node)->methods == &exec_methods;
}

void
decide_gate(PlanState *node)
{
	if (is_relay(node))
		(void) is_open((RelayState *) node);
}

PlanState *
relayed_input(PlanState *node)
{
	RelayState *relay = (RelayState *) node;

	/* Deciding now could read rows, or use a row that is yet to come. */
	if (!is_relay(node) ||
		(!relay->is_decided &&
		 uses_executor_params((Node *) ((CustomScan *) node->plan)->custom_exprs)))
		return NULL;
	return is_open(relay) ? relay->input : NULL;
}

static Node *
create_relay(CustomScan *plan)
{
	RelayState *relay = (RelayState *) newNode(sizeof(RelayState), T_CustomScanState);

	relay->base.methods = &exec_methods;
	return (Node *) relay;
}

static const CustomScanMethods relay_methods = {RELAY_NODE_NAME, create_relay};
static const CustomScanMethods gate_methods = {GATE_NODE_NAME, create_relay};

void
relay_init(void)
{
	RegisterCustomScanMethods(&relay_methods);
	RegisterCustomScanMethods(&gate_methods);
}

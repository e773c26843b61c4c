/*
 * ahead.c
 *		Looking ahead at a statement's scans of links, and starting them at once.
 *
 * An Append reads its inputs one after another.  So before its first row, every
 * scan of a link that it is sure to come to is started.  A cursor starts them all as
 * it is declared, so that they have the snapshot of that moment.
 */
#include "postgres.h"

#include "compat.h"
#include "executor/execPartition.h"
#include "executor/relay.h"
#include "executor/scan.h"
#include "executor/spool.h"
#include "executor/stream.h"
#include "executor/takeover.h"
#include "nodes/nodeFuncs.h"
#include "tcop/pquery.h"

/* If it "decides", subqueries are run to learn which members and partitions are needed. */
static List *add_certain_scans(List *scans, PlanState *node, bool decides);

/* Under run-time partition pruning, "chosen" is all that may be started. */
static List *
add_from_inputs(List *scans, PlanState **inputs, int count, PartitionPruneState *pruning,
				const Bitmapset *chosen, bool decides)
{
	if (decides && pruning != NULL && pruning->do_exec_prune)
		chosen = find_matching_subplans(pruning);
	for (int i = 0; i < count; i++)
	{
		if (pruning == NULL || bms_is_member(i, chosen))
			scans = add_certain_scans(scans, inputs[i], decides);
	}
	return scans;
}

/* A scan computes its values first, and so runs the InitPlans that are among them. */
static List *
add_from_values(List *scans, const PlanState *scan)
{
	ListCell   *cell;

	foreach(cell, ((CustomScan *) scan->plan)->custom_exprs)
	{
		Param	   *value = lfirst(cell);
		SubPlanState *subplan = IsA(value, Param) && value->paramkind == PARAM_EXEC ?
			scan->state->es_param_exec_vals[value->paramid].execPlan : NULL;

		if (subplan != NULL && bms_is_empty(subplan->planstate->plan->extParam))
			scans = add_certain_scans(scans, subplan->planstate, false);
	}
	return scans;
}

static PlanState *
certain_input(PlanState *node)
{
	switch (nodeTag(node))
	{
		case T_SubqueryScanState:
			return ((SubqueryScanState *) node)->subplan;
		case T_CteScanState:
			return ((CteScanState *) node)->cteplanstate;
		case T_ResultState:
			return ((ResultState *) node)->resconstantqual ? NULL : outerPlanState(node);
		case T_CustomScanState:
			return is_keys_node(node) ? linitial(((CustomScanState *) node)->custom_ps) :
				relayed_input(node);
		case T_GatherState:
		case T_GatherMergeState:
			return NULL;
		default:
			return outerPlanState(node);
	}
}

static List *
add_certain_scans(List *scans, PlanState *node, bool decides)
{
	AppendState *append = (AppendState *) node;
	MergeAppendState *merge = (MergeAppendState *) node;
	ListCell   *cell;

	if (node == NULL)
		return scans;
	if (node->chgParam != NULL)
		ExecReScan(node);
	if (decides)
		decide_gate(node);
	if (is_scan(node))
	{
		foreach(cell, ((CustomScanState *) node)->custom_ps)
			scans = add_certain_scans(scans, lfirst(cell), decides);
		return list_append_unique_ptr(add_from_values(scans, node), node);
	}
	if (IsA(node, AppendState))
		return add_from_inputs(scans, append->appendplans, append->as_nplans,
							   append->as_prune_state, append->as_valid_subplans, decides);
	if (IsA(node, MergeAppendState))
		return add_from_inputs(scans, merge->mergeplans, merge->ms_nplans,
							   merge->ms_prune_state, merge->ms_valid_subplans, decides);
	scans = add_certain_scans(scans, certain_input(node), decides);
	if (IsA(node, HashJoinState) || IsA(node, MergeJoinState) ||
		(IsA(node, NestLoopState) && ((NestLoop *) node->plan)->nestParams == NIL))
		scans = add_certain_scans(scans, innerPlanState(node), decides);
	return scans;
}

List *
certain_scans(PlanState *node)
{
	return add_certain_scans(NIL, node, false);
}

static TupleTableSlot *
start_append(PlanState *node)
{
	ExecProcNodeMtd run = *(ExecProcNodeMtd *) takeover_state(node);
	List	   *scans = certain_scans(node);
	ListCell   *cell;

	foreach(cell, scans)
		scan_start_at_link(lfirst(cell), true);
	foreach(cell, scans)
		scan_start_at_link(lfirst(cell), false);
	ExecSetExecProcNode(node, run);
	return run(node);
}

/* A subquery is run for a scan's values only if the scan is certain, and no row is locked. */
void
start_cursor_at_links(QueryDesc *query)
{
	Statement  *statement = statement_find(query->estate->es_query_cxt);
	MemoryContext caller;
	List	   *scans;
	ListCell   *cell;

	if (statement == NULL || statement->link_scans == NIL)
		return;
	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	scans = certain_scans(query->planstate);
	foreach(cell, query->estate->es_subplanstates)
	{
		PlanState  *subplan = lfirst(cell);

		if (subplan != NULL && bms_is_empty(subplan->plan->extParam))
			scans = add_certain_scans(scans, subplan, false);
	}
	foreach(cell, scans)
		scan_start_at_link(lfirst(cell), true);
	foreach(cell, scans)
		scan_start_early(lfirst(cell), false);
	scans = query->plannedstmt->rowMarks == NIL ? add_certain_scans(NIL, query->planstate, true) : NIL;
	foreach(cell, scans)
		scan_start_early(lfirst(cell), true);
	MemoryContextSwitchTo(caller);
}

static bool
take_over_append(PlanState *node, void *subplans)
{
	if (node == NULL || list_member_ptr(subplans, node))
		return false;
	if ((IsA(node, AppendState) || IsA(node, MergeAppendState)) && !is_taken_over(node))
	{
		ExecProcNodeMtd *run = palloc(sizeof(ExecProcNodeMtd));

		*run = node->ExecProcNodeReal;
		(void) take_over(node, start_append, run);
	}
	return planstate_tree_walker(node, take_over_append, node->state->es_subplanstates);
}

/* As ExecSetTupleBound does, which stops at custom scans. */
static void
pass_bound_down(PlanState *node, int64 rows)
{
	if (node == NULL)
		return;
	if (is_scan(node))
		scan_expect_at_most(node, rows);
	else if (IsA(node, ResultState) || (IsA(node, SubqueryScanState) && node->qual == NULL))
		pass_bound_down(IsA(node, ResultState) ? outerPlanState(node) : certain_input(node), rows);
	for (int i = 0; IsA(node, AppendState) && i < ((AppendState *) node)->as_nplans; i++)
		pass_bound_down(((AppendState *) node)->appendplans[i], rows);
}

static void
find_bounded_scans(PlanState *node)
{
	const Limit *limit = IsA(node, LimitState) ? (Limit *) node->plan : NULL;
	const Const *count = limit ? (Const *) limit->limitCount : NULL;
	ListCell   *cell;

	if (count != NULL && IsA(count, Const) && !count->constisnull && limit->limitOffset == NULL &&
		limit->limitOption == LIMIT_OPTION_COUNT)
		pass_bound_down(outerPlanState(node), DatumGetInt64(count->constvalue));
	foreach(cell, list_concat_copy(node->initPlan, node->subPlan))
	{
		if (lfirst_node(SubPlanState, cell)->subplan->subLinkType == EXISTS_SUBLINK)
			pass_bound_down(lfirst_node(SubPlanState, cell)->planstate, 1);
	}
}

/* What is known above a node. */
typedef struct Ancestry
{
	Bitmapset  *steady_params;	/* that never make it run again */
	bool		may_repeat;
} Ancestry;

static bool
foresee_runs(PlanState *node, void *context)
{
	Ancestry	ancestry = *(Ancestry *) context;
	ListCell   *cell;

	find_bounded_scans(node);
	ancestry.may_repeat |= !bms_is_subset(node->plan->extParam, ancestry.steady_params);
	if (ancestry.may_repeat && is_scan(node))
		scan_expect_repeats(node);
	ancestry.steady_params = bms_copy(ancestry.steady_params);
	if (IsA(node, ModifyTableState))
		ancestry.steady_params = bms_add_member(ancestry.steady_params, ((ModifyTable *) node->plan)->epqParam);
	if (IsA(node, LockRowsState))
		ancestry.steady_params = bms_add_member(ancestry.steady_params, ((LockRows *) node->plan)->epqParam);

	/* One that runs again does so below a node that is found to. */
	foreach(cell, node->initPlan)
	{
		List	   *outputs = lfirst_node(SubPlanState, cell)->subplan->setParam;

		for (int i = 0; i < list_length(outputs); i++)
			ancestry.steady_params = bms_add_member(ancestry.steady_params, list_nth_int(outputs, i));
	}
	return planstate_tree_walker(node, foresee_runs, &ancestry);
}

/* Others may run between a cursor's or an SQL function's rows. */
static void
note_if_alone(Statement *statement, const QueryDesc *query)
{
	Portal		portal = ActivePortal;

	statement->runs_alone = query->dest->mydest != DestSQLFunction &&
		!(portal != NULL && portal->status == PORTAL_DEFINED && portal->visible && portal->name[0] != '\0');
	statement->portal = statement->runs_alone ? portal : NULL;
}

/* Or in any function that is not built in, which the plan would depend on. */
static bool
calls_only_builtins(const PlannedStmt *stmt)
{
	return stmt->invalItems == NIL || (list_length(stmt->invalItems) == 1 && is_workload_mark(linitial(stmt->invalItems)));
}

/* An outer statement's scans might open far cursors, which would outlast this one. */
void
lend_link_snapshots(QueryDesc *query)
{
	Statement  *statement = statement_of(query->estate);
	uint32		lender = current_lender();
	ListCell   *cell;

	foreach(cell, statements_in_progress())
	{
		if (lender == 0 && lfirst(cell) != statement && ((Statement *) lfirst(cell))->link_scans != NIL)
			return;
	}
	note_if_alone(statement, query);
	statement->lender = lender == 0 && statement->runs_alone ? statement->id : lender;
}

void
prepare_link_scans(QueryDesc *query)
{
	Statement  *statement = statement_find(query->estate->es_query_cxt);
	Ancestry	none = {0};
	MemoryContext caller;
	ListCell   *cell;

	if (statement == NULL || statement->link_scans == NIL)
		return;
	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	if (statement->only_reads && calls_only_builtins(query->plannedstmt))
		note_if_alone(statement, query);
	if (query->plannedstmt->paramExecTypes != NIL)
		(void) foresee_runs(query->planstate, &none);
	if (query->plannedstmt->appendRelations != NIL)
	{
		(void) take_over_append(query->planstate, NIL);
		foreach(cell, query->estate->es_subplanstates)
			(void) take_over_append(lfirst(cell), NIL);
	}
	MemoryContextSwitchTo(caller);
}

/*
 * demand.c
 *		How many rows a plan node is sure to be asked for.
 */
#include "postgres.h"

#include "executor/demand.h"
#include "executor/relay.h"
#include "executor/scan.h"
#include "executor/spool.h"
#include "nodes/nodeFuncs.h"

typedef struct Search
{
	const PlanState *target;
	PlanState  *parent;
	uint64		asked;			/* of the parent */
	bool		follows_ctes;	/* only once on a path, or the paths would
								 * multiply */
	uint64		found;
} Search;

static uint64
demand_of_limit(const LimitState *limit, uint64 asked)
{
	int64		to_skip = Max(limit->offset - limit->position, 0);

	if (!limit->noCount)
		asked = Min(asked, (uint64) Max(limit->count - Max(limit->position - limit->offset, 0), 1));
	return asked + Min((uint64) to_skip, ALL_ROWS - asked);
}

static SubPlanState *
subplan_with(const PlanState *parent, const PlanState *child)
{
	List	   *lists[] = {parent->initPlan, parent->subPlan};
	ListCell   *cell;

	for (int i = 0; i < lengthof(lists); i++)
	{
		foreach(cell, lists[i])
		{
			if (lfirst_node(SubPlanState, cell)->planstate == child)
				return lfirst(cell);
		}
	}
	return NULL;
}

static bool
reads_all_for_all(const PlanState *parent, const PlanState *child)
{
	const JoinState *join = (const JoinState *) parent;

	switch (nodeTag(parent))
	{
		case T_NestLoopState:
			return child == outerPlanState(parent) || (!join->single_match && join->jointype != JOIN_ANTI);
		case T_AggState:
		case T_AppendState:
		case T_GroupState:
		case T_HashJoinState:
		case T_IncrementalSortState:
		case T_MergeAppendState:
		case T_ProjectSetState:
		case T_UniqueState:
			return true;
		default:
			return false;
	}
}

static uint64
demand_on_child(PlanState *parent, const PlanState *child, uint64 asked)
{
	SubPlanState *subplan = subplan_with(parent, child);

	if (subplan != NULL)
		return subplan->subplan->subLinkType == ARRAY_SUBLINK || subplan->subplan->useHashTable ? ALL_ROWS : 1;
	if (IsA(parent, LimitState))
		return demand_of_limit((LimitState *) parent, asked);
	if (IsA(parent, SortState) || IsA(parent, HashState) || IsA(parent, ModifyTableState) ||
		(IsA(parent, AggState) && ((AggState *) parent)->aggstrategy != AGG_SORTED) ||
		is_keys_node(parent) || is_scan(parent))
		return ALL_ROWS;
	if (IsA(parent, SubqueryScanState) || IsA(parent, ResultState) || IsA(parent, MaterialState) ||
		(IsA(parent, CustomScanState) && relayed_input(parent) == child))
		return asked;
	return asked == ALL_ROWS && reads_all_for_all(parent, child) ? ALL_ROWS : 1;
}

static bool search_child(PlanState *child, void *context);

/* 0 if the target is not below the node. */
static uint64
search_from(PlanState *node, uint64 asked, const PlanState *target, bool follows_ctes)
{
	Search		search = {.target = target,.parent = node,.asked = asked,.follows_ctes = follows_ctes};

	if (node == target)
		return asked;
	if (IsA(node, CteScanState) && follows_ctes)
		search.found = search_from(((CteScanState *) node)->cteplanstate, asked, target, false);
	(void) planstate_tree_walker(node, search_child, &search);
	return search.found;
}

static bool
search_child(PlanState *child, void *context)
{
	Search	   *search = context;
	uint64		found = search_from(child, demand_on_child(search->parent, child, search->asked),
									search->target, search->follows_ctes);

	search->found = Max(search->found, found);
	return false;
}

uint64
demand_on(const PlanState *node, PlanState *top, uint64 asked)
{
	uint64		found = search_from(top, asked, node, true);

	return Max(found, 1);
}

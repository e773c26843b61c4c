/*
 * grouping.c
 *		What a query computes from its groups.
 */
#include "postgres.h"

#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"
#include "planner/aggregate_split.h"
#include "planner/grouping.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "utils/selfuncs.h"
#include "utils/typcache.h"

bool
grouping_add_key(Grouping *grouping, Node *key)
{
	TypeCacheEntry *type = lookup_type_cache(exprType(key),
											 TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR |
											 TYPECACHE_HASH_PROC);
	SortGroupClause *clause = makeNode(SortGroupClause);

	if (list_member(grouping->keys, key))
		return true;
	clause->tleSortGroupRef = ++grouping->last_reference;
	clause->eqop = type->eq_opr;
	clause->sortop = type->lt_opr;
	clause->hashable = OidIsValid(type->hash_proc);
	grouping->keys = lappend(list_copy(grouping->keys), key);
	grouping->clauses = lappend(list_copy(grouping->clauses), clause);
	return OidIsValid(clause->eqop);
}

/* A column that depends on a grouped primary key becomes a key too.  Returns true if it cannot. */
static bool
gather_parts(Node *node, void *context)
{
	Grouping   *grouping = context;

	if (node == NULL || list_member(grouping->keys, node))
		return false;
	if (IsA(node, Aggref))
		grouping->aggregates = list_append_unique(grouping->aggregates, node);
	else if (IsA(node, GroupingFunc))
		grouping->markers = list_append_unique(grouping->markers, node);
	else if (IsA(node, Var) || IsA(node, PlaceHolderVar))
		return !grouping_add_key(grouping, node);
	else
		return expression_tree_walker(node, gather_parts, context);
	return false;
}

bool
grouping_of_query(Grouping *grouping, PlannerInfo *root, const RelOptInfo *grouped,
				  const GroupPathExtraData *extra)
{
	ListCell   *cell;

	memset(grouping, 0, sizeof(Grouping));
	foreach(cell, root->processed_tlist)
		grouping->last_reference = Max(grouping->last_reference,
									   lfirst_node(TargetEntry, cell)->ressortgroupref);
	grouping->clauses = root->parse->groupClause;
	grouping->keys = get_sortgrouplist_exprs(grouping->clauses, root->processed_tlist);
	if (!grouping_can_go(root->parse))
		return false;

	/* Later nodes would compute it afresh, also for the sets that lack it. */
	foreach(cell, root->parse->groupingSets ? grouping->keys : NIL)
	{
		if (!contain_var_clause(lfirst(cell)))
			return false;
	}
	return !gather_parts((Node *) list_make2(grouped->reltarget->exprs, extra->havingQual), grouping) &&
		(grouping->keys != NIL || grouping->aggregates != NIL) &&
		!contain_volatile_functions((Node *) list_make2(grouping->keys, grouping->aggregates));
}

List *
grouping_targets(const Grouping *grouping)
{
	List	   *targets = NIL;
	ListCell   *key;
	ListCell   *cell;

	forboth(key, grouping->keys, cell, grouping->clauses)
	{
		targets = lappend(targets,
						  makeTargetEntry(lfirst(key), (AttrNumber) (list_length(targets) + 1),
										  NULL, false));
		llast_node(TargetEntry, targets)->ressortgroupref =
			lfirst_node(SortGroupClause, cell)->tleSortGroupRef;
	}
	return targets;
}

PathTarget *
keyed_target(PlannerInfo *root, const Grouping *grouping, List *rest)
{
	PathTarget *target = make_pathtarget_from_tlist(grouping_targets(grouping));
	ListCell   *cell;

	foreach(cell, rest)
		add_column_to_pathtarget(target, lfirst(cell), 0);
	return set_pathtarget_cost_width(root, target);
}

double
count_groups(PlannerInfo *root, List *keys, double rows)
{
	EstimationInfo info;
	double		groups = estimate_num_groups(root, keys, clamp_row_est(rows), NULL, &info);
	bool		is_guess = (info.flags & SELFLAG_USED_DEFAULT) != 0;
	ListCell   *cell;

	/*
	 * An expression is taken to have as many values as its columns, and
	 * guesses for several keys multiply.
	 */
	foreach(cell, keys)
		is_guess |= !IsA(strip_relabeling(lfirst(cell)), Var);
	return is_guess ? Min(groups, Max(DEFAULT_NUM_DISTINCT, rows / DEFAULT_NUM_DISTINCT)) : groups;
}

bool
grouping_is_repeatable(const Grouping *grouping)
{
	AggregateSplit split = {.has_distinct_parts = true};
	ListCell   *cell;

	foreach(cell, grouping->aggregates)
	{
		if (split_aggregate(&split, lfirst(cell)) == NULL)
			return false;
	}
	return true;
}

RelOptInfo *
partial_rel_over(PlannerInfo *root, const RelOptInfo *input)
{
	return fetch_upper_rel(root, UPPERREL_PARTIAL_GROUP_AGG, input->relids);
}

/*
 * link_aggregate.c
 *		Paths that have links aggregate their rows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "planner/grouping.h"
#include "planner/link_path.h"
#include "planner/values.h"

/* The cast of an output would move its COLLATE, and the link would no longer know it for the key. */
static bool
changes_collation(Node *key)
{
	return IsA(key, RelabelType) &&
		exprCollation(key) != exprCollation((Node *) ((RelabelType *) key)->arg);
}

/* In a shared cursor values come from an outer query, which such an aggregate would belong to. */
static bool
has_only_values(Node *aggregate)
{
	return !contain_var_clause(aggregate) &&
		(has_params_or_subplans(aggregate) || contain_mutable_functions(aggregate));
}

static bool
link_can_group(const FarRel *far, const Grouping *grouping)
{
	ListCell   *cell;

	if (far == NULL || !far->is_whole)
		return false;
	foreach(cell, grouping->keys)
	{
		/* A key with no column would be taken for one of the scan's values. */
		if (!contain_var_clause(lfirst(cell)) || !link_can_compute(far, lfirst(cell)) ||
			changes_collation(lfirst(cell)) ||
			!link_equates_alike(&far->dialect, exprCollation(lfirst(cell))) ||
			exprType(lfirst(cell)) == RECORDOID)
			return false;
	}
	foreach(cell, grouping->aggregates)
	{
		if (!link_can_compute(far, lfirst(cell)) || exprType(lfirst(cell)) == RECORDARRAYOID ||
			has_only_values(lfirst(cell)))
			return false;
	}
	return true;
}

Path *
group_at_link(PlannerInfo *root, RelOptInfo *rel, const Grouping *grouping, PathTarget *target,
			  List *having)
{
	FarRel	   *far = far_rel_of(rel);
	FarSelect  *select = palloc0(sizeof(FarSelect));
	ListCell   *cell;

	if (!link_can_group(far, grouping))
		return NULL;
	select->from = far;
	select->is_aggregated = true;
	select->group_keys = grouping->keys;
	select->outputs = list_concat_copy(grouping->keys, grouping->aggregates);
	foreach(cell, having)
	{
		if (link_can_compute(far, lfirst(cell)))
			select->having = lappend(select->having, lfirst(cell));
		else
			select->local_having = lappend(select->local_having, lfirst(cell));
	}
	return path_behind_gate(far->gate,
							make_link_path(partial_rel_over(root, rel), target, select,
										   count_groups(root, grouping->keys, far->rel->rows)));
}

/*
 * link_aggregate.c
 *		Paths that have links aggregate their rows.
 *
 * One link that holds all the rows does it all.  The members of a union, or the
 * partitions of a table, each aggregate their own, and the results are combined.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/appendinfo.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/prep.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "planner/aggregate_split.h"
#include "planner/link_path.h"
#include "utils/selfuncs.h"

/* All that is computed from a query's groups is computed from these. */
typedef struct Grouping
{
	List	   *keys;
	List	   *aggregates;
	List	   *input;			/* the expressions that a scan has to offer */
} Grouping;

/* Returns true at anything else that belongs to a row. */
static bool
gather_aggregates(Node *node, void *context)
{
	Grouping   *grouping = context;

	if (node == NULL || list_member(grouping->keys, node))
		return false;
	if (IsA(node, Aggref))
	{
		grouping->aggregates = list_append_unique(grouping->aggregates, node);
		return false;
	}
	if (IsA(node, Var) || IsA(node, PlaceHolderVar) || IsA(node, GroupingFunc))
		return true;
	return expression_tree_walker(node, gather_aggregates, context);
}

/* The cast of an output would move its COLLATE, and the link would no longer know it for the key. */
static bool
changes_collation(Node *key)
{
	return IsA(key, RelabelType) && exprCollation(key) != exprCollation((Node *) ((RelabelType *) key)->arg);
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
		if (!contain_var_clause(lfirst(cell)) || !link_can_compute(far, lfirst(cell)) || changes_collation(lfirst(cell)) ||
			!link_equates_alike(&far->dialect, exprCollation(lfirst(cell))) || exprType(lfirst(cell)) == RECORDOID)
			return false;
	}
	foreach(cell, grouping->aggregates)
	{
		if (!link_can_compute(far, lfirst(cell)) || exprType(lfirst(cell)) == RECORDARRAYOID)
			return false;
	}
	return true;
}

static double
count_groups(PlannerInfo *root, List *keys, double rows)
{
	return keys ? estimate_num_groups(root, keys, clamp_row_est(rows), NULL, NULL) : 1;
}

/* The keys, labelled as GROUP BY has them, and then the rest. */
static PathTarget *
keyed_target(PlannerInfo *root, List *keys, List *rest)
{
	PathTarget *target = create_empty_pathtarget();
	ListCell   *key;
	ListCell   *cell;

	forboth(key, keys, cell, root->parse->groupClause)
		add_column_to_pathtarget(target, lfirst(key), lfirst_node(SortGroupClause, cell)->tleSortGroupRef);
	foreach(cell, rest)
		add_column_to_pathtarget(target, lfirst(cell), 0);
	return set_pathtarget_cost_width(root, target);
}

/* A path's relation tells EXPLAIN which tables it reads. */
static RelOptInfo *
grouped_rel_over(PlannerInfo *root, const RelOptInfo *input)
{
	return fetch_upper_rel(root, UPPERREL_PARTIAL_GROUP_AGG, input->relids);
}

static Path *
group_at_link(PlannerInfo *root, FarRel *far, const Grouping *grouping, PathTarget *target, List *having)
{
	FarSelect  *select = palloc0(sizeof(FarSelect));
	ListCell   *cell;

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
	return path_behind_gate(far->gate, make_link_path(grouped_rel_over(root, far->rel), target, select,
													  count_groups(root, grouping->keys, far->rel->rows)));
}

static Path *
group_here(PlannerInfo *root, RelOptInfo *rel, Path *input, List *keys, List *outputs)
{
	AggClauseCosts costs = {0};

	get_agg_clause_costs(root, AGGSPLIT_SIMPLE, &costs);
	return (Path *) create_agg_path(root, rel, input, keyed_target(root, keys, outputs),
									keys ? AGG_HASHED : AGG_PLAIN, AGGSPLIT_SIMPLE, root->parse->groupClause, NIL,
									&costs, count_groups(root, keys, input->rows));
}

static bool
is_append(PlannerInfo *root, const RelOptInfo *rel)
{
	return IS_SIMPLE_REL(rel) && planner_rt_fetch(rel->relid, root)->inh;
}

static List *
children_of(PlannerInfo *root, const RelOptInfo *rel)
{
	List	   *children = NIL;
	ListCell   *cell;

	foreach(cell, is_append(root, rel) ? root->append_rel_list : NIL)
	{
		AppendRelInfo *info = lfirst(cell);
		RelOptInfo *child = root->simple_rel_array[info->child_relid];

		if (info->parent_relid == rel->relid && child != NULL && !IS_DUMMY_REL(child))
			children = lappend(children, child);
	}
	return children;
}

static bool
has_linked_part(PlannerInfo *root, const RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, children_of(root, rel))
	{
		if (has_linked_part(root, lfirst(cell)))
			return true;
	}
	return far_rel_of(rel) != NULL;
}

static List *
add_partial_paths(List *paths, PlannerInfo *root, RelOptInfo *rel, const Grouping *grouping)
{
	ListCell   *cell;

	if (link_can_group(far_rel_of(rel), grouping))
		return lappend(paths, group_at_link(root, far_rel_of(rel), grouping,
											keyed_target(root, grouping->keys, grouping->aggregates), NIL));
	if (!is_append(root, rel) || !has_linked_part(root, rel))
		return lappend(paths,
					   group_here(root, grouped_rel_over(root, rel),
								  (Path *) create_projection_path(root, rel, rel->cheapest_total_path,
																  keyed_target(root, grouping->keys, grouping->input)),
								  grouping->keys, grouping->aggregates));
	foreach(cell, children_of(root, rel))
	{
		AppendRelInfo **info = &root->append_rel_array[((RelOptInfo *) lfirst(cell))->relid];
		Grouping	part;

		part.keys = (List *) adjust_appendrel_attrs(root, (Node *) grouping->keys, 1, info);
		part.aggregates = (List *) adjust_appendrel_attrs(root, (Node *) grouping->aggregates, 1, info);
		part.input = (List *) adjust_appendrel_attrs(root, (Node *) grouping->input, 1, info);
		paths = add_partial_paths(paths, root, lfirst(cell), &part);
	}
	return paths;
}

/* NULL unless every aggregate can be split. */
static Path *
group_by_parts(PlannerInfo *root, RelOptInfo *input, RelOptInfo *grouped, const Grouping *grouping, List *having)
{
	RelOptInfo *parts = grouped_rel_over(root, input);
	AggregateSplit split = {0};
	Grouping	partial = *grouping;
	List	   *results = NIL;
	Path	   *path;
	ListCell   *cell;

	foreach(cell, grouping->aggregates)
	{
		results = lappend(results, split_aggregate(&split, lfirst(cell)));
		if (llast(results) == NULL)
			return NULL;
	}
	partial.aggregates = split.partials;
	parts->reltarget = keyed_target(root, partial.keys, partial.aggregates);
	path = (Path *) create_append_path(NULL, parts, add_partial_paths(NIL, root, input, &partial), NIL, NIL, NULL,
									   0, false, -1);
	path = group_here(root, grouped, path, grouping->keys, results);
	return make_relay_path(grouped, path, list_concat_copy(grouping->keys, grouping->aggregates), having);
}

void
add_link_aggregate_paths(PlannerInfo *root, RelOptInfo *input, RelOptInfo *grouped, GroupPathExtraData *extra)
{
	Query	   *query = root->parse;
	List	   *having = (List *) extra->havingQual;
	Grouping	grouping = {.input = input->reltarget->exprs};
	Path	   *path = NULL;

	if (IS_OTHER_REL(input) || !has_linked_part(root, input) || IS_DUMMY_REL(input) || query->groupingSets != NIL ||
		!bms_is_empty(input->lateral_relids))
		return;
	grouping.keys = get_sortgrouplist_exprs(query->groupClause, root->processed_tlist);
	if (gather_aggregates((Node *) list_make2(grouped->reltarget->exprs, having), &grouping) ||
		(grouping.keys == NIL && grouping.aggregates == NIL) ||
		contain_volatile_functions((Node *) list_make2(grouping.keys, grouping.aggregates)))
		return;
	if (link_can_group(far_rel_of(input), &grouping) && far_rel_of(input)->gate == NULL)
		path = group_at_link(root, far_rel_of(input), &grouping, grouped->reltarget, having);
	else if (is_append(root, input) && grouping_is_hashable(query->groupClause))
		path = group_by_parts(root, input, grouped, &grouping, having);
	if (path != NULL)
		add_path(grouped, path);
}

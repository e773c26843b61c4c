/*
 * partial_aggregate.c
 *		Paths that aggregate rows where they are, and combine the results here.
 *
 * The parts are a piece's sites, or the members of a union.  One side of a join can
 * also be aggregated before it is joined.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/placeholder.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "planner/aggregate_split.h"
#include "planner/grouping.h"
#include "planner/link_path.h"
#include "planner/piece.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"

/* Keys that depend on each other have fewer groups than is estimated. */
#define HOPED_GROUPS_PER_ROW 0.5

typedef struct TwoLevels
{
	PlannerInfo *root;
	RelOptInfo *grouped;
	List	   *having;
	Grouping	query;
	const Path *own;			/* one of PostgreSQL's */

	/* Set by split_aggregates. */
	Grouping	final;			/* its keys, as the rows have them */
	Grouping	partial;
	List	   *results;		/* of the query's aggregates */
	bool		must_sort;
	List	   *placeholders;	/* for the partial aggregates, where a join
								 * passes them on */
} TwoLevels;

/* The values of a DISTINCT aggregate become keys of the parts. */
static Expr *
keep_distinct(TwoLevels *levels, AggregateSplit *split, Aggref *aggregate)
{
	ListCell   *cell;

	foreach(cell, aggregate->args)
	{
		Node	   *argument = (Node *) lfirst_node(TargetEntry, cell)->expr;

		if (!is_scan_constant(argument) && !grouping_add_key(&levels->partial, argument))
			return NULL;
	}

	/*
	 * The parts would compute the values for rows too that the filter is
	 * there to keep out.
	 */
	if (aggregate->aggfilter != NULL &&
		!(seldom_fails((Node *) aggregate->args) &&
		  grouping_add_key(&levels->partial, (Node *) aggregate->aggfilter)))
		return NULL;
	levels->must_sort = true;

	/* Without a key, a part that has no rows would still give one. */
	return levels->partial.keys ? keep_aggregate(split, aggregate) : NULL;
}

/*
 * Can the parts count different values, and their counts be added?  No value may then be in
 * two parts of a group: not at two sites, and not under keys that the group lacks.
 */
static bool
has_distinct_parts(const TwoLevels *levels, const Locus *locus)
{
	AggregateSplit trial = {.has_distinct_parts = true};
	ListCell   *cell;

	if (locus == NULL || levels->root->parse->groupingSets != NIL)
		return false;
	foreach(cell, levels->query.aggregates)
	{
		Aggref	   *aggregate = lfirst(cell);

		if (aggregate->aggdistinct != NIL &&
			!(locus_keeps_together(locus, aggregate->aggdistinct, aggregate->args) &&
			  split_aggregate(&trial, aggregate) != NULL))
			return false;
	}
	return true;
}

/* "locus" may be NULL. */
static bool
split_aggregates(TwoLevels *levels, const Locus *locus)
{
	AggregateSplit split = {.has_distinct_parts = has_distinct_parts(levels, locus),.query = levels->root->parse};
	ListCell   *cell;

	levels->final = levels->query;
	levels->final.keys = (List *) without_group_nulling(levels->root, (Node *) levels->query.keys);
	levels->partial = levels->final;
	levels->results = NIL;
	levels->must_sort = false;
	foreach(cell, levels->query.aggregates)
	{
		Aggref	   *aggregate = lfirst(cell);
		Expr	   *result = split_aggregate(&split, aggregate);

		if (result == NULL && aggregate->aggdistinct != NIL)
			result = keep_distinct(levels, &split, aggregate);
		if (result == NULL)
			return false;
		levels->results = lappend(levels->results, result);
	}
	levels->partial.aggregates = split.partials;
	return true;
}

static Path *
sorted_by(PlannerInfo *root, RelOptInfo *rel, Path *input, List *pathkeys)
{
	return pathkeys ? (Path *) create_sort_path(root, rel, input, pathkeys, -1) : input;
}

/* NULL if it can be neither hashed nor sorted. */
static Path *
group_here(PlannerInfo *root, RelOptInfo *rel, Path *input, const Grouping *grouping,
		   List *outputs, bool must_sort)
{
	AggStrategy strategy = grouping->keys == NIL ? AGG_PLAIN :
		!must_sort && grouping_is_hashable(grouping->clauses) ? AGG_HASHED :
		AGG_SORTED;
	AggClauseCosts costs = {0};

	if (strategy == AGG_SORTED && !grouping_is_sortable(grouping->clauses))
		return NULL;
	if (strategy == AGG_SORTED)
		input = sorted_by(root, rel, input,
						  make_pathkeys_for_sortclauses(root, grouping->clauses,
														grouping_targets(grouping)));
	get_agg_clause_costs(root, AGGSPLIT_SIMPLE, &costs);
	return (Path *) create_agg_path(root, rel, input, keyed_target(root, grouping, outputs),
									strategy, AGGSPLIT_SIMPLE, grouping->clauses, NIL, &costs,
									count_groups(root, grouping->keys, input->rows));
}

/* Only PostgreSQL can arrange the sets, so this follows its own path. */
static Path *
group_sets_here(const TwoLevels *levels, Path *input, List *outputs)
{
	const GroupingSetsPath *own = (const GroupingSetsPath *) levels->own;
	AggClauseCosts costs = {0};
	GroupingSetsPath *path;

	if (!IsA(own, GroupingSetsPath))
		return NULL;
	if (own->aggstrategy != AGG_HASHED)
		input = sorted_by(levels->root, levels->grouped, input, levels->root->group_pathkeys);
	get_agg_clause_costs(levels->root, AGGSPLIT_SIMPLE, &costs);
	path = make_grouping_sets_path(levels->root, levels->grouped, input, own, &costs);
	path->path.pathtarget = keyed_target(levels->root, &levels->query, outputs);
	return &path->path;
}

static void
add_combining_path(const TwoLevels *levels, Path *parts)
{
	const Grouping *query = &levels->query;
	List	   *outputs = list_concat_copy(levels->results, query->markers);
	Path	   *path;

	if (parts == NULL)
		return;
	path = levels->root->parse->groupingSets != NIL ? group_sets_here(levels, parts, outputs) :
		group_here(levels->root, levels->grouped, parts, &levels->final, outputs, levels->must_sort);
	if (path == NULL)
		return;
	path = make_relay_path(levels->grouped, path,
						   list_concat(list_concat_copy(query->keys, query->aggregates),
									   query->markers),
						   levels->having);
	path->rows = levels->own->rows;
	add_path(levels->grouped, path);
}

/* A key that is the same for all rows stays out of the SQL. */
static Path *
group_at_sites(PlannerInfo *root, RelOptInfo *rel, const Piece *piece, const Grouping *partial,
			   List *outputs)
{
	double		groups = count_groups(root, partial->keys, piece->rows);
	double		rows_each = piece->rows / piece->reach.sites;
	Grouping	sent = *partial;
	Piece	   *select;

	sent.keys = sent.clauses = NIL;
	for (int i = 0; i < list_length(partial->keys); i++)
	{
		if (is_scan_constant(list_nth(partial->keys, i)))
			continue;
		sent.keys = lappend(sent.keys, list_nth(partial->keys, i));
		sent.clauses = lappend(sent.clauses, list_nth(partial->clauses, i));
	}
	if (!locus_keeps_together(&piece->locus, sent.clauses, grouping_targets(&sent)))
		groups = clamp_row_est(Min(groups * piece->reach.sites * -expm1(-rows_each / groups),
								   piece->rows * HOPED_GROUPS_PER_ROW));
	select = piece_grouped(root, piece, &sent, groups);
	if (select == NULL)
		return NULL;
	if (sent.keys == NIL && partial->keys != NIL)
		select->clauses->havingQual = (Node *) list_make1(has_any_rows());
	return make_piece_path(root, partial_rel_over(root, rel), select,
						   keyed_target(root, partial, outputs));
}

static Path *
group_one_member(PlannerInfo *root, RelOptInfo *member, void *context)
{
	const TwoLevels *levels = context;
	Grouping	part = levels->partial;
	List	   *input = pull_var_clause((Node *) part.aggregates,
										PVC_RECURSE_AGGREGATES | PVC_INCLUDE_PLACEHOLDERS);
	Path	   *path;

	part.keys = (List *) translate_for_member(root, (Node *) part.keys, member);
	part.aggregates = (List *) translate_for_member(root, (Node *) part.aggregates, member);
	path = pieces_of(member) ?
		group_at_sites(root, member, linitial(pieces_of(member)), &part, part.aggregates) :
		group_at_link(root, member, &part, keyed_target(root, &part, part.aggregates), NIL);
	if (path != NULL)
		return path;
	path = (Path *)
		create_projection_path(root, member, member->cheapest_total_path,
							   keyed_target(root, &part,
											(List *) translate_for_member(root, (Node *) input,
																		  member)));
	return group_here(root, partial_rel_over(root, member), path, &part, part.aggregates, false);
}

/* The rows that an outer join makes up must add nothing. */
static bool
aggregates_are_of(PlannerInfo *root, List *aggregates, const RelOptInfo *side, bool is_nullable)
{
	ListCell   *cell;

	foreach(cell, aggregates)
	{
		Aggref	   *aggregate = lfirst(cell);
		Node	   *argument = aggregate->args ?
			(Node *) linitial_node(TargetEntry, aggregate->args)->expr :
			NULL;
		ListCell   *column;

		foreach(column,
				pull_var_clause((Node *) aggregate,
								PVC_RECURSE_AGGREGATES | PVC_INCLUDE_PLACEHOLDERS))
		{
			if (column_position(side->reltarget->exprs, lfirst(column)) == 0)
				return false;
		}
		if (is_nullable && (!contain_var_clause(argument) || contain_nonstrict_functions(argument)))
			return false;
	}
	return true;
}

/* Group the side by all of its columns that anything but the aggregates needs. */
static Path *
group_side(const TwoLevels *levels, const JoinSplit *split, RelOptInfo *side, const Piece *piece)
{
	List	   *needed =
		pull_var_clause((Node *)
					list_concat(list_concat(extract_actual_clauses(split->extra
																   .restrictlist,
																   true),
											extract_actual_clauses(split->extra
																   .restrictlist,
																   false)),
								levels->partial.keys),
					PVC_INCLUDE_PLACEHOLDERS);
	Grouping	partial = {.aggregates = levels->partial.aggregates,
	.last_reference = levels->partial.last_reference};
	ListCell   *cell;

	foreach(cell, side->reltarget->exprs)
	{
		if (column_position(needed, lfirst(cell)) != 0 &&
			!(can_stand_for_equals(lfirst(cell)) && grouping_add_key(&partial, lfirst(cell))))
			return NULL;
	}
	return partial.keys ?
		group_at_sites(levels->root, side, piece, &partial, levels->placeholders) :
		NULL;
}

static void
aggregate_before_joining(const TwoLevels *levels, RelOptInfo *input, JoinSplit *split, bool is_outer)
{
	PlannerInfo *root = levels->root;
	RelOptInfo *side = is_outer ? split->outer : split->inner;
	Path	   *other = (is_outer ? split->inner : split->outer)->cheapest_total_path;
	JoinType	type = split->type;
	bool		is_nullable = type == (is_outer ? JOIN_RIGHT : JOIN_LEFT);
	ListCell   *cell;

	if (!(type == JOIN_INNER || type == JOIN_LEFT || type == JOIN_RIGHT ||
		  (is_outer && (type == JOIN_SEMI || type == JOIN_ANTI))) ||
		other->param_info != NULL ||
		contain_volatile_functions((Node *) split->extra.restrictlist) ||
		!aggregates_are_of(root, levels->partial.aggregates, side, is_nullable))
		return;
	foreach(cell, pieces_of(side))
	{
		Path	   *parts = group_side(levels, split, side, lfirst(cell));
		Path	   *join = parts ? make_hash_join(root, input, split, is_outer ? parts : other,
												  is_outer ? other : parts) :
			NULL;

		if (join == NULL)
			continue;
		join->pathtarget = keyed_target(root, &levels->partial, levels->placeholders);
		join->rows = clamp_row_est(input->rows * parts->rows / side->rows);
		add_combining_path(levels, join);
	}
}

static Node *
use_placeholders(Node *node, void *context)
{
	const TwoLevels *levels = context;
	int			position = node ? column_position(levels->partial.aggregates, node) : 0;

	return position > 0 ? list_nth(levels->placeholders, position - 1) :
		expression_tree_mutator(node, use_placeholders, context);
}

/* They are then computed for rows too that the join drops. */
static void
add_early_aggregates(TwoLevels *levels, RelOptInfo *input)
{
	ListCell   *cell;

	if (find_rel_pieces(input) == NULL || levels->root->placeholder_list != NIL ||
		is_repeated(levels->root) || rel_pieces(input)->splits == NIL ||
		ddb_join_strategy == STRATEGY_COLOCATED || !split_aggregates(levels, NULL) ||
		!seldom_fails((Node *) levels->partial.aggregates))
		return;
	foreach(cell, levels->partial.aggregates)
		levels->placeholders = lappend(levels->placeholders,
									   make_placeholder_expr(levels->root, lfirst(cell),
															 input->relids));
	levels->results = (List *) use_placeholders((Node *) levels->results, levels);
	foreach(cell, rel_pieces(input)->splits)
	{
		aggregate_before_joining(levels, input, lfirst(cell), true);
		aggregate_before_joining(levels, input, lfirst(cell), false);
	}
}

/* They then send no more rows than parts would, whatever the estimates of the two say. */
static bool
sites_finish_groups(const TwoLevels *levels, const Piece *piece)
{
	const Grouping *query = &levels->query;
	PlannerInfo *root = levels->root;

	return levels->having != NIL && query->keys != NIL && query->markers == NIL &&
		root->parse->commandType == CMD_SELECT && !root->parse->hasTargetSRFs &&
		root->parse->groupingSets == NIL &&
		locus_keeps_together(&piece->locus, query->clauses, grouping_targets(query)) &&
		site_can_compute(root, (Node *) levels->having) &&
		piece_grouped(root, piece, query, 1) != NULL;
}

void
add_aggregate_paths(PlannerInfo *root, RelOptInfo *input, RelOptInfo *grouped,
					GroupPathExtraData *extra)
{
	TwoLevels	levels = {root, grouped, (List *) extra->havingQual};
	GroupingSetsPath own;
	ListCell   *cell;

	if (IS_OTHER_REL(input) || IS_DUMMY_REL(input) || !bms_is_empty(input->lateral_relids) ||
		grouped->pathlist == NIL ||
		(find_rel_pieces(input) == NULL && far_rel_of(input) == NULL &&
		 !is_union_with_far_rows(root, input)) ||
		!grouping_of_query(&levels.query, root, grouped, extra))
		return;

	/* A better path would free it. */
	levels.own = memcpy(&own, linitial(grouped->pathlist),
						IsA(linitial(grouped->pathlist), GroupingSetsPath) ? sizeof(own) :
						sizeof(Path));
	if (far_rel_of(input) != NULL && far_rel_of(input)->gate == NULL &&
		root->parse->groupingSets == NIL && levels.query.markers == NIL)
	{
		Path	   *path = group_at_link(root, input, &levels.query, grouped->reltarget, levels.having);

		if (path != NULL)
			add_path(grouped, path);
	}
	if (is_union_with_far_rows(root, input) && split_aggregates(&levels, NULL) &&
		grouping_is_hashable(levels.partial.clauses))
		add_combining_path(&levels,
						   append_members(root, input,
										  keyed_target(root, &levels.partial,
													   levels.partial.aggregates),
										  group_one_member, &levels));
	foreach(cell, pieces_of(input))
	{
		if (!sites_finish_groups(&levels, lfirst(cell)) &&
			split_aggregates(&levels, &((Piece *) lfirst(cell))->locus))
			add_combining_path(&levels,
							   group_at_sites(root, input, lfirst(cell), &levels.partial,
											  levels.partial.aggregates));
	}
	add_early_aggregates(&levels, input);
}

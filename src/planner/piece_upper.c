/*
 * piece_upper.c
 *		Groups, windows, DISTINCT, sorts and limits that sites compute.
 *
 * Each step adds its clauses to the SELECT of the step before, as long as the sites'
 * results together are still that step's rows.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"
#include "planner/grouping.h"
#include "planner/piece.h"
#include "planner/values.h"
#include "utils/fmgroids.h"
#include "utils/typcache.h"

/* The deparser names no other operator in GROUP BY.  A constant key could be taken for a column's number. */
bool
site_can_order(PlannerInfo *root, List *clauses, List *targets)
{
	ListCell   *cell;

	foreach(cell, clauses)
	{
		SortGroupClause *clause = lfirst(cell);
		Node	   *key = get_sortgroupclause_expr(clause, targets);
		TypeCacheEntry *type = lookup_type_cache(exprType(key),
												 TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR |
												 TYPECACHE_GT_OPR);

		if (clause->eqop != type->eq_opr ||
			(clause->sortop != type->lt_opr && clause->sortop != type->gt_opr) ||
			is_scan_constant(key) || !site_can_return(root, key))
			return false;
	}
	return true;
}

static Piece *
next_step(PlannerInfo *root, const Piece *piece)
{
	Piece	   *select = piece_select(piece);

	if (select->clauses->targetList == NIL)
		select->clauses->targetList = root->processed_tlist;
	return select;
}

static Cost
sort_work(double rows, double kept)
{
	return 2 * cpu_operator_cost * rows * log2(Max(Min(rows, 2 * kept), 2));
}

Piece *
piece_grouped(PlannerInfo *root, const Piece *piece, const Grouping *grouping, double groups)
{
	Piece	   *select = piece_select(piece);

	select->clauses->hasAggs = true;
	select->clauses->groupClause = grouping->clauses;
	select->clauses->targetList = grouping_targets(grouping);
	if (!site_can_order(root, grouping->clauses, select->clauses->targetList) ||
		!(grouping_is_sortable(grouping->clauses) || grouping_is_hashable(grouping->clauses)) ||
		!site_can_compute(root, (Node *) grouping->aggregates))
		return NULL;
	select->work += piece->rows *
		(list_length(grouping->keys) + list_length(grouping->aggregates)) * cpu_operator_cost;
	select->rows = groups;
	select->is_arbitrary |= !grouping_is_repeatable(grouping);
	return select;
}

static void
add_groups(PlannerInfo *root, const Piece *piece, RelOptInfo *output, GroupPathExtraData *extra,
		   double rows)
{
	Grouping	grouping;
	Piece	   *select;

	if (root->parse->groupingSets != NIL ||
		!locus_keeps_together(&piece->locus, root->parse->groupClause, root->processed_tlist) ||
		!site_can_compute(root, extra->havingQual) ||
		!grouping_of_query(&grouping, root, output, extra) || grouping.markers != NIL ||
		(grouping.keys == NIL && !has_constant_home(&piece->locus)))
		return;
	select = piece_grouped(root, piece, &grouping, rows);
	if (select == NULL)
		return;
	select->clauses->havingQual = extra->havingQual;
	select->clauses->targetList = list_concat_copy(root->processed_tlist, select->clauses->targetList);
	add_piece(root, output, select, output->reltarget);
}

static bool
site_can_compute_window(PlannerInfo *root, const Piece *piece, const WindowClause *window)
{
	return locus_keeps_together(&piece->locus, window->partitionClause,
								root->processed_tlist) &&
		site_can_order(root, list_concat_copy(window->partitionClause, window->orderClause),
					   root->processed_tlist) &&
		(window->startOffset == NULL || IsA(window->startOffset, Const)) &&
		(window->endOffset == NULL || IsA(window->endOffset, Const)) &&
		site_can_compute(root, window->startOffset) &&
		site_can_compute(root, window->endOffset);
}

/* PostgreSQL drops a condition such as "rank <= 3" from the query around, once a window has it. */
static List *
run_conditions_of(const Path *path)
{
	if (IsA(path, SortPath) || IsA(path, IncrementalSortPath))
		return run_conditions_of(((SortPath *) path)->subpath);
	if (!IsA(path, WindowAggPath))
		return NIL;
	return list_concat(run_conditions_of(((WindowAggPath *) path)->subpath),
					   window_run_conditions((WindowAggPath *) path));
}

static void
add_windows(PlannerInfo *root, const Piece *piece, RelOptInfo *output, List *run_conditions)
{
	WindowFuncLists *functions = find_window_functions((Node *) root->processed_tlist,
													   list_length(root->parse->windowClause));
	Piece	   *select = next_step(root, piece);
	ListCell   *cell;

	foreach(cell, root->parse->windowClause)
	{
		WindowClause *window = lfirst(cell);

		if (functions->windowFuncs[window->winref] == NIL)
			continue;
		if (!site_can_compute_window(root, piece, window) ||
			!site_can_compute(root, (Node *) functions->windowFuncs[window->winref]))
			return;
		select->clauses->windowClause = lappend(list_copy(select->clauses->windowClause), window);
		select->work += sort_work(piece->rows, piece->rows);
	}
	select->run_conditions = run_conditions;
	select->is_arbitrary = true;
	add_piece(root, output, select, run_conditions ? NULL : root->upper_targets[UPPERREL_WINDOW]);
}

static Node *
at_most(Node *count)
{
	MinMaxExpr *least = makeNode(MinMaxExpr);

	least->minmaxtype = INT8OID;
	least->op = IS_LEAST;
	least->args = list_make2(count, make_bigint(PG_INT64_MAX / 2));
	return (Node *) least;
}

static bool
has_plain_limit(PlannerInfo *root)
{
	Node	   *count = root->parse->limitCount;
	Node	   *offset = root->parse->limitOffset;

	return (count == NULL || (is_scan_constant(count) && site_can_compute(root, count))) &&
		(offset == NULL || (is_scan_constant(offset) && site_can_compute(root, offset)));
}

/* The rows that OFFSET skips may be any site's.  A null one makes the sum very large. */
static void
limit_at_each_site(PlannerInfo *root, Piece *select)
{
	Query	   *query = root->parse;
	Node	   *count = query->limitCount;
	double		rows = select->rows / 10;

	if (count == NULL || !has_plain_limit(root) ||
		(query->limitOption == LIMIT_OPTION_WITH_TIES && !IsA(count, Const)))
		return;
	if (query->limitOffset != NULL)
		count = eval_const_expressions(NULL,
									   (Node *)
									   makeFuncExpr(F_INT8PL, INT8OID,
													list_make2(at_most(count),
															   at_most(query->limitOffset)),
													InvalidOid, InvalidOid,
													COERCE_EXPLICIT_CALL));
	if (IsA(count, Const) &&
		(((Const *) count)->constisnull || DatumGetInt64(((Const *) count)->constvalue) < 0))
		return;
	if (query->limitOption == LIMIT_OPTION_WITH_TIES && query->limitOffset != NULL &&
		!IsA(count, Const))
		return;
	if (IsA(count, Const))
		rows = (double) DatumGetInt64(((Const *) count)->constvalue) * select->reach.sites;
	select->clauses->limitCount = count;
	select->clauses->limitOption = query->limitOption;
	select->rows = clamp_row_est(Min(select->rows, rows));
}

/* DISTINCT ON takes the first row of each in the query's order. */
static void
add_distinct(PlannerInfo *root, const Piece *piece, RelOptInfo *output, double rows)
{
	Query	   *query = root->parse;
	Piece	   *select = next_step(root, piece);
	PathTarget *target = root->upper_targets[UPPERREL_DISTINCT];
	Path	   *path;

	select->clauses->distinctClause = query->distinctClause;
	select->clauses->hasDistinctOn = query->hasDistinctOn;
	select->clauses->sortClause = query->hasDistinctOn ? query->sortClause : NIL;
	if (piece->run_conditions != NIL ||
		!site_can_order(root,
						list_concat_copy(query->distinctClause, select->clauses->sortClause),
						root->processed_tlist))
		return;
	select->work += query->hasDistinctOn ?
		sort_work(piece->rows, piece->rows) :
		piece->rows * list_length(query->distinctClause) * cpu_operator_cost;
	select->is_arbitrary |= query->hasDistinctOn;
	select->rows = rows;
	if (locus_keeps_together(&piece->locus, query->distinctClause, root->processed_tlist))
	{
		add_piece(root, output, select, target);
		return;
	}
	select->rows = Min(piece->rows, rows * piece->reach.sites);
	if (select->clauses->sortClause == NIL ||
		list_length(query->sortClause) < list_length(query->distinctClause))
		select->clauses->sortClause = query->distinctClause;

	/* The first groups of all are among the first of each site that has them. */
	if (query->limitOption == LIMIT_OPTION_COUNT)
		limit_at_each_site(root, select);
	path = grouping_is_sortable(query->distinctClause) && root->distinct_pathkeys != NIL ?
		make_piece_path(root, output, select, target) :
		NULL;
	if (path == NULL)
		return;
	path->pathkeys = list_length(root->sort_pathkeys) > list_length(root->distinct_pathkeys) ?
		root->sort_pathkeys :
		root->distinct_pathkeys;
	add_path(output,
			 (Path *) create_upper_unique_path(root, output, path,
											   list_length(root->distinct_pathkeys), rows));
}

static Piece *
sorted_piece(PlannerInfo *root, const Piece *piece, List *targets)
{
	Piece	   *select = next_step(root, piece);

	if (targets != root->processed_tlist)
		select->clauses->targetList = targets;
	select->clauses->sortClause = root->parse->sortClause;
	if (piece->run_conditions != NIL || !site_can_order(root, root->parse->sortClause, targets))
		return NULL;
	limit_at_each_site(root, select);
	select->work += sort_work(piece->rows, select->rows);
	return select;
}

static void
add_sorted(PlannerInfo *root, const Piece *piece, RelOptInfo *output)
{
	Piece	   *select = sorted_piece(root, piece, root->processed_tlist);
	Path	   *path = select ?
		make_piece_path(root, output, select, root->upper_targets[UPPERREL_ORDERED]) :
		NULL;

	/*
	 * The order of a subquery's rows may matter to what reads them, unless it
	 * only serves to choose them.
	 */
	if (select != NULL && (root->parse->limitCount != NULL || root->parse->hasDistinctOn))
	{
		select = next_step(root, piece);
		select->clauses->sortClause = root->parse->sortClause;
		select->loses_order = !has_constant_home(&piece->locus);
		add_piece(root, output, select, NULL);
	}
	if (path == NULL)
		return;
	path->pathkeys = root->sort_pathkeys;
	add_path(output, path);
}

static void
add_final_path(PlannerInfo *root, const Piece *piece, RelOptInfo *output,
			   const FinalPathExtraData *extra)
{
	Query	   *query = root->parse;
	Piece	   *select = next_step(root, piece);
	Path	   *path;

	limit_at_each_site(root, select);
	select->work *= select->clauses->hasAggs ? 1 : select->rows / piece->rows;
	path = make_piece_path(root, output, select, root->upper_targets[UPPERREL_FINAL]);
	if (path != NULL && extra->limit_needed)
		path = (Path *) create_limit_path(root, output, path, query->limitOffset,
										  query->limitCount, query->limitOption,
										  extra->offset_est, extra->count_est);
	if (path != NULL)
		add_path(output, path);
}

/* What is left here serves the query around this one. */
static void
add_final(PlannerInfo *root, const Piece *piece, RelOptInfo *output, const FinalPathExtraData *extra)
{
	Piece	   *select = next_step(root, piece);

	if (root->parse->sortClause == NIL && piece->run_conditions == NIL && !piece->loses_order)
		add_final_path(root, piece, output, extra);
	if (extra->limit_needed)
	{
		if (!has_constant_home(&piece->locus) || !has_plain_limit(root) ||
			root->parse->limitOption == LIMIT_OPTION_WITH_TIES)
			return;
		select->clauses->limitCount = root->parse->limitCount;
		select->clauses->limitOffset = root->parse->limitOffset;
		select->clauses->limitOption = root->parse->limitOption;
		select->is_arbitrary = true;
	}
	if (root->parent_root != NULL)
		add_piece(root, output, select, NULL);
}

/* The first rows of a union are among the first rows of each member. */
static Path *
first_rows_of_member(PlannerInfo *root, RelOptInfo *member, void *context)
{
	List	   *targets = (List *) translate_for_member(root, (Node *) root->processed_tlist, member);
	PathTarget *target = copy_pathtarget(context);
	Piece	   *select = pieces_of(member) ?
		sorted_piece(root, linitial(pieces_of(member)), targets) :
		NULL;
	Path	   *path;

	target->exprs = (List *) translate_for_member(root, (Node *) target->exprs, member);
	path = select ? make_piece_path(root, member, select, target) : NULL;
	return path ?
		path :
		(Path *) create_projection_path(root, member, member->cheapest_total_path, target);
}

static void
add_limited_union(PlannerInfo *root, RelOptInfo *input, RelOptInfo *output)
{
	PathTarget *target = root->upper_targets[UPPERREL_ORDERED];
	Path	   *path;

	if (root->limit_tuples <= 0 || root->rowMarks != NIL ||
		!is_union_with_far_rows(root, input) ||
		contain_volatile_functions((Node *) target->exprs) ||
		contain_subplans((Node *) target->exprs) || root->placeholder_list != NIL)
		return;
	path = append_members(root, input, target, first_rows_of_member, target);
	add_path(output,
			 (Path *) create_sort_path(root, output, path, root->sort_pathkeys,
									   root->limit_tuples));
}

void
add_upper_pieces(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
				 RelOptInfo *output, void *extra)
{
	List	   *run_conditions;
	double		rows;
	ListCell   *cell;

	if (input == NULL || root->parse->commandType != CMD_SELECT || root->parse->hasTargetSRFs ||
		output->pathlist == NIL || output->fdwroutine != NULL || IS_DUMMY_REL(input))
		return;
	rows = ((Path *) linitial(output->pathlist))->rows;
	run_conditions = stage == UPPERREL_WINDOW ? run_conditions_of(linitial(output->pathlist)) : NIL;
	if (stage == UPPERREL_ORDERED)
		add_limited_union(root, input, output);
	foreach(cell, pieces_of(input))
	{
		if (stage == UPPERREL_GROUP_AGG)
			add_groups(root, lfirst(cell), output, extra, rows);
		else if (stage == UPPERREL_WINDOW)
			add_windows(root, lfirst(cell), output, run_conditions);
		else if (stage == UPPERREL_DISTINCT)
			add_distinct(root, lfirst(cell), output, rows);
		else if (stage == UPPERREL_ORDERED)
			add_sorted(root, lfirst(cell), output);
		else if (stage == UPPERREL_FINAL)
			add_final(root, lfirst(cell), output, extra);
	}
}

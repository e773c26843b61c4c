/*
 * piece_path.c
 *		The path and the plan that gather a piece's rows from its sites.
 */
#include "postgres.h"

#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "planner/piece.h"
#include "planner/scan_path.h"
#include "planner/values.h"
#include "utils/lsyscache.h"

/* Where the choice is close, the plan wins that suffers least if there are more rows than expected. */
#define BOUNDED_RESULT_DISCOUNT 0.9

typedef struct OutputChoice
{
	PlannerInfo *root;
	List	   *keys;			/* that the sites group or sort by */
	List	   *outputs;
	bool		may_go_unread;
} OutputChoice;

static int
width_of(List *exprs)
{
	int			width = 0;
	ListCell   *cell;

	foreach(cell, exprs)
		width += get_typavgwidth(exprType(lfirst(cell)), exprTypmod(lfirst(cell)));
	return width;
}

/* A row that is never read must not fail the query, nor must a subquery that no row needs. */
static bool
is_better_computed_there(const OutputChoice *choice, Node *expr)
{
	List	   *parts = pull_var_clause(expr,
										PVC_INCLUDE_AGGREGATES | PVC_INCLUDE_WINDOWFUNCS |
										PVC_INCLUDE_PLACEHOLDERS);

	return (IsA(expr, FuncExpr) || IsA(expr, OpExpr) || IsA(expr, CaseExpr)) &&
		width_of(list_make1(expr)) < width_of(parts) &&
		(!choice->may_go_unread || cannot_fail(expr)) && !uses_executor_params(expr) &&
		site_can_return(choice->root, expr);
}

/* Returns true at something that is needed and cannot come. */
static bool
choose_outputs(Node *node, void *context)
{
	OutputChoice *choice = context;

	if (node == NULL || (!IsA(node, List) && is_scan_constant(node)))
		return false;
	if (IsA(node, Var) || IsA(node, PlaceHolderVar) || IsA(node, Aggref) ||
		IsA(node, WindowFunc) || IsA(node, GroupingFunc) || list_member(choice->keys, node))
	{
		choice->outputs = list_append_unique(choice->outputs, node);
		return !site_can_return(choice->root, node);
	}
	return expression_tree_walker(node, choose_outputs, context);
}

/* False if the sites cannot send them. */
static bool
set_outputs(PlannerInfo *root, Piece *select, List *exprs)
{
	const Query *clauses = select->clauses;
	List	   *sorted = get_sortgrouplist_exprs(list_concat_copy(clauses->sortClause,
																  clauses->distinctClause),
												 clauses->targetList);
	OutputChoice choice = {root,
		list_concat_copy(sorted,
						 get_sortgrouplist_exprs(clauses->groupClause,
												 clauses->targetList))};
	ListCell   *cell;

	choice.may_go_unread = root->tuple_fraction > 0 || root->parent_root != NULL;
	foreach(cell, list_concat(sorted, exprs))
	{
		if (!is_scan_constant(lfirst(cell)) && clauses->distinctClause == NIL &&
			is_better_computed_there(&choice, lfirst(cell)))
			choice.keys = lappend(choice.keys, lfirst(cell));
		if (choose_outputs(lfirst(cell), &choice))
			return false;
	}
	select->outputs = choice.outputs;
	return true;
}

static void
set_merge_order(ScanPlan *plan, const Piece *select)
{
	ListCell   *cell;

	foreach(cell, select->clauses->sortClause)
	{
		SortGroupClause *clause = copyObject(lfirst_node(SortGroupClause, cell));

		clause->tleSortGroupRef =
			column_position(select->outputs,
							get_sortgroupclause_expr(clause, select->clauses->targetList));
		if (clause->tleSortGroupRef != 0)
			plan->order = lappend(plan->order, clause);
	}
}

static Plan *
create_piece_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
				  List *clauses, List *children)
{
	Piece	   *select = linitial(path->custom_private);
	ScanPlan   *plan = make_scan_plan();
	CustomScan *scan = make_custom_scan(SCAN_NODE_NAME, targets, plan, list_copy(select->locus.values));
	ListCell   *cell;

	scan->custom_plans = children;
	scan->custom_scan_tlist = add_to_flat_tlist(NIL, select->outputs);
	for (int attnum = 1; attnum <= list_length(select->outputs); attnum++)
		plan->columns = lappend_int(plan->columns, attnum);
	foreach(cell, select->inputs)
	{
		Piece	   *input = lfirst(cell);

		plan->routing = lappend(plan->routing, input->routing);
		if (input->routing != NIL && input->is_required)
			plan->pruning_inputs = bms_add_member(plan->pruning_inputs, foreach_current_index(cell));
		if (input->is_direct)
			plan->direct_inputs = bms_add_member(plan->direct_inputs, foreach_current_index(cell));
	}
	plan->restriction = locus_restriction(&select->locus);
	plan->is_generic = root->glob->boundParams == NULL && children == NIL;
	plan->patience = 1;
	write_piece_sql(select, plan, &scan->custom_exprs);
	set_merge_order(plan, select);
	attach_filter(path, plan, select->outputs);

	/*
	 * PostgreSQL still locks the tables of a subquery that it has proved
	 * empty, and checks the rights to them.
	 */
	foreach(cell, select->subroots)
		mark_dummy_rel(fetch_upper_rel(lfirst(cell), UPPERREL_FINAL, NULL));
	return &scan->scan.plan;
}

static const CustomPathMethods piece_path_methods = {.CustomName = SCAN_NODE_NAME,
.PlanCustomPath = create_piece_scan};

Path *
make_piece_path(PlannerInfo *root, RelOptInfo *rel, const Piece *piece, PathTarget *target)
{
	Piece	   *select = piece->reach.other_sites > 0 ? piece_select(piece) : NULL;
	CustomPath *path;
	bool		is_at_once;
	Cost		work = piece->work;
	ListCell   *cell;

	if (select == NULL || !set_outputs(root, select, target->exprs))
		return NULL;
	path = make_custom_path(&piece_path_methods, rel, target, select);
	foreach(cell, select->inputs)
		path->custom_paths = lappend(path->custom_paths, ((Piece *) lfirst(cell))->path);
	path->path.rows = select->rows;
	is_at_once = select->clauses->hasAggs || select->clauses->sortClause != NIL ||
		select->clauses->windowClause != NIL;
	if (select->clauses->hasAggs || select->clauses->limitCount != NULL ||
		select->clauses->distinctClause != NIL)
		work *= BOUNDED_RESULT_DISCOUNT;
	cost_site_scan(&path->path, &select->reach, select->preparation, is_at_once ? work : 0, work);
	if (select->inputs != NIL &&
		(ddb_join_strategy == STRATEGY_SHIP || ddb_join_strategy == STRATEGY_DIRECT))
		prefer_path(&path->path);
	return &path->path;
}

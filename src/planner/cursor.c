/*
 * cursor.c
 *		Planning cursors, and writes WHERE CURRENT OF them.
 *
 * A cursor on one table carries, beside each row, the site and partition that it was
 * read in and its ctid there.  One with FOR UPDATE need not, as locking notes them.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "catalog/store.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "planner/cursor.h"
#include "planner/scan_path.h"
#include "utils/builtins.h"

static bool
combines_rows(const Query *query)
{
	return query->hasAggs || query->hasWindowFuncs || query->hasTargetSRFs ||
		query->groupClause != NIL || query->groupingSets != NIL || query->distinctClause != NIL;
}

/* The addresses would cost every cursor the sites of the first group. */
static bool
is_split_or_group(Oid relid)
{
	GlobalTable *table = table_get(relid);

	return table != NULL &&
		(table->layout.method == LAYOUT_SPLIT || table->layout.method == LAYOUT_GROUP);
}

bool
cursor_is_on(const Planning *planning, PlannerInfo *root, Index rti)
{
	Node	   *from = (Node *) root->parse->jointree;

	if ((planning->options & CURSOR_OPT_FAST_PLAN) == 0 || root->parent_root != NULL ||
		root->rowMarks != NIL || root->hasHavingQual || combines_rows(root->parse))
		return false;
	while (IsA(from, FromExpr) && list_length(((FromExpr *) from)->fromlist) == 1)
		from = linitial(((FromExpr *) from)->fromlist);
	return IsA(from, RangeTblRef) && ((RangeTblRef *) from)->rtindex == rti &&
		!is_split_or_group(planner_rt_fetch(rti, root)->relid);
}

static Const *
table_constant(Oid relid)
{
	return makeConst(REGCLASSOID, -1, InvalidOid, sizeof(Oid), ObjectIdGetDatum(relid), false,
					 true);
}

void
prepare_cursor(Planning *planning, PlannerInfo *root, Index rti)
{
	if (!cursor_is_on(planning, root, rti))
		return;
	planning->is_updatable_cursor = true;
	if (planning->mode != PLAN_GLOBALLY)
		return;
	add_junk(root, table_constant(planner_rt_fetch(rti, root)->relid), JUNK_CURSOR_TABLE);
	add_junk(root, makeVar((int) rti, PlaceAttributeNumber, CIDOID, -1, InvalidOid, 0),
			 JUNK_CURSOR_PLACE);
	add_junk(root, makeVar((int) rti, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0),
			 JUNK_CURSOR_TID);
}

static bool
is_address_column(const Node *expr)
{
	return IsA(expr, Var) && (((const Var *) expr)->varattno == PlaceAttributeNumber ||
							  ((const Var *) expr)->varattno == SelfItemPointerAttributeNumber);
}

bool
is_cursor_address(PlannerInfo *root, Node *expr)
{
	return is_address_column(expr) &&
		ExecFindJunkAttributeInTlist(root->processed_tlist, JUNK_CURSOR_TID) != InvalidAttrNumber;
}

Node *
place_expression(Oid relid, int rti)
{
	static const Oid types[] = {REGCLASSOID, OIDOID};
	Var		   *leaf = makeVar(rti, TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0);

	return (Node *) makeFuncExpr(catalog_function("row_place", lengthof(types), types), CIDOID,
								 list_make2(table_constant(relid), leaf), InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

Node *
address_at_site(Node *expr, const Query *query)
{
	Var		   *var = (Var *) expr;

	if (!is_address_column(expr))
		return NULL;
	return var->varattno == PlaceAttributeNumber ?
		place_expression(rt_fetch(var->varno, query->rtable)->relid, var->varno) : expr;
}

/*
 * The top of a plan that can scroll keeps its current row, so an updatable cursor gets
 * one even under NO SCROLL.  It then stores no others.
 */
int
cursor_options(const Planning *planning, const PlannedStmt *local_plan)
{
	bool		scrolls = (planning->options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_NO_SCROLL)) ==
		CURSOR_OPT_FAST_PLAN && local_plan->rowMarks == NIL &&
		ExecSupportsBackwardScan(local_plan->planTree);

	return planning->options | (scrolls || planning->is_updatable_cursor ? CURSOR_OPT_SCROLL : 0);
}

PlannedStmt *
scroll_like_local_plan(PlannedStmt *routed)
{
	Route	   *route = route_of(routed->planTree);

	if ((route->cursor_options & CURSOR_OPT_SCROLL) &&
		ExecSupportsBackwardScan(route->local_plan->planTree))
		((CustomScan *) routed->planTree)->flags |= CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
	return routed;
}

bool
cursor_can_go(const Route *route)
{
	return (route->cursor_options & CURSOR_OPT_SCROLL) == 0 &&
		((route->cursor_options & CURSOR_OPT_FAST_PLAN) == 0 || route->local_plan->rowMarks == NIL);
}

bool
is_positioned(const Query *write)
{
	return write->jointree->quals != NULL && IsA(write->jointree->quals, CurrentOfExpr);
}

static Expr *
cursor_name(const CurrentOfExpr *cursor)
{
	Param	   *param;

	if (cursor->cursor_name != NULL)
		return (Expr *) makeConst(REFCURSOROID, -1, InvalidOid, -1,
								  CStringGetTextDatum(cursor->cursor_name), false, false);
	param = makeNode(Param);
	param->paramkind = PARAM_EXTERN;
	param->paramid = cursor->cursor_param;
	param->paramtype = REFCURSOROID;
	param->paramtypmod = param->location = -1;
	return (Expr *) param;
}

static Plan *
create_current_row_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
						List *clauses, List *children)
{
	CurrentOfExpr *cursor = linitial(path->custom_private);
	CustomScan *scan = make_custom_scan(CURRENT_ROW_NODE_NAME, targets, cursor,
										list_make1(cursor_name(cursor)));

	scan->scan.scanrelid = rel->relid;
	scan->scan.plan.qual = list_delete(extract_actual_clauses(clauses, false), cursor);
	return &scan->scan.plan;
}

static const CustomPathMethods current_row_methods = {
	.CustomName = CURRENT_ROW_NODE_NAME,
	.PlanCustomPath = create_current_row_plan
};

bool
use_current_row(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, rel->baserestrictinfo)
	{
		Expr	   *clause = lfirst_node(RestrictInfo, cell)->clause;
		CustomPath *path;

		if (!IsA(clause, CurrentOfExpr))
			continue;
		path = make_custom_path(&current_row_methods, rel, rel->reltarget, clause);
		path->path.rows = rel->rows = 1;
		path->path.startup_cost = path->path.total_cost = ROUND_TRIP_COST;
		rel->pathlist = rel->partial_pathlist = rel->ppilist = NIL;
		add_path(rel, &path->path);
		return true;
	}
	return false;
}

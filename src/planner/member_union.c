/*
 * member_union.c
 *		Dropping members from a partitioned view's union before it is planned.
 *
 * The planner would rule them out too, but only after much work on each.
 */
#include "postgres.h"

#include "catalog/partitioned_view.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "planner/planning.h"
#include "planner/restriction.h"

/* Returns true at anything but the view's own columns. */
static bool
uses_other_rows(Node *node, void *rti)
{
	if (node != NULL && IsA(node, Var))
		return ((Var *) node)->varno != *(Index *) rti || ((Var *) node)->varattno <= 0;
	return node != NULL && (IsA(node, SubLink) || expression_tree_walker(node, uses_other_rows, rti));
}

static List *
clauses_on_view(const Query *query, Index rti, ParamListInfo params)
{
	PlannerInfo *root = makeNode(PlannerInfo);
	List	   *clauses = NIL;
	bool		is_in_from = false;
	ListCell   *cell;

	root->glob = makeNode(PlannerGlobal);
	root->glob->boundParams = params;
	foreach(cell, query->jointree->fromlist)
		is_in_from |= IsA(lfirst(cell), RangeTblRef) && lfirst_node(RangeTblRef, cell)->rtindex == rti;
	foreach(cell, is_in_from ? make_ands_implicit((Expr *) query->jointree->quals) : NIL)
	{
		if (!uses_other_rows(lfirst(cell), &rti))
			clauses = lappend(clauses, lfirst(cell));
	}
	return clauses ?
		make_ands_implicit((Expr *) eval_const_expressions(root, (Node *) make_ands_explicit(clauses))) :
		NIL;
}

static Node *
refer_to(int rti)
{
	RangeTblRef *reference = makeNode(RangeTblRef);

	reference->rtindex = rti;
	return (Node *) reference;
}

/* The entries that are no members are those that carry the view's privileges. */
static Query *
keep_members(Query *view, const Bitmapset *kept)
{
	List	   *others = NIL;
	List	   *leaves = NIL;
	Node	   *tree;
	int			number = 0;
	ListCell   *cell;

	foreach(cell, view->rtable)
	{
		if (lfirst_node(RangeTblEntry, cell)->rtekind != RTE_SUBQUERY)
			others = lappend(others, lfirst(cell));
		else if (bms_is_member(number++, kept))
			leaves = lappend(leaves, lfirst(cell));
	}
	if (list_length(leaves) == 1)
	{
		view = linitial_node(RangeTblEntry, leaves)->subquery;
		view->rtable = list_concat(view->rtable, others);
		return view;
	}
	view->rtable = list_concat_copy(others, leaves);
	tree = refer_to(list_length(others) + 1);
	for (int rti = list_length(others) + 2; rti <= list_length(view->rtable); rti++)
	{
		SetOperationStmt *operation = makeNode(SetOperationStmt);

		*operation = *(SetOperationStmt *) view->setOperations;
		operation->larg = operation->rarg = NULL;
		operation = copyObject(operation);
		operation->larg = tree;
		operation->rarg = refer_to(rti);
		tree = (Node *) operation;
	}
	view->setOperations = tree;
	return view;
}

void
drop_needless_members(Query *query, Index rti, const PartitionedView *view, ParamListInfo params)
{
	RangeTblEntry *rte = rt_fetch(rti, query->rtable);
	List	   *clauses = view->nmembers > 1 ? clauses_on_view(query, rti, params) : NIL;
	List	   *values = NIL;
	Bitmapset  *needed;

	if (clauses == NIL)
		return;
	needed = restrict_members(view->relid, view->predicates, clauses, &values, true)->fragments;
	if (bms_num_members(needed) < view->nmembers)
		rte->subquery = keep_members(rte->subquery,
									 bms_is_empty(needed) ? bms_make_singleton(0) : needed);
}

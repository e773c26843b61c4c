/*
 * operators.c
 *		Operators that deparsed SQL does not name.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/operators.h"
#include "nodes/nodeFuncs.h"

/* In a comparison, or in those that AND and OR join. */
static bool
compares_by_user_operator(Node *node)
{
	ListCell   *cell;

	if (node == NULL)
		return false;
	if (IsA(node, OpExpr) || IsA(node, DistinctExpr) || IsA(node, NullIfExpr))
		return ((OpExpr *) node)->opno >= FirstGenbkiObjectId;
	foreach(cell, IsA(node, RowCompareExpr) ? ((RowCompareExpr *) node)->opnos : NIL)
	{
		if (lfirst_oid(cell) >= FirstGenbkiObjectId)
			return true;
	}
	foreach(cell, IsA(node, BoolExpr) ? ((BoolExpr *) node)->args : NIL)
	{
		if (compares_by_user_operator(lfirst(cell)))
			return true;
	}
	return false;
}

bool
node_hides_operator(Node *node)
{
	ListCell   *cell;

	switch (nodeTag(node))
	{
		case T_DistinctExpr:
		case T_NullIfExpr:
		case T_RowCompareExpr:
			return compares_by_user_operator(node);
		case T_JoinExpr:
			return ((JoinExpr *) node)->usingClause != NIL &&
				compares_by_user_operator(((JoinExpr *) node)->quals);
		case T_SubLink:
			return !is_opclause(((SubLink *) node)->testexpr) &&
				compares_by_user_operator(((SubLink *) node)->testexpr);
		case T_CaseExpr:
			foreach(cell, ((CaseExpr *) node)->arg ? ((CaseExpr *) node)->args : NIL)
			{
				if (compares_by_user_operator((Node *) lfirst_node(CaseWhen, cell)->expr))
					return true;
			}
			return false;
		default:
			return false;
	}
}

static bool
find_hidden_operator(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_hidden_operator, context, 0);
	return node_hides_operator(node) || expression_tree_walker(node, find_hidden_operator, context);
}

bool
tree_hides_operator(Node *tree)
{
	return find_hidden_operator(tree, NULL);
}

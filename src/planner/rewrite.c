/*
 * rewrite.c
 *		Applying the rewrites at every level of a query, and what they build with.
 */
#include "postgres.h"

#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_clause.h"
#include "parser/parse_oper.h"
#include "parser/parsetree.h"
#include "planner/rewrite.h"
#include "planner/strategy.h"
#include "rewrite/rewriteManip.h"

bool		ddb_decorrelate = true;

typedef struct Rewriting
{
	bool		narrows;
	bool	   *could_narrow;
	bool		has_changed;
} Rewriting;

/* A recheck after a concurrent update computes a subquery again, but not a join. */
static bool
locks_rows(Node *node, void *context)
{
	Query	   *query = (Query *) node;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, locks_rows, context);
	return query->rowMarks != NIL || query->onConflict != NULL ||
		(query->commandType != CMD_SELECT && query->commandType != CMD_INSERT) ||
		query_tree_walker(query, locks_rows, context, QTW_IGNORE_JOINALIASES);
}

static bool
rewrite_levels(Node *node, void *context)
{
	Rewriting  *rewriting = context;
	Query	   *query = (Query *) node;

	if (node != NULL && IsA(node, CommonTableExpr) && ((CommonTableExpr *) node)->cterecursive)
		return false;
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, rewrite_levels, context);
	(void) query_tree_walker(query, rewrite_levels, context, QTW_IGNORE_JOINALIASES);
	if (query->commandType == CMD_SELECT && query->setOperations != NULL)
		rewriting->has_changed |= rewrite_set_operation(query);
	else if (query->commandType == CMD_SELECT && query->hasSubLinks && query->jointree->fromlist != NIL)
	{
		rewriting->has_changed |= rewrite_not_in(query);
		rewriting->has_changed |= decorrelate_subqueries(query, rewriting->narrows,
														 rewriting->could_narrow);
	}
	return false;
}

bool
rewrite_as_joins(Query *query, bool narrows, bool *could_narrow)
{
	Rewriting	rewriting = {narrows, could_narrow};

	*could_narrow = false;
	if (!locks_rows((Node *) query, NULL))
		(void) rewrite_levels((Node *) query, &rewriting);
	return rewriting.has_changed;
}

static bool
refers_outside(Node *node, void *context)
{
	int			depth = *(int *) context;

	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return ((Var *) node)->varlevelsup > depth;
	if ((IsA(node, Aggref) && ((Aggref *) node)->agglevelsup > depth) ||
		(IsA(node, GroupingFunc) && ((GroupingFunc *) node)->agglevelsup > depth))
		return true;
	if (!IsA(node, Query))
		return expression_tree_walker(node, refers_outside, context);
	depth++;
	return query_tree_walker((Query *) node, refers_outside, &depth, 0);
}

bool
is_correlated(Node *node)
{
	int			depth = node != NULL && IsA(node, Query) ? -1 : 0;

	return refers_outside(node, &depth);
}

Query *
make_select(void)
{
	Query	   *query = makeNode(Query);

	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->jointree = makeFromExpr(NIL, NULL);
	return query;
}

RangeTblRef *
add_subquery_entry(Query *query, Query *subquery)
{
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	RangeTblRef *reference = makeNode(RangeTblRef);
	ListCell   *cell;

	rte->rtekind = RTE_SUBQUERY;
	rte->subquery = subquery;
	rte->eref = makeAlias("subquery", NIL);
	rte->inFromCl = true;
	foreach(cell, subquery->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (!entry->resjunk)
			rte->eref->colnames = lappend(rte->eref->colnames,
										  makeString(entry->resname ? entry->resname :
													 "?column?"));
	}
	query->rtable = lappend(query->rtable, rte);
	reference->rtindex = list_length(query->rtable);
	return reference;
}

Query *
select_from(const Query *subquery)
{
	Query	   *query = make_select();
	Query	   *lower = copyObject(unconstify(Query *, subquery));

	IncrementVarSublevelsUp((Node *) lower, 1, 1);
	query->jointree->fromlist = list_make1(add_subquery_entry(query, lower));
	return query;
}

TargetEntry *
add_output(Query *query, Expr *expr)
{
	int			number = list_length(query->targetList) + 1;

	query->targetList = lappend(query->targetList,
								makeTargetEntry(expr, (AttrNumber) number,
												psprintf("column%d", number), false));
	return llast(query->targetList);
}

Var *
subquery_column(const Query *query, int rti, int number, Index levelsup)
{
	Var		   *var =
		makeVarFromTargetEntry(rti,
						   list_nth(rt_fetch(rti, query->rtable)->subquery->targetList,
									number - 1));

	var->varlevelsup = levelsup;
	return var;
}

SortGroupClause *
key_clause(Query *query, TargetEntry *entry)
{
	SortGroupClause *clause = makeNode(SortGroupClause);

	clause->tleSortGroupRef = assignSortGroupRef(entry, query->targetList);
	get_sort_group_operators(exprType((Node *) entry->expr), false, true, false,
							 &clause->sortop, &clause->eqop, NULL, &clause->hashable);
	return clause;
}

Expr *
make_sublink(SubLinkType type, Query *subquery, Node *test)
{
	SubLink    *link = makeNode(SubLink);

	link->subLinkType = type;
	link->subselect = (Node *) subquery;
	link->testexpr = test;
	link->location = -1;
	return (Expr *) link;
}

static List *
conjuncts(Node *condition)
{
	List	   *all = NIL;
	ListCell   *cell;

	check_stack_depth();
	if (!is_andclause(condition))
		return condition ? list_make1(condition) : NIL;
	foreach(cell, ((BoolExpr *) condition)->args)
		all = list_concat(all, conjuncts(lfirst(cell)));
	return all;
}

List *
conditions_of(const Query *query)
{
	return conjuncts(query->jointree->quals);
}

void
set_conditions(Query *query, List *conditions)
{
	query->jointree->quals = conditions ? (Node *) make_ands_explicit(conditions) : NULL;
}

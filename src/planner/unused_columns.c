/*
 * unused_columns.c
 *		Taking out the outputs of a subquery that nothing reads.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "planner/unused_columns.h"
#include "utils/typcache.h"

typedef struct VarSearch
{
	List	   *rtable;
	List	  **vars;
	Index		depth;
} VarSearch;

typedef struct CteSearch
{
	const char *name;
	List	   *vars;
	Index		depth;
} CteSearch;

static bool collect_vars(Node *node, void *context);

static void
note_var(VarSearch *search, Var *var)
{
	RangeTblEntry *rte = rt_fetch(var->varno, search->rtable);
	VarSearch	of_join = {search->rtable, search->vars, 0};

	if (rte->rtekind != RTE_JOIN)
		search->vars[var->varno] = lappend(search->vars[var->varno], var);
	else if (var->varattno == InvalidAttrNumber)
		(void) collect_vars((Node *) rte->joinaliasvars, &of_join);
	else
		(void) collect_vars(list_nth(rte->joinaliasvars, var->varattno - 1), &of_join);
}

static bool
collect_vars(Node *node, void *context)
{
	VarSearch  *search = context;

	if (node == NULL)
		return false;
	if (IsA(node, Var) && ((Var *) node)->varlevelsup == search->depth)
		note_var(search, (Var *) node);
	if (!IsA(node, Query))
		return expression_tree_walker(node, collect_vars, context);
	search->depth++;
	(void) query_tree_walker((Query *) node, collect_vars, context, QTW_IGNORE_JOINALIASES);
	search->depth--;
	return false;
}

List	  **
vars_by_entry(Query *query)
{
	VarSearch	search = {query->rtable, palloc0((list_length(query->rtable) + 1) * sizeof(List *)), 0};

	(void) query_tree_walker(query, collect_vars, &search, QTW_IGNORE_JOINALIASES);
	return search.vars;
}

Expr *
unused_column(void)
{
	return (Expr *) makeNullConst(INT4OID, -1, InvalidOid);
}

/* Could the query's SQL mean something else without it, or need other rights? */
static bool
shapes_query(Node *node, void *context)
{
	return node != NULL &&
		(IsA(node, Aggref) || IsA(node, GroupingFunc) || IsA(node, WindowFunc) || IsA(node, SubLink) ||
		 expression_tree_walker(node, shapes_query, context));
}

/*
 * NULL if it must stay.  One server computes every output of a WITH query or a union,
 * with any error, and their types are recorded elsewhere too.
 */
static Expr *
stand_in_for(Expr *output, bool is_always_computed)
{
	Var		   *var = (Var *) output;

	if (is_always_computed)
		return IsA(var, Var) && var->varattno > 0 && !DomainHasConstraints(var->vartype) ?
			(Expr *) makeNullConst(var->vartype, var->vartypmod, var->varcollid) : NULL;
	return shapes_query((Node *) output, NULL) || expression_returns_set((Node *) output) ||
		contain_volatile_functions((Node *) output) ? NULL : unused_column();
}

static void keep_only(Query *query, const Bitmapset *used, bool is_always_computed);

/* Any operation but UNION ALL compares all the columns. */
static void
keep_in_branches(Query *query, Node *branch, const Bitmapset *used)
{
	SetOperationStmt *operation = (SetOperationStmt *) branch;

	check_stack_depth();
	if (IsA(branch, RangeTblRef))
		keep_only(rt_fetch(((RangeTblRef *) branch)->rtindex, query->rtable)->subquery, used, true);
	else if (operation->op == SETOP_UNION && operation->all)
	{
		keep_in_branches(query, operation->larg, used);
		keep_in_branches(query, operation->rarg, used);
	}
}

static void
keep_only(Query *query, const Bitmapset *used, bool is_always_computed)
{
	Bitmapset  *kept = bms_copy(used);
	ListCell   *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);
		Expr	   *stand_in;

		if (entry->resjunk || entry->ressortgroupref != 0)
			kept = bms_add_member(kept, entry->resno);
		if (query->setOperations != NULL || bms_is_member(entry->resno, kept))
			continue;
		stand_in = stand_in_for(entry->expr, is_always_computed);
		entry->expr = stand_in ? stand_in : entry->expr;
	}
	if (query->setOperations != NULL)
		keep_in_branches(query, query->setOperations, kept);
}

static void
keep_only_read(Query *query, List *vars, bool is_always_computed)
{
	Bitmapset  *used = NULL;
	ListCell   *cell;

	foreach(cell, vars)
	{
		if (lfirst_node(Var, cell)->varattno <= 0)
			return;
		used = bms_add_member(used, lfirst_node(Var, cell)->varattno);
	}
	keep_only(query, used, is_always_computed);
}

void
drop_unused_columns(Query *subquery, List *vars)
{
	keep_only_read(subquery, vars, false);
}

static bool
collect_cte_vars(Node *node, void *context)
{
	CteSearch  *search = context;
	Query	   *query = (Query *) node;
	ListCell   *cell;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, collect_cte_vars, context);
	foreach(cell, query->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_CTE && rte->ctelevelsup == search->depth && strcmp(rte->ctename, search->name) == 0)
			search->vars = list_concat(search->vars, vars_by_entry(query)[foreach_current_index(cell) + 1]);
	}
	search->depth++;
	(void) query_tree_walker(query, collect_cte_vars, context, QTW_IGNORE_JOINALIASES);
	search->depth--;
	return false;
}

void
drop_unused_cte_columns(Query *owner, CommonTableExpr *cte)
{
	CteSearch	search = {cte->ctename, NIL, 0};
	Query	   *query = (Query *) cte->ctequery;

	if (cte->cterecursive || query->commandType != CMD_SELECT)
		return;
	(void) collect_cte_vars((Node *) owner, &search);
	keep_only_read(query, search.vars, true);
}

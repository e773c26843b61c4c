/*
 * outer_keys.c
 *		Finding out beforehand which keys a correlated subquery will be run for.
 */
#include "postgres.h"

#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/subselect.h"
#include "parser/parsetree.h"
#include "planner/piece.h"
#include "planner/rewrite.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

static bool
belongs_to_its_plan(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, SubLink) || IsA(node, SubPlan) || IsA(node, AlternativeSubPlan) ||
		IsA(node, PlaceHolderVar) || IsA(node, CurrentOfExpr) ||
		(IsA(node, Param) && ((Param *) node)->paramkind != PARAM_EXTERN))
		return true;
	return expression_tree_walker(node, belongs_to_its_plan, context);
}

/* Can it be copied to another query, whether or not the planner has been at it? */
static bool
is_self_contained(Node *node)
{
	return !belongs_to_its_plan(node, NULL) && !is_correlated(node);
}

static bool
uses_only(Node *node, int rti)
{
	List	   *vars = pull_vars_of_level(node, 0);
	ListCell   *cell;

	foreach(cell, vars)
	{
		if (lfirst_node(Var, cell)->varno != rti || var_is_nulled(lfirst_node(Var, cell)))
			return false;
	}
	return vars != NIL && !is_correlated(node) && !contain_volatile_functions(node);
}

static bool
has_correlated_subquery_or_cte(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return ((RangeTblEntry *) node)->rtekind == RTE_CTE;
	if (IsA(node, Query))
		return is_correlated(node) ||
			query_tree_walker((Query *) node, has_correlated_subquery_or_cte, context,
							  QTW_EXAMINE_RTES_BEFORE);
	return expression_tree_walker(node, has_correlated_subquery_or_cte, context);
}

static bool
can_be_read_again(const RangeTblEntry *rte)
{
	Node	   *source = (Node *) (rte->rtekind == RTE_FUNCTION ? rte->functions : rte->values_lists);

	if (rte->rtekind == RTE_RELATION)
		return (rte->relkind == RELKIND_RELATION || rte->relkind == RELKIND_PARTITIONED_TABLE) &&
			rte->securityQuals == NIL &&
			rte->tablesample == NULL;
	return (rte->rtekind == RTE_FUNCTION || rte->rtekind == RTE_VALUES) && !rte->lateral &&
		is_self_contained(source) && !contain_volatile_functions(source);
}

Query *
select_outer_keys(Query *outer, List *keys, List *all_conditions)
{
	Var		   *first = (Var *) strip_relabeling(linitial(keys));
	RangeTblEntry *rte = IsA(first, Var) ? copyObject(rt_fetch(first->varno, outer->rtable)) : NULL;
	Query	   *wanted = make_select();
	RangeTblRef *from = makeNode(RangeTblRef);
	List	   *conditions = NIL;
	ListCell   *cell;

	if (rte == NULL || !can_be_read_again(rte))
		return NULL;
	foreach(cell, keys)
	{
		if (!IsA(strip_relabeling(lfirst(cell)), Var) || !uses_only(lfirst(cell), first->varno))
			return NULL;
		(void) add_output(wanted, copyObject((Expr *) lfirst(cell)));
	}
	foreach(cell, all_conditions)
	{
		if (uses_only(lfirst(cell), first->varno) &&
			!has_correlated_subquery_or_cte(lfirst(cell), NULL))
			conditions = lappend(conditions, copyObject((Node *) lfirst(cell)));
	}
	set_conditions(wanted, conditions);
	ChangeVarNodes((Node *) wanted, first->varno, 1, 0);
	if (rte->rtekind == RTE_RELATION)
		copy_rights(wanted, outer, rte);
	from->rtindex = 1;
	wanted->rtable = list_make1(rte);
	wanted->jointree->fromlist = list_make1(from);
	wanted->hasSubLinks = checkExprHasSubLink((Node *) conditions);
	return wanted;
}

/* Those that filter all rows of the query, as far as it has been planned. */
static List *
add_plain_conditions(List *conditions, Node *node)
{
	ListCell   *cell;

	if (node == NULL || IsA(node, RangeTblRef))
		return conditions;
	if (IsA(node, JoinExpr))
		return ((JoinExpr *) node)->jointype == JOIN_INNER ||
			((JoinExpr *) node)->jointype == JOIN_LEFT ?
			add_plain_conditions(conditions, ((JoinExpr *) node)->larg) :
			conditions;
	if (IsA(node, FromExpr))
		return add_plain_conditions(add_plain_conditions(conditions,
														 (Node *) ((FromExpr *) node)
														 ->fromlist),
									((FromExpr *) node)->quals);
	if (!IsA(node, List) && !is_andclause(node))
		return is_self_contained(node) && seldom_fails(node) ? lappend(conditions, node) : conditions;
	foreach(cell, IsA(node, List) ? (List *) node : ((BoolExpr *) node)->args)
		conditions = add_plain_conditions(conditions, lfirst(cell));
	return conditions;
}

/* Returns the column that the parameter stands for, and sets "root" to its query's; or NULL. */
static Var *
column_of_parameter(PlannerInfo **root, const Param *param)
{
	while ((*root = (*root)->parent_root) != NULL)
	{
		ListCell   *cell;

		foreach(cell, (*root)->plan_params)
		{
			PlannerParamItem *item = lfirst(cell);

			if (item->paramId == param->paramid)
				return IsA(item->item, Var) ? copyObject((Var *) item->item) : NULL;
		}
	}
	return NULL;
}

Param *
plan_outer_keys(PlannerInfo *root, const Param *key)
{
	Var		   *column = key->paramkind == PARAM_EXEC ? column_of_parameter(&root, key) : NULL;
	List	   *outer_params;
	Query	   *keys;
	Node	   *array;

	if (column == NULL || column->varattno <= 0 || getBaseType(column->vartype) != column->vartype ||
		(OidIsValid(column->varcollid) && !get_collation_isdeterministic(column->varcollid)) ||
		!OidIsValid(lookup_type_cache(column->vartype, TYPECACHE_LT_OPR)->lt_opr))
		return NULL;
	var_forget_nulling(column);
	keys = select_outer_keys(root->parse, list_make1(column),
							 add_plain_conditions(NIL, (Node *) root->parse->jointree));
	if (keys == NULL)
		return NULL;
	keys->distinctClause = list_make1(key_clause(keys, linitial(keys->targetList)));
	keys->sortClause = copyObject(keys->distinctClause);
	keys->limitCount = (Node *) make_bigint(MAX_LISTED_KEYS);
	keys->limitOption = LIMIT_OPTION_COUNT;

	/*
	 * That query is in the middle of planning a subquery, whose parameters
	 * these are.
	 */
	outer_params = root->plan_params;
	root->plan_params = NIL;
	array = SS_process_sublinks(root, (Node *) make_sublink(ARRAY_SUBLINK, keys, NULL), false);
	root->plan_params = outer_params;
	return castNode(Param, array);
}

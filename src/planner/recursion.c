/*
 * recursion.c
 *		Finding how a table joins the work table of a recursive query.
 */
#include "postgres.h"

#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "planner/recursion.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

static RelOptInfo *
find_work_table(const PlannerInfo *root)
{
	for (int rti = 1; rti < root->simple_rel_array_size; rti++)
	{
		if (root->simple_rel_array[rti] != NULL && root->simple_rte_array[rti]->rtekind == RTE_CTE &&
			root->simple_rte_array[rti]->self_reference)
			return root->simple_rel_array[rti];
	}
	return NULL;
}

/* It belongs to the query with the UNION, one level below the WITH. */
static int
work_table_parameter(const PlannerInfo *root, const RelOptInfo *work_table)
{
	for (Index up = root->simple_rte_array[work_table->relid]->ctelevelsup; up > 1; up--)
		root = root->parent_root;
	return root->wt_param_id;
}

static bool
can_be_batched(const Var *key)
{
	return IsA(key, Var) && key->varattno > 0 && getBaseType(key->vartype) == key->vartype &&
		(!OidIsValid(key->varcollid) || get_collation_isdeterministic(key->varcollid)) &&
		OidIsValid(lookup_type_cache(key->vartype, TYPECACHE_LT_OPR)->lt_opr);
}

static Node *
replace_key(Node *node, void *context)
{
	return node != NULL && IsA(node, Var) ? context : expression_tree_mutator(node, replace_key, context);
}

Expr *
recursive_join_clause(const RecursiveJoin *join, Param *key)
{
	OpExpr	   *op = copyObject(join->clause);
	ListCell   *cell = list_nth_cell(op->args, linitial(join->clause->args) == join->column ? 1 : 0);

	lfirst(cell) = replace_key(lfirst(cell), key);
	return (Expr *) op;
}

static bool
can_be_shipped(const RecursiveJoin *join)
{
	Param	   *key = makeNode(Param);
	List	   *values = NIL;

	key->paramkind = PARAM_EXEC;
	key->paramtype = join->key->vartype;
	key->paramtypmod = join->key->vartypmod;
	key->paramcollid = join->key->varcollid;
	return ship_planned(renumber_vars((Node *) recursive_join_clause(join, key)), NULL, &values) != NULL;
}

static bool
take_equality(RecursiveJoin *join, RestrictInfo *info, RelOptInfo *rel)
{
	bool		is_left = bms_equal(info->left_relids, rel->relids);

	if (!info->can_join || !restriction_is_securely_promotable(info, rel))
		return false;
	join->clause = castNode(OpExpr, info->clause);
	join->column = list_nth(join->clause->args, is_left ? 0 : 1);
	join->key = (Var *) strip_relabeling(list_nth(join->clause->args, is_left ? 1 : 0));
	return can_be_batched(join->key) && can_filter_by(join->clause, join->column, (Node *) join->key) &&
		can_be_shipped(join);
}

static bool
begins_an_index(const RelOptInfo *rel, Node *column)
{
	ListCell   *cell;

	foreach(cell, rel->indexlist)
	{
		if (lfirst_node(IndexOptInfo, cell)->indexkeys[0] == ((Var *) strip_relabeling((Expr *) column))->varattno)
			return true;
	}
	return false;
}

RecursiveJoin *
find_recursive_join(PlannerInfo *root, RelOptInfo *rel, const Piece *table)
{
	RelOptInfo *work_table = find_work_table(root);
	RecursiveJoin *join;
	ListCell   *cell;

	if (work_table == NULL || rel->reloptkind != RELOPT_BASEREL || !bms_is_empty(rel->lateral_relids))
		return NULL;
	join = palloc(sizeof(RecursiveJoin));
	join->work_table = work_table_parameter(root, work_table);
	join->lookup_work = lookup_work(table, work_table, 1);
	join->param_info = get_baserel_parampathinfo(root, rel, work_table->relids);
	foreach(cell, join->param_info->ppi_clauses)
	{
		if (take_equality(join, lfirst(cell), rel) && begins_an_index(rel, join->column))
			return join;
	}
	return NULL;
}

/*
 * link_probe.c
 *		Paths for a nested loop that asks a link for the partners of one row at a time.
 */
#include "postgres.h"

#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/paramassign.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "planner/link_path.h"
#include "planner/scan_path.h"

/* A sample can make a key seem to have a few rows for each value. */
#define MAX_ROWS_OF_KEY 2

typedef struct OuterColumns
{
	PlannerInfo *root;			/* NULL for a trial, which takes no parameters */
	Index		inner;
} OuterColumns;

static Node *
replace_outer_columns(Node *node, void *context)
{
	OuterColumns *outer = context;
	Param	   *param;

	if (node == NULL || IsA(node, PlaceHolderVar))
		return node;
	if (!IsA(node, Var) || ((Var *) node)->varno == outer->inner)
		return expression_tree_mutator(node, replace_outer_columns, context);
	if (outer->root != NULL)
		return (Node *) replace_nestloop_param_var(outer->root, (Var *) node);
	param = makeNode(Param);
	param->paramkind = PARAM_EXEC;
	param->paramtype = exprType(node);
	param->paramtypmod = exprTypmod(node);
	param->paramcollid = exprCollation(node);
	return (Node *) param;
}

static bool
can_probe_by(const FarRel *far, RestrictInfo *info)
{
	OuterColumns trial = {NULL, far->rel->relid};

	return !info->pseudoconstant && info->mergeopfamilies != NIL &&
		restriction_is_securely_promotable(info, far->rel) &&
		link_can_compute(far, replace_outer_columns((Node *) info->clause, &trial));
}

List *
probe_conditions(PlannerInfo *root, const FarRel *far, const Path *path)
{
	OuterColumns outer = {root, far->rel->relid};
	List	   *conditions = NIL;
	ListCell   *cell;

	foreach(cell, path->param_info ? path->param_info->ppi_clauses : NIL)
	{
		if (can_probe_by(far, lfirst(cell)))
			conditions =
				lappend(conditions,
						replace_outer_columns((Node *) lfirst_node(RestrictInfo, cell)->clause,
											  &outer));
	}
	return conditions;
}

/* Only what looks like a key is taken to have an index. */
static void
add_probe_path(PlannerInfo *root, FarRel *far, Relids outer)
{
	RelOptInfo *rel = far->rel;
	ParamPathInfo *info = get_baserel_parampathinfo(root, rel, outer);
	FarSelect  *select = palloc0(sizeof(FarSelect));
	List	   *sent = NIL;
	Selectivity share;
	Path	   *path;
	ListCell   *cell;

	foreach(cell, info->ppi_clauses)
	{
		if (can_probe_by(far, lfirst(cell)))
			sent = lappend(sent, lfirst(cell));
	}
	if (sent == NIL)
		return;
	share = clauselist_selectivity(root, sent, (int) rel->relid, JOIN_INNER, NULL);
	select->from = far;
	select->is_probe = true;
	path = make_link_path(rel, rel->reltarget, select, info->ppi_rows);
	path->param_info = info;
	if (share * rel->tuples > MAX_ROWS_OF_KEY)
		path->startup_cost += rel->tuples * cpu_tuple_cost;
	path->total_cost = path->startup_cost + share * rel->rows * (cpu_tuple_cost + TRANSFER_TUPLE_COST);
	add_path(rel, path);
}

static bool
is_wanted_member(PlannerInfo *root, RelOptInfo *rel, EquivalenceClass *class,
				 EquivalenceMember *member, void *wanted)
{
	Node	   *expr = (Node *) member->em_expr;

	return equal(IsA(expr, RelabelType) ? (Node *) ((RelabelType *) expr)->arg : expr, wanted);
}

void
add_probe_paths(PlannerInfo *root, FarRel *far)
{
	RelOptInfo *rel = far->rel;
	List	   *clauses = list_copy(rel->joininfo);
	ListCell   *cell;

	if (far->is_guess)
		return;
	foreach(cell, rel->has_eclass_joins ? rel->reltarget->exprs : NIL)
		clauses = list_concat(clauses,
							  generate_implied_equalities_for_column(root, rel,
																	 is_wanted_member,
																	 lfirst(cell),
																	 rel->lateral_referencers));
	foreach(cell, clauses)
	{
		RestrictInfo *info = lfirst(cell);
		Relids		outer = bms_difference(bms_union(info->clause_relids, rel->lateral_relids),
										   rel->relids);

		if (!bms_is_empty(outer) && join_clause_is_movable_to(info, rel) && can_probe_by(far, info))
			add_probe_path(root, far, outer);
	}
}

/*
 * link_path.c
 *		Paths that have a link filter, join, sort and limit its rows.
 */
#include "postgres.h"

#include "catalog/member.h"
#include "catalog/store.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "planner/link_path.h"
#include "planner/scan_path.h"
#include "utils/typcache.h"

/* A link may have an index, and sorts while the other members do. */
#define SORT_COST_FACTOR 1.05

static const CustomPathMethods link_path_methods = {
	.CustomName = SCAN_NODE_NAME,
	.PlanCustomPath = create_link_scan
};

static void size_table(PlannerInfo *root, RelOptInfo *rel, Oid relid);

FarRel *
far_rel_of(const RelOptInfo *rel)
{
	return rel->fdwroutine != NULL && rel->fdwroutine->GetForeignRelSize == size_table ?
		rel->fdw_private :
		NULL;
}

bool
link_can_compute(const FarRel *far, Node *expr)
{
	List	   *values = NIL;

	return ship_planned(expr, &far->dialect, &values) != NULL;
}

static void
push_conditions(FarRel *far)
{
	ListCell   *cell;

	foreach(cell, far->rel->baserestrictinfo)
	{
		RestrictInfo *info = lfirst(cell);

		if (IsA(info->clause, CurrentOfExpr))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("WHERE CURRENT OF is not supported on linked %s", far->table->linked->subject),
					errhint("Name the row by its key."));
		if (!info->pseudoconstant && restriction_is_securely_promotable(info, far->rel) &&
			link_can_compute(far, (Node *) info->clause))
			far->pushed = lappend(far->pushed, info);
	}
	far->conditions = extract_actual_clauses(far->pushed, false);
	far->has_conditions = far->conditions != NIL;
	far->is_whole = list_length(far->pushed) == list_length(far->rel->baserestrictinfo);
}

static void
size_table(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	FarRel	   *far = palloc0(sizeof(FarRel));

	far->rel = rel;
	far->table = members_of_target(relid, RELKIND_FOREIGN_TABLE)->members;
	far->dialect = dialect_of(far->table->linked);
	far->is_guess = rel->tuples < 0;
	push_conditions(far);
	if (far->is_guess)
		rel->tuples = ASSUMED_TUPLES;
	set_baserel_size_estimates(root, rel);
	if (far->is_guess)
		rel->rows = Max(rel->rows, ASSUMED_MATCHES);

	/* Nothing is known of its indexes, so only the rows that it finds count. */
	far->work = rel->rows * cpu_tuple_cost;
	rel->fdw_private = far;
}

Path *
make_link_path(RelOptInfo *rel, PathTarget *target, FarSelect *select, double rows)
{
	Path	   *path = &make_custom_path(&link_path_methods, rel, target, select)->path;

	path->rows = rows;
	path->startup_cost = ROUND_TRIP_COST;
	path->total_cost = ROUND_TRIP_COST + select->from->work + rows * TRANSFER_TUPLE_COST;
	return path;
}

/* NULL unless the link can sort by it as ORDER BY would, with no USING. */
static Expr *
sort_key_for(PlannerInfo *root, const FarRel *far, const PathKey *pathkey)
{
	EquivalenceClass *class = pathkey->pk_eclass;
	EquivalenceMember *member = class->ec_has_volatile ? NULL :
		find_computable_ec_member(root, class, far->rel->reltarget->exprs, far->rel->relids, false);

	if (member == NULL || !contain_var_clause((Node *) member->em_expr) ||
		exprCollation((Node *) member->em_expr) != class->ec_collation ||
		!link_orders_alike(&far->dialect, (Node *) member->em_expr) ||
		lookup_type_cache(exprType((Node *) member->em_expr), TYPECACHE_BTREE_OPFAMILY)
		->btree_opf != pathkey->pk_opfamily ||
		!bms_is_subset(pull_varnos(root, (Node *) member->em_expr), far->rel->relids) ||
		!link_can_compute(far, (Node *) member->em_expr))
		return NULL;
	return member->em_expr;
}

/* Are the first rows of this relation, in the query's order, all that the query can use? */
static bool
can_be_limited(PlannerInfo *root, const FarRel *far)
{
	Query	   *query = root->parse;
	RelOptInfo *rel = far->rel;

	return far->is_whole && query->limitCount != NULL && query->limitOption == LIMIT_OPTION_COUNT &&
		!query->hasAggs && !query->hasWindowFuncs && !query->hasTargetSRFs && !root->hasHavingQual &&
		query->groupClause == NIL && query->groupingSets == NIL && query->distinctClause == NIL &&
		(query->rowMarks == NIL || !IS_OTHER_REL(rel)) &&
		bms_is_subset(root->all_baserels, IS_OTHER_REL(rel) ? rel->top_parent_relids : rel->relids) &&
		!contain_mutable_functions(query->limitCount) && link_can_compute(far, query->limitCount) &&
		(query->limitOffset == NULL ||
		 (!contain_mutable_functions(query->limitOffset) && link_can_compute(far, query->limitOffset)));
}

static void
add_link_path(PlannerInfo *root, FarSelect *select, List *pathkeys, double rows)
{
	RelOptInfo *rel = select->from->rel;
	Path	   *path = make_link_path(rel, rel->reltarget, select, rel->rows);

	if (select->is_limited && root->limit_tuples > 0)
		path->rows = Min(rel->rows, root->limit_tuples);
	else if (select->is_limited)
		path->rows = clamp_row_est(rel->rows / 10);
	path->total_cost = path->startup_cost +
		(select->from->work + Min(rows, path->rows) * TRANSFER_TUPLE_COST) *
		(pathkeys ? SORT_COST_FACTOR : 1);
	path->pathkeys = pathkeys;
	if (IS_SIMPLE_REL(rel))
		path->param_info = get_baserel_parampathinfo(root, rel, rel->lateral_relids);
	add_path(rel, path);
}

/* "rows" is how many to assume will travel. */
static void
add_link_paths(PlannerInfo *root, FarRel *far, List *outputs, double rows)
{
	FarSelect  *plain = palloc0(sizeof(FarSelect));
	FarSelect  *sorted = palloc0(sizeof(FarSelect));
	ListCell   *cell;

	plain->from = far;
	plain->outputs = outputs;
	*sorted = *plain;
	plain->is_limited = root->query_pathkeys == NIL && can_be_limited(root, far);
	add_link_path(root, plain, NIL, rows);
	foreach(cell, root->query_pathkeys)
	{
		sorted->sort_keys = lappend(sorted->sort_keys, sort_key_for(root, far, lfirst(cell)));
		if (llast(sorted->sort_keys) == NULL)
			return;
	}
	sorted->is_limited = can_be_limited(root, far);
	if (sorted->sort_keys != NIL)
		add_link_path(root, sorted, root->query_pathkeys, rows);
}

static void
add_table_paths(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	FarRel	   *far = rel->fdw_private;

	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &far->used);
	add_link_paths(root, far, NIL, rel->rows);
}

static bool
are_columns_of(List *exprs, Relids relids)
{
	ListCell   *cell;

	foreach(cell, exprs)
	{
		Var		   *var = lfirst(cell);

		if (!IsA(var, Var) || var->varattno <= 0 || !bms_is_member(var->varno, relids))
			return false;
	}
	return true;
}

/* False if one of them cannot go. */
static bool
divide_join_clauses(FarRel *far, List *clauses, Relids visible)
{
	ListCell   *cell;

	foreach(cell, clauses)
	{
		RestrictInfo *info = lfirst(cell);

		if (info->pseudoconstant || info->security_level > 0 ||
			!link_can_compute(far, (Node *) info->clause))
			return false;
		if (!IS_OUTER_JOIN(far->join_type) || !RINFO_IS_PUSHED_DOWN(info, far->rel->relids))
			far->join_conditions = lappend(far->join_conditions, info->clause);
		else if (are_columns_of(pull_var_clause((Node *) info->clause, 0), visible))
			far->conditions = lappend(far->conditions, info->clause);
		else
			return false;
	}
	return true;
}

static bool
has_equality(List *clauses)
{
	ListCell   *cell;

	foreach(cell, clauses)
	{
		if (lfirst_node(RestrictInfo, cell)->mergeopfamilies != NIL)
			return true;
	}
	return false;
}

/* A recheck after a concurrent update would need each table's row apart, so those joins stay here. */
static void
add_join_paths(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer_rel, RelOptInfo *inner_rel,
			   JoinType type, JoinPathExtraData *extra)
{
	FarRel	   *outer = far_rel_of(outer_rel);
	FarRel	   *inner = far_rel_of(inner_rel);
	bool		hides_inner = type == JOIN_SEMI || type == JOIN_ANTI;
	Relids		visible = hides_inner ? outer_rel->relids : rel->relids;
	FarRel	   *far;

	if (rel->fdw_private != NULL || outer == NULL || inner == NULL || !outer->is_whole ||
		!inner->is_whole || root->rowMarks != NIL ||
		bms_overlap(rel->relids, root->all_result_relids) ||
		outer_rel->userid != inner_rel->userid || !bms_is_empty(rel->lateral_relids) ||
		!(type == JOIN_INNER || type == JOIN_LEFT || hides_inner ||
		  (type == JOIN_FULL && !outer->has_conditions && !inner->has_conditions)) ||
		!are_columns_of(rel->reltarget->exprs, visible))
		return;
	far = palloc0(sizeof(FarRel));
	far->rel = rel;
	far->outer = outer;
	far->inner = inner;
	far->join_type = type;
	far->dialect = dialects_meet(outer->dialect, inner->dialect);
	if (!divide_join_clauses(far, extra->restrictlist, visible))
		return;
	far->has_conditions = far->conditions != NIL || hides_inner || outer->has_conditions ||
		(type == JOIN_INNER && inner->has_conditions);
	far->is_whole = true;
	far->is_guess = outer->is_guess || inner->is_guess;
	far->work = outer->work + inner->work;
	rel->fdw_private = far;

	/* Without statistics, a join on a key looks as if it multiplied the rows. */
	add_link_paths(root, far, rel->reltarget->exprs,
				   far->is_guess && has_equality(extra->restrictlist) ?
				   Min(outer_rel->rows, inner_rel->rows) :
				   rel->rows);
}

void
set_link_planner_callbacks(FdwRoutine *routine)
{
	routine->GetForeignRelSize = size_table;
	routine->GetForeignPaths = add_table_paths;
	routine->GetForeignJoinPaths = add_join_paths;
	set_link_write_callbacks(routine);
}

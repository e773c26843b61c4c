/*
 * piece.c
 *		The pieces of relations, and those that tables and subqueries begin with.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "planner/condition_order.h"
#include "planner/cursor.h"
#include "planner/piece.h"
#include "planner/scan_path.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"

int			ddb_join_strategy = STRATEGY_AUTO;

RelPieces *
find_rel_pieces(const RelOptInfo *rel)
{
	RelPieces  *known = rel->fdwroutine == NULL ? rel->fdw_private : NULL;

	return known != NULL && known->rel == rel ? known : NULL;
}

RelPieces *
rel_pieces(RelOptInfo *rel)
{
	RelPieces  *known = find_rel_pieces(rel);

	if (known != NULL)
		return known;
	known = palloc0(sizeof(RelPieces));
	known->rel = rel;
	if (rel->fdw_private == NULL && rel->fdwroutine == NULL)
		rel->fdw_private = known;
	return known;
}

List *
pieces_of(const RelOptInfo *rel)
{
	return find_rel_pieces(rel) ? find_rel_pieces(rel)->pieces : NIL;
}

bool
is_repeated(const PlannerInfo *root)
{
	for (; root->parent_root != NULL; root = root->parent_root)
	{
		if (root->parent_root->plan_params != NIL || root->parent_root->hasRecursion)
			return true;
	}
	return false;
}

static Node *
unwrap_placeholders(Node *node, void *context)
{
	if (node != NULL && IsA(node, PlaceHolderVar))
		return unwrap_placeholders((Node *) ((PlaceHolderVar *) node)->phexpr, context);
	return expression_tree_mutator(node, unwrap_placeholders, context);
}

bool
site_can_compute(PlannerInfo *root, Node *expr)
{
	List	   *values = NIL;

	if (expr == NULL)
		return true;
	if (contain_subplans(expr) || (is_repeated(root) && uses_executor_params(expr)))
		return false;
	return ship_planned(root->glob->lastPHId > 0 ? unwrap_placeholders(expr, NULL) : expr, NULL,
						&values) != NULL;
}

bool
site_can_return(PlannerInfo *root, Node *expr)
{
	return is_cursor_address(root, expr) || (site_can_compute(root, expr) && value_can_cross(expr));
}

Piece *
piece_select(const Piece *piece)
{
	Piece	   *select = palloc(sizeof(Piece));

	*select = *piece;
	select->clauses = makeNode(Query);
	if (piece->kind == PIECE_SELECT && piece->is_open)
	{
		*select->clauses = *piece->clauses;
		return select;
	}
	select->kind = PIECE_SELECT;
	select->outer = unconstify(Piece *, piece);
	select->conditions = select->columns = select->outputs = NIL;
	select->is_open = true;
	return select;
}

static bool
has_column(const Piece *piece, Node *column)
{
	if (piece->kind == PIECE_JOIN)
		return has_column(piece->outer, column) || has_column(piece->inner, column);
	return column_position(piece->columns, column) != 0;
}

/* An outer join above must find them computed, to make them null.  NULL if they cannot be. */
static Piece *
compute_placeholders(PlannerInfo *root, Piece *piece, List *exprs)
{
	bool		has_new = false;
	ListCell   *cell;

	foreach(cell, exprs)
		has_new |= IsA(lfirst(cell), PlaceHolderVar) && !has_column(piece, lfirst(cell));
	if (!has_new)
		return piece;
	if (!site_can_compute(root, (Node *) exprs))
		return NULL;
	piece = piece_select(piece);
	piece->outputs = piece->columns = exprs;
	piece->is_open = false;
	return piece;
}

static Cost
piece_cost(const Piece *piece)
{
	return piece->preparation +
		(piece->work + Min(piece->work, piece->reach.filtering)) * piece->reach.work_share;
}

void
add_piece(PlannerInfo *root, RelOptInfo *rel, Piece *piece, PathTarget *target)
{
	RelPieces  *known = rel_pieces(rel);
	Path	   *path;
	ListCell   *cell;

	if (!IS_UPPER_REL(rel) &&
		(piece = compute_placeholders(root, piece, rel->reltarget->exprs)) == NULL)
		return;
	foreach(cell, known->pieces)
	{
		Piece	   *rival = lfirst(cell);

		if (rival->locus.restriction != piece->locus.restriction)
			continue;
		if (piece_cost(rival) <= piece_cost(piece))
			return;
		known->pieces = foreach_delete_current(known->pieces, cell);
	}
	known->pieces = lappend(known->pieces, piece);
	path = target != NULL ? make_piece_path(root, rel, piece, target) : NULL;
	if (path != NULL)
		add_path(rel, path);
}

/* False unless all can go.  A leaky one must not run before the row security that hides rows. */
static bool
take_conditions(PlannerInfo *root, RelOptInfo *rel, Piece *piece)
{
	ListCell   *cell;

	foreach(cell, conditions_in_order(root, rel))
	{
		RestrictInfo *info = lfirst(cell);

		if (info->pseudoconstant || !restriction_is_securely_promotable(info, rel) ||
			!site_can_compute(root, (Node *) info->clause))
			return false;
		piece->conditions = lappend(piece->conditions, quickest_form(info->clause));
	}
	piece->rows = rel->rows;
	return true;
}

/* A recheck after a concurrent update would need each table's row apart. */
static bool
may_have_pieces(const PlannerInfo *root, const RelOptInfo *rel)
{
	return ddb_join_strategy != STRATEGY_GATHER && root->rowMarks == NIL &&
		bms_is_empty(rel->lateral_relids) &&
		(root->parse->commandType == CMD_SELECT || root->parse->commandType == CMD_INSERT);
}

void
add_table_piece(PlannerInfo *root, RelOptInfo *rel, GlobalTable *table,
				Restriction *restriction, List *values)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);
	Piece	   *piece = palloc0(sizeof(Piece));

	piece->kind = PIECE_TABLE;
	piece->rel = rel;
	piece->relid = table->relid;
	piece->level = root->query_level;
	piece->locus = locus_of_table(table, rel, restriction, values);
	piece->reach = reach_of(&piece->locus);
	piece->rows = rel->rows;
	piece->work = cheapest_plain_path(rel)->total_cost;
	piece->lookups = index_lookups(rel);
	piece->hides_rows = root->qual_security_level > 0;
	rel_pieces(rel)->table = piece;
	if (may_have_pieces(root, rel) && rte->tablesample == NULL &&
		restriction->use == USE_READ && !table_is_split(table) &&
		!(is_repeated(root) && uses_executor_params((Node *) values)) &&
		take_conditions(root, rel, piece))
		add_piece(root, rel, piece, NULL);
}

static Node *
replace_outputs(Node *node, void *context)
{
	const Piece *select = context;
	int			position = node ? column_position(select->outputs, node) : 0;

	Assert(position <= list_length(select->columns));
	return position > 0 ? list_nth(select->columns, position - 1) :
		expression_tree_mutator(node, replace_outputs, context);
}

static Piece *
subquery_piece(PlannerInfo *root, RelOptInfo *rel, const Piece *inner)
{
	PlannerInfo *subroot = rel->subroot;
	Piece	   *piece = piece_select(inner);
	ListCell   *cell;

	foreach(cell, subroot->processed_tlist)
	{
		TargetEntry *entry = lfirst(cell);

		if (entry->resjunk)
			continue;
		piece->outputs = lappend(piece->outputs, entry->expr);
		piece->columns = lappend(piece->columns, makeVarFromTargetEntry((int) rel->relid, entry));
	}
	piece->conditions = (List *) replace_outputs((Node *) piece->run_conditions, piece);
	if (!site_can_compute(subroot, (Node *) piece->outputs) ||
		contain_window_function((Node *) piece->conditions) ||
		!site_can_compute(root, (Node *) piece->conditions) ||
		!take_conditions(root, rel, piece))
		return NULL;
	piece->is_open = false;
	piece->run_conditions = NIL;
	piece->locus = locus_renamed(&piece->locus, piece->outputs, piece->columns);
	piece->subroots = lappend(list_copy(piece->subroots), subroot);
	piece->hides_rows |= planner_rt_fetch(rel->relid, root)->security_barrier;
	return piece;
}

/* Its own InitPlans and inputs would be lost with its plan. */
void
add_subquery_pieces(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell   *cell;

	if (rel->subroot == NULL || !may_have_pieces(root, rel) ||
		rel->subroot->init_plans != NIL || rel->subplan_params != NIL)
		return;
	foreach(cell, pieces_of(fetch_upper_rel(rel->subroot, UPPERREL_FINAL, NULL)))
	{
		Piece	   *piece = ((Piece *) lfirst(cell))->inputs ?
			NULL :
			subquery_piece(root, rel, lfirst(cell));

		/* A join keeps no order anyway. */
		if (piece != NULL)
			add_piece(root, rel, piece,
					  piece->loses_order && bms_membership(root->all_baserels) == BMS_SINGLETON ?
					  NULL :
					  rel->reltarget);
	}
}

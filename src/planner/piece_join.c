/*
 * piece_join.c
 *		Joins that sites compute: of rows that they hold, or with rows that they are sent.
 */
#include "postgres.h"

#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "planner/piece.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "utils/lsyscache.h"

/* What it costs to find a table's partners for one row of other relations, by an index. */
typedef struct Lookup
{
	Relids		outer;
	Cost		cost;
} Lookup;

/* A join's clauses, as SQL has them. */
typedef struct Clauses
{
	List	   *on;
	List	   *where;
	bool		has_equality;
} Clauses;

List *
index_lookups(const RelOptInfo *rel)
{
	List	   *lookups = NIL;
	ListCell   *cell;

	foreach(cell, rel->pathlist)
	{
		Path	   *path = lfirst(cell);
		Lookup	   *lookup;

		if (path->param_info == NULL)
			continue;
		lookup = palloc(sizeof(Lookup));
		lookup->outer = PATH_REQ_OUTER(path);
		lookup->cost = path->total_cost;
		lookups = lappend(lookups, lookup);
	}
	return lookups;
}

/* Of finding those rows of "piece" that join to so many rows of "other". */
Cost
lookup_work(const Piece *piece, const RelOptInfo *other, double rows)
{
	Cost		work = piece->work;
	ListCell   *cell;

	foreach(cell, piece->kind == PIECE_TABLE ? piece->lookups : NIL)
	{
		if (bms_is_subset(((Lookup *) lfirst(cell))->outer, other->relids))
			work = Min(work, rows * ((Lookup *) lfirst(cell))->cost);
	}
	return work;
}

static bool
is_visible(PlannerInfo *root, Node *expr, const JoinSplit *split)
{
	return (split->type != JOIN_SEMI && split->type != JOIN_ANTI) ||
		!bms_overlap(pull_varnos(root, expr), split->inner->relids);
}

/* False if one of them cannot go. */
static bool
divide_clauses(PlannerInfo *root, const RelOptInfo *rel, const JoinSplit *split, Clauses *clauses)
{
	ListCell   *cell;

	foreach(cell, split->extra.restrictlist)
	{
		RestrictInfo *info = lfirst(cell);

		if (info->pseudoconstant || !site_can_compute(root, (Node *) info->clause) ||
			(root->qual_security_level > 0 && contain_leaked_vars((Node *) info->clause)))
			return false;
		if (!IS_OUTER_JOIN(split->type) || !RINFO_IS_PUSHED_DOWN(info, rel->relids))
		{
			clauses->on = lappend(clauses->on, info->clause);
			clauses->has_equality |= info->can_join && info->mergeopfamilies != NIL;
		}
		else if (is_visible(root, (Node *) info->clause, split))
			clauses->where = lappend(clauses->where, info->clause);
		else
			return false;
	}
	return is_visible(root, (Node *) rel->reltarget->exprs, split);
}

/* "repeats" is how many times over the sites go through the inner side. */
static Cost
join_work(const Piece *join, const JoinSplit *split, const Clauses *clauses, double repeats)
{
	const Piece *outer = join->outer;
	const Piece *inner = join->inner;
	double		inner_rows = inner->rows * repeats;
	Cost		work = outer->work + inner->work * repeats;

	if (!clauses->has_equality)
		return work + outer->rows * inner_rows / join->reach.sites * cpu_operator_cost +
			join->rows * cpu_tuple_cost;
	work += (outer->rows + 3 * inner_rows) * 2 * cpu_operator_cost;
	if (lookup_work(inner, split->outer, outer->rows) < inner->work)
		work = Min(work, outer->work + lookup_work(inner, split->outer, outer->rows));
	if ((split->type == JOIN_INNER || split->type == JOIN_SEMI) &&
		lookup_work(outer, split->inner, inner_rows) < outer->work)
		work = Min(work, inner->work * repeats + lookup_work(outer, split->inner, inner_rows));
	return work + join->rows * cpu_tuple_cost;
}

/* Conditions have no place in either side of a full join. */
static Piece *
sealed(const Piece *piece, const RelOptInfo *rel)
{
	Piece	   *select = piece_select(piece);

	select->outputs = select->columns = rel->reltarget->exprs;
	select->is_open = false;
	return select;
}

static void
add_join(PlannerInfo *root, RelOptInfo *rel, const JoinSplit *split, const Clauses *clauses,
		 Piece *outer, Piece *inner, const Locus *locus)
{
	Piece	   *join = palloc0(sizeof(Piece));
	bool		is_spread = inner->kind == PIECE_INPUT ? inner->routing != NIL :
		inner->locus.table->nhomes > 1;

	join->kind = PIECE_JOIN;
	join->locus = *locus;
	join->reach = inner->kind == PIECE_INPUT ? outer->reach : reach_of(locus);
	join->outer = split->type == JOIN_FULL ? sealed(outer, split->outer) : outer;
	join->inner = split->type == JOIN_FULL ? sealed(inner, split->inner) : inner;
	join->join_type = split->type;
	join->join_conditions = clauses->on;
	join->conditions = clauses->where;
	join->rows = rel->rows;
	join->work = join_work(join, split, clauses, is_spread ? 1 : join->reach.sites);
	join->preparation = outer->preparation + inner->preparation;
	join->inputs = list_concat_copy(outer->inputs, inner->inputs);
	join->subroots = list_concat_copy(outer->subroots, inner->subroots);
	join->is_arbitrary = outer->is_arbitrary || inner->is_arbitrary;
	join->hides_rows = outer->hides_rows || inner->hides_rows;
	add_piece(root, rel, join, rel->reltarget);
}

/* An input routed by the inner side's anchor would not reach the outer side's sites. */
static bool
has_routed_input(const Piece *piece)
{
	ListCell   *cell;

	foreach(cell, piece->inputs)
	{
		if (((Piece *) lfirst(cell))->routing != NIL)
			return true;
	}
	return false;
}

static void
join_where_stored(PlannerInfo *root, RelOptInfo *rel, const JoinSplit *split,
				  const Clauses *clauses, Piece *outer)
{
	ListCell   *cell;

	foreach(cell, pieces_of(split->inner))
	{
		Piece	   *inner = lfirst(cell);
		Locus		locus;

		if (!has_routed_input(inner) &&
			!(split->type == JOIN_FULL && has_routed_input(outer)) &&
			locus_of_join(&locus, &outer->locus, &inner->locus, split->type, clauses->on,
						  inner->is_arbitrary))
			add_join(root, rel, split, clauses, outer, inner, &locus);
	}
}

static bool
can_be_input(PlannerInfo *root, const RelOptInfo *rel)
{
	ListCell   *cell;

	if (rel->cheapest_total_path->param_info != NULL || is_repeated(root) ||
		(ddb_join_strategy != STRATEGY_AUTO && ddb_join_strategy != STRATEGY_SHIP &&
		 ddb_join_strategy != STRATEGY_DIRECT))
		return false;
	foreach(cell, rel->reltarget->exprs)
	{
		Node	   *column = lfirst(cell);

		if (!site_can_return(root, column) ||
			exprCollation(column) != get_typcollation(exprType(column)))
			return false;
	}
	return true;
}

static void
join_with_input(PlannerInfo *root, RelOptInfo *rel, const JoinSplit *split,
				const Clauses *clauses, Piece *outer)
{
	Piece	   *input = palloc0(sizeof(Piece));
	Locus		locus = locus_with_input(&outer->locus, split->type, clauses->on);
	Path	   *path = split->inner->cheapest_total_path;

	input->kind = PIECE_INPUT;
	input->path = path;
	input->columns = path->pathtarget->exprs;
	input->routing = outer->kind == PIECE_SELECT ?
		NIL :
		locus_routing(&outer->locus, clauses->on, input->columns);
	input->inputs = list_make1(input);
	input->rows = path->rows;
	input->work = path->rows * cpu_tuple_cost;
	input->is_required = split->type == JOIN_INNER || split->type == JOIN_SEMI;
	input->preparation = path->total_cost + waiting_cost(&outer->reach, path) +
		transfer_cost(&outer->reach,
					  path->rows *
					  (input->routing ? outer->reach.far_share : outer->reach.other_sites),
					  path->pathtarget->width);
	consider_direct(input, split->inner, &outer->reach);
	add_join(root, rel, split, clauses, outer, input, &locus);
}

void
add_join_pieces(PlannerInfo *root, RelOptInfo *rel, const JoinSplit *split)
{
	JoinType	type = split->type;
	Clauses		clauses = {0};
	bool		takes_input;
	ListCell   *cell;

	if (pieces_of(split->outer) == NIL || !bms_is_empty(rel->lateral_relids) ||
		!(type == JOIN_INNER || type == JOIN_LEFT || type == JOIN_SEMI || type == JOIN_ANTI ||
		  type == JOIN_FULL) ||
		!divide_clauses(root, rel, split, &clauses))
		return;
	if (type == JOIN_FULL &&
		!site_can_compute(root,
						  (Node *) list_concat_copy(split->outer->reltarget->exprs,
													split->inner->reltarget->exprs)))
		return;
	takes_input = type != JOIN_FULL && can_be_input(root, split->inner);
	foreach(cell, pieces_of(split->outer))
	{
		Piece	   *outer = lfirst(cell);

		join_where_stored(root, rel, split, &clauses, outer);
		if (takes_input && outer->reach.other_sites > 0)
			join_with_input(root, rel, split, &clauses, outer);
	}
}

void
remember_split(PlannerInfo *root, RelOptInfo *rel, const JoinSplit *split)
{
	JoinSplit  *kept;

	if (!root->parse->hasAggs || !bms_is_subset(root->all_baserels, rel->relids) ||
		(pieces_of(split->outer) == NIL && pieces_of(split->inner) == NIL))
		return;
	kept = memcpy(palloc(sizeof(JoinSplit)), split, sizeof(JoinSplit));
	kept->extra.sjinfo = memcpy(palloc(sizeof(SpecialJoinInfo)), split->extra.sjinfo,
								sizeof(SpecialJoinInfo));
	rel_pieces(rel)->splits = lappend(rel_pieces(rel)->splits, kept);
}

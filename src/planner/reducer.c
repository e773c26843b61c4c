/*
 * reducer.c
 *		Joins here, for which one side's sites leave out rows that the other cannot match.
 *
 * The other side is read first, through a node that keeps its rows.  Their number then
 * decides whether the sites get the keys, a Bloom filter of them, or nothing.  If both
 * sides are large, the first is itself reduced, by a filter that the second's sites build.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/placement.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"
#include "planner/piece.h"
#include "planner/scan_path.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

/* Estimates take keys to overlap fully, and a filter is cheap enough to bet that they do not. */
#define HOPED_SHARE 0.5

/* The keys of a join, as one of its sides has them. */
typedef struct Side
{
	RelOptInfo *rel;
	List	   *keys;
} Side;

typedef struct Reduction
{
	PlannerInfo *root;
	RelOptInfo *join;
	JoinSplit  *split;
	Side		near;			/* read first */
	Side		far;
	List	   *null_matches;	/* for each key */
	bool		far_is_outer;
	bool		uses_all_clauses;
} Reduction;

/* The second of a path's private list. */
typedef struct FilterDraft
{
	KeyFilter  *filter;
	List	   *keys;
} FilterDraft;

/* A way to get a relation's rows, and what it is made of. */
typedef struct Source
{
	CustomPath *path;
	const Piece *piece;
} Source;

static bool
joins_sides(RestrictInfo *info, const RelOptInfo *join, const JoinSplit *split)
{
	if (!info->can_join || !OidIsValid(info->hashjoinoperator) ||
		(IS_OUTER_JOIN(split->type) && RINFO_IS_PUSHED_DOWN(info, join->relids)))
		return false;
	info->outer_is_left = bms_is_subset(info->left_relids, split->outer->relids);
	return bms_is_subset(info->left_relids,
						 (info->outer_is_left ? split->outer : split->inner)->relids) &&
		bms_is_subset(info->right_relids,
					  (info->outer_is_left ? split->inner : split->outer)->relids) &&
		(info->outer_is_left || OidIsValid(get_commutator(info->hashjoinoperator)));
}

static List *
hash_clauses(const RelOptInfo *join, const JoinSplit *split)
{
	List	   *clauses = NIL;
	ListCell   *cell;

	foreach(cell, split->extra.restrictlist)
	{
		if (joins_sides(lfirst(cell), join, split))
			clauses = lappend(clauses, lfirst(cell));
	}
	return clauses;
}

Path *
make_hash_join(PlannerInfo *root, RelOptInfo *rel, JoinSplit *split, Path *outer, Path *inner)
{
	List	   *clauses = hash_clauses(rel, split);
	JoinCostWorkspace workspace;

	if (clauses == NIL)
		return NULL;
	initial_cost_hashjoin(root, &workspace, split->type, clauses, outer, inner, &split->extra, false);
	return (Path *) create_hashjoin_path(root, rel, split->type, &workspace, &split->extra,
										 outer, inner, false, split->extra.restrictlist, NULL,
										 clauses);
}

/* ARRAY[a] = ARRAY[b] is how a join says that nulls match. */
static Node *
only_element(Node *key)
{
	ArrayExpr  *array = (ArrayExpr *) key;

	return IsA(key, ArrayExpr) && !array->multidims && list_length(array->elements) == 1 ?
		linitial(array->elements) :
		NULL;
}

static bool
is_plain_column(Node *key)
{
	key = (Node *) strip_relabeling((Expr *) key);
	return IsA(key, Var) && ((Var *) key)->varattno > 0 &&
		(!OidIsValid(exprCollation(key)) || get_collation_isdeterministic(exprCollation(key)));
}

static bool
is_column_of(const RelOptInfo *rel, Node *key)
{
	return is_plain_column(key) &&
		column_position(rel->reltarget->exprs, (Node *) strip_relabeling((Expr *) key)) != 0;
}

/* A list of keys has its type's collation, which for "name" could conflict with the column's. */
static bool
can_be_listed(Node *near, Node *far)
{
	Oid			type = getBaseType(exprType(near));
	Oid			collation = get_typcollation(type);

	return OidIsValid(get_array_type(type)) &&
		(!OidIsValid(collation) || collation == DEFAULT_COLLATION_OID ||
		 collation == exprCollation((Node *) strip_relabeling((Expr *) far)));
}

bool
can_filter_by(const OpExpr *op, Node *far, Node *near)
{
	return op->opno < FirstGenbkiObjectId && strcmp(get_opname(op->opno), "=") == 0 &&
		is_plain_column(far) &&
		(!OidIsValid(op->inputcollid) || get_collation_isdeterministic(op->inputcollid)) &&
		!contain_subplans(near) && value_can_cross(near) &&
		find_hashable_type(exprType(near)) != NULL &&
		find_hashable_type(exprType(far)) != NULL && can_be_listed(near, far) &&
		types_hash_alike(exprType(near), exprType(far));
}

static bool
add_key(Reduction *reduction, const RestrictInfo *info)
{
	OpExpr	   *op = (OpExpr *) info->clause;
	bool		far_is_left = info->outer_is_left == reduction->far_is_outer;
	Node	   *far = far_is_left ? linitial(op->args) : lsecond(op->args);
	Node	   *near = far_is_left ? lsecond(op->args) : linitial(op->args);
	bool		null_matches = only_element(far) != NULL && only_element(near) != NULL;

	far = null_matches ? only_element(far) : far;
	near = null_matches ? only_element(near) : near;
	if (list_length(reduction->far.keys) == INDEX_MAX_KEYS ||
		!is_column_of(reduction->far.rel, far) || !can_filter_by(op, far, near))
		return false;
	reduction->far.keys = lappend(reduction->far.keys, far);
	reduction->near.keys = lappend(reduction->near.keys, near);
	reduction->null_matches = lappend_int(reduction->null_matches, null_matches);
	return true;
}

/* How many values the keys have in their tables. */
static double
count_values(PlannerInfo *root, List *keys)
{
	double		count = 1;
	double		most = 1;
	ListCell   *cell;

	foreach(cell, keys)
	{
		VariableStatData column;
		bool		is_guess;

		examine_variable(root, lfirst(cell), 0, &column);
		count *= get_variable_numdistinct(&column, &is_guess);
		most = Max(most, column.rel ? column.rel->tuples : count);
		ReleaseVariableStats(column);
	}
	return Min(count, most);
}

static List *
add_source(List *sources, Path *path, const Piece *piece)
{
	Source	   *source = palloc(sizeof(Source));

	source->path = (CustomPath *) path;
	source->piece = piece;
	return path != NULL && path->param_info == NULL && piece->reach.other_sites > 0 ?
		lappend(sources, source) :
		sources;
}

static List *
sources_of(PlannerInfo *root, RelOptInfo *rel)
{
	RelPieces  *known = find_rel_pieces(rel);
	List	   *sources = NIL;
	ListCell   *cell;

	if (known != NULL && known->scan != NULL)
		return add_source(NIL, &known->scan->path, known->table);
	foreach(cell, pieces_of(rel))
		sources = add_source(sources, make_piece_path(root, rel, lfirst(cell), rel->reltarget),
							 lfirst(cell));
	return sources;
}

static KeyFilter *
new_filter(const Reduction *reduction, const Source *source, int id, FilterSource from)
{
	KeyFilter  *filter = make_key_filter();

	filter->id = id;
	filter->source = from;
	filter->null_matches = reduction->null_matches;
	filter->rows = source->path->path.rows;
	filter->width = source->path->path.pathtarget->width;
	return filter;
}

static Path *
filtered_path(const Source *source, KeyFilter *filter, List *keys, double share,
			  Cost preparation, Cost work)
{
	CustomPath *path = memcpy(palloc(sizeof(CustomPath)), source->path, sizeof(CustomPath));
	FilterDraft *draft = palloc(sizeof(FilterDraft));

	draft->filter = filter;
	draft->keys = keys;
	path->custom_private = list_make2(linitial(path->custom_private), draft);
	path->path.rows = clamp_row_est(path->path.rows * share);
	cost_site_scan(&path->path, &source->piece->reach, source->piece->preparation + preparation,
				   0, work);
	return &path->path;
}

void
attach_filter(const CustomPath *path, ScanPlan *plan, List *columns)
{
	FilterDraft *draft = list_length(path->custom_private) > 1 ? lsecond(path->custom_private) : NULL;
	ListCell   *cell;

	if (draft == NULL)
		return;
	plan->filter = draft->filter;
	foreach(cell, draft->keys)
	{
		plan->filter->columns =
			lappend_int(plan->filter->columns,
						column_position(columns, (Node *) strip_relabeling(lfirst(cell))));
		plan->filter->types = lappend_oid(plan->filter->types, getBaseType(exprType(lfirst(cell))));
		plan->filter->drops_duplicates &=
			can_stand_for_equals((Node *) strip_relabeling(lfirst(cell)));
	}
	plan->filter->drops_duplicates &=
		list_length(list_concat_unique_int(NIL, plan->filter->columns)) == list_length(columns);
}

static Plan *
create_keys(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *clauses,
			List *children)
{
	FilterDraft *draft = linitial(path->custom_private);
	CustomScan *scan = make_custom_scan(KEYS_NODE_NAME, targets, makeInteger(draft->filter->id),
										draft->keys);

	scan->custom_plans = children;
	scan->custom_scan_tlist = as_scan_columns(path->path.pathtarget->exprs);
	return &scan->scan.plan;
}

static const CustomPathMethods keys_methods = {.CustomName = KEYS_NODE_NAME,
.PlanCustomPath = create_keys};

static Path *
keeping_keys(const Reduction *reduction, Path *input, KeyFilter *filter)
{
	FilterDraft *draft = palloc(sizeof(FilterDraft));
	Path	   *path;

	draft->filter = filter;
	draft->keys = reduction->near.keys;
	path = wrap_path(make_custom_path(&keys_methods, input->parent, input->pathtarget, draft), input);
	path->total_cost += input->rows * (cpu_tuple_cost + 2 * cpu_operator_cost);
	path->startup_cost = path->total_cost;
	return path;
}

static Cost
bloom_cost(const Reach *reach, double keys)
{
	return keys * BLOOM_BITS_PER_KEY / BITS_PER_BYTE * reach->byte * reach->other_sites;
}

static double
matching_share(const Reduction *reduction, const Side *side, double rows, double other_rows)
{
	double		share = Min(other_rows / count_values(reduction->root, side->keys), HOPED_SHARE);

	/*
	 * The estimate of a join on several keys takes them to be independent,
	 * and is often far too low.
	 */
	return reduction->split->type == JOIN_INNER && list_length(side->keys) == 1 ?
		Min(share, reduction->join->rows / rows) :
		share;
}

static void
add_reduced_join(const Reduction *reduction, const Source *far, Path *near, int id)
{
	const Piece *piece = far->piece;
	JoinType	type = reduction->split->type;
	KeyFilter  *filter = new_filter(reduction, far, id, FILTER_FROM_ROWS);
	double		share = matching_share(reduction, &reduction->far, filter->rows, near->rows);
	Cost		work = lookup_work(piece, reduction->near.rel, near->rows);
	Cost		sending = bloom_cost(&piece->reach, near->rows) +
		piece->rows * cpu_operator_cost * piece->reach.work_share;
	Path	   *reduced;
	Path	   *join;

	filter->values = count_values(reduction->root, reduction->far.keys);
	filter->max_listed = piece->work / Max(lookup_work(piece, reduction->near.rel, 1), cpu_tuple_cost);
	filter->drops_duplicates = (type == JOIN_SEMI || type == JOIN_ANTI) &&
		!reduction->far_is_outer && reduction->uses_all_clauses;
	if (near->rows <= Max(filter->max_listed, FEW_KEYS))
		sending = transfer_cost(&piece->reach, near->rows * piece->reach.other_sites,
								(int) sizeof(int64));
	else
		share += BLOOM_FALSE_SHARE;
	reduced = filtered_path(far, filter, reduction->far.keys, share,
							sending + waiting_cost(&piece->reach, near), work);
	near = keeping_keys(reduction, near, filter);
	join = make_hash_join(reduction->root, reduction->join, reduction->split,
						  reduction->far_is_outer ? reduced : near,
						  reduction->far_is_outer ? near : reduced);
	if (ddb_join_strategy != STRATEGY_AUTO)
		prefer_path(join);
	add_path(reduction->join, join);
}

/* The far side is computed twice, and must come out the same. */
static void
add_twice_reduced_joins(const Reduction *reduction, const Source *far, int id)
{
	const Piece *piece = far->piece;
	ListCell   *cell;

	if (piece->is_arbitrary || piece->inputs != NIL ||
		(piece->rows <= FEW_KEYS && ddb_join_strategy != STRATEGY_BLOOM))
		return;
	foreach(cell, reduction->near.keys)
	{
		if (!is_column_of(reduction->near.rel, lfirst(cell)))
			return;
	}
	foreach(cell, sources_of(reduction->root, reduction->near.rel))
	{
		Source	   *near = lfirst(cell);
		Cost		summary = 2 * piece->reach.round_trip +
			(piece->work + piece->rows * cpu_tuple_cost) * piece->reach.work_share +
			bloom_cost(&piece->reach, piece->rows) +
			bloom_cost(&near->piece->reach, piece->rows);
		double		share = matching_share(reduction, &reduction->near, near->path->path.rows,
										   piece->rows) +
			BLOOM_FALSE_SHARE;
		Path	   *path = filtered_path(near, new_filter(reduction, near, id, FILTER_FROM_SITES),
										 reduction->near.keys, share, summary, near->piece->work);

		if (ddb_join_strategy == STRATEGY_BLOOM)
			prefer_path(path);
		add_reduced_join(reduction, far, path, id);
	}
}

static bool
drops_unmatched(JoinType type, bool is_outer)
{
	return type == JOIN_INNER || type == JOIN_SEMI ||
		(is_outer ? type == JOIN_RIGHT : type == JOIN_LEFT || type == JOIN_ANTI);
}

static void
reduce_side(PlannerInfo *root, RelOptInfo *rel, JoinSplit *split, bool far_is_outer)
{
	static int	last_id = 0;
	Reduction	reduction = {root,
		rel,
		split,
		{far_is_outer ? split->inner : split->outer},
	{far_is_outer ? split->outer : split->inner}};
	Path	   *near = reduction.near.rel->cheapest_total_path;
	List	   *sources;
	ListCell   *cell;

	if (!drops_unmatched(split->type, far_is_outer) || near->param_info != NULL ||
		find_rel_pieces(reduction.far.rel) == NULL)
		return;
	reduction.far_is_outer = far_is_outer;
	foreach(cell, hash_clauses(rel, split))
		(void) add_key(&reduction, lfirst(cell));
	reduction.uses_all_clauses = list_length(reduction.far.keys) ==
		list_length(split->extra.restrictlist);
	sources = reduction.far.keys ? sources_of(root, reduction.far.rel) : NIL;
	last_id = last_id % PG_INT32_MAX + 1;
	foreach(cell, sources)
	{
		add_reduced_join(&reduction, lfirst(cell), near, last_id);
		if (drops_unmatched(split->type, !far_is_outer) && ddb_join_strategy != STRATEGY_KEYS)
			add_twice_reduced_joins(&reduction, lfirst(cell), last_id);
	}
}

void
add_reduced_joins(PlannerInfo *root, RelOptInfo *rel, JoinSplit *split)
{
	if (is_repeated(root) || !bms_is_empty(rel->lateral_relids) ||
		(ddb_join_strategy != STRATEGY_AUTO && ddb_join_strategy != STRATEGY_KEYS &&
		 ddb_join_strategy != STRATEGY_BLOOM))
		return;
	reduce_side(root, rel, split, true);
	reduce_side(root, rel, split, false);
}

/*
 * index.c
 *		A decision tree that finds the boxes which hold a row or meet a box.
 *
 * A branch cuts one dimension at every bound of its boxes.  It has a child for
 * each slice, with the boxes that include the slice, and one for the boxes that
 * do not limit the dimension.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "miscadmin.h"
#include "predicate/solver.h"
#include "utils/memutils.h"

#define MAX_DEPTH			8
#define MAX_SIDES_TRIED		6

/* A box appears once for each slice that it includes.  These bound that. */
#define ENTRIES_PER_SPAN	16
#define SPARE_ENTRIES		50000

struct BoxTree
{
	Dimension  *dimension;		/* NULL in a leaf */
	int			count;			/* of slices, or of a leaf's boxes */
	bool		settled;		/* the path to this leaf tests all their sides */
	Cut		   *cuts;			/* where each slice starts */
	BoxTree    *unlimited;
	void	   *members[FLEXIBLE_ARRAY_MEMBER]; /* BoxTrees, or IndexedBoxes */
};

typedef struct Split
{
	Dimension  *dimension;
	Cut		   *cuts;
	int			count;
	List	  **slices;
	List	   *unlimited;
	int64		entries;
	double		expected;		/* boxes left to test, for a typical row */
} Split;

typedef struct Builder
{
	MemoryContext context;
	int64		entries_left;
} Builder;

typedef struct Search
{
	const Box  *box;
	Bitmapset  *seen;
	List	   *found;
} Search;

typedef struct Match
{
	PredicateSet *set;
	const Datum *values;
	const bool *isnull;
	Dimension  *last_dimension; /* spares evaluating it again */
	Cut			last_value;
	Bitmapset  *evaluated;
	int			first;
	int			second;
} Match;

/* The last slice that starts at or before "cut". */
static inline int
find_slice(Ordering *order, const Cut *cuts, int count, const Cut *cut)
{
	int			low = 0;

	while (count > 1)
	{
		int			half = count / 2;

		if (compare_cuts(order, &cuts[low + half], cut) <= 0)
			low += half;
		count -= half;
	}
	return low;
}

static int
compare_cuts_callback(const void *a, const void *b, void *order)
{
	CHECK_FOR_INTERRUPTS();
	return compare_cuts(order, a, b);
}

static void
collect_cuts(Split *split, List *boxes)
{
	Ordering   *order = &split->dimension->order;
	Size		count = 1;
	ListCell   *cell;

	foreach(cell, boxes)
	{
		ValueSet   *values = values_in_box(((IndexedBox *) lfirst(cell))->box, split->dimension);

		count += values ? 2 * values->count : 0;
	}

	split->cuts = palloc(count * sizeof(Cut));
	split->cuts[0] = CUT(CUT_FIRST);
	count = 1;
	foreach(cell, boxes)
	{
		ValueSet   *values = values_in_box(((IndexedBox *) lfirst(cell))->box, split->dimension);

		for (int i = 0; values && i < values->count; i++)
		{
			split->cuts[count++] = values->spans[i].low;
			split->cuts[count++] = values->spans[i].high;
		}
	}
	qsort_arg(split->cuts, count, sizeof(Cut), compare_cuts_callback, order);
	split->count = (int) qunique_arg(split->cuts, count, sizeof(Cut), compare_cuts_callback, order);
}

/* False if the split would take more than "max_entries". */
static bool
plan_split(Split *split, List *boxes, int64 max_entries)
{
	Ordering   *order = &split->dimension->order;
	double		sum_of_squares = 0;
	ListCell   *cell;

	collect_cuts(split, boxes);
	max_entries = Min(max_entries, ENTRIES_PER_SPAN * ((int64) split->count + list_length(boxes)));
	split->slices = palloc0(split->count * sizeof(List *));

	foreach(cell, boxes)
	{
		ValueSet   *values = values_in_box(((IndexedBox *) lfirst(cell))->box, split->dimension);

		if (values == NULL)
			split->unlimited = lappend(split->unlimited, lfirst(cell));
		for (int i = 0; values && i < values->count; i++)
		{
			int			first = find_slice(order, split->cuts, split->count, &values->spans[i].low);
			int			end = find_slice(order, split->cuts, split->count, &values->spans[i].high);

			split->entries += end - first;
			if (split->entries > max_entries)
				return false;
			for (int slice = first; slice < end; slice++)
			{
				sum_of_squares += 2 * list_length(split->slices[slice]) + 1;
				split->slices[slice] = lappend(split->slices[slice], lfirst(cell));
			}
		}
	}
	split->expected = sum_of_squares / (double) split->entries + list_length(split->unlimited);
	return split->expected < list_length(boxes);
}

/* Matching cannot steer by a guarded dimension, so that is the last resort. */
static bool
is_better_split(const Split *a, const Split *b)
{
	if (a->dimension->unguarded != b->dimension->unguarded)
		return a->dimension->unguarded;
	return a->expected < b->expected;
}

/* Try the dimensions of the first, middle and last boxes. */
static Split
choose_split(Builder *builder, List *boxes, List *path)
{
	Split		best = {0};
	List	   *tried = list_copy(path);

	for (int sample = 0; sample <= 2; sample++)
	{
		Box		   *box = ((IndexedBox *) list_nth(boxes, (list_length(boxes) - 1) * sample / 2))->box;

		for (int i = 0; i < Min(box->count, MAX_SIDES_TRIED); i++)
		{
			Split		split = {.dimension = box->sides[i].dimension};

			if (list_member_ptr(tried, split.dimension))
				continue;
			tried = lappend(tried, split.dimension);
			if (plan_split(&split, boxes, builder->entries_left) &&
				(best.dimension == NULL || is_better_split(&split, &best)))
				best = split;
		}
	}
	return best;
}

static BoxTree *
allocate_node(Builder *builder, int count)
{
	BoxTree    *node = MemoryContextAllocZero(builder->context,
											  offsetof(BoxTree, members) + count * sizeof(void *));

	node->count = count;
	return node;
}

static BoxTree *
build_leaf(Builder *builder, List *boxes, List *path)
{
	BoxTree    *leaf = allocate_node(builder, list_length(boxes));

	leaf->settled = true;
	for (int i = 0; i < leaf->count; i++)
	{
		IndexedBox *member = list_nth(boxes, i);

		leaf->members[i] = member;
		for (int j = 0; j < member->box->count; j++)
			leaf->settled &= list_member_ptr(path, member->box->sides[j].dimension);
	}
	return leaf;
}

static BoxTree *build_node(Builder *builder, List *boxes, List *path, int depth);

static BoxTree *
build_branch(Builder *builder, const Split *split, List *path, int depth)
{
	BoxTree    *branch = allocate_node(builder, split->count);
	List	   *longer_path = lappend(list_copy(path), split->dimension);

	builder->entries_left -= split->entries;
	branch->dimension = split->dimension;
	branch->cuts = MemoryContextAlloc(builder->context, split->count * sizeof(Cut));
	memcpy(branch->cuts, split->cuts, split->count * sizeof(Cut));

	branch->unlimited = build_node(builder, split->unlimited, path, depth + 1);
	for (int i = 0; i < split->count; i++)
		branch->members[i] = build_node(builder, split->slices[i], longer_path, depth + 1);
	return branch;
}

/* "path" lists the dimensions already known to fit every one of the boxes. */
static BoxTree *
build_node(Builder *builder, List *boxes, List *path, int depth)
{
	MemoryContext scratch;
	MemoryContext caller;
	Split		split;
	BoxTree    *node;

	if (boxes == NIL)
		return NULL;
	if (list_length(boxes) == 1 || depth == MAX_DEPTH || builder->entries_left <= 0)
		return build_leaf(builder, boxes, path);

	scratch = AllocSetContextCreate(CurrentMemoryContext, "ddb predicate split",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	split = choose_split(builder, boxes, path);
	node = split.dimension ? build_branch(builder, &split, path, depth) :
		build_leaf(builder, boxes, path);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return node;
}

/* Index IndexedBoxes.  The tree goes in "context", and points into them. */
BoxTree *
box_tree_build(List *boxes, MemoryContext context)
{
	Builder		builder = {context, SPARE_ENTRIES};
	ListCell   *cell;

	foreach(cell, boxes)
		builder.entries_left += 4 * count_box_spans(((IndexedBox *) lfirst(cell))->box);
	return build_node(&builder, boxes, NIL, 0);
}

static void
search_leaf(Search *search, BoxTree *leaf)
{
	for (int i = 0; i < leaf->count; i++)
	{
		IndexedBox *member = leaf->members[i];

		if (bms_is_member(member->id, search->seen))
			continue;
		search->seen = bms_add_member(search->seen, member->id);
		if (leaf->settled || boxes_overlap(member->box, search->box))
			search->found = lappend(search->found, member);
	}
}

static void
search_node(Search *search, BoxTree *node)
{
	ValueSet   *values;
	int			slice = 0;

	if (node == NULL)
		return;
	CHECK_FOR_INTERRUPTS();
	if (node->dimension == NULL)
	{
		search_leaf(search, node);
		return;
	}

	values = values_in_box(search->box, node->dimension);
	for (; values == NULL && slice < node->count; slice++)
		search_node(search, node->members[slice]);
	for (int i = 0; values && i < values->count; i++)
	{
		Ordering   *order = &node->dimension->order;
		int			first = find_slice(order, node->cuts, node->count, &values->spans[i].low);

		for (slice = Max(slice, first);
			 slice < node->count && compare_cuts(order, &node->cuts[slice], &values->spans[i].high) < 0;
			 slice++)
			search_node(search, node->members[slice]);
	}
	search_node(search, node->unlimited);
}

/* The IndexedBoxes that overlap "box". */
List *
box_tree_search(BoxTree *tree, const Box *box)
{
	Search		search = {.box = box};

	search_node(&search, tree);
	bms_free(search.seen);
	return search.found;
}

static inline const Cut *
row_value(Match *match, Dimension *dimension)
{
	if (dimension != match->last_dimension)
	{
		Datum		value;
		bool		isnull;

		if (dimension->evaluator)
			value = evaluator_run(dimension->evaluator, match->values, match->isnull, &isnull);
		else
		{
			value = match->values[dimension->attnum - 1];
			isnull = match->isnull[dimension->attnum - 1];
		}
		match->last_dimension = dimension;
		match->last_value = cut_before(&dimension->order, value, isnull);
	}
	return &match->last_value;
}

/* Clears *certain if a side could not be tested. */
static bool
row_may_be_in_box(Match *match, const Box *box, bool *certain)
{
	for (const Side *side = box->sides; side < box->sides + box->count; side++)
	{
		if (!side->dimension->unguarded)
			*certain = false;
		else if (!value_set_contains(&side->dimension->order, side->values,
									 row_value(match, side->dimension)))
			return false;
	}
	return true;
}

static bool
newly_evaluates_to_true(Match *match, int predicate)
{
	Datum		result;
	bool		isnull;

	if (bms_is_member(predicate, match->evaluated))
		return false;
	match->evaluated = bms_add_member(match->evaluated, predicate);
	result = evaluator_run(evaluator_of_predicate(match->set, predicate), match->values, match->isnull, &isnull);
	return !isnull && DatumGetBool(result);
}

static void
match_leaf(Match *match, BoxTree *leaf, bool path_is_certain)
{
	for (int i = 0; i < leaf->count && match->second == PREDICATE_NONE; i++)
	{
		IndexedBox *member = leaf->members[i];
		bool		certain = path_is_certain && member->exact;

		if (member->predicate == match->first ||
			(!leaf->settled && !row_may_be_in_box(match, member->box, &certain)) ||
			(!certain && !newly_evaluates_to_true(match, member->predicate)))
			continue;

		if (match->first == PREDICATE_NONE)
			match->first = member->predicate;
		else
		{
			match->second = Max(match->first, member->predicate);
			match->first = Min(match->first, member->predicate);
		}
	}
}

static void
match_node(Match *match, BoxTree *node, bool certain)
{
	for (; node && node->dimension; node = node->unlimited)
	{
		if (node->dimension->unguarded)
			match_node(match,
					   node->members[find_slice(&node->dimension->order, node->cuts, node->count,
												row_value(match, node->dimension))],
					   certain);
		else
		{
			for (int slice = 0; slice < node->count; slice++)
				match_node(match, node->members[slice], false);
		}
	}
	if (node)
		match_leaf(match, node, certain);
}

int
predicate_set_match(PredicateSet *set, const Datum *values, const bool *isnull, int *second)
{
	Match		match = {set, values, isnull,.first = PREDICATE_NONE,.second = PREDICATE_NONE};

	match_node(&match, set->tree, true);
	if (second)
		*second = match.second;
	return match.first != PREDICATE_NONE ? match.first : set->rest;
}

/*
 * box.c
 *		Boxes, which limit each of some dimensions to a set, and their unions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "predicate/solver.h"

/* Past these, a union is widened to one box before it is multiplied out. */
#define MAX_PRODUCT_BOXES	128
#define MAX_PRODUCT_SPANS	1000000

/* The effort to spend on proving a cover, counted in tests for overlap. */
#define COVER_EFFORT		400000
#define COVER_SPLIT_EFFORT	100

static Box *
allocate_box(int capacity)
{
	Box		   *box = palloc(offsetof(Box, sides) + capacity * sizeof(Side));

	box->count = 0;
	return box;
}

static void
append_side(Box *box, Dimension *dimension, ValueSet *values)
{
	box->sides[box->count].dimension = dimension;
	box->sides[box->count++].values = values;
}

Box *
make_unlimited_box(void)
{
	return allocate_box(0);
}

Box *
make_box(Dimension *dimension, ValueSet *values)
{
	Box		   *box;

	if (values->count == 0)
		return NULL;
	box = allocate_box(1);
	if (!value_set_is_everything(values))
		append_side(box, dimension, values);
	return box;
}

Box *
copy_box(const Box *box)
{
	Box		   *copy;

	if (box == NULL)
		return NULL;
	copy = allocate_box(box->count);
	for (const Side *side = box->sides; side < box->sides + box->count; side++)
		append_side(copy, side->dimension, value_set_copy(&side->dimension->order, side->values));
	return copy;
}

/* NULL if the box does not limit the dimension. */
ValueSet *
values_in_box(const Box *box, const Dimension *dimension)
{
	int			low = 0;
	int			high = box->count;

	while (low < high)
	{
		int			middle = (low + high) / 2;

		if (box->sides[middle].dimension == dimension)
			return box->sides[middle].values;
		if (box->sides[middle].dimension->id < dimension->id)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}

Box *
intersect_boxes(Box *a, Box *b)
{
	Box		   *result;
	int			i = 0;
	int			j = 0;

	if (a == NULL || b == NULL)
		return NULL;
	if (a->count == 0 || b->count == 0)
		return a->count == 0 ? b : a;

	result = allocate_box(a->count + b->count);
	while (i < a->count || j < b->count)
	{
		int			difference = i == a->count ? 1 : j == b->count ? -1 :
			a->sides[i].dimension->id - b->sides[j].dimension->id;
		Side		side = difference <= 0 ? a->sides[i++] : b->sides[j++];

		if (difference == 0)
			side.values = value_set_intersect(&side.dimension->order, side.values,
											  b->sides[j++].values);
		if (side.values->count == 0)
			return NULL;
		result->sides[result->count++] = side;
	}
	return result;
}

Box *
narrow_box(Box *box, Dimension *dimension, ValueSet *values)
{
	return intersect_boxes(box, make_box(dimension, values));
}

bool
boxes_overlap(const Box *a, const Box *b)
{
	if (a->count > b->count)
		return boxes_overlap(b, a);

	for (const Side *side = a->sides; side < a->sides + a->count; side++)
	{
		ValueSet   *other = values_in_box(b, side->dimension);

		if (other && !value_sets_overlap(&side->dimension->order, side->values, other))
			return false;
	}
	return true;
}

static int
compare_first_dimensions(const ListCell *a, const ListCell *b)
{
	return ((Box *) lfirst(a))->sides[0].dimension->id - ((Box *) lfirst(b))->sides[0].dimension->id;
}

/*
 * Given boxes of one side, make a box with a side for each of their dimensions:
 * the union of the sets given for it, or else their intersection.  Its sides
 * may be empty or unlimited.  Merging all at once keeps long lists n log n.
 */
static Box *
merge_by_dimension(List *boxes, bool intersect)
{
	Box		   *result = allocate_box(list_length(boxes));
	int			i = 0;

	list_sort(boxes, compare_first_dimensions);
	while (i < list_length(boxes))
	{
		Side		merged = ((Box *) list_nth(boxes, i))->sides[0];
		List	   *sets = NIL;

		for (; i < list_length(boxes); i++)
		{
			Side	   *side = ((Box *) list_nth(boxes, i))->sides;

			if (side->dimension != merged.dimension)
				break;
			sets = lappend(sets, intersect ? value_set_complement(side->values) : side->values);
		}
		merged.values = value_set_union(&merged.dimension->order, sets);
		if (intersect)
			merged.values = value_set_complement(merged.values);
		result->sides[result->count++] = merged;
	}
	return result;
}

/* The same union, with at most one single-sided box for each dimension. */
List *
unite_boxes(List *boxes)
{
	List	   *result = NIL;
	List	   *single_sided = NIL;
	Box		   *merged;
	ListCell   *cell;

	foreach(cell, boxes)
	{
		Box		   *box = lfirst(cell);

		if (box->count == 0)
			return list_make1(box);
		if (box->count == 1)
			single_sided = lappend(single_sided, box);
		else
			result = lappend(result, box);
	}

	merged = merge_by_dimension(single_sided, false);
	for (Side *side = merged->sides; side < merged->sides + merged->count; side++)
	{
		if (value_set_is_everything(side->values))
			return list_make1(make_unlimited_box());
		result = lappend(result, make_box(side->dimension, side->values));
	}
	return result;
}

/* The least box that holds all of these. */
static Box *
enclosing_box(List *boxes)
{
	Box		   *first = linitial(boxes);
	Box		   *result = make_unlimited_box();

	for (Side *side = first->sides; side < first->sides + first->count; side++)
	{
		List	   *sets = NIL;
		ListCell   *cell;

		foreach(cell, boxes)
			sets = lappend(sets, values_in_box(lfirst(cell), side->dimension));
		if (!list_member_ptr(sets, NULL))
			result = narrow_box(result, side->dimension,
								value_set_union(&side->dimension->order, sets));
	}
	return result;
}

int64
count_box_spans(const Box *box)
{
	int64		count = 0;

	for (int i = 0; i < box->count; i++)
		count += box->sides[i].values->count;
	return count;
}

static int64
count_spans(List *boxes)
{
	int64		count = 0;
	ListCell   *cell;

	foreach(cell, boxes)
		count += count_box_spans(lfirst(cell));
	return count;
}

static bool
product_is_too_large(List *longer, List *shorter)
{
	int64		m = list_length(longer);
	int64		n = list_length(shorter);

	return (n > 1 && m * n > MAX_PRODUCT_BOXES) ||
		(m > 1 && m * count_spans(shorter) + n * count_spans(longer) > MAX_PRODUCT_SPANS);
}

static List *
multiply_unions(List *longer, List *shorter, bool *exact)
{
	List	   *result = NIL;
	ListCell   *a;
	ListCell   *b;

	if (list_length(longer) < list_length(shorter))
		return multiply_unions(shorter, longer, exact);
	if (product_is_too_large(longer, shorter))
	{
		*exact = false;
		return multiply_unions(list_make1(enclosing_box(longer)), shorter, exact);
	}

	foreach(a, longer)
	{
		CHECK_FOR_INTERRUPTS();
		foreach(b, shorter)
		{
			Box		   *box = intersect_boxes(lfirst(a), lfirst(b));

			if (box)
				result = lappend(result, box);
		}
	}
	return result;
}

/* Intersect Lists of boxes.  Clears *exact if the result had to be widened. */
List *
intersect_unions(List *unions, bool *exact)
{
	List	   *single_sided = NIL;
	List	   *others = NIL;
	List	   *result;
	Box		   *merged;
	ListCell   *cell;

	foreach(cell, unions)
	{
		List	   *boxes = lfirst(cell);

		if (list_length(boxes) == 1 && ((Box *) linitial(boxes))->count == 1)
			single_sided = lappend(single_sided, linitial(boxes));
		else
			others = lappend(others, boxes);
	}

	merged = merge_by_dimension(single_sided, true);
	for (int i = 0; i < merged->count; i++)
	{
		if (merged->sides[i].values->count == 0)
			return NIL;
	}

	result = list_make1(merged);
	foreach(cell, others)
		result = multiply_unions(result, lfirst(cell), exact);
	return result;
}

/* Take the first box that overlaps; the later ones must cover what it leaves. */
static bool
covered_from(List *boxes, int start, Box *box, int *effort)
{
	Box		   *cover = NULL;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();

	while (cover == NULL)
	{
		if (start == list_length(boxes) || --*effort < 0)
			return false;
		if (boxes_overlap(list_nth(boxes, start), box))
			cover = list_nth(boxes, start);
		start++;
	}

	for (Side *side = cover->sides; side < cover->sides + cover->count; side++)
	{
		ValueSet   *values = values_in_box(box, side->dimension);
		Box		   *outside = narrow_box(box, side->dimension, value_set_complement(side->values));

		if (outside == NULL)
			continue;
		*effort -= COVER_SPLIT_EFFORT + box->count + side->values->count + (values ? values->count : 0);
		if (!covered_from(boxes, start, outside, effort))
			return false;
		box = narrow_box(box, side->dimension, side->values);
	}
	return true;
}

/* Is all of "box" in the union of "boxes"?  False if that is hard to tell. */
bool
boxes_cover(List *boxes, Box *box)
{
	int			effort = COVER_EFFORT;

	return box == NULL || covered_from(boxes, 0, box, &effort);
}

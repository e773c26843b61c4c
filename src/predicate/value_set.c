/*
 * value_set.c
 *		Sets of the values of one type, in which NULL is the last value.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "predicate/solver.h"
#include "utils/datum.h"

static ValueSet *
allocate_value_set(int capacity)
{
	ValueSet   *set = palloc(offsetof(ValueSet, spans) + capacity * sizeof(Span));

	set->count = 0;
	return set;
}

/* "low" must be before "high". */
ValueSet *
value_set_between(Cut low, Cut high)
{
	ValueSet   *set = allocate_value_set(1);

	set->spans[set->count++] = make_span(low, high);
	return set;
}

static int
compare_span_starts(const void *a, const void *b, void *order)
{
	CHECK_FOR_INTERRUPTS();
	return compare_cuts(order, &((const Span *) a)->low, &((const Span *) b)->low);
}

/* The spans may be empty, overlap and come in any order.  They get sorted. */
ValueSet *
value_set_from_spans(Ordering *order, Span *spans, int count)
{
	ValueSet   *set = allocate_value_set(count);
	Span	   *last = NULL;

	qsort_arg(spans, count, sizeof(Span), compare_span_starts, order);
	for (int i = 0; i < count; i++)
	{
		if (compare_cuts(order, &spans[i].low, &spans[i].high) >= 0)
			continue;
		if (last == NULL || compare_cuts(order, &last->high, &spans[i].low) < 0)
		{
			last = &set->spans[set->count++];
			*last = spans[i];
		}
		else if (compare_cuts(order, &last->high, &spans[i].high) < 0)
			last->high = spans[i].high;
	}
	return set;
}

static Cut
copy_cut(Ordering *order, Cut cut)
{
	if (cut_has_key(&cut) && !order->discrete)
		cut.key.datum = datumCopy(cut.key.datum, order->typbyval, order->typlen);
	return cut;
}

ValueSet *
value_set_copy(Ordering *order, const ValueSet *set)
{
	ValueSet   *copy = allocate_value_set(set->count);

	for (int i = 0; i < set->count; i++)
		copy->spans[copy->count++] = make_span(copy_cut(order, set->spans[i].low),
											   copy_cut(order, set->spans[i].high));
	return copy;
}

ValueSet *
value_set_complement(const ValueSet *set)
{
	ValueSet   *result = allocate_value_set(set->count + 1);
	Cut			low = CUT(CUT_FIRST);

	for (int i = 0; i < set->count; i++)
	{
		if (set->spans[i].low.kind != CUT_FIRST)
			result->spans[result->count++] = make_span(low, set->spans[i].low);
		low = set->spans[i].high;
	}
	if (low.kind != CUT_LAST)
		result->spans[result->count++] = make_span(low, CUT(CUT_LAST));
	return result;
}

ValueSet *
value_set_union(Ordering *order, List *sets)
{
	Span	   *spans;
	int			count = 0;
	ListCell   *cell;

	if (list_length(sets) == 1)
		return linitial(sets);

	foreach(cell, sets)
		count += ((ValueSet *) lfirst(cell))->count;
	spans = palloc(count * sizeof(Span));
	count = 0;
	foreach(cell, sets)
	{
		ValueSet   *set = lfirst(cell);

		memcpy(spans + count, set->spans, set->count * sizeof(Span));
		count += set->count;
	}
	return value_set_from_spans(order, spans, count);
}

static int
first_span_ending_after(Ordering *order, const ValueSet *set, const Cut *cut)
{
	int			low = 0;
	int			high = set->count;

	while (low < high)
	{
		int			middle = (low + high) / 2;

		if (compare_cuts(order, &set->spans[middle].high, cut) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/*
 * Count the spans of an intersection, up to "limit", and store them if asked.
 * A small set meets a large one in logarithmic time.
 */
static int
common_spans(Ordering *order, const ValueSet *a, const ValueSet *b, Span *result, int limit)
{
	int			count = 0;

	if (a->count > b->count)
		return common_spans(order, b, a, result, limit);

	for (const Span *x = a->spans; x < a->spans + a->count; x++)
	{
		for (const Span *y = b->spans + first_span_ending_after(order, b, &x->low);
			 y < b->spans + b->count && compare_cuts(order, &y->low, &x->high) < 0; y++)
		{
			if (result)
			{
				result[count].low = compare_cuts(order, &x->low, &y->low) > 0 ? x->low : y->low;
				result[count].high = compare_cuts(order, &x->high, &y->high) < 0 ? x->high : y->high;
			}
			if (++count == limit)
				return count;
		}
	}
	return count;
}

ValueSet *
value_set_intersect(Ordering *order, const ValueSet *a, const ValueSet *b)
{
	int			capacity = a->count + b->count;
	ValueSet   *result;

	/* Spare a point's intersection the room for a long list. */
	if (capacity > 8)
		capacity = common_spans(order, a, b, NULL, capacity);
	result = allocate_value_set(capacity);
	result->count = common_spans(order, a, b, result->spans, capacity);
	return result;
}

bool
value_sets_overlap(Ordering *order, const ValueSet *a, const ValueSet *b)
{
	return common_spans(order, a, b, NULL, 1) > 0;
}

bool
value_set_contains(Ordering *order, const ValueSet *set, const Cut *value)
{
	int			i = first_span_ending_after(order, set, value);

	return i < set->count && compare_cuts(order, &set->spans[i].low, value) <= 0;
}

bool
value_set_is_everything(const ValueSet *set)
{
	return set->count == 1 &&
		set->spans[0].low.kind == CUT_FIRST && set->spans[0].high.kind == CUT_LAST;
}

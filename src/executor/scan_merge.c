/*
 * scan_merge.c
 *		Merging the sorted rows of a scan's sites.
 */
#include "postgres.h"

#include "executor/gathering.h"
#include "lib/binaryheap.h"
#include "utils/sortsupport.h"

/* A stream, and the first of its rows that is yet to be passed on. */
typedef struct Head
{
	Stream	   *stream;
	MemoryContext context;
	Datum	   *values;
	bool	   *isnull;
} Head;

typedef struct Merge
{
	int			nkeys;
	SortSupport keys;
	binaryheap *heads;
} Merge;

/* The heap has its greatest first. */
static int
compare_heads(Datum first, Datum second, void *context)
{
	const Merge *merge = context;
	const Head *a = (Head *) DatumGetPointer(first);
	const Head *b = (Head *) DatumGetPointer(second);

	for (SortSupport key = merge->keys; key < merge->keys + merge->nkeys; key++)
	{
		int			i = key->ssup_attno - 1;
		int			order = ApplySortComparator(b->values[i], b->isnull[i], a->values[i], a->isnull[i],
												key);

		if (order != 0)
			return order;
	}
	return 0;
}

static bool
advance(Gathering *scan, Head *head)
{
	MemoryContext caller = MemoryContextSwitchTo(head->context);
	bool		found;

	MemoryContextReset(head->context);
	found = stream_next(head->stream, head->values, head->isnull);
	MemoryContextSwitchTo(caller);
	if (!found)
		scan_finish_stream(scan, head->stream);
	return found;
}

static Merge *
start_merge(Gathering *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->value_context->ecxt_per_tuple_memory);
	Merge	   *merge = palloc(sizeof(Merge));
	ListCell   *cell;

	merge->nkeys = list_length(scan->plan->order);
	merge->keys = palloc0(merge->nkeys * sizeof(SortSupportData));
	merge->heads = binaryheap_allocate(list_length(scan->streams), compare_heads, merge);
	foreach(cell, scan->plan->order)
	{
		SortGroupClause *clause = lfirst(cell);
		SortSupport key = &merge->keys[foreach_current_index(cell)];

		key->ssup_cxt = CurrentMemoryContext;
		key->ssup_attno = (AttrNumber) clause->tleSortGroupRef;
		key->ssup_collation = TupleDescAttr(scan->selected, key->ssup_attno - 1)->attcollation;
		key->ssup_nulls_first = clause->nulls_first;
		PrepareSortSupportFromOrderingOp(clause->sortop, key);
	}
	foreach(cell, list_copy(scan->streams))
	{
		Head	   *head = palloc(sizeof(Head));

		head->stream = lfirst(cell);
		head->context = AllocSetContextCreate(CurrentMemoryContext, "ddb merged row",
											  ALLOCSET_DEFAULT_SIZES);
		head->values = palloc(scan->selected->natts * sizeof(Datum));
		head->isnull = palloc(scan->selected->natts * sizeof(bool));
		if (advance(scan, head))
			binaryheap_add(merge->heads, PointerGetDatum(head));
	}
	MemoryContextSwitchTo(caller);
	return merge;
}

bool
merge_read_row(Gathering *scan)
{
	Merge	   *merge = scan->merge;
	Head	   *head;

	if (merge == NULL)
		scan->merge = merge = start_merge(scan);
	else if (binaryheap_empty(merge->heads))
		return false;
	else if (advance(scan, (Head *) DatumGetPointer(binaryheap_first(merge->heads))))
		binaryheap_replace_first(merge->heads, binaryheap_first(merge->heads));
	else
		(void) binaryheap_remove_first(merge->heads);
	if (binaryheap_empty(merge->heads))
		return false;
	head = (Head *) DatumGetPointer(binaryheap_first(merge->heads));
	memcpy(scan->datums, head->values, scan->selected->natts * sizeof(Datum));
	memcpy(scan->isnull, head->isnull, scan->selected->natts * sizeof(bool));
	return true;
}

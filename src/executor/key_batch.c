/*
 * key_batch.c
 *		Values of one key, gathered to be checked together.
 */
#include "postgres.h"

#include "executor/key_batch.h"
#include "utils/datum.h"

void
key_batch_init(KeyBatch *batch, KeyColumns *key)
{
	memset(batch, 0, sizeof(KeyBatch));
	batch->key = key;
	batch->context = CurrentMemoryContext;
}

static void *
resize(void *array, Size size)
{
	return array ? repalloc_huge(array, size) : palloc(size);
}

void
key_batch_add(KeyBatch *batch, const Datum *values, const bool *isnull, int home)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	Size		ncolumns = batch->key->ncolumns;
	int			i = batch->count;

	if (i == batch->capacity)
	{
		if (batch->capacity > INT_MAX / 2)
			ereport(ERROR,
					errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("a statement cannot leave more than %d keys to check", batch->capacity));
		batch->capacity = Max(batch->capacity * 2, 4);
		batch->values = resize(batch->values, batch->capacity * ncolumns * sizeof(Datum));
		batch->isnull = resize(batch->isnull, batch->capacity * ncolumns * sizeof(bool));
		batch->homes = resize(batch->homes, batch->capacity * sizeof(int));
	}
	for (int column = 0; column < ncolumns; column++)
	{
		Form_pg_attribute attr = TupleDescAttr(batch->key->desc, column);
		Datum		value = isnull[column] ? (Datum) 0 : values[column];

		/* A deferred check may outlast the row's TOAST table. */
		if (!isnull[column] && attr->attlen == -1)
			value = PointerGetDatum(PG_DETOAST_DATUM_COPY(value));
		else if (!isnull[column])
			value = datumCopy(value, attr->attbyval, attr->attlen);
		key_values(batch, i)[column] = value;
		key_isnull(batch, i)[column] = isnull[column];
	}
	batch->homes[batch->count++] = home;
	MemoryContextSwitchTo(caller);
}

void
key_batch_add_from(KeyBatch *batch, const KeyBatch *source, int i)
{
	key_batch_add(batch, key_values(source, i), key_isnull(source, i), source->homes[i]);
}

KeyBatch
key_batch_slice(const KeyBatch *batch, int start)
{
	KeyBatch	slice = *batch;

	slice.count = Min(batch->count - start, KEYS_PER_REQUEST);
	slice.values = key_values(batch, start);
	slice.isnull = key_isnull(batch, start);
	slice.homes = batch->homes + start;
	return slice;
}

static int
compare_keys(const void *a, const void *b, void *arg)
{
	KeySorter  *sorter = arg;
	const KeyBatch *batch = sorter->batch;
	int			i = *(const int *) a;
	int			j = *(const int *) b;

	return key_compare(&sorter->comparator, key_values(batch, i), key_isnull(batch, i),
					   key_values(batch, j), key_isnull(batch, j));
}

void
key_sorter_init(KeySorter *sorter, const KeyBatch *batch, const KeyColumns *sought)
{
	sorter->batch = batch;
	sorter->order = palloc_extended(batch->count * sizeof(int), MCXT_ALLOC_HUGE);
	for (int i = 0; i < batch->count; i++)
		sorter->order[i] = i;
	key_comparator_init(&sorter->comparator, batch->key, batch->key->operand_types);
	qsort_arg(sorter->order, batch->count, sizeof(int), compare_keys, sorter);
	key_comparator_init(&sorter->comparator, batch->key, sought->operand_types);
}

static int
compare_at(KeySorter *sorter, int position, const Datum *values, const bool *isnull)
{
	int			i = sorter->order[position];

	return key_compare(&sorter->comparator, key_values(sorter->batch, i),
					   key_isnull(sorter->batch, i), values, isnull);
}

int
key_sorter_find(KeySorter *sorter, const Datum *values, const bool *isnull, int *first)
{
	int			low = 0;
	int			high = sorter->batch->count;

	while (low < high)
	{
		int			middle = low + (high - low) / 2;

		if (compare_at(sorter, middle, values, isnull) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	*first = low;
	while (high < sorter->batch->count && compare_at(sorter, high, values, isnull) == 0)
		high++;
	return high;
}

bool
columns_differ(const Bitmapset *columns, TupleTableSlot *a, TupleTableSlot *b)
{
	slot_getallattrs(a);
	slot_getallattrs(b);
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
	{
		Form_pg_attribute attr = TupleDescAttr(a->tts_tupleDescriptor, attnum - 1);
		int			i = attnum - 1;

		if (a->tts_isnull[i] != b->tts_isnull[i] ||
			(!a->tts_isnull[i] &&
			 !datum_image_eq(a->tts_values[i], b->tts_values[i], attr->attbyval, attr->attlen)))
			return true;
	}
	return false;
}

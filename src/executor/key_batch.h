/*
 * key_batch.h
 *		Values of one key, gathered to be checked together.
 */
#ifndef DDB_KEY_BATCH_H
#define DDB_KEY_BATCH_H

#include "catalog/placement.h"

/* The most keys that go into one request. */
#define KEYS_PER_REQUEST 10000

typedef struct KeyBatch
{
	KeyColumns *key;
	MemoryContext context;
	int			count;
	int			capacity;
	Datum	   *values;
	bool	   *isnull;
	int		   *homes;			/* of the row that each came from */
} KeyBatch;

static inline Datum *
key_values(const KeyBatch *batch, int i)
{
	return batch->values + (Size) i * batch->key->ncolumns;
}

static inline bool *
key_isnull(const KeyBatch *batch, int i)
{
	return batch->isnull + (Size) i * batch->key->ncolumns;
}

/* Its values will be copied into CurrentMemoryContext. */
extern void key_batch_init(KeyBatch *batch, KeyColumns *key);
extern void key_batch_add(KeyBatch *batch, const Datum *values, const bool *isnull, int home);
extern void key_batch_add_from(KeyBatch *batch, const KeyBatch *source, int i);

/* A view of up to KEYS_PER_REQUEST keys from "start" on. */
extern KeyBatch key_batch_slice(const KeyBatch *batch, int start);

/* Finds keys of a batch that equal values of "sought", a comparable key. */
typedef struct KeySorter
{
	const KeyBatch *batch;
	int		   *order;
	KeyComparator comparator;
} KeySorter;

extern void key_sorter_init(KeySorter *sorter, const KeyBatch *batch, const KeyColumns *sought);

/* The matches are order[*first] up to, but not including, order[result]. */
extern int	key_sorter_find(KeySorter *sorter, const Datum *values, const bool *isnull, int *first);

/* Is any of these columns not the very same in both rows? */
extern bool columns_differ(const Bitmapset *columns, TupleTableSlot *a, TupleTableSlot *b);

#endif

/*
 * search.h
 *		Finding this site's rows by key.
 */
#ifndef DDB_SEARCH_H
#define DDB_SEARCH_H

#include "access/genam.h"
#include "catalog/keys.h"
#include "nodes/execnodes.h"

/* Computes a key's values from rows. */
typedef struct KeyReader
{
	const KeyColumns *key;
	ExprContext *econtext;		/* NULL if the values are plain columns */
	List	   *states;
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];
} KeyReader;

extern void key_reader_init(KeyReader *reader, const KeyColumns *key);

/* Returns how many are null.  The values last until the next call. */
extern int	key_read(KeyReader *reader, TupleTableSlot *row);

/*
 * Orders values of one key against values of the same or the opposite one.  Those of
 * an exclusion constraint are ordered by the columns that it compares by equality.
 */
typedef struct KeyComparator
{
	const KeyColumns *left;
	FmgrInfo   *functions;
} KeyComparator;

extern void key_comparator_init(KeyComparator *comparator, const KeyColumns *left,
								const Oid *right_types);
extern int	key_compare(KeyComparator *comparator, const Datum *left, const bool *left_isnull,
						const Datum *right, const bool *right_isnull);

extern Oid	key_equality_operator(const KeyColumns *key, int column, Oid value_type);

/* Would rows with these two keys, which have no nulls, break the exclusion constraint? */
extern bool keys_conflict(const KeyColumns *key, const Datum *a, const Datum *b);
extern bool keys_are_identical(const KeyColumns *key, const Datum *a, const Datum *b);

/* A scan of key->index, which must exist, or of its partitions, for keys that equal or conflict. */
typedef struct KeySearch
{
	const KeyColumns *key;
	Relation	rel;
	Relation	index;
	IndexScanDesc scan;
	ScanKey		scan_keys;
	TupleTableSlot *row;
	TupleTableSlot *stored;		/* "row" as it is in "rel", which may be a
								 * partition */
	Snapshot	snapshot;
	bool		seeks_identical;	/* instead of keys that conflict */

	/* For an index that lacks some of the key's columns, or may be lossy. */
	KeyReader  *reader;
	KeyComparator comparator;
	const Datum *values;
	const bool *isnull;

	struct LeafSearches *leaves;	/* NULL unless the table is partitioned */
} KeySearch;

/* "value_types" are the operand types of the values that will be sought. */
extern KeySearch *key_search_begin(const KeyColumns *key, const Oid *value_types,
								   Snapshot snapshot);
extern void key_search_start(KeySearch *search, const Datum *values, const bool *isnull);

/* The next match is in search->row. */
extern bool key_search_next(KeySearch *search);
extern void key_search_end(KeySearch *search);

#endif

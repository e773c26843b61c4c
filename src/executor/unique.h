/*
 * unique.h
 *		Unique keys and exclusion constraints that the layout does not imply.
 */
#ifndef DDB_UNIQUE_H
#define DDB_UNIQUE_H

#include "executor/key_batch.h"

/*
 * Raise 23505 if another row has one of these keys, or 23P01 if it conflicts with
 * one.  The rows that they came from must be stored by now, at all their sites.
 */
extern void check_unique_keys(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys);

/*
 * Add to "suspects" the keys of those stored rows that may have a rival; their homes
 * may be NO_HOME.  If it is NULL, "keys" are suspects of a deferrable constraint,
 * whose rows may since have moved or gone: wait to be sure, and raise the error.
 */
extern void count_unique_keys(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys,
							  KeyBatch *suspects);

#endif

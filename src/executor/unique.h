/*
 * unique.h
 *		Unique keys that the layout does not imply.
 */
#ifndef DDB_UNIQUE_H
#define DDB_UNIQUE_H

#include "executor/key_batch.h"

/*
 * Raise 23505 if another row has one of these keys.  The rows that they came
 * from must be stored by now, at all their sites.
 */
extern void check_unique_keys(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys);

/*
 * For a deferrable constraint, whose rows may since have moved or gone: add
 * those of "keys" that more than one row may have to "suspects".  If that is
 * NULL, wait to be sure, and raise 23505.
 */
extern void count_unique_keys(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys,
							  KeyBatch *suspects);

#endif

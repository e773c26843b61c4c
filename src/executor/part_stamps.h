/*
 * part_stamps.h
 *		Making the merged parts of a split row agree on whether it exists.
 *
 * Each column group is merged by itself, perhaps at other sites than the rest.  So only
 * an insert or a delete writes a part's EXISTENCE, and it does so in every group with
 * one stamp.  All groups hear of the same writes, and end with the latest of them.
 */
#ifndef DDB_PART_STAMPS_H
#define DDB_PART_STAMPS_H

#include "executor/key_batch.h"
#include "transaction/clock.h"

extern void part_stamps_init(void);

/*
 * Returns the requests that give "stamp" to the parts with these keys.  This transaction has
 * inserted or deleted them, and drew the stamp after their sites had answered.  So it is
 * later than any that those copies had.
 */
extern List *stamp_parts(const KeyBatch *keys, Stamp stamp);

#endif

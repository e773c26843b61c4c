/*
 * arbiter.h
 *		Finding the stored rows that an upsert's rows conflict with.
 */
#ifndef DDB_ARBITER_H
#define DDB_ARBITER_H

#include "executor/key_batch.h"
#include "executor/row_lock.h"

/*
 * All rows of a batch that have one value of a key share one of these, unless it is an
 * exclusion constraint's.
 */
typedef struct Conflict
{
	bool		is_stored;
	bool		is_written;		/* one of them has inserted or updated it */
	int			home;			/* of the stored row */
	RowLock		lock;
	List	   *rivals;			/* those of other rows that an exclusion
								 * constraint sets against it */
} Conflict;

/* By a stored row, or by one of the batch. */
extern bool key_is_taken(const Conflict *conflict);

/*
 * Returns a Conflict for each of "rows", which are HeapTuples, or NULL for one that
 * the index leaves out.  With "rules", the stored rows are locked and fetched.  Keys
 * in "generated_columns" are not sought.
 */
extern Conflict **find_conflicts(Relation rel, UniqueKey *unique, List *rows,
								 const Bitmapset *generated_columns, const LockRules *rules);

#endif

/*
 * copy_locks.h
 *		FOR UPDATE on rows that a foreign key may lock at another copy.
 *
 * A new child takes KEY SHARE on whichever copy of its parent is nearest.  So the one
 * row lock that conflicts with that has to be taken on all of them.
 */
#ifndef DDB_COPY_LOCKS_H
#define DDB_COPY_LOCKS_H

#include "executor/row_lock.h"

/* As lock_rows; each lock must have its home. */
extern void lock_all_copies(Relation rel, RowLock *locks, int count, const LockRules *rules);

#endif

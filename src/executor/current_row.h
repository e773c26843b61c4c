/*
 * current_row.h
 *		WHERE CURRENT OF, and the rows that move under a cursor.
 */
#ifndef DDB_CURRENT_ROW_H
#define DDB_CURRENT_ROW_H

#include "executor/row_lock.h"
#include "executor/writer.h"

extern void current_row_init(void);

/* The mark itself has room only for the ctid. */
extern void cursor_note_lock(EState *estate, ExecRowMark *mark, const RowLock *lock);

/* From now on, keep what it takes to find the cursor's rows after they have moved. */
extern void cursor_opened(EState *estate);
extern void cursors_note_move(const Writer *writer, const RowChange *change);

/* For a lock that was skipped: its row may only have followed its parent, which is no change. */
extern void cursor_lock_moved_row(EState *estate, Relation rel, RowLock *lock, LockRules rules);

/*
 * The old row's address at a replica, if a cursor is on it there, or else NULL.  By
 * its values alone the replica could pick a twin, which the cursor would then show
 * changed.
 */
extern const ItemPointerData *cursors_address_at(int site, const Writer *writer,
												 const RowChange *change);

#endif

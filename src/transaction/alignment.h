/*
 * alignment.h
 *		Making a snapshot show the commits up to a stamp, and none after it.
 *
 * Snapshots are changed in place, so that whatever shares one follows.
 */
#ifndef DDB_ALIGNMENT_H
#define DDB_ALIGNMENT_H

#include "transaction/history.h"
#include "utils/snapshot.h"

/*
 * The snapshot must be older than "moment", and "stamp" at least its highest.  With
 * "hides_local", local commits after it are left out too, unless something visible
 * could depend on them.  Its arrays are then in CurrentMemoryContext.  Returns the
 * Pendings in doubt, which it leaves out whatever their stamps.
 */
extern List *snapshot_align(Snapshot snapshot, Moment moment, Stamp stamp, bool hides_local);

/* Raise 40001 unless a snapshot that must stay as it is fits "stamp".  Returns the same. */
extern List *snapshot_confirm(Snapshot snapshot, Moment moment, Stamp stamp);

/* Give it what "source" shows, in the same arrays. */
extern void snapshot_share(Snapshot snapshot, const SnapshotData *source);
extern bool snapshots_show_the_same(const SnapshotData *a, const SnapshotData *b);

extern void raise_snapshot_gone(void);

/* Raise 40001 if rows that a serializable reader has read may have changed by "time". */
extern void snapshot_validate(Snapshot snapshot, Moment moment, SteadyTime time);

#endif

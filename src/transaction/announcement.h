/*
 * announcement.h
 *		Telling other sites of snapshots that last, so that they keep them.
 */
#ifndef DDB_ANNOUNCEMENT_H
#define DDB_ANNOUNCEMENT_H

#include "storage/lock.h"
#include "transaction/clock.h"
#include "transaction/steady.h"

extern void announcement_init(void);

/* A worker tells the sites a moment later, unless it is withdrawn by then. */
extern void announcement_make(Stamp stamp, SteadyTime began_at);

/* With 0, all of this backend's. */
extern void announcement_withdraw(Stamp stamp);

/* What a running REPEATABLE READ transaction has announced; false if there is none. */
extern bool announcement_find(VirtualTransactionId owner, Stamp *stamp, SteadyTime *began_at);

/* In a worker: false if some snapshot still lasts. */
extern bool announce_snapshots(void);

#endif

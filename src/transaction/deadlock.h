/*
 * deadlock.h
 *		Detection of lock waits that form a cycle over several servers.
 */
#ifndef DDB_DEADLOCK_H
#define DDB_DEADLOCK_H

#include "datatype/timestamp.h"

/* The same for every backend that works for one transaction. */
typedef struct GlobalTransactionId
{
	int			origin;			/* site */
	int			pid;			/* of the backend there */
	TimestampTz start;			/* by that site's clock */
} GlobalTransactionId;

/* Reserve shared memory, at preload. */
extern void deadlock_init(void);

/*
 * This backend works for "id" until its current transaction ends.  Called for
 * each request, at the origin and at the site that serves it.
 */
extern void deadlock_enlist(const GlobalTransactionId *id);

/* In the launcher: request the work that is due, and say when to look again. */
extern TimestampTz deadlock_watch(TimestampTz now);

/* In a worker: cancel the victims that wait at this server, or at its links. */
extern bool deadlock_check(void);

#endif

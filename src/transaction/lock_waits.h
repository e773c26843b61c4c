/*
 * lock_waits.h
 *		Which distributed transactions wait for which at this server.
 */
#ifndef DDB_LOCK_WAITS_H
#define DDB_LOCK_WAITS_H

#include "transaction/wait_graph.h"

/* A backend that works for a distributed transaction. */
typedef struct Enlisted
{
	PGPROC	   *proc;
	int			pid;
	VirtualTransactionId vxid;
	char	   *transaction;
} Enlisted;

extern void lock_waits_init(void);

extern bool proc_is_running(const PGPROC *proc, VirtualTransactionId vxid);
extern bool proc_works_for_other_site(PGPROC *proc);
extern List *enlisted_backends(void);

/*
 * The databases in which a distributed transaction waits for a lock or a link,
 * and when the oldest of those waits began.  Cheap, and only approximate.
 */
extern List *lock_waits_glance(TimestampTz *oldest);

/* The LockWaits of the whole server, as ddb.lock_waits also returns them. */
extern List *lock_waits_list(void);

/* If it is still in the wait that began at "since", make it fail as a deadlock's victim. */
extern void lock_wait_cancel(int pid, TimestampTz since, const char *detail);

/* Tell a backend why its wait at a link will be cancelled; false if "vxid" has ended. */
extern bool mark_victim(int pid, VirtualTransactionId vxid, const char *detail);

/* Raises 40P01 if this transaction has been marked. */
extern void raise_if_victim(void);

#endif

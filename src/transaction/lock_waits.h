/*
 * lock_waits.h
 *		Which distributed transactions wait for which at this server.
 */
#ifndef DDB_LOCK_WAITS_H
#define DDB_LOCK_WAITS_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/*
 * An edge of the wait-for graph.  It stands for a chain of one or more lock
 * waits, which may pass through any backends, purely local ones included.
 */
typedef struct LockWait
{
	/* Transactions; of two names, the older transaction's sorts first. */
	char	   *waiter;
	char	   *holder;

	int			waiter_pid;
	TimestampTz since;			/* when the chain's latest wait began */
	bool		is_in_database; /* the waiter is in the one that reports it */
	char	   *description;

	int			site;			/* that reported it; NO_SITE for this one */
	struct Process *process;	/* the waiter, if this backend found the edge */
} LockWait;

extern void lock_waits_init(void);

/*
 * The databases in which a distributed transaction waits for a lock, and when
 * the oldest of those waits began.  Cheap, and only approximate.
 */
extern List *lock_waits_glance(TimestampTz *oldest);

/* The edges of the whole server, as ddb.lock_waits also returns them. */
extern List *lock_waits_list(void);

/* If it is still in that wait, make the waiter fail as a deadlock's victim. */
extern void lock_wait_cancel(const LockWait *wait, const char *detail);

#endif

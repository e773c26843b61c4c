/*
 * wait_graph.h
 *		From the waits between one server's processes to those between
 *		distributed transactions.
 */
#ifndef DDB_WAIT_GRAPH_H
#define DDB_WAIT_GRAPH_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "storage/lock.h"
#include "utils/hsearch.h"

/* A backend with its parallel workers, or a transaction that it prepared. */
typedef struct Process
{
	int			key;			/* the leader's pid; negated if prepared */
	char	   *transaction;	/* NULL if it is not known to be distributed */

	/* Its wait, if any. */
	TimestampTz since;
	char	   *description;	/* of the lock */
	List	   *blockers;

	/* The member that waits, if the server is this one. */
	PGPROC	   *proc;
	LockInstanceData awaited;

	/* Otherwise, what is known of it. */
	const struct LinkSession *session;

	/* The state of a search from another process. */
	struct Process *reached_from;
	struct Process *first_blocker;
	TimestampTz chain_since;
} Process;

typedef struct WaitGraph
{
	HTAB	   *processes;
	List	   *waiters;
} WaitGraph;

/*
 * An edge between transactions.  It stands for a chain of one or more lock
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
	Process    *process;		/* the waiter, if this backend found the edge */
} LockWait;

extern WaitGraph wait_graph_new(void);

/* Adds it if need be. */
extern Process *wait_graph_process(WaitGraph *graph, int key);

/* The LockWaits. */
extern List *wait_graph_edges(const WaitGraph *graph);

#endif

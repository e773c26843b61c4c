/*
 * link_waits.h
 *		Which distributed transactions wait for which at links.
 */
#ifndef DDB_LINK_WAITS_H
#define DDB_LINK_WAITS_H

#include "transaction/inquiry.h"
#include "transaction/wait_graph.h"

#define LINK_SESSIONS_QUESTION "SELECT * FROM ddb.link_sessions()"
#define LINK_SESSIONS_COLUMNS 8

/*
 * A process that works for a distributed transaction which may be stuck.  Those
 * of sites count too, since a link can lead to the server of a site.
 */
typedef struct LinkSession
{
	char	   *transaction;
	TimestampTz server;			/* see FAR_SERVER */
	int			pid;
	int			origin_pid;		/* that it is a link's session for, or 0 */
	uint64		token;			/* of its commit, if that has begun */
	bool		awaits_reply;	/* its origin does */

	/* If its origin is in the database that reports it. */
	Oid			mapping;
	char	   *link;

	int			site;			/* that reported it; NO_SITE for this one */
	VirtualTransactionId vxid;	/* of its origin, if that is here */
} LinkSession;

extern void link_waits_init(void);

/* This transaction is sending work to a link.  "token" is its commit's, or 0. */
extern void link_waits_note(const Participant *participant, uint64 token);

/* Does the transaction that runs in "proc" use links? */
extern bool uses_links(const PGPROC *proc);

/* When "proc" last sent work to a link, if it is waiting for a reply; or 0. */
extern TimestampTz link_wait_start(const PGPROC *proc);

/* The LinkSessions of this server, and those in a site's answer. */
extern List *link_sessions_list(void);
extern List *link_sessions_read(const PGresult *rows, int site);

/* Ask for the waits at a session's server, through its site if that is another. */
extern Inquiry *link_waits_inquire(const LinkSession *session);
extern bool link_waits_answered(const Inquiry *inquiry);

/* The LockWaits in the answer, between the transactions of "sessions". */
extern List *link_waits_read(const Inquiry *inquiry, List *sessions);

/*
 * Make the waiter fail as a deadlock's victim, if it is still in that wait and
 * is this database's to stop.  This may open an inquiry.
 */
extern void link_wait_cancel(const LockWait *wait, const char *detail);

#endif

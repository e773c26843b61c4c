/*
 * history.h
 *		The latest commits at this server, and the old row versions kept for them.
 *
 * A commit is recorded before it becomes visible.  One at several sites has the
 * same stamp at each.  A local one takes the highest stamp recorded so far, since
 * it may depend on any of those commits.
 */
#ifndef DDB_HISTORY_H
#define DDB_HISTORY_H

#include "catalog/federation.h"
#include "storage/proc.h"
#include "transaction/clock.h"
#include "transaction/steady.h"

typedef struct Commit
{
	TransactionId xid;
	TransactionId next_xid;		/* no transaction that was running had this
								 * one */
	Stamp		stamp;
	Stamp		highest;		/* of this commit and all before it */
	Stamp		told_at;		/* see history_clock_to_tell; 0 if none */
	SteadyTime	time;
	SteadyTime	undecided_at;	/* when it voted, if it did; 0 if unknown */
	SiteSet		voters;			/* if they are known */
	Oid			database;
	bool		is_global;
	bool		has_subtransactions;
} Commit;

/* A point in the history. */
typedef struct Moment
{
	uint64		position;
	Stamp		highest;		/* of the commits before it */
} Moment;

extern void history_init(void);

#define UNDECIDED_UNTIL_NOW PG_INT64_MAX

/* "stamp" is 0 for a local commit. */
extern void history_record(TransactionId xid, Stamp stamp, SiteSet voters, bool has_subtransactions,
						   SteadyTime undecided_at);

extern Moment history_now(void);

/*
 * The clock, for a message that may carry what any commit so far has written.  The last
 * of them notes it, as a commit at another site with a later stamp may depend on them.
 */
extern Stamp history_clock_to_tell(void);

/* When something happened at another site. */
typedef struct Occasion
{
	SteadyTime	time;			/* here; it errs late */
	int			site;
	Stamp		later_votes;	/* a commit above this voted there afterward */
} Occasion;

/*
 * An earlier one.  This also lowers the backend's xmin to keep the row versions of
 * that time, if it has to, and gives what it then is.  False if they may be gone.
 */
extern bool history_go_back(Occasion occasion, Moment *moment, TransactionId *xmin);

/* Lower the backend's xmin to what history_keep_xmin was given; false if that came too late. */
extern bool history_adopt_xmin(Moment moment, TransactionId xmin);

/* Make those two fail for every earlier moment. */
extern void history_close_past(void);

/* The latest one, from "moment" back, before which every commit is older than "xmin", or forgotten. */
extern Moment history_before(Moment moment, TransactionId xmin);

/* A serializable commit has been recorded, and PostgreSQL has yet to let go of it. */
extern void history_note_serializable(void);
extern bool history_has_serializable_since(SteadyTime time);

/* Transactions that are known not to have committed by some time. */
typedef struct LaterWriters
{
	TransactionId first_new;	/* this xid and all after it */
	List	   *older;
} LaterWriters;

extern LaterWriters history_later_writers(SteadyTime time);
extern bool is_later_writer(const LaterWriters *later, TransactionId xid);

/* A copy of the commits from "moment" on; NULL if some are forgotten. */
extern Commit *history_since(Moment moment, int *count);

/* Sites have been asking for the past, so keep more of it for a while. */
extern void history_keep_longer(void);

/* Keep the row versions of this xmin too, or with InvalidTransactionId no longer. */
extern void history_keep_xmin(TransactionId xmin);

/* For the process whose xmin does the keeping; see horizon.c.  Returns the ms until the next call, or -1. */
extern void history_set_keeper(PGPROC *keeper);
extern long history_release_old(void);

#endif

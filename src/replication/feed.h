/*
 * feed.h
 *		Sending the log of changes to the copies that follow this site's.
 */
#ifndef DDB_FEED_H
#define DDB_FEED_H

#include "replication/batch.h"
#include "replication/change_log.h"
#include "transaction/clock.h"

/* What a call of ddb.receive carries. */
typedef enum FeedStep
{
	FEED_GREETING,
	FEED_PART,
	FEED_LAST_PART,				/* with a BatchEnd */
	FEED_STEPS
} FeedStep;

/* What a site shows once it has taken a batch; catalog/halves.h has the use of all but the first. */
typedef struct BatchEnd
{
	Progress   *progress;
	Progress   *heard;			/* of that site's own log, before the batch
								 * was read */
	Stamp		through;		/* it has all commits up to this one */
	Stamp		latest;			/* and none after this */
	SiteSet		other_writers;	/* of its transactions */
} BatchEnd;

extern void put_batch_end(StringInfo out, const BatchEnd *end);

/* The value of ddb.max_backlog, in kB. */
extern int	ddb_max_backlog;

extern void feed_init(void);

/* The connection to one such site; see lane.c. */
typedef struct Lane
{
	int			site;
	Feed		feed;
	Progress   *heard;			/* see BatchEnd */
	Connection *connection;
	MemoryContext context;		/* of its commands */
	List	   *commands;		/* that have not been heard */
	TimestampTz opened_at;
	TimestampTz failed_at;		/* 0 unless it is waiting to try again */
	int			failures;		/* in a row */
	int			refusals;		/* of those, the errors that may never pass */
	char	   *refusal;		/* the message of the last */
	int64		waited;			/* in microseconds; see lane_wait */
	bool		is_away;		/* its last failure was no answer of its own */
	bool		is_greeted;
	bool		told_stale;
	bool		is_in_batch;
	bool		is_owed;		/* word of transactions that have ended since */
	bool		is_awaited;		/* it is asked to send this site a batch */
} Lane;

/* Locks, conflicts, shutdowns and the like pass by themselves. */
extern bool error_may_pass(const ErrorData *error);

extern Lane *lane_begin(int site);
extern void lane_end(Lane *lane);

/* Take the next step toward a connection, without waiting.  True once it can be sent a batch. */
extern bool lane_is_ready(Lane *lane);

/*
 * Wait until it can be sent another part, or if "to_end" until it has taken all.  Returns
 * false early, each time that the waits for one batch come to another second.
 */
extern bool lane_wait(Lane *lane, bool to_end);

/* "end" is NULL for all but a batch's last part.  This does nothing if the batch has failed. */
extern void lane_send(Lane *lane, const StringInfoData *part, Stamp read_at, const BatchEnd *end);

/* Roll back the batch, if one has been begun. */
extern void lane_hang_up(Lane *lane);

/* After the last wait: has the batch committed there? */
extern bool lane_finish(Lane *lane);

#endif

/*
 * feed.h
 *		Sending the log of changes to the copies that follow this site's.
 */
#ifndef DDB_FEED_H
#define DDB_FEED_H

#include "replication/batch.h"
#include "replication/change_log.h"
#include "transaction/clock.h"
#include "utils/tuplestore.h"

/* What a call of ddb.receive carries. */
typedef enum FeedStep
{
	FEED_GREETING,
	FEED_PART,
	FEED_LAST_PART,				/* with a BatchEnd */
	FEED_STEPS
} FeedStep;

/* What a site shows once it has taken a batch; catalog/halves.h has the use of the stamps. */
typedef struct BatchEnd
{
	Progress   *progress;
	Progress   *heard;			/* of that site's own log, before the batch
								 * was read */
	Stamp		through;		/* it has all commits up to this one */
	Stamp		latest;			/* and none after this */
	SiteSet		other_writers;	/* of its transactions */
	Currency	currency;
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
	bool		is_away;		/* its last failure was no answer of its own */
	bool		is_greeted;
	bool		told_stale;
	bool		is_in_batch;
	bool		is_owed;		/* word of transactions that have ended since */
	bool		is_awaited;		/* it is asked to send this site a batch */

	/* The batch that is under way, in "context" too. */
	Stamp		read_at;		/* 0 if there is none */
	TimestampTz began_at;
	BatchEnd   *end;			/* NULL until it has all been packed */
	Tuplestorestate *spool;		/* the parts that it has had no room for */
	int			nspooled;
	uint64		spooled_bytes;
} Lane;

/* Locks, conflicts, shutdowns and the like pass by themselves. */
extern bool error_may_pass(const ErrorData *error);

extern Lane *lane_begin(int site);
extern void lane_end(Lane *lane);

/* Take the next step toward a connection, without waiting.  True once it can be sent a batch. */
extern bool lane_is_ready(Lane *lane);

/* Of a lane that is ready. */
extern void lane_begin_batch(Lane *lane, Stamp read_at);

/* It never waits.  "end" is NULL for all but the last part.  This does nothing if the batch has failed. */
extern void lane_send(Lane *lane, const StringInfoData *part, const BatchEnd *end);

/* Take in the replies that have come, and send the parts that those make room for. */
extern void lane_advance(Lane *lane);

static inline bool
lane_has_batch(const Lane *lane)
{
	return lane->read_at != 0;
}

/* Has the batch committed there?  If so, lane_finish makes way for the next. */
extern bool lane_has_delivered(const Lane *lane);
extern void lane_finish(Lane *lane);

/* Roll back the batch, if one has been begun. */
extern void lane_hang_up(Lane *lane);

#endif

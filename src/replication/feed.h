/*
 * feed.h
 *		Sending the log of changes to the copies that follow this site's.
 */
#ifndef DDB_FEED_H
#define DDB_FEED_H

#include "replication/batch.h"
#include "replication/change_log.h"

/* What a call of ddb.receive carries. */
typedef enum FeedStep
{
	FEED_GREETING,
	FEED_PART,
	FEED_LAST_PART,				/* with the source's Progress */
	FEED_STEPS
} FeedStep;

/* The value of ddb.max_backlog, in kB. */
extern int	ddb_max_backlog;

extern void feed_init(void);

/* The connection to one such site; see lane.c. */
typedef struct Lane
{
	int			site;
	Feed		feed;
	Connection *connection;
	MemoryContext context;		/* of its commands */
	List	   *commands;		/* that have not been heard */
	TimestampTz opened_at;
	TimestampTz failed_at;		/* 0 unless it is waiting to try again */
	int			failures;		/* in a row */
	bool		is_greeted;
	bool		told_stale;
	bool		is_in_batch;
	bool		is_owed;		/* word of transactions that have ended since */
} Lane;

extern Lane *lane_begin(int site);
extern void lane_end(Lane *lane);

/* Take the next step toward a connection, without waiting.  True once it can be sent a batch. */
extern bool lane_is_ready(Lane *lane);

/* "progress" is NULL for all but a batch's last part.  This waits only if the site is far behind. */
extern void lane_send(Lane *lane, const StringInfoData *part, uint64 read_at, const Progress *progress);

/* Wait until the batch has committed there; false if it has not. */
extern bool lane_finish(Lane *lane);

#endif

/*
 * change_log.h
 *		Reading and trimming the log of changes, and how far each site has been sent it.
 */
#ifndef DDB_CHANGE_LOG_H
#define DDB_CHANGE_LOG_H

#include "catalog/intake.h"
#include "catalog/store.h"
#include "executor/capture.h"

/* The catalog stores these letters. */
typedef enum FeedState
{
	FEED_CURRENT = 'c',
	FEED_STALE = 's',			/* the log is no longer kept for it */
	FEED_REBUILDING = 'r'		/* it is again, while the copies are compared */
} FeedState;

typedef struct Feed
{
	FeedState	state;
	bool		is_interrupted; /* stale only as this server's timeline is new */
	Progress   *sent;
	TimestampTz sent_at;		/* when that was read, or the log last broke
								 * off */
	char	   *error;			/* that keeps it from being current, or NULL */
	TimestampTz rebuild_at;		/* no rebuild is to begin earlier */
} Feed;

/* One that is interrupted needs it if this site turns out to have lost commits. */
static inline bool
feed_keeps_log(const Feed *feed)
{
	return feed->state != FEED_STALE || feed->is_interrupted;
}

/* These last until the transaction ends, and keep other writers of feeds out. */
extern void lock_feeds(void);

extern Feed feed_read(int site);
extern void feed_store(int site, const Feed *feed);

/* The sites that rows of the log may be for. */
extern SiteSet sites_to_feed(void);

/* A pass over the rows that a snapshot shows and "since" does not include. */
typedef struct LogScan
{
	Snapshot	snapshot;
	const Progress *since;
	int			next_running;
	bool		is_open;
	CatalogScan scan;

	uint64		xid;
	Oid			relid;
	ChangeKind	kind;
	TimestampTz logged_at;
} LogScan;

extern void log_scan_begin(LogScan *scan, const Progress *since, Snapshot snapshot);
extern bool log_scan_next(LogScan *scan);

/* Has this transaction logged the current row? */
extern bool log_scan_is_own(const LogScan *scan);

/* The data of the current row, in a copy. */
extern StringInfoData log_scan_data(const LogScan *scan);

/* Of a row of OTHER_WRITERS. */
extern SiteSet log_scan_sites(const LogScan *scan);

/* As of the snapshot, may the table have changes that "site" lacks, if it has taken those in "applied"? */
extern bool log_is_ahead(Oid relid, int site, const Progress *applied, Snapshot snapshot);

/* Do the rows that "since" does not include take over "limit" bytes, or all but one transaction's? */
extern bool log_exceeds(const Progress *since, uint64 limit, bool spares_largest);

/*
 * Delete the rows from "floor" on that all of these Progresses include, unless "sites" are
 * no longer those to feed.  Returns the next floor.
 */
extern uint64 log_trim(SiteSet sites, List *progresses, uint64 floor);

#endif

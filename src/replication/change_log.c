/*
 * change_log.c
 *		Reading and trimming the log of changes, and how far each site has been sent it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "replication/change_log.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* In bytes: the header of a row of the log, and its index entry. */
#define ROW_OVERHEAD 72

/* A feed's row then needs no TOAST. */
#define MAX_ERROR_LENGTH 500

typedef enum FeedColumn
{
	FEED_SITE,
	FEED_STATE,
	FEED_SENT,
	FEED_TIMELINE,
	FEED_ERROR,
	FEED_REBUILD_AT,
	FEED_SENT_AT,
	FEED_COLUMNS
} FeedColumn;

void
lock_feeds(void)
{
	LockRelationOid(catalog_relid(CATALOG_FEED), ShareRowExclusiveLock);
	InvalidateCatalogSnapshot();
}

/* After a failover or a recovery to a point in time, a replica may have rows that this site has lost. */
Feed
feed_read(int site)
{
	CatalogRow *row = catalog_read_one(CATALOG_FEED, Int32GetDatum(site));
	Feed		feed = {FEED_CURRENT,.sent = row ? progress_from_datum(row->values[FEED_SENT]) : progress_of(NULL)};

	if (row == NULL)
		return feed;
	feed.state = (FeedState) DatumGetChar(row->values[FEED_STATE]);
	feed.error = row->isnull[FEED_ERROR] ? NULL : TextDatumGetCString(row->values[FEED_ERROR]);
	feed.rebuild_at = DatumGetTimestampTz(row->values[FEED_REBUILD_AT]);
	feed.sent_at = DatumGetTimestampTz(row->values[FEED_SENT_AT]);
	if (RecoveryInProgress() || DatumGetUInt32(row->values[FEED_TIMELINE]) == GetWALInsertionTimeLine())
		return feed;
	feed.is_interrupted = feed.state == FEED_CURRENT;
	feed.state = FEED_STALE;
	return feed;
}

void
feed_store(int site, const Feed *feed)
{
	const char *error = feed->error ? feed->error : "";
	text	   *message = cstring_to_text_with_len(error, pg_mbcliplen(error, (int) strlen(error), MAX_ERROR_LENGTH));
	Datum		values[] = {Int32GetDatum(site), CharGetDatum(feed->state), PointerGetDatum(feed->sent),
		UInt32GetDatum(GetWALInsertionTimeLine()), PointerGetDatum(message),
	TimestampTzGetDatum(feed->rebuild_at), TimestampTzGetDatum(feed->sent_at)};
	bool		isnull[FEED_COLUMNS] = {[FEED_ERROR] = feed->error == NULL};

	catalog_store(CATALOG_FEED, catalog_read_one(CATALOG_FEED, Int32GetDatum(site)), values, isnull);
	CommandCounterIncrement();
}

/* A replica sends its primary the keys that it wants, and a merged copy sends to all. */
static SiteSet
read_sites_to_feed(void)
{
	SiteSet		sites = followed_sites();
	ListCell   *cell;

	foreach(cell, fragments_held_here(MODES_WITH_LOG))
	{
		Fragment   *fragment = lfirst(cell);

		if (fragment->replication == REPLICATE_MERGE || linitial_int(fragment->sites) == local_site())
			sites |= holders_of(fragment) & other_sites();
	}
	return sites;
}

SiteSet
sites_to_feed(void)
{
	static CatalogMemo memo = {read_sites_to_feed};

	return catalog_recall(&memo);
}

void
log_scan_begin(LogScan *scan, const Progress *since, Snapshot snapshot)
{
	*scan = (LogScan)
	{
		snapshot, since
	};
}

/* The transactions that were running come first, each by itself. */
static bool
open_next_range(LogScan *scan)
{
	const Progress *since = scan->since;
	int			i = scan->next_running++;

	if (i > since->nrunning)
		return false;
	catalog_scan_begin(&scan->scan, CATALOG_CHANGE, scan->snapshot,
					   i < since->nrunning ? BTEqualStrategyNumber : BTGreaterEqualStrategyNumber,
					   UInt64GetDatum(i < since->nrunning ? since->running[i] : since->first_unborn));
	return scan->is_open = true;
}

static void
log_scan_end(LogScan *scan)
{
	if (scan->is_open)
		catalog_scan_end(&scan->scan);
	scan->is_open = false;
}

bool
log_scan_next(LogScan *scan)
{
	const Datum *values = scan->scan.row.values;

	CHECK_FOR_INTERRUPTS();
	while (!scan->is_open || !catalog_scan_next(&scan->scan))
	{
		log_scan_end(scan);
		if (!open_next_range(scan))
			return false;
	}
	scan->xid = DatumGetUInt64(values[CHANGE_XID]);
	scan->relid = DatumGetObjectId(values[CHANGE_RELATION]);
	scan->kind = (ChangeKind) DatumGetChar(values[CHANGE_KIND]);
	scan->logged_at = DatumGetTimestampTz(values[CHANGE_LOGGED]);
	return true;
}

bool
log_scan_is_own(const LogScan *scan)
{
	return TransactionIdIsCurrentTransactionId(scan->scan.row.xmin);
}

StringInfoData
log_scan_data(const LogScan *scan)
{
	return reading_bytea(scan->scan.row.values[CHANGE_DATA]);
}

SiteSet
log_scan_sites(const LogScan *scan)
{
	StringInfoData data = log_scan_data(scan);
	SiteSet		sites;

	pq_copymsgbytes(&data, (char *) &sites, sizeof(sites));
	pfree(data.data - VARHDRSZ);
	return sites;
}

/* It is not kept for a site that is stale. */
bool
log_is_ahead(Oid relid, int site, const Progress *applied, Snapshot snapshot)
{
	CatalogScan feed;
	LogScan		scan;
	bool		is_ahead;

	catalog_scan_begin(&feed, CATALOG_FEED, snapshot, BTEqualStrategyNumber, Int32GetDatum(site));
	is_ahead = catalog_scan_next(&feed) && DatumGetChar(feed.row.values[FEED_STATE]) != FEED_CURRENT;
	catalog_scan_end(&feed);
	log_scan_begin(&scan, applied, snapshot);
	while (!is_ahead && log_scan_next(&scan))
		is_ahead = scan.relid == relid && scan.kind == CHANGED_KEYS;
	log_scan_end(&scan);
	return is_ahead;
}

/* Rows come in the order of their transactions. */
bool
log_exceeds(const Progress *since, uint64 limit, bool spares_largest)
{
	Snapshot	snapshot;
	uint64		total = 0;
	uint64		largest = 0;
	uint64		last_size = 0;
	uint64		last_xid = 0;
	LogScan		scan;

	if (DatumGetInt64(DirectFunctionCall1(pg_total_relation_size,
										  ObjectIdGetDatum(catalog_relid(CATALOG_CHANGE)))) <= limit)
		return false;
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	log_scan_begin(&scan, since, snapshot);
	while (total - largest <= limit && log_scan_next(&scan))
	{
		Size		size = ROW_OVERHEAD + toast_datum_size(scan.scan.row.values[CHANGE_DATA]);

		total += size;
		last_size = size + (scan.xid == last_xid ? last_size : 0);
		last_xid = scan.xid;
		largest = spares_largest ? Max(largest, last_size) : 0;
	}
	log_scan_end(&scan);
	UnregisterSnapshot(snapshot);
	return total - largest > limit;
}

static bool
all_include(List *progresses, uint64 xid)
{
	ListCell   *cell;

	foreach(cell, progresses)
	{
		if (!progress_includes(lfirst(cell), xid))
			return false;
	}
	return true;
}

uint64
log_trim(SiteSet sites, List *progresses, uint64 floor)
{
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	Progress   *now = progress_of(snapshot);
	uint64		next_floor = progress_floor(now);
	uint64		end = now->first_unborn;
	CatalogScan scan;
	ListCell   *cell;

	foreach(cell, progresses)
	{
		next_floor = Min(next_floor, progress_floor(lfirst(cell)));
		end = Min(end, ((Progress *) lfirst(cell))->first_unborn);
	}
	catalog_scan_begin(&scan, CATALOG_CHANGE, snapshot, BTGreaterEqualStrategyNumber, UInt64GetDatum(floor));
	while (catalog_scan_next(&scan) && DatumGetUInt64(scan.row.values[CHANGE_XID]) < end)
	{
		CHECK_FOR_INTERRUPTS();
		if (all_include(progresses, DatumGetUInt64(scan.row.values[CHANGE_XID])) &&
			ConditionalLockRelationOid(DatumGetObjectId(scan.row.values[CHANGE_RELATION]), RowExclusiveLock) &&
			sites_to_feed() == sites)
			catalog_scan_delete(&scan);
		else
			next_floor = Min(next_floor, DatumGetUInt64(scan.row.values[CHANGE_XID]));
	}
	catalog_scan_end(&scan);
	UnregisterSnapshot(snapshot);
	return next_floor;
}

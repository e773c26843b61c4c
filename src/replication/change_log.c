/*
 * change_log.c
 *		Reading and trimming the log of changes, and how far each site has been sent it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xlog.h"
#include "compat.h"
#include "miscadmin.h"
#include "replication/change_log.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

typedef enum FeedColumn
{
	FEED_SITE,
	FEED_STATE,
	FEED_SENT,
	FEED_TIMELINE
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
	Feed		feed = {FEED_CURRENT, row ? progress_from_datum(row->values[FEED_SENT]) : progress_of(NULL)};

	if (row != NULL)
		feed.state = (FeedState) DatumGetChar(row->values[FEED_STATE]);
	if (row != NULL && !RecoveryInProgress() &&
		DatumGetUInt32(row->values[FEED_TIMELINE]) != GetWALInsertionTimeLine())
		feed.state = FEED_STALE;
	return feed;
}

void
feed_store(int site, const Feed *feed)
{
	Datum		values[] = {Int32GetDatum(site), CharGetDatum(feed->state), PointerGetDatum(feed->sent),
	UInt32GetDatum(GetWALInsertionTimeLine())};

	catalog_store(CATALOG_FEED, catalog_read_one(CATALOG_FEED, Int32GetDatum(site)), values, NULL);
}

/* It reads the layouts alone, and so waits for no table. */
static SiteSet
partners_in(const Layout *layout)
{
	SiteSet		sites = 0;
	ListCell   *cell;
	ListCell   *site;

	foreach(cell, layout->fragments)
	{
		Fragment   *fragment = lfirst(cell);
		bool		feeds_all = fragment->replication == REPLICATE_MERGE ||
			linitial_int(fragment->sites) == local_site();

		if (!(MODE_BIT(fragment->replication) & MODES_WITH_LOG) || !list_member_int(fragment->sites, local_site()))
			continue;
		foreach(site, fragment->sites)
			sites |= feeds_all || foreach_current_index(site) == 0 ? SITE_BIT(lfirst_int(site)) : 0;
	}
	return sites;
}

SiteSet
sites_to_feed(void)
{
	static uint64 known_generation = 0;
	static SiteSet known_sites;
	uint64		generation = catalog_generation;
	SiteSet		sites = 0;
	ListCell   *cell;

	if (known_generation == generation)
		return known_sites;
	foreach(cell, tables_with_modes(MODES_WITH_LOG))
	{
		Layout		layout;
		TransactionId xmin;

		if (layout_read(lfirst_oid(cell), &layout, &xmin))
			sites |= partners_in(&layout);
	}
	known_generation = generation;
	return known_sites = sites == 0 ? 0 : sites & other_sites();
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
	scan->relid = DatumGetObjectId(values[CHANGE_RELATION]);
	scan->kind = (ChangeKind) DatumGetChar(values[CHANGE_KIND]);
	scan->logged_at = DatumGetTimestampTz(values[CHANGE_LOGGED]);
	return true;
}

StringInfoData
log_scan_data(const LogScan *scan)
{
	return reading_bytea(scan->scan.row.values[CHANGE_DATA]);
}

/* With its header and its index entry. */
Size
log_scan_size(const LogScan *scan)
{
	return 72 + toast_datum_size(scan->scan.row.values[CHANGE_DATA]);
}

void
log_scan_end(LogScan *scan)
{
	if (scan->is_open)
		catalog_scan_end(&scan->scan);
	scan->is_open = false;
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

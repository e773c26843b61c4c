/*
 * upkeep.c
 *		The background jobs that rebuild stale replicas and refresh snapshots.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/halves.h"
#include "catalog/placement.h"
#include "miscadmin.h"
#include "replication/catch_up.h"
#include "replication/feed.h"
#include "replication/policy.h"
#include "storage/lmgr.h"
#include "transaction/launcher.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* After a rebuild that fails: the least pause in ms, and the least time to the next, in lengths of it. */
#define REBUILD_PAUSE 1000
#define REBUILD_SPACING 10

/* A worker's transactions may be long, and so allocate what they need by themselves. */
static void
begin_work(void)
{
	MemoryContextSwitchTo(TopTransactionContext);
	PushActiveSnapshot(GetTransactionSnapshot());
}

static void
commit_work(void)
{
	PopActiveSnapshot();
	worker_commit();
}

List *
lock_tables_with(int modes)
{
	List	   *relids = tables_with_modes(modes);
	ListCell   *cell;

	foreach(cell, relids)
	{
		LockRelationOid(lfirst_oid(cell), AccessShareLock);
		if (!table_is_global(lfirst_oid(cell)))
			relids = foreach_delete_current(relids, cell);
	}
	return relids;
}

/* This site may have asked the other for rows while the log was not kept, so its own replicas are compared too. */
static void
rebuild_site(int site)
{
	SiteSet		both = SITE_BIT(site) | SITE_BIT(local_site());
	List	   *comparisons = NIL;
	ListCell   *cell;

	foreach(cell, lock_tables_with(MODES_WITH_LOG))
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		comparisons = compare_homes(comparisons, table,
									homes_with_modes(table, MODE_BIT(REPLICATE_ASYNC), both, both), both);
		if (homes_with_modes(table, MODE_BIT(REPLICATE_MERGE), ANY_SITE, both) != NULL)
			send_versions(table->relid, local_site(), site);
	}
	(void) make_copies_equal(comparisons, false);
	if (SITE_IN(site, followed_sites()))
		halves_note(site, followed_sites() | SITE_BIT(local_site()), STAMP_UNKNOWN);
}

/* Returns the error, if there is one; it must not keep other sites from being rebuilt. */
static ErrorData *
try_to_rebuild(int site)
{
	ErrorData  *volatile error = NULL;

	PG_TRY();
	{
		begin_work();
		rebuild_site(site);
		commit_work();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(TopMemoryContext);
		error = CopyErrorData();
		HOLD_INTERRUPTS();
		EmitErrorReport();
		FlushErrorState();
		worker_roll_back();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	return error;
}

/* Unless its log has been dropped again meanwhile. */
static void
end_rebuild(int site, const Feed *before, TimestampTz began_at, char *error)
{
	TimestampTz now = GetCurrentTimestamp();
	Feed		feed;

	lock_feeds();
	feed = feed_read(site);
	if (feed.state != FEED_REBUILDING || feed.sent->first_unborn != before->sent->first_unborn)
		return;
	feed.state = error ? FEED_STALE : FEED_CURRENT;
	feed.error = error;
	feed.rebuild_at = error ? Max(TimestampTzPlusMilliseconds(now, REBUILD_PAUSE),
								  began_at + REBUILD_SPACING * (now - began_at)) : 0;
	feed_store(site, &feed);
	if (error == NULL)
		ereport(LOG, errmsg("the replicas at site \"%s\" have been rebuilt", site_name(site)));
}

/* The log has been kept since before the comparison, and the feed goes on from there. */
static bool
rebuild_replicas(void)
{
	bool		is_done = true;

	if (federation_get() == NULL)
		return true;
	foreach_site(site, sites_to_feed())
	{
		Feed		feed = feed_read(site);
		TimestampTz began_at = GetCurrentTimestamp();
		ErrorData  *error;

		if (feed.state != FEED_REBUILDING)
			continue;
		if (participants_reach(SITE_BIT(site)) == 0)
		{
			is_done = false;
			continue;
		}
		error = try_to_rebuild(site);
		if (error != NULL && error_may_pass(error))
			is_done = false;
		else
			end_rebuild(site, &feed, began_at, error ? error->message : NULL);
		wake_feeds_at_end();
		worker_commit();
	}
	return is_done;
}

/* DT_NOEND unless this site has a replica of it to refresh from time to time. */
static TimestampTz
next_refresh(Oid relid)
{
	Policy		policy = policy_read(relid);
	CatalogRow *last = catalog_read_one(CATALOG_REFRESH, ObjectIdGetDatum(relid));
	GlobalTable *table = table_require(relid);

	if (policy.refresh_ms == 0 ||
		!bms_overlap(table->lagging_homes, homes_with_modes(table, MODE_BIT(REPLICATE_SNAPSHOT), ANY_SITE, 0)))
		return DT_NOEND;
	return last ? TimestampTzPlusMilliseconds(DatumGetTimestampTz(last->values[1]), policy.refresh_ms) : 0;
}

/* Column groups are refreshed together, as readers join them. */
static List *
refreshed_with(Oid relid)
{
	return storing_family(list_make1_oid(table_with_policy(relid)), MODE_BIT(REPLICATE_SNAPSHOT));
}

static bool
reaches_primaries(List *relids)
{
	SiteSet		primaries = 0;
	ListCell   *cell;

	foreach(cell, relids)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		primaries |= primaries_of(table, homes_with_modes(table, MODE_BIT(REPLICATE_SNAPSHOT), ANY_SITE,
														  SITE_BIT(local_site())));
	}
	primaries &= other_sites();
	return participants_reach(primaries) == primaries;
}

/* Each replica sees to itself, and so needs no other to be up. */
static bool
refresh_due_tables(void)
{
	bool		is_done = true;
	ListCell   *cell;

	if (federation_get() == NULL)
		return true;
	await_policies();
	foreach(cell, tables_with_modes(MODE_BIT(REPLICATE_SNAPSHOT)))
	{
		Oid			relid = lfirst_oid(cell);
		TimestampTz due;

		begin_work();
		LockRelationOid(relid, AccessShareLock);
		due = table_is_global(relid) ? next_refresh(relid) : DT_NOEND;
		if (due <= GetCurrentTimestamp() && reaches_primaries(refreshed_with(relid)))
		{
			refresh_copies(refreshed_with(relid), SITE_BIT(local_site()));
			CommandCounterIncrement();
			due = Max(next_refresh(relid), GetCurrentTimestamp() + 1);
		}
		else if (due <= GetCurrentTimestamp())
		{
			is_done = false;
			due = DT_NOEND;
		}
		if (due != DT_NOEND)
			(void) launcher_request(MyDatabaseId, JOB_REFRESH, due);
		commit_work();
	}
	return is_done;
}

void
upkeep_init(void)
{
	launcher_define(JOB_REBUILD, rebuild_replicas);
	launcher_define(JOB_REFRESH, refresh_due_tables);
}

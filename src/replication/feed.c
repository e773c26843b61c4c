/*
 * feed.c
 *		Sending the log of changes to the copies that follow this site's.
 *
 * A worker goes in rounds, for as long as transactions keep logging changes.  In each
 * it takes one snapshot, and sends each site what has committed since its last.  A
 * round awaits no answer; a site that is still at its last batch is left out of it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/halves.h"
#include "catalog/pg_control.h"
#include "catalog/placement.h"
#include "compat.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "replication/feed.h"
#include "storage/lmgr.h"
#include "transaction/clock.h"
#include "transaction/fault.h"
#include "transaction/fence.h"
#include "transaction/launcher.h"
#include "transaction/pending.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* In ms: between rounds, so that a batch holds many transactions; and after the last one. */
#define ROUND_INTERVAL 20
#define LINGER_TIME 1000
#define TIDY_INTERVAL 1000

/* An error that comes so often in a row is taken to stay. */
#define MAX_REFUSALS 3

typedef struct Round
{
	Snapshot	snapshot;
	BatchEnd	end;			/* as far as it is the same for all sites */
	Stamp		read_at;
	List	   *relids;			/* that the log names */
	int			depth;			/* the greatest of theirs */
} Round;

/* The lanes that have been sent the same, and so share one pass over the log. */
typedef struct Convoy
{
	SiteSet		sites;
	const Progress *since;
	SiteSet		other_writers;
	BatchPart  *parts[MAX_SITES];
	List	   *relids;
	List	   *packers;		/* for each of those */
} Convoy;

int			ddb_max_backlog = 1024 * 1024;

static Lane *lanes[MAX_SITES];
static SiteSet lane_sites = 0;

static void
update_lanes(void)
{
	SiteSet		wanted = sites_to_feed();

	foreach_site(site, lane_sites & ~wanted)
		lane_end(lanes[site]);
	foreach_site(site, wanted & ~lane_sites)
		lanes[site] = lane_begin(site);
	lane_sites = wanted;
	InvalidateCatalogSnapshot();
	foreach_site(site, lane_sites)
	{
		lanes[site]->feed = feed_read(site);
		lanes[site]->heard = intake_progress(site);
	}
}

/* Ask for the halves that this site awaits, and settle those that no batch will.  False if there are none. */
static bool
pursue_halves(void)
{
	SiteSet		awaited = halves_awaited() & ~stale_sources();

	foreach_site(site, lane_sites)
		lanes[site]->is_awaited = SITE_IN(site, awaited & followed_sites());
	foreach_site(site, awaited & ~followed_sites())
	{
		Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());

		halves_settle(site, site == local_site() ? pending_floor() : PG_UINT64_MAX, NULL, snapshot, clock_read());
		UnregisterSnapshot(snapshot);
	}
	return awaited != 0;
}

/* "error" is NULL if the site is only too far behind. */
static void
give_up_on(Lane *lane, char *error)
{
	lock_feeds();
	lane->feed = feed_read(lane->site);
	lane->feed.state = FEED_STALE;
	lane->feed.is_interrupted = false;
	lane->feed.sent_at = GetCurrentTimestamp();
	lane->feed.error = error ? error : lane->feed.error;
	feed_store(lane->site, &lane->feed);
	lane->refusals = 0;
	lane_hang_up(lane);
	ereport(WARNING,
			errmsg("the replicas at site \"%s\" are stale", site_name(lane->site)),
			error ? errdetail("It cannot take its changes: %s", error) :
			errdetail("The changes that it has not taken exceed ddb.max_backlog."),
			errhint("They will be rebuilt when it can take them."));
}

/* A site that answers is not blamed for the size of any one transaction. */
static void
limit_backlog(Lane *lane, const Progress *since)
{
	if (log_exceeds(since, (uint64) ddb_max_backlog * 1024, !lane->is_away))
		give_up_on(lane, NULL);
}

static void
advance_lanes(void)
{
	foreach_site(site, lane_sites)
		lane_advance(lanes[site]);
}

static bool
any_lane(bool (*test) (const Lane *))
{
	foreach_site(site, lane_sites)
	{
		if (test(lanes[site]))
			return true;
	}
	return false;
}

/* It has been at a batch for long, which is all packed. */
static bool
is_slow(const Lane *lane)
{
	return lane->end != NULL && TimestampDifferenceExceeds(lane->began_at, GetCurrentTimestamp(), TIDY_INTERVAL);
}

static bool
is_spooling(const Lane *lane)
{
	return lane->nspooled > 0;
}

/* A spool is worth its disk only if that lets another site go on. */
static bool
must_wait_for(SiteSet convoy)
{
	SiteSet		spooling = 0;
	SiteSet		working = 0;

	foreach_site(site, lane_sites)
	{
		const Lane *lane = lanes[site];

		if (SITE_IN(site, convoy) && lane->spooled_bytes > (uint64) ddb_max_backlog * 1024)
			return true;
		spooling |= SITE_IN(site, convoy) && is_spooling(lane) ? SITE_BIT(site) : 0;
		working |= lane->is_greeted ? SITE_BIT(site) : 0;
	}
	return spooling != 0 && spooling == working;
}

/* Between two parts.  The log grows meanwhile, and cannot be trimmed. */
static void
pace_convoy(SiteSet convoy, const Round *round)
{
	static TimestampTz looked_at = 0;

	for (bool waits = any_lane(is_spooling); waits; waits = must_wait_for(convoy))
	{
		TimestampTz now = GetCurrentTimestamp();

		wait_for_replies_until(TimestampTzPlusMilliseconds(now, must_wait_for(convoy) ? ROUND_INTERVAL : 1));
		CHECK_FOR_INTERRUPTS();
		advance_lanes();
		if (!TimestampDifferenceExceeds(looked_at, now, TIDY_INTERVAL))
			continue;
		looked_at = now;
		foreach_site(site, convoy)
		{
			if (is_spooling(lanes[site]))
				limit_backlog(lanes[site], round->end.progress);
		}
	}
}

static bool
progresses_are_equal(const Progress *a, const Progress *b)
{
	return VARSIZE(a) == VARSIZE(b) && memcmp(a, b, VARSIZE(a)) == 0;
}

/* Those of "sites" that stand where the first of them does. */
static SiteSet
first_convoy(SiteSet sites)
{
	const Progress *since = lanes[site_set_next(sites, 0)]->feed.sent;

	foreach_site(site, sites)
	{
		if (!progresses_are_equal(lanes[site]->feed.sent, since))
			sites &= ~SITE_BIT(site);
	}
	return sites;
}

static List *
add_logged_tables(List *relids, SiteSet sites, Snapshot snapshot)
{
	for (; sites != 0; sites &= ~first_convoy(sites))
	{
		LogScan		scan;

		log_scan_begin(&scan, lanes[site_set_next(sites, 0)]->feed.sent, snapshot);
		while (log_scan_next(&scan))
		{
			if (scan.kind != OTHER_WRITERS)
				relids = list_append_unique_oid(relids, scan.relid);
		}
	}
	return relids;
}

/* The lock keeps out whatever rewrites the table or makes its copies equal.  False if one is at work. */
static bool
lock_table(Round *round, Oid relid)
{
	GlobalTable *table;

	if (!ConditionalLockRelationOid(relid, RowExclusiveLock))
		return false;
	table = table_get(relid);
	round->depth = Max(round->depth, table ? table_depth(table) : 0);
	return true;
}

/* The snapshot must be later than the locks, and only the log can tell which those are. */
static bool
begin_round(Round *round, SiteSet sites)
{
	static List *last_relids = NIL;
	int			locked = 0;

	round->relids = list_copy(last_relids);
	list_free(last_relids);
	last_relids = NIL;
	do
	{
		for (; locked < list_length(round->relids); locked++)
		{
			if (!lock_table(round, list_nth_oid(round->relids, locked)))
				return false;
		}
		UnregisterSnapshot(round->snapshot);
		round->read_at = clock_tick();
		round->end.through = pending_floor();
		round->snapshot = RegisterSnapshot(GetLatestSnapshot());
		round->relids = add_logged_tables(round->relids, sites, round->snapshot);
	} while (locked < list_length(round->relids));
	round->end.progress = progress_of(round->snapshot);
	round->end.latest = clock_read();
	round->end.currency.since = federation_require()->residence.era;
	round->end.currency.as_of = GetCurrentTimestamp();

	if (list_length(round->relids) == 1)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		last_relids = list_copy(round->relids);
		MemoryContextSwitchTo(caller);
	}
	return true;
}

/* A commit may be visible before it is durable, and a replica must not keep what a crash undoes. */
static void
flush_commits(void)
{
	char		nothing = 0;

	XLogBeginInsert();
	XLogRegisterData(&nothing, sizeof(nothing));
	XLogFlush(XLogInsert(RM_XLOG_ID, XLOG_NOOP));
}

static void
send_parts(Convoy *convoy, const Round *round, bool are_last)
{
	BatchEnd	end = round->end;
	ListCell   *cell;

	end.other_writers = convoy->other_writers;
	foreach_site(site, convoy->sites)
	{
		if (!are_last && convoy->parts[site]->bytes.len == 0)
			continue;
		end.heard = lanes[site]->heard;
		lane_send(lanes[site], &convoy->parts[site]->bytes, are_last ? &end : NULL);
		part_reset(convoy->parts[site]);
	}
	foreach(cell, convoy->packers)
		packer_forget_keys(lfirst(cell));
}

/* NULL if its rows are not for this pass, or for nobody any more. */
static Packer *
packer_for(Convoy *convoy, const Round *round, Oid relid, int depth)
{
	GlobalTable *table = table_get(relid);
	ListCell   *cell;

	if (table == NULL || !(table->modes & MODES_WITH_LOG) || table_depth(table) != depth)
		return NULL;
	foreach(cell, convoy->relids)
	{
		if (lfirst_oid(cell) == relid)
			return list_nth(convoy->packers, foreach_current_index(cell));
	}
	convoy->relids = lappend_oid(convoy->relids, relid);
	convoy->packers = lappend(convoy->packers, packer_begin(relid, round->snapshot));
	return llast(convoy->packers);
}

static void
pack_log(Convoy *convoy, const Round *round, int depth)
{
	Size		unsent = 0;
	LogScan		scan;

	log_scan_begin(&scan, convoy->since, round->snapshot);
	while (log_scan_next(&scan))
	{
		Packer	   *packer = packer_for(convoy, round, scan.relid, depth);
		StringInfoData data;
		bool		is_full;

		if (scan.kind == OTHER_WRITERS)
			convoy->other_writers |= log_scan_sites(&scan);
		if (packer == NULL)
			continue;
		data = log_scan_data(&scan);
		pack_change(packer, scan.kind, &data, convoy->sites, convoy->parts);
		pfree(data.data - VARHDRSZ);
		is_full = (unsent += data.len) >= PART_SIZE;
		foreach_site(site, convoy->sites)
			is_full |= convoy->parts[site]->bytes.len >= PART_SIZE;
		if (is_full)
		{
			send_parts(convoy, round, false);
			pace_convoy(convoy->sites, round);
			unsent = 0;
		}
	}
}

/* Parents go first, as they tell the homes of the rows that follow them. */
static void
send_batch(const Round *round, SiteSet sites)
{
	Convoy		convoy = {sites, lanes[site_set_next(sites, 0)]->feed.sent};
	ListCell   *cell;

	foreach_site(site, sites)
	{
		part_init(convoy.parts[site] = palloc(sizeof(BatchPart)));
		lane_begin_batch(lanes[site], round->read_at);
	}
	for (int depth = 0; depth <= round->depth; depth++)
		pack_log(&convoy, round, depth);
	send_parts(&convoy, round, true);
	foreach(cell, convoy.packers)
		packer_end(lfirst(cell));
}

/* Only a rebuild writes a feed besides, and it leaves current ones alone. */
static void
finish_batch(Lane *lane)
{
	fault_point("batch_confirmed");
	lane->feed.sent = progress_from_datum(PointerGetDatum(lane->end->progress));
	lane->feed.sent_at = lane->end->currency.as_of;
	if (lane->feed.state == FEED_CURRENT)
		feed_store(lane->site, &lane->feed);
	lane_finish(lane);
}

static void
finish_batches(void)
{
	foreach_site(site, lane_sites)
	{
		if (lane_has_delivered(lanes[site]))
			finish_batch(lanes[site]);
		else if (lanes[site]->refusals >= MAX_REFUSALS)
			give_up_on(lanes[site], lanes[site]->refusal);
	}
}

static void
run_round(SiteSet sites)
{
	Round		round = {0};

	if (begin_round(&round, sites))
	{
		flush_commits();
		for (SiteSet left = sites; left != 0; left &= ~first_convoy(left))
			send_batch(&round, first_convoy(left));
	}
	UnregisterSnapshot(round.snapshot);
}

/* It has been told that it is stale, so its replicas are not read while they are compared. */
static void
begin_rebuild(Lane *lane)
{
	lock_feeds();
	lane->feed.state = FEED_REBUILDING;
	lane->feed.sent = progress_of(GetLatestSnapshot());
	lane->feed.sent_at = GetCurrentTimestamp();
	feed_store(lane->site, &lane->feed);
}

/* The table that a site failed on may be gone, or its last replica. */
static void
forget_error(int site)
{
	Feed		feed = feed_read(site);

	if (feed.error == NULL)
		return;
	lock_feeds();
	feed = feed_read(site);
	feed.error = NULL;
	feed_store(site, &feed);
}

static void
tidy_log(void)
{
	static uint64 floor = 0;
	List	   *progresses = NIL;

	foreach_site(site, lane_sites)
	{
		Lane	   *lane = lanes[site];

		if (is_slow(lane))
			limit_backlog(lane, lane->end->progress);
		else if (lane->feed.state == FEED_CURRENT ? lane->failures > 0 : feed_keeps_log(&lane->feed))
			limit_backlog(lane, lane->feed.sent);
		if (feed_keeps_log(&lane->feed))
			progresses = lappend(progresses, lane->feed.sent);
	}
	foreach_site(site, other_sites() & ~lane_sites)
		forget_error(site);
	floor = log_trim(lane_sites, progresses, floor);
}

/* A site that stays away would leave them to grow without end. */
static void
tidy_halves(void)
{
	Snapshot	snapshot;

	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	halves_condense(snapshot, clock_read());
	UnregisterSnapshot(snapshot);
}

static void
feed_once(bool has_news)
{
	SiteSet		ready = 0;

	foreach_site(site, lane_sites)
	{
		Lane	   *lane = lanes[site];

		lane->is_owed |= has_news || lane->is_awaited || lane->feed.state != FEED_CURRENT;
		if (!lane->is_owed || lane_has_batch(lane) || !lane_is_ready(lane))
			continue;
		if (lane->feed.state == FEED_STALE && lane->feed.rebuild_at <= GetCurrentTimestamp())
			begin_rebuild(lane);
		if (lane->feed.state == FEED_REBUILDING)
			(void) launcher_request(MyDatabaseId, JOB_REBUILD,
									TimestampTzPlusMilliseconds(GetCurrentTimestamp(), 5 * ROUND_INTERVAL));
		else if (lane->feed.state == FEED_CURRENT)
			ready |= SITE_BIT(site);
	}
	if (ready != 0)
		run_round(ready);
}

static bool
is_connecting(const Lane *lane)
{
	return lane->connection != NULL && !lane->is_greeted && lane->failures == 0;
}

static bool
is_owed(const Lane *lane)
{
	return lane->is_owed;
}

/* Or until a batch has committed. */
static void
wait_until(TimestampTz moment)
{
	do
	{
		wait_for_replies_until(moment);
		CHECK_FOR_INTERRUPTS();
		advance_lanes();
	} while (!any_lane(lane_has_delivered) && GetCurrentTimestamp() < moment);
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/* While a site is away and nothing is new, short-lived workers take turns to try it. */
static bool
run_feeds(void)
{
	TimestampTz busy_at = GetCurrentTimestamp();
	TimestampTz tidied_at = busy_at;
	TimestampTz next_round = busy_at;
	bool		awaits_halves = true;
	bool		is_last = false;

	if (federation_get() == NULL)
		return true;
	SetConfigOption("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);

	/*
	 * A site that refuses a lane may have told of a fence; see
	 * fence_note_refusal.
	 */
	while (!is_last && !site_is_fenced())
	{
		TimestampTz now = GetCurrentTimestamp();
		bool		is_leaving = TimestampDifferenceExceeds(busy_at, now, LINGER_TIME) || worker_must_give_way();

		MemoryContextSwitchTo(TopTransactionContext);
		update_lanes();
		finish_batches();
		if (now >= next_round && (!is_leaving || any_lane(is_slow)))
		{
			bool		has_news = worker_has_news();

			awaits_halves = pursue_halves();
			feed_once(has_news);
			busy_at = has_news || any_lane(is_connecting) ? now : busy_at;
		}
		next_round = now >= next_round ? TimestampTzPlusMilliseconds(now, ROUND_INTERVAL) : next_round;
		is_last = is_leaving && !any_lane(lane_has_batch);
		if (is_last || TimestampDifferenceExceeds(tidied_at, now, TIDY_INTERVAL))
		{
			tidy_log();
			tidy_halves();
			tidied_at = now;
		}
		worker_commit();
		wait_until(is_last ? now : next_round);
	}
	return !awaits_halves && !any_lane(is_owed);
}

void
feed_init(void)
{
	launcher_define(JOB_FEED, run_feeds);
}

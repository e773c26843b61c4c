/*
 * restored.c
 *		Bringing the copies of a site that rejoins in line with those of the others.
 *
 * Its copies may be of any age, so it takes the others' wherever theirs are current.  A
 * primary takes the rows of a replica that has got further than the backup.  Its log
 * tells what even that replica lacks, which is sent there first.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/placement.h"
#include "catalog/store.h"
#include "replication/batch.h"
#include "replication/catch_up.h"
#include "replication/change_log.h"
#include "replication/headway.h"
#include "replication/late_writes.h"
#include "replication/parity.h"
#include "replication/restored.h"
#include "storage/lmgr.h"
#include "transaction/ballot.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Those of the working sites, for this one as their primary. */
typedef struct Followers
{
	Headway		headways[MAX_SITES];
	SiteSet		ahead;			/* of the backup */
} Followers;

/* This site may have forgotten a change of members, and must not vote as if it had not. */
static void
learn_members(SiteSet voters, SiteSet working)
{
	Ballot		ballot;

	ballot_begin(&ballot, QUESTION_MEMBERS, voters);
	ballot.shunned = ~working;
	(void) ballot_survey(&ballot, voters);
	if ((voters & working & ~ballot.heard) != 0)
		ereport(ERROR,
				errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not ask site \"%s\" which copies are current",
					   site_name(site_set_next(voters & working & ~ballot.heard, 0))));
	(void) site_sql(local_site(), AS_SUPERUSER, SQL_WRITES, ballot_sql(&ballot, NULL));
	CommandCounterIncrement();
}

/* Each then has every write that any of them knows. */
static void
exchange_versions(const GlobalTable *table, SiteSet working)
{
	SiteSet		partners = 0;

	for (const Home *home = table->homes; home < table->homes + table->nhomes; home++)
	{
		if (home->replication == REPLICATE_MERGE && SITE_IN(local_site(), home->holders))
			partners |= home->holders & working;
	}
	foreach_site(site, partners)
		send_versions(table->relid, site, local_site());
	foreach_site(site, partners)
		send_versions(table->relid, local_site(), site);
}

/* If the backup has no log for a site, only a later batch shows that it has been rebuilt. */
static Followers *
survey_followers(SiteSet working)
{
	Followers  *followers = palloc0(sizeof(Followers));

	foreach_site(site, working)
	{
		Headway		headway = headway_at(site, local_site());
		Feed		feed = feed_read(site);

		followers->headways[site] = headway;
		if (headway.currency.as_of > feed.sent_at &&
			(feed.state == FEED_CURRENT || feed.is_interrupted || headway.applied->first_unborn != 0))
			followers->ahead |= SITE_BIT(site);
	}
	return followers;
}

/* Has one of "sites" a later note than this site has, of the copy at "site"?  This one then takes it. */
static bool
adopt_parity(Oid relid, ParityKind kind, int site, SiteSet sites)
{
	Stamp		theirs = 0;

	foreach_site(asked, sites)
	{
		Stamp		stamp = parity_known_to(asked, relid, kind, site);

		theirs = Max(theirs, stamp);
	}
	if (theirs == 0 || theirs <= parity_known_to(local_site(), relid, kind, site))
		return false;
	parity_store(relid, kind, SITE_BIT(site), theirs);
	return true;
}

/* Of a table with snapshot replicas, ranks[site] is 0 unless that site's is newer than the backup. */
static void
rank_refreshes(const RestoredTable *restored, SiteSet working, uint64 *ranks)
{
	Oid			relid = restored->table->relid;

	foreach_site(site, restored->table->holders & working)
	{
		if (adopt_parity(relid, PARITY_REFRESHED, site, SITE_BIT(site)) || restored->has_moved)
			ranks[site] = 1 + parity_known_to(site, relid, PARITY_REFRESHED, site);
	}
}

/* The same for async ones. */
static void
rank_followers(const RestoredTable *restored, SiteSet working, const Followers *followers, uint64 *ranks)
{
	foreach_site(site, restored->is_settled ? working : followers->ahead)
		ranks[site] = 1 + followers->headways[site].currency.as_of;
}

static int
best_ranked(SiteSet sites, const uint64 *ranks)
{
	int			best = NO_SITE;

	foreach_site(site, sites)
		best = ranks[site] > (best == NO_SITE ? 0 : ranks[best]) ? site : best;
	return best;
}

/* Under a layout that is newer than the backup, even a copy that lags is better than this one. */
static int
source_of_home(const RestoredTable *restored, const Home *home, SiteSet working, const uint64 *ranks)
{
	SiteSet		holders = home->holders & working;

	if (home->replication == REPLICATE_MAJORITY)
		return !SITE_IN(local_site(), home->holders) ? NO_SITE :
			site_set_next(holders & register_read(QUESTION_MEMBERS, home->holders).chosen, 0);
	if (!(MODE_BIT(home->replication) & MODES_THAT_LAG))
		return site_set_next(holders, 0);
	if (home->first == local_site())
		return best_ranked(holders, ranks);
	if (SITE_IN(home->first, working))
		return home->first;
	return restored->has_moved ? site_set_next(holders, 0) : NO_SITE;
}

static void
send_unsent_changes(const RestoredTable *restored, int site, const Headway *headway)
{
	const GlobalTable *table = restored->table;
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb unsent", ALLOCSET_DEFAULT_SIZES);
	Packer	   *packer = packer_begin(table->relid, snapshot);
	BatchPart	part;
	BatchPart  *parts[MAX_SITES];
	bool		has_more = true;
	LogScan		scan;

	part_init(parts[site] = &part);
	log_scan_begin(&scan, feed_read(site).sent, snapshot);
	while (has_more)
	{
		MemoryContext caller;

		has_more = log_scan_next(&scan);
		caller = MemoryContextSwitchTo(context);

		/*
		 * What ddb.rejoin has been told to do to the older rows is no news. A
		 * settled table has only late writes.
		 */
		if (has_more && scan.relid == table->relid && scan.kind == CHANGED_KEYS &&
			(restored->is_settled || (!log_scan_is_own(&scan) && !headway_includes(headway, scan.xid, scan.logged_at))))
		{
			StringInfoData keys = log_scan_data(&scan);

			pack_change(packer, CHANGED_KEYS, &keys, SITE_BIT(site), parts);
		}
		if (part.bytes.len >= (has_more ? PART_SIZE : 1))
		{
			send_part_now(table->relid, local_site(), site, part.bytes.data, part.bytes.len);
			part_reset(&part);
			packer_forget_keys(packer);
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	packer_end(packer);
	UnregisterSnapshot(snapshot);
}

/* If the copies have been made equal since the backup, its versions would pass for later than all since. */
static RestoredTable *
prepare_table(GlobalTable *table, SiteSet working, bool has_moved, const Followers *followers, List *late)
{
	RestoredTable *restored = palloc(offsetof(RestoredTable, sources) + table->nhomes * sizeof(int));
	uint64		ranks[REPLICATE_COUNT][MAX_SITES] = {0};
	SiteSet		leading = 0;

	restored->table = table;
	restored->has_moved = restored->is_settled = has_moved;
	if (table->modes & MODES_WITH_LOG)
		restored->is_settled |= adopt_parity(table->relid, PARITY_SETTLED, local_site(), table->holders & working);
	if (restored->is_settled)
	{
		forget_own_changes(table->relid);
		renew_late_writes(late, table, has_moved);
	}
	exchange_versions(table, working);

	if (table->modes & MODE_BIT(REPLICATE_SNAPSHOT))
		rank_refreshes(restored, working, ranks[REPLICATE_SNAPSHOT]);
	rank_followers(restored, working, followers, ranks[REPLICATE_ASYNC]);
	for (int i = 0; i < table->nhomes; i++)
	{
		const Home *home = &table->homes[i];

		restored->sources[i] = source_of_home(restored, home, working, ranks[home->replication]);
		if (home->replication == REPLICATE_ASYNC && home->first == local_site() && restored->sources[i] != NO_SITE)
			leading |= SITE_BIT(restored->sources[i]);
	}
	foreach_site(site, leading)
		send_unsent_changes(restored, site, &followers->headways[site]);
	return restored;
}

List *
lock_storing_tables(void)
{
	List	   *tables = NIL;
	ListCell   *cell;

	foreach(cell, global_table_oids())
	{
		GlobalTable *table;

		LockRelationOid(lfirst_oid(cell), AccessShareLock);
		table = table_require(lfirst_oid(cell));
		if (!table->is_partitioned && table->groups == NIL)
			tables = lappend(tables, table);
	}
	return tables;
}

static int
parents_first(const ListCell *a, const ListCell *b)
{
	return table_depth(lfirst(a)) - table_depth(lfirst(b));
}

List *
choose_sources(SiteSet working, List *moved, List *late)
{
	List	   *tables = lock_storing_tables();
	Followers  *followers;
	ListCell   *cell;

	foreach(cell, all_voters())
	{
		if (SITE_IN(local_site(), *(SiteSet *) lfirst(cell)))
			learn_members(*(SiteSet *) lfirst(cell), working);
	}

	/* A database that was not fenced may have writers. */
	foreach(cell, tables)
		LockRelationOid(((GlobalTable *) lfirst(cell))->relid, ExclusiveLock);
	followers = survey_followers(working);
	list_sort(tables, parents_first);
	foreach(cell, tables)
	{
		GlobalTable *table = lfirst(cell);

		lfirst(cell) = prepare_table(table, working, list_member_oid(moved, table->relid), followers, late);
	}
	return tables;
}

/* A snapshot replica is right as of its refresh, and so stays. */
static List *
add_inward(List *comparisons, const RestoredTable *restored)
{
	const GlobalTable *table = restored->table;

	for (int i = -1; (i = bms_next_member(table->stored_homes, i)) >= 0;)
	{
		const Home *home = &table->homes[i];

		if (restored->sources[i] != NO_SITE &&
			(home->replication != REPLICATE_SNAPSHOT || home->first == local_site() || restored->has_moved))
			comparisons = compare_home(comparisons, table->relid, i, restored->sources[i], local_site());
	}
	return comparisons;
}

static List *
add_outward(List *comparisons, const RestoredTable *restored, SiteSet working)
{
	const GlobalTable *table = restored->table;

	for (int i = 0; i < table->nhomes; i++)
	{
		const Home *home = &table->homes[i];

		foreach_site(site, home->replication == REPLICATE_ASYNC && home->first == local_site() ?
					 home->holders & working : 0)
		{
			if (site != restored->sources[i])
				comparisons = compare_home(comparisons, table->relid, i, local_site(), site);
		}
	}
	return comparisons;
}

/* Its transaction ids may be given out again, or be another server's.  No comparison brings conflicts. */
static void
drop_old_log(void)
{
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	LogScan		scan;

	log_scan_begin(&scan, progress_of(NULL), snapshot);
	while (log_scan_next(&scan))
	{
		if (log_scan_is_own(&scan))
			continue;
		if (scan.kind == NEW_CONFLICT)
		{
			StringInfoData conflict = log_scan_data(&scan);

			log_change(scan.relid, NEW_CONFLICT, conflict.data, conflict.len);
		}
		catalog_scan_delete(&scan.scan);
	}
	UnregisterSnapshot(snapshot);
}

/* A site that has yet to rejoin is rebuilt, and may need to know how far the replicas here had followed it. */
static void
restart_feeds(SiteSet working, const TimestampTz *compared_at)
{
	TimestampTz now = GetCurrentTimestamp();

	drop_old_log();
	foreach_site(site, working)
	{
		headway_restart(site, local_site(), now);
		headway_restart(local_site(), site, compared_at[site]);
	}
	lock_feeds();
	foreach_site(site, other_sites())
	{
		Feed		feed = {SITE_IN(site, sites_to_feed() & ~working) ? FEED_STALE : FEED_CURRENT,
		.sent = progress_of(NULL),.sent_at = now};

		feed_store(site, &feed);
	}
	catalog_changed();
}

void
restore_copies(List *tables, SiteSet working)
{
	TimestampTz compared_at[MAX_SITES] = {0};
	List	   *inward = NIL;
	List	   *outward = NIL;
	ListCell   *cell;

	foreach_site(site, working)
		compared_at[site] = time_of_day_at(site);
	foreach(cell, tables)
	{
		inward = add_inward(inward, lfirst(cell));
		outward = add_outward(outward, lfirst(cell), working);
	}
	(void) make_copies_equal(inward, false);
	(void) make_copies_equal(outward, false);
	restart_feeds(working, compared_at);
}

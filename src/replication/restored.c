/*
 * restored.c
 *		Bringing the copies of a site that rejoins in line with those of the others.
 *
 * Its copies may be of any age, so it takes the others' wherever theirs are current.
 * Lagging ones are not: they follow their primary, even back in time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/store.h"
#include "replication/catch_up.h"
#include "replication/change_log.h"
#include "replication/restored.h"
#include "storage/lmgr.h"
#include "transaction/ballot.h"
#include "transaction/site_sql.h"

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

/* A snapshot replica is right as of its refresh, and so stays. */
static SiteSet
current_holders(const Home *home)
{
	switch (home->replication)
	{
		case REPLICATE_SNAPSHOT:
			return 0;
		case REPLICATE_ASYNC:
			return SITE_BIT(home->first);
		case REPLICATE_MAJORITY:
			return register_read(QUESTION_MEMBERS, home->holders).chosen;
		default:
			return home->holders;
	}
}

static List *
add_comparisons(List *comparisons, const GlobalTable *table, SiteSet working)
{
	int			here = local_site();

	for (int i = -1; (i = bms_next_member(table->stored_homes, i)) >= 0;)
	{
		const Home *home = &table->homes[i];
		SiteSet		sources = current_holders(home) & working;

		if (sources != 0)
			comparisons = compare_home(comparisons, table->relid, i, site_set_next(sources, 0), here);
		if (home->replication != REPLICATE_ASYNC || home->first != here)
			continue;
		foreach_site(site, home->holders & working)
			comparisons = compare_home(comparisons, table->relid, i, here, site);
	}
	return comparisons;
}

/* Under a layout that is newer than the backup, even a copy that lags is better than this one. */
static void
fill_moved_tables(List *moved, SiteSet working)
{
	List	   *comparisons = NIL;
	ListCell   *cell;

	foreach(cell, moved)
	{
		const GlobalTable *table = table_require(lfirst_oid(cell));

		for (int i = -1; (i = bms_next_member(table->stored_homes, i)) >= 0;)
		{
			const Home *home = &table->homes[i];
			int			source = SITE_IN(home->first, working) ? home->first : site_set_next(home->holders & working, 0);

			if ((MODE_BIT(home->replication) & MODES_THAT_LAG) && source != NO_SITE)
				comparisons = compare_home(comparisons, table->relid, i, source, local_site());
		}
	}
	(void) make_copies_equal(comparisons, false);
}

/* Transaction ids from before the restore may be given out again. */
static void
restart_feeds(SiteSet working)
{
	catalog_delete(CATALOG_INTAKE, catalog_read_all(CATALOG_INTAKE));
	site_sql_all(working, AS_SUPERUSER, SQL_WRITES,
				 psprintf("DELETE FROM ddb.intake_catalog WHERE source = %d", local_site()));
	lock_feeds();
	foreach_site(site, sites_to_feed())
	{
		Feed		feed = {SITE_IN(site, working) ? FEED_CURRENT : FEED_STALE, progress_of(NULL)};

		feed_store(site, &feed);
	}
	catalog_changed();
}

void
restore_copies(SiteSet working, List *moved)
{
	List	   *comparisons = NIL;
	ListCell   *cell;

	foreach(cell, all_voters())
	{
		if (SITE_IN(local_site(), *(SiteSet *) lfirst(cell)))
			learn_members(*(SiteSet *) lfirst(cell), working);
	}
	fill_moved_tables(moved, working);
	foreach(cell, global_table_oids())
	{
		GlobalTable *table;

		LockRelationOid(lfirst_oid(cell), AccessShareLock);
		table = table_require(lfirst_oid(cell));
		if (table->is_partitioned || table->groups != NIL || (table->holders & working) == 0)
			continue;

		/* A database that was not fenced may have writers. */
		LockRelationOid(table->relid, ExclusiveLock);
		exchange_versions(table, working);
		comparisons = add_comparisons(comparisons, table, working);
	}
	(void) make_copies_equal(comparisons, false);
	restart_feeds(working);
}

/*
 * site_removal.c
 *		Taking sites out of the federation, whether they work or are lost.
 */
#include "postgres.h"

#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "commands/layout.h"
#include "commands/local_sql.h"
#include "commands/locking.h"
#include "commands/orphans.h"
#include "commands/sequences.h"
#include "commands/sites.h"
#include "commands/succession.h"
#include "libpq/pqformat.h"
#include "storage/lmgr.h"
#include "transaction/fence.h"
#include "transaction/greeting.h"
#include "transaction/site_sql.h"

PG_FUNCTION_INFO_V1(ddb_remove_site);
PG_FUNCTION_INFO_V1(ddb_remove_lost_sites);

static Departure
departure_of(SiteSet sites, bool is_loss)
{
	Departure	departure = {sites, is_loss};

	foreach_site(site, sites)
		departure.names[site] = pstrdup(site_name(site));
	return departure;
}

/* What it holds of global tables is only a part, and would pass for the whole. */
static char *
sql_to_drop(List *relids)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, relids)
		names = lappend(names, qualified_relation_name(lfirst_oid(cell)));
	return psprintf("DROP TABLE %s CASCADE", join_strings(names, ", "));
}

/* Checked before any lock is sought, which such a transaction might hold. */
static void
check_settled(int leaving, SiteSet staying)
{
	foreach_site(site, staying)
	{
		Request    *request = request_new(site, REQUEST_CHECK_SETTLED, INVOLVE_READ);

		request->role = AS_SUPERUSER;
		pq_sendbyte(&request->body, leaving);
		request_send(request);
		(void) request_reply(request);
	}
}

static void
remove_last_site(void)
{
	Departure	departure = departure_of(SITE_BIT(local_site()), false);

	if (other_sites() != 0)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("site \"%s\" cannot remove itself while others remain", site_name(local_site())),
				errhint("Call ddb.remove_site() at another site."));
	lock_federation();
	layouts_remove_sites(&departure);
	leave_federation();
}

/* Nothing is asked of the other sites, which do without this database already. */
static void
leave_from_behind_fence(void)
{
	List	   *relids = global_table_oids();

	leave_federation();
	if (relids != NIL)
		(void) local_sql("%s", sql_to_drop(relids));
}

/* A database that is fenced answers, and is as good as gone. */
static bool
site_is_gone(int site)
{
	return address_occupancy(site, ddb_connect_timeout).holder == NULL;
}

/* Returns the global tables, which are then locked. */
static List *
leave_layouts(const Departure *departure)
{
	List	   *relids;

	lock_federation();
	relids = global_table_oids();
	lock_tables_everywhere(relids, AccessExclusiveLock);
	layouts_remove_sites(departure);
	return relids;
}

static void
remove_working_site(int site)
{
	Departure	departure = departure_of(SITE_BIT(site), false);
	List	   *relids;

	check_settled(site, federation_require()->sites & ~SITE_BIT(site));
	relids = leave_layouts(&departure);

	/* The others take note of how far its sequences have got. */
	sequences_share_all();
	if (relids != NIL)
		(void) site_sql(site, AS_SUPERUSER, SQL_WRITES, sql_to_drop(relids));
	send_sites(other_sites(), SITE_BIT(site), SITES_LEAVE);
	dismiss_site(site);
	sequences_share_all();
}

static void
remove_lost_sites(SiteSet lost)
{
	Departure	departure = departure_of(lost, true);
	SiteSet		staying = federation_require()->sites & ~lost;

	foreach_site(site, lost)
	{
		settle_orphans(site, staying);
		check_settled(site, staying);
	}

	/* They are forgotten first, so that nothing waits for them. */
	LockRelationOid(catalog_relid(CATALOG_FEDERATION), ShareRowExclusiveLock);
	foreach_site(site, lost)
		dismiss_gone_site(site);
	(void) leave_layouts(&departure);
	send_sites(other_sites(), lost, SITES_ARE_GONE);
	sequences_share_all();
	sequences_skip_stored_at(staying);
}

Datum
ddb_remove_site(PG_FUNCTION_ARGS)
{
	char	   *name = site_name_argument(fcinfo);
	bool		force = DatumGetBool(required_argument(fcinfo, 1, "force"));
	int			site = site_lookup(name, false);

	require_preloaded();
	require_read_committed("remove a site");
	if (site == local_site())
	{
		if (force && site_is_fenced())
			leave_from_behind_fence();
		else
			remove_last_site();
		PG_RETURN_VOID();
	}
	fence_check_may_call();
	if (force && site_is_gone(site))
		remove_lost_sites(SITE_BIT(site));
	else
		remove_working_site(site);
	PG_RETURN_VOID();
}

Datum
ddb_remove_lost_sites(PG_FUNCTION_ARGS)
{
	SiteSet		lost = 0;
	ListCell   *cell;

	require_site_manager();
	require_preloaded();
	require_read_committed("remove a site");
	fence_check_may_call();
	foreach(cell, sites_argument(required_argument(fcinfo, 0, "names")))
	{
		int			site = lfirst_int(cell);

		if (site == local_site() || !site_is_gone(site))
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("site \"%s\" is not lost", site_name(site)),
					errhint("Remove the lost sites first, and then this one with ddb.remove_site()."));
		lost |= SITE_BIT(site);
	}
	remove_lost_sites(lost);
	PG_RETURN_VOID();
}

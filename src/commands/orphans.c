/*
 * orphans.c
 *		Settling prepared transactions whose origin can no longer tell its decision.
 */
#include "postgres.h"

#include "commands/orphans.h"
#include "commands/site_session.h"
#include "transaction/quorum_commit.h"
#include "transaction/receipts.h"
#include "transaction/recovery.h"
#include "transaction/site_sql.h"
#include "transaction/stamping.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

typedef struct Orphan
{
	CommitId	id;
	char	   *gid;			/* at one of its holders */
	SiteSet		holders;
	TimestampTz prepared_at;	/* or earlier, by this site's clock */
} Orphan;

static Orphan *
find_orphan(List *orphans, uint64 token)
{
	ListCell   *cell;

	foreach(cell, orphans)
	{
		if (((Orphan *) lfirst(cell))->id.token == token)
			return lfirst(cell);
	}
	return NULL;
}

static List *
add_orphans_at(List *orphans, int site, SiteSet origins)
{
	TimestampTz asked_at = GetCurrentTimestamp();
	ListCell   *cell;

	foreach(cell, checked_rows(site_sql(site, AS_SUPERUSER, SQL_READS,
										"SELECT gid, (extract(epoch FROM clock_timestamp() - since) * 1e6)::int8"
										" FROM ddb.prepared_transactions()"), 2, 2))
	{
		Orphan		found = {.gid = linitial(lfirst(cell)),
		.prepared_at = asked_at - pg_strtoint64(lsecond(lfirst(cell)))};
		Orphan	   *orphan;
		int			participant;

		if (!decision_parse_gid(found.gid, &found.id, &participant) || participant != site ||
			found.id.federation != federation_require()->id || !SITE_IN(found.id.origin, origins))
			continue;
		orphan = find_orphan(orphans, found.id.token);
		if (orphan == NULL)
			orphans = lappend(orphans, orphan = memcpy(palloc(sizeof(Orphan)), &found, sizeof(Orphan)));
		orphan->holders |= SITE_BIT(site);
	}
	return orphans;
}

/* 0 if no site knows it to have committed.  "unsure" gets those that cannot tell. */
static Stamp
find_commit(const Orphan *orphan, SiteSet sites, SiteSet *unsure)
{
	uint64		verdict = orphan->id.voters != 0 ? quorum_verdict(&orphan->id) : VERDICT_ORIGINS;

	*unsure = 0;
	if (verdict != VERDICT_UNKNOWN && verdict != VERDICT_ORIGINS)
		return verdict == VERDICT_ABORT ? 0 : verdict;
	foreach_site(site, sites & ~orphan->holders)
	{
		char	   *sql = psprintf("SELECT %s", recall_sql(&orphan->id, GetCurrentTimestamp() - orphan->prepared_at));
		const char *stamp = only_value(site_sql(site, AS_SUPERUSER, SQL_READS, sql), true);

		if (stamp == NULL)
			*unsure |= SITE_BIT(site);
		else if (pg_strtoint64(stamp) != 0)
			return pg_strtoint64(stamp);
	}
	return 0;
}

static void
finish_orphan(const Orphan *orphan, Stamp stamp)
{
	foreach_site(site, orphan->holders)
	{
		char		gid[GIDSIZE];

		decision_format_gid(&orphan->id, site, gid);
		run_in_sessions(SITE_BIT(site),
						list_make1(stamp == 0 ? psprintf("ROLLBACK PREPARED '%s'", gid) :
								   psprintf("COMMIT PREPARED '%s'" STAMP_COMMENT, gid, stamp)));
	}
	ereport(WARNING,
			errmsg("%s a transaction that site \"%s\" left in doubt",
				   stamp != 0 ? "committed" : "rolled back", site_name(orphan->id.origin)),
			errdetail("It was prepared as \"%s\".", orphan->gid));
}

/* An origin that is there to ask may still be committing it. */
static bool
is_running(const Orphan *orphan, SiteSet sites)
{
	char	   *sql = psprintf("SELECT WHERE ddb.commit_outcome(%s) = '" OUTCOME_RUNNING "'",
							   quote_literal_cstr(orphan->gid));

	return SITE_IN(orphan->id.origin, sites) &&
		site_sql(orphan->id.origin, AS_SUPERUSER, SQL_READS, sql) != NIL;
}

void
settle_orphans(int origin, SiteSet sites)
{
	List	   *orphans = NIL;
	ListCell   *cell;

	foreach_site(site, sites)
		orphans = add_orphans_at(orphans, site, SITE_BIT(origin));
	foreach(cell, orphans)
	{
		Orphan	   *orphan = lfirst(cell);
		SiteSet		unsure;
		Stamp		stamp;

		if (is_running(orphan, sites))
			continue;
		stamp = find_commit(orphan, sites, &unsure);
		unsure &= ~SITE_BIT(origin);
		if (stamp == 0 && unsure != 0)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("could not settle a transaction that site \"%s\" left in doubt", site_name(origin)),
					errdetail("Site \"%s\" holds it as \"%s\", and site \"%s\" no longer knows whether it has committed it.",
							  site_name(site_set_next(orphan->holders, 0)), orphan->gid,
							  site_name(site_set_next(unsure, 0))),
					errhint("Use COMMIT PREPARED if its changes show at any site, and otherwise ROLLBACK PREPARED."));
		finish_orphan(orphan, stamp);
	}
}

/* One that nobody remembers is lost here, like all that followed the backup. */
void
settle_restored(SiteSet sites)
{
	ListCell   *cell;

	foreach(cell, add_orphans_at(NIL, local_site(), sites))
	{
		SiteSet		unsure;

		if (!is_running(lfirst(cell), sites))
			finish_orphan(lfirst(cell), find_commit(lfirst(cell), sites, &unsure));
	}
}

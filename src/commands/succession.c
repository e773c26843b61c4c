/*
 * succession.c
 *		Which copies take over from those of lost sites, and what is lost with them.
 */
#include "postgres.h"

#include "commands/succession.h"
#include "replication/catch_up.h"
#include "replication/headway.h"
#include "replication/parity.h"
#include "transaction/ballot.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* No majority may be left, but the latest members that any site knows of are the best there are. */
static SiteSet
latest_members(SiteSet voters)
{
	Ballot		ballot;

	ballot_begin(&ballot, QUESTION_MEMBERS, voters);
	(void) ballot_survey(&ballot, voters);
	return ballot.known.chosen;
}

/* A split or partitioned table must come to the same answer as the tables that store its rows. */
static uint64
last_refresh(Oid relid, int site)
{
	uint64		last = 0;
	ListCell   *cell;

	foreach(cell, storing_family(list_make1_oid(relid), MODE_BIT(REPLICATE_SNAPSHOT)))
	{
		Stamp		stamp = parity_known_to(site, lfirst_oid(cell), PARITY_REFRESHED, site);

		last = Max(last, stamp);
	}
	return last;
}

/* Those whose copies have the most of what the lost sites had. */
static SiteSet
fit_successors(Oid relid, const Fragment *fragment, SiteSet lost)
{
	SiteSet		fit = 0;
	uint64		best = 0;

	if (fragment->replication == REPLICATE_MAJORITY)
		return latest_members(holders_of(fragment)) & ~lost;
	foreach_site(site, holders_of(fragment) & ~lost)
	{
		uint64		as_of = fragment->replication == REPLICATE_SNAPSHOT ? last_refresh(relid, site) :
			headway_at(site, linitial_int(fragment->sites)).currency.as_of;

		if (as_of >= best)
			fit = SITE_BIT(site) | (as_of == best ? fit : 0);
		best = Max(best, as_of);
	}
	return fit;
}

/* The first copy of a majority may be stale, whether or not a lost site had one. */
static bool
needs_successor(const Fragment *fragment, SiteSet lost)
{
	return fragment->replication == REPLICATE_MAJORITY ||
		((MODE_BIT(fragment->replication) & MODES_THAT_LAG) && SITE_IN(linitial_int(fragment->sites), lost));
}

bool
choose_successors(Oid relid, Layout *layout, SiteSet lost)
{
	bool		has_changed = false;
	ListCell   *cell;

	foreach(cell, layout->fragments)
	{
		Fragment   *fragment = lfirst(cell);
		int			first = linitial_int(fragment->sites);
		MemoryContext context;
		MemoryContext caller;
		SiteSet		fit;

		if (!needs_successor(fragment, lost))
			continue;
		context = AllocSetContextCreate(CurrentMemoryContext, "ddb successors", ALLOCSET_DEFAULT_SIZES);
		caller = MemoryContextSwitchTo(context);
		fit = fit_successors(relid, fragment, lost);
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(context);
		for (int i = 0; i < list_length(fragment->sites) && !SITE_IN(first, fit); i++)
			first = list_nth_int(fragment->sites, i);
		if (!SITE_IN(first, fit) || first == linitial_int(fragment->sites))
			continue;
		fragment->sites = lcons_int(first, list_delete_int(fragment->sites, first));
		has_changed = true;
	}
	return has_changed;
}

/* Could the lost sites have committed a write that no other copy has? */
static bool
may_lack_changes(const Fragment *fragment, SiteSet lost)
{
	if (fragment->replication == REPLICATE_MAJORITY)
		return is_majority(lost, holders_of(fragment));
	return fragment->replication == REPLICATE_MERGE || needs_successor(fragment, lost);
}

static void
report_loss(Oid relid, const Layout *layout, const Fragment *fragment, const Departure *loss)
{
	int			first = linitial_int(fragment->sites);
	const char *name = loss->names[SITE_IN(first, loss->sites) ? first :
								   site_set_next(holders_of(fragment) & loss->sites, 0)];

	if ((holders_of(fragment) & ~loss->sites) == 0)
		ereport(WARNING,
				errmsg("fragment \"%s\" of table \"%s\" is lost with site \"%s\"",
					   fragment->name, get_rel_name(relid), name),
				layout->method == LAYOUT_SPLIT ?
				errdetail("Site \"%s\" now holds it, empty. The other columns of its rows are left without it.",
						  site_name(local_site())) :
				errdetail("Site \"%s\" now holds it, empty. The rows derived from it are lost too, and others may still reference them.",
						  site_name(local_site())));
	else if (may_lack_changes(fragment, loss->sites))
		ereport(WARNING,
				errmsg("fragment \"%s\" of table \"%s\" loses any changes that site \"%s\" had yet to send",
					   fragment->name, get_rel_name(relid), name));
}

/* A column group or a partition has the fragments of the table that it is part of. */
void
report_losses(Oid relid, const Layout *layout, const Departure *loss)
{
	ListCell   *cell;

	foreach(cell, layout->method == LAYOUT_GROUP || get_rel_relispartition(relid) ? NIL : layout->fragments)
	{
		if ((holders_of(lfirst(cell)) & loss->sites) != 0)
			report_loss(relid, layout, lfirst(cell), loss);
	}
}

/*
 * first_round.c
 *		Agreeing on a statement's snapshot, in the round trip of its first queries.
 */
#include "postgres.h"

#include "executor/scan.h"
#include "executor/stream.h"
#include "executor/takeover.h"
#include "tcop/pquery.h"

bool
is_starting_cursor(void)
{
	return ActivePortal != NULL && ActivePortal->status == PORTAL_DEFINED &&
		(ActivePortal->cursorOptions & CURSOR_OPT_FAST_PLAN);
}

/*
 * A site that is only possibly needed joins when it is, unless the statement is
 * going to the network anyway.
 */
static SiteSet
sites_to_ask(List *scans, List *certain, bool *may_leave)
{
	SiteSet		needed = 0;
	SiteSet		possible = 0;
	ListCell   *cell;

	foreach(cell, scans)
	{
		bool		is_known;
		SiteSet		sites = scan_other_sites(lfirst(cell), list_member_ptr(certain, lfirst(cell)),
											 &is_known);

		needed |= is_known ? sites : 0;
		possible |= sites;
	}
	*may_leave = possible != 0;
	return needed != 0 ? needed | (possible & ~participants_suspected()) : 0;
}

static SiteSet
reach_sites(List *scans, SiteSet sites)
{
	ListCell   *cell;

	foreach(cell, sites != 0 ? scans : NIL)
	{
		if (scan_may_use_replicas(lfirst(cell)))
			return participants_reach_working(sites);
	}
	return participants_reach(sites);
}

/* A scan that lacks a site says so itself, if it is ever read. */
static List *
scans_that_can_start(List *scans, List *certain, SiteSet reached)
{
	List	   *ready = NIL;
	ListCell   *cell;

	foreach(cell, certain)
	{
		bool		is_known;

		if (list_member_ptr(scans, lfirst(cell)) &&
			(scan_other_sites(lfirst(cell), true, &is_known) & ~reached) == 0 && is_known)
			ready = lappend(ready, lfirst(cell));
	}
	return ready;
}

static void
run_first_round(Cut *cut, List *scans, SiteSet sites)
{
	ListCell   *cell;

	for (;;)
	{
		cut_ask(cut, sites);
		foreach(cell, scans)
			scan_start_at_sites(lfirst(cell));
		if (cut_is_fixed(cut))
			return;
		foreach(cell, scans)
			scan_work_ahead(lfirst(cell));
		if (cut_agree(cut))
			return;
		foreach(cell, scans)
			scan_start_over(lfirst(cell));
	}
}

void
start_at_sites_together(QueryDesc *query, Cut *cut)
{
	Statement  *statement = statement_find(query->estate->es_query_cxt);
	List	   *scans = statement ? statement->site_scans : NIL;

	if (scans != NIL)
	{
		MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
		List	   *certain = certain_scans(query->planstate);
		bool		may_leave;
		SiteSet		sites = sites_to_ask(scans, certain, &may_leave);

		if (may_leave && cut_find(query->snapshot) == NULL)
			cut = cut_begin(query->snapshot);
		sites = reach_sites(scans, sites);
		if (sites != 0)
			run_first_round(cut_find(query->snapshot),
							scans_that_can_start(scans, certain, sites), sites);
		MemoryContextSwitchTo(caller);
	}
	if (cut != NULL)
		cut_fix(cut);
}

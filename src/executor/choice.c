/*
 * choice.c
 *		Settling, as a statement starts, which copies it uses.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/intake.h"
#include "catalog/placement.h"
#include "executor/choice.h"
#include "executor/in_step.h"
#include "executor/repeatable.h"
#include "executor/trigger_call.h"
#include "libpq/pqformat.h"
#include "planner/planner.h"
#include "transaction/commit.h"
#include "transaction/quorum.h"
#include "transaction/serve.h"

static int	running_writes = 0;

/* Does this site's replica show all that the session has written at the home's primary? */
static bool
replica_is_fit(const Home *home, Snapshot snapshot)
{
	Participant *primary = &participants[home->primary];

	if (primary->write_depth > 0)
		return false;
	if (home->replication == REPLICATE_SNAPSHOT)
		return true;
	if (primary->logged_xid != 0 && intake_shows(home->primary, primary->logged_xid, snapshot))
		primary->logged_xid = 0;
	return primary->logged_xid == 0 && !SITE_IN(home->primary, stale_sources());
}

static bool
may_lag(List *relids, Snapshot snapshot)
{
	ListCell   *cell;

	if (IsolationIsSerializable() || reads_current_copies || running_writes > 0 || is_in_trigger() ||
		utility_checks_rows())
		return false;
	foreach(cell, relids)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		for (int home = -1; (home = bms_next_member(table->lagging_homes, home)) >= 0;)
		{
			if (bms_is_member(home, table->readable_homes) &&
				!replica_is_fit(&table->homes[home], snapshot))
				return false;
		}
	}
	return true;
}

/* A site with no copy of its own keeps to one, for as long as that answers. */
static void
choose_merge_copy(const Home *home)
{
	if (participants[home->primary].write_depth > 0 || participants_reach_working(home->sites) != 0)
		return;
	foreach_site(site, home->holders & ~home->sites)
	{
		if (participants_reach_working(SITE_BIT(site)) == 0)
			continue;
		require_view_unused();
		set_view_of_copies(REPLICATE_MERGE, home->holders, SITE_BIT(site));
		return;
	}
}

static bool
list_has_holders(List *homes, const Home *home)
{
	ListCell   *cell;

	foreach(cell, homes)
	{
		if (((Home *) lfirst(cell))->holders == home->holders &&
			((Home *) lfirst(cell))->replication == home->replication)
			return true;
	}
	return false;
}

SiteSet
confirm_copies(List *relids, bool writes, Snapshot snapshot)
{
	List	   *homes = NIL;
	SiteSet		members = 0;
	ListCell   *cell;

	foreach(cell, relids)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		for (int i = 0; i < table->nhomes && (table->modes & MODES_WITH_VIEW); i++)
		{
			if (!list_has_holders(homes, &table->homes[i]))
				homes = lappend(homes, &table->homes[i]);
		}
	}
	foreach(cell, homes)
	{
		const Home *home = lfirst(cell);

		if (home->replication == REPLICATE_MERGE && home->primary != local_site())
			choose_merge_copy(home);
		if (home->replication == REPLICATE_MAJORITY)
			members |= quorum_confirm(home->holders, writes, snapshot);
	}
	return members;
}

/* A statement that prunes all such fragments needs no other site for them. */
static bool
may_need_view(QueryDesc *query, const CopyChoice *choice)
{
	Route	   *route = route_of(choice->planned->planTree);
	GlobalTable *table;
	Values		values;
	ListCell   *cell;

	if (route == NULL || route->proviso != NULL || choice->view_generation != view_generation)
		return true;
	table = table_require(linitial_oid(choice->relids));
	if ((table->modes & ~MODES_WITH_VIEW) == 0)
		return true;
	values_evaluate(&values, route->values, query->params);
	foreach(cell, route->restrictions)
	{
		Restriction *restriction = lfirst(cell);
		Bitmapset  *fragments;

		table = table_get(restriction->relid);
		(void) restriction_homes(restriction, &values, query->snapshot, &fragments);
		if (table->groups != NIL ||
			bms_overlap(fragments_homes(table, fragments),
						homes_with_modes(table, MODES_WITH_VIEW, ANY_SITE, 0)))
			return true;
	}
	return false;
}

static bool
has_views(List *relids)
{
	ListCell   *cell;

	foreach(cell, relids)
	{
		if (table_require(lfirst_oid(cell))->modes & MODES_WITH_VIEW)
			return true;
	}
	return false;
}

void
choose_plan(QueryDesc *query, CopyChoice *choice, int eflags)
{
	bool		lags = !choice->writes && may_lag(choice->relids, query->snapshot) &&
		replicas_are_in_step(query, choice, eflags);

	if (XactIsoLevel == XACT_REPEATABLE_READ)
		lags = repeatable_may_lag(choice, lags);
	query->plannedstmt = choice_plan(choice, query->sourceText, query->params, lags);
}

SiteSet
choose_copies(QueryDesc *query, CopyChoice *choice, int eflags)
{
	SiteSet		members = 0;

	if ((eflags & EXEC_FLAG_EXPLAIN_ONLY) == 0 && has_views(choice->relids) && may_need_view(query, choice))
		members = confirm_copies(choice->relids, choice->writes, query->snapshot);
	choose_plan(query, choice, eflags);
	return members;
}

static void
count_down(void *counter)
{
	(*(int *) counter)--;
}

static void
count_while_running(EState *estate, int *counter)
{
	MemoryContextCallback *callback = MemoryContextAlloc(estate->es_query_cxt,
														 sizeof(MemoryContextCallback));

	callback->func = count_down;
	callback->arg = counter;
	MemoryContextRegisterResetCallback(estate->es_query_cxt, callback);
	(*counter)++;
}

void
choice_note_start(QueryDesc *query, bool has_confirmed)
{
	if (query->plannedstmt->resultRelations != NIL)
		count_while_running(query->estate, &running_writes);
	if (has_confirmed)
		count_while_running(query->estate, &statements_using_view);
}

static void
handle_replica_check(Call *call)
{
	int			source = get_number(call->body, 1, MAX_SITES);
	uint64		xid = pq_getmsgint64(call->body);

	pq_sendbyte(call->reply, !SITE_IN(source, stale_sources()) &&
				(xid == 0 || intake_shows(source, xid, NULL)));
}

static bool
far_replica_is_fit(const Home *home, int site)
{
	Request    *request;

	if (participants[home->primary].write_depth > 0 || participants_reach_working(SITE_BIT(site)) == 0)
		return false;
	if (home->replication == REPLICATE_SNAPSHOT)
		return true;
	request = request_new(site, REQUEST_CHECK_REPLICA, INVOLVE_ONCE);
	pq_sendbyte(&request->body, home->primary);
	pq_sendint64(&request->body, participants[home->primary].logged_xid);
	request_send(request);
	return pq_getmsgbyte(request_reply(request));
}

SiteSet
cover_by_replicas(Cover *cover, const GlobalTable *table, const Bitmapset *homes)
{
	Bitmapset  *missing = bms_copy(homes);
	SiteSet		replicas = 0;

	foreach_site(site, cover->sites)
		missing = bms_del_members(missing, cover->homes[site]);
	for (int i = -1; (i = bms_next_member(missing, i)) >= 0;)
	{
		const Home *home = &table->homes[i];
		SiteSet		left = sites_showing(home, true) & laggards_of(home);
		int			site;

		while ((site = site_set_next(left, 0)) != NO_SITE && !far_replica_is_fit(home, site))
			left &= ~SITE_BIT(site);
		cover->unreachable = site == NO_SITE ? home->primary : NO_SITE;
		if (site == NO_SITE)
			break;
		cover->homes[site] = bms_add_member(SITE_IN(site, cover->sites) ? cover->homes[site] : NULL, i);
		cover->sites |= SITE_BIT(site);
		replicas |= SITE_BIT(site);
		repeatable_note_stand_in(table, home->primary);
	}
	return replicas;
}

static Node *
refuse_to_run(CustomScan *plan)
{
	elog(ERROR, "the choice of copies has not been made");
	return NULL;
}

void
choice_init(void)
{
	static const CustomScanMethods methods = {CHOICE_NODE_NAME, refuse_to_run};

	RegisterCustomScanMethods(&methods);
	serve_register(REQUEST_CHECK_REPLICA, handle_replica_check);
}

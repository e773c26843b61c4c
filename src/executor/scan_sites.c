/*
 * scan_sites.c
 *		Choosing a scan's sites, and sending them its query.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "catalog/pg_type.h"
#include "executor/choice.h"
#include "executor/describe.h"
#include "executor/gathering.h"
#include "planner/home_filter.h"
#include "planner/restriction.h"
#include "planner/strategy.h"

/* The table as if it had only the copies that the scan can use. */
static const GlobalTable *
usable_copies(const Restriction *restriction)
{
	GlobalTable *table = table_get(restriction->relid);
	GlobalTable *usable;

	if (restriction->home_sites == NULL && !(reads_replicas(restriction) && table->lagging_homes))
		return table;
	usable = memcpy(palloc(sizeof(GlobalTable)), table, sizeof(GlobalTable));
	usable->homes = memcpy(palloc(table->nhomes * sizeof(Home)), table->homes,
						   table->nhomes * sizeof(Home));
	for (int home = 0; home < table->nhomes; home++)
	{
		if (restriction->home_sites != NULL)
			usable->homes[home].sites = restriction->home_sites[home];
		else if (bms_is_member(home, table->readable_homes))
			usable->homes[home].sites |= SITE_BIT(local_site());
	}
	return usable;
}

/* The sites of the groups that it selects from, leaving out any that its query could prune. */
static SiteSet
sites_of_groups(const ScanPlan *plan, bool only_certain)
{
	GlobalTable *table = table_get(plan->restriction->relid);
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, plan->columns)
	{
		bool		is_system = lfirst_int(cell) < 0;
		ColumnGroup *group = is_system ? first_group(table) :
			group_with_columns(table, bms_make_singleton(lfirst_int(cell)));
		Cover		cover;

		if (only_certain && group->rows->nhomes > 1)
			continue;
		cover_plan(&cover, group->rows, group->rows->all_homes, is_system ? USE_LOCK : USE_READ, 0);
		sites |= cover.sites;
	}
	return sites;
}

bool
scan_joins_groups(const ScanPlan *plan)
{
	return table_is_split(table_get(plan->restriction->relid));
}

SiteSet
scan_likely_sites(const Gathering *scan, const Bitmapset *homes)
{
	Cover		cover;

	if (scan_joins_groups(scan->plan))
		return sites_of_groups(scan->plan, true);
	cover_plan(&cover, usable_copies(scan->plan->restriction), homes, scan->plan->restriction->use, 0);
	return cover.sites;
}

/*
 * Could the site return rows of a home that it is not asked for?  A replica's
 * address must never pass for the primary's, whatever has been pruned.
 */
static bool
needs_filter(const GlobalTable *table, const Restriction *restriction, const Cover *cover, int site,
			 bool may_lag)
{
	const Bitmapset *homes = restriction->use == USE_READ ? restriction->homes : table->all_homes;

	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
	{
		const Home *copies = &table->homes[home];

		if (pg_popcount64(copies->holders) > 1 && SITE_IN(site, sites_showing(copies, may_lag)) &&
			!bms_is_member(home, cover->homes[site]))
			return true;
	}
	return false;
}

/* "homes" is NULL for all that the site has. */
static SiteQuery
query_for(const Gathering *scan, const ScanPlan *plan, const Wrapping *wrapping, const Bitmapset *homes)
{
	SiteQuery	query = {homes ? plan->filtered_sql[bms_is_member(0, homes)] : plan->sql,
	scan->values, plan->is_generic || scan->runs > 1};

	query.starts_fast = plan->first_rows > 0;
	if (homes == NULL && wrapping == NULL)
		return query;
	values_allocate(&query.params, scan->values.count + 1 + (wrapping ? wrapping->params.count : 0));
	query.params.count = 0;
	values_add_all(&query.params, &scan->values);
	values_add(&query.params, INT4ARRAYOID, homes ? homes_constant(homes)->constvalue : (Datum) 0,
			   homes == NULL);
	if (wrapping == NULL)
		return query;
	values_add_all(&query.params, &wrapping->params);
	query.sql = psprintf("%s%s%s", wrapping->before, query.sql, wrapping->after);
	query.is_generic = false;
	return query;
}

static Stream *
new_stream(Gathering *scan, int site)
{
	Stream	   *stream = palloc0(sizeof(Stream));

	stream->site = site;
	stream->statement = statement_of(scan->base.ss.ps.state);
	if (scan->cursor == 0)
		scan->cursor = ++stream->statement->last_cursor;
	stream->cursor = scan->cursor;
	stream->involvement = scan->plan->locks_rows ? INVOLVE_WRITE : INVOLVE_READ;
	stream->context = AllocSetContextCreate(CurrentMemoryContext, "ddb stream", ALLOCSET_DEFAULT_SIZES);
	stream->stock_order = site != local_site() && scan->makes_stocks ? scan->stock_order : NULL;
	stream->usage = scan->usage ? &scan->usage[site] : NULL;
	stream->demand = scan->plan->first_rows;
	scan->sites_asked |= SITE_BIT(site);
	return stream;
}

/* The scan's SQL is right for all the rows as well as for one site's, and so can be planned like any query. */
static List *
plan_again_here(Gathering *scan, const ScanPlan *plan, const Wrapping *wrapping, TupleDesc desc,
				JoinStrategy strategy, const char *reason)
{
	Stream	   *stream = new_stream(scan, local_site());
	SiteQuery	query = query_for(scan, plan, wrapping, NULL);

	direct_give_up(scan, "the join was planned again");
	query.inputs = inputs_here(scan);
	query.is_global = true;
	query.may_lag = plan->restriction->may_lag;
	query.strategy = strategy;
	scan->replanned_for = reason;
	stream_open(stream, &query, desc, stream->involvement);
	return list_make1(stream);
}

static Bitmapset *
needed_homes(Gathering *scan, const ScanPlan *plan)
{
	EState	   *estate = scan->base.ss.ps.state;
	Bitmapset  *fragments;
	Bitmapset  *homes = restriction_homes(plan->restriction, &scan->values, estate->es_snapshot,
										  &fragments);
	MemoryContext caller;

	homes = homes_with_input(scan, table_get(plan->restriction->relid), homes);
	caller = MemoryContextSwitchTo(estate->es_query_cxt);
	scan->fragments_needed = bms_add_members(scan->fragments_needed, fragments);
	scan->homes_needed = bms_add_members(scan->homes_needed, homes);
	MemoryContextSwitchTo(caller);
	return homes;
}

/* Several rows are locked in the same order from every origin, so that two statements queue. */
static bool
locks_site_by_site(const ScanPlan *plan)
{
	return plan->locks_rows &&
		(!OidIsValid(plan->restriction->key_index) || plan->restriction->key_is_array);
}

List *
scan_ask_sites(Gathering *scan, const ScanPlan *plan, const Wrapping *wrapping, TupleDesc desc)
{
	Restriction *restriction = plan->restriction;
	GlobalTable *table = table_get(restriction->relid);
	bool		takes_turns = locks_site_by_site(plan);
	List	   *streams = NIL;
	SiteSet		lagging = restriction->may_lag ? SITE_BIT(local_site()) : 0;
	Bitmapset  *homes;
	Cover		cover;
	ListCell   *cell;

	if (scan_joins_groups(plan))
		return plan_again_here(scan, plan, wrapping, desc, ddb_join_strategy, NULL);
	if (inputs_are_surprising(scan))
		return plan_again_here(scan, plan, wrapping, desc, STRATEGY_AUTO,
							   "an input was larger than expected");
	homes = needed_homes(scan, plan);
	cover_reach(&cover, usable_copies(restriction), homes, restriction->use);
	if (cover.unreachable != NO_SITE && restriction->home_sites != NULL)
		return plan_again_here(scan, plan, wrapping, desc, STRATEGY_GATHER,
							   "a site could not be reached");
	if (cover.unreachable != NO_SITE && reads_replicas(restriction))
		lagging |= cover_by_replicas(&cover, table, homes);
	cover_require(&cover);

	/* The other sites start first, and work while this one does. */
	foreach_site(site, takes_turns ? cover.sites : cover.sites & other_sites())
		streams = lappend(streams, new_stream(scan, site));
	if (!direct_deliver(scan, &cover, streams))
		return scan_ask_sites(scan, plan, wrapping, desc);
	send_inputs(scan, table, &cover, streams);
	if (!takes_turns && SITE_IN(local_site(), cover.sites))
		streams = lappend(streams, new_stream(scan, local_site()));
	foreach(cell, streams)
	{
		Stream	   *stream = lfirst(cell);
		bool		may_lag = SITE_IN(stream->site, lagging);
		SiteQuery	query = query_for(scan, plan, wrapping,
									  needs_filter(table, restriction, &cover, stream->site, may_lag) ?
									  cover.homes[stream->site] :
									  NULL);

		query.may_lag = may_lag;
		query.inputs = stream->site == local_site() ? inputs_here(scan) : NULL;
		if (takes_turns)
			scan->turns = lappend(scan->turns, memcpy(palloc(sizeof(query)), &query, sizeof(query)));
		else
			stream_open(stream, &query, desc, stream->involvement);
	}
	return !takes_turns && SITE_IN(local_site(), cover.sites) ?
		lcons(llast(streams), list_delete_last(list_copy(streams))) :
		streams;
}

void
scan_take_turn(Gathering *scan)
{
	scan->reading = linitial(scan->streams);
	stream_open(scan->reading, linitial(scan->turns), scan->selected, INVOLVE_WRITE);
	scan->turns = list_delete_first(scan->turns);
}

void
scan_open_at_sites(Gathering *scan)
{
	const ScanPlan *plan = scan->plan;
	Wrapping	wrapping = {0};

	fill_inputs(scan);
	if (plan->filter == NULL || filter_prepare(scan, &wrapping))
		scan->streams = scan_ask_sites(scan, plan, wrapping.before ? &wrapping : NULL, scan->selected);
	direct_release(scan);
	if (scan->turns != NIL)
		scan_take_turn(scan);
}

static void
explain_strategy(const Gathering *scan, ExplainState *es)
{
	static const char *const reducers[] =
	{[REDUCER_NONE] = "nothing",[REDUCER_KEYS] = "keys",[REDUCER_BLOOM] = "Bloom filter"};
	const ScanPlan *plan = scan->plan;

	if (scan->inputs != NIL)
		ExplainPropertyText("Join Strategy", "send the inputs to the sites", es);
	if (plan->filter != NULL)
		ExplainPropertyText(scan->inputs ? "Filter Strategy" : "Join Strategy",
							plan->filter->source == FILTER_FROM_ROWS ?
							"filter by the other side's rows" :
							"filter by a summary from the other side's sites",
							es);
	if (plan->filter != NULL && es->analyze)
		ExplainPropertyText("Filtered By", reducers[scan->reducer], es);
	if (plan->filter != NULL && es->analyze && plan->filter->source == FILTER_FROM_ROWS)
		ExplainPropertyFloat("Filter Keys", NULL, scan->reducer_keys, 0, es);
	if (plan->order != NIL)
		ExplainPropertyBool("Merges Sorted Rows", true, es);
	if (scan->cache != NULL)
		ExplainPropertyInteger("Kept After Runs", NULL, scan->kept_after, es);
	if (scan->cache != NULL && scan->reducer_keys > 0 && plan->filter == NULL)
		ExplainPropertyFloat("Batched Keys", NULL, scan->reducer_keys, 0, es);
	if (scan->replanned_for != NULL)
		ExplainPropertyText("Planned Again As", scan->replanned_for, es);
}

void
scan_explain_sites(Gathering *scan, ExplainState *es)
{
	Restriction *restriction = scan->plan->restriction;
	GlobalTable *table = table_get(restriction->relid);
	const char *sql = scan->plan->sql;
	Cover		cover;

	if (scan_joins_groups(scan->plan))
	{
		describe_sites(sites_of_groups(scan->plan, false), es);
		ExplainPropertyBool("Joins Column Groups", true, es);
		describe_sql(sql, es);
		return;
	}
	if (!es->analyze)
	{
		scan->fragments_needed = restriction->fragments;
		scan->homes_needed = restriction->homes;
	}
	cover_plan(&cover, usable_copies(restriction), scan->homes_needed, restriction->use, 0);
	foreach_site(site, cover.sites)
	{
		if (needs_filter(table, restriction, &cover, site, restriction->may_lag && site == local_site()))
			sql = scan->plan->filtered_sql[bms_is_member(0, cover.homes[site])];
	}

	describe_sites(es->analyze ? scan->sites_asked : cover.sites, es);
	describe_skipped(skipped_fragments(table, scan->fragments_needed, scan->homes_needed), es);
	if (!es->analyze && !restriction_is_final(restriction))
		ExplainPropertyBool("Prunes at Run Time", true, es);
	explain_strategy(scan, es);
	describe_sql(sql, es);
	describe_usage(scan->sites_asked, scan->usage, es);
	direct_explain(scan, es);
}

/*
 * route.c
 *		Running a statement whole at one site.
 *
 * If that site is this one, PostgreSQL's own plan takes the route's place before
 * the executor starts, and ddb has no further part in it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/placement.h"
#include "executor/deferral.h"
#include "executor/describe.h"
#include "executor/generated_keys.h"
#include "executor/route.h"
#include "executor/spread.h"
#include "executor/takeover.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "planner/containment.h"
#include "planner/planner.h"
#include "planner/restriction.h"
#include "planner/values.h"
#include "transaction/commit.h"
#include "utils/lsyscache.h"

struct RouteChoice
{
	int			site;			/* the first, if there are several */
	SiteSet		spread;			/* all of them if there are, or else 0 */
	Route	   *copies;			/* see SpreadWrite */
	bool		has_read_rows;	/* here, to tell that they are elsewhere */
	bool		is_tentative;	/* if it finds no row, the general plan must
								 * look */
	PlannedStmt *routed;
	bool		is_cursor;
	PlannedStmt *local_plan;
	ShippedQuery *shipped;		/* NULL if the site is this one */
	bool		is_generic;
	bool		writes;			/* or locks rows */
	List	   *needs;			/* TableNeeds, for EXPLAIN */
};

typedef struct TableNeed
{
	GlobalTable *table;
	Bitmapset  *fragments;
	Bitmapset  *homes;
} TableNeed;

typedef struct RouteState
{
	CustomScanState base;
	RouteChoice choice;
	Stream	   *stream;
	SiteUsage  *usage;
	uint64		demand;
	Tuplestorestate *returned;	/* by a spread write */
	TupleTableSlot *returned_row;
} RouteState;

static void
note_needed(RouteChoice *choice, GlobalTable *table, const Bitmapset *fragments, const Bitmapset *homes)
{
	TableNeed  *need = NULL;
	ListCell   *cell;

	foreach(cell, choice->needs)
	{
		if (((TableNeed *) lfirst(cell))->table == table)
			need = lfirst(cell);
	}
	if (need == NULL)
	{
		need = palloc0(sizeof(TableNeed));
		need->table = table;
		choice->needs = lappend(choice->needs, need);
	}
	need->fragments = bms_add_members(need->fragments, fragments);
	need->homes = bms_add_members(need->homes, homes);
}

/* 0 if any of the homes has a replica. */
static SiteSet
sole_holders(const GlobalTable *table, const Bitmapset *homes)
{
	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
	{
		if (pg_popcount64(sites_showing(&table->homes[home], false)) > 1)
			return 0;
	}
	return primaries_of(table, homes);
}

/* Writing them all at once saves the round trip to lock the primary, if that is elsewhere. */
static SiteSet
distant_copies(const Route *route, GlobalTable *table, const Bitmapset *homes)
{
	int			home;

	return bms_get_singleton_member(homes, &home) &&
		table->homes[home].primary != local_site() && !IsTransactionBlock() &&
		write_is_reproducible(route->query, table) ?
		table->homes[home].sites :
		0;
}

/*
 * "readers" could each do all of the statement's reading, and "sources" hold rows that
 * no other site does.  An INSERT that reads nothing elsewhere may need no other site.
 */
static SiteSet
sites_to_spread_to(QueryDesc *query, Route *route, SiteSet writers, SiteSet readers, SiteSet sources)
{
	bool		inserts = query->operation == CMD_INSERT;

	if (!inserts && (writers & ~readers) == 0 && !route_is_arbitrary(route))
		return writers;
	if ((inserts && SITE_IN(local_site(), readers)) || route_shipped_query(route)->sql == NULL ||
		!route_is_colocated(route, query->sourceText, query->params))
		return 0;
	return inserts ? writers & sources : writers;
}

/* The sites that can run the statement alone. */
static SiteSet
sufficient_sites(QueryDesc *query, Route *route, RouteChoice *choice, bool explains)
{
	SiteSet		sites = federation_require()->sites;
	SiteSet		readers = sites;
	SiteSet		writers = 0;
	SiteSet		sources = 0;
	SiteSet		copies = 0;
	Values		values;
	ListCell   *cell;

	values_evaluate(&values, route->values, query->params);
	foreach(cell, route->restrictions)
	{
		Restriction *restriction = lfirst(cell);
		GlobalTable *table = table_get(restriction->relid);
		Bitmapset  *fragments;
		Bitmapset  *homes = restriction_homes(restriction, &values, query->snapshot, &fragments);

		/* The general path says why a new row has no home. */
		if (restriction->row_values != NIL && bms_is_empty(homes))
			return 0;
		sites &= sites_for_restriction(restriction, homes);
		choice->writes |= restriction->use != USE_READ;
		choice->has_read_rows |= restriction->has_read_rows;
		if (restriction->use == USE_READ)
		{
			readers &= sites_for_use(table, homes, USE_READ);
			sources |= route->may_spread ? sole_holders(table, homes) : 0;
		}
		else if (route->may_spread)
		{
			writers = sole_holders(table, homes);
			copies = writers == 0 && !explains ? distant_copies(route, table, homes) : 0;
		}
		if (explains)
			note_needed(choice, table, fragments, homes);
	}
	if (copies != 0 && (!choice->has_read_rows || route->proviso != NULL))
	{
		choice->spread = copies;
		choice->copies = route;
	}
	else if (sites == 0 && writers != 0 && !choice->has_read_rows && route->proviso == NULL)
		choice->spread = sites_to_spread_to(query, route, writers, readers, sources);
	return sites;
}

/* One that this transaction uses already, and otherwise one that answers. */
static int
pick_site(SiteSet sites, bool connect)
{
	const SiteSet preferences[] = {joined_sites, ~participants_suspected(), ~(SiteSet) 0};

	for (int i = 0; i < lengthof(preferences); i++)
	{
		foreach_site(site, sites & preferences[i])
		{
			if (!connect || (sites == SITE_BIT(site) ? participants_reach(sites) :
							 participants_reach_working(SITE_BIT(site))) != 0)
				return site;
		}
	}
	return NO_SITE;
}

bool
may_read_subqueries(List *subqueries)
{
	ListCell   *cell;

	foreach(cell, subqueries)
	{
		if (!has_rights_for(lfirst_node(Query, cell)))
			return false;
	}
	return true;
}

static bool
may_ship(const ShippedQuery *shipped)
{
	return shipped->sql != NULL && may_read_subqueries(shipped->subqueries);
}

/*
 * The rows that were not found here might be moving here.  A lookup may ask one
 * other site even so, since finding the row there settles it.
 */
static bool
needs_cut(const QueryDesc *query, const Route *route, RouteChoice *choice, int eflags)
{
	if (!choice->has_read_rows || route->proviso != NULL || cut_find(query->snapshot) != NULL)
		return false;
	choice->is_tentative = route->tries_here_first &&
		(eflags & (EXEC_FLAG_SECOND_ATTEMPT | EXEC_FLAG_EXPLAIN_ONLY));
	return !choice->is_tentative;
}

static void
choose_site(QueryDesc *query, Route *route, RouteChoice *choice, int eflags, bool explains)
{
	SiteSet		sites;

	/* EXPLAIN can show a generic plan without values for its parameters. */
	if ((query->params == NULL && has_params_or_subplans((Node *) route->values)) ||
		(eflags & EXEC_FLAG_LAST_ATTEMPT))
		sites = 0;
	else
		sites = sufficient_sites(query, route, choice, explains);

	choice->site = NO_SITE;
	choice->is_tentative = route->proviso != NULL;
	if (route->query == NULL || SITE_IN(local_site(), sites))
	{
		if (!choice->is_tentative || (eflags & EXEC_FLAG_SECOND_ATTEMPT) == 0)
			choice->site = local_site();
		choice->spread = 0;
	}
	else if (needs_cut(query, route, choice, eflags))
		return;
	else if (choice->spread != 0 && may_ship(route_shipped_query(route)))
	{
		choice->shipped = route->shipped;
		choice->site = site_set_next(choice->spread, 0);
		choice->is_tentative = false;	/* it falls back by itself */
	}
	else if (sites != 0 && may_ship(route_shipped_query(route)))
	{
		choice->shipped = route->shipped;
		choice->site = pick_site(sites, (eflags & EXEC_FLAG_EXPLAIN_ONLY) == 0);

		/* Rows with several copies may still be found at several sites. */
		if (choice->site == NO_SITE && choice->writes)
			participant_raise_unreachable(site_set_next(sites, 0));
	}
}

/* The local plan under a node that only tells EXPLAIN about the route. */
static PlannedStmt *
explained_local_plan(const PlannedStmt *routed, const Route *route)
{
	PlannedStmt *stmt = makeNode(PlannedStmt);
	CustomScan *scan = makeNode(CustomScan);
	ListCell   *cell;

	*stmt = *route->local_plan;
	*scan = *(CustomScan *) routed->planTree;
	scan->scan.plan.lefttree = stmt->planTree;
	scan->scan.plan.targetlist = scan->custom_scan_tlist = NIL;
	foreach(cell, stmt->planTree->targetlist)
	{
		TargetEntry *entry = flatCopyTargetEntry(lfirst(cell));

		entry->expr = (Expr *) makeVarFromTargetEntry(OUTER_VAR, entry);
		scan->scan.plan.targetlist = lappend(scan->scan.plan.targetlist, entry);
	}
	stmt->planTree = &scan->scan.plan;
	return stmt;
}

RouteChoice *
route_choose(QueryDesc *query, Route *route, int eflags)
{
	bool		explains = (eflags & EXEC_FLAG_EXPLAIN_ONLY) || query->instrument_options != 0;
	RouteChoice choice = {.is_generic = route->is_generic,.local_plan = route->local_plan,
	.routed = query->plannedstmt,.is_cursor = (route->cursor_options & CURSOR_OPT_FAST_PLAN) != 0};

	if (route->query == NULL && !explains)
		choice.site = local_site();
	else
		choose_site(query, route, &choice, eflags, explains);

	if (choice.site == NO_SITE)
	{
		query->plannedstmt = route_general_plan(route, query->sourceText, query->params);
		return NULL;
	}
	if (choice.shipped == NULL)
	{
		query->plannedstmt = explains ? explained_local_plan(query->plannedstmt, route) :
			route->local_plan;
		if (!explains && !choice.is_tentative)
			return NULL;
	}
	return memcpy(palloc(sizeof(RouteChoice)), &choice, sizeof(RouteChoice));
}

void
route_begin(QueryDesc *query, RouteChoice *choice)
{
	Cut		   *cut = cut_find(query->snapshot);

	if (route_of(query->plannedstmt->planTree) != NULL)
		((RouteState *) query->planstate)->choice = *choice;
	if (query->estate->es_top_eflags & EXEC_FLAG_EXPLAIN_ONLY)
		return;
	if (choice->is_tentative)
		take_over_lookup(query, choice->routed, EXEC_FLAG_LAST_ATTEMPT);

	/* A cursor shows the rows as they were when it was declared. */
	if (!choice->is_cursor || choice->shipped == NULL)
		return;
	cut = cut ? cut : cut_begin(query->snapshot);
	cut_settle(cut, SITE_BIT(choice->site));
}

void
route_expect(QueryDesc *query, uint64 count)
{
	RouteState *state = (RouteState *) query->planstate;

	/* Reading ahead would lock rows that nobody has asked for. */
	if (!state->choice.writes || query->operation != CMD_SELECT)
		return;
	state->demand = count;
	if (state->stream != NULL)
		state->stream->demand = count;
}

static void
begin_route(CustomScanState *node, EState *estate, int eflags)
{
	if (outerPlan(node->ss.ps.plan) != NULL)
		outerPlanState(node) = ExecInitNode(outerPlan(node->ss.ps.plan), estate, eflags);
	else if (estate->es_instrument)
		((RouteState *) node)->usage = palloc0(MAX_SITES * sizeof(SiteUsage));
	(void) statement_of(estate);
}

static Involvement
first_involvement(const RouteState *state, WorkMark start)
{
	const RouteChoice *choice = &state->choice;
	List	   *sequences = NIL;
	ListCell   *cell;

	if (!choice->writes)
		return INVOLVE_ONCE;
	foreach(cell, choice->shipped->values)
	{
		Oid			sequence = sequence_of_expr(lfirst(cell));

		if (OidIsValid(sequence))
			sequences = lappend_oid(sequences, sequence);
	}
	if (secure_issued_values(sequences, start) && participants[choice->site].depth == 0 &&
		cut_find(state->base.ss.ps.state->es_snapshot) == NULL && !has_deferred_checks() &&
		can_commit_with_statement(state->base.ss.ps.state->es_plannedstmt, &participants[choice->site]))
		return INVOLVE_ONCE;
	return INVOLVE_WRITE;
}

static void
send_statement(RouteState *state)
{
	EState	   *estate = state->base.ss.ps.state;
	const RouteChoice *choice = &state->choice;
	SiteQuery	query = {.sql = choice->shipped->sql,.is_generic = choice->is_generic};
	Stream	   *stream = palloc0(sizeof(Stream));
	WorkMark	start = mark_local_work();

	values_evaluate(&query.params, choice->shipped->values, estate->es_param_list_info);
	stream->site = choice->site;
	stream->statement = statement_of(estate);
	stream->involvement = choice->writes ? INVOLVE_WRITE : INVOLVE_READ;
	stream->context = CurrentMemoryContext;
	stream->usage = state->usage ? &state->usage[choice->site] : NULL;
	stream->demand = state->demand;
	stream_open(stream, &query, state->base.ss.ss_ScanTupleSlot->tts_tupleDescriptor,
				first_involvement(state, start));
	state->stream = stream;
}

static void
spread_statement(RouteState *state)
{
	EState	   *estate = state->base.ss.ps.state;
	const RouteChoice *choice = &state->choice;
	SpreadWrite write = {estate, choice->spread, choice->local_plan, state->usage,
		{.sql = choice->shipped->sql,.is_generic = choice->is_generic},
	state->base.ss.ss_ScanTupleSlot->tts_tupleDescriptor, choice->copies};

	if (estate->es_plannedstmt->hasReturning)
	{
		state->returned = write.returned = tuplestore_begin_heap(false, false, work_mem);
		state->returned_row = ExecInitExtraTupleSlot(estate, write.desc, &TTSOpsMinimalTuple);
	}
	values_evaluate(&write.query.params, choice->shipped->values, estate->es_param_list_info);
	estate->es_processed = spread_write(&write);
}

static TupleTableSlot *
exec_route(CustomScanState *node)
{
	RouteState *state = (RouteState *) node;
	EState	   *estate = node->ss.ps.state;
	TupleTableSlot *row = node->ss.ss_ScanTupleSlot;
	MemoryContext caller;
	bool		found;

	if (outerPlanState(node) != NULL)
		return ExecProcNode(outerPlanState(node));
	if (state->choice.spread != 0)
	{
		if (state->returned == NULL)
			spread_statement(state);
		return state->returned &&
			tuplestore_gettupleslot(state->returned, true, false, state->returned_row) ?
			state->returned_row :
			NULL;
	}
	if (state->stream == NULL)
		send_statement(state);

	ExecClearTuple(row);
	ResetExprContext(node->ss.ps.ps_ExprContext);
	caller = MemoryContextSwitchTo(node->ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
	found = stream_next(state->stream, row->tts_values, row->tts_isnull);
	MemoryContextSwitchTo(caller);

	if (estate->es_plannedstmt->commandType != CMD_SELECT)
		estate->es_processed = state->stream->processed;
	return found ? ExecStoreVirtualTuple(row) : NULL;
}

static void
end_route(CustomScanState *node)
{
	ExecEndNode(outerPlanState(node));
	if (((RouteState *) node)->returned != NULL)
		tuplestore_end(((RouteState *) node)->returned);
}

static void
restart_route(CustomScanState *node)
{
	if (outerPlanState(node) != NULL)
		ExecReScan(outerPlanState(node));
	((RouteState *) node)->stream = NULL;
}

static List *
all_skipped(List *needs)
{
	List	   *names = NIL;
	ListCell   *cell;
	ListCell   *name;

	foreach(cell, needs)
	{
		TableNeed  *need = lfirst(cell);

		foreach(name, skipped_fragments(need->table, need->fragments, need->homes))
			names = lappend(names, list_length(needs) == 1 ? lfirst(name) :
							psprintf("%s.%s", get_rel_name(need->table->relid), (char *) lfirst(name)));
	}
	return names;
}

static void
explain_route(CustomScanState *node, List *ancestors, ExplainState *es)
{
	RouteState *state = (RouteState *) node;
	SiteSet		sites = state->choice.spread | SITE_BIT(state->choice.site);

	describe_sites(sites, es);
	describe_skipped(all_skipped(state->choice.needs), es);
	if (state->choice.shipped != NULL)
		describe_sql(state->choice.shipped->sql, es);
	describe_usage(sites, state->usage, es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = ROUTE_NODE_NAME,
	.BeginCustomScan = begin_route,
	.ExecCustomScan = exec_route,
	.EndCustomScan = end_route,
	.ReScanCustomScan = restart_route,
	.ExplainCustomScan = explain_route
};

static Node *
create_route(CustomScan *plan)
{
	RouteState *state = (RouteState *) newNode(sizeof(RouteState), T_CustomScanState);

	state->base.methods = &exec_methods;
	return (Node *) state;
}

static const CustomScanMethods route_methods = {ROUTE_NODE_NAME, create_route};

void
route_init(void)
{
	RegisterCustomScanMethods(&route_methods);
}

/*
 * planner.c
 *		The planner's hooks.
 *
 * A statement on global tables is first planned as if they were local, while the
 * hooks note which homes each scan needs.  If one site may hold them all, the
 * result is a route, which picks that site when it runs.  Otherwise the
 * statement is planned again, with scans that gather rows from several sites.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "catalog/dump_session.h"
#include "catalog/store.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "planner/containment.h"
#include "planner/cursor.h"
#include "planner/grouping.h"
#include "planner/home_filter.h"
#include "planner/kept_keys.h"
#include "planner/piece.h"
#include "planner/planner.h"
#include "planner/planning.h"
#include "planner/restriction.h"
#include "planner/rewrite.h"
#include "planner/scan_path.h"
#include "planner/shipping.h"
#include "planner/statistics.h"
#include "transaction/site_sql.h"

/* A plan with a round trip for each row suffers far more than others from too low an estimate. */
#define RISK_OF_REPEATS 10

static planner_hook_type next_planner;
static get_relation_info_hook_type next_get_relation_info;
static set_rel_pathlist_hook_type next_set_rel_pathlist;
static set_join_pathlist_hook_type next_set_join_pathlist;
static create_upper_paths_hook_type next_create_upper_paths;

/* NULL when ddb has no part in the innermost run of the planner. */
static Planning *current = NULL;
static int	current_options = 0;

static GlobalTable *
planned_table(const RangeTblEntry *rte)
{
	GlobalTable *table;

	if (current == NULL || rte->rtekind != RTE_RELATION)
		return NULL;

	/* Inlining may bring in tables that the survey did not see. */
	table = table_get(rte->relid);
	current->uses_global_tables |= table != NULL;

	/* Its scan runs a query of its own. */
	current->shares_snapshot |= table_is_split(table);
	return table;
}

static void
on_relation_info(PlannerInfo *root, Oid relid, bool is_parent, RelOptInfo *rel)
{
	GlobalTable *table = planned_table(planner_rt_fetch(rel->relid, root));

	if (next_get_relation_info != NULL)
		next_get_relation_info(root, relid, is_parent, rel);
	if ((current == NULL || current->mode != PLAN_GLOBALLY) && (modes_in_use() & MODES_NOT_SYNC))
		hide_lagging_rows(root, rel, relid);
	if (table != NULL && current->mode == PLAN_GLOBALLY)
	{
		if (scanned_through(root, rel) == NULL)
			prepare_row_identity(current, root, rel, table);
		use_global_statistics(root, rel, table);
	}
	if (table == NULL)
		prepare_member(current, root, rel);
	else
		prepare_cursor(current, root, rel->relid);
}

static bool
is_planning_for_sites(void)
{
	return current != NULL && current->mode == PLAN_GLOBALLY && current->uses_global_tables;
}

static void
on_relation_paths(PlannerInfo *root, RelOptInfo *rel, Index rti, RangeTblEntry *rte)
{
	GlobalTable *table = planned_table(rte);

	if (next_set_rel_pathlist != NULL)
		next_set_rel_pathlist(root, rel, rti, rte);
	if (IS_DUMMY_REL(rel) || (table != NULL && scanned_through(root, rel) != NULL))
		return;
	if (rte->rtekind == RTE_SUBQUERY && root->parse->rowMarks != NIL)
		note_view_lock(current, root, rel);
	if (rte->rtekind == RTE_SUBQUERY && is_planning_for_sites())
		add_subquery_pieces(root, rel);
	else if (table == NULL)
		prune_member(current, root, rel);
	else if (current->mode == PLAN_GLOBALLY)
		replace_scan_paths(current, root, rel, table);
	else
		current->restrictions = lappend(current->restrictions,
										restrict_scan(root, rel, &current->values, false));
}

static void
on_join_paths(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer, RelOptInfo *inner,
			  JoinType type, JoinPathExtraData *extra)
{
	JoinSplit	split = {outer, inner, type, *extra};

	if (next_set_join_pathlist != NULL)
		next_set_join_pathlist(root, rel, outer, inner, type, extra);
	if (!is_planning_for_sites() || rel->fdwroutine != NULL || IS_OTHER_REL(rel))
		return;
	add_join_pieces(root, rel, &split);
	add_reduced_joins(root, rel, &split);
	remember_split(root, rel, &split);
}

static void
on_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *output,
			   void *extra)
{
	if (next_create_upper_paths != NULL)
		next_create_upper_paths(root, stage, input, output, extra);
	if (stage == UPPERREL_GROUP_AGG)
		add_aggregate_paths(root, input, output, extra);
	if (is_planning_for_sites())
		add_upper_pieces(root, stage, input, output, extra);
	if (current == NULL || stage != UPPERREL_FINAL)
		return;
	if (root->parent_root == NULL)
	{
		current->final_pieces = pieces_of(input);
		current->final_targets = root->processed_tlist;
	}
	if (current->is_in_federation)
		redirect_inlined_calls(root);
	add_write_plan(current, root, output);
}

static PlannedStmt *
run_planner(Planning *planning, Query *query, const char *sql, int options, ParamListInfo params)
{
	Planning   *outer = current;
	int			outer_options = current_options;
	PlannedStmt *stmt;

	current = planning;
	current_options = options;
	if (planning != NULL)
	{
		planning->options = options;
		options &= planning->calls_far_reader ? ~CURSOR_OPT_PARALLEL_OK : ~0;
	}
	PG_TRY();
	{
		stmt = (next_planner ? next_planner : standard_planner) (query, sql, options, params);
	}
	PG_FINALLY();
	{
		current = outer;
		current_options = outer_options;
	}
	PG_END_TRY();

	/* A plan depends on layouts, and on those of tables that keys lead to. */
	if (planning != NULL && planning->uses_global_tables)
		stmt->relationOids = lappend_oid(stmt->relationOids, catalog_relid(CATALOG_LAYOUT));

	/* A plan has no room of its own for this mark. */
	if (planning != NULL && planning->shares_snapshot)
		stmt->relationOids = lcons_oid(InvalidOid, stmt->relationOids);
	return stmt;
}

bool
is_planning(void)
{
	return current != NULL;
}

bool
plan_may_lag(void)
{
	return (current_options & CURSOR_OPT_MAY_LAG) != 0;
}

bool
plan_shares_snapshot(const PlannedStmt *stmt)
{
	return stmt->relationOids != NIL && linitial_oid(stmt->relationOids) == InvalidOid;
}

bool
plan_may_need_cut(const PlannedStmt *stmt)
{
	return federation_get() != NULL &&
		(plan_shares_snapshot(stmt) || list_member_oid(stmt->relationOids, catalog_relid(CATALOG_LAYOUT)));
}

PlannedStmt *
plan_locally(Query *query, const char *sql, int options, ParamListInfo params)
{
	return run_planner(NULL, query, sql, options, params);
}

static PlannedStmt *
plan_as_written(Planning *planning, Query *query, const char *sql, int options, ParamListInfo params)
{
	PlannedStmt *stmt;
	ListCell   *cell;

	planning->mode = PLAN_GLOBALLY;
	planning->calls_volatile_code = (planning->uses_global_tables || planning->member_writes != NIL) &&
		calls_volatile_user_function((Node *) query);
	foreach(cell, planning->member_writes)
		prepare_member_write(planning, lfirst(cell));
	foreach(cell, planning->writes)
		choose_write_method(planning, lfirst(cell));
	stmt = run_planner(planning, query, sql, options, params);
	attach_write_plans(planning, stmt);
	stmt->invalItems = list_concat(stmt->invalItems, planning->view_locks);

	/* Most of its cost is then the network's, or that of other sites. */
	if (planning->uses_global_tables)
		stmt->jitFlags = 0;
	return stmt;
}

static PlannedStmt *
plan_rewritten(const Query *query, bool narrows, bool *could_narrow, const char *sql,
			   int options, ParamListInfo params)
{
	Planning	planning = {.params = params,.is_generic = params == NULL,.is_in_federation = true};
	Query	   *copy = copyObject(unconstify(Query *, query));

	if (!rewrite_as_joins(copy, narrows, could_narrow))
		return NULL;
	survey_query(copy, &planning);
	return plan_as_written(&planning, copy, sql, options, params);
}

static PlannedStmt *
cheaper(PlannedStmt *a, PlannedStmt *b)
{
	return a == NULL || (b != NULL && b->planTree->total_cost < a->planTree->total_cost) ? b : a;
}

/* Whether subqueries do better as joins is told by planning both. */
static PlannedStmt *
plan_globally(Planning *planning, Query *query, const char *sql, int options, ParamListInfo params)
{
	PlannedStmt *rewritten = NULL;
	PlannedStmt *written;
	bool		could_narrow = false;

	if (planning->uses_global_tables && !planning->uses_members &&
		(planning->has_sublinks || planning->has_union) && ddb_decorrelate)
		rewritten = plan_rewritten(query, false, &could_narrow, sql, options, params);
	if (could_narrow)
		rewritten = cheaper(rewritten,
							plan_rewritten(query, true, &could_narrow, sql, options, params));
	if (rewritten != NULL && ddb_join_strategy != STRATEGY_AUTO)
		return rewritten;
	written = plan_as_written(planning, query, sql, options, params);
	return rewritten == NULL ||
		written->planTree->total_cost * (planning->repeats_scans ? RISK_OF_REPEATS : 1) <
		rewritten->planTree->total_cost ?
		written :
		rewritten;
}

static PlannedStmt *
survey_and_plan_globally(Query *query, const char *sql, int options, ParamListInfo params)
{
	Planning	planning = {.params = params,.is_generic = params == NULL,.is_in_federation = true};

	survey_query(query, &planning);
	return plan_globally(&planning, query, sql, options, params);
}

static PlannedStmt *
survey_and_plan_by(JoinStrategy strategy, Planning *planning, Query *query, const char *sql,
				   int options, bool may_rewrite)
{
	int			usual = ddb_join_strategy;
	PlannedStmt *stmt;

	survey_query(query, planning);
	ddb_join_strategy = strategy;
	PG_TRY();
	{
		stmt = (may_rewrite ? plan_globally : plan_as_written) (planning, query, sql, options,
																planning->params);
	}
	PG_FINALLY();
	{
		ddb_join_strategy = usual;
	}
	PG_END_TRY();
	return stmt;
}

PlannedStmt *
plan_by_strategy(Query *query, const char *sql, int options, ParamListInfo params,
				 JoinStrategy strategy)
{
	Planning	planning = {.params = params,.is_in_federation = true,.rights_are_checked = true};

	return survey_and_plan_by(strategy, &planning, query, sql, options, true);
}

List *
colocated_pieces(Query *query, const char *sql, ParamListInfo params, List **outputs)
{
	Planning	planning = {.params = params,.is_in_federation = true};
	bool		could_narrow;

	(void) rewrite_as_joins(query, false, &could_narrow);
	if (survey_and_plan_by(STRATEGY_COLOCATED, &planning, query, sql, 0, false)->subplans != NIL)
		return NIL;
	*outputs = planning.final_targets;
	return planning.final_pieces;
}

static bool
adds_rows(const Query *query)
{
	ListCell   *cell;

	foreach(cell, query->mergeActionList)
	{
		if (lfirst_node(MergeAction, cell)->commandType == CMD_INSERT)
			return true;
	}
	return query->commandType == CMD_INSERT;
}

/* False if no one site can do the statement's writes, whatever rows they hit. */
static bool
restrict_writes(Planning *planning)
{
	ListCell   *cell;

	if (planning->uses_members)
		return false;
	foreach(cell, planning->writes)
	{
		Query	   *query = lfirst(cell);
		GlobalTable *table = table_get(rt_fetch(query->resultRelation, query->rtable)->relid);
		Restriction *restriction;

		if (is_positioned(query))
			return false;
		if (!write_is_contained(query, table) &&
			(query != planning->statement ||
			 (planning->proviso = proviso_for_update(query, table)) == NULL))
			return false;
		if (!adds_rows(query))
			continue;
		restriction = restrict_insert(query, table, &planning->values);
		if (restriction == NULL)
			return false;
		planning->restrictions = lappend(planning->restrictions, restriction);
	}
	return true;
}

/* The sites that can run it alone for sure, and those that may turn out to. */
static void
find_sufficient_sites(List *restrictions, SiteSet *certain, SiteSet *possible)
{
	ListCell   *cell;

	*certain = *possible = federation_require()->sites;
	foreach(cell, restrictions)
	{
		Restriction *restriction = lfirst(cell);
		SiteSet		sites = sites_for_restriction(restriction, restriction->homes);

		*certain &= restriction->row_values == NIL ? sites : 0;
		if (restriction_is_final(restriction))
			*possible &= sites;
	}
}

/* The route's columns come from a range table entry that only EXPLAIN reads. */
static void
set_route_columns(CustomScan *scan, PlannedStmt *stmt)
{
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	ListCell   *cell;

	rte->rtekind = RTE_SUBQUERY;
	rte->eref = makeAlias("result", NIL);
	stmt->rtable = lappend(list_copy(stmt->rtable), rte);
	foreach(cell, stmt->planTree->targetlist)
	{
		TargetEntry *entry = lfirst(cell);
		TargetEntry *source;
		TargetEntry *output;

		if (entry->resjunk)
			continue;
		source = flatCopyTargetEntry(entry);
		source->resno = (AttrNumber) (list_length(scan->custom_scan_tlist) + 1);
		output = flatCopyTargetEntry(source);
		output->expr = (Expr *) makeVarFromTargetEntry(INDEX_VAR, source);
		source->expr = (Expr *) makeVarFromTargetEntry(list_length(stmt->rtable), source);

		rte->eref->colnames = lappend(rte->eref->colnames,
									  makeString(entry->resname ? entry->resname : "?column?"));
		scan->custom_scan_tlist = lappend(scan->custom_scan_tlist, source);
		scan->scan.plan.targetlist = lappend(scan->scan.plan.targetlist, output);
	}
}

/*
 * The result has the local plan's range table, for the same locks and privilege
 * checks, and its cost, so that the plan cache chooses as it would for that.
 */
PlannedStmt *
replace_plan(const PlannedStmt *planned, const char *node_name, void *private)
{
	PlannedStmt *stmt = makeNode(PlannedStmt);
	CustomScan *scan = make_custom_scan(node_name, NIL, private, NIL);
	Plan	   *local = planned->planTree;

	*stmt = *planned;
	set_route_columns(scan, stmt);
	scan->scan.plan.startup_cost = local->startup_cost;
	scan->scan.plan.total_cost = local->total_cost;
	scan->scan.plan.plan_rows = local->plan_rows;
	scan->scan.plan.plan_width = local->plan_width;

	stmt->planTree = &scan->scan.plan;
	stmt->subplans = stmt->rowMarks = stmt->resultRelations = stmt->appendRelations = NIL;
	stmt->paramExecTypes = NIL;
	stmt->rewindPlanIDs = NULL;
	stmt->parallelModeNeeded = false;
	stmt->jitFlags = 0;
	forget_partition_pruning(stmt);
	return stmt;
}

/* Could each site change its own rows, if none of them has a replica? */
static bool
may_spread(const Query *query, List *restrictions)
{
	int			writes = 0;
	ListCell   *cell;

	if ((query->commandType != CMD_UPDATE && query->commandType != CMD_DELETE &&
		 (source_of_insert(query) == 0 || list_length(restrictions) == 1)) ||
		query->hasModifyingCTE)
		return false;
	foreach(cell, restrictions)
		writes += ((Restriction *) lfirst(cell))->use != USE_READ;
	return writes == 1;
}

static PlannedStmt *
plan_with_route(Planning *planning, Query *query, const char *sql, int options, ParamListInfo params)
{
	Query	   *original = copyObject(query);
	Route	   *route = make_route();
	SiteSet		certain;
	SiteSet		possible;
	bool		is_local;

	planning->mode = PLAN_AND_OBSERVE;
	route->proviso = planning->proviso;
	route->local_plan = run_planner(planning, with_proviso(query, route->proviso), sql, options,
									params);
	if (route->proviso != NULL && list_length(planning->restrictions) == 1)
		restrict_to_new_home(linitial(planning->restrictions), original->targetList,
							 &planning->values);
	find_sufficient_sites(planning->restrictions, &certain, &possible);
	is_local = SITE_IN(local_site(), certain);

	/* Whether a cursor can scroll is read off the top of its plan. */
	if (is_local && (options & (CURSOR_OPT_SCROLL | CURSOR_OPT_FAST_PLAN)))
		return route->local_plan;
	options = cursor_options(planning, route->local_plan);

	/*
	 * A cursor is routed when it is declared, and what is stable may change
	 * by its FETCH.
	 */
	route->may_spread = may_spread(original, planning->restrictions);
	if ((possible == 0 && !route->may_spread) ||
		((options & CURSOR_OPT_SCROLL) && !SITE_IN(local_site(), possible)) ||
		((options & CURSOR_OPT_FAST_PLAN) && contain_mutable_functions((Node *) planning->values)))
		return survey_and_plan_globally(original, sql, options, params);

	route->restrictions = planning->restrictions;
	route->values = planning->values;
	route->query = is_local && route->proviso == NULL ? NULL : original;
	route->tries_here_first = !is_local && !(options & (CURSOR_OPT_SCROLL | CURSOR_OPT_FAST_PLAN)) &&
		is_lookup_by_key(original, route->restrictions) && !write_fires_triggers(original);
	route->cursor_options = options;
	route->is_generic = planning->is_generic;
	return scroll_like_local_plan(replace_plan(route->local_plan, ROUTE_NODE_NAME, route));
}

/*
 * PostgreSQL's plan is needed even so, for its locks and privilege checks.  For a
 * write that is all, so it is made for no rows.  A query that comes out as one scan
 * has sent the link all that there is to send.
 */
static PlannedStmt *
plan_with_legs(Planning *planning, Query *query, const char *sql, int options, ParamListInfo params)
{
	Query	   *original = copyObject(query);
	LegsPlan   *legs = query->commandType == CMD_SELECT ? NULL : plan_legs(original, 0);
	PlannedStmt *stmt;

	if (legs != NULL)
	{
		query->jointree->quals = makeBoolConst(false, false);
		planning->member_writes = NIL;
	}
	stmt = plan_globally(planning, query, sql, options, params);
	if (query->commandType == CMD_SELECT &&
		(scan_plan_of(stmt->planTree) == NULL || stmt->subplans != NIL))
		legs = plan_legs(original, stmt->planTree->plan_rows);
	if (legs == NULL)
		return stmt;
	stmt = replace_plan(stmt, LEGS_NODE_NAME, legs);

	/*
	 * Legs are the same for any parameters, so the plan cache should keep one
	 * plan.
	 */
	stmt->planTree->startup_cost = stmt->planTree->total_cost = 0;
	return stmt;
}

/*
 * PostgreSQL's foreign key triggers fire only for contained writes, whose
 * related rows are all at this site.
 */
static bool
is_foreign_key_query(const Query *query, const char *sql)
{
	static const char *const openings[] = {"SELECT 1 FROM ONLY \"", "DELETE FROM ONLY \"",
	"UPDATE ONLY \"", "SELECT 1 FROM \"", "DELETE FROM \"", "UPDATE \""};

	if (!InNoForceRLSOperation() || sql == NULL || strstr(sql, " OPERATOR(") == NULL)
		return false;
	for (int i = 0; i < lengthof(openings); i++)
	{
		if (strncmp(sql, openings[i], strlen(openings[i])) == 0)
			return strstr(openings[i], "ONLY") != NULL ||
				linitial_node(RangeTblEntry, query->rtable)->relkind == RELKIND_PARTITIONED_TABLE;
	}
	return false;
}

/*
 * PostgreSQL checks foreign keys so when a partition comes or goes, which the origin
 * has done, and when a site's dump is restored, which holds only some parents.
 */
static bool
is_repeated_validation(const char *sql)
{
	return sql != NULL && strncmp(sql, "SELECT fk.\"", 11) == 0 &&
		strstr(sql, " pk ON ( pk.\"") != NULL && (site_sql_in_progress() || session_restores_site());
}

/* pg_dump names one table in each query.  A linked one still has to be fetched. */
static bool
dumps_global_table(const Query *query)
{
	return query->commandType == CMD_SELECT && !query->hasSubLinks && list_length(query->rtable) == 1 &&
		table_is_global(linitial_node(RangeTblEntry, query->rtable)->relid);
}

PlannedStmt *
plan_surveyed(Planning *planning, Query *query, const char *sql, int options)
{
	if (planning->uses_members && !planning->uses_global_tables && !(options & CURSOR_OPT_SCROLL) &&
		may_have_legs(query, planning))
		return plan_with_legs(planning, query, sql, options, planning->params);
	if (planning->uses_global_tables && restrict_writes(planning))
		return plan_with_route(planning, query, sql, options, planning->params);
	return plan_globally(planning, query, sql, options, planning->params);
}

/* A route's local plan shares the list. */
static void
mark_as_lending(PlannedStmt *stmt)
{
	PlanInvalItem *mark = makeNode(PlanInvalItem);

	mark->cacheId = LENDS_SNAPSHOT_MARK;
	stmt->invalItems = lappend(list_copy(stmt->invalItems), mark);
}

static PlannedStmt *
on_plan(Query *query, const char *sql, int options, ParamListInfo params)
{
	Planning	planning = {.params = params,.is_generic = params == NULL};
	PlannedStmt *stmt;

	if (is_repeated_validation(sql))
		query->jointree->quals = makeBoolConst(false, false);
	if (!catalog_is_installed() || site_sql_is_running(sql) || is_foreign_key_query(query, sql))
		return run_planner(NULL, query, sql, options, params);
	if (session_is_dump() && dumps_global_table(query))
		return run_planner(NULL, query, sql, options | CURSOR_OPT_MAY_LAG, params);
	planning.is_in_federation = federation_get() != NULL;
	survey_query(query, &planning);
	stmt = (may_depend_on_copies(&planning) ? plan_with_choice : plan_surveyed) (&planning, query, sql, options);
	if (planning.calls_stable_code && !planning.needs_other_snapshots && stmt->commandType == CMD_SELECT &&
		!stmt->hasModifyingCTE && stmt->rowMarks == NIL)
		mark_as_lending(stmt);
	return stmt;
}

ShippedQuery *
route_shipped_query(Route *route)
{
	if (route->shipped == NULL)
	{
		ShippedQuery *shipped = cursor_can_go(route) ?
			ship_query(with_proviso(route->query, route->proviso)) : palloc0(sizeof(ShippedQuery));
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(route));
		ShippedQuery *kept = palloc(sizeof(ShippedQuery));

		kept->sql = shipped->sql ? pstrdup(shipped->sql) : NULL;
		kept->values = copyObject(shipped->values);
		kept->subqueries = copyObject(shipped->subqueries);
		route->shipped = kept;
		MemoryContextSwitchTo(caller);
	}
	return route->shipped;
}

PlannedStmt *
route_general_plan(Route *route, const char *sql, ParamListInfo params)
{
	if (route->general_plan == NULL)
	{
		PlannedStmt *stmt = survey_and_plan_globally(copyObject(route->query), sql,
													 route->cursor_options,
													 route->is_generic ? NULL : params);
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(route));

		route->general_plan = copyObject(stmt);
		MemoryContextSwitchTo(caller);
	}
	return route->general_plan;
}

void
planner_init(void)
{
	plan_nodes_init();
	next_planner = planner_hook;
	planner_hook = on_plan;
	next_get_relation_info = get_relation_info_hook;
	get_relation_info_hook = on_relation_info;
	next_set_rel_pathlist = set_rel_pathlist_hook;
	set_rel_pathlist_hook = on_relation_paths;
	next_set_join_pathlist = set_join_pathlist_hook;
	set_join_pathlist_hook = on_join_paths;
	next_create_upper_paths = create_upper_paths_hook;
	create_upper_paths_hook = on_upper_paths;
}

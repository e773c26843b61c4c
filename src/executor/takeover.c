/*
 * takeover.c
 *		The executor's hooks.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/capture.h"
#include "executor/choice.h"
#include "executor/current_row.h"
#include "executor/foreign_modify.h"
#include "executor/member_moves.h"
#include "executor/repeatable.h"
#include "executor/route.h"
#include "executor/site_cursor.h"
#include "executor/stable_calls.h"
#include "executor/stream.h"
#include "executor/takeover.h"
#include "nodes/nodeFuncs.h"
#include "planner/containment.h"
#include "planner/planner.h"
#include "transaction/cut.h"
#include "transaction/serve.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

static ExecutorStart_hook_type next_start;
static ExecutorRun_hook_type next_run;
static ExecutorFinish_hook_type next_finish;
static ExecutorEnd_hook_type next_end;

static List *takeovers = NIL;

static Takeover *
find_takeover(const EState *estate)
{
	for (int i = list_length(takeovers) - 1; i >= 0; i--)
	{
		if (((Takeover *) list_nth(takeovers, i))->estate == estate)
			return list_nth(takeovers, i);
	}
	return NULL;
}

static void
forget_takeover(void *takeover)
{
	takeovers = list_delete_ptr(takeovers, takeover);
}

Takeover *
take_over(PlanState *node, ExecProcNodeMtd run, void *state)
{
	Takeover   *takeover = find_takeover(node->state);

	if (takeover == NULL)
	{
		MemoryContext caller;

		takeover = palloc0(sizeof(Takeover));
		takeover->estate = node->state;
		takeover->cleanup.func = forget_takeover;
		takeover->cleanup.arg = takeover;
		MemoryContextRegisterResetCallback(node->state->es_query_cxt, &takeover->cleanup);
		caller = MemoryContextSwitchTo(TopMemoryContext);
		takeovers = lappend(takeovers, takeover);
		MemoryContextSwitchTo(caller);
	}
	takeover->nodes = lappend(takeover->nodes, node);
	takeover->node_states = lappend(takeover->node_states, state);
	ExecSetExecProcNode(node, run);
	return takeover;
}

bool
is_taken_over(const PlanState *node)
{
	Takeover   *takeover = find_takeover(node->state);

	return takeover != NULL && list_member_ptr(takeover->nodes, node);
}

void *
takeover_state(const PlanState *node)
{
	Takeover   *takeover = find_takeover(node->state);
	ListCell   *cell;

	foreach(cell, takeover->nodes)
	{
		if (lfirst(cell) == node)
			return list_nth(takeover->node_states, foreach_current_index(cell));
	}
	pg_unreachable();
}

static bool
has_triggers(List *infos)
{
	ListCell   *cell;

	foreach(cell, infos)
	{
		ResultRelInfo *info = lfirst(cell);

		/* A partitioned view's mark never fires. */
		if (info->ri_TrigDesc != NULL &&
			info->ri_TrigDesc->numtriggers >
			(info->ri_RelationDesc->rd_rel->relkind == RELKIND_VIEW))
			return true;
	}
	return false;
}

bool
statement_has_triggers(const EState *estate)
{
	return has_triggers(estate->es_opened_result_relations) ||
		has_triggers(estate->es_tuple_routing_result_relations);
}

static bool
take_over_nodes(PlanState *node, void *context)
{
	if (node == NULL || (context != NULL && list_member_ptr(context, node)))
		return false;
	if (IsA(node, ModifyTableState))
		take_over_modify((ModifyTableState *) node);
	else if (IsA(node, LockRowsState))
		take_over_locking((LockRowsState *) node);
	return node->state->es_plannedstmt->rowMarks != NIL &&
		planstate_tree_walker(node, take_over_nodes, node->state->es_subplanstates);
}

/* The walk skips subplans, which are all in one list, so that none is seen twice. */
static void
take_over_plan(QueryDesc *query, const PlannedStmt *given)
{
	Takeover   *takeover;
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	ListCell   *cell;

	(void) take_over_nodes(query->planstate, NULL);
	foreach(cell, query->estate->es_subplanstates)
		(void) take_over_nodes(lfirst(cell), NULL);
	MemoryContextSwitchTo(caller);

	takeover = find_takeover(query->estate);
	if (takeover != NULL)
	{
		takeover->stmt = given;
		takeover->top = query->planstate;
	}
}

/*
 * PostgreSQL checks a reference again if this transaction wrote the row, even
 * unchanged, and would look for the parent at this site only.  The update is
 * contained, so it cannot change a reference that is not, nor a deferrable key.  A
 * duplicate of that is ddb's to check, which knows at any site when it is due.  Nor
 * can it change the reference that places a row, which may be waiting for its cascade.
 */
static void
skip_distant_checks(ResultRelInfo *info)
{
	TriggerDesc *triggers = info->ri_TrigDesc;
	GlobalTable *table = triggers ? table_get(RelationGetRelid(info->ri_RelationDesc)) : NULL;
	ListCell   *cell;

	for (int i = 0; table != NULL && i < triggers->numtriggers; i++)
	{
		if (triggers->triggers[i].tgfoid == F_UNIQUE_KEY_RECHECK)
			triggers->triggers[i].tgenabled = TRIGGER_DISABLED;
	}
	foreach(cell, table ? table_keys(table)->references : NIL)
	{
		ForeignKey *key = lfirst(cell);

		if (reference_is_contained(key) && !(key->places_child && table->follows_parent && table->nhomes > 1))
			continue;
		for (int i = 0; i < triggers->numtriggers; i++)
		{
			if (triggers->triggers[i].tgconstraint == key->deferral.constraint &&
				triggers->triggers[i].tgfoid == F_RI_FKEY_CHECK_UPD)
				triggers->triggers[i].tgenabled = TRIGGER_DISABLED;
		}
	}
}

/*
 * A snapshot that later statements will use needs its cut before anything is read
 * with it.  A cut also renews one that was taken before a wait for a change of
 * layout, as that of EXECUTE is.  Returns the cut if it is new.
 */
static Cut *
begin_cut(QueryDesc *query, int eflags, bool must_be_later)
{
	Oid			changed = query->snapshot ? table_changed_after(query->plannedstmt, query->snapshot) : InvalidOid;
	Cut		   *cut = NULL;

	if (!must_be_later && !OidIsValid(changed) && !IsolationUsesXactSnapshot() &&
		!plan_shares_snapshot(query->plannedstmt) && !call_shares_snapshot(query->snapshot))
		return NULL;
	if (query->snapshot == NULL || federation_get() == NULL)
		return NULL;
	if (!is_site_connection() && !IsParallelWorker() && cut_find(query->snapshot) == NULL)
		cut = cut_begin(query->snapshot);
	if (cut != NULL && (eflags & EXEC_FLAG_EXPLAIN_ONLY))
		cut_fix(cut);
	if (OidIsValid(changed))
		table_check_snapshot(table_changed_after(query->plannedstmt, query->snapshot), query->snapshot);
	return cut;
}

static bool
locks_view(const QueryDesc *query)
{
	return query->operation == CMD_SELECT && query->plannedstmt->rowMarks != NIL &&
		view_locks_of(query->plannedstmt) != NIL;
}

static void
start_statement(QueryDesc *query, int eflags)
{
	CopyChoice *copies = copy_choice_of(query->plannedstmt->planTree);
	SiteSet		members = copies != NULL ? choose_copies(query, copies, eflags) : 0;
	bool		has_confirmed = members != 0;
	Cut		   *cut = begin_cut(query, eflags, has_confirmed);
	bool		is_cursor = is_starting_cursor();
	bool		lends = plan_lends_snapshot(query->plannedstmt);
	Route	   *route;
	PlannedStmt *given;
	bool		tries_here;
	RouteChoice *choice = NULL;
	PlannedStmt *stmt;
	ListCell   *cell;

	if (has_confirmed && cut_find(query->snapshot) != NULL)
		cut_add_witnesses(cut_find(query->snapshot), members);
	if (cut != NULL && copies != NULL)
		choose_plan(query, copies, eflags);
	given = query->plannedstmt;
	route = route_of(given->planTree);
	tries_here = route != NULL && route->tries_here_first && query->instrument_options == 0 &&
		(eflags & (EXEC_FLAG_EXPLAIN_ONLY | EXEC_FLAGS_ATTEMPT)) == 0;
	if (tries_here)
		query->plannedstmt = route->local_plan;
	else if (route != NULL)
		choice = route_choose(query, route, eflags);

	(next_start ? next_start : standard_ExecutorStart) (query, eflags & ~EXEC_FLAGS_ATTEMPT);

	foreach(cell, query->estate->es_opened_result_relations)
		skip_distant_checks(lfirst(cell));
	if ((query->plannedstmt->resultRelations != NIL || has_confirmed) &&
		(modes_in_use() & MODES_NOT_SYNC))
	{
		choice_note_start(query, has_confirmed);
		capture_statement(query->estate);
	}
	if (XactIsoLevel == XACT_REPEATABLE_READ)
		repeatable_note_start(query, copies, copies != NULL && !copies->writes && given == copies->planned);
	if (is_cursor)
		cursor_opened(query->estate);

	stmt = query->plannedstmt;
	if (tries_here)
		take_over_lookup(query, given, EXEC_FLAG_SECOND_ATTEMPT);
	else if (choice != NULL)
		route_begin(query, choice);
	else if ((stmt->resultRelations != NIL || stmt->rowMarks != NIL) &&
			 (eflags & EXEC_FLAG_EXPLAIN_ONLY) == 0)
		take_over_plan(query, given);
	if (eflags & EXEC_FLAG_EXPLAIN_ONLY)
		return;
	if (locks_view(query))
		statement_of(query->estate)->moves_checked = member_moves_so_far();
	if (lends)
		lend_link_snapshots(query);
	if (list_length(stmt->rtable) > 1)
		prepare_link_scans(query);
	start_at_sites_together(query, cut);
	if (is_cursor)
		start_cursor_at_links(query);
}

static void
on_start(QueryDesc *query, int eflags)
{
	bool		has_pushed;

	cut_rejoin(query->snapshot);
	has_pushed = push_own_snapshot(query);
	start_statement(query, eflags);
	if (has_pushed)
		PopActiveSnapshot();
}

/* The caller does not know if the query has been given a snapshot of its own. */
static void
on_run(EXECUTOR_RUN_PARAMETERS)
{
	bool		pushes = query->snapshot != NULL && (!ActiveSnapshotSet() || query->snapshot != GetActiveSnapshot());

	if (route_of(query->plannedstmt->planTree) != NULL)
		route_expect(query, count);
	if (query->plannedstmt->rowMarks != NIL && find_takeover(query->estate) != NULL)
		find_takeover(query->estate)->asked = count;
	if (pushes)
		PushActiveSnapshot(query->snapshot);
	(next_run ? next_run : standard_ExecutorRun) (EXECUTOR_RUN_ARGUMENTS);
	if (pushes)
		PopActiveSnapshot();
	if (locks_view(query))
		require_no_missed_lock(query->estate);
	if (query->operation != CMD_SELECT)
		finish_foreign_writes(query->estate);
	if (query->estate->es_top_eflags & EXEC_FLAG_USES_PRIMARIES)
		repeatable_check(query);
}

static void
finish_writes(EState *estate)
{
	Takeover   *takeover = find_takeover(estate);
	MemoryContext caller;

	if (takeover == NULL || takeover->writes == NULL)
		return;
	caller = MemoryContextSwitchTo(estate->es_query_cxt);
	write_set_finish(takeover->writes);
	MemoryContextSwitchTo(caller);
}

/* Has a write of PostgreSQL's own taken all the rows of those in WITH? */
static bool
native_write_came_last(const QueryDesc *query)
{
	ListCell   *cell;

	foreach(cell, query->estate->es_auxmodifytables)
	{
		if (!((ModifyTableState *) lfirst(cell))->mt_done)
			return false;
	}
	return query->operation != CMD_SELECT && !is_taken_over(query->planstate);
}

/* Keys and triggers have their turn in the order of the writes. */
static void
on_finish(QueryDesc *query)
{
	bool		goes_first = query->estate->es_auxmodifytables != NIL && native_write_came_last(query);

	if (goes_first)
		finish_writes(query->estate);

	/* This runs data-modifying WITH clauses to their end. */
	(next_finish ? next_finish : standard_ExecutorFinish) (query);
	capture_finish_statement(query->estate);
	if (!goes_first)
		finish_writes(query->estate);
	if (query->estate->es_top_eflags & EXEC_FLAG_USES_PRIMARIES)
		repeatable_check(query);
}

static void
on_end(QueryDesc *query)
{
	/*
	 * PostgreSQL advances it for the next action of a rule, and it must not
	 * be registered then.
	 */
	Snapshot	spent = query->operation != CMD_SELECT || !query->plannedstmt->canSetTag ?
		query->snapshot : NULL;

	(next_end ? next_end : standard_ExecutorEnd) (query);
	cuts_release_unused(spent);
}

void
executor_init(void)
{
	next_start = ExecutorStart_hook;
	ExecutorStart_hook = on_start;
	next_run = ExecutorRun_hook;
	ExecutorRun_hook = on_run;
	next_finish = ExecutorFinish_hook;
	ExecutorFinish_hook = on_finish;
	next_end = ExecutorEnd_hook;
	ExecutorEnd_hook = on_end;
	stable_calls_init();
}

/*
 * stable_calls.c
 *		Calls of stable functions that no plan foretold.
 *
 * PL/pgSQL's simple expressions, CALL's arguments and COPY call them without a
 * statement that has given the snapshot a cut.  The function's first query then
 * does.  That may change the snapshot, so a function gets a copy of one that an
 * executor is reading with.  So does a query whose function this hook does not see.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/function_body.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/stable_callers.h"
#include "executor/stable_calls.h"
#include "fmgr.h"
#include "planner/planner.h"
#include "tcop/pquery.h"
#include "transaction/cut.h"
#include "transaction/serve.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

static needs_fmgr_hook_type next_needs_hook;
static fmgr_hook_type next_hook;

/* For each call that is running, after an entry for none: its snapshot or NULL, and whether that is a copy. */
static List *snapshots = NIL;
static List *are_copies = NIL;

bool
call_shares_snapshot(Snapshot snapshot)
{
	return llast(snapshots) == snapshot;
}

bool
push_own_snapshot(QueryDesc *query)
{
	Snapshot	shared = query->snapshot;

	if (shared == NULL || shared->regd_count <= 1 || IsolationUsesXactSnapshot() || cut_find(shared) != NULL ||
		call_shares_snapshot(shared) || !plan_may_need_cut(query->plannedstmt))
		return false;
	PushCopiedSnapshot(shared);
	query->snapshot = RegisterSnapshot(GetActiveSnapshot());
	UnregisterSnapshot(shared);
	return true;
}

/*
 * A function that needs the hook is not inlined.  The planner keeps only what an immutable one
 * returns.  An index's expression is inlined when it is first used, and must match a query's.
 */
static bool
is_worth_hooking(Oid function)
{
	if (func_volatile(function) != PROVOLATILE_IMMUTABLE)
		return !is_planning();
	return GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) != SQLlanguageId ||
		(!is_planning() && !function_is_expression(function));
}

static bool
needs_hook(Oid function)
{
	return (may_share_snapshot(function) && federation_get() != NULL && !is_site_connection() &&
			is_worth_hooking(function)) ||
		(next_needs_hook != NULL && next_needs_hook(function));
}

static void
push_call(Snapshot snapshot, bool is_copy)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	snapshots = lappend(snapshots, snapshot);
	are_copies = lappend_int(are_copies, is_copy);
	MemoryContextSwitchTo(caller);
}

/* The hook also runs for functions that did not ask for it. */
static void
enter_call(Oid function)
{
	Snapshot	active = ActiveSnapshotSet() && may_share_snapshot(function) ? GetActiveSnapshot() : NULL;
	Cut		   *cut = active ? cut_find(active) : NULL;

	/*
	 * Its statement may only be starting, and cannot take back what the
	 * function reads.
	 */
	if (cut != NULL)
		cut_fix(cut);
	if (active == NULL || cut != NULL || IsolationUsesXactSnapshot())
		push_call(NULL, false);
	else if (active->regd_count == (ActivePortal != NULL && ActivePortal->holdSnapshot == active))
		push_call(active, false);
	else
	{
		PushCopiedSnapshot(active);
		push_call(GetActiveSnapshot(), true);
	}
}

static void
on_call(FmgrHookEventType event, FmgrInfo *function, Datum *private)
{
	if (event != FHET_START)
	{
		if (event == FHET_END && llast_int(are_copies))
			PopActiveSnapshot();
		snapshots = list_delete_last(snapshots);
		are_copies = list_delete_last(are_copies);
	}
	if (next_hook != NULL)
		next_hook(event, function, private);
	if (event == FHET_START)
		enter_call(function->fn_oid);
}

void
stable_calls_init(void)
{
	push_call(NULL, false);
	next_needs_hook = needs_fmgr_hook;
	needs_fmgr_hook = needs_hook;
	next_hook = fmgr_hook;
	fmgr_hook = on_call;
}

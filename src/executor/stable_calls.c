/*
 * stable_calls.c
 *		Calls of stable functions that no plan foretold.
 *
 * PL/pgSQL's simple expressions, CALL's arguments, triggers and constraints call
 * them without a statement that has given the snapshot a cut.  The function's
 * first query then does.  That may change the snapshot, so a function gets a copy
 * of one that an executor is reading with.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/stable_calls.h"
#include "fmgr.h"
#include "planner/planner.h"
#include "transaction/cut.h"
#include "transaction/serve.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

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

/* The planner would not inline a function that needs the hook. */
static bool
needs_hook(Oid function)
{
	return (!is_planning() && may_share_snapshot(function, NULL) && federation_get() != NULL &&
			!is_site_connection()) ||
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
	Snapshot	active = ActiveSnapshotSet() && !IsolationUsesXactSnapshot() ?
		GetActiveSnapshot() :
		NULL;

	if (active == NULL || cut_find(active) != NULL || !may_share_snapshot(function, NULL))
		push_call(NULL, false);
	else if (active->regd_count == 0)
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

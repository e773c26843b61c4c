/*
 * pending.c
 *		Transactions at several sites that are between their vote and their commit here.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "remote/connection.h"
#include "remote/wait_events.h"
#include "storage/condition_variable.h"
#include "storage/procarray.h"
#include "transaction/pending.h"
#include "transaction/recovery.h"
#include "transaction/shared_area.h"
#include "utils/timestamp.h"

/* By then its origin may be waiting for a vote that waits for a lock, even the reader's. */
#define POSTPONE_AFTER_MS 500
#define LONGEST_WAIT_MS 10000
#define LOOK_INTERVAL_MS 50

typedef struct Pendings
{
	ConditionVariable removal;
	bool		is_complete;	/* those from before a restart are here too */
	int			count;
	Pending		items[FLEXIBLE_ARRAY_MEMBER];
} Pendings;

/* A backend can have one of its own, and one that it has just finished. */
static int
capacity(void)
{
	return 2 * MaxBackends + max_prepared_xacts;
}

static Size
pendings_size(void)
{
	return offsetof(Pendings, items) + capacity() * sizeof(Pending);
}

static void
start_pendings(void *memory)
{
	ConditionVariableInit(&((Pendings *) memory)->removal);
}

static SharedArea area = {"ddb pending commits", pendings_size, start_pendings};

#define pendings ((Pendings *) area.memory)

void
pending_init(void)
{
	shared_area_reserve(&area);
}

/* The caller holds the lock, here and in the next function. */
static Pending *
find_xid(TransactionId xid)
{
	for (int i = 0; i < pendings->count; i++)
	{
		if (pendings->items[i].xid == xid)
			return &pendings->items[i];
	}
	return NULL;
}

static void
append(const Pending *pending)
{
	if (pendings->count == capacity())
		elog(ERROR, "too many pending commits");
	pendings->items[pendings->count++] = *pending;
}

Stamp
pending_add(Pending pending)
{
	pending.database = MyDatabaseId;
	pending.since = GetCurrentTimestamp();
	pending.added_at = steady_now();
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	pending.stamp = clock_tick();
	append(&pending);
	LWLockRelease(area.lock);
	return pending.stamp;
}

bool
pending_find(uint64 token, Pending *pending)
{
	bool		found = false;

	LWLockAcquire(area.lock, LW_SHARED);
	for (int i = 0; i < pendings->count && !found; i++)
	{
		*pending = pendings->items[i];
		found = pending->token == token && pending->database == MyDatabaseId;
	}
	LWLockRelease(area.lock);
	return found;
}

void
pending_remove(TransactionId xid)
{
	Pending    *pending;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	pending = find_xid(xid);
	if (pending != NULL)
		*pending = pendings->items[--pendings->count];
	LWLockRelease(area.lock);
	ConditionVariableBroadcast(&pendings->removal);
}

bool
pending_may_exist(void)
{
	return !pendings->is_complete || pendings->count > 0;
}

/* What they voted is forgotten, so every reader waits for them. */
static void
adopt_prepared(void)
{
	List	   *prepared = RecoveryInProgress() ? NIL : prepared_at_server();
	ListCell   *cell;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	foreach(cell, prepared)
	{
		Prepared   *found = lfirst(cell);
		Pending		pending = {.xid = found->xid,.database = found->database,.token = found->id.token,
			.origin = found->id.origin,.sites = ANY_SITE,.has_subtransactions = true,.is_serializable = true,
		.since = GetCurrentTimestamp()};

		if (found->is_ddbs && find_xid(found->xid) == NULL)
			append(&pending);
	}
	pendings->is_complete = !RecoveryInProgress();
	LWLockRelease(area.lock);
}

static List *
list_up_to(Stamp stamp)
{
	List	   *list = NIL;
	ListCell   *cell;

	LWLockAcquire(area.lock, LW_SHARED);
	for (Pending *pending = pendings->items; pending < pendings->items + pendings->count; pending++)
	{
		if (pending->database == MyDatabaseId && pending->stamp <= stamp)
			list = lappend(list, memcpy(palloc(sizeof(Pending)), pending, sizeof(Pending)));
	}
	LWLockRelease(area.lock);

	/* One may have been adopted just as it ended. */
	foreach(cell, list)
	{
		Pending    *pending = lfirst(cell);

		if (pending->stamp != 0 || TransactionIdIsInProgress(pending->xid))
			continue;
		pending_remove(pending->xid);
		list = foreach_delete_current(list, cell);
	}
	return list;
}

Stamp
pending_floor(void)
{
	Stamp		floor = clock_tick();
	ListCell   *cell;

	if (!pendings->is_complete)
		adopt_prepared();
	foreach(cell, list_up_to(floor))
		floor = Min(floor, Max(((Pending *) lfirst(cell))->stamp, 1) - 1);
	return floor;
}

static bool
is_in_doubt(const Pending *pending)
{
	return pending->token != 0 &&
		(recovery_has_doubt(pending->xid) ||
		 TimestampDifferenceExceeds(pending->since, GetCurrentTimestamp(), LONGEST_WAIT_MS));
}

static bool
is_worth_postponing(const Pending *pending)
{
	Pending		current;

	return pending->token != 0 && pending->stamp != 0 && SITE_IN(pending->origin, other_sites()) &&
		TimestampDifferenceExceeds(pending->since, GetCurrentTimestamp(), POSTPONE_AFTER_MS) &&
		pending_find(pending->token, &current) && !recovery_has_doubt(pending->xid);
}

static bool
origin_postpones(Connection *connection, const Pending *pending, Stamp stamp)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ddb_connect_timeout);
	Command    *command = NULL;

	while (GetCurrentTimestamp() < deadline && is_worth_postponing(pending))
	{
		if (command == NULL && !connection_is_opening(connection))
			command =
				connection_query(connection,
								 psprintf("SELECT 1 WHERE ddb.postpone_commit('" INT64_FORMAT
										  "', " UINT64_FORMAT ")",
										  (int64) pending->token, stamp),
								 0, NULL);
		if (command != NULL && command->connection == NULL)
			return command_succeeded(command) && PQntuples(command->result) == 1;
		(void) wait_for_activity(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LOOK_INTERVAL_MS));
		CHECK_FOR_INTERRUPTS();
	}
	return false;
}

/* Have it commit after "stamp", unless its origin has chosen already. */
static void
postpone(const Pending *pending, Stamp stamp)
{
	Connection *connection = connection_open(site_name(pending->origin), site_options(pending->origin));
	volatile bool is_postponed = false;
	Pending    *shared;

	PG_TRY();
	{
		is_postponed = origin_postpones(connection, pending, stamp);
	}
	PG_FINALLY();
	{
		connection_close(connection);
	}
	PG_END_TRY();

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	shared = find_xid(pending->xid);
	if (shared != NULL && is_postponed)
		shared->stamp = Max(shared->stamp, stamp + 1);
	LWLockRelease(area.lock);
}

/* Each is tried once, and then added to "tried".  False if there was none to try. */
static bool
postpone_next(List *candidates, Stamp stamp, List **tried)
{
	ListCell   *cell;

	foreach(cell, candidates)
	{
		Pending    *pending = lfirst(cell);

		if (list_member_int(*tried, (int) pending->xid) || !is_worth_postponing(pending))
			continue;
		*tried = lappend_int(*tried, (int) pending->xid);
		postpone(pending, stamp);
		return true;
	}
	return false;
}

List *
pending_await(Stamp stamp)
{
	List	   *doubts;
	List	   *tried = NIL;

	if (!pendings->is_complete)
		adopt_prepared();
	clock_observe(stamp);
	for (;;)
	{
		bool		must_wait = false;
		ListCell   *cell;

		doubts = list_up_to(stamp);
		if (postpone_next(doubts, stamp, &tried))
			continue;
		foreach(cell, doubts)
			must_wait |= !is_in_doubt(lfirst(cell));
		if (!must_wait)
			break;
		list_free_deep(doubts);
		(void) ConditionVariableTimedSleep(&pendings->removal, LOOK_INTERVAL_MS, wait_event_for(WAIT_COMMIT_OUTCOME));
	}
	ConditionVariableCancelSleep();
	return doubts;
}

void
pending_await_one(uint64 token)
{
	Pending		pending;

	while (pending_find(token, &pending) && !is_in_doubt(&pending) && TransactionIdIsInProgress(pending.xid))
		(void) ConditionVariableTimedSleep(&pendings->removal, LOOK_INTERVAL_MS, wait_event_for(WAIT_COMMIT_OUTCOME));
	ConditionVariableCancelSleep();
}

/*
 * locking.c
 *		Locks that changes of the catalog or the schema take at every site.
 *
 * Tables are locked at all sites at once, while transactions in progress are let
 * through; see admission.h.  A change that has to wait for long may be part of a
 * deadlock.  So it gives up what it has got, waits for those who were in its way,
 * and starts again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objects.h"
#include "catalog/partitions.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/locking.h"
#include "executor/deferral.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "transaction/admission.h"
#include "transaction/attempt.h"
#include "transaction/cut.h"
#include "transaction/fence.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Of deadlock_timeout, so that a change gives way before anyone else is made to. */
#define PATIENCE 0.75

/* Then it doubles each time, or long transactions could keep a change out for ever. */
#define BRIEF_ATTEMPTS 3
#define MAX_DOUBLINGS 16

typedef struct WantedLock
{
	Oid			relid;
	LOCKMODE	mode;
} WantedLock;

typedef enum LockOrder
{
	ORDER_TAKE,
	ORDER_CLAIM,
	ORDER_SETTLE,				/* end the claims, and outwait their guests */
	ORDER_OUTWAIT
} LockOrder;

/* What a site is to do with each of a list of locks. */
typedef struct LockErrand
{
	LockOrder	order;
	int			patience;		/* in ms; 0 for no end */
	List	   *locks;

	/* What to release before ORDER_OUTWAIT. */
	bool		gives_up_turn;
	int			done[MAX_SITES];	/* how many locks each site has claimed */
} LockErrand;

typedef struct LockWaiting
{
	const LockErrand *errand;
	const WantedLock *lock;
} LockWaiting;

static const char *const mode_names[] = {
	[AccessShareLock] = "ACCESS SHARE",
	[RowShareLock] = "ROW SHARE",
	[RowExclusiveLock] = "ROW EXCLUSIVE",
	[ShareUpdateExclusiveLock] = "SHARE UPDATE EXCLUSIVE",
	[ShareLock] = "SHARE",
	[ShareRowExclusiveLock] = "SHARE ROW EXCLUSIVE",
	[ExclusiveLock] = "EXCLUSIVE",
	[AccessExclusiveLock] = "ACCESS EXCLUSIVE",
};

static LOCKTAG *
tag_of(Oid relid)
{
	LOCKTAG    *tag = palloc(sizeof(LOCKTAG));

	SET_LOCKTAG_RELATION(*tag, MyDatabaseId, relid);
	return tag;
}

static void
wait_for_a_while(void *arg)
{
	const LockWaiting *waiting = arg;
	const WantedLock *lock = waiting->lock;
	int			nest_level = NewGUCNestLevel();

	(void) set_config_option("lock_timeout", psprintf("%d", waiting->errand->patience), PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	if (waiting->errand->order == ORDER_CLAIM)
		(void) LockAcquire(tag_of(lock->relid), lock->mode, false, false);
	else
		WaitForLockers(*tag_of(lock->relid), lock->mode, false);

	/* The time may have run out just as the wait ended. */
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(true, nest_level);
}

/* A deadlock is raised only when there is nothing left to give up. */
static bool
wait_patiently(const LockErrand *errand, const WantedLock *lock)
{
	LockWaiting waiting = {errand, lock};
	ErrorData  *error = catch_call(wait_for_a_while, &waiting);

	if (error != NULL &&
		(errand->order == ORDER_OUTWAIT || (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
											error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED)))
		ReThrowError(error);
	return error == NULL;
}

/* Nobody may be admitted past a lock that an earlier statement relies on. */
static bool
take_with_claim(const LockErrand *errand, const WantedLock *lock)
{
	LockAcquireResult result = LockAcquire(tag_of(lock->relid), lock->mode, false, true);

	if (result == LOCKACQUIRE_NOT_AVAIL)
	{
		claim_lock(lock->relid, lock->mode, false);
		if (!wait_patiently(errand, lock))
			return false;
	}
	if (result == LOCKACQUIRE_NOT_AVAIL || result == LOCKACQUIRE_OK)
		claim_lock(lock->relid, lock->mode, true);
	return true;
}

static bool
carry_out_order(const LockErrand *errand, const WantedLock *lock, List *visited)
{
	switch (errand->order)
	{
		case ORDER_TAKE:
			return LockAcquire(tag_of(lock->relid), lock->mode, false, false) !=
				LOCKACQUIRE_NOT_AVAIL;
		case ORDER_CLAIM:
			return take_with_claim(errand, lock);
		case ORDER_SETTLE:
			return !list_member_oid(visited, lock->relid) || wait_patiently(errand, lock);
		default:
			return wait_patiently(errand, lock);
	}
}

static List *
append_lock(List *locks, Oid relid, LOCKMODE mode)
{
	WantedLock *lock = palloc(sizeof(WantedLock));

	lock->relid = relid;
	lock->mode = mode;
	return lappend(locks, lock);
}

/* Returns how many of its locks are to be released first. */
static int
read_errand(Call *call, LockErrand *errand)
{
	int			held;

	errand->order = (LockOrder) get_number(call->body, 1, ORDER_OUTWAIT + 1);
	errand->patience = get_number(call->body, sizeof(int32), INT_MAX);
	errand->gives_up_turn = pq_getmsgbyte(call->body);
	held = get_number(call->body, sizeof(int32), INT_MAX);
	while (buffer_has_more(call->body))
	{
		Oid			relid = get_relation(call, NoLock);

		errand->locks = append_lock(errand->locks, relid,
									get_number(call->body, 1, MaxLockMode + 1));
	}
	return errand->order == ORDER_OUTWAIT ? Min(held, list_length(errand->locks)) : 0;
}

/* Replies with the number of locks that it got through. */
static void
handle_locks(Call *call)
{
	ResourceOwner owner = CurrentResourceOwner;
	LockErrand	errand = {0};
	int			held = read_errand(call, &errand);
	List	   *visited = end_claims();
	int			done = 0;

	/* A later request may have to release them. */
	CurrentResourceOwner = CurTransactionResourceOwner;
	while (held-- > 0)
	{
		WantedLock *lock = list_nth(errand.locks, held);

		UnlockRelationOid(lock->relid, lock->mode);
	}
	if (errand.gives_up_turn)
		UnlockRelationOid(catalog_relid(CATALOG_FEDERATION), ShareRowExclusiveLock);
	while (done < list_length(errand.locks) &&
		   carry_out_order(&errand, list_nth(errand.locks, done), visited))
		done++;
	CurrentResourceOwner = owner;

	AcceptInvalidationMessages();
	pq_sendint32(call->reply, done);
}

void
locking_init(void)
{
	serve_register(REQUEST_LOCK_RELATIONS, handle_locks);
}

static Request *
errand_request(const LockErrand *errand, int site)
{
	Request    *request = request_new(site, REQUEST_LOCK_RELATIONS, INVOLVE_WRITE);
	ListCell   *cell;

	request->role = AS_SUPERUSER;
	pq_sendbyte(&request->body, errand->order);
	pq_sendint32(&request->body, errand->patience);
	pq_sendbyte(&request->body, errand->gives_up_turn);
	pq_sendint32(&request->body, errand->done[site]);
	foreach(cell, errand->locks)
	{
		put_relation(request, ((WantedLock *) lfirst(cell))->relid);
		pq_sendbyte(&request->body, ((WantedLock *) lfirst(cell))->mode);
	}
	return request;
}

/* Returns whether each site got through all the locks. */
static bool
run_errand(LockErrand *errand, LockOrder order, SiteSet sites)
{
	List	   *requests = NIL;
	bool		is_complete = true;
	ListCell   *cell;

	reads_current_copies = true;
	errand->order = order;
	foreach_site(site, sites)
		requests = lappend(requests, errand_request(errand, site));
	requests_run(requests);
	foreach(cell, requests)
	{
		int			done = (int) pq_getmsgint(request_reply(lfirst(cell)), sizeof(int32));

		is_complete &= done == list_length(errand->locks);
		if (order == ORDER_CLAIM)
			errand->done[((Request *) lfirst(cell))->site] = done;
	}
	return is_complete;
}

/* Of two modes for one relation, the stronger is kept. */
static List *
add_lock(List *locks, Oid relid, LOCKMODE mode)
{
	ListCell   *cell;

	foreach(cell, locks)
	{
		WantedLock *lock = lfirst(cell);

		if (lock->relid != relid)
			continue;
		lock->mode = Max(lock->mode, mode);
		return locks;
	}
	return append_lock(locks, relid, mode);
}

List *
want_lock(List *locks, Oid relid, LOCKMODE mode)
{
	ListCell   *cell;

	foreach(cell, partition_tree(relid))
	{
		if (lfirst_oid(cell) != relid && !table_is_global(lfirst_oid(cell)))
			continue;
		if (mode > ShareLock)
			require_no_deferred_checks(lfirst_oid(cell));
		locks = add_lock(locks, lfirst_oid(cell), mode);
	}
	return locks;
}

List *
want_locks(List *locks, List *relids, LOCKMODE mode)
{
	ListCell   *cell;

	foreach(cell, relids)
	{
		if (object_is_shared(object_address(RelationRelationId, lfirst_oid(cell))))
			locks = want_lock(locks, lfirst_oid(cell), mode);
	}
	return locks;
}

/* What remains of lock_timeout, in ms; 0 if there is none. */
static int
time_left(TimestampTz began_at)
{
	return LockTimeout == 0 ? 0 :
		(int) Max(LockTimeout - TimestampDifferenceMilliseconds(began_at, GetCurrentTimestamp()),
				  1);
}

static int
patience_for(int attempt, TimestampTz began_at)
{
	int			doublings = Min(Max(attempt - BRIEF_ATTEMPTS, 0), MAX_DOUBLINGS);
	double		patience = PATIENCE * DeadlockTimeout * (1 << doublings);

	return (int) Max(Min(patience, LockTimeout > 0 ? time_left(began_at) : INT_MAX - 1), 1);
}

static bool
try_locks(List *locks, bool has_turn, int attempt, TimestampTz began_at)
{
	SiteSet		sites = federation_require()->sites;
	LockErrand	errand = {.locks = locks,.patience = patience_for(attempt, began_at)};

	if (locks == NIL ||
		(run_errand(&errand, ORDER_CLAIM, sites) && run_errand(&errand, ORDER_SETTLE, sites)))
		return true;
	if (time_left(began_at) == 1)
		ereport(ERROR,
				errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("canceling statement due to lock timeout"));
	errand.gives_up_turn = has_turn;
	errand.patience = time_left(began_at);
	(void) run_errand(&errand, ORDER_OUTWAIT, sites);
	return false;
}

void
lock_with_turn(List *(*choose_locks) (void *), void *arg)
{
	TimestampTz began_at = GetCurrentTimestamp();
	int			attempt = 0;

	do
		lock_federation();
	while (!try_locks(choose_locks(arg), true, ++attempt, began_at));
}

void
lock_tables_after(void (*prepare) (void *), void *arg, List *relids, LOCKMODE mode)
{
	List	   *locks = want_locks(NIL, relids, mode);
	TimestampTz began_at = 0;
	int			attempt = 0;

	do
	{
		CHECK_FOR_INTERRUPTS();
		if (prepare != NULL)
			prepare(arg);
		if (attempt == 0)
			began_at = GetCurrentTimestamp();
	} while (!try_locks(locks, false, ++attempt, began_at));
}

void
lock_tables_everywhere(List *relids, LOCKMODE mode)
{
	lock_tables_after(NULL, NULL, relids, mode);
}

/* Left to the detection of deadlocks, the other transaction would be the one to fail. */
static void
require_none_kept_waiting(void *relids)
{
	List	   *names = NIL;
	char	   *sql;
	ListCell   *cell;

	foreach(cell, (List *) relids)
		names = lappend(names, quote_literal_cstr(qualified_relation_name(lfirst_oid(cell))));
	sql = psprintf("SELECT FROM pg_locks JOIN pg_database d ON d.oid = database"
				   " WHERE granted AND datname = current_database() AND relation = ANY (ARRAY[%s]::regclass[])"
				   " AND pg_backend_pid() = ANY (pg_blocking_pids(pid)) LIMIT 1", join_strings(names, ", "));
	foreach_site(site, federation_require()->sites)
	{
		if (site_sql(site, AS_SUPERUSER, SQL_READS, sql) != NIL)
			ereport(ERROR,
					errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
					errmsg("deadlock detected"),
					errdetail("A transaction at site \"%s\" uses a table that this one needs, and waits for this one.",
							  site_name(site)));
	}
}

void
upgrade_locks(List *relids, LOCKMODE mode)
{
	lock_tables_after(require_none_kept_waiting, relids, relids, mode);
}

void
lock_in_turn(Oid relid, LOCKMODE mode)
{
	LockErrand	errand = {.locks = append_lock(NIL, relid, mode)};
	SiteSet		locked = 0;

	participants_require(federation_require()->sites);

	/* Whoever had the lock before may have added a site, or removed one. */
	while ((federation_require()->sites & ~locked) != 0)
	{
		SiteSet		next = site_set_first(federation_require()->sites & ~locked);

		(void) run_errand(&errand, ORDER_TAKE, next);
		locked |= next;
	}
}

void
outwait_lockers(Oid relid, LOCKMODE mode)
{
	LockErrand	errand = {.locks = want_lock(NIL, partition_root(relid),
											 mode),.patience = LockTimeout};

	(void) run_errand(&errand, ORDER_OUTWAIT, federation_require()->sites);
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

void
lock_relations(SiteSet sites, List *relids, LOCKMODE mode, bool nowait)
{
	List	   *names = NIL;
	char	   *sql;
	ListCell   *cell;

	if (relids == NIL)
		return;
	foreach(cell, relids)
		names = lappend(names, qualified_relation_name(lfirst_oid(cell)));
	list_sort(names, compare_names);
	sql = psprintf("LOCK TABLE %s IN %s MODE%s", join_strings(names, ", "), mode_names[mode],
				   nowait ? " NOWAIT" : "");

	participants_require(sites);
	foreach_site(site, sites)
		(void) site_sql(site, AS_SUPERUSER, SQL_WRITES, sql);
}

void
lock_federation(void)
{
	require_preloaded();
	PreventCommandIfReadOnly("a change to the federation");
	fence_check_may_call();

	/*
	 * Or it would be made for the first query, which may have a later
	 * snapshot.
	 */
	if (IsolationUsesXactSnapshot() && ActiveSnapshotSet() && cut_find(GetActiveSnapshot()) == NULL)
		cut_fix(cut_begin(GetActiveSnapshot()));
	lock_in_turn(catalog_relid(CATALOG_FEDERATION), ShareRowExclusiveLock);
}

void
require_read_committed(const char *action)
{
	if (IsolationUsesXactSnapshot() && !reads_latest_rows)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot %s in a transaction that keeps one snapshot", action),
				errhint("Use isolation level READ COMMITTED."));
}

void
with_latest_rows(void (*function) (void *), void *arg)
{
	bool		outer = reads_latest_rows;

	reads_latest_rows = IsolationUsesXactSnapshot();
	PG_TRY();
	{
		function(arg);
	}
	PG_FINALLY();
	{
		reads_latest_rows = outer;
	}
	PG_END_TRY();
}

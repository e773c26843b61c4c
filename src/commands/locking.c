/*
 * locking.c
 *		Locks that changes of the catalog or the schema take at every site.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/partitions.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/local_sql.h"
#include "commands/locking.h"
#include "executor/deferral.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "transaction/admission.h"
#include "transaction/cut.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Of deadlock_timeout, so that a change gives way before anyone else is made to. */
#define FIRST_PATIENCE 0.75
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
	ORDER_RELEASE,
	ORDER_OUTWAIT
} LockOrder;

typedef struct LockStep
{
	LockOrder	order;
	int			patience;		/* in ms */
	LOCKTAG		tag;
	LOCKMODE	mode;
} LockStep;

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

static void
wait_for_a_while(void *arg)
{
	const LockStep *step = arg;
	int			nest_level = NewGUCNestLevel();

	(void) set_config_option("lock_timeout", psprintf("%d", step->patience), PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	if (step->order == ORDER_CLAIM)
		(void) LockAcquire(&step->tag, step->mode, false, false);
	else
		WaitForLockers(step->tag, step->mode, false);

	/* The time may have run out just as the wait ended. */
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(true, nest_level);
}

static bool
wait_patiently(LockStep *step)
{
	ErrorData  *error = catch_call(wait_for_a_while, step);

	if (error != NULL && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);
	return error == NULL;
}

/* Nobody may be admitted past a lock that an earlier statement relies on. */
static bool
take_with_claim(LockStep *step, Oid relid)
{
	LockAcquireResult result = LockAcquire(&step->tag, step->mode, false, true);

	if (result == LOCKACQUIRE_NOT_AVAIL)
	{
		claim_lock(relid, step->mode, false);
		if (!wait_patiently(step))
			return false;
	}
	if (result == LOCKACQUIRE_NOT_AVAIL || result == LOCKACQUIRE_OK)
		claim_lock(relid, step->mode, true);
	return true;
}

static bool
take_step(LockStep *step, Oid relid, List *visited)
{
	switch (step->order)
	{
		case ORDER_TAKE:
			(void) LockAcquire(&step->tag, step->mode, false, false);
			break;
		case ORDER_CLAIM:
			return take_with_claim(step, relid);
		case ORDER_SETTLE:
			return !list_member_oid(visited, relid) || wait_patiently(step);
		case ORDER_RELEASE:
			(void) LockRelease(&step->tag, step->mode, false);
			break;
		case ORDER_OUTWAIT:
			WaitForLockers(step->tag, step->mode, false);
			break;
	}
	return true;
}

/* Replies with the number of relations that it got through. */
static void
handle_locks(Call *call)
{
	ResourceOwner owner = CurrentResourceOwner;
	LockStep	step;
	List	   *visited;
	int			done = 0;

	step.order = (LockOrder) get_number(call->body, 1, ORDER_OUTWAIT + 1);
	step.patience = get_number(call->body, sizeof(int32), INT_MAX);
	visited = end_claims();

	/* A later request may have to release them. */
	CurrentResourceOwner = CurTransactionResourceOwner;
	for (; buffer_has_more(call->body); done++)
	{
		Oid			relid = get_relation(call, NoLock);

		SET_LOCKTAG_RELATION(step.tag, MyDatabaseId, relid);
		step.mode = get_number(call->body, 1, MaxLockMode + 1);
		if (!take_step(&step, relid, visited))
			break;
	}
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
lock_request(int site, LockOrder order, int patience, List *locks)
{
	Request    *request = request_new(site, REQUEST_LOCK_RELATIONS,
									  order == ORDER_OUTWAIT ? INVOLVE_READ : INVOLVE_WRITE);
	ListCell   *cell;

	request->role = AS_SUPERUSER;
	pq_sendbyte(&request->body, order);
	pq_sendint32(&request->body, patience);
	foreach(cell, locks)
	{
		put_relation(request, ((WantedLock *) lfirst(cell))->relid);
		pq_sendbyte(&request->body, ((WantedLock *) lfirst(cell))->mode);
	}
	return request;
}

/* Returns whether each site got through all, and sets done[site] if that is given. */
static bool
order_sites(SiteSet sites, LockOrder order, int patience, List *locks, int *done)
{
	List	   *requests = NIL;
	bool		is_complete = true;
	ListCell   *cell;

	foreach_site(site, sites)
		requests = lappend(requests, lock_request(site, order, patience, locks));
	requests_send(requests);
	requests_finish(requests);
	foreach(cell, requests)
	{
		int			count = (int) pq_getmsgint(request_reply(lfirst(cell)), sizeof(int32));

		is_complete &= count == list_length(locks);
		if (done != NULL)
			done[((Request *) lfirst(cell))->site] = count;
	}
	return is_complete;
}

/* Of two modes for one relation, the stronger is kept. */
static List *
add_lock(List *locks, Oid relid, LOCKMODE mode)
{
	WantedLock *lock;
	ListCell   *cell;

	foreach(cell, locks)
	{
		lock = lfirst(cell);
		if (lock->relid != relid)
			continue;
		lock->mode = Max(lock->mode, mode);
		return locks;
	}
	lock = palloc(sizeof(WantedLock));
	lock->relid = relid;
	lock->mode = mode;
	return lappend(locks, lock);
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

/* It grows, so that transactions that are merely long cannot keep a change out for ever. */
static int
patience_for(LockAttempts *attempts)
{
	double		patience = FIRST_PATIENCE * DeadlockTimeout *
		(1 << Min(attempts->count, MAX_DOUBLINGS));
	long		waited;

	if (attempts->count++ == 0)
		attempts->began_at = GetCurrentTimestamp();
	waited = TimestampDifferenceMilliseconds(attempts->began_at, GetCurrentTimestamp());
	if (LockTimeout > 0 && waited >= LockTimeout && attempts->count > 1)
		ereport(ERROR,
				errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("canceling statement due to lock timeout"));
	if (LockTimeout > 0)
		patience = Min(patience, LockTimeout - waited);
	return (int) Max(Min(patience, INT_MAX - 1), 1);
}

bool
try_locks_everywhere(List *locks, LockAttempts *attempts)
{
	SiteSet		sites = federation_require()->sites;
	int			patience = patience_for(attempts);
	int			taken[MAX_SITES];

	if (locks == NIL || (order_sites(sites, ORDER_CLAIM, patience, locks, taken) &&
						 order_sites(sites, ORDER_SETTLE, patience, locks, NULL)))
		return true;
	foreach_site(site, sites)
		(void) order_sites(SITE_BIT(site), ORDER_RELEASE, 0,
						   list_truncate(list_copy(locks), taken[site]), NULL);
	return false;
}

void
lock_tables_everywhere(List *relids, LOCKMODE mode)
{
	LockAttempts attempts = {0};
	List	   *locks = NIL;
	ListCell   *cell;

	foreach(cell, relids)
		locks = want_lock(locks, lfirst_oid(cell), mode);
	while (!try_locks_everywhere(locks, &attempts))
		CHECK_FOR_INTERRUPTS();
}

void
lock_in_turn(Oid relid, LOCKMODE mode)
{
	SiteSet		locked = 0;

	participants_require(federation_require()->sites);

	/* Whoever had the lock before may have added a site, or removed one. */
	while ((federation_require()->sites & ~locked) != 0)
	{
		SiteSet		next = site_set_first(federation_require()->sites & ~locked);

		(void) order_sites(next, ORDER_TAKE, 0, add_lock(NIL, relid, mode), NULL);
		locked |= next;
	}
}

void
outwait_lockers(Oid relid, LOCKMODE mode)
{
	(void) order_sites(federation_require()->sites, ORDER_OUTWAIT, 0,
					   want_lock(NIL, partition_root(relid), mode), NULL);
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

void
lock_relations(List *relids, LOCKMODE mode, bool nowait)
{
	SiteSet		sites = federation_require()->sites;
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

	/* Or it would be made for the first query, which may have a later snapshot. */
	if (IsolationUsesXactSnapshot() && ActiveSnapshotSet() && cut_find(GetActiveSnapshot()) == NULL)
		cut_fix(cut_begin(GetActiveSnapshot()));
	lock_in_turn(catalog_relid(CATALOG_FEDERATION), ShareRowExclusiveLock);
}

void
unlock_federation(void)
{
	(void) order_sites(federation_require()->sites, ORDER_RELEASE, 0,
					   add_lock(NIL, catalog_relid(CATALOG_FEDERATION), ShareRowExclusiveLock),
					   NULL);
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

/*
 * admission.c
 *		Letting transactions finish while a schema change collects its locks.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "transaction/admission.h"
#include "transaction/launcher.h"
#include "transaction/lock_waits.h"
#include "transaction/shared_area.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

/* A lock that finds no room is an ordinary one. */
#define MAX_CLAIMS 1024
#define WATCH_INTERVAL_MS 2

typedef struct Claim
{
	PGPROC	   *proc;
	LOCKTAG		tag;
	LOCKMODE	mode;
	bool		is_held;
	bool		has_guests;
} Claim;

typedef struct Claims
{
	int			count;
	Claim		items[MAX_CLAIMS];
} Claims;

static Size
claims_size(void)
{
	return sizeof(Claims);
}

static SharedArea area = {"ddb claims", claims_size};
static bool has_claims = false;

void
claim_lock(Oid relid, LOCKMODE mode, bool is_held)
{
	Claims	   *claims = area.memory;
	Claim		wanted = {.proc = MyProc,.mode = mode};
	Claim	   *claim = claims->items;

	SET_LOCKTAG_RELATION(wanted.tag, MyDatabaseId, relid);
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	while (claim < claims->items + claims->count &&
		   !(claim->proc == MyProc && claim->tag.locktag_field2 == relid && claim->mode == mode))
		claim++;
	if (claim == claims->items + claims->count && claims->count < MAX_CLAIMS)
		claims->items[claims->count++] = wanted;
	if (claim < claims->items + claims->count)
		claim->is_held = is_held;
	LWLockRelease(area.lock);

	if (!has_claims)
		launcher_wake();
	has_claims = true;
}

/* "visited" may be NULL. */
static void
remove_claims(List **visited)
{
	Claims	   *claims = area.memory;

	if (!has_claims)
		return;
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (int i = claims->count - 1; i >= 0; i--)
	{
		if (claims->items[i].proc != MyProc)
			continue;
		if (visited != NULL && claims->items[i].has_guests)
			*visited = lappend_oid(*visited, claims->items[i].tag.locktag_field2);
		claims->items[i] = claims->items[--claims->count];
	}
	LWLockRelease(area.lock);
	has_claims = false;
}

List *
end_claims(void)
{
	List	   *visited = NIL;

	remove_claims(&visited);
	return visited;
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	remove_claims(NULL);
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		remove_claims(NULL);
}

void
admission_init(void)
{
	shared_area_reserve(&area);
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

/* Stronger locks are those of other schema changes, which can wait. */
bool
is_admissible(const LOCKTAG *tag, LOCKMODE mode)
{
	return tag->locktag_type == LOCKTAG_RELATION && mode <= RowExclusiveLock;
}

/* Certain only under the lock's partition lock. */
static bool
waits_for(const PGPROC *proc, const LOCKTAG *tag)
{
	const LOCK *lock = ((volatile const PGPROC *) proc)->waitLock;

	return lock != NULL && memcmp(&lock->tag, tag, sizeof(LOCKTAG)) == 0 &&
		is_admissible(tag, proc->waitLockMode);
}

/* Does the claim's owner wait for it, having got this lock and wanting another? */
static bool
blocks_claimant(const PGPROC *proc, const Claim *claim)
{
	ArrayType  *pids;

	if (!claim->is_held || claim->proc->waitLock == NULL)
		return false;
	pids = DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids,
												  Int32GetDatum(claim->proc->pid)));
	for (int i = ArrayGetNItems(ARR_NDIM(pids), ARR_DIMS(pids)) - 1; i >= 0; i--)
	{
		if (((int32 *) ARR_DATA_PTR(pids))[i] == proc->pid)
			return true;
	}
	return false;
}

static bool
has_other_conflict(const PGPROC *proc, const Claim *claim)
{
	LOCKMASK	conflicts = GetLocksMethodTable(proc->waitLock)->conflictTab[proc->waitLockMode];

	for (LOCKMODE mode = AccessShareLock; mode <= MaxLockMode; mode++)
	{
		if ((conflicts & LOCKBIT_ON(mode)) &&
			proc->waitLock->granted[mode] > (claim->is_held && claim->mode == mode ? 1 : 0))
			return true;
	}
	return false;
}

/* This does what PostgreSQL does for a waiter whose turn has come. */
static void
admit(PGPROC *proc, Claim *claim)
{
	LWLock	   *partition = LockHashPartitionLock(LockTagHashCode(&claim->tag));

	LWLockAcquire(partition, LW_EXCLUSIVE);
	if (waits_for(proc, &claim->tag) && !has_other_conflict(proc, claim))
	{
		GrantLock(proc->waitLock, proc->waitProcLock, proc->waitLockMode);
		(void) ProcWakeup(proc, PROC_WAIT_STATUS_OK);
		claim->has_guests = true;
	}
	LWLockRelease(partition);
}

/* Whoever is ahead of it, such as VACUUM FULL, may be waiting for it by way of another site. */
static void
admit_if_overdue(PGPROC *proc, TimestampTz now)
{
	const LOCK *lock = ((volatile const PGPROC *) proc)->waitLock;
	TimestampTz since = (TimestampTz) pg_atomic_read_u64(&proc->waitStart);
	Claim		none = {0};

	if (lock == NULL || since == 0 || !proc_works_for_other_site(proc) ||
		!TimestampDifferenceExceeds(since, now, DeadlockTimeout / 2))
		return;
	none.tag = lock->tag;
	admit(proc, &none);
}

/* A backend that works for another site does so for a statement that has its locks there. */
TimestampTz
admission_watch(TimestampTz now)
{
	Claims	   *claims = area.memory;
	TimestampTz next;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (int i = 0; i < MaxBackends; i++)
	{
		PGPROC	   *proc = GetPGProcByNumber(i);

		for (int j = 0; j < claims->count && proc->waitLock != NULL; j++)
		{
			Claim	   *claim = &claims->items[j];

			if (waits_for(proc, &claim->tag) &&
				(proc_works_for_other_site(proc) || blocks_claimant(proc, claim)))
				admit(proc, claim);
		}
		admit_if_overdue(proc, now);
	}
	next = claims->count > 0 ? TimestampTzPlusMilliseconds(now, WATCH_INTERVAL_MS) : DT_NOEND;
	LWLockRelease(area.lock);
	return next;
}

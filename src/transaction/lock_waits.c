/*
 * lock_waits.c
 *		Which distributed transactions wait for which at this server.
 */
#include "postgres.h"

#include "catalog/federation.h"
#include "compat.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "transaction/deadlock.h"
#include "transaction/lock_waits.h"
#include "transaction/shared_area.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

/*
 * What a backend last worked for.  It is tied to one local transaction, so
 * nothing needs clearing when that ends.
 */
typedef struct Enlistment
{
	VirtualTransactionId vxid;
	GlobalTransactionId id;
	int			pid;
} Enlistment;

/* One for each backend's PGPROC. */
typedef struct Slot
{
	Enlistment	enlistment;

	/* Why the backend was chosen as a victim, and in which transaction. */
	VirtualTransactionId victim;
	char		detail[1024];
} Slot;

/* A backend with its parallel workers, or a transaction that it prepared. */
typedef struct Process
{
	int			key;			/* the leader's pid; negated if prepared */
	char	   *transaction;	/* NULL if it is purely local */

	PGPROC	   *proc;			/* the member that waits, if any */
	LockInstanceData awaited;
	List	   *blockers;

	/* The state of a search from another process. */
	struct Process *reached_from;
	struct Process *first_blocker;
	TimestampTz chain_since;
} Process;

typedef struct WaitGraph
{
	Enlistment *enlistments;	/* a copy, in the order of the slots */
	HTAB	   *processes;
	List	   *waiters;
} WaitGraph;

static emit_log_hook_type previous_emit_log_hook;

static Size
slots_size(void)
{
	return sizeof(Slot) * MaxBackends;
}

/* A backend writes its own enlistment under a shared lock; readers exclude it. */
static SharedArea area = {"ddb lock waits", slots_size};

static Slot *
slot_of(const PGPROC *proc)
{
	return (Slot *) area.memory + (proc - ProcGlobal->allProcs);
}

static bool
is_running(const PGPROC *proc, VirtualTransactionId vxid)
{
	VirtualTransactionId current;

	GET_VXID_FROM_PGPROC(current, *proc);
	return VirtualTransactionIdIsValid(vxid) && VirtualTransactionIdEquals(current, vxid);
}

void
deadlock_enlist(const GlobalTransactionId *id)
{
	Enlistment *enlistment;

	if (area.memory == NULL)
		return;

	enlistment = &slot_of(MyProc)->enlistment;
	if (is_running(MyProc, enlistment->vxid) && enlistment->id.start == id->start)
		return;

	LWLockAcquire(area.lock, LW_SHARED);
	GET_VXID_FROM_PGPROC(enlistment->vxid, *MyProc);
	enlistment->id = *id;
	enlistment->pid = MyProcPid;
	LWLockRelease(area.lock);
}

static Enlistment *
copy_enlistments(void)
{
	Enlistment *copy = palloc0(sizeof(Enlistment) * MaxBackends);

	if (area.memory == NULL)
		return copy;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (int i = 0; i < MaxBackends; i++)
		copy[i] = slot_of(GetPGProcByNumber(i))->enlistment;
	LWLockRelease(area.lock);
	return copy;
}

static PGPROC *
leader_of(PGPROC *proc)
{
	PGPROC	   *leader = ((volatile PGPROC *) proc)->lockGroupLeader;

	return leader ? leader : proc;
}

List *
lock_waits_glance(TimestampTz *oldest)
{
	List	   *databases = NIL;

	*oldest = DT_NOEND;
	for (int i = 0; i < MaxBackends; i++)
	{
		PGPROC	   *proc = GetPGProcByNumber(i);
		PGPROC	   *leader = leader_of(proc);
		TimestampTz since = pg_atomic_read_u64(&proc->waitStart);

		if (proc->waitLock != NULL && since != 0 &&
			is_running(leader, slot_of(leader)->enlistment.vxid))
		{
			databases = list_append_unique_oid(databases, proc->databaseId);
			*oldest = Min(*oldest, since);
		}
	}
	return databases;
}

static Process *
find_process(WaitGraph *graph, int key)
{
	bool		found;
	Process    *process = hash_search(graph->processes, &key, HASH_ENTER, &found);

	if (!found)
		*process = (Process)
	{
		key
	};
	return process;
}

static Process *
add_enlisted(WaitGraph *graph, int key, const GlobalTransactionId *id)
{
	Process    *process = find_process(graph, key);

	process->transaction = psprintf("%016llx.%d.%d", (unsigned long long) id->start,
									id->origin, id->pid);
	return process;
}

/* A prepared transaction has no pid, but keeps the vxid that it ran under. */
static Process *
find_owner(WaitGraph *graph, const LockInstanceData *lock)
{
	VirtualTransactionId vxid = lock_instance_vxid(lock);

	for (int i = 0; i < MaxBackends && lock->pid == 0; i++)
	{
		Enlistment *enlistment = &graph->enlistments[i];

		if (VirtualTransactionIdIsValid(vxid) && VirtualTransactionIdEquals(vxid, enlistment->vxid))
			return add_enlisted(graph, -enlistment->pid, &enlistment->id);
	}
	return find_process(graph, lock->leaderPid);
}

/*
 * Does "other" keep "waiter" from its lock?  One that is ahead in the queue is
 * left out if it only waits for what the waiter waits for anyway.  Otherwise a
 * long queue would make a great many edges.
 */
static bool
is_blocker(const LockInstanceData *other, const LockInstanceData *waiter,
		   const int *pids_ahead, int nahead)
{
	const LOCKMASK *conflicts = GetLockTagsMethodTable(&waiter->locktag)->conflictTab;
	LOCKMASK	excluded = conflicts[waiter->waitLockMode];

	if (other->leaderPid == waiter->leaderPid)
		return false;
	if (other->holdMask & excluded)
		return true;
	if (other->waitLockMode == NoLock || !(LOCKBIT_ON(other->waitLockMode) & excluded) ||
		(conflicts[other->waitLockMode] & ~excluded) == 0)
		return false;

	for (int i = 0; i < nahead; i++)
		if (pids_ahead[i] == other->pid)
			return true;
	return false;
}

static void
add_wait(WaitGraph *graph, PGPROC *proc, const BlockedProcsData *data,
		 const BlockedProcData *blocked)
{
	const LockInstanceData *locks = &data->locks[blocked->first_lock];
	const LockInstanceData *awaited = locks;
	Process    *process;

	while (awaited->pid != blocked->pid)
		awaited++;
	process = find_process(graph, awaited->leaderPid);

	/* The holder of an extension lock never waits, wherever its peers do. */
	if (process->proc != NULL || awaited->locktag.locktag_type == LOCKTAG_RELATION_EXTEND)
		return;

	process->proc = proc;
	process->awaited = *awaited;
	process->awaited.waitStart = pg_atomic_read_u64(&proc->waitStart);
	for (int i = 0; i < blocked->num_locks; i++)
		if (is_blocker(&locks[i], awaited, &data->waiter_pids[blocked->first_waiter],
					   blocked->num_waiters))
			process->blockers = lappend(process->blockers, find_owner(graph, &locks[i]));
	graph->waiters = lappend(graph->waiters, process);
}

static void
add_wait_if_any(WaitGraph *graph, PGPROC *proc)
{
	int			pid = proc->pid;
	BlockedProcsData *data;

	if (proc->waitLock == NULL)
		return;

	data = GetBlockerStatusData(pid);
	for (int i = 0; i < data->nprocs; i++)
		if (data->procs[i].pid == pid)
			add_wait(graph, proc, data, &data->procs[i]);
	pfree(data->locks);
}

static WaitGraph
read_wait_graph(void)
{
	HASHCTL		options = {.keysize = sizeof(int),.entrysize = sizeof(Process),.hcxt = CurrentMemoryContext};
	WaitGraph	graph = {copy_enlistments()};

	graph.processes = hash_create("ddb processes", 64, &options,
								  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	for (int i = 0; i < MaxBackends; i++)
	{
		Enlistment *enlistment = &graph.enlistments[i];

		if (is_running(GetPGProcByNumber(i), enlistment->vxid))
			add_enlisted(&graph, enlistment->pid, &enlistment->id);
		add_wait_if_any(&graph, GetPGProcByNumber(i));
	}
	return graph;
}

/* All that "waiter" waits for, directly or not. */
static List *
follow_blockers(Process *waiter)
{
	List	   *reached = list_make1(waiter);

	for (int i = 0; i < list_length(reached); i++)
	{
		Process    *process = list_nth(reached, i);
		TimestampTz since = process->awaited.waitStart;
		ListCell   *cell;

		/* A wait that has no start yet could not be recognized again. */
		if (since == 0)
			continue;

		foreach(cell, process->blockers)
		{
			Process    *blocker = lfirst(cell);

			if (blocker->reached_from == waiter)
				continue;
			blocker->reached_from = waiter;
			blocker->first_blocker = i == 0 ? blocker : process->first_blocker;
			blocker->chain_since = i == 0 ? since : Max(since, process->chain_since);
			reached = lappend(reached, blocker);
		}
	}
	return list_delete_first(reached);
}

static LockWait *
make_edge(Process *waiter, const Process *holder)
{
	const LOCKTAG *tag = &waiter->awaited.locktag;
	LockWait   *wait = palloc0(sizeof(LockWait));
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%s on ",
					 GetLockmodeName(tag->locktag_lockmethodid, waiter->awaited.waitLockMode));
	DescribeLockTag(&text, tag);
	appendStringInfoString(&text, "; blocked");
	if (holder->first_blocker != holder)
		appendStringInfo(&text, ", by way of process %d,", holder->first_blocker->key);
	appendStringInfo(&text, " by process %d", abs(holder->key));

	wait->waiter = waiter->transaction;
	wait->holder = holder->transaction;
	wait->waiter_pid = waiter->key;
	wait->since = holder->chain_since;
	wait->is_in_database = waiter->proc->databaseId == MyDatabaseId;
	wait->description = text.data;

	wait->site = NO_SITE;
	wait->process = waiter;
	return wait;
}

List *
lock_waits_list(void)
{
	WaitGraph	graph = read_wait_graph();
	List	   *waits = NIL;
	ListCell   *cell;

	foreach(cell, graph.waiters)
	{
		Process    *waiter = lfirst(cell);
		List	   *holders = waiter->transaction ? follow_blockers(waiter) : NIL;
		ListCell   *holder;

		/* A cycle within this server is for PostgreSQL to reorder or break. */
		if (waiter->reached_from == waiter)
			continue;

		foreach(holder, holders)
		{
			if (((Process *) lfirst(holder))->transaction != NULL)
				waits = lappend(waits, make_edge(waiter, lfirst(holder)));
		}
	}
	return waits;
}

/*
 * This does what PostgreSQL's detector does to its victim, which then raises
 * the usual error.  Unlike a signal, it cannot hit a later statement.
 */
void
lock_wait_cancel(const LockWait *wait, const char *detail)
{
	PGPROC	   *proc = wait->process->proc;
	const LockInstanceData *awaited = &wait->process->awaited;
	uint32		hash = LockTagHashCode(&awaited->locktag);
	Slot	   *slot = slot_of(proc);
	LOCK	   *lock;

	LWLockAcquire(LockHashPartitionLock(hash), LW_EXCLUSIVE);
	lock = proc->waitLock;
	if (lock != NULL && memcmp(&lock->tag, &awaited->locktag, sizeof(LOCKTAG)) == 0 &&
		proc->pid == awaited->pid &&
		pg_atomic_read_u64(&proc->waitStart) == awaited->waitStart)
	{
		GET_VXID_FROM_PGPROC(slot->victim, *proc);
		strlcpy(slot->detail, detail,
				pg_mbcliplen(detail, strlen(detail), sizeof(slot->detail) - 1) + 1);
		pg_write_barrier();
		RemoveFromWaitQueue(proc, hash);
		SetLatch(&proc->procLatch);
	}
	LWLockRelease(LockHashPartitionLock(hash));
}

/* PostgreSQL words the victim's error, and knows nothing of the cycle. */
static void
add_cycle_to_error(ErrorData *error)
{
	if (error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED && MyProc != NULL &&
		is_running(MyProc, slot_of(MyProc)->victim))
	{
		error->detail = pstrdup(slot_of(MyProc)->detail);
		error->detail_log = NULL;
		error->hint = NULL;
		SetInvalidVirtualTransactionId(slot_of(MyProc)->victim);
	}
	if (previous_emit_log_hook)
		previous_emit_log_hook(error);
}

void
lock_waits_init(void)
{
	shared_area_reserve(&area);
	previous_emit_log_hook = emit_log_hook;
	emit_log_hook = add_cycle_to_error;
}

PG_FUNCTION_INFO_V1(ddb_lock_waits);
Datum
ddb_lock_waits(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	List	   *waits = lock_waits_list();
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, waits)
	{
		LockWait   *wait = lfirst(cell);
		Datum		values[] = {
			CStringGetTextDatum(wait->waiter),
			CStringGetTextDatum(wait->holder),
			Int32GetDatum(wait->waiter_pid),
			Int64GetDatum(wait->since),
			BoolGetDatum(wait->is_in_database),
			CStringGetTextDatum(wait->description)
		};
		bool		isnull[lengthof(values)] = {0};

		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

PG_FUNCTION_INFO_V1(ddb_open_transactions);
Datum
ddb_open_transactions(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	const Federation *federation = federation_get();
	Enlistment *enlistments = copy_enlistments();

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < MaxBackends && federation != NULL; i++)
	{
		PGPROC	   *proc = GetPGProcByNumber(i);
		GlobalTransactionId *id = &enlistments[i].id;
		Datum		values[4];
		bool		isnull[lengthof(values)] = {0};

		if (proc->databaseId != MyDatabaseId || !is_running(proc, enlistments[i].vxid) ||
			!SITE_IN(id->origin, federation->sites))
			continue;

		values[0] = Int32GetDatum(enlistments[i].pid);
		values[1] = CStringGetTextDatum(site_name(id->origin));
		values[2] = Int32GetDatum(id->pid);
		values[3] = TimestampTzGetDatum(id->start);
		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

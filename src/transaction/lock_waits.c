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
#include "transaction/admission.h"
#include "transaction/deadlock.h"
#include "transaction/link_waits.h"
#include "transaction/lock_waits.h"
#include "transaction/serve.h"
#include "transaction/shared_area.h"
#include "utils/builtins.h"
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
	bool		is_for_other_site;
} Enlistment;

/* One for each backend's PGPROC. */
typedef struct Slot
{
	Enlistment	enlistment;

	/* Why the backend was chosen as a victim, and in which transaction. */
	VirtualTransactionId victim;
	char		detail[1024];
} Slot;

typedef struct LocalGraph
{
	WaitGraph	waits;
	Enlistment *enlistments;	/* a copy, in the order of the slots */
} LocalGraph;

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

bool
proc_is_running(const PGPROC *proc, VirtualTransactionId vxid)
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
	if (proc_is_running(MyProc, enlistment->vxid) && enlistment->id.start == id->start)
		return;

	LWLockAcquire(area.lock, LW_SHARED);
	GET_VXID_FROM_PGPROC(enlistment->vxid, *MyProc);
	enlistment->id = *id;
	enlistment->pid = MyProcPid;
	enlistment->is_for_other_site = is_site_connection();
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

bool
proc_works_for_other_site(PGPROC *proc)
{
	const Enlistment *enlistment = &slot_of(leader_of(proc))->enlistment;

	return enlistment->is_for_other_site && proc_is_running(leader_of(proc), enlistment->vxid);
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
		TimestampTz since = proc->waitLock != NULL ? pg_atomic_read_u64(&proc->waitStart) :
			link_wait_start(proc);

		if (since != 0 && proc_is_running(leader, slot_of(leader)->enlistment.vxid))
		{
			databases = list_append_unique_oid(databases, proc->databaseId);
			*oldest = Min(*oldest, since);
		}
	}
	return databases;
}

static char *
transaction_name(const GlobalTransactionId *id)
{
	return psprintf("%016llx.%d.%d", (unsigned long long) id->start, id->origin, id->pid);
}

List *
enlisted_backends(void)
{
	Enlistment *enlistments = copy_enlistments();
	List	   *backends = NIL;

	for (int i = 0; i < MaxBackends; i++)
	{
		Enlisted   *backend;

		if (!proc_is_running(GetPGProcByNumber(i), enlistments[i].vxid))
			continue;
		backend = palloc(sizeof(Enlisted));
		backend->proc = GetPGProcByNumber(i);
		backend->pid = enlistments[i].pid;
		backend->vxid = enlistments[i].vxid;
		backend->transaction = transaction_name(&enlistments[i].id);
		backends = lappend(backends, backend);
	}
	return backends;
}

static Process *
add_enlisted(LocalGraph *graph, int key, const GlobalTransactionId *id)
{
	Process    *process = wait_graph_process(&graph->waits, key);

	process->transaction = transaction_name(id);
	return process;
}

/* A prepared transaction has no pid, but keeps the vxid that it ran under. */
static Process *
find_owner(LocalGraph *graph, const LockInstanceData *lock)
{
	VirtualTransactionId vxid = lock_instance_vxid(lock);

	for (int i = 0; i < MaxBackends && lock->pid == 0; i++)
	{
		Enlistment *enlistment = &graph->enlistments[i];

		if (VirtualTransactionIdIsValid(vxid) && VirtualTransactionIdEquals(vxid, enlistment->vxid))
			return add_enlisted(graph, -enlistment->pid, &enlistment->id);
	}
	return wait_graph_process(&graph->waits, lock->leaderPid);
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

static char *
describe_lock(const LockInstanceData *awaited)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%s on ",
					 GetLockmodeName(awaited->locktag.locktag_lockmethodid,
									 awaited->waitLockMode));
	DescribeLockTag(&text, &awaited->locktag);
	return text.data;
}

static void
add_wait(LocalGraph *graph, PGPROC *proc, const BlockedProcsData *data,
		 const BlockedProcData *blocked)
{
	const LockInstanceData *locks = &data->locks[blocked->first_lock];
	const LockInstanceData *awaited = locks;
	Process    *process;
	bool		may_jump_queue;

	while (awaited->pid != blocked->pid)
		awaited++;
	process = wait_graph_process(&graph->waits, awaited->leaderPid);

	/* The holder of an extension lock never waits, wherever its peers do. */
	if (process->proc != NULL || awaited->locktag.locktag_type == LOCKTAG_RELATION_EXTEND)
		return;

	process->proc = proc;
	process->awaited = *awaited;
	process->since = pg_atomic_read_u64(&proc->waitStart);
	process->description = describe_lock(awaited);
	may_jump_queue = proc_works_for_other_site(proc) &&
		is_admissible(&awaited->locktag, awaited->waitLockMode);
	for (int i = 0; i < blocked->num_locks; i++)
		if (is_blocker(&locks[i], awaited, &data->waiter_pids[blocked->first_waiter],
					   may_jump_queue ? 0 : blocked->num_waiters))
			process->blockers = lappend(process->blockers, find_owner(graph, &locks[i]));
	graph->waits.waiters = lappend(graph->waits.waiters, process);
}

static void
add_wait_if_any(LocalGraph *graph, PGPROC *proc)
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

static LocalGraph
read_wait_graph(void)
{
	LocalGraph	graph = {wait_graph_new(), copy_enlistments()};

	for (int i = 0; i < MaxBackends; i++)
	{
		Enlistment *enlistment = &graph.enlistments[i];

		if (proc_is_running(GetPGProcByNumber(i), enlistment->vxid))
			add_enlisted(&graph, enlistment->pid, &enlistment->id);
		add_wait_if_any(&graph, GetPGProcByNumber(i));
	}
	return graph;
}

List *
lock_waits_list(void)
{
	LocalGraph	graph = read_wait_graph();

	return wait_graph_edges(&graph.waits);
}

static void
note_victim(const PGPROC *proc, VirtualTransactionId vxid, const char *detail)
{
	Slot	   *slot = slot_of(proc);

	strlcpy(slot->detail, detail, pg_mbcliplen(detail, strlen(detail), sizeof(slot->detail) - 1) + 1);
	slot->victim = vxid;
	pg_write_barrier();
}

/*
 * This does what PostgreSQL's detector does to its victim, which then raises
 * the usual error.  Unlike a signal, it cannot hit a later statement.
 */
void
lock_wait_cancel(int pid, TimestampTz since, const char *detail)
{
	LocalGraph	graph = read_wait_graph();
	Process    *process = wait_graph_process(&graph.waits, pid);
	PGPROC	   *proc = process->proc;
	const LockInstanceData *awaited = &process->awaited;
	uint32		hash = LockTagHashCode(&awaited->locktag);
	LOCK	   *lock;

	if (proc == NULL || process->since != since)
		return;

	LWLockAcquire(LockHashPartitionLock(hash), LW_EXCLUSIVE);
	lock = proc->waitLock;
	if (lock != NULL && memcmp(&lock->tag, &awaited->locktag, sizeof(LOCKTAG)) == 0 &&
		proc->pid == awaited->pid && pg_atomic_read_u64(&proc->waitStart) == since)
	{
		VirtualTransactionId vxid;

		GET_VXID_FROM_PGPROC(vxid, *proc);
		note_victim(proc, vxid, detail);
		RemoveFromWaitQueue(proc, hash);
		SetLatch(&proc->procLatch);
	}
	LWLockRelease(LockHashPartitionLock(hash));
}

bool
mark_victim(int pid, VirtualTransactionId vxid, const char *detail)
{
	PGPROC	   *proc = BackendPidGetProc(pid);

	if (proc == NULL || !proc_is_running(proc, vxid))
		return false;
	note_victim(proc, vxid, detail);
	return true;
}

/* NULL unless this transaction was chosen, and has not yet been told. */
static char *
take_victims_detail(void)
{
	if (MyProc == NULL || !proc_is_running(MyProc, slot_of(MyProc)->victim))
		return NULL;
	SetInvalidVirtualTransactionId(slot_of(MyProc)->victim);
	return pstrdup(slot_of(MyProc)->detail);
}

void
raise_if_victim(void)
{
	char	   *detail = take_victims_detail();

	if (detail != NULL)
		ereport(ERROR,
				errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
				errmsg("deadlock detected"),
				errdetail_internal("%s", detail));
}

/* PostgreSQL words the victim's error, and knows nothing of the cycle. */
static void
add_cycle_to_error(ErrorData *error)
{
	char	   *detail = error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ? take_victims_detail() :
		NULL;

	if (detail != NULL)
	{
		error->detail = detail;
		error->detail_log = NULL;
		error->hint = NULL;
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
	for (int i = 0; i < MaxBackends; i++)
	{
		PGPROC	   *proc = GetPGProcByNumber(i);
		GlobalTransactionId *id = &enlistments[i].id;
		Datum		values[4];
		bool		isnull[lengthof(values)] = {0};

		if (proc->databaseId != MyDatabaseId || !proc_is_running(proc, enlistments[i].vxid) ||
			!(federation ? SITE_IN(id->origin, federation->sites) : uses_links(proc)))
			continue;

		values[0] = Int32GetDatum(enlistments[i].pid);
		values[1] = CStringGetTextDatum(federation ? site_name(id->origin) : "");
		isnull[1] = federation == NULL;
		values[2] = Int32GetDatum(id->pid);
		values[3] = TimestampTzGetDatum(id->start);
		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

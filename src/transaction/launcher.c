/*
 * launcher.c
 *		Background jobs, each run by a short-lived worker in its database.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/twophase.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "remote/wait_events.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "transaction/admission.h"
#include "transaction/announcement.h"
#include "transaction/deadlock.h"
#include "transaction/farewell.h"
#include "transaction/fence.h"
#include "transaction/launcher.h"
#include "transaction/link_recovery.h"
#include "transaction/recovery.h"
#include "transaction/shared_area.h"
#include "transaction/sweep.h"
#include "transaction/watch.h"
#include "transaction/witness.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define MAX_WORKERS 6

/* Less than the five seconds that DROP DATABASE waits for sessions to end. */
#define PATIENCE_MS 4000

/* The same while other jobs wait for a worker. */
#define CROWDED_PATIENCE_MS 500

/* How soon to try again when the server has no free worker slot. */
#define SLOT_RETRY_MS 50

PGDLLEXPORT void ddb_launcher_main(Datum argument);
PGDLLEXPORT void ddb_worker_main(Datum argument);

static struct
{
	const char *name;
	bool		(*run) (void);
	int			retry_ms;
}			jobs[JOB_COUNT] = {
	[JOB_DEADLOCK] = {"ddb deadlock detector", deadlock_check, 1000},
	[JOB_SETTLE] = {"ddb recovery", recovery_settle, 500},
	[JOB_SWEEP] = {"ddb decision sweeper", sweep_decisions, 10000},
	[JOB_LINKS] = {"ddb link recovery", link_recovery_settle, 1000},
	[JOB_SEARCH] = {"ddb link search", link_recovery_search, 10000},
	[JOB_RESUME] = {"ddb startup", recovery_resume, 1000},
	[JOB_FENCE] = {"ddb greeting", fence_review, 3000},
	[JOB_FAREWELL] = {"ddb farewell", bid_farewells, 1000},
	[JOB_ANNOUNCE] = {"ddb snapshot announcer", announce_snapshots, 10},
	[JOB_STATISTICS] = {"ddb statistics", NULL, 20000},
	[JOB_FEED] = {"ddb feed", NULL, 250},
	[JOB_CHECKS] = {"ddb link checks", NULL, 60000},
	[JOB_REBUILD] = {"ddb replica rebuild", NULL, 2000},
	[JOB_REFRESH] = {"ddb replica refresh", NULL, 2000},
	[JOB_QUORUM] = {"ddb quorum", NULL, 500},
};

/*
 * A task stays queued, for a retry, until its worker reports success.  So it
 * survives a worker that fails or never starts.
 */
typedef struct Task
{
	Oid			database;
	Job			job;
	TimestampTz due;
	TimestampTz requested;		/* the same, of requests since a worker began */
} Task;

typedef struct Queue
{
	Latch	   *launcher;
	bool		is_crowded;		/* a task is due and has no worker */
	int			ntasks;
	int			ntasks_of[JOB_COUNT];
	Task		tasks[FLEXIBLE_ARRAY_MEMBER];
} Queue;

typedef struct Worker
{
	Task		task;
	BackgroundWorkerHandle *handle;
} Worker;

/* In the launcher. */
static Worker workers[MAX_WORKERS];
static int	nworkers;

/* In a worker. */
static Job	my_job = JOB_COUNT;

/*
 * Only jobs that outlast their transactions can outnumber this.  One that finds
 * no room is made up for by the next request in its database.
 */
static int
max_tasks_of_job(void)
{
	return MaxBackends + max_prepared_xacts;
}

static Size
queue_size(void)
{
	return offsetof(Queue, tasks) + sizeof(Task) * JOB_COUNT * max_tasks_of_job();
}

static SharedArea area = {"ddb launcher", queue_size};

/* The caller holds the lock, here and in the next two functions. */
static Task *
find_task(Oid database, Job job)
{
	Queue	   *queue = area.memory;

	for (int i = 0; i < queue->ntasks; i++)
		if (queue->tasks[i].database == database && queue->tasks[i].job == job)
			return &queue->tasks[i];
	return NULL;
}

static void
claim_task(Task *task)
{
	task->requested = DT_NOEND;
	task->due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), jobs[task->job].retry_ms);
}

static void
remove_task(Task *task)
{
	Queue	   *queue = area.memory;

	queue->ntasks_of[task->job]--;
	*task = queue->tasks[--queue->ntasks];
}

void
launcher_define(Job job, bool (*run) (void))
{
	jobs[job].run = run;
}

TimestampTz
launcher_request(Oid database, Job job, TimestampTz due)
{
	Queue	   *queue = area.memory;
	Task	   *task;

	if (queue == NULL)
		return due;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	task = find_task(database, job);
	if (task == NULL && queue->ntasks_of[job] < max_tasks_of_job())
	{
		queue->ntasks_of[job]++;
		task = &queue->tasks[queue->ntasks++];
		*task = (Task)
		{
			database, job, DT_NOEND, DT_NOEND
		};
	}
	if (task != NULL)
	{
		task->requested = Min(task->requested, due);
		if (due < task->due)
		{
			task->due = due;
			if (queue->launcher != NULL)
				SetLatch(queue->launcher);
		}
		due = task->due;
	}
	LWLockRelease(area.lock);
	return due;
}

static BackgroundWorker
describe_worker(const char *name, const char *function)
{
	BackgroundWorker worker = {0};

	strlcpy(worker.bgw_name, name, BGW_MAXLEN);
	strlcpy(worker.bgw_type, name, BGW_MAXLEN);
	strcpy(worker.bgw_library_name, "ddb");
	strcpy(worker.bgw_function_name, function);
	worker.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
	worker.bgw_start_time = BgWorkerStart_RecoveryFinished;
	worker.bgw_restart_time = BGW_NEVER_RESTART;
	return worker;
}

void
register_lasting_worker(const char *name, const char *function)
{
	BackgroundWorker worker = describe_worker(name, function);

	worker.bgw_restart_time = 1;
	RegisterBackgroundWorker(&worker);
}

void
launcher_init(void)
{
	shared_area_reserve(&area);
	register_lasting_worker("ddb launcher", "ddb_launcher_main");
}

/* The databases that could be sites. */
static List *
list_databases(void)
{
	MemoryContext caller = CurrentMemoryContext;
	List	   *databases = NIL;
	Relation	rel;
	TableScanDesc scan;
	HeapTuple	tuple;

	StartTransactionCommand();
	MemoryContextSwitchTo(caller);
	rel = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (database->datallowconn && !database_is_invalid_form(database))
			databases = lappend_oid(databases, database->oid);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	return databases;
}

static void
forget_stopped_workers(void)
{
	for (int i = nworkers - 1; i >= 0; i--)
	{
		pid_t		pid;

		if (GetBackgroundWorkerPid(workers[i].handle, &pid) == BGWH_STOPPED)
		{
			pfree(workers[i].handle);
			workers[i] = workers[--nworkers];
		}
	}
}

static bool
has_worker(const Task *task)
{
	for (int i = 0; i < nworkers; i++)
		if (workers[i].task.database == task->database && workers[i].task.job == task->job)
			return true;
	return false;
}

/* Of the tasks without a worker, the one that is due first. */
static Task
next_task(void)
{
	Queue	   *queue = area.memory;
	Task		next = {.due = DT_NOEND};

	LWLockAcquire(area.lock, LW_SHARED);
	for (int i = 0; i < queue->ntasks; i++)
		if (queue->tasks[i].due < next.due && !has_worker(&queue->tasks[i]))
			next = queue->tasks[i];
	LWLockRelease(area.lock);
	return next;
}

static bool
start_worker(Task *task)
{
	BackgroundWorker worker = describe_worker(jobs[task->job].name, "ddb_worker_main");
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	bool		started;

	worker.bgw_main_arg = ObjectIdGetDatum(task->database);
	worker.bgw_extra[0] = task->job;
	worker.bgw_notify_pid = MyProcPid;
	started = RegisterDynamicBackgroundWorker(&worker, &workers[nworkers].handle);
	MemoryContextSwitchTo(caller);

	if (started)
	{
		workers[nworkers++].task = *task;
		claim_task(task);
	}
	return started;
}

/* False if the task has to wait for a worker slot. */
static bool
dispatch(Oid database, Job job)
{
	static bool has_warned;
	bool		exists = list_member_oid(list_databases(), database);
	bool		dispatched = true;
	Task	   *task;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	task = find_task(database, job);
	if (task != NULL && exists)
		dispatched = start_worker(task);
	else if (task != NULL)
		remove_task(task);
	LWLockRelease(area.lock);

	if (!exists)
		watches_forget(database);
	if (!dispatched && nworkers == 0 && !has_warned)
		ereport(WARNING,
				errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("out of background worker slots"),
				errdetail("Transactions in doubt and deadlocks between servers have to wait."),
				errhint("You might need to increase \"max_worker_processes\"."));
	has_warned = !dispatched && (has_warned || nworkers == 0);
	return dispatched;
}

/* Start what is due, and say when to try again. */
static TimestampTz
dispatch_due_tasks(TimestampTz now)
{
	Queue	   *queue = area.memory;
	Task		next = next_task();

	while (next.due <= now && nworkers < MAX_WORKERS && dispatch(next.database, next.job))
		next = next_task();

	queue->is_crowded = next.due <= now;
	return queue->is_crowded ? TimestampTzPlusMilliseconds(now, SLOT_RETRY_MS) : next.due;
}

void
launcher_wake(void)
{
	Queue	   *queue = area.memory;

	LWLockAcquire(area.lock, LW_SHARED);
	if (queue->launcher != NULL)
		SetLatch(queue->launcher);
	LWLockRelease(area.lock);
}

static void
set_launcher_latch(int code, Datum latch)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	((Queue *) area.memory)->launcher = (Latch *) DatumGetPointer(latch);
	LWLockRelease(area.lock);
}

/* Request what has come due, and say when something next might. */
static TimestampTz
watch(TimestampTz now)
{
	TimestampTz deadlocks = deadlock_watch(now);
	TimestampTz recovery = recovery_watch(now);
	TimestampTz admissions = admission_watch(now);

	return Min(Min(deadlocks, recovery), admissions);
}

void
ddb_launcher_main(Datum argument)
{
	MemoryContext round_context;
	List	   *unvisited;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	before_shmem_exit(set_launcher_latch, PointerGetDatum(NULL));
	set_launcher_latch(0, PointerGetDatum(MyLatch));

	/* Any database may hold decisions from before a crash. */
	MemoryContextSwitchTo(TopMemoryContext);
	unvisited = list_databases();
	round_context = AllocSetContextCreate(TopMemoryContext, "ddb launcher", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(round_context);

	while (!ShutdownRequestPending)
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz next_watch = watch(now);
		TimestampTz next_dispatch;

		forget_stopped_workers();
		if (unvisited != NIL && nworkers < MAX_WORKERS / 2 && next_task().due > now)
		{
			launcher_request(llast_oid(unvisited), JOB_RESUME, now);
			unvisited = list_delete_last(unvisited);
		}
		next_dispatch = dispatch_due_tasks(now);
		witness_save(false);
		MemoryContextReset(round_context);

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 TimestampDifferenceMilliseconds(now, Min(next_watch, next_dispatch)),
						 wait_event_for(WAIT_LAUNCHER_MAIN));
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
	}

	witness_save(true);

	/* With status 0 the postmaster would never start it again. */
	proc_exit(1);
}

bool
worker_has_job(void)
{
	return my_job != JOB_COUNT;
}

bool
worker_renew(void)
{
	Task	   *task;
	bool		is_due;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	task = find_task(MyDatabaseId, my_job);
	is_due = task != NULL && task->due <= GetCurrentTimestamp();
	if (is_due)
		claim_task(task);
	LWLockRelease(area.lock);
	return is_due;
}

bool
worker_has_news(void)
{
	Task	   *task;
	bool		has_news;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	task = find_task(MyDatabaseId, my_job);
	has_news = task != NULL && task->requested != DT_NOEND;
	if (task != NULL)
		claim_task(task);
	LWLockRelease(area.lock);
	return has_news;
}

bool
worker_must_give_way(void)
{
	return ((Queue *) area.memory)->is_crowded && worker_is_out_of_time();
}

/* What a job allocates lasts as long as its worker. */
static void
begin_transaction(void)
{
	StartTransactionCommand();
	MemoryContextSwitchTo(TopMemoryContext);
}

void
worker_commit(void)
{
	CommitTransactionCommand();
	begin_transaction();
}

void
worker_roll_back(void)
{
	AbortOutOfAnyTransaction();
	begin_transaction();
}

bool
worker_is_out_of_time(void)
{
	Queue	   *queue = area.memory;

	return TimestampDifferenceExceeds(GetCurrentStatementStartTimestamp(), GetCurrentTimestamp(),
									  queue->is_crowded ? CROWDED_PATIENCE_MS : PATIENCE_MS);
}

static void
report_success(void)
{
	Task	   *task;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	task = find_task(MyDatabaseId, my_job);
	if (task != NULL && task->requested == DT_NOEND)
		remove_task(task);
	else if (task != NULL)
		task->due = task->requested;
	LWLockRelease(area.lock);
}

void
ddb_worker_main(Datum argument)
{
	bool		succeeded;

	my_job = (Job) MyBgworkerEntry->bgw_extra[0];
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(argument), InvalidOid, 0);

	/* The database's owner can set defaults for these. */
	SetConfigOption("search_path", "", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);

	/* What a worker writes can be written again, so it waits for no standby. */
	SetConfigOption("synchronous_commit", "local", PGC_USERSET, PGC_S_SESSION);

	SetCurrentStatementStartTimestamp();
	begin_transaction();
	if (my_job == JOB_RESUME && federation_get() != NULL)
		launcher_request(MyDatabaseId, JOB_FENCE, GetCurrentTimestamp());

	/* A site that comes out from behind its fence resumes all its jobs. */
	succeeded = (my_job != JOB_FENCE && site_is_fenced()) || jobs[my_job].run();
	CommitTransactionCommand();

	if (succeeded)
		report_success();
}

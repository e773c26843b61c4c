/*
 * horizon.c
 *		The process whose xmin keeps old row versions for other sites' snapshots.
 *
 * Others set that xmin, so it must run no transaction, which would clear it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "remote/wait_events.h"
#include "storage/ipc.h"
#include "transaction/history.h"
#include "transaction/horizon.h"
#include "transaction/kept_snapshots.h"
#include "transaction/launcher.h"

PGDLLEXPORT void ddb_horizon_main(Datum argument);

void
horizon_init(void)
{
	register_lasting_worker("ddb horizon", "ddb_horizon_main");
}

static void
stop_keeping(int code, Datum argument)
{
	history_set_keeper(NULL);
}

void
ddb_horizon_main(Datum argument)
{
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
	MyProc->statusFlags |= PROC_AFFECTS_ALL_HORIZONS;
	ProcGlobal->statusFlags[MyProc->pgxactoff] = MyProc->statusFlags;
	LWLockRelease(ProcArrayLock);
	before_shmem_exit(stop_keeping, 0);
	history_set_keeper(MyProc);

	while (!ShutdownRequestPending)
	{
		long		timeout;

		kept_snapshots_expire();
		timeout = history_release_old();
		(void) WaitLatch(MyLatch,
						 WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (timeout < 0 ? 0 : WL_TIMEOUT),
						 timeout, wait_event_for(WAIT_HORIZON_MAIN));
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}

	/* With status 0 the postmaster would never start it again. */
	proc_exit(1);
}

/*
 * liveness.c
 *		The state of rows right now, as constraints must see it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/subtrans.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/liveness.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/snapmgr.h"

static Snapshot
take_snapshot(void)
{
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());

	/* It is a private copy; let it see the current command's work too. */
	snapshot->curcid = InvalidCommandId;
	return snapshot;
}

void
liveness_begin(Liveness *liveness, Relation rel)
{
	liveness->rel = rel;
	liveness->start = take_snapshot();
	InitNonVacuumableSnapshot(liveness->every_version,
							  GlobalVisTestFor(rel->rd_tableam ? rel : NULL));
}

void
liveness_restart(Liveness *liveness)
{
	liveness_end(liveness);
	liveness->start = take_snapshot();
}

void
liveness_end(Liveness *liveness)
{
	UnregisterSnapshot(liveness->start);
}

RowState
row_state(Liveness *liveness, TupleTableSlot *row)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	if (!table_tuple_satisfies_snapshot(liveness->rel, row, &dirty))
		return table_tuple_satisfies_snapshot(liveness->rel, row, liveness->start) ?
			ROW_CHANGED : ROW_DEAD;

	liveness->rival = TransactionIdIsValid(dirty.xmin) ? dirty.xmin : dirty.xmax;
	if (TransactionIdIsValid(dirty.xmin))
		return ROW_ARRIVING;
	return TransactionIdIsValid(dirty.xmax) ? ROW_LEAVING : ROW_LIVE;
}

/* One that has just ended counts too; waiting for it takes no time. */
bool
rival_is_prepared(const Liveness *liveness)
{
	return BackendXidGetPid(SubTransGetTopmostTransaction(liveness->rival)) == 0;
}

void
wait_for_rival(const Liveness *liveness)
{
	XactLockTableWait(liveness->rival, NULL, NULL, XLTW_None);
}

bool
written_since(TupleTableSlot *row, CommandId command)
{
	HeapTupleHeader header = ExecFetchSlotHeapTuple(row, false, NULL)->t_data;

	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(header)) &&
		HeapTupleHeaderGetCmin(header) >= command;
}

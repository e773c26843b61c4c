/*
 * row_lock.h
 *		Locking rows at their primaries.
 */
#ifndef DDB_ROW_LOCK_H
#define DDB_ROW_LOCK_H

#include "access/tableam.h"
#include "nodes/execnodes.h"

/* Rows are locked, or sought by key, this many at a time. */
#define LOCK_BATCH_ROWS 2000
#define LOCK_BATCH_BYTES ((Size) 1024 * 1024)

typedef enum LockOutcome
{
	ROW_LOCKED,
	NEWER_VERSION_LOCKED,
	ROW_SKIPPED					/* it is gone, busy, or changed by this
								 * command */
} LockOutcome;

typedef struct RowLock
{
	int			site;
	int			home;			/* only for lock_all_copies */
	Oid			leaf;			/* the partition that it is in; or its table */
	ItemPointerData tid;		/* becomes that of the locked version */
	bool		is_repeat;		/* of an earlier one, and so skipped */
	LockOutcome outcome;
	HeapTuple	row;			/* if it is newer, or the rules ask for all */
} RowLock;

typedef struct LockRules
{
	LockTupleMode mode;
	LockWaitPolicy wait_policy;
	CommandId	command_id;
	bool		will_write;
	bool		returns_rows;
	bool		only_fetches;	/* the very version, and takes no lock */
	bool		allows_repeats; /* or else a row that is listed again is
								 * skipped */

	/*
	 * MERGE, and INSERT for an upsert, may not come to a row that they have
	 * written. CMD_NOTHING takes such a row as locked.
	 */
	CmdType		statement;
	Snapshot	snapshot;		/* if set, a row that it does not see gives
								 * 40001 */
} LockRules;

extern void row_lock_init(void);

/* One round trip, or one for each site if it may wait. */
extern void lock_rows(Relation rel, RowLock *locks, int count, const LockRules *rules);

/* One row that is stored here. */
extern LockOutcome lock_stored_row(Relation rel, ItemPointer tid, TupleTableSlot *row,
								   const LockRules *rules);

/* EvalPlanQualSlot, but with system columns for a partitioned table too. */
extern TupleTableSlot *recheck_slot(EPQState *epq, Relation rel, Index rti);

/* Raise the error for a row that could not be locked or written. */
extern void raise_write_conflict(TM_Result result);
extern void raise_second_write(CmdType statement);

/* For a version that a later command has ended.  On one server it may still be the newest. */
extern void refuse_if_moved_with_parent(Relation rel, ItemPointerData successor);

#endif

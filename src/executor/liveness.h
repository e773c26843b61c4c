/*
 * liveness.h
 *		The state of rows right now, as constraints must see it.
 *
 * A dirty snapshot alone can miss a row that is updated during the scan: the old
 * version is dead when the scan gets there, and the new one is behind it.  So
 * scans return every version, and an ordinary snapshot from their start tells
 * when that has happened.
 */
#ifndef DDB_LIVENESS_H
#define DDB_LIVENESS_H

#include "executor/tuptable.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

typedef enum RowState
{
	ROW_DEAD,
	ROW_LIVE,
	ROW_ARRIVING,				/* a running transaction inserted it */
	ROW_LEAVING,				/* a running one updated or deleted it */
	ROW_CHANGED					/* it died during the scan, which must restart */
} RowState;

typedef struct Liveness
{
	Relation	rel;
	SnapshotData every_version; /* to scan with */
	Snapshot	start;
	TransactionId rival;		/* of the last row that was arriving or
								 * leaving */
} Liveness;

extern void liveness_begin(Liveness *liveness, Relation rel);
extern void liveness_restart(Liveness *liveness);
extern void liveness_end(Liveness *liveness);
extern RowState row_state(Liveness *liveness, TupleTableSlot *row);

/* A prepared rival may have committed at other sites already. */
extern bool rival_is_prepared(const Liveness *liveness);
extern void wait_for_rival(const Liveness *liveness);

/* Did the current transaction write this version in "command" or later? */
extern bool written_since(TupleTableSlot *row, CommandId command);

#endif

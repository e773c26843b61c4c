/*
 * group_rows.h
 *		Finding and locking the rows of a split table.
 */
#ifndef DDB_GROUP_ROWS_H
#define DDB_GROUP_ROWS_H

#include "executor/probe.h"
#include "executor/row_lock.h"

/*
 * As lock_rows does.  If a group is merged it returns every row, which may have changed
 * though it is ROW_LOCKED.
 */
extern void lock_split_rows(GlobalTable *table, RowLock *locks, int count, const LockRules *given);

/*
 * Send a probe on any table, and collect its matches.  If it has a pin, they have the
 * homes and addresses of whole rows, whichever group has the key.
 */
extern Matches probe_for_rows(const Probe *probe, const SiteSet *sites);

#endif

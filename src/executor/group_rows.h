/*
 * group_rows.h
 *		Finding and locking the rows of a split table.
 */
#ifndef DDB_GROUP_ROWS_H
#define DDB_GROUP_ROWS_H

#include "executor/probe.h"
#include "executor/row_lock.h"

/* As lock_rows does. */
extern void lock_split_rows(GlobalTable *table, RowLock *locks, int count, const LockRules *rules);

/*
 * Turn matches at the primaries of the group that is stored in "relid" into the homes
 * and addresses of their whole rows.  Those that are gone by now are left out.
 */
extern Matches locate_split_rows(GlobalTable *table, Oid relid, Matches parts);

#endif

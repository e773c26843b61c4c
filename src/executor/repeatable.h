/*
 * repeatable.h
 *		Showing a REPEATABLE READ transaction one state of a table whose replicas lag.
 *
 * Once it has used a primary's rows, it keeps to those.  If it has read the replica
 * first, the two must be equal as of its snapshot, or it fails with 40001.  That could
 * happen at every try, so transactions of its kind then begin at the primaries, in all
 * sessions, for as long as they go on needing them.
 */
#ifndef DDB_REPEATABLE_H
#define DDB_REPEATABLE_H

#include "executor/execdesc.h"
#include "planner/plan_nodes.h"

/* In es_top_eflags: repeatable_check is to be called whenever the query has run. */
#define EXEC_FLAG_USES_PRIMARIES 0x100000

/* Might this site's replica of the primary's rows differ from them, as of the transaction's cut? */
extern bool (*replica_differs_hook) (Oid relid, int primary, Snapshot snapshot);

extern void repeatable_init(void);

/* Is a read to use the replicas?  It "could_lag" if nothing else forbids that. */
extern bool repeatable_may_lag(const CopyChoice *choice, bool could_lag);

/* Once the executor has started it.  "choice" is NULL if it had none to make. */
extern void repeatable_note_start(QueryDesc *query, const CopyChoice *choice, bool lags);

/* Another site's replica is read, in place of that primary. */
extern void repeatable_note_stand_in(const GlobalTable *table, int primary);

extern void repeatable_check(QueryDesc *query);

#endif

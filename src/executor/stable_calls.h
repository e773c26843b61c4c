/*
 * stable_calls.h
 *		Calls of stable functions that no plan foretold.
 */
#ifndef DDB_STABLE_CALLS_H
#define DDB_STABLE_CALLS_H

#include "executor/execdesc.h"

extern void stable_calls_init(void);

/* Do all queries of the function that is running use this snapshot? */
extern bool call_shares_snapshot(Snapshot snapshot);

/* Give the query a copy of its snapshot and make that active, if a cut could change it under another. */
extern bool push_own_snapshot(QueryDesc *query);

#endif

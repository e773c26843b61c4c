/*
 * spread.h
 *		A write that each of several sites runs on its own rows.
 */
#ifndef DDB_SPREAD_H
#define DDB_SPREAD_H

#include "executor/stream.h"
#include "transaction/attempt.h"

typedef struct SpreadWrite
{
	EState	   *estate;
	SiteSet		sites;
	PlannedStmt *local_plan;
	SiteUsage  *usage;			/* by site; may be NULL */
	SiteQuery	query;
	TupleDesc	desc;			/* of RETURNING */
	Route	   *copies;			/* set if the sites have the same rows; it has
								 * the plan to fall back on */
	Tuplestorestate *returned;	/* gets those rows; NULL if there is none */
} SpreadWrite;

/* Like try_in_subtransaction, for a lock that "work" was told not to wait for. */
extern bool try_together(bool (*work) (void *arg), void *arg);

/* Returns the row count. */
extern uint64 spread_write(const SpreadWrite *write);

#endif

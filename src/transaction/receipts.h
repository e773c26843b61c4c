/*
 * receipts.h
 *		The latest transactions that this server committed for each origin.
 *
 * If an origin is lost while it tells its participants, these are all that is left
 * of its decision.  It sends no more by then, so a few for each are enough.
 */
#ifndef DDB_RECEIPTS_H
#define DDB_RECEIPTS_H

#include "transaction/decision.h"
#include "transaction/poll.h"
#include "transaction/steady.h"

extern void receipts_init(void);

/* Before the prepared transaction is committed here, or its origin deletes the decision. */
extern void receipt_note(const CommitId *id, Stamp stamp);

/* An expression for a site: the stamp that it committed with, 0 if it has not, or null if it cannot tell. */
extern char *recall_sql(const CommitId *id, int64 age);

/* Asks "sites" about a transaction that was prepared after "since".  "unsure" gets those that cannot tell. */
extern Stamp recall_at_sites(Poll *poll, const CommitId *id, SteadyTime since, SiteSet sites, SiteSet *unsure);

#endif

/*
 * pending.h
 *		Transactions at several sites that are between their vote and their commit here.
 *
 * Each will commit, if at all, with a stamp no earlier than that of its vote.
 */
#ifndef DDB_PENDING_H
#define DDB_PENDING_H

#include "catalog/federation.h"
#include "transaction/clock.h"
#include "transaction/steady.h"

typedef struct Pending
{
	TransactionId xid;
	Oid			database;
	uint64		token;			/* 0 unless it is prepared here */
	int			origin;
	SiteSet		sites;			/* that it may have written at */
	bool		has_subtransactions;
	bool		is_serializable;
	Stamp		stamp;
	TimestampTz since;
	SteadyTime	added_at;		/* 0 if before a restart */
} Pending;

extern void pending_init(void);

/* Gives it a stamp, which it returns. */
extern Stamp pending_add(Pending pending);
extern bool pending_find(uint64 token, Pending *pending);
extern void pending_remove(TransactionId xid);

/* False if none is left that had voted before this request was sent.  It takes no lock. */
extern bool pending_may_exist(void);

/*
 * Move the clock up to "stamp", and wait until this database has no transaction
 * that could yet commit with it or an earlier one.  A slow one's origin is asked
 * to make it later.  Returns those that are in doubt and were not waited for.
 */
extern List *pending_await(Stamp stamp);

/* Wait for that one, unless it is in doubt. */
extern void pending_await_one(uint64 token);

/* A stamp up to which every commit in this database shows already.  It does not wait. */
extern Stamp pending_floor(void);

#endif

/*
 * recovery.h
 *		Settling of transactions in doubt, in the background.
 */
#ifndef DDB_RECOVERY_H
#define DDB_RECOVERY_H

#include "transaction/decision.h"

typedef struct Prepared
{
	TransactionId xid;
	Oid			database;
	char	   *gid;
	TimestampTz since;
	bool		is_ddbs;		/* it was prepared for a site, and has the
								 * rest */
	CommitId	id;
	int			participant;
} Prepared;

/* Those of all databases. */
extern List *prepared_at_server(void);

/* InvalidTransactionId if this database has none of that name. */
extern TransactionId prepared_xid(const char *gid);

/* Has its origin been asked in vain? */
extern bool recovery_has_doubt(TransactionId xid);

/* Reserve shared memory and register the background worker, at preload. */
extern void recovery_init(void);

/* This backend has served another site, so it may be asked to prepare. */
extern void recovery_note_participant(void);

/* Have this database's transactions looked at soon.  Never raises an error. */
extern void recovery_wake(void);

/*
 * Raise an error while this database holds a prepared transaction that "site"
 * has yet to decide.  Without that site nobody could, and a later site with the
 * same number would wrongly call it aborted.
 */
extern void recovery_check_settled(int site);

/* In the launcher: request the work that is due, and say when to look again. */
extern TimestampTz recovery_watch(TimestampTz now);

/* In a worker, once after a start: request what was left undone before it. */
extern bool recovery_resume(void);

/* In a worker: false if something is left for a later attempt. */
extern bool recovery_settle(void);

extern bool database_has_prepared(void);

#endif

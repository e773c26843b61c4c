/*
 * admission.h
 *		Letting transactions finish while a schema change collects its locks.
 *
 * On one server, a transaction that holds a table's lock is never queued behind
 * one that waits for it.  Across sites it would be, wherever it has yet to go.
 * So a schema change "claims" each lock that it asks for, and until it ends the
 * claim and relies on the lock, the launcher admits such transactions past it.
 * New ones queue at their origins, so that those in progress die out.
 */
#ifndef DDB_ADMISSION_H
#define DDB_ADMISSION_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "storage/lock.h"

extern void admission_init(void);

/* Call it before waiting for the lock, and again once that is held. */
extern void claim_lock(Oid relid, LOCKMODE mode, bool is_held);

/* Returns the relations that others were admitted to, and may still be using. */
extern List *end_claims(void);

/* Claim or not, work for another site is never kept long in the queue for such a lock. */
extern bool is_admissible(const LOCKTAG *tag, LOCKMODE mode);

/* In the launcher: admit those that wait, and say when to look again. */
extern TimestampTz admission_watch(TimestampTz now);

#endif

/*
 * serializable.h
 *		SERIALIZABLE across sites, on top of each site's own.
 *
 * A cycle of dependencies needs a transaction that read something which another
 * overwrote and committed first.  One site sees both sides of a local such
 * transaction, and PostgreSQL deals with it.  One at several sites is not allowed
 * to be such: it restarts if what it read has been overwritten, and once it has
 * voted, whoever overwrites that restarts instead.
 *
 * One that only reads has a snapshot from another time at each site.  It counts as
 * running at the time of the last, and restarts if what it read was overwritten by then.
 *
 * PostgreSQL forgets a serializable commit once no transaction there overlaps it, and
 * could then not tell who reads past it.  So a site that is reached late goes back to
 * the beginning only if it has made no such commit since, and otherwise shows the present.
 */
#ifndef DDB_SERIALIZABLE_H
#define DDB_SERIALIZABLE_H

#include "transaction/history.h"

/* Before a serializable transaction commits or prepares; raises 40001. */
extern void serializable_check(bool is_global);

/* The same for one that only read; "later" are the writers after its last snapshot. */
extern void serializable_check_reader(const LaterWriters *later);
extern void raise_serialization_failure(void);

/* As a serializable transaction commits or aborts, while PostgreSQL still has its locks. */
extern void serializable_end(bool has_committed);

/* Before anything is read: PostgreSQL must not take READ ONLY to be safe. */
extern void serializable_watch_reads(void);

/* Its snapshot has been moved forward, which PostgreSQL must allow for. */
extern void serializable_note_later_snapshot(void);

/* PostgreSQL has found its snapshot safe, and no longer watches its reads. */
extern bool serializable_is_exempt(void);

#endif

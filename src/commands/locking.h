/*
 * locking.h
 *		Locks that changes of the catalog or the schema take at every site.
 */
#ifndef DDB_LOCKING_H
#define DDB_LOCKING_H

#include "catalog/federation.h"
#include "storage/lockdefs.h"

extern void locking_init(void);

/* Wait for the turn to change the federation; every site must be up. */
extern void lock_federation(void);

/* Add a shared relation, with its partitions, to a list of locks to take. */
extern List *want_lock(List *locks, Oid relid, LOCKMODE mode);

/* The same for those of the relations that are shared. */
extern List *want_locks(List *locks, List *relids, LOCKMODE mode);

/*
 * Take the turn, and at all sites the locks that the function then chooses; it
 * may be asked again.
 */
extern void lock_with_turn(List *(*choose_locks) (void *), void *arg);

/* This keeps the turn while it waits, if the caller has it. */
extern void lock_tables_everywhere(List *relids, LOCKMODE mode);

/* The same, but the function is called before each attempt. */
extern void lock_tables_after(void (*prepare) (void *), void *arg, List *relids, LOCKMODE mode);

/* The same for one that keeps writers waiting already.  It raises 40P01 if one of those is in its way. */
extern void upgrade_locks(List *relids, LOCKMODE mode);

/* These go to one site after another, in the same order everywhere. */
extern void lock_in_turn(Oid relid, LOCKMODE mode);
extern void lock_relations(SiteSet sites, List *relids, LOCKMODE mode, bool nowait);

/* Wait, blocking nobody, for the transactions at any site that hold a conflicting lock. */
extern void outwait_lockers(Oid relid, LOCKMODE mode);

/* Changes that read rows of all sites cannot work from an old snapshot. */
extern void require_read_committed(const char *action);

/* Call the function as if under READ COMMITTED.  Its tables must be closed to writers. */
extern void with_latest_rows(void (*function) (void *), void *arg);

#endif

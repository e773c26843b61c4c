/*
 * locking.h
 *		Locks that changes of the catalog or the schema take at every site.
 */
#ifndef DDB_LOCKING_H
#define DDB_LOCKING_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

/* Wait for the turn to change the federation; every site must be up. */
extern void lock_federation(void);

/* Changes that read rows of all sites cannot work from an old snapshot. */
extern void require_read_committed(const char *action);

/* Lock global tables at one site after another, in the same order everywhere. */
extern void lock_tables_everywhere(List *relids, LOCKMODE mode);
extern void lock_relations(List *relids, LOCKMODE mode, bool nowait);

#endif

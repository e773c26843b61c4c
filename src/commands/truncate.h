/*
 * truncate.h
 *		The triggers of a TRUNCATE that all sites run.
 */
#ifndef DDB_TRUNCATE_H
#define DDB_TRUNCATE_H

#include "nodes/pg_list.h"

/*
 * "truncate" empties "tables", which are ObjectAddresses, at every site.  Their triggers
 * fire here alone, before and after all of that.
 */
extern void truncate_with_triggers(List *tables, void (*truncate) (void *arg), void *arg);

/* Until the caller's GUC nest level ends, PostgreSQL fires none of them. */
extern void silence_truncate_triggers(List *tables);

#endif

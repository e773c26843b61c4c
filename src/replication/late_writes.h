/*
 * late_writes.h
 *		What a site has written after going back, before it was fenced.
 *
 * If a table's copies were made equal in the time that the site has lost, its log and
 * its versions are outdated, and rejoining drops them.  These writes alone are news.
 */
#ifndef DDB_LATE_WRITES_H
#define DDB_LATE_WRITES_H

#include "catalog/table.h"

/* Before any table is changed.  NIL unless the "working" sites know of such an event. */
extern List *gather_late_writes(SiteSet working);

/*
 * Once the table's log is dropped, log its share again as this transaction's.  If its
 * layout or the type of a column has changed, they go to ddb.conflicts with a warning.
 */
extern void renew_late_writes(List *gathered, GlobalTable *table, bool has_moved);

#endif

/*
 * group_join.h
 *		Reading a split table as a join of its column groups.
 */
#ifndef DDB_GROUP_JOIN_H
#define DDB_GROUP_JOIN_H

#include "planner/planning.h"

/*
 * Changes the query in place.  A table that is written, locked or under row
 * security stays, and gets a scan whose SQL comes back here when it runs.  The
 * exception is in group_update.h.
 */
extern void join_column_groups(Query *query, const Planning *planning);

#endif

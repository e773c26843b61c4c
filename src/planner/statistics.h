/*
 * statistics.h
 *		Showing the planner a global table as one server would have it.
 */
#ifndef DDB_PLANNER_STATISTICS_H
#define DDB_PLANNER_STATISTICS_H

#include "catalog/table.h"
#include "nodes/pathnodes.h"

extern void global_statistics_init(void);

/*
 * Give "rel" and its indexes the sizes of the whole table, and its columns the
 * statistics of the whole table, for this run of the planner.
 */
extern void use_global_statistics(PlannerInfo *root, RelOptInfo *rel, GlobalTable *table);

/* The fraction of the table's rows that are in "homes". */
extern double share_of_homes(GlobalTable *table, const Bitmapset *homes);

#endif

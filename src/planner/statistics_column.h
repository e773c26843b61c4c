/*
 * statistics_column.h
 *		A column of a global table, as a row of pg_statistic.
 */
#ifndef DDB_STATISTICS_COLUMN_H
#define DDB_STATISTICS_COLUMN_H

#include "catalog/statistics.h"
#include "nodes/pathnodes.h"

/* The row suits only the clauses that "rel" has. */
extern HeapTuple make_column_statistics(PlannerInfo *root, RelOptInfo *rel, const GlobalTable *table,
										const TableStatistics *statistics, AttrNumber attnum);

/* A row with only these two figures. */
extern HeapTuple make_plain_statistics(double nulls, double distinct);

#endif

/*
 * affinity.h
 *		Which columns of a table are used together.
 */
#ifndef DDB_AFFINITY_H
#define DDB_AFFINITY_H

#include "advisor/workload.h"
#include "utils/relcache.h"

/* Sets of attnums, in table order, with each stored column outside the primary key in one. */
extern List *best_column_groups(const Workload *workload, Relation rel);

extern List *column_names(TupleDesc desc, const Bitmapset *columns);

#endif

/*
 * verify.h
 *		Checking global tables, linked tables and partitioned views.
 */
#ifndef DDB_VERIFY_H
#define DDB_VERIFY_H

#include "catalog/table.h"
#include "nodes/execnodes.h"

/* For each site, each key and each member. */
#define MAX_PROBLEMS 10000

extern void verify_init(void);

/* Add a row to the result of ddb.verify.  "place" may be NULL. */
extern void report_problem(ReturnSetInfo *result, const char *problem, const char *place,
						   const char *detail);

/* For a split table, what no one of its groups can show.  It passes over "unsettled" KEY_RANGES, if given. */
extern void verify_groups(ReturnSetInfo *result, const GlobalTable *table, const bool *unsettled);

/* For a linked table or a partitioned view. */
extern void verify_members(ReturnSetInfo *result, Oid relid);

#endif

/*
 * work_table.h
 *		The keys that the current step of a recursive query will look up.
 */
#ifndef DDB_WORK_TABLE_H
#define DDB_WORK_TABLE_H

#include "nodes/execnodes.h"
#include "planner/plan_nodes.h"

/* A sorted array, or 0 if they are too many. */
extern Datum work_table_keys(EState *estate, const KeyFilter *filter);

#endif

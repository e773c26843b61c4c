/*
 * input_statistics.h
 *		Telling the planner about the rows that a query was sent with.
 */
#ifndef DDB_INPUT_STATISTICS_H
#define DDB_INPUT_STATISTICS_H

#include "access/htup.h"
#include "nodes/parsenodes.h"
#include "utils/queryenvironment.h"

typedef struct PlannedInputs
{
	QueryEnvironment *rows;
	List	   *measured;		/* NIL at first */
} PlannedInputs;

/* Those of the query that is being planned, or NULL. */
extern PlannedInputs *planned_inputs;

/* A row for pg_statistic; NULL unless the entry is one of them. */
extern HeapTuple input_statistics(const RangeTblEntry *rte, AttrNumber attnum);

#endif

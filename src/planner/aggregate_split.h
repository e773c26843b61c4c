/*
 * aggregate_split.h
 *		Aggregates as two levels of plain SQL.
 */
#ifndef DDB_AGGREGATE_SPLIT_H
#define DDB_AGGREGATE_SPLIT_H

#include "nodes/primnodes.h"

typedef struct AggregateSplit
{
	List	   *partials;		/* aggregates over each part of the rows */
	List	   *finals;			/* aggregates over those */
} AggregateSplit;

/* Returns what the aggregate equals, in terms of the finals; NULL if it cannot be split. */
extern Expr *split_aggregate(AggregateSplit *split, const Aggref *aggregate);

#endif

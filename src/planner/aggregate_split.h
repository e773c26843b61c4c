/*
 * aggregate_split.h
 *		Aggregates as two levels of plain SQL.
 */
#ifndef DDB_AGGREGATE_SPLIT_H
#define DDB_AGGREGATE_SPLIT_H

#include "nodes/parsenodes.h"

typedef struct AggregateSplit
{
	List	   *partials;		/* aggregates over each part of the rows */
	List	   *finals;			/* aggregates over those */
	bool		has_distinct_parts; /* no value of the next is in two of them */
	const Query *query;			/* that they are of; may be NULL */
} AggregateSplit;

/* Returns what the aggregate equals, in terms of the finals; NULL if it cannot be split. */
extern Expr *split_aggregate(AggregateSplit *split, const Aggref *aggregate);

/* Make it one of the finals as it is. */
extern Expr *keep_aggregate(AggregateSplit *split, const Aggref *aggregate);

/* count(*) > 0 */
extern Expr *has_any_rows(void);

#endif

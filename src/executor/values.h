/*
 * values.h
 *		The computed values of a plan; see plan_nodes.h.
 */
#ifndef DDB_EXECUTOR_VALUES_H
#define DDB_EXECUTOR_VALUES_H

#include "nodes/execnodes.h"

typedef struct Values
{
	int			count;
	Oid		   *types;
	Datum	   *datums;
	bool	   *isnull;
} Values;

extern void values_allocate(Values *values, int count);
extern void values_init(Values *values, List *exprs);

/* There must be room. */
extern void values_add(Values *values, Oid type, Datum value, bool isnull);
extern void values_add_all(Values *values, const Values *others);

extern void values_compute(Values *values, List *states, ExprContext *econtext);
extern ParamListInfo values_as_params(const Values *values);
extern TupleDesc values_desc(const Values *values);

/* For expressions that are not planned.  The results may live in CurrentMemoryContext. */
extern void values_evaluate(Values *values, List *exprs, ParamListInfo params);

#endif

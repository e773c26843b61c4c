/*
 * router.h
 *		Telling which home of a join's anchor needs a row of an input.
 */
#ifndef DDB_ROUTER_H
#define DDB_ROUTER_H

#include "catalog/table.h"
#include "executor/tuptable.h"

#define ANY_HOME (-2)

typedef struct Router
{
	const GlobalTable *table;
	List	   *columns;
	Datum	   *values;
	bool	   *isnull;
	MemoryContext context;		/* reset for each row */
} Router;

/* "columns" are those of the rows that equal the table's placement columns, or NIL. */
extern Router make_router(const GlobalTable *table, List *columns);

/* NO_HOME if the row can match nothing. */
extern int	route_row(Router *router, const TupleTableSlot *row);

#endif

/*
 * router.c
 *		Telling which home of a join's anchor needs a row of an input.
 */
#include "postgres.h"

#include "executor/router.h"
#include "utils/memutils.h"

Router
make_router(const GlobalTable *table, List *columns)
{
	Router		router = {table, columns};

	router.values = palloc(table->desc->natts * sizeof(Datum));
	router.isnull = palloc(table->desc->natts * sizeof(bool));
	router.context = AllocSetContextCreate(CurrentMemoryContext, "ddb input row", ALLOCSET_SMALL_SIZES);
	return router;
}

int
route_row(Router *router, const TupleTableSlot *row)
{
	MemoryContext caller;
	int			attnum = -1;
	int			fragment;
	int			second;
	ListCell   *cell;

	MemoryContextReset(router->context);
	if (router->columns == NIL)
		return ANY_HOME;
	foreach(cell, router->columns)
	{
		attnum = bms_next_member(router->table->placement_columns, attnum);
		router->values[attnum - 1] = row->tts_values[lfirst_int(cell) - 1];
		router->isnull[attnum - 1] = false;
		if (row->tts_isnull[lfirst_int(cell) - 1])
			return NO_HOME;
	}
	caller = MemoryContextSwitchTo(router->context);
	fragment = predicate_set_match(router->table->predicates, router->values, router->isnull, &second);
	MemoryContextSwitchTo(caller);
	return fragment == PREDICATE_NONE || second != PREDICATE_NONE ?
		NO_HOME :
		router->table->fragment_homes[fragment];
}

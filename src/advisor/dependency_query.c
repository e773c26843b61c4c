/*
 * dependency_query.c
 *		Writing and running the queries that check dependencies.
 */
#include "postgres.h"

#include "advisor/dependency.h"
#include "catalog/session.h"
#include "executor/spi.h"
#include "nodes/makefuncs.h"

char *
compared_sql(List *columns)
{
	List	   *values = NIL;
	ListCell   *cell;

	foreach(cell, columns)
		values = lappend(values, ((ComparedColumn *) lfirst(cell))->sql);
	return join_strings(values, ", ");
}

/* The type is an array's, or another of variable length. */
char *
add_search_parameter(DependencySearch *search, Oid type, Datum value)
{
	search->parameters = lappend(search->parameters,
								 makeConst(type, -1, InvalidOid, -1, value, false, false));
	return psprintf("$%d", list_length(search->parameters));
}

/* Being read-only, it has the calling statement's snapshot.  "receiver" may be NULL. */
void
run_search_query(const char *sql, List *parameters, DestReceiver *receiver)
{
	MemoryContext caller = CurrentMemoryContext;
	SPIExecuteOptions options = {.params = makeParamList(list_length(parameters)),
	.read_only = true,.dest = receiver};
	ListCell   *cell;

	foreach(cell, parameters)
	{
		ParamExternData *parameter = &options.params->params[foreach_current_index(cell)];

		parameter->value = lfirst_node(Const, cell)->constvalue;
		parameter->isnull = false;
		parameter->pflags = PARAM_FLAG_CONST;
		parameter->ptype = lfirst_node(Const, cell)->consttype;
	}
	if (SPI_execute_extended(sql, &options) < 0)
		elog(ERROR, "could not run: %s", sql);
	MemoryContextSwitchTo(caller);
}

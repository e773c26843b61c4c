/*
 * aggregate_split.c
 *		Aggregates as two levels of plain SQL.
 *
 * PostgreSQL's own partial states cannot be had from a server through SQL.  The
 * arithmetic here is that of the aggregates' final functions, digit for digit.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "planner/aggregate_split.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* An average is this sum, divided by the count. */
typedef struct Average
{
	Oid			average;
	Oid			argument_cast;
	Oid			sum;
	Oid			divide;
} Average;

static const Average averages[] = {
	{F_AVG_INT2, InvalidOid, F_SUM_INT2, F_NUMERIC_DIV},
	{F_AVG_INT4, InvalidOid, F_SUM_INT4, F_NUMERIC_DIV},
	{F_AVG_INT8, InvalidOid, F_SUM_INT8, F_NUMERIC_DIV},
	{F_AVG_NUMERIC, InvalidOid, F_SUM_NUMERIC, F_NUMERIC_DIV},
	{F_AVG_FLOAT4, F_FLOAT8_FLOAT4, F_SUM_FLOAT8, F_FLOAT8DIV},
	{F_AVG_FLOAT8, InvalidOid, F_SUM_FLOAT8, F_FLOAT8DIV},
	{F_AVG_INTERVAL, InvalidOid, F_SUM_INTERVAL, F_INTERVAL_DIV},
};

static Form_pg_aggregate
aggregate_form(Oid function)
{
	HeapTuple	tuple = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", function);
	return (Form_pg_aggregate) GETSTRUCT(tuple);
}

static Expr *
call(Oid function, List *arguments)
{
	return (Expr *) makeFuncExpr(function, get_func_rettype(function), arguments, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

/* Each list belongs to one plan node, in which its aggregates are numbered. */
static Expr *
add_aggregate(List **aggregates, Aggref *aggregate)
{
	ListCell   *cell;

	foreach(cell, *aggregates)
	{
		aggregate->aggno = aggregate->aggtransno = foreach_current_index(cell);
		if (equal(aggregate, lfirst(cell)))
			return lfirst(cell);
	}
	aggregate->aggno = aggregate->aggtransno = list_length(*aggregates);
	*aggregates = lappend(*aggregates, aggregate);
	return (Expr *) aggregate;
}

/* A copy of "model" that applies another aggregate, or the same, to another argument. */
static Aggref *
aggregate_like(const Aggref *model, Oid function, Expr *argument)
{
	Aggref	   *aggregate = copyObject(unconstify(Aggref *, model));

	if (function != model->aggfnoid)
	{
		aggregate->aggfnoid = function;
		aggregate->aggtype = get_func_rettype(function);
		aggregate->aggtranstype = aggregate_form(function)->aggtranstype;
	}
	aggregate->aggstar = false;
	aggregate->args = list_make1(makeTargetEntry(argument, 1, NULL, false));
	aggregate->aggargtypes = list_make1_oid(exprType((Node *) argument));
	return aggregate;
}

static Expr *
combine(AggregateSplit *split, Aggref *partial, Oid function)
{
	Aggref	   *final = aggregate_like(partial, function, add_aggregate(&split->partials, partial));

	final->aggfilter = NULL;
	return add_aggregate(&split->finals, final);
}

/* The sum of counts or of sums; numeric if those are integers. */
static Expr *
total(AggregateSplit *split, Aggref *partial)
{
	if (partial->aggtype == INT8OID)
		return combine(split, partial, F_SUM_INT8);
	return combine(split, partial, partial->aggtype == NUMERICOID ? F_SUM_NUMERIC : partial->aggfnoid);
}

static Expr *
split_count(AggregateSplit *split, Aggref *partial)
{
	CoalesceExpr *count = makeNode(CoalesceExpr);

	count->coalescetype = INT8OID;
	count->args = list_make2(call(F_INT8_NUMERIC, list_make1(total(split, partial))),
							 makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(0), false, FLOAT8PASSBYVAL));
	count->location = -1;
	return (Expr *) count;
}

/* With no rows the sum is null, so nothing is divided by zero. */
static Expr *
split_average(AggregateSplit *split, const Aggref *aggregate, const Average *average)
{
	Expr	   *argument = linitial_node(TargetEntry, aggregate->args)->expr;
	Expr	   *count = total(split, aggregate_like(aggregate, F_COUNT_ANY, argument));

	if (OidIsValid(average->argument_cast))
		argument = call(average->argument_cast, list_make1(argument));
	if (average->divide != F_NUMERIC_DIV)
		count = call(F_FLOAT8_NUMERIC, list_make1(count));
	return call(average->divide, list_make2(total(split, aggregate_like(aggregate, average->sum, argument)), count));
}

/* Such as min, bool_or and the sum of floats. */
static bool
combines_with_itself(const Aggref *aggregate)
{
	Form_pg_aggregate form = aggregate_form(aggregate->aggfnoid);

	return form->aggcombinefn == form->aggtransfn && !OidIsValid(form->aggfinalfn) &&
		list_length(aggregate->args) == 1 && linitial_oid(aggregate->aggargtypes) == aggregate->aggtype;
}

Expr *
split_aggregate(AggregateSplit *split, const Aggref *aggregate)
{
	Aggref	   *partial = copyObject(unconstify(Aggref *, aggregate));
	Oid			function = aggregate->aggfnoid;

	if (aggregate->aggdistinct != NIL || aggregate->aggorder != NIL || function >= FirstGenbkiObjectId)
		return NULL;
	if (function == F_COUNT_ || function == F_COUNT_ANY)
		return split_count(split, partial);
	if (function == F_SUM_INT2 || function == F_SUM_INT4)
		return call(F_INT8_NUMERIC, list_make1(total(split, partial)));
	if (function == F_SUM_INT8 || function == F_SUM_NUMERIC || function == F_SUM_INTERVAL)
		return total(split, partial);
	for (int i = 0; i < lengthof(averages); i++)
	{
		if (averages[i].average == function)
			return split_average(split, aggregate, &averages[i]);
	}
	return combines_with_itself(aggregate) ? combine(split, partial, function) : NULL;
}

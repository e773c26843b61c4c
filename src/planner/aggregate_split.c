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
#include "catalog/store.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "planner/aggregate_split.h"
#include "planner/rewrite.h"
#include "planner/values.h"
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

/* Variances and standard deviations, by their final functions. */
typedef struct Variance
{
	Oid			of_floats;
	Oid			of_numerics;
	Oid			of_integers;
	bool		is_of_sample;
	bool		takes_root;
} Variance;

static const Variance variances[] = {
	{F_FLOAT8_VAR_POP, F_NUMERIC_VAR_POP, F_NUMERIC_POLY_VAR_POP, false, false},
	{F_FLOAT8_VAR_SAMP, F_NUMERIC_VAR_SAMP, F_NUMERIC_POLY_VAR_SAMP, true, false},
	{F_FLOAT8_STDDEV_POP, F_NUMERIC_STDDEV_POP, F_NUMERIC_POLY_STDDEV_POP, false, true},
	{F_FLOAT8_STDDEV_SAMP, F_NUMERIC_STDDEV_SAMP, F_NUMERIC_POLY_STDDEV_SAMP, true, true},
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
	return (Expr *) makeFuncExpr(function, get_func_rettype(function), arguments, InvalidOid,
								 InvalidOid, COERCE_EXPLICIT_CALL);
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
	if (aggregate->aggdistinct != NIL)
		linitial_node(TargetEntry, aggregate->args)->ressortgroupref =
			linitial_node(SortGroupClause, aggregate->aggdistinct)->tleSortGroupRef;
	aggregate->aggargtypes = list_make1_oid(exprType((Node *) argument));
	return aggregate;
}

static Expr *
add_final(AggregateSplit *split, const Aggref *model, Oid function, Expr *argument)
{
	Aggref	   *plain = copyObject(unconstify(Aggref *, model));

	plain->aggfilter = NULL;
	plain->aggdistinct = NIL;
	return keep_aggregate(split, aggregate_like(plain, function, argument));
}

static Expr *
combine(AggregateSplit *split, Aggref *partial, Oid function)
{
	return add_final(split, partial, function, add_aggregate(&split->partials, partial));
}

Expr *
keep_aggregate(AggregateSplit *split, const Aggref *aggregate)
{
	Aggref	   *final = copyObject(unconstify(Aggref *, aggregate));

	aggregate_forget_order(final);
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
	return or_else(call(F_INT8_NUMERIC, list_make1(total(split, partial))), make_bigint(0));
}

Expr *
has_any_rows(void)
{
	Aggref	   *count = makeNode(Aggref);

	count->aggfnoid = F_COUNT_;
	count->aggtype = INT8OID;
	count->aggstar = true;
	count->aggkind = AGGKIND_NORMAL;
	return call(F_INT8GT, list_make2(count, make_bigint(0)));
}

/* The columns that have no nulls share one count. */
static Expr *
count_of_values(AggregateSplit *split, const Aggref *aggregate)
{
	Expr	   *argument = linitial_node(TargetEntry, aggregate->args)->expr;
	Aggref	   *count = aggregate_like(aggregate, F_COUNT_ANY, argument);

	if (split->query != NULL && aggregate->aggdistinct == NIL && is_never_null(split->query, (Node *) argument))
	{
		count->aggfnoid = F_COUNT_;
		count->aggstar = true;
		count->args = count->aggargtypes = NIL;
	}
	return total(split, count);
}

/* With no rows the sum is null, so nothing is divided by zero. */
static Expr *
split_average(AggregateSplit *split, const Aggref *aggregate, const Average *average)
{
	Expr	   *argument = linitial_node(TargetEntry, aggregate->args)->expr;
	Expr	   *count = count_of_values(split, aggregate);

	if (OidIsValid(average->argument_cast))
		argument = call(average->argument_cast, list_make1(argument));
	if (average->divide != F_NUMERIC_DIV)
		count = call(F_FLOAT8_NUMERIC, list_make1(count));
	return call(average->divide,
				list_make2(total(split, aggregate_like(aggregate, average->sum, argument)),
						   count));
}

static Expr *
cast_to(Expr *value, Oid type)
{
	return (Expr *) coerce_to_target_type(NULL, (Node *) value, exprType((Node *) value), type,
										  -1, COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1);
}

static Expr *
split_exact_variance(AggregateSplit *split, const Aggref *aggregate, const Variance *variance)
{
	static const Oid types[] = {NUMERICOID, NUMERICOID, NUMERICOID, BOOLOID, BOOLOID};
	Expr	   *argument = linitial_node(TargetEntry, aggregate->args)->expr;
	Expr	   *number = cast_to(argument, NUMERICOID);

	return call(catalog_function("variance", lengthof(types), types),
				list_make5(count_of_values(split, aggregate),
						   total(split, aggregate_like(aggregate, F_SUM_NUMERIC, number)),
						   total(split,
								 aggregate_like(aggregate, F_SUM_NUMERIC,
												call(F_NUMERIC_MUL,
													 list_make2(number, number)))),
						   makeBoolConst(variance->is_of_sample, false),
						   makeBoolConst(variance->takes_root, false)));
}

/* Each part gives the three numbers of PostgreSQL's own state, as a sum of squares would lose digits. */
static Expr *
split_float_variance(AggregateSplit *split, const Aggref *aggregate, const Variance *variance)
{
	static const Oid types[] = {FLOAT8ARRAYOID};
	Expr	   *number = cast_to(linitial_node(TargetEntry, aggregate->args)->expr, FLOAT8OID);
	Aggref	   *squares = aggregate_like(aggregate, F_REGR_SXX, number);
	Aggref	   *parts[] = {aggregate_like(aggregate, F_COUNT_ANY, number),
	aggregate_like(aggregate, F_SUM_FLOAT8, number), squares};
	ArrayExpr  *state = makeNode(ArrayExpr);

	squares->args = lappend(squares->args, makeTargetEntry(number, 2, NULL, false));
	squares->aggargtypes = lappend_oid(squares->aggargtypes, FLOAT8OID);
	state->array_typeid = FLOAT8ARRAYOID;
	state->element_typeid = FLOAT8OID;
	for (int i = 0; i < lengthof(parts); i++)
		state->elements =
			lappend(state->elements,
					or_else(cast_to(add_aggregate(&split->partials, parts[i]), FLOAT8OID),
							makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8),
									  Float8GetDatum(0), false, FLOAT8PASSBYVAL)));
	return call(variance->of_floats,
				list_make1(add_final(split, aggregate,
									 catalog_function("moments", lengthof(types), types),
									 (Expr *) state)));
}

static Expr *
split_variance(AggregateSplit *split, const Aggref *aggregate)
{
	Oid			final = aggregate_form(aggregate->aggfnoid)->aggfinalfn;

	for (int i = 0; i < lengthof(variances) && aggregate->aggdistinct == NIL; i++)
	{
		if (final == variances[i].of_floats)
			return split_float_variance(split, aggregate, &variances[i]);
		if (final == variances[i].of_numerics || final == variances[i].of_integers)
			return split_exact_variance(split, aggregate, &variances[i]);
	}
	return NULL;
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

	if ((aggregate->aggdistinct != NIL && !split->has_distinct_parts) ||
		aggregate->aggorder != NIL || function >= FirstGenbkiObjectId)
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
	return combines_with_itself(aggregate) ? combine(split, partial, function) :
		split_variance(split, aggregate);
}

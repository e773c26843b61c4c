/*
 * variance.c
 *		Variances and standard deviations of exact numbers, from their sums.
 *
 * The digits are those of PostgreSQL's own aggregates.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/numeric.h"

/* The root is taken to so many more places before it is rounded. */
#define GUARD_DIGITS 24

PG_FUNCTION_INFO_V1(ddb_variance);

static Datum
multiply(Datum a, Datum b)
{
	return DirectFunctionCall2(numeric_mul, a, b);
}

static bool
is_positive(Datum number)
{
	return DatumGetBool(DirectFunctionCall2(numeric_gt, number, NumericGetDatum(int64_to_numeric(0))));
}

static Datum
root_of(Datum variance)
{
	int			scale = DatumGetInt32(DirectFunctionCall1(numeric_scale, variance));
	Datum		longer = DirectFunctionCall2(numeric_round, variance,
											 Int32GetDatum(scale + GUARD_DIGITS));

	return DirectFunctionCall2(numeric_round, DirectFunctionCall1(numeric_sqrt, longer),
							   Int32GetDatum(scale));
}

Datum
ddb_variance(PG_FUNCTION_ARGS)
{
	Datum		count = PG_GETARG_DATUM(0);
	Datum		sum = PG_GETARG_DATUM(1);
	Datum		freedom = DirectFunctionCall2(numeric_sub, count,
											  NumericGetDatum(int64_to_numeric(PG_GETARG_BOOL(3))));
	Datum		excess = DirectFunctionCall2(numeric_sub, multiply(count, PG_GETARG_DATUM(2)),
											 multiply(sum, sum));
	Datum		variance;

	if (!is_positive(freedom))
		PG_RETURN_NULL();
	if (!is_positive(excess))
		PG_RETURN_NUMERIC(int64_to_numeric(0));
	variance = DirectFunctionCall2(numeric_div, excess, multiply(count, freedom));
	if (numeric_is_nan(DatumGetNumeric(variance)) ||
		numeric_is_inf(DatumGetNumeric(variance)) || !PG_GETARG_BOOL(4))
		return variance;
	return root_of(variance);
}

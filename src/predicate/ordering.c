/*
 * ordering.c
 *		Where values lie in the default btree order of a type.
 */
#include "postgres.h"

#include <math.h>

#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "predicate/solver.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/float.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

/* The infinities are numbered next to the finite values, leaving no gap. */
static const struct
{
	Oid			type;
	int64		min;
	int64		max;
}			discrete_types[] = {
	{BOOLOID, 0, 1},
	{INT2OID, PG_INT16_MIN, PG_INT16_MAX},
	{INT4OID, PG_INT32_MIN, PG_INT32_MAX},
	{INT8OID, PG_INT64_MIN, PG_INT64_MAX},
	{DATEOID, DATETIME_MIN_JULIAN - POSTGRES_EPOCH_JDATE - 1, DATE_END_JULIAN - POSTGRES_EPOCH_JDATE},
	/* rounding to a column's precision can yield END_TIMESTAMP itself */
	{TIMESTAMPOID, MIN_TIMESTAMP - 1, END_TIMESTAMP + 1},
	{TIMESTAMPTZOID, MIN_TIMESTAMP - 1, END_TIMESTAMP + 1}
};

void
ordering_init(Ordering *order, Oid type, Oid collation)
{
	TypeCacheEntry *entry = lookup_type_cache(getBaseType(type),
											  TYPECACHE_BTREE_OPFAMILY | TYPECACHE_CMP_PROC);

	memset(order, 0, sizeof(Ordering));
	order->type = entry->type_id;
	order->collation = collation;
	order->typlen = entry->typlen;
	order->typbyval = entry->typbyval;

	if (!OidIsValid(entry->cmp_proc) || type_is_rowtype(order->type) ||
		(OidIsValid(entry->typcollation) && !OidIsValid(collation)))
		return;

	order->family = entry->btree_opf;
	order->input_type = entry->btree_opintype;
	fmgr_info(entry->cmp_proc, &order->compare);

	for (int i = 0; i < lengthof(discrete_types); i++)
	{
		if (discrete_types[i].type == order->type)
		{
			order->discrete = true;
			order->min = discrete_types[i].min;
			order->max = discrete_types[i].max;
		}
	}
}

/* Is there no function that could tell two equal values apart? */
bool
ordering_equal_is_identical(Ordering *order)
{
	Oid			proc;

	/* char ignores trailing blanks; older catalogs are wrong about interval */
	if (!OidIsValid(order->family) || order->type == BPCHAROID || order->type == INTERVALOID)
		return false;

	proc = get_opfamily_proc(order->family, order->input_type, order->input_type,
							 BTEQUALIMAGE_PROC);
	return OidIsValid(proc) &&
		DatumGetBool(OidFunctionCall1Coll(proc, order->collation,
										  ObjectIdGetDatum(order->input_type)));
}

static bool
is_integer_type(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

static inline int64
number_of_datum(Oid type, Datum value)
{
	switch (type)
	{
		case BOOLOID:
			return DatumGetBool(value);
		case INT2OID:
			return DatumGetInt16(value);
		case INT4OID:
		case DATEOID:
			return DatumGetInt32(value);
		default:
			return DatumGetInt64(value);
	}
}

static Datum
datum_of_number(Ordering *order, int64 number)
{
	switch (order->type)
	{
		case BOOLOID:
			return BoolGetDatum(number != 0);
		case INT2OID:
			return Int16GetDatum((int16) number);
		case INT4OID:
			return Int32GetDatum((int32) number);
		case DATEOID:
			return DateADTGetDatum(number == order->min ? DATEVAL_NOBEGIN :
								   number == order->max ? DATEVAL_NOEND : (DateADT) number);
		case INT8OID:
			return Int64GetDatum(number);
		default:
			return TimestampGetDatum(number == order->min ? DT_NOBEGIN :
									 number == order->max ? DT_NOEND : number);
	}
}

static inline Cut
cut_before_number(Ordering *order, int64 number)
{
	Cut			cut = CUT(number <= order->min ? CUT_FIRST : CUT_BEFORE);

	cut.key.number = Min(number, order->max);
	return cut;
}

static inline int64
number_at_cut(Ordering *order, Cut cut)
{
	return cut.kind == CUT_FIRST ? order->min : cut.key.number;
}

Cut
cut_before(Ordering *order, Datum value, bool isnull)
{
	Cut			cut = CUT(CUT_BEFORE);

	if (isnull)
		return CUT(CUT_NULL);
	if (order->discrete)
		return cut_before_number(order, number_of_datum(order->type, value));
	if (!OidIsValid(order->family))
		return CUT(CUT_FIRST);
	cut.key.datum = value;
	return cut;
}

/* The least span that holds the value for which "cut" stands. */
Span
span_of_value(Ordering *order, Cut cut)
{
	Span		span = {cut, CUT(CUT_NULL)};

	if (cut.kind == CUT_NULL)
		span.high = CUT(CUT_LAST);
	else if (order->discrete)
	{
		if (number_at_cut(order, cut) < order->max)
			span.high = cut_before_number(order, number_at_cut(order, cut) + 1);
	}
	else if (cut.kind == CUT_BEFORE)
	{
		span.high.kind = CUT_AFTER;
		span.high.key = cut.key;
	}
	return span;
}

/* The cut must have a key, or be the first of a discrete type. */
Datum
value_at_cut(Ordering *order, Cut cut)
{
	return order->discrete ? datum_of_number(order, number_at_cut(order, cut)) : cut.key.datum;
}

/* How many values a span holds, counting NULL, or PG_UINT32_MAX if no fewer. */
uint64
span_size(Ordering *order, const Span *span)
{
	uint64		nulls = span->high.kind == CUT_LAST;

	if (span->low.kind == CUT_NULL)
		return 1;
	if (order->discrete)
	{
		int64		last = cut_has_key(&span->high) ? span->high.key.number - 1 : order->max;
		uint64		distance = (uint64) last - (uint64) number_at_cut(order, span->low);

		return distance >= PG_UINT32_MAX - 2 ? PG_UINT32_MAX : distance + 1 + nulls;
	}
	if (span->low.kind == CUT_BEFORE && span->high.kind == CUT_AFTER)
	{
		Span		single = span_of_value(order, span->low);

		if (compare_cuts(order, &single.high, &span->high) == 0)
			return 1;
	}
	return PG_UINT32_MAX;
}

static bool
is_float_type(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

/*
 * Prepare for an operator of "family" with these input types.  Its left input
 * is a value of the ordering, or an integer one cast to another number type.
 */
bool
conversion_init(Conversion *conversion, Ordering *order, Oid family,
				Oid left_type, Oid right_type)
{
	bool		own_order = family == order->family && left_type == order->input_type;
	bool		from_integer = is_integer_type(order->type);

	conversion->left_type = left_type;
	conversion->right_type = right_type;

	if (own_order && right_type == left_type)
		conversion->kind = CONVERT_NONE;
	else if (from_integer && is_integer_type(left_type) && is_integer_type(right_type))
		conversion->kind = CONVERT_INTEGER;
	else if (own_order && is_float_type(left_type) && is_float_type(right_type))
		conversion->kind = CONVERT_FLOAT;
	else if (own_order && left_type == TEXTOID && right_type == NAMEOID)
		conversion->kind = CONVERT_NAME;
	else if (left_type == TIMESTAMPOID && right_type == TIMESTAMPTZOID)
		return false;			/* not monotonic where clocks go forward */
	else if ((own_order && order->discrete) ||
			 (from_integer && (left_type == NUMERICOID || is_float_type(left_type))))
	{
		Oid			proc = get_opfamily_proc(family, left_type, right_type, BTORDER_PROC);

		if (!OidIsValid(proc))
			return false;
		conversion->kind = CONVERT_BY_SEARCH;
		fmgr_info(proc, &conversion->compare);
	}
	else
		return false;
	return true;
}

static int
compare_number(Ordering *order, Conversion *conversion, int64 number, Datum operand)
{
	Datum		left;
	int			result;

	if (conversion->left_type == NUMERICOID)
		left = NumericGetDatum(int64_to_numeric(number));
	else if (conversion->left_type == FLOAT8OID)
		left = Float8GetDatum((float8) number);
	else if (conversion->left_type == FLOAT4OID)
		left = Float4GetDatum((float4) number);
	else
		left = datum_of_number(order, number);

	result = DatumGetInt32(FunctionCall2(&conversion->compare, left, operand));
	if (conversion->left_type == NUMERICOID)
		pfree(DatumGetPointer(left));
	return result;
}

/*
 * Cut before the first value whose comparison with "operand" is at least
 * "threshold".  Asking the real function gets rounding and NaN right.
 */
static Cut
search_cut(Ordering *order, Conversion *conversion, Datum operand, int threshold)
{
	int64		low = order->min;
	int64		high = order->max;

	if (compare_number(order, conversion, high, operand) < threshold)
		return CUT(CUT_NULL);
	while (low < high)
	{
		int64		middle = low + (int64) (((uint64) high - (uint64) low) / 2);

		if (compare_number(order, conversion, middle, operand) < threshold)
			low = middle + 1;
		else
			high = middle;
	}
	return cut_before_number(order, low);
}

static Span
span_equal_to_integer(Ordering *order, int64 number)
{
	if (number < order->min)
		return make_span(CUT(CUT_FIRST), CUT(CUT_FIRST));
	if (number > order->max)
		return make_span(CUT(CUT_NULL), CUT(CUT_NULL));
	return span_of_value(order, cut_before_number(order, number));
}

static Span
span_equal_to_float(Ordering *order, Datum operand)
{
	float4		nearest;
	Span		span;

	if (order->type == FLOAT8OID)
		return span_of_value(order, cut_before(order, Float8GetDatum(DatumGetFloat4(operand)), false));

	nearest = (float4) DatumGetFloat8(operand);
	span = span_of_value(order, cut_before(order, Float4GetDatum(nearest), false));
	if (float8_lt(nearest, DatumGetFloat8(operand)))
		span.low = span.high;
	else if (float8_gt(nearest, DatumGetFloat8(operand)))
		span.high = span.low;
	return span;
}

/* The values equal to an operand; if none, an empty span in its place. */
Span
span_equal_to(Ordering *order, Conversion *conversion, Datum operand)
{
	switch (conversion->kind)
	{
		case CONVERT_NONE:
			break;
		case CONVERT_NAME:
			operand = CStringGetTextDatum(NameStr(*DatumGetName(operand)));
			break;
		case CONVERT_INTEGER:
			return span_equal_to_integer(order, number_of_datum(conversion->right_type, operand));
		case CONVERT_FLOAT:
			return span_equal_to_float(order, operand);
		case CONVERT_BY_SEARCH:
			return make_span(search_cut(order, conversion, operand, 0),
							 search_cut(order, conversion, operand, 1));
	}
	return span_of_value(order, cut_before(order, operand, false));
}

/*
 * statistics_summary.c
 *		What a site tells the others about its rows of a global table.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "catalog/statistics_summary.h"
#include "common/hashfn.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

/* Changes that could alter a plan: of an amount by a factor, and of a fraction. */
#define MUCH_FACTOR 1.2
#define MUCH_FRACTION 0.05

static uint32
label_with(uint32 label, const char *text)
{
	return hash_combine(label, text ? hash_bytes((const unsigned char *) text, (int) strlen(text)) : 0);
}

uint32
layout_label(const GlobalTable *table)
{
	uint32		label = label_with(0, table->layout.parent_key);
	ListCell   *cell;

	/* Not the predicates, which versions may write differently. */
	foreach(cell, table->fragments)
	{
		int			home = table->fragment_homes[foreach_current_index(cell)];

		label = label_with(label, ((Fragment *) lfirst(cell))->name);
		label = hash_combine(label, murmurhash32(home * MAX_SITES + table->homes[home].first));
	}
	return label;
}

uint32
column_label(Form_pg_attribute attr)
{
	Oid			type = getBaseType(attr->atttypid);

	return label_with(type < FirstGenbkiObjectId ? type : 0, NameStr(attr->attname));
}

const ColumnSummary *
summary_column(const Summary *summary, uint32 label)
{
	ListCell   *cell;

	foreach(cell, summary->columns)
	{
		if (((ColumnSummary *) lfirst(cell))->label == label)
			return lfirst(cell);
	}
	return NULL;
}

static bool
amounts_differ(double a, double b)
{
	return Max(a, b) > Min(a, b) * MUCH_FACTOR;
}

/* Has a value become much more frequent? */
static bool
has_risen(const ColumnSummary *old, double old_sampled, const ColumnSummary *new, double new_sampled)
{
	for (int i = 0, j = 0; i < new->nhashes; i++)
	{
		double		rise = new->hashes[i].count / new_sampled;

		while (j < old->nhashes && old->hashes[j].hash < new->hashes[i].hash)
			j++;
		if (j < old->nhashes && old->hashes[j].hash == new->hashes[i].hash)
			rise -= old->hashes[j].count / old_sampled;
		if (rise > MUCH_FRACTION)
			return true;
	}
	return false;
}

static bool
bounds_differ(const ColumnSummary *old, const ColumnSummary *new)
{
	int			slack = (int) ceil(new->nbounds * MUCH_FRACTION);

	if (old->nbounds != new->nbounds)
		return true;
	for (int i = slack; i < new->nbounds; i++)
	{
		if (new->bounds[i] < old->bounds[i - slack] || old->bounds[i] < new->bounds[i - slack])
			return true;
	}
	return false;
}

bool
summaries_differ_much(const Summary *old, const Summary *new)
{
	ListCell   *cell;

	if (old->layout != new->layout || amounts_differ(old->rows, new->rows) ||
		amounts_differ(old->heap_pages, new->heap_pages))
		return true;
	for (int home = 0; home < Min(old->nhomes, new->nhomes); home++)
	{
		if (fabs(old->home_rows[home] - new->home_rows[home]) > new->rows * MUCH_FRACTION)
			return true;
	}
	foreach(cell, new->columns)
	{
		const ColumnSummary *now = lfirst(cell);
		const ColumnSummary *then = summary_column(old, now->label);

		if (then == NULL || fabs(then->nulls - now->nulls) > MUCH_FRACTION ||
			amounts_differ(then->width, now->width) || amounts_differ(then->distinct, now->distinct) ||
			bounds_differ(then, now) || has_risen(then, old->sampled, now, new->sampled))
			return true;
	}
	return false;
}

static void
put_doubles(StringInfo out, const double *numbers, int count)
{
	pq_sendint16(out, count);
	for (int i = 0; i < count; i++)
		pq_sendfloat8(out, numbers[i]);
}

static double *
get_doubles(StringInfo in, int *count)
{
	double	   *numbers;

	*count = (int) pq_getmsgint(in, sizeof(int16));
	numbers = palloc(*count * sizeof(double));
	for (int i = 0; i < *count; i++)
		numbers[i] = pq_getmsgfloat8(in);
	return numbers;
}

static void
put_column(StringInfo out, const ColumnSummary *column)
{
	pq_sendint32(out, column->label);
	pq_sendfloat8(out, column->nulls);
	pq_sendfloat8(out, column->width);
	pq_sendfloat8(out, column->distinct);
	pq_sendfloat8(out, column->correlation);
	pq_sendint32(out, column->sketch_limit);
	pq_sendint16(out, column->nhashes);
	for (int i = 0; i < column->nhashes; i++)
	{
		pq_sendint32(out, column->hashes[i].hash);
		pq_sendint16(out, column->hashes[i].count);
		pq_sendbyte(out, column->hashes[i].is_common);
	}
	put_doubles(out, column->bounds, column->nbounds);
}

static ColumnSummary *
get_column(StringInfo in)
{
	ColumnSummary *column = palloc(sizeof(ColumnSummary));

	column->label = pq_getmsgint(in, sizeof(int32));
	column->nulls = pq_getmsgfloat8(in);
	column->width = pq_getmsgfloat8(in);
	column->distinct = pq_getmsgfloat8(in);
	column->correlation = pq_getmsgfloat8(in);
	column->sketch_limit = pq_getmsgint(in, sizeof(int32));
	column->nhashes = (int) pq_getmsgint(in, sizeof(int16));
	column->hashes = palloc(column->nhashes * sizeof(HashCount));
	for (int i = 0; i < column->nhashes; i++)
	{
		column->hashes[i].hash = pq_getmsgint(in, sizeof(int32));
		column->hashes[i].count = pq_getmsgint(in, sizeof(int16));
		column->hashes[i].is_common = pq_getmsgbyte(in);
	}
	column->bounds = get_doubles(in, &column->nbounds);
	return column;
}

bytea *
summary_pack(const Summary *summary)
{
	StringInfoData out;
	ListCell   *cell;

	pq_begintypsend(&out);
	pq_sendint32(&out, summary->layout);
	pq_sendfloat8(&out, summary->heap_pages);
	pq_sendfloat8(&out, summary->pages);
	pq_sendfloat8(&out, summary->all_visible);
	pq_sendfloat8(&out, summary->rows);
	pq_sendint32(&out, summary->sampled);
	put_doubles(&out, summary->home_rows, summary->nhomes);
	foreach(cell, summary->columns)
		put_column(&out, lfirst(cell));
	return pq_endtypsend(&out);
}

Summary *
summary_unpack(const bytea *packed)
{
	StringInfoData in = {.data = VARDATA_ANY(packed),.len = (int) VARSIZE_ANY_EXHDR(packed)};
	Summary    *summary = palloc0(sizeof(Summary));

	summary->layout = pq_getmsgint(&in, sizeof(int32));
	summary->heap_pages = pq_getmsgfloat8(&in);
	summary->pages = pq_getmsgfloat8(&in);
	summary->all_visible = pq_getmsgfloat8(&in);
	summary->rows = pq_getmsgfloat8(&in);
	summary->sampled = (int) pq_getmsgint(&in, sizeof(int32));
	summary->home_rows = get_doubles(&in, &summary->nhomes);
	while (in.cursor < in.len)
		summary->columns = lappend(summary->columns, get_column(&in));
	return summary;
}

bool
type_has_bounds(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID || type == FLOAT4OID ||
		type == FLOAT8OID || type == NUMERICOID || type == DATEOID || type == TIMESTAMPOID ||
		type == TIMESTAMPTZOID;
}

double
value_to_bound(Datum value, Oid type)
{
	double		bound;

	switch (type)
	{
		case INT2OID:
			return DatumGetInt16(value);
		case INT4OID:
		case DATEOID:
			return DatumGetInt32(value);
		case FLOAT4OID:
			bound = DatumGetFloat4(value);
			break;
		case FLOAT8OID:
			bound = DatumGetFloat8(value);
			break;
		case NUMERICOID:
			bound = DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, value));
			break;
		default:
			return (double) DatumGetInt64(value);
	}

	/* PostgreSQL sorts it last. */
	return isnan(bound) ? INFINITY : bound;
}

Datum
bound_to_value(double bound, Oid type)
{
	switch (type)
	{
		case INT2OID:
			return Int16GetDatum((int16) Max(Min(bound, PG_INT16_MAX), PG_INT16_MIN));
		case INT4OID:
		case DATEOID:
			return Int32GetDatum((int32) Max(Min(bound, PG_INT32_MAX), PG_INT32_MIN));
		case FLOAT4OID:
			return Float4GetDatum(fabs(bound) > FLT_MAX ?
								  copysignf(INFINITY, bound > 0 ? 1 : -1) :
								  (float4) bound);
		case FLOAT8OID:
			return Float8GetDatum(bound);
		case NUMERICOID:
			return DirectFunctionCall1(float8_numeric, Float8GetDatum(bound));
		default:
			return Int64GetDatum(FLOAT8_FITS_IN_INT64(bound) ? (int64) bound :
								 bound > 0 ? PG_INT64_MAX :
								 PG_INT64_MIN);
	}
}

/* A layout by hash has used the low bits. */
uint32
statistics_hash(TypeCacheEntry *type, Oid collation, Datum value)
{
	return (uint32) (hash_everywhere(type, collation, value) >> 32);
}

/* The estimator of Haas and Stokes, as ANALYZE uses it. */
double
estimate_distinct(double count, double distinct, double singles, double fraction)
{
	return count > 0 ? count * distinct / (count - singles + singles * fraction) : 0;
}

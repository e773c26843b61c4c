/*
 * scan_filter.c
 *		Having a scan's sites leave out rows that the other side of a join cannot match.
 *
 * The join still checks every row, so a filter may let any number pass.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "compat.h"
#include "executor/bloom.h"
#include "executor/gathering.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "planner/strategy.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* A filter is sent if it takes less than this share of the bytes that it might save. */
#define WORTHWHILE_SHARE 0.25

/* One that lets more than this share of strangers pass is too full to send. */
#define MAX_FALSE_SHARE 0.5

/* The keys of the rows that a keys node has kept. */
typedef struct KeyReading
{
	Spool	   *spool;
	const KeyFilter *filter;
	int			count;
	TypeCacheEntry *types[FUNC_MAX_ARGS];
	Datum		values[FUNC_MAX_ARGS];
	bool		isnull[FUNC_MAX_ARGS];
} KeyReading;

Spool *
filter_spool(const Gathering *scan)
{
	const KeyFilter *filter = scan->plan->filter;
	ListCell   *cell;

	foreach(cell,
			filter && filter->source == FILTER_FROM_ROWS ?
			statement_of(scan->base.ss.ps.state)->key_spools :
			NIL)
	{
		if (((Spool *) lfirst(cell))->filter_id == filter->id)
			return lfirst(cell);
	}
	return NULL;
}

/* Skips those that can match nothing. */
static bool
next_key(KeyReading *reading)
{
	ExprContext *econtext = reading->spool->key_context;

	while ((econtext->ecxt_scantuple = spool_next(reading->spool)) != NULL)
	{
		bool		can_match = true;

		ResetExprContext(econtext);
		for (int i = 0; i < reading->count; i++)
		{
			reading->values[i] = ExecEvalExprSwitchContext(list_nth(reading->spool->keys, i),
														   econtext, &reading->isnull[i]);
			can_match &= !reading->isnull[i] || list_nth_int(reading->filter->null_matches, i);
		}
		if (can_match)
			return true;
	}
	return false;
}

static char *
key_sql(const Gathering *scan, const KeyFilter *filter, int i)
{
	int			column = list_nth_int(filter->columns, i);
	Oid			type = list_nth_oid(filter->types, i);
	char	   *name = psprintf(SCAN_COLUMN_NAME, column);

	return TupleDescAttr(scan->selected, column - 1)->atttypid == type ?
		name :
		psprintf("%s::%s", name,
				 format_type_extended(type, -1,
									  FORMAT_TYPE_FORCE_QUALIFY | FORMAT_TYPE_TYPEMOD_GIVEN));
}

static char *
all_keys_sql(const Gathering *scan)
{
	List	   *keys = NIL;

	for (int i = 0; i < list_length(scan->plan->filter->columns); i++)
		keys = lappend(keys, key_sql(scan, scan->plan->filter, i));
	return join_strings(keys, ", ");
}

static void
wrap(const Gathering *scan, Wrapping *wrapping, const char *outputs, List *conditions)
{
	List	   *names = NIL;

	for (int i = 1; i <= scan->selected->natts; i++)
		names = lappend(names, psprintf(SCAN_COLUMN_NAME, i));
	wrapping->before = psprintf("SELECT %s FROM (", outputs);
	wrapping->after = psprintf(") part (%s)%s%s", join_strings(names, ", "),
							   conditions ? " WHERE " : "", join_strings(conditions, " AND "));
}

static int
add_parameter(const Gathering *scan, Wrapping *wrapping, Oid type, Datum value)
{
	values_add(&wrapping->params, type, value, false);
	return scan->values.count + 1 + wrapping->params.count;
}

static char *
list_condition(const Gathering *scan, const KeyFilter *filter, int i, Wrapping *wrapping, Datum array)
{
	return psprintf("%s = ANY ($%d)", key_sql(scan, filter, i),
					add_parameter(scan, wrapping,
								  get_array_type(ARR_ELEMTYPE(DatumGetArrayTypeP(array))),
								  array));
}

void
filter_by_array(Gathering *scan, const KeyFilter *filter, Datum array, Wrapping *wrapping)
{
	values_allocate(&wrapping->params, 1);
	wrapping->params.count = 0;
	wrap(scan, wrapping, "*", list_make1(list_condition(scan, filter, 0, wrapping, array)));
}

static List *
bloom_condition(Gathering *scan, Wrapping *wrapping, bytea *bloom)
{
	if (bloom_false_share(bloom) > MAX_FALSE_SHARE)
		return NIL;
	scan->reducer = REDUCER_BLOOM;
	return list_make1(psprintf("ddb.bloom_passes($%d, %s)",
							   add_parameter(scan, wrapping, BYTEAOID, PointerGetDatum(bloom)),
							   all_keys_sql(scan)));
}

static bytea *
bloom_of_rows(KeyReading *reading, double count)
{
	bytea	   *bloom = empty_bloom(bloom_size(count));

	for (spool_rewind(reading->spool); next_key(reading);)
	{
		MemoryContext caller = MemoryContextSwitchTo(reading->spool->key_context->ecxt_per_tuple_memory);

		bloom_add(bloom, bloom_hash(reading->types, reading->count, reading->values, reading->isnull));
		MemoryContextSwitchTo(caller);
	}
	return bloom;
}

/* The different values of one key, as an array; 0 if there are more than "most". */
static Datum
list_values(KeyReading *reading, int i, double most, double *count)
{
	TypeCacheEntry *type = lookup_type_cache(reading->types[i]->type_id, TYPECACHE_EQ_OPR_FINFO);
	ArrayBuildState *array = initArrayResult(type->type_id, CurrentMemoryContext, false);
	int			size = (int) pg_nextpower2_32((uint32) (2 * Min(most, reading->spool->count) + 2));
	int		   *places = palloc0(size * sizeof(int));
	double		bytes = 0;

	for (spool_rewind(reading->spool); next_key(reading);)
	{
		Datum		value = reading->values[i];
		MemoryContext caller;
		int			at;

		if (reading->isnull[i])
			continue;
		caller = MemoryContextSwitchTo(reading->spool->key_context->ecxt_per_tuple_memory);
		if (type->typlen == -1)
			value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));
		at = (int) (hash_everywhere(type, C_COLLATION_OID, value) % size);
		while (places[at] != 0 &&
			   !DatumGetBool(FunctionCall2Coll(&type->eq_opr_finfo, C_COLLATION_OID,
											   array->dvalues[places[at] - 1], value)))
			at = (at + 1) % size;
		MemoryContextSwitchTo(caller);
		if (places[at] != 0)
			continue;
		bytes += (double) att_addlength_datum(0, type->typlen, value);
		if (array->nelems >= most || bytes > work_mem * 1024.0)
			return (Datum) 0;
		places[at] = accumArrayResult(array, value, false, type->type_id, CurrentMemoryContext)->nelems;
	}
	*count = Max(*count, array->nelems);
	return makeArrayResult(array, CurrentMemoryContext);
}

/* Keys of two types would be compared one by one, unless an index finds them. */
static List *
list_conditions(Gathering *scan, Wrapping *wrapping, KeyReading *reading)
{
	const KeyFilter *filter = reading->filter;
	double		most = ddb_join_strategy == STRATEGY_KEYS ?
		MAX_LISTED_KEYS :
		Min(Max(filter->max_listed, FEW_KEYS), MAX_LISTED_KEYS);
	List	   *conditions = NIL;

	for (int i = 0; i < reading->count && ddb_join_strategy != STRATEGY_BLOOM; i++)
	{
		Oid			type = reading->types[i]->type_id;
		bool		is_hashed = type == list_nth_oid(filter->types, i);
		Datum		array = list_values(reading, i,
										is_hashed || filter->max_listed > 1 ? most : FEW_KEYS / 10,
										&scan->reducer_keys);
		char	   *condition;

		if (array == (Datum) 0)
			continue;
		condition = list_condition(scan, filter, i, wrapping, array);
		conditions = lappend(conditions,
							 list_nth_int(filter->null_matches, i) ?
							 psprintf("(%s OR %s IS NULL)", condition,
									  key_sql(scan, filter, i)) :
							 condition);
		scan->reducer = REDUCER_KEYS;
	}
	return conditions;
}

/* False if there are no keys. */
static bool
filter_by_rows(Gathering *scan, Wrapping *wrapping, Spool *spool, List **conditions)
{
	KeyReading	reading = {spool, scan->plan->filter, list_length(spool->keys)};
	const KeyFilter *filter = reading.filter;

	for (int i = 0; i < reading.count; i++)
		reading.types[i] = hashable_type(exprType((Node *) ((ExprState *) list_nth(spool->keys, i))->expr));
	spool_fill(spool);
	spool_rewind(spool);
	scan->reducer = REDUCER_KEYS;
	if (!next_key(&reading))
		return false;
	scan->reducer = REDUCER_NONE;
	*conditions = list_conditions(scan, wrapping, &reading);
	if (*conditions != NIL && (reading.count == 1 || spool->count == 1))
		return true;
	scan->reducer_keys = spool->count;
	if (ddb_join_strategy == STRATEGY_BLOOM ||
		bloom_size(spool->count) <
		WORTHWHILE_SHARE * Max(filter->rows, FEW_KEYS) * filter->width)
		*conditions = list_concat(*conditions, bloom_condition(scan, wrapping, bloom_of_rows(&reading, spool->count)));
	return true;
}

static Gathering *
other_side(const Gathering *scan)
{
	ListCell   *cell;

	foreach(cell, statement_of(scan->base.ss.ps.state)->site_scans)
	{
		Gathering  *other = lfirst(cell);

		if (other != scan && other->plan->filter != NULL &&
			other->plan->filter->id == scan->plan->filter->id)
			return other;
	}
	return NULL;
}

/* NULL if the other side has no rows.  It is itself waiting for this one's, and so has not begun to read. */
static bytea *
summarise(Gathering *other)
{
	int			size = bloom_size(other->plan->filter->rows);
	TupleDesc	desc = CreateTemplateTupleDesc(1);
	bytea	   *bloom = NULL;
	Wrapping	wrapping = {0};
	ListCell   *cell;

	TupleDescInitEntry(desc, 1, NULL, BYTEAOID, -1, 0);
	wrap(other, &wrapping, psprintf("ddb.bloom(%d, %s)", size, all_keys_sql(other)), NIL);
	scan_compute_values(other);
	foreach(cell, scan_ask_sites(other, other->plan, &wrapping, desc))
	{
		Stream	   *stream = lfirst(cell);
		Datum		part;
		bool		isnull;

		while (stream_next(stream, &part, &isnull))
		{
			bloom = bloom || isnull ? bloom : empty_bloom(size);
			if (!isnull)
				bloom_merge(bloom, DatumGetByteaPP(part));
		}
		stream_close(stream);
		MemoryContextDelete(stream->context);
	}
	return bloom;
}

/* A recheck after a concurrent update runs only some of the plan, and does without. */
bool
filter_prepare(Gathering *scan, Wrapping *wrapping)
{
	const KeyFilter *filter = scan->plan->filter;
	List	   *conditions = NIL;

	if (scan->base.ss.ps.state->es_epq_active != NULL)
		return true;
	values_allocate(&wrapping->params, list_length(filter->columns) + 1);
	wrapping->params.count = 0;
	if (filter_spool(scan) != NULL && !filter_by_rows(scan, wrapping, filter_spool(scan), &conditions))
		return false;
	if (filter->source == FILTER_FROM_SITES && other_side(scan) != NULL)
	{
		bytea	   *bloom = summarise(other_side(scan));

		if (bloom == NULL)
			return false;
		conditions = bloom_condition(scan, wrapping, bloom);
	}
	if (conditions != NIL || filter->drops_duplicates)
		wrap(scan, wrapping, filter->drops_duplicates ? "DISTINCT *" : "*", conditions);
	return true;
}

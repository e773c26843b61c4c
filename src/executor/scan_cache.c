/*
 * scan_cache.c
 *		Keeping the rows of a scan that is run again and again.
 *
 * A subquery that could not be made a join would otherwise take a round trip for each
 * row around it.  The rows are in a file, and found by the hash of the columns that the
 * subquery equates with its parameters.  At first only the rows for a batch of likely
 * keys may be fetched; a run for any other key then asks the sites as before, or in a
 * recursion for the keys of its step.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "compat.h"
#include "executor/gathering.h"
#include "executor/nodeSubplan.h"
#include "executor/work_table.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "planner/values.h"
#include "storage/buffile.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/sortsupport.h"
#include "utils/typcache.h"

/* In the file, each row follows one of these.  The rows of a bucket form a chain. */
typedef struct RowHeader
{
	int64		previous;		/* or NO_ROW */
	uint32		hash;
	int			length;
} RowHeader;

#define NO_ROW (-1)

typedef struct CacheKey
{
	ExprState  *column;
	ExprState  *value;
	FmgrInfo	hash_column;
	FmgrInfo	hash_value;
	Oid			collation;
} CacheKey;

typedef struct RowCache
{
	MemoryContext context;
	BufFile    *file;
	int64		size;
	int64	   *buckets;		/* the last row of each */
	int			nbuckets;
	RowCodec   *codec;
	StringInfoData bytes;
	List	   *keys;			/* if there are none, the rows are read in
								 * order */
	ExprState  *quals;
	ExprContext *econtext;

	Datum	   *batch;			/* in order; NULL if it has all rows */
	int			batch_size;
	SortSupportData order;

	int64		next;
	uint32		wanted;
} RowCache;

static void
add_key(RowCache *cache, Node *qual)
{
	OpExpr	   *op = (OpExpr *) qual;
	CacheKey   *key = palloc(sizeof(CacheKey));
	Oid			functions[2];
	int			side;

	if (!is_opclause(qual) || list_length(op->args) != 2 || !op_strict(op->opno) ||
		!op_hashjoinable(op->opno, exprType(linitial(op->args))) ||
		!get_op_hash_functions(op->opno, &functions[0], &functions[1]))
		return;
	side = contain_var_clause(linitial(op->args)) ? 0 : 1;
	if (has_params_or_subplans(list_nth(op->args, side)) ||
		!seldom_fails(list_nth(op->args, side)) ||
		contain_var_clause(list_nth(op->args, 1 - side)))
		return;
	key->column = ExecInitExpr(list_nth(op->args, side), NULL);
	key->value = ExecInitExpr(list_nth(op->args, 1 - side), NULL);
	fmgr_info(functions[side], &key->hash_column);
	fmgr_info(functions[1 - side], &key->hash_value);
	key->collation = op->inputcollid;
	cache->keys = lappend(cache->keys, key);
}

/* False if a key is null, and so matches nothing. */
static bool
hash_keys(RowCache *cache, bool of_row, uint32 *hash)
{
	ListCell   *cell;

	*hash = 0;
	foreach(cell, cache->keys)
	{
		CacheKey   *key = lfirst(cell);
		bool		isnull;
		Datum		value = ExecEvalExpr(of_row ? key->column : key->value, cache->econtext, &isnull);

		if (isnull)
			return false;
		*hash = hash_combine(*hash, DatumGetUInt32(FunctionCall1Coll(of_row ? &key->hash_column : &key->hash_value, key->collation, value)));
	}
	return true;
}

static RowCache *
create_cache(Gathering *scan)
{
	EState	   *estate = scan->base.ss.ps.state;
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(estate->es_query_cxt, "ddb kept rows", ALLOCSET_DEFAULT_SIZES));
	RowCache   *cache = palloc0(sizeof(RowCache));
	List	   *quals = (List *) expression_planner((Expr *) scan->plan->varying_quals);
	ListCell   *cell;

	cache->context = CurrentMemoryContext;
	cache->file = BufFileCreateTemp(false);
	cache->codec = codec_create(scan->selected, true);
	initStringInfo(&cache->bytes);
	cache->quals = ExecInitQual(quals, NULL);
	cache->econtext = CreateExprContext(estate);
	cache->econtext->ecxt_scantuple = scan->row;
	foreach(cell, quals)
		add_key(cache, lfirst(cell));
	cache->nbuckets = cache->keys ?
		(int) (Min(work_mem * 1024.0, MaxAllocSize) / sizeof(int64) / 4) :
		1;
	cache->buckets = memset(palloc(cache->nbuckets * sizeof(int64)), NO_ROW,
							cache->nbuckets * sizeof(int64));
	MemoryContextSwitchTo(caller);
	return cache;
}

static void
add_row(RowCache *cache, Gathering *scan)
{
	RowHeader	header;

	scan_store_row(scan);
	if (!hash_keys(cache, true, &header.hash))
		return;
	resetStringInfo(&cache->bytes);
	codec_put(cache->codec, &cache->bytes, scan->datums, scan->isnull);
	header.previous = cache->buckets[header.hash % cache->nbuckets];
	header.length = cache->bytes.len;
	cache->buckets[header.hash % cache->nbuckets] = cache->size;
	BufFileWrite(cache->file, &header, sizeof(header));
	BufFileWrite(cache->file, cache->bytes.data, header.length);
	cache->size += (int64) sizeof(header) + header.length;
}

static ParamExecData *
parameter(const Gathering *scan, int id)
{
	ParamExecData *param = &scan->base.ss.ps.state->es_param_exec_vals[id];

	if (param->execPlan != NULL)
		ExecSetParamPlan(param->execPlan, scan->base.ss.ps.ps_ExprContext);
	return param;
}

static void
take_batch(Gathering *scan, RowCache *cache, Datum keys, Wrapping *wrapping)
{
	const KeyFilter *filter = scan->plan->whole->filter;
	MemoryContext caller = MemoryContextSwitchTo(cache->context);
	ArrayType  *array = DatumGetArrayTypePCopy(keys);
	TypeCacheEntry *type = lookup_type_cache(ARR_ELEMTYPE(array), TYPECACHE_LT_OPR);
	bool	   *isnull;

	deconstruct_array(array, type->type_id, type->typlen, type->typbyval, type->typalign,
					  &cache->batch, &isnull, &cache->batch_size);
	cache->batch_size -= cache->batch_size > 0 && isnull[cache->batch_size - 1];
	cache->order.ssup_cxt = cache->context;
	cache->order.ssup_collation = filter->key_collation;
	PrepareSortSupportFromOrderingOp(type->lt_opr, &cache->order);
	MemoryContextSwitchTo(caller);
	filter_by_array(scan, filter, PointerGetDatum(array), wrapping);
}

static bool
has_rows_for(RowCache *cache, const ParamExecData *key)
{
	int			low = 0;
	int			high = cache->batch_size;

	while (low < high && !key->isnull)
	{
		int			middle = (low + high) / 2;
		int			order = ApplySortComparator(key->value, false, cache->batch[middle], false,
												&cache->order);

		if (order == 0)
			return true;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return key->isnull;
}

/* "batch" is a sorted array of keys, or 0 for all. */
static void
fill_cache(Gathering *scan, Datum batch)
{
	RowCache   *cache;
	Wrapping	wrapping = {0};
	MemoryContext caller;

	cache_drop(scan);
	cache = create_cache(scan);
	if (batch != (Datum) 0)
		take_batch(scan, cache, batch, &wrapping);
	if (scan->plan->whole != NULL)
		scan->streams = scan_ask_sites(scan, scan->plan->whole, batch ? &wrapping : NULL,
									   scan->selected);
	else
		scan_open_at_sites(scan);
	caller = MemoryContextSwitchTo(cache->econtext->ecxt_per_tuple_memory);
	while (scan_read_row(scan))
	{
		add_row(cache, scan);
		ResetExprContext(cache->econtext);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	scan->cache = cache;
	scan->kept_after = scan->runs++;
	scan->reducer_keys = batch ? cache->batch_size : scan->reducer_keys;
}

static bool
cache_serves(Gathering *scan, const KeyFilter *batch)
{
	return scan->cache != NULL &&
		(scan->cache->batch == NULL ||
		 (batch != NULL && has_rows_for(scan->cache, parameter(scan, batch->key_param))));
}

static void
fetch_batch(Gathering *scan, const KeyFilter *batch)
{
	if (batch->source == FILTER_FROM_ARRAY && scan->cache == NULL && scan->runs > 0)
		fill_cache(scan, parameter(scan, batch->id)->value);
	else if (batch->source == FILTER_FROM_RECURSION && scan->runs < scan->plan->patience &&
			 !cache_serves(scan, batch))
		fill_cache(scan, work_table_keys(scan->base.ss.ps.state, batch));
}

/* A recheck after a concurrent update has no InitPlans of its own. */
bool
cache_start(Gathering *scan)
{
	const ScanPlan *plan = scan->plan;
	const KeyFilter *batch = plan->whole && scan->base.ss.ps.state->es_epq_active == NULL ?
		plan->whole->filter :
		NULL;
	RowCache   *cache;

	if (batch != NULL)
		fetch_batch(scan, batch);
	scan->reads_cache = cache_serves(scan, batch);
	if (!scan->reads_cache && (plan->patience == 0 || scan->runs < plan->patience))
	{
		scan->runs++;
		return false;
	}
	if (!scan->reads_cache)
		fill_cache(scan, (Datum) 0);
	cache = scan->cache;
	cache->econtext->ecxt_param_list_info = values_as_params(&scan->values);
	cache->next = cache->size == 0 || !hash_keys(cache, false, &cache->wanted) ? NO_ROW :
		cache->keys ? cache->buckets[cache->wanted % cache->nbuckets] : 0;
	return scan->reads_cache = true;
}

static void
read_bytes(RowCache *cache, void *to, Size length)
{
	if (BufFileRead(cache->file, to, length) != length)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read a temporary file of kept rows"));
}

bool
cache_read_row(Gathering *scan)
{
	RowCache   *cache = scan->cache;

	while (cache->next != NO_ROW && cache->next < cache->size)
	{
		RowHeader	header;
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		if (BufFileSeek(cache->file, 0, cache->next, SEEK_SET) != 0)
			ereport(ERROR, errcode_for_file_access(), errmsg("could not seek in a temporary file of kept rows"));
		read_bytes(cache, &header, sizeof(header));
		cache->next = cache->keys ? header.previous :
			cache->next + (int64) sizeof(header) + header.length;
		if (header.hash != cache->wanted)
			continue;
		resetStringInfo(&cache->bytes);
		enlargeStringInfo(&cache->bytes, header.length);
		read_bytes(cache, cache->bytes.data, header.length);
		cache->bytes.len = header.length;
		ResetExprContext(cache->econtext);
		caller = MemoryContextSwitchTo(cache->econtext->ecxt_per_tuple_memory);
		codec_get(cache->codec, &cache->bytes, scan->datums, scan->isnull);
		MemoryContextSwitchTo(caller);
		scan_store_row(scan);
		if (ExecQual(cache->quals, cache->econtext))
			return true;
	}
	return false;
}

void
cache_drop(Gathering *scan)
{
	if (scan->cache == NULL)
		return;
	BufFileClose(scan->cache->file);
	FreeExprContext(scan->cache->econtext, true);
	MemoryContextDelete(scan->cache->context);
	scan->cache = NULL;
	scan->reads_cache = false;
}

/*
 * bloom.c
 *		Bloom filters of join keys, as bytea values that mean the same at every site.
 *
 * PostgreSQL's own take at least a megabyte, and cannot be sent.  All bits of a key
 * are in one block, so that it costs one cache miss.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_collation.h"
#include "catalog/placement.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/bloom.h"
#include "miscadmin.h"
#include "planner/plan_nodes.h"

#define BLOCK_BYTES 64
#define BLOCK_BITS (BLOCK_BYTES * BITS_PER_BYTE)
#define BITS_SET 6
#define MAX_SIZE (64 * 1024 * 1024)

/* The keys of a call, which follow its first arguments. */
typedef struct CallKeys
{
	int			count;
	TypeCacheEntry *types[FUNC_MAX_ARGS];
} CallKeys;

PG_FUNCTION_INFO_V1(ddb_bloom_add);
PG_FUNCTION_INFO_V1(ddb_bloom_combine);
PG_FUNCTION_INFO_V1(ddb_bloom_hash);
PG_FUNCTION_INFO_V1(ddb_bloom_passes);

int
bloom_size(double keys)
{
	double		size = Min(keys * BLOOM_BITS_PER_KEY / BITS_PER_BYTE, Min(work_mem * 1024.0, MAX_SIZE));

	return ((int) size / BLOCK_BYTES + 1) * BLOCK_BYTES;
}

bytea *
empty_bloom(int size)
{
	bytea	   *filter = palloc0(VARHDRSZ + size);

	SET_VARSIZE(filter, VARHDRSZ + size);
	return filter;
}

uint64
bloom_hash(TypeCacheEntry **types, int count, const Datum *keys, const bool *isnull)
{
	uint64		hash = 0;

	for (int i = 0; i < count; i++)
		hash = hash_combine64(hash,
							  isnull[i] ? 0 :
							  hash_everywhere(types[i], C_COLLATION_OID, keys[i]));
	return hash;
}

static uint8 *
block_for(const bytea *filter, uint64 hash)
{
	return (uint8 *) VARDATA_ANY(filter) +
		((hash >> 32) * (VARSIZE_ANY_EXHDR(filter) / BLOCK_BYTES) >> 32) * BLOCK_BYTES;
}

static int
next_bit(uint64 *state)
{
	*state *= UINT64CONST(0x9E3779B97F4A7C15);
	return (int) ((*state >> 48) % BLOCK_BITS);
}

void
bloom_add(bytea *filter, uint64 hash)
{
	uint8	   *block = block_for(filter, hash);

	for (int i = 0; i < BITS_SET; i++)
	{
		int			bit = next_bit(&hash);

		block[bit / BITS_PER_BYTE] |= 1 << (bit % BITS_PER_BYTE);
	}
}

static bool
bloom_has(const bytea *filter, uint64 hash)
{
	const uint8 *block = block_for(filter, hash);

	for (int i = 0; i < BITS_SET; i++)
	{
		int			bit = next_bit(&hash);

		if ((block[bit / BITS_PER_BYTE] & (1 << (bit % BITS_PER_BYTE))) == 0)
			return false;
	}
	return true;
}

static void
require_size(bool is_right)
{
	if (!is_right)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid size of a Bloom filter"));
}

void
bloom_merge(bytea *filter, const bytea *other)
{
	require_size(VARSIZE_ANY_EXHDR(other) == VARSIZE_ANY_EXHDR(filter));
	for (Size i = 0; i < VARSIZE_ANY_EXHDR(filter); i++)
		VARDATA(filter)[i] |= VARDATA_ANY(other)[i];
}

double
bloom_false_share(const bytea *filter)
{
	int			size = (int) VARSIZE_ANY_EXHDR(filter);

	return pow((double) pg_popcount(VARDATA_ANY(filter), size) / BITS_PER_BYTE / size, BITS_SET);
}

static uint64
hash_arguments(FunctionCallInfo fcinfo, int first)
{
	CallKeys   *keys = fcinfo->flinfo->fn_extra;
	Datum		values[FUNC_MAX_ARGS];
	bool		isnull[FUNC_MAX_ARGS];

	if (keys == NULL)
	{
		keys = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(CallKeys));
		keys->count = PG_NARGS() - first;
		for (int i = 0; i < keys->count; i++)
			keys->types[i] = hashable_type(get_fn_expr_argtype(fcinfo->flinfo, first + i));
		fcinfo->flinfo->fn_extra = keys;
	}
	for (int i = 0; i < keys->count; i++)
	{
		values[i] = PG_GETARG_DATUM(first + i);
		isnull[i] = PG_ARGISNULL(first + i);
	}
	return bloom_hash(keys->types, keys->count, values, isnull);
}

/* The state is changed in place, and so only an aggregate may call it. */
Datum
ddb_bloom_add(PG_FUNCTION_ARGS)
{
	bytea	   *filter = PG_ARGISNULL(0) ? NULL : (bytea *) PG_GETARG_POINTER(0);

	if (!AggCheckCallContext(fcinfo, NULL))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("ddb.bloom_add can only be called by ddb.bloom"));
	if (filter == NULL)
	{
		int			size = PG_ARGISNULL(1) ? 0 : PG_GETARG_INT32(1);

		require_size(size > 0 && size % BLOCK_BYTES == 0 && size <= MAX_SIZE + BLOCK_BYTES);
		filter = empty_bloom(size);
	}
	require_size(!VARATT_IS_EXTENDED(filter) && VARSIZE_ANY_EXHDR(filter) >= BLOCK_BYTES);
	bloom_add(filter, hash_arguments(fcinfo, 2));
	PG_RETURN_BYTEA_P(filter);
}

Datum
ddb_bloom_combine(PG_FUNCTION_ARGS)
{
	bytea	   *filter = PG_GETARG_BYTEA_P_COPY(0);

	bloom_merge(filter, PG_GETARG_BYTEA_PP(1));
	PG_RETURN_BYTEA_P(filter);
}

Datum
ddb_bloom_hash(PG_FUNCTION_ARGS)
{
	PG_RETURN_UINT64(hash_arguments(fcinfo, 0));
}

Datum
ddb_bloom_passes(PG_FUNCTION_ARGS)
{
	bytea	   *filter = PG_ARGISNULL(0) ? NULL : PG_GETARG_BYTEA_PP(0);

	require_size(filter != NULL && VARSIZE_ANY_EXHDR(filter) >= BLOCK_BYTES);
	PG_RETURN_BOOL(bloom_has(filter, hash_arguments(fcinfo, 1)));
}

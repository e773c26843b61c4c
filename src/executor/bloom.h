/*
 * bloom.h
 *		Bloom filters of join keys, as bytea values that mean the same at every site.
 */
#ifndef DDB_BLOOM_H
#define DDB_BLOOM_H

#include "utils/typcache.h"

/* The size of one for so many keys, in bytes, and within work_mem. */
extern int	bloom_size(double keys);
extern bytea *empty_bloom(int size);

extern uint64 bloom_hash(TypeCacheEntry **types, int count, const Datum *keys, const bool *isnull);
extern void bloom_add(bytea *filter, uint64 hash);
extern void bloom_merge(bytea *filter, const bytea *other);

/* The share of absent keys that would pass. */
extern double bloom_false_share(const bytea *filter);

#endif

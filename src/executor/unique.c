/*
 * unique.c
 *		Unique keys and exclusion constraints that the layout does not imply.
 *
 * A writer stores its row, and then probes the other homes that could hold the
 * key.  Of two rivals, at least one sees the other, and waits for it as it would
 * on one server.
 *
 * If both do, one must go first.  So a writer "yields" its key while it waits,
 * and probes again afterward.  A probe may pass a row that is yielded, since its
 * writer is bound to see the prober's.  Waits are of random length, so that one
 * of the two soon finds the other waiting.
 */
#include "postgres.h"

#include "catalog/group_keys.h"
#include "common/pg_prng.h"
#include "executor/cover.h"
#include "executor/probe.h"
#include "executor/unique.h"
#include "executor/violation.h"

/* Waits double from the first to the last, in ms, and then have no end. */
#define FIRST_PATIENCE 4
#define LAST_PATIENCE 512

/* Each takes a place in the shared lock table. */
#define MAX_YIELDED_KEYS 32

/* A home that shares a site with the row's own is checked by that site's index. */
static SiteSet
sites_of_rivals(GlobalTable *table, const Bitmapset *candidates, int own_home)
{
	Bitmapset  *homes = NULL;
	Cover		cover;

	for (int home = -1; (home = bms_next_member(candidates, home)) >= 0;)
	{
		if ((table->homes[home].sites & table->homes[own_home].sites) == 0)
			homes = bms_add_member(homes, home);
	}
	cover_reach(&cover, table, homes, USE_READ);
	cover_require(&cover);
	return cover.sites;
}

static SiteSet *
choose_sites(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys)
{
	SiteSet    *sites = palloc(keys->count * sizeof(SiteSet));
	int		   *example = palloc0(table->nhomes * sizeof(int));

	for (int i = 0; i < keys->count; i++)
	{
		Bitmapset  *homes = key_homes(table, &unique->key, &unique->key, key_values(keys, i),
									  key_isnull(keys, i));
		int		   *earlier = &example[keys->homes[i]];

		/* Most keys rule out no home, and then the row's own decides. */
		if (homes == table->all_homes && *earlier > 0)
			sites[i] = sites[*earlier - 1];
		else
			sites[i] = sites_of_rivals(table, homes, keys->homes[i]);
		if (homes == table->all_homes)
			*earlier = i + 1;
	}
	return sites;
}

/* Clears sites[i] for each key that is free; returns whether any is not. */
static bool
probe_rivals(Probe *probe, SiteSet *sites)
{
	Matches		matches = probe_collect(probe, probe_send(probe, sites));
	bool	   *is_contested = palloc0(probe->keys->count);

	for (Match *match = matches.items; match < matches.items + matches.count; match++)
	{
		if (!match->is_pending)
			raise_duplicate_key(probe->unique, probe->keys, match->key);
		is_contested[match->key] = true;
	}
	for (int i = 0; i < probe->keys->count; i++)
		sites[i] = is_contested[i] ? sites[i] : 0;
	return matches.count > 0;
}

static void
wait_and_yield(GlobalTable *table, const Probe *probe, const SiteSet *contested, int patience)
{
	const KeyBatch *keys = probe->keys;
	SiteSet    *own_sites = palloc0(keys->count * sizeof(SiteSet));
	Probe		waiting = *probe;
	int			yielded = 0;

	for (int i = 0; i < keys->count && yielded < MAX_YIELDED_KEYS; i++)
	{
		if (contested[i] == 0)
			continue;
		own_sites[i] = table->homes[keys->homes[i]].sites;
		yielded++;
	}
	waiting.patience = patience > LAST_PATIENCE ? WAIT_FOR_EVER :
		(int) pg_prng_uint64_range(&pg_global_prng_state, 1, patience);

	requests_finish(probe_yield(probe, own_sites, true));
	requests_finish(probe_send(&waiting, contested));
	requests_finish(probe_yield(probe, own_sites, false));
}

static int
refusal_flag(const UniqueKey *unique)
{
	return is_exclusion_key(&unique->key) ? PROBE_REFUSED : 0;
}

void
check_unique_keys(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys)
{
	Probe		probe = {.kind = PROBE_RIVALS,.flags = refusal_flag(unique),
	.unique = unique,.keys = keys};
	SiteSet    *sites = choose_sites(table, unique, keys);

	for (int patience = FIRST_PATIENCE; probe_rivals(&probe, sites);
		 patience = Min(patience, LAST_PATIENCE) * 2)
		wait_and_yield(table, &probe, sites, patience);
}

/* How many rows match each key, among the primaries in "sites". */
static int *
count_rows(UniqueKey *unique, const KeyBatch *keys, const SiteSet *sites, int flags, int patience)
{
	Probe		probe = {.kind = PROBE_RIVALS,.flags = PROBE_ALL_ROWS | PROBE_PRIMARIES | flags,
	.unique = unique,.keys = keys,.patience = patience};
	Matches		matches = probe_collect(&probe, probe_send(&probe, sites));
	int		   *counts = palloc0(keys->count * sizeof(int));

	for (Match *match = matches.items; match < matches.items + matches.count; match++)
		counts[match->key]++;
	return counts;
}

static SiteSet *
primaries_of_keys(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys, bool homes_are_known)
{
	SiteSet    *sites = palloc(keys->count * sizeof(SiteSet));
	KeyColumns *key = stored_unique_key(unique);

	if (table_is_split(table))
	{
		table = table_get(key->relid);
		homes_are_known = false;
	}
	for (int i = 0; i < keys->count; i++)
		sites[i] = unique->is_implied && homes_are_known && keys->homes[i] != NO_HOME ?
			SITE_BIT(table->homes[keys->homes[i]].primary) :
			primaries_of(table, key_homes(table, key, key, key_values(keys, i),
										  key_isnull(keys, i)));
	return sites;
}

static void
find_suspects(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys, KeyBatch *suspects)
{
	SiteSet    *sites = primaries_of_keys(table, unique, keys, true);
	int		   *counts = count_rows(unique, keys, sites, 0, 0);

	for (int i = 0; i < keys->count; i++)
	{
		bool		finds_itself = !is_exclusion_key(&unique->key) ||
			keys_conflict(&unique->key, key_values(keys, i), key_values(keys, i));

		if (counts[i] > (finds_itself ? 1 : 0))
			key_batch_add_from(suspects, keys, i);
	}
}

/* Rows that conflict with a key need not conflict with each other, so its own must remain. */
static void
settle_suspects(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys)
{
	SiteSet    *sites = primaries_of_keys(table, unique, keys, false);
	int		   *counts;

	if (is_exclusion_key(&unique->key))
	{
		counts = count_rows(unique, keys, sites, PROBE_OWN_ROWS, 0);
		for (int i = 0; i < keys->count; i++)
			sites[i] = counts[i] > 0 ? sites[i] : 0;
	}
	counts = count_rows(unique, keys, sites, refusal_flag(unique), WAIT_FOR_EVER);
	for (int i = 0; i < keys->count; i++)
	{
		if (counts[i] > 1)
			raise_duplicate_key(unique, keys, i);
	}
}

void
count_unique_keys(GlobalTable *table, UniqueKey *unique, const KeyBatch *keys, KeyBatch *suspects)
{
	if (suspects != NULL)
		find_suspects(table, unique, keys, suspects);
	else
		settle_suspects(table, unique, keys);
}

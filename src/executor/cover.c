/*
 * cover.c
 *		Run-time pruning, and the choice of one copy of each home.
 */
#include "postgres.h"

#include "catalog/member.h"
#include "catalog/placement.h"
#include "catalog/store.h"
#include "catalog/waiting_rows.h"
#include "executor/cover.h"
#include "executor/trigger_call.h"
#include "planner/restriction.h"
#include "transaction/distance.h"
#include "transaction/participant.h"
#include "utils/array.h"
#include "utils/snapmgr.h"

static PredicateQuery *
prepared_query(Restriction *restriction, PredicateSet *predicates, uint64 generation)
{
	MemoryContext caller;

	if (restriction->query != NULL && restriction->query_generation == generation)
		return restriction->query;

	restriction->query = NULL;
	if (restriction->query_context == NULL)
		restriction->query_context = AllocSetContextCreate(GetMemoryChunkContext(restriction),
														   "ddb pruning", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(restriction->query_context);
	restriction->query_generation = generation;

	caller = MemoryContextSwitchTo(restriction->query_context);
	restriction->query = predicate_query_prepare(predicates, restriction->clauses);
	MemoryContextSwitchTo(caller);
	return restriction->query;
}

Bitmapset *
restriction_members(Restriction *restriction, PredicateSet *predicates, const Values *values)
{
	if (restriction->clauses == NIL || predicates == NULL)
		return restriction->fragments;
	return bms_int_members(predicate_query_run(prepared_query(restriction, predicates,
															  member_generation),
											   values->datums, values->isnull),
						   restriction->fragments);
}

/* PREDICATE_NONE unless the row fits exactly one. */
static int
fragment_of_new_row(const Restriction *restriction, GlobalTable *table, const Values *values)
{
	Datum	   *row = palloc(table->desc->natts * sizeof(Datum));
	bool	   *isnull = palloc(table->desc->natts * sizeof(bool));
	int			attnum = -1;
	int			second;
	int			fragment;
	ListCell   *cell;

	foreach(cell, restriction->row_values)
	{
		attnum = bms_next_member(table->placement_columns, attnum);
		row[attnum - 1] = values->datums[lfirst_int(cell) - 1];
		isnull[attnum - 1] = values->isnull[lfirst_int(cell) - 1];
	}
	fragment = predicate_set_match(table->predicates, row, isnull, &second);
	return second == PREDICATE_NONE ? fragment : PREDICATE_NONE;
}

/* Returns its home, or NO_HOME. */
static int
find_usable_row(KeySearch *search, HomeFinder *finder, const Bitmapset *usable)
{
	int			home = key_search_next(search) ? home_of_stored_row(finder, search->row) : NO_HOME;

	if (home != NO_HOME && bms_is_member(home, finder->table->lagging_homes) &&
		!bms_is_member(home, usable))
		return NO_HOME;
	return home;
}

/* A trigger can meet derived rows whose parent is gone, ahead of their cascade. */
static bool
may_have_left_orphans(const KeyColumns *key, const Oid *types, const Datum *datums, const bool *isnull)
{
	KeySearch  *search;
	bool		was_here;

	if (!is_in_trigger())
		return false;
	search = key_search_begin(key, types, SnapshotAny);
	key_search_start(search, datums, isnull);
	was_here = key_search_next(search);
	key_search_end(search);
	return was_here;
}

/* Look for the row that the key names here; its absence says as much. */
static Bitmapset *
narrow_by_key(Restriction *restriction, GlobalTable *table, const Values *values,
			  Snapshot snapshot, const Bitmapset *homes)
{
	ForeignKey *reference = OidIsValid(restriction->key_index) ? NULL : table_parent_key(table);
	const KeyColumns *key = reference ? &reference->parent :
		&table_unique_key(table, restriction->key_index)->key;
	Datum		datums[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS] = {0};
	Oid			types[INDEX_MAX_KEYS];
	Bitmapset  *narrowed;
	KeySearch  *search;
	HomeFinder	finder;
	int			found;

	for (int i = 0; i < key->ncolumns; i++)
	{
		int			number = list_nth_int(restriction->key_values, i) - 1;

		if (values->isnull[number])
			return NULL;
		datums[i] = values->datums[number];
		types[i] = list_nth_oid(restriction->key_types, i);
	}

	search = key_search_begin(key, types, snapshot);
	key_search_start(search, datums, isnull);
	home_finder_init(&finder, reference ? table->parent : table, snapshot);
	found = find_usable_row(search, &finder, homes_usable_here(restriction, table));
	home_finder_end(&finder);
	restriction->has_missed_key = found == NO_HOME;
	if (found != NO_HOME)
		narrowed = bms_int_members(bms_make_singleton(found), homes);
	else if (reference && may_have_left_orphans(key, types, datums, isnull))
		narrowed = bms_copy(homes);
	else
	{
		/*
		 * Another site's copy of a home may show the row, to its later
		 * snapshot.
		 */
		narrowed = bms_copy(homes);
		for (int home = -1; (home = bms_next_member(table->local_homes, home)) >= 0;)
		{
			if (table->homes[home].sites == SITE_BIT(local_site()))
				narrowed = bms_del_member(narrowed, home);
		}

		/* Rows whose parent is yet to come wait in the first home. */
		if (reference && (reference->deferral.is_deferrable || has_sent_orphans_home) &&
			bms_is_member(0, homes))
			narrowed = bms_add_member(narrowed, 0);
	}
	key_search_end(search);
	return narrowed;
}

/* The homes of the listed rows, if every one of them is here. */
static Bitmapset *
narrow_by_key_list(const Restriction *restriction, GlobalTable *table, const Values *values,
				   Snapshot snapshot, Bitmapset *homes)
{
	int			number = linitial_int(restriction->key_values) - 1;
	Bitmapset  *found = NULL;
	bool		are_all_here = true;
	ArrayIterator keys;
	KeySearch  *search;
	HomeFinder	finder;
	Datum		key;
	bool		isnull;

	if (values->isnull[number])
		return NULL;
	keys = array_create_iterator(DatumGetArrayTypeP(values->datums[number]), 0, NULL);
	search = key_search_begin(&table_unique_key(table, restriction->key_index)->key,
							  &linitial_oid(restriction->key_types), snapshot);
	home_finder_init(&finder, table, snapshot);
	while (are_all_here && array_iterate(keys, &key, &isnull))
	{
		int			home;

		if (isnull)
			continue;
		key_search_start(search, &key, &isnull);
		home = find_usable_row(search, &finder, homes_usable_here(restriction, table));
		are_all_here = home != NO_HOME;
		if (are_all_here)
			found = bms_add_member(found, home);
	}
	home_finder_end(&finder);
	key_search_end(search);
	return are_all_here ? bms_int_members(found, homes) : homes;
}

static bool
key_can_narrow(const Restriction *restriction, const GlobalTable *table, const Bitmapset *homes)
{
	return restriction->key_values != NIL && key_may_narrow(restriction, table, homes) &&
		(restriction->use != USE_READ || !bms_is_subset(homes, homes_usable_here(restriction, table)));
}

Bitmapset *
restriction_homes(Restriction *restriction, const Values *values, Snapshot snapshot,
				  Bitmapset **fragments)
{
	GlobalTable *table = table_get(restriction->relid);
	Bitmapset  *needed = restriction->fragments;
	Bitmapset  *homes = restriction->homes;
	ListCell   *cell;

	if (restriction->row_values != NIL)
	{
		int			fragment = fragment_of_new_row(restriction, table, values);

		needed = fragment == PREDICATE_NONE ? NULL : bms_make_singleton(fragment);
	}
	else if (restriction->clauses != NIL)
		needed = bms_int_members(predicate_query_run(prepared_query(restriction,
																	table->predicates,
																	catalog_generation),
													 values->datums, values->isnull),
								 needed);
	if (needed != restriction->fragments)
		homes = fragments_homes(table, needed);

	restriction->has_missed_key = false;
	restriction->has_read_rows = key_can_narrow(restriction, table, homes);
	if (restriction->has_read_rows)
	{
		Bitmapset  *narrowed = restriction->key_is_array ?
			narrow_by_key_list(restriction, table, values, snapshot, homes) :
			narrow_by_key(restriction, table, values, snapshot, homes);

		/* If no home here was in question, a miss has told nothing. */
		restriction->has_read_rows = bms_is_empty(narrowed) ||
			bms_overlap(homes, homes_usable_here(restriction, table));
		homes = narrowed;
	}
	foreach(cell, restriction->partners)
	{
		if (bms_membership(homes) != BMS_MULTIPLE)
			break;
		homes = bms_intersect(homes, restriction_homes(lfirst(cell), values, snapshot, NULL));
		restriction->has_read_rows |= ((Restriction *) lfirst(cell))->has_read_rows;
	}

	if (fragments != NULL)
		*fragments = needed;
	return homes;
}

static SiteSet
sites_offering(const Home *home, RowUse use)
{
	return use == USE_READ ? home->sites : SITE_BIT(home->primary);
}

/* Sites whose distances are within a factor of two, or are small, count as equally near. */
static int
remoteness(int site)
{
	return pg_leftmost_one_pos32((uint32) site_round_trip_ms(site) / 2 + 1);
}

/* The nearest site, and of those the one with most of "homes"; a primary breaks ties, to spread the load. */
static int
best_site(const GlobalTable *table, const Bitmapset *homes, RowUse use, SiteSet allowed)
{
	int			scores[MAX_SITES] = {0};
	int			best = NO_SITE;
	SiteSet		offering = 0;

	for (int i = -1; (i = bms_next_member(homes, i)) >= 0;)
	{
		SiteSet		sites = sites_offering(&table->homes[i], use) & allowed;

		offering |= sites;
		foreach_site(site, sites)
			scores[site] += MAX_FRAGMENTS + (site == table->homes[i].primary);
	}
	foreach_site(site, offering)
	{
		if (best == NO_SITE ||
			(remoteness(site) == remoteness(best) ? scores[site] > scores[best] :
			 remoteness(site) < remoteness(best)))
			best = site;
	}
	return best;
}

/* Returns the homes that none of the "allowed" sites has. */
static Bitmapset *
take_from(Cover *cover, const GlobalTable *table, Bitmapset *homes, RowUse use, SiteSet allowed)
{
	int			site;

	while ((site = best_site(table, homes, use, allowed)) != NO_SITE)
	{
		Bitmapset  *taken = NULL;

		for (int i = -1; (i = bms_next_member(homes, i)) >= 0;)
		{
			if (SITE_IN(site, sites_offering(&table->homes[i], use)))
				taken = bms_add_member(taken, i);
		}
		cover->sites |= SITE_BIT(site);
		cover->homes[site] = taken;
		homes = bms_del_members(homes, taken);
	}
	return homes;
}

void
cover_plan(Cover *cover, const GlobalTable *table, const Bitmapset *homes, RowUse use,
		   SiteSet avoided)
{
	Bitmapset  *left = bms_copy(homes);

	cover->sites = 0;
	left = take_from(cover, table, left, use, SITE_BIT(local_site()));
	left = take_from(cover, table, left, use, ~(avoided | participants_suspected()));
	left = take_from(cover, table, left, use, ~avoided);
	cover->unreachable = bms_is_empty(left) ? NO_SITE :
		table->homes[bms_next_member(left, -1)].primary;
}

void
cover_reach(Cover *cover, const GlobalTable *table, const Bitmapset *homes, RowUse use)
{
	SiteSet		down = 0;
	SiteSet		missing;

	do
	{
		cover_plan(cover, table, homes, use, down);
		missing = cover->sites & ~(use == USE_READ && has_replicas(table) ?
								   participants_reach_working(cover->sites) : participants_reach(cover->sites));
		down |= missing;
	} while (missing != 0);
}

void
cover_require(const Cover *cover)
{
	if (cover->unreachable != NO_SITE)
		participant_raise_unreachable(cover->unreachable);
}

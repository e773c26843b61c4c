/*
 * references.c
 *		Finding the rows at either end of a foreign key, at any site.
 *
 * A new child takes KEY SHARE on one copy of its parent.  Deleting the parent or
 * changing its key must reach every copy, and so meets that lock.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/group_keys.h"
#include "executor/cover.h"
#include "executor/group_rows.h"
#include "executor/references.h"
#include "transaction/cut.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

typedef struct ParentSearch
{
	Probe		probe;
	GlobalTable *table;
	SiteSet    *sites;
	int		   *homes;
	int			missing;
} ParentSearch;

Bitmapset *
homes_for_key(KeyColumns *key, const KeyBatch *keys, int i)
{
	KeyColumns *stored = stored_key(key);

	return key_homes(table_get(stored->relid), stored, keys->key == key ? stored : keys->key,
					 key_values(keys, i), key_isnull(keys, i));
}

Snapshot
snapshot_for_keys(void)
{
	return IsolationUsesXactSnapshot() && !reads_latest_rows && cut_find(NULL) != NULL ?
		GetActiveSnapshot() : NULL;
}

static void
begin_search(ParentSearch *search, ForeignKey *key, const KeyBatch *keys, ParentsSought sought)
{
	memset(search, 0, sizeof(ParentSearch));
	search->probe.kind = PROBE_PARENTS;
	search->probe.reference = key;
	search->probe.keys = keys;
	search->table = table_get(stored_key(&key->parent)->relid);
	search->sites = palloc(keys->count * sizeof(SiteSet));
	search->homes = palloc(keys->count * sizeof(int));
	search->missing = keys->count;
	for (int i = 0; i < keys->count; i++)
		search->homes[i] = NO_HOME;

	/* PostgreSQL takes a new snapshot for a partitioned parent. */
	if (sought == VISIBLE_PARENTS && !search->table->is_partitioned && snapshot_for_keys() != NULL)
	{
		search->probe.flags = PROBE_IN_SNAPSHOT;
		search->probe.pin = statement_begin(CurrentMemoryContext, snapshot_for_keys());
	}
}

static void
ask_sites(ParentSearch *search)
{
	Matches		matches = probe_collect(&search->probe, probe_send(&search->probe, search->sites));

	for (Match *match = matches.items; match < matches.items + matches.count; match++)
	{
		search->missing -= search->homes[match->key] == NO_HOME;
		search->homes[match->key] = match->home;
	}
}

static Bitmapset *
candidate_homes(ParentSearch *search, int i)
{
	if (search->homes[i] != NO_HOME)
		return NULL;
	return homes_for_key(&search->probe.reference->parent, search->probe.keys, i);
}

static void
ask_here(ParentSearch *search)
{
	for (int i = 0; i < search->probe.keys->count; i++)
		search->sites[i] = bms_overlap(candidate_homes(search, i), search->table->local_homes) ?
			SITE_BIT(local_site()) : 0;
	ask_sites(search);
}

/* A site that is down matters only if the others do not have the parent. */
static void
ask_everywhere(ParentSearch *search)
{
	const KeyBatch *keys = search->probe.keys;
	int		   *unreachable = palloc(keys->count * sizeof(int));
	Bitmapset  *covered = NULL;
	Cover		cover = {.unreachable = NO_SITE};

	for (int i = 0; i < keys->count; i++)
	{
		Bitmapset  *homes = candidate_homes(search, i);

		if (!bms_is_empty(homes) && !bms_equal(homes, covered))
			cover_reach(&cover, search->table, covered = homes, USE_READ);
		search->sites[i] = bms_is_empty(homes) ? 0 : cover.sites;
		unreachable[i] = bms_is_empty(homes) ? NO_SITE : cover.unreachable;
	}
	ask_sites(search);

	for (int i = 0; i < keys->count; i++)
	{
		if (search->homes[i] == NO_HOME && unreachable[i] != NO_SITE)
			participant_raise_unreachable(unreachable[i]);
	}
}

int *
lock_parents(ForeignKey *key, const KeyBatch *keys, ParentsSought sought, CommandId command_id)
{
	ParentSearch search;

	begin_search(&search, key, keys, sought);
	search.probe.flags |= children_follow(key) ? PROBE_HOMES : 0;
	search.probe.command_id = command_id;

	if (search.table->local_homes != NULL)
		ask_here(&search);

	/* A parent on the move may reach one site just after it was asked. */
	for (int round = 0; round < 2 && search.missing > 0; round++)
		ask_everywhere(&search);
	return search.homes;
}

int *
lock_nearby_parents(ForeignKey *key, const KeyBatch *keys, ParentsSought sought)
{
	GlobalTable *child = table_get(key->child.relid);
	int			here = local_site();
	ParentSearch search;

	begin_search(&search, key, keys, sought);
	for (int i = 0; i < keys->count; i++)
	{
		const Home *home = &child->homes[keys->homes[i]];

		search.sites[i] = SITE_BIT(SITE_IN(here, home->sites) ? here : home->primary);
	}
	ask_sites(&search);
	return search.homes;
}

void
require_parents_at(ForeignKey *key, const KeyBatch *keys, int site)
{
	ParentSearch search;

	begin_search(&search, key, keys, LATEST_PARENTS);
	search.probe.flags = PROBE_REQUIRED;
	for (int i = 0; i < keys->count; i++)
		search.sites[i] = SITE_BIT(site);
	(void) probe_send(&search.probe, search.sites);
}

Matches
find_children(ForeignKey *key, const KeyBatch *keys, bool near_parent, bool all_rows,
			  CommandId command_id)
{
	GlobalTable *child = table_get(stored_key(&key->child)->relid);
	GlobalTable *parent = table_get(key->parent.relid);
	bool		share_home = near_parent && children_follow(key);
	Probe		probe = {.kind = PROBE_CHILDREN,.reference = key,.keys = keys,.command_id = command_id};
	SiteSet    *sites = palloc(keys->count * sizeof(SiteSet));
	Matches		matches;

	for (int i = 0; i < keys->count; i++)
	{
		if (share_home)
			sites[i] = SITE_BIT(parent->homes[keys->homes[i]].primary);
		else
			sites[i] = primaries_of(child, homes_for_key(&key->child, keys, i));
		if (near_parent && key->is_colocated)
			sites[i] &= parent->homes[keys->homes[i]].sites;
	}
	if (all_rows)
	{
		probe.flags = PROBE_ALL_ROWS | (share_home ? 0 : PROBE_PRIMARIES);
		probe.pin = statement_begin(CurrentMemoryContext, GetActiveSnapshot());
	}

	matches = probe_for_rows(&probe, sites);
	for (int i = 0; i < matches.count && share_home; i++)
		matches.items[i].home = keys->homes[matches.items[i].key];
	return matches;
}

void
require_children_with_parents(ForeignKey *key, const KeyBatch *keys, const int *homes)
{
	const Home *all = table_get(key->parent.relid)->homes;
	Probe		probe = {.kind = PROBE_CHILDREN,.flags = PROBE_ALL_ROWS,.reference = key,.keys = keys};
	SiteSet    *sites = palloc(keys->count * sizeof(SiteSet));
	int64	   *surplus = palloc0(keys->count * sizeof(int64));
	Matches		matches;

	/*
	 * Compare a site of home 0 with one that only one of the two homes has.
	 * With no parent, none may be left.
	 */
	for (int i = 0; i < keys->count; i++)
	{
		SiteSet		proper = homes[i] == NO_HOME ? 0 : all[homes[i]].sites;

		if (proper == 0)
			sites[i] = all[0].sites & ~SITE_BIT(all[0].primary);
		else if (proper == all[0].sites)
			sites[i] = 0;
		else if ((all[0].sites & ~proper) != 0)
			sites[i] = site_set_first(all[0].sites & ~proper);
		else
			sites[i] = SITE_BIT(all[0].primary) | site_set_first(proper & ~all[0].sites);
	}
	matches = probe_collect(&probe, probe_send(&probe, sites));
	for (Match *match = matches.items; match < matches.items + matches.count; match++)
		surplus[match->key] += SITE_IN(match->site, all[0].sites) ? 1 : -1;

	for (int i = 0; i < keys->count; i++)
	{
		if (surplus[i] > 0)
			ereport(ERROR,
					errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("could not serialize access due to a concurrent insert of a referenced row"),
					errdetail("Rows of \"%s\" were stored before their parent existed.",
							  get_rel_name(key->child.relid)),
					errhint("The transaction might succeed if retried."));
	}
}

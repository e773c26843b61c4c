/*
 * copy_locks.c
 *		FOR UPDATE on rows that a foreign key may lock at another copy.
 *
 * A child's transaction often goes on to update the parent.  To wait for it while
 * holding the primary would deadlock, so a try that meets a busy copy lets go first.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "catalog/group_keys.h"
#include "catalog/partitions.h"
#include "executor/copy_locks.h"
#include "executor/references.h"
#include "transaction/attempt.h"
#include "utils/rel.h"

/* After so many it keeps what it has, or a stream of children could starve it. */
#define MAX_TRIES 10

/* The locked rows' values of one referenced key; each one's "home" is its lock's number. */
typedef struct Claim
{
	ForeignKey *key;
	KeyBatch	keys;
	SiteSet    *sites;
} Claim;

typedef struct Attempt
{
	Relation	rel;
	RowLock    *locks;
	int			count;
	LockRules	rules;
	bool		holds_on;		/* while it waits for a copy */
	Claim	   *busy;			/* the one that failed, with only its busy
								 * sites */
} Attempt;

/* A split table's row is locked in its first group, which may not be the one with the key. */
static SiteSet
other_copies(GlobalTable *table, const Claim *claim, int i, const RowLock *lock)
{
	GlobalTable *stored = table_get(stored_key(&claim->key->parent)->relid);
	Bitmapset  *homes;
	SiteSet		sites = 0;

	if (!table_is_split(table) || stored->relid == first_group(table)->relid)
		return table->homes[lock->home].sites & ~SITE_BIT(lock->site);
	homes = homes_for_key(&claim->key->parent, &claim->keys, i);
	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
		sites |= stored->homes[home].sites;
	return sites;
}

static Claim *
make_claim(const Attempt *attempt, GlobalTable *table, ForeignKey *key)
{
	Claim	   *claim = palloc(sizeof(Claim));
	GlobalTable *owner = table_get(key->referenced->relid);
	RowConverter converter = make_converter(table, owner);
	TupleTableSlot *row = MakeSingleTupleTableSlot(table->desc, &TTSOpsHeapTuple);
	KeyReader	reader;

	claim->key = key;
	claim->sites = palloc(attempt->count * sizeof(SiteSet));
	key_batch_init(&claim->keys, &key->parent);
	key_reader_init(&reader, key->referenced);
	for (int i = 0; i < attempt->count; i++)
	{
		const RowLock *lock = &attempt->locks[i];
		int			position = claim->keys.count;

		if (lock->outcome == ROW_SKIPPED || (owner != table && lock->leaf != owner->relid) ||
			key_read(&reader, convert_row(&converter, ExecStoreHeapTuple(lock->row, row, false))) > 0)
			continue;
		key_batch_add(&claim->keys, reader.values, reader.isnull, i);
		claim->sites[position] = other_copies(table, claim, position, lock);
	}
	ExecDropSingleTupleTableSlot(row);
	return claim;
}

/* Leaves in the claim the sites where the row is busy, and returns whether there are none. */
static bool
lock_claim(Claim *claim, bool waits)
{
	Probe		probe = {.kind = PROBE_PARENTS,.flags = PROBE_EXCLUSIVE,.reference = claim->key,
	.keys = &claim->keys,.patience = waits ? WAIT_FOR_EVER : 0};
	Matches		matches = probe_collect(&probe, probe_send(&probe, claim->sites));
	bool		has_all = true;

	memset(claim->sites, 0, claim->keys.count * sizeof(SiteSet));
	for (Match *match = matches.items; match < matches.items + matches.count; match++)
	{
		if (match->is_pending)
			claim->sites[match->key] |= SITE_BIT(match->site);
		has_all &= !match->is_pending;
	}
	return has_all;
}

static bool
try_locking(void *arg)
{
	Attempt    *attempt = arg;
	GlobalTable *table = table_get(RelationGetRelid(attempt->rel));
	ListCell   *cell;

	lock_rows(attempt->rel, attempt->locks, attempt->count, &attempt->rules);
	foreach(cell, referenced_keys(table))
	{
		attempt->busy = make_claim(attempt, table, lfirst(cell));
		if (!lock_claim(attempt->busy, attempt->holds_on))
			return false;
	}
	return true;
}

/* It waits for one copy, and keeps no lock. */
static bool
outwait_children(void *arg)
{
	Claim	   *busy = arg;
	int			i = 0;

	while (busy->sites[i] == 0)
		i++;
	busy->sites[i] = site_set_first(busy->sites[i]);
	busy->keys.count = i + 1;
	(void) lock_claim(busy, true);
	return false;
}

static void
aim_at_open_rows(Attempt *attempt, const RowLock *locks, int count, int *places)
{
	attempt->count = 0;
	for (int i = 0; i < count; i++)
	{
		if (locks[i].outcome == ROW_SKIPPED)
			continue;
		places[attempt->count] = i;
		attempt->locks[attempt->count++] = locks[i];
	}
}

void
lock_all_copies(Relation rel, RowLock *locks, int count, const LockRules *rules)
{
	Attempt		attempt = {.rel = rel,.locks = palloc(count * sizeof(RowLock)),.rules = *rules};
	int		   *places = palloc(count * sizeof(int));
	ErrorData  *error;

	attempt.rules.returns_rows = true;
	for (int tries = 1;; tries++)
	{
		aim_at_open_rows(&attempt, locks, count, places);
		attempt.holds_on = rules->wait_policy == LockWaitBlock && tries > MAX_TRIES;
		if (try_in_subtransaction(try_locking, &attempt, ERRCODE_SUCCESSFUL_COMPLETION, &error))
			break;
		if (rules->wait_policy == LockWaitError)
			ereport(ERROR,
					errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("could not obtain lock on row in relation \"%s\"", RelationGetRelationName(rel)));
		if (rules->wait_policy == LockWaitBlock)
			(void) try_in_subtransaction(outwait_children, attempt.busy, ERRCODE_SUCCESSFUL_COMPLETION, &error);
		for (int i = 0; i < attempt.busy->keys.count && rules->wait_policy == LockWaitSkip; i++)
		{
			if (attempt.busy->sites[i] != 0)
				locks[places[attempt.busy->keys.homes[i]]].outcome = ROW_SKIPPED;
		}
	}
	for (int i = 0; i < attempt.count; i++)
		locks[places[i]] = attempt.locks[i];
}

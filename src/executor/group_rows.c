/*
 * group_rows.c
 *		Finding and locking the rows of a split table.
 *
 * A row is locked in its first group.  Every writer holds that lock, so the newest
 * parts with the same key in the other groups are then the rest of it.  Only a merged
 * part changes without it, and so is locked too.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "executor/group_rows.h"
#include "utils/snapmgr.h"

/* A row that is being put together. */
typedef struct WholeRow
{
	Datum	   *values;
	bool	   *isnull;
	int			nparts;
} WholeRow;

static void
lock_parts(const ColumnGroup *group, RowLock *locks, int count, const LockRules *rules)
{
	Relation	rel = table_open(group->relid, RowShareLock);

	for (int i = 0; i < count; i++)
		locks[i].leaf = group->relid;
	lock_rows(rel, locks, count, rules);
	for (int i = 0; i < count; i++)
		locks[i].leaf = group->rows->relid;
	table_close(rel, NoLock);
}

/* With NULL "rules" it takes no locks. */
static RowLock *
fetch_parts(const ColumnGroup *group, const Matches *matches, const LockRules *rules)
{
	LockRules	own = rules ? *rules : (LockRules) {.only_fetches = true};
	RowLock    *locks = palloc_extended(matches->count * sizeof(RowLock), MCXT_ALLOC_HUGE);

	for (int i = 0; i < matches->count; i++)
	{
		locks[i].site = matches->items[i].site;
		locks[i].tid = matches->items[i].tid;
	}
	own.returns_rows = true;
	lock_parts(group, locks, matches->count, &own);
	return locks;
}

/* The primary keys of the parts that were fetched, each with its place in "locks" for a home. */
static KeyBatch
keys_of_parts(const ColumnGroup *group, const RowLock *locks, int count)
{
	KeyColumns *key = &group_primary_key(group)->key;
	TupleTableSlot *part = MakeSingleTupleTableSlot(table_get(group->relid)->desc,
													&TTSOpsHeapTuple);
	KeyReader	reader;
	KeyBatch	keys;

	key_reader_init(&reader, key);
	key_batch_init(&keys, key);
	for (int i = 0; i < count; i++)
	{
		if (locks[i].row == NULL)
			continue;
		(void) key_read(&reader, ExecStoreHeapTuple(locks[i].row, part, false));
		key_batch_add(&keys, reader.values, reader.isnull, i);
	}
	ExecDropSingleTupleTableSlot(part);
	return keys;
}

/* Each match's "key" is the home that came with it. */
static Matches
find_parts(const ColumnGroup *group, KeyBatch keys)
{
	GlobalTable *table = group_table(group, AccessShareLock);
	Probe		probe = {.kind = PROBE_RIVALS,.flags = PROBE_PRIMARIES,.keys = &keys,
	.unique = group_primary_key(group),.patience = WAIT_FOR_EVER};
	SiteSet    *sites = palloc_extended(keys.count * sizeof(SiteSet), MCXT_ALLOC_HUGE);
	Matches		matches;

	keys.key = &probe.unique->key;
	for (int i = 0; i < keys.count; i++)
		sites[i] = primaries_of(table, key_homes(table, keys.key, keys.key, key_values(&keys, i),
												 key_isnull(&keys, i)));
	probe.pin = statement_begin(CurrentMemoryContext, GetActiveSnapshot());
	matches = probe_collect(&probe, probe_send(&probe, sites));
	for (int i = 0; i < matches.count; i++)
		matches.items[i].key = keys.homes[matches.items[i].key];
	return matches;
}

static void
add_part(WholeRow *row, const ColumnGroup *group, HeapTuple part)
{
	TupleDesc	desc = table_get(group->relid)->desc;

	for (int attnum = -1; (attnum = bms_next_member(group->columns, attnum)) >= 0;)
		row->values[attnum - 1] = heap_getattr(part, group->places->attnums[attnum - 1], desc,
											   &row->isnull[attnum - 1]);
	row->nparts++;
}

static void
add_other_parts(WholeRow *rows, const ColumnGroup *group, const KeyBatch *keys, const LockRules *rules)
{
	Matches		matches = find_parts(group, *keys);
	RowLock    *parts = fetch_parts(group, &matches, group_is_merged(group) ? rules : NULL);

	for (int i = 0; i < matches.count; i++)
	{
		if (parts[i].row != NULL)
			add_part(&rows[matches.items[i].key], group, parts[i].row);
	}
}

/* FOR UPDATE or the like, which has no old row to compare the locked one with. */
static bool
is_row_mark(const LockRules *rules)
{
	return rules->statement == CMD_UNKNOWN && !rules->will_write && !rules->only_fetches;
}

/*
 * Under KEY SHARE, another transaction can move a part while it is sought.  A merged part can
 * be gone before the others are, and a row that a scan has found is then as good as deleted.
 */
static void
finish_row(const GlobalTable *table, const WholeRow *row, RowLock *lock, const LockRules *rules)
{
	bool		follows_merges = (table->modes & MODE_BIT(REPLICATE_MERGE)) && !IsolationUsesXactSnapshot();
	bool		was_scanned = is_row_mark(rules) || (rules->will_write && rules->statement != CMD_UNKNOWN);

	if (row->nparts < list_length(table->groups))
	{
		if (!follows_merges || !was_scanned)
			raise_write_conflict(TM_Updated);
		lock->outcome = ROW_SKIPPED;
		lock->row = NULL;
		return;
	}
	lock->row = heap_form_tuple(table->desc, row->values, row->isnull);
	lock->row->t_self = lock->tid;
	lock->row->t_tableOid = table->relid;
	if (follows_merges && is_row_mark(rules))
		lock->outcome = NEWER_VERSION_LOCKED;
}

void
lock_split_rows(GlobalTable *table, RowLock *locks, int count, const LockRules *given)
{
	LockRules	rules = *given;
	int			natts = table->desc->natts;
	WholeRow   *rows;
	KeyBatch	keys;

	if (table->modes & MODE_BIT(REPLICATE_MERGE))
	{
		rules.returns_rows = true;
		if (is_row_mark(&rules) && IsolationUsesXactSnapshot())
			rules.snapshot = GetActiveSnapshot();
	}
	lock_parts(first_group(table), locks, count, &rules);
	keys = keys_of_parts(first_group(table), locks, count);
	if (keys.count == 0)
		return;

	rows = palloc0(count * sizeof(WholeRow));
	for (const int *i = keys.homes; i < keys.homes + keys.count; i++)
	{
		rows[*i].values = palloc0(natts * sizeof(Datum));
		rows[*i].isnull = memset(palloc(natts * sizeof(bool)), true, natts * sizeof(bool));
		add_part(&rows[*i], first_group(table), locks[*i].row);
	}
	for (int group = 1; group < list_length(table->groups); group++)
		add_other_parts(rows, list_nth(table->groups, group), &keys, &rules);
	for (const int *i = keys.homes; i < keys.homes + keys.count; i++)
		finish_row(table, &rows[*i], &locks[*i], &rules);
}

static bool
same_matches(Matches a, Matches b)
{
	for (int i = 0; i < a.count && a.count == b.count; i++)
	{
		if (a.items[i].site != b.items[i].site ||
			!ItemPointerEquals(&a.items[i].tid, &b.items[i].tid))
			return false;
	}
	return a.count == b.count;
}

/* Parts that are the same before and after their rows were sought belong to those rows. */
Matches
probe_for_rows(const Probe *probe, const SiteSet *sites)
{
	GlobalTable *table = table_get(probed_key(probe)->relid);
	ColumnGroup *group = group_stored_in(table, searched_key(probe)->relid);
	Matches		parts = probe_collect(probe, probe_send(probe, sites));

	while (parts.count > 0 && probe->pin != NULL && group != NULL && group != first_group(table))
	{
		Matches		earlier = parts;
		Matches		rows = find_parts(first_group(table),
									  keys_of_parts(group, fetch_parts(group, &parts, NULL),
													parts.count));

		parts = probe_collect(probe, probe_send(probe, sites));
		if (!same_matches(earlier, parts))
			continue;
		if (rows.count != parts.count)
			raise_write_conflict(TM_Updated);
		for (int i = 0; i < rows.count; i++)
			rows.items[i].key = parts.items[rows.items[i].key].key;
		return rows;
	}
	return parts;
}

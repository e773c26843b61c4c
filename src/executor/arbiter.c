/*
 * arbiter.c
 *		Finding the stored rows that an upsert's rows conflict with.
 */
#include "postgres.h"

#include "catalog/partitions.h"
#include "executor/arbiter.h"
#include "executor/cover.h"
#include "executor/group_rows.h"
#include "executor/probe.h"
#include "utils/snapmgr.h"

typedef struct ConflictSearch
{
	Relation	rel;
	Probe		probe;
	KeyBatch	keys;			/* "homes" holds each one's row number */
	Conflict   *conflicts;		/* one for each key */
	bool	   *is_sought;		/* false for the repeats of a value, and once
								 * it is settled */
	const LockRules *rules;
} ConflictSearch;

static void
read_keys(ConflictSearch *search, List *rows)
{
	UniqueKey  *unique = search->probe.unique;
	TupleTableSlot *row = MakeSingleTupleTableSlot(RelationGetDescr(search->rel), &TTSOpsHeapTuple);
	ExprState  *predicate = ExecInitQual(unique->predicate, NULL);
	ExprContext *econtext = CreateStandaloneExprContext();
	RowConverter converter = make_converter(table_get(RelationGetRelid(search->rel)),
											table_get(unique->key.relid));
	bool		is_of_leaf = unique->key.relid != RelationGetRelid(search->rel);
	KeyReader	reader;
	ListCell   *cell;

	key_reader_init(&reader, &unique->key);
	key_batch_init(&search->keys, &unique->key);
	foreach(cell, rows)
	{
		if (is_of_leaf && ((HeapTuple) lfirst(cell))->t_tableOid != unique->key.relid)
			continue;
		econtext->ecxt_scantuple = convert_row(&converter, ExecStoreHeapTuple(lfirst(cell), row, false));
		if (ExecQualAndReset(predicate, econtext) &&
			(key_read(&reader, econtext->ecxt_scantuple) == 0 || unique->nulls_are_equal))
			key_batch_add(&search->keys, reader.values, reader.isnull, foreach_current_index(cell));
	}
	ExecDropSingleTupleTableSlot(row);
}

bool
key_is_taken(const Conflict *conflict)
{
	ListCell   *cell;

	foreach(cell, conflict->rivals)
	{
		if (((Conflict *) lfirst(cell))->is_written)
			return true;
	}
	return conflict->is_stored || conflict->is_written;
}

/* Of two keys that conflict, the later has the earlier for its rival. */
static void
note_rivals(ConflictSearch *search, int i, const int *others, int nothers)
{
	const KeyBatch *keys = &search->keys;

	for (const int *other = others; other < others + nothers; other++)
	{
		Conflict   *later = &search->conflicts[Max(i, *other)];

		if (keys_conflict(keys->key, key_values(keys, i), key_values(keys, *other)))
			later->rivals = lappend(later->rivals, &search->conflicts[Min(i, *other)]);
	}
}

/* Returns the conflict of each row. */
static Conflict **
group_equal_keys(ConflictSearch *search, int nrows)
{
	const KeyBatch *keys = &search->keys;
	Conflict  **of_rows = palloc0(nrows * sizeof(Conflict *));
	KeySorter	sorter;
	int			start = 0;		/* of the run of equal keys */

	search->conflicts = palloc0(keys->count * sizeof(Conflict));
	search->is_sought = palloc0(keys->count);
	key_sorter_init(&sorter, keys, keys->key);
	for (int position = 0; position < keys->count; position++)
	{
		int			i = sorter.order[position];
		int			leader = sorter.order[start];

		if (key_compare(&sorter.comparator, key_values(keys, i), key_isnull(keys, i),
						key_values(keys, leader), key_isnull(keys, leader)) != 0)
			start = position;
		if (is_exclusion_key(keys->key))
			note_rivals(search, i, sorter.order + start, position - start);
		leader = is_exclusion_key(keys->key) ? i : sorter.order[start];
		search->is_sought[leader] = true;
		of_rows[keys->homes[i]] = &search->conflicts[leader];
	}
	return of_rows;
}

/* Any copy shows that a row exists, but it is locked at its primary. */
static SiteSet
sites_with_key(const ConflictSearch *search, int i, bool is_here)
{
	KeyColumns *key = searched_key(&search->probe);
	GlobalTable *table = table_get(key->relid);
	Bitmapset  *homes = key_homes(table, key, key, key_values(&search->keys, i),
								  key_isnull(&search->keys, i));
	SiteSet		here = SITE_BIT(local_site());

	if (search->rules != NULL)
		return primaries_of(table, homes) & (is_here ? here : ~here);
	if (is_here)
		return bms_overlap(homes, table->local_homes) ? here : 0;
	return primaries_of(table, bms_difference(homes, table->local_homes));
}

static void
ask_sites(ConflictSearch *search, bool is_here)
{
	SiteSet    *sites = palloc0(search->keys.count * sizeof(SiteSet));
	Matches		matches;

	for (int i = 0; i < search->keys.count; i++)
	{
		if (search->is_sought[i] && !search->conflicts[i].is_stored)
			sites[i] = sites_with_key(search, i, is_here);
	}
	matches = probe_for_rows(&search->probe, sites);
	for (Match *match = matches.items; match < matches.items + matches.count; match++)
	{
		Conflict   *conflict = &search->conflicts[match->key];

		conflict->is_stored = true;
		conflict->home = match->home;
		conflict->lock.site = match->site;
		conflict->lock.leaf = match->leaf;
		conflict->lock.tid = match->tid;
	}
}

/* False if a row changed before it could be locked; its key is then sought again. */
static bool
lock_conflicts(ConflictSearch *search)
{
	RowLock    *locks = palloc(search->keys.count * sizeof(RowLock));
	bool		is_settled = true;
	int			count = 0;

	for (int i = 0; i < search->keys.count; i++)
	{
		search->is_sought[i] &= search->conflicts[i].is_stored;
		if (search->is_sought[i])
			locks[count++] = search->conflicts[i].lock;
	}
	if (count > 0)
		lock_rows(search->rel, locks, count, search->rules);
	for (int i = 0; i < search->keys.count; i++)
	{
		if (!search->is_sought[i])
			continue;
		search->conflicts[i].lock = *locks++;
		search->conflicts[i].is_stored = search->conflicts[i].lock.outcome == ROW_LOCKED;
		search->is_sought[i] = !search->conflicts[i].is_stored;
		is_settled &= search->conflicts[i].is_stored;
	}
	return is_settled;
}

Conflict  **
find_conflicts(Relation rel, UniqueKey *unique, List *rows, const Bitmapset *generated_columns,
			   const LockRules *rules)
{
	ConflictSearch search = {.rel = rel,.rules = rules};
	Conflict  **conflicts;

	search.probe.kind = PROBE_RIVALS;
	search.probe.unique = unique;
	search.probe.keys = &search.keys;
	search.probe.patience = WAIT_FOR_EVER;
	if (rules != NULL)
	{
		search.probe.flags = PROBE_PRIMARIES;
		search.probe.command_id = rules->command_id;
		search.probe.pin = statement_begin(CurrentMemoryContext, GetActiveSnapshot());
	}
	read_keys(&search, rows);
	conflicts = group_equal_keys(&search, list_length(rows));
	if (unique->key.relid == RelationGetRelid(rel) &&
		bms_overlap(unique->key.columns, generated_columns))
		return conflicts;
	do
	{
		ask_sites(&search, true);
		ask_sites(&search, false);
	} while (rules != NULL && !lock_conflicts(&search));
	return conflicts;
}

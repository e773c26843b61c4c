/*
 * displace.c
 *		Keys that a lagging row still holds.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/partitions.h"
#include "catalog/store.h"
#include "executor/apply.h"
#include "executor/capture.h"
#include "executor/displace.h"
#include "executor/liveness.h"
#include "executor/probe.h"
#include "executor/references.h"
#include "executor/violation.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

typedef enum Contest
{
	KEY_IS_FREE,
	KEY_IS_LOST,
	LOOK_AGAIN
} Contest;

/* One lock stands for a whole family, as a row's home depends on its ancestors. */
void
lock_copies(const GlobalTable *table, LOCKMODE mode)
{
	while (table->parent != NULL)
		table = table->parent;
	LockDatabaseObject(catalog_relid(CATALOG_INTAKE), partition_root(table->relid), 0, mode);
}

Displacer *
displacer_begin(GlobalTable *table, Relation rel, const Bitmapset *filled)
{
	Displacer  *displacer;
	ListCell   *cell;

	if (filled == NULL && table->lagging_homes == NULL)
		return NULL;
	displacer = palloc0(sizeof(Displacer));
	displacer->table = table;
	displacer->rel = rel;
	displacer->filled = filled;
	foreach(cell, table_keys(table)->indexed)
	{
		UniqueKey  *unique = lfirst(cell);

		if (unique->deferral.is_deferrable || (filled == NULL && unique->is_implied))
			continue;
		displacer->keys = lappend(displacer->keys, unique);
		displacer->indexes = lappend_oid(displacer->indexes, unique->key.index);
	}
	return displacer->keys ? displacer : NULL;
}

void
ask_for_row(GlobalTable *table, TupleTableSlot *row)
{
	Capture    *capture;

	if (!(table->modes & MODE_BIT(REPLICATE_ASYNC)))
		return;
	capture = capture_begin(table, WANTED_KEYS);
	capture_row(capture, row);
	capture_flush(capture);
	capture_note_request(table);
}

/* This command may have written it. */
static void
remove_row(Oid relid, TupleTableSlot *row)
{
	Relation	rel = table_open(relid, RowExclusiveLock);

	(void) GetCurrentCommandId(true);
	CommandCounterIncrement();
	delete_row(rel, &row->tts_tid, GetCurrentCommandId(true), false);
	table_close(rel, NoLock);
}

static void
evict_children(ForeignKey *key, TupleTableSlot *parent, bool spares_own)
{
	SiteSet		here = SITE_BIT(local_site());
	KeyBatch	keys;
	Probe		probe = {.kind = PROBE_CHILDREN,.flags = PROBE_ALL_ROWS | PROBE_LAGGING,
	.reference = key,.keys = &keys,.command_id = GetCurrentCommandId(false)};
	KeyReader	reader;
	Matches		matches;

	key_reader_init(&reader, key->referenced);
	if (key_read(&reader, parent) > 0)
		return;
	key_batch_init(&keys, &key->parent);
	key_batch_add(&keys, reader.values, reader.isnull, 0);
	matches = probe_collect(&probe, probe_send(&probe, &here));
	for (Match *match = matches.items; match < matches.items + matches.count; match++)
	{
		Relation	rel = table_open(OidIsValid(match->leaf) ? match->leaf : key->child.relid,
									 RowExclusiveLock);
		TupleTableSlot *child = table_slot_create(rel, NULL);

		if (table_tuple_fetch_row_version(rel, &match->tid, SnapshotSelf, child) &&
			!(spares_own && written_since(child, FirstCommandId)))
			evict_row(table_require(RelationGetRelid(rel)), child);
		ExecDropSingleTupleTableSlot(child);
		table_close(rel, NoLock);
	}
}

static bool
has_twin(ForeignKey *key, TupleTableSlot *row)
{
	GlobalTable *table = table_require(key->referenced->relid);
	KeySearch  *search = key_search_begin(key->referenced, key->referenced->operand_types, SnapshotSelf);
	bool		found = false;
	HomeFinder	finder;
	KeyReader	reader;

	home_finder_init(&finder, table, SnapshotSelf);
	key_reader_init(&reader, key->referenced);
	(void) key_read(&reader, row);
	key_search_start(search, reader.values, reader.isnull);
	while (!found && key_search_next(search))
		found = !written_since(search->row, FirstCommandId) &&
			row_is_in(&finder, search->row, table->local_homes);
	key_search_end(search);
	home_finder_end(&finder);
	return found;
}

/*
 * Rows that a writer has stored itself are waiting for its new parent.  If a current
 * row has had the same key, the children are that row's.
 */
static void
evict_family(GlobalTable *table, TupleTableSlot *row, bool spares_own)
{
	ListCell   *cell;

	check_stack_depth();
	foreach(cell, table_keys(table)->referenced_by)
	{
		if (children_follow(lfirst(cell)) && !has_twin(lfirst(cell), row))
			evict_children(lfirst(cell), row, spares_own);
	}
	ask_for_row(table, row);
	remove_row(table->relid, row);
}

void
evict_row(GlobalTable *table, TupleTableSlot *row)
{
	evict_family(table, row, false);
}

/* A row without a parent is the writer's own, unless copies are being filled. */
static Contest
contest_key(Displacer *displacer, HomeFinder *finder, TupleTableSlot *rival, bool *has_lock)
{
	GlobalTable *table = displacer->table;
	int			home = known_home_of_row(finder, rival);

	if (displacer->filled != NULL && (home == NO_HOME || bms_is_member(home, displacer->filled)))
		remove_row(table->relid, rival);
	else if (home == NO_HOME || !bms_is_member(home, table->lagging_homes))
		return KEY_IS_LOST;
	else if (*has_lock)
		evict_family(table, rival, displacer->filled == NULL);
	else
	{
		lock_copies(table, ShareLock);
		*has_lock = true;
		return LOOK_AGAIN;
	}
	return KEY_IS_FREE;
}

static void
raise_violation(UniqueKey *unique, const KeyReader *reader, TupleTableSlot *rival)
{
	KeyReader	other;
	KeyBatch	keys;

	key_reader_init(&other, &unique->key);
	(void) key_read(&other, rival);
	if (is_exclusion_key(&unique->key))
		raise_conflicting_key(&unique->key, reader->values, other.values);
	key_batch_init(&keys, &unique->key);
	key_batch_add(&keys, reader->values, reader->isnull, 0);
	raise_duplicate_key(unique, &keys, 0);
}

static Contest
meet_rivals(Displacer *displacer, UniqueKey *unique, const KeyReader *reader, TupleTableSlot *row,
			bool *has_lock)
{
	Contest		contest = KEY_IS_FREE;
	Liveness	liveness;
	HomeFinder	finder;
	KeySearch  *search;

	liveness_begin(&liveness, displacer->rel);
	home_finder_init(&finder, displacer->table, SnapshotSelf);
	search = key_search_begin(&unique->key, unique->key.operand_types, &liveness.every_version);
	key_search_start(search, reader->values, reader->isnull);
	while (contest == KEY_IS_FREE && key_search_next(search))
	{
		RowState	state = ItemPointerEquals(&search->row->tts_tid, &row->tts_tid) ? ROW_DEAD :
			row_state(&liveness, search->row);

		if (state == ROW_ARRIVING || state == ROW_LEAVING)
			wait_for_rival(&liveness);
		if (state != ROW_DEAD)
			contest = state == ROW_LIVE ? contest_key(displacer, &finder, search->row, has_lock) : LOOK_AGAIN;
	}
	if (contest == KEY_IS_LOST && !bms_overlap(displacer->filled, displacer->table->lagging_homes))
		raise_violation(unique, reader, search->row);
	key_search_end(search);
	home_finder_end(&finder);
	liveness_end(&liveness);
	return contest;
}

static bool
index_has_row(const UniqueKey *unique, TupleTableSlot *row, EState *estate)
{
	GetPerTupleExprContext(estate)->ecxt_scantuple = row;
	return ExecQual(ExecPrepareQual(unique->predicate, estate), GetPerTupleExprContext(estate));
}

void
displace_rivals(Displacer *displacer, TupleTableSlot *row)
{
	EState	   *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	bool		has_lock = displacer->filled != NULL;
	Contest		contest = KEY_IS_FREE;
	ListCell   *cell;

	foreach(cell, displacer->keys)
	{
		UniqueKey  *unique = lfirst(cell);
		KeyReader	reader;

		key_reader_init(&reader, &unique->key);
		if (contest == KEY_IS_LOST || !index_has_row(unique, row, estate) ||
			(key_read(&reader, row) > 0 && !unique->nulls_are_equal))
			continue;
		do
			CHECK_FOR_INTERRUPTS();
		while ((contest = meet_rivals(displacer, unique, &reader, row, &has_lock)) == LOOK_AGAIN);
	}
	if (contest == KEY_IS_LOST)
		evict_row(displacer->table, row);
	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

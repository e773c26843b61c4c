/*
 * movement_site.c
 *		One site's part in a layout change.
 *
 * It deletes the rows that no longer belong here.  Of those that another site
 * now needs, it sends the ones that it was the primary of.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/partition.h"
#include "catalog/placement.h"
#include "catalog/statistics.h"
#include "commands/movement.h"
#include "compat.h"
#include "executor/apply.h"
#include "executor/executor.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/serve.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#define REPLY_SIZE (1024 * 1024)

typedef struct Sorting
{
	Relation	rel;
	CommandId	command_id;
	MoveScope	scope;
	GlobalTable *old;			/* NULL if the table was not global here */
	GlobalTable *new;
	HomeFinder	old_homes;
	HomeFinder	new_homes;
	RowCodec   *codec;
	bool		has_deleted;
} Sorting;

/* GlobalTables; set anew by each layout change, and not used outside one. */
static List *old_tables = NIL;

void
remember_old_layouts(List *relids)
{
	ListCell   *cell;

	old_tables = NIL;
	foreach(cell, with_groups(relids))
	{
		GlobalTable *table = table_get(lfirst_oid(cell));
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		if (table != NULL)
			old_tables = lappend(old_tables, table);
		MemoryContextSwitchTo(caller);
	}
}

GlobalTable *
old_table(Oid relid)
{
	ListCell   *cell;

	foreach(cell, old_tables)
	{
		if (((GlobalTable *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	}
	return NULL;
}

int
new_home_of(HomeFinder *finder, Relation rel, TupleTableSlot *row)
{
	int			home = home_of_row(finder, row);

	if (home != NO_HOME)
		return home;
	if (finder->table->parent == NULL)
		raise_no_fragment(rel, row);
	return finder->table->follows_parent ? UNKNOWN_HOME : 0;
}

static void
sort_out_row(Sorting *sorting, TupleTableSlot *row, StringInfo moved)
{
	int			here = local_site();
	Home		old = {.first = here,.holders = SITE_BIT(here)};
	int			home = new_home_of(&sorting->new_homes, sorting->rel, row);
	SiteSet		sites = home == UNKNOWN_HOME ? 0 : sorting->new->homes[home].holders;
	bool		starts_afresh = table_is_split(sorting->new) ||
		(sorting->scope == SEND_COPIED_ROWS && pg_popcount64(sites) != 1);

	if (sorting->old != NULL)
		old = sorting->old->homes[home_of_stored_row(&sorting->old_homes, row)];

	if (old.first == here && (starts_afresh || sites == 0 || (sites & ~old.holders) != 0))
	{
		pq_sendint16(moved, home);
		pq_sendint64(moved, old.holders);
		codec_put_row(sorting->codec, moved, row);
	}
	if (starts_afresh || !SITE_IN(here, sites))
	{
		if (!sorting->has_deleted)
			require_publishable(sorting->rel, CMD_DELETE);
		delete_row(sorting->rel, &row->tts_tid, sorting->command_id, true);
		sorting->has_deleted = true;
	}
}

/* Leaves in "from" the address to go on from; an invalid one at the end. */
static void
sort_out_rows(Sorting *sorting, ItemPointer from, Snapshot snapshot, StringInfo moved)
{
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row",
													  ALLOCSET_DEFAULT_SIZES);
	TupleTableSlot *row = table_slot_create(sorting->rel, NULL);
	ItemPointerData high;
	TableScanDesc scan;

	ItemPointerSet(&high, MaxBlockNumber, MaxOffsetNumber);
	scan = table_beginscan_tidrange(sorting->rel, snapshot, from, &high);
	ItemPointerSetInvalid(from);
	while (!ItemPointerIsValid(from) && table_scan_getnextslot_tidrange(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		if (moved->len >= REPLY_SIZE)
			*from = row->tts_tid;
		else
			sort_out_row(sorting, row, moved);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
}

/* One that keeps its layout is being given a partition, and has never had these rows. */
void
erase_inherited_statistics(Oid relid)
{
	while (get_rel_relispartition(relid))
	{
		relid = get_partition_parent(relid, true);
		if (TransactionIdIsCurrentTransactionId(table_require(relid)->layout_xmin))
			statistics_erase(relid);
	}
}

/* Returns whether the table had any. */
static bool
erase_statistics(Relation rel)
{
	bool		had_any = false;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
		had_any |= SearchSysCacheExists3(STATRELATTINH, ObjectIdGetDatum(RelationGetRelid(rel)), Int16GetDatum(attnum),
										 BoolGetDatum(false));
	statistics_erase(RelationGetRelid(rel));
	erase_inherited_statistics(RelationGetRelid(rel));
	return had_any;
}

/* The statement's snapshot shows all tables as they were before any move. */
static void
handle_find_moves(Call *call)
{
	Sorting		sorting = {.command_id = call->command_id};
	Oid			relid = get_relation(call, ExclusiveLock);
	StringInfo	moved = makeStringInfo();
	ItemPointerData from;

	get_tid(call->body, &from);
	require_well_formed(ItemPointerIsValid(&from), "address");
	sorting.scope = (MoveScope) get_number(call->body, 1, SEND_COPIED_ROWS + 1);
	sorting.rel = table_open(relid, NoLock);
	sorting.old = old_table(relid);
	sorting.new = table_require(relid);
	sorting.codec = codec_create(RelationGetDescr(sorting.rel), false);
	home_finder_init(&sorting.old_homes, sorting.old, call_snapshot(call));
	home_finder_init(&sorting.new_homes, sorting.new, SnapshotSelf);

	sort_out_rows(&sorting, &from, call_snapshot(call), moved);
	put_tid(call->reply, &from);
	pq_sendbyte(call->reply, sorting.has_deleted && erase_statistics(sorting.rel));
	appendBinaryStringInfo(call->reply, moved->data, moved->len);

	home_finder_end(&sorting.old_homes);
	home_finder_end(&sorting.new_homes);
	table_close(sorting.rel, NoLock);
}

void
movement_init(void)
{
	serve_register(REQUEST_FIND_MOVES, handle_find_moves);
}

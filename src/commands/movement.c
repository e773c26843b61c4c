/*
 * movement.c
 *		Bringing stored rows in line with new layouts.
 *
 * Each site in turn hands over the rows that others now need, and this one passes
 * them on, a batch at a time.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "commands/dry_run.h"
#include "commands/move_progress.h"
#include "commands/movement.h"
#include "executor/apply.h"
#include "executor/group_writer.h"
#include "executor/references.h"
#include "executor/spi.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/fault.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

#define BATCH_BYTES ((Size) 1024 * 1024)
#define FETCHED_ROWS 32

typedef struct Mover
{
	Relation	rel;
	GlobalTable *table;
	Statement  *statement;
	ChangeEncoder encoder;
	RowCodec   *codec;
	TupleTableSlot *row;

	MemoryContext batch_context;
	Request    *requests[MAX_SITES];
	List	   *groups;			/* writers that take their place, if it is
								 * split */
	Size		nbytes;
	SiteSet		unanalyzed;		/* whose statistics had rows that have left */

	/* When equal rows from several sites are to count once. */
	Tuplesortstate *sort;
	TupleTableSlot *sort_slot;
} Mover;

/* A row as a site handed it over. */
typedef struct MovedRow
{
	int			home;
	SiteSet		old_sites;
	StringInfoData image;
} MovedRow;

typedef enum SortColumn
{
	SORT_IMAGE,
	SORT_SITE,
	SORT_HOME,
	SORT_COLUMNS
} SortColumn;

static void
store_row(Mover *mover, StringInfoData image, SiteSet sites)
{
	MemoryContext caller = MemoryContextSwitchTo(mover->batch_context);
	RowChange	insert = {.new = mover->row,.new_home = NO_HOME};

	codec_get_row(mover->codec, &image, mover->row);
	(void) group_writers_write(mover->groups, &insert, NULL);
	foreach_site(site, mover->groups == NIL ? sites : 0)
	{
		if (mover->requests[site] == NULL)
			mover->requests[site] = apply_request(&mover->encoder, site);
		put_change(&mover->encoder, mover->requests[site], APPLY_INSERT, NULL, NULL, mover->row);
	}
	report_rows(mover->table->relid, mover->groups == NIL ? sites : SITE_BIT(mover->table->homes[0].first), 1, image.len);
	mover->nbytes += image.len + 1;
	MemoryContextSwitchTo(caller);
}

static void
send_stored_rows(Mover *mover)
{
	MemoryContext caller = MemoryContextSwitchTo(mover->batch_context);
	List	   *requests = NIL;

	foreach_site(site, mover->table->holders)
	{
		if (mover->requests[site] != NULL)
			requests = lappend(requests, mover->requests[site]);
		mover->requests[site] = NULL;
	}
	requests_run(requests);
	group_writers_sync(mover->groups);
	report_batch();
	mover->nbytes = 0;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(mover->batch_context);
}

static void
sort_row(Mover *mover, const MovedRow *row, int site)
{
	TupleTableSlot *slot = ExecClearTuple(mover->sort_slot);

	slot->tts_values[SORT_IMAGE] = PointerGetDatum(cstring_to_text_with_len(row->image.data, row->image.len));
	slot->tts_values[SORT_SITE] = Int32GetDatum(site);
	slot->tts_values[SORT_HOME] = Int32GetDatum(row->home);
	memset(slot->tts_isnull, false, SORT_COLUMNS * sizeof(bool));
	tuplesort_puttupleslot(mover->sort, ExecStoreVirtualTuple(slot));
}

/* Images hold OIDs of their site's types, so those to compare are made here. */
static void
place_row(Mover *mover, MovedRow *row, int site)
{
	SiteSet		sites = mover->table->homes[row->home].holders;

	if (mover->sort == NULL || pg_popcount64(sites) == 1)
	{
		store_row(mover, row->image, sites & ~row->old_sites);
		return;
	}
	codec_get_row(mover->codec, &row->image, mover->row);
	initStringInfo(&row->image);
	codec_put_row(mover->codec, &row->image, mover->row);
	sort_row(mover, row, site);
}

/* A row with no parent has been deleted at all its sites, and goes to home 0. */
static void
place_by_parents(Mover *mover, List *rows, const KeyBatch *keys, int site)
{
	for (int start = 0; start < keys->count; start += KEYS_PER_REQUEST)
	{
		KeyBatch	slice = key_batch_slice(keys, start);
		int		   *homes = lock_parents(table_parent_key(mover->table), &slice, LATEST_PARENTS,
										 mover->encoder.command_id);

		for (int i = 0; i < slice.count; i++)
		{
			MovedRow   *row = list_nth(rows, start + i);

			row->home = Max(homes[i], 0);
			if (homes[i] == NO_HOME)
				row->old_sites = 0;
			place_row(mover, row, site);
		}
	}
}

static void
place_reply(Mover *mover, StringInfo reply, int site)
{
	List	   *unplaced = NIL;
	KeyReader	reader;
	KeyBatch	keys = {0};

	if (mover->table->follows_parent)
	{
		key_reader_init(&reader, &table_parent_key(mover->table)->child);
		key_batch_init(&keys, &table_parent_key(mover->table)->child);
	}
	while (buffer_has_more(reply))
	{
		MovedRow   *row = palloc(sizeof(MovedRow));
		int			start;

		row->home = get_number(reply, sizeof(int16), UNKNOWN_HOME + 1);
		row->old_sites = pq_getmsgint64(reply);
		start = reply->cursor;
		codec_get_row(mover->codec, reply, mover->row);
		row->image = reading_buffer(reply->data + start, reply->cursor - start);

		if (row->home < mover->table->nhomes)
			place_row(mover, row, site);
		else if (keys.key != NULL)
		{
			(void) key_read(&reader, mover->row);
			key_batch_add(&keys, reader.values, reader.isnull, 0);
			unplaced = lappend(unplaced, row);
		}
		else
			elog(ERROR, "moved row has no valid home");
	}
	place_by_parents(mover, unplaced, &keys, site);
	send_stored_rows(mover);
}

static void
move_from_site(Mover *mover, int site)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb moved rows",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	ItemPointerData from;

	for (ItemPointerSet(&from, 0, FirstOffsetNumber); ItemPointerIsValid(&from); MemoryContextReset(context))
	{
		Request    *request = request_new(site, REQUEST_FIND_MOVES, INVOLVE_WRITE);

		request->statement = mover->statement;
		request->command_id = mover->encoder.command_id;
		put_relation(request, mover->table->relid);
		put_tid(&request->body, &from);
		pq_sendbyte(&request->body, mover->sort ? SEND_COPIED_ROWS : SEND_MOVED_ROWS);
		request_send(request);
		get_tid(request_reply(request), &from);
		if (pq_getmsgbyte(request_reply(request)))
			mover->unanalyzed |= SITE_BIT(site);
		place_reply(mover, request_reply(request), site);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* As a site would hand it over, had no site held it. */
static void
put_fetched_row(Mover *mover, HomeFinder *finder, HeapTuple fetched, StringInfo out)
{
	TupleTableSlot *row = ExecClearTuple(mover->row);

	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
		row->tts_values[i] =
			SPI_getbinval(fetched, SPI_tuptable->tupdesc, i + 1, &row->tts_isnull[i]);
	ExecStoreVirtualTuple(row);
	pq_sendint16(out, new_home_of(finder, mover->rel, row));
	pq_sendint64(out, 0);
	codec_put_row(mover->codec, out, row);
}

/* False if no row was left. */
static bool
fetch_batch(Mover *mover, HomeFinder *finder, Portal rows, StringInfo batch)
{
	MemoryContext caller = CurrentMemoryContext;

	do
	{
		SPI_cursor_fetch(rows, true, FETCHED_ROWS);
		MemoryContextSwitchTo(caller);
		for (uint64 i = 0; i < SPI_processed; i++)
			put_fetched_row(mover, finder, SPI_tuptable->vals[i], batch);
		SPI_freetuptable(SPI_tuptable);
	} while (SPI_processed > 0 && batch->len < BATCH_BYTES);
	return batch->len > 0;
}

static void
move_from_groups(Mover *mover, Portal rows)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb moved rows",
												  ALLOCSET_DEFAULT_SIZES);
	HomeFinder	finder;
	StringInfo	batch;

	home_finder_init(&finder, mover->table, SnapshotSelf);
	SPI_connect();
	MemoryContextSwitchTo(context);
	for (; fetch_batch(mover, &finder, rows, batch = makeStringInfo()); MemoryContextReset(context))
		place_reply(mover, batch, local_site());
	SPI_cursor_close(rows);
	SPI_finish();
	home_finder_end(&finder);
}

static void
begin_sort(Mover *mover)
{
	TupleDesc	desc = CreateTemplateTupleDesc(SORT_COLUMNS);
	AttrNumber	keys[] = {SORT_IMAGE + 1, SORT_SITE + 1};
	Oid			operators[] = {lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr, Int4LessOperator};
	Oid			collations[] = {InvalidOid, InvalidOid};
	bool		nulls_first[] = {false, false};

	for (int column = 0; column < SORT_COLUMNS; column++)
		TupleDescInitEntry(desc, (AttrNumber) (column + 1), NULL,
						   column == SORT_IMAGE ? BYTEAOID : INT4OID, -1, 0);
	mover->sort_slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	mover->sort = tuplesort_begin_heap(desc, lengthof(keys), keys, operators, collations, nulls_first,
									   maintenance_work_mem, NULL, TUPLESORT_NONE);
}

/* Of equal rows, as many are kept as the site with most of them had. */
static void
store_sorted_rows(Mover *mover)
{
	TupleTableSlot *slot = mover->sort_slot;
	StringInfoData last;
	int			last_site = NO_SITE;
	int64		seen = 0;
	int64		kept = 0;

	initStringInfo(&last);
	tuplesort_performsort(mover->sort);
	while (tuplesort_gettupleslot(mover->sort, true, false, slot, NULL))
	{
		bytea	   *image;

		slot_getallattrs(slot);
		image = DatumGetByteaPP(slot->tts_values[SORT_IMAGE]);
		if (last.len != VARSIZE_ANY_EXHDR(image) ||
			memcmp(last.data, VARDATA_ANY(image), last.len) != 0)
		{
			resetStringInfo(&last);
			appendBinaryStringInfo(&last, VARDATA_ANY(image), VARSIZE_ANY_EXHDR(image));
			seen = kept = 0;
		}
		seen = last_site == DatumGetInt32(slot->tts_values[SORT_SITE]) ? seen + 1 : 1;
		last_site = DatumGetInt32(slot->tts_values[SORT_SITE]);
		if (seen <= kept)
			continue;

		kept++;
		store_row(mover, last, mover->table->homes[DatumGetInt32(slot->tts_values[SORT_HOME])].holders);
		if (mover->nbytes >= BATCH_BYTES)
			send_stored_rows(mover);
	}
	send_stored_rows(mover);
	tuplesort_end(mover->sort);
	ExecDropSingleTupleTableSlot(slot);
}

/*
 * Nobody has said that a table which is merely tied is one table at all its
 * sites.  Only if it is referenced must its equal rows be the same row.
 */
bool
counts_equal_rows_once(const LayoutChange *change)
{
	GlobalTable *table = table_require(change->relid);

	return merges_rows(change) &&
		(change->layout.method != LAYOUT_TIED ||
		 (table_keys(table)->referenced_by != NIL && table_keys(table)->identity != NULL));
}

/* Returns the sites that are to analyze it again. */
static SiteSet
move_table(const LayoutChange *change, Statement *statement)
{
	Relation	rel = table_open(change->relid, NoLock);
	Mover		mover = {.rel = rel,.table = table_require(change->relid),.statement = statement};
	SiteSet		holders = change->was_global ? federation_require()->sites : change->adopters;
	SavedRole	role = role_assume(rel->rd_rel->relowner);
	int			nest_level = NewGUCNestLevel();

	report_phase(PHASE_MOVING, change->relid);
	change_encoder_init(&mover.encoder, rel, NULL, GetCurrentCommandId(true));
	mover.codec = codec_create(RelationGetDescr(rel), false);
	mover.row = MakeSingleTupleTableSlot(RelationGetDescr(rel), &TTSOpsVirtual);
	mover.batch_context = AllocSetContextCreate(CurrentMemoryContext, "ddb batch",
												ALLOCSET_DEFAULT_SIZES);
	if (counts_equal_rows_once(change))
		begin_sort(&mover);
	mover.groups = group_writers_begin(write_set_create(mover.encoder.command_id), rel,
									   mover.encoder.command_id);

	if (change->old_rows != NULL)
		move_from_groups(&mover, change->old_rows);
	foreach_site(site, holders)
		move_from_site(&mover, site);
	if (mover.sort != NULL)
		store_sorted_rows(&mover);

	group_writers_end(mover.groups);
	ExecDropSingleTupleTableSlot(mover.row);
	AtEOXact_GUC(false, nest_level);
	role_restore(role);
	table_close(rel, NoLock);
	return mover.unanalyzed;
}

static void
move_tables(List *changes, Statement *statement)
{
	ListCell   *cell;

	foreach(cell, changes)
	{
		LayoutChange *change = lfirst(cell);

		if (!table_require(change->relid)->is_partitioned)
			change->unanalyzed = move_table(change, statement);
		fault_point("table_moved");
	}
}

/* A rollback would not undo the sizes that ANALYZE notes. */
static void
analyze_again(List *changes)
{
	ListCell   *cell;

	foreach(cell, dry_run_is_on() ? NIL : changes)
	{
		LayoutChange *change = lfirst(cell);

		site_sql_all(change->unanalyzed, AS_SUPERUSER, SQL_WRITES,
					 psprintf("ANALYZE %s", qualified_relation_name(change->relid)));
	}
}

void
move_rows(List *changes)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb move",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Snapshot	before;
	Statement  *statement;

	CommandCounterIncrement();
	before = RegisterSnapshot(GetLatestSnapshot());
	statement = statement_begin(context, before);
	is_placing_rows = true;
	PG_TRY();
	{
		move_tables(changes, statement);
	}
	PG_FINALLY();
	{
		is_placing_rows = false;
	}
	PG_END_TRY();
	UnregisterSnapshot(before);
	CommandCounterIncrement();
	analyze_again(changes);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/*
 * shadow_twins.c
 *		Storing once the equal rows that a shadow gets from several sources.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/search.h"
#include "catalog/session.h"
#include "commands/duplicates.h"
#include "commands/shadow_twins.h"
#include "miscadmin.h"
#include "remote/codec.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

struct Twins
{
	const KeyColumns *original_key;
	KeyColumns	key;			/* the same, in the shadow */
	File		sharers;		/* a byte for each address: how many sources
								 * have its row, less one */
	Bitmapset  *rival_blocks;
};

struct TwinSearch
{
	Twins	   *twins;
	KeyReader	key;
	KeySearch  *rows;
	RowCodec   *codec;
	StringInfoData images[2];
	MemoryContext scratch;
};

Twins *
twins_create(Shadow *shadow, const KeyColumns *key)
{
	Twins	   *twins = palloc0(sizeof(Twins));

	twins->original_key = key;
	twins->key = *key;
	twins->key.relid = shadow->relid;
	twins->key.index = shadow_build_index(shadow, key->index);
	twins->sharers = OpenTemporaryFile(false);
	return twins;
}

void
twins_close(Twins *twins)
{
	FileClose(twins->sharers);
}

TwinSearch *
twin_search_begin(Twins *twins)
{
	TwinSearch *search = palloc(sizeof(TwinSearch));

	search->twins = twins;
	key_reader_init(&search->key, &twins->key);
	search->rows = key_search_begin(&twins->key, twins->key.operand_types, SnapshotSelf);
	search->codec = codec_create(RelationGetDescr(search->rows->rel), false);
	initStringInfo(&search->images[0]);
	initStringInfo(&search->images[1]);
	search->scratch = AllocSetContextCreate(CurrentMemoryContext, "ddb twins", ALLOCSET_DEFAULT_SIZES);
	return search;
}

void
twin_search_end(TwinSearch *search)
{
	key_search_end(search->rows);
	MemoryContextDelete(search->scratch);
}

static void
seek_key_of(TwinSearch *search, TupleTableSlot *row)
{
	(void) key_read(&search->key, row);
	key_search_start(search->rows, search->key.values, search->key.isnull);
}

/* As they would be sent, which is also how a locked change compares them. */
static bool
are_equal(TwinSearch *search, TupleTableSlot *a, TupleTableSlot *b)
{
	MemoryContext caller = MemoryContextSwitchTo(search->scratch);
	StringInfo	first = &search->images[0];
	StringInfo	second = &search->images[1];

	resetStringInfo(first);
	resetStringInfo(second);
	codec_put_row(search->codec, first, a);
	codec_put_row(search->codec, second, b);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(search->scratch);
	return first->len == second->len && memcmp(first->data, second->data, first->len) == 0;
}

/* False if that would leave fewer than none.  What has never been written reads as 0. */
static bool
add_sharers(Twins *twins, ItemPointer address, int change)
{
	off_t		position = address_number(address);
	uint8		count = 0;

	if (FileRead(twins->sharers, (char *) &count, 1, position, WAIT_EVENT_BUFFILE_READ) < 0)
		ereport(ERROR,
				errcode_for_file_access(),
				errmsg("could not read file \"%s\": %m", FilePathName(twins->sharers)));
	if (count + change < 0)
		return false;
	count += change;
	if (FileWrite(twins->sharers, (char *) &count, 1, position, WAIT_EVENT_BUFFILE_WRITE) != 1)
		ereport(ERROR,
				errcode_for_file_access(),
				errmsg("could not write to file \"%s\": %m", FilePathName(twins->sharers)));
	return true;
}

bool
twins_share(TwinSearch *search, TupleTableSlot *row, ItemPointer address, bool *has_rival)
{
	/* An index scan allocates what it keeps as it goes. */
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(search));
	bool		is_found;

	*has_rival = false;
	seek_key_of(search, row);
	while ((is_found = key_search_next(search->rows)) && !are_equal(search, row, search->rows->row))
		*has_rival = true;
	MemoryContextSwitchTo(caller);
	if (!is_found)
		return false;
	*address = search->rows->row->tts_tid;
	return add_sharers(search->twins, address, 1);
}

bool
twins_release(Twins *twins, ItemPointer address)
{
	return add_sharers(twins, address, -1);
}

void
twins_note_rival(Twins *twins, ItemPointer address)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(twins));

	twins->rival_blocks = bms_add_member(twins->rival_blocks, (int) ItemPointerGetBlockNumber(address));
	MemoryContextSwitchTo(caller);
}

/* Leaves the first one in "row", and its key in the search. */
static bool
find_rival_in(TwinSearch *search, BlockNumber block, TupleTableSlot *row)
{
	bool		is_found = false;
	ItemPointerData low;
	ItemPointerData high;
	TableScanDesc scan;

	ItemPointerSet(&low, block, FirstOffsetNumber);
	ItemPointerSet(&high, block, MaxOffsetNumber);
	scan = table_beginscan_tidrange(search->rows->rel, GetActiveSnapshot(), &low, &high);
	while (!is_found && table_scan_getnextslot_tidrange(scan, ForwardScanDirection, row))
	{
		seek_key_of(search, row);
		while (!is_found && key_search_next(search->rows))
			is_found = !ItemPointerEquals(&search->rows->row->tts_tid, &row->tts_tid);
	}
	table_endscan(scan);
	return is_found;
}

/* The owner's rights decide whether the key is shown. */
static void
raise_rivalry(const TwinSearch *search)
{
	const KeyColumns *key = search->twins->original_key;

	(void) role_assume(relation_owner(key->relid));
	raise_duplicate(table_open(key->relid, NoLock), index_open(key->index, AccessShareLock), ADOPTING_KEYS,
					describe_key(key, search->key.values, search->key.isnull));
}

void
twins_review_rivals(Twins *twins, bool is_last)
{
	TwinSearch *search = twin_search_begin(twins);
	TupleTableSlot *row = table_slot_create(search->rows->rel, NULL);

	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	for (int block = -1; (block = bms_next_member(twins->rival_blocks, block)) >= 0;)
	{
		CHECK_FOR_INTERRUPTS();
		if (!find_rival_in(search, (BlockNumber) block, row))
			twins->rival_blocks = bms_del_member(twins->rival_blocks, block);
		else if (is_last)
			raise_rivalry(search);
	}
	PopActiveSnapshot();
	ExecDropSingleTupleTableSlot(row);
	twin_search_end(search);
}

/*
 * replica_rows.c
 *		Finding a replica's copy of a row that is locked at its primary.
 *
 * The row's last writer has committed at the primary, but may still be prepared
 * here.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/search.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/liveness.h"
#include "executor/replica_rows.h"
#include "executor/row_lock.h"
#include "miscadmin.h"
#include "remote/codec.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

typedef struct Image
{
	char	   *bytes;
	int			length;
} Image;

typedef struct ImageEntry
{
	Image		image;
	List	   *wanted;			/* equal rows that are yet to be found */
} ImageEntry;

typedef struct RowHunt
{
	Liveness	liveness;
	CommandId	command;
	RowCodec   *codec;
	HTAB	   *images;
	int			missing;
	TransactionId rival;		/* whose end may uncover a missing row */
	bool		saw_change;
	bool		seeks_cause;	/* of rows that are missing */
} RowHunt;

/* The version's successor if a later command of this transaction, such as a trigger's, ended it; or NULL. */
static const ItemPointerData *
ended_since(TupleTableSlot *row, CommandId command)
{
	HeapTupleHeader header = ExecFetchSlotHeapTuple(row, false, NULL)->t_data;

	return !HeapTupleHeaderIsOnlyLocked(header) &&
		TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetUpdateXid(header)) &&
		HeapTupleHeaderGetCmax(header) > command ? &header->t_ctid : NULL;
}

/* If that explains a missing row, the primary raises the same error. */
static void
require_unchanged(Relation rel, const ItemPointerData *successor)
{
	if (successor == NULL)
		return;
	refuse_if_moved_with_parent(rel, *successor);
	raise_write_conflict(TM_SelfModified);
}

static void
raise_missing_copy(Relation rel)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("a row of table \"%s\" is missing from its replica", RelationGetRelationName(rel)),
			errhint("Use ddb.verify() to compare the copies."));
}

/* False if the search must start again. */
static bool
search_by_key(KeySearch *search, Liveness *liveness, WantedRow *wanted, CommandId command)
{
	key_search_start(search, wanted->values, wanted->isnull);
	while (key_search_next(search))
	{
		RowState	state = row_state(liveness, search->row);

		if (state == ROW_LIVE && !written_since(search->row, command))
		{
			wanted->tid = search->row->tts_tid;
			return true;
		}
		if (state == ROW_ARRIVING || state == ROW_LEAVING)
			wait_for_rival(liveness);
		if (state != ROW_DEAD && state != ROW_LIVE)
			return false;
	}
	key_search_start(search, wanted->values, wanted->isnull);
	while (key_search_next(search))
		require_unchanged(liveness->rel, ended_since(search->row, command));
	raise_missing_copy(liveness->rel);
	return true;
}

static void
find_by_key(Relation rel, const KeyColumns *key, List *wanted, CommandId command)
{
	Liveness	liveness;
	KeySearch  *search;
	ListCell   *cell;

	liveness_begin(&liveness, rel);
	search = key_search_begin(key, key->operand_types, &liveness.every_version);
	foreach(cell, wanted)
	{
		CHECK_FOR_INTERRUPTS();
		while (!search_by_key(search, &liveness, lfirst(cell), command))
			liveness_restart(&liveness);
	}
	key_search_end(search);
	liveness_end(&liveness);
}

static uint32
hash_image(const void *key, Size size)
{
	const Image *image = key;

	return hash_bytes((unsigned char *) image->bytes, image->length);
}

static int
compare_images(const void *a, const void *b, Size size)
{
	const Image *first = a;
	const Image *second = b;

	return first->length != second->length || memcmp(first->bytes, second->bytes, first->length) != 0;
}

/* Values that are the same have the same portable form, however they are stored. */
static Image
image_of(RowHunt *hunt, const Datum *values, const bool *isnull)
{
	StringInfoData bytes;
	Image		image;

	initStringInfo(&bytes);
	codec_put(hunt->codec, &bytes, values, isnull);
	image.bytes = memcpy(palloc(bytes.len), bytes.data, bytes.len);
	image.length = bytes.len;
	pfree(bytes.data);
	return image;
}

static void
begin_round(RowHunt *hunt, List *wanted)
{
	HASHCTL		control = {.keysize = sizeof(Image),.entrysize = sizeof(ImageEntry),
	.hash = hash_image,.match = compare_images,.hcxt = CurrentMemoryContext};
	ListCell   *cell;

	hunt->images = hash_create("ddb wanted rows", list_length(wanted), &control,
							   HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	hunt->missing = list_length(wanted);
	hunt->rival = InvalidTransactionId;
	hunt->saw_change = false;
	foreach(cell, wanted)
	{
		WantedRow  *row = lfirst(cell);
		Image		image = image_of(hunt, row->values, row->isnull);
		bool		found;
		ImageEntry *entry = hash_search(hunt->images, &image, HASH_ENTER, &found);

		entry->wanted = lappend(found ? entry->wanted : NIL, row);
	}
}

/*
 * Any of several equal rows will do, so it is locked at once: a writer of its
 * twin at the primary must pick another here.
 */
static bool
claim_row(RowHunt *hunt, TupleTableSlot *row, TupleTableSlot *locked)
{
	ItemPointerData tid = row->tts_tid;
	TM_FailureData failure;

	return table_tuple_lock(hunt->liveness.rel, &tid, SnapshotSelf, locked, hunt->command,
							LockTupleNoKeyExclusive, LockWaitSkip, 0, &failure) == TM_Ok;
}

static void
consider_row(RowHunt *hunt, TupleTableSlot *row, TupleTableSlot *locked)
{
	RowState	state = row_state(&hunt->liveness, row);
	const ItemPointerData *successor = hunt->seeks_cause ? ended_since(row, hunt->command) : NULL;
	ImageEntry *entry;
	Image		image;

	if ((state == ROW_DEAD && successor == NULL) || (state == ROW_LIVE && written_since(row, hunt->command)))
		return;
	slot_getallattrs(row);
	image = image_of(hunt, row->tts_values, row->tts_isnull);
	entry = hash_search(hunt->images, &image, HASH_FIND, NULL);
	pfree(image.bytes);

	hunt->saw_change |= state == ROW_CHANGED;
	if (entry == NULL || entry->wanted == NIL || state == ROW_CHANGED)
		return;
	require_unchanged(hunt->liveness.rel, successor);
	if (state != ROW_LIVE)
		hunt->rival = hunt->liveness.rival;
	else if (!claim_row(hunt, row, locked))
		hunt->saw_change = true;
	else
	{
		((WantedRow *) llast(entry->wanted))->tid = row->tts_tid;
		entry->wanted = list_delete_last(entry->wanted);
		hunt->missing--;
	}
}

/* Returns the block at which it stopped. */
static BlockNumber
hunt_in_blocks(RowHunt *hunt, BlockNumber first, BlockNumber last)
{
	Relation	rel = hunt->liveness.rel;
	TupleTableSlot *row = table_slot_create(rel, NULL);
	TupleTableSlot *locked = table_slot_create(rel, NULL);
	ItemPointerData low;
	ItemPointerData high;
	TableScanDesc scan;

	ItemPointerSet(&low, first, FirstOffsetNumber);
	ItemPointerSet(&high, last, MaxOffsetNumber);
	scan = table_beginscan_tidrange(rel, &hunt->liveness.every_version, &low, &high);
	while (hunt->missing > 0 && table_scan_getnextslot_tidrange(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		first = ItemPointerGetBlockNumber(&row->tts_tid);
		consider_row(hunt, row, locked);
	}
	ExecDropSingleTupleTableSlot(locked);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	return first;
}

/*
 * Batches of a statement come in about the order of the table, so each scan goes
 * on from where the last one stopped.
 */
static void
find_by_values(Relation rel, List *wanted, CommandId command)
{
	static Oid	last_relid = InvalidOid;
	static BlockNumber last_block;
	BlockNumber start = last_relid == RelationGetRelid(rel) ? last_block : 0;
	RowHunt		hunt = {.command = command,.codec = codec_create(RelationGetDescr(rel), false)};

	liveness_begin(&hunt.liveness, rel);
	for (;;)
	{
		begin_round(&hunt, wanted);
		last_block = hunt_in_blocks(&hunt, start, MaxBlockNumber);
		if (hunt.missing > 0 && start > 0)
			last_block = hunt_in_blocks(&hunt, 0, start - 1);
		if (hunt.missing == 0)
			break;

		hunt.liveness.rival = hunt.rival;
		if (TransactionIdIsValid(hunt.rival))
			wait_for_rival(&hunt.liveness);
		else if (!hunt.saw_change && hunt.seeks_cause)
			raise_missing_copy(rel);
		else if (!hunt.saw_change)
			hunt.seeks_cause = true;
		liveness_restart(&hunt.liveness);
	}
	liveness_end(&hunt.liveness);
	last_relid = RelationGetRelid(rel);
}

void
find_replica_rows(Relation rel, const UniqueKey *identity, List *wanted, CommandId command)
{
	if (identity != NULL)
		find_by_key(rel, &identity->key, wanted, command);
	else
		find_by_values(rel, wanted, command);
}

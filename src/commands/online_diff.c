/*
 * online_diff.c
 *		Finding the rows that differ between the two snapshots of a pass.
 *
 * While a snapshot is held, its rows keep their addresses.  A page that is all visible
 * looks the same to both, as no VACUUM runs during a move.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/visibilitymap.h"
#include "commands/online_steps.h"
#include "compat.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"

struct DiffScan
{
	SiteMove   *move;
	SuspectRows *suspects;
	KeyReader	reference;		/* if those are known by their parents */
	Relation	rel;
	BlockNumber nblocks;
	BufferAccessStrategy strategy;
	Buffer		map;
	Buffer		buffer;
	HeapTupleData tuple;
	TupleTableSlot *row;
};

void
diff_add_suspect(SiteMove *move, SuspectRows *suspects, ItemPointer address)
{
	MemoryContext caller = MemoryContextSwitchTo(move->pass_context);
	HASHCTL		shape = {.keysize = sizeof(ItemPointerData),.entrysize = sizeof(ItemPointerData),.hcxt = move->pass_context};

	if (suspects->addresses == NULL)
		suspects->addresses = hash_create("ddb suspects", 256, &shape, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	(void) hash_search(suspects->addresses, address, HASH_ENTER, NULL);
	suspects->blocks = bms_add_member(suspects->blocks, (int) ItemPointerGetBlockNumber(address));
	MemoryContextSwitchTo(caller);
}

static void
prepare_parents(DiffScan *scan, const Transfer *transfer)
{
	SuspectRows *suspects = scan->suspects;
	MemoryContext caller;

	key_reader_init(&scan->reference, reference_in_source(transfer));
	if (suspects->sorter != NULL)
		return;
	caller = MemoryContextSwitchTo(scan->move->pass_context);
	suspects->sorter = palloc(sizeof(KeySorter));
	key_sorter_init(suspects->sorter, &suspects->parents, reference_in_source(transfer));
	MemoryContextSwitchTo(caller);
}

DiffScan *
diff_begin(SiteMove *move, Relocation *relocation, Relation source)
{
	DiffScan   *scan = palloc0(sizeof(DiffScan));

	scan->move = move;
	scan->suspects = &relocation->suspects;
	scan->rel = source;
	scan->nblocks = RelationGetNumberOfBlocks(source);
	scan->strategy = GetAccessStrategy(BAS_BULKREAD);
	scan->row = table_slot_create(source, NULL);
	if (scan->suspects->parents.count > 0)
		prepare_parents(scan, &relocation->transfer);
	return scan;
}

/* Once a pinned page has been locked, its rows stay in place. */
static void
lock_block(DiffScan *scan, BlockNumber block)
{
	if (BufferIsValid(scan->buffer))
		ReleaseBuffer(scan->buffer);
	scan->buffer = ReadBufferExtended(scan->rel, MAIN_FORKNUM, block, RBM_NORMAL, scan->strategy);
	LockBuffer(scan->buffer, BUFFER_LOCK_SHARE);
	check_page_for_old_snapshot(scan->move->before ? scan->move->before : scan->move->now, scan->rel,
								BufferGetPage(scan->buffer));
}

/* NULL if the current page has no row there. */
static HeapTuple
tuple_at(DiffScan *scan, const ItemPointerData *address)
{
	Page		page = BufferGetPage(scan->buffer);
	ItemId		item = PageGetItemId(page, address->ip_posid);

	if (!ItemIdIsNormal(item))
		return NULL;
	scan->tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
	scan->tuple.t_len = ItemIdGetLength(item);
	scan->tuple.t_tableOid = RelationGetRelid(scan->rel);
	scan->tuple.t_self = *address;
	return &scan->tuple;
}

TupleTableSlot *
diff_fetch(DiffScan *scan, const DiffEntry *version)
{
	BlockNumber block = ItemPointerGetBlockNumber(&version->address);

	if (!BufferIsValid(scan->buffer) || BufferGetBlockNumber(scan->buffer) != block)
	{
		lock_block(scan, block);
		LockBuffer(scan->buffer, BUFFER_LOCK_UNLOCK);
	}
	return ExecStoreBufferHeapTuple(tuple_at(scan, &version->address), scan->row, scan->buffer);
}

static bool
has_suspect_parent(DiffScan *scan, const DiffEntry *version)
{
	KeyReader  *reference = &scan->reference;
	int			first;
	int			end;

	if (key_read(reference, diff_fetch(scan, version)) > 0)
		return false;
	end = key_sorter_find(scan->suspects->sorter, reference->values, reference->isnull, &first);
	return end > first;
}

static bool
is_suspect(DiffScan *scan, const DiffEntry *version)
{
	const SuspectRows *suspects = scan->suspects;

	return (suspects->addresses != NULL && hash_search(suspects->addresses, &version->address, HASH_FIND, NULL) != NULL) ||
		(suspects->parents.count > 0 && has_suspect_parent(scan, version));
}

/* Of the versions from "start" on, drop the unchanged ones that are no suspects. */
static void
acquit(DiffScan *scan, int start)
{
	Diff	   *diff = &scan->move->diff;
	int			end = diff->count;

	diff->count = start;
	for (DiffEntry *version = diff->versions + start; version < diff->versions + end; version++)
	{
		if (version->was_visible != version->is_visible || is_suspect(scan, version))
			diff->versions[diff->count++] = *version;
	}
}

static void
compare_block(DiffScan *scan, BlockNumber block, bool has_suspects)
{
	SiteMove   *move = scan->move;
	OffsetNumber last;

	lock_block(scan, block);
	last = PageGetMaxOffsetNumber(BufferGetPage(scan->buffer));
	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		DiffEntry	version;
		HeapTuple	tuple;

		ItemPointerSet(&version.address, block, offset);
		if ((tuple = tuple_at(scan, &version.address)) == NULL)
			continue;
		version.was_visible = move->before != NULL && HeapTupleSatisfiesVisibility(tuple, move->before, scan->buffer);
		version.is_visible = HeapTupleSatisfiesVisibility(tuple, move->now, scan->buffer);
		if (version.was_visible != version.is_visible || (version.is_visible && has_suspects))
			move->diff.versions[move->diff.count++] = version;
	}
	LockBuffer(scan->buffer, BUFFER_LOCK_UNLOCK);
}

bool
diff_find_more(DiffScan *scan, int wanted)
{
	Diff	   *diff = &scan->move->diff;
	bool		goes_by_parents = scan->suspects->parents.count > 0;

	for (diff->ntaken = diff->count = 0; diff->count < wanted && diff->next_block < scan->nblocks; diff->next_block++)
	{
		BlockNumber block = diff->next_block;
		bool		has_suspects = goes_by_parents || bms_is_member((int) block, scan->suspects->blocks);
		int			start = diff->count;

		CHECK_FOR_INTERRUPTS();
		if (scan->move->before == NULL || has_suspects || !VM_ALL_VISIBLE(scan->rel, block, &scan->map))
			compare_block(scan, block, has_suspects);
		if (has_suspects)
			acquit(scan, start);
	}
	if (diff->count == 0)
		diff->next_block = 0;
	return diff->count > 0;
}

void
diff_end(DiffScan *scan)
{
	ExecDropSingleTupleTableSlot(scan->row);
	if (BufferIsValid(scan->buffer))
		ReleaseBuffer(scan->buffer);
	if (BufferIsValid(scan->map))
		ReleaseBuffer(scan->map);
}

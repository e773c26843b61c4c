/*
 * shadow_publish.c
 *		Telling a table's subscribers of the rows that have left it and come to it.
 *
 * Logical decoding ignores a shadow, and an exchange of files.  So the differences are also
 * made in the old files, just before those are dropped; no index needs to follow.
 *
 * That cannot be done while writers are at work.  A subscriber applies the move after all of
 * them, and nothing that has been logged can be taken back.  An early insert could then meet
 * a key that a writer has since brought to this site, and stop the subscription for good.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/pg_publication.h"
#include "commands/movement.h"
#include "commands/shadow.h"
#include "executor/apply.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#define ROWS_PER_INSERT 256

/* The original or the shadow, with a bit for each address that has a row of both. */
typedef struct Side
{
	Relation	rel;
	uint8	   *kept;
	TableScanDesc scan;
	TupleTableSlot *row;
} Side;

typedef struct Sides
{
	Side		old;
	Side		new;
} Sides;

/* Such a plugin needs no publication. */
static bool
has_slot_of_other_plugin(void)
{
	bool		found = false;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots; i++)
	{
		const ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];

		found |= slot->in_use && slot->data.database == MyDatabaseId &&
			strncmp(NameStr(slot->data.plugin), "pgoutput", NAMEDATALEN) != 0;
	}
	LWLockRelease(ReplicationSlotControlLock);
	return found;
}

bool
table_is_published(Relation rel)
{
	PublicationDesc publication;

	if (rel->rd_rel->relkind != RELKIND_RELATION || !RelationIsLogicallyLogged(rel))
		return false;
	RelationBuildPublicationDesc(rel, &publication);
	return publication.pubactions.pubinsert || publication.pubactions.pubdelete || has_slot_of_other_plugin();
}

static void
side_open(Side *side, Oid relid)
{
	side->rel = table_open(relid, NoLock);
	side->kept = palloc_extended((Size) RelationGetNumberOfBlocks(side->rel) * MaxHeapTuplesPerPage / BITS_PER_BYTE + 1,
								 MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	side->scan = table_beginscan_strat(side->rel, GetActiveSnapshot(), 0, NULL, true, false);
	side->row = table_slot_create(side->rel, NULL);
}

static void
side_close(Side *side)
{
	ExecDropSingleTupleTableSlot(side->row);
	table_endscan(side->scan);
	pfree(side->kept);
	table_close(side->rel, NoLock);
}

static void
keep_address(Side *side, ItemPointer address)
{
	int64		number = address_number(address);

	side->kept[number / BITS_PER_BYTE] |= 1 << (number % BITS_PER_BYTE);
}

static void
note_kept_row(void *sides, ItemPointer there, ItemPointer here)
{
	keep_address(&((Sides *) sides)->old, there);
	keep_address(&((Sides *) sides)->new, here);
}

/* The next row that the other side lacks. */
static bool
next_difference(Side *side)
{
	while (table_scan_getnextslot(side->scan, ForwardScanDirection, side->row))
	{
		int64		number = address_number(&side->row->tts_tid);

		CHECK_FOR_INTERRUPTS();
		if (!(side->kept[number / BITS_PER_BYTE] & (1 << (number % BITS_PER_BYTE))))
			return true;
	}
	return false;
}

static void
delete_departed(Side *old, MemoryContext scratch)
{
	MemoryContext caller = CurrentMemoryContext;

	for (bool is_first = true; next_difference(old); is_first = false)
	{
		MemoryContextSwitchTo(scratch);
		if (is_first)
			require_publishable(old->rel, CMD_DELETE);
		delete_row(old->rel, &old->row->tts_tid, GetCurrentCommandId(true), true);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
}

/* Logical decoding keeps all the TOAST values of a batch in memory, so a row that has any ends it. */
static bool
ends_batch(TupleTableSlot *row, int count)
{
	return count == ROWS_PER_INSERT || HeapTupleHasExternal(ExecFetchSlotHeapTuple(row, false, NULL));
}

static void
insert_arrived(Side *new, Relation original, MemoryContext scratch)
{
	MemoryContext caller = CurrentMemoryContext;
	BulkInsertState bulk = GetBulkInsertState();
	TupleTableSlot *rows[ROWS_PER_INSERT];
	List	   *slots = NIL;

	for (int i = 0; i < ROWS_PER_INSERT; i++)
		rows[i] = ExecAllocTableSlot(&slots, RelationGetDescr(original), &TTSOpsHeapTuple);
	for (bool has_more = true; has_more;)
	{
		int			count = 0;

		while ((has_more = next_difference(new)))
		{
			ExecCopySlot(rows[count++], new->row);
			if (ends_batch(new->row, count))
				break;
		}
		MemoryContextSwitchTo(scratch);
		table_multi_insert(original, rows, count, GetCurrentCommandId(true), TABLE_INSERT_SKIP_FSM, bulk);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	ExecResetTupleTable(slots, true);
	FreeBulkInsertState(bulk);
}

/* Deletes come first, as a row may be replaced by another with its key. */
static void
log_differences(const Shadow *shadow, bool keeps_rows)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "ddb published rows", ALLOCSET_DEFAULT_SIZES);
	Sides		sides;

	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	side_open(&sides.old, shadow->original);
	side_open(&sides.new, shadow->relid);
	if (keeps_rows)
		shadow_visit_origins(shadow, local_site(), note_kept_row, &sides);
	delete_departed(&sides.old, scratch);
	insert_arrived(&sides.new, sides.old.rel, scratch);
	side_close(&sides.new);
	side_close(&sides.old);
	PopActiveSnapshot();
	MemoryContextDelete(scratch);
}

void
shadow_publish(const Shadow *shadow, bool keeps_rows)
{
	Relation	original = table_open(shadow->original, NoLock);

	if (table_is_published(original))
		log_differences(shadow, keeps_rows);
	table_close(original, NoLock);
}

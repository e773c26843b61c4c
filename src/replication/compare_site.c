/*
 * compare_site.c
 *		One site's part in making two copies equal.
 */
#include "postgres.h"

#include "access/table.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/apply.h"
#include "executor/displace.h"
#include "executor/repeatable.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/change_log.h"
#include "replication/compare.h"
#include "storage/bufmgr.h"
#include "transaction/serve.h"

#define REPLY_SIZE (1024 * 1024)

typedef struct Copy
{
	Call	   *call;
	Relation	rel;
	GlobalTable *table;
	Bitmapset  *homes;
	RowHasher	hasher;
	int			nbuckets;

	/* For COMPARE_SUM, and for COMPARE_LIST. */
	uint32	   *counts;
	uint64	   *sums;
	bool	   *is_wanted;
} Copy;

void
row_hasher_init(RowHasher *hasher, TupleDesc desc, uint64 seed)
{
	hasher->codec = codec_create(desc, false);
	hasher->seed = seed;
	initStringInfo(&hasher->image);
}

uint64
hash_row(RowHasher *hasher, const Datum *values, const bool *isnull)
{
	resetStringInfo(&hasher->image);
	codec_put(hasher->codec, &hasher->image, values, isnull);
	return hash_bytes_extended((unsigned char *) hasher->image.data, hasher->image.len, hasher->seed);
}

static void
note_row(Copy *copy, TupleTableSlot *row)
{
	uint64		hash;
	int			bucket;

	slot_getallattrs(row);
	hash = hash_row(&copy->hasher, row->tts_values, row->tts_isnull);
	bucket = (int) (hash % copy->nbuckets);
	if (copy->is_wanted == NULL)
	{
		copy->counts[bucket]++;
		copy->sums[bucket] += hash;
	}
	else if (copy->is_wanted[bucket])
	{
		pq_sendint64(copy->call->reply, hash);
		put_tid(copy->call->reply, &row->tts_tid);
	}
}

/* A row whose parent is missing is in the first home, or is out of place and for ddb.verify to report. */
static void
scan_copy(Copy *copy)
{
	Snapshot	snapshot = call_snapshot(copy->call);
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row",
													  ALLOCSET_DEFAULT_SIZES);
	TableScanDesc scan = table_beginscan(copy->rel, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(copy->rel, NULL);
	HomeFinder	finder;

	home_finder_init(&finder, copy->table, snapshot);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		if (bms_is_member(home_of_stored_row(&finder, row), copy->homes))
			note_row(copy, row);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	home_finder_end(&finder);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
}

static void
check_progress(Copy *copy)
{
	Call	   *call = copy->call;

	pq_sendbyte(call->reply,
				log_is_ahead(copy->table->relid, call->origin, get_progress(call->body), call_snapshot(call)));
}

static void
sum_buckets(Copy *copy)
{
	copy->counts = palloc0(copy->nbuckets * sizeof(uint32));
	copy->sums = palloc0(copy->nbuckets * sizeof(uint64));
	scan_copy(copy);
	for (int bucket = 0; bucket < copy->nbuckets; bucket++)
	{
		pq_sendint32(copy->call->reply, copy->counts[bucket]);
		pq_sendint64(copy->call->reply, copy->sums[bucket]);
	}
}

static void
list_buckets(Copy *copy)
{
	copy->is_wanted = palloc0(copy->nbuckets * sizeof(bool));
	while (buffer_has_more(copy->call->body))
		copy->is_wanted[get_number(copy->call->body, sizeof(int32), copy->nbuckets)] = true;
	scan_copy(copy);
}

static bool
fetch_listed_row(Copy *copy, BlockNumber nblocks, Snapshot snapshot, TupleTableSlot *row)
{
	ItemPointerData tid;

	CHECK_FOR_INTERRUPTS();
	get_tid(copy->call->body, &tid);
	return ItemPointerIsValid(&tid) && ItemPointerGetBlockNumber(&tid) < nblocks &&
		table_tuple_fetch_row_version(copy->rel, &tid, snapshot, row);
}

/* A row may have had to give way to one that came before. */
static void
delete_rows(Copy *copy)
{
	Applier    *applier = applier_begin(copy->rel, copy->homes);
	TupleTableSlot *row = table_slot_create(copy->rel, NULL);
	BlockNumber nblocks = RelationGetNumberOfBlocks(copy->rel);

	while (buffer_has_more(copy->call->body))
	{
		if (fetch_listed_row(copy, nblocks, SnapshotSelf, row))
			applier_delete(applier, &row->tts_tid, false);
	}
	ExecDropSingleTupleTableSlot(row);
	applier_end(applier);
}

/* The reply begins with how many of them it has. */
static void
fetch_rows(Copy *copy)
{
	StringInfo	reply = copy->call->reply;
	TupleTableSlot *row = table_slot_create(copy->rel, NULL);
	BlockNumber nblocks = RelationGetNumberOfBlocks(copy->rel);
	int			start = reply->len;
	uint32		count = 0;

	pq_sendint32(reply, 0);
	for (; buffer_has_more(copy->call->body) && reply->len < REPLY_SIZE; count++)
	{
		if (!fetch_listed_row(copy, nblocks, call_snapshot(copy->call), row))
			ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("a row to be copied is not there"));
		codec_put_row(copy->hasher.codec, reply, row);
	}
	count = pg_hton32(count);
	memcpy(reply->data + start, &count, sizeof(count));
	ExecDropSingleTupleTableSlot(row);
}

/* A lagging row whose parent has had to give way is left out. */
static void
insert_missing_rows(Copy *copy)
{
	Applier    *applier = applier_begin(copy->rel, copy->homes);
	bool		may_be_orphans = copy->table->follows_parent && copy->table->lagging_homes != NULL;
	HomeFinder	finder;

	home_finder_init(&finder, copy->table, SnapshotSelf);
	while (buffer_has_more(copy->call->body))
	{
		TupleTableSlot *row = applier_read_row(applier, copy->call->body);

		CHECK_FOR_INTERRUPTS();
		if (!may_be_orphans || bms_is_member(home_of_stored_row(&finder, row), copy->homes))
			applier_insert(applier);
		else
			ask_for_row(copy->table, row);
	}
	home_finder_end(&finder);
	applier_end(applier);
}

static void
handle_compare(Call *call)
{
	static void (*const steps[COMPARE_STEPS]) (Copy *copy) = {
		[COMPARE_PROGRESS] = check_progress,[COMPARE_SUM] = sum_buckets,[COMPARE_LIST] = list_buckets,
		[COMPARE_DELETE] = delete_rows,[COMPARE_FETCH] = fetch_rows,[COMPARE_INSERT] = insert_missing_rows
	};
	CompareStep step = (CompareStep) get_number(call->body, 1, COMPARE_STEPS);
	bool		is_target = pq_getmsgbyte(call->body);
	Copy		copy = {call, table_open(get_relation(call, is_target ? RowExclusiveLock : AccessShareLock), NoLock)};

	copy.table = table_require(RelationGetRelid(copy.rel));
	for (int left = get_number(call->body, sizeof(int16), copy.table->nhomes + 1); left > 0; left--)
		copy.homes = bms_add_member(copy.homes, get_number(call->body, sizeof(int16), copy.table->nhomes));
	row_hasher_init(&copy.hasher, RelationGetDescr(copy.rel), pq_getmsgint64(call->body));
	copy.nbuckets = get_number(call->body, sizeof(int32), MAX_BUCKETS + 1);

	/* Addresses are good only under the snapshot that they were listed with. */
	if (copy.table->is_partitioned || (step > COMPARE_OPEN && copy.nbuckets == 0) ||
		(step > COMPARE_SUM && !call->is_local && (call->statement == NULL || call->statement->snapshot == NULL)))
		ereport(ERROR,
				errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the comparison was lost to a broken connection"));
	if (step != COMPARE_OPEN)
		steps[step] (&copy);
	else
	{
		if (is_target)
			lock_copies(copy.table, ExclusiveLock);
		pq_sendint32(call->reply, RelationGetNumberOfBlocks(copy.rel));
	}
	table_close(copy.rel, NoLock);
}

void
compare_site_init(void)
{
	serve_register(REQUEST_COMPARE, handle_compare);
	replica_differs_hook = replica_differs;
}

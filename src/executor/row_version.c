/*
 * row_version.c
 *		Asking a site what has become of a row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/placement.h"
#include "compat.h"
#include "executor/row_lock.h"
#include "executor/row_version.h"
#include "executor/stream.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/cut.h"
#include "transaction/serve.h"
#include "utils/snapmgr.h"

/* A site's search for one row. */
typedef struct Quest
{
	GlobalTable *table;
	Relation	rel;
	Snapshot	snapshot;
	TupleTableSlot *row;
	CommandId	stored_by;
} Quest;

StringInfo
row_name(Oid leaf, TupleTableSlot *row)
{
	GlobalTable *table = table_require(leaf);
	const UniqueKey *identity = table_keys(table)->identity;
	StringInfo	name = makeStringInfo();
	KeyReader	reader;

	if (identity == NULL)
	{
		codec_put_row(codec_create(table->desc, false), name, row);
		return name;
	}
	key_reader_init(&reader, &identity->key);
	(void) key_read(&reader, row);
	codec_put(codec_create(identity->key.desc, false), name, reader.values, reader.isnull);
	return name;
}

bool
names_are_equal(const StringInfoData *a, const StringInfoData *b)
{
	return a->len == b->len && memcmp(a->data, b->data, a->len) == 0;
}

static HeapTupleHeader
header_of(TupleTableSlot *row)
{
	return ExecFetchSlotHeapTuple(row, false, NULL)->t_data;
}

static Snapshot
search_snapshot(const Quest *quest)
{
	return quest->stored_by == InvalidCommandId ? quest->snapshot : SnapshotAny;
}

static bool
is_wanted_version(const Quest *quest, TupleTableSlot *row)
{
	return quest->stored_by == InvalidCommandId ||
		(TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(header_of(row))) &&
		 HeapTupleHeaderGetCmin(header_of(row)) == quest->stored_by);
}

static void
find_by_key(const Quest *quest, const KeyColumns *key, StringInfo name, ItemPointer tid)
{
	KeySearch  *search = key_search_begin(key, key->operand_types, search_snapshot(quest));
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];

	codec_get(codec_create(key->desc, false), name, values, isnull);
	key_search_start(search, values, isnull);
	while (!ItemPointerIsValid(tid) && key_search_next(search))
	{
		if (is_wanted_version(quest, search->row))
			*tid = search->row->tts_tid;
	}
	key_search_end(search);
}

static void
find_by_values(const Quest *quest, StringInfo in, ItemPointer tid)
{
	StringInfoData wanted = reading_buffer(in->data + in->cursor, in->len - in->cursor);
	TableScanDesc scan = table_beginscan(quest->rel, search_snapshot(quest), 0, NULL);
	RowCodec   *codec = codec_create(quest->table->desc, false);
	StringInfo	name = makeStringInfo();

	while (!ItemPointerIsValid(tid) &&
		   table_scan_getnextslot(scan, ForwardScanDirection, quest->row))
	{
		CHECK_FOR_INTERRUPTS();
		if (!is_wanted_version(quest, quest->row))
			continue;
		resetStringInfo(name);
		codec_put_row(codec, name, quest->row);
		if (names_are_equal(name, &wanted))
			*tid = quest->row->tts_tid;
	}
	table_endscan(scan);
}

/* Leaves "tid" invalid if there is no such row. */
static void
find_by_name(Quest *quest, Call *call, ItemPointer tid)
{
	ItemPointerSetInvalid(tid);
	quest->stored_by = pq_getmsgint(call->body, sizeof(int32));
	if (pq_getmsgbyte(call->body))
		find_by_key(quest, &table_unique_key(quest->table, get_relation(call, NoLock))->key,
					call->body, tid);
	else
		find_by_values(quest, call->body, tid);
}

static bool
fetch_visible_version(const Quest *quest, ItemPointerData tid)
{
	TableScanDesc scan = table_beginscan_tid(quest->rel, quest->snapshot);

	table_tuple_get_latest_tid(scan, &tid);
	table_endscan(scan);
	return table_tuple_fetch_row_version(quest->rel, &tid, quest->snapshot, quest->row);
}

/* No version is visible, so their writers have finished and their headers stay as they are. */
static bool
fetch_moved_version(const Quest *quest, ItemPointerData tid)
{
	while (table_tuple_fetch_row_version(quest->rel, &tid, SnapshotAny, quest->row))
	{
		HeapTupleHeader header = header_of(quest->row);

		CHECK_FOR_INTERRUPTS();
		if (HeapTupleHeaderIndicatesMovedPartitions(header))
			return true;
		if (ItemPointerEquals(&tid, &header->t_ctid))
			break;
		tid = header->t_ctid;
	}
	return false;
}

static RowFate
follow_versions(const Quest *quest, ItemPointerData tid)
{
	if (!ItemPointerIsValid(&tid))
		return ROW_IS_GONE;
	if (fetch_visible_version(quest, tid))
		return ROW_IS_THERE;
	if (!fetch_moved_version(quest, tid))
		return ROW_IS_GONE;
	if (!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetUpdateXid(header_of(quest->row))))
		raise_write_conflict(TM_Updated);
	return ROW_HAS_MOVED;
}

static int
home_of_version(const Quest *quest)
{
	HomeFinder	finder;
	int			home;

	home_finder_init(&finder, quest->table, quest->snapshot);
	home = home_of_stored_row(&finder, quest->row);
	home_finder_end(&finder);
	return home;
}

static void
handle_stored(Call *call)
{
	Quest		quest = {.rel = table_open(get_relation(call, RowExclusiveLock), NoLock)};
	ItemPointerData tid;

	quest.table = table_require(RelationGetRelid(quest.rel));
	quest.snapshot = SnapshotAny;
	quest.row = table_slot_create(quest.rel, NULL);
	find_by_name(&quest, call, &tid);
	if (ItemPointerIsValid(&tid) && table_tuple_fetch_row_version(quest.rel, &tid, SnapshotAny, quest.row))
	{
		put_tid(call->reply, &tid);
		pq_sendint32(call->reply, HeapTupleHeaderGetRawXmin(header_of(quest.row)));
	}
	ExecDropSingleTupleTableSlot(quest.row);
	table_close(quest.rel, NoLock);
}

static void
handle_version(Call *call)
{
	Quest		quest = {.rel = table_open(get_relation(call, RowExclusiveLock), NoLock)};
	ItemPointerData tid;
	RowFate		fate;

	quest.table = table_require(RelationGetRelid(quest.rel));
	quest.snapshot = call_snapshot(call);
	quest.row = table_slot_create(quest.rel, NULL);
	table_check_snapshot(quest.table->relid, quest.snapshot);
	if (pq_getmsgbyte(call->body))
		find_by_name(&quest, call, &tid);
	else
		get_tid(call->body, &tid);
	fate = follow_versions(&quest, tid);

	pq_sendbyte(call->reply, fate);
	if (fate != ROW_IS_GONE)
	{
		put_tid(call->reply, &quest.row->tts_tid);
		pq_sendint32(call->reply, fate == ROW_IS_THERE ? home_of_version(&quest) :
					 HeapTupleHeaderGetCmax(header_of(quest.row)));
		codec_put_row(codec_create(quest.table->desc, call->is_local), call->reply, quest.row);
	}
	ExecDropSingleTupleTableSlot(quest.row);
	table_close(quest.rel, NoLock);
}

void
row_version_init(void)
{
	serve_register(REQUEST_VERSION, handle_version);
	serve_register(REQUEST_STORED, handle_stored);
}

static Request *
version_request(EState *estate, const GlobalTable *table, int site, bool is_by_name)
{
	Request    *request = request_new(site, REQUEST_VERSION, INVOLVE_READ);
	Cut		   *cut = request->is_local ? NULL : cut_find(estate->es_snapshot);

	request->statement = statement_of(estate);
	if (cut != NULL)
	{
		cut_settle(cut, SITE_BIT(site));
		cut_attach(cut, request);
	}
	put_relation(request, table->relid);
	pq_sendbyte(&request->body, is_by_name);
	return request;
}

static RowVersion
ask_for_version(Request *request, const GlobalTable *leaf)
{
	RowVersion	version = {.address = {request->site, leaf->relid}};
	StringInfo	reply;

	request_send(request);
	reply = request_reply(request);
	version.fate = (RowFate) get_number(reply, 1, ROW_IS_GONE + 1);
	if (version.fate == ROW_IS_GONE)
		return version;
	get_tid(reply, &version.address.tid);
	if (version.fate == ROW_IS_THERE)
		version.home = get_number(reply, sizeof(int32), leaf->nhomes);
	else
		version.moved_by = pq_getmsgint(reply, sizeof(int32));
	version.row = MakeSingleTupleTableSlot(leaf->desc, &TTSOpsVirtual);
	codec_get_row(codec_create(leaf->desc, request->is_local), reply, version.row);
	return version;
}

RowVersion
version_by_address(EState *estate, const RowAddress *address)
{
	GlobalTable *leaf = table_require(address->leaf);
	Request    *request = version_request(estate, leaf, address->site, false);

	put_tid(&request->body, &address->tid);
	return ask_for_version(request, leaf);
}

static void
put_name(Request *request, GlobalTable *table, const StringInfoData *name, CommandId stored_by)
{
	const UniqueKey *identity = table_keys(table)->identity;

	pq_sendint32(&request->body, stored_by);
	pq_sendbyte(&request->body, identity != NULL);
	if (identity != NULL)
		put_relation(request, identity->key.index);
	appendBinaryStringInfo(&request->body, name->data, name->len);
}

RowVersion
version_by_name(EState *estate, Oid leaf, int home, const StringInfoData *name, CommandId stored_by)
{
	GlobalTable *table = table_require(leaf);
	Request    *request = version_request(estate, table, table->homes[home].primary, true);

	put_name(request, table, name, stored_by);
	return ask_for_version(request, table);
}

StoredVersion
stored_version(Oid leaf, int home, const StringInfoData *name, CommandId stored_by)
{
	GlobalTable *table = table_require(leaf);
	Request    *request = request_new(table->homes[home].primary, REQUEST_STORED, INVOLVE_READ);
	StoredVersion version = {.address = {request->site, leaf}};
	StringInfo	reply;

	put_relation(request, leaf);
	put_name(request, table, name, stored_by);
	request_send(request);
	reply = request_reply(request);
	if (!buffer_has_more(reply))
		return version;
	get_tid(reply, &version.address.tid);
	version.xmin = pq_getmsgint(reply, sizeof(int32));
	return version;
}

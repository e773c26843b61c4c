/*
 * receive.c
 *		Applying a batch to this site's copies.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/halves.h"
#include "catalog/session.h"
#include "compat.h"
#include "executor/apply.h"
#include "executor/capture.h"
#include "executor/displace.h"
#include "executor/liveness.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/batch.h"
#include "replication/conflicts.h"
#include "replication/feed.h"
#include "storage/lmgr.h"
#include "transaction/decision.h"
#include "transaction/fault.h"
#include "transaction/holders.h"
#include "transaction/pending.h"
#include "transaction/serve.h"
#include "transaction/shared_area.h"
#include "transaction/witness.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Far less than deadlock_timeout, so that a batch gives way and a user's transaction does not. */
#define LOCK_TIMEOUT "200ms"

/* Only advisory locks end with their session.  Those of users have the classes 1 and 2. */
#define SOURCE_LOCK_CLASS 0xdd5a

typedef struct Receiver
{
	GlobalTable *table;
	Bitmapset  *homes;			/* that follow the source */
	Applier    *applier;
	CommandId	first_command;
	KeyReader	key;
	RowCodec   *key_codec;
	KeySearch  *search;
	HomeFinder	finder;

	/* See find_neighbour. */
	ItemPointerData last_found;
	bool		is_in_sequence; /* the one before it was on the same page */
	TupleTableSlot *neighbour;
	KeyReader	neighbour_key;

	Merger	   *merger;			/* made when first needed */

	/* See save_replaced. */
	int			rejoining;		/* the source, or NO_SITE if this is a batch */
	bool		has_saved;
} Receiver;

static Size
barrier_size(void)
{
	return sizeof(Stamp);
}

/* A batch that was given up may yet arrive, but not after a restart. */
static SharedArea area = {"ddb batch barrier", barrier_size};

void
receive_init(void)
{
	shared_area_reserve(&area);
}

void
bar_earlier_batches(void)
{
	if (!(modes_in_use() & MODES_WITH_LOG))
		return;
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	*(Stamp *) area.memory = clock_tick();
	LWLockRelease(area.lock);
}

static void
check_barrier(Stamp read_at)
{
	bool		is_barred;

	LWLockAcquire(area.lock, LW_SHARED);
	is_barred = read_at != 0 && read_at < *(Stamp *) area.memory;
	LWLockRelease(area.lock);
	if (is_barred)
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the changes were read before a change of schema or layout"));
}

/* A bulk change brings rows in the order in which they are stored, so most need no index search. */
static TupleTableSlot *
find_neighbour(Receiver *receiver)
{
	const KeyReader *key = &receiver->key;
	ItemPointerData tid = receiver->last_found;

	ItemPointerSetOffsetNumber(&tid, OffsetNumberNext(ItemPointerGetOffsetNumber(&tid)));
	if (!table_tuple_fetch_row_version(receiver->search->rel, &tid, SnapshotSelf, receiver->neighbour) ||
		key_read(&receiver->neighbour_key, receiver->neighbour) > 0)
		return NULL;
	for (int i = 0; i < key->key->ncolumns; i++)
	{
		Form_pg_attribute column = TupleDescAttr(key->key->desc, i);

		if (key->isnull[i] ||
			!datum_image_eq(key->values[i], receiver->neighbour_key.values[i], column->attbyval, column->attlen))
			return NULL;
	}
	return receiver->neighbour;
}

static TupleTableSlot *
find_by_index(Receiver *receiver)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(receiver->search));
	TupleTableSlot *row;

	key_search_start(receiver->search, receiver->key.values, receiver->key.isnull);
	row = key_search_next(receiver->search) ? receiver->search->row : NULL;
	MemoryContextSwitchTo(caller);
	return row;
}

/* The row with the current key, if it is one that the source answers for.  One whose parent has gone is. */
static TupleTableSlot *
find_row(Receiver *receiver)
{
	TupleTableSlot *row = receiver->is_in_sequence ? find_neighbour(receiver) : NULL;
	int			home;

	if (row == NULL)
		row = find_by_index(receiver);
	receiver->is_in_sequence = row != NULL &&
		ItemPointerGetBlockNumber(&row->tts_tid) == ItemPointerGetBlockNumberNoCheck(&receiver->last_found);
	if (row == NULL)
		return NULL;
	receiver->last_found = row->tts_tid;
	home = known_home_of_row(&receiver->finder, row);
	return home == NO_HOME || bms_is_member(home, receiver->homes) ? row : NULL;
}

/* A primary that had gone back wrote without seeing this row, which may be newer than the one that it had. */
static void
save_replaced(Receiver *receiver, TupleTableSlot *old, TupleTableSlot *new)
{
	int			nest_level = settings_pin();
	Loser		loser = {random_token(), GetCurrentTimestamp()};

	loser.texts[CONFLICT_KEY] = key_as_text(&receiver->key, receiver->table->desc);
	loser.texts[CONFLICT_WINNER] = new ? row_as_text(new, receiver->table) : NULL;
	loser.texts[CONFLICT_LOSER] = row_as_text(old, receiver->table);
	loser.texts[CONFLICT_WINNING_SITE] = loser.texts[CONFLICT_LOSING_SITE] = site_name(receiver->rejoining);
	settings_unpin(nest_level);
	if (new != NULL && strcmp(loser.texts[CONFLICT_WINNER], loser.texts[CONFLICT_LOSER]) == 0)
		return;
	conflict_report(receiver->table, &loser);
	if (!receiver->has_saved)
		ereport(WARNING,
				errmsg("rows of table \"%s\" give way to writes that site \"%s\" made after going back",
					   get_rel_name(receiver->table->relid), site_name(receiver->rejoining)),
				errhint("The view ddb.conflicts at site \"%s\" has them.", site_name(local_site())));
	receiver->has_saved = true;
}

static void
apply_gone(Receiver *receiver, StringInfo in)
{
	TupleTableSlot *old;

	codec_get(receiver->key_codec, in, receiver->key.values, receiver->key.isnull);
	old = find_row(receiver);
	if (old != NULL && receiver->rejoining != NO_SITE)
		save_replaced(receiver, old, NULL);
	if (old != NULL)
		applier_delete(receiver->applier, &old->tts_tid, false);
}

/* If its parent has had to give way here, it must wait for that to come again. */
static void
apply_row(Receiver *receiver, StringInfo in)
{
	TupleTableSlot *row = applier_read_row(receiver->applier, in);
	TupleTableSlot *old;

	(void) key_read(&receiver->key, row);
	old = find_row(receiver);

	/* Equal keys that are written differently bring one row twice. */
	if (old != NULL && written_since(old, receiver->first_command))
		return;
	if (old != NULL && receiver->rejoining != NO_SITE)
		save_replaced(receiver, old, row);
	if (receiver->table->follows_parent && !row_is_in(&receiver->finder, row, receiver->homes))
	{
		if (old != NULL)
			evict_row(receiver->table, old);
		ask_for_row(receiver->table, row);
	}
	else if (old != NULL)
		applier_update(receiver->applier, &old->tts_tid);
	else
		applier_insert(receiver->applier);
}

static void
apply_item(Receiver *receiver, Relation rel, StringInfo in)
{
	ItemKind	kind = (ItemKind) get_number(in, 1, ITEM_KINDS);

	if (kind == ITEM_MERGED ? !(receiver->table->modes & MODE_BIT(REPLICATE_MERGE)) : receiver->homes == NULL)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("this site's copy of table \"%s\" does not follow the sender's", RelationGetRelationName(rel)));
	if (kind == ITEM_MERGED && receiver->merger == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(receiver->search));

		receiver->merger = merger_begin(receiver->table, rel, receiver->applier);
		MemoryContextSwitchTo(caller);
	}
	if (kind == ITEM_MERGED)
		merge_item(receiver->merger, in);
	else
		(kind == ITEM_ROW ? apply_row : apply_gone) (receiver, in);
}

static void
apply_items(GlobalTable *table, Relation rel, StringInfo in, int source, bool is_batch)
{
	const KeyColumns *key = &table_primary_key(table)->key;
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row",
													  ALLOCSET_DEFAULT_SIZES);
	Receiver	receiver = {table, homes_with_modes(table, MODE_BIT(REPLICATE_ASYNC), SITE_BIT(source),
													SITE_BIT(local_site()))};

	if (receiver.homes != NULL)
		lock_copies(table, ExclusiveLock);
	receiver.applier = applier_begin(rel, receiver.homes);
	receiver.rejoining = is_batch ? NO_SITE : source;
	receiver.first_command = GetCurrentCommandId(false);
	key_reader_init(&receiver.key, key);
	receiver.key_codec = codec_create(key->desc, false);
	receiver.search = key_search_begin(key, key->operand_types, SnapshotSelf);
	home_finder_init(&receiver.finder, table, SnapshotSelf);
	receiver.neighbour = table_slot_create(rel, NULL);
	key_reader_init(&receiver.neighbour_key, key);
	while (buffer_has_more(in))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		apply_item(&receiver, rel, in);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	if (receiver.merger != NULL)
		merger_end(receiver.merger);
	applier_end(receiver.applier);
	home_finder_end(&receiver.finder);
	key_search_end(receiver.search);
	ExecDropSingleTupleTableSlot(receiver.neighbour);
}

/* Keys that could not be read would stop the feeds for good. */
static void
log_wanted_keys(GlobalTable *table, StringInfo keys)
{
	RowCodec   *codec = codec_create(table_primary_key(table)->key.desc, false);
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];

	while (buffer_has_more(keys))
		codec_get(codec, keys, values, isnull);
	log_change(table->relid, CHANGED_KEYS, keys->data, keys->len);
}

static void
apply_section(StringInfo part, int source, Stamp read_at)
{
	Call		call = {.body = part};
	int			kind = pq_getmsgbyte(part);
	Relation	rel = table_open(get_relation(&call, RowExclusiveLock), NoLock);
	int			length = get_number(part, sizeof(int32), INT_MAX);
	StringInfoData items = reading_buffer(pq_getmsgbytes(part, length), length);
	GlobalTable *table = table_require(RelationGetRelid(rel));
	SavedRole	role = role_assume(rel->rd_rel->relowner);
	int			nest_level = NewGUCNestLevel();

	check_barrier(read_at);
	use_search_path_of(table->relid);
	if (table->is_partitioned || table->groups != NIL || table_primary_key(table) == NULL)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("table \"%s\" cannot take changes from another site", RelationGetRelationName(rel)));
	if (kind == CHANGED_KEYS)
		apply_items(table, rel, &items, source, read_at != 0);
	else if (kind == WANTED_KEYS)
		log_wanted_keys(table, &items);
	while (kind == NEW_CONFLICT && buffer_has_more(&items))
		conflict_receive(table, &items);
	AtEOXact_GUC(false, nest_level);
	role_restore(role);
	table_close(rel, NoLock);
}

void
apply_part(StringInfo part, int source, uint64 read_at)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb section",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (; buffer_has_more(part); MemoryContextReset(context))
		apply_section(part, source, read_at);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Only the newest connection of a source holds this lock.  An older one may still have a batch in it. */
static void
take_over_from_others(int source)
{
	LOCKTAG		tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, source, SOURCE_LOCK_CLASS);
	if (LockAcquire(&tag, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL)
		return;
	end_sessions_with_lock(&tag, ExclusiveLock);
	(void) LockAcquire(&tag, ExclusiveLock, true, false);
}

void
put_batch_end(StringInfo out, const BatchEnd *end)
{
	put_progress(out, end->progress);
	put_progress(out, end->heard);
	pq_sendint64(out, end->through);
	pq_sendint64(out, end->latest);
	pq_sendint64(out, end->other_writers);
	pq_sendint64(out, end->currency.since);
	pq_sendint64(out, end->currency.as_of);
}

static void
get_batch_end(StringInfo in, BatchEnd *end)
{
	end->progress = get_progress(in);
	end->heard = get_progress(in);
	end->through = get_stamp(in);
	end->latest = get_stamp(in);
	end->other_writers = pq_getmsgint64(in);
	end->currency.since = (TimestampTz) get_stamp(in);
	end->currency.as_of = (TimestampTz) get_stamp(in);
}

/* A rebuild brings halves that no log tells of.  This site's own half is behind only until it commits. */
static void
end_batch(int source, const BatchEnd *end)
{
	SiteSet		awaited = intake_store(source, end->progress, end->currency) ? ANY_SITE : end->other_writers;
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());

	clock_observe(end->latest);
	halves_settle(source, end->through, end->heard, snapshot, clock_read());
	UnregisterSnapshot(snapshot);
	awaited &= (followed_sites() & ~SITE_BIT(source)) | (pending_floor() < end->latest ? SITE_BIT(local_site()) : 0);
	if (awaited == 0 || !SITE_IN(source, followed_sites()))
		return;
	halves_note(source, awaited, end->latest);
	wake_feeds_at_end();
}

PG_FUNCTION_INFO_V1(ddb_receive);

/* Returns this site's clock. */
Datum
ddb_receive(PG_FUNCTION_ARGS)
{
	bytea	   *message = PG_GETARG_BYTEA_PP(0);
	StringInfoData in = reading_buffer(VARDATA_ANY(message), VARSIZE_ANY_EXHDR(message));
	int			source;
	RequestKind kind = get_envelope(&in, &source);
	FeedStep	step = (FeedStep) get_number(&in, 1, FEED_STEPS);
	bool		is_stale = pq_getmsgbyte(&in);
	bool		is_awaited = pq_getmsgbyte(&in);
	Stamp		read_at = get_stamp(&in);
	BatchEnd	end;

	if (kind != REQUEST_EXCHANGE)
		elog(ERROR, "ddb.receive was sent a request of kind %d", kind);
	PreventCommandDuringRecovery("replication");
	if (step == FEED_LAST_PART)
		get_batch_end(&in, &end);
	if (step == FEED_GREETING)
	{
		take_over_from_others(source);
		SetConfigOption("lock_timeout", LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION);
		SetConfigOption("search_path", "", PGC_USERSET, PGC_S_SESSION);
	}
	clock_observe(read_at);

	/* The connection ends with any error, and is good for nothing else. */
	serving_remote_call = true;
	apply_part(&in, source, read_at);
	serving_remote_call = false;

	InvalidateCatalogSnapshot();
	if (is_stale)
		intake_mark_stale(source);
	else if (step == FEED_LAST_PART)
		end_batch(source, &end);
	if (is_awaited)
		wake_feeds_at_end();
	commit_synchronously();
	if (step == FEED_LAST_PART)
		witness_report_commit();
	if (step != FEED_GREETING)
		fault_point("batch_received");
	PG_RETURN_INT64(clock_read());
}

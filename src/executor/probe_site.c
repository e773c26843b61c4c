/*
 * probe_site.c
 *		Answering probes from this site's own rows.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/partitions.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/liveness.h"
#include "executor/probe.h"
#include "executor/row_lock.h"
#include "executor/violation.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "remote/wait_events.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "transaction/serve.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Sets ddb's locks apart from others of type LOCKTAG_USERLOCK. */
#define YIELD_LOCK_CLASS 0xdd59

typedef struct Prober
{
	Probe		probe;
	KeyBatch	keys;			/* "homes" holds each one's number at the
								 * origin */
	KeyColumns *key;
	KeyReader	reader;			/* of the rows that are found */
	GlobalTable *table;			/* the key's, which may be a leaf of "asked" */
	GlobalTable *asked;
	Relation	rel;
	Liveness	liveness;
	Snapshot	snapshot;		/* under PROBE_IN_SNAPSHOT */
	HomeFinder	finder;
	HomeFinder	old_finder;
	TimestampTz deadline;
	StringInfo	reply;
} Prober;

typedef enum Verdict
{
	NO_MATCH,
	MATCH,
	PENDING_MATCH,
	START_AGAIN
} Verdict;

static void
read_constraint(Prober *prober, Call *call)
{
	Probe	   *probe = &prober->probe;
	Oid			relid = get_relation(call, AccessShareLock);

	if (probe->kind == PROBE_RIVALS)
		probe->unique = table_unique_key(table_require(relid), get_relation(call, NoLock));
	else
		probe->reference = table_foreign_key(table_require(relid), get_required_string(call->body));

	prober->key = searched_key(probe);
	prober->rel = table_open(prober->key->relid,
							 probe->kind == PROBE_PARENTS ? RowShareLock : AccessShareLock);
	prober->asked = prober->table = table_require(prober->key->relid);
}

static void
read_probe(Prober *prober, Call *call)
{
	Probe	   *probe = &prober->probe;
	KeyColumns *source;
	RowCodec   *codec;

	probe->kind = (ProbeKind) get_number(call->body, 1, PROBE_CHILDREN + 1);
	probe->flags = (int) pq_getmsgint(call->body, sizeof(int16));
	probe->patience = (int) pq_getmsgint(call->body, sizeof(int32));
	probe->command_id = pq_getmsgint(call->body, sizeof(int32));
	read_constraint(prober, call);

	source = prober->key;
	if ((probe->flags & PROBE_OPPOSITE) && probe->reference != NULL)
		source = probe->kind == PROBE_PARENTS ? &probe->reference->child : &probe->reference->parent;
	codec = codec_create(source->desc, call->is_local);
	key_batch_init(&prober->keys, source);
	while (buffer_has_more(call->body))
	{
		int			number = (int) pq_getmsgint(call->body, sizeof(int32));
		Datum		values[INDEX_MAX_KEYS];
		bool		isnull[INDEX_MAX_KEYS];

		codec_get(codec, call->body, values, isnull);
		key_batch_add(&prober->keys, values, isnull, number);
	}
	prober->reply = call->reply;
}

static void
set_yield_tag(LOCKTAG *tag, const KeyColumns *key, const Datum *values, const bool *isnull,
			  TransactionId writer)
{
	uint32		hash = 0;

	for (int i = 0; i < key->ncolumns; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(key->desc, i);

		if (!isnull[i])
			hash = hash_combine(hash, datum_image_hash(values[i], attr->attbyval, attr->attlen));
	}
	SET_LOCKTAG_ADVISORY(*tag, partition_root(key->index), writer, hash, YIELD_LOCK_CLASS);
	tag->locktag_type = LOCKTAG_USERLOCK;
	tag->locktag_lockmethodid = DEFAULT_LOCKMETHOD;
}

static bool
rival_yields(Prober *prober, TupleTableSlot *row)
{
	KeyReader  *reader = &prober->reader;
	LOCKTAG		tag;

	(void) key_read(reader, row);
	set_yield_tag(&tag, prober->key, reader->values, reader->isnull, prober->liveness.rival);
	if (LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, ShareLock, false);
	return false;
}

static void
handle_yield(Call *call)
{
	Prober		prober = {0};
	ResourceOwner owner = CurrentResourceOwner;

	read_probe(&prober, call);
	table_close(prober.rel, NoLock);

	CurrentResourceOwner = CurTransactionResourceOwner;
	for (int i = 0; i < prober.keys.count; i++)
	{
		LOCKTAG		tag;

		set_yield_tag(&tag, prober.key, key_values(&prober.keys, i), key_isnull(&prober.keys, i),
					  GetCurrentTransactionId());
		if (prober.probe.flags & PROBE_YIELDS)
			(void) LockAcquire(&tag, ExclusiveLock, false, false);
		else
			LockRelease(&tag, ExclusiveLock, false);
	}
	CurrentResourceOwner = owner;
}

/* False if the rival is still running when the probe's patience ends. */
static bool
outwait_rival(Prober *prober)
{
	if (prober->probe.patience == WAIT_FOR_EVER)
	{
		wait_for_rival(&prober->liveness);
		return true;
	}
	if (GetCurrentTimestamp() >= prober->deadline)
		return false;

	while (TransactionIdIsInProgress(prober->liveness.rival))
	{
		if (GetCurrentTimestamp() >= prober->deadline)
			return false;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 1,
						 wait_event_for(WAIT_RIVAL_KEY));
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	return true;
}

/* Only this site can tell the user what the other key is. */
static void
refuse_other_key(Prober *prober, int i, TupleTableSlot *row)
{
	const Datum *values = key_values(&prober->keys, i);

	(void) key_read(&prober->reader, row);
	if (!keys_are_identical(prober->key, values, prober->reader.values))
		raise_conflicting_key(prober->key, values, prober->reader.values);
}

static Verdict
judge_rival(Prober *prober, int i, TupleTableSlot *row, TupleTableSlot *stored, RowState state)
{
	if (prober->probe.flags & PROBE_OWN_ROWS)
		return written_since(stored, FirstCommandId) ? MATCH : NO_MATCH;
	if (state == ROW_LIVE && (prober->probe.flags & PROBE_REFUSED))
		refuse_other_key(prober, i, row);
	if (state == ROW_LIVE)
		return MATCH;
	if (state == ROW_ARRIVING && prober->probe.patience == 0 && rival_yields(prober, row))
		return NO_MATCH;
	return outwait_rival(prober) ? START_AGAIN : PENDING_MATCH;
}

static Verdict
lock_parent(Prober *prober, TupleTableSlot *row)
{
	TupleTableSlot *locked = table_slot_create(prober->liveness.rel, NULL);
	ItemPointerData tid = row->tts_tid;
	TM_FailureData failure;
	bool		is_exclusive = (prober->probe.flags & PROBE_EXCLUSIVE) != 0;
	TM_Result	result = table_tuple_lock(prober->liveness.rel, &tid, SnapshotSelf, locked, InvalidCommandId,
										  is_exclusive ? LockTupleExclusive : LockTupleKeyShare,
										  is_exclusive && prober->probe.patience == 0 ? LockWaitSkip : LockWaitBlock,
										  TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS, &failure);

	ExecDropSingleTupleTableSlot(locked);
	return result == TM_Ok ? MATCH : result == TM_WouldBlock ? PENDING_MATCH : START_AGAIN;
}

static Verdict
judge_by_snapshot(Prober *prober, TupleTableSlot *row)
{
	SnapshotData with_own_work = *prober->snapshot;

	with_own_work.curcid = InvalidCommandId;
	if (!table_tuple_satisfies_snapshot(prober->liveness.rel, row, &with_own_work))
		return NO_MATCH;
	if (lock_parent(prober, row) != MATCH)
		raise_write_conflict(TM_Updated);
	return MATCH;
}

/*
 * As on one server, a foreign key ignores rows that are not yet committed; the
 * parent's lock keeps their transactions apart from ours.
 */
static Verdict
judge_relative(Prober *prober, TupleTableSlot *row, RowState state)
{
	if (state == ROW_ARRIVING && !rival_is_prepared(&prober->liveness))
		return NO_MATCH;
	if (state != ROW_ARRIVING && prober->probe.kind == PROBE_PARENTS)
		return lock_parent(prober, row);
	if (state == ROW_LIVE)
		return MATCH;
	wait_for_rival(&prober->liveness);
	return START_AGAIN;
}

/* Adds the row to the reply if it matches key "i".  "stored" is the same row, in its heap. */
static Verdict
consider_row(Prober *prober, int i, TupleTableSlot *row, TupleTableSlot *stored)
{
	const Probe *probe = &prober->probe;
	RowState	state = prober->snapshot ? ROW_LIVE : row_state(&prober->liveness, stored);
	Verdict		verdict;
	int			home = 0;

	CHECK_FOR_INTERRUPTS();
	if (state == ROW_DEAD || state == ROW_CHANGED)
		return state == ROW_DEAD ? NO_MATCH : START_AGAIN;
	if (!(probe->flags & PROBE_LAGGING) && row_is_in(&prober->finder, row, prober->table->lagging_homes))
		return NO_MATCH;
	verdict = probe->kind == PROBE_RIVALS ? judge_rival(prober, i, row, stored, state) :
		prober->snapshot ? judge_by_snapshot(prober, stored) :
		judge_relative(prober, stored, state);
	if (verdict == NO_MATCH || verdict == START_AGAIN)
		return verdict;

	if (verdict == MATCH && (probe->flags & (PROBE_PRIMARIES | PROBE_HOMES)))
		home = home_of_stored_row(&prober->finder, row);
	if (verdict == MATCH && (probe->flags & PROBE_PRIMARIES) &&
		prober->table->homes[home].primary != local_site())
		return NO_MATCH;

	pq_sendint32(prober->reply, prober->keys.homes[i]);
	pq_sendint16(prober->reply, home);
	pq_sendbyte(prober->reply, verdict == PENDING_MATCH);
	put_tid(prober->reply, &row->tts_tid);
	if (prober->asked->is_partitioned)
		pq_sendint32(prober->reply, leaf_number(prober->asked, stored->tts_tableOid));
	return verdict;
}

/* False if it must start again. */
static bool
search_for_key(Prober *prober, KeySearch *search, int i)
{
	bool		found = false;

	key_search_start(search, key_values(&prober->keys, i), key_isnull(&prober->keys, i));
	while (key_search_next(search))
	{
		Verdict		verdict;

		prober->liveness.rel = search->rel;
		verdict = consider_row(prober, i, search->row, search->stored);

		if (verdict == START_AGAIN)
			return false;
		found |= verdict == MATCH;
		if (found && !(prober->probe.flags & PROBE_ALL_ROWS))
			break;
	}
	if (!found && (prober->probe.flags & PROBE_REQUIRED))
		raise_missing_parent(prober->probe.reference, &prober->keys, i);
	return true;
}

static void
search_index(Prober *prober)
{
	KeySearch  *search = key_search_begin(prober->key, prober->keys.key->operand_types,
										  &prober->liveness.every_version);

	search->seeks_identical = (prober->probe.flags & PROBE_OWN_ROWS) != 0;
	for (int i = 0; i < prober->keys.count; i++)
	{
		int			reply_length = prober->reply->len;

		while (!search_for_key(prober, search, i))
		{
			prober->reply->len = reply_length;
			liveness_restart(&prober->liveness);
		}
	}
	key_search_end(search);
}

/* False if it must start again. */
static bool
scan_for_keys(Prober *prober, KeySorter *sorter, TupleTableSlot *row)
{
	KeyReader  *reader = &prober->reader;
	TableScanDesc scan = table_beginscan(prober->rel, &prober->liveness.every_version, 0, NULL);
	bool	   *found = palloc0(prober->keys.count);
	Verdict		verdict = NO_MATCH;

	while (verdict != START_AGAIN && table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		int			position = 0;
		int			end = key_read(reader, row) > 0 ? 0 :
			key_sorter_find(sorter, reader->values, reader->isnull, &position);

		for (; position < end && verdict != START_AGAIN; position++)
		{
			int			i = sorter->order[position];

			if (found[i] && !(prober->probe.flags & PROBE_ALL_ROWS))
				continue;
			verdict = consider_row(prober, i, row, row);
			found[i] |= verdict == MATCH;
		}
	}
	table_endscan(scan);
	return verdict != START_AGAIN;
}

/* Referencing columns need not have an index. */
static void
search_table(Prober *prober)
{
	TupleTableSlot *row = table_slot_create(prober->rel, NULL);
	int			reply_length = prober->reply->len;
	KeySorter	sorter;

	key_sorter_init(&sorter, &prober->keys, prober->key);
	while (!scan_for_keys(prober, &sorter, row))
	{
		prober->reply->len = reply_length;
		liveness_restart(&prober->liveness);
	}
	ExecDropSingleTupleTableSlot(row);
}

static void
search_rows(Prober *prober)
{
	Snapshot	before = NULL;

	key_reader_init(&prober->reader, prober->key);
	liveness_begin(&prober->liveness, prober->rel);

	/*
	 * The statement may have deleted a parent that still decides a row's
	 * home.
	 */
	home_finder_init(&prober->finder, prober->table, SnapshotSelf);
	if (prober->table->follows_parent)
	{
		before = RegisterSnapshot(GetLatestSnapshot());
		before->curcid = prober->probe.command_id;
		home_finder_init(&prober->old_finder, prober->table, before);
		prober->finder.fallback = &prober->old_finder;
	}

	if (OidIsValid(prober->key->index))
		search_index(prober);
	else
		search_table(prober);

	home_finder_end(&prober->finder);
	home_finder_end(&prober->old_finder);
	UnregisterSnapshot(before);
	liveness_end(&prober->liveness);
}

/* Some may have an index that the table lacks. */
static void
search_each_leaf(const Prober *prober)
{
	ListCell   *cell;

	foreach(cell, prober->table->leaves)
	{
		Prober		part = *prober;

		part.rel = table_open(lfirst_oid(cell), AccessShareLock);
		part.table = table_require(lfirst_oid(cell));
		part.key = key_in_partition(prober->key, lfirst_oid(cell));
		search_rows(&part);
		table_close(part.rel, NoLock);
	}
}

static void
handle_probe(Call *call)
{
	Prober		prober = {0};

	read_probe(&prober, call);

	/* While the snapshot is kept, no row that is found can be vacuumed. */
	if (call->statement != NULL)
		(void) call_snapshot(call);
	if (prober.probe.flags & PROBE_IN_SNAPSHOT)
	{
		prober.snapshot = call_snapshot(call);
		table_check_snapshot(prober.table->relid, prober.snapshot);
	}
	if (prober.probe.patience > 0)
		prober.deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), prober.probe.patience);
	if (prober.table->is_partitioned && !OidIsValid(prober.key->index))
		search_each_leaf(&prober);
	else
		search_rows(&prober);
	table_close(prober.rel, NoLock);
}

void
probe_site_init(void)
{
	serve_register(REQUEST_PROBE, handle_probe);
	serve_register(REQUEST_YIELD, handle_yield);
}

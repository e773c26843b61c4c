/*
 * row_lock.c
 *		Locking rows at their primaries.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/partitions.h"
#include "executor/executor.h"
#include "executor/group_rows.h"
#include "executor/liveness.h"
#include "executor/row_lock.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/cut.h"
#include "transaction/serve.h"
#include "transaction/news.h"
#include "utils/hsearch.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* The table, or the partition, in which a site is locking rows. */
typedef struct Store
{
	Relation	rel;
	TupleTableSlot *row;
	RowConverter converter;
} Store;

void
raise_write_conflict(TM_Result result)
{
	if (result == TM_SelfModified || result == TM_Invisible)
		ereport(ERROR,
				errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
				errmsg("tuple to be changed was already modified by an operation triggered by the current command"));
	ereport(ERROR,
			errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not serialize access due to concurrent update"));
}

void
refuse_if_moved_with_parent(Relation rel, ItemPointerData successor)
{
	GlobalTable *table = ItemPointerIndicatesMovedPartitions(&successor) ? table_get(RelationGetRelid(rel)) : NULL;

	if (table != NULL && table->follows_parent)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot lock or change a row of \"%s\" that this transaction has moved since the statement began",
					   RelationGetRelationName(rel)),
				errdetail("The table's rows move with their parents."),
				errhint("Change the parent in an AFTER trigger, or once the statement has ended."));
}

void
raise_second_write(CmdType statement)
{
	ereport(ERROR,
			errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg("%s command cannot affect row a second time",
				   statement == CMD_MERGE ? "MERGE" : "ON CONFLICT DO UPDATE"),
			errhint("Give it at most one row for each row of the table."));
}

static bool
is_in_snapshot(Relation rel, TupleTableSlot *row, Snapshot snapshot)
{
	return table_tuple_satisfies_snapshot(rel, row, snapshot) || written_since(row, FirstCommandId);
}

/*
 * The newest version, unless the isolation level forbids it.  An upsert seeks its key
 * again, so to it a row that has moved is only gone.  Its probe keeps the versions.
 */
static TM_Result
lock_version(Relation rel, ItemPointer tid, TupleTableSlot *row, const LockRules *rules,
			 TM_FailureData *failure)
{
	uint8		flags = TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS;
	bool		has_followed = false;

	if (!IsolationUsesXactSnapshot() && rules->statement != CMD_INSERT)
		flags |= TUPLE_LOCK_FLAG_FIND_LAST_VERSION;
	for (;; has_followed = true)
	{
		TM_Result	result = table_tuple_lock(rel, tid, GetActiveSnapshot(), row, rules->command_id,
											  rules->mode, rules->wait_policy, flags, failure);

		failure->traversed |= has_followed;
		if (result != TM_Updated || IsolationUsesXactSnapshot())
			return result;
		if (ItemPointerIndicatesMovedPartitions(&failure->ctid))
			return TM_Deleted;
		*tid = failure->ctid;
	}
}

LockOutcome
lock_stored_row(Relation rel, ItemPointer tid, TupleTableSlot *row, const LockRules *rules)
{
	TM_FailureData failure;
	TM_Result	result;

	if (rules->only_fetches)
		return table_tuple_fetch_row_version(rel, tid, SnapshotAny, row) ? ROW_LOCKED : ROW_SKIPPED;
	result = lock_version(rel, tid, row, rules, &failure);
	if (result == TM_Ok && rules->snapshot != NULL && !is_in_snapshot(rel, row, rules->snapshot))
		raise_write_conflict(TM_Updated);
	if (result == TM_Ok)
		return failure.traversed ? NEWER_VERSION_LOCKED : ROW_LOCKED;
	if (result == TM_Invisible && rules->statement == CMD_NOTHING)
		return ROW_LOCKED;
	if ((result == TM_Invisible && rules->statement == CMD_INSERT) ||
		(result == TM_SelfModified && rules->statement == CMD_MERGE &&
		 failure.cmax == rules->command_id))
		raise_second_write(rules->statement);
	if (result == TM_SelfModified && rules->will_write && failure.cmax != rules->command_id)
		refuse_if_moved_with_parent(rel, failure.ctid);
	if (result == TM_WouldBlock || (result == TM_Deleted && !IsolationUsesXactSnapshot()) ||
		(result == TM_SelfModified && (!rules->will_write || failure.cmax == rules->command_id)))
		return ROW_SKIPPED;
	raise_write_conflict(result);
	return ROW_SKIPPED;
}

TupleTableSlot *
recheck_slot(EPQState *epq, Relation rel, Index rti)
{
	if (rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE && epq->relsubs_slot[rti - 1] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(epq->parentestate->es_query_cxt);

		epq->relsubs_slot[rti - 1] = ExecInitExtraTupleSlot(epq->parentestate, RelationGetDescr(rel),
															&TTSOpsHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	return EvalPlanQualSlot(epq, rel, rti);
}

/* NULL unless it is partitioned, and its rows' addresses then travel with a leaf's number. */
static GlobalTable *
partitioned_table(Relation rel)
{
	return rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ?
		table_require(RelationGetRelid(rel)) : NULL;
}

static void
close_store(Store *store)
{
	if (store->rel == NULL)
		return;
	ExecDropSingleTupleTableSlot(store->row);
	table_close(store->rel, NoLock);
}

/* Rows of one leaf mostly come together. */
static void
turn_to_store(Store *store, Relation rel, StringInfo body)
{
	GlobalTable *table = partitioned_table(rel);
	Oid			relid = table ? numbered_leaf(table, (int) pq_getmsgint(body, sizeof(int32))) :
		RelationGetRelid(rel);

	if (store->rel != NULL && RelationGetRelid(store->rel) == relid)
		return;
	close_store(store);
	store->rel = table_open(relid, RowShareLock);
	store->row = table_slot_create(store->rel, NULL);
	if (table != NULL)
		store->converter = make_converter(table_require(relid), table);
}

static void
handle_lock(Call *call)
{
	Relation	rel = table_open(get_relation(call, RowShareLock), NoLock);
	RowCodec   *codec = codec_create(RelationGetDescr(rel), call->is_local);
	Store		store = {0};
	LockRules	rules = {.command_id = call->command_id};

	rules.mode = (LockTupleMode) get_number(call->body, 1, LockTupleExclusive + 1);
	rules.wait_policy = (LockWaitPolicy) get_number(call->body, 1, LockWaitError + 1);
	rules.will_write = pq_getmsgbyte(call->body);
	rules.returns_rows = pq_getmsgbyte(call->body);
	rules.only_fetches = pq_getmsgbyte(call->body);
	rules.statement = (CmdType) get_number(call->body, 1, CMD_NOTHING + 1);
	rules.snapshot = pq_getmsgbyte(call->body) ? call_snapshot(call) : NULL;
	if (!call->is_local)
		get_query_news(call->body);

	while (buffer_has_more(call->body))
	{
		ItemPointerData tid;
		LockOutcome outcome;

		CHECK_FOR_INTERRUPTS();
		turn_to_store(&store, rel, call->body);
		get_stored_tid(call, store.rel, store.row, &tid);
		outcome = lock_stored_row(store.rel, &tid, store.row, &rules);
		pq_sendbyte(call->reply, outcome);
		if (outcome == NEWER_VERSION_LOCKED || (outcome == ROW_LOCKED && rules.returns_rows))
		{
			put_tid(call->reply, &store.row->tts_tid);
			codec_put_row(codec, call->reply, convert_row(&store.converter, store.row));
		}
	}
	if (!call->is_local)
		put_reply_news(call->reply);
	close_store(&store);
	table_close(rel, NoLock);
}

void
row_lock_init(void)
{
	serve_register(REQUEST_LOCK, handle_lock);
}

/* Returns the sites of the rows. */
static SiteSet
skip_repeats(RowLock *locks, int count, const LockRules *rules)
{
	HASHCTL		control = {.keysize = sizeof(uint32[4]),.entrysize = sizeof(uint32[4]),
	.hcxt = CurrentMemoryContext};
	HTAB	   *seen = count > 1 && !rules->allows_repeats ?
		hash_create("ddb locked rows", count, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT) : NULL;
	SiteSet		sites = 0;

	for (RowLock *lock = locks; lock < locks + count; lock++)
	{
		uint32		address[4] = {lock->site, lock->leaf, ItemPointerGetBlockNumber(&lock->tid),
		ItemPointerGetOffsetNumber(&lock->tid)};

		lock->is_repeat = false;
		if (seen != NULL)
			(void) hash_search(seen, address, HASH_ENTER, &lock->is_repeat);
		lock->outcome = lock->is_repeat ? ROW_SKIPPED : ROW_LOCKED;
		lock->row = NULL;
		sites |= SITE_BIT(lock->site);
	}
	return sites;
}

static Request *
make_request(Relation rel, int site, const RowLock *locks, int count, const LockRules *rules)
{
	Request    *request = request_new(site, REQUEST_LOCK,
									  rules->only_fetches ? INVOLVE_READ : INVOLVE_WRITE);
	GlobalTable *table = partitioned_table(rel);

	request->command_id = rules->command_id;
	put_relation(request, RelationGetRelid(rel));
	pq_sendbyte(&request->body, rules->mode);
	pq_sendbyte(&request->body, rules->wait_policy);
	pq_sendbyte(&request->body, rules->will_write);
	pq_sendbyte(&request->body, rules->returns_rows);
	pq_sendbyte(&request->body, rules->only_fetches);
	pq_sendbyte(&request->body, rules->statement);
	pq_sendbyte(&request->body, rules->snapshot != NULL);
	if (!request->is_local)
		put_query_news(&request->body, site);
	if (rules->snapshot != NULL)
	{
		request->statement = statement_begin(CurrentMemoryContext, rules->snapshot);
		cut_settle(cut_find(rules->snapshot), SITE_BIT(site));
		cut_attach(cut_find(rules->snapshot), request);
	}
	for (const RowLock *lock = locks; lock < locks + count; lock++)
	{
		if (lock->site != site || lock->outcome == ROW_SKIPPED)
			continue;
		if (table != NULL)
			pq_sendint32(&request->body, leaf_number(table, lock->leaf));
		put_tid(&request->body, &lock->tid);
	}
	return request;
}

static void
read_outcomes(Relation rel, Request *request, RowLock *locks, int count, const LockRules *rules)
{
	TupleDesc	desc = RelationGetDescr(rel);
	StringInfo	reply = request_reply(request);
	RowCodec   *codec = codec_create(desc, request->is_local);
	Datum	   *values = palloc((desc->natts + 1) * sizeof(Datum));
	bool	   *isnull = palloc((desc->natts + 1) * sizeof(bool));

	if (!request->is_local)
		take_reply_news(reply, request->site);
	for (RowLock *lock = locks; lock < locks + count; lock++)
	{
		if (lock->site != request->site || lock->outcome == ROW_SKIPPED)
			continue;
		lock->outcome = (LockOutcome) get_number(reply, 1, ROW_SKIPPED + 1);
		if (lock->outcome == NEWER_VERSION_LOCKED ||
			(lock->outcome == ROW_LOCKED && rules->returns_rows))
		{
			get_tid(reply, &lock->tid);
			codec_get(codec, reply, values, isnull);
			lock->row = heap_form_tuple(desc, values, isnull);
			lock->row->t_self = lock->tid;
			lock->row->t_tableOid = lock->leaf;
		}
	}
}

void
lock_rows(Relation rel, RowLock *locks, int count, const LockRules *rules)
{
	GlobalTable *table = table_get(RelationGetRelid(rel));
	bool		may_wait = rules->wait_policy == LockWaitBlock && !rules->only_fetches;
	List	   *requests = NIL;
	SiteSet		sites;
	ListCell   *cell;

	if (table_is_split(table))
	{
		lock_split_rows(table, locks, count, rules);
		return;
	}
	sites = skip_repeats(locks, count, rules);

	/* In the same order from every origin, so that two statements queue. */
	participants_require(sites);
	foreach_site(site, sites)
	{
		Request    *request = make_request(rel, site, locks, count, rules);

		if (!may_wait)
		{
			requests = lappend(requests, request);
			continue;
		}
		request_send(request);
		read_outcomes(rel, request, locks, count, rules);
	}
	requests_send(requests);
	foreach(cell, requests)
		read_outcomes(rel, lfirst(cell), locks, count, rules);
}

/*
 * site_cursor.c
 *		A query running on this site's own rows, for a statement here or elsewhere.
 *
 * These are not portals, because the origin's cursor may be older than a
 * savepoint that is rolled back after its first fetch.
 */
#include "postgres.h"

#include "access/xact.h"
#include "compat.h"
#include "executor/site_cursor.h"
#include "executor/site_input.h"
#include "executor/site_parallel.h"
#include "executor/stock.h"
#include "executor/tstoreReceiver.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "transaction/news.h"
#include "transaction/serve.h"
#include "utils/snapmgr.h"

typedef struct ServedCursor
{
	uint32		number;
	MemoryContext context;
	ResourceOwner owner;
	SubTransactionId made_in;
	QueryDesc  *query;			/* NULL once a write has run */
	RowCodec   *codec;
	QueryEnvironment *inputs;
	File		stock;			/* or 0 */

	/* A write runs to its end at once. */
	uint64		processed;
	Tuplestorestate *returned;
	TupleTableSlot *returned_row;
} ServedCursor;

static QueryDesc *
start_query(PlannedStmt *stmt, const char *sql, ParamListInfo params, QueryEnvironment *inputs,
			Snapshot snapshot, DestReceiver *receiver, bool fires_triggers)
{
	QueryDesc  *query = CreateQueryDesc(stmt, pstrdup(sql), snapshot, InvalidSnapshot, receiver,
										params, inputs, 0);

	table_check_snapshot(table_changed_after(stmt, snapshot), snapshot);
	PushActiveSnapshot(query->snapshot);
	ExecutorStart(query, fires_triggers ? 0 : EXEC_FLAG_SKIP_TRIGGERS);
	PopActiveSnapshot();
	return query;
}

Oid
table_changed_after(const PlannedStmt *stmt, Snapshot snapshot)
{
	ListCell   *cell;

	foreach(cell, stmt->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION && snapshot_predates_layout(snapshot, rte->relid))
			return rte->relid;
	}
	return InvalidOid;
}

QueryDesc *
local_cursor_open(const SiteQuery *query, Snapshot snapshot)
{
	ParamListInfo params = values_as_params(&query->params);

	return start_query(site_plan_get(query, params), query->sql, params, query->inputs,
					   snapshot, None_Receiver, false);
}

/* The active snapshot must be the cursor's, or one like it. */
TupleTableSlot *
local_cursor_next(QueryDesc *cursor)
{
	EState	   *estate = cursor->estate;
	MemoryContext caller;
	TupleTableSlot *row;

	if (cursor->plannedstmt->parallelModeNeeded)
		return parallel_next(cursor);
	caller = MemoryContextSwitchTo(estate->es_query_cxt);
	ResetPerTupleExprContext(estate);
	row = ExecProcNode(cursor->planstate);
	if (TupIsNull(row))
		row = NULL;
	else if (estate->es_junkFilter != NULL)
		row = ExecFilterJunk(estate->es_junkFilter, row);
	MemoryContextSwitchTo(caller);
	return row;
}

void
local_cursor_close(QueryDesc *cursor)
{
	parallel_end(cursor);
	ExecutorFinish(cursor);
	ExecutorEnd(cursor);
	FreeQueryDesc(cursor);
}

static DestReceiver *
receiver_for(Tuplestorestate *store)
{
	DestReceiver *receiver = store ? CreateTuplestoreDestReceiver() : None_Receiver;

	if (store != NULL)
		SetTuplestoreDestReceiverParams(receiver, store, CurrentMemoryContext, false, NULL, NULL);
	return receiver;
}

static uint64
run_to_end(QueryDesc *query)
{
	uint64		processed;

	PushActiveSnapshot(query->snapshot);
	run_executor(query);
	processed = query->estate->es_processed;
	local_cursor_close(query);
	PopActiveSnapshot();
	return processed;
}

uint64
local_plan_write(PlannedStmt *stmt, const EState *outer, Tuplestorestate *returned)
{
	return run_to_end(start_query(stmt, outer->es_sourceText, outer->es_param_list_info, NULL,
								  outer->es_snapshot, receiver_for(returned), true));
}

uint64
local_member_write(const SiteQuery *query, Snapshot snapshot, Tuplestorestate *returned)
{
	ParamListInfo params = values_as_params(&query->params);

	return run_to_end(start_query(site_plan_get(query, params), query->sql, params, NULL, snapshot,
								  receiver_for(returned), false));
}

void
put_site_query(StringInfo out, const SiteQuery *query)
{
	const Values *params = &query->params;

	put_string(out, query->sql);
	pq_sendbyte(out, query->is_generic);
	pq_sendbyte(out, query->may_lag);
	pq_sendbyte(out, max_parallel_workers_per_gather == 0);
	pq_sendbyte(out, query->starts_fast);
	pq_sendint16(out, params->count);
	for (int i = 0; i < params->count; i++)
		put_type(out, params->types[i]);
	codec_put(codec_create(values_desc(params), false), out, params->datums, params->isnull);
}

static void
get_site_query(StringInfo in, SiteQuery *query)
{
	Values	   *params = &query->params;

	query->sql = get_required_string(in);
	query->is_generic = pq_getmsgbyte(in);
	query->may_lag = pq_getmsgbyte(in);
	query->is_serial = pq_getmsgbyte(in);
	query->starts_fast = pq_getmsgbyte(in);
	values_allocate(params, (int) pq_getmsgint(in, sizeof(int16)));
	for (int i = 0; i < params->count; i++)
		params->types[i] = get_type(in);
	codec_get(codec_create(values_desc(params), false), in, params->datums, params->isnull);
}

static void
run_write(ServedCursor *cursor, PlannedStmt *stmt, const char *sql, ParamListInfo params,
		  Snapshot snapshot)
{
	QueryDesc  *query;

	if (stmt->hasReturning)
		cursor->returned = tuplestore_begin_heap(false, false, work_mem);
	query = start_query(stmt, sql, params, NULL, snapshot, receiver_for(cursor->returned), true);
	if (stmt->hasReturning)
		cursor->returned_row = MakeSingleTupleTableSlot(CreateTupleDescCopy(query->tupDesc),
														&TTSOpsMinimalTuple);
	cursor->codec = codec_create(query->tupDesc, false);

	cursor->processed = run_to_end(query);
}

static void
open_cursor(ServedCursor *cursor, Call *call)
{
	SiteQuery	query = {0};
	ParamListInfo params;
	PlannedStmt *stmt;

	get_query_news(call->body);
	get_site_query(call->body, &query);
	query.inputs = cursor->inputs = get_inputs(call->body, cursor->inputs);
	params = values_as_params(&query.params);
	stmt = site_plan_get(&query, params);
	if (stmt->commandType != CMD_SELECT)
		run_write(cursor, stmt, query.sql, params, call_snapshot(call));
	else
	{
		cursor->query = start_query(stmt, query.sql, params, query.inputs, call_snapshot(call),
									None_Receiver, false);
		cursor->codec = codec_create(cursor->query->tupDesc, false);
	}
}

static TupleTableSlot *
next_row(ServedCursor *cursor)
{
	if (cursor->query != NULL)
		return local_cursor_next(cursor->query);
	if (cursor->returned != NULL &&
		tuplestore_gettupleslot(cursor->returned, true, false, cursor->returned_row))
		return cursor->returned_row;
	return NULL;
}

/* Returns whether more may follow. */
static bool
put_rows(ServedCursor *cursor, Call *call, int size, uint32 max_rows)
{
	StringInfo	reply = call->reply;
	MemoryContext reply_context = GetMemoryChunkContext(reply->data);
	int			start = reply->len;
	uint32		count = 0;
	TupleTableSlot *row;

	pq_sendbyte(reply, false);
	pq_sendint64(reply, cursor->processed);
	pq_sendint32(reply, 0);

	PushActiveSnapshot(call_snapshot(call));
	while ((row = next_row(cursor)) != NULL)
	{
		slot_getallattrs(row);
		MemoryContextSwitchTo(reply_context);
		codec_put_row(cursor->codec, reply, row);
		MemoryContextSwitchTo(cursor->context);
		if (++count >= max_rows || reply->len >= size)
			break;
	}
	PopActiveSnapshot();

	count = pg_hton32(count);
	memcpy(&reply->data[start + 1 + sizeof(int64)], &count, sizeof(count));
	reply->data[start] = row != NULL;
	return row != NULL;
}

static void
drop_kept_rows(ServedCursor *cursor)
{
	if (cursor->stock > 0)
		FileClose(cursor->stock);
	cursor->stock = 0;
	end_inputs(cursor->inputs);
	cursor->inputs = NULL;
}

/* A stock, or inputs that await their query, were for a statement that has now failed. */
static void
roll_back_cursor(void *arg, SubTransactionId id)
{
	ServedCursor *cursor = arg;

	if (cursor->made_in >= id && cursor->query == NULL)
		drop_kept_rows(cursor);
}

static void
close_cursor(void *arg)
{
	ServedCursor *cursor = arg;
	ResourceOwner caller = CurrentResourceOwner;

	CurrentResourceOwner = cursor->owner;
	if (cursor->query != NULL)
		local_cursor_close(cursor->query);
	if (cursor->returned != NULL)
		tuplestore_end(cursor->returned);
	drop_kept_rows(cursor);
	CurrentResourceOwner = caller;

	ResourceOwnerRelease(cursor->owner, RESOURCE_RELEASE_BEFORE_LOCKS, true, false);
	ResourceOwnerRelease(cursor->owner, RESOURCE_RELEASE_LOCKS, true, false);
	ResourceOwnerRelease(cursor->owner, RESOURCE_RELEASE_AFTER_LOCKS, true, false);
	ResourceOwnerDelete(cursor->owner);
	MemoryContextDelete(cursor->context);
}

/* While it runs, a cursor belongs to the subtransaction that its error would end. */
static ServedCursor *
take_cursor(Call *call, uint32 number)
{
	ListCell   *cell;

	if (call->statement == NULL)
		elog(ERROR, "request for rows names no statement");
	foreach(cell, call->statement->cursors)
	{
		ServedCursor *cursor = lfirst(cell);

		if (cursor->number != number)
			continue;
		call->statement->cursors = list_delete_cell(call->statement->cursors, cell);
		ResourceOwnerNewParent(cursor->owner, CurTransactionResourceOwner);
		MemoryContextSetParent(cursor->context, CurTransactionContext);
		return cursor;
	}
	return NULL;
}

static void
keep_as_stock(ServedCursor *cursor, Call *call)
{
	StockOrder *order = get_stock_order(call);
	Stock		stock;

	open_cursor(cursor, call);
	cursor->stock = stock_fill(&stock, order, cursor->query);
	local_cursor_close(cursor->query);
	cursor->query = NULL;
	(void) put_rows(cursor, call, 0, 0);
	put_stock(call->reply, &stock);
}

/* Returns whether the cursor is to stay. */
static bool
do_step(ServedCursor *cursor, Call *call, RequestKind kind)
{
	int			size;
	uint32		max_rows;
	bool		stays;

	if (kind == REQUEST_INPUT || kind == REQUEST_PULL)
	{
		cursor->inputs = kind == REQUEST_PULL ? serve_pull(call) :
			get_inputs(call->body, cursor->inputs);
		return true;
	}
	size = (int) pq_getmsgint(call->body, sizeof(int32));
	max_rows = pq_getmsgint(call->body, sizeof(int32));
	if (kind == REQUEST_QUERY)
		open_cursor(cursor, call);
	else if (kind == REQUEST_STOCK)
		keep_as_stock(cursor, call);
	stays = kind == REQUEST_STOCK || put_rows(cursor, call, size, max_rows);
	put_reply_news(call->reply);
	return stays;
}

static ServedCursor *
cursor_for(Call *call)
{
	uint32		number = pq_getmsgint(call->body, sizeof(int32));
	bool		is_new = pq_getmsgbyte(call->body);
	ServedCursor *cursor = take_cursor(call, number);
	MemoryContext context;

	if (!is_new && cursor == NULL)
		ereport(ERROR,
				errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the cursor was lost to an earlier error or a broken connection"));
	if (!is_new)
		return cursor;

	/* The origin is scanning again. */
	if (cursor != NULL)
		close_cursor(cursor);
	context = AllocSetContextCreate(CurTransactionContext, "ddb cursor", ALLOCSET_DEFAULT_SIZES);
	cursor = MemoryContextAllocZero(context, sizeof(ServedCursor));
	cursor->number = number;
	cursor->context = context;
	cursor->made_in = GetCurrentSubTransactionId();
	cursor->owner = ResourceOwnerCreate(CurTransactionResourceOwner, "ddb cursor");
	return cursor;
}

static void
run_cursor(Call *call, RequestKind kind)
{
	ServedCursor *cursor = cursor_for(call);
	ResourceOwner owner = CurrentResourceOwner;
	MemoryContext caller = MemoryContextSwitchTo(cursor->context);
	bool		has_more;

	CurrentResourceOwner = cursor->owner;
	has_more = do_step(cursor, call, kind);
	CurrentResourceOwner = owner;

	MemoryContextSwitchTo(TopTransactionContext);
	if (has_more)
	{
		call->statement->cursors = lappend(call->statement->cursors, cursor);
		ResourceOwnerNewParent(cursor->owner, TopTransactionResourceOwner);
		MemoryContextSetParent(cursor->context, TopTransactionContext);
	}
	MemoryContextSwitchTo(caller);
	if (!has_more)
		close_cursor(cursor);
}

static void
handle_input(Call *call)
{
	run_cursor(call, REQUEST_INPUT);
}

static void
handle_query(Call *call)
{
	run_cursor(call, REQUEST_QUERY);
}

static void
handle_fetch(Call *call)
{
	run_cursor(call, REQUEST_FETCH);
}

static void
handle_stock(Call *call)
{
	run_cursor(call, REQUEST_STOCK);
}

static void
handle_pull(Call *call)
{
	run_cursor(call, REQUEST_PULL);
}

void
site_cursor_init(void)
{
	site_plan_init();
	serve_register(REQUEST_INPUT, handle_input);
	serve_register(REQUEST_QUERY, handle_query);
	serve_register(REQUEST_FETCH, handle_fetch);
	serve_register(REQUEST_STOCK, handle_stock);
	serve_register(REQUEST_PULL, handle_pull);
	close_served_cursor = close_cursor;
	roll_back_served_cursor = roll_back_cursor;
}

/*
 * stream.c
 *		The rows of a query at one site, as they arrive.
 *
 * Rows come in replies of bounded size, and the next is asked for as soon as one
 * arrives.  Memory stays flat, and any number of scans share a connection.
 */
#include "postgres.h"

#include "executor/stream.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "portability/instr_time.h"
#include "transaction/cut.h"
#include "transaction/news.h"
#include "utils/portal.h"

#define FIRST_REPLY_SIZE (256 * 1024)
#define MAX_REPLY_SIZE (1024 * 1024)

/* Rows of no columns take no bytes. */
#define MAX_REPLY_ROWS 1000000

Statement *
statement_of(EState *estate)
{
	Statement  *statement;

	while (estate->es_epq_active != NULL)
		estate = estate->es_epq_active->parentestate;
	statement = statement_find(estate->es_query_cxt);
	return statement ? statement : statement_begin(estate->es_query_cxt, estate->es_snapshot);
}

bool
statement_is_paused(const Statement *statement)
{
	return statement->portal != NULL && statement->portal->status == PORTAL_READY;
}

uint32
current_lender(void)
{
	ListCell   *cell;

	foreach(cell, statements_in_progress())
	{
		const Statement *statement = lfirst(cell);

		if (statement->lender == statement->id && !statement_is_paused(statement))
			return statement->id;
	}
	return 0;
}

void
statement_reads_link(EState *estate, Oid server)
{
	Statement  *statement = statement_of(estate);
	const PlannedStmt *stmt = estate->es_plannedstmt;
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(statement));

	statement->only_reads = stmt->commandType == CMD_SELECT && !stmt->hasModifyingCTE &&
		stmt->rowMarks == NIL;
	statement->lender = current_lender();
	statement->links_read = lappend_oid(statement->links_read, server);
	MemoryContextSwitchTo(caller);
}

/* Each request has a context of its own, with which its reply is freed. */
static void
ask(Stream *stream, const SiteQuery *query, Involvement involvement)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(stream->context, "ddb rows",
																	   ALLOCSET_DEFAULT_SIZES));
	Request    *request = request_new(stream->site,
									  query == NULL ? REQUEST_FETCH :
									  stream->stock_order ? REQUEST_STOCK :
									  REQUEST_QUERY,
									  involvement);

	request->statement = stream->statement;
	request->reads_ahead = query == NULL && stream->demand == 0;
	pq_sendint32(&request->body, stream->cursor);
	pq_sendbyte(&request->body, query != NULL && stream->sent_input == NULL && stream->pull == NULL);
	pq_sendint32(&request->body, stream->size);
	pq_sendint32(&request->body,
				 stream->demand > 0 ? Min(stream->demand, MAX_REPLY_ROWS) : MAX_REPLY_ROWS);
	if (request->kind == REQUEST_STOCK)
		put_stock_order(request, stream->stock_order);
	if (query != NULL)
	{
		put_query_news(&request->body, stream->site);
		put_site_query(&request->body, query);
	}
	if (query != NULL && stream->input != NULL)
		appendBinaryStringInfo(&request->body, stream->input->data, stream->input->len);
	request->never_waits = stream->never_waits;
	if (stream->cut != NULL)
		cut_attach(stream->cut, request);
	request_send(request);
	MemoryContextSwitchTo(caller);

	stream->pending = request;
	stream->has_more = false;
	stream->size = Min(stream->size * 2, MAX_REPLY_SIZE);
}

static Request *
send_ahead_of_query(Stream *stream, RequestKind kind, const StringInfoData *body)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(stream->context, "ddb input", ALLOCSET_DEFAULT_SIZES));
	Request    *request = request_new(stream->site, kind, stream->involvement);

	request->statement = stream->statement;
	pq_sendint32(&request->body, stream->cursor);
	pq_sendbyte(&request->body, stream->sent_input == NULL && stream->pull == NULL);
	appendBinaryStringInfo(&request->body, body->data, body->len);
	if (cut_find(stream->statement->snapshot) != NULL)
		cut_attach(cut_find(stream->statement->snapshot), request);
	request_send(request);
	MemoryContextSwitchTo(caller);

	if (stream->usage != NULL)
		stream->usage->bytes += request->body.len;
	return request;
}

/* One part travels while the next is made. */
void
stream_send_input(Stream *stream)
{
	Request    *previous = stream->sent_input;

	stream->sent_input = send_ahead_of_query(stream, REQUEST_INPUT, stream->input);
	resetStringInfo(stream->input);
	if (previous == NULL)
		return;
	(void) request_reply(previous);
	MemoryContextDelete(GetMemoryChunkContext(previous));
}

void
stream_send_pull(Stream *stream, const StringInfoData *body)
{
	stream->pull = send_ahead_of_query(stream, REQUEST_PULL, body);
}

StringInfo
stream_await_pull(Stream *stream)
{
	instr_time	start;
	StringInfo	reply;

	INSTR_TIME_SET_CURRENT(start);
	reply = request_reply(stream->pull);
	if (stream->usage != NULL)
		usage_add_wait(stream->usage, start);
	return reply;
}

/* A new cursor takes its place, if it was made at all, and ends for lack of rows. */
void
stream_release_stock(Statement *statement, int site, uint32 cursor)
{
	Request    *request = request_new(site, REQUEST_FETCH, INVOLVE_READ);

	request->statement = statement;
	request->reads_ahead = true;
	pq_sendint32(&request->body, cursor);
	pq_sendbyte(&request->body, true);
	pq_sendint32(&request->body, 0);
	pq_sendint32(&request->body, 0);
	if (!connection_is_lost(participants[site].connection))
		request_send(request);
}

void
stream_open(Stream *stream, const SiteQuery *query, TupleDesc desc, Involvement first)
{
	MemoryContext caller = MemoryContextSwitchTo(stream->context);

	stream->ncolumns = desc->natts;
	if (stream->site == local_site())
		stream->local = local_cursor_open(query, stream->statement->snapshot);
	else
	{
		stream->codec = codec_create(desc, false);
		stream->size = FIRST_REPLY_SIZE;
		stream->cut = cut_find(stream->statement->snapshot);
		stream->commits = first == INVOLVE_ONCE && stream->involvement == INVOLVE_WRITE;
		ask(stream, query, first);
	}
	MemoryContextSwitchTo(caller);
}

/* A cursor that is left open at another site ends with its statement. */
void
stream_close(Stream *stream)
{
	if (stream->link != NULL)
		link_stream_close(stream);
	if (stream->local != NULL)
		local_cursor_close(stream->local);
	stream->local = NULL;
	stream->pending = stream->current = NULL;
	stream->rows_left = 0;
	stream->has_more = false;
}

Command *
stream_awaited(const Stream *stream)
{
	if (stream->link != NULL)
		return link_stream_awaited(stream);
	if (stream->rows_left > 0 || stream->pending == NULL)
		return NULL;
	return stream->pending->command->connection ? stream->pending->command : NULL;
}

static double
milliseconds_since(instr_time start)
{
	instr_time	elapsed;

	INSTR_TIME_SET_CURRENT(elapsed);
	INSTR_TIME_SUBTRACT(elapsed, start);
	return INSTR_TIME_GET_MILLISEC(elapsed);
}

void
usage_add_wait(SiteUsage *usage, instr_time start)
{
	usage->wait_ms += milliseconds_since(start);
	usage->requests++;
}

/* A cancel must not fail a write that has committed.  The wait for news is short, and has a limit. */
static void
await_commit(Stream *stream)
{
	StringInfo	reply = request_outcome(stream->pending);

	stream->commits = false;
	HOLD_CANCEL_INTERRUPTS();
	take_reply_news(reply, stream->site);
	QueryCancelPending = false;
	RESUME_CANCEL_INTERRUPTS();
}

static StringInfo
await_reply(Stream *stream)
{
	SiteUsage  *usage = stream->usage;
	StringInfo	reply = &stream->pending->reply;
	instr_time	start;

	INSTR_TIME_SET_CURRENT(start);
	if (stream->cut != NULL)
		cut_await(stream->cut, stream->pending);
	stream->cut = NULL;
	if (stream->commits)
		await_commit(stream);
	else
		take_reply_news(request_reply(stream->pending), stream->site);
	if (usage != NULL)
	{
		usage_add_wait(usage, start);
		usage->bytes += stream->pending->body.len + reply->len;
		usage->work_ms += (double) stream->pending->time_there / 1000;
	}
	return reply;
}

static void
take_reply(Stream *stream)
{
	StringInfo	reply;

	if (stream->current != NULL)
		MemoryContextDelete(GetMemoryChunkContext(stream->current));
	stream->current = NULL;

	reply = await_reply(stream);
	stream->current = stream->pending;
	stream->pending = NULL;
	stream->has_more = pq_getmsgbyte(reply);
	stream->processed = pq_getmsgint64(reply);
	stream->rows_left = pq_getmsgint(reply, sizeof(int32));
	if (stream->has_more && stream->demand == 0)
		ask(stream, NULL, stream->involvement);
}

void
stream_work_ahead(Stream *stream)
{
	instr_time	start;

	if (stream->local == NULL || stream->has_worked_ahead)
		return;
	INSTR_TIME_SET_CURRENT(start);
	stream->row_ahead = local_cursor_next(stream->local);
	stream->has_worked_ahead = true;
	if (stream->usage != NULL)
		stream->usage->work_ms += milliseconds_since(start);
}

static bool
next_local_row(Stream *stream, Datum *values, bool *isnull)
{
	TupleTableSlot *row = stream->has_worked_ahead ? stream->row_ahead :
		local_cursor_next(stream->local);

	stream->has_worked_ahead = false;
	if (row == NULL)
		return false;
	slot_getallattrs(row);
	memcpy(values, row->tts_values, stream->ncolumns * sizeof(Datum));
	memcpy(isnull, row->tts_isnull, stream->ncolumns * sizeof(bool));
	return true;
}

static bool
next_remote_row(Stream *stream, Datum *values, bool *isnull)
{
	while (stream->rows_left == 0)
	{
		if (stream->has_more)
			ask(stream, NULL, stream->involvement);
		if (stream->pending == NULL)
			return false;
		take_reply(stream);
	}
	stream->rows_left--;
	stream->demand -= stream->demand > 0;
	codec_get(stream->codec, &stream->current->reply, values, isnull);
	return true;
}

bool
stream_next(Stream *stream, Datum *values, bool *isnull)
{
	bool		found = stream->local ? next_local_row(stream, values, isnull) :
		stream->link ? link_stream_next(stream, values, isnull) :
		next_remote_row(stream, values, isnull);

	if (found && stream->usage != NULL)
		stream->usage->rows++;
	return found;
}

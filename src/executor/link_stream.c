/*
 * link_stream.c
 *		The rows of a query at a link, as they arrive.
 *
 * A small result comes whole, from a prepared statement.  Any other comes through
 * a cursor, in replies of bounded size, and the next is asked for as one arrives.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/scan.h"
#include "executor/stream.h"
#include "executor/takeover.h"
#include "transaction/commit.h"
#include "transaction/link.h"

#define REPLY_BYTES ((Size) 1024 * 1024)
#define MAX_REPLY_GROWTH 16

/* An endless cursor fills its last reply with nulls. */
#define MAX_ENDLESS_GROWTH 4

typedef struct LinkReading
{
	Participant *participant;
	Parameters	params;
	int			cursor;			/* 0 if none is open */
	int			asked;			/* rows, of the cursor */
	bool		is_endless;
	bool		is_winding_down;
	int			write_depth;	/* the link's, before a write */
	Command    *pending;
	Command    *current;
	int			next_row;
} LinkReading;

/* Each reply has a context of its own, with which it is freed. */
static void
send_posted(Stream *stream, int level)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(stream->context, "ddb rows",
																	   ALLOCSET_SMALL_SIZES));

	stream->link->pending = link_send(stream->link->participant, stream->link_query->subject,
									  level, false);
	MemoryContextSwitchTo(caller);
}

static void
send_whole(Stream *stream, const char *sql, Involvement involvement)
{
	LinkReading *link = stream->link;

	link_join(link->participant, involvement,
			  stream->link_query->use == USE_READ ? stream->statement : NULL);
	link_post_guards(link->participant, stream->link_query->guards);
	connection_post_binary(link->participant->connection, sql, &link->params, true);
	send_posted(stream, GetCurrentTransactionNestLevel());
}

static void
fetch(Stream *stream, int level)
{
	LinkReading *link = stream->link;

	link_join(link->participant, INVOLVE_READ,
			  stream->link_query->use == USE_READ ? stream->statement : NULL);
	link_post_fetch(link->participant, link->cursor, link->asked);
	send_posted(stream, level);
}

void
link_stream_begin_fetching(Stream *stream)
{
	LinkReading *link = stream->link;
	LinkQuery  *query = stream->link_query;

	if (link->cursor == 0 || link->asked > 0)
		return;
	link->asked = query->fetch_size > 0 ? query->fetch_size : SMALL_RESULT_ROWS;
	fetch(stream, GetCurrentTransactionNestLevel());
}

static void
post_cursor(Stream *stream)
{
	LinkReading *link = stream->link;

	link->cursor = link_declare(link->participant, stream->statement, stream->link_query->sql,
								&link->params);
	link_post_guards(link->participant, stream->link_query->guards);
}

static void
await_posted(Stream *stream)
{
	(void) command_result(link_send(stream->link->participant, stream->link_query->subject,
									GetCurrentTransactionNestLevel(), false));
}

/* For a user's cursor, the link takes its snapshot now, and works when rows are fetched. */
static void
open_cursor(Stream *stream)
{
	post_cursor(stream);
	if (is_starting_cursor())
		await_posted(stream);
	else
		link_stream_begin_fetching(stream);
}

static void
send_write(Stream *stream, const PlannedStmt *may_commit)
{
	Participant *participant = stream->link->participant;

	stream->link->write_depth = participant->write_depth;
	stream->commits = may_commit != NULL && participant->depth == 0 &&
		!IsolationUsesXactSnapshot() && !TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
		can_commit_with_statement(may_commit, participant);
	send_whole(stream, stream->link_query->sql, stream->commits ? INVOLVE_ONCE : INVOLVE_WRITE);
}

static void
begin_reading(Stream *stream, const Values *values, TupleDesc desc)
{
	LinkQuery  *query = stream->link_query;
	LinkReading *link = palloc0(sizeof(LinkReading));
	RowCodec   *codec = values->count > 0 ? codec_create_for_link(values_desc(values)) : NULL;

	parameters_allocate(&link->params, values->count);
	for (int i = 0; i < values->count; i++)
		codec_add_parameter(codec, i, &link->params, values->datums[i], values->isnull[i]);
	link->participant = link_reach(query->link, query->subject);
	stream->link = link;
	stream->ncolumns = desc->natts;
}

void
link_stream_declare_endless(Stream *stream, TupleDesc desc, bool waits)
{
	Values		none = {0};

	begin_reading(stream, &none, desc);
	stream->link->is_endless = true;
	stream->codec = codec_create_for_link(desc);
	post_cursor(stream);
	if (waits)
		await_posted(stream);
}

void
link_stream_resume(Stream *stream, const char *sql, const Parameters *params, int rows)
{
	LinkReading *link = stream->link;

	link_join(link->participant, INVOLVE_READ, stream->statement);
	connection_post_binary(link->participant->connection, sql, params, true);
	link->asked = rows;
	link->is_winding_down = false;
	fetch(stream, GetCurrentTransactionNestLevel());
}

void
link_stream_wind_down(Stream *stream, const char *sql, const Parameters *params)
{
	LinkReading *link = stream->link;

	if (link->pending == NULL)
		return;
	link_join(link->participant, INVOLVE_READ, stream->statement);
	connection_post_binary(link->participant->connection, sql, params, true);
	link->is_winding_down = true;
}

void
link_stream_open(Stream *stream, const Values *values, TupleDesc desc, const PlannedStmt *may_commit)
{
	MemoryContext caller = MemoryContextSwitchTo(stream->context);
	LinkQuery  *query = stream->link_query;

	begin_reading(stream, values, desc);
	if (query->use == USE_WRITE || IsSubTransaction())
		keep_others_from_work(stream->statement, query->link.server, query->use == USE_WRITE);
	if (query->use == USE_WRITE)
		send_write(stream, may_commit);
	else if (query->small_sql != NULL && !query->was_large && !is_starting_cursor())
		send_whole(stream, query->small_sql, query->use == USE_READ ? INVOLVE_ONCE : INVOLVE_READ);
	else
		open_cursor(stream);
	stream->codec = codec_create_for_link(desc);
	MemoryContextSwitchTo(caller);
}

void
link_stream_close(Stream *stream)
{
	LinkReading *link = stream->link;

	if (link->cursor != 0)
		link_close_cursor(link->participant, link->cursor);
	stream->link = NULL;
}

static bool
has_rows(const LinkReading *link)
{
	return link->current != NULL && link->next_row < PQntuples(link->current->result);
}

Command *
link_stream_awaited(const Stream *stream)
{
	const LinkReading *link = stream->link;

	return !has_rows(link) && link->pending != NULL && link->pending->connection != NULL ?
		link->pending :
		NULL;
}

static uint64
result_bytes(const PGresult *result)
{
	uint64		bytes = 0;

	for (int row = 0; row < PQntuples(result); row++)
	{
		for (int i = 0; i < PQnfields(result); i++)
			bytes += sizeof(int32) + PQgetlength(result, row, i);
	}
	return bytes;
}

static PGresult *
await_reply(Stream *stream)
{
	LinkReading *link = stream->link;
	PGresult   *result;
	instr_time	start;

	INSTR_TIME_SET_CURRENT(start);
	result = stream->commits ? command_outcome(link->pending) : command_result(link->pending);
	if (PQntuples(result) > 0 && PQnfields(result) != stream->ncolumns)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("malformed reply from %s", link->pending->peer));
	if (stream->usage != NULL)
	{
		usage_add_wait(stream->usage, start);
		stream->usage->bytes += result_bytes(result);
	}
	return result;
}

static void
continue_cursor(Stream *stream, const PGresult *result)
{
	LinkReading *link = stream->link;

	if (PQntuples(result) < link->asked)
	{
		link_close_cursor(link->participant, link->cursor);
		link->cursor = 0;
		return;
	}
	if (link->is_endless && PQgetisnull(result, PQntuples(result) - 1, 0))
		return;
	if (link->is_winding_down)
		link->asked = 1;
	else
		link->asked = (int) Max(1,
								link->asked *
								Min(link->is_endless ? MAX_ENDLESS_GROWTH : MAX_REPLY_GROWTH,
									(double) REPLY_BYTES / PQresultMemorySize(result)));
	link->is_winding_down = false;
	fetch(stream, stream->statement->nest_level);
}

static void
take_reply(Stream *stream)
{
	LinkReading *link = stream->link;
	LinkQuery  *query = stream->link_query;
	PGresult   *result;

	if (link->current != NULL)
		MemoryContextDelete(GetMemoryChunkContext(link->current));
	link->current = NULL;
	result = await_reply(stream);
	link->current = link->pending;
	link->pending = NULL;
	link->next_row = 0;
	if (link->cursor != 0)
		continue_cursor(stream, result);
	else if (query->use == USE_WRITE)
	{
		stream->processed = strtou64(PQcmdTuples(result), NULL, 10);

		/* A link where no row has changed need not be able to prepare. */
		if (stream->processed == 0)
			link->participant->write_depth = link->write_depth;
	}
	else if (!query->is_surely_small && PQntuples(result) >= SMALL_RESULT_ROWS)
	{
		query->was_large = true;
		link->next_row = PQntuples(result);
		open_cursor(stream);
	}
}

void
link_stream_settle(Stream *stream)
{
	const Command *pending = stream->link->pending;

	/* An error that has arrived is for the reader to raise. */
	if (stream->link->cursor == 0 && pending != NULL && (pending->connection != NULL || command_succeeded(pending)))
		take_reply(stream);
}

bool
link_stream_next(Stream *stream, Datum *values, bool *isnull)
{
	LinkReading *link = stream->link;

	while (!has_rows(link))
	{
		link_stream_begin_fetching(stream);
		if (link->pending == NULL)
			return false;
		take_reply(stream);
	}
	codec_get_result(stream->codec, link->current->result, link->next_row++, values, isnull);
	return true;
}

/*
 * lane.c
 *		The connection over which one site is fed.
 *
 * It neither waits nor raises the site's errors, as the other sites must go on.  Any
 * failure closes the connection, which rolls back the batch.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "libpq/pqformat.h"
#include "replication/feed.h"
#include "transaction/clock.h"
#include "transaction/request.h"
#include "transaction/witness.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define RECEIVE_SQL "SELECT ddb.receive($1)"

/* Parts that may be on their way at once. */
#define WINDOW 16

/* In kB; the rest of a spool is in a temporary file. */
#define SPOOL_MEMORY 1024

/* In ms; it doubles with each failure in a row. */
#define FIRST_RETRY 20
#define LAST_RETRY 500

Lane *
lane_begin(int site)
{
	Lane	   *lane = MemoryContextAllocZero(TopMemoryContext, sizeof(Lane));

	lane->site = site;
	lane->context = AllocSetContextCreate(TopMemoryContext, "ddb lane", ALLOCSET_DEFAULT_SIZES);
	lane->is_owed = true;
	return lane;
}

static void
forget_batch(Lane *lane)
{
	if (lane->spool != NULL)
		tuplestore_end(lane->spool);
	MemoryContextReset(lane->context);
	lane->commands = NIL;
	lane->read_at = 0;
	lane->end = NULL;
	lane->spool = NULL;
	lane->nspooled = 0;
	lane->spooled_bytes = 0;
}

void
lane_hang_up(Lane *lane)
{
	lane->is_owed |= lane_has_batch(lane);
	forget_batch(lane);
	if (lane->connection != NULL)
		connection_close(lane->connection);
	lane->connection = NULL;
	lane->is_greeted = lane->is_in_batch = false;
}

void
lane_end(Lane *lane)
{
	lane_hang_up(lane);
	MemoryContextDelete(lane->context);
	if (lane->refusal != NULL)
		pfree(lane->refusal);
	pfree(lane);
}

static void
fail(Lane *lane, bool is_away)
{
	lane_hang_up(lane);
	lane->is_away = is_away;
	lane->failed_at = GetCurrentTimestamp();
	lane->failures++;
}

/* Each has a context of its own, so that a long batch keeps none. */
static void
send_step(Lane *lane, FeedStep step, const StringInfoData *part)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(lane->context, "ddb part",
																	   ALLOCSET_SMALL_SIZES));
	StringInfoData message;
	Oid			type = BYTEAOID;
	int			binary = 1;
	Parameters	params = {1, &type, (const char **) &message.data, &message.len, &binary};
	Command    *command;

	initStringInfo(&message);
	put_envelope(&message, REQUEST_EXCHANGE, lane->site);
	pq_sendbyte(&message, step);
	pq_sendbyte(&message, lane->told_stale = lane->feed.state != FEED_CURRENT);
	pq_sendbyte(&message, lane->is_awaited);
	pq_sendint64(&message, step == FEED_GREETING ? clock_read() : lane->read_at);
	if (step == FEED_LAST_PART)
		put_batch_end(&message, lane->end);
	if (part != NULL)
		appendBinaryStringInfo(&message, part->data, part->len);

	if (step == FEED_PART && !lane->is_in_batch)
		connection_post(lane->connection, "BEGIN");
	connection_post_binary(lane->connection, RECEIVE_SQL, &params, true);
	if (step == FEED_LAST_PART && lane->is_in_batch)
		connection_post(lane->connection, "COMMIT");
	lane->is_in_batch = step == FEED_PART;
	command = connection_send(lane->connection, 0, false);
	pfree(message.data);

	MemoryContextSwitchTo(lane->context);
	lane->commands = lappend(lane->commands, command);
	MemoryContextSwitchTo(caller);
}

bool
error_may_pass(const ErrorData *error)
{
	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_INVALID_TRANSACTION_STATE:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OPERATOR_INTERVENTION:
			return true;
		default:
			return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
	}
}

static void
note_refusal(Lane *lane, const ErrorData *error)
{
	if (lane->refusal != NULL)
		pfree(lane->refusal);
	lane->refusal = MemoryContextStrdup(TopMemoryContext, error->message);
	lane->refusals++;
}

/* Of the oldest command, which is done.  The site's own log has any error in full. */
static bool
hear(Lane *lane)
{
	Command    *command = linitial(lane->commands);

	if (!command_succeeded(command))
	{
		if (lane->is_greeted && lane->failures == 0)
			ereport(LOG, errmsg("could not send changes to %s: %s", command->peer,
								command->error ? command->error->message : command->failure));
		if (lane->is_greeted && command->error != NULL && !error_may_pass(command->error))
			note_refusal(lane, command->error);
		fail(lane, !lane->is_greeted || command->error == NULL);
		return false;
	}
	lane->is_away = false;
	if (PQntuples(command->result) == 1 && PQgetlength(command->result, 0, 0) == sizeof(Stamp))
	{
		StringInfoData clock = reading_buffer(PQgetvalue(command->result, 0, 0), sizeof(Stamp));

		clock_observe(get_stamp(&clock));
	}
	lane->commands = list_delete_first(lane->commands);
	MemoryContextDelete(GetMemoryChunkContext(command));
	return true;
}

static bool
has_reply(const Lane *lane)
{
	return lane->commands != NIL && ((Command *) linitial(lane->commands))->connection == NULL;
}

static bool
is_resting(const Lane *lane)
{
	int			pause = Min(FIRST_RETRY << Min(lane->failures - 1, 8), LAST_RETRY);

	return !TimestampDifferenceExceeds(lane->failed_at, GetCurrentTimestamp(), pause);
}

bool
lane_is_ready(Lane *lane)
{
	if (lane->connection == NULL && (lane->failures == 0 || !is_resting(lane)))
	{
		lane->connection = connection_open(site_name(lane->site), site_options(lane->site));
		lane->opened_at = GetCurrentTimestamp();
	}
	if (lane->connection == NULL)
		return false;
	if (lane->is_greeted && !lane->told_stale && lane->feed.state != FEED_CURRENT)
	{
		lane->is_greeted = false;
		lane->opened_at = GetCurrentTimestamp();
	}

	if (!lane->is_greeted && lane->commands == NIL && !connection_is_opening(lane->connection))
		send_step(lane, FEED_GREETING, NULL);
	if (has_reply(lane))
		lane->is_greeted = hear(lane);
	else if (lane->is_greeted ? connection_is_lost(lane->connection) :
			 TimestampDifferenceExceeds(lane->opened_at, GetCurrentTimestamp(), ddb_connect_timeout))
		fail(lane, true);
	return lane->is_greeted;
}

void
lane_begin_batch(Lane *lane, Stamp read_at)
{
	lane->read_at = read_at;
	lane->began_at = GetCurrentTimestamp();
	lane->is_owed = false;
}

static void
send_part(Lane *lane, const StringInfoData *part)
{
	send_step(lane, lane->end != NULL && lane->nspooled == 0 ? FEED_LAST_PART : FEED_PART, part);
}

/* Its one column has a part. */
static TupleTableSlot *
spool_slot(void)
{
	static TupleTableSlot *slot = NULL;

	if (slot == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
		TupleDesc	desc = CreateTemplateTupleDesc(1);

		TupleDescInitBuiltinEntry(desc, 1, "part", TEXTOID, -1, 0);
		slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
		MemoryContextSwitchTo(caller);
	}
	return slot;
}

static void
spool_part(Lane *lane, const StringInfoData *part)
{
	MemoryContext caller = MemoryContextSwitchTo(lane->context);
	Datum		bytes = PointerGetDatum(cstring_to_text_with_len(part->data, part->len));
	bool		isnull = false;

	if (lane->spool == NULL)
		lane->spool = tuplestore_begin_heap(false, true, SPOOL_MEMORY);
	tuplestore_putvalues(lane->spool, spool_slot()->tts_tupleDescriptor, &bytes, &isnull);
	pfree(DatumGetPointer(bytes));
	lane->nspooled++;
	lane->spooled_bytes += part->len;
	MemoryContextSwitchTo(caller);
}

static void
send_spooled_part(Lane *lane)
{
	bool		isnull;
	StringInfoData part;

	(void) tuplestore_gettupleslot(lane->spool, true, false, spool_slot());
	part = reading_bytea(slot_getattr(spool_slot(), 1, &isnull));
	ExecClearTuple(spool_slot());
	lane->nspooled--;
	send_part(lane, &part);
	pfree(part.data - VARHDRSZ);
	if (lane->nspooled > 0)
		return;
	tuplestore_end(lane->spool);
	lane->spool = NULL;
	lane->spooled_bytes = 0;
}

static BatchEnd *
keep_end(Lane *lane, const BatchEnd *end)
{
	MemoryContext caller = MemoryContextSwitchTo(lane->context);
	BatchEnd   *kept = memcpy(palloc(sizeof(BatchEnd)), end, sizeof(BatchEnd));

	kept->progress = progress_from_datum(PointerGetDatum(end->progress));
	kept->heard = progress_from_datum(PointerGetDatum(end->heard));
	MemoryContextSwitchTo(caller);
	return kept;
}

void
lane_send(Lane *lane, const StringInfoData *part, const BatchEnd *end)
{
	if (!lane_has_batch(lane))
		return;
	if (end != NULL)
		lane->end = keep_end(lane, end);
	if (lane->nspooled == 0 && list_length(lane->commands) < WINDOW)
		send_part(lane, part);
	else
		spool_part(lane, part);
}

void
lane_advance(Lane *lane)
{
	while (lane_has_batch(lane) && has_reply(lane))
		(void) hear(lane);
	while (lane->nspooled > 0 && list_length(lane->commands) < WINDOW)
		send_spooled_part(lane);
}

bool
lane_has_delivered(const Lane *lane)
{
	return lane->end != NULL && lane->nspooled == 0 && lane->commands == NIL;
}

void
lane_finish(Lane *lane)
{
	forget_batch(lane);
	lane->failures = lane->refusals = 0;
	witness_note_report(lane->site, lane->connection);
}

/*
 * lane.c
 *		The connection over which one site is fed.
 *
 * It raises no error, as the other sites must go on.  Any failure closes the
 * connection, which rolls back the batch.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/feed.h"
#include "transaction/clock.h"
#include "transaction/request.h"
#include "transaction/witness.h"
#include "utils/timestamp.h"

#define RECEIVE_SQL "SELECT ddb.receive($1)"

/* Parts that may be on their way at once. */
#define WINDOW 16

#define WAIT_SLICE USECS_PER_SEC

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

void
lane_hang_up(Lane *lane)
{
	MemoryContextReset(lane->context);
	lane->commands = NIL;
	if (lane->connection != NULL)
		connection_close(lane->connection);
	lane->connection = NULL;
	lane->is_greeted = lane->is_in_batch = false;
	lane->waited = 0;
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
send_step(Lane *lane, FeedStep step, const StringInfoData *part, Stamp read_at, const BatchEnd *end)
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
	pq_sendint64(&message, read_at);
	if (end != NULL)
		put_batch_end(&message, end);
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

bool
lane_wait(Lane *lane, bool to_end)
{
	while (list_length(lane->commands) > (to_end ? 0 : WINDOW - 1))
	{
		TimestampTz began_at = GetCurrentTimestamp();

		CHECK_FOR_INTERRUPTS();
		if (((Command *) linitial(lane->commands))->connection == NULL)
			(void) hear(lane);
		else if (lane->waited < WAIT_SLICE)
		{
			wait_for_replies_until(began_at + WAIT_SLICE - lane->waited);
			lane->waited += Max(GetCurrentTimestamp() - began_at, 1);
		}
		else
		{
			lane->waited = 0;
			return false;
		}
	}
	return true;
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
		send_step(lane, FEED_GREETING, NULL, clock_read(), NULL);
	if (lane->commands != NIL && ((Command *) linitial(lane->commands))->connection == NULL)
		lane->is_greeted = hear(lane);
	else if (lane->is_greeted ? connection_is_lost(lane->connection) :
			 TimestampDifferenceExceeds(lane->opened_at, GetCurrentTimestamp(), ddb_connect_timeout))
		fail(lane, true);
	return lane->is_greeted;
}

void
lane_send(Lane *lane, const StringInfoData *part, Stamp read_at, const BatchEnd *end)
{
	if (lane->connection != NULL)
		send_step(lane, end ? FEED_LAST_PART : FEED_PART, part, read_at, end);
}

bool
lane_finish(Lane *lane)
{
	if (lane->connection == NULL)
		return false;
	lane->failures = lane->refusals = 0;
	lane->waited = 0;
	witness_note_report(lane->site, lane->connection);
	return true;
}

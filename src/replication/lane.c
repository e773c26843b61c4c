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
hang_up(Lane *lane)
{
	MemoryContextReset(lane->context);
	lane->commands = NIL;
	if (lane->connection != NULL)
		connection_close(lane->connection);
	lane->connection = NULL;
	lane->is_greeted = lane->is_in_batch = false;
}

void
lane_end(Lane *lane)
{
	hang_up(lane);
	MemoryContextDelete(lane->context);
	pfree(lane);
}

static void
fail(Lane *lane)
{
	hang_up(lane);
	lane->failed_at = GetCurrentTimestamp();
	lane->failures++;
}

/* Each has a context of its own, so that a long batch keeps none. */
static void
send_step(Lane *lane, FeedStep step, const StringInfoData *part, Stamp read_at, const Progress *progress)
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
	pq_sendint64(&message, read_at);
	if (progress != NULL)
		put_progress(&message, progress);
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
		fail(lane);
		return false;
	}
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
hear_until(Lane *lane, int left)
{
	while (list_length(lane->commands) > left)
	{
		(void) commands_wait_any(list_make1(linitial(lane->commands)));
		if (!hear(lane))
			return false;
	}
	return lane->connection != NULL;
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
		fail(lane);
	return lane->is_greeted;
}

void
lane_send(Lane *lane, const StringInfoData *part, uint64 read_at, const Progress *progress)
{
	if (hear_until(lane, WINDOW - 1))
		send_step(lane, progress ? FEED_LAST_PART : FEED_PART, part, read_at, progress);
}

bool
lane_finish(Lane *lane)
{
	if (!hear_until(lane, 0))
		return false;
	lane->failures = 0;
	witness_note_report(lane->site, lane->connection);
	return true;
}

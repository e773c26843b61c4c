/*
 * command.c
 *		Sending statements and waiting for their results.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "remote/wire.h"
#include "utils/timestamp.h"

/* How long a commit that was asked to stop has to say what it did, in ms. */
#define OUTCOME_TIMEOUT 1000

/* Most transactions send a site nothing but these, which its first call prepares. */
typedef struct StandingStatement
{
	const char *sql;
	const char *name;
	bool		takes_message;
} StandingStatement;

static const StandingStatement standing_statements[] = {
	{SERVE_SQL, "serve", true},
	{PREPARE_SQL, "prepare", true},
	{COMMIT_PREPARED_SQL, "finish", true},
	{ROLLBACK_PREPARED_SQL, "withdraw", true},
	{"BEGIN", "begin", false},
	{"COMMIT", "commit", false},
};

void
connection_check_sent(Connection *connection, int sent)
{
	if (!sent)
		connection_lose(connection, PQerrorMessage(connection->pg));
}

static void
count_sent(const Connection *connection, TrafficCounter counter, int64 amount)
{
	if (connection->state == LINK_OPEN)
		traffic_add(connection->traffic, counter, amount);
}

static void
send_sync(Connection *connection)
{
	if (connection->state != LINK_OPEN)
		connection_lose(connection, "The connection is not open.");
	else if (connection->copy_state != COPY_STARTING)
		connection_check_sent(connection, PQpipelineSync(connection->pg));
	if (connection->state == LINK_OPEN)
		connection_send_pending(connection);
}

void
connection_end_segment(Connection *connection, Command *command, bool is_setup)
{
	MemoryContext caller = MemoryContextSwitchTo(connection->context);
	Segment    *segment = palloc0(sizeof(Segment));

	/* Commands that are under way together share their round trip. */
	if (command != NULL && (connection->segments == NIL || ((Segment *) llast(connection->segments))->command == NULL))
		count_sent(connection, TRAFFIC_ROUND_TRIPS, 1);
	segment->command = command;
	segment->is_setup = is_setup;
	connection->last_sent_at = GetCurrentTimestamp();
	if (connection->is_held && command != NULL)
		segment->results_due = connection->posts;
	else
		segment->sent_at = connection->last_sent_at;
	connection->segments = lappend(connection->segments, segment);
	connection->posts = 0;
	MemoryContextSwitchTo(caller);
	if (segment->results_due == 0)
		send_sync(connection);
}

void
connection_hold(Connection *connection)
{
	connection->is_held = connection->state == LINK_OPEN;
}

void
clear_results(List *results)
{
	ListCell   *cell;

	foreach(cell, results)
		PQclear(lfirst(cell));
	list_free(results);
}

static void
release_command(void *arg)
{
	Command    *command = arg;
	ListCell   *cell;

	PQclear(command->result);
	clear_results(command->earlier);
	if (command->connection == NULL)
		return;
	foreach(cell, command->connection->segments)
	{
		if (((Segment *) lfirst(cell))->command == command)
			((Segment *) lfirst(cell))->command = NULL;
	}
}

static Command *
end_with_command(Connection *connection)
{
	Command    *command = palloc0(sizeof(Command));

	command->connection = connection;
	strlcpy(command->peer, connection->peer, sizeof(command->peer));
	command->cleanup.func = release_command;
	command->cleanup.arg = command;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &command->cleanup);
	connection_end_segment(connection, command, false);
	return command;
}

static const char *
standing_name(const char *sql)
{
	for (int i = 0; i < lengthof(standing_statements); i++)
	{
		if (strcmp(standing_statements[i].sql, sql) == 0)
			return standing_statements[i].name;
	}
	return NULL;
}

static void
queue_query(Connection *connection, const char *sql, int nparams, const char *const *params)
{
	const char *name = connection->can_call ? standing_name(sql) : NULL;

	if (connection->state != LINK_OPEN)
		return;
	connection->posts++;
	count_sent(connection, TRAFFIC_STATEMENTS, 1);
	count_sent(connection, TRAFFIC_BYTES_SENT, (int64) strlen(sql));
	connection_check_sent(connection,
						  name != NULL ? PQsendQueryPrepared(connection->pg, name, 0, NULL, NULL, NULL, 0) :
						  PQsendQueryParams(connection->pg, sql, nparams, NULL, params, NULL, NULL, 0));
}

Command *
connection_query(Connection *connection, const char *sql, int nparams, const char *const *params)
{
	queue_query(connection, sql, nparams, params);
	return end_with_command(connection);
}

void
connection_post(Connection *connection, const char *sql)
{
	queue_query(connection, sql, 0, NULL);
}

void
connection_post_binary(Connection *connection, const char *sql, const Parameters *params, bool recurs)
{
	const char *name = recurs && connection->state == LINK_OPEN ?
		prepared_name(connection, sql, params) :
		"";

	if (connection->state != LINK_OPEN)
		return;
	connection->posts++;
	count_sent(connection, TRAFFIC_STATEMENTS, 1);
	for (int i = 0; connection->traffic != NULL && i < params->count; i++)
		count_sent(connection, TRAFFIC_BYTES_SENT, params->lengths[i]);
	if (name[0] == '\0')
		connection_check_sent(connection,
							  PQsendQueryParams(connection->pg, sql, params->count, params->types,
												params->values, params->lengths, params->formats, 1));
	else
		connection_check_sent(connection,
							  PQsendQueryPrepared(connection->pg, name, params->count, params->values,
												  params->lengths, params->formats, 1));
}

Command *
connection_send(Connection *connection, int level, bool keeps_all)
{
	Command    *command = end_with_command(connection);

	if (command->connection != NULL)
	{
		((Segment *) llast(connection->segments))->level = level;
		((Segment *) llast(connection->segments))->keeps_all = keeps_all;
	}
	return command;
}

void
connection_flush(Connection *connection)
{
	Segment    *last = connection->segments ? llast(connection->segments) : NULL;

	connection->is_held = false;
	if (connection->posts > 0)
		connection_end_segment(connection, NULL, false);
	else if (last != NULL && last->results_due > 0)
	{
		last->results_due = 0;
		send_sync(connection);
	}
}

static void
prepare_standing_statements(Connection *connection)
{
	const Oid	type = BYTEAOID;

	for (int i = 0; i < lengthof(standing_statements) && connection->state == LINK_OPEN; i++)
		connection_check_sent(connection,
							  PQsendPrepare(connection->pg, standing_statements[i].name, standing_statements[i].sql,
											standing_statements[i].takes_message, &type));
	connection_end_segment(connection, NULL, true);
	connection->can_call = true;
}

Command *
connection_call(Connection *connection, const char *sql, const StringInfoData *message, int level)
{
	const int	binary = 1;
	const char *value = message->data;

	if (connection->state == LINK_OPEN && !connection->can_call)
		prepare_standing_statements(connection);
	count_sent(connection, TRAFFIC_STATEMENTS, 1);
	count_sent(connection, TRAFFIC_BYTES_SENT, message->len);
	connection->posts += connection->state == LINK_OPEN;
	if (connection->state == LINK_OPEN)
		connection_check_sent(connection,
							  PQsendQueryPrepared(connection->pg, standing_name(sql), 1, &value,
												  &message->len, &binary, binary));
	return connection_send(connection, level, false);
}

bool
connection_works_for_outer_level(const Connection *connection, int level)
{
	ListCell   *cell;

	foreach(cell, connection->segments)
	{
		if (((Segment *) lfirst(cell))->level > 0 && ((Segment *) lfirst(cell))->level < level)
			return true;
	}
	return false;
}

void
connection_release_level(Connection *connection, int level)
{
	ListCell   *cell;

	foreach(cell, connection->segments)
		((Segment *) lfirst(cell))->level = Min(((Segment *) lfirst(cell))->level, level - 1);
}

bool
command_wait(Command *command, TimestampTz deadline)
{
	while (command->connection != NULL && wait_for_activity(deadline))
		;
	return command->connection == NULL;
}

bool
command_succeeded(const Command *command)
{
	return command->result != NULL && command->error == NULL;
}

Command *
commands_wait_any(List *commands)
{
	for (;;)
	{
		ListCell   *cell;

		foreach(cell, commands)
		{
			if (((Command *) lfirst(cell))->connection == NULL)
				return lfirst(cell);
		}
		CHECK_FOR_INTERRUPTS();
		wait_for_replies();
	}
}

PGresult *
command_result(Command *command)
{
	while (command->connection != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		wait_for_replies();
	}
	pass_on_notices();
	if (command->result == NULL)
		raise_lost(command->peer, command->failure, command->subject);
	if (command->error != NULL)
		raise_remote_error(command);
	return command->result;
}

static void
stop_committing(Command *command)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), OUTCOME_TIMEOUT);

	connection_cancel(command->connection, deadline);
	if (!command_wait(command, deadline))
		connection_abandon(command->connection);
}

PGresult *
command_outcome(Command *command)
{
	bool		was_cancelled;

	while (command->connection != NULL && !QueryCancelPending)
	{
		HOLD_CANCEL_INTERRUPTS();
		CHECK_FOR_INTERRUPTS();
		RESUME_CANCEL_INTERRUPTS();
		if (!QueryCancelPending)
			wait_for_replies();
	}
	was_cancelled = command->connection != NULL;
	if (was_cancelled)
		stop_committing(command);

	if (command->result == NULL)
		ereport(ERROR,
				errcode(ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN),
				errmsg("lost the connection to %s while it was committing", command->peer),
				errdetail_internal("%s", command->failure),
				errhint("The transaction may or may not have committed there."));
	if (command->error == NULL)
		QueryCancelPending = false; /* it came too late */
	else if (was_cancelled)
		CHECK_FOR_INTERRUPTS();
	return command_result(command);
}

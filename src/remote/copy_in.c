/*
 * copy_in.c
 *		COPY FROM STDIN, for which libpq must leave its pipeline.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "remote/wire.h"

/* False if it was lost meanwhile. */
static bool
await_progress(Connection *connection)
{
	CHECK_FOR_INTERRUPTS();
	wait_for_replies();
	return connection->state == LINK_OPEN;
}

void
connection_end_copy(Connection *connection, bool is_complete)
{
	if (connection->copy_state == COPY_STARTING && !is_complete)
		connection->copy_state = COPY_UNWANTED;
	if (connection->copy_state != COPY_SENDING || connection->state != LINK_OPEN)
		return;
	connection->copy_state = COPY_ENDING;
	connection_check_sent(connection,
						  PQputCopyEnd(connection->pg,
									   is_complete ? NULL : "the statement has failed") == 1);
	if (connection->state == LINK_OPEN)
		connection_send_pending(connection);
}

void
connection_finish_copy(Connection *connection)
{
	connection_end_copy(connection, true);
	while (connection->copy_state != COPY_NONE && connection->state == LINK_OPEN &&
		   await_progress(connection))
		;
}

Command *
connection_begin_copy(Connection *connection, const char *sql, int level)
{
	Command    *command;

	connection_flush(connection);
	while (connection_is_busy(connection) && await_progress(connection))
		;
	if (connection->state == LINK_OPEN)
		connection_check_sent(connection,
							  PQexitPipelineMode(connection->pg) &&
							  PQsendQuery(connection->pg, sql));
	connection->copy_state = COPY_STARTING;
	command = connection_send(connection, level, false);
	while (connection->copy_state == COPY_STARTING && connection->state == LINK_OPEN &&
		   await_progress(connection))
		;
	return command;
}

bool
command_takes_rows(const Command *command)
{
	return command->connection != NULL && command->connection->copy_state == COPY_SENDING;
}

/* At most one piece waits in libpq, so a slow link holds the sender back. */
void
command_put_rows(Command *command, const StringInfoData *data)
{
	Connection *connection = command->connection;

	while (connection->wants_write && await_progress(connection))
		;
	if (connection->state == LINK_OPEN)
		connection_check_sent(connection, PQputCopyData(connection->pg, data->data, data->len) == 1);
	if (connection->state == LINK_OPEN)
		connection_send_pending(connection);
}

bool
copy_receive(Connection *connection, PGresult *result)
{
	bool		is_unwanted = connection->copy_state == COPY_UNWANTED;

	if (result == NULL)
	{
		connection->copy_state = COPY_NONE;
		if (!PQenterPipelineMode(connection->pg))
			connection_check_sent(connection, false);
	}
	else if (PQresultStatus(result) == PGRES_COPY_IN)
	{
		PQclear(result);
		connection->copy_state = COPY_SENDING;
		if (is_unwanted)
			connection_end_copy(connection, false);
		return false;
	}
	return true;
}

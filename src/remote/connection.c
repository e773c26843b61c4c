/*
 * connection.c
 *		Opening, driving and closing connections.
 */
#include "postgres.h"

#include "catalog/address.h"
#include "commands/defrem.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "remote/conninfo.h"
#include "remote/wire.h"
#include "storage/fd.h"
#include "utils/timestamp.h"

/* What a prompt reply may take beyond two round trips, in microseconds. */
#define PATIENCE 50000

/* A connection is not used in its last moments, for this many ms at most. */
#define EXPIRY_MARGIN 15000

int			ddb_connect_timeout = 5000;
int			ddb_idle_timeout = 60000;
Traffic    *(*traffic_hook) (const char *site) = NULL;
void		(*site_refusal_hook) (void) = NULL;

/* A site's own options come after these, and so override them. */
static const char *const default_options[][2] = {
	{"fallback_application_name", "ddb"},
	{"keepalives_idle", "5"},
	{"keepalives_interval", "2"},
	{"keepalives_count", "3"},
};

/*
 * The origin's settings govern its work, not the far end's defaults.  Closing
 * the connection must stop that work, even while it waits for a lock.
 */
static const char *const site_setup =
"SELECT pg_catalog.set_config(name, value, false) FROM (VALUES"
" ('client_connection_check_interval', '200'), ('client_min_messages', 'notice'),"
" ('default_transaction_isolation', 'read committed'),"
" ('default_transaction_read_only', 'off'), ('row_security', 'on'),"
" ('log_parameter_max_length', '0'), ('log_parameter_max_length_on_error', '0'),"
" ('idle_in_transaction_session_timeout', '0'), ('statement_timeout', '0')"
") setting (name, value) WHERE pg_catalog.current_setting('is_superuser')::pg_catalog.bool";

/*
 * A link keeps its own limits, time zone and search_path, which its defaults and
 * triggers rely on.  Only how SQL and values are read and written is fixed.
 */
static const char *const link_setup =
"SELECT pg_catalog.set_config(name, value, false) FROM (VALUES"
" ('datestyle', 'ISO, MDY'), ('intervalstyle', 'postgres'), ('extra_float_digits', '3'),"
" ('lc_monetary', 'C'), ('standard_conforming_strings', 'on'), ('array_nulls', 'on'),"
" ('transform_null_equals', 'off'), ('quote_all_identifiers', 'off'), ('xmloption', 'content'),"
" ('default_transaction_isolation', 'read committed'), ('cursor_tuple_fraction', '1')"
") setting (name, value)";

/* Not every platform has it. */
static const char *const optional_link_setup = "SET client_connection_check_interval = 200";

static void
drop_socket(Connection *connection)
{
	if (connection->pg == NULL)
		return;
	wait_remove(connection);
	PQfinish(connection->pg);
	ReleaseExternalFD();
	connection->pg = NULL;
}

static List *
copy_list_near(const List *list, void *neighbour)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(neighbour));
	List	   *copy = list_copy(list);

	MemoryContextSwitchTo(caller);
	return copy;
}

static void
finish_segment(Connection *connection, const char *failure)
{
	Segment    *segment = linitial(connection->segments);
	Command    *command = segment->command;

	connection->segments = list_delete_first(connection->segments);
	if (command != NULL)
	{
		command->connection = NULL;
		if (failure != NULL)
			command->failure = MemoryContextStrdup(GetMemoryChunkContext(command), failure);
		else
		{
			command->result = connection->result;
			command->earlier = connection->earlier ? copy_list_near(connection->earlier, command) : NIL;
			connection->result = NULL;
			list_free(connection->earlier);
			connection->earlier = NIL;
		}
	}
	clear_results(connection->earlier);
	connection->earlier = NIL;
	PQclear(connection->result);
	connection->result = NULL;
	pfree(segment);
}

/* The first reason given stands. */
static void
note_failure(Connection *connection, const char *failure)
{
	MemoryContext caller = MemoryContextSwitchTo(connection->context);

	if (connection->failure == NULL)
		connection->failure = pchomp(failure);
	MemoryContextSwitchTo(caller);
}

void
connection_lose(Connection *connection, const char *failure)
{
	if (connection->state == LINK_OPENING || (connection->state == LINK_OPEN && connection_is_busy(connection)))
		traffic_add(connection->traffic, TRAFFIC_ERRORS, 1);
	note_failure(connection, failure);
	connection->state = LINK_LOST;
	connection->posts = 0;
	connection->is_held = false;
	while (connection->segments != NIL)
		finish_segment(connection, connection->failure);
	drop_socket(connection);
}

static bool
has_severity(const PGresult *result, const char *severity)
{
	const char *actual = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);

	return actual != NULL && strcmp(actual, severity) == 0;
}

static bool
has_sqlstate(const PGresult *result, const char *prefix)
{
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	return state != NULL && strncmp(state, prefix, strlen(prefix)) == 0;
}

/* libpq's own errors have no SQLSTATE; class 57P is a server going down. */
static bool
ends_session(const PGresult *result)
{
	return !has_sqlstate(result, "") || has_sqlstate(result, "57P") ||
		has_severity(result, "FATAL") || has_severity(result, "PANIC");
}

/* libpq is on the stack, so nothing can be raised or closed yet. */
static void
receive_notice(void *arg, const PGresult *result)
{
	Connection *connection = arg;
	MemoryContext caller = MemoryContextSwitchTo(connection->context);

	if (ends_session(result))
		note_failure(connection, PQresultErrorMessage(result));
	else if (has_severity(result, "WARNING"))
		connection->notices = lappend(connection->notices, remote_report(result, WARNING));
	else if (has_severity(result, "NOTICE"))
		connection->notices = lappend(connection->notices, remote_report(result, NOTICE));
	else if (has_severity(result, "INFO"))
		connection->notices = lappend(connection->notices, remote_report(result, INFO));
	MemoryContextSwitchTo(caller);
}

static PGconn *
start_connecting(List *options)
{
	int			size = lengthof(default_options) + list_length(options) + 2;
	const char **keywords = palloc0(size * sizeof(char *));
	const char **values = palloc0(size * sizeof(char *));
	int			count = 0;
	ListCell   *cell;

	for (; count < lengthof(default_options); count++)
	{
		keywords[count] = default_options[count][0];
		values[count] = default_options[count][1];
	}
	foreach(cell, options)
	{
		keywords[count] = lfirst_node(DefElem, cell)->defname;
		values[count++] = defGetString(lfirst(cell));
	}
	keywords[count] = "client_encoding";
	values[count] = GetDatabaseEncodingName();
	return PQconnectStartParams(keywords, values, false);
}

static Connection *
open_peer(const char *name, bool is_link, List *options)
{
	MemoryContext context = AllocSetContextCreate(TopMemoryContext, "ddb connection",
												  ALLOCSET_SMALL_SIZES);
	Connection *connection = MemoryContextAllocZero(context, sizeof(Connection));

	connection->context = context;
	connection->name = MemoryContextStrdup(context, name);
	connection->peer =
		MemoryContextStrdup(context, psprintf("%s \"%s\"", is_link ? "link" : "site", name));
	connection->is_link = is_link;
	connection->traffic = traffic_hook != NULL && !is_link ? traffic_hook(name) : NULL;
	connection->state = LINK_OPENING;
	connection->wants_write = true;
	connection->opening_deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
															   ddb_connect_timeout);
	if (!AcquireExternalFD())
	{
		connection_lose(connection, "There are too many open files; raise max_files_per_process.");
		return connection;
	}

	connection->pg = start_connecting(options);
	if (connection->pg == NULL)
		ReleaseExternalFD();
	else
	{
		PQsetNoticeReceiver(connection->pg, receive_notice, connection);
		wait_add(connection);
	}
	if (PQstatus(connection->pg) == CONNECTION_BAD)
		connection_lose(connection, PQerrorMessage(connection->pg));
	return connection;
}

Connection *
connection_open(const char *site, List *options)
{
	/* Of several hosts, all but one are standbys. */
	if (address_count_hosts(options) > 1)
		options = lcons(makeDefElem("target_session_attrs", (Node *) makeString("primary"), -1),
						list_copy(options));
	return open_peer(site, false, options);
}

Connection *
connection_open_link(const char *link, List *options)
{
	return open_peer(link, true, options);
}

void
connection_limit_idleness(Connection *connection)
{
	connection->idle_timeout = ddb_idle_timeout;
}

bool
connection_is_expiring(const Connection *connection)
{
	int			timeout = connection->idle_timeout;

	if (connection->state != LINK_OPEN || connection_is_busy(connection) || connection->posts > 0 ||
		connection_in_transaction(connection))
		return false;
	return timeout != ddb_idle_timeout ||
		(timeout > 0 && TimestampDifferenceExceeds(connection->last_sent_at, GetCurrentTimestamp(),
												   timeout - Min(timeout / 2, EXPIRY_MARGIN)));
}

void
connection_abandon(Connection *connection)
{
	connection_lose(connection, "It did not answer in time.");
}

void
connection_close(Connection *connection)
{
	pulse_stop(connection);
	connection->traffic = NULL;
	connection_lose(connection, "The connection was closed.");
	MemoryContextDelete(connection->context);
}

/* A client that is idle runs no code of ours, so it is the far end that keeps the time. */
static void
post_idle_timeout(Connection *connection)
{
	char		sql[64];

	snprintf(sql, sizeof(sql), "SET idle_session_timeout = %d", connection->idle_timeout);
	connection_post(connection, sql);
}

static void
continue_opening(Connection *connection)
{
	PostgresPollingStatusType status = PQconnectPoll(connection->pg);

	/* libpq may have gone on to another address. */
	wait_sockets_changed();
	connection->wants_write = status == PGRES_POLLING_WRITING;

	if (status == PGRES_POLLING_FAILED)
	{
		connection->needs_password = PQconnectionUsedPassword(connection->pg);
		connection_lose(connection, PQerrorMessage(connection->pg));
	}
	else if (status == PGRES_POLLING_OK)
	{
		connection->state = LINK_OPEN;
		connection->was_open = true;
		traffic_add(connection->traffic, TRAFFIC_CONNECTIONS, 1);
		if (PQsetnonblocking(connection->pg, 1) != 0 || !PQenterPipelineMode(connection->pg))
			connection_lose(connection, PQerrorMessage(connection->pg));
		connection_post(connection, connection->is_link ? link_setup : site_setup);
		if (!connection->is_link)
			post_idle_timeout(connection);
		connection_end_segment(connection, NULL, true);
		if (connection->is_link)
			connection_post(connection, optional_link_setup);
		connection_flush(connection);
	}
}

static bool
wait_for_opening(Connection *connection, TimestampTz deadline)
{
	if (connection->state == LINK_OPENING && !wait_for_activity(deadline))
		connection_lose(connection, "It did not answer within ddb.connect_timeout.");
	return connection->state == LINK_OPENING;
}

void
connections_establish(List *connections)
{
	ListCell   *cell;

	foreach(cell, connections)
	{
		Connection *connection = lfirst(cell);

		do
			CHECK_FOR_INTERRUPTS();
		while (wait_for_opening(connection, connection->opening_deadline));
	}
}

static int64
size_of_values(const PGresult *result)
{
	int64		size = 0;

	for (int row = 0; row < PQntuples(result); row++)
	{
		for (int column = 0; column < PQnfields(result); column++)
			size += PQgetlength(result, row, column);
	}
	return size;
}

/* A segment's outcome is its first error, or else its last result. */
static void
keep_result(Connection *connection, PGresult *result)
{
	bool		is_error = PQresultStatus(result) == PGRES_FATAL_ERROR;

	if (connection->traffic != NULL && PQntuples(result) > 0)
		traffic_add(connection->traffic, TRAFFIC_BYTES_RECEIVED, size_of_values(result));
	if (is_error && (ends_session(result) || connection->segments == NIL ||
					 ((Segment *) linitial(connection->segments))->is_setup))
		note_failure(connection, PQresultErrorMessage(result));

	if (connection->result != NULL && PQresultStatus(connection->result) == PGRES_FATAL_ERROR)
	{
		PQclear(result);
		return;
	}
	if (connection->result != NULL && ((Segment *) linitial(connection->segments))->keeps_all)
	{
		MemoryContext caller = MemoryContextSwitchTo(connection->context);

		connection->earlier = lappend(connection->earlier, connection->result);
		MemoryContextSwitchTo(caller);
	}
	else
		PQclear(connection->result);
	connection->result = result;
}

/*
 * After an error, a transaction refuses commands and turns COMMIT or PREPARE
 * into ROLLBACK.  They report that error, which may have had no reader.
 */
static void
note_outcome(Connection *connection, Command *command)
{
	PGresult   *result = connection->result;
	bool		is_skipped = PQresultStatus(result) == PGRES_PIPELINE_ABORTED;
	bool		is_error = is_skipped || PQresultStatus(result) == PGRES_FATAL_ERROR;
	bool		is_aftermath = is_error ? is_skipped || has_sqlstate(result, "25P02") :
		strcmp(PQcmdStatus(result), "ROLLBACK") == 0;
	MemoryContext caller;

	if (!is_error && !is_aftermath)
		return;
	prepared_forget(connection);
	if (!connection->is_link && has_sqlstate(result, "08004") && site_refusal_hook != NULL)
		site_refusal_hook();
	if (!is_aftermath)
	{
		traffic_add(connection->traffic, TRAFFIC_ERRORS, 1);
		connection_clear_error(connection);
		caller = MemoryContextSwitchTo(connection->context);
		connection->first_error = remote_report(result, ERROR);
		MemoryContextSwitchTo(caller);
	}
	if (command == NULL)
		return;

	caller = MemoryContextSwitchTo(GetMemoryChunkContext(command));
	if (connection->first_error != NULL)
		command->error = copy_report(connection->first_error);
	else if (is_error)
		command->error = remote_report(result, ERROR);
	MemoryContextSwitchTo(caller);
}

static void
end_of_segment(Connection *connection)
{
	Segment    *segment = linitial(connection->segments);
	int64		elapsed = segment->sent_at ? Max(GetCurrentTimestamp() - segment->sent_at, 1) : 0;

	if (elapsed > 0 && (connection->round_trip == 0 || elapsed < connection->round_trip))
		connection->round_trip = elapsed;
	if (segment->command != NULL)
		segment->command->elapsed = elapsed;
	note_outcome(connection, segment->command);
	finish_segment(connection, NULL);
}

static void
take_result(Connection *connection, PGresult *result)
{
	Segment    *segment = linitial(connection->segments);

	keep_result(connection, result);
	if (connection->failure == NULL && segment->results_due > 0 && --segment->results_due == 0)
		end_of_segment(connection);
}

static void
receive_results(Connection *connection)
{
	bool		after_result = true;

	/*
	 * Asking whether it is busy also reads a last word from a server that is
	 * closing.
	 */
	while (connection->state == LINK_OPEN && !PQisBusy(connection->pg) && connection->failure == NULL &&
		   connection->segments != NIL && connection->copy_state != COPY_SENDING)
	{
		PGresult   *result = PQgetResult(connection->pg);
		bool		is_copying = connection->copy_state != COPY_NONE;

		if (is_copying && (!copy_receive(connection, result) || connection->failure != NULL))
			continue;

		/*
		 * In a pipeline, one NULL ends each statement; two mean that nothing
		 * more is due.
		 */
		if (result == NULL && !after_result && !is_copying)
			break;
		after_result = result != NULL;
		if (result == NULL ? is_copying : PQresultStatus(result) == PGRES_PIPELINE_SYNC)
		{
			PQclear(result);
			end_of_segment(connection);
		}
		else if (result != NULL)
			take_result(connection, result);
	}
}

void
connection_send_pending(Connection *connection)
{
	int			status = PQflush(connection->pg);

	connection->wants_write = status == 1;
	if (status < 0)
		connection_lose(connection, PQerrorMessage(connection->pg));
}

void
connection_pump(Connection *connection)
{
	if (connection->state == LINK_OPENING)
	{
		continue_opening(connection);
		return;
	}
	if (connection->is_held)
		connection_flush(connection);
	if (connection->state == LINK_OPEN && connection->wants_write)
		connection_send_pending(connection);
	if (connection->state != LINK_OPEN)
		return;

	connection->quiet_since = 0;
	if (!PQconsumeInput(connection->pg))
		note_failure(connection, PQerrorMessage(connection->pg));
	else
		receive_results(connection);
	if (connection->failure != NULL)
		connection_lose(connection, connection->failure);
}

bool
connection_is_alive(Connection *connection)
{
	if (connection->state == LINK_OPEN)
	{
		/* A reply that nobody waited for may come before the end of file. */
		bool		was_busy = connection_is_busy(connection);

		connection_pump(connection);
		if (was_busy && !connection_is_busy(connection))
			connection_pump(connection);
	}
	return connection->state == LINK_OPEN;
}

bool
connection_is_opening(const Connection *connection)
{
	return connection->state == LINK_OPENING;
}

bool
connection_is_lost(const Connection *connection)
{
	return connection->state == LINK_LOST;
}

bool
connection_is_busy(const Connection *connection)
{
	return connection->segments != NIL;
}

bool
connection_has_failed(const Connection *connection)
{
	return connection->first_error != NULL;
}

bool
connection_used_password(const Connection *connection)
{
	return PQconnectionUsedPassword(connection->pg);
}

int
connection_far_pid(const Connection *connection)
{
	return PQbackendPID(connection->pg);
}

const char *
connection_peer(const Connection *connection)
{
	return connection->peer;
}

bool
connection_in_transaction(const Connection *connection)
{
	return connection->state == LINK_OPEN && PQtransactionStatus(connection->pg) != PQTRANS_IDLE;
}

const char *
connection_parameter(const Connection *connection, const char *name)
{
	return PQparameterStatus(connection->pg, name);
}

TimestampTz
connection_patience(const Connection *connection)
{
	return GetCurrentTimestamp() + 2 * connection->round_trip + PATIENCE;
}

bool
connection_drain(Connection *connection, TimestampTz deadline)
{
	connection_end_copy(connection, false);
	connection_flush(connection);
	while (connection_is_busy(connection) && wait_for_activity(deadline))
		;
	return connection->state == LINK_OPEN && !connection_is_busy(connection);
}

Connection *
connection_open_twin(const Connection *connection)
{
	PQconninfoOption *all = PQconninfo(connection->pg);
	List	   *options = conninfo_to_options(all);

	PQconninfoFree(all);
	return open_peer(connection->name, connection->is_link, options);
}

/* libpq's own cancel request blocks, for ever if the server is frozen. */
void
connection_cancel(Connection *connection, TimestampTz deadline)
{
	Connection *second;

	if (connection->state != LINK_OPEN)
		return;
	second = connection_open_twin(connection);
	while (wait_for_opening(second, deadline))
		;
	if (connection_is_busy(connection))
	{
		connection_post(second, psprintf("SELECT pg_catalog.pg_cancel_backend(%d)",
										 PQbackendPID(connection->pg)));

		/* A signal still on its way could hit a later command. */
		if (!connection_drain(second, deadline))
			connection_abandon(connection);
	}
	connection_close(second);
}

void
connection_clear_error(Connection *connection)
{
	if (connection->first_error != NULL)
		FreeErrorData(connection->first_error);
	connection->first_error = NULL;
}

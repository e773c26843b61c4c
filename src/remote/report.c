/*
 * report.c
 *		Raising another server's errors and notices here.
 */
#include "postgres.h"

#include "remote/wire.h"

void		(*remote_error_hook) (const ErrorData *error) = NULL;

static char *
copy_field(const PGresult *result, int field)
{
	const char *value = PQresultErrorField(result, field);

	return value ? pstrdup(value) : NULL;
}

ErrorData *
remote_report(const PGresult *result, int level)
{
	ErrorData  *report = palloc0(sizeof(ErrorData));
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	report->elevel = level;
	report->sqlerrcode = state != NULL && strlen(state) == 5 ?
		MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4]) :
		ERRCODE_CONNECTION_FAILURE;
	report->message = copy_field(result, PG_DIAG_MESSAGE_PRIMARY);
	if (report->message == NULL)
		report->message = pchomp(PQresultErrorMessage(result));
	report->detail = copy_field(result, PG_DIAG_MESSAGE_DETAIL);
	report->hint = copy_field(result, PG_DIAG_MESSAGE_HINT);
	report->context = copy_field(result, PG_DIAG_CONTEXT);
	report->schema_name = copy_field(result, PG_DIAG_SCHEMA_NAME);
	report->table_name = copy_field(result, PG_DIAG_TABLE_NAME);
	report->column_name = copy_field(result, PG_DIAG_COLUMN_NAME);
	report->datatype_name = copy_field(result, PG_DIAG_DATATYPE_NAME);
	report->constraint_name = copy_field(result, PG_DIAG_CONSTRAINT_NAME);
	report->filename = __FILE__;
	report->lineno = __LINE__;
	report->funcname = __func__;
	return report;
}

ErrorData *
copy_report(const ErrorData *report)
{
	ErrorData  *copy = memcpy(palloc(sizeof(ErrorData)), report, sizeof(ErrorData));
	char	  **fields[] = {&copy->message, &copy->detail, &copy->hint, &copy->context,
		&copy->schema_name, &copy->table_name, &copy->column_name, &copy->datatype_name,
	&copy->constraint_name};

	for (int i = 0; i < lengthof(fields); i++)
		*fields[i] = *fields[i] ? pstrdup(*fields[i]) : NULL;
	return copy;
}

/* The table or column that ddb asked for is not what was imported. */
static bool
is_mismatch(const ErrorData *error)
{
	return error->context == NULL &&
		(error->sqlerrcode == ERRCODE_UNDEFINED_COLUMN ||
		 error->sqlerrcode == ERRCODE_UNDEFINED_TABLE ||
		 error->sqlerrcode == ERRCODE_UNDEFINED_FUNCTION ||
		 error->sqlerrcode == ERRCODE_DATATYPE_MISMATCH ||
		 error->sqlerrcode == ERRCODE_CANNOT_COERCE);
}

void
raise_remote_error(const Command *command)
{
	ErrorData  *report = copy_report(command->error);

	if (remote_error_hook != NULL)
		remote_error_hook(report);
	if (command->subject != NULL && is_mismatch(report) &&
		strstr(report->message, "r1.tableoid") != NULL)
	{
		report->sqlerrcode = ERRCODE_FEATURE_NOT_SUPPORTED;
		report->message = psprintf("cannot change %s row by row, as it is a view at %s", command->subject, command->peer);
		report->hint = "Use a statement that the link can run by itself.";
	}
	else if (command->subject != NULL && is_mismatch(report))
	{
		report->message = psprintf("%s does not match %s: %s", command->peer, command->subject,
								   report->message);
		report->hint = "Call ddb.link() again, or alter the foreign table.";
	}
	report->context = psprintf("%s%sat %s", report->context ? report->context : "",
							   report->context ? "\n" : "", command->peer);
	if (command->subject != NULL)
		report->context = psprintf("%s, for %s", report->context, command->subject);
	ThrowErrorData(report);
	pg_unreachable();
}

static void
pass_on_notices_of(Connection *connection)
{
	while (connection->notices != NIL)
	{
		ErrorData  *report = linitial(connection->notices);

		connection->notices = list_delete_first(connection->notices);
		ThrowErrorData(report);
		FreeErrorData(report);
	}
}

void
pass_on_notices(void)
{
	List	   *connections = all_connections();
	ListCell   *cell;

	foreach(cell, connections)
		pass_on_notices_of(lfirst(cell));
	list_free(connections);
}

static const char *
for_subject(const char *subject)
{
	return subject ? psprintf(" for %s", subject) : "";
}

void
raise_lost(const char *peer, const char *failure, const char *subject)
{
	ereport(ERROR,
			errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to %s%s", peer, for_subject(subject)),
			errdetail_internal("%s", failure));
	pg_unreachable();
}

/* libpq gives no SQLSTATE for a refused connection. */
static const char *
likely_fix(const Connection *connection)
{
	if (strstr(connection->failure, "too many clients") || strstr(connection->failure, "connection slots"))
		return "Raise max_connections there: it must cover the clients of every server that uses it.";
	if (strstr(connection->failure, "too many connections"))
		return "Raise the CONNECTION LIMIT of the role or the database there.";
	if (!connection->needs_password && strstr(connection->failure, "certificate"))
		return "Check sslmode and the certificates, whose files this server must be able to read.";
	if (connection->is_link)
		return connection->needs_password ?
			"Check the user and password in the user mapping, and the far server's pg_hba.conf." :
			"Check that the far server is running, and that the link's options are right.";
	return connection->needs_password ?
		"Check the user and password in the site's conninfo, and its pg_hba.conf." :
		"Check that the site is running, and that its conninfo is right.";
}

void
connection_raise(const Connection *connection, const char *subject)
{
	if (connection->was_open)
		raise_lost(connection->peer, connection->failure, subject);
	ereport(ERROR,
			errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("could not connect to %s%s", connection->peer, for_subject(subject)),
			errdetail_internal("%s", connection->failure),
			errhint("%s", likely_fix(connection)));
	pg_unreachable();
}

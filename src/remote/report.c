/*
 * report.c
 *		Raising another site's errors and notices here.
 */
#include "postgres.h"

#include "remote/wire.h"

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

void
raise_remote_error(const ErrorData *error, const char *site)
{
	ErrorData  *report = copy_report(error);

	report->context = psprintf("%s%sat site \"%s\"", report->context ? report->context : "",
							   report->context ? "\n" : "", site);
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

void
raise_lost(const char *site, const char *failure)
{
	ereport(ERROR,
			errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to site \"%s\"", site),
			errdetail_internal("%s", failure));
	pg_unreachable();
}

void
connection_raise(const Connection *connection)
{
	if (connection->was_open)
		raise_lost(connection->site, connection->failure);
	ereport(ERROR,
			errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("could not connect to site \"%s\"", connection->site),
			errdetail_internal("%s", connection->failure),
			connection->needs_password ?
			errhint("Check the user and password in the site's conninfo, and its pg_hba.conf.") :
			errhint("Check that the site is running, and that its conninfo is right."));
	pg_unreachable();
}

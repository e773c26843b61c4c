/*
 * inquiry.c
 *		Questions that a background worker asks sites and links, all at once.
 */
#include "postgres.h"

#include "catalog/link.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define MOMENT_MS 100

static List *open_inquiries = NIL;

Inquiry *
inquiry_at_site(int site)
{
	Inquiry    *inquiry = palloc0(sizeof(Inquiry));

	inquiry->site = site;
	return inquiry;
}

Inquiry *
inquiry_at_link(const LinkRoute *route)
{
	Inquiry    *inquiry = inquiry_at_site(NO_SITE);
	DefElem    *password = find_option(route->options, "password");

	inquiry->route = route;
	inquiry->lacks_password = route->needs_password &&
		(password == NULL || defGetString(password)[0] == '\0');
	return inquiry;
}

static void
hang_up(Inquiry *inquiry)
{
	if (inquiry->connection != NULL)
		connection_close(inquiry->connection);
	inquiry->connection = NULL;
}

void
inquiry_close(Inquiry *inquiry)
{
	hang_up(inquiry);
	open_inquiries = list_delete_ptr(open_inquiries, inquiry);
	inquiry->is_open = false;
}

void
inquiry_ask(Inquiry *inquiry, List *questions)
{
	if (inquiry->is_open)
		return;
	if (inquiry->connection != NULL && connection_is_lost(inquiry->connection))
		hang_up(inquiry);
	if (inquiry->connection == NULL && !inquiry->lacks_password)
		inquiry->connection = inquiry->route != NULL ?
			connection_open_link(inquiry->route->server->servername, inquiry->route->options) :
			connection_open(inquiry->name ? inquiry->name : site_name(inquiry->site),
							inquiry->options ? inquiry->options : site_options(inquiry->site));
	inquiry->questions = questions;
	inquiry->commands = NIL;
	inquiry->is_open = true;
	open_inquiries = lappend(open_inquiries, inquiry);
}

List *
inquiries_open(void)
{
	return list_copy(open_inquiries);
}

static void
send_questions(Inquiry *inquiry)
{
	Connection *connection = inquiry->connection;
	ListCell   *cell;

	if (inquiry->route != NULL && connection_is_alive(connection))
	{
		inquiry->lacks_password = inquiry->route->needs_password &&
			!connection_used_password(connection);
		if (inquiry->lacks_password)
		{
			hang_up(inquiry);
			return;
		}
		connection_post(connection, "SET search_path = pg_catalog");
		connection_flush(connection);
	}
	foreach(cell, inquiry->questions)
		inquiry->commands = lappend(inquiry->commands,
									connection_query(connection, lfirst(cell), 0, NULL));
}

/* True once it is done. */
static bool
advance(Inquiry *inquiry)
{
	if (inquiry->lacks_password)
		return true;
	if (worker_has_job() && worker_is_out_of_time())
		connection_abandon(inquiry->connection);
	if (inquiry->commands == NIL && !connection_is_opening(inquiry->connection))
		send_questions(inquiry);
	return inquiry->lacks_password ||
		(inquiry->commands != NIL && ((Command *) llast(inquiry->commands))->connection == NULL);
}

List *
inquiries_wait(List *inquiries)
{
	return inquiries_wait_until(inquiries,
								TimestampTzPlusMilliseconds(GetCurrentTimestamp(), MOMENT_MS));
}

List *
inquiries_wait_until(List *inquiries, TimestampTz deadline)
{
	List	   *done = NIL;
	bool		is_any_open;

	/* Do not hold back vacuum meanwhile. */
	InvalidateCatalogSnapshot();

	do
	{
		ListCell   *cell;

		CHECK_FOR_INTERRUPTS();
		is_any_open = false;
		foreach(cell, inquiries)
		{
			Inquiry    *inquiry = lfirst(cell);

			if (inquiry->is_open && advance(inquiry))
			{
				inquiry->is_open = false;
				open_inquiries = list_delete_ptr(open_inquiries, inquiry);
				done = lappend(done, inquiry);
			}
			is_any_open |= inquiry->is_open;
		}
	} while (is_any_open && wait_for_activity(deadline));
	return done;
}

void
inquiries_ask_once(List *inquiries, char *question, int patience_ms)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), patience_ms);

	PG_TRY();
	{
		int			nopen = list_length(inquiries);

		for (int i = 0; i < list_length(inquiries); i++)
			inquiry_ask(list_nth(inquiries, i), list_make1(question));
		while (nopen > 0 && GetCurrentTimestamp() < deadline)
			nopen -= list_length(inquiries_wait(inquiries));
	}
	PG_FINALLY();
	{
		for (int i = 0; i < list_length(inquiries); i++)
			inquiry_close(list_nth(inquiries, i));
	}
	PG_END_TRY();
}

PGresult *
inquiry_rows(const Inquiry *inquiry, int n, int ncolumns)
{
	Command    *command = n < list_length(inquiry->commands) ? list_nth(inquiry->commands, n) : NULL;

	return command != NULL && command_succeeded(command) && PQnfields(command->result) == ncolumns ?
		command->result : NULL;
}

const char *
inquiry_failure(const Inquiry *inquiry, int n)
{
	Command    *command;
	const char *message;

	if (inquiry->lacks_password)
		return "its user mapping may only be used with a password";
	command = list_nth(inquiry->commands, n);
	message = command->error ? command->error->message : command->failure;
	return message ? pnstrdup(message, strcspn(message, "\n")) : "its reply was malformed";
}

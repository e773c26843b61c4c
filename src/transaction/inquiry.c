/*
 * inquiry.c
 *		Questions that a background worker asks other sites, all at once.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "remote/connection.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define MOMENT_MS 100

typedef struct Inquiry
{
	Connection *connection;
	const char *unsent;			/* the question, until the connection is open */
	Command    *command;
} Inquiry;

SiteSet		inquiries_open;

static Inquiry inquiries[MAX_SITES];

void
inquiry_send(SiteSet sites, const char *sql)
{
	foreach_site(site, sites & ~inquiries_open)
	{
		Inquiry    *inquiry = &inquiries[site];

		if (inquiry->connection != NULL && connection_is_lost(inquiry->connection))
		{
			connection_close(inquiry->connection);
			inquiry->connection = NULL;
		}
		if (inquiry->connection == NULL)
			inquiry->connection = connection_open(site_name(site), site_options(site));
		inquiry->unsent = sql;
	}
	inquiries_open |= sites;
}

void
inquiry_post(int site, const char *sql)
{
	(void) connection_query(inquiries[site].connection, sql, 0, NULL);
}

/* True once it is done. */
static bool
advance(Inquiry *inquiry)
{
	Connection *connection = inquiry->connection;

	if (worker_is_out_of_time())
		connection_abandon(connection);
	if (inquiry->unsent != NULL &&
		(connection_is_alive(connection) || connection_is_lost(connection)))
	{
		inquiry->command = connection_query(connection, inquiry->unsent, 0, NULL);
		inquiry->unsent = NULL;
	}
	return inquiry->unsent == NULL && inquiry->command->connection == NULL;
}

SiteSet
inquiries_wait(SiteSet sites)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), MOMENT_MS);
	SiteSet		awaited = sites & inquiries_open;
	SiteSet		done = 0;

	/* Do not hold back vacuum meanwhile. */
	InvalidateCatalogSnapshot();

	do
	{
		CHECK_FOR_INTERRUPTS();
		foreach_site(site, awaited & ~done)
		{
			if (advance(&inquiries[site]))
				done |= SITE_BIT(site);
		}
	} while (done != awaited && wait_for_activity(deadline));

	inquiries_open &= ~done;
	return done;
}

PGresult *
inquiry_rows(int site)
{
	Command    *command = inquiries[site].command;

	return command_succeeded(command) ? command->result : NULL;
}

const char *
inquiry_failure(int site)
{
	Command    *command = inquiries[site].command;
	const char *message = command->error ? command->error->message : command->failure;

	return pnstrdup(message, strcspn(message, "\n"));
}

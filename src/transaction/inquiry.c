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

/* How long to attend to one connection before the next. */
#define TURN_MS 2

SiteSet		inquiries_open;

static Connection *connections[MAX_SITES];
static Command *questions[MAX_SITES];

static Connection *
connect_to(int site)
{
	if (connections[site] != NULL && connection_is_lost(connections[site]))
	{
		connection_close(connections[site]);
		connections[site] = NULL;
	}
	if (connections[site] == NULL)
		connections[site] = connection_open(site_name(site), site_options(site));
	return connections[site];
}

void
inquiry_send(SiteSet sites, const char *sql)
{
	foreach_site(site, sites & ~inquiries_open)
		questions[site] = connection_query(connect_to(site), sql, 0, NULL);
	inquiries_open |= sites;
}

void
inquiry_post(int site, const char *sql)
{
	connection_post(connect_to(site), sql);
}

SiteSet
inquiries_wait(SiteSet sites)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), MOMENT_MS);
	SiteSet		awaited = sites & inquiries_open;
	SiteSet		done = worker_is_out_of_time() ? awaited : 0;

	/* Do not hold back vacuum meanwhile. */
	InvalidateCatalogSnapshot();

	while (done != awaited && GetCurrentTimestamp() < deadline)
	{
		foreach_site(site, awaited & ~done)
		{
			TimestampTz turn = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), TURN_MS);

			if (command_wait(questions[site], turn))
				done |= SITE_BIT(site);
		}
		CHECK_FOR_INTERRUPTS();
	}
	inquiries_open &= ~done;
	return done;
}

PGresult *
inquiry_rows(int site)
{
	return command_succeeded(questions[site]) ? questions[site]->result : NULL;
}

const char *
inquiry_failure(int site)
{
	Command    *question = questions[site];
	const char *message = question->failure;

	if (question->result != NULL)
		message = PQresultErrorField(question->result, PG_DIAG_MESSAGE_PRIMARY);
	return message ? pnstrdup(message, strcspn(message, "\n")) : "no answer";
}

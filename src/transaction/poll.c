/*
 * poll.c
 *		Asking sites at once, outside the transaction, where some may be down.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "remote/wait_events.h"
#include "transaction/fence.h"
#include "transaction/poll.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

static void
hang_up(void *arg)
{
	Poll	   *poll = arg;

	for (int site = 0; site < MAX_SITES; site++)
	{
		if (poll->connections[site] != NULL)
			connection_close(poll->connections[site]);
	}
}

Poll *
poll_begin(void)
{
	Poll	   *poll = palloc0(sizeof(Poll));

	poll->patience = ddb_connect_timeout;
	poll->cleanup.func = hang_up;
	poll->cleanup.arg = poll;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &poll->cleanup);
	return poll;
}

static void
connect_to(Poll *poll, int site)
{
	if (poll->connections[site] != NULL && !connection_is_lost(poll->connections[site]))
		return;
	if (poll->connections[site] != NULL)
		connection_close(poll->connections[site]);
	poll->connections[site] = NULL;
	poll->connections[site] = connection_open(site_name(site), site_options(site));
}

/* Returns those of the "open" sites that have yet to answer or fail. */
static SiteSet
advance(Poll *poll, SiteSet open, const char *sql, SiteSet *answered)
{
	foreach_site(site, open)
	{
		if (poll->commands[site] == NULL && !connection_is_opening(poll->connections[site]))
			poll->commands[site] = connection_query(poll->connections[site], sql, 0, NULL);
		if (poll->commands[site] == NULL || poll->commands[site]->connection != NULL)
			continue;
		open &= ~SITE_BIT(site);
		if (command_succeeded(poll->commands[site]))
			*answered |= SITE_BIT(site);
	}
	return open;
}

SiteSet
poll_ask(Poll *poll, SiteSet sites, const char *sql, SiteSet awaited, int enough)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
													   poll->patience ? poll->patience : ddb_connect_timeout);
	SiteSet		answered = 0;

	fence_check_open();
	foreach_site(site, sites)
	{
		connect_to(poll, site);
		poll->commands[site] = NULL;
	}
	while ((sites = advance(poll, sites, sql, &answered)) != 0 &&
		   ((sites & awaited) != 0 || pg_popcount64(answered) < enough))
	{
		CHECK_FOR_INTERRUPTS();
		if (poll->patience == 0 && poll->commands[site_set_next(sites, 0)] != NULL)
			wait_for_replies();
		else if (!wait_for_activity(deadline))
		{
			foreach_site(site, sites)
				connection_abandon(poll->connections[site]);
		}
	}
	return answered;
}

SiteSet
poll_lost_sites(const Poll *poll)
{
	SiteSet		lost = 0;

	for (int site = 0; site < MAX_SITES; site++)
	{
		if (poll->connections[site] != NULL && connection_is_lost(poll->connections[site]))
			lost |= SITE_BIT(site);
	}
	return lost;
}

int64
result_number(const PGresult *rows, int row, int column)
{
	if (row >= PQntuples(rows) || column >= PQnfields(rows))
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("malformed reply from another site"));
	return strtoi64(PQgetvalue(rows, row, column), NULL, 10);
}

const char *
poll_failure(const Poll *poll, int site)
{
	const Command *command = poll->commands[site];
	const char *message = command == NULL ? NULL : command->error ? command->error->message :
		command->failure;

	return message ? pnstrdup(message, strcspn(message, "\n")) : "It did not answer in time.";
}

void
pause_for(long microseconds)
{
	CHECK_FOR_INTERRUPTS();
	pgstat_report_wait_start(wait_event_for(WAIT_REPLICAS));
	pg_usleep(microseconds);
	pgstat_report_wait_end();
	CHECK_FOR_INTERRUPTS();
}

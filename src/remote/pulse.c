/*
 * pulse.c
 *		Telling a frozen or cut-off site from a slow query.
 *
 * A frozen server's kernel still answers TCP keepalives.  So when a reply is long
 * in coming, a second connection is opened.  Any answer to that, even a refusal,
 * shows that the server is running.
 */
#include "postgres.h"

#include "remote/wire.h"
#include "utils/timestamp.h"

/* In ms. */
#define LOOK_INTERVAL 250
#define SILENCE_ALLOWED (urgent_pulse_hook != NULL ? 1000 : 3000)

void		(*urgent_pulse_hook) (void) = NULL;

void
pulse_stop(Connection *connection)
{
	if (connection->pulse != NULL)
		connection_close(connection->pulse);
	connection->pulse = NULL;
}

static void
feel_pulse(Connection *connection, TimestampTz now)
{
	Connection *pulse = connection->pulse;

	if (connection->quiet_since == 0 || !connection_is_busy(connection) ||
		(pulse != NULL && pulse->state != LINK_OPENING))
	{
		pulse_stop(connection);
		connection->quiet_since = connection_is_busy(connection) ? now : 0;
	}
	else if (pulse == NULL && TimestampDifferenceExceeds(connection->quiet_since, now, SILENCE_ALLOWED))
	{
		connection->pulse = connection_open_twin(connection);
		connection->pulse->is_pulse = true;
	}
	else if (pulse != NULL && now >= pulse->opening_deadline)
	{
		pulse_stop(connection);
		connection_abandon(connection);
	}
}

void
wait_for_replies(void)
{
	wait_for_replies_until(NO_DEADLINE);
}

void
wait_for_replies_until(TimestampTz deadline)
{
	static TimestampTz next_look = 0;
	TimestampTz now = GetCurrentTimestamp();
	List	   *watched;
	ListCell   *cell;

	if (now < next_look && next_look <= TimestampTzPlusMilliseconds(now, LOOK_INTERVAL))
	{
		(void) wait_for_activity(Min(next_look, deadline));
		return;
	}
	next_look = TimestampTzPlusMilliseconds(now, LOOK_INTERVAL);

	watched = all_connections();
	foreach(cell, watched)
	{
		if (((Connection *) lfirst(cell))->is_pulse)
			watched = foreach_delete_current(watched, cell);
	}
	foreach(cell, watched)
		feel_pulse(lfirst(cell), now);
	list_free(watched);
	if (urgent_pulse_hook != NULL)
		urgent_pulse_hook();
}

/*
 * wait.c
 *		Waiting for any of this backend's connections.
 *
 * One wait set serves them all, so that a site is never left waiting for the
 * rest of its request while we wait for another site's reply.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "remote/wait_events.h"
#include "remote/wire.h"
#include "utils/timestamp.h"

#define MAX_EVENTS 16

/* The latch and the postmaster come before the sockets. */
#define FIRST_SOCKET 2

static List *connections = NIL;
static WaitEventSet *wait_set = NULL;

void
wait_sockets_changed(void)
{
	if (wait_set != NULL)
		FreeWaitEventSet(wait_set);
	wait_set = NULL;
}

void
wait_add(Connection *connection)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	connections = lappend(connections, connection);
	MemoryContextSwitchTo(caller);
	wait_sockets_changed();
}

void
wait_remove(Connection *connection)
{
	connections = list_delete_ptr(connections, connection);
	wait_sockets_changed();
}

static uint32
wanted_events(const Connection *connection)
{
	if (!connection->wants_write)
		return WL_SOCKET_READABLE;
	return connection->state == LINK_OPENING ? WL_SOCKET_WRITEABLE :
		WL_SOCKET_READABLE | WL_SOCKET_WRITEABLE;
}

static void
update_wait_set(void)
{
	ListCell   *cell;

	if (wait_set != NULL)
	{
		/* This makes no system call unless the events differ. */
		foreach(cell, connections)
			ModifyWaitEvent(wait_set, FIRST_SOCKET + foreach_current_index(cell),
							wanted_events(lfirst(cell)), NULL);
		return;
	}

	wait_set = create_lasting_wait_set(FIRST_SOCKET + list_length(connections));
	(void) AddWaitEventToSet(wait_set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	(void) AddWaitEventToSet(wait_set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	foreach(cell, connections)
	{
		Connection *connection = lfirst(cell);

		(void) AddWaitEventToSet(wait_set, wanted_events(connection), PQsocket(connection->pg),
								 NULL, connection);
	}
}

static WaitReason
wait_reason(void)
{
	ListCell   *cell;

	foreach(cell, connections)
	{
		if (((Connection *) lfirst(cell))->state == LINK_OPENING && !((Connection *) lfirst(cell))->is_pulse)
			return WAIT_CONNECT;
	}
	return WAIT_REPLY;
}

/* A connection that is lost by that leaves the list. */
static bool
flush_one_held(void)
{
	ListCell   *cell;

	foreach(cell, connections)
	{
		if (!((Connection *) lfirst(cell))->is_held)
			continue;
		connection_flush(lfirst(cell));
		return true;
	}
	return false;
}

bool
wait_for_activity(TimestampTz deadline)
{
	WaitEvent	events[MAX_EVENTS];
	long		timeout = -1;
	int			count;

	if (flush_one_held())
		return true;
	if (deadline != NO_DEADLINE)
	{
		timeout = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
		if (timeout == 0)
			return false;
	}

	update_wait_set();
	count = WaitEventSetWait(wait_set, timeout, events, MAX_EVENTS, wait_event_for(wait_reason()));
	for (int i = 0; i < count; i++)
	{
		if (events[i].events & WL_LATCH_SET)
			ResetLatch(MyLatch);
		else
			connection_pump(events[i].user_data);
	}
	return true;
}

List *
all_connections(void)
{
	return list_copy(connections);
}

/*
 * site_session.c
 *		Running at other sites the statements that no transaction can hold.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/site_session.h"
#include "miscadmin.h"
#include "transaction/fence.h"
#include "transaction/request.h"
#include "utils/snapmgr.h"

#define AT_ONE_SITE "/* at this site only */ "

static void
send_setting(Connection *connection, const char *name)
{
	const char *arguments[] = {name, GetConfigOption(name, false, false)};

	(void) connection_query(connection, "SELECT pg_catalog.set_config($1, $2, false)",
							lengthof(arguments), arguments);
}

static void
run_on(List *connections, List *statements)
{
	List	   *commands = NIL;
	ListCell   *cell;
	ListCell   *statement;

	connections_establish(connections);
	foreach(cell, connections)
	{
		if (connection_is_lost(lfirst(cell)))
			connection_raise(lfirst(cell), NULL);
		for (const char *const *name = carried_settings; *name != NULL; name++)
			send_setting(lfirst(cell), *name);
		send_setting(lfirst(cell), "maintenance_work_mem");
		foreach(statement, statements)
			commands = lappend(commands,
							   connection_query(lfirst(cell),
												psprintf(AT_ONE_SITE "%s",
														 (char *) lfirst(statement)),
												0, NULL));
	}

	InvalidateCatalogSnapshot();
	foreach(cell, commands)
		(void) commands_wait_any(list_make1(lfirst(cell)));
	foreach(cell, commands)
		(void) command_result(lfirst(cell));
}

void
run_in_sessions(SiteSet sites, List *statements)
{
	List	   *volatile connections = NIL;

	fence_check_may_call();
	PG_TRY();
	{
		foreach_site(site, sites)
			connections = lappend(connections,
								  connection_open(site_name(site), site_options(site)));
		run_on(connections, statements);
	}
	PG_FINALLY();
	{
		for (int i = 0; i < list_length(connections); i++)
			connection_close(list_nth(connections, i));
	}
	PG_END_TRY();
}

bool
came_by_session(const char *source)
{
	return source != NULL && strncmp(source, AT_ONE_SITE, strlen(AT_ONE_SITE)) == 0 && superuser();
}

static void
go_on(MemoryContext context)
{
	StartTransactionCommand();
	XactIsoLevel = XACT_READ_COMMITTED;
	MemoryContextSwitchTo(context);
}

void
commit_and_go_on(void)
{
	MemoryContext context = CurrentMemoryContext;

	while (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
	go_on(context);
}

void
roll_back_and_go_on(void)
{
	MemoryContext context = CurrentMemoryContext;

	AbortCurrentTransaction();
	go_on(context);
}

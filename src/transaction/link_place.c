/*
 * link_place.c
 *		Where a link leads, and how a worker gets there.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "transaction/link.h"
#include "transaction/link_place.h"
#include "utils/builtins.h"

/* What is known of one link's present connection. */
typedef struct Destination
{
	Participant *participant;
	NameData	name;
	Place		place;
	bool		is_known;

	MemoryContext context;		/* of the commands, which outlast an error */
	Command    *system;
	Command    *answer;
} Destination;

static List *destinations = NIL;

static uint64
hash_on(uint64 hash, const char *text)
{
	return hash_bytes_extended((const unsigned char *) text, strlen(text) + 1, hash);
}

static uint64
address_of(const ForeignServer *server)
{
	static const char *const parts[] = {"service", "host", "hostaddr", "port", "dbname"};
	uint64		hash = 0;

	for (int i = 0; i < lengthof(parts); i++)
	{
		DefElem    *option = find_option(server->options, parts[i]);

		hash = hash_on(hash, option ? defGetString(option) : "");
	}
	return hash;
}

static bool
has_one_row(const Command *command, int ncolumns)
{
	return command_succeeded(command) && PQntuples(command->result) == 1 &&
		PQnfields(command->result) == ncolumns;
}

bool
place_read(Place *place, uint64 address, const Command *system, const Command *answer)
{
	if (!has_one_row(answer, 3))
		return false;
	place->address = address;
	place->identity =
		hash_on(hash_on(0, has_one_row(system, 1) ? PQgetvalue(system->result, 0, 0) : ""),
				PQgetvalue(answer->result, 0, 0));
	place->server = strtoi64(PQgetvalue(answer->result, 0, 1), NULL, 10);
	place->is_standby = strcmp(PQgetvalue(answer->result, 0, 2), "f") != 0;
	return true;
}

static Destination *
destination_of(const Participant *participant)
{
	MemoryContext caller;
	Destination *destination;
	ListCell   *cell;

	foreach(cell, destinations)
	{
		if (((Destination *) lfirst(cell))->participant == participant)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(TopMemoryContext);
	destination = palloc0(sizeof(Destination));
	destination->participant = unconstify(Participant *, participant);
	destination->context = AllocSetContextCreate(TopMemoryContext, "ddb link place",
												 ALLOCSET_SMALL_SIZES);
	destinations = lappend(destinations, destination);
	MemoryContextSwitchTo(caller);
	return destination;
}

void
link_place_reset(Participant *participant, const ForeignServer *server)
{
	Destination *destination = destination_of(participant);

	destination->is_known = false;
	destination->system = destination->answer = NULL;
	MemoryContextReset(destination->context);
	namestrcpy(&destination->name, server->servername);
	destination->place.address = address_of(server);
}

static void
ask_if_open(Destination *destination)
{
	Connection *connection = destination->participant->connection;
	MemoryContext caller;

	if (destination->answer != NULL || connection == NULL || connection_is_opening(connection))
		return;
	caller = MemoryContextSwitchTo(destination->context);
	destination->system = connection_query(connection, SYSTEM_QUESTION, 0, NULL);
	destination->answer = connection_query(connection, PLACE_QUESTION, 0, NULL);
	MemoryContextSwitchTo(caller);
}

void
link_place_learn(Participant *participant, const char *subject)
{
	Destination *destination = destination_of(participant);
	ListCell   *cell;

	if (destination->is_known)
		return;

	/* Links that were opened together answer together. */
	foreach(cell, destinations)
		ask_if_open(lfirst(cell));

	(void) commands_wait_any(list_make1(destination->answer));
	destination->is_known = place_read(&destination->place, destination->place.address,
									   destination->system, destination->answer);
	connection_clear_error(participant->connection);
	if (destination->is_known)
		return;

	connection_abandon(participant->connection);
	destination->answer->subject = subject;
	(void) command_result(destination->answer);
	ereport(ERROR,
			errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("malformed reply from %s", destination->answer->peer));
}

const Place *
link_place(const Participant *participant, const char **name)
{
	Destination *destination = destination_of(participant);

	if (name != NULL)
		*name = NameStr(destination->name);
	return &destination->place;
}

static bool
is_link(const ForeignServer *server)
{
	return server_is_ddbs(server->serverid) &&
		(federation_get() == NULL || site_lookup(server->servername, true) == NO_SITE);
}

/* A server's owner can write the mapping of any role, a superuser's too. */
static bool
belongs_to_superusers(const ForeignServer *server, Oid role)
{
	return superuser_arg(server->owner) && (!OidIsValid(role) || superuser_arg(role));
}

static LinkRoute *
make_route(ForeignServer *server, Oid role)
{
	UserMapping *mapping = GetUserMapping(role, server->serverid);
	LinkRoute  *route = palloc(sizeof(LinkRoute));

	route->mapping = mapping->umid;
	route->server = server;
	route->address = address_of(server);
	route->options = link_options(server, mapping);
	route->waives_password = !boolean_option(mapping->options, "password_required", true);
	route->needs_password = !route->waives_password && !belongs_to_superusers(server, role);
	return route;
}

List *
link_routes(void)
{
	Relation	rel = table_open(UserMappingRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	List	   *routes = NIL;
	HeapTuple	tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_user_mapping mapping = (Form_pg_user_mapping) GETSTRUCT(tuple);
		ForeignServer *server = GetForeignServerExtended(mapping->umserver, FSV_MISSING_OK);

		if (server != NULL && is_link(server))
			routes = lappend(routes, make_route(server, mapping->umuser));
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return routes;
}

const LinkRoute *
find_route(List *routes, Oid mapping)
{
	ListCell   *cell;

	foreach(cell, routes)
	{
		if (((LinkRoute *) lfirst(cell))->mapping == mapping)
			return lfirst(cell);
	}
	return NULL;
}

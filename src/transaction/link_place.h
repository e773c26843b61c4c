/*
 * link_place.h
 *		Where a link leads, and how a worker gets there.
 */
#ifndef DDB_LINK_PLACE_H
#define DDB_LINK_PLACE_H

#include "foreign/foreign.h"
#include "transaction/participant.h"

/* Far SQL for a timestamptz as a TimestampTz, whatever the search_path. */
#define FAR_TIMESTAMP(value) \
	"pg_catalog.int8(pg_catalog.numeric_mul(EXTRACT(epoch FROM pg_catalog.timestamptz_mi(" value \
	", '2000-01-01 00:00+00')), 1000000))"

/* Within one server, a pid names a process.  Its start time names the server. */
#define FAR_SERVER FAR_TIMESTAMP("pg_catalog.pg_postmaster_start_time()")

/* The first may be refused, and so is a statement of its own. */
#define SYSTEM_QUESTION "SELECT system_identifier FROM pg_catalog.pg_control_system()"
#define PLACE_QUESTION \
	"SELECT oid, " FAR_SERVER ", pg_catalog.pg_is_in_recovery() FROM pg_catalog.pg_database " \
	"WHERE pg_catalog.nameeq(datname, pg_catalog.current_database())"

/*
 * Two places are one database only if address and identity both agree.  Servers
 * copied from one image share an identity, and an address can change hands.
 */
typedef struct Place
{
	uint64		address;		/* a hash of host, port and database name */
	uint64		identity;		/* a hash of system identifier and database
								 * OID */
	TimestampTz server;			/* see FAR_SERVER */
	bool		is_standby;
} Place;

/* A user mapping of a link, as a background worker may use it. */
typedef struct LinkRoute
{
	Oid			mapping;
	ForeignServer *server;
	uint64		address;
	List	   *options;
	bool		waives_password;	/* for all roles */
	bool		needs_password; /* or it could borrow the server's own login */
} LinkRoute;

/* The link is getting a new connection, to this server. */
extern void link_place_reset(Participant *participant, const ForeignServer *server);

/* Ask where the open connection leads, unless that is known.  Raises class 08. */
extern void link_place_learn(Participant *participant, const char *subject);

/* What was learnt, and the link's name at that time if "name" is not NULL. */
extern const Place *link_place(const Participant *participant, const char **name);

/* From the answers to the two questions; false if they are of no use. */
extern bool place_read(Place *place, uint64 address, const Command *system, const Command *answer);

/* All the Routes of this database. */
extern List *link_routes(void);
extern const LinkRoute *find_route(List *routes, Oid mapping);

#endif

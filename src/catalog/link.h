/*
 * link.h
 *		Links, and the foreign tables that they reach.
 */
#ifndef DDB_CATALOG_LINK_H
#define DDB_CATALOG_LINK_H

#include "foreign/foreign.h"
#include "utils/relcache.h"

#define WRAPPER_NAME "ddb"

/* Options of ddb's own; the rest are postgres_fdw's or libpq's. */
#define OPTION_SAME_COLLATION "same_collation"
#define OPTION_CHECKS "checks"

/*
 * Far SQL over pg_constraint.  Each element of the "checks" option, a text[], is
 * these two for one imported CHECK, with a space between.  The first is cheap to
 * compare, and the second survives a dump.
 */
#define FAR_CHECK_HASH "pg_catalog.hashtextextended(conbin::pg_catalog.text, 0)::pg_catalog.text"
#define FAR_CHECK_TEXT "pg_catalog.pg_get_constraintdef(oid)"

/* A foreign server, and the role whose user mapping reaches it. */
typedef struct Link
{
	Oid			server;
	Oid			role;			/* InvalidOid for the current one */
} Link;

static inline Link
link_as(Oid server, Oid role)
{
	Link		link = {server, role};

	return link;
}

typedef struct LinkedTable
{
	Oid			relid;
	Oid			server;
	char	   *subject;		/* as errors name it */
	char	   *far_name;		/* quoted and qualified */
	List	   *far_columns;	/* a String for each attnum; empty if dropped */
	List	   *extensions;		/* that the far end has too */
	bool		has_same_collation;
	bool		is_updatable;
	bool		is_truncatable;
	int			fetch_size;		/* 0 if it is not set */
	List	   *checks;			/* the elements of that option */
} LinkedTable;

/* Is this a foreign table of the wrapper ddb?  It takes no lock. */
extern bool table_is_linked(Oid relid);
extern bool server_is_ddbs(Oid server);

/* Raises an error for the server of a site, whose credential is a superuser's. */
extern ForeignServer *link_server(Oid server);

/* In CurrentMemoryContext; linked_table_get has a cache. */
extern LinkedTable *linked_table_load(Relation rel);

/* The last option of that name, or NULL. */
extern DefElem *find_option(List *options, const char *name);
extern bool boolean_option(List *options, const char *name, bool otherwise);

#endif

/*
 * site_sql.h
 *		Running SQL on one site's own catalogs and rows.
 *
 * The SQL may hold several statements, runs in the current distributed
 * transaction, and goes no further than that site: a global table that it names
 * means the rows stored there, and its DDL is not passed on.  The site may be
 * this one.
 */
#ifndef DDB_SITE_SQL_H
#define DDB_SITE_SQL_H

#include "transaction/request.h"

/* Run with the rights of the site credential; only for text of ddb's own. */
#define AS_SUPERUSER InvalidOid

typedef enum SiteSqlFlags
{
	SQL_READS = 0,
	SQL_WRITES = 1 << 0,		/* the site must take part in the commit */
	SQL_AS_OWNER = 1 << 1,		/* FORCE ROW LEVEL SECURITY hides no row */
	SQL_USER_SETTINGS = 1 << 2, /* the session's, not those of settings_pin;
								 * and its now() */
	SQL_MAY_LAG = 1 << 3,		/* a query sees the site's lagging replicas
								 * too */
	SQL_OLD_STRINGS = 1 << 4	/* standard_conforming_strings is off for its
								 * text */
} SiteSqlFlags;

/* "role" is a role here; the site must have one of that name. */
extern Request *site_sql_request(int site, Oid role, int flags, const char *sql);
extern Request *site_sql_send(int site, Oid role, int flags, const char *sql);

/* The last statement's rows, each a List of C strings with NULL for null. */
extern List *site_sql_rows(Request *request);

/* Raises 08P01 unless each row has "ncolumns", of which the first "nrequired" are not null. */
extern List *checked_rows(List *rows, int ncolumns, int nrequired);

/* The first value of the only row; it raises 08P01 if there is none. */
extern const char *only_value(List *rows, bool may_be_null);

/* Send and wait. */
extern List *site_sql(int site, Oid role, int flags, const char *sql);

/* At all "sites" at once. */
extern void site_sql_all(SiteSet sites, Oid role, int flags, const char *sql);

/* Is this backend running such SQL now? */
extern bool site_sql_in_progress(void);

/* Is this its text, and not that of a query nested in it? */
extern bool site_sql_is_running(const char *query_string);

extern void site_sql_init(void);

#endif

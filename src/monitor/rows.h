/*
 * rows.h
 *		Rows as lists of C strings, as site_sql gives them.
 */
#ifndef DDB_ROWS_H
#define DDB_ROWS_H

#include "catalog/federation.h"
#include "fmgr.h"
#include "transaction/site_sql.h"

/* A view is most wanted when something is wrong, so it does without a site that is down. */
extern SiteSet answering_sites(void);

/* Run a query of ddb's own at all "sites" at once.  Each row then begins with its site's name. */
extern List *rows_of_sites(SiteSet sites, Oid role, const char *sql);

/* Make them the result of a set-returning function. */
extern Datum return_rows(FunctionCallInfo fcinfo, List *rows);

#endif

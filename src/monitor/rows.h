/*
 * rows.h
 *		Rows as lists of C strings, as site_sql gives them.
 */
#ifndef DDB_ROWS_H
#define DDB_ROWS_H

#include "catalog/federation.h"
#include "fmgr.h"

/* Run a query of ddb's own at all "sites" at once.  Each row then begins with its site's name. */
extern List *rows_of_sites(SiteSet sites, const char *sql);

/* Make them the result of a set-returning function. */
extern Datum return_rows(FunctionCallInfo fcinfo, List *rows);

#endif

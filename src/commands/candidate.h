/*
 * candidate.h
 *		Checking that a database can be a site, before it is trusted as one.
 */
#ifndef DDB_CANDIDATE_H
#define DDB_CANDIDATE_H

#include "nodes/pg_list.h"

/* Each raises an error that names the site and the fix.  "options" are libpq's. */
extern void check_first_site(const char *name, List *options);
extern void check_new_site(const char *name, List *options);
extern void check_site_address(const char *name, List *options);

/* Of this site, on a server that may be a new one. */
extern void check_server_settings(void);

#endif

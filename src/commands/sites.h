/*
 * sites.h
 *		The SQL functions that add and alter sites, and telling the others of them.
 */
#ifndef DDB_SITES_H
#define DDB_SITES_H

#include "catalog/federation.h"
#include "fmgr.h"

extern void sites_init(void);

/* Raises an error unless this is a superuser who may write. */
extern void require_site_manager(void);

typedef enum SiteNews
{
	SITES_STAY,					/* with this site's entries for them */
	SITES_LEAVE,
	SITES_ARE_GONE				/* and have not been told */
} SiteNews;

extern void send_sites(SiteSet receivers, SiteSet sites, SiteNews news);

/* Strike it from this site's list.  Should it come back, it is told so. */
extern void dismiss_site(int site);

/* The same for one that may not have heard, and is to be told. */
extern void dismiss_gone_site(int site);

/* Make this database no site. */
extern void leave_federation(void);

/* The first argument, of a function that takes a site manager. */
extern char *site_name_argument(FunctionCallInfo fcinfo);

#endif

/*
 * sites.h
 *		The SQL functions that manage sites.
 */
#ifndef DDB_SITES_H
#define DDB_SITES_H

#include "catalog/federation.h"

extern void sites_init(void);

/* Raises an error unless this is a superuser who may write. */
extern void require_site_manager(void);

/* Tell "receivers" this site's entries for "sites", or that they leave. */
extern void send_sites(SiteSet receivers, SiteSet sites, bool leave);

#endif

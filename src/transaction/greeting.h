/*
 * greeting.h
 *		Finding out who is at a site's address, and what the others make of us.
 *
 * These wait only briefly, and raise no error for a site that does not answer.
 */
#ifndef DDB_GREETING_H
#define DDB_GREETING_H

#include "catalog/federation.h"

typedef struct Occupancy
{
	int			own_host;		/* that leads to this database, from 0; or -1 */
	bool		has_rival;		/* another database there acts as the site */
} Occupancy;

extern void greeting_init(void);

/* Tries each host in "options". */
extern Occupancy address_occupancy(int site, List *options);

/* Tells them this site's tenure and hosts.  Returns the fence that any calls for. */
extern Fence greet_sites(SiteSet sites, SiteSet *answered);

#endif

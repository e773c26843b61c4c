/*
 * greeting.h
 *		Finding out who is at a site's address, and what the others make of us.
 *
 * These wait only briefly, and raise no error for a site that does not answer.
 */
#ifndef DDB_GREETING_H
#define DDB_GREETING_H

#include "catalog/federation.h"

/* A statement that needs no other site may be waiting. */
#define GREETING_PATIENCE_MS 2000

typedef struct Occupancy
{
	int			own_host;		/* that leads to this database, from 0; or -1 */
	char	   *holder;			/* another database that acts as the site */
	int64		holders_tenure;
	bool		is_reached;		/* some database with ddb is there */
} Occupancy;

extern void greeting_init(void);

/* No other running database has the same. */
extern char *instance_name(void);

/* Tries each of its hosts. */
extern Occupancy address_occupancy(int site, int patience_ms);

/* Tells them this site's tenure and hosts.  Returns the fence that any calls for. */
extern Fence greet_sites(SiteSet sites, SiteSet *answered);
extern char *greeting_sql(void);

#endif

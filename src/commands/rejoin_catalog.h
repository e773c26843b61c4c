/*
 * rejoin_catalog.h
 *		Giving a site that rejoins the catalog of a working one, the "model".
 */
#ifndef DDB_REJOIN_CATALOG_H
#define DDB_REJOIN_CATALOG_H

#include "catalog/federation.h"

/* Returns the numbers of the sites that have come or gone. */
extern SiteSet adopt_sites(int model, SiteSet working);

/* The rest need the model's schema here. */
extern void adopt_roles(int model);

/* Deletes the rows that have moved away.  Returns the tables whose rows may have moved. */
extern List *adopt_layouts(int model);

/* Returns whether they have to be dealt anew. */
extern bool adopt_sequences(int model);

#endif

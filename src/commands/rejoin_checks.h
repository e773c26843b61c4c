/*
 * rejoin_checks.h
 *		Checking that a copy of a site may take its place.
 */
#ifndef DDB_REJOIN_CHECKS_H
#define DDB_REJOIN_CHECKS_H

#include "catalog/federation.h"

/* The site's address must lead here, and to no other database that acts as it. */
extern void check_own_address(void);

/* Those that are not themselves waiting to rejoin.  One that does not answer is added to "silent". */
extern SiteSet find_working_sites(SiteSet sites, SiteSet *silent);

/* With "force", this only warns. */
extern void check_none_silent(SiteSet silent, bool force);

/* Returns the highest tenure that they know for this site. */
extern int64 check_place_is_free(SiteSet sites);

/* A query for a name and a digest of each thing; they are alike on all versions, and after a restore. */
extern const char *const catalog_digests;

/* Of two lists of such rows, the name of one that is not in both; or NULL. */
extern const char *first_difference(List *ours, List *theirs);

/* They must have this site's list of sites, layouts and global tables. */
extern void check_same_catalog(SiteSet sites);

#endif

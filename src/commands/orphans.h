/*
 * orphans.h
 *		Settling prepared transactions whose origin can no longer tell its decision.
 *
 * This is not undone if the calling transaction rolls back.
 */
#ifndef DDB_ORPHANS_H
#define DDB_ORPHANS_H

#include "catalog/federation.h"

/*
 * Those of "origin" that any of "sites" holds.  Each commits if it has anywhere.
 * Raises 55000 if a site that may have committed one has forgotten.
 */
extern void settle_orphans(int origin, SiteSet sites);

/* Those that came with this database's backup, if their origin is among "sites". */
extern void settle_restored(SiteSet sites);

#endif

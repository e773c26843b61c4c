/*
 * parity.h
 *		When a copy was last made equal to others, other than by a batch.
 *
 * The sites that take part all note one stamp.  So a site that comes out of a backup
 * can tell whether that has happened since: another site then has a later one.
 */
#ifndef DDB_PARITY_H
#define DDB_PARITY_H

#include "catalog/federation.h"
#include "transaction/clock.h"

/* The catalog stores these letters. */
typedef enum ParityKind
{
	PARITY_SETTLED = 's',		/* and the table's log and versions were
								 * dropped */
	PARITY_SETTLED_AT = 't',	/* the same, by the time of day at the copy's
								 * own site */
	PARITY_REFRESHED = 'r'		/* as a snapshot replica */
} ParityKind;

/* At this site, of the copies at "sites". */
extern void parity_store(Oid relid, ParityKind kind, SiteSet sites, Stamp stamp);

/* What the "asked" site has noted of the copy at "site", or 0; and the query for that. */
extern Stamp parity_known_to(int asked, Oid relid, ParityKind kind, int site);
extern char *parity_sql(Oid relid, ParityKind kind, int site);

extern TimestampTz time_of_day_at(int site);

/* The latest PARITY_SETTLED_AT that those sites have for this one, of any table; or 0. */
extern TimestampTz last_settled_at(SiteSet asked);

#endif

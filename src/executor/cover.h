/*
 * cover.h
 *		Run-time pruning, and the choice of one copy of each home.
 */
#ifndef DDB_COVER_H
#define DDB_COVER_H

#include "executor/values.h"
#include "planner/plan_nodes.h"

/* The result may be shared.  "fragments", if not NULL, gets those still needed. */
extern Bitmapset *restriction_homes(Restriction *restriction, const Values *values,
									Snapshot snapshot, Bitmapset **fragments);

/* For what restrict_members made, with the same predicates as the member cache has them now. */
extern Bitmapset *restriction_members(Restriction *restriction, PredicateSet *predicates,
									  const Values *values);

typedef struct Cover
{
	SiteSet		sites;
	Bitmapset  *homes[MAX_SITES];	/* set only for those sites */
	int			unreachable;	/* a site that was needed in vain, or NO_SITE */
} Cover;

/* Take what this site has, then use as few others as possible. */
extern void cover_plan(Cover *cover, const GlobalTable *table, const Bitmapset *homes, RowUse use,
					   SiteSet avoided);

/* The same among the sites that answer; it may have to leave homes out. */
extern void cover_reach(Cover *cover, const GlobalTable *table, const Bitmapset *homes, RowUse use);

/* Raise class 08 if it did. */
extern void cover_require(const Cover *cover);

#endif

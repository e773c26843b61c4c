/*
 * cover.h
 *		Run-time pruning, and the choice of one copy of each home.
 */
#ifndef DDB_COVER_H
#define DDB_COVER_H

#include "nodes/execnodes.h"
#include "planner/plan_nodes.h"

/* The computed values of a plan; see plan_nodes.h. */
typedef struct Values
{
	int			count;
	Oid		   *types;
	Datum	   *datums;
	bool	   *isnull;
} Values;

/* Leaves room for one more. */
extern void values_allocate(Values *values, int count);
extern void values_init(Values *values, List *exprs);
extern void values_compute(Values *values, List *states, ExprContext *econtext);
extern ParamListInfo values_as_params(const Values *values);

/* The result may be shared.  "fragments", if not NULL, gets those still needed. */
extern Bitmapset *restriction_homes(Restriction *restriction, const Values *values,
									Snapshot snapshot, Bitmapset **fragments);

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

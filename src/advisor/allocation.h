/*
 * allocation.h
 *		Choosing the sites of fragments.
 *
 * This knows only numbers.  A "unit" is a fragment to be placed, and a cost is in
 * milliseconds, for all calls together.
 */
#ifndef DDB_ALLOCATION_H
#define DDB_ALLOCATION_H

#include "catalog/replication.h"

typedef struct Network
{
	SiteSet		sites;
	double		round_trip_ms[MAX_SITES][MAX_SITES];
	double		bytes_per_ms[MAX_SITES][MAX_SITES];
	double		slowness[MAX_SITES];
} Network;

typedef struct UnitList
{
	int			count;
	int		   *members;
} UnitList;

/* Calls from one site that need the same units. */
typedef struct Demand
{
	int			origin;
	double		calls;
	bool		writes;
	bool		rides_along;	/* in the round trips of another demand */
	UnitList	asked;			/* all that cannot be ruled out */

	/*
	 * Those that have a looked-up row, if any.  No others are asked if these
	 * are here.
	 */
	UnitList	found;

	double		rows;			/* that one call works on */
	double		bytes;			/* that it would send, if all were far */
} Demand;

/* The units that its rows are in. */
static inline UnitList
demand_holders(const Demand *demand)
{
	return demand->found.count > 0 ? demand->found : demand->asked;
}

typedef struct Unit
{
	double		bytes;			/* above 0 */
	SiteSet		allowed;

	/* Only one whose sites are given can be other than "sync". */
	Replication replication;
	int			primary;
} Unit;

typedef struct Problem
{
	const Network *network;
	int			nunits;
	Unit	   *units;
	int			ndemands;
	Demand	   *demands;
	bool		allows_replicas;
	double		room[MAX_SITES];	/* bytes; may be infinite */
} Problem;

typedef struct Score
{
	double		misplaced;		/* bytes beyond a site's room, or where they
								 * are not allowed */
	double		cost;
	double		round_trips;
} Score;

/* To all of "sites" at once. */
extern double round_trip_cost(const Network *network, int origin, SiteSet sites);

/* "sites" has the copies of each unit. */
extern Score allocation_score(const Problem *problem, const SiteSet *sites);
extern bool score_is_better(Score a, Score b);

/* The same problem always gets the same answer. */
extern SiteSet *allocate(const Problem *problem);

#endif

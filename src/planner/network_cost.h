/*
 * network_cost.h
 *		What it costs to ask sites for rows, in the planner's units.
 */
#ifndef DDB_NETWORK_COST_H
#define DDB_NETWORK_COST_H

#include "planner/locus.h"

/* The sites that would be asked for the rows of a locus. */
typedef struct Reach
{
	int			sites;
	int			other_sites;
	SiteSet		others;			/* which those are */
	double		far_share;		/* of the rows, those that have to travel */
	double		work_share;		/* of the work, the time that the slowest
								 * takes */
	Cost		filtering;		/* the work of leaving out copies that others
								 * are asked for */
	Cost		round_trip;		/* to the farthest */
	Cost		byte;			/* over the slowest line */
} Reach;

extern Reach reach_of(const Locus *locus);

/* Of sending rows over one line. */
extern Cost transfer_cost(const Reach *reach, double rows, int width);

/* For a scan that must wait for the rows of a path, which may themselves come from afar. */
extern Cost waiting_cost(const Reach *reach, const Path *path);

/* Set a path's costs, given its rows and its target. */
extern void cost_site_scan(Path *path, const Reach *reach, Cost preparation, Cost startup_work,
						   Cost work);

#endif

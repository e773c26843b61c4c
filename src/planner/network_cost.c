/*
 * network_cost.c
 *		What it costs to ask sites for rows, in the planner's units.
 */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "planner/home_filter.h"
#include "planner/network_cost.h"
#include "planner/statistics.h"
#include "transaction/distance.h"

/* About what PostgreSQL's default costs come to, for rows that are in memory. */
#define COST_PER_MS 200.0

/* Traffic is paid for and shared with others, so a near site is not taken to be free. */
#define MIN_ROUND_TRIP_MS 0.5
#define MAX_BYTES_PER_MS 20000.0

/* Of encoding and decoding a row, in tuples. */
#define ROW_HANDLING 3

static int
likely_site(const Locus *locus, int home)
{
	SiteSet		sites = locus->home_sites[home];
	int			nearest = site_set_next(sites, 0);

	foreach_site(site, sites)
	{
		if (site == local_site() ||
			(nearest != local_site() && site_round_trip_ms(site) < site_round_trip_ms(nearest)))
			nearest = site;
	}
	Assert(nearest >= 0);
	return nearest;
}

Reach
reach_of(const Locus *locus)
{
	Bitmapset  *homes = locus_homes(locus);
	Bitmapset  *far_homes = NULL;
	SiteSet		sites = 0;
	Reach		reach = {0};

	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
	{
		int			site = likely_site(locus, home);

		sites |= SITE_BIT(site);
		if (site != local_site())
			far_homes = bms_add_member(far_homes, home);
	}
	reach.sites = Max(pg_popcount64(sites), 1);
	reach.work_share = 1.0 / reach.sites;
	reach.filtering = reach.sites > 1 ? locus->rows * home_filter_cost(locus->table) : 0;
	reach.others = sites & other_sites();
	foreach_site(site, reach.others)
	{
		reach.other_sites++;
		reach.work_share = Max(reach.work_share, site_slowness(site) / reach.sites);
		reach.round_trip = Max(reach.round_trip,
							   COST_PER_MS * Max(site_round_trip_ms(site), MIN_ROUND_TRIP_MS));
		reach.byte = Max(reach.byte, COST_PER_MS / Min(site_bytes_per_ms(site), MAX_BYTES_PER_MS));
	}

	/* Statistics may lag, so no site is taken to be empty. */
	if (far_homes != NULL)
		reach.far_share = (share_of_homes(locus->table, far_homes) + 0.01) /
			(share_of_homes(locus->table, homes) + 0.01);
	return reach;
}

Cost
transfer_cost(const Reach *reach, double rows, int width)
{
	return rows * ((width + 1) * reach->byte + ROW_HANDLING * cpu_tuple_cost);
}

/* The planner adds up the round trips even of scans that run at the same time. */
Cost
waiting_cost(const Reach *reach, const Path *path)
{
	return Min(path->startup_cost, reach->round_trip);
}

void
cost_site_scan(Path *path, const Reach *reach, Cost preparation, Cost startup_work, Cost work)
{
	path->startup_cost = preparation + reach->round_trip + startup_work * reach->work_share;
	path->total_cost = preparation + reach->round_trip +
		(work + Min(work, reach->filtering)) * reach->work_share + path->rows * cpu_tuple_cost +
		transfer_cost(reach, path->rows * reach->far_share, path->pathtarget->width);
}

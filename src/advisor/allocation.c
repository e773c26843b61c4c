/*
 * allocation.c
 *		Choosing the sites of fragments.
 *
 * Finding the best is NP-hard.  From each of several starts, the search takes steps
 * that help until there are none.  It then shakes the best answer, and does the same
 * again, within a budget.
 */
#include "postgres.h"

#include "advisor/allocation.h"
#include "common/pg_prng.h"
#include "miscadmin.h"

/* Beside the time on the line.  The requests of one round trip are served at once. */
#define MS_PER_ROUND_TRIP 0.2
#define MS_PER_REQUEST 0.02

#define MS_PER_ROW 0.00005
#define MS_PER_STORED_BYTE 0.000001

/* Work at another site keeps a backend busy at each end. */
#define FAR_WORK_FACTOR 2

/* Smaller differences may be those of rounding. */
#define TOLERANCE 1e-9

#define SHAKES_FOR_UNIT 100
#define MAX_SHAKEN 8

/* In units looked at. */
#define EFFORT_FOR_STARTS 10000000
#define EFFORT_FOR_SHAKES 1500000

typedef struct Search
{
	const Problem *problem;
	List	  **demands_of;		/* numbers, for each unit */
	UnitList	all;
	SiteSet    *sites;
	SiteSet    *saved;			/* of the units of a step */
	double	   *costs;			/* of each demand */
	double	   *new_costs;
	int64	   *steps_seen;		/* the last step that each was part of */
	int		   *touched;		/* by this step */
	int64		steps;
	double		used[MAX_SITES];
	Score		score;
	int64		effort;
	SiteSet    *best;
	Score		best_score;
} Search;

static bool
are_all_at(UnitList units, const SiteSet *sites, int site)
{
	for (int i = 0; i < units.count; i++)
	{
		if (!SITE_IN(site, sites[units.members[i]]))
			return false;
	}
	return units.count > 0;
}

static SiteSet
nearest(const Network *network, int origin, SiteSet sites)
{
	int			best = pg_rightmost_one_pos64(sites);

	if (SITE_IN(origin, sites))
		return SITE_BIT(origin);
	foreach_site(site, sites)
	{
		if (network->round_trip_ms[origin][site] < network->round_trip_ms[origin][best])
			best = site;
	}
	return SITE_BIT(best);
}

static SiteSet
nearest_majority(const Network *network, int origin, SiteSet copies)
{
	SiteSet		chosen = 0;

	while (!is_majority(chosen, copies))
		chosen |= nearest(network, origin, copies & ~chosen);
	return chosen;
}

/* Those that a call waits for. */
static SiteSet
sites_to_ask(const Problem *problem, const Demand *demand, const Unit *unit, SiteSet copies)
{
	if ((MODE_BIT(unit->replication) & MODES_THAT_LAG) && (demand->writes || !SITE_IN(demand->origin, copies)))
		return SITE_BIT(unit->primary);
	if (demand->writes && unit->replication != REPLICATE_MERGE)
		return copies;
	return (unit->replication == REPLICATE_MAJORITY ? nearest_majority : nearest) (problem->network, demand->origin, copies);
}

/* Every copy has to take a write in the end. */
static SiteSet
sites_that_work(const Problem *problem, const Demand *demand, SiteSet copies)
{
	return demand->writes ? copies : nearest(problem->network, demand->origin, copies);
}

/* Work counts in full though sites do theirs at once, as they have other calls to serve. */
static double
time_for_rows(const Problem *problem, const Demand *demand, const SiteSet *sites)
{
	const Network *network = problem->network;
	UnitList	holders = demand_holders(demand);
	double		total = 0;
	double		time = 0;

	for (int i = 0; i < holders.count; i++)
	{
		int			unit = holders.members[i];

		total += problem->units[unit].bytes;
		foreach_site(site, sites_that_work(problem, demand, sites[unit]))
		{
			double		work = demand->rows * MS_PER_ROW * network->slowness[site];

			if (site != demand->origin)
				work = work * FAR_WORK_FACTOR + demand->bytes / network->bytes_per_ms[demand->origin][site];
			time += problem->units[unit].bytes * work;
		}
	}
	return time / total;
}

double
round_trip_cost(const Network *network, int origin, SiteSet sites)
{
	double		farthest = 0;
	double		requests = 0;

	foreach_site(site, sites & ~SITE_BIT(origin))
	{
		farthest = Max(farthest, network->round_trip_ms[origin][site] + MS_PER_ROUND_TRIP);
		requests += MS_PER_REQUEST;
	}
	return farthest + requests;
}

static double
demand_cost(const Problem *problem, const Demand *demand, const SiteSet *sites, double *round_trips)
{
	UnitList	asked = are_all_at(demand->found, sites, demand->origin) ? demand->found : demand->asked;
	SiteSet		involved = 0;
	int			trips;

	for (int i = 0; i < asked.count && !demand->rides_along; i++)
		involved |= sites_to_ask(problem, demand, &problem->units[asked.members[i]], sites[asked.members[i]]);

	/*
	 * A write at several sites commits in two phases, and may first have to
	 * find its row.
	 */
	trips = (involved & ~SITE_BIT(demand->origin)) != 0;
	if (demand->writes && involved != site_set_first(involved))
		trips += asked.count > demand_holders(demand).count ? 2 : 1;
	*round_trips += demand->calls * trips;
	return demand->calls * (trips * round_trip_cost(problem->network, demand->origin, involved) +
							time_for_rows(problem, demand, sites));
}

static void
add_copies(double *used, const Unit *unit, SiteSet sites, int sign)
{
	foreach_site(site, sites)
		used[site] += sign * unit->bytes;
}

static Score
storage_score(const Problem *problem, const double *used)
{
	Score		score = {0};

	foreach_site(site, problem->network->sites)
	{
		score.cost += used[site] * MS_PER_STORED_BYTE;
		if (used[site] >= Max(problem->room[site], 0) + 1)
			score.misplaced += used[site] - Max(problem->room[site], 0);
	}
	return score;
}

Score
allocation_score(const Problem *problem, const SiteSet *sites)
{
	double		used[MAX_SITES] = {0};
	Score		score;

	for (int unit = 0; unit < problem->nunits; unit++)
		add_copies(used, &problem->units[unit], sites[unit], 1);
	score = storage_score(problem, used);
	for (int unit = 0; unit < problem->nunits; unit++)
	{
		int			strays = pg_popcount64(sites[unit] & ~problem->units[unit].allowed) +
			(problem->allows_replicas ? 0 : pg_popcount64(sites[unit]) - 1);

		score.misplaced += strays * (problem->units[unit].bytes + 1);
	}
	for (int i = 0; i < problem->ndemands; i++)
		score.cost += demand_cost(problem, &problem->demands[i], sites, &score.round_trips);
	return score;
}

bool
score_is_better(Score a, Score b)
{
	if (a.misplaced < b.misplaced * (1 - TOLERANCE))
		return true;
	return a.misplaced <= b.misplaced * (1 + TOLERANCE) && a.cost < b.cost * (1 - TOLERANCE);
}

/* A unit that is allowed nowhere must still be somewhere; the score tells of it. */
static SiteSet
choices_for(const Problem *problem, int unit)
{
	SiteSet		allowed = problem->units[unit].allowed & problem->network->sites;

	return allowed ? allowed : problem->network->sites;
}

/* "otherwise", unless some of "wanted" will do. */
static SiteSet
permitted(const Problem *problem, int unit, SiteSet wanted, SiteSet otherwise)
{
	wanted &= choices_for(problem, unit);
	if (wanted == 0)
		return otherwise;
	return problem->allows_replicas ? wanted : site_set_first(wanted);
}

static void
move_unit(Search *search, int unit, SiteSet sites)
{
	add_copies(search->used, &search->problem->units[unit], search->sites[unit], -1);
	add_copies(search->used, &search->problem->units[unit], sites, 1);
	search->sites[unit] = sites;
}

static double
reckon(Search *search, int number)
{
	const Demand *demand = &search->problem->demands[number];
	double		round_trips = 0;

	search->effort += demand->asked.count + 1;
	return demand_cost(search->problem, demand, search->sites, &round_trips);
}

/* Returns how many demands it touches, or -1 if it changes nothing. */
static int
take_step(Search *search, UnitList units, SiteSet removed, SiteSet added)
{
	int			ntouched = -1;
	ListCell   *cell;

	search->steps++;
	search->effort += units.count;
	for (int i = 0; i < units.count; i++)
	{
		int			unit = units.members[i];
		SiteSet		old = search->sites[unit];
		SiteSet		new = permitted(search->problem, unit, (old & ~removed) | added, old);

		search->saved[i] = old;
		if (new == old)
			continue;
		move_unit(search, unit, new);
		ntouched = Max(ntouched, 0);
		foreach(cell, search->demands_of[unit])
		{
			if (search->steps_seen[lfirst_int(cell)] != search->steps)
				search->touched[ntouched++] = lfirst_int(cell);
			search->steps_seen[lfirst_int(cell)] = search->steps;
		}
	}
	return ntouched;
}

/* Keeps the step if it helps. */
static bool
try_step(Search *search, UnitList units, SiteSet removed, SiteSet added)
{
	double		old_storage = storage_score(search->problem, search->used).cost;
	int			ntouched = take_step(search, units, removed, added);
	Score		score;

	if (ntouched < 0)
		return false;
	score = storage_score(search->problem, search->used);
	score.cost += search->score.cost - old_storage;
	for (int i = 0; i < ntouched; i++)
	{
		search->new_costs[i] = reckon(search, search->touched[i]);
		score.cost += search->new_costs[i] - search->costs[search->touched[i]];
	}
	if (!score_is_better(score, search->score))
	{
		for (int i = 0; i < units.count; i++)
			move_unit(search, units.members[i], search->saved[i]);
		return false;
	}
	for (int i = 0; i < ntouched; i++)
		search->costs[search->touched[i]] = search->new_costs[i];
	search->score = score;
	return true;
}

static bool
improve_units(Search *search, UnitList units)
{
	bool		has_improved = false;

	CHECK_FOR_INTERRUPTS();
	foreach_site(site, search->problem->network->sites)
	{
		has_improved |= try_step(search, units, ~(SiteSet) 0, SITE_BIT(site));
		if (!search->problem->allows_replicas)
			continue;
		has_improved |= try_step(search, units, 0, SITE_BIT(site));
		has_improved |= try_step(search, units, SITE_BIT(site), 0);
		foreach_site(old, units.count == 1 ? search->sites[units.members[0]] : 0)
			has_improved |= try_step(search, units, SITE_BIT(old), SITE_BIT(site));
	}
	return has_improved;
}

/* A demand saves its round trip only once all its units have moved, so they also step together. */
static void
descend(Search *search, int64 max_effort)
{
	const Problem *problem = search->problem;
	bool		has_improved = true;

	memset(search->used, 0, sizeof(search->used));
	for (int unit = 0; unit < problem->nunits; unit++)
		add_copies(search->used, &problem->units[unit], search->sites[unit], 1);
	search->score = storage_score(problem, search->used);
	for (int i = 0; i < problem->ndemands; i++)
		search->score.cost += search->costs[i] = reckon(search, i);

	while (has_improved && search->effort < max_effort)
	{
		has_improved = false;
		for (int i = 0; i < problem->nunits; i++)
		{
			UnitList	unit = {1, &search->all.members[i]};

			has_improved |= improve_units(search, unit);
		}
		has_improved |= problem->nunits > 1 && improve_units(search, search->all);
		for (int i = 0; i < problem->ndemands && !has_improved && search->effort < max_effort; i++)
		{
			UnitList	asked = problem->demands[i].asked;

			if (asked.count > 1 && asked.count < problem->nunits)
				has_improved = improve_units(search, asked);
		}
	}
	if (search->best[0] == 0 || score_is_better(search->score, search->best_score))
	{
		memcpy(search->best, search->sites, problem->nunits * sizeof(SiteSet));
		search->best_score = search->score;
	}
}

static SiteSet
busiest_site(const Search *search, int unit)
{
	double		calls[MAX_SITES] = {0};
	int			best = site_set_next(choices_for(search->problem, unit), 0);
	ListCell   *cell;

	foreach(cell, search->demands_of[unit])
	{
		const Demand *demand = &search->problem->demands[lfirst_int(cell)];

		if (demand->found.count != 1 || demand->found.members[0] == unit)
			calls[demand->origin] += demand->calls / demand_holders(demand).count;
	}
	foreach_site(site, choices_for(search->problem, unit))
		best = calls[site] > calls[best] ? site : best;
	return SITE_BIT(best);
}

/* A unit that can be at none of "sites" starts where it is used most. */
static void
start_from(Search *search, SiteSet sites)
{
	for (int unit = 0; unit < search->problem->nunits; unit++)
		search->sites[unit] = permitted(search->problem, unit, sites, busiest_site(search, unit));
	descend(search, EFFORT_FOR_STARTS);
}

static void
shake(Search *search, pg_prng_state *random)
{
	int			nunits = search->problem->nunits;

	memcpy(search->sites, search->best, nunits * sizeof(SiteSet));
	for (uint64 left = pg_prng_uint64_range(random, 2, MAX_SHAKEN); left > 0; left--)
	{
		int		   *place = &search->all.members[pg_prng_uint64_range(random, 0, nunits - 1)];
		int			unit = *place;

		search->sites[unit] = permitted(search->problem, unit, pg_prng_uint64(random), search->sites[unit]);

		/* Others get the chance to make way for it, before it can step back. */
		*place = search->all.members[nunits - 1];
		search->all.members[nunits - 1] = unit;
	}
	descend(search, EFFORT_FOR_SHAKES);
}

static Search *
begin_search(const Problem *problem)
{
	Search	   *search = palloc0(sizeof(Search));

	search->problem = problem;
	search->demands_of = palloc0(problem->nunits * sizeof(List *));
	search->all.count = problem->nunits;
	search->all.members = palloc(problem->nunits * sizeof(int));
	search->sites = palloc0(problem->nunits * sizeof(SiteSet));
	search->saved = palloc0(problem->nunits * sizeof(SiteSet));
	search->best = palloc0(problem->nunits * sizeof(SiteSet));
	search->costs = palloc0(problem->ndemands * sizeof(double));
	search->new_costs = palloc0(problem->ndemands * sizeof(double));
	search->steps_seen = palloc0(problem->ndemands * sizeof(int64));
	search->touched = palloc0(problem->ndemands * sizeof(int));
	for (int unit = 0; unit < problem->nunits; unit++)
		search->all.members[unit] = unit;
	for (int i = 0; i < problem->ndemands; i++)
	{
		UnitList	asked = problem->demands[i].asked;

		for (int *unit = asked.members; unit < asked.members + asked.count; unit++)
			search->demands_of[*unit] = lappend_int(search->demands_of[*unit], i);
	}
	return search;
}

SiteSet *
allocate(const Problem *problem)
{
	Search	   *search = begin_search(problem);
	pg_prng_state random;

	start_from(search, 0);
	start_from(search, problem->network->sites);
	foreach_site(site, problem->network->sites)
		start_from(search, SITE_BIT(site));

	pg_prng_seed(&random, 0);
	search->effort = 0;
	for (int i = 0; i < SHAKES_FOR_UNIT * (problem->nunits - 1) + 1 && search->effort < EFFORT_FOR_SHAKES; i++)
		shake(search, &random);
	return search->best;
}

/*
 * allocation_probe.c
 *		The allocator beside an exhaustive search, on small random problems.
 */
#include "postgres.h"

#include "advisor/allocation.h"
#include "common/pg_prng.h"
#include "fmgr.h"
#include "utils/float.h"

#define MAX_UNITS 5

static pg_prng_state generator;

PG_FUNCTION_INFO_V1(allocation_ratio);

static int
between(int low, int high)
{
	return (int) pg_prng_uint64_range(&generator, low, high);
}

static bool
one_in(int count)
{
	return between(1, count) == 1;
}

static Network *
random_network(int nsites)
{
	Network    *network = palloc0(sizeof(Network));

	network->sites = SITE_BIT(nsites) - 1;
	for (int a = 0; a < nsites; a++)
	{
		network->slowness[a] = between(1, 3);
		for (int b = 0; b < a; b++)
		{
			network->round_trip_ms[a][b] = network->round_trip_ms[b][a] = between(1, 50);
			network->bytes_per_ms[a][b] = network->bytes_per_ms[b][a] = between(1000, 100000);
		}
	}
	return network;
}

static Demand
random_demand(int nsites, int nunits)
{
	Demand		demand = {between(0, nsites - 1), between(1, 30) * between(1, 30), one_in(3)};
	int			units = one_in(2) ? 1 << between(0, nunits - 1) : between(1, (1 << nunits) - 1);

	demand.asked.members = palloc(nunits * sizeof(int));
	for (int unit = 0; unit < nunits; unit++)
	{
		if (units & (1 << unit))
			demand.asked.members[demand.asked.count++] = unit;
	}
	if (one_in(4))
	{
		demand.found.count = 1;
		demand.found.members = demand.asked.members + between(0, demand.asked.count - 1);
	}
	demand.rows = between(1, 500) * between(1, 500);
	demand.bytes = demand.rows * between(0, 20);
	return demand;
}

static Problem
random_problem(void)
{
	int			nsites = between(2, 4);
	Problem		problem = {random_network(nsites), between(2, nsites == 4 ? MAX_UNITS - 2 : MAX_UNITS)};
	double		bytes = 0;

	problem.units = palloc(problem.nunits * sizeof(Unit));
	for (int unit = 0; unit < problem.nunits; unit++)
	{
		problem.units[unit].bytes = between(1, 100) * 1e7;
		problem.units[unit].allowed = one_in(6) ? between(1, (1 << nsites) - 1) : ~(SiteSet) 0;
		bytes += problem.units[unit].bytes;
	}
	for (int site = 0; site < nsites; site++)
		problem.room[site] = one_in(3) ? get_float8_infinity() : bytes * between(20, 90) / 100;
	problem.allows_replicas = !one_in(8);
	problem.ndemands = between(3, 14);
	problem.demands = palloc(problem.ndemands * sizeof(Demand));
	for (int i = 0; i < problem.ndemands; i++)
		problem.demands[i] = random_demand(nsites, problem.nunits);
	return problem;
}

/* Infinite if it breaks a pin or a capacity. */
static double
cost_of(const Problem *problem, const SiteSet *sites)
{
	Score		score = allocation_score(problem, sites);

	return score.misplaced > 0 ? get_float8_infinity() : score.cost;
}

static double
least_cost(const Problem *problem, SiteSet *sites, int placed)
{
	double		least = get_float8_infinity();

	if (placed == problem->nunits)
		return cost_of(problem, sites);
	for (sites[placed] = 1; sites[placed] <= problem->network->sites; sites[placed]++)
		least = float8_min(least, least_cost(problem, sites, placed + 1));
	return least;
}

/* The cost of the allocator's answer over the least; null if the problem has no solution. */
Datum
allocation_ratio(PG_FUNCTION_ARGS)
{
	SiteSet		sites[MAX_UNITS];
	Problem		problem;
	double		least;

	pg_prng_seed(&generator, PG_GETARG_INT32(0));
	problem = random_problem();
	least = least_cost(&problem, sites, 0);
	if (isinf(least))
		PG_RETURN_NULL();
	PG_RETURN_FLOAT8(cost_of(&problem, allocate(&problem)) / least);
}

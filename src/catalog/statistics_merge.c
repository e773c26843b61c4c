/*
 * statistics_merge.c
 *		Making the statistics of a whole table from the sites' summaries.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/statistics.h"

/* One site's summary of a column. */
typedef struct Part
{
	const Summary *site;
	const ColumnSummary *column;
} Part;

typedef struct Parts
{
	Part		parts[MAX_SITES];
	int			count;
	double		rows;
} Parts;

#define foreach_part(part, all) \
	for (const Part *part = (all)->parts; part < (all)->parts + (all)->count; part++)

/* A hash as one or more sites saw it. */
typedef struct Sighting
{
	uint32		hash;
	bool		is_common;
	double		count;
	double		rows;			/* that the count stands for */
} Sighting;

typedef struct WeightedBound
{
	double		bound;
	double		rows;
} WeightedBound;

/* Of anything that starts with a hash. */
static int
compare_by_hash(const void *a, const void *b)
{
	return (*(const uint32 *) a > *(const uint32 *) b) - (*(const uint32 *) a < *(const uint32 *) b);
}

static int
compare_by_bound(const void *a, const void *b)
{
	double		x = ((const WeightedBound *) a)->bound;
	double		y = ((const WeightedBound *) b)->bound;

	return (x > y) - (x < y);
}

const CommonValue *
find_common_value(const ColumnStatistics *column, uint32 hash)
{
	return bsearch(&hash, column->common, column->ncommon, sizeof(CommonValue), compare_by_hash);
}

/* In order of hash, each once. */
static Sighting *
gather_sightings(const Part *parts, int nparts, int *count)
{
	Sighting   *all;
	int			total = 0;

	for (int i = 0; i < nparts; i++)
		total += parts[i].column->nhashes;
	all = palloc(total * sizeof(Sighting));
	for (int i = 0, next = 0; i < nparts; i++)
	{
		for (int j = 0; j < parts[i].column->nhashes; j++, next++)
		{
			all[next].hash = parts[i].column->hashes[j].hash;
			all[next].is_common = parts[i].column->hashes[j].is_common;
			all[next].count = parts[i].column->hashes[j].count;
			all[next].rows = all[next].count * parts[i].site->rows / parts[i].site->sampled;
		}
	}
	qsort(all, total, sizeof(Sighting), compare_by_hash);

	*count = 0;
	for (int i = 0; i < total; i++)
	{
		if (*count == 0 || all[*count - 1].hash != all[i].hash)
		{
			all[(*count)++] = all[i];
			continue;
		}
		all[*count - 1].is_common |= all[i].is_common;
		all[*count - 1].count += all[i].count;
		all[*count - 1].rows += all[i].rows;
	}
	return all;
}

/* How many values of these sites' rows hash to at most "limit"? */
static double
distinct_in_sketch(const Part *parts, int nparts, uint32 limit)
{
	int			nsightings;
	Sighting   *sightings = gather_sightings(parts, nparts, &nsightings);
	double		count = 0;
	double		rows = 0;
	int			singles = 0;
	int			distinct = 0;

	for (; distinct < nsightings && sightings[distinct].hash <= limit; distinct++)
	{
		count += sightings[distinct].count;
		rows += sightings[distinct].rows;
		singles += sightings[distinct].count == 1;
	}
	return estimate_distinct(count, distinct, singles, count / Max(rows, 1));
}

/*
 * The sum of the sites' counts, less their overlap.  The sketches show that: each
 * covers the same slice of hashes, so a value is in all of them or in none.
 */
static double
merge_distinct(const Parts *parts)
{
	uint32		limit = PG_UINT32_MAX;
	double		sum = 0;
	double		most = 0;
	double		apart = 0;

	foreach_part(part, parts)
	{
		if (part->column->distinct > 0)
			limit = Min(limit, part->column->sketch_limit);
		sum += part->column->distinct;
		most = Max(most, part->column->distinct);
	}
	foreach_part(part, parts)
		apart += distinct_in_sketch(part, 1, limit);
	if (apart > 0)
		sum *= Min(distinct_in_sketch(parts->parts, parts->count, limit) / apart, 1);
	return rint(Max(sum, most));
}

static void
merge_common(ColumnStatistics *column, const Parts *parts, MemoryContext context)
{
	int			count;
	Sighting   *sightings = gather_sightings(parts->parts, parts->count, &count);
	double		rest = 1 - column->nulls;

	for (int i = 0; i < count; i++)
	{
		if (sightings[i].is_common)
			sightings[column->ncommon++] = sightings[i];
	}
	column->common = MemoryContextAlloc(context, column->ncommon * sizeof(CommonValue));
	for (int i = 0; i < column->ncommon; i++)
	{
		column->common[i].hash = sightings[i].hash;
		column->common[i].frequency = sightings[i].rows / parts->rows;
		rest -= column->common[i].frequency;
	}
	column->other_frequency = Max(rest, 0) / Max(column->distinct - column->ncommon, 1);
}

/* Each bound stands for half of the rows in the bins beside it. */
static WeightedBound *
gather_bounds(const Parts *parts, int *count)
{
	WeightedBound *all;
	int			total = 0;

	foreach_part(part, parts)
		total += part->column->nbounds;
	all = palloc(total * sizeof(WeightedBound));
	*count = 0;
	foreach_part(part, parts)
	{
		int			nbins = part->column->nbounds - 1;

		for (int i = 0; i <= nbins; i++, (*count)++)
		{
			all[*count].bound = part->column->bounds[i];
			all[*count].rows = part->site->rows * (1 - part->column->nulls) / nbins /
				(i % nbins == 0 ? 2 : 1);
		}
	}
	qsort(all, *count, sizeof(WeightedBound), compare_by_bound);
	return all;
}

static void
merge_bounds(ColumnStatistics *column, const Parts *parts, MemoryContext context)
{
	int			count;
	WeightedBound *all = gather_bounds(parts, &count);
	int			nbins = Min(HISTOGRAM_BINS, count - 1);
	double		passed = 0;

	if (nbins <= 0)
		return;
	column->nbounds = nbins + 1;
	column->bounds = MemoryContextAlloc(context, column->nbounds * sizeof(double));
	for (int i = 0, next = 0; i < nbins; i++)
	{
		while (next < count - 1 &&
			   passed + all[next].rows < parts->rows * (1 - column->nulls) * i / nbins)
			passed += all[next++].rows;
		column->bounds[i] = all[next].bound;
	}
	column->bounds[nbins] = all[count - 1].bound;
}

static ColumnStatistics *
merge_column(Summary **summaries, uint32 label, double rows, MemoryContext context)
{
	Parts		parts = {0};
	ColumnStatistics *column;

	for (int site = 0; site < MAX_SITES; site++)
	{
		Part		part = {summaries[site],
		summaries[site] ? summary_column(summaries[site], label) : NULL};

		if (part.column == NULL)
			continue;
		parts.parts[parts.count++] = part;
		parts.rows += part.site->rows;
	}
	if (parts.count == 0)
		return NULL;

	column = MemoryContextAllocZero(context, sizeof(ColumnStatistics));
	foreach_part(part, &parts)
	{
		double		share = part->site->rows / parts.rows;

		column->nulls += share * part->column->nulls;
		column->width += share * (1 - part->column->nulls) * part->column->width;
		column->correlation += share * part->column->correlation;
	}
	column->nulls = Min(column->nulls, 1);
	column->width = column->nulls < 1 ? column->width / (1 - column->nulls) : 0;
	column->distinct = merge_distinct(&parts);
	merge_common(column, &parts, context);
	merge_bounds(column, &parts, context);

	/* As in ANALYZE, many values are taken to grow with the rows. */
	if (column->distinct > parts.rows / 10)
	{
		column->distinct *= rows / parts.rows;
		column->other_frequency *= parts.rows / rows;
	}
	return column;
}

/* A home whose primary has not been heard from is taken to be like the others. */
static void
merge_sizes(TableStatistics *statistics, const GlobalTable *table, Summary **summaries)
{
	double		rows = 0;
	int			nknown = 0;

	for (int site = 0; site < MAX_SITES; site++)
	{
		if (summaries[site] == NULL)
			continue;
		rows += summaries[site]->rows;
		statistics->pages += summaries[site]->pages;
		statistics->all_visible += summaries[site]->pages * summaries[site]->all_visible;
	}
	if (rows == 0)
		return;
	for (int home = 0; home < table->nhomes; home++)
		nknown += summaries[table->homes[home].first] != NULL;
	for (int home = 0; home < table->nhomes; home++)
	{
		const Summary *summary = summaries[table->homes[home].first];

		statistics->home_rows[home] = summary ? summary->home_rows[home] : rows / nknown;
		statistics->rows += statistics->home_rows[home];
	}
	statistics->all_visible /= statistics->pages;
	statistics->pages *= statistics->rows / rows;
}

TableStatistics *
merge_summaries(const GlobalTable *table, Summary **summaries, MemoryContext context)
{
	TableStatistics *statistics = MemoryContextAllocZero(context, sizeof(TableStatistics));

	statistics->home_rows = MemoryContextAllocZero(context, table->nhomes * sizeof(double));
	statistics->pages_here = summaries[local_site()] ? summaries[local_site()]->heap_pages : -1;
	merge_sizes(statistics, table, summaries);

	statistics->ncolumns = table->desc->natts;
	statistics->columns =
		MemoryContextAllocZero(context, statistics->ncolumns * sizeof(ColumnStatistics *));
	for (int i = 0; i < statistics->ncolumns; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(table->desc, i);

		if (!attr->attisdropped)
			statistics->columns[i] = merge_column(summaries, column_label(attr),
												  statistics->rows, context);
	}
	return statistics;
}

/*
 * locality.c
 *		Predicates that no statement has, but that tell which site uses a row.
 *
 * Sites may each use their own range of keys, or look up by key the rows that have
 * their own value in some other column.  So each column is tried, with the values that
 * calls gave for it or found in it.
 */
#include "postgres.h"

#include "advisor/locality.h"
#include "miscadmin.h"

#define COLUMNS_TO_TRY 2

/* Fewer rows found would fit some column by chance. */
#define MIN_FOUND_ROWS 16

/* Values can be listed if they are this few, and each has so many rows. */
#define MAX_LISTED_VALUES 100
#define MIN_ROWS_OF_VALUE 4

/* A further range must bring this share of the calls to their own site. */
#define GAIN_OF_RANGE 0.03

typedef struct Sighted
{
	Datum		value;
	int			site;
	double		calls;
	bool		is_new;			/* differs from the one before, once sorted */
} Sighted;

typedef struct ColumnValues
{
	const ModelTable *table;
	AttrNumber	column;
	Sighted    *all;
	int			count;
	int			capacity;
	int			distinct;
} ColumnValues;

/* A way to give the values so far to sites; "start" is where its last range begins. */
typedef struct Ranges
{
	double		gain;
	int			start;
	struct Ranges *before;
} Ranges;

static void
add_value(ColumnValues *values, Datum value, int site, double calls)
{
	if (values->count == values->capacity)
	{
		values->capacity = Max(2 * values->capacity, 64);
		values->all = values->all ? repalloc(values->all, values->capacity * sizeof(Sighted)) :
			palloc(values->capacity * sizeof(Sighted));
	}
	values->all[values->count].value = value;
	values->all[values->count].site = site;
	values->all[values->count].calls = calls;
	values->count++;
}

static int
compare_values(const void *a, const void *b, void *arg)
{
	const ColumnValues *values = arg;

	return compare_in_column(values->table->desc, values->column, ((const Sighted *) a)->value,
							 ((const Sighted *) b)->value);
}

static void
sort_values(ColumnValues *values)
{
	CHECK_FOR_INTERRUPTS();
	if (values->count > 1)
		qsort_arg(values->all, values->count, sizeof(Sighted), compare_values, values);
	for (int i = 0; i < values->count; i++)
	{
		values->all[i].is_new = i == 0 || compare_values(&values->all[i - 1], &values->all[i], values) != 0;
		values->distinct += values->all[i].is_new;
	}
}

static ColumnValues
stored_values(const ModelTable *table, AttrNumber column)
{
	ColumnValues values = {table, column};
	ListCell   *cell;

	foreach(cell, table->sample)
	{
		if (!((ModelRow *) lfirst(cell))->isnull[column - 1])
			add_value(&values, ((ModelRow *) lfirst(cell))->values[column - 1], NO_SITE, 0);
	}
	sort_values(&values);
	return values;
}

static ColumnValues
used_values(const ModelTable *table, AttrNumber column, bool trusts_rows)
{
	ColumnValues values = {table, column};
	ListCell   *cell;
	ListCell   *item;

	foreach(cell, table->accesses)
	{
		Access	   *access = lfirst(cell);
		int			before = values.count;

		foreach(item, access->comparisons)
		{
			Comparison *comparison = lfirst(item);
			int			count = comparison->column == column && comparison->test != TEST_UNEQUAL ?
				list_length(comparison->texts) : 0;

			for (int i = 0; i < count; i++)
				add_value(&values, comparison->values[i], access->site, access->calls / count);
		}
		if (values.count == before && trusts_rows && access->row != NULL && !access->row->isnull[column - 1])
			add_value(&values, access->row->values[column - 1], access->site, access->calls);
	}
	sort_values(&values);
	return values;
}

/* The calls that would be at their own site, if these values all went to the site that uses them most. */
static double
best_site_calls(const Sighted *first, const Sighted *end)
{
	double		calls[MAX_SITES] = {0};
	double		best = 0;

	for (const Sighted *sighted = first; sighted < end; sighted++)
	{
		calls[sighted->site] += sighted->calls;
		best = Max(best, calls[sighted->site]);
	}
	return best;
}

static Expr *
test_value(const ColumnValues *values, Test test, int number)
{
	return comparison_expr(values->table->desc, values->column, test, &values->all[number].value, 1);
}

static bool
has_few_values(const ColumnValues *used)
{
	ColumnValues stored;

	if (used->distinct < 2 || used->distinct > MAX_LISTED_VALUES)
		return false;
	stored = stored_values(used->table, used->column);
	return stored.distinct <= MAX_LISTED_VALUES &&
		(stored.count > 0 ? stored.distinct * MIN_ROWS_OF_VALUE <= stored.count :
		 used->distinct * MIN_ROWS_OF_VALUE <= used->count);
}

static double
list_values(const ColumnValues *values, List **predicates)
{
	double		calls = 0;

	for (int first = 0, end = 1; end <= values->count; end++)
	{
		if (end < values->count && !values->all[end].is_new)
			continue;
		calls += best_site_calls(values->all + first, values->all + end);
		*predicates = lappend(*predicates, test_value(values, TEST_EQUAL, first));
		first = end;
	}
	return calls;
}

static Ranges *
best_ranges(Ranges *by_site, SiteSet sites)
{
	Ranges	   *best = &by_site[site_set_next(sites, 0)];

	foreach_site(site, sites)
		best = by_site[site].gain > best->gain ? &by_site[site] : best;
	return memcpy(palloc(sizeof(Ranges)), best, sizeof(Ranges));
}

/* Dynamic programming over the values in order, keeping the best way that ends at each site. */
static double
cut_ranges(const ColumnValues *values, List **predicates)
{
	Ranges		by_site[MAX_SITES] = {0};
	SiteSet		sites = 0;
	double		price = 0;
	Ranges	   *best;

	for (int i = 0; i < values->count; i++)
	{
		sites |= SITE_BIT(values->all[i].site);
		price += GAIN_OF_RANGE * values->all[i].calls;
	}
	for (int i = 0; i < values->count; i++)
	{
		best = best_ranges(by_site, sites);
		foreach_site(site, values->all[i].is_new ? sites : 0)
		{
			if (best->gain - price > by_site[site].gain)
			{
				by_site[site].gain = best->gain - price;
				by_site[site].start = i;
				by_site[site].before = best;
			}
		}
		by_site[values->all[i].site].gain += values->all[i].calls;
	}
	best = best_ranges(by_site, sites);
	for (const Ranges *range = best; range->before != NULL; range = range->before)
		*predicates = lcons(test_value(values, TEST_LESS, range->start), *predicates);
	return best->gain;
}

List *
top_columns(double *scores, int natts, int limit)
{
	List	   *columns = NIL;

	while (list_length(columns) < limit && natts > 0)
	{
		int			best = 0;

		for (int i = 1; i < natts; i++)
			best = scores[i] > scores[best] ? i : best;
		if (scores[best] <= 0)
			break;
		columns = lappend_int(columns, best + 1);
		scores[best] = 0;
	}
	return columns;
}

static List *
best_predicates(double *gains, List **predicates, int natts)
{
	List	   *chosen = NIL;
	ListCell   *cell;

	foreach(cell, top_columns(gains, natts, COLUMNS_TO_TRY))
		chosen = lappend(chosen, predicates[lfirst_int(cell) - 1]);
	return chosen;
}

List *
predicates_for_locality(const ModelTable *table)
{
	int			natts = table->desc->natts;
	double	   *list_gains = palloc0(natts * sizeof(double));
	double	   *range_gains = palloc0(natts * sizeof(double));
	List	  **lists = palloc0(natts * sizeof(List *));
	List	  **ranges = palloc0(natts * sizeof(List *));
	int			found_rows = 0;
	ListCell   *cell;

	foreach(cell, table->accesses)
		found_rows += ((Access *) lfirst(cell))->row != NULL;
	for (int i = 0; i < natts; i++)
	{
		ColumnValues values = {0};
		double		undivided;

		if (bms_is_member(i + 1, table->fetched) && column_is_comparable(table->desc, (AttrNumber) (i + 1)))
			values = used_values(table, (AttrNumber) (i + 1), found_rows >= MIN_FOUND_ROWS);
		if (values.count == 0)
			continue;
		undivided = best_site_calls(values.all, values.all + values.count);
		if (has_few_values(&values))
			list_gains[i] = list_values(&values, &lists[i]) - undivided;
		else
			range_gains[i] = cut_ranges(&values, &ranges[i]) - undivided;
		pfree(values.all);
	}
	return list_concat(best_predicates(list_gains, lists, natts), best_predicates(range_gains, ranges, natts));
}

List *
even_ranges(const ModelTable *table, AttrNumber column, int parts)
{
	ColumnValues values = stored_values(table, column);
	List	   *predicates = NIL;

	for (int part = 1; part < parts && values.count > 0; part++)
		predicates = lappend(predicates, test_value(&values, TEST_LESS, part * values.count / parts));
	return predicates;
}

/*
 * link_analyze.c
 *		ANALYZE of a linked table.
 *
 * The far end sends a little more than the sample needs, and the rest is dropped
 * here by reservoir sampling.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/member.h"
#include "catalog/session.h"
#include "commands/link_options.h"
#include "commands/wrapper.h"
#include "common/pg_prng.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "transaction/link.h"
#include "utils/builtins.h"

#define SAMPLE_CURSOR "ddb_sample"
#define SAMPLE_FETCH_SIZE 1000

/* Asking for this much more makes a short sample unlikely. */
#define SAMPLE_MARGIN 1.1

typedef struct Sample
{
	Relation	rel;
	AttInMetadata *input;
	MemoryContext context;		/* of its rows */
	HeapTuple  *rows;
	int			capacity;
	uint64		seen;
} Sample;

static PGresult *
ask(Relation rel, const char *sql)
{
	const LinkedTable *table = linked_table_get(RelationGetRelid(rel));

	return link_sql(link_as(table->server, rel->rd_rel->relowner), table->subject, INVOLVE_READ,
					sql, 0, NULL);
}

static char *
first_value(const PGresult *result)
{
	return PQntuples(result) > 0 && PQnfields(result) > 0 ? PQgetvalue(result, 0, 0) : "";
}

static double
plan_figure(const char *plan, const char *label)
{
	const char *found = strstr(plan, label);

	return found ? Max(strtod(found + strlen(label), NULL), 0) : 0;
}

/* The far planner's estimates cover views and partitioned tables too. */
static char *
far_plan(Relation rel)
{
	return first_value(ask(rel, psprintf("EXPLAIN (FORMAT JSON) SELECT * FROM %s",
										 linked_table_get(RelationGetRelid(rel))->far_name)));
}

static char *
sampling_method(Relation rel)
{
	ForeignTable *table = GetForeignTable(RelationGetRelid(rel));
	char	   *method = option_value(list_concat(GetForeignServer(table->serverid)->options,
												  table->options),
									  "analyze_sampling");

	return method ? method : "auto";
}

static bool
uses_tablesample(const char *method)
{
	return strcmp(method, "system") == 0 || strcmp(method, "bernoulli") == 0;
}

/* The share of the far rows to ask for. */
static double
sample_fraction(Relation rel, const char *method, int capacity, double *counted)
{
	double		rows;

	*counted = 0;
	if (strcmp(method, "off") == 0)
		return 1;
	if (uses_tablesample(method))
		rows = plan_figure(far_plan(rel), "\"Plan Rows\":");
	else
		rows = *counted =
			strtod(first_value(ask(rel,
								   psprintf("SELECT pg_catalog.count(*) FROM %s",
											linked_table_get(RelationGetRelid(rel))->far_name))),
				   NULL);
	return rows > capacity * SAMPLE_MARGIN ? capacity * SAMPLE_MARGIN / rows : 1;
}

static char *
sample_query(const LinkedTable *table, const char *method, double fraction)
{
	List	   *columns = NIL;
	char	   *query;
	ListCell   *cell;

	foreach(cell, table->far_columns)
		columns = lappend(columns,
						  pstrdup(strVal(lfirst(cell))[0] ?
								  quote_identifier(strVal(lfirst(cell))) :
								  "NULL"));
	query = psprintf("SELECT %s FROM %s", join_strings(columns, ", "), table->far_name);
	if (fraction >= 1)
		return query;
	if (uses_tablesample(method))
		return psprintf("%s TABLESAMPLE pg_catalog.%s (%g)", query, method, 100 * fraction);
	return psprintf("%s WHERE pg_catalog.random() OPERATOR(pg_catalog.<) %g::pg_catalog.float8", query, fraction);
}

static void
offer_row(Sample *sample, const PGresult *result, int row)
{
	int			natts = RelationGetNumberOfAttributes(sample->rel);
	bool		is_full = sample->seen >= (uint64) sample->capacity;
	uint64		place = is_full ? pg_prng_uint64_range(&pg_global_prng_state, 0, sample->seen) :
		sample->seen;
	char	  **values;
	HeapTuple	tuple;
	MemoryContext caller;

	sample->seen++;
	if (place >= (uint64) sample->capacity)
		return;
	values = palloc(natts * sizeof(char *));
	for (int i = 0; i < natts; i++)
		values[i] = PQgetisnull(result, row, i) ? NULL : PQgetvalue(result, row, i);
	tuple = BuildTupleFromCStrings(sample->input, values);
	if (is_full)
		heap_freetuple(sample->rows[place]);
	caller = MemoryContextSwitchTo(sample->context);
	sample->rows[place] = heap_copytuple(tuple);
	MemoryContextSwitchTo(caller);
}

static void
fetch_sample(Sample *sample, int fetch_size)
{
	MemoryContext batch = AllocSetContextCreate(CurrentMemoryContext, "ddb sample",
												ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(batch);
	int			nest_level = settings_pin();
	int			count;

	do
	{
		PGresult   *result = ask(sample->rel, psprintf("FETCH %d FROM " SAMPLE_CURSOR, fetch_size));

		count = PQntuples(result);
		for (int row = 0; row < count; row++)
		{
			CHECK_FOR_INTERRUPTS();
			offer_row(sample, result, row);
		}
		MemoryContextReset(batch);
	} while (count == fetch_size);
	settings_unpin(nest_level);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(batch);
}

static int
acquire_sample(Relation rel, int elevel, HeapTuple *rows, int capacity, double *live_rows,
			   double *dead_rows)
{
	const LinkedTable *table = linked_table_get(RelationGetRelid(rel));
	Sample		sample = {rel, TupleDescGetAttInMetadata(RelationGetDescr(rel)),
	CurrentMemoryContext, rows, capacity};
	char	   *method = sampling_method(rel);
	double		counted;
	double		fraction = sample_fraction(rel, method, capacity, &counted);
	int			kept;

	(void) ask(rel,
			   psprintf("DECLARE " SAMPLE_CURSOR " NO SCROLL CURSOR FOR %s",
						sample_query(table, method, fraction)));
	fetch_sample(&sample, table->fetch_size > 0 ? table->fetch_size : SAMPLE_FETCH_SIZE);
	(void) ask(rel, "CLOSE " SAMPLE_CURSOR);

	kept = (int) Min(sample.seen, (uint64) capacity);
	*live_rows = fraction < 1 && counted > 0 ? counted : (double) sample.seen / fraction;
	*dead_rows = 0;
	ereport(elevel,
			errmsg("\"%s\": table contains %.0f rows, " UINT64_FORMAT " fetched, %d in sample",
				   RelationGetRelationName(rel), *live_rows, sample.seen, kept));
	return kept;
}

/* A parent takes from each child in proportion to its pages, and from one with none nothing. */
bool
analyze_linked_table(Relation rel, AcquireSampleRowsFunc *acquire, BlockNumber *pages)
{
	char	   *plan = far_plan(rel);
	double		width = plan_figure(plan, "\"Plan Width\":") + MAXALIGN(SizeofHeapTupleHeader) +
		sizeof(ItemIdData);

	*pages = (BlockNumber) Min(plan_figure(plan, "\"Plan Rows\":") * width / BLCKSZ + 1, PG_INT32_MAX);
	*acquire = acquire_sample;
	return true;
}

/*
 * workload.c
 *		Gathering the statements of all sites, showing them and forgetting them.
 */
#include "postgres.h"

#include "advisor/result.h"
#include "advisor/workload.h"
#include "catalog/namespace.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/locking.h"
#include "libpq/pqformat.h"
#include "transaction/distance.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* Taken for all lines if none has been measured. */
#define UNKNOWN_ROUND_TRIP_MS 1.0

PG_FUNCTION_INFO_V1(ddb_workload_entries);
PG_FUNCTION_INFO_V1(ddb_reset_workload);

static void
handle_workload(Call *call)
{
	put_workload(call->reply);
}

static void
handle_reset(Call *call)
{
	catalog_delete(CATALOG_WORKLOAD, catalog_read_all(CATALOG_WORKLOAD));
	recorder_reset();
}

void
workload_init(void)
{
	serve_register(REQUEST_WORKLOAD, handle_workload);
	serve_register(REQUEST_RESET_WORKLOAD, handle_reset);
}

static List *
ask_all_sites(RequestKind kind, Involvement involvement)
{
	List	   *requests = NIL;

	foreach_site(site, federation_require()->sites)
	{
		requests = lappend(requests, request_new(site, kind, involvement));
		if (involvement == INVOLVE_WRITE)
			((Request *) llast(requests))->role = AS_SUPERUSER;
	}
	requests_run(requests);
	return requests;
}

static List *
get_strings(StringInfo in)
{
	List	   *strings = NIL;
	const char *string;

	while ((string = get_string(in)) != NULL)
		strings = lappend(strings, unconstify(char *, string));
	return strings;
}

static Bitmapset *
columns_named(Oid relid, List *names)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, names)
	{
		AttrNumber	attnum = get_attnum(relid, lfirst(cell));

		if (attnum > 0)
			columns = bms_add_member(columns, attnum);
	}
	return columns;
}

static TableUse *
get_use(StringInfo in)
{
	TableUse   *use = palloc0(sizeof(TableUse));
	const char *schema = get_required_string(in);
	List	   *written;

	use->name = get_required_string(in);
	use->relid = get_relname_relid(use->name, get_namespace_oid(schema, true));
	use->kind = get_number(in, 1, USE_TO_CHANGE + 1);
	use->is_reduced = pq_getmsgbyte(in);
	use->column_names = get_strings(in);
	written = get_strings(in);
	use->column_names = list_concat(use->column_names, written);
	use->columns = columns_named(use->relid, use->column_names);
	use->written = columns_named(use->relid, written);
	return use;
}

static ColumnUse
get_column(StringInfo in, List *uses)
{
	ColumnUse	column;

	column.use = get_number(in, 1, list_length(uses));
	column.name = get_required_string(in);
	column.attnum = get_attnum(((TableUse *) list_nth(uses, column.use))->relid, column.name);
	return column;
}

static void
get_facts(StringInfo in, WorkloadEntry *entry)
{
	for (int kind; (kind = pq_getmsgbyte(in)) != END_OF_FACTS;)
	{
		if (kind == FACT_USE)
			entry->uses = lappend(entry->uses, get_use(in));
		else if (kind == FACT_JOIN)
		{
			ColumnJoin *join = palloc(sizeof(ColumnJoin));

			join->left = get_column(in, entry->uses);
			join->right = get_column(in, entry->uses);
			entry->joins = lappend(entry->joins, join);
		}
		else
		{
			ColumnTest *test = palloc(sizeof(ColumnTest));

			test->column = get_column(in, entry->uses);
			test->test = get_number(in, 1, TEST_NOT_NULL + 1);
			entry->tests = lappend(entry->tests, test);
		}
	}
}

static WorkloadEntry *
get_entry(StringInfo in)
{
	WorkloadEntry *entry = palloc0(sizeof(WorkloadEntry));

	entry->site = get_number(in, 1, MAX_SITES);
	entry->query = get_required_string(in);
	entry->calls = pq_getmsgint64(in);
	entry->is_declared = pq_getmsgbyte(in);
	get_facts(in, entry);
	for (int left = (int) pq_getmsgint(in, sizeof(int16)); left > 0; left--)
	{
		List	   *sample = NIL;

		for (int i = 0; i < list_length(entry->tests); i++)
			sample = lappend(sample, get_strings(in));
		entry->samples = lappend(entry->samples, sample);
	}
	return entry;
}

/* A measurement can only be too slow, so a line takes the better of those from its two ends. */
static void
complete_network(Network *network)
{
	double		sum = 0;
	int			known = 0;

	foreach_site(a, network->sites)
	{
		network->slowness[a] = site_slowness(a);
		if (site_is_measured(a))
			network->round_trip_ms[local_site()][a] = site_round_trip_ms(a);
	}
	foreach_site(a, network->sites)
	{
		foreach_site(b, network->sites & ~SITE_BIT(a))
		{
			double	   *there = &network->round_trip_ms[a][b];
			double		back = network->round_trip_ms[b][a];

			*there = *there == 0 || (back > 0 && back < *there) ? back : *there;
			sum += *there;
			known += *there > 0;
		}
	}
	foreach_site(a, network->sites)
	{
		foreach_site(b, network->sites & ~SITE_BIT(a))
		{
			if (network->round_trip_ms[a][b] == 0)
				network->round_trip_ms[a][b] = known > 0 ? sum / known : UNKNOWN_ROUND_TRIP_MS;
		}
	}
}

Workload *
workload_gather(void)
{
	Workload   *workload = palloc0(sizeof(Workload));
	ListCell   *cell;

	require_preloaded();
	workload->network.sites = federation_require()->sites;
	foreach(cell, ask_all_sites(REQUEST_WORKLOAD, INVOLVE_READ))
	{
		Request    *request = lfirst(cell);
		StringInfo	in = request_reply(request);

		for (int site = 0; site < MAX_SITES; site++)
		{
			workload->network.round_trip_ms[request->site][site] = pq_getmsgfloat8(in);
			workload->network.bytes_per_ms[request->site][site] = pq_getmsgfloat8(in);
		}
		while (buffer_has_more(in))
			workload->entries = lappend(workload->entries, get_entry(in));
	}
	complete_network(&workload->network);
	return workload;
}

void
require_workload(const Workload *workload, Oid relid)
{
	ListCell   *entry;
	ListCell   *use;

	foreach(entry, workload->entries)
	{
		foreach(use, ((WorkloadEntry *) lfirst(entry))->uses)
		{
			if (!OidIsValid(relid) || ((TableUse *) lfirst(use))->relid == relid)
				return;
		}
	}
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			OidIsValid(relid) ? errmsg("the workload of table \"%s\" is empty", get_rel_name(relid)) :
			errmsg("the workload is empty"),
			errhint("Describe the statements with ddb.declare_workload(), or run them on global tables."));
}

static int
compare_strings(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

static Datum
distinct_strings(List *strings)
{
	List	   *distinct = NIL;

	list_sort(strings, compare_strings);
	for (int i = 0; i < list_length(strings); i++)
	{
		if (i == 0 || strcmp(list_nth(strings, i), list_nth(strings, i - 1)) != 0)
			distinct = lappend(distinct, list_nth(strings, i));
	}
	return strings_as_array(distinct);
}

static List *
column_texts(const WorkloadEntry *entry)
{
	List	   *texts = NIL;
	ListCell   *use;
	ListCell   *name;

	foreach(use, entry->uses)
	{
		foreach(name, ((TableUse *) lfirst(use))->column_names)
			texts = lappend(texts, quote_qualified_identifier(((TableUse *) lfirst(use))->name, lfirst(name)));
	}
	return texts;
}

static char *
predicate_text(const TableUse *use, const ColumnTest *test, List *values)
{
	static const char *const operators[] = {NULL, "<", "<=", "=", ">=", ">", "<>", "IS NULL", "IS NOT NULL"};
	char	   *column = quote_qualified_identifier(use->name, test->column.name);
	List	   *literals = NIL;
	ListCell   *cell;

	foreach(cell, values)
		literals = lappend(literals, quote_literal_cstr(lfirst(cell)));
	if (test->test >= TEST_NULL)
		return psprintf("%s %s", column, operators[test->test]);
	if (list_length(literals) > 1)
		return psprintf("%s %s (%s)", column, test->test == TEST_EQUAL ? "IN" : "NOT IN",
						join_strings(literals, ", "));
	return psprintf("%s %s %s", column, operators[test->test], literals ? (char *) linitial(literals) : "?");
}

static List *
predicate_texts(const WorkloadEntry *entry)
{
	List	   *texts = NIL;
	ListCell   *sample;

	foreach(sample, entry->samples)
	{
		for (int i = 0; i < list_length(entry->tests); i++)
		{
			ColumnTest *test = list_nth(entry->tests, i);
			TableUse   *use = list_nth(entry->uses, test->column.use);

			if (use->kind != USE_TO_INSERT)
				texts = lappend(texts, predicate_text(use, test, list_nth(lfirst(sample), i)));
		}
	}
	return texts;
}

static void
put_entry(ReturnSetInfo *result, const WorkloadEntry *entry)
{
	Datum		values[] = {CStringGetTextDatum(site_name(entry->site)), CStringGetTextDatum(entry->query),
		Int64GetDatum(entry->calls), BoolGetDatum(entry->is_declared),
	distinct_strings(column_texts(entry)), distinct_strings(predicate_texts(entry))};

	put_result_row(result, values);
}

Datum
ddb_workload_entries(PG_FUNCTION_ARGS)
{
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, federation_get() ? workload_gather()->entries : NIL)
	{
		if (((WorkloadEntry *) lfirst(cell))->query != NULL)
			put_entry((ReturnSetInfo *) fcinfo->resultinfo, lfirst(cell));
	}
	return (Datum) 0;
}

Datum
ddb_reset_workload(PG_FUNCTION_ARGS)
{
	if (federation_get() != NULL)
	{
		lock_federation();
		(void) ask_all_sites(REQUEST_RESET_WORKLOAD, INVOLVE_WRITE);
	}
	PG_RETURN_VOID();
}

/*
 * verify.c
 *		Checking a global table's rows against its layout.
 *
 * Each site reports its misplaced rows, and a count and checksum for each home.  Those
 * leave out the ranges of keys in which changes are still on their way.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/link.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "commands/arguments.h"
#include "commands/definition.h"
#include "commands/dependent_views.h"
#include "commands/duplicates.h"
#include "commands/locking.h"
#include "commands/verify.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/choice.h"
#include "funcapi.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/backlog.h"
#include "replication/change_log.h"
#include "replication/compare.h"
#include "transaction/serve.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

typedef struct Summary
{
	uint64		rows;
	uint64		checksum;
} Summary;

/* The ranges of hashed keys that are not to be compared. */
typedef struct Unsettled
{
	bool	   *ranges;			/* NULL if there are none */
	KeyReader	key;
	RowHasher	hasher;
} Unsettled;

/* NULL if there are none. */
static bool *
read_ranges(StringInfo in)
{
	bool	   *ranges = buffer_has_more(in) ? palloc0(KEY_RANGES * sizeof(bool)) : NULL;

	while (ranges != NULL && buffer_has_more(in))
		ranges[get_number(in, sizeof(int16), KEY_RANGES)] = true;
	return ranges;
}

static void
read_unsettled(Unsettled *unsettled, GlobalTable *table, StringInfo in)
{
	if (table_primary_key(table) == NULL || (unsettled->ranges = read_ranges(in)) == NULL)
		return;
	key_reader_init(&unsettled->key, &table_primary_key(table)->key);
	row_hasher_init(&unsettled->hasher, unsettled->key.key->desc, 0);
}

static bool
is_unsettled(Unsettled *unsettled, const Home *home, TupleTableSlot *row)
{
	if (unsettled->ranges == NULL || !(MODE_BIT(home->replication) & MODES_WITH_LOG))
		return false;
	(void) key_read(&unsettled->key, row);
	return unsettled->ranges[hash_row(&unsettled->hasher, unsettled->key.values, unsettled->key.isnull) % KEY_RANGES];
}

static void
summarize_rows(Relation rel, HomeFinder *finder, Unsettled *unsettled, Summary *summaries, StringInfo misplaced)
{
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row",
													  ALLOCSET_DEFAULT_SIZES);
	TableScanDesc scan = table_beginscan(rel, finder->snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	int			problems = 0;
	FmgrInfo	output;

	fmgr_info(F_RECORD_OUT, &output);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		char	   *text = OutputFunctionCall(&output, ExecFetchSlotHeapTupleDatum(row));
		int			home = home_of_row(finder, row);

		CHECK_FOR_INTERRUPTS();
		if (home == NO_HOME || !bms_is_member(home, finder->table->stored_homes))
		{
			if (problems++ < MAX_PROBLEMS)
				put_string(misplaced, text);
		}
		else if (!is_unsettled(unsettled, &finder->table->homes[home], row))
		{
			summaries[home].rows++;
			summaries[home].checksum += hash_bytes_extended((unsigned char *) text,
															(int) strlen(text), 0);
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
}

static void
handle_verify(Call *call)
{
	Relation	rel = table_open(get_relation(call, AccessShareLock), NoLock);
	GlobalTable *table = table_require(RelationGetRelid(rel));
	Summary    *summaries = palloc0(table->nhomes * sizeof(Summary));
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	int			nest_level = settings_pin();
	Unsettled	unsettled = {0};
	HomeFinder	finder;

	use_search_path_of(table->relid);
	read_unsettled(&unsettled, table, call->body);
	home_finder_init(&finder, table, snapshot);
	summarize_rows(rel, &finder, &unsettled, summaries, call->reply);
	put_string(call->reply, NULL);
	for (int home = 0; home < table->nhomes; home++)
	{
		pq_sendint64(call->reply, summaries[home].rows);
		pq_sendint64(call->reply, summaries[home].checksum);
	}
	home_finder_end(&finder);
	settings_unpin(nest_level);
	UnregisterSnapshot(snapshot);
	table_close(rel, NoLock);
}

/* The reply begins with the sites that this one has given up on. */
static void
handle_unsent_keys(Call *call)
{
	GlobalTable *table = table_require(get_relation(call, AccessShareLock));
	bool	   *ranges = palloc0(KEY_RANGES * sizeof(bool));
	SiteSet		stale = 0;

	foreach_site(site, sites_to_feed())
		stale |= feed_read(site).state != FEED_CURRENT ? SITE_BIT(site) : 0;
	pq_sendint64(call->reply, stale);
	if (table_primary_key(table) != NULL)
		mark_unsent_keys(table, ranges);
	for (int range = 0; range < KEY_RANGES; range++)
	{
		if (ranges[range])
			pq_sendint16(call->reply, range);
	}
}

void
verify_init(void)
{
	serve_register(REQUEST_UNSENT_KEYS, handle_unsent_keys);
	serve_register(REQUEST_VERIFY, handle_verify);
}

void
report_problem(ReturnSetInfo *result, const char *problem, const char *place, const char *detail)
{
	Datum		values[] = {CStringGetTextDatum(problem),
	place ? CStringGetTextDatum(place) : (Datum) 0, CStringGetTextDatum(detail)};
	bool		isnull[] = {false, place == NULL, false};

	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

static Summary *
read_findings(ReturnSetInfo *result, const GlobalTable *table, Request *request)
{
	StringInfo	reply = request_reply(request);
	Summary    *summaries = palloc(table->nhomes * sizeof(Summary));
	const char *row;

	while ((row = get_string(reply)) != NULL)
		report_problem(result, "misplaced row", site_name(request->site), row);
	for (int home = 0; home < table->nhomes; home++)
	{
		summaries[home].rows = pq_getmsgint64(reply);
		summaries[home].checksum = pq_getmsgint64(reply);
	}
	return summaries;
}

static char *
fragments_of_home(const GlobalTable *table, int home)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, table->fragments)
	{
		if (table->fragment_homes[foreach_current_index(cell)] == home)
			names = lappend(names, ((Fragment *) lfirst(cell))->name);
	}
	return join_strings(names, ", ");
}

static void
compare_copies(ReturnSetInfo *result, const GlobalTable *table, int home, Summary *const *summaries,
			   const SiteSet *given_up)
{
	const Home *copies = &table->homes[home];
	int			primary = copies->replication == REPLICATE_MERGE ? copies->first : copies->primary;
	Summary		expected = summaries[primary][home];
	SiteSet		stale = copies->replication == REPLICATE_MAJORITY ? laggards_of(copies) : 0;

	foreach_site(source, copies->replication == REPLICATE_MERGE ? copies->holders :
				 copies->replication == REPLICATE_ASYNC ? copies->sites : 0)
		stale |= given_up[source];
	foreach_site(site, copies->replication == REPLICATE_SNAPSHOT ? 0 : copies->holders)
	{
		Summary		found = summaries[site][home];

		if (SITE_IN(site, stale))
			report_problem(result, "stale copy", site_name(site), fragments_of_home(table, home));
		else if (found.rows != expected.rows || found.checksum != expected.checksum)
			report_problem(result, "differing copy", site_name(site),
						   psprintf("%s: its " UINT64_FORMAT " rows are not the " UINT64_FORMAT
									" of the primary at %s",
									fragments_of_home(table, home), found.rows, expected.rows,
									site_name(primary)));
	}
}

static StringInfo
gather_unsent_keys(Relation rel, const GlobalTable *table, SiteSet *given_up)
{
	StringInfo	ranges = makeStringInfo();

	foreach_site(site, table->modes & MODES_WITH_LOG ? table->holders : 0)
	{
		Request    *request = request_new(site, REQUEST_UNSENT_KEYS, INVOLVE_READ);
		StringInfo	reply;

		request->role = rel->rd_rel->relowner;
		put_relation(request, table->relid);
		request_send(request);
		reply = request_reply(request);
		given_up[site] = pq_getmsgint64(reply);
		appendBinaryStringInfo(ranges, reply->data + reply->cursor, reply->len - reply->cursor);
	}
	return ranges;
}

static void
verify_placement(ReturnSetInfo *result, Relation rel, const GlobalTable *table)
{
	Summary    *summaries[MAX_SITES] = {0};
	SiteSet		given_up[MAX_SITES] = {0};
	StringInfo	unsent = gather_unsent_keys(rel, table, given_up);
	List	   *requests = NIL;
	ListCell   *cell;

	foreach_site(site, federation_require()->sites)
	{
		Request    *request = request_new(site, REQUEST_VERIFY, INVOLVE_READ);

		request->role = rel->rd_rel->relowner;
		put_relation(request, table->relid);
		appendBinaryStringInfo(&request->body, unsent->data, unsent->len);
		requests = lappend(requests, request);
	}
	requests_send(requests);
	foreach(cell, requests)
		summaries[((Request *) lfirst(cell))->site] = read_findings(result, table, lfirst(cell));
	for (int home = 0; home < table->nhomes; home++)
		compare_copies(result, table, home, summaries, given_up);
}

static void
verify_keys(ReturnSetInfo *result, Relation rel, GlobalTable *table)
{
	ListCell   *cell;
	ListCell   *key;

	foreach(cell, table_keys(table)->exclusive)
	{
		Relation	index = index_open(((UniqueKey *) lfirst(cell))->key.index, AccessShareLock);

		foreach(key, duplicate_keys(rel, index, MAX_PROBLEMS))
			report_problem(result,
						   index->rd_index->indisexclusion ? "conflicting key" : "duplicate key",
						   NULL, lfirst(key));
		index_close(index, AccessShareLock);
	}
}

/* Of two merged parts of a row, one may have arrived before the other. */
static bool *
ranges_being_merged(Relation rel, const GlobalTable *table)
{
	StringInfo	all = makeStringInfo();
	SiteSet		given_up[MAX_SITES];
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		StringInfo	own;

		if (!group_is_merged(lfirst(cell)))
			continue;
		own = gather_unsent_keys(rel, group_table(lfirst(cell), AccessShareLock), given_up);
		appendBinaryStringInfo(all, own->data, own->len);
	}
	return read_ranges(all);
}

static void
verify_table(ReturnSetInfo *result, Oid relid)
{
	Relation	rel = table_open(relid, AccessShareLock);
	GlobalTable *table;
	ListCell   *cell;

	(void) confirm_copies(list_make1_oid(relid), false, NULL);
	table = table_require(relid);
	foreach(cell, table->layout.groups)
		verify_table(result, lfirst_oid(cell));
	if (table_is_split(table))
		verify_groups(result, table, ranges_being_merged(rel, table));
	else
	{
		verify_placement(result, rel, table);
		verify_keys(result, rel, table);
	}
	table_close(rel, NoLock);
}

PG_FUNCTION_INFO_V1(ddb_verify);

Datum
ddb_verify(PG_FUNCTION_ARGS)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");
	ListCell   *cell;

	require_ownership(relid);
	InitMaterializedSRF(fcinfo, 0);
	if (table_is_linked(relid) || is_partitioned_view(relid))
	{
		verify_members((ReturnSetInfo *) fcinfo->resultinfo, relid);
		return (Datum) 0;
	}
	(void) table_require(relid);

	/* A write in progress would look like a difference. */
	lock_tables_everywhere(list_make1_oid(relid), ShareLock);
	foreach(cell, table_require(relid)->leaves)
		verify_table((ReturnSetInfo *) fcinfo->resultinfo, lfirst_oid(cell));
	return (Datum) 0;
}

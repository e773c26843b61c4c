/*
 * catch_up.c
 *		Bringing copies up to date within a transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/partitions.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "executor/choice.h"
#include "executor/versions.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/catch_up.h"
#include "replication/feed.h"
#include "replication/parity.h"
#include "transaction/serve.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

typedef enum ExchangeStep
{
	EXCHANGE_READ,				/* a part with the versions of merged rows,
								 * from a hash on */
	EXCHANGE_APPLY,
	EXCHANGE_FORGET,			/* these three name the copies, and give a
								 * stamp; see parity.h */
	EXCHANGE_SETTLED_AT,
	EXCHANGE_REFRESHED,
	EXCHANGE_STEPS
} ExchangeStep;

static List *
add_family(List *family, Oid relid)
{
	GlobalTable *table = table_get(relid);
	ListCell   *cell;

	check_stack_depth();
	if (table == NULL || list_member_oid(family, relid))
		return family;
	family = lappend_oid(family, relid);
	foreach(cell, list_concat_copy(partition_tree(partition_root(relid)), table->layout.groups))
		family = add_family(family, lfirst_oid(cell));
	if (group_of_table(table) != NULL)
		family = add_family(family, group_of_table(table)->rows->relid);
	if (table->parent != NULL)
		family = add_family(family, table->parent->relid);
	foreach(cell, table_keys(table)->referenced_by)
	{
		if (((ForeignKey *) lfirst(cell))->places_child)
			family = add_family(family, ((ForeignKey *) lfirst(cell))->child.relid);
	}
	return family;
}

List *
storing_family(List *relids, int modes)
{
	List	   *family = NIL;
	ListCell   *cell;

	foreach(cell, modes & (modes_in_use() | MODE_BIT(REPLICATE_SYNC)) ? relids : NIL)
		family = add_family(family, lfirst_oid(cell));
	foreach(cell, family)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		if (table->is_partitioned || table->groups != NIL || !(table->modes & modes))
			family = foreach_delete_current(family, cell);
	}
	return family;
}

static Request *
exchange_request(int site, ExchangeStep step, Oid relid)
{
	Request    *request = request_new(site, REQUEST_EXCHANGE, step == EXCHANGE_READ ? INVOLVE_READ : INVOLVE_WRITE);

	request->role = InvalidOid;
	pq_sendbyte(&request->body, step);
	put_relation(request, relid);
	return request;
}

/* Rows with one hash go in one part.  The reply begins with whether there are more, and their first hash. */
static void
read_versions(Call *call, Oid relid)
{
	int64		from = pq_getmsgint64(call->body);
	int			target = get_number(call->body, 1, MAX_SITES);
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	Packer	   *packer = packer_begin(relid, snapshot);
	BatchPart	part;
	BatchPart  *parts[MAX_SITES];
	bool		has_more;
	CatalogScan scan;

	part_init(parts[target] = &part);
	catalog_scan_begin(&scan, CATALOG_VERSION, snapshot, BTGreaterEqualStrategyNumber, Int64GetDatum(from));
	while ((has_more = catalog_scan_next(&scan)))
	{
		int64		last = from;
		StringInfoData key;

		from = DatumGetInt64(scan.row.values[VERSION_HASH]);
		if (from != last && part.bytes.len >= PART_SIZE)
			break;
		if (DatumGetObjectId(scan.row.values[VERSION_RELATION]) != relid)
			continue;
		key = reading_bytea(scan.row.values[VERSION_KEY]);
		pack_change(packer, CHANGED_KEYS, &key, SITE_BIT(target), parts);
	}
	catalog_scan_end(&scan);
	packer_end(packer);
	UnregisterSnapshot(snapshot);
	pq_sendbyte(call->reply, has_more);
	pq_sendint64(call->reply, from);
	appendBinaryStringInfo(call->reply, part.bytes.data, part.bytes.len);
}

void
note_refreshed(Oid relid)
{
	Datum		values[] = {ObjectIdGetDatum(relid), TimestampTzGetDatum(GetCurrentTimestamp())};

	CommandCounterIncrement();
	InvalidateCatalogSnapshot();
	catalog_store(CATALOG_REFRESH, catalog_read_one(CATALOG_REFRESH, values[0]), values, NULL);
}

/* Conflicts are still to be sent, as making copies equal does not bring those. */
void
forget_own_changes(Oid relid)
{
	LogScan		scan;

	catalog_delete_of_relation(CATALOG_VERSION, relid);
	log_scan_begin(&scan, progress_of(NULL), SnapshotSelf);
	while (log_scan_next(&scan))
	{
		if (scan.relid == relid && scan.kind != NEW_CONFLICT)
			catalog_scan_delete(&scan.scan);
	}
	bar_earlier_batches();
	CommandCounterIncrement();
}

static void
note_parity(StringInfo in, Oid relid, ParityKind kind)
{
	SiteSet		copies = pq_getmsgint64(in);

	parity_store(relid, kind, copies, get_stamp(in));
	if (kind == PARITY_SETTLED)
		forget_own_changes(relid);
	else if (kind == PARITY_REFRESHED && SITE_IN(local_site(), copies))
		note_refreshed(relid);
}

static void
handle_exchange(Call *call)
{
	ExchangeStep step = (ExchangeStep) get_number(call->body, 1, EXCHANGE_STEPS);
	Oid			relid = get_relation(call, AccessShareLock);

	if (step == EXCHANGE_READ && (table_require(relid)->modes & MODE_BIT(REPLICATE_MERGE)))
		read_versions(call, relid);
	else if (step == EXCHANGE_APPLY)
		apply_part(call->body, get_number(call->body, 1, MAX_SITES), 0);
	else if (step == EXCHANGE_FORGET)
		note_parity(call->body, relid, PARITY_SETTLED);
	else if (step == EXCHANGE_SETTLED_AT)
		note_parity(call->body, relid, PARITY_SETTLED_AT);
	else if (step == EXCHANGE_REFRESHED)
		note_parity(call->body, relid, PARITY_REFRESHED);
}

void
send_part_now(Oid relid, int source, int target, const char *part, int length)
{
	Request    *request = exchange_request(target, EXCHANGE_APPLY, relid);

	pq_sendbyte(&request->body, source);
	appendBinaryStringInfo(&request->body, part, length);
	request_send(request);
	(void) request_reply(request);
}

void
send_versions(Oid relid, int source, int target)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb versions",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	int64		from = PG_INT64_MIN;

	for (bool has_more = true; has_more; MemoryContextReset(context))
	{
		Request    *request = exchange_request(source, EXCHANGE_READ, relid);
		StringInfo	part;

		pq_sendint64(&request->body, from);
		pq_sendbyte(&request->body, target);
		request_send(request);
		part = request_reply(request);
		has_more = pq_getmsgbyte(part);
		from = pq_getmsgint64(part);
		send_part_now(relid, source, target, part->data + part->cursor, part->len - part->cursor);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Add the requests that tell "sites" of those copies. */
static List *
add_news(List *requests, Oid relid, ExchangeStep step, SiteSet copies, SiteSet sites, Stamp stamp)
{
	foreach_site(site, sites)
	{
		Request    *request = exchange_request(site, step, relid);

		pq_sendint64(&request->body, copies);
		pq_sendint64(&request->body, stamp);
		requests = lappend(requests, request);
	}
	return requests;
}

static void
tell_holders(List *relids, ExchangeStep step)
{
	List	   *requests = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		SiteSet		holders = table_require(lfirst_oid(cell))->holders;

		requests = add_news(requests, lfirst_oid(cell), step, holders, holders, clock_tick());
	}
	requests_run(requests);
}

/* A site that goes back past this can then tell which of its writes came after; see late_writes.h. */
static void
tell_times_of_day(List *relids)
{
	TimestampTz times[MAX_SITES] = {0};
	List	   *requests = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		foreach_site(site, table->modes & MODES_WITH_LOG ? table->holders : 0)
		{
			times[site] = times[site] != 0 ? times[site] : time_of_day_at(site);
			requests = add_news(requests, table->relid, EXCHANGE_SETTLED_AT, SITE_BIT(site), table->holders, times[site]);
		}
	}
	requests_run(requests);
}

void
forget_changes(List *relids)
{
	tell_holders(relids, EXCHANGE_FORGET);
	tell_times_of_day(relids);
}

/* From the copy that each home in "modes" is to follow, which for a merged one is not at "suspect". */
static List *
add_routes(List *routes, const GlobalTable *table, int modes, bool are_firsts, int suspect)
{
	Bitmapset  *homes = homes_with_modes(table, modes, ANY_SITE, 0);

	for (int i = -1; (i = bms_next_member(homes, i)) >= 0;)
	{
		const Home *home = &table->homes[i];
		int			source = are_firsts || home->replication == REPLICATE_MERGE ? home->first : home->primary;
		SiteSet		others = home->holders & ~SITE_BIT(source);

		if (home->replication == REPLICATE_MERGE && source == suspect && others != 0)
			source = site_set_next(others, 0);
		foreach_site(site, home->holders)
		{
			if (site != source)
				routes = compare_home(routes, table->relid, i, source, site);
		}
	}
	return routes;
}

static int64
copy_from_sources(List *relids, int modes, bool are_firsts, int suspect)
{
	List	   *comparisons = NIL;
	int64		changed;
	ListCell   *cell;
	ListCell   *route;

	/* A table's whole log is dropped, whichever of its fragments that is for. */
	if (modes & MODES_WITH_LOG)
		modes |= MODES_WITH_LOG;
	foreach(cell, relids)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		/* The source of merged rows must first have every write. */
		foreach(route, add_routes(NIL, table, MODE_BIT(REPLICATE_MERGE), are_firsts, suspect))
			send_versions(table->relid, ((CopyPair *) lfirst(route))->target, ((CopyPair *) lfirst(route))->source);
		comparisons = add_routes(comparisons, table, modes, are_firsts, suspect);
	}
	changed = make_copies_equal(comparisons, false);
	forget_changes(relids);
	if (modes & MODE_BIT(REPLICATE_SNAPSHOT))
		tell_holders(relids, EXCHANGE_REFRESHED);
	return changed;
}

int64
catch_up_copies(List *relids, int modes)
{
	if (relids == NIL)
		return 0;
	(void) confirm_copies(relids, false, NULL);
	return copy_from_sources(relids, modes, false, NO_SITE);
}

int64
copy_from_firsts(List *relids, int modes)
{
	return relids == NIL ? 0 : copy_from_sources(relids, modes, true, NO_SITE);
}

int64
mend_merged_copy(List *relids, int site)
{
	return relids == NIL ? 0 : copy_from_sources(relids, MODE_BIT(REPLICATE_MERGE), false, site);
}

void
refresh_copies(List *relids, SiteSet targets)
{
	List	   *comparisons = NIL;
	List	   *requests = NIL;
	SiteSet		sources = 0;
	Stamp		stamp;
	ListCell   *cell;

	foreach(cell, relids)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		comparisons = compare_homes(comparisons, table,
									homes_with_modes(table, MODE_BIT(REPLICATE_SNAPSHOT), ANY_SITE, 0), targets);
	}
	foreach(cell, comparisons)
		sources |= SITE_BIT(((CopyPair *) lfirst(cell))->source);
	(void) make_copies_equal(comparisons, pg_popcount64(sources) > 1);
	stamp = clock_tick();
	foreach(cell, comparisons)
	{
		CopyPair   *comparison = lfirst(cell);

		requests = add_news(requests, comparison->relid, EXCHANGE_REFRESHED, SITE_BIT(comparison->target),
							SITE_BIT(comparison->target) | SITE_BIT(comparison->source), stamp);
	}
	requests_run(requests);
}

void
catch_up_init(void)
{
	serve_register(REQUEST_EXCHANGE, handle_exchange);
}

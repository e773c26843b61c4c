/*
 * compare.c
 *		Making one copy equal to another, by sending only the rows that differ.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/intake.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "replication/batch.h"
#include "replication/compare.h"
#include "storage/lmgr.h"
#include "transaction/decision.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#define BUCKETS_PER_BLOCK 2
#define ROWS_PER_REQUEST 10000

typedef struct ListedRow
{
	uint64		hash;
	ItemPointerData tid;
} ListedRow;

typedef struct Listing
{
	int			count;
	ListedRow  *rows;
} Listing;

#define ST_SORT sort_listed_rows
#define ST_ELEMENT_TYPE ListedRow
#define ST_COMPARE(a, b) (((a)->hash > (b)->hash) - ((a)->hash < (b)->hash))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

#define ST_SORT sort_by_address
#define ST_ELEMENT_TYPE ListedRow
#define ST_COMPARE(a, b) ItemPointerCompare(&(a)->tid, &(b)->tid)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

typedef struct Comparer
{
	const CopyPair *comparison;
	Statement  *statement;
	Cut		   *cut;			/* may be NULL */
	uint64		seed;
	int			nbuckets;
	int64		changed;
} Comparer;

List *
compare_home(List *comparisons, Oid relid, int home, int source, int target)
{
	CopyPair   *comparison;

	/* A table's are added together. */
	for (int i = list_length(comparisons) - 1; i >= 0; i--)
	{
		comparison = list_nth(comparisons, i);
		if (comparison->relid != relid)
			break;
		if (comparison->source != source || comparison->target != target)
			continue;
		comparison->homes = bms_add_member(comparison->homes, home);
		return comparisons;
	}
	comparison = palloc(sizeof(CopyPair));
	*comparison = (CopyPair)
	{
		relid, bms_make_singleton(home), source, target
	};
	return lappend(comparisons, comparison);
}

List *
compare_homes(List *comparisons, const GlobalTable *table, const Bitmapset *homes, SiteSet targets)
{
	for (int i = -1; (i = bms_next_member(homes, i)) >= 0;)
	{
		const Home *home = &table->homes[i];
		int			source = home->replication == REPLICATE_MERGE ? home->first : home->primary;

		foreach_site(site, home->holders & targets & ~SITE_BIT(source))
			comparisons = compare_home(comparisons, table->relid, i, source, site);
	}
	return comparisons;
}

static Request *
step_request(const Comparer *comparer, CompareStep step, bool is_for_target)
{
	const CopyPair *comparison = comparer->comparison;
	Request    *request = request_new(is_for_target ? comparison->target : comparison->source, REQUEST_COMPARE,
									  is_for_target ? INVOLVE_WRITE : INVOLVE_READ);

	request->role = relation_owner(comparison->relid);
	request->statement = comparer->statement;
	if (comparer->cut != NULL && !request->is_local)
		cut_attach(comparer->cut, request);
	pq_sendbyte(&request->body, step);
	pq_sendbyte(&request->body, is_for_target);
	put_relation(request, comparison->relid);
	pq_sendint16(&request->body, bms_num_members(comparison->homes));
	for (int home = -1; (home = bms_next_member(comparison->homes, home)) >= 0;)
		pq_sendint16(&request->body, home);
	pq_sendint64(&request->body, comparer->seed);
	pq_sendint32(&request->body, comparer->nbuckets);
	return request;
}

/* The replies of the source and of the target.  "more" may be NULL. */
static void
ask_both(const Comparer *comparer, CompareStep step, const StringInfoData *more, StringInfo replies[2])
{
	List	   *requests = list_make2(step_request(comparer, step, false), step_request(comparer, step, true));
	ListCell   *cell;

	foreach(cell, more ? requests : NIL)
		appendBinaryStringInfo(&((Request *) lfirst(cell))->body, more->data, more->len);
	requests_run(requests);
	replies[0] = request_reply(linitial(requests));
	replies[1] = request_reply(lsecond(requests));
}

static Listing
read_listing(StringInfo reply)
{
	Listing		listing = {0, MemoryContextAllocHuge(CurrentMemoryContext,
													 (Size) reply->len / sizeof(uint64) * sizeof(ListedRow))};

	for (; buffer_has_more(reply); listing.count++)
	{
		listing.rows[listing.count].hash = pq_getmsgint64(reply);
		get_tid(reply, &listing.rows[listing.count].tid);
	}
	sort_listed_rows(listing.rows, listing.count);
	return listing;
}

/* Leave in each only the rows that the other lacks, in the order of their tables. */
static void
drop_common_rows(Listing *a, Listing *b)
{
	Listing		only_a = {0, a->rows};
	Listing		only_b = {0, b->rows};

	for (int i = 0, j = 0; i < a->count || j < b->count;)
	{
		if (j == b->count || (i < a->count && a->rows[i].hash < b->rows[j].hash))
			only_a.rows[only_a.count++] = a->rows[i++];
		else if (i == a->count || b->rows[j].hash < a->rows[i].hash)
			only_b.rows[only_b.count++] = b->rows[j++];
		else
		{
			i++;
			j++;
		}
	}
	sort_by_address(only_a.rows, only_a.count);
	sort_by_address(only_b.rows, only_b.count);
	*a = only_a;
	*b = only_b;
}

/* Returns how many of the rows from "start" on the site has dealt with. */
static int
send_addresses(const Comparer *comparer, CompareStep step, const Listing *listing, int start)
{
	Request    *request = step_request(comparer, step, step == COMPARE_DELETE);
	int			count = Min(listing->count - start, ROWS_PER_REQUEST);
	StringInfo	reply;

	for (int i = start; i < start + count; i++)
		put_tid(&request->body, &listing->rows[i].tid);
	request_send(request);
	reply = request_reply(request);
	if (step == COMPARE_DELETE)
		return count;

	count = get_number(reply, sizeof(int32), count + 1);
	request = step_request(comparer, COMPARE_INSERT, true);
	appendBinaryStringInfo(&request->body, reply->data + reply->cursor, reply->len - reply->cursor);
	request_send(request);
	(void) request_reply(request);
	return Max(count, 1);
}

static void
send_all_addresses(Comparer *comparer, CompareStep step, const Listing *listing)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb differing rows",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (int done = 0; done < listing->count; MemoryContextReset(context))
		done += send_addresses(comparer, step, listing, done);
	MemoryContextSwitchTo(caller);
	comparer->changed += listing->count;
}

static void
mend_buckets(Comparer *comparer, const StringInfoData *buckets)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb buckets",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	StringInfo	replies[2];
	Listing		missing;
	Listing		surplus;

	ask_both(comparer, COMPARE_LIST, buckets, replies);
	missing = read_listing(replies[0]);
	surplus = read_listing(replies[1]);
	drop_common_rows(&missing, &surplus);
	send_all_addresses(comparer, COMPARE_DELETE, &surplus);
	send_all_addresses(comparer, COMPARE_FETCH, &missing);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Each listing takes a scan at both sites, and has as many rows as maintenance_work_mem allows. */
static void
compare_copies(Comparer *comparer)
{
	uint64		most = Min((uint64) maintenance_work_mem * 1024, MaxAllocSize / 2) / (2 * sizeof(ListedRow));
	uint64		listed = 0;
	StringInfo	sums[2];
	StringInfoData buckets;

	ask_both(comparer, COMPARE_SUM, NULL, sums);
	initStringInfo(&buckets);
	for (int bucket = 0; bucket < comparer->nbuckets; bucket++)
	{
		uint32		source_rows = pq_getmsgint(sums[0], sizeof(int32));
		uint32		target_rows = pq_getmsgint(sums[1], sizeof(int32));

		if (pq_getmsgint64(sums[0]) != pq_getmsgint64(sums[1]) || source_rows != target_rows)
		{
			pq_sendint32(&buckets, bucket);
			listed += (uint64) source_rows + target_rows;
		}
		if (listed > most || (listed > 0 && bucket == comparer->nbuckets - 1))
		{
			mend_buckets(comparer, &buckets);
			resetStringInfo(&buckets);
			listed = 0;
		}
	}
}

/* Returns all their sites. */
static SiteSet
open_copies(List *comparisons)
{
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, comparisons)
	{
		CopyPair   *comparison = lfirst(cell);
		Comparer	comparer = {comparison};
		StringInfo	sizes[2];

		ask_both(&comparer, COMPARE_OPEN, NULL, sizes);
		for (int i = 0; i < lengthof(sizes); i++)
		{
			uint64		blocks = pq_getmsgint(sizes[i], sizeof(int32));

			comparison->blocks = Max(comparison->blocks, blocks);
		}
		sites |= SITE_BIT(comparison->source) | SITE_BIT(comparison->target);
	}
	return sites;
}

static int
parents_first(const ListCell *a, const ListCell *b)
{
	const CopyPair *first = lfirst(a);
	const CopyPair *second = lfirst(b);
	int			order = table_depth(table_require(first->relid)) - table_depth(table_require(second->relid));

	return order != 0 ? order : first->target - second->target;
}

/* The work is done as the owner, who may not be the caller.  Returns a new nest level of settings. */
static int
settings_for_owner(Oid relid)
{
	int			nest_level = NewGUCNestLevel();

	if (MyBgworkerEntry != NULL || !owns_relation(relid, GetUserId()))
		use_search_path_of(relid);
	return nest_level;
}

/* The snapshots are taken once the targets are locked, and show all tables as they were before. */
int64
make_copies_equal(List *comparisons, bool is_one_snapshot)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb comparison",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	MemoryContext each = AllocSetContextCreate(context, "ddb copy", ALLOCSET_DEFAULT_SIZES);
	Comparer	comparer = {.seed = random_token()};
	Snapshot	snapshot;
	SiteSet		sites;
	ListCell   *cell;

	list_sort(comparisons, parents_first);
	sites = open_copies(comparisons);
	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	comparer.statement = statement_begin(context, snapshot);
	if (is_one_snapshot)
		cut_settle(comparer.cut = cut_begin(snapshot), sites);

	MemoryContextSwitchTo(each);
	foreach(cell, comparisons)
	{
		int			nest_level = settings_for_owner(((CopyPair *) lfirst(cell))->relid);

		comparer.comparison = lfirst(cell);
		comparer.nbuckets = (int) Min(comparer.comparison->blocks * BUCKETS_PER_BLOCK + 1, MAX_BUCKETS);
		compare_copies(&comparer);
		AtEOXact_GUC(true, nest_level);
		MemoryContextReset(each);
	}
	UnregisterSnapshot(snapshot);
	CommandCounterIncrement();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return comparer.changed;
}

/* Only the source is asked, and it is only read. */
static StringInfo
ask_about(Comparer comparer, CopyPair copy, CompareStep step, const Progress *progress)
{
	Request    *request;

	comparer.comparison = &copy;
	request = step_request(&comparer, step, false);
	if (progress != NULL)
		put_progress(&request->body, progress);
	request_send(request);
	if (!request->is_local)
		cut_await(comparer.cut, request);
	return request_reply(request);
}

static bool
async_replica_differs(Comparer comparer, CopyPair there)
{
	Progress   *applied = intake_progress_in(there.source, comparer.statement->snapshot);

	return applied == NULL || pq_getmsgbyte(ask_about(comparer, there, COMPARE_PROGRESS, applied));
}

static bool
sums_differ(Comparer comparer, CopyPair there)
{
	CopyPair	here = {there.relid, there.homes, local_site()};
	StringInfo	theirs = ask_about(comparer, there, COMPARE_SUM, NULL);
	StringInfo	ours = ask_about(comparer, here, COMPARE_SUM, NULL);

	return pq_getmsgint(theirs, sizeof(int32)) != pq_getmsgint(ours, sizeof(int32)) ||
		pq_getmsgint64(theirs) != pq_getmsgint64(ours);
}

bool
replica_differs(Oid relid, int primary, Snapshot snapshot)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb comparison", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Comparer	comparer = {.cut = cut_find(snapshot),.seed = random_token(),.nbuckets = 1};
	int			nest_level = settings_for_owner(relid);
	CopyPair	there = {relid, NULL, primary};
	GlobalTable *table;
	bool		differs;

	LockRelationOid(relid, AccessShareLock);
	table = table_require(relid);
	PushCopiedSnapshot(snapshot);
	GetActiveSnapshot()->curcid = FirstCommandId;
	comparer.statement = statement_begin(context, GetActiveSnapshot());
	there.homes = homes_with_modes(table, MODE_BIT(REPLICATE_ASYNC), SITE_BIT(primary), SITE_BIT(local_site()));
	differs = there.homes != NULL && async_replica_differs(comparer, there);
	there.homes = homes_with_modes(table, MODE_BIT(REPLICATE_SNAPSHOT), SITE_BIT(primary), SITE_BIT(local_site()));
	differs = differs || (there.homes != NULL && sums_differ(comparer, there));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	PopActiveSnapshot();
	AtEOXact_GUC(true, nest_level);
	return differs;
}

/*
 * online.c
 *		Leading the sites through a move that leaves the tables in use.
 */
#include "postgres.h"

#include "commands/locking.h"
#include "commands/move_progress.h"
#include "commands/movement.h"
#include "commands/online.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/fault.h"
#include "transaction/site_sql.h"
#include "utils/memutils.h"

/* After a pass with so few changes, the next should be brief. */
#define FEW_CHANGES 1000

typedef struct MovedTable
{
	Oid			relid;
	SiteSet		sources;
	SiteSet		shadows;
} MovedTable;

typedef struct OnlineMove
{
	List	   *tables;			/* parents first */
	SiteSet		sites;
} OnlineMove;

int			ddb_online_threshold = 8 * 1024;

static Request *
step_request(int site, OnlineStep step)
{
	Request    *request = request_new(site, REQUEST_ONLINE, INVOLVE_WRITE);

	request->role = AS_SUPERUSER;
	pq_sendbyte(&request->body, step);
	return request;
}

bool
online_is_worthwhile(List *relids, bool are_locked)
{
	List	   *requests = NIL;
	uint64		bytes = 0;
	bool		is_fit = true;
	ListCell   *cell;

	if (ddb_online_threshold < 0)
		return false;
	foreach_site(site, federation_require()->sites)
	{
		Request    *request = step_request(site, ONLINE_MEASURE);

		pq_sendbyte(&request->body, are_locked);
		foreach(cell, relids)
		{
			if (request->is_local || table_is_global(lfirst_oid(cell)))
				put_relation(request, lfirst_oid(cell));
		}
		requests = lappend(requests, request);
	}
	requests_run(requests);
	foreach(cell, requests)
	{
		is_fit &= pq_getmsgbyte(request_reply(lfirst(cell))) != 0;
		bytes += pq_getmsgint64(request_reply(lfirst(cell)));
	}
	return is_fit && bytes >= (uint64) ddb_online_threshold * 1024;
}

static bool
strings_are_equal(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

static GlobalTable *
table_before(Oid relid, List *changes)
{
	return find_layout_change(changes, relid) ? old_table(relid) : table_get(relid);
}

static bool
is_with_its_parents(const GlobalTable *table, List *changes)
{
	for (; table->follows_parent; table = table->parent)
	{
		GlobalTable *old = table_before(table->relid, changes);

		if (table->parent->is_partitioned)
			return false;
		if (old == NULL ? table_before(table->parent->relid, changes) != NULL :
			!strings_are_equal(old->layout.parent_key, table->layout.parent_key))
			return false;
	}
	return true;
}

bool
online_is_possible(List *changes)
{
	ListCell   *cell;

	foreach(cell, changes)
	{
		if (!is_with_its_parents(table_require(((LayoutChange *) lfirst(cell))->relid), changes))
			return false;
	}
	return changes != NIL;
}

/* Those that could gain or lose a row. */
static SiteSet
sites_that_change(const GlobalTable *old, const GlobalTable *new)
{
	SiteSet		all = old->holders | new->holders;
	SiteSet		sites = 0;
	ListCell   *a;
	ListCell   *b;

	if (!strings_are_equal(old->layout.parent_key, new->layout.parent_key) ||
		list_length(old->fragments) != list_length(new->fragments))
		return all;
	if (new->parent != NULL)
		return sites_that_change(old->parent, new->parent);
	forboth(a, old->fragments, b, new->fragments)
	{
		if (!strings_are_equal(((Fragment *) lfirst(a))->predicate, ((Fragment *) lfirst(b))->predicate))
			return all;
		sites |= holders_of(lfirst(a)) ^ holders_of(lfirst(b));
	}
	return sites;
}

static OnlineMove
begin_move(List *changes, bool only_counts)
{
	OnlineMove	move = {0};
	List	   *requests = NIL;
	ListCell   *cell;

	foreach(cell, changes)
	{
		GlobalTable *new = table_require(((LayoutChange *) lfirst(cell))->relid);
		GlobalTable *old = old_table(new->relid);
		MovedTable *table = palloc(sizeof(MovedTable));

		table->relid = new->relid;
		table->sources = old ? old->holders : SITE_BIT(local_site());
		table->shadows = old ? sites_that_change(old, new) : table->sources | new->holders;
		if (old == NULL && new->predicates == NULL && new->nhomes == 1)
			table->shadows = table->sources ^ new->holders;
		if (new->is_partitioned || table->shadows == 0)
			continue;
		move.tables = lappend(move.tables, table);
		move.sites |= table->sources | table->shadows;
	}
	foreach_site(site, move.sites)
	{
		Request    *request = step_request(site, ONLINE_BEGIN);

		pq_sendbyte(&request->body, only_counts);
		foreach(cell, move.tables)
		{
			MovedTable *table = lfirst(cell);

			put_relation(request, table->relid);
			pq_sendbyte(&request->body, !only_counts && SITE_IN(site, table->shadows));
		}
		requests = lappend(requests, request);
	}
	requests_run(requests);
	return move;
}

static void
take_step(const OnlineMove *move, OnlineStep step)
{
	List	   *requests = NIL;

	foreach_site(site, move->sites)
		requests = lappend(requests, step_request(site, step));
	requests_run(requests);
}

/* Returns the requests that pass a sweep's items on, unread. */
static List *
sort_items(const MovedTable *table, int source, StringInfo reply)
{
	Request    *deliveries[MAX_SITES] = {0};
	List	   *requests = NIL;

	while (buffer_has_more(reply))
	{
		SiteSet		sites = pq_getmsgint64(reply) & table->shadows;
		int			start = reply->cursor;
		SweptKind	kind = (SweptKind) get_number(reply, 1, SWEPT_KINDS);
		ItemPointerData tid;
		int			length;

		get_tid(reply, &tid);
		length = get_number(reply, sizeof(int32), INT_MAX);
		if (kind == SWEPT_ROW)
			(void) pq_getmsgbytes(reply, length);
		if (kind != SWEPT_GONE)
			report_row(table->relid, sites, length);
		foreach_site(site, kind == SWEPT_COUNTED ? 0 : sites)
		{
			if (deliveries[site] == NULL)
			{
				requests = lappend(requests, deliveries[site] = step_request(site, ONLINE_STORE));
				put_relation(deliveries[site], table->relid);
				pq_sendbyte(&deliveries[site]->body, source);
			}
			appendBinaryStringInfo(&deliveries[site]->body, reply->data + start, reply->cursor - start);
		}
	}
	return requests;
}

/* All sources sweep at once, a batch at a time.  Returns how many changes they found. */
static int64
sweep_sources(const MovedTable *table)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb swept rows", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	BlockNumber blocks[MAX_SITES] = {0};
	int64		changed = 0;

	for (SiteSet left = table->sources; left != 0; MemoryContextReset(context))
	{
		List	   *sweeps = NIL;
		List	   *deliveries = NIL;
		ListCell   *cell;

		foreach_site(site, left)
		{
			Request    *request = step_request(site, ONLINE_SWEEP);

			put_relation(request, table->relid);
			pq_sendint32(&request->body, blocks[site]);
			sweeps = lappend(sweeps, request);
		}
		requests_run(sweeps);
		foreach(cell, sweeps)
		{
			int			site = ((Request *) lfirst(cell))->site;
			StringInfo	reply = request_reply(lfirst(cell));

			blocks[site] = pq_getmsgint(reply, sizeof(int32));
			changed += pq_getmsgint(reply, sizeof(int32));
			deliveries = list_concat(deliveries, sort_items(table, site, reply));
			if (blocks[site] == InvalidBlockNumber)
				left &= ~SITE_BIT(site);
		}
		requests_run(deliveries);
		report_batch();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return changed;
}

static int64
make_pass(const OnlineMove *move, MovePhase phase)
{
	int64		changed = 0;
	ListCell   *cell;

	take_step(move, ONLINE_NEXT_PASS);
	foreach(cell, move->tables)
	{
		report_phase(phase, ((MovedTable *) lfirst(cell))->relid);
		changed += sweep_sources(lfirst(cell));
	}
	return changed;
}

/* It gives up once the writers are as fast as the passes. */
static void
catch_up(void *move)
{
	int64		before;
	int64		changed = PG_INT64_MAX;

	do
	{
		before = changed;
		changed = make_pass(move, PHASE_CATCHING_UP);
	} while (changed > FEW_CHANGES && changed < before);
}

void
move_rows_online(List *changes, List *tied)
{
	OnlineMove	move = begin_move(changes, false);

	(void) make_pass(&move, PHASE_COPYING);
	fault_point("rows_copied");
	report_phase(PHASE_INDEXING, ((LayoutChange *) linitial(changes))->relid);
	take_step(&move, ONLINE_INDEX);
	lock_tables_after(catch_up, &move, tied, AccessExclusiveLock);
	(void) make_pass(&move, PHASE_SWITCHING);
	take_step(&move, ONLINE_SWITCH);
}

void
count_rows_online(List *changes)
{
	OnlineMove	move = begin_move(changes, true);

	(void) make_pass(&move, PHASE_COPYING);
	take_step(&move, ONLINE_SWITCH);
}

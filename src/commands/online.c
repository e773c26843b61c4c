/*
 * online.c
 *		Leading the sites through a move that leaves the tables in use.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/locking.h"
#include "commands/move_progress.h"
#include "commands/movement.h"
#include "commands/online_steps.h"
#include "executor/choice.h"
#include "libpq/pqformat.h"
#include "replication/catch_up.h"
#include "transaction/cut.h"
#include "transaction/fault.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* After a pass with so few changes, the next should be brief. */
#define FEW_CHANGES 1000

struct OnlineMove
{
	List	   *tables;			/* MovedTables, parents first */
	SiteSet		sites;
	bool		only_counts;
	bool		needs_cut;
	List	   *unsettled;		/* tables whose copies were not synchronous */
	const char *published;		/* the name of such a table, or NULL */
	List	   *read_tables;	/* those that readers are spared for */
	SiteSet		detours[MAX_SITES]; /* those that could not reach each source */
};

Request *
step_request(int site, OnlineStep step)
{
	Request    *request = request_new(site, REQUEST_ONLINE, INVOLVE_WRITE);

	request->role = AS_SUPERUSER;
	pq_sendbyte(&request->body, step);
	return request;
}

List *
take_step_for(Oid target, OnlineStep step, SiteSet sites, const StringInfoData *body)
{
	List	   *requests = NIL;

	foreach_site(site, body->len > 0 ? sites : 0)
	{
		Request    *request = step_request(site, step);

		put_relation(request, target);
		appendBinaryStringInfo(&request->body, body->data, body->len);
		requests = lappend(requests, request);
	}
	requests_run(requests);
	return requests;
}

/* Do rows at one site depend on rows at another? */
static bool
needs_cut(const MovedTable *table)
{
	return table->transfer.is_assembled || table->parents != 0;
}

/*
 * Those whose copies were not synchronous.  An old group is dropped with its backlog, unless that has
 * writes which the move has not seen.
 */
static List *
unsettled_tables(List *changes)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, changes)
	{
		GlobalTable *old = old_table(((LayoutChange *) lfirst(cell))->relid);

		if (table_is_split(old) && (old->modes & (MODE_BIT(REPLICATE_MAJORITY) | MODE_BIT(REPLICATE_MERGE))))
			relids = list_concat(relids, old->layout.groups);
		else if (old != NULL && !table_is_split(old) && !old->is_partitioned && (old->modes & MODES_NOT_SYNC))
			relids = lappend_oid(relids, old->relid);
	}
	return relids;
}

static OnlineMove *
begin_move(List *changes, bool only_counts)
{
	OnlineMove *move = palloc0(sizeof(OnlineMove));
	List	   *requests = NIL;
	ListCell   *cell;

	move->only_counts = only_counts;
	move->tables = plan_moves(changes);
	move->unsettled = unsettled_tables(changes);
	foreach(cell, move->tables)
	{
		MovedTable *table = lfirst(cell);

		move->needs_cut |= needs_cut(table);
		move->sites |= table->transfer.is_assembled ? federation_require()->sites : table->sources | table->shadows;
	}
	foreach_site(site, move->sites)
	{
		Request    *request = step_request(site, ONLINE_BEGIN);

		pq_sendbyte(&request->body, only_counts);
		foreach(cell, move->tables)
		{
			MovedTable *table = lfirst(cell);

			put_relation(request, table->transfer.whole);
			put_relation(request, table->transfer.target);
			pq_sendbyte(&request->body, !only_counts && SITE_IN(site, table->shadows));
			pq_sendbyte(&request->body, table->unites_rows);
		}
		requests = lappend(requests, request);
	}
	requests_run(requests);
	foreach(cell, requests)
		move->published = move->published ? move->published : get_string(request_reply(lfirst(cell)));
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

/* A row's parts, or a row and its parent, must be seen as of one moment, unless they are at rest. */
static void
take_snapshots(const OnlineMove *move, bool are_at_rest)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb pass", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	List	   *requests = NIL;
	Cut		   *cut = NULL;
	Snapshot	snapshot;
	Statement  *statement;

	cuts_release_unused(NULL);
	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	statement = statement_begin(context, snapshot);
	if (move->needs_cut && !are_at_rest)
		cut_settle(cut = cut_begin(snapshot), move->sites);
	foreach_site(site, move->sites)
	{
		Request    *request = step_request(site, ONLINE_NEXT_PASS);

		request->statement = statement;
		if (cut != NULL && !request->is_local)
			cut_attach(cut, request);
		requests = lappend(requests, request);
	}
	requests_run(requests);
	UnregisterSnapshot(snapshot);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

static int64
make_pass(OnlineMove *move, MovePhase phase)
{
	int64		changed = 0;
	ListCell   *cell;

	take_snapshots(move, phase == PHASE_SWITCHING);
	foreach(cell, move->tables)
	{
		MovedTable *table = lfirst(cell);

		/* It is there only for its followers, and no row has left it yet. */
		if (phase == PHASE_COPYING && table->shadows == 0 && table->marks == NIL)
			continue;
		report_phase(phase, table->transfer.whole);
		changed += sweep_sources(table, move->only_counts, move->detours);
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

OnlineMove *
online_prepare(List *changes, List *tied, bool spares_readers)
{
	OnlineMove *move = begin_move(changes, false);

	if (spares_readers && move->published != NULL)
	{
		ereport(NOTICE,
				errmsg("writes to table \"%s\" will wait while the rows that have moved are published", move->published));
		move->read_tables = tied;
	}
	(void) make_pass(move, PHASE_COPYING);
	fault_point("rows_copied");
	if (move->tables != NIL)
		report_phase(PHASE_INDEXING, ((MovedTable *) linitial(move->tables))->transfer.whole);
	take_step(move, ONLINE_INDEX);
	lock_tables_after(catch_up, move, tied, move->read_tables ? ExclusiveLock : AccessExclusiveLock);
	return move;
}

bool
online_must_settle(const OnlineMove *move)
{
	return move->unsettled != NIL;
}

/* The copies that the move relies on must have every write. */
static void
complete_current_copies(const GlobalTable *table)
{
	const GlobalTable *at_first = old_table(table->relid);
	SiteSet		merged[MAX_SITES] = {0};

	for (int i = 0; i < table->nhomes; i++)
	{
		const Home *home = &table->homes[i];

		if (current_copies(&at_first->homes[i]) & ~current_copies(home))
			ereport(ERROR,
					errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("a copy of table \"%s\" fell behind the majority while its rows were moving",
						   get_rel_name(table->relid)),
					errhint("The transaction might succeed if retried."));
		if (home->replication == REPLICATE_MERGE)
			merged[home->first] |= home->holders & ~SITE_BIT(home->first);
	}
	foreach_site(first, table->holders)
	{
		foreach_site(site, merged[first])
			send_versions(table->relid, site, first);
	}
}

void
online_settle(const OnlineMove *move)
{
	ListCell   *cell;

	(void) confirm_copies(move->unsettled, false, NULL);
	foreach(cell, move->unsettled)
		complete_current_copies(table_require(lfirst_oid(cell)));
	forget_changes(move->unsettled);
}

void
online_finish(OnlineMove *move)
{
	(void) make_pass(move, PHASE_SWITCHING);
	take_step(move, ONLINE_FINISH);
	if (move->read_tables != NIL)
		upgrade_locks(move->read_tables, AccessExclusiveLock);
}

List *
online_switch(OnlineMove *move)
{
	List	   *marks = NIL;
	ListCell   *cell;

	take_step(move, ONLINE_SWITCH);
	cuts_release_unused(NULL);
	foreach(cell, move->tables)
		marks = list_concat(marks, ((MovedTable *) lfirst(cell))->marks);
	return marks;
}

void
count_rows_online(List *changes)
{
	OnlineMove *move = begin_move(changes, true);

	(void) make_pass(move, PHASE_COPYING);
	take_step(move, ONLINE_SWITCH);
}

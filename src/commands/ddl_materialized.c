/*
 * ddl_materialized.c
 *		The contents of materialized views that exist at every site.
 *
 * The query runs once, at the origin, and each other site is sent the result.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/locking.h"
#include "commands/matview.h"
#include "executor/apply.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#define BATCH_BYTES (1024 * 1024)

typedef enum Delivery
{
	DELIVER_ALL,
	DELIVER_GONE,
	DELIVER_NEW
} Delivery;

/* Rows on their way to other sites; all get the same bytes. */
typedef struct Courier
{
	Relation	rel;
	SiteSet		sites;
	Delivery	delivery;
	ChangeEncoder encoder;
	RowCodec   *codec;
	MemoryContext batch_context;
	Request    *batch;			/* for the first site, or NULL */
} Courier;

/* The heap is new, so its rows are frozen as PostgreSQL's are: older snapshots must see them. */
static void
handle_fill(Call *call)
{
	Relation	rel = table_open(get_relation(call, AccessExclusiveLock), NoLock);
	RowCodec   *codec = codec_create(RelationGetDescr(rel), false);
	TupleTableSlot *row = table_slot_create(rel, NULL);

	if (!RelationIsPopulated(rel))
		SetMatViewPopulatedState(rel, true);
	while (buffer_has_more(call->body))
	{
		codec_get_row(codec, call->body, row);
		table_tuple_insert(rel, row, GetCurrentCommandId(true),
						   TABLE_INSERT_SKIP_FSM | TABLE_INSERT_FROZEN, NULL);
	}
	ExecDropSingleTupleTableSlot(row);
	table_close(rel, NoLock);
}

void
materialized_init(void)
{
	serve_register(REQUEST_FILL_VIEW, handle_fill);
}

static Request *
current_batch(Courier *courier)
{
	int			site = site_set_next(courier->sites, 0);

	if (courier->batch == NULL && courier->delivery != DELIVER_ALL)
		courier->batch = apply_request(&courier->encoder, site);
	else if (courier->batch == NULL)
	{
		courier->batch = request_new(site, REQUEST_FILL_VIEW, INVOLVE_WRITE);
		put_relation(courier->batch, RelationGetRelid(courier->rel));
	}
	return courier->batch;
}

static void
send_batch(Courier *courier)
{
	List	   *requests = NIL;

	foreach_site(site, courier->sites)
	{
		Request    *request = memcpy(palloc(sizeof(Request)), current_batch(courier),
									 sizeof(Request));

		request->site = site;
		requests = lappend(requests, request);
	}
	requests_run(requests);
	courier->batch = NULL;
	MemoryContextReset(courier->batch_context);
}

static void
add_row(Courier *courier, TupleTableSlot *row)
{
	Request    *batch = current_batch(courier);

	if (courier->delivery == DELIVER_ALL)
		codec_put_row(courier->codec, &batch->body, row);
	else if (courier->delivery == DELIVER_GONE)
		put_change(&courier->encoder, batch, APPLY_DELETE, NULL, row, NULL);
	else
		put_change(&courier->encoder, batch, APPLY_INSERT, NULL, NULL, row);
	if (batch->body.len >= BATCH_BYTES)
		send_batch(courier);
}

/* The rows that "seen" shows, and that "unseen" does not if it is given. */
static void
deliver(Relation rel, SiteSet sites, Delivery delivery, Snapshot seen, Snapshot unseen)
{
	Courier		courier = {rel, sites, delivery};
	SavedRole	role = role_assume(rel->rd_rel->relowner);
	TableScanDesc scan = table_beginscan(rel, seen, 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	MemoryContext caller;

	change_encoder_init(&courier.encoder, rel, NULL, GetCurrentCommandId(true));
	courier.codec = codec_create(RelationGetDescr(rel), false);
	courier.batch_context = AllocSetContextCreate(CurrentMemoryContext, "ddb batch",
												  ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(courier.batch_context);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		if (unseen == NULL || !table_tuple_satisfies_snapshot(rel, row, unseen))
			add_row(&courier, row);
	}
	send_batch(&courier);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(courier.batch_context);

	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	role_restore(role);
	CommandCounterIncrement();
}

/* The lock keeps out a refresh that would not know of a new site. */
void
send_view_contents(Oid relid, SiteSet sites)
{
	Relation	rel = table_open(relid, ShareLock);
	char	   *name = qualified_relation_name(relid);

	site_sql_all(sites, AS_SUPERUSER, SQL_WRITES | SQL_USER_SETTINGS,
				 psprintf("REFRESH MATERIALIZED VIEW %s WITH NO DATA", name));
	if (sites != 0 && RelationIsPopulated(rel))
	{
		Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());

		deliver(rel, sites, DELIVER_ALL, snapshot, NULL);
		UnregisterSnapshot(snapshot);
		site_sql_all(sites, AS_SUPERUSER, SQL_WRITES | SQL_USER_SETTINGS,
					 psprintf("REINDEX TABLE %s", name));
	}
	table_close(rel, NoLock);
}

static void
refresh_concurrently(const Utility *utility, Oid relid)
{
	Snapshot	before = RegisterSnapshot(GetLatestSnapshot());
	Snapshot	after;
	Relation	rel;

	run_next_hook(utility);
	CommandCounterIncrement();
	after = RegisterSnapshot(GetLatestSnapshot());
	rel = table_open(relid, NoLock);
	deliver(rel, other_sites(), DELIVER_GONE, before, after);
	deliver(rel, other_sites(), DELIVER_NEW, after, before);
	table_close(rel, NoLock);
	UnregisterSnapshot(after);
	UnregisterSnapshot(before);
}

static bool
is_refreshed_everywhere(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_MATVIEW && may_maintain(relid, GetUserId()) &&
		object_is_shared(object_address(RelationRelationId, relid));
}

/* It takes no turn among schema changes, which a long query would hold up. */
void
refresh_view(const Utility *utility)
{
	RefreshMatViewStmt *statement = (RefreshMatViewStmt *) utility->statement;
	LOCKMODE	mode = statement->concurrent ? ExclusiveLock : AccessExclusiveLock;
	Oid			relid = RangeVarGetRelid(statement->relation, NoLock, true);
	bool		is_shared = is_refreshed_everywhere(relid);

	if (is_shared)
	{
		PreventCommandIfReadOnly("REFRESH MATERIALIZED VIEW");
		lock_in_turn(relid, mode);
	}
	if (is_shared && statement->concurrent && other_sites() != 0)
		refresh_concurrently(utility, relid);
	else
		run_next_hook(utility);
	CommandCounterIncrement();

	if (RangeVarGetRelid(statement->relation, NoLock, true) != relid ||
		is_refreshed_everywhere(relid) != is_shared)
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the materialized view changed while this statement waited for it"),
				errhint("The statement might succeed if retried."));
	if (is_shared && !statement->concurrent)
		send_view_contents(relid, other_sites());
}

/*
 * online_site.c
 *		The steps of an online move, at one site.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/session.h"
#include "commands/online_steps.h"
#include "compat.h"
#include "executor/stock.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

/* Its files and snapshots belong to the current subtransaction, and so does its memory. */
static SiteMove *current = NULL;

static void
forget_move(void *move)
{
	if (current == move)
		current = NULL;
}

static void
add_relocation(SiteMove *move, Call *call)
{
	Relocation *relocation = palloc0(sizeof(Relocation));
	Oid			whole = get_relation(call, ONLINE_LOCK);
	Relation	rel = table_open(get_relation(call, ONLINE_LOCK), NoLock);
	GlobalTable *table = table_require(whole);

	require_well_formed(rel->rd_rel->relam == HEAP_TABLE_AM_OID && !table->is_partitioned &&
						(RelationGetRelid(rel) == whole || list_member_oid(table->layout.groups, RelationGetRelid(rel))),
						"move");
	relocation->transfer = plan_transfer(whole, RelationGetRelid(rel));
	LockRelationOid(relocation->transfer.source, ONLINE_LOCK);
	if (pq_getmsgbyte(call->body))
	{
		ResourceOwner owner = CurrentResourceOwner;

		CurrentResourceOwner = CurTransactionResourceOwner;
		relocation->shadow = shadow_create(rel);
		CurrentResourceOwner = owner;
	}
	move->relocations = lappend(move->relocations, relocation);
	table_close(rel, NoLock);
}

static void
begin_move(Call *call)
{
	MemoryContext context = AllocSetContextCreate(CurTransactionContext, "ddb online move", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	MemoryContextCallback *cleanup = palloc(sizeof(MemoryContextCallback));
	SiteMove   *move = palloc0(sizeof(SiteMove));

	cleanup->func = forget_move;
	cleanup->arg = move;
	MemoryContextRegisterResetCallback(context, cleanup);
	move->pass_context = AllocSetContextCreate(context, "ddb pass", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&move->answers);
	move->only_counts = pq_getmsgbyte(call->body);
	while (buffer_has_more(call->body))
		add_relocation(move, call);
	MemoryContextSwitchTo(caller);
	current = move;
}

static void
begin_pass(Call *call)
{
	ListCell   *cell;

	UnregisterSnapshotFromOwner(current->before, CurTransactionResourceOwner);
	current->before = current->now;
	current->now = RegisterSnapshotOnOwner(call_snapshot(call), CurTransactionResourceOwner);
	MemoryContextReset(current->pass_context);
	foreach(cell, current->relocations)
		memset(&((Relocation *) lfirst(cell))->suspects, 0, sizeof(SuspectRows));
}

static Relocation *
get_relocation(Call *call)
{
	Oid			relid = get_relation(call, NoLock);
	Relocation *found = NULL;
	ListCell   *cell;

	foreach(cell, current->relocations)
	{
		if (((Relocation *) lfirst(cell))->transfer.target == relid)
			found = lfirst(cell);
	}
	require_well_formed(found != NULL && current->now != NULL, "move");
	return found;
}

static void
drop_stock(void)
{
	if (current->stock > 0)
		FileClose(current->stock);
	current->stock = 0;
}

/* Answers last until the next questions have theirs. */
static void
keep_answers(SiteMove *move, StringInfoData answers)
{
	if (answers.len == 0)
		return;
	resetStringInfo(&move->answers);
	appendBinaryStringInfo(&move->answers, answers.data, answers.len);
}

/* Replies with whether there is more, and the findings. */
static void
sweep(Call *call, SiteMove *move, Relocation *relocation)
{
	const Transfer *transfer = &relocation->transfer;
	GlobalTable *sent = table_require(transfer->is_assembled ? transfer->source : transfer->target);
	Findings	findings = {.parcels = parcels_create(sent->desc, move->only_counts && !transfer->is_assembled)};
	SiteSet		direct = pq_getmsgint64(call->body);
	StringInfo	keys = makeStringInfo();
	ResourceOwner owner = CurrentResourceOwner;

	initStringInfo(&findings.questions);
	initStringInfo(&findings.departures);
	if (pq_getmsgbyte(call->body))
		findings.key_lists = key_lists_create(transfer->source);
	if (pq_getmsgbyte(call->body))
		findings.marks = sequence_marks_create(transfer->source);
	keep_answers(move, get_buffer(call->body));
	drop_stock();
	pq_sendbyte(call->reply, sweep_table(move, relocation, &findings));
	pq_sendint32(call->reply, findings.changed);
	put_buffer(call->reply, &findings.questions);
	put_buffer(call->reply, &findings.departures);
	put_key_lists(keys, findings.key_lists);
	put_buffer(call->reply, keys);
	put_sequence_marks(call->reply, findings.marks);
	CurrentResourceOwner = CurTransactionResourceOwner;
	move->stock = put_parcels(call->reply, findings.parcels, direct);
	CurrentResourceOwner = owner;
}

static void
store_items(Relocation *relocation, int source, StringInfo items)
{
	RowCodec   *codec = codec_create(table_require(relocation->transfer.target)->desc, false);
	ShadowWriter *writer = shadow_writer_begin(relocation->shadow, source);

	while (buffer_has_more(items))
	{
		ItemPointerData origin;

		CHECK_FOR_INTERRUPTS();
		if (get_item(items, &origin))
		{
			codec_get_row(codec, items, shadow_next_row(writer));
			shadow_insert(writer, &origin);
		}
		else if (relocation->transfer.is_assembled)
			(void) shadow_delete(writer, &origin);
		else
			shadow_delete_known(writer, &origin);
	}
	shadow_writer_end(writer);
}

/* Replies with whether it got the parcel. */
static void
store(Call *call, SiteMove *move, Relocation *relocation)
{
	int			source = get_number(call->body, 1, MAX_SITES);
	StringInfo	items = call->body;

	require_well_formed(relocation->shadow != NULL, "move");
	if (pq_getmsgbyte(call->body))
	{
		Stock	   *stock = get_stock(call->body);

		require_well_formed(stock->site == source && SITE_IN(source, other_sites()), "parcel");
		items = stock_pull_bytes(stock, local_site());
	}
	if (items != NULL)
		store_items(relocation, source, items);
	pq_sendbyte(call->reply, items != NULL);
}

/* Predicates, domains and indexes run the owner's functions. */
static void
as_owner(void (*function) (Call *, SiteMove *, Relocation *), Call *call)
{
	Relocation *relocation = get_relocation(call);
	SavedRole	role = role_assume(relation_owner(relocation->transfer.whole));
	int			nest_level = NewGUCNestLevel();

	function(call, current, relocation);
	AtEOXact_GUC(false, nest_level);
	role_restore(role);
}

static void
for_each_shadow(void (*function) (Shadow *))
{
	ListCell   *cell;

	foreach(cell, current->relocations)
	{
		if (((Relocation *) lfirst(cell))->shadow != NULL)
			function(((Relocation *) lfirst(cell))->shadow);
	}
}

/* A publication of all tables, or of a schema's, waits for no lock. */
static void
require_no_new_obstacle(Shadow *shadow)
{
	Relation	rel = table_open(shadow->original, NoLock);
	const char *obstacle = storage_obstacle(rel);

	if (obstacle != NULL)
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("table \"%s\" was published while its rows were moving", RelationGetRelationName(rel)),
				errdetail_internal("%s", obstacle),
				errhint("The transaction might succeed if retried."));
	table_close(rel, NoLock);
}

static void
end_move(void)
{
	drop_stock();
	for_each_shadow(require_no_new_obstacle);
	for_each_shadow(shadow_take_over);
	UnregisterSnapshotFromOwner(current->before, CurTransactionResourceOwner);
	UnregisterSnapshotFromOwner(current->now, CurTransactionResourceOwner);
	MemoryContextDelete(GetMemoryChunkContext(current));
}

static void
handle_online(Call *call)
{
	OnlineStep	step = (OnlineStep) get_number(call->body, 1, ONLINE_STEPS);

	require_well_formed(step <= ONLINE_BEGIN || current != NULL, "move");
	switch (step)
	{
		case ONLINE_MEASURE:
			measure_tables(call);
			break;
		case ONLINE_BEGIN:
			begin_move(call);
			break;
		case ONLINE_NEXT_PASS:
			begin_pass(call);
			break;
		case ONLINE_SWEEP:
			as_owner(sweep, call);
			break;
		case ONLINE_FIND_PARTS:
			as_owner(find_parts, call);
			break;
		case ONLINE_FIND_HOMES:
			as_owner(find_homes, call);
			break;
		case ONLINE_FOLLOW:
			as_owner(follow_parents, call);
			break;
		case ONLINE_CHECK_KEYS:
			as_owner(refuse_clashes, call);
			break;
		case ONLINE_STORE:
			as_owner(store, call);
			break;
		case ONLINE_INDEX:
			for_each_shadow(shadow_build_indexes);
			break;
		default:
			end_move();
	}
}

void
online_site_init(void)
{
	serve_register(REQUEST_ONLINE, handle_online);
}

/*
 * online_site.c
 *		The steps of an online move, at one site.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/session.h"
#include "commands/online_steps.h"
#include "commands/shadow_twins.h"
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
add_shadow(Relocation *relocation, Relation rel)
{
	ResourceOwner owner = CurrentResourceOwner;

	CurrentResourceOwner = CurTransactionResourceOwner;
	relocation->shadow = shadow_create(rel);
	if (relocation->unites_rows)
		relocation->shadow->twins =
			twins_create(relocation->shadow, &table_primary_key(table_require(RelationGetRelid(rel)))->key);
	CurrentResourceOwner = owner;
}

/* Returns the name of its table, if that gets a shadow and is published. */
static const char *
add_relocation(SiteMove *move, Call *call)
{
	Relocation *relocation = palloc0(sizeof(Relocation));
	Oid			whole = get_relation(call, ONLINE_LOCK);
	Relation	rel = table_open(get_relation(call, ONLINE_LOCK), NoLock);
	GlobalTable *table = table_require(whole);
	bool		has_shadow = pq_getmsgbyte(call->body);
	const char *published = has_shadow && table_is_published(rel) ? get_rel_name(whole) : NULL;

	require_well_formed(can_have_shadow(rel) && !table->is_partitioned &&
						(RelationGetRelid(rel) == whole || list_member_oid(table->layout.groups, RelationGetRelid(rel))),
						"move");
	relocation->transfer = plan_transfer(whole, RelationGetRelid(rel));
	LockRelationOid(relocation->transfer.source, ONLINE_LOCK);
	relocation->unites_rows = pq_getmsgbyte(call->body);
	require_well_formed(!relocation->unites_rows || table_primary_key(table) != NULL, "move");
	if (has_shadow)
		add_shadow(relocation, rel);
	move->relocations = lappend(move->relocations, relocation);
	table_close(rel, NoLock);
	return published;
}

/* Replies with one such name, or NULL. */
static void
begin_move(Call *call)
{
	MemoryContext context = AllocSetContextCreate(CurTransactionContext, "ddb online move", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	MemoryContextCallback *cleanup = palloc(sizeof(MemoryContextCallback));
	SiteMove   *move = palloc0(sizeof(SiteMove));
	const char *published = NULL;

	cleanup->func = forget_move;
	cleanup->arg = move;
	MemoryContextRegisterResetCallback(context, cleanup);
	move->pass_context = AllocSetContextCreate(context, "ddb pass", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&move->answers);
	move->only_counts = pq_getmsgbyte(call->body);
	while (buffer_has_more(call->body))
	{
		const char *name = add_relocation(move, call);

		published = published ? published : name;
	}
	MemoryContextSwitchTo(caller);
	put_string(call->reply, published);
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
	{
		Relocation *relocation = lfirst(cell);

		memset(&relocation->suspects, 0, sizeof(SuspectRows));
		if (relocation->shadow != NULL && relocation->unites_rows)
			twins_review_rivals(relocation->shadow->twins, false);
	}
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
		findings.key_lists = key_lists_create(relocation);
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

/* After the last pass.  A table may have been published only since the move began. */
static void
finish_shadows(void)
{
	ListCell   *cell;

	foreach(cell, current->relocations)
	{
		Relocation *relocation = lfirst(cell);

		if (relocation->shadow == NULL)
			continue;
		if (relocation->unites_rows)
			twins_review_rivals(relocation->shadow->twins, true);
		shadow_publish(relocation->shadow, relocation->transfer.source == relocation->transfer.target);
	}
}

static void
end_move(void)
{
	drop_stock();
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
		case ONLINE_FINISH:
			finish_shadows();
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

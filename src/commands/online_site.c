/*
 * online_site.c
 *		The steps of an online move, at one site.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_am.h"
#include "catalog/pg_publication.h"
#include "catalog/session.h"
#include "commands/online.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/snapmgr.h"

/* Its files and snapshots belong to the current subtransaction, and so does its memory. */
static SiteMove *current = NULL;

/* Such an index is tied to the table's row type. */
static bool
has_index_on_whole_row(Relation rel)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation	index = index_open(lfirst_oid(cell), AccessShareLock);

		pull_varattnos((Node *) RelationGetIndexExpressions(index), 1, &columns);
		pull_varattnos((Node *) RelationGetIndexPredicate(index), 1, &columns);
		index_close(index, AccessShareLock);
	}
	return bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, columns);
}

/* An exchange of files would go unseen by subscribers, and would need care if they skipped WAL. */
static bool
can_have_shadow(Relation rel, bool may_wait)
{
	PublicationDesc publication;

	if (!XLogIsNeeded() || CheckRelationLockedByMe(rel, AccessExclusiveLock, true))
		return false;
	if (rel->rd_rel->relkind != RELKIND_RELATION || !may_wait)
		return true;
	RelationBuildPublicationDesc(rel, &publication);
	return rel->rd_rel->relam == HEAP_TABLE_AM_OID && !publication.pubactions.pubinsert &&
		!publication.pubactions.pubdelete && !has_index_on_whole_row(rel);
}

/* A guess waits for no lock, as its caller has the turn; it takes such a table to be large. */
static void
measure_tables(Call *call)
{
	bool		waits = pq_getmsgbyte(call->body);
	bool		is_fit = true;
	int64		bytes = 0;

	while (buffer_has_more(call->body))
	{
		Oid			relid = get_relation(call, NoLock);
		Relation	rel;

		if (waits)
			LockRelationOid(relid, AccessShareLock);
		else if (!ConditionalLockRelationOid(relid, AccessShareLock))
		{
			bytes += (int64) INT_MAX * 1024;
			continue;
		}
		rel = try_table_open(relid, NoLock);
		if (rel != NULL)
		{
			is_fit &= can_have_shadow(rel, waits);
			bytes += DatumGetInt64(DirectFunctionCall1(pg_table_size, ObjectIdGetDatum(relid)));
			table_close(rel, NoLock);
		}
		UnlockRelationOid(relid, AccessShareLock);
	}
	pq_sendbyte(call->reply, is_fit);
	pq_sendint64(call->reply, bytes);
}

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
	Relation	rel = table_open(relocation->relid = get_relation(call, ONLINE_LOCK), NoLock);

	require_well_formed(table_is_global(relocation->relid) && rel->rd_rel->relam == HEAP_TABLE_AM_OID, "move");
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
	move->only_counts = pq_getmsgbyte(call->body);
	while (buffer_has_more(call->body))
		add_relocation(move, call);
	MemoryContextSwitchTo(caller);
	current = move;
}

/* While the older snapshot is held, its rows keep their addresses. */
static void
begin_pass(void)
{
	ListCell   *cell;

	CommandCounterIncrement();
	UnregisterSnapshotFromOwner(current->before, CurTransactionResourceOwner);
	current->before = current->now;
	current->now = RegisterSnapshotOnOwner(GetLatestSnapshot(), CurTransactionResourceOwner);
	foreach(cell, current->relocations)
		((Relocation *) lfirst(cell))->parents_moved = false;
}

static Relocation *
get_relocation(Call *call)
{
	Oid			relid = get_relation(call, NoLock);
	Relocation *found = NULL;
	ListCell   *cell;

	foreach(cell, current->relocations)
	{
		if (((Relocation *) lfirst(cell))->relid == relid)
			found = lfirst(cell);
	}
	require_well_formed(found != NULL && current->now != NULL, "move");
	return found;
}

static void
sweep(Call *call, Relocation *relocation)
{
	sweep_table(current, relocation, pq_getmsgint(call->body, sizeof(int32)), call->reply);
}

static void
store(Call *call, Relocation *relocation)
{
	RowCodec   *codec = codec_create(table_require(relocation->relid)->desc, false);
	ShadowWriter *writer;

	require_well_formed(relocation->shadow != NULL, "move");
	writer = shadow_writer_begin(relocation->shadow, get_number(call->body, 1, MAX_SITES));
	while (buffer_has_more(call->body))
	{
		SweptKind	kind = (SweptKind) get_number(call->body, 1, SWEPT_COUNTED);
		ItemPointerData tid;

		CHECK_FOR_INTERRUPTS();
		get_tid(call->body, &tid);
		(void) pq_getmsgint(call->body, sizeof(int32));
		if (kind == SWEPT_GONE)
			shadow_delete(writer, &tid);
		else
		{
			codec_get_row(codec, call->body, shadow_next_row(writer));
			shadow_insert(writer, &tid);
		}
	}
	shadow_writer_end(writer);
}

/* Predicates, domains and indexes run the owner's functions. */
static void
as_owner(void (*function) (Call *, Relocation *), Call *call)
{
	Relocation *relocation = get_relocation(call);
	SavedRole	role = role_assume(relation_owner(relocation->relid));
	int			nest_level = NewGUCNestLevel();

	function(call, relocation);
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

static void
end_move(void)
{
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
			begin_pass();
			break;
		case ONLINE_SWEEP:
			as_owner(sweep, call);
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

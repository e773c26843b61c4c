/*
 * apply.c
 *		Storing finished rows at a site.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/index.h"
#include "commands/trigger.h"
#include "compat.h"
#include "executor/apply.h"
#include "executor/capture.h"
#include "executor/displace.h"
#include "executor/nodeModifyTable.h"
#include "executor/replica_rows.h"
#include "executor/row_lock.h"
#include "executor/versions.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/serve.h"
#include "utils/snapmgr.h"

/* Set in a change's first byte if the old row is known by its values. */
#define AT_REPLICA 0x80

#define ROWS_PER_INSERT 128

struct Applier
{
	Relation	rel;
	CommandId	command_id;
	EState	   *estate;
	ResultRelInfo *info;
	RowCodec   *codec;
	UniqueKey  *identity;

	/* These may be NULL. */
	Displacer  *displacer;
	Capture    *capture;
	VersionStore *versions;

	/* For the last two. */
	TupleTableSlot *old_row;
	HomeFinder	finder;
	Bitmapset  *merged_homes;

	/* Inserts are gathered, to fill a page at a time. */
	int			ngathered;
	int			nslots;
	TupleTableSlot *slots[ROWS_PER_INSERT];
};

/* A change to an existing row. */
typedef struct Change
{
	ApplyAction action;
	WantedRow	old;
	int			new_row;		/* where it starts in the request */
} Change;

bool		is_placing_rows = false;

void
change_encoder_init(ChangeEncoder *encoder, Relation rel, const UniqueKey *identity,
					CommandId command_id)
{
	memset(encoder, 0, sizeof(ChangeEncoder));
	encoder->rel = rel;
	encoder->identity = identity;
	encoder->command_id = command_id;
	encoder->context = CurrentMemoryContext;
}

Request *
apply_request(ChangeEncoder *encoder, int site)
{
	Request    *request = request_new(site, REQUEST_APPLY, INVOLVE_WRITE);

	request->command_id = encoder->command_id;
	put_relation(request, RelationGetRelid(encoder->rel));
	pq_sendbyte(&request->body, is_placing_rows);
	pq_sendbyte(&request->body, encoder->identity != NULL);
	if (encoder->identity != NULL)
		put_relation(request, encoder->identity->key.index);
	return request;
}

static RowCodec *
codec_for(ChangeEncoder *encoder, RowCodec **codecs, TupleDesc desc, const Request *request)
{
	if (codecs[request->is_local] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(encoder->context);

		codecs[request->is_local] = codec_create(desc, request->is_local);
		MemoryContextSwitchTo(caller);
	}
	return codecs[request->is_local];
}

static void
put_row(ChangeEncoder *encoder, Request *request, TupleTableSlot *row)
{
	codec_put_row(codec_for(encoder, encoder->row_codecs, RelationGetDescr(encoder->rel), request),
				  &request->body, row);
}

static void
put_identity(ChangeEncoder *encoder, Request *request, TupleTableSlot *row)
{
	const KeyColumns *key = &encoder->identity->key;
	KeyReader	reader;

	key_reader_init(&reader, key);
	(void) key_read(&reader, row);
	codec_put(codec_for(encoder, encoder->identity_codecs, key->desc, request), &request->body,
			  reader.values, reader.isnull);
}

void
put_change(ChangeEncoder *encoder, Request *request, ApplyAction action,
		   const ItemPointerData *tid, TupleTableSlot *old, TupleTableSlot *new)
{
	StringInfo	body = &request->body;
	int			start;
	uint32		length;

	appendStringInfoCharMacro(body, action | (old != NULL && tid == NULL ? AT_REPLICA : 0));
	if (old != NULL && tid != NULL)
		put_tid(body, tid);
	else if (old != NULL)
		(encoder->identity ? put_identity : put_row) (encoder, request, old);
	if (new == NULL)
		return;

	/* The length lets the site find the old rows before it reads the new. */
	start = body->len;
	pq_sendint32(body, 0);
	put_row(encoder, request, new);
	length = pg_hton32(body->len - start - sizeof(length));
	memcpy(body->data + start, &length, sizeof(length));
}

TupleTableSlot *
applier_read_row(Applier *applier, StringInfo in)
{
	MemoryContext caller = MemoryContextSwitchTo(applier->estate->es_query_cxt);
	TupleTableSlot *row;

	if (applier->ngathered == applier->nslots)
		applier->slots[applier->nslots++] = table_slot_create(applier->rel,
															  &applier->estate->es_tupleTable);
	row = applier->slots[applier->ngathered];
	if (applier->ngathered == 0)
		ResetPerTupleExprContext(applier->estate);

	MemoryContextSwitchTo(GetPerTupleMemoryContext(applier->estate));
	codec_get_row(applier->codec, in, row);
	MemoryContextSwitchTo(caller);
	return row;
}

void
applier_complete_row(Applier *applier)
{
	TupleConstr *constraints = RelationGetDescr(applier->rel)->constr;
	TupleTableSlot *row = applier->slots[applier->ngathered];

	if (constraints != NULL && constraints->has_generated_stored)
		ExecComputeStoredGenerated(applier->info, applier->estate, row, CMD_INSERT);
	if (constraints != NULL)
		ExecConstraints(applier->info, row, applier->estate);
}

void
applier_check_row(Applier *applier)
{
	EState	   *estate = applier->estate;
	TupleTableSlot *row = applier->slots[applier->ngathered];
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];

	applier_complete_row(applier);
	GetPerTupleExprContext(estate)->ecxt_scantuple = row;
	for (int i = 0; i < applier->info->ri_NumIndices; i++)
	{
		IndexInfo  *index = applier->info->ri_IndexRelationInfo[i];

		if (index->ii_PredicateState == NULL)
			index->ii_PredicateState = ExecPrepareQual(index->ii_Predicate, estate);
		if (ExecQual(index->ii_PredicateState, GetPerTupleExprContext(estate)))
			FormIndexDatum(index, row, estate, values, isnull);
	}
}

static void
store_rows(ResultRelInfo *info, EState *estate, TupleTableSlot **rows, int count, CommandId command_id)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));

	if (count == 1)
		table_tuple_insert(info->ri_RelationDesc, rows[0], command_id, 0, NULL);
	else
		table_multi_insert(info->ri_RelationDesc, rows, count, command_id, 0, NULL);
	MemoryContextSwitchTo(caller);
}

void
insert_rows(ResultRelInfo *info, EState *estate, TupleTableSlot **rows, int count, CommandId command_id,
			bool fires_triggers)
{
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);

	store_rows(info, estate, rows, count, command_id);
	for (int i = 0; i < count; i++)
	{
		List	   *rechecks = info->ri_NumIndices > 0 ? insert_index_entries(info, rows[i], estate, NIL, NULL) :
			NIL;

		if (fires_triggers)
			ExecARInsertTriggers(estate, info, rows[i], rechecks, NULL);
		list_free(rechecks);
	}
	MemoryContextSwitchTo(caller);
}

/* "updates" is NULL for a new row. */
static void
index_row(Applier *applier, TupleTableSlot *row, const IndexUpdates *updates)
{
	MemoryContext caller = MemoryContextSwitchTo(applier->estate->es_query_cxt);
	List	   *lenient = applier->displacer ? applier->displacer->indexes : NIL;
	bool		may_conflict = false;

	if (applier->info->ri_NumIndices > 0)
		list_free(updates ?
				  update_index_entries(applier->info, row, applier->estate, lenient, &may_conflict, *updates) :
				  insert_index_entries(applier->info, row, applier->estate, lenient, &may_conflict));
	if (may_conflict)
		displace_rivals(applier->displacer, row);
	MemoryContextSwitchTo(caller);
}

/* "tid" is NULL for an insert, and "new" for a delete. */
static void
note_change(Applier *applier, ItemPointer tid, TupleTableSlot *new)
{
	TupleTableSlot *old = tid ? applier->old_row : NULL;
	MemoryContext caller;

	if (applier->capture == NULL)
		return;
	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(applier->estate));
	if (old != NULL && !table_tuple_fetch_row_version(applier->rel, tid, SnapshotAny, old))
		elog(ERROR, "could not fetch a row that has just been changed");
	capture_change(applier->capture, old, new);
	if (applier->versions != NULL && row_is_in(&applier->finder, new ? new : old, applier->merged_homes))
		versions_note_change(applier->versions, old, new);
	MemoryContextSwitchTo(caller);
}

static void
insert_gathered(Applier *applier)
{
	if (applier->ngathered > 0)
		store_rows(applier->info, applier->estate, applier->slots, applier->ngathered,
				   applier->command_id);
	for (int i = 0; i < applier->ngathered; i++)
	{
		index_row(applier, applier->slots[i], NULL);
		note_change(applier, NULL, applier->slots[i]);
	}
	applier->ngathered = 0;
}

void
applier_insert(Applier *applier)
{
	if (++applier->ngathered == ROWS_PER_INSERT)
		insert_gathered(applier);
}

static inline void
require_written(Relation rel, TM_Result result, const TM_FailureData *failure)
{
	if (result == TM_Ok)
		return;
	if (result == TM_SelfModified)
		refuse_if_moved_with_parent(rel, failure->ctid);
	raise_write_conflict(result);
}

void
require_publishable(Relation rel, CmdType operation)
{
	if (RelationIsLogicallyLogged(rel))
		CheckCmdReplicaIdentity(rel, operation);
}

void
applier_update(Applier *applier, ItemPointer tid)
{
	TupleTableSlot *row = applier->slots[applier->ngathered];
	TM_FailureData failure;
	LockTupleMode mode;
	IndexUpdates updates;
	TM_Result	result;

	require_publishable(applier->rel, CMD_UPDATE);
	result = table_tuple_update(applier->rel, tid, row, applier->command_id, SnapshotSelf,
								InvalidSnapshot, true, &failure, &mode, &updates);
	require_written(applier->rel, result, &failure);
	if (needs_index_update(updates))
		index_row(applier, row, &updates);
	note_change(applier, tid, row);
}

void
delete_row(Relation rel, ItemPointer tid, CommandId command_id, bool is_move)
{
	TM_FailureData failure;
	TM_Result	result = table_tuple_delete(rel, tid, command_id, SnapshotSelf, InvalidSnapshot, true,
											&failure, is_move);

	require_written(rel, result, &failure);
}

void
applier_delete(Applier *applier, ItemPointer tid, bool is_move)
{
	require_publishable(applier->rel, CMD_DELETE);
	delete_row(applier->rel, tid, applier->command_id, is_move);
	note_change(applier, tid, NULL);
	if (applier->ngathered == 0)
		ResetPerTupleExprContext(applier->estate);
}

static Applier *
make_applier(Relation rel, CommandId command_id, bool is_local)
{
	EState	   *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Applier    *applier = palloc(sizeof(Applier));

	memset(applier, 0, offsetof(Applier, slots));
	applier->rel = rel;
	applier->command_id = command_id;
	applier->estate = estate;
	applier->codec = codec_create(RelationGetDescr(rel), is_local);
	applier->info = makeNode(ResultRelInfo);
	InitResultRelInfo(applier->info, rel, 0, NULL, 0);
	ExecOpenIndices(applier->info, false);
	(void) GetCurrentCommandId(true);
	MemoryContextSwitchTo(caller);
	return applier;
}

Applier *
applier_begin(Relation rel, const Bitmapset *filled)
{
	Applier    *applier = make_applier(rel, InvalidCommandId, false);

	applier->displacer = displacer_begin(table_require(RelationGetRelid(rel)), rel, filled);
	applier_flush(applier);
	return applier;
}

void
applier_flush(Applier *applier)
{
	insert_gathered(applier);
	CommandCounterIncrement();
	applier->command_id = GetCurrentCommandId(true);
}

void
applier_end(Applier *applier)
{
	insert_gathered(applier);
	capture_flush(applier->capture);
	version_store_end(applier->versions);
	ExecCloseIndices(applier->info);
	ExecResetTupleTable(applier->estate->es_tupleTable, false);
	FreeExecutorState(applier->estate);
}

/* A transaction's own changes must be followed by the copies that it does not reach. */
static void
watch_changes(Applier *applier, GlobalTable *table)
{
	capture_note_write(table);
	if (!(table->modes & MODES_NOT_SYNC))
		return;
	applier->displacer = displacer_begin(table, applier->rel, NULL);
	applier->capture = table->is_logged ? capture_begin(table, CHANGED_KEYS) : NULL;
	if (applier->capture == NULL)
		return;
	applier->old_row = table_slot_create(applier->rel, &applier->estate->es_tupleTable);
	applier->merged_homes = homes_with_modes(table, MODE_BIT(REPLICATE_MERGE), ANY_SITE,
											 SITE_BIT(local_site()));
	applier->versions = applier->merged_homes ? version_store_begin(table, NULL) : NULL;
	home_finder_init(&applier->finder, table, SnapshotSelf);
}

static void
read_new_row(Applier *applier, StringInfo body, const Change *change)
{
	body->cursor = change->new_row;
	(void) applier_read_row(applier, body);
}

/* Inserts come last, as a row that moves here may take the key that another gives up. */
static void
apply_changes(Applier *applier, StringInfo body, List *changes)
{
	ListCell   *cell;

	foreach(cell, changes)
	{
		Change	   *change = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (change->action == APPLY_UPDATE)
		{
			read_new_row(applier, body, change);
			applier_update(applier, &change->old.tid);
		}
		else if (change->action != APPLY_INSERT)
			applier_delete(applier, &change->old.tid, change->action == APPLY_MOVE_AWAY);
	}
	foreach(cell, changes)
	{
		CHECK_FOR_INTERRUPTS();
		if (((Change *) lfirst(cell))->action != APPLY_INSERT)
			continue;
		read_new_row(applier, body, lfirst(cell));
		applier_insert(applier);
	}
}

static void
read_wanted_row(Applier *applier, Call *call, RowCodec **codec, WantedRow *wanted)
{
	TupleDesc	desc = applier->identity ? applier->identity->key.desc : RelationGetDescr(applier->rel);

	if (*codec == NULL)
		*codec = codec_create(desc, call->is_local);
	wanted->values = palloc(desc->natts * sizeof(Datum));
	wanted->isnull = palloc(desc->natts * sizeof(bool));
	codec_get(*codec, call->body, wanted->values, wanted->isnull);
}

/* Returns them with the address of every old row. */
static List *
read_changes(Applier *applier, Call *call)
{
	StringInfo	body = call->body;
	RowCodec   *wanted_codec = NULL;
	TupleTableSlot *scratch = table_slot_create(applier->rel, &applier->estate->es_tupleTable);
	List	   *changes = NIL;
	List	   *wanted = NIL;

	while (buffer_has_more(body))
	{
		Change	   *change = palloc(sizeof(Change));
		int			code = pq_getmsgbyte(body);

		change->action = (ApplyAction) (code & APPLY_MOVE_AWAY);
		if (code & AT_REPLICA)
		{
			read_wanted_row(applier, call, &wanted_codec, &change->old);
			wanted = lappend(wanted, &change->old);
		}
		else if (change->action != APPLY_INSERT)
			get_stored_tid(call, applier->rel, scratch, &change->old.tid);

		if (change->action == APPLY_INSERT || change->action == APPLY_UPDATE)
		{
			int			length = (int) pq_getmsgint(body, sizeof(int32));

			change->new_row = body->cursor;
			(void) pq_getmsgbytes(body, length);
		}
		changes = lappend(changes, change);
	}
	if (wanted != NIL)
		find_replica_rows(applier->rel, applier->identity, wanted, applier->command_id);
	return changes;
}

static void
handle_apply(Call *call)
{
	Relation	rel = table_open(get_relation(call, RowExclusiveLock), NoLock);
	GlobalTable *table = rel->rd_rel->relkind == RELKIND_MATVIEW ? NULL : table_require(RelationGetRelid(rel));
	Applier    *applier = make_applier(rel, call->command_id, call->is_local);
	MemoryContext caller = MemoryContextSwitchTo(applier->estate->es_query_cxt);

	if (!pq_getmsgbyte(call->body) && table != NULL)
		watch_changes(applier, table);
	if (pq_getmsgbyte(call->body))
		applier->identity = table_unique_key(table_require(RelationGetRelid(rel)), get_relation(call, NoLock));
	apply_changes(applier, call->body, read_changes(applier, call));
	MemoryContextSwitchTo(caller);
	applier_end(applier);
	table_close(rel, NoLock);
}

void
apply_init(void)
{
	serve_register(REQUEST_APPLY, handle_apply);
}

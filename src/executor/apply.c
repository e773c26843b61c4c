/*
 * apply.c
 *		Storing finished rows at a site.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "compat.h"
#include "executor/apply.h"
#include "executor/replica_rows.h"
#include "executor/row_lock.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/serve.h"
#include "utils/snapmgr.h"

/* Set in a change's first byte if the old row is known by its values. */
#define AT_REPLICA 0x80

#define ROWS_PER_INSERT 128

typedef struct Applier
{
	Relation	rel;
	CommandId	command_id;
	EState	   *estate;
	ResultRelInfo *info;
	RowCodec   *codec;
	UniqueKey  *identity;

	/* Inserts are gathered, to fill a page at a time. */
	int			ngathered;
	int			nslots;
	TupleTableSlot *slots[ROWS_PER_INSERT];
} Applier;

/* A change to an existing row. */
typedef struct Change
{
	ApplyAction action;
	WantedRow	old;
	int			new_row;		/* where it starts in the request */
} Change;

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

static TupleTableSlot *
read_new_row(Applier *applier, StringInfo body, int position)
{
	MemoryContext caller;
	TupleTableSlot *row;

	if (applier->ngathered == applier->nslots)
		applier->slots[applier->nslots++] = table_slot_create(applier->rel,
															  &applier->estate->es_tupleTable);
	row = applier->slots[applier->ngathered];

	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(applier->estate));
	body->cursor = position;
	codec_get_row(applier->codec, body, row);
	MemoryContextSwitchTo(caller);
	return row;
}

void
insert_rows(ResultRelInfo *info, EState *estate, TupleTableSlot **rows, int count, CommandId command_id,
			bool fires_triggers)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));

	if (count == 1)
		table_tuple_insert(info->ri_RelationDesc, rows[0], command_id, 0, NULL);
	else
		table_multi_insert(info->ri_RelationDesc, rows, count, command_id, 0, NULL);

	MemoryContextSwitchTo(estate->es_query_cxt);
	for (int i = 0; i < count; i++)
	{
		List	   *rechecks = info->ri_NumIndices > 0 ? insert_index_entries(info, rows[i], estate) :
			NIL;

		if (fires_triggers)
			ExecARInsertTriggers(estate, info, rows[i], rechecks, NULL);
		list_free(rechecks);
	}
	MemoryContextSwitchTo(caller);
}

static void
insert_gathered(Applier *applier)
{
	if (applier->ngathered == 0)
		return;
	insert_rows(applier->info, applier->estate, applier->slots, applier->ngathered,
				applier->command_id, false);
	applier->ngathered = 0;
	ResetPerTupleExprContext(applier->estate);
}

static void
update_row(Applier *applier, ItemPointer tid, TupleTableSlot *row)
{
	TM_FailureData failure;
	LockTupleMode mode;
	IndexUpdates updates;
	TM_Result	result = table_tuple_update(applier->rel, tid, row, applier->command_id, SnapshotSelf,
											InvalidSnapshot, true, &failure, &mode, &updates);

	if (result != TM_Ok)
		raise_write_conflict(result);
	if (applier->info->ri_NumIndices > 0 && needs_index_update(updates))
		list_free(update_index_entries(applier->info, row, applier->estate, updates));
	ResetPerTupleExprContext(applier->estate);
}

void
delete_row(Relation rel, ItemPointer tid, CommandId command_id, bool is_move)
{
	TM_FailureData failure;
	TM_Result	result = table_tuple_delete(rel, tid, command_id, SnapshotSelf, InvalidSnapshot, true,
											&failure, is_move);

	if (result != TM_Ok)
		raise_write_conflict(result);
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
			update_row(applier, &change->old.tid, read_new_row(applier, body, change->new_row));
		else if (change->action != APPLY_INSERT)
			delete_row(applier->rel, &change->old.tid, applier->command_id,
					   change->action == APPLY_MOVE_AWAY);
	}
	foreach(cell, changes)
	{
		CHECK_FOR_INTERRUPTS();
		if (((Change *) lfirst(cell))->action != APPLY_INSERT)
			continue;
		(void) read_new_row(applier, body, ((Change *) lfirst(cell))->new_row);
		if (++applier->ngathered == ROWS_PER_INSERT)
			insert_gathered(applier);
	}
	insert_gathered(applier);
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
			get_tid(body, &change->old.tid);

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
	Applier		applier;
	MemoryContext caller;

	applier.rel = table_open(get_relation(call, RowExclusiveLock), NoLock);
	applier.command_id = call->command_id;
	applier.identity = !pq_getmsgbyte(call->body) ? NULL :
		table_unique_key(table_require(RelationGetRelid(applier.rel)), get_relation(call, NoLock));
	applier.ngathered = applier.nslots = 0;
	applier.estate = CreateExecutorState();

	caller = MemoryContextSwitchTo(applier.estate->es_query_cxt);
	applier.codec = codec_create(RelationGetDescr(applier.rel), call->is_local);
	applier.info = makeNode(ResultRelInfo);
	InitResultRelInfo(applier.info, applier.rel, 0, NULL, 0);
	ExecOpenIndices(applier.info, false);

	(void) GetCurrentCommandId(true);
	apply_changes(&applier, call->body, read_changes(&applier, call));
	MemoryContextSwitchTo(caller);

	ExecCloseIndices(applier.info);
	ExecResetTupleTable(applier.estate->es_tupleTable, false);
	FreeExecutorState(applier.estate);
	table_close(applier.rel, NoLock);
}

void
apply_init(void)
{
	serve_register(REQUEST_APPLY, handle_apply);
}

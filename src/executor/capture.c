/*
 * capture.c
 *		Logging the keys of changed rows, for the copies that are not written at once.
 *
 * PostgreSQL's executor is given one more AFTER trigger, in memory only.  Its WHEN
 * condition takes the keys and is never true, so nothing is queued, and unlike for
 * a BEFORE trigger no row is locked first.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/halves.h"
#include "catalog/pg_trigger.h"
#include "catalog/placement.h"
#include "catalog/store.h"
#include "commands/trigger.h"
#include "executor/capture.h"
#include "executor/key_batch.h"
#include "miscadmin.h"
#include "transaction/launcher.h"
#include "transaction/serve.h"
#include "transaction/stamping.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* A row of the log then needs no TOAST. */
#define KEY_BYTES_PER_ROW 1800

/* For the current transaction. */
static bool wakes_feeds = false;
static SiteSet asked_sites = 0;

/* Of a table that is logged, capture_row tells for sure. */
void
capture_note_write(const GlobalTable *table)
{
	has_async_writes |= !table->is_logged && !bms_is_empty(table->local_homes) && is_kept_in_step(table);
}

void
capture_note_request(const GlobalTable *table)
{
	asked_sites |= primaries_of(table, bms_intersect(table->lagging_homes, table->readable_homes)) & followed_sites();
}

void
wake_feeds_at_end(void)
{
	wakes_feeds = true;
}

void
log_change(Oid relid, ChangeKind kind, const char *data, int length)
{
	text	   *bytes = cstring_to_text_with_len(data, length);
	uint64		xid = U64FromFullTransactionId(GetTopFullTransactionId());
	Datum		values[] = {UInt64GetDatum(xid), ObjectIdGetDatum(relid), CharGetDatum(kind),
	TimestampTzGetDatum(GetCurrentTimestamp()), PointerGetDatum(bytes)};
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb log",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	catalog_insert(CATALOG_CHANGE, values, NULL);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	pfree(bytes);
	own_logged_xid = xid;
	wakes_feeds = true;
}

Capture *
capture_begin(GlobalTable *table, ChangeKind kind)
{
	Capture    *capture = palloc(sizeof(Capture));
	UniqueKey  *primary_key = table_primary_key(table);

	/* Only within a schema change, which will fail unless it adds another. */
	if (primary_key == NULL)
		return NULL;
	capture->relid = table->relid;
	capture->kind = kind;
	capture->is_async_write = kind == CHANGED_KEYS && is_kept_in_step(table);
	key_reader_init(&capture->reader, &primary_key->key);
	capture->codec = codec_create(primary_key->key.desc, false);
	initStringInfo(&capture->keys);
	return capture;
}

void
capture_flush(Capture *capture)
{
	if (capture == NULL || capture->keys.len == 0)
		return;
	log_change(capture->relid, capture->kind, capture->keys.data, capture->keys.len);
	resetStringInfo(&capture->keys);
}

/* A row with a null in its key is about to be refused. */
void
capture_row(Capture *capture, TupleTableSlot *row)
{
	if (capture == NULL || key_read(&capture->reader, row) > 0)
		return;
	has_async_writes |= capture->is_async_write;
	codec_put(capture->codec, &capture->keys, capture->reader.values, capture->reader.isnull);
	if (capture->keys.len >= KEY_BYTES_PER_ROW)
		capture_flush(capture);
}

void
capture_change(Capture *capture, TupleTableSlot *old, TupleTableSlot *new)
{
	if (capture == NULL)
		return;
	if (old != NULL)
		capture_row(capture, old);
	if (new != NULL && (old == NULL || columns_differ(capture->reader.key->columns, old, new)))
		capture_row(capture, new);
}

static Datum
capture_condition(ExprState *state, ExprContext *context, bool *isnull)
{
	capture_change(state->evalfunc_private, context->ecxt_innertuple, context->ecxt_outertuple);
	*isnull = false;
	return BoolGetDatum(false);
}

static void *
with_one_more(const void *array, int count, Size size)
{
	void	   *longer = palloc0((count + 1) * size);

	return count > 0 ? memcpy(longer, array, count * size) : longer;
}

static void
add_trigger(ResultRelInfo *info, Capture *capture, int instrument_options)
{
	TriggerDesc *triggers = info->ri_TrigDesc ? info->ri_TrigDesc : palloc0(sizeof(TriggerDesc));
	ExprState  *condition = makeNode(ExprState);
	int			last = triggers->numtriggers++;

	triggers->triggers = with_one_more(triggers->triggers, last, sizeof(Trigger));
	triggers->triggers[last] = (Trigger)
	{
		.tgname = "ddb replication",.tgqual = "",
			.tgenabled = TRIGGER_FIRES_ALWAYS,.tgisinternal = true,
			.tgtype = TRIGGER_TYPE_AFTER | TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT |
			TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE
	};
	triggers->trig_insert_after_row = triggers->trig_update_after_row = true;
	triggers->trig_delete_after_row = true;
	condition->flags = EEO_FLAG_IS_QUAL;
	condition->evalfunc = capture_condition;
	condition->evalfunc_private = capture;

	info->ri_TrigDesc = triggers;
	info->ri_TrigWhenExprs = with_one_more(info->ri_TrigWhenExprs, last, sizeof(ExprState *));
	info->ri_TrigWhenExprs[last] = condition;
	if (instrument_options != 0)
		info->ri_TrigInstrument = InstrAlloc(last + 1, instrument_options, false);
}

void
capture_statement(EState *estate)
{
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	ListCell   *cell;

	foreach(cell, estate->es_opened_result_relations)
	{
		ResultRelInfo *info = lfirst(cell);
		GlobalTable *table = table_get(RelationGetRelid(info->ri_RelationDesc));

		if (table != NULL)
			capture_note_write(table);
		if (table != NULL && table->is_logged && !table->is_partitioned)
			add_trigger(info, capture_begin(table, CHANGED_KEYS), estate->es_instrument);
	}
	MemoryContextSwitchTo(caller);
}

void
capture_finish_statement(EState *estate)
{
	ListCell   *cell;

	foreach(cell, estate->es_opened_result_relations)
	{
		ResultRelInfo *info = lfirst(cell);
		int			last = info->ri_TrigDesc ? info->ri_TrigDesc->numtriggers - 1 : -1;
		ExprState  *condition = last >= 0 ? info->ri_TrigWhenExprs[last] : NULL;

		if (condition != NULL && condition->evalfunc == capture_condition)
			capture_flush(condition->evalfunc_private);
	}
}

/* This half shows here at once, and at replicas when it is sent; see halves.h. */
static void
note_other_writers(SiteSet sites)
{
	if (!has_async_writes || sites == SITE_BIT(local_site()))
		return;
	if (own_logged_xid != 0)
		log_change(catalog_relid(CATALOG_CHANGE), OTHER_WRITERS, (char *) &sites, sizeof(sites));
	halves_note(local_site(), sites & followed_sites(), STAMP_UNKNOWN);
	wakes_feeds |= (sites & followed_sites()) != 0;
}

/* Even a rollback is news, to a session that waits for its replica to pass the transaction. */
static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		halves_note_request(asked_sites);
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
		return;
	if (wakes_feeds && event != XACT_EVENT_PREPARE)
		(void) launcher_request(MyDatabaseId, JOB_FEED, GetCurrentTransactionStartTimestamp());
	wakes_feeds = has_async_writes = false;
	asked_sites = 0;
	own_logged_xid = 0;
}

void
capture_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	shared_commit_hook = note_other_writers;
}

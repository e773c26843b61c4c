/*
 * source_rows.c
 *		Reading the rows that a write is to change, and locking them in batches.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "executor/modification.h"
#include "miscadmin.h"

TupleTableSlot *
next_source_row(Modification *modification)
{
	PlanState  *node = &modification->node->ps;
	TupleTableSlot *row;

	CHECK_FOR_INTERRUPTS();
	if (modification->source_is_done)
		return NULL;
	row = ExecProcNode(outerPlanState(node));
	modification->source_is_done = TupIsNull(row);
	return modification->source_is_done ? NULL : row;
}

static Datum
junk_value(TupleTableSlot *row, AttrNumber column)
{
	bool		isnull;
	Datum		value = ExecGetJunkAttribute(row, column, &isnull);

	if (isnull)
		elog(ERROR, "row identity is null");
	return value;
}

static int
home_of(const Modification *modification, TupleTableSlot *row)
{
	uint32		home = DatumGetUInt32(junk_value(row, modification->home_column));

	if (home >= (uint32) modification->writer->table->nhomes)
		elog(ERROR, "row has no valid home");
	return (int) home;
}

static Oid
leaf_of(const Modification *modification, TupleTableSlot *row)
{
	return modification->leaf_column == InvalidAttrNumber ? modification->writer->table->relid :
		DatumGetObjectId(junk_value(row, modification->leaf_column));
}

static ItemPointerData
address_of(const Modification *modification, TupleTableSlot *row)
{
	return *(ItemPointer) DatumGetPointer(junk_value(row, modification->info->ri_RowIdAttNo));
}

bool
has_old_row(const Modification *modification, TupleTableSlot *source)
{
	return !slot_attisnull(source, modification->info->ri_RowIdAttNo);
}

void
read_old_row(Modification *modification, TupleTableSlot *source, RowChange *change)
{
	EState	   *estate = modification->node->ps.state;
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	HeapTuple	tuple = &modification->old_tuple;

	tuple->t_data = DatumGetHeapTupleHeader(junk_value(source, modification->old_row_column));
	tuple->t_len = HeapTupleHeaderGetDatumLength(tuple->t_data);
	tuple->t_self = change->tid = address_of(modification, source);
	tuple->t_tableOid = leaf_of(modification, source);
	change->old = ExecStoreHeapTuple(tuple, modification->old_row, false);
	change->old_home = home_of(modification, source);
	MemoryContextSwitchTo(caller);
}

int
batch_limit(const Modification *modification)
{
	/* An upsert's batch fires all its INSERT triggers before any for UPDATE. */
	if (modification->writer->is_upsert &&
		triggers_use(modification->triggers[CMD_INSERT], USES_WRITES) &&
		has_before_row_triggers(modification->triggers[CMD_UPDATE]))
		return 1;
	if (modification->writer->is_upsert && writer_is_watched(modification->writer))
		return 1;
	for (int i = 0; i < lengthof(modification->triggers); i++)
	{
		if (triggers_use(modification->triggers[i], USES_TABLE))
			return 1;
	}
	return modification->plan->is_watched ? 1 : LOCK_BATCH_ROWS;
}

static void
gather_batch(Modification *modification, ActionChooser choose)
{
	int			limit = batch_limit(modification);
	Size		bytes = 0;
	TupleTableSlot *source;

	ExecClearTuple(modification->batch_slot);
	MemoryContextReset(modification->batch_context);
	modification->batch = NIL;
	modification->batch_next = 0;
	modification->has_skipped_row = false;
	while (list_length(modification->batch) < limit && bytes < LOCK_BATCH_BYTES &&
		   (source = next_source_row(modification)) != NULL)
	{
		void	   *action = choose ? choose(modification, source) : NULL;
		MemoryContext caller;
		SourceRow  *row;

		if (choose != NULL && action == NULL)
			continue;
		caller = MemoryContextSwitchTo(modification->batch_context);
		row = palloc0(sizeof(SourceRow));
		row->row = ExecCopySlotMinimalTuple(source);
		row->action = action;
		modification->batch = lappend(modification->batch, row);
		MemoryContextSwitchTo(caller);
		bytes += row->row->t_len;
	}
}

/* A merged part of a split row changes without the part whose address the row has. */
static void
notice_merged_change(Modification *modification, const SourceRow *row)
{
	TupleDesc	desc = modification->writer->table->desc;
	RowChange	scanned;
	TupleTableSlot *locked;

	if (row->lock == NULL || row->lock->outcome != ROW_LOCKED || row->lock->row == NULL)
		return;
	read_old_row(modification, ExecStoreMinimalTuple(row->row, modification->batch_slot, false), &scanned);
	locked = ExecStoreHeapTuple(row->lock->row, MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple), false);
	if (columns_differ(merged_columns(modification->writer->table), scanned.old, locked))
	{
		if (IsolationUsesXactSnapshot())
			raise_write_conflict(TM_Updated);
		row->lock->outcome = NEWER_VERSION_LOCKED;
	}
	ExecDropSingleTupleTableSlot(locked);
}

static void
lock_sources(Modification *modification, List *rows)
{
	ModifyTableState *node = modification->node;
	LockRules	rules = {.wait_policy = LockWaitBlock,.will_write = true,
		.mode = node->operation == CMD_DELETE ? LockTupleExclusive : LockTupleNoKeyExclusive,
	.command_id = node->ps.state->es_output_cid,.statement = node->operation};
	MemoryContext caller = MemoryContextSwitchTo(modification->batch_context);
	RowLock    *locks = palloc(list_length(rows) * sizeof(RowLock));
	int			count = 0;
	ListCell   *cell;

	foreach(cell, rows)
	{
		SourceRow  *row = lfirst(cell);
		TupleTableSlot *source = ExecStoreMinimalTuple(row->row, modification->batch_slot, false);

		if (!has_old_row(modification, source))
			continue;
		row->lock = &locks[count++];
		row->lock->site = modification->writer->table->homes[home_of(modification, source)].primary;
		row->lock->leaf = leaf_of(modification, source);
		row->lock->tid = address_of(modification, source);
	}
	if (count > 0)
	{
		write_set_flush(modification->takeover->writes);
		lock_rows(modification->info->ri_RelationDesc, locks, count, &rules);
	}
	foreach(cell, table_is_split(modification->writer->table) ? rows : NIL)
		notice_merged_change(modification, lfirst(cell));
	MemoryContextSwitchTo(caller);
}

SourceRow *
next_locked_row(Modification *modification, ActionChooser choose)
{
	SourceRow  *row;

	if (modification->batch_next == list_length(modification->batch))
	{
		gather_batch(modification, choose);
		lock_sources(modification, modification->batch);
	}
	if (modification->batch == NIL)
		return NULL;
	row = list_nth(modification->batch, modification->batch_next++);

	/* Its site can tell whether the row's first match has changed it. */
	if (row->lock != NULL && row->lock->is_repeat &&
		(modification->has_skipped_row || modification->node->operation == CMD_MERGE))
		lock_sources(modification, list_make1(row));
	ExecStoreMinimalTuple(row->row, modification->batch_slot, false);
	return row;
}

TupleTableSlot *
recheck_source_row(Modification *modification, const SourceRow *row, RowChange *change)
{
	EPQState   *epq = &modification->node->mt_epqstate;
	ResultRelInfo *info = modification->info;
	TupleTableSlot *source;

	change->tid = row->lock->tid;
	ExecStoreHeapTuple(row->lock->row, change->old, false);
	(void) recheck_slot(epq, info->ri_RelationDesc, info->ri_RangeTableIndex);
	EvalPlanQualSetSlot(epq, modification->batch_slot);
	source = EvalPlanQual(epq, info->ri_RelationDesc, info->ri_RangeTableIndex, change->old);
	return TupIsNull(source) ? NULL : source;
}

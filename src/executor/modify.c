/*
 * modify.c
 *		INSERT, UPDATE and DELETE by the general path.
 *
 * The origin computes and checks each new row, as PostgreSQL would, and hands it
 * to a writer.  Old rows are first locked at their primaries, a batch at a time.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "compat.h"
#include "executor/nodeModifyTable.h"
#include "executor/row_lock.h"
#include "executor/takeover.h"
#include "executor/writer.h"
#include "miscadmin.h"
#include "planner/plan_nodes.h"

#define LOCK_BATCH_ROWS 1000
#define LOCK_BATCH_BYTES ((Size) 1024 * 1024)

typedef struct Modification
{
	ModifyTableState *node;
	WritePlan  *plan;
	ResultRelInfo *info;
	Takeover   *takeover;
	Writer	   *writer;			/* NULL before the first row */
	bool		source_is_done;

	TupleTableSlot *new_row;
	TupleTableSlot *old_row;
	ProjectionInfo *project_new;	/* of an UPDATE */
	AttrNumber	home_column;
	AttrNumber	old_row_column;
	HeapTupleData old_tuple;

	/* Rows of the source that have been locked together. */
	MemoryContext batch_context;
	TupleTableSlot *batch_slot;
	MinimalTuple *batch;
	RowLock    *locks;
	int			batch_size;
	int			batch_next;
} Modification;

static TupleTableSlot *
next_source_row(Modification *modification)
{
	PlanState  *node = &modification->node->ps;
	TupleTableSlot *row;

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

static ItemPointerData
address_of(const Modification *modification, TupleTableSlot *row)
{
	return *(ItemPointer) DatumGetPointer(junk_value(row, modification->info->ri_RowIdAttNo));
}

static void
lock_next_batch(Modification *modification)
{
	ModifyTableState *node = modification->node;
	LockRules	rules = {.wait_policy = LockWaitBlock,.will_write = true,
	.command_id = node->ps.state->es_output_cid};
	int			limit = modification->plan->is_watched ? 1 : LOCK_BATCH_ROWS;
	MemoryContext caller;
	TupleTableSlot *row;
	Size		bytes = 0;
	int			count = 0;
	ListCell   *cell;

	ExecClearTuple(modification->batch_slot);
	MemoryContextReset(modification->batch_context);
	while (count < limit && bytes < LOCK_BATCH_BYTES && (row = next_source_row(modification)) != NULL)
	{
		caller = MemoryContextSwitchTo(modification->batch_context);
		modification->batch[count] = ExecCopySlotMinimalTuple(row);
		MemoryContextSwitchTo(caller);
		modification->locks[count].site =
			modification->writer->table->homes[home_of(modification, row)].primary;
		modification->locks[count].tid = address_of(modification, row);
		bytes += modification->batch[count++]->t_len;
	}
	modification->batch_size = count;
	modification->batch_next = 0;
	if (count == 0)
		return;

	/* The sites must know which rows the statement has changed already. */
	foreach(cell, modification->takeover->writes->writers)
		writer_flush(lfirst(cell));
	rules.mode = node->operation == CMD_DELETE ? LockTupleExclusive : LockTupleNoKeyExclusive;
	caller = MemoryContextSwitchTo(modification->batch_context);
	lock_rows(modification->info->ri_RelationDesc, modification->locks, count, &rules);
	MemoryContextSwitchTo(caller);
}

static void
read_old_row(Modification *modification, TupleTableSlot *source)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(modification->node->ps.state));
	HeapTuple	tuple = &modification->old_tuple;

	tuple->t_data = DatumGetHeapTupleHeader(junk_value(source, modification->old_row_column));
	tuple->t_len = HeapTupleHeaderGetDatumLength(tuple->t_data);
	tuple->t_self = address_of(modification, source);
	tuple->t_tableOid = RelationGetRelid(modification->info->ri_RelationDesc);
	ExecStoreHeapTuple(tuple, modification->old_row, false);
	MemoryContextSwitchTo(caller);
}

/* The source's row for the newest version of the old row, if it still has one. */
static TupleTableSlot *
recheck(Modification *modification, TupleTableSlot *source, HeapTuple newest)
{
	EPQState   *epq = &modification->node->mt_epqstate;
	ResultRelInfo *info = modification->info;

	ExecStoreHeapTuple(newest, modification->old_row, false);
	EvalPlanQualSetSlot(epq, source);
	source = EvalPlanQual(epq, info->ri_RelationDesc, info->ri_RangeTableIndex, modification->old_row);
	return TupIsNull(source) ? NULL : source;
}

/* Returns the source's row, and sets the old side of "change". */
static TupleTableSlot *
next_locked_row(Modification *modification, RowChange *change)
{
	TupleTableSlot *source = NULL;

	change->old = modification->old_row;
	if (modification->plan->scan_locks_rows && (source = next_source_row(modification)) != NULL)
	{
		change->old_home = home_of(modification, source);
		change->tid = address_of(modification, source);
		read_old_row(modification, source);
	}

	while (source == NULL && !modification->plan->scan_locks_rows)
	{
		RowLock    *lock;

		if (modification->batch_next == modification->batch_size)
			lock_next_batch(modification);
		if (modification->batch_size == 0)
			return NULL;
		lock = &modification->locks[modification->batch_next];
		source = ExecStoreMinimalTuple(modification->batch[modification->batch_next++],
									   modification->batch_slot, false);
		change->old_home = home_of(modification, source);
		change->tid = lock->tid;

		if (lock->outcome == ROW_LOCKED)
			read_old_row(modification, source);
		else
			source = lock->outcome == ROW_SKIPPED ? NULL : recheck(modification, source, lock->row);
	}
	return source;
}

static TupleTableSlot *
inserted_row(Modification *modification, TupleTableSlot *source)
{
	TupleTableSlot *row = ExecClearTuple(modification->new_row);
	int			natts = row->tts_tupleDescriptor->natts;

	slot_getallattrs(source);
	memcpy(row->tts_values, source->tts_values, natts * sizeof(Datum));
	memcpy(row->tts_isnull, source->tts_isnull, natts * sizeof(bool));
	return ExecStoreVirtualTuple(row);
}

static TupleTableSlot *
updated_row(Modification *modification, TupleTableSlot *source)
{
	ExprContext *econtext = modification->project_new->pi_exprContext;

	econtext->ecxt_outertuple = source;
	econtext->ecxt_scantuple = modification->old_row;
	return ExecProject(modification->project_new);
}

static TupleTableSlot *
returned_row(Modification *modification, const RowChange *change, TupleTableSlot *source)
{
	ResultRelInfo *info = modification->info;
	ExprContext *econtext = info->ri_projectReturning->pi_exprContext;

	econtext->ecxt_scantuple = change->new ? change->new : change->old;
	econtext->ecxt_outertuple = source;
	set_returning_rows(info, modification->node->ps.state, change->old, change->new);
	return ExecProject(info->ri_projectReturning);
}

/* Returns the source's row, or NULL at its end. */
static TupleTableSlot *
write_next_row(Modification *modification, RowChange *change)
{
	ModifyTableState *node = modification->node;
	EState	   *estate = node->ps.state;
	TupleTableSlot *source;
	MemoryContext caller;

	ResetPerTupleExprContext(estate);
	if (node->ps.ps_ExprContext != NULL)
		ResetExprContext(node->ps.ps_ExprContext);
	source = node->operation == CMD_INSERT ? next_source_row(modification) :
		next_locked_row(modification, change);
	if (source == NULL)
		return NULL;

	if (node->operation != CMD_DELETE)
	{
		change->new = (node->operation == CMD_INSERT ? inserted_row : updated_row) (modification,
																					source);
		complete_row(modification->info, estate, change->new, node->operation);
	}
	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	writer_write(modification->writer, change);
	if (modification->plan->is_watched)
		writer_flush(modification->writer);
	MemoryContextSwitchTo(caller);

	if (change->new != NULL && modification->info->ri_WithCheckOptions != NIL)
		ExecWithCheckOptions(WCO_VIEW_CHECK, modification->info, change->new, estate);
	if (node->canSetTag)
		estate->es_processed++;
	return source;
}

static void
begin_writing(Modification *modification)
{
	EState	   *estate = modification->node->ps.state;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	WriteSet   *writes = modification->takeover->writes;

	modification->writer = writer_begin(writes, modification->info->ri_RelationDesc,
										estate->es_output_cid, modification->plan->generated_columns);
	modification->writer->rank = modification->node->operation == CMD_DELETE ? 0 :
		modification->node->operation == CMD_UPDATE ? 1 : 2;
	modification->writer->places_last = estate->es_plannedstmt->hasModifyingCTE;
	if (modification->node->operation == CMD_INSERT && !modification->writer->places_last)
	{
		modification->writer->direct_info = modification->info;
		modification->writer->direct_estate = estate;
	}
	writes->writers = lappend(writes->writers, modification->writer);
	MemoryContextSwitchTo(caller);
}

static TupleTableSlot *
run_modification(PlanState *node)
{
	Modification *modification = takeover_state(node);
	const PlannedStmt *stmt = modification->takeover->stmt;

	if (modification->node->mt_done)
		return NULL;
	if (modification->writer == NULL)
		begin_writing(modification);

	for (;;)
	{
		RowChange	change = {.new_home = NO_HOME};
		TupleTableSlot *source = write_next_row(modification, &change);

		CHECK_FOR_INTERRUPTS();
		if (source == NULL)
			break;
		if (modification->info->ri_projectReturning != NULL)
			return returned_row(modification, &change, source);
	}

	modification->node->mt_done = true;

	/*
	 * Another part of the statement may have AFTER triggers, which must see
	 * these rows.
	 */
	if (stmt->hasModifyingCTE)
		writer_sync(modification->writer);
	else if (!modification->plan->is_watched)
		writer_try_commit(modification->writer, stmt);
	return NULL;
}

static void
prepare_for_old_rows(Modification *modification)
{
	ModifyTableState *node = modification->node;
	ModifyTable *plan = (ModifyTable *) node->ps.plan;
	EState	   *estate = node->ps.state;
	List	   *columns = outerPlan(plan)->targetlist;
	TupleDesc	desc = RelationGetDescr(modification->info->ri_RelationDesc);

	modification->home_column = ExecFindJunkAttributeInTlist(columns, JUNK_HOME);
	modification->old_row_column = ExecFindJunkAttributeInTlist(columns, JUNK_OLD_ROW);
	modification->old_row = ExecInitExtraTupleSlot(estate, desc, &TTSOpsHeapTuple);

	/* With no parent node, the projection assumes nothing of its input slots. */
	if (node->operation == CMD_UPDATE)
		modification->project_new =
			ExecBuildUpdateProjection(columns, false, linitial(plan->updateColnosLists), desc,
									  CreateExprContext(estate), modification->new_row, NULL);
	if (modification->plan->scan_locks_rows)
		return;

	modification->batch_context = AllocSetContextCreate(CurrentMemoryContext, "ddb locked rows",
														ALLOCSET_DEFAULT_SIZES);
	modification->batch_slot = ExecInitExtraTupleSlot(estate, ExecGetResultType(outerPlanState(node)),
													  &TTSOpsMinimalTuple);
	modification->batch = palloc(LOCK_BATCH_ROWS * sizeof(MinimalTuple));
	modification->locks = palloc(LOCK_BATCH_ROWS * sizeof(RowLock));
}

void
take_over_modify(ModifyTableState *node)
{
	WritePlan  *plan = write_plan_of((ModifyTable *) node->ps.plan);
	EState	   *estate = node->ps.state;
	Modification *modification;
	Takeover   *takeover;

	if (plan != NULL && plan->is_for_members)
		take_over_member_modify(node, plan);
	if (plan == NULL || plan->is_for_members)
		return;
	modification = palloc0(sizeof(Modification));
	modification->node = node;
	modification->plan = plan;
	modification->info = node->resultRelInfo;
	modification->new_row =
		ExecInitExtraTupleSlot(estate, RelationGetDescr(modification->info->ri_RelationDesc),
							   &TTSOpsVirtual);
	if (node->operation != CMD_INSERT)
		prepare_for_old_rows(modification);

	takeover = take_over(&node->ps, run_modification, modification);
	if (takeover->writes == NULL)
		takeover->writes = write_set_create(estate->es_output_cid);
	modification->takeover = takeover;
}

/*
 * modify.c
 *		INSERT, UPDATE and DELETE by the general path.
 *
 * The origin computes and checks each new row, as PostgreSQL would, and hands it
 * to a writer.  Old rows are first locked at their primaries.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/heap.h"
#include "compat.h"
#include "executor/modification.h"
#include "executor/part_checks.h"
#include "executor/scan.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"

/* A virtual slot for RETURNING. */
typedef struct ReportedRow
{
	VirtualTupleTableSlot base;
	TransactionId xmax;
	TransactionId xmin;			/* invalid unless it was asked for */
} ReportedRow;

void
begin_row(Modification *modification)
{
	PlanState  *node = &modification->node->ps;

	ResetPerTupleExprContext(node->state);
	if (node->ps_ExprContext != NULL)
		ResetExprContext(node->ps_ExprContext);
}

static TupleTableSlot *
borrow_values(TupleTableSlot *row, TupleTableSlot *source)
{
	int			natts = row->tts_tupleDescriptor->natts;

	ExecClearTuple(row);
	slot_getallattrs(source);
	memcpy(row->tts_values, source->tts_values, natts * sizeof(Datum));
	memcpy(row->tts_isnull, source->tts_isnull, natts * sizeof(bool));
	return ExecStoreVirtualTuple(row);
}

TupleTableSlot *
inserted_row(Modification *modification, TupleTableSlot *source)
{
	return borrow_values(modification->new_row, source);
}

static TupleTableSlot *
updated_row(Modification *modification, TupleTableSlot *source)
{
	ExprContext *econtext = modification->project_new->pi_exprContext;

	econtext->ecxt_outertuple = source;
	econtext->ecxt_scantuple = modification->old_row;
	return ExecProject(modification->project_new);
}

static CmdType
operation_of(const RowChange *change)
{
	return change->old == NULL ? CMD_INSERT : change->new == NULL ? CMD_DELETE : CMD_UPDATE;
}

bool
prepare_change(Modification *modification, RowChange *change)
{
	EState	   *estate = modification->node->ps.state;
	CmdType		operation = operation_of(change);
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	bool		is_wanted = writer_admit(modification->writer, modification->triggers[operation],
										 change);

	MemoryContextSwitchTo(caller);
	modification->has_skipped_row |= !is_wanted;
	if (is_wanted && change->new != NULL)
		complete_row(modification->writer, modification->info, estate, change->new, operation);
	return is_wanted;
}

bool
write_change(Modification *modification, RowChange *change)
{
	MemoryContext caller;

	if (!prepare_change(modification, change))
		return false;
	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(modification->node->ps.state));
	writer_write(modification->writer, change);
	if (modification->plan->is_watched || modification->feeds_trigger)
	{
		writer_flush(modification->writer);
		write_set_settle(modification->takeover->writes);
	}
	MemoryContextSwitchTo(caller);
	return true;
}

static void
refuse_system_column(int attnum)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("RETURNING cannot show system column \"%s\" of a row that needs several sites",
				   NameStr(SystemAttributeDefinition((AttrNumber) attnum)->attname)));
}

/* Applications tell an upsert's updates from its inserts by xmax, and take xmin for a row's version. */
static Datum
get_system_column(TupleTableSlot *slot, int attnum, bool *isnull)
{
	const ReportedRow *row = (ReportedRow *) slot;

	*isnull = false;
	if (attnum == MinTransactionIdAttributeNumber && TransactionIdIsValid(row->xmin))
		return TransactionIdGetDatum(row->xmin);
	if (attnum != MaxTransactionIdAttributeNumber)
		refuse_system_column(attnum);
	return TransactionIdGetDatum(row->xmax);
}

static bool
returns_column(const Modification *modification, int attnum)
{
	return bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, modification->returned_columns);
}

/* A new row's are known only to its primary, which cannot tell equal rows apart. */
static void
report_addresses(Modification *modification, const RowChange *change, TupleTableSlot *old, TupleTableSlot *new)
{
	Writer	   *writer = modification->writer;
	StoredVersion stored;

	if (old != NULL && ItemPointerIsValid(&change->tid))
		old->tts_tid = shown_ctid(change->tid, writer->table->homes[change->old_home].primary);
	if (new == NULL)
		return;
	stored = writer_find_stored(writer, new);
	if (returns_column(modification, SelfItemPointerAttributeNumber) &&
		(!TransactionIdIsValid(stored.xmin) || table_keys(writer->table)->identity == NULL))
		refuse_system_column(SelfItemPointerAttributeNumber);
	new->tts_tid = shown_ctid(stored.address.tid, stored.address.site);
	((ReportedRow *) new)->xmin = stored.xmin;
}

static TupleTableSlot *
reported_row(TupleTableSlot *reported, TupleTableSlot *row, bool is_locked)
{
	if (row == NULL)
		return NULL;
	((ReportedRow *) reported)->xmax = is_locked ? FrozenTransactionId : InvalidTransactionId;
	reported->tts_tableOid = row->tts_tableOid;
	return borrow_values(reported, row);
}

TupleTableSlot *
report_change(Modification *modification, const RowChange *change, TupleTableSlot *source)
{
	ResultRelInfo *info = modification->info;
	EState	   *estate = modification->node->ps.state;
	ExprContext *econtext;
	TupleTableSlot *old;
	TupleTableSlot *new;
	TupleTableSlot *returned;

	writer_after_row(modification->writer, modification->triggers[operation_of(change)], change);
	if (change->new != NULL && info->ri_WithCheckOptions != NIL)
		ExecWithCheckOptions(WCO_VIEW_CHECK, info, change->new, estate);
	if (modification->node->canSetTag)
		estate->es_processed++;
	if (info->ri_projectReturning == NULL)
		return NULL;

	old = reported_row(modification->reported_old, change->old, true);
	new = reported_row(modification->reported_new, change->new,
					   old != NULL && modification->node->operation == CMD_INSERT);
	if (returns_column(modification, SelfItemPointerAttributeNumber) ||
		returns_column(modification, MinTransactionIdAttributeNumber))
	{
		MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));

		report_addresses(modification, change, old, new);
		MemoryContextSwitchTo(caller);
	}
	econtext = info->ri_projectReturning->pi_exprContext;
	econtext->ecxt_scantuple = new ? new : old;
	econtext->ecxt_outertuple = source;
	set_returning_rows(info, estate, old, new);
	returned = ExecProject(info->ri_projectReturning);
	if (modification->returned != NULL)
		tuplestore_puttupleslot(modification->returned, returned);
	return returned;
}

/* Returns the source's row, and sets the old side of "change". */
static TupleTableSlot *
next_old_row(Modification *modification, RowChange *change)
{
	TupleTableSlot *source = NULL;
	SourceRow  *row;

	if (modification->plan->scan_locks_rows && (source = next_source_row(modification)) != NULL)
		read_old_row(modification, source, change);
	while (source == NULL && !modification->plan->scan_locks_rows &&
		   (row = next_locked_row(modification, NULL)) != NULL)
	{
		if (row->lock->outcome == ROW_SKIPPED)
			continue;
		read_old_row(modification, modification->batch_slot, change);
		source = row->lock->outcome == ROW_LOCKED ? modification->batch_slot :
			recheck_source_row(modification, row, change);
	}
	return source;
}

/* Stops at a row for RETURNING, and returns NULL at the end. */
static TupleTableSlot *
write_rows(Modification *modification)
{
	CmdType		operation = modification->node->operation;
	TupleTableSlot *returned = NULL;

	while (returned == NULL)
	{
		RowChange	change = {.new_home = NO_HOME};
		TupleTableSlot *source;

		begin_row(modification);
		source = operation == CMD_INSERT ? next_source_row(modification) :
			next_old_row(modification, &change);
		if (source == NULL)
			break;
		if (operation != CMD_DELETE)
			change.new = (operation == CMD_INSERT ? inserted_row : updated_row) (modification, source);
		if (write_change(modification, &change))
			returned = report_change(modification, &change, source);
	}
	return returned;
}

static bool
is_upsert(const ModifyTableState *node)
{
	return ((ModifyTable *) node->ps.plan)->onConflictAction != ONCONFLICT_NONE;
}

static bool
may_do(const ModifyTableState *node, CmdType operation)
{
	if (node->operation == CMD_MERGE)
		return node->mt_merge_subcommands & (operation == CMD_INSERT ? MERGE_INSERT :
											 operation == CMD_UPDATE ? MERGE_UPDATE : MERGE_DELETE);
	return operation == node->operation ||
		(operation == CMD_UPDATE &&
		 ((ModifyTable *) node->ps.plan)->onConflictAction == ONCONFLICT_UPDATE);
}

/* The order of BEFORE STATEMENT triggers; those AFTER go the other way. */
static const CmdType operations[] = {CMD_INSERT, CMD_UPDATE, CMD_DELETE};

static void
begin_triggers(Modification *modification)
{
	ResultRelInfo *info = modification->info;
	bool		may_have_any = info->ri_TrigDesc != NULL ||
		info->ri_RelationDesc->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;

	if (may_have_any && modification->takeover->writes->is_unsettled &&
		(early_triggers_use(RelationGetRelid(info->ri_RelationDesc), InvalidOid) & USES_DERIVED_ROWS))
		write_set_settle(modification->takeover->writes);
	for (int i = 0; i < lengthof(operations) && may_have_any; i++)
	{
		if (may_do(modification->node, operations[i]))
			modification->triggers[operations[i]] =
				write_set_triggers(modification->takeover->writes, info->ri_RelationDesc,
								   operations[i], operations[i] != CMD_UPDATE ? NULL :
								   ExecGetAllUpdatedCols(info, modification->node->ps.state));
	}
}

/* Do triggers that PostgreSQL fires, for other parts of the statement, need derived rows in place? */
static bool
local_triggers_use_derived_rows(const Modification *modification)
{
	ListCell   *cell;

	foreach(cell, modification->node->ps.state->es_opened_result_relations)
	{
		Oid			relid = RelationGetRelid(((ResultRelInfo *) lfirst(cell))->ri_RelationDesc);
		TriggerDesc *triggers = table_is_global(relid) ? NULL : ((ResultRelInfo *) lfirst(cell))->ri_TrigDesc;

		for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		{
			if (trigger_uses(triggers->triggers[i].tgfoid, InvalidOid) & USES_DERIVED_ROWS)
				return true;
		}
	}
	return false;
}

/* Rows that a write in WITH has returned are there for the next part's triggers to find. */
static bool
feeds_trigger(const Modification *modification)
{
	ResultRelInfo *own = modification->info;
	int			uses = 0;
	ListCell   *cell;

	foreach(cell, own->ri_projectReturning != NULL && !modification->node->canSetTag ?
			modification->node->ps.state->es_opened_result_relations : NIL)
	{
		ResultRelInfo *other = lfirst(cell);

		if (other != own)
			uses |= early_triggers_use(RelationGetRelid(other->ri_RelationDesc),
									   RelationGetRelid(own->ri_RelationDesc));
	}
	return (uses & USES_TABLE) || ((uses & USES_DERIVED_ROWS) && local_triggers_use_derived_rows(modification));
}

static void
begin_writing(Modification *modification)
{
	ModifyTableState *node = modification->node;
	EState	   *estate = node->ps.state;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	WriteSet   *writes = modification->takeover->writes;
	Writer	   *writer;

	modification->feeds_trigger = feeds_trigger(modification);
	begin_triggers(modification);
	writer = writer_begin(writes, modification->info->ri_RelationDesc, estate->es_output_cid,
						  modification->plan->generated_columns);
	writer->rank = node->operation == CMD_DELETE ? 0 : node->operation == CMD_UPDATE ? 1 : 2;
	writer->places_last = estate->es_plannedstmt->hasModifyingCTE;
	writer->is_upsert = is_upsert(node);
	if (node->operation == CMD_UPDATE)
		writer->part_checks = part_checks_begin(writer->table);
	if (node->operation == CMD_INSERT && !is_upsert(node) && !writer->places_last)
	{
		writer->direct_info = modification->info;
		writer->direct_estate = estate;
	}
	modification->writer = writer;
	writes->writers = lappend(writes->writers, writer);
	MemoryContextSwitchTo(caller);
}

static void
end_writing(Modification *modification)
{
	const PlannedStmt *stmt = modification->takeover->stmt;

	modification->node->mt_done = true;
	for (int i = lengthof(operations) - 1; i >= 0; i--)
		triggers_end(modification->triggers[operations[i]]);

	/*
	 * Another part of the statement may have AFTER triggers, which must see
	 * these rows.
	 */
	if (stmt->hasModifyingCTE)
		writer_sync(modification->writer);
	else if (!modification->plan->is_watched)
		writer_try_commit(modification->writer, stmt);
	if (stmt->hasModifyingCTE && local_triggers_use_derived_rows(modification))
		write_set_settle(modification->takeover->writes);
}

static TupleTableSlot *
next_kept_result(Modification *modification)
{
	if (modification->returned == NULL)
		return NULL;
	if (tuplestore_gettupleslot(modification->returned, true, false, modification->returned_row))
		return ExecCopySlot(modification->node->ps.ps_ResultTupleSlot, modification->returned_row);
	tuplestore_end(modification->returned);
	modification->returned = NULL;
	return NULL;
}

static TupleTableSlot *
run_modification(PlanState *node)
{
	Modification *modification = takeover_state(node);
	TupleTableSlot *returned = NULL;

	if (modification->node->mt_done)
		return next_kept_result(modification);
	if (modification->writer == NULL)
		begin_writing(modification);

	if (modification->node->operation == CMD_MERGE)
		run_merge(modification);
	else if (is_upsert(modification->node))
		run_upsert(modification);
	else
		returned = write_rows(modification);
	if (returned != NULL)
		return returned;
	end_writing(modification);
	return next_kept_result(modification);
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
	modification->leaf_column = ExecFindJunkAttributeInTlist(columns, JUNK_LEAF);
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
}

static void
prepare_for_returning(Modification *modification)
{
	static TupleTableSlotOps reported_ops;
	ModifyTableState *node = modification->node;
	EState	   *estate = node->ps.state;
	TupleDesc	desc = RelationGetDescr(modification->info->ri_RelationDesc);

	pull_varattnos((Node *) ((ModifyTable *) node->ps.plan)->returningLists, modification->info->ri_RangeTableIndex,
				   &modification->returned_columns);
	reported_ops = TTSOpsVirtual;
	reported_ops.base_slot_size = sizeof(ReportedRow);
	reported_ops.getsysattr = get_system_column;
	modification->reported_old = ExecInitExtraTupleSlot(estate, desc, &reported_ops);
	modification->reported_new = ExecInitExtraTupleSlot(estate, desc, &reported_ops);
	if (node->operation != CMD_MERGE && !is_upsert(node))
		return;
	modification->returned = tuplestore_begin_heap(false, false, work_mem);
	modification->returned_row = ExecInitExtraTupleSlot(estate, ExecGetResultType(&node->ps),
														&TTSOpsMinimalTuple);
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
	if (node->operation != CMD_INSERT || is_upsert(node))
		prepare_for_old_rows(modification);
	if (modification->info->ri_projectReturning != NULL)
		prepare_for_returning(modification);

	takeover = take_over(&node->ps, run_modification, modification);
	if (takeover->writes == NULL)
		takeover->writes = write_set_create(estate->es_output_cid);
	modification->takeover = takeover;
}

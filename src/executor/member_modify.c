/*
 * member_modify.c
 *		INSERT, UPDATE and DELETE on linked tables and partitioned views, row by row.
 *
 * All rows are written first, in batches, and RETURNING is computed afterward.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/member.h"
#include "commands/trigger.h"
#include "compat.h"
#include "executor/member_moves.h"
#include "executor/row_lock.h"
#include "executor/seen_rows.h"
#include "executor/stream.h"
#include "executor/takeover.h"
#include "executor/view_writer.h"
#include "miscadmin.h"
#include "planner/far_sql.h"
#include "planner/scan_path.h"
#include "planner/values.h"
#include "transaction/attempt.h"
#include "utils/lsyscache.h"

typedef struct MemberModification
{
	ModifyTableState *node;
	WritePlan  *plan;
	ResultRelInfo *info;
	PartitionedView *view;
	Takeover   *takeover;
	ViewWriter *writer;			/* NULL until the rows are written */

	AttrNumber	member_column;
	AttrNumber	home_column;
	AttrNumber	address_column;
	AttrNumber	old_row_column;
	TupleTableSlot *old_row;
	ProjectionInfo *project_new;
	MoveCount	moves_before;
	ErrorData  *conflict_error; /* that computing an upsert's values gave */
	uint64		nproposed;
	HTAB	   *seen;			/* old rows, if a join may repeat them; or an
								 * upsert's keys */

	/*
	 * The source's rows, if they are needed after its end, and each one's
	 * writer.
	 */
	Tuplestorestate *sources;
	TupleTableSlot *source_row;
	TupleTableSlot *outer_row;	/* of the kind that RETURNING was compiled for */
	List	   *writers;
	int			nreturned;
} MemberModification;

static bool
returns_rows(const MemberModification *modification)
{
	return modification->info->ri_projectReturning != NULL ||
		modification->info->ri_WithCheckOptions != NIL;
}

static TupleTableSlot *
read_old_row(MemberModification *modification, TupleTableSlot *source)
{
	bool		isnull = true;
	Datum		row = modification->old_row_column ?
		ExecGetJunkAttribute(source, modification->old_row_column, &isnull) :
		0;

	if (isnull)
		return NULL;
	ExecStoreHeapTupleDatum(row, modification->old_row);
	return modification->old_row;
}

/* Its new values came from the old ones, so a row that has changed meanwhile cannot be written. */
static bool
lock_local_row(const MemberModification *modification, const OldRow *old)
{
	Relation	rel = table_open(old->home, RowShareLock);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	LockRules	rules = {.wait_policy = LockWaitBlock,
		.will_write = true,
		.mode = modification->node->operation == CMD_DELETE ?
		LockTupleExclusive :
		LockTupleNoKeyExclusive,
	.command_id = GetCurrentCommandId(true)};
	ItemPointerData tid = old->tid;
	LockOutcome outcome = lock_stored_row(rel, &tid, row, &rules);

	ExecDropSingleTupleTableSlot(row);
	table_close(rel, NoLock);
	if (outcome == NEWER_VERSION_LOCKED)
		raise_write_conflict(TM_Updated);
	return outcome == ROW_LOCKED;
}

/* False if the row is not to be written after all. */
static bool
claim_old_row(MemberModification *modification, int number, const OldRow *old)
{
	const Member *member = &modification->view->members[number];

	if (modification->seen == NULL)
		return true;
	if (was_seen(modification->seen, member, old))
		return false;
	return member->linked != NULL || OidIsValid(member->other_server) ||
		get_rel_relkind(old->home) != RELKIND_RELATION || lock_local_row(modification, old);
}

static MemberWriter *
change_row(MemberModification *modification, TupleTableSlot *source)
{
	bool		isnull;
	int			member = modification->member_column ?
		DatumGetInt32(ExecGetJunkAttribute(source, modification->member_column, &isnull)) : 0;
	OldRow		old = {
	DatumGetObjectId(ExecGetJunkAttribute(source, modification->home_column, &isnull))};
	Datum		tid = ExecGetJunkAttribute(source, modification->address_column, &isnull);
	ExprContext *econtext;

	if (!isnull)
		old.tid = *(ItemPointer) DatumGetPointer(tid);
	old.values = read_old_row(modification, source);
	if (!claim_old_row(modification, member, &old))
		return NULL;
	if (modification->node->operation == CMD_DELETE)
		return view_writer_delete(modification->writer, member, &old);
	econtext = modification->project_new->pi_exprContext;
	econtext->ecxt_outertuple = source;
	econtext->ecxt_scantuple = old.values;
	return view_writer_update(modification->writer, member, &old,
							  ExecProject(modification->project_new),
							  modification->plan->default_columns);
}

/* A member would notice only among the rows of one of its statements. */
static void
require_new_key(MemberModification *modification, TupleTableSlot *row, const Bitmapset *defaults)
{
	const MemberUpsert *upsert = modification->plan->upsert;
	Member		keyed = {.key_columns = upsert->key_columns};
	OldRow		key = {.values = row};

	for (int attnum = -1; (attnum = bms_next_member(upsert->key_columns, attnum)) >= 0;)
	{
		if (bms_is_member(attnum, defaults) || slot_attisnull(row, attnum))
			return;
	}
	if (!was_seen(modification->seen, &keyed, &key))
		return;
	if (upsert->condition != NULL)
		refuse_member_upsert(upsert->relid, "It has a WHERE clause, and two new rows have the same key.");
	raise_second_write(CMD_INSERT);
}

static MemberWriter *
insert_row(MemberModification *modification, TupleTableSlot *source, uint64 number)
{
	WritePlan  *plan = modification->plan;
	Bitmapset  *defaults = plan->default_columns;
	ListCell   *cell;

	if (plan->row_defaults != NIL)
		defaults = bms_copy(defaults);
	foreach(cell, plan->row_defaults ? (List *) list_nth(plan->row_defaults, (int) number) : NIL)
		defaults = bms_add_member(defaults, lfirst_int(cell));
	modification->nproposed++;
	if (modification->seen != NULL)
		require_new_key(modification, source, defaults);
	return view_writer_insert(modification->writer, source, defaults);
}

static void
write_row(MemberModification *modification, TupleTableSlot *source, uint64 number)
{
	EState	   *estate = modification->node->ps.state;
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	MemberWriter *writer = modification->node->operation == CMD_INSERT ?
		insert_row(modification, source, number) :
		change_row(modification, source);

	if (modification->plan->is_watched)
		view_writer_flush(modification->writer);
	MemoryContextSwitchTo(caller);
	if (returns_rows(modification))
		modification->writers = lappend(modification->writers, writer);
	ResetPerTupleExprContext(estate);
	CHECK_FOR_INTERRUPTS();
}

/* A link knows nothing of commands, and a later scan there would see the statement's own rows. */
static bool
must_read_first(const MemberModification *modification)
{
	Statement  *statement = statement_of(modification->node->ps.state);

	for (int i = 0; i < modification->view->nmembers; i++)
	{
		const LinkedTable *linked = modification->view->members[i].linked;

		if (linked != NULL && list_member_oid(statement->links_read, linked->server))
			return true;
	}
	return false;
}

static bool
next_kept_row(MemberModification *modification)
{
	return tuplestore_gettupleslot(modification->sources, true, false, modification->source_row);
}

static void
write_source_rows(MemberModification *modification)
{
	PlanState  *input = outerPlanState(modification->node);
	bool		reads_first = must_read_first(modification);
	uint64		count = 0;
	TupleTableSlot *source;

	if (reads_first || returns_rows(modification))
	{
		modification->sources = tuplestore_begin_heap(false, false, work_mem);
		modification->source_row =
			ExecInitExtraTupleSlot(input->state, ExecGetResultType(input), &TTSOpsMinimalTuple);
		modification->outer_row = ExecInitExtraTupleSlot(input->state, ExecGetResultType(input),
														 ExecGetResultSlotOps(input, NULL));
	}
	for (source = ExecProcNode(input); !TupIsNull(source); source = ExecProcNode(input))
	{
		if (modification->sources != NULL)
			tuplestore_puttupleslot(modification->sources, source);
		if (!reads_first)
			write_row(modification, source, count++);
	}
	while (reads_first && next_kept_row(modification))
		write_row(modification, modification->source_row, count++);
	if (modification->sources != NULL)
		tuplestore_rescan(modification->sources);
}

static Bitmapset *
returned_columns(const MemberModification *modification)
{
	ModifyTable *plan = (ModifyTable *) modification->node->ps.plan;
	TupleDesc	desc = modification->view->desc;
	Bitmapset  *used = NULL;
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	pull_varattnos((Node *) plan->returningLists, modification->info->ri_RangeTableIndex, &used);
	if (modification->info->ri_WithCheckOptions != NIL)
		used = bms_make_singleton(-FirstLowInvalidHeapAttributeNumber);
	foreach(cell, scanned_columns(desc, used))
	{
		if (lfirst_int(cell) > 0)
			columns = bms_add_member(columns, lfirst_int(cell));
	}
	return columns;
}

static void
compute_upsert_values(void *arg)
{
	WriteOptions *options = arg;

	values_evaluate(&options->upsert_values, options->upsert->values, options->estate->es_param_list_info);
}

/*
 * One server would compute them only for a row that conflicts.  If that fails, such rows
 * are skipped instead, and the result is the error to raise if there are any.
 */
static ErrorData *
prepare_upsert(WriteOptions *options)
{
	MemberUpsert *skipping;
	ErrorData  *error = NULL;

	if (cannot_fail((Node *) options->upsert->values))
		compute_upsert_values(options);
	else
		error = try_call(compute_upsert_values, options);
	if (error == NULL)
		return NULL;
	skipping = make_member_upsert();
	skipping->relid = options->upsert->relid;
	skipping->key_columns = options->upsert->key_columns;
	options->upsert = skipping;
	options->upsert_values.count = 0;
	return error;
}

static WriteOptions
write_options(const MemberModification *modification)
{
	ModifyTable *plan = (ModifyTable *) modification->node->ps.plan;
	const PlannedStmt *stmt = modification->node->ps.state->es_plannedstmt;
	WriteOptions options = {.override = plan->operation == CMD_INSERT ?
		modification->plan->override :
	OVERRIDING_SYSTEM_VALUE};
	ListCell   *cell;

	options.estate = modification->node->ps.state;
	options.reads_later = stmt->hasModifyingCTE || (stmt->hasReturning && stmt->subplans != NIL);
	options.role = result_check_as(modification->info, modification->node->ps.state);
	options.skips_conflicts = plan->onConflictAction == ONCONFLICT_NOTHING;
	options.upsert = modification->plan->upsert;
	options.returns_rows = returns_rows(modification);
	options.returned_columns = returned_columns(modification);
	foreach(cell, plan->operation == CMD_UPDATE ? (List *) linitial(plan->updateColnosLists) : NIL)
		options.updated_columns = bms_add_member(options.updated_columns, lfirst_int(cell));
	return options;
}

/* Nothing that is left to do after the last row may fail. */
static const PlannedStmt *
statement_to_commit(const MemberModification *modification)
{
	ModifyTableState *node = modification->node;

	if (modification->conflict_error != NULL || statement_has_triggers(node->ps.state) || node->ps.state->es_plannedstmt->hasModifyingCTE ||
		modification->info->ri_WithCheckOptions != NIL ||
		!cannot_fail((Node *) ((ModifyTable *) node->ps.plan)->returningLists) ||
		node->ps.state->es_plannedstmt->subplans != NIL)
		return NULL;
	return modification->takeover->stmt;
}

static void
fire_statement_triggers(const MemberModification *modification, bool is_before)
{
	EState	   *estate = modification->node->ps.state;
	ResultRelInfo *info = modification->info;

	if (modification->node->operation == CMD_INSERT)
		is_before ? ExecBSInsertTriggers(estate, info) : ExecASInsertTriggers(estate, info, NULL);
	else if (modification->node->operation == CMD_UPDATE)
		is_before ? ExecBSUpdateTriggers(estate, info) : ExecASUpdateTriggers(estate, info, NULL);
	else
		is_before ? ExecBSDeleteTriggers(estate, info) : ExecASDeleteTriggers(estate, info, NULL);
}

static void
write_all(MemberModification *modification)
{
	EState	   *estate = modification->node->ps.state;
	WriteOptions options = write_options(modification);
	uint64		processed;

	if (options.upsert != NULL)
		modification->conflict_error = prepare_upsert(&options);
	fire_statement_triggers(modification, true);
	modification->writer = view_writer_begin(modification->view, &options);
	write_source_rows(modification);
	if (modification->plan->reads_members)
		require_no_missed_move(modification->view, modification->plan->view_conditions,
							   modification->moves_before, estate);
	processed = view_writer_finish(modification->writer, statement_to_commit(modification));
	if (modification->conflict_error != NULL && processed < modification->nproposed)
		ReThrowError(modification->conflict_error);
	if (modification->node->canSetTag)
		estate->es_processed += processed;
	fire_statement_triggers(modification, false);
}

/* NULL at the end, or at once if there is no RETURNING. */
static TupleTableSlot *
next_returned_row(MemberModification *modification)
{
	EState	   *estate = modification->node->ps.state;
	ResultRelInfo *info = modification->info;
	bool		is_delete = modification->node->operation == CMD_DELETE;

	while (returns_rows(modification) && next_kept_row(modification))
	{
		MemberWriter *writer = list_nth(modification->writers, modification->nreturned++);
		TupleTableSlot *row = writer ? member_writer_next(writer) : NULL;
		ExprContext *econtext;

		ResetPerTupleExprContext(estate);
		if (row == NULL)
			continue;
		row->tts_tableOid = modification->view->relid;
		if (info->ri_WithCheckOptions != NIL && !is_delete)
			ExecWithCheckOptions(WCO_VIEW_CHECK, info, row, estate);
		if (info->ri_projectReturning == NULL)
			continue;
		econtext = info->ri_projectReturning->pi_exprContext;
		ResetExprContext(econtext);
		econtext->ecxt_scantuple = row;
		econtext->ecxt_outertuple = ExecCopySlot(modification->outer_row, modification->source_row);
		set_returning_rows(info, estate,
						   is_delete ? row :
						   read_old_row(modification, modification->source_row),
						   is_delete ? NULL : row);
		return ExecProject(info->ri_projectReturning);
	}
	return NULL;
}

static TupleTableSlot *
run_member_modification(PlanState *node)
{
	MemberModification *modification = takeover_state(node);
	TupleTableSlot *row;

	if (modification->node->mt_done)
		return NULL;
	if (modification->writer == NULL)
		write_all(modification);
	row = next_returned_row(modification);
	if (row != NULL)
		return row;
	modification->node->mt_done = true;
	view_writer_end(modification->writer);
	if (modification->sources != NULL)
		tuplestore_end(modification->sources);
	return NULL;
}

static void
prepare_for_old_rows(MemberModification *modification)
{
	ModifyTable *plan = (ModifyTable *) modification->node->ps.plan;
	EState	   *estate = modification->node->ps.state;
	List	   *columns = outerPlan(plan)->targetlist;
	TupleDesc	desc = RelationGetDescr(modification->info->ri_RelationDesc);

	if (modification->plan->reads_members)
		modification->moves_before = member_moves_so_far();
	modification->member_column = ExecFindJunkAttributeInTlist(columns, JUNK_MEMBER);
	modification->home_column = ExecFindJunkAttributeInTlist(columns, JUNK_HOME);
	modification->address_column = ExecFindJunkAttributeInTlist(columns, "ctid");
	modification->old_row_column = ExecFindJunkAttributeInTlist(columns, "wholerow");
	modification->old_row = ExecInitExtraTupleSlot(estate, desc, &TTSOpsVirtual);
	if (plan->operation == CMD_UPDATE)
		modification->project_new =
			ExecBuildUpdateProjection(columns, false, linitial(plan->updateColnosLists), desc,
									  GetPerTupleExprContext(estate),
									  ExecInitExtraTupleSlot(estate, desc, &TTSOpsVirtual),
									  NULL);
	if (modification->plan->has_joins)
		modification->seen = seen_rows_create();
}

void
take_over_member_modify(ModifyTableState *node, WritePlan *plan)
{
	Relation	rel = node->resultRelInfo->ri_RelationDesc;
	MemberModification *modification;

	if (rel->rd_rel->relkind == RELKIND_VIEW)
		require_no_row_triggers(rel);
	modification = palloc0(sizeof(MemberModification));
	modification->node = node;
	modification->plan = plan;
	modification->info = node->resultRelInfo;
	modification->view = members_of_target(RelationGetRelid(rel), rel->rd_rel->relkind);
	if (node->operation != CMD_INSERT)
		prepare_for_old_rows(modification);
	if (plan->upsert != NULL && plan->upsert->columns != NIL)
		modification->seen = seen_rows_create();
	modification->takeover = take_over(&node->ps, run_member_modification, modification);
}

/*
 * lock_rows.c
 *		FOR UPDATE and FOR SHARE over rows of several sites.
 *
 * Rows are locked one at a time, as they are asked for, so that LIMIT and
 * cursors lock no more than they would on one server.
 */
#include "postgres.h"

#include "catalog/table.h"
#include "compat.h"
#include "executor/current_row.h"
#include "executor/row_lock.h"
#include "executor/scan.h"
#include "executor/takeover.h"
#include "miscadmin.h"
#include "planner/plan_nodes.h"

typedef struct Locking
{
	MemoryContext row_context;
	List	   *home_columns;	/* for each row mark; 0 if its rows are here */
	List	   *leaf_columns;	/* the same; 0 unless its table is partitioned */
} Locking;

static LockTupleMode
lock_mode(RowMarkType type)
{
	switch (type)
	{
		case ROW_MARK_EXCLUSIVE:
			return LockTupleExclusive;
		case ROW_MARK_NOKEYEXCLUSIVE:
			return LockTupleNoKeyExclusive;
		case ROW_MARK_SHARE:
			return LockTupleShare;
		default:
			return LockTupleKeyShare;
	}
}

/* False if the row has no part from this table, as under an outer join. */
static bool
find_marked_row(const ExecAuxRowMark *mark, AttrNumber home_column, TupleTableSlot *row, RowLock *lock)
{
	ExecRowMark *table = mark->rowmark;
	bool		isnull = false;
	Datum		value;

	if (table->rti != table->prti &&
		(DatumGetObjectId(ExecGetJunkAttribute(row, mark->toidAttNo, &isnull)) !=
		 table->relid ||
		 isnull))
		return false;
	value = ExecGetJunkAttribute(row, mark->ctidAttNo, &isnull);
	if (isnull)
		return false;

	lock->tid = *(ItemPointer) DatumGetPointer(value);
	lock->site = local_site();
	if (home_column != InvalidAttrNumber)
	{
		GlobalTable *global = table_require(table->relid);
		uint32		home = DatumGetUInt32(ExecGetJunkAttribute(row, home_column, &isnull));

		if (home >= (uint32) global->nhomes)
			elog(ERROR, "row has no valid home");
		lock->site = global->homes[home].primary;
	}
	return true;
}

/* Leaves the locked version where a recheck, of it or of another table's, will look for it. */
static LockOutcome
lock_marked_row(LockRowsState *node, Locking *locking, int mark_number, TupleTableSlot *row)
{
	ExecAuxRowMark *mark = list_nth(node->lr_arowMarks, mark_number);
	ExecRowMark *table = mark->rowmark;
	TupleTableSlot *version = recheck_slot(&node->lr_epqstate, table->relation, table->rti);
	LockRules	rules = {.mode = lock_mode(table->markType),.wait_policy = table->waitPolicy,
	.command_id = node->ps.state->es_output_cid,.returns_rows = list_length(node->lr_arowMarks) > 1};
	AttrNumber	leaf_column = (AttrNumber) list_nth_int(locking->leaf_columns, mark_number);
	MemoryContext caller;
	RowLock		lock;
	bool		isnull;

	ExecClearTuple(version);
	table->ermActive =
		find_marked_row(mark, (AttrNumber) list_nth_int(locking->home_columns, mark_number),
						row, &lock);
	ItemPointerSetInvalid(&table->curCtid);
	if (!table->ermActive)
		return ROW_LOCKED;

	lock.leaf = leaf_column == InvalidAttrNumber ? table->relid :
		DatumGetObjectId(ExecGetJunkAttribute(row, leaf_column, &isnull));
	caller = MemoryContextSwitchTo(locking->row_context);
	lock_rows(table->relation, &lock, 1, &rules);
	MemoryContextSwitchTo(caller);
	table->curCtid = lock.tid;
	cursor_note_lock(node->ps.state, table, &lock);
	if (lock.row != NULL)
	{
		ExecForceStoreHeapTuple(lock.row, version, false);
		ExecMaterializeSlot(version);
		version->tts_tid = shown_ctid(lock.tid, lock.site);
		version->tts_tableOid = lock.leaf;
	}
	MemoryContextReset(locking->row_context);
	return lock.outcome;
}

/* The row to return, if any. */
static TupleTableSlot *
lock_source_row(LockRowsState *node, Locking *locking, TupleTableSlot *row)
{
	bool		has_changed = false;

	for (int i = 0; i < list_length(node->lr_arowMarks); i++)
	{
		LockOutcome outcome = lock_marked_row(node, locking, i, row);

		if (outcome == ROW_SKIPPED)
			return NULL;
		has_changed |= outcome == NEWER_VERSION_LOCKED;
	}
	if (!has_changed)
		return row;

	EvalPlanQualBegin(&node->lr_epqstate);
	EvalPlanQualSetSlot(&node->lr_epqstate, row);
	return EvalPlanQualNext(&node->lr_epqstate);
}

static TupleTableSlot *
run_locking(PlanState *node)
{
	Locking    *locking = takeover_state(node);

	for (;;)
	{
		TupleTableSlot *row = ExecProcNode(outerPlanState(node));

		CHECK_FOR_INTERRUPTS();
		if (TupIsNull(row))
		{
			EvalPlanQualEnd(&((LockRowsState *) node)->lr_epqstate);
			return NULL;
		}
		row = lock_source_row((LockRowsState *) node, locking, row);
		if (!TupIsNull(row))
			return row;
	}
}

void
take_over_locking(LockRowsState *node)
{
	List	   *columns = outerPlan(node->ps.plan)->targetlist;
	List	   *home_columns = NIL;
	List	   *leaf_columns = NIL;
	bool		has_remote_rows = false;
	bool		has_foreign_tables = false;
	Locking    *locking;
	ListCell   *cell;

	foreach(cell, node->lr_arowMarks)
	{
		ExecRowMark *table = ((ExecAuxRowMark *) lfirst(cell))->rowmark;
		char		name[NAMEDATALEN];

		snprintf(name, sizeof(name), JUNK_HOME "%u", table->rowmarkId);
		home_columns = lappend_int(home_columns, ExecFindJunkAttributeInTlist(columns, name));
		snprintf(name, sizeof(name), JUNK_LEAF "%u", table->rowmarkId);
		leaf_columns = lappend_int(leaf_columns, ExecFindJunkAttributeInTlist(columns, name));
		has_remote_rows |= llast_int(home_columns) != InvalidAttrNumber;
		has_foreign_tables |= table->relation->rd_rel->relkind == RELKIND_FOREIGN_TABLE;
	}
	if (!has_remote_rows)
		return;
	if (has_foreign_tables)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot lock rows of a foreign table and of other sites in one statement"));

	locking = palloc(sizeof(Locking));
	locking->home_columns = home_columns;
	locking->leaf_columns = leaf_columns;
	locking->row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row lock",
												 ALLOCSET_DEFAULT_SIZES);
	(void) take_over(&node->ps, run_locking, locking);
}

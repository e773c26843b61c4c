/*
 * lock_rows.c
 *		FOR UPDATE and FOR SHARE over rows of several sites.
 *
 * Rows are locked in batches, but only as many as are sure to be asked for, so that
 * LIMIT and cursors lock no more than they would on one server.  No row is held while
 * an earlier one is waited for, so ORDER BY keeps two statements from a deadlock.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/table.h"
#include "compat.h"
#include "executor/copy_locks.h"
#include "executor/current_row.h"
#include "executor/demand.h"
#include "executor/row_lock.h"
#include "executor/scan.h"
#include "executor/takeover.h"
#include "miscadmin.h"
#include "planner/restriction.h"
#include "transaction/attempt.h"
#include "utils/snapmgr.h"

/* A row of the input, and a lock for each row mark; its site is NO_SITE if the row has no part there. */
typedef struct Candidate
{
	MinimalTuple tuple;
	bool		is_skipped;
	RowLock		locks[FLEXIBLE_ARRAY_MEMBER];
} Candidate;

typedef struct Locking
{
	LockRowsState *node;
	Takeover   *takeover;
	List	   *home_columns;	/* for each row mark; 0 if its rows are here */
	List	   *leaf_columns;	/* the same; 0 unless its table is partitioned */
	bool		is_watched;		/* by a function that may change the rows */
	TupleTableSlot *row;
	ExecProcNodeMtd read_input; /* if PostgreSQL does the locking */

	MemoryContext batch_context;
	List	   *batch;			/* Candidates */
	int			next;
	CommandId	locked_in;
	bool		input_has_ended;
} Locking;

/* Some candidates of the batch. */
typedef struct Span
{
	Locking    *locking;
	int			first;
	int			end;
} Span;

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

static RowLock
find_marked_row(const Locking *locking, int mark_number, TupleTableSlot *row)
{
	ExecAuxRowMark *mark = list_nth(locking->node->lr_arowMarks, mark_number);
	ExecRowMark *table = mark->rowmark;
	AttrNumber	home_column = (AttrNumber) list_nth_int(locking->home_columns, mark_number);
	AttrNumber	leaf_column = (AttrNumber) list_nth_int(locking->leaf_columns, mark_number);
	RowLock		lock = {.site = NO_SITE,.outcome = ROW_LOCKED};
	bool		isnull = false;
	Datum		value;

	if (table->rti != table->prti &&
		(DatumGetObjectId(ExecGetJunkAttribute(row, mark->toidAttNo, &isnull)) !=
		 table->relid ||
		 isnull))
		return lock;
	value = ExecGetJunkAttribute(row, mark->ctidAttNo, &isnull);
	if (isnull)
		return lock;

	lock.tid = *(ItemPointer) DatumGetPointer(value);
	lock.site = local_site();
	lock.leaf = leaf_column == InvalidAttrNumber ? table->relid :
		DatumGetObjectId(ExecGetJunkAttribute(row, leaf_column, &isnull));
	if (home_column != InvalidAttrNumber)
	{
		GlobalTable *global = table_require(table->relid);
		uint32		home = DatumGetUInt32(ExecGetJunkAttribute(row, home_column, &isnull));

		if (home >= (uint32) global->nhomes)
			elog(ERROR, "row has no valid home");
		lock.site = global->homes[home].primary;

		lock.home = (int) home;
	}
	return lock;
}

static void
aim_locks(const Locking *locking, Candidate *candidate, TupleTableSlot *row)
{
	candidate->is_skipped = false;
	for (int i = 0; i < list_length(locking->home_columns); i++)
		candidate->locks[i] = find_marked_row(locking, i, row);
}

static Candidate *
candidate_at(const Locking *locking, int position)
{
	return list_nth(locking->batch, position);
}

static bool
needs_lock(const Candidate *candidate, int mark_number)
{
	return !candidate->is_skipped && candidate->locks[mark_number].site != NO_SITE;
}

/* Returns whether no row was skipped. */
static bool
lock_for_mark(Span span, int mark_number, bool may_wait)
{
	LockRowsState *node = span.locking->node;
	ExecRowMark *table = ((ExecAuxRowMark *) list_nth(node->lr_arowMarks, mark_number))->rowmark;
	LockRules	rules = {
		.mode = lock_mode(table->markType),
		.wait_policy = may_wait ? table->waitPolicy : LockWaitSkip,
		.command_id = node->ps.state->es_output_cid,
		.returns_rows = list_length(node->lr_arowMarks) > 1,
		.allows_repeats = true
	};
	RowLock    *locks = palloc((span.end - span.first) * sizeof(RowLock));
	int			count = 0;
	bool		has_all = true;

	for (int i = span.first; i < span.end; i++)
	{
		if (needs_lock(candidate_at(span.locking, i), mark_number))
			locks[count++] = candidate_at(span.locking, i)->locks[mark_number];
	}
	if (count > 0 && list_nth_int(span.locking->home_columns, mark_number) != InvalidAttrNumber &&
		use_of_lock(table->relid, table->strength) == USE_LOCK_COPIES)
		lock_all_copies(table->relation, locks, count, &rules);
	else if (count > 0)
		lock_rows(table->relation, locks, count, &rules);
	for (int i = span.end - 1; i >= span.first; i--)
	{
		Candidate  *candidate = candidate_at(span.locking, i);

		if (!needs_lock(candidate, mark_number))
			continue;
		if (locks[--count].outcome == ROW_SKIPPED)
			cursor_lock_moved_row(node->ps.state, table->relation, &locks[count], rules);
		candidate->locks[mark_number] = locks[count];
		candidate->is_skipped = locks[count].outcome == ROW_SKIPPED;
		has_all &= !candidate->is_skipped;
	}
	pfree(locks);
	return has_all;
}

static void
lock_together(Span span)
{
	for (int i = 0; i < list_length(span.locking->home_columns); i++)
		(void) lock_for_mark(span, i, true);
}

static bool
lock_without_waiting(void *arg)
{
	const Span *span = arg;
	bool		has_all = true;

	for (int i = 0; i < list_length(span->locking->home_columns) && has_all; i++)
		has_all = lock_for_mark(*span, i, false);
	return has_all;
}

static TupleTableSlot *
show_candidate(Locking *locking, const Candidate *candidate)
{
	ExecForceStoreMinimalTuple(candidate->tuple, locking->row, false);
	return locking->row;
}

static void
forget_locks(Span span)
{
	for (int i = span.first; i < span.end; i++)
		aim_locks(span.locking, candidate_at(span.locking, i),
				  show_candidate(span.locking, candidate_at(span.locking, i)));
}

/* The candidates at its start that one request locks in order. */
static Span
first_run(Span span)
{
	Span		run = span;

	run.end = span.first + 1;
	while (run.end < span.end && list_length(span.locking->home_columns) == 1 &&
		   candidate_at(span.locking, run.end)->locks[0].site == candidate_at(span.locking, span.first)->locks[0].site)
		run.end++;
	return run;
}

/* Is it as quick to take them run by run? */
static bool
has_few_runs(Span span)
{
	SiteSet		seen = 0;

	for (; span.first < span.end; span.first = first_run(span).end)
	{
		int			site = Max(candidate_at(span.locking, span.first)->locks[0].site, 0);

		if (SITE_IN(site, seen))
			return false;
		seen |= SITE_BIT(site);
	}
	return true;
}

/* A try that meets a busy row lets go of all that it has locked. */
static void
lock_in_order(Span span)
{
	Span		half = span;
	ErrorData  *error;

	if (has_few_runs(span))
	{
		for (; span.first < span.end; span.first = first_run(span).end)
			lock_together(first_run(span));
		return;
	}
	if (try_in_subtransaction(lock_without_waiting, &span, ERRCODE_SUCCESSFUL_COMPLETION, &error))
		return;
	forget_locks(span);
	half.end = span.first = (span.first + span.end) / 2;
	lock_in_order(half);
	lock_in_order(span);
}

static bool
never_waits(const LockRowsState *node)
{
	ListCell   *cell;

	foreach(cell, node->lr_arowMarks)
	{
		if (((ExecAuxRowMark *) lfirst(cell))->rowmark->waitPolicy == LockWaitBlock)
			return false;
	}
	return true;
}

static void
drop_batch(Locking *locking)
{
	ExecClearTuple(locking->row);
	MemoryContextReset(locking->batch_context);
	locking->batch = NIL;
	locking->next = 0;
}

static void
restart_locking(Datum arg)
{
	Locking    *locking = (Locking *) DatumGetPointer(arg);

	locking->next = list_length(locking->batch);
	locking->input_has_ended = false;
}

static uint64
batch_size(const Locking *locking)
{
	const Takeover *takeover = locking->takeover;
	uint64		given = takeover->estate->es_processed;
	uint64		demand;

	if (locking->is_watched)
		return 1;
	demand = demand_on(&locking->node->ps, takeover->top,
					   takeover->asked == 0 ? ALL_ROWS : takeover->asked - Min(given, takeover->asked - 1));
	return Min(demand, LOCK_BATCH_ROWS);
}

static void
read_batch(Locking *locking)
{
	uint64		size = batch_size(locking);
	Size		bytes = 0;

	while (list_length(locking->batch) < size && bytes < LOCK_BATCH_BYTES)
	{
		TupleTableSlot *row = ExecProcNode(outerPlanState(locking->node));
		MemoryContext caller;
		Candidate  *candidate;

		locking->input_has_ended = TupIsNull(row);
		if (locking->input_has_ended)
			return;
		caller = MemoryContextSwitchTo(locking->batch_context);
		candidate = palloc(offsetof(Candidate, locks) + list_length(locking->home_columns) * sizeof(RowLock));
		candidate->tuple = ExecCopySlotMinimalTuple(row);
		aim_locks(locking, candidate, row);
		locking->batch = lappend(locking->batch, candidate);
		bytes += candidate->tuple->t_len;
		MemoryContextSwitchTo(caller);
	}
}

static void
lock_span(Span span)
{
	MemoryContext caller = MemoryContextSwitchTo(span.locking->batch_context);

	if (never_waits(span.locking->node))
		lock_together(span);
	else
		lock_in_order(span);
	MemoryContextSwitchTo(caller);
}

/* A rescan runs the callbacks of the node's expression context, once. */
static bool
next_batch(Locking *locking)
{
	ExprContext *econtext = locking->node->ps.ps_ExprContext;
	Span		all = {.locking = locking};

	drop_batch(locking);
	if (econtext->ecxt_callbacks == NULL)
		RegisterExprContextCallback(econtext, restart_locking, PointerGetDatum(locking));
	if (!locking->input_has_ended)
		read_batch(locking);
	all.end = list_length(locking->batch);
	lock_span(all);
	locking->locked_in = GetCurrentCommandId(false);
	return locking->batch != NIL;
}

/* Leaves the locked version where a recheck, of it or of another table's, will look for it. */
static void
show_lock(LockRowsState *node, int mark_number, const RowLock *lock)
{
	ExecRowMark *table = ((ExecAuxRowMark *) list_nth(node->lr_arowMarks, mark_number))->rowmark;
	TupleTableSlot *version = ExecClearTuple(recheck_slot(&node->lr_epqstate, table->relation, table->rti));

	table->ermActive = lock->site != NO_SITE;
	ItemPointerSetInvalid(&table->curCtid);
	if (!table->ermActive)
		return;
	table->curCtid = lock->tid;
	cursor_note_lock(node->ps.state, table, lock);
	if (lock->row != NULL)
	{
		ExecForceStoreHeapTuple(lock->row, version, false);
		ExecMaterializeSlot(version);
		version->tts_tid = shown_ctid(lock->tid, lock->site);
		version->tts_tableOid = lock->leaf;
	}
}

/* The row to return, if any. */
static TupleTableSlot *
take_candidate(Locking *locking)
{
	LockRowsState *node = locking->node;
	Span		own = {locking, locking->next, locking->next + 1};
	Candidate  *candidate = candidate_at(locking, locking->next++);
	bool		has_changed = false;

	/* A trigger, or a command between two fetches, may have changed it since. */
	if (!candidate->is_skipped && locking->locked_in != GetCurrentCommandId(false))
	{
		forget_locks(own);
		lock_span(own);
	}
	if (candidate->is_skipped)
		return NULL;
	for (int i = 0; i < list_length(node->lr_arowMarks); i++)
	{
		show_lock(node, i, &candidate->locks[i]);
		has_changed |= candidate->locks[i].outcome == NEWER_VERSION_LOCKED;
	}
	if (!has_changed)
		return show_candidate(locking, candidate);

	EvalPlanQualBegin(&node->lr_epqstate);
	EvalPlanQualSetSlot(&node->lr_epqstate, show_candidate(locking, candidate));
	return EvalPlanQualNext(&node->lr_epqstate);
}

static TupleTableSlot *
run_locking(PlanState *node)
{
	Locking    *locking = takeover_state(node);

	while (locking->next < list_length(locking->batch) || next_batch(locking))
	{
		TupleTableSlot *row = take_candidate(locking);

		if (!TupIsNull(row))
			return row;
		CHECK_FOR_INTERRUPTS();
	}
	EvalPlanQualEnd(&locking->node->lr_epqstate);
	return NULL;
}

/* PostgreSQL's own node would skip a row that has followed its parent, as if it were deleted. */
static TupleTableSlot *
watch_input(PlanState *input)
{
	Locking    *locking = takeover_state(input);
	LockRowsState *node = locking->node;
	TupleTableSlot *row = locking->read_input(input);
	ListCell   *cell;

	if (TupIsNull(row) || GetCurrentCommandId(false) == input->state->es_output_cid)
		return row;
	foreach(cell, node->lr_arowMarks)
	{
		ExecRowMark *table = ((ExecAuxRowMark *) lfirst(cell))->rowmark;
		TupleTableSlot *version = EvalPlanQualSlot(&node->lr_epqstate, table->relation, table->rti);
		RowLock		lock;
		HeapTupleHeader header;

		if (!table_is_global(table->relid))
			continue;
		lock = find_marked_row(locking, foreach_current_index(cell), row);
		if (lock.site == NO_SITE || !table_tuple_fetch_row_version(table->relation, &lock.tid, SnapshotAny, version))
			continue;
		header = ExecFetchSlotHeapTuple(version, false, NULL)->t_data;
		if (HeapTupleHeaderIndicatesMovedPartitions(header) &&
			TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetUpdateXid(header)))
			refuse_if_moved_with_parent(table->relation, header->t_ctid);
	}
	return row;
}

static AttrNumber
junk_column(List *columns, const char *prefix, const ExecRowMark *table)
{
	char		name[NAMEDATALEN];

	snprintf(name, sizeof(name), "%s%u", prefix, table->rowmarkId);
	return ExecFindJunkAttributeInTlist(columns, name);
}

void
take_over_locking(LockRowsState *node)
{
	List	   *columns = outerPlan(node->ps.plan)->targetlist;
	List	   *home_columns = NIL;
	List	   *leaf_columns = NIL;
	bool		has_remote_rows = false;
	bool		has_foreign_tables = false;
	bool		has_followers = false;
	Locking    *locking;
	ListCell   *cell;

	foreach(cell, node->lr_arowMarks)
	{
		ExecRowMark *table = ((ExecAuxRowMark *) lfirst(cell))->rowmark;
		GlobalTable *global = table_get(table->relid);

		home_columns = lappend_int(home_columns, junk_column(columns, JUNK_HOME, table));
		leaf_columns = lappend_int(leaf_columns, global !=NULL && global->is_partitioned ? junk_column(columns, JUNK_LEAF, table) : InvalidAttrNumber);
		has_followers |= global !=NULL && global->follows_parent;

		has_remote_rows |= llast_int(home_columns) != InvalidAttrNumber;
		has_foreign_tables |= table->relation->rd_rel->relkind == RELKIND_FOREIGN_TABLE;
	}
	if (!has_remote_rows && (!has_followers || IsA(outerPlanState(node), LockRowsState)))
		return;
	if (has_remote_rows && has_foreign_tables)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot lock rows of a foreign table and of other sites in one statement"));

	locking = palloc0(sizeof(Locking));
	locking->node = node;
	locking->home_columns = home_columns;
	locking->leaf_columns = leaf_columns;
	if (!has_remote_rows)
	{
		locking->read_input = outerPlanState(node)->ExecProcNodeReal;
		(void) take_over(outerPlanState(node), watch_input, locking);
		return;
	}
	locking->is_watched = ExecFindJunkAttributeInTlist(columns, JUNK_WATCHED) != InvalidAttrNumber;
	locking->row = ExecInitExtraTupleSlot(node->ps.state, ExecGetResultType(&node->ps),
										  ExecGetResultSlotOps(&node->ps, NULL));
	locking->batch_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row locks",
												   ALLOCSET_DEFAULT_SIZES);
	ExecAssignExprContext(node->ps.state, &node->ps);
	if (has_followers)
		cursor_opened(node->ps.state);
	locking->takeover = take_over(&node->ps, run_locking, locking);
}

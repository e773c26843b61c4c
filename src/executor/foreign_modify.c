/*
 * foreign_modify.c
 *		The wrapper's callbacks for writes that PostgreSQL's executor runs.
 *
 * Those are COPY, and writes to a linked table that is a partition or a child, or
 * has triggers here.  Rows are gathered unless something needs each one's outcome.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/member.h"
#include "compat.h"
#include "executor/foreign_modify.h"
#include "executor/member_writer.h"
#include "executor/seen_rows.h"
#include "executor/stream.h"
#include "executor/takeover.h"
#include "planner/scan_path.h"

typedef struct ForeignWrite
{
	EState	   *estate;
	ModifyTableState *node;
	ResultRelInfo *info;
	PartitionedView *table;
	Bitmapset  *default_columns;
	AttrNumber	address_column;
	AttrNumber	home_column;
	AttrNumber	old_row_column;
	TupleTableSlot *old_row;	/* for an UPDATE */
	HTAB	   *seen;			/* old rows, if a join may repeat them */
	WriteOptions options;
	MemberWriter *writer;		/* NULL before the first row */
	uint64		uncounted;		/* rows reported as written, and not yet known
								 * to be */
	uint64		counted;
	MemoryContextCallback cleanup;
} ForeignWrite;

/* Those that have gathered rows. */
static List *gathering = NIL;

uint64		rows_skipped_in_copy = 0;

static void
forget_write(void *write)
{
	gathering = list_delete_ptr(gathering, write);
}

static ForeignWrite *
begin_write(ModifyTableState *node, ResultRelInfo *info)
{
	ForeignWrite *write = palloc0(sizeof(ForeignWrite));
	ModifyTable *plan = (ModifyTable *) node->ps.plan;

	write->estate = node->ps.state;
	write->node = node;
	write->info = info;
	write->table = members_of_target(RelationGetRelid(info->ri_RelationDesc), RELKIND_FOREIGN_TABLE);
	write->options.estate = write->estate;
	write->options.role = result_check_as(info, write->estate);
	write->options.skips_conflicts = plan != NULL && plan->onConflictAction == ONCONFLICT_NOTHING;
	write->options.override = OVERRIDING_SYSTEM_VALUE;
	return write;
}

static Bitmapset *
all_columns(const ForeignWrite *write)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell,
			scanned_columns(write->table->desc,
							bms_make_singleton(-FirstLowInvalidHeapAttributeNumber)))
		columns = bms_add_member(columns, lfirst_int(cell));
	return columns;
}

static List *
attnums_of(const Bitmapset *columns)
{
	List	   *attnums = NIL;

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		attnums = lappend_int(attnums, i + FirstLowInvalidHeapAttributeNumber);
	return attnums;
}

static void
begin_modify(ModifyTableState *node, ResultRelInfo *info, List *private, int subplan, int eflags)
{
	List	   *columns = outerPlan(node->ps.plan)->targetlist;
	WritePlan  *plan = llast(private);
	ForeignWrite *write;
	ListCell   *cell;

	/* See take_over_member_modify. */
	if (linitial(private) != NULL)
		return;
	if (plan->row_defaults != NIL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("DEFAULT in several rows of VALUES is not supported on a linked table with triggers or children"),
				errhint("Leave the column out, or insert the rows one at a time."));
	info->ri_FdwState = write = begin_write(node, info);
	write->default_columns = plan->default_columns;
	write->options.override = plan->override;
	write->address_column = ExecFindJunkAttributeInTlist(columns, "ctid");
	write->home_column = ExecFindJunkAttributeInTlist(columns, JUNK_HOME);
	if (node->operation != CMD_INSERT && plan->has_joins)
		write->seen = seen_rows_create();
	if (node->operation != CMD_UPDATE)
		return;
	write->old_row_column = ExecFindJunkAttributeInTlist(columns, "wholerow");
	write->old_row = ExecInitExtraTupleSlot(write->estate, write->table->desc, &TTSOpsVirtual);
	foreach(cell, attnums_of(ExecGetUpdatedCols(info, write->estate)))
		write->options.updated_columns = bms_add_member(write->options.updated_columns,
														lfirst_int(cell));
	if (info->ri_TrigDesc != NULL && info->ri_TrigDesc->trig_update_before_row)
		write->options.updated_columns = all_columns(write);
}

/* For COPY, and for rows routed to a partition, which have all their values. */
static void
begin_insert(ModifyTableState *node, ResultRelInfo *info)
{
	ForeignWrite *write;

	if (info->ri_FdwState != NULL || info->ri_usesFdwDirectModify)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot move rows into linked partition \"%s\", which the statement also updates",
					   RelationGetRelationName(info->ri_RelationDesc)),
				errhint("A partitioned view can move rows between any members."));
	info->ri_FdwState = write = begin_write(node, info);
	if (info->ri_RootResultRelInfo == NULL)
		write->default_columns = omitted_columns(info->ri_RelationDesc,
												 attnums_of(ExecGetInsertedCols(info, write->estate)));
}

static bool
needs_each_outcome(const ForeignWrite *write)
{
	const PlannedStmt *stmt = write->estate->es_plannedstmt;

	return write->info->ri_projectReturning != NULL || write->info->ri_WithCheckOptions != NIL ||
		write->info->ri_TrigDesc != NULL || statement_has_triggers(write->estate) ||
		(stmt != NULL && stmt->hasModifyingCTE);
}

static MemberWriter *
writer_of(ForeignWrite *write)
{
	Statement  *statement = statement_find(write->estate->es_query_cxt);
	MemoryContext caller;

	if (write->writer != NULL)
		return write->writer;
	caller = MemoryContextSwitchTo(write->estate->es_query_cxt);
	write->options.returns_rows = needs_each_outcome(write);
	write->options.returned_columns = write->options.returns_rows ? all_columns(write) : NULL;

	/* A later scan of the link would see the statement's own rows. */
	write->options.is_held = statement != NULL &&
		list_member_oid(statement->links_read, write->table->members->linked->server);
	write->options.reads_later = write->options.is_held && write->options.returns_rows;
	write->writer = member_writer_begin(write->table->desc, write->table->members,
										write->options.role, &write->options);
	write->cleanup.func = forget_write;
	write->cleanup.arg = write;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &write->cleanup);
	MemoryContextSwitchTo(TopMemoryContext);
	if (!write->options.returns_rows)
		gathering = lappend(gathering, write);
	MemoryContextSwitchTo(caller);
	return write->writer;
}

/* A trigger may have given a value to a column that the statement left out. */
static Bitmapset *
columns_to_default(const ForeignWrite *write, TupleTableSlot *row)
{
	Bitmapset  *columns = bms_copy(write->table->members->generated_columns);

	for (int attnum = -1; (attnum = bms_next_member(write->default_columns, attnum)) >= 0;)
	{
		if (slot_attisnull(row, attnum))
			columns = bms_add_member(columns, attnum);
	}
	return columns;
}

static OldRow
old_row_of(const ForeignWrite *write, TupleTableSlot *source)
{
	bool		isnull;
	OldRow		old = {DatumGetObjectId(ExecGetJunkAttribute(source, write->home_column, &isnull))};

	old.tid = *(ItemPointer) DatumGetPointer(ExecGetJunkAttribute(source, write->address_column, &isnull));
	old.values = write->old_row;
	if (old.values != NULL)
		ExecStoreHeapTupleDatum(ExecGetJunkAttribute(source, write->old_row_column, &isnull), old.values);
	return old;
}

static TupleTableSlot *
write_row(ForeignWrite *write, CmdType operation, TupleTableSlot *row, TupleTableSlot *source)
{
	MemberWriter *writer = writer_of(write);
	MemoryContext caller;
	OldRow		old;
	TupleTableSlot *stored;

	if (operation != CMD_INSERT)
		old = old_row_of(write, source);
	if (write->seen != NULL && was_seen(write->seen, write->table->members, &old))
		return NULL;
	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(write->estate));
	if (operation == CMD_INSERT)
		member_insert(writer, row, columns_to_default(write, row));
	else if (operation == CMD_UPDATE)
		member_update(writer, &old, row, columns_to_default(write, row));
	else
		member_delete(writer, &old, false);
	MemoryContextSwitchTo(caller);
	if (!write->options.returns_rows)
	{
		write->uncounted++;
		return row;
	}
	member_writer_send(writer, NULL);
	(void) member_writer_wait(writer);
	stored = member_writer_next(writer);
	return stored ? ExecCopySlot(row, stored) : NULL;
}

static TupleTableSlot *
insert_row(EState *estate, ResultRelInfo *info, TupleTableSlot *row, TupleTableSlot *source)
{
	return write_row(info->ri_FdwState, CMD_INSERT, row, source);
}

/* PostgreSQL would leave the row in a partition that it no longer fits. */
static TupleTableSlot *
update_row(EState *estate, ResultRelInfo *info, TupleTableSlot *row, TupleTableSlot *source)
{
	if (info->ri_RelationDesc->rd_rel->relispartition)
		(void) ExecPartitionCheck(info, row, estate, true);
	return write_row(info->ri_FdwState, CMD_UPDATE, row, source);
}

static TupleTableSlot *
delete_row_at_link(EState *estate, ResultRelInfo *info, TupleTableSlot *row, TupleTableSlot *source)
{
	return write_row(info->ri_FdwState, CMD_DELETE, row, source);
}

static List *
writes_of(const EState *estate)
{
	List	   *writes = NIL;
	ListCell   *cell;

	foreach(cell, gathering)
	{
		if (((ForeignWrite *) lfirst(cell))->estate == estate &&
			((ForeignWrite *) lfirst(cell))->uncounted > 0)
			writes = lappend(writes, lfirst(cell));
	}
	return writes;
}

void
finish_foreign_writes(EState *estate)
{
	List	   *writes = writes_of(estate);
	ListCell   *cell;

	foreach(cell, writes)
		member_writer_send(((ForeignWrite *) lfirst(cell))->writer,
						   list_length(writes) == 1 ? estate->es_plannedstmt : NULL);
	foreach(cell, writes)
	{
		ForeignWrite *write = lfirst(cell);
		uint64		processed = member_writer_wait(write->writer);
		uint64		skipped = write->uncounted - (processed - write->counted);

		if (write->node->ps.plan == NULL)
			rows_skipped_in_copy += skipped;
		else if (write->node->canSetTag)
			estate->es_processed -= skipped;
		write->counted = processed;
		write->uncounted = 0;
	}
}

static void
end_write(EState *estate, ResultRelInfo *info)
{
	ForeignWrite *write = info->ri_FdwState;

	finish_foreign_writes(estate);
	if (write != NULL && write->writer != NULL)
		member_writer_end(write->writer);
}

static int
allowed_writes(Relation rel)
{
	return linked_table_get(RelationGetRelid(rel))->is_updatable ?
		(1 << CMD_INSERT) | (1 << CMD_UPDATE) | (1 << CMD_DELETE) :
		0;
}

void
set_link_executor_callbacks(FdwRoutine *routine)
{
	routine->IsForeignRelUpdatable = allowed_writes;
	routine->BeginForeignModify = begin_modify;
	routine->BeginForeignInsert = begin_insert;
	routine->ExecForeignInsert = insert_row;
	routine->ExecForeignUpdate = update_row;
	routine->ExecForeignDelete = delete_row_at_link;
	routine->EndForeignModify = end_write;
	routine->EndForeignInsert = end_write;
}

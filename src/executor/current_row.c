/*
 * current_row.c
 *		The plan node that gives the row that a cursor is on.
 *
 * The cursor knows a version of the row at one site.  The write needs the version
 * that it sees itself, at the primary.  In between, the transaction may have moved
 * the row any number of times.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "catalog/partitions.h"
#include "executor/current_row.h"
#include "executor/row_version.h"
#include "executor/scan.h"
#include "executor/stream.h"
#include "utils/builtins.h"
#include "utils/portal.h"

typedef struct NamedRow
{
	Oid			leaf;
	StringInfoData name;
} NamedRow;

typedef struct Move
{
	CommandId	command_id;
	NamedRow	old;
	NamedRow	new;
	int			new_home;
	RowAddress	address;		/* of the old version, at its primary */
	bool		only_follows;	/* its parent, and so has not changed */
} Move;

typedef struct OpenCursor
{
	EState	   *estate;
	List	   *moves;			/* of its tables' rows, since it was opened */
	MemoryContextCallback cleanup;

	/* The row that a write last came to by way of a replica. */
	CommandId	command_id;
	RowAddress	copy;
	RowAddress	original;
} OpenCursor;

typedef struct CurrentRowState
{
	CustomScanState base;
	ExprState  *name;
	TupleTableSlot *row;
	bool		is_found;
	bool		was_sought;
	bool		was_returned;
} CurrentRowState;

static List *open_cursors = NIL;

static void
forget_cursor(void *cursor)
{
	open_cursors = list_delete_ptr(open_cursors, cursor);
}

void
cursor_opened(EState *estate)
{
	OpenCursor *cursor;
	MemoryContext caller;

	if (open_cursors != NIL && ((OpenCursor *) llast(open_cursors))->estate == estate)
		return;
	cursor = MemoryContextAllocZero(estate->es_query_cxt, sizeof(OpenCursor));
	caller = MemoryContextSwitchTo(TopMemoryContext);
	open_cursors = lappend(open_cursors, cursor);
	MemoryContextSwitchTo(caller);
	cursor->estate = estate;
	cursor->cleanup.func = forget_cursor;
	cursor->cleanup.arg = cursor;
	MemoryContextRegisterResetCallback(estate->es_query_cxt, &cursor->cleanup);
}

/* A portal of the protocol is not listed, and knows of no moves. */
static OpenCursor *
cursor_of(const EState *estate)
{
	ListCell   *cell;

	foreach(cell, open_cursors)
	{
		if (((OpenCursor *) lfirst(cell))->estate == estate)
			return lfirst(cell);
	}
	return palloc0(sizeof(OpenCursor));
}

void
cursor_note_lock(EState *estate, ExecRowMark *mark, const RowLock *lock)
{
	if (mark->ermExtra == NULL)
		mark->ermExtra = MemoryContextAlloc(estate->es_query_cxt, sizeof(RowLock));
	*(RowLock *) mark->ermExtra = *lock;
}

static Oid
leaf_of_row(const GlobalTable *table, const TupleTableSlot *row)
{
	return table->is_partitioned ? row->tts_tableOid : table->relid;
}

static NamedRow
name_in(MemoryContext context, const GlobalTable *table, TupleTableSlot *row)
{
	NamedRow	named = {leaf_of_row(table, row)};
	RowConverter converter = make_converter(table, table_require(named.leaf));
	StringInfo	name = row_name(named.leaf, convert_row(&converter, row));
	char	   *bytes = MemoryContextAlloc(context, name->len);

	named.name = reading_buffer(memcpy(bytes, name->data, name->len), name->len);
	return named;
}

static void
note_move(OpenCursor *cursor, const Writer *writer, const RowChange *change)
{
	MemoryContext context = cursor->estate->es_query_cxt;
	Move	   *move = MemoryContextAlloc(context, sizeof(Move));
	MemoryContext caller;

	move->command_id = writer->encoder.command_id;
	move->old = name_in(context, writer->table, change->old);
	move->new = name_in(context, writer->table, change->new);
	move->new_home = change->new_home;
	move->address.site = writer->table->homes[change->old_home].primary;
	move->address.leaf = move->old.leaf;
	move->address.tid = change->tid;
	move->only_follows = change->new == change->old;
	caller = MemoryContextSwitchTo(context);
	cursor->moves = lappend(cursor->moves, move);
	MemoryContextSwitchTo(caller);
}

void
cursors_note_move(const Writer *writer, const RowChange *change)
{
	ListCell   *cell;

	foreach(cell, open_cursors)
	{
		const PlannedStmt *stmt = ((OpenCursor *) lfirst(cell))->estate->es_plannedstmt;
		List	   *tables = stmt->relationOids;

		if ((writer->is_for_group && stmt->rowMarks != NIL) ||
			list_member_oid(tables, writer->table->relid) ||
			list_member_oid(tables, partition_root(writer->table->relid)) ||
			list_member_oid(tables, leaf_of_row(writer->table, change->old)))
			note_move(lfirst(cell), writer, change);
	}
}

void
cursor_lock_moved_row(EState *estate, Relation rel, RowLock *lock, LockRules rules)
{
	ListCell   *cell;

	foreach(cell, open_cursors != NIL ? cursor_of(estate)->moves : NIL)
	{
		Move	   *move = lfirst(cell);
		StoredVersion stored;

		if (!move->only_follows || move->address.site != lock->site || move->address.leaf != lock->leaf ||
			!ItemPointerEquals(&move->address.tid, &lock->tid))
			continue;

		/* It may have been rolled back. */
		stored = stored_version(move->new.leaf, move->new_home, &move->new.name, move->command_id);
		if (!TransactionIdIsValid(stored.xmin))
			continue;
		lock->site = stored.address.site;
		lock->home = move->new_home;
		lock->tid = stored.address.tid;
		rules.command_id = move->command_id + 1;
		lock_rows(rel, lock, 1, &rules);
		if (lock->outcome != ROW_SKIPPED)
			return;
	}
}

const ItemPointerData *
cursors_address_at(int site, const Writer *writer, const RowChange *change)
{
	ListCell   *cell;

	foreach(cell, change->old != NULL ? open_cursors : NIL)
	{
		OpenCursor *cursor = lfirst(cell);

		if (cursor->copy.leaf == leaf_of_row(writer->table, change->old) &&
			cursor->copy.site == site && cursor->command_id == writer->encoder.command_id &&
			cursor->original.site == writer->table->homes[change->old_home].primary &&
			ItemPointerEquals(&cursor->original.tid, unconstify(ItemPointerData *, &change->tid)))
			return &cursor->copy.tid;
	}
	return NULL;
}

/* Rows without a key that one statement has moved cannot be told from their twins. */
static const Move *
find_move(const OpenCursor *cursor, const RowVersion *version)
{
	StringInfo	name = row_name(version->address.leaf, version->row);
	const Move *found = NULL;
	int			count = 0;
	ListCell   *cell;

	foreach(cell, cursor->moves)
	{
		const Move *move = lfirst(cell);

		if (move->old.leaf != version->address.leaf || move->command_id != version->moved_by ||
			!names_are_equal(&move->old.name, name))
			continue;
		found = move;
		count++;
	}
	if (count != 1)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot tell where the current row of the cursor has moved to"),
				errhint("Name the row by a key."));
	return found;
}

static RowVersion
version_at_primary(OpenCursor *cursor, EState *estate, const RowVersion *copy)
{
	Oid			leaf = copy->address.leaf;
	RowVersion	original;

	if (copy->address.site == table_require(leaf)->homes[copy->home].primary)
		return *copy;
	original = version_by_name(estate, leaf, copy->home, row_name(leaf, copy->row),
							   InvalidCommandId);
	if (original.fate != ROW_IS_THERE)
		raise_write_conflict(TM_Updated);
	cursor->command_id = estate->es_output_cid;
	cursor->copy = copy->address;
	cursor->original = original.address;
	return original;
}

static RowVersion
follow_row(OpenCursor *cursor, EState *estate, const RowAddress *address)
{
	RowVersion	version = version_by_address(estate, address);

	while (version.fate == ROW_HAS_MOVED)
	{
		const Move *move = find_move(cursor, &version);

		/* As on one server, the trail ends where a row leaves its partition. */
		if (move->new.leaf != move->old.leaf)
			version.fate = ROW_IS_GONE;
		else
			version = version_by_name(estate, move->new.leaf, move->new_home, &move->new.name,
									  move->command_id);
	}
	return version.fate == ROW_IS_GONE ? version : version_at_primary(cursor, estate, &version);
}

static Datum
carried_value(const PlanState *top, const char *name)
{
	AttrNumber	column = ExecFindJunkAttributeInTlist(top->plan->targetlist, name);
	bool		isnull;

	return ExecGetJunkAttribute(IsA(top, LimitState) ? ((const LimitState *) top)->subSlot :
								top->ps_ResultTupleSlot, column, &isnull);
}

/* False unless the cursor carries the address of a row of "root"; see planner/cursor.c. */
static bool
read_carried_address(Portal portal, Oid root, RowAddress *address)
{
	PlanState  *top = portal->queryDesc->planstate;
	Oid			relid;
	uint32		place;

	if (ExecFindJunkAttributeInTlist(top->plan->targetlist, JUNK_CURSOR_TID) == InvalidAttrNumber)
		return false;
	if (portal->atStart || portal->atEnd)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_CURSOR_STATE),
				errmsg("cursor \"%s\" is not positioned on a row", portal->name));
	relid = DatumGetObjectId(carried_value(top, JUNK_CURSOR_TABLE));
	place = DatumGetUInt32(carried_value(top, JUNK_CURSOR_PLACE));
	address->site = (int) (place % MAX_SITES);
	address->leaf = numbered_leaf(table_require(relid), (int) (place / MAX_SITES));
	address->tid = *(ItemPointer) DatumGetPointer(carried_value(top, JUNK_CURSOR_TID));
	return partition_root(relid) == root;
}

/* NULL unless ddb has locked the cursor's row of "root". */
static const ExecRowMark *
find_mark(const EState *estate, Oid root)
{
	for (Index i = 0; estate->es_rowmarks != NULL && i < estate->es_range_table_size; i++)
	{
		const ExecRowMark *mark = estate->es_rowmarks[i];

		if (mark != NULL && mark->ermActive && mark->ermExtra != NULL &&
			partition_root(mark->relid) == root)
			return mark;
	}
	return NULL;
}

static void
refuse_unlocked_cursor(Portal portal)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot tell which row cursor \"%s\" is on", portal->name),
			errhint("Declare the cursor FOR UPDATE."));
}

/* PostgreSQL would take a scan of other sites' rows for one that is on no row. */
static void
require_no_gathering(Portal portal)
{
	EState	   *estate = portal->queryDesc->estate;
	Statement  *statement = statement_find(estate->es_query_cxt);

	if (estate->es_rowmarks == NULL && statement != NULL && statement->site_scans != NIL)
		refuse_unlocked_cursor(portal);
}

/* PostgreSQL also raises the error for a cursor that is missing or unfit. */
static bool
ask_cursor(CurrentRowState *state, Oid relid, ItemPointer tid)
{
	PlanState  *node = &state->base.ss.ps;

	return execCurrentOf(linitial(((CustomScan *) node->plan)->custom_private),
						 node->ps_ExprContext, relid, tid);
}

/* False if the cursor is on a row of another table.  "portal" may be NULL. */
static bool
find_address(CurrentRowState *state, Portal portal, const GlobalTable *table, RowAddress *address)
{
	Oid			root = partition_root(table->relid);
	bool		is_running = portal != NULL && portal->queryDesc != NULL;
	const ExecRowMark *mark = is_running ? find_mark(portal->queryDesc->estate, root) : NULL;
	ListCell   *cell;

	if (is_running && read_carried_address(portal, root, address))
		return true;
	if (mark != NULL)
	{
		address->site = ((const RowLock *) mark->ermExtra)->site;
		address->leaf = ((const RowLock *) mark->ermExtra)->leaf;
		return ask_cursor(state, mark->relid, &address->tid);
	}
	if (is_running && table_is_split(table) && portal->queryDesc->estate->es_rowmarks == NULL)
		refuse_unlocked_cursor(portal);
	address->site = local_site();
	foreach(cell, table->leaves)
	{
		address->leaf = lfirst_oid(cell);
		if (ask_cursor(state, address->leaf, &address->tid))
			return true;
	}
	if (is_running)
		require_no_gathering(portal);
	return false;
}

static void
store_version(TupleTableSlot *row, const GlobalTable *table, const RowVersion *version)
{
	RowConverter converter = make_converter(table_require(version->address.leaf), table);

	ExecCopySlot(row, convert_row(&converter, version->row));
	row->tts_tid = version->address.tid;
	row->tts_tableOid = version->address.leaf;
	scan_slot_set_home(row, version->home);
}

/* The version is that of a split row's first part. */
static void
add_other_parts(Relation rel, RowVersion *version)
{
	LockRules	rules = {.returns_rows = true,.only_fetches = true};
	RowLock		lock = {.site = version->address.site,.tid = version->address.tid};

	lock_rows(rel, &lock, 1, &rules);
	version->address.leaf = RelationGetRelid(rel);
	version->row = MakeSingleTupleTableSlot(table_require(RelationGetRelid(rel))->desc,
											&TTSOpsHeapTuple);
	ExecStoreHeapTuple(lock.row, version->row, false);
}

static bool
seek_row(CurrentRowState *state)
{
	ScanState  *node = &state->base.ss;
	GlobalTable *table = table_require(RelationGetRelid(node->ss_currentRelation));
	bool		isnull;
	Datum		name = ExecEvalExpr(state->name, node->ps.ps_ExprContext, &isnull);
	Portal		portal = isnull ? NULL : GetPortalByName(TextDatumGetCString(name));
	RowAddress	address;
	RowVersion	version;

	if (!find_address(state, portal, table, &address) || portal == NULL)
		return false;
	if (table_is_split(table))
		address.leaf = group_table(first_group(table), AccessShareLock)->relid;
	version = follow_row(cursor_of(portal->queryDesc->estate), node->ps.state, &address);
	if (table_is_split(table) && version.fate != ROW_IS_GONE)
		add_other_parts(node->ss_currentRelation, &version);
	if (version.fate == ROW_IS_GONE || leaf_number(table, version.address.leaf) < 0)
		return false;
	store_version(state->row, table, &version);
	return true;
}

static TupleTableSlot *
next_row(ScanState *node)
{
	CurrentRowState *state = (CurrentRowState *) node;

	if (!state->was_sought)
	{
		MemoryContext caller = MemoryContextSwitchTo(node->ps.state->es_query_cxt);

		state->is_found = seek_row(state);
		state->was_sought = true;
		MemoryContextSwitchTo(caller);
	}
	if (state->was_returned || !state->is_found)
		return NULL;
	state->was_returned = true;
	return state->row;
}

/* A newer version is still the cursor's row. */
static bool
recheck_row(ScanState *node, TupleTableSlot *row)
{
	return true;
}

static void
begin_current_row(CustomScanState *node, EState *estate, int eflags)
{
	CurrentRowState *state = (CurrentRowState *) node;

	accept_any_slot(&node->ss);
	state->name = ExecInitExpr(linitial(((CustomScan *) node->ss.ps.plan)->custom_exprs),
							   &node->ss.ps);
	state->row = scan_slot_create(estate, RelationGetDescr(node->ss.ss_currentRelation));
	(void) statement_of(estate);
}

static TupleTableSlot *
exec_current_row(CustomScanState *node)
{
	return ExecScan(&node->ss, next_row, recheck_row);
}

static void
end_current_row(CustomScanState *node)
{
}

static void
restart_current_row(CustomScanState *node)
{
	((CurrentRowState *) node)->was_returned = false;
	ExecScanReScan(&node->ss);
}

static const CustomExecMethods exec_methods = {
	.CustomName = CURRENT_ROW_NODE_NAME,
	.BeginCustomScan = begin_current_row,
	.ExecCustomScan = exec_current_row,
	.EndCustomScan = end_current_row,
	.ReScanCustomScan = restart_current_row
};

static Node *
create_current_row(CustomScan *plan)
{
	CustomScanState *state = (CustomScanState *) newNode(sizeof(CurrentRowState),
														 T_CustomScanState);

	state->methods = &exec_methods;
	return (Node *) state;
}

static const CustomScanMethods current_row_methods = {CURRENT_ROW_NODE_NAME, create_current_row};

void
current_row_init(void)
{
	RegisterCustomScanMethods(&current_row_methods);
	row_version_init();
}

PG_FUNCTION_INFO_V1(ddb_row_place);

Datum
ddb_row_place(PG_FUNCTION_ARGS)
{
	int			leaf = leaf_number(table_require(PG_GETARG_OID(0)), PG_GETARG_OID(1));

	PG_RETURN_UINT32(leaf * MAX_SITES + federation_require()->local);
}

/*
 * current_row.c
 *		The plan node that gives the row that a cursor is on.
 *
 * The cursor knows a version of the row at one site.  The write needs the version
 * that it sees itself, at the primary.  In between, the transaction may have moved
 * the row any number of times.
 */
#include "postgres.h"

#include "executor/current_row.h"
#include "executor/row_lock.h"
#include "executor/row_version.h"
#include "executor/scan.h"
#include "executor/stream.h"
#include "utils/builtins.h"
#include "utils/portal.h"

typedef struct Move
{
	Oid			relid;
	CommandId	command_id;
	StringInfo	old_name;		/* see row_name */
	StringInfo	new_name;
	int			new_home;
} Move;

typedef struct OpenCursor
{
	EState	   *estate;
	List	   *moves;			/* of its tables' rows, since it was opened */
	MemoryContextCallback cleanup;

	/* The row that a write last came to by way of a replica. */
	Oid			relid;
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
	OpenCursor *cursor = MemoryContextAllocZero(estate->es_query_cxt, sizeof(OpenCursor));
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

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

static StringInfo
kept_name(const StringInfoData *name)
{
	StringInfo	kept = palloc(sizeof(StringInfoData));

	*kept = reading_buffer(memcpy(palloc(name->len), name->data, name->len), name->len);
	return kept;
}

static void
note_move(OpenCursor *cursor, const Writer *writer, const RowChange *change)
{
	StringInfo	old_name = row_name(writer->table, change->old);
	StringInfo	new_name = row_name(writer->table, change->new);
	MemoryContext caller = MemoryContextSwitchTo(cursor->estate->es_query_cxt);
	Move	   *move = palloc(sizeof(Move));

	move->relid = writer->table->relid;
	move->command_id = writer->encoder.command_id;
	move->old_name = kept_name(old_name);
	move->new_name = kept_name(new_name);
	move->new_home = change->new_home;
	cursor->moves = lappend(cursor->moves, move);
	MemoryContextSwitchTo(caller);
}

void
cursors_note_move(const Writer *writer, const RowChange *change)
{
	ListCell   *cell;

	foreach(cell, open_cursors)
	{
		OpenCursor *cursor = lfirst(cell);

		if (list_member_oid(cursor->estate->es_plannedstmt->relationOids, writer->table->relid))
			note_move(cursor, writer, change);
	}
}

const ItemPointerData *
cursors_address_at(int site, const Writer *writer, const RowChange *change)
{
	ListCell   *cell;

	foreach(cell, change->old != NULL ? open_cursors : NIL)
	{
		OpenCursor *cursor = lfirst(cell);

		if (cursor->relid == writer->table->relid && cursor->copy.site == site &&
			cursor->command_id == writer->encoder.command_id &&
			cursor->original.site == writer->table->homes[change->old_home].primary &&
			ItemPointerEquals(&cursor->original.tid, unconstify(ItemPointerData *, &change->tid)))
			return &cursor->copy.tid;
	}
	return NULL;
}

/* Rows without a key that one statement has moved cannot be told from their twins. */
static const Move *
find_move(const OpenCursor *cursor, GlobalTable *table, const RowVersion *version)
{
	StringInfo	name = row_name(table, version->row);
	const Move *found = NULL;
	int			count = 0;
	ListCell   *cell;

	foreach(cell, cursor->moves)
	{
		const Move *move = lfirst(cell);

		if (move->relid != table->relid || move->command_id != version->moved_by ||
			!names_are_equal(move->old_name, name))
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

static void
go_to_primary(OpenCursor *cursor, EState *estate, GlobalTable *table, RowVersion *version)
{
	RowAddress	copy = version->address;

	if (copy.site == table->homes[version->home].primary)
		return;
	version_by_name(estate, table, version->home, row_name(table, version->row), InvalidCommandId,
					version);
	if (version->fate != ROW_IS_THERE)
		raise_write_conflict(TM_Updated);
	cursor->relid = table->relid;
	cursor->command_id = estate->es_output_cid;
	cursor->copy = copy;
	cursor->original = version->address;
}

/* False if the row has been deleted. */
static bool
follow_row(OpenCursor *cursor, EState *estate, GlobalTable *table, RowVersion *version)
{
	version_by_address(estate, table, version);
	while (version->fate == ROW_HAS_MOVED)
	{
		const Move *move = find_move(cursor, table, version);

		version_by_name(estate, table, move->new_home, move->new_name, move->command_id, version);
	}
	if (version->fate == ROW_IS_GONE)
		return false;
	go_to_primary(cursor, estate, table, version);
	return true;
}

/* False unless the cursor carries the addresses of this table's rows; see planner/cursor.c. */
static bool
read_carried_address(Portal portal, Oid relid, RowAddress *address)
{
	PlanState  *top = portal->queryDesc->planstate;
	AttrNumber	tid = ExecFindJunkAttributeInTlist(top->plan->targetlist,
												   psprintf(JUNK_ADDRESS "%u", relid));
	AttrNumber	site = ExecFindJunkAttributeInTlist(top->plan->targetlist, JUNK_SITE);
	TupleTableSlot *row;
	bool		isnull;

	if (tid == InvalidAttrNumber)
		return false;
	row = IsA(top, LimitState) ? ((LimitState *) top)->subSlot : top->ps_ResultTupleSlot;
	if (portal->atStart || portal->atEnd || TupIsNull(row))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_CURSOR_STATE),
				errmsg("cursor \"%s\" is not positioned on a row", portal->name));
	address->site = DatumGetInt32(ExecGetJunkAttribute(row, site, &isnull));
	address->tid = *(ItemPointer) DatumGetPointer(ExecGetJunkAttribute(row, tid, &isnull));
	return true;
}

static int
site_of_locked_row(const EState *estate, Oid relid)
{
	for (Index i = 0; estate->es_rowmarks != NULL && i < estate->es_range_table_size; i++)
	{
		const ExecRowMark *mark = estate->es_rowmarks[i];

		if (mark != NULL && mark->relid == relid && mark->ermExtra != NULL)
			return ((const Home *) mark->ermExtra)->primary;
	}
	return local_site();
}

/* PostgreSQL would take a scan of other sites' rows for one that is on no row. */
static void
require_no_gathering(Portal portal)
{
	EState	   *estate = portal->queryDesc->estate;
	Statement  *statement = statement_find(estate->es_query_cxt);

	if (estate->es_rowmarks == NULL && statement != NULL && statement->site_scans != NIL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot tell which row cursor \"%s\" is on", portal->name),
				errhint("Declare the cursor FOR UPDATE."));
}

/* Returns the cursor, or NULL if it is on a row of another table. */
static Portal
find_address(CurrentRowState *state, Oid relid, RowAddress *address)
{
	ExprContext *econtext = state->base.ss.ps.ps_ExprContext;
	CurrentOfExpr *clause = linitial(((CustomScan *) state->base.ss.ps.plan)->custom_private);
	bool		isnull;
	Datum		name = ExecEvalExpr(state->name, econtext, &isnull);
	Portal		portal = isnull ? NULL : GetPortalByName(TextDatumGetCString(name));
	bool		is_on_row;

	if (portal != NULL && portal->queryDesc != NULL &&
		read_carried_address(portal, relid, address))
		return portal;

	/* This also raises the error for a cursor that is missing or unfit. */
	is_on_row = execCurrentOf(clause, econtext, relid, &address->tid);
	Assert(portal != NULL);
	if (!is_on_row)
		require_no_gathering(portal);
	address->site = site_of_locked_row(portal->queryDesc->estate, relid);
	return is_on_row ? portal : NULL;
}

static bool
seek_row(CurrentRowState *state)
{
	EState	   *estate = state->base.ss.ps.state;
	GlobalTable *table = table_require(RelationGetRelid(state->base.ss.ss_currentRelation));
	RowVersion	version = {.row = state->row};
	Portal		portal = find_address(state, table->relid, &version.address);

	if (portal == NULL ||
		!follow_row(cursor_of(portal->queryDesc->estate), estate, table, &version))
		return false;
	state->row->tts_tid = version.address.tid;
	state->row->tts_tableOid = table->relid;
	scan_slot_set_home(state->row, version.home);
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

PG_FUNCTION_INFO_V1(ddb_site_number);

Datum
ddb_site_number(PG_FUNCTION_ARGS)
{
	PG_RETURN_UINT32(federation_require()->local);
}

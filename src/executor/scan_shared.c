/*
 * scan_shared.c
 *		One far cursor for all of a statement's scans of a link.
 *
 * A link shows each new query the transaction's writes so far, and under READ
 * COMMITTED a new snapshot too.  Only a cursor keeps both as they were.  So this one
 * has a branch for each scan, and takes endless steps.  A step runs the branch that a
 * setting there names, if any, with the values in that setting, and ends with a null.
 *
 * One run is under way at a time.  If another must start, the rest of it is spooled,
 * or cut short if it is not wanted.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "executor/gathering.h"
#include "executor/scan.h"
#include "executor/takeover.h"
#include "miscadmin.h"
#include "planner/far_sql.h"
#include "planner/values.h"
#include "transaction/link.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/portal.h"

/* The cursor's number and a step's; and as a text[], that step's branch and its values. */
#define STEP_SETTING "'ddb_link.step'"
#define RUN_SETTING "'ddb_link.run'"

#define ORDER_SQL \
	"SELECT pg_catalog.set_config(" STEP_SETTING ", $1, true) IS NULL, " \
	"pg_catalog.set_config(" RUN_SETTING ", $2, true) IS NULL"

#define CUT_SHORT_SQL "SELECT pg_catalog.set_config(" STEP_SETTING ", $1, true) IS NULL"

/* The series is one step long while it is planned, or the cost would call for JIT. */
#define CURSOR_SQL \
	"SELECT found.* FROM (SELECT CASE pg_catalog.current_setting(" STEP_SETTING ") WHEN '%u ' || step " \
	"THEN pg_catalog.current_setting(" RUN_SETTING ")::text[] END AS run, '%u end ' || step AS cut " \
	"FROM (SELECT pg_catalog.generate_series(1, CASE WHEN pg_catalog.current_setting(" STEP_SETTING ", true) " \
	"LIKE '%u %%' THEN 1e18::bigint ELSE 1 END) AS step) steps OFFSET 0) given, " \
	"LATERAL ((SELECT * FROM (%s) branches WHERE given.run IS NOT NULL OFFSET 0) UNION ALL SELECT NULL) found"

#define BRANCH_SQL "(SELECT pg_catalog.record_send(scan.*) FROM (%s) scan WHERE given.run[1] = '%d' OFFSET 0)"

/* From PostgreSQL 15 on, a bound on row_number ends a scan; and it is computed for each row. */
#define CUTTABLE_SQL \
	"(SELECT record_send FROM (SELECT *, pg_catalog.row_number() OVER () FROM %s branch) numbered " \
	"WHERE row_number <= CASE pg_catalog.current_setting(" STEP_SETTING ", true) " \
	"WHEN given.cut THEN 0 ELSE 1e18::bigint END OFFSET 0)"

#define FEWEST_ROWS_ASKED 8

typedef struct SharedCursor
{
	uint32		number;
	Participant *participant;
	List	   *branches;		/* the LinkQuery of each */
	Stream		stream;
	TupleDesc	desc;
	uint64		steps;			/* whose end has been read */
	bool		is_running;
	struct SharedRun *reader;	/* NULL if the run's rows are not wanted */
} SharedCursor;

/* Lasts until its scan starts again. */
typedef struct SharedRun
{
	SharedCursor *cursor;
	RowCodec   *codec;
	bool		has_asked;
	int64		rows;			/* counted only if they are bounded */
	Tuplestorestate *rest;		/* if another run has had to start */
	TupleTableSlot *row;
} SharedRun;

/* Its values may be computed, or it may be asked for, while another role's code runs. */
static Link
link_of(const Gathering *scan)
{
	Link		link = scan->plan->link_query->link;

	return OidIsValid(link.role) ? link : link_as(link.server, scan->role);
}

static char *
pinned_text(Datum value, Oid type)
{
	int			nest_level = settings_pin();
	char	   *text = value_text(value, false, type);

	settings_unpin(nest_level);
	return text;
}

/* One that is the same for all runs is spelled out if it can be, for the far planner's sake. */
static char *
value_sql(Gathering *scan, int i, bool has_values)
{
	Node	   *expr = list_nth(((CustomScan *) scan->base.ss.ps.plan)->custom_exprs, i);
	Oid			type = scan->values.types[i];
	Datum		value = scan->values.datums[i];
	bool		isnull = scan->values.isnull[i];

	if (uses_executor_params(expr) || !(has_values || cannot_fail(expr)))
		return as_link_output(psprintf("(SELECT %s)", as_link_output(psprintf("given.run[%d]", i + 2), type)), type);
	if (!has_values)
		value = ExecEvalExpr(list_nth(scan->value_states, i), scan->value_context, &isnull);
	return as_link_output(isnull ? "NULL" : quote_literal_cstr(pinned_text(value, type)), type);
}

/* The scan's SQL without parameters.  A quote within quotes is always doubled. */
static char *
branch_sql(Gathering *scan, bool has_values)
{
	char	   *next = scan->plan->link_query->sql;
	char		quote = '\0';
	StringInfoData sql;

	initStringInfo(&sql);
	while (*next != '\0')
	{
		char		c = *next++;

		if (c == quote)
			quote = '\0';
		else if (quote == '\0' && (c == '\'' || c == '"'))
			quote = c;
		if (c == '$' && quote == '\0')
			appendStringInfo(&sql, "(%s)", value_sql(scan, (int) strtol(next, &next, 10) - 1, has_values));
		else
			appendStringInfoChar(&sql, c);
	}
	return sql.data;
}

/* "starter" has computed its values, if it is not NULL. */
static LinkQuery *
cursor_query(SharedCursor *cursor, const Statement *statement, const Gathering *starter)
{
	LinkQuery  *query = make_link_query();
	List	   *branches = NIL;
	ListCell   *cell;

	foreach(cell, statement->link_scans)
	{
		Gathering  *scan = lfirst(cell);
		Link		link = link_of(scan);
		char	   *branch;

		if (link.server != cursor->participant->server ||
			GetUserMapping(link.role, link.server)->umid != cursor->participant->mapping)
			continue;
		branch = psprintf(BRANCH_SQL, branch_sql(scan, scan == starter || scan->has_started), list_length(branches));
		branches = lappend(branches, scan->may_repeat || scan->most_rows > 0 ? psprintf(CUTTABLE_SQL, branch) : branch);
		cursor->branches = lappend(cursor->branches, scan->plan->link_query);
		query->guards = list_concat_unique_oid(query->guards, scan->plan->link_query->guards);
	}
	query->sql = psprintf(CURSOR_SQL, cursor->number, cursor->number, cursor->number, join_strings(branches, " UNION ALL "));
	query->use = USE_READ;
	return query;
}

static SharedCursor *
declare_cursor(Statement *statement, Participant *participant, const Gathering *scan, bool is_starting)
{
	static uint32 last_number = 0;
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(statement));
	SharedCursor *cursor = palloc0(sizeof(SharedCursor));

	cursor->number = ++last_number;
	cursor->participant = participant;
	cursor->desc = CreateTemplateTupleDesc(1);
	TupleDescInitEntry(cursor->desc, 1, NULL, BYTEAOID, -1, 0);
	cursor->stream.statement = statement;
	cursor->stream.context = CurrentMemoryContext;
	cursor->stream.link_query = cursor_query(cursor, statement, is_starting ? scan : NULL);
	cursor->stream.link_query->link = link_of(scan);
	cursor->stream.link_query->subject = scan->plan->link_query->subject;
	link_stream_declare_endless(&cursor->stream, cursor->desc, !is_starting || is_starting_cursor());
	statement->shared_cursors = lappend(statement->shared_cursors, cursor);
	MemoryContextSwitchTo(caller);
	return cursor;
}

static SharedCursor *
find_cursor(const Statement *statement, const Gathering *scan)
{
	ListCell   *cell;

	foreach(cell, statement->shared_cursors)
	{
		if (list_member_ptr(((SharedCursor *) lfirst(cell))->branches, scan->plan->link_query))
			return lfirst(cell);
	}
	return NULL;
}

void
keep_scans_from_later_work(Statement *statement, Oid server)
{
	ListCell   *cell;

	foreach(cell, statement->link_scans)
	{
		Gathering  *scan = lfirst(cell);

		if (scan->plan->link_query->link.server != server)
			continue;
		if (scan->streams != NIL)
			link_stream_settle(linitial(scan->streams));
		if ((!scan->has_started || scan->may_repeat) && find_cursor(statement, scan) == NULL)
			(void) declare_cursor(statement, link_reach(link_of(scan), scan->plan->link_query->subject), scan, false);
	}
}

void
keep_others_from_work(const Statement *worker, Oid server, bool writes)
{
	ListCell   *cell;

	foreach(cell, statements_in_progress())
	{
		Statement  *other = lfirst(cell);

		if (statement_is_paused(other) && other->portal->atEnd)
			continue;
		if (other != worker && (writes || other->nest_level < GetCurrentTransactionNestLevel()))
			keep_scans_from_later_work(other, server);
	}
}

/* The next row of the run that is under way. */
static bool
next_record(SharedCursor *cursor, Datum *record)
{
	bool		isnull;

	while (cursor->is_running && link_stream_next(&cursor->stream, record, &isnull))
	{
		if (!isnull)
			return true;
		cursor->steps++;
	}
	cursor->is_running = false;
	cursor->reader = NULL;
	return false;
}

static void
cut_short(SharedCursor *cursor)
{
	const char *order = psprintf("%u end " UINT64_FORMAT, cursor->number, cursor->steps + 1);
	Oid			type = TEXTOID;
	int			length = (int) strlen(order);
	Parameters	params = {1, &type, &order, &length};

	link_stream_wind_down(&cursor->stream, CUT_SHORT_SQL, &params);
}

static void
finish_run(SharedCursor *cursor)
{
	SharedRun  *run = cursor->reader;
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(run ? GetMemoryChunkContext(run) : context);
	bool		isnull = false;
	Datum		record;

	if (run != NULL)
	{
		run->rest = tuplestore_begin_heap(false, false, work_mem);
		run->row = MakeSingleTupleTableSlot(cursor->desc, &TTSOpsMinimalTuple);
	}
	else
		cut_short(cursor);
	MemoryContextSwitchTo(context);
	while (next_record(cursor, &record))
	{
		if (run != NULL)
			tuplestore_putvalues(run->rest, cursor->desc, &record, &isnull);
		MemoryContextReset(context);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

static char *
run_text(const SharedCursor *cursor, const Gathering *scan)
{
	const Values *values = &scan->values;
	ArrayBuildState *array;
	int			branch = 0;

	while (list_nth(cursor->branches, branch) != scan->plan->link_query)
		branch++;
	array = accumArrayResult(NULL, CStringGetTextDatum(psprintf("%d", branch)), false, TEXTOID, CurrentMemoryContext);
	for (int i = 0; i < values->count; i++)
		array = accumArrayResult(array,
								 values->isnull[i] ? 0 : CStringGetTextDatum(pinned_text(values->datums[i], values->types[i])),
								 values->isnull[i], TEXTOID, CurrentMemoryContext);
	return OidOutputFunctionCall(F_ARRAY_OUT, makeArrayResult(array, CurrentMemoryContext));
}

/* A reply is filled up with nulls, so it should be little longer than the run. */
static void
ask(Gathering *scan)
{
	SharedCursor *cursor = scan->shared->cursor;
	const LinkQuery *query = scan->plan->link_query;
	const char *order[2];
	Oid			types[2] = {TEXTOID, TEXTOID};
	int			lengths[2];
	Parameters	params = {lengthof(order), types, order, lengths};

	if (cursor->is_running)
		finish_run(cursor);
	order[0] = psprintf("%u " UINT64_FORMAT, cursor->number, cursor->steps + 1);
	order[1] = run_text(cursor, scan);
	for (int i = 0; i < lengthof(order); i++)
		lengths[i] = (int) strlen(order[i]);
	cursor->stream.link_query->subject = query->subject;
	cursor->stream.usage = scan->usage;
	link_stream_resume(&cursor->stream, ORDER_SQL, &params,
					   query->fetch_size > 0 ? query->fetch_size :
					   (int) Min(SMALL_RESULT_ROWS, FEWEST_ROWS_ASKED + 2 * scan->base.ss.ps.plan->plan_rows));
	cursor->is_running = scan->shared->has_asked = true;
	cursor->reader = scan->shared;
}

/* A cursor that is declared within a later savepoint would be lost in a rollback to it. */
static bool
needs_cursor(const Statement *statement, const Gathering *scan)
{
	const LinkQuery *query = scan->plan->link_query;

	if (!reads_link_again(statement, query->link.server))
		return false;
	return statement->nest_level < GetCurrentTransactionNestLevel() ||
		!link_keeps_snapshot(link_reach(link_of(scan), query->subject), statement);
}

bool
shared_start(Gathering *scan, Statement *statement)
{
	SharedCursor *cursor = find_cursor(statement, scan);
	Participant *participant;

	/* This may begin a far transaction, so it comes before the choice. */
	if (IsSubTransaction())
		keep_others_from_work(statement, scan->plan->link_query->link.server, false);
	if (cursor == NULL && (scan->plan->link_query->use == USE_WRITE || !needs_cursor(statement, scan)))
		return false;

	/* This also checks that the scan's own role may use the connection. */
	participant = link_reach(link_of(scan), scan->plan->link_query->subject);
	scan->shared = palloc0(sizeof(SharedRun));
	scan->shared->cursor = cursor ? cursor : declare_cursor(statement, participant, scan, true);
	scan->shared->codec = codec_create_for_link(scan->selected);
	if (!scan->shared->cursor->is_running && !is_starting_cursor())
		ask(scan);
	return true;
}

static bool
next_spooled_record(SharedRun *run, Datum *record)
{
	bool		isnull;

	if (run->rest == NULL || !tuplestore_gettupleslot(run->rest, true, false, run->row))
		return false;
	*record = slot_getattr(run->row, 1, &isnull);

	/* The slot must not outlive the tuple's memory. */
	*record = PointerGetDatum(DatumGetByteaPCopy(*record));
	ExecClearTuple(run->row);
	return true;
}

bool
shared_read_row(Gathering *scan)
{
	SharedRun  *run = scan->shared;
	Datum		record;

	if (!run->has_asked)
		ask(scan);
	if (!(run->cursor->reader == run ? next_record(run->cursor, &record) : next_spooled_record(run, &record)))
		return false;
	codec_get_record(run->codec, DatumGetByteaPP(record), scan->datums, scan->isnull);
	if (scan->usage != NULL)
		scan->usage->rows++;
	return true;
}

/* After its last row, the rest of the run need not be spooled. */
static TupleTableSlot *
exec_bounded_scan(PlanState *node)
{
	Gathering  *scan = (Gathering *) node;
	TupleTableSlot *row = scan->base.methods->ExecCustomScan(&scan->base);
	SharedRun  *run = scan->shared;

	if (run != NULL && ++run->rows == scan->most_rows && run->cursor->reader == run)
		run->cursor->reader = NULL;
	return row;
}

void
scan_expect_at_most(PlanState *node, int64 rows)
{
	Gathering  *scan = (Gathering *) node;

	if (scan->plan->link_query == NULL || is_taken_over(node))
		return;
	scan->most_rows = rows;
	ExecSetExecProcNode(node, exec_bounded_scan);
}

void
shared_stop(Gathering *scan)
{
	SharedRun  *run = scan->shared;

	if (run->cursor->reader == run)
		run->cursor->reader = NULL;
	if (run->rest != NULL)
		tuplestore_end(run->rest);
	scan->shared = NULL;
}

void
shared_cursors_close(Statement *statement)
{
	ListCell   *cell;

	foreach(cell, statement->shared_cursors)
		link_stream_close(&((SharedCursor *) lfirst(cell))->stream);
	statement->shared_cursors = NIL;
}

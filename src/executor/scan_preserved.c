/*
 * scan_preserved.c
 *		Keeping a transaction's later writes from a statement's scans of a link.
 *
 * A link shows each new query all that the transaction has written there.  So before
 * a write, every scan of another statement that may yet start, as an open cursor's
 * may, gets a far cursor for all the rows that it could want.  If it does start again,
 * it reads those, and checks here the conditions that vary from run to run.
 */
#include "postgres.h"

#include "executor/gathering.h"
#include "executor/scan.h"
#include "miscadmin.h"
#include "planner/values.h"

typedef struct Preserved
{
	Stream	   *stream;			/* NULL once the rows are here */
	Tuplestorestate *rows;
	TupleTableSlot *row;
} Preserved;

/* If a rollback has closed the cursor, it has also undone the writes. */
static bool
is_preserved(const Gathering *scan)
{
	return scan->preserved != NULL &&
		(scan->preserved->stream == NULL || link_stream_is_declared(scan->preserved->stream));
}

static void
preserve(Gathering *scan, const LinkQuery *query, List *exprs)
{
	EState	   *estate = scan->base.ss.ps.state;
	MemoryContext context = AllocSetContextCreate(estate->es_query_cxt, "ddb stream", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Stream	   *stream = palloc0(sizeof(Stream));
	Values		values;

	stream->link_query = copyObject(unconstify(LinkQuery *, query));
	if (!OidIsValid(query->link.role))
		stream->link_query->link.role = scan->role;
	stream->statement = statement_of(estate);
	stream->context = context;
	stream->usage = scan->usage;
	values_evaluate(&values, exprs, estate->es_param_list_info);
	link_stream_declare(stream, &values, scan->selected);

	if (scan->preserved == NULL)
		scan->preserved = MemoryContextAllocZero(estate->es_query_cxt, sizeof(Preserved));
	else
		MemoryContextDelete(scan->preserved->stream->context);
	scan->preserved->stream = stream;
	MemoryContextSwitchTo(caller);
}

static void
precede_write(Gathering *scan, List *relids)
{
	const ScanPlan *plan = scan->plan;
	List	   *values = ((CustomScan *) scan->base.ss.ps.plan)->custom_exprs;
	ListCell   *cell;

	if (scan->streams != NIL)
		link_stream_settle(linitial(scan->streams));
	if ((scan->has_started && !scan->may_start_again) || is_preserved(scan))
		return;
	if (plan->whole != NULL)
		preserve(scan, plan->whole->link_query, plan->whole_values);
	else if (plan->link_query->use == USE_READ && !uses_executor_params((Node *) values) &&
			 (cannot_fail((Node *) values) || scan->has_started))
		preserve(scan, plan->link_query, values);
	else
	{
		foreach(cell, relids)
			scan->would_see_writes |= list_member_oid(plan->link_query->tables, lfirst_oid(cell));
	}
}

void
other_scans_precede_write(const Statement *writer, Oid server, List *relids)
{
	ListCell   *other;
	ListCell   *cell;

	foreach(other, statements_in_progress())
	{
		foreach(cell, lfirst(other) == writer ? NIL : ((Statement *) lfirst(other))->link_scans)
		{
			if (((Gathering *) lfirst(cell))->plan->link_query->link.server == server)
				precede_write(lfirst(cell), relids);
		}
	}
}

static void
fetch_rows(Gathering *scan, Preserved *preserved)
{
	EState	   *estate = scan->base.ss.ps.state;
	MemoryContext context = AllocSetContextCreate(preserved->stream->context, "ddb row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);

	preserved->rows = tuplestore_begin_heap(false, false, work_mem);
	preserved->row = MakeSingleTupleTableSlot(scan->selected, &TTSOpsMinimalTuple);
	MemoryContextSwitchTo(context);
	while (link_stream_next(preserved->stream, scan->datums, scan->isnull))
	{
		tuplestore_putvalues(preserved->rows, scan->selected, scan->datums, scan->isnull);
		MemoryContextReset(context);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(preserved->stream->context);
	preserved->stream = NULL;
}

bool
preserved_start(Gathering *scan)
{
	scan->reads_preserved = is_preserved(scan);
	if (!scan->reads_preserved)
		return false;
	if (scan->preserved->stream != NULL)
		fetch_rows(scan, scan->preserved);
	tuplestore_rescan(scan->preserved->rows);
	return true;
}

bool
preserved_read_row(Gathering *scan)
{
	TupleTableSlot *row = scan->preserved->row;
	MemoryContext caller = MemoryContextSwitchTo(scan->base.ss.ps.state->es_query_cxt);
	bool		found = tuplestore_gettupleslot(scan->preserved->rows, true, false, row);

	MemoryContextSwitchTo(caller);
	for (int i = 0; found && i < scan->selected->natts; i++)
		scan->datums[i] = slot_getattr(row, i + 1, &scan->isnull[i]);
	return found;
}

void
preserved_end(Gathering *scan)
{
	if (scan->preserved != NULL && scan->preserved->stream != NULL)
		link_stream_close(scan->preserved->stream);
	if (scan->preserved != NULL && scan->preserved->rows != NULL)
		tuplestore_end(scan->preserved->rows);
	scan->preserved = NULL;
}

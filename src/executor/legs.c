/*
 * legs.c
 *		The plan node that runs a whole statement at a link, or at each member of a view.
 *
 * Members are written one after another, so that two such statements queue as they
 * would on one server, and do not deadlock.  Those at one link share a statement, and
 * so a snapshot.
 */
#include "postgres.h"

#include "catalog/member.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "executor/describe.h"
#include "executor/legs.h"
#include "executor/member_moves.h"
#include "executor/member_writer.h"
#include "executor/route.h"
#include "executor/takeover.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

typedef struct LegsState
{
	CustomScanState base;
	LegsPlan   *plan;
	PartitionedView *view;
	SiteUsage  *usage;			/* for each leg */
	bool		has_started;
	Values		values;
	Bitmapset  *members;		/* that the values leave */
	MoveCount	moves_before;
	int			next_leg;
	Stream	   *stream;			/* of the current leg, if it is at a link */
	Tuplestorestate *returned;	/* or else its rows */
	TupleTableSlot *returned_row;
} LegsState;

static void
start_legs(LegsState *state)
{
	ParamListInfo params = state->base.ss.ps.state->es_param_list_info;
	Values		pruning;

	values_evaluate(&state->values, state->plan->values, params);
	if (state->view != NULL)
	{
		values_evaluate(&pruning, state->plan->pruning_values, params);
		state->members =
			restriction_members(state->plan->restriction,
								partitioned_view_get(state->view->relid)->predicates, &pruning);
	}
	if (bms_membership(state->members) == BMS_MULTIPLE)
		state->moves_before = member_moves_so_far();
	state->has_started = true;
}

static bool
is_needed(const LegsState *state, const LinkQuery *leg)
{
	return state->view == NULL || bms_is_member(leg->member, state->members);
}

static void
run_here(LegsState *state, const LinkQuery *leg)
{
	EState	   *estate = state->base.ss.ps.state;
	SiteQuery	query = member_query(leg->sql, state->values, leg->link.role);

	if (estate->es_plannedstmt->hasReturning && state->returned == NULL)
	{
		state->returned = tuplestore_begin_heap(false, false, work_mem);
		state->returned_row =
			ExecInitExtraTupleSlot(estate, state->base.ss.ss_ScanTupleSlot->tts_tupleDescriptor,
								   &TTSOpsMinimalTuple);
	}
	if (state->returned != NULL)
		tuplestore_clear(state->returned);
	estate->es_processed += local_member_write(&query, estate->es_snapshot, state->returned);
}

/* The needed legs from "*next" on that go together, or NIL at the end. */
static List *
next_turn(const LegsState *state, int *next)
{
	List	   *turn = NIL;

	for (; *next < list_length(state->plan->legs); (*next)++)
	{
		LinkQuery  *leg = list_nth(state->plan->legs, *next);

		if (turn != NIL &&
			(!OidIsValid(leg->link.server) || leg->link.server != ((LinkQuery *) linitial(turn))->link.server))
			break;
		if (is_needed(state, leg))
			turn = lappend(turn, leg);
	}
	return turn;
}

static bool
returns_count(const LegsState *state, List *turn)
{
	return list_length(turn) > 1 && !state->base.ss.ps.state->es_plannedstmt->hasReturning;
}

/* Like a single write, it has no rows if it has changed none. */
static LinkQuery *
query_of_turn(const LegsState *state, List *turn)
{
	LinkQuery  *query;
	List	   *writes = NIL;
	List	   *results = NIL;
	List	   *subjects = NIL;
	ListCell   *cell;

	if (list_length(turn) == 1)
		return linitial(turn);
	query = copyObject((LinkQuery *) linitial(turn));
	foreach(cell, turn)
	{
		const LinkQuery *leg = lfirst(cell);

		writes = lappend(writes, psprintf("m%d AS (%s%s)", leg->member, leg->sql,
										  returns_count(state, turn) ? " RETURNING 1" : ""));
		results = lappend(results, psprintf("TABLE m%d", leg->member));
		subjects = lappend(subjects, leg->subject);
		query->guards = list_concat_unique_oid(query->guards, leg->guards);
	}
	query->subject = join_strings(subjects, " and ");
	query->sql = psprintf(returns_count(state, turn) ?
						  "WITH %s SELECT pg_catalog.count(*) FROM (%s) written HAVING pg_catalog.count(*) > 0" :
						  "WITH %s %s",
						  join_strings(writes, ", "), join_strings(results, " UNION ALL "));
	return query;
}

static void
count_written(EState *estate, Stream *stream, const Values *values)
{
	TupleDesc	desc = CreateTemplateTupleDesc(1);
	Datum		count;
	bool		isnull;

	TupleDescInitEntry(desc, 1, NULL, INT8OID, -1, 0);
	link_stream_open(stream, values, desc, NULL);
	if (stream_next(stream, &count, &isnull) && !isnull)
		estate->es_processed += DatumGetInt64(count);
	stream_close(stream);
}

static void
send_to_link(LegsState *state, List *turn, SiteUsage *usage)
{
	EState	   *estate = state->base.ss.ps.state;
	Stream	   *stream = palloc0(sizeof(Stream));
	ListCell   *cell;

	foreach(cell, state->view ? turn : NIL)
		require_member_writable(state->view, &state->view->members[((LinkQuery *) lfirst(cell))->member],
								estate->es_plannedstmt->commandType);
	stream->link_query = query_of_turn(state, turn);
	stream->statement = statement_of(estate);
	stream->context = CurrentMemoryContext;
	stream->usage = usage;
	if (returns_count(state, turn))
	{
		count_written(estate, stream, &state->values);
		return;
	}
	link_stream_open(stream, &state->values, state->base.ss.ss_ScanTupleSlot->tts_tupleDescriptor,
					 bms_num_members(state->members) <= 1 ? estate->es_plannedstmt : NULL);
	state->stream = stream;
}

/* False after the last. */
static bool
start_next_leg(LegsState *state)
{
	List	   *turn = next_turn(state, &state->next_leg);

	if (turn == NIL)
		return false;
	if (OidIsValid(((LinkQuery *) linitial(turn))->link.server))
		send_to_link(state, turn, state->usage ? &state->usage[state->next_leg - 1] : NULL);
	else
		run_here(state, linitial(turn));
	return true;
}

static void
begin_legs(CustomScanState *node, EState *estate, int eflags)
{
	LegsState  *state = (LegsState *) node;

	state->plan = linitial(((CustomScan *) node->ss.ps.plan)->custom_private);
	if (state->plan->restriction != NULL)
	{
		state->view = partitioned_view_get(state->plan->restriction->relid);
		state->members = state->plan->restriction->fragments;
	}
	if (!may_read_subqueries(state->plan->subqueries))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for a linked table in a subquery"));
	if (estate->es_plannedstmt->commandType == CMD_SELECT)
		statement_reads_link(estate, ((LinkQuery *) linitial(state->plan->legs))->link.server);
	if (estate->es_instrument)
		state->usage = palloc0(list_length(state->plan->legs) * sizeof(SiteUsage));
	if (estate->es_plannedstmt->commandType == CMD_SELECT && is_starting_cursor() &&
		(eflags & EXEC_FLAG_EXPLAIN_ONLY) == 0)
	{
		start_legs(state);
		(void) start_next_leg(state);
	}
}

static void
close_stream(LegsState *state)
{
	if (state->stream != NULL)
		stream_close(state->stream);
	state->stream = NULL;
}

static bool
read_row(LegsState *state, TupleTableSlot *row)
{
	ExprContext *econtext = state->base.ss.ps.ps_ExprContext;
	MemoryContext caller;
	bool		found;

	if (state->stream == NULL)
	{
		found = state->returned != NULL &&
			tuplestore_gettupleslot(state->returned, true, false, state->returned_row);
		if (found)
			ExecCopySlot(row, state->returned_row);
		return found;
	}
	ResetExprContext(econtext);
	caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	found = stream_next(state->stream, row->tts_values, row->tts_isnull);
	MemoryContextSwitchTo(caller);
	if (found)
		ExecStoreVirtualTuple(row);
	else
	{
		state->base.ss.ps.state->es_processed += state->stream->processed;
		close_stream(state);
	}
	return found;
}

static TupleTableSlot *
exec_legs(CustomScanState *node)
{
	LegsState  *state = (LegsState *) node;
	TupleTableSlot *row = ExecClearTuple(node->ss.ss_ScanTupleSlot);

	if (!state->has_started)
		start_legs(state);
	while (!read_row(state, row))
	{
		if (start_next_leg(state))
			continue;
		if (bms_membership(state->members) == BMS_MULTIPLE)
			require_no_missed_move(state->view, state->plan->view_conditions, state->moves_before,
								   node->ss.ps.state);
		return NULL;
	}
	return row;
}

static void
end_legs(CustomScanState *node)
{
	LegsState  *state = (LegsState *) node;

	close_stream(state);
	if (state->returned != NULL)
		tuplestore_end(state->returned);
	state->returned = NULL;
	state->has_started = false;
	state->next_leg = 0;
}

static void
explain_legs(CustomScanState *node, List *ancestors, ExplainState *es)
{
	LegsState  *state = (LegsState *) node;
	List	   *skipped = NIL;
	List	   *turn;

	for (int i = 0; state->view != NULL && i < state->view->nmembers; i++)
	{
		if (!bms_is_member(i, state->members))
			skipped = lappend(skipped, qualified_relation_name(state->view->members[i].relid));
	}
	describe_skipped(skipped, es);
	ExplainOpenGroup("Statements", "Statements", false, es);
	for (int next = 0; (turn = next_turn(state, &next)) != NIL;)
	{
		ExplainOpenGroup("Statement", NULL, true, es);
		describe_link_query(query_of_turn(state, turn), state->usage ? &state->usage[next - 1] : NULL, es);
		ExplainCloseGroup("Statement", NULL, true, es);
	}
	ExplainCloseGroup("Statements", "Statements", false, es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = LEGS_NODE_NAME,
	.BeginCustomScan = begin_legs,
	.ExecCustomScan = exec_legs,
	.EndCustomScan = end_legs,
	.ReScanCustomScan = end_legs,
	.ExplainCustomScan = explain_legs
};

static Node *
create_legs(CustomScan *plan)
{
	LegsState  *state = (LegsState *) newNode(sizeof(LegsState), T_CustomScanState);

	state->base.methods = &exec_methods;
	return (Node *) state;
}

static const CustomScanMethods legs_methods = {LEGS_NODE_NAME, create_legs};

void
legs_init(void)
{
	RegisterCustomScanMethods(&legs_methods);
}

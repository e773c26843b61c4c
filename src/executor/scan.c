/*
 * scan.c
 *		The plan node that gathers a global table's rows from its sites, or a
 *		query's from a link.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/partitions.h"
#include "catalog/pg_type.h"
#include "executor/describe.h"
#include "executor/gathering.h"
#include "executor/scan.h"
#include "executor/takeover.h"
#include "miscadmin.h"
#include "planner/planner.h"
#include "planner/restriction.h"
#include "planner/values.h"
#include "transaction/link.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

/* A virtual slot that also has the system columns of a row stored elsewhere. */
typedef struct ScanSlot
{
	VirtualTupleTableSlot base;
	Datum		system_values[-FirstLowInvalidHeapAttributeNumber];
} ScanSlot;

static TupleTableSlotOps scan_slot_ops;

static Datum
get_system_value(TupleTableSlot *slot, int attnum, bool *isnull)
{
	*isnull = false;
	return ((ScanSlot *) slot)->system_values[-attnum];
}

TupleTableSlot *
scan_slot_create(EState *estate, TupleDesc desc)
{
	return ExecInitExtraTupleSlot(estate, desc, &scan_slot_ops);
}

void
scan_slot_set_home(TupleTableSlot *slot, int home)
{
	((ScanSlot *) slot)->system_values[-HomeAttributeNumber] = Int32GetDatum(home);
}

static TupleDesc
describe_selected(const ScanPlan *plan, TupleDesc table_desc)
{
	TupleDesc	desc = CreateTemplateTupleDesc(list_length(plan->columns));
	ListCell   *cell;

	foreach(cell, plan->columns)
	{
		int			attnum = lfirst_int(cell);
		AttrNumber	position = (AttrNumber) (foreach_current_index(cell) + 1);

		/* The other system columns, and the home, are all of four bytes. */
		if (attnum > 0)
			TupleDescCopyEntry(desc, position, table_desc, (AttrNumber) attnum);
		else
			TupleDescInitEntry(desc, position, NULL,
							   attnum == SelfItemPointerAttributeNumber ? TIDOID : INT4OID, -1, 0);
	}
	return desc;
}

void
accept_any_slot(ScanState *node)
{
	CustomScan *plan = (CustomScan *) node->ps.plan;

	node->ps.scanopsfixed = false;
	node->ps.subPlan = NIL;
	ExecAssignScanProjectionInfoWithVarno(node,
										  plan->custom_scan_tlist == NIL &&
										  plan->scan.scanrelid > 0 ?
										  (int) plan->scan.scanrelid :
										  INDEX_VAR);
	node->ps.qual = ExecInitQual(node->ps.plan->qual, &node->ps);
}

static void
begin_scan(CustomScanState *node, EState *estate, int eflags)
{
	Gathering  *scan = (Gathering *) node;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	TupleDesc	desc = node->ss.ss_ScanTupleSlot->tts_tupleDescriptor;
	bool		has_system_columns;
	Statement  *statement;
	ListCell   *cell;

	scan->plan = linitial(plan->custom_private);
	has_system_columns = scan->plan->columns != NIL && linitial_int(scan->plan->columns) < 0;
	if (has_system_columns || (estate->es_epq_active != NULL && plan->scan.scanrelid > 0))
		accept_any_slot(&node->ss);
	scan->value_states = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
	values_init(&scan->values, plan->custom_exprs);
	statement = statement_of(estate);
	if (scan->plan->link_query == NULL && estate->es_epq_active == NULL)
		statement->site_scans = lappend(statement->site_scans, scan);
	if (scan->plan->link_query != NULL && scan->plan->link_query->use != USE_WRITE &&
		estate->es_epq_active == NULL)
	{
		statement_reads_link(estate, scan->plan->link_query->link.server);
		statement->link_scans = lappend(statement->link_scans, scan);
		if (eflags & EXEC_FLAG_REWIND)
			scan_expect_repeats(&node->ss.ps);
	}
	scan->role = GetUserId();
	scan->value_context = CreateExprContext(estate);
	foreach(cell, plan->custom_plans)
	{
		node->custom_ps = lappend(node->custom_ps,
								  ExecInitNode(lfirst(cell), estate,
											   eflags & ~EXEC_FLAG_REWIND));
		scan->inputs = lappend(scan->inputs, spool_create(llast(node->custom_ps)));
	}
	direct_begin(scan);

	scan->selected = describe_selected(scan->plan, desc);
	scan->datums = palloc((scan->selected->natts + 1) * sizeof(Datum));
	scan->isnull = palloc((scan->selected->natts + 1) * sizeof(bool));
	scan->row = ExecInitExtraTupleSlot(estate, desc,
									   has_system_columns ? &scan_slot_ops : &TTSOpsVirtual);
	if (plan->scan.scanrelid > 0)
		scan->row->tts_tableOid = RelationGetRelid(node->ss.ss_currentRelation);
	memset(scan->row->tts_isnull, true, desc->natts * sizeof(bool));

	if (estate->es_instrument)
		scan->usage = palloc0(MAX_SITES * sizeof(SiteUsage));
}

/* They are copied, as the scan may outlive the rows that they came from. */
void
scan_compute_values(Gathering *scan)
{
	Values	   *values = &scan->values;

	values_compute(values, scan->value_states, scan->value_context);
	for (int i = 0; i < values->count; i++)
	{
		int16		length;
		bool		by_value;

		get_typlenbyval(values->types[i], &length, &by_value);
		if (!values->isnull[i])
			values->datums[i] = datumCopy(values->datums[i], by_value, length);
	}
}

static void
start_at_link(Gathering *scan)
{
	EState	   *estate = scan->base.ss.ps.state;
	Statement  *statement = statement_of(estate);
	Stream	   *stream;

	if (shared_start(scan, statement))
		return;
	stream = palloc0(sizeof(Stream));
	stream->link_query = scan->plan->link_query;
	stream->statement = statement;
	stream->context = AllocSetContextCreate(CurrentMemoryContext, "ddb stream", ALLOCSET_DEFAULT_SIZES);
	stream->usage = scan->usage;
	link_stream_open(stream, &scan->values, scan->selected,
					 scan->plan->is_only_write && !statement_has_triggers(estate) ?
					 estate->es_plannedstmt :
					 NULL);
	scan->streams = list_make1(stream);
}

static void
start_scan(Gathering *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->value_context->ecxt_per_tuple_memory);

	scan_compute_values(scan);
	if (scan->plan->link_query != NULL)
		start_at_link(scan);
	else if (!cache_start(scan))
	{
		scan->makes_stocks = scan->runs == 1;
		scan_open_at_sites(scan);
	}
	scan->has_started = true;
	MemoryContextSwitchTo(caller);
}

/* A stream that has rows now, or else the first to get some. */
static Stream *
choose_stream(Gathering *scan)
{
	List	   *awaited = NIL;
	ListCell   *cell;

	foreach(cell, scan->streams)
	{
		Command    *command = stream_awaited(lfirst(cell));

		if (command == NULL || list_length(scan->streams) == 1)
			return lfirst(cell);
		awaited = lappend(awaited, command);
	}

	(void) commands_wait_any(awaited);
	return choose_stream(scan);
}

void
scan_finish_stream(Gathering *scan, Stream *stream)
{
	if (scan->plan->sets_tag)
		scan->base.ss.ps.state->es_processed += stream->processed;
	if (stream->stock_order != NULL)
		direct_note_stock(scan, stream);
	stream_close(stream);
	MemoryContextDelete(stream->context);
	scan->streams = list_delete_ptr(scan->streams, stream);
}

/* Sites take the same addresses, so all but this one's rows get offsets that no page has. */
ItemPointerData
shown_ctid(ItemPointerData tid, int site)
{
	int			shift = site == local_site() ? 0 : site == 0 ? local_site() : site;

	tid.ip_posid = (OffsetNumber) (tid.ip_posid % OFFSETS_PER_SITE + shift * OFFSETS_PER_SITE);
	return tid;
}

static void
show_ctid(Gathering *scan)
{
	ListCell   *cell;

	foreach(cell, scan->plan->columns)
	{
		Datum	   *value = &scan->datums[foreach_current_index(cell)];

		if (lfirst_int(cell) != SelfItemPointerAttributeNumber)
			continue;
		scan->ctid = shown_ctid(*(ItemPointer) DatumGetPointer(*value), scan->reading->site);
		*value = PointerGetDatum(&scan->ctid);
	}
}

bool
scan_read_row(Gathering *scan)
{
	if (scan->merge != NULL || (scan->plan->order != NIL && list_length(scan->streams) > 1))
		return merge_read_row(scan);
	while (scan->streams != NIL)
	{
		if (scan->reading == NULL && scan->turns != NIL)
			scan_take_turn(scan);
		else if (scan->reading == NULL || (scan->turns == NIL && stream_awaited(scan->reading) != NULL))
			scan->reading = choose_stream(scan);
		if (stream_next(scan->reading, scan->datums, scan->isnull))
		{
			if (scan->plan->restriction != NULL && scan->plan->restriction->shows_ctid)
				show_ctid(scan);
			return true;
		}
		scan_finish_stream(scan, scan->reading);
		scan->reading = NULL;
	}
	return false;
}

void
scan_store_row(Gathering *scan)
{
	TupleTableSlot *row = ExecClearTuple(scan->row);
	ListCell   *cell;

	foreach(cell, scan->plan->columns)
	{
		int			attnum = lfirst_int(cell);
		int			i = foreach_current_index(cell);

		if (attnum > 0)
		{
			row->tts_values[attnum - 1] = scan->datums[i];
			row->tts_isnull[attnum - 1] = scan->isnull[i];
		}
		else if (attnum == SelfItemPointerAttributeNumber)
		{
			require_well_formed(!scan->isnull[i], "address");
			row->tts_tid = *(ItemPointer) DatumGetPointer(scan->datums[i]);
		}
		else if (attnum == TableOidAttributeNumber && scan->plan->link_query == NULL)
			row->tts_tableOid = numbered_leaf(table_get(scan->plan->restriction->relid),
											  DatumGetInt32(scan->datums[i]));
		else
			((ScanSlot *) row)->system_values[-attnum] = scan->datums[i];
	}
	ExecStoreVirtualTuple(row);
}

static TupleTableSlot *
next_row(ScanState *node)
{
	Gathering  *scan = (Gathering *) node;
	MemoryContext caller;
	bool		found;

	if (!scan->has_started)
		start_scan(scan);
	scan->is_early = false;
	if (scan->reads_cache)
		return cache_read_row(scan) ? scan->row : ExecClearTuple(scan->row);
	caller = MemoryContextSwitchTo(node->ps.ps_ExprContext->ecxt_per_tuple_memory);
	found = scan->shared ? shared_read_row(scan) : scan_read_row(scan);
	MemoryContextSwitchTo(caller);
	if (!found)
		return ExecClearTuple(scan->row);
	scan_store_row(scan);
	return scan->row;
}

/* Does a row's newest version still pass the clauses that its site checked? */
static bool
recheck_row(ScanState *node, TupleTableSlot *row)
{
	Gathering  *scan = (Gathering *) node;
	ExprContext *econtext = scan->value_context;
	ParamListInfo statement_params = econtext->ecxt_param_list_info;
	MemoryContext caller;
	bool		passes;

	/* A join or an aggregate is here only in a subquery, which is simply run. */
	if (node->ss_currentRelation == NULL)
	{
		passes = !TupIsNull(next_row(node));
		if (passes)
			ExecCopySlot(row, scan->row);
		return passes;
	}
	if (!OidIsValid(row->tts_tableOid))
		row->tts_tableOid = scan->row->tts_tableOid;
	if (scan->recheck == NULL)
		scan->recheck =
			ExecInitQual((List *) expression_planner((Expr *) scan->plan->pushed_quals), NULL);

	ResetExprContext(econtext);
	caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	scan_compute_values(scan);
	econtext->ecxt_param_list_info = values_as_params(&scan->values);
	econtext->ecxt_scantuple = row;
	passes = ExecQual(scan->recheck, econtext);
	econtext->ecxt_param_list_info = statement_params;
	MemoryContextSwitchTo(caller);
	return passes;
}

static TupleTableSlot *
exec_scan(CustomScanState *node)
{
	return ExecScan(&node->ss, next_row, recheck_row);
}

static void
stop_reading(Gathering *scan)
{
	ListCell   *cell;

	foreach(cell, scan->streams)
		stream_close(lfirst(cell));
	if (scan->shared != NULL)
		shared_stop(scan);
	scan->streams = scan->turns = scan->stocks = NIL;
	scan->reading = NULL;
	scan->merge = NULL;
	scan->has_started = scan->makes_stocks = false;
	ExecClearTuple(scan->row);
	MemoryContextReset(scan->value_context->ecxt_per_tuple_memory);
}

static void
end_scan(CustomScanState *node)
{
	Gathering  *scan = (Gathering *) node;
	ListCell   *cell;

	direct_end_source(scan);
	stop_reading(scan);
	cache_drop(scan);
	if (scan->plan->link_query != NULL && node->ss.ps.state->es_epq_active == NULL)
		shared_cursors_close(statement_of(node->ss.ps.state));
	foreach(cell, scan->inputs)
		spool_end(lfirst(cell));
}

static void
restart_scan(CustomScanState *node)
{
	Gathering  *scan = (Gathering *) node;
	ListCell   *cell;

	if (!scan->is_early)
		stop_reading(scan);
	foreach(cell, scan->inputs)
		spool_notice_change(lfirst(cell), node->ss.ps.chgParam);
	if (node->ss.ps.chgParam != NULL && scan->plan->whole == NULL &&
		(scan->inputs != NIL ||
		 uses_executor_params((Node *) ((CustomScan *) node->ss.ps.plan)->custom_exprs)))
	{
		cache_drop(scan);
		scan->runs = 0;
	}
	ExecScanReScan(&node->ss);
}

static void
explain_scan(CustomScanState *node, List *ancestors, ExplainState *es)
{
	Gathering  *scan = (Gathering *) node;

	if (scan->plan->link_query != NULL)
		describe_link_query(scan->plan->link_query, scan->usage, es);
	else
		scan_explain_sites(scan, es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = SCAN_NODE_NAME,
	.BeginCustomScan = begin_scan,
	.ExecCustomScan = exec_scan,
	.EndCustomScan = end_scan,
	.ReScanCustomScan = restart_scan,
	.ExplainCustomScan = explain_scan
};

/* Before it is needed, they must read no rows, and be what they will be then. */
static bool
has_early_values(const Gathering *scan, bool is_certain)
{
	Node	   *values = (Node *) ((CustomScan *) scan->base.ss.ps.plan)->custom_exprs;

	return values == NULL ||
		(!uses_executor_params(values) && (is_certain || cannot_fail(values)) &&
		 (!contain_mutable_functions(values) ||
		  (!plan_shares_snapshot(scan->base.ss.ps.state->es_plannedstmt) && !is_starting_cursor())));
}

SiteSet
scan_other_sites(PlanState *node, bool is_certain, bool *is_known)
{
	Gathering  *scan = (Gathering *) node;
	MemoryContext caller = MemoryContextSwitchTo(scan->value_context->ecxt_per_tuple_memory);
	Restriction *restriction = scan->plan->restriction;
	Bitmapset  *homes = restriction->homes;
	SiteSet		sites;

	*is_known = has_early_values(scan, is_certain);
	if (*is_known && !restriction_is_final(restriction))
	{
		scan_compute_values(scan);
		homes = restriction_homes(restriction, &scan->values, node->state->es_snapshot, NULL);
	}
	*is_known |= restriction_is_final(restriction);
	sites = scan_likely_sites(scan, homes);
	MemoryContextSwitchTo(caller);
	return sites & ~SITE_BIT(local_site());
}

bool
scan_may_use_replicas(const PlanState *node)
{
	const Restriction *restriction = ((const Gathering *) node)->plan->restriction;

	return restriction->use == USE_READ && has_replicas(table_require(restriction->relid));
}

bool
is_scan(const PlanState *node)
{
	return IsA(node, CustomScanState) && ((CustomScanState *) node)->methods == &exec_methods;
}

/* The rows that it needs before it can ask its sites. */
static List *
spools_of(const Gathering *scan)
{
	return filter_spool(scan) ? lappend(list_copy(scan->inputs), filter_spool(scan)) : scan->inputs;
}

void
scan_start_at_sites(PlanState *node)
{
	Gathering  *scan = (Gathering *) node;
	ListCell   *cell;

	if (!has_early_values(scan, true) || scan_joins_groups(scan->plan) ||
		(scan->plan->filter != NULL && scan->plan->filter->source == FILTER_FROM_SITES))
		return;
	foreach(cell, spools_of(scan))
	{
		if (!spool_is_replayable(lfirst(cell)) || is_starting_cursor())
			return;
	}
	foreach(cell, scan->inputs)
		spool_fill(lfirst(cell));
	if (inputs_are_small(scan))
		start_scan(scan);
}

void
scan_work_ahead(PlanState *node)
{
	Gathering  *scan = (Gathering *) node;

	if (scan->streams != NIL && !scan->plan->locks_rows && !is_starting_cursor() && ActiveSnapshotSet())
		stream_work_ahead(linitial(scan->streams));
}

void
scan_start_over(PlanState *node)
{
	Gathering  *scan = (Gathering *) node;
	ListCell   *cell;

	stop_reading(scan);
	scan->runs = 0;
	foreach(cell, spools_of(scan))
		spool_clear(lfirst(cell));
}

/* Locks are taken one member after another, so that two statements queue. */
void
scan_start_at_link(PlanState *node, bool only_connects)
{
	Gathering  *scan = (Gathering *) node;

	if (scan->plan->link_query == NULL)
		return;
	if (only_connects)
		link_start_reaching(scan->plan->link_query->link);
	else if (!scan->has_started && scan->plan->link_query->use == USE_READ)
		start_scan(scan);
	else if (scan->streams != NIL && scan->plan->link_query->use == USE_READ)
		link_stream_begin_fetching(linitial(scan->streams));
}

void
scan_start_early(PlanState *node, bool runs_subqueries)
{
	Gathering  *scan = (Gathering *) node;

	if (scan->plan->link_query == NULL || scan->has_started ||
		(!runs_subqueries && uses_executor_params((Node *) ((CustomScan *) node->plan)->custom_exprs)))
		return;
	start_scan(scan);
	scan->is_early = true;
}

void
scan_expect_repeats(PlanState *node)
{
	Gathering  *scan = (Gathering *) node;

	if (scan->plan->link_query == NULL || scan->plan->link_query->use == USE_WRITE)
		return;
	scan->may_repeat = true;
	statement_reads_link(node->state, scan->plan->link_query->link.server);
}

static Node *
create_scan(CustomScan *plan)
{
	Gathering  *scan = (Gathering *) newNode(sizeof(Gathering), T_CustomScanState);

	scan->base.methods = &exec_methods;
	return (Node *) scan;
}

static const CustomScanMethods scan_methods = {SCAN_NODE_NAME, create_scan};

void
scan_init(void)
{
	scan_slot_ops = TTSOpsVirtual;
	scan_slot_ops.base_slot_size = sizeof(ScanSlot);
	scan_slot_ops.getsysattr = get_system_value;
	RegisterCustomScanMethods(&scan_methods);
}

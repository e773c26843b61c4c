/*
 * scan.c
 *		The plan node that gathers a global table's rows from its sites, or a
 *		query's from a link.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "executor/describe.h"
#include "executor/scan.h"
#include "executor/takeover.h"
#include "planner/planner.h"
#include "planner/restriction.h"
#include "planner/values.h"
#include "planner/values.h"
#include "transaction/link.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

/* A virtual slot that also has the system columns of a row stored elsewhere. */
typedef struct ScanSlot
{
	VirtualTupleTableSlot base;
	Datum		system_values[-FirstLowInvalidHeapAttributeNumber];
} ScanSlot;

typedef struct Gathering
{
	CustomScanState base;
	ScanPlan   *plan;
	List	   *value_states;
	Values		values;
	ExprContext *value_context; /* reset when the scan starts again */
	ExprState  *recheck;

	TupleDesc	selected;		/* the columns that the sites send */
	Datum	   *datums;
	bool	   *isnull;
	TupleTableSlot *row;

	uint32		cursor;
	bool		has_started;
	bool		is_early;		/* started before a write, and not read yet */
	List	   *streams;		/* that have rows left */
	Stream	   *reading;
	Cover	   *cover;
	SiteSet		unopened;		/* sites of it that wait for their turn */

	/* Over all loops, for EXPLAIN ANALYZE. */
	SiteUsage  *usage;
	SiteSet		sites_asked;
	Bitmapset  *fragments_needed;
	Bitmapset  *homes_needed;
} Gathering;

static TupleTableSlotOps scan_slot_ops;

static Datum
get_system_value(TupleTableSlot *slot, int attnum, bool *isnull)
{
	*isnull = false;
	return ((ScanSlot *) slot)->system_values[-attnum];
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

/* PostgreSQL has compiled the node's expressions for a plain virtual slot. */
static void
accept_any_slot(ScanState *node)
{
	node->ps.scanopsfixed = false;
	node->ps.subPlan = NIL;
	ExecAssignScanProjectionInfo(node);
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

	scan->plan = linitial(plan->custom_private);
	has_system_columns = scan->plan->columns != NIL && linitial_int(scan->plan->columns) < 0;
	if (has_system_columns || (estate->es_epq_active != NULL && plan->scan.scanrelid > 0))
		accept_any_slot(&node->ss);
	scan->value_states = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
	values_init(&scan->values, plan->custom_exprs);
	statement = statement_of(estate);
	if (scan->plan->link_query == NULL && estate->es_epq_active == NULL)
		statement->site_scans = lappend(statement->site_scans, scan);
	if (scan->plan->link_query != NULL && scan->plan->link_query->use != USE_WRITE)
		statement_reads_link(estate, scan->plan->link_query->link.server,
							 (eflags & EXEC_FLAG_REWIND) || plan->scan.plan.extParam != NULL);
	if (scan->plan->link_query != NULL && scan->plan->link_query->use != USE_WRITE && estate->es_epq_active == NULL)
		statement_of(estate)->link_scans = lappend(statement_of(estate)->link_scans, scan);
	scan->value_context = CreateExprContext(estate);

	scan->selected = describe_selected(scan->plan, desc);
	scan->datums = palloc((scan->selected->natts + 1) * sizeof(Datum));
	scan->isnull = palloc((scan->selected->natts + 1) * sizeof(bool));
	scan->row = ExecInitExtraTupleSlot(estate, desc, has_system_columns ? &scan_slot_ops : &TTSOpsVirtual);
	if (plan->scan.scanrelid > 0)
		scan->row->tts_tableOid = RelationGetRelid(node->ss.ss_currentRelation);
	memset(scan->row->tts_isnull, true, desc->natts * sizeof(bool));

	if (estate->es_instrument)
		scan->usage = palloc0(MAX_SITES * sizeof(SiteUsage));
}

/* They are copied, as the scan may outlive the rows that they came from. */
static void
compute_values(Gathering *scan)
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

static Datum
homes_array(const Bitmapset *homes)
{
	Datum	   *numbers = palloc(bms_num_members(homes) * sizeof(Datum));
	int			count = 0;

	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
		numbers[count++] = Int32GetDatum(home);
	return PointerGetDatum(construct_array(numbers, count, INT4OID, sizeof(int32), true, TYPALIGN_INT));
}

/*
 * Could the site return rows of a home that it is not asked for?  A replica's
 * address must never pass for the primary's, whatever has been pruned.
 */
static bool
needs_filter(const GlobalTable *table, const Restriction *restriction, const Cover *cover, int site)
{
	const Bitmapset *homes = restriction->use == USE_READ ? restriction->homes : table->all_homes;

	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
	{
		if (pg_popcount64(table->homes[home].sites) > 1 && SITE_IN(site, table->homes[home].sites) &&
			!bms_is_member(home, cover->homes[site]))
			return true;
	}
	return false;
}

static void
open_stream(Gathering *scan, int site, const Bitmapset *filter)
{
	Stream	   *stream = palloc0(sizeof(Stream));
	SiteQuery	query = {scan->plan->sql, scan->values, scan->plan->is_generic};

	if (filter != NULL)
	{
		int			last = query.params.count++;

		query.sql = scan->plan->filtered_sql;
		query.params.types[last] = INT4ARRAYOID;
		query.params.datums[last] = homes_array(filter);
		query.params.isnull[last] = false;
	}

	stream->site = site;
	stream->statement = statement_of(scan->base.ss.ps.state);
	if (scan->cursor == 0)
		scan->cursor = ++stream->statement->last_cursor;
	else
		query.is_generic |= scan->sites_asked != 0;
	stream->cursor = scan->cursor;
	stream->involvement = scan->plan->locks_rows ? INVOLVE_WRITE : INVOLVE_READ;
	stream->context = AllocSetContextCreate(CurrentMemoryContext, "ddb stream", ALLOCSET_DEFAULT_SIZES);
	stream->usage = scan->usage ? &scan->usage[site] : NULL;
	stream_open(stream, &query, scan->selected, stream->involvement);
	scan->streams = lcons(stream, scan->streams);
}

static void
open_streams(Gathering *scan, const GlobalTable *table, const Cover *cover, SiteSet sites)
{
	foreach_site(site, sites)
		open_stream(scan, site, needs_filter(table, scan->plan->restriction, cover, site) ?
					cover->homes[site] : NULL);
}

static bool
open_next_site(Gathering *scan)
{
	SiteSet		next = scan->unopened ? SITE_BIT(site_set_next(scan->unopened, 0)) : 0;
	MemoryContext caller = MemoryContextSwitchTo(scan->value_context->ecxt_per_tuple_memory);

	scan->unopened &= ~next;
	if (next != 0)
		open_streams(scan, table_get(scan->plan->restriction->relid), scan->cover, next);
	MemoryContextSwitchTo(caller);
	return next != 0;
}

static void
start_at_sites(Gathering *scan)
{
	EState	   *estate = scan->base.ss.ps.state;
	Restriction *restriction = scan->plan->restriction;
	GlobalTable *table = table_get(restriction->relid);
	SiteSet		here = SITE_BIT(local_site());
	Bitmapset  *fragments;
	Bitmapset  *homes;
	Cover		cover;

	homes = restriction_homes(restriction, &scan->values, estate->es_snapshot, &fragments);
	cover_reach(&cover, table, homes, restriction->use);
	cover_require(&cover);

	/* Several rows are locked site by site, in the same order from every origin, so that two statements queue. */
	if (scan->plan->locks_rows && (!OidIsValid(restriction->key_index) || restriction->key_is_array))
	{
		scan->cover = memcpy(palloc(sizeof(Cover)), &cover, sizeof(Cover));
		scan->unopened = cover.sites;
		(void) open_next_site(scan);
	}
	else
	{
		/* The other sites start first, and work while this one does. */
		open_streams(scan, table, &cover, cover.sites & ~here);
		open_streams(scan, table, &cover, cover.sites & here);
	}
	scan->sites_asked |= cover.sites;

	MemoryContextSwitchTo(estate->es_query_cxt);
	scan->fragments_needed = bms_add_members(scan->fragments_needed, fragments);
	scan->homes_needed = bms_add_members(scan->homes_needed, homes);
}

static void
require_unwritten(const LinkQuery *query, const Statement *statement)
{
	ListCell   *cell;

	foreach(cell, query->tables)
	{
		if (list_member_oid(statement->tables_written, lfirst_oid(cell)))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot scan %s again after the same statement has written there", query->subject),
					errdetail("The link would show the statement's own changes."),
					errhint("Read the table in a MATERIALIZED WITH query, or in a statement of its own."));
	}
}

static void
start_at_link(Gathering *scan)
{
	EState	   *estate = scan->base.ss.ps.state;
	Stream	   *stream = palloc0(sizeof(Stream));

	require_unwritten(scan->plan->link_query, statement_of(estate));
	stream->link_query = scan->plan->link_query;
	stream->statement = statement_of(estate);
	stream->context = AllocSetContextCreate(CurrentMemoryContext, "ddb stream", ALLOCSET_DEFAULT_SIZES);
	stream->usage = scan->usage;
	link_stream_open(stream, &scan->values, scan->selected,
					 scan->plan->is_only_write && !statement_has_triggers(estate) ? estate->es_plannedstmt : NULL);
	scan->streams = list_make1(stream);
}

static void
start_scan(Gathering *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->value_context->ecxt_per_tuple_memory);

	compute_values(scan);
	(scan->plan->link_query ? start_at_link : start_at_sites) (scan);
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

static bool
read_row(Gathering *scan)
{
	while (scan->streams != NIL || (scan->unopened != 0 && open_next_site(scan)))
	{
		if (scan->reading == NULL || stream_awaited(scan->reading) != NULL)
			scan->reading = choose_stream(scan);
		if (stream_next(scan->reading, scan->datums, scan->isnull))
			return true;

		if (scan->plan->sets_tag)
			scan->base.ss.ps.state->es_processed += scan->reading->processed;
		stream_close(scan->reading);
		MemoryContextDelete(scan->reading->context);
		scan->streams = list_delete_ptr(scan->streams, scan->reading);
		scan->reading = NULL;
	}
	return false;
}

static TupleTableSlot *
next_row(ScanState *node)
{
	Gathering  *scan = (Gathering *) node;
	TupleTableSlot *row = ExecClearTuple(scan->row);
	MemoryContext caller;
	bool		found;
	ListCell   *cell;

	if (!scan->has_started)
		start_scan(scan);
	scan->is_early = false;
	caller = MemoryContextSwitchTo(node->ps.ps_ExprContext->ecxt_per_tuple_memory);
	found = read_row(scan);
	MemoryContextSwitchTo(caller);
	if (!found)
		return row;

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
			row->tts_tid = *(ItemPointer) DatumGetPointer(scan->datums[i]);
		else
			((ScanSlot *) row)->system_values[-attnum] = scan->datums[i];
	}
	return ExecStoreVirtualTuple(row);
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
	row->tts_tableOid = scan->row->tts_tableOid;
	if (scan->recheck == NULL)
		scan->recheck = ExecInitQual((List *) expression_planner((Expr *) scan->plan->pushed_quals), NULL);

	ResetExprContext(econtext);
	caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	compute_values(scan);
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
end_scan(CustomScanState *node)
{
	Gathering  *scan = (Gathering *) node;
	ListCell   *cell;

	foreach(cell, scan->streams)
		stream_close(lfirst(cell));
	scan->streams = NIL;
	scan->reading = NULL;
	scan->unopened = 0;
	scan->has_started = false;
	ExecClearTuple(scan->row);
	MemoryContextReset(scan->value_context->ecxt_per_tuple_memory);
}

static void
restart_scan(CustomScanState *node)
{
	if (!((Gathering *) node)->is_early)
		end_scan(node);
	ExecScanReScan(&node->ss);
}

static void
explain_sites(Gathering *scan, ExplainState *es)
{
	Restriction *restriction = scan->plan->restriction;
	GlobalTable *table = table_get(restriction->relid);
	bool		is_filtered = false;
	Cover		cover;

	if (!es->analyze)
	{
		scan->fragments_needed = restriction->fragments;
		scan->homes_needed = restriction->homes;
	}
	cover_plan(&cover, table, scan->homes_needed, restriction->use, 0);
	foreach_site(site, cover.sites)
		is_filtered |= needs_filter(table, restriction, &cover, site);

	describe_sites(es->analyze ? scan->sites_asked : cover.sites, es);
	describe_skipped(skipped_fragments(table, scan->fragments_needed, scan->homes_needed), es);
	if (!es->analyze && !restriction_is_final(restriction))
		ExplainPropertyBool("Prunes at Run Time", true, es);
	describe_sql(is_filtered ? scan->plan->filtered_sql : scan->plan->sql, es);
	describe_usage(scan->sites_asked, scan->usage, es);
}

static void
explain_scan(CustomScanState *node, List *ancestors, ExplainState *es)
{
	Gathering  *scan = (Gathering *) node;

	if (scan->plan->link_query != NULL)
		describe_link_query(scan->plan->link_query, scan->usage, es);
	else
		explain_sites(scan, es);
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
	Cover		cover;

	*is_known = has_early_values(scan, is_certain);
	if (*is_known && !restriction_is_final(restriction))
	{
		compute_values(scan);
		homes = restriction_homes(restriction, &scan->values, node->state->es_snapshot, NULL);
	}
	*is_known |= restriction_is_final(restriction);
	cover_plan(&cover, table_get(restriction->relid), homes, restriction->use, 0);
	MemoryContextSwitchTo(caller);
	return cover.sites & ~SITE_BIT(local_site());
}

bool
is_scan(const PlanState *node)
{
	return IsA(node, CustomScanState) && ((CustomScanState *) node)->methods == &exec_methods;
}

void
scan_start_at_sites(PlanState *node)
{
	if (has_early_values((Gathering *) node, true))
		start_scan((Gathering *) node);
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
}

void
scans_precede_write(EState *estate, Oid relid)
{
	Statement  *statement = statement_of(estate);
	MemoryContext caller;
	ListCell   *cell;

	if (list_member_oid(statement->tables_written, relid))
		return;
	foreach(cell, statement->link_scans)
	{
		Gathering  *scan = lfirst(cell);

		if (!list_member_oid(scan->plan->link_query->tables, relid))
			continue;
		if (!scan->has_started && !uses_executor_params((Node *) ((CustomScan *) scan->base.ss.ps.plan)->custom_exprs))
		{
			start_scan(scan);
			scan->is_early = true;
		}
		if (scan->streams != NIL)
			link_stream_settle(linitial(scan->streams));
	}
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(statement));
	statement->tables_written = lappend_oid(statement->tables_written, relid);
	MemoryContextSwitchTo(caller);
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

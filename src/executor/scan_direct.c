/*
 * scan_direct.c
 *		Having an input go straight from the sites that have it to those that join it.
 *
 * The input is itself a scan.  Its other sites keep their rows as stocks and tell only how
 * many there are, so that its spool holds this site's rows alone.  The joining sites then
 * fetch the stocks.  If that turns out to be a poor plan, they are gathered here instead.
 */
#include "postgres.h"

#include "executor/describe.h"
#include "executor/gathering.h"
#include "executor/scan.h"
#include "executor/site_input.h"
#include "libpq/pqformat.h"
#include "transaction/cut.h"
#include "utils/timestamp.h"

/* Less than this is not worth new connections. */
#define MIN_DIRECT_BYTES (256 * 1024)

/* For so long, in ms, a site is not asked again to fetch from one that did not deliver. */
#define RETRY_INTERVAL 60000

typedef struct Delivery
{
	Flow	   *flows[MAX_SITES];	/* to each site, by the site that they
									 * came from */
	const char *detour;			/* why rows came through this site */
} Delivery;

/* By the site that fetched, and the one that failed it. */
static TimestampTz failed_at[MAX_SITES][MAX_SITES];

/* False unless the node only passes on columns as its sites send them. */
static bool
find_columns(const Gathering *source, List **columns)
{
	const Plan *plan = source->base.ss.ps.plan;
	ListCell   *cell;

	if (source->plan->restriction == NULL || source->plan->locks_rows ||
		source->plan->filter != NULL || plan->qual != NIL)
		return false;
	foreach(cell, plan->targetlist)
	{
		Var		   *var = (Var *) lfirst_node(TargetEntry, cell)->expr;
		int			column = list_length(source->plan->columns);

		if (!IsA(var, Var) || var->varattno <= 0)
			return false;
		while (column > 0 && list_nth_int(source->plan->columns, column - 1) != var->varattno)
			column--;
		if (column == 0)
			return false;
		*columns = lappend_int(*columns, column);
	}
	return true;
}

void
direct_begin(Gathering *scan)
{
	for (int input = -1; (input = bms_next_member(scan->plan->direct_inputs, input)) >= 0;)
	{
		PlanState  *source = ((Spool *) list_nth(scan->inputs, input))->input;
		StockOrder *order = palloc0(sizeof(StockOrder));

		if (!is_scan(source) || !find_columns((Gathering *) source, &order->columns))
			continue;
		order->input = input + 1;
		order->table = table_get(scan->plan->restriction->relid);
		order->routing = list_nth(scan->plan->routing, input);
		((Gathering *) source)->stock_order = order;
		scan->delivery = scan->delivery ? scan->delivery : palloc0(sizeof(Delivery));
	}
}

/* NULL unless the input is direct. */
static Gathering *
source_of(const Spool *spool)
{
	return is_scan(spool->input) && ((Gathering *) spool->input)->stock_order != NULL ?
		(Gathering *) spool->input :
		NULL;
}

void
direct_note_stock(Gathering *source, Stream *stream)
{
	MemoryContext caller = MemoryContextSwitchTo(source->value_context->ecxt_per_tuple_memory);
	Stock	   *stock = get_stock(&stream->current->reply);

	source->stocks = lappend(source->stocks, stock);
	MemoryContextSwitchTo(caller);
	if (stream->usage != NULL)
		stream->usage->rows += stock->rows;
	if (source->base.ss.ps.instrument != NULL)
		InstrUpdateTupleCount(source->base.ss.ps.instrument, (double) stock->rows);
}

static List *
stocks_of(const Spool *spool)
{
	return source_of(spool) ? source_of(spool)->stocks : NIL;
}

/* A spool that lacks rows is read again, and its scan then brings them all here. */
void
fill_inputs(Gathering *scan)
{
	ListCell   *cell;
	ListCell   *stock;

	foreach(cell, scan->inputs)
	{
		Spool	   *spool = lfirst(cell);

		if (spool->stocked > 0)
			spool_clear(spool);
		spool_fill(spool);
		foreach(stock, stocks_of(spool))
		{
			spool->stocked += (double) ((Stock *) lfirst(stock))->rows;
			spool->bytes += (double) ((Stock *) lfirst(stock))->size;
		}
		spool->count += spool->stocked;
	}
}

Bitmapset *
direct_homes(const Spool *spool)
{
	Bitmapset  *homes = NULL;
	ListCell   *cell;

	foreach(cell, stocks_of(spool))
		homes = bms_add_members(homes, ((Stock *) lfirst(cell))->homes);
	return homes;
}

/* Those of all inputs that have rows for any of these homes. */
static List *
stocks_for(const Gathering *scan, const Bitmapset *homes)
{
	List	   *stocks = NIL;
	ListCell   *input;
	ListCell   *cell;

	foreach(input, scan->inputs)
	{
		foreach(cell, stocks_of(lfirst(input)))
		{
			Stock	   *stock = lfirst(cell);

			if (stock->rows > 0 && (stock->homes == NULL || bms_overlap(stock->homes, homes)))
				stocks = lappend(stocks, stock);
		}
	}
	return stocks;
}

static const Bitmapset *
all_homes(const Gathering *scan)
{
	return table_get(scan->plan->restriction->relid)->all_homes;
}

static Flow *
flows_to(Gathering *scan, int site)
{
	Flow	  **flows = &scan->delivery->flows[site];

	if (*flows == NULL)
		*flows = MemoryContextAllocZero(scan->base.ss.ps.state->es_query_cxt, MAX_SITES * sizeof(Flow));
	return *flows;
}

void
direct_release(Gathering *scan)
{
	ListCell   *input;
	ListCell   *cell;

	foreach(input, scan->inputs)
	{
		Gathering  *source = source_of(lfirst(input));

		if (source == NULL)
			continue;
		foreach(cell, source->stocks)
			stream_release_stock(statement_of(scan->base.ss.ps.state),
								 ((Stock *) lfirst(cell))->site, source->cursor);
		source->stocks = NIL;
	}
}

/* The join was never run, though its input had been started. */
void
direct_end_source(Gathering *source)
{
	ListCell   *cell;

	foreach(cell, source->streams)
	{
		Stream	   *stream = lfirst(cell);

		if (stream->stock_order != NULL)
			stream_release_stock(stream->statement, stream->site, stream->cursor);
	}
}

static void
note_detour(Gathering *scan, const char *reason)
{
	scan->delivery->detour = MemoryContextStrdup(scan->base.ss.ps.state->es_query_cxt, reason);
}

void
direct_give_up(Gathering *scan, const char *reason)
{
	List	   *stocks = stocks_for(scan, all_homes(scan));
	ListCell   *cell;

	if (stocks == NIL)
		return;
	stocks_gather(stocks, all_homes(scan), inputs_here(scan), flows_to(scan, local_site()));
	foreach(cell, scan->inputs)
		((Spool *) lfirst(cell))->stocked = 0;
	direct_release(scan);
	note_detour(scan, reason);
}

static char *
describe_failure(int to, int from)
{
	return psprintf("%s could not fetch from %s", site_name(to), site_name(from));
}

/* NULL if there is none. */
static const char *
reason_for_detour(const Gathering *scan, const Cover *cover)
{
	int64		bytes = 0;
	ListCell   *cell;

	if (cover->sites == SITE_BIT(local_site()))
		return "no other site needed them";
	foreach_site(site, cover->sites)
	{
		foreach(cell, stocks_for(scan, cover->homes[site]))
		{
			Stock	   *stock = lfirst(cell);

			if (!TimestampDifferenceExceeds(failed_at[site][stock->site], GetCurrentTimestamp(),
											RETRY_INTERVAL))
				return describe_failure(site, stock->site);
		}
	}
	foreach(cell, stocks_for(scan, all_homes(scan)))
		bytes += ((Stock *) lfirst(cell))->size;
	return bytes < MIN_DIRECT_BYTES && ddb_join_strategy != STRATEGY_DIRECT ? "they were few" : NULL;
}

static void
send_pull(const Gathering *scan, Stream *stream, const Bitmapset *homes)
{
	List	   *stocks = stocks_for(scan, homes);
	StringInfo	body = makeStringInfo();
	StringInfo	no_rows = makeStringInfo();
	ListCell   *cell;

	if (stocks == NIL)
		return;
	put_pull(body, stocks, homes);
	foreach(cell, scan->inputs)
		put_input(body, foreach_current_index(cell) + 1,
				  ((Spool *) lfirst(cell))->row->tts_tupleDescriptor, 0, no_rows);
	stream_send_pull(stream, body);
}

static bool
has_pulled(Gathering *scan, int site, int failed)
{
	if (failed == NO_SITE)
		return true;
	failed_at[site][failed] = GetCurrentTimestamp();
	note_detour(scan, describe_failure(site, failed));
	return false;
}

/* This site too uses new connections, as its own wait behind the other sites' fetching. */
static bool
pull_everywhere(Gathering *scan, const Cover *cover, List *streams)
{
	int			here = local_site();
	List	   *stocks = SITE_IN(here, cover->sites) ? stocks_for(scan, cover->homes[here]) : NIL;
	bool		is_complete = true;
	ListCell   *cell;

	foreach(cell, streams)
		send_pull(scan, lfirst(cell), cover->homes[((Stream *) lfirst(cell))->site]);
	if (stocks != NIL)
		is_complete = has_pulled(scan, here,
								 stocks_pull(stocks, cover->homes[here], inputs_here(scan),
											 flows_to(scan, here)));
	foreach(cell, streams)
	{
		Stream	   *stream = lfirst(cell);

		if (stream->pull != NULL)
			is_complete &= has_pulled(scan, stream->site,
									  get_pull_outcome(stream_await_pull(stream),
													   flows_to(scan, stream->site)));
	}
	return is_complete;
}

bool
direct_deliver(Gathering *scan, const Cover *cover, List *streams)
{
	Cut		   *cut = cut_find(scan->base.ss.ps.state->es_snapshot);
	const char *reason;

	if (scan->delivery == NULL || cover->sites == 0 || stocks_for(scan, all_homes(scan)) == NIL)
		return true;
	reason = reason_for_detour(scan, cover);
	if (reason != NULL)
	{
		direct_give_up(scan, reason);
		return true;
	}

	/* A site that had to start over would lose what it had fetched. */
	if (cut != NULL)
		cut_settle(cut, cover->sites);
	if (pull_everywhere(scan, cover, streams))
		return true;
	direct_release(scan);
	fill_inputs(scan);
	return false;
}

static void
explain_flow(int from, int to, const Flow *flow, ExplainState *es)
{
	if (es->format == EXPLAIN_FORMAT_TEXT)
	{
		ExplainPropertyText(psprintf("From %s to %s", site_name(from), site_name(to)),
							psprintf("rows=" UINT64_FORMAT " bytes=" UINT64_FORMAT, flow->rows,
									 flow->bytes),
							es);
		return;
	}
	ExplainOpenGroup("Transfer", NULL, true, es);
	ExplainPropertyText("From", site_name(from), es);
	ExplainPropertyText("To", site_name(to), es);
	ExplainPropertyUInteger("Rows", NULL, flow->rows, es);
	ExplainPropertyUInteger("Bytes", NULL, flow->bytes, es);
	ExplainCloseGroup("Transfer", NULL, true, es);
}

void
direct_explain(const Gathering *scan, ExplainState *es)
{
	const Delivery *delivery = scan->delivery;
	List	   *names = NIL;
	ListCell   *cell;

	if (delivery == NULL)
		return;
	foreach(cell, scan->inputs)
	{
		if (source_of(lfirst(cell)) != NULL)
			names = lappend(names, psprintf(SCAN_INPUT_NAME, foreach_current_index(cell) + 1));
	}
	ExplainPropertyList("Direct Inputs", names, es);
	if (!es->analyze)
		return;
	if (delivery->detour != NULL)
		ExplainPropertyText("Gathered Here As", delivery->detour, es);
	ExplainOpenGroup("Transfers", "Transfers", false, es);
	foreach_site(from, federation_require()->sites)
	{
		foreach_site(to, federation_require()->sites)
		{
			if (delivery->flows[to] != NULL && delivery->flows[to][from].bytes > 0)
				explain_flow(from, to, &delivery->flows[to][from], es);
		}
	}
	ExplainCloseGroup("Transfers", "Transfers", false, es);
}

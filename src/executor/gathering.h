/*
 * gathering.h
 *		The inside of the scan node, shared by the files named scan*.c only.
 */
#ifndef DDB_GATHERING_H
#define DDB_GATHERING_H

#include "executor/spool.h"
#include "executor/stream.h"

/* What a filter turned out to be. */
typedef enum Reducer
{
	REDUCER_NONE,
	REDUCER_KEYS,
	REDUCER_BLOOM
} Reducer;

typedef struct Gathering
{
	CustomScanState base;
	ScanPlan   *plan;
	List	   *value_states;
	Values		values;
	ExprContext *value_context; /* reset when the scan starts again */
	ExprState  *recheck;
	List	   *inputs;			/* Spools */

	TupleDesc	selected;		/* the columns that the sites send */
	Datum	   *datums;
	bool	   *isnull;
	ItemPointerData ctid;
	TupleTableSlot *row;

	uint32		cursor;
	int			runs;			/* that asked the sites */
	bool		has_started;
	bool		reads_cache;
	bool		is_early;		/* started with its cursor, and not read yet */
	List	   *streams;		/* that have rows left */
	List	   *turns;			/* the SiteQuery of each, if they are opened
								 * one by one */
	Stream	   *reading;
	struct Merge *merge;
	struct RowCache *cache;
	struct Delivery *delivery;	/* if any of its inputs is direct */

	/* For a link; see scan_shared.c. */
	Oid			role;
	bool		may_repeat;
	int64		most_rows;		/* see scan_expect_at_most */
	struct SharedRun *shared;	/* instead of a stream */

	/* If it is itself a direct input. */
	StockOrder *stock_order;
	bool		makes_stocks;	/* in this run; a later one brings all rows
								 * here */
	List	   *stocks;

	/* Over all loops, for EXPLAIN ANALYZE. */
	SiteUsage  *usage;
	SiteSet		sites_asked;
	Bitmapset  *fragments_needed;
	Bitmapset  *homes_needed;
	Reducer		reducer;
	double		reducer_keys;
	int			kept_after;
	const char *replanned_for;
} Gathering;

/* scan.c */
extern void scan_compute_values(Gathering *scan);
extern void scan_finish_stream(Gathering *scan, Stream *stream);

/* The next row of any stream goes to "row", with its values in CurrentMemoryContext. */
extern bool scan_read_row(Gathering *scan);
extern void scan_store_row(Gathering *scan);

/* scan_sites.c */
extern void scan_open_at_sites(Gathering *scan);
extern void scan_take_turn(Gathering *scan);
extern SiteSet scan_likely_sites(const Gathering *scan, const Bitmapset *homes);
extern void scan_explain_sites(Gathering *scan, ExplainState *es);

/* Is it of a split table?  Its SQL then runs here, as a query over all sites. */
extern bool scan_joins_groups(const ScanPlan *plan);

/* A query's SQL can be given a filter, or be summarised, by wrapping it. */
typedef struct Wrapping
{
	const char *before;
	const char *after;
	Values		params;			/* numbered after the scan's values and its
								 * homes */
} Wrapping;

/* Returns a stream for each site that the scan needs. */
extern List *scan_ask_sites(Gathering *scan, const ScanPlan *plan, const Wrapping *wrapping,
							TupleDesc desc);

/* scan_inputs.c */
extern bool inputs_are_small(const Gathering *scan);
extern bool inputs_are_surprising(const Gathering *scan);
extern Bitmapset *homes_with_input(Gathering *scan, const GlobalTable *table, Bitmapset *homes);
extern QueryEnvironment *inputs_here(const Gathering *scan);

/* Send all but their last part, and leave that in each stream. */
extern void send_inputs(Gathering *scan, const GlobalTable *table, const Cover *cover, List *streams);

/* scan_direct.c */
extern void direct_begin(Gathering *scan);
extern void direct_note_stock(Gathering *source, Stream *stream);
extern void direct_end_source(Gathering *source);
extern void fill_inputs(Gathering *scan);

/* Those that other sites have kept rows of the input for. */
extern Bitmapset *direct_homes(const Spool *spool);

/* False if that failed; the inputs are then whole, and the streams of no use. */
extern bool direct_deliver(Gathering *scan, const Cover *cover, List *streams);

/* Make the inputs whole. */
extern void direct_give_up(Gathering *scan, const char *reason);
extern void direct_release(Gathering *scan);
extern void direct_explain(const Gathering *scan, ExplainState *es);

/* scan_filter.c; false if no row can pass. */
extern bool filter_prepare(Gathering *scan, Wrapping *wrapping);
extern void filter_by_array(Gathering *scan, const KeyFilter *filter, Datum array, Wrapping *wrapping);
extern Spool *filter_spool(const Gathering *scan);

/* scan_merge.c */
extern bool merge_read_row(Gathering *scan);

/* scan_shared.c; false if this run needs no shared cursor.  A row goes to "datums". */
extern bool shared_start(Gathering *scan, Statement *statement);
extern bool shared_read_row(Gathering *scan);
extern void shared_stop(Gathering *scan);
extern void shared_cursors_close(Statement *statement);

/* scan_cache.c; false if this run has to ask the sites. */
extern bool cache_start(Gathering *scan);
extern bool cache_read_row(Gathering *scan);
extern void cache_drop(Gathering *scan);

#endif

/*
 * stream.h
 *		The rows of a query at one site or link, as they arrive.
 */
#ifndef DDB_STREAM_H
#define DDB_STREAM_H

#include "executor/site_cursor.h"
#include "executor/stock.h"

/* What EXPLAIN ANALYZE shows for a site. */
typedef struct SiteUsage
{
	uint64		rows;
	uint64		bytes;
	uint64		requests;
	double		wait_ms;
	double		work_ms;		/* there */
} SiteUsage;

typedef struct Stream
{
	int			site;
	LinkQuery  *link_query;		/* instead of a site */
	Statement  *statement;
	uint32		cursor;
	Involvement involvement;	/* of the requests after the first */
	MemoryContext context;
	SiteUsage  *usage;			/* may be NULL */
	bool		never_waits;	/* for a lock */

	/* If not 0, how many more rows are wanted; none is then read ahead. */
	uint64		demand;

	StringInfo	input;			/* what is yet to be sent of the query's
								 * inputs, or NULL */
	Request    *sent_input;
	Request    *pull;

	/*
	 * If set, the site keeps the rows, and its one reply ends with that
	 * stock.
	 */
	const StockOrder *stock_order;

	int			ncolumns;

	QueryDesc  *local;
	bool		has_worked_ahead;
	TupleTableSlot *row_ahead;	/* if so; NULL at the end */

	RowCodec   *codec;
	Request    *pending;		/* sent, and not yet read */
	Request    *current;
	bool		has_more;		/* that is not yet asked for */
	uint32		rows_left;		/* in the current reply */
	int			size;			/* to ask for next */
	bool		commits;		/* the pending request does, by itself */
	uint64		processed;		/* the row count of a write */
	struct Cut *cut;			/* until the site has agreed to it */
	struct LinkReading *link;
} Stream;

/* The statement that "estate" runs; a node calls it first as it begins. */
extern Statement *statement_of(EState *estate);

/* PostgreSQL has compiled the node's expressions for a plain virtual slot. */
extern void accept_any_slot(ScanState *node);

/* A client may keep a portal while it uses others. */
extern bool statement_is_paused(const Statement *statement);

/* The statement whose stable function is running, if they share a state of each link; or 0. */
extern uint32 current_lender(void);

/* Count a scan of a link, at the start of the statement. */
extern void statement_reads_link(EState *estate, Oid server);

/* Set the fields up to "demand", and the rest to zero; this then sends the query. */
extern void stream_open(Stream *stream, const SiteQuery *query, TupleDesc desc, Involvement first);
extern void stream_close(Stream *stream);

/* Before that, send what "input" has so far. */
extern void stream_send_input(Stream *stream);

/* If it is this site's, compute its first row now. */
extern void stream_work_ahead(Stream *stream);

/* Before even that, have the site fetch stocks; see put_pull. */
extern void stream_send_pull(Stream *stream, const StringInfoData *body);
extern StringInfo stream_await_pull(Stream *stream);

/* Have a site drop its stock, without waiting for that. */
extern void stream_release_stock(Statement *statement, int site, uint32 cursor);

/* What stream_next would wait for, or NULL. */
extern Command *stream_awaited(const Stream *stream);

/* Values are allocated in CurrentMemoryContext, or last until the next call. */
extern bool stream_next(Stream *stream, Datum *values, bool *isnull);

/* link_stream.c; "may_commit" says that a write is all that its statement does. */
extern void link_stream_open(Stream *stream, const Values *values, TupleDesc desc,
							 const PlannedStmt *may_commit);

/*
 * Or declare a cursor that has no end, and pauses once a reply ends with a null.  Unless
 * it "waits", the link gets it with the first resumption, which runs "sql" and fetches.
 */
extern void link_stream_declare_endless(Stream *stream, TupleDesc desc, bool waits);
extern void link_stream_resume(Stream *stream, const char *sql, const Parameters *params, int rows);

/* Unless it has paused, run "sql" before its next fetch, which should bring it to a pause. */
extern void link_stream_wind_down(Stream *stream, const char *sql, const Parameters *params);

extern void link_stream_close(Stream *stream);
extern Command *link_stream_awaited(const Stream *stream);
extern bool link_stream_next(Stream *stream, Datum *values, bool *isnull);

/* If it was opened for a cursor, and has yet to ask for rows, ask now. */
extern void link_stream_begin_fetching(Stream *stream);

/* If a result that was thought small must start over as a cursor, do so now. */
extern void link_stream_settle(Stream *stream);

extern void usage_add_wait(SiteUsage *usage, instr_time start);

#endif

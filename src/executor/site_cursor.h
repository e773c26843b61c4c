/*
 * site_cursor.h
 *		A query running on this site's own rows, for a statement here or elsewhere.
 */
#ifndef DDB_SITE_CURSOR_H
#define DDB_SITE_CURSOR_H

#include "executor/execdesc.h"
#include "executor/site_plan.h"
#include "transaction/request.h"

extern void site_cursor_init(void);

/* A table of the plan whose layout the snapshot predates, or InvalidOid. */
extern Oid	table_changed_after(const PlannedStmt *stmt, Snapshot snapshot);

/* For a SELECT of a statement here.  It lives in CurrentMemoryContext. */
extern QueryDesc *local_cursor_open(const SiteQuery *query, Snapshot snapshot);
extern TupleTableSlot *local_cursor_next(QueryDesc *cursor);
extern void local_cursor_close(QueryDesc *cursor);

/* This site's share of the write that "outer" runs.  Returns its row count. */
extern uint64 local_plan_write(PlannedStmt *stmt, const EState *outer, Tuplestorestate *returned);

/*
 * Returns its row count; "returned" may be NULL.  Its AFTER triggers, and so its
 * foreign keys, wait for the end of the statement that it is part of.
 */
extern uint64 local_member_write(const SiteQuery *query, Snapshot snapshot, Tuplestorestate *returned);

/*
 * The body of REQUEST_QUERY is a cursor number, whether that cursor is new, limits on bytes
 * and on rows, a query, and its inputs.  That of REQUEST_FETCH is the first four, and that of
 * REQUEST_INPUT the first two and the last.  Their reply is whether more rows may follow, the
 * row count of a write, and about that many bytes of rows, counted; REQUEST_INPUT has none.
 * News, as in news.h, precedes a query and ends such a reply.
 *
 * REQUEST_STOCK is a REQUEST_QUERY with a StockOrder before the query, and its reply has a
 * stock in place of rows.  REQUEST_PULL has the first two, and then what put_pull writes.
 */
extern void put_site_query(StringInfo out, const SiteQuery *query);

#endif

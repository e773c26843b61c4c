/*
 * stock.h
 *		Rows of an input that a site keeps, for the joining sites to fetch from it.
 *
 * A stock is a temporary file of the backend that serves the origin, and goes with that
 * backend's cursor.  So the query has the statement's snapshot and rights.  Those who
 * fetch it have connections of their own, which only read the file.
 */
#ifndef DDB_STOCK_H
#define DDB_STOCK_H

#include "catalog/table.h"
#include "executor/execdesc.h"
#include "storage/fd.h"
#include "transaction/serve.h"

/* How to make an input of a query's rows. */
typedef struct StockOrder
{
	int			input;			/* its number, from 1 */
	List	   *columns;		/* among the query's, from 1 */
	const GlobalTable *table;	/* the join's anchor */
	List	   *routing;		/* see make_router */
} StockOrder;

typedef struct Stock
{
	int			site;
	const char *path;
	uint64		token;			/* that the file begins with */
	int64		size;
	uint64		rows;
	Bitmapset  *homes;			/* that have rows; NULL if they are not routed */
} Stock;

/* What one site has fetched from another. */
typedef struct Flow
{
	uint64		rows;
	uint64		bytes;
} Flow;

extern void put_stock_order(Request *request, const StockOrder *order);
extern StockOrder *get_stock_order(Call *call);
extern void put_stock(StringInfo out, const Stock *stock);
extern Stock *get_stock(StringInfo in);
extern void put_homes(StringInfo out, const Bitmapset *homes);
extern Bitmapset *get_homes(StringInfo in);

/* For other uses than joins: a stock of any bytes, which are fetched by "home". */
extern File stock_create(Stock *stock);
extern void stock_add_block(Stock *stock, File file, int home, uint32 rows, const StringInfoData *bytes);

/* Run the query to its end.  The stock lasts until the file is closed. */
extern File stock_fill(Stock *stock, const StockOrder *order, QueryDesc *query);

/*
 * A request is a stock, the wanted homes, and a position, at first 0.  Its reply is the
 * next position, a count of rows, and those rows as parts of an input.
 */
extern bytea *stock_read(StringInfo request);

/*
 * stock_pull.c.  These add the rows for "homes" to "inputs", which must have each input
 * already, and count them in "flows", by site.
 */

/* Over new connections.  Returns a site that did not deliver, or NO_SITE. */
extern int	stocks_pull(List *stocks, const Bitmapset *homes, QueryEnvironment *inputs, Flow *flows);

/* Over those of this transaction.  Raises any failure. */
extern void stocks_gather(List *stocks, const Bitmapset *homes, QueryEnvironment *inputs, Flow *flows);

/* The same two for such bytes, of another site.  The first gives NULL if that did not deliver. */
extern StringInfo stock_pull_bytes(const Stock *stock, int home);
extern StringInfo stock_gather_bytes(const Stock *stock, int home);

/* The two ends of REQUEST_PULL.  Its body ends with a part of each input. */
extern void put_pull(StringInfo out, List *stocks, const Bitmapset *homes);
extern QueryEnvironment *serve_pull(Call *call);
extern int	get_pull_outcome(StringInfo reply, Flow *flows);

#endif

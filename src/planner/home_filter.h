/*
 * home_filter.h
 *		SQL by which a site leaves out the copies that another is asked for.
 */
#ifndef DDB_HOME_FILTER_H
#define DDB_HOME_FILTER_H

#include "catalog/table.h"
#include "nodes/pathnodes.h"

/* These are for the deparser only.  The table's rows are at "rti". */
extern void add_table_entry(Query *query, const GlobalTable *table);
extern Expr *home_expression(const GlobalTable *table, int rti);

/* Is the row in one of the homes that the parameter lists, given whether the first is one of them? */
extern Node *home_filter(GlobalTable *table, int rti, int parameter, bool wants_first);

/* Of that test, for one row. */
extern Cost home_filter_cost(const GlobalTable *table);

/* An integer array. */
extern Const *homes_constant(const Bitmapset *homes);

/* Add to a scan of this site's own rows a condition that leaves out those that it must not see. */
extern bool hides_rows_here(const GlobalTable *table, bool may_lag);
extern void hide_lagging_rows(PlannerInfo *root, RelOptInfo *rel, Oid relid);

#endif

/*
 * unused_columns.h
 *		Taking out the outputs of a subquery that nothing reads.
 *
 * PostgreSQL does some of this too, but after the column groups have been chosen.
 */
#ifndef DDB_UNUSED_COLUMNS_H
#define DDB_UNUSED_COLUMNS_H

#include "nodes/parsenodes.h"

/* The Vars that refer to each entry of the range table, by its index; also through joins. */
extern List **vars_by_entry(Query *query);

/* Holds the place of a column. */
extern Expr *unused_column(void);

/* These change queries in place.  "vars" are all that read the subquery. */
extern void drop_unused_columns(Query *subquery, List *vars);
extern void drop_unused_cte_columns(Query *owner, CommonTableExpr *cte);

#endif

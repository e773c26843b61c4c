/*
 * site_parallel.h
 *		Running a site's query with PostgreSQL's parallel workers.
 */
#ifndef DDB_SITE_PARALLEL_H
#define DDB_SITE_PARALLEL_H

#include "executor/execdesc.h"

/* May this server give a query any workers? */
extern bool parallel_is_available(void);

/* For a plan that needs parallel mode: false if the query must be planned without. */
extern bool parallel_plan_is_usable(const PlannedStmt *stmt);

/* For a query that has started, with None_Receiver, if its plan needs parallel mode. */
extern TupleTableSlot *parallel_next(QueryDesc *query);
extern void parallel_end(QueryDesc *query);

#endif

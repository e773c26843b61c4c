/*
 * route.h
 *		Running a statement whole at one site.
 */
#ifndef DDB_ROUTE_H
#define DDB_ROUTE_H

#include "executor/execdesc.h"
#include "planner/plan_nodes.h"

typedef struct RouteChoice RouteChoice;

extern void route_init(void);

/*
 * Before the executor starts: put the plan to run in query->plannedstmt.  If the
 * result is not NULL, pass it to route_begin once the executor has started.
 */
extern RouteChoice *route_choose(QueryDesc *query, Route *route, int eflags);
extern void route_begin(QueryDesc *query, RouteChoice *choice);

/* The executor is about to ask a route for "count" rows, or for all if 0. */
extern void route_expect(QueryDesc *query, uint64 count);

/* The other end checks none of the caller's privileges, and a plan only those that it uses. */
extern bool may_read_subqueries(List *subqueries);

#endif

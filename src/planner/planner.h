/*
 * planner.h
 *		The planner's hooks, and what the executor asks of it later.
 */
#ifndef DDB_PLANNER_H
#define DDB_PLANNER_H

#include "nodes/params.h"
#include "planner/plan_nodes.h"
#include "planner/strategy.h"

extern void planner_init(void);

/* Plan for this site's own rows. */
extern PlannedStmt *plan_locally(Query *query, const char *sql, int options, ParamListInfo params);

/* Plan for the rows of all sites. */
extern PlannedStmt *plan_by_strategy(Query *query, const char *sql, int options,
									 ParamListInfo params, JoinStrategy strategy);

/* The other ways to run a routed statement, made once and kept with the plan. */
extern ShippedQuery *route_shipped_query(Route *route);
extern PlannedStmt *route_general_plan(Route *route, const char *sql, ParamListInfo params);

/* The plan for the session's view of the copies, as it is now. */
extern PlannedStmt *choice_plan(CopyChoice *choice, const char *sql, ParamListInfo params,
								bool may_lag);

/* The tables in other modes than sync that a write to this one may have to use. */
extern List *copies_for_write(Oid relid, bool only_inserts);

/* Could two copies of what it reads give different results, as under a LIMIT? */
extern bool route_is_arbitrary(Route *route);

/* Does each site that holds rows to change hold all that the statement joins to them? */
extern bool route_is_colocated(Route *route, const char *sql, ParamListInfo params);

/* Might a function that it calls, or another action of its rules, read global tables with its snapshot? */
extern bool plan_shares_snapshot(const PlannedStmt *stmt);

/* That, or does it use them itself? */
extern bool plan_may_need_cut(const PlannedStmt *stmt);

/* No cache has this number, so an item that names it is only a mark. */
#define LENDS_SNAPSHOT_MARK (-1)

/* Does it only read, and call functions that run queries, all of them with its snapshot? */
static inline bool
plan_lends_snapshot(const PlannedStmt *stmt)
{
	const PlanInvalItem *last = stmt->invalItems ? llast(stmt->invalItems) : NULL;

	return last != NULL && IsA(last, PlanInvalItem) && last->cacheId == LENDS_SNAPSHOT_MARK;
}

/* A walker that puts ddb's own setval and currval in an expression. */
extern bool redirect_calls(Node *node, void *context);

extern bool is_planning(void);

/* Is that under CURSOR_OPT_MAY_LAG? */
extern bool plan_may_lag(void);

#endif

/*
 * cursor.h
 *		Planning cursors, and writes WHERE CURRENT OF them.
 */
#ifndef DDB_CURSOR_H
#define DDB_CURSOR_H

#include "planner/planning.h"

/* Is each row of a cursor without FOR UPDATE one row of this table? */
extern bool cursor_is_on(const Planning *planning, PlannerInfo *root, Index rti);
extern void prepare_cursor(Planning *planning, PlannerInfo *root, Index rti);

/* Is it one of the columns that prepare_cursor added? */
extern bool is_cursor_address(PlannerInfo *root, Node *expr);

/* What a site is to select for such a column of its query; NULL for any other expression. */
extern Node *address_at_site(Node *expr, const Query *query);
extern Node *place_expression(Oid relid, int rti);

/* The options to plan with for other sites' rows, given the plan for local ones. */
extern int	cursor_options(const Planning *planning, const PlannedStmt *local_plan);
extern PlannedStmt *scroll_like_local_plan(PlannedStmt *routed);

/* A statement that runs whole at another site can neither go back nor say where it is. */
extern bool cursor_can_go(const Route *route);

extern bool is_positioned(const Query *write);

/* If the relation is written WHERE CURRENT OF, leave it one path and return true. */
extern bool use_current_row(PlannerInfo *root, RelOptInfo *rel);

#endif

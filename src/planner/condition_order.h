/*
 * condition_order.h
 *		The order and form in which sites test a table's conditions.
 */
#ifndef DDB_CONDITION_ORDER_H
#define DDB_CONDITION_ORDER_H

#include "nodes/pathnodes.h"

/* The relation's RestrictInfos. */
extern List *conditions_in_order(PlannerInfo *root, const RelOptInfo *rel);

/* An equivalent clause that is no slower to test. */
extern Expr *quickest_form(Expr *clause);

#endif

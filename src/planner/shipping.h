/*
 * shipping.h
 *		SQL for other sites.
 */
#ifndef DDB_SHIPPING_H
#define DDB_SHIPPING_H

#include "planner/plan_nodes.h"

/* A planned clause with its values as Params; NULL if it must be checked here. */
extern Node *ship_clause(Node *clause, List **values);

/* A whole statement, as the rewriter left it. */
extern ShippedQuery *ship_query(Query *query);

#endif

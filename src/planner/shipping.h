/*
 * shipping.h
 *		SQL for other sites and for links.
 *
 * "link" is NULL for a site.
 */
#ifndef DDB_SHIPPING_H
#define DDB_SHIPPING_H

#include "planner/dialect.h"
#include "planner/plan_nodes.h"

/* A planned expression with its values as Params; NULL if it must be computed here. */
extern Node *ship_planned(Node *expr, const Dialect *link, List **values);

/* A walker that has casts which check a length printed as calls, so that they do not cut values short. */
extern bool spell_out_length_checks(Node *node, void *context);

/* With a COLLATE clause. */
extern Node *collated(Node *node, Oid collation);

/* Can its values travel between sites? */
extern bool value_can_cross(Node *expr);

/* Grouping sets are printed by expression, so two equal ones would become one. */
extern bool grouping_can_go(const Query *query);

/* As ship_planned, for a whole statement, as the rewriter left it.  Fills all of "shipped" but its SQL. */
extern Query *ship_statement(Query *query, const Dialect *link, ShippedQuery *shipped);
extern char *deparse_statement(Query *query);

/* Both steps, for a site. */
extern ShippedQuery *ship_query(Query *query);

#endif

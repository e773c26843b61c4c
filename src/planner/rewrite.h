/*
 * rewrite.h
 *		Turning subqueries and set operations into joins, which sites can compute or reduce.
 *
 * Each of these changes a query in place, at one level, and says whether it did.
 */
#ifndef DDB_REWRITE_H
#define DDB_REWRITE_H

#include "nodes/parsenodes.h"

/* All levels, by all of the below.  Sets "could_narrow" if that would make a difference. */
extern bool rewrite_as_joins(Query *query, bool narrows, bool *could_narrow);

/* decorrelate.c.  If it "narrows", a subquery computes only the groups that the query around can want. */
extern bool decorrelate_subqueries(Query *query, bool narrows, bool *could_narrow);

/* anti_join.c */
extern bool rewrite_not_in(Query *query);
extern bool rewrite_set_operation(Query *query);
extern bool is_never_null(const Query *query, Node *expr);

/* outer_keys.c: the values that columns of one relation can have under "conditions"; or NULL. */
extern Query *select_outer_keys(Query *outer, List *keys, List *conditions);

/* Does a Query refer to columns outside it, or an expression to those outside its query? */
extern bool is_correlated(Node *node);

/* For building queries. */
extern Query *make_select(void);
extern RangeTblRef *add_subquery_entry(Query *query, Query *subquery);
extern TargetEntry *add_output(Query *query, Expr *expr);
extern Var *subquery_column(const Query *query, int rti, int number, Index levelsup);
extern SortGroupClause *key_clause(Query *query, TargetEntry *entry);
extern Expr *make_sublink(SubLinkType type, Query *subquery, Node *test);

/* SELECT FROM (subquery), to take the place of that subquery. */
extern Query *select_from(const Query *subquery);

/* The conjuncts of its WHERE clause, and setting them. */
extern List *conditions_of(const Query *query);
extern void set_conditions(Query *query, List *conditions);

#endif

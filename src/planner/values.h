/*
 * values.h
 *		Expressions that the origin evaluates once and passes as parameters.
 */
#ifndef DDB_VALUES_H
#define DDB_VALUES_H

#include "nodes/primnodes.h"
#include "predicate/predicate.h"

/* Does it have one value throughout a scan, and can it be computed before? */
extern bool is_scan_constant(Node *node);

/* Is it safe to compute even if the statement would not have? */
extern bool cannot_fail(Node *node);

/* The same, but for an overflow of floats or numerics. */
extern bool seldom_fails(Node *node);

/* Does it parse a column or divide by one, which other conditions may be there to guard? */
extern bool often_fails(Node *node);

/* Does it use the output of another part of the plan? */
extern bool uses_executor_params(Node *node);

extern bool has_params_or_subplans(Node *node);

/* Add "expr" to the list, unless it is there, and return the Param for it. */
extern Param *add_value(List **values, Node *expr);

/* A copy of a clause over one relation, with varno 1. */
extern Node *renumber_vars(Node *clause);

/* Are they the same column or placeholder, whatever outer joins lie between?  Or else equal? */
extern bool is_same_column(const Node *a, const Node *b);

/* Its place in the list by that test, from 1; or 0. */
extern int	column_position(List *columns, const Node *column);

/* Are its equal values alike in every way, so that one of them can stand for all? */
extern bool can_stand_for_equals(Node *column);

extern Const *make_bigint(int64 value);
extern Expr *or_else(Expr *value, Const *otherwise);

#endif

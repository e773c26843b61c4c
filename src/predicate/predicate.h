/*
 * predicate.h
 *		Reasoning about a set of boolean expressions over one row type.
 *
 * Every Var has varno 1.  Expressions come as the parser or the planner leaves
 * them.  A row "matches" a predicate that is true for it; NULL is not true.
 * Whatever cannot be decided errs toward "may match".
 */
#ifndef DDB_PREDICATE_H
#define DDB_PREDICATE_H

#include "access/tupdesc.h"
#include "nodes/bitmapset.h"
#include "nodes/primnodes.h"

typedef struct PredicateSet PredicateSet;
typedef struct PredicateQuery PredicateQuery;

#define PREDICATE_NONE (-1)

/*
 * Analyse immutable "predicates", in CurrentMemoryContext.  At most one may be
 * NULL: it matches the rows that no other does.  "hash_function", if valid,
 * gives equal results for values of its first argument that compare equal.
 */
extern PredicateSet *predicate_set_build(TupleDesc desc, List *predicates,
										 Oid hash_function);

/*
 * Find two predicates that are both true for some row, and describe that row
 * as "(a, b) = (1, x)".  False means disjoint or undecided.
 */
extern bool predicate_set_find_overlap(PredicateSet *set, int *first,
									   int *second, char **example);

/*
 * The predicate that a row matches, or PREDICATE_NONE.  *second gets another
 * that it matches too, or PREDICATE_NONE.  The arrays are indexed by
 * attnum - 1, and only the columns that the predicates use are read.
 */
extern int	predicate_set_match(PredicateSet *set, const Datum *values,
								const bool *isnull, int *second);

/*
 * Do rows that are equal in "columns" (attnums), by each one's default btree
 * equality and collation, always match the same predicate?
 */
extern bool predicate_set_determined_by(PredicateSet *set,
										const Bitmapset *columns);

/* The predicates that a row passing all "clauses" may match. */
extern Bitmapset *predicate_set_prune(PredicateSet *set, List *clauses);

/*
 * The same in two steps, for clauses with PARAM_EXTERN Params, whose values
 * come later, indexed by paramid - 1.  The query must not outlive the set.
 */
extern PredicateQuery *predicate_query_prepare(PredicateSet *set, List *clauses);
extern Bitmapset *predicate_query_run(PredicateQuery *query, const Datum *values,
									  const bool *isnull);

/* Could this clause, with any values for its Params, rule anything out? */
extern bool predicate_clause_is_useful(PredicateSet *set, Node *clause);

extern Expr *strip_relabeling(Expr *expr);
extern Expr *make_boolean_test(Expr *arg, BoolTestType type);
extern Expr *make_null_test(Expr *arg, NullTestType type);

#endif

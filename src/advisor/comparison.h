/*
 * comparison.h
 *		Simple predicates: a column, compared with values.
 */
#ifndef DDB_COMPARISON_H
#define DDB_COMPARISON_H

#include "access/tupdesc.h"
#include "advisor/profile.h"

typedef struct Comparison
{
	AttrNumber	column;
	Test		test;
	List	   *texts;			/* the values; NIL if there are none, or they
								 * are unknown */
	Datum	   *values;
	Expr	   *expr;			/* NULL if they are unknown */
	bool		is_inferred;	/* from a row; the planner cannot know it */
} Comparison;

/* Does the column have a plain type, with an order? */
extern bool column_is_comparable(TupleDesc desc, AttrNumber column);
extern int	compare_in_column(TupleDesc desc, AttrNumber column, Datum a, Datum b);

/* NULL if the column cannot be compared, or cannot have such values. */
extern Comparison *comparison_from_texts(TupleDesc desc, AttrNumber column, Test test, List *texts);

extern Expr *comparison_expr(TupleDesc desc, AttrNumber column, Test test, Datum *values, int count);

/* Its values must be known. */
extern bool comparison_passes(TupleDesc desc, const Comparison *comparison, Datum value, bool isnull);

#endif

/*
 * minterms.h
 *		The sets of rows that simple predicates tell apart.
 */
#ifndef DDB_MINTERMS_H
#define DDB_MINTERMS_H

#include "advisor/model.h"

typedef struct SimplePredicate
{
	const Comparison *comparison;
	double		calls;
} SimplePredicate;

/* Those of the table's workload, most used first.  A value that was sampled by chance is none. */
extern List *simple_predicates(const ModelTable *table);

/*
 * Expressions of which exactly one is true for any row.  Each of "predicates" in turn
 * splits those that it can, unless there would then be more than "limit".
 */
extern List *minterms_of(const ModelTable *table, List *predicates, int limit);

#endif

/*
 * locality.h
 *		Predicates that no statement has, but that tell which site uses a row.
 */
#ifndef DDB_LOCALITY_H
#define DDB_LOCALITY_H

#include "advisor/model.h"

/* Lists of predicates, each on one column. */
extern List *predicates_for_locality(const ModelTable *table);

/* Predicates that cut the table into parts of about one size. */
extern List *even_ranges(const ModelTable *table, AttrNumber column, int parts);

/* The attnums of at most "limit" columns with the highest scores above 0, which it uses up. */
extern List *top_columns(double *scores, int natts, int limit);

#endif

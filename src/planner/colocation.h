/*
 * colocation.h
 *		Which fragments of two tables can hold rows that join.
 */
#ifndef DDB_COLOCATION_H
#define DDB_COLOCATION_H

#include "catalog/table.h"

/* Columns of one table, and those of another that they equal, by default equality. */
typedef struct Equated
{
	GlobalTable *left;
	GlobalTable *right;
	List	   *left_columns;
	List	   *right_columns;
} Equated;

/* Does fragment n of the one join only to fragment n of the other? */
extern bool fragments_match_in_order(const Equated *equated);

/* For each fragment of the left table, those of the right that can match; NULL if any can. */
extern Bitmapset **matching_fragments(const Equated *equated);

/* The columns that these functions can make use of. */
extern Bitmapset *columns_that_place(GlobalTable *table);

/* Do rows that are equal, or null alike, in "columns" share a home? */
extern bool columns_decide_home(GlobalTable *table, const Bitmapset *columns);

/* For two tables with as many fragments: do the same ones share homes? */
extern bool has_homes_of(const GlobalTable *table, const GlobalTable *other);

#endif

/*
 * design.h
 *		Layouts that tables have or could have, and what they would cost.
 *
 * A table that is not derived is a "root".  With those derived from it, at any depth,
 * it makes a "family", whose rows are placed together.
 */
#ifndef DDB_DESIGN_H
#define DDB_DESIGN_H

#include "advisor/model.h"

#define MAX_PARTS 128

/* A way to divide a table's rows, and what it means for each of its accesses. */
typedef struct Division
{
	List	   *predicates;		/* one may be NULL, for the rest */
	int			count;
	Bitmapset  *columns;		/* that they use */
	double	   *shares;			/* of the rows */
	SiteSet    *allowed;		/* by the table's pins */
	Bitmapset **asked;			/* by access number */
	int		   *found;			/* likewise; PREDICATE_NONE if it is not known */
} Division;

/* Some columns of all rows.  Each part of its division is a unit to place. */
typedef struct Slice
{
	Bitmapset  *columns;		/* without the key; NULL for all */
	Division   *division;
	int			first_unit;
} Slice;

typedef struct Design
{
	ModelReference *reference;	/* if it is derived; it then has nothing else */
	AttrNumber	hash_column;	/* if it is by hash, which also fixes the
								 * sites */
	List	   *slices;
	int			nunits;
	SiteSet    *sites;			/* of each unit; NULL until it is placed */
	List	   *fragments;		/* for each unit, if it is a stored layout or
								 * by hash */
} Design;

/* NULL, for the rest, if one of them is. */
extern Expr *any_of(List *predicates);

/* Call it as the table's owner. */
extern Division *make_division(const ModelTable *table, List *predicates);

/* "groups" are sets of columns, or NIL. */
extern Design *make_design(Division *division, List *groups);
extern Design *derived_design(ModelReference *reference);
extern Design *hash_design(const ModelTable *table, AttrNumber column);

/* For a table that is not global, that is all of it at this site. */
extern Design *current_design(const ModelTable *table);

extern ModelTable *root_of(ModelTable *table);

/* demand.c: for placing a root's family, given the designs of all tables.  "room" is by site. */
extern Problem *family_problem(const Model *model, ModelTable *root, const double *room);

/* candidates.c: the first keeps the table as whole as its pins allow.  None is vertical. */
extern List *candidate_designs(const ModelTable *table, bool needs_small_parts);
extern List *column_groups_to_try(const Model *model, const ModelTable *table);

/* statement.c: the SQL that gives the table its design; "problem" is NULL for a derived one. */
extern char *design_statement(const ModelTable *table, const Problem *problem);

#endif

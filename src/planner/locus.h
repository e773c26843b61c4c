/*
 * locus.h
 *		Where the rows of a join can be computed.
 *
 * The rows are divided as those of one of its tables, the anchor, are.  Each home of
 * that table is read at one site, which must hold all that its rows can join to.
 */
#ifndef DDB_LOCUS_H
#define DDB_LOCUS_H

#include "nodes/pathnodes.h"
#include "planner/plan_nodes.h"

typedef struct Locus
{
	GlobalTable *table;			/* the anchor */
	Restriction *restriction;	/* of its scan */
	List	   *values;			/* that the restriction refers to */
	double		rows;			/* that its scan gives */
	Bitmapset  *fragments;		/* that can give rows */
	SiteSet    *home_sites;		/* that can compute each home's rows */
	List	   *placed;			/* see locus.c */
} Locus;

/* NULL unless "expr" is a column, and the operator compares it as its type does by default. */
extern Node *plainly_compared(Node *expr, Oid operator, Oid collation);

extern Locus locus_of_table(GlobalTable *table, const RelOptInfo *rel, Restriction *restriction,
							List *values);

/*
 * For a join on "clauses" that keeps the anchor of "outer".  False if some of its
 * rows are not stored with all their partners.  An inner side that "is_arbitrary"
 * may give other rows each time, and so no two sites may compute the same of them.
 */
extern bool locus_of_join(Locus *join, const Locus *outer, const Locus *inner, JoinType type,
						  List *clauses, bool is_arbitrary);

/* For a join with rows that every site is sent. */
extern Locus locus_with_input(const Locus *outer, JoinType type, List *clauses);

/* As seen through a subquery, whose "columns" are those "exprs". */
extern Locus locus_renamed(const Locus *locus, List *exprs, List *columns);

extern Bitmapset *locus_homes(const Locus *locus);

/* Is it sure to need exactly one home?  Only then do its sites give one row for an aggregate of none. */
extern bool has_constant_home(const Locus *locus);

/* Do rows that are equal by these SortGroupClauses of "targets" share a home? */
extern bool locus_keeps_together(const Locus *locus, List *clauses, List *targets);

/*
 * Those of the "columns" that the anchor's placement columns equal under "clauses",
 * by their numbers from 1; NIL unless they tell the home.
 */
extern List *locus_routing(const Locus *locus, List *clauses, List *columns);

/* Would each row be stored only where it is computed, if "targets" went to the columns of "table"? */
extern bool locus_stores_in_place(const Locus *locus, GlobalTable *table, List *targets);

/* The restriction for a scan of these rows. */
extern Restriction *locus_restriction(const Locus *locus);

#endif

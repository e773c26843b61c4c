/*
 * recursion.h
 *		Finding how a table joins the work table of a recursive query.
 */
#ifndef DDB_RECURSION_H
#define DDB_RECURSION_H

#include "planner/piece.h"

/* An equality by which an index finds the partners of a row of the work table. */
typedef struct RecursiveJoin
{
	OpExpr	   *clause;
	Node	   *column;			/* the table's side of it */
	Var		   *key;			/* the work table's */
	int			work_table;		/* the parameter that leads to it */
	ParamPathInfo *param_info;
	Cost		lookup_work;	/* for each key */
} RecursiveJoin;

/* NULL if there is none. */
extern RecursiveJoin *find_recursive_join(PlannerInfo *root, RelOptInfo *rel, const Piece *table);

/* The equality, with "key" for the work table's column. */
extern Expr *recursive_join_clause(const RecursiveJoin *join, Param *key);

#endif

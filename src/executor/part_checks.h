/*
 * part_checks.h
 *		Completing a part of a split row that is made without the rest of the row.
 *
 * A group's table lacks the generated columns and CHECK constraints of its split table.
 * Under "merge", those that lie within the group are seen to here.
 */
#ifndef DDB_PART_CHECKS_H
#define DDB_PART_CHECKS_H

#include "catalog/column_group.h"
#include "nodes/execnodes.h"

typedef struct PartChecks
{
	Relation	whole;
	const ColumnGroup *group;
	AttrMap    *origins;		/* the reverse of its "places" */
	EState	   *estate;
	Bitmapset  *generated;		/* attnums in the group's table */
	List	   *expressions;	/* an ExprState for each of those */
	List	   *checks;
} PartChecks;

/* NULL unless the table stores a group that is merged. */
extern PartChecks *part_checks_begin(GlobalTable *table);

/* The generated values last until the next call. */
extern void complete_part(PartChecks *checks, TupleTableSlot *part);
extern void part_checks_end(PartChecks *checks);

#endif

/*
 * group_conditions.h
 *		The conditions that join column groups, and that tell one what is known of another.
 */
#ifndef DDB_GROUP_CONDITIONS_H
#define DDB_GROUP_CONDITIONS_H

#include "catalog/column_group.h"
#include "nodes/params.h"

/* Parts of a WHERE clause that test only a split table's row.  They stay there too. */
typedef struct RowTests
{
	List	   *fixed;			/* against what is known by now */
	List	   *comparisons;	/* of a column with a value or a list */
} RowTests;

extern List *fixed_conditions(Query *query, int rti, ParamListInfo params);
extern List *comparisons_on(Query *query, int rti);

/* Adds it to the range table.  The caller's rights are checked on the split table. */
extern RangeTblEntry *add_group_entry(Query *query, const ColumnGroup *group);

/* Makes a Var of the split table one of the group's. */
extern void point_at(Var *var, const ColumnGroup *group, int rti);

/* A group cannot prune by the columns that it lacks, so it is told the result. */
extern List *in_possible_fragments(const ColumnGroup *group, int rti, List *conditions);

/* Gives an empty SELECT its FROM and WHERE clauses. */
extern void join_groups(Query *select, const GlobalTable *table, List *groups, const RowTests *tests);

#endif

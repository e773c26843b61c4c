/*
 * group_layout.h
 *		The part of a layout change that splits a table, or makes it whole again.
 */
#ifndef DDB_GROUP_LAYOUT_H
#define DDB_GROUP_LAYOUT_H

#include "commands/layout.h"

/* Columns that lie in the same fragments of a new layout. */
typedef struct NewGroup
{
	Bitmapset  *columns;		/* with the primary key */
	const char *first_column;	/* that is not of the key */
	List	   *fragments;
	List	   *predicates;
} NewGroup;

/*
 * "columns" has those that each of the change's fragments names, with NULL for all.
 * If they differ, the layout becomes a split one.
 */
extern void plan_groups(LayoutChange *change, Relation rel, List *columns);
extern void check_groups_are_complete(const LayoutChange *change, Relation rel);

/* Create their tables at every site, and return the changes that make those global. */
extern List *create_groups(LayoutChange *change);

/* Before the new layout is stored.  The second is for move_rows. */
extern void note_old_groups(LayoutChange *change);
extern void open_old_groups(LayoutChange *change);

/* Give the new groups the table's indexes and digests.  A key that is new to them is always checked. */
extern void index_groups(const LayoutChange *change, bool checks_keys);

/* After the rows have moved. */
extern void drop_old_groups(const LayoutChange *change);

extern void refuse_split_parent(Oid child, Oid parent);

#endif

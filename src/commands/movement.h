/*
 * movement.h
 *		Bringing stored rows in line with new layouts.
 */
#ifndef DDB_MOVEMENT_H
#define DDB_MOVEMENT_H

#include "catalog/placement.h"
#include "commands/layout.h"

extern void movement_init(void);

/* At each site, just before the layouts of these tables are replaced. */
extern void remember_old_layouts(List *relids);

/* One of those, or of their groups, as it was; NULL if it was not global. */
extern GlobalTable *old_table(Oid relid);

/*
 * Rows have left this table here.  Autovacuum never analyzes the tables that it is a partition of,
 * so their statistics would keep those rows' values.
 */
extern void erase_inherited_statistics(Oid relid);

/* "changes" are stored by now, and list parents before their children. */
extern void move_rows(List *changes);

/* Does the change bring together rows that were never one table? */
static inline bool
merges_rows(const LayoutChange *change)
{
	return pg_popcount64(change->adopters) + change->was_global > 1;
}

/* If so, do equal ones count once, in a fragment with several copies?  The change must be stored. */
extern bool counts_equal_rows_once(const LayoutChange *change);

/*
 * The body of REQUEST_FIND_MOVES is a table, an address to start at, and this.  The reply has
 * the address to go on from, whether statistics were erased, and the rows.
 */
typedef enum MoveScope
{
	SEND_MOVED_ROWS,
	SEND_COPIED_ROWS			/* also give up all that have several copies */
} MoveScope;

/* Raises an error if the row fits no fragment. */
extern int	new_home_of(HomeFinder *finder, Relation rel, TupleTableSlot *row);

/* In its reply, the home of a row whose parent is not at that site. */
#define UNKNOWN_HOME MAX_FRAGMENTS

#endif

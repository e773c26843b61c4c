/*
 * displace.h
 *		Keys that a lagging row still holds.
 *
 * A site keeps current and lagging rows in one table, under the same unique indexes.
 * A lagging row may have a key that has since passed to another row, and then gives
 * way, with the rows that follow it.  Its primary is asked to send it again, in case
 * it was the later of the two.
 */
#ifndef DDB_DISPLACE_H
#define DDB_DISPLACE_H

#include "catalog/placement.h"
#include "storage/lockdefs.h"

typedef struct Displacer
{
	GlobalTable *table;
	Relation	rel;
	List	   *keys;
	List	   *indexes;		/* of those */
	const Bitmapset *filled;	/* see applier_begin */
} Displacer;

/* NULL if no row can be in the way. */
extern Displacer *displacer_begin(GlobalTable *table, Relation rel, const Bitmapset *filled);

/*
 * For a row whose index entries may be duplicates.  Removes either the rows in its
 * way or itself, or raises the violation.  The command counter may advance.
 */
extern void displace_rivals(Displacer *displacer, TupleTableSlot *row);

/* Remove a lagging row, and ask for it again.  The copies must be locked. */
extern void evict_row(GlobalTable *table, TupleTableSlot *row);
extern void ask_for_row(GlobalTable *table, TupleTableSlot *row);

/* Whoever brings the lagging rows of a table up to date takes ExclusiveLock. */
extern void lock_copies(const GlobalTable *table, LOCKMODE mode);

#endif

/*
 * restored.h
 *		Bringing the copies of a site that rejoins in line with those of the others.
 *
 * Any other site that shares a fragment will do the same when it rejoins.
 */
#ifndef DDB_RESTORED_H
#define DDB_RESTORED_H

#include "catalog/table.h"

/* A table that stores rows. */
typedef struct RestoredTable
{
	GlobalTable *table;
	bool		has_moved;		/* its layout is newer than the backup */
	bool		is_settled;		/* since then; see parity.h */

	/*
	 * For each home, a working site whose copy has all that the one here has;
	 * or NO_SITE.
	 */
	int			sources[FLEXIBLE_ARRAY_MEMBER];
} RestoredTable;

/* The GlobalTables that hold rows themselves. */
extern List *lock_storing_tables(void);

/*
 * Give the working sites the writes that only this one has, and return RestoredTables,
 * parents first.  Writers are locked out here.  "late" is from gather_late_writes.
 */
extern List *choose_sources(SiteSet working, List *moved, List *late);

extern void restore_copies(List *tables, SiteSet working);

#endif

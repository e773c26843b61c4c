/*
 * catch_up.h
 *		Bringing copies up to date within a transaction.
 */
#ifndef DDB_CATCH_UP_H
#define DDB_CATCH_UP_H

#include "replication/compare.h"

extern void catch_up_init(void);

/*
 * The tables that store the rows of these, and of all that they are derived from or
 * that are derived from them, if they have a fragment in one of "modes".
 */
extern List *storing_family(List *relids, int modes);

/*
 * Make all copies in "modes" equal, and drop what they had yet to exchange.  Writers are
 * locked out everywhere.  Returns how many rows were removed or added.
 */
extern int64 catch_up_copies(List *relids, int modes);

/* The same where each fragment's first copy is known to be the one to follow. */
extern int64 copy_from_firsts(List *relids, int modes);

/* The same for merged copies, of which that at "site" counts only for the writes that it has noted. */
extern int64 mend_merged_copy(List *relids, int site);

/* Drop it without that, as the tables have been emptied. */
extern void forget_changes(List *relids);

/* This site's share of that. */
extern void forget_own_changes(Oid relid);

/* Refresh the snapshot replicas at "targets". */
extern void refresh_copies(List *relids, SiteSet targets);

/* At each site, when its replicas have been made equal to their primaries. */
extern void note_refreshed(Oid relid);

/* Merge into the target's copy all the rows that have been written at the source's. */
extern void send_versions(Oid relid, int source, int target);

/* Apply, in this transaction, a part of a batch that has only that table's rows. */
extern void send_part_now(Oid relid, int source, int target, const char *part, int length);

/* upkeep.c */
extern void upkeep_init(void);

/* Like tables_with_modes, but their layouts then stay as they are. */
extern List *lock_tables_with(int modes);

/* readmission.c */
extern void readmission_init(void);

/* Pointers to the SiteSets that hold fragments under "majority", each once. */
extern List *all_voters(void);

#endif

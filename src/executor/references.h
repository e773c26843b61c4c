/*
 * references.h
 *		Finding the rows at either end of a foreign key, at any site.
 *
 * Each takes a batch of at most KEYS_PER_REQUEST keys, of either side.
 */
#ifndef DDB_REFERENCES_H
#define DDB_REFERENCES_H

#include "executor/probe.h"

typedef enum ParentsSought
{
	LATEST_PARENTS,
	VISIBLE_PARENTS				/* those of the transaction's snapshot, if any */
} ParentsSought;

/* Of the table that stores "key", where a row with key "i" of the batch could be. */
extern Bitmapset *homes_for_key(KeyColumns *key, const KeyBatch *keys, int i);

/* The transaction's, if it keeps one and foreign keys must respect it; or NULL. */
extern Snapshot snapshot_for_keys(void);

/* Lock the parents.  Returns the home of each, or NO_HOME. */
extern int *lock_parents(ForeignKey *key, const KeyBatch *keys, ParentsSought sought,
						 CommandId command_id);

/*
 * The same for a co-located key, asking only a site of each child.  The homes
 * are not told; NO_HOME still means missing.
 */
extern int *lock_nearby_parents(ForeignKey *key, const KeyBatch *keys, ParentsSought sought);

/* Have "site" lock them and raise the error itself, without waiting for it. */
extern void require_parents_at(ForeignKey *key, const KeyBatch *keys, int site);

/*
 * One child for each key, or with "all_rows" each at its primary, with an
 * address that is good while CurrentMemoryContext lasts.  With "near_parent", the batch holds the homes that the parents had.
 */
extern Matches find_children(ForeignKey *key, const KeyBatch *keys, bool near_parent, bool all_rows,
							 CommandId command_id);

/*
 * These keys' children waited in home 0 for parents that now have "homes".  Raise
 * 40001 if they are still there, as when another transaction added the parent.
 */
extern void require_children_with_parents(ForeignKey *key, const KeyBatch *keys, const int *homes);

#endif

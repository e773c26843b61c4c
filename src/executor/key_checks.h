/*
 * key_checks.h
 *		What the rows of a writer's batch ask of the table's keys.
 */
#ifndef DDB_KEY_CHECKS_H
#define DDB_KEY_CHECKS_H

#include "executor/writer.h"

typedef struct KeyChecks
{
	WriteSet   *set;
	GlobalTable *table;
	const Bitmapset *generated_columns;
	List	   *generators;		/* sequences whose values go unchecked */
	bool		has_unique_keys;

	List	   *unique;			/* one KeyCheck for each constraint */
	List	   *references;
	List	   *referenced_by;
	List	   *reservations;
	List	   *drawing_columns;	/* see given_keys.h */
} KeyChecks;

extern KeyChecks *key_checks_create(WriteSet *set, GlobalTable *table,
									const Bitmapset *generated_columns);

/* Add the keys that a leaf has beyond the table's, to the current batch; false if there are none. */
extern bool key_checks_add_leaf(KeyChecks *checks, GlobalTable *leaf, MemoryContext batch_context);

/* Keys are gathered in the context that was current at the last reset. */
extern void key_checks_reset(KeyChecks *checks);

/*
 * For the keys of "table", which is the writer's or a leaf.  "parent_is_locked"
 * says that the key which places the row needs no check.
 */
extern void key_checks_note(KeyChecks *checks, const GlobalTable *table, const RowChange *change,
							bool parent_is_locked);

/* These may follow the rows down the same connections at once. */
extern void key_checks_run_references(KeyChecks *checks);

/* These need the rows stored. */
extern bool key_checks_has_unique(const KeyChecks *checks);
extern void key_checks_run_unique(KeyChecks *checks);

/* Can the one site that gets the rows do all the checks, and will it? */
extern bool key_checks_fit_one_site(const KeyChecks *checks);
extern void key_checks_leave_to(KeyChecks *checks, int site);

/* Does the batch need no checks but those of the sites' own indexes? */
extern bool key_checks_are_empty(const KeyChecks *checks);

#endif

/*
 * key_actions.h
 *		What foreign keys do when referenced rows change or move.
 */
#ifndef DDB_KEY_ACTIONS_H
#define DDB_KEY_ACTIONS_H

#include "executor/write_set.h"

/* May add further changes and suspects to the set. */
extern void run_key_action(WriteSet *set, const KeyChanges *changes);

/* Send the children of the keys that are not yet settled after them, ahead of the action. */
extern void settle_children(WriteSet *set, KeyChanges *changes);

/* Is the key NO ACTION or RESTRICT, for these changes? */
extern bool only_checks(const KeyChanges *changes);

/*
 * PostgreSQL runs the triggers of foreign keys level by level.  Is this a NO ACTION or
 * RESTRICT key that it would check before any action left could mend the references?
 */
extern bool check_is_due(const WriteSet *set, const KeyChanges *check);

#endif

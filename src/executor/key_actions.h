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

#endif

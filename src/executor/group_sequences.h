/*
 * group_sequences.h
 *		Generated keys of a split table.
 *
 * Its groups' tables have no defaults.  So its own writer reserves the values that
 * are given by hand, as in generated_keys.h, and tells the groups which need no check.
 */
#ifndef DDB_GROUP_SEQUENCES_H
#define DDB_GROUP_SEQUENCES_H

#include "executor/key_checks.h"

/* Notes the columns of keys that draw from sequences, and the generators to lock. */
extern void find_drawing_columns(KeyChecks *checks);

/* Returns the columns in which no other row can have this one's value. */
extern Bitmapset *reserve_given_values(Writer *writer, const RowChange *change);

#endif

/*
 * given_keys.h
 *		Reserving keys given by hand that no probe would reserve.
 *
 * The groups of a split table have no defaults.  So its own writer reserves such
 * values, as in generated_keys.h, and tells the groups which need no check.
 *
 * A key whose rivals all share a home is not probed, as its write may need no
 * network.  One that goes to replicas uses the network anyway, and is reserved.
 */
#ifndef DDB_GIVEN_KEYS_H
#define DDB_GIVEN_KEYS_H

#include "executor/key_checks.h"

/* Notes the columns of keys that draw from sequences, and the generators to lock. */
extern void find_drawing_columns(KeyChecks *checks);

/* Returns the columns in which no other row can have this one's value. */
extern Bitmapset *reserve_given_values(Writer *writer, const RowChange *change);

/* For a table that is not split, once the row has its home. */
extern void reserve_replicated_values(Writer *writer, const RowChange *change);

#endif

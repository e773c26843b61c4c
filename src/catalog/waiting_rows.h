/*
 * waiting_rows.h
 *		Derived rows that wait in home 0 for a parent, under a key that is not deferrable.
 *
 * A trigger that fires before the key may yet supply the parent.  And a layout cannot
 * do without its key, so one that a loader turns off is only "suspended": it acts as a
 * deferred NO ACTION key would.
 */
#ifndef DDB_WAITING_ROWS_H
#define DDB_WAITING_ROWS_H

#include "catalog/keys.h"

/* For a write to "relid": the key, or a suspended copy of it, or NULL if it is off. */
extern ForeignKey *key_in_force(ForeignKey *key, Oid relid);
extern bool key_is_suspended(const ForeignKey *key);

/* Until the transaction ends, the key's new parents take the general path and fetch such rows. */
extern void note_waiting_rows(const ForeignKey *key);
extern bool rows_wait_for(const ForeignKey *key);
extern void forget_waiting_rows(void);

/* In this transaction, rows of any key may be in home 0 without their parents. */
extern bool has_sent_orphans_home;

#endif

/*
 * recovery.h
 *		Settling of transactions in doubt, in the background.
 */
#ifndef DDB_RECOVERY_H
#define DDB_RECOVERY_H

/* Reserve shared memory and register the background worker, at preload. */
extern void recovery_init(void);

/* This backend has served another site, so it may be asked to prepare. */
extern void recovery_note_participant(void);

/* Have this database's transactions looked at soon.  Never raises an error. */
extern void recovery_wake(void);

#endif

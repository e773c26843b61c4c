/*
 * link_recovery.h
 *		Settling of transactions in doubt at links, in the background.
 */
#ifndef DDB_LINK_RECOVERY_H
#define DDB_LINK_RECOVERY_H

/* In a worker: false if something is left for a later attempt. */
extern bool link_recovery_settle(void);

/* In a worker: try every user mapping once, for what no watch's own can settle. */
extern bool link_recovery_search(void);

/* After a start: request those of the two that this database needs. */
extern void link_recovery_resume(void);

#endif

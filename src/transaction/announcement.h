/*
 * announcement.h
 *		Telling other sites of snapshots that last, so that they keep them.
 */
#ifndef DDB_ANNOUNCEMENT_H
#define DDB_ANNOUNCEMENT_H

#include "storage/lock.h"
#include "transaction/history.h"

/* How a cut was when it was fixed. */
typedef struct Beginning
{
	Stamp		stamp;			/* that names it at other sites */
	SteadyTime	time;
	Moment		moment;
	bool		is_whole;		/* it shows all commits here up to the stamp */
} Beginning;

extern void announcement_init(void);

/* A worker tells the sites a moment later, unless it is withdrawn by then. */
extern void announcement_make(Beginning beginning);

/* With 0, all of this backend's. */
extern void announcement_withdraw(Stamp stamp);

/* What a running REPEATABLE READ transaction has announced; false if there is none. */
extern bool announcement_find(VirtualTransactionId owner, Beginning *beginning);

/* In a worker: false if some snapshot still lasts. */
extern bool announce_snapshots(void);

#endif

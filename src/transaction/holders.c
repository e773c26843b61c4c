/*
 * holders.c
 *		The sessions that hold ddb's own locks on objects.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "transaction/holders.h"

/* A prepared transaction has no process. */
List *
holders_of_class(const LOCKTAG *tag, LOCKMODE mode)
{
	LockData   *all = GetLockStatusData();
	List	   *holders = NIL;

	for (LockInstanceData *lock = all->locks; lock < all->locks + all->nelements; lock++)
	{
		LOCKTAG		alike = lock->locktag;

		alike.locktag_field3 = tag->locktag_field3;
		if (memcmp(&alike, tag, sizeof(LOCKTAG)) == 0 && (lock->holdMask & LOCKBIT_ON(mode)) &&
			lock->pid != 0 && lock->pid != MyProcPid)
			holders = lappend(holders, lock);
	}
	return holders;
}

void
end_sessions_with_lock(const LOCKTAG *tag, LOCKMODE mode)
{
	ListCell   *cell;

	foreach(cell, holders_of_class(tag, mode))
	{
		LockInstanceData *lock = lfirst(cell);

		if (lock->locktag.locktag_field3 == tag->locktag_field3)
			(void) kill(lock->pid, SIGTERM);
	}
}

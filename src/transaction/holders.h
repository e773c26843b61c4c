/*
 * holders.h
 *		The sessions that hold ddb's own locks on objects.
 */
#ifndef DDB_HOLDERS_H
#define DDB_HOLDERS_H

#include "nodes/pg_list.h"
#include "storage/lock.h"

/* The LockInstanceData of other sessions that hold a lock like this one in "mode", on any object. */
extern List *holders_of_class(const LOCKTAG *tag, LOCKMODE mode);

/* Terminate those that hold this very lock. */
extern void end_sessions_with_lock(const LOCKTAG *tag, LOCKMODE mode);

#endif

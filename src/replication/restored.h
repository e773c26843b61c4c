/*
 * restored.h
 *		Bringing the copies of a site that rejoins in line with those of the others.
 */
#ifndef DDB_RESTORED_H
#define DDB_RESTORED_H

#include "catalog/federation.h"

/*
 * Any other site that shares a fragment will do the same when it rejoins.  The
 * tables "moved" have layouts that are newer than the backup.
 */
extern void restore_copies(SiteSet working, List *moved);

#endif

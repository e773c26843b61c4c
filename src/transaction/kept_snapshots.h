/*
 * kept_snapshots.h
 *		Snapshots that this site holds ready for lasting transactions at others.
 */
#ifndef DDB_KEPT_SNAPSHOTS_H
#define DDB_KEPT_SNAPSHOTS_H

#include "transaction/history.h"
#include "utils/snapshot.h"

/* They are dropped unless they are announced again within this many ms. */
#define KEPT_SNAPSHOT_LEASE 15000

typedef struct KeptSnapshot
{
	Oid			database;		/* InvalidOid if the slot is free */
	int			origin;
	Stamp		first_stamp;	/* by which its origin names it */
	Stamp		stamp;			/* that it was aligned to */
	SteadyTime	time;			/* that it went back to */
	Moment		moment;
	TimestampTz expires_at;
	SnapshotData snapshot;
} KeptSnapshot;

extern void kept_snapshots_init(void);

/* A copy, or NULL. */
extern KeptSnapshot *kept_snapshot_find(int origin, Stamp first_stamp);
extern void kept_snapshots_expire(void);

#endif

/*
 * intake.h
 *		How far this site's async replicas have followed each primary.
 */
#ifndef DDB_INTAKE_H
#define DDB_INTAKE_H

#include "catalog/federation.h"
#include "datatype/timestamp.h"
#include "lib/stringinfo.h"
#include "utils/snapshot.h"

/* The transactions that had ended at one moment, by their 64-bit ids.  It is stored as a bytea. */
typedef struct Progress
{
	int32		vl_len_;
	int32		nrunning;
	uint64		first_unborn;
	uint64		running[FLEXIBLE_ARRAY_MEMBER]; /* in order */
} Progress;

/* With a NULL snapshot, that before any transaction. */
extern Progress *progress_of(Snapshot snapshot);
extern Progress *progress_from_datum(Datum datum);
extern bool progress_includes(const Progress *progress, uint64 xid);

/* All transactions before this one are included. */
extern uint64 progress_floor(const Progress *progress);

extern void put_progress(StringInfo out, const Progress *progress);
extern Progress *get_progress(StringInfo in);

/* How recent a Progress is, by its source's time of day. */
typedef struct Currency
{
	TimestampTz since;			/* the ids of earlier transactions may have
								 * been given out again */
	TimestampTz as_of;
} Currency;

/* Returns whether the replicas were stale, which they no longer are. */
extern bool intake_store(int source, const Progress *applied, Currency currency);
extern void intake_mark_stale(int source);
extern Progress *intake_progress(int source);
extern Currency intake_currency(int source);

/* As the snapshot shows it; NULL if the replicas were stale. */
extern Progress *intake_progress_in(int source, Snapshot snapshot);

/* The primaries of this site's async replicas.  Cheap. */
extern SiteSet followed_sites(void);

/* The primaries that have given up on this site's replicas, until those are rebuilt.  Cheap. */
extern SiteSet stale_sources(void);

/* Do the replicas show that transaction of the source's, to "snapshot" if that is not NULL? */
extern bool intake_shows(int source, uint64 xid, Snapshot snapshot);

#endif

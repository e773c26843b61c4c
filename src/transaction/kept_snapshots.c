/*
 * kept_snapshots.c
 *		Snapshots that this site holds ready for lasting transactions at others.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "catalog/store.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "transaction/alignment.h"
#include "transaction/kept_snapshots.h"
#include "transaction/shared_area.h"
#include "utils/array.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* From all sites together.  One that finds no room can still go back for a moment. */
#define MAX_KEPT_SNAPSHOTS 256

static Size
slot_size(void)
{
	return MAXALIGN(sizeof(KeptSnapshot) + (MaxBackends + max_prepared_xacts) * sizeof(TransactionId));
}

static Size
slots_size(void)
{
	return MAX_KEPT_SNAPSHOTS * slot_size();
}

static SharedArea area = {"ddb kept snapshots", slots_size};

/* Its running xids follow it. */
static KeptSnapshot *
slot_at(int i)
{
	return (KeptSnapshot *) ((char *) area.memory + i * slot_size());
}

void
kept_snapshots_init(void)
{
	shared_area_reserve(&area);
}

/* The caller holds the lock, here and in the next function. */
static KeptSnapshot *
find_slot(Oid database, int origin, Stamp first_stamp)
{
	for (int i = 0; i < MAX_KEPT_SNAPSHOTS; i++)
	{
		KeptSnapshot *kept = slot_at(i);

		if (kept->database == database &&
			(!OidIsValid(database) || (kept->origin == origin && kept->first_stamp == first_stamp)))
			return kept;
	}
	return NULL;
}

static void
drop_expired(void)
{
	TimestampTz now = GetCurrentTimestamp();
	TransactionId xmin = InvalidTransactionId;

	for (int i = 0; i < MAX_KEPT_SNAPSHOTS; i++)
	{
		KeptSnapshot *kept = slot_at(i);

		if (kept->expires_at < now)
			kept->database = InvalidOid;
		else if (!TransactionIdIsValid(xmin) || TransactionIdPrecedes(kept->snapshot.xmin, xmin))
			xmin = kept->snapshot.xmin;
	}
	history_keep_xmin(xmin);
}

void
kept_snapshots_expire(void)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	drop_expired();
	LWLockRelease(area.lock);
}

KeptSnapshot *
kept_snapshot_find(int origin, Stamp first_stamp)
{
	KeptSnapshot *copy = NULL;
	KeptSnapshot *kept;

	LWLockAcquire(area.lock, LW_SHARED);
	kept = find_slot(MyDatabaseId, origin, first_stamp);
	if (kept != NULL)
	{
		copy = memcpy(palloc(slot_size()), kept, slot_size());
		copy->snapshot.xip = (TransactionId *) (copy + 1);
	}
	LWLockRelease(area.lock);
	return copy;
}

/* There is no room for subtransactions, so they are looked up instead. */
static void
store(KeptSnapshot *kept)
{
	KeptSnapshot *slot;

	kept->snapshot.suboverflowed |= kept->snapshot.subxcnt > 0;
	kept->snapshot.subxcnt = 0;
	kept->snapshot.subxip = NULL;
	kept->expires_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), KEPT_SNAPSHOT_LEASE);
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	slot = find_slot(InvalidOid, 0, 0);
	if (slot != NULL && kept->snapshot.xcnt <= MaxBackends + max_prepared_xacts)
	{
		*slot = *kept;
		memcpy(slot + 1, kept->snapshot.xip, kept->snapshot.xcnt * sizeof(TransactionId));
		drop_expired();
	}
	LWLockRelease(area.lock);
}

/* One that would leave out a transaction in doubt could not be used later. */
static void
keep(int origin, Stamp first_stamp, SteadyTime time)
{
	KeptSnapshot kept = {MyDatabaseId, origin, first_stamp,.time = time,.snapshot = *GetActiveSnapshot()};
	Occasion	beginning = {time, origin, PG_UINT64_MAX};
	Snapshot	holder;

	if (!history_go_back(beginning, &kept.moment, &kept.snapshot.xmin))
		return;
	kept.snapshot.copied = false;
	holder = RegisterSnapshot(&kept.snapshot);
	kept.stamp = Max(first_stamp, kept.moment.highest);
	if (snapshot_align(&kept.snapshot, kept.moment, kept.stamp, true) == NIL)
		store(&kept);
	UnregisterSnapshot(holder);
}

/* Returns the places in "stamps" of those that are new. */
static List *
renew(int origin, const int64 *stamps, int count)
{
	List	   *missing = NIL;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (int i = 0; i < MAX_KEPT_SNAPSHOTS; i++)
	{
		if (slot_at(i)->database == MyDatabaseId && slot_at(i)->origin == origin)
			slot_at(i)->expires_at = 0;
	}
	for (int i = 0; i < count; i++)
	{
		KeptSnapshot *kept = find_slot(MyDatabaseId, origin, stamps[i]);

		if (kept != NULL)
			kept->expires_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), KEPT_SNAPSHOT_LEASE);
		else
			missing = lappend_int(missing, i);
	}
	drop_expired();
	LWLockRelease(area.lock);
	return missing;
}

PG_FUNCTION_INFO_V1(ddb_keep_snapshots);

Datum
ddb_keep_snapshots(PG_FUNCTION_ARGS)
{
	int			origin = PG_GETARG_INT32(0);
	ArrayType  *stamps = PG_GETARG_ARRAYTYPE_P(1);
	ArrayType  *times = PG_GETARG_ARRAYTYPE_P(2);
	int			count = ArrayGetNItems(ARR_NDIM(stamps), ARR_DIMS(stamps));
	ListCell   *cell;

	require_preloaded();
	if (ARR_HASNULL(stamps) || ARR_HASNULL(times) ||
		count != ArrayGetNItems(ARR_NDIM(times), ARR_DIMS(times)))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("each snapshot must have a stamp and a time"));
	steady_note_message(PG_GETARG_INT64(3), PG_GETARG_INT64(4));
	if (count > 0)
		history_keep_longer();
	foreach(cell, renew(origin, (int64 *) ARR_DATA_PTR(stamps), count))
		keep(origin, ((int64 *) ARR_DATA_PTR(stamps))[lfirst_int(cell)],
			 steady_translate(((int64 *) ARR_DATA_PTR(times))[lfirst_int(cell)]));
	PG_RETURN_VOID();
}

/*
 * move_progress.c
 *		How far the changes of layout that began at this server have got.
 */
#include "postgres.h"

#include "catalog/partitions.h"
#include "catalog/session.h"
#include "commands/dry_run.h"
#include "commands/move_progress.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "transaction/shared_area.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

/* A smaller change sends no notice. */
#define NOTICE_ROWS 250000
#define NOTICE_INTERVAL_MS 5000

typedef struct MoveProgress
{
	int			pid;			/* 0 in a free slot */
	Oid			database;
	Oid			relid;
	MovePhase	phase;
	int64		rows;
	int64		bytes;
	TimestampTz since;
} MoveProgress;

static const char *const phase_names[] = {
	[PHASE_MOVING] = "moving rows",
	[PHASE_COPYING] = "copying rows",
	[PHASE_INDEXING] = "building indexes",
	[PHASE_CATCHING_UP] = "catching up",
	[PHASE_SWITCHING] = "switching",
};

static Size
slots_size(void)
{
	return MaxBackends * sizeof(MoveProgress);
}

static SharedArea area = {"ddb progress", slots_size};

static MoveProgress own;
static MoveProgress *slot = NULL;
static TimestampTz noticed_at;
static const char *notice_detail;

void
move_progress_init(void)
{
	shared_area_reserve(&area);
}

static void
publish(void)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	if (slot == NULL)
	{
		for (slot = area.memory; slot->pid != 0;)
			slot++;
	}
	*slot = own;
	LWLockRelease(area.lock);
}

static void
withdraw(int code, Datum arg)
{
	slot->pid = 0;
	slot = NULL;
}

void
with_move_progress(void (*function) (void *), void *arg, const char *detail)
{
	/* A function that a predicate calls could change another layout. */
	if (slot != NULL)
	{
		function(arg);
		return;
	}
	memset(&own, 0, sizeof(own));
	own.pid = MyProcPid;
	own.database = MyDatabaseId;
	own.since = GetCurrentTimestamp();
	noticed_at = 0;
	notice_detail = detail;
	publish();
	PG_ENSURE_ERROR_CLEANUP(withdraw, 0);
	function(arg);
	PG_END_ENSURE_ERROR_CLEANUP(withdraw, 0);
	withdraw(0, 0);
}

static void
send_notice(void)
{
	if (own.rows < NOTICE_ROWS || dry_run_is_on())
		return;
	noticed_at = GetCurrentTimestamp();
	ereport(NOTICE,
			errmsg("changing the layout of \"%s\": %s, %lld rows (%lld MB) sent", get_rel_name(own.relid),
				   phase_names[own.phase], (long long) own.rows, (long long) own.bytes / (1024 * 1024)),
			notice_detail ? errdetail_internal("%s", notice_detail) : 0);
}

void
report_phase(MovePhase phase, Oid relid)
{
	bool		is_new = phase != own.phase;

	if (slot == NULL)
		return;
	own.phase = phase;
	own.relid = partition_root(relid);
	publish();
	if (is_new)
		send_notice();
}

void
report_rows(Oid relid, SiteSet sites, int rows, int bytes)
{
	own.rows += (int64) pg_popcount64(sites) * rows;
	own.bytes += (int64) pg_popcount64(sites) * bytes;
	if (dry_run_is_on())
		dry_run_count(relid, sites, rows, bytes);
}

void
report_batch(void)
{
	if (slot == NULL)
		return;
	publish();
	if (GetCurrentTimestamp() >= TimestampTzPlusMilliseconds(noticed_at, NOTICE_INTERVAL_MS))
		send_notice();
}

List *
move_progress_rows(void)
{
	MoveProgress *all = palloc(slots_size());
	List	   *rows = NIL;

	LWLockAcquire(area.lock, LW_SHARED);
	memcpy(all, area.memory, slots_size());
	LWLockRelease(area.lock);
	for (MoveProgress *one = all; one < all + MaxBackends; one++)
	{
		if (one->pid != 0 && one->database == MyDatabaseId && get_rel_name(one->relid) != NULL)
			rows = lappend(rows,
						   lappend(list_make5(psprintf("%d", one->pid),
											  qualified_relation_name(one->relid),
											  pstrdup(phase_names[one->phase]), psprintf(INT64_FORMAT, one->rows),
											  psprintf(INT64_FORMAT, one->bytes)),
								   pstrdup(timestamptz_to_str(one->since))));
	}
	return rows;
}

/*
 * history.c
 *		The latest commits at this server, and the old row versions kept for them.
 *
 * The keeper's xmin falls to a transaction's xid while that is still running, so the
 * versions that it replaced are never open to removal.  A low xmin proves nothing about
 * earlier commits: it may be from another database, which VACUUM has ignored.
 */
#include "postgres.h"

#include "access/transam.h"
#include "compat.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "transaction/history.h"
#include "transaction/shared_area.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define HISTORY_SIZE 32768

/* Versions are kept for this many commits, but no longer than this.  Hot rows pay for each. */
#define KEPT_COMMITS 256
#define KEPT_TIME (2 * USECS_PER_SEC)

/* While other sites ask for the past, they are also kept for at least this long. */
#define LONGER_TIME USECS_PER_SEC
#define LONGER_LEASE (15 * USECS_PER_SEC)

#define COMMITS_PER_RELEASE 64

typedef struct History
{
	uint64		end;
	uint64		first_kept;		/* whose replaced versions are kept */
	uint64		first_whole;	/* from which the keeper has let none go */
	uint64		first_open;		/* that a snapshot may go back to */
	uint64		told_end;		/* as of the last message to another site */
	Stamp		highest;
	SteadyTime	started_at;
	SteadyTime	longer_until;
	SteadyTime	last_serializable;
	TransactionId kept_xmin;	/* see history_keep_xmin */
	PGPROC	   *keeper;
	Commit		commits[HISTORY_SIZE];
} History;

static Size
history_size(void)
{
	return sizeof(History);
}

static void
start_history(void *memory)
{
	((History *) memory)->highest = clock_at_startup();
	((History *) memory)->started_at = steady_now();
}

static SharedArea area = {"ddb history", history_size, start_history};

#define history ((History *) area.memory)
#define commit_at(position) (&history->commits[(position) % HISTORY_SIZE])

void
history_init(void)
{
	shared_area_reserve(&area);
}

static TransactionId
older_xid(TransactionId a, TransactionId b)
{
	return !TransactionIdIsValid(a) || (TransactionIdIsValid(b) && TransactionIdPrecedes(b, a)) ? b : a;
}

/* The caller holds the lock, here and in the next two functions. */
static TransactionId
oldest_xid_since(uint64 position)
{
	TransactionId oldest = InvalidTransactionId;

	for (; position < history->end; position++)
		oldest = older_xid(oldest, commit_at(position)->xid);
	return oldest;
}

static bool
is_worth_keeping(uint64 position, SteadyTime now)
{
	int64		age = now - commit_at(position)->time;

	if (history->end - position > HISTORY_SIZE - COMMITS_PER_RELEASE || age >= KEPT_TIME)
		return false;
	return history->end - position <= KEPT_COMMITS ||
		(now < history->longer_until && age < LONGER_TIME);
}

static void
release_old(SteadyTime now)
{
	TransactionId xmin;

	while (history->first_kept < history->end && !is_worth_keeping(history->first_kept, now))
		history->first_kept++;
	if (history->keeper == NULL || !TransactionIdIsValid(history->keeper->xmin))
		return;
	xmin = older_xid(oldest_xid_since(history->first_kept), history->kept_xmin);
	if (TransactionIdIsValid(xmin) && !TransactionIdPrecedes(history->keeper->xmin, xmin))
		return;
	history->keeper->xmin = xmin;

	/* An older transaction or a kept snapshot may still cover some. */
	for (uint64 position = history->first_kept; position > history->first_whole; position--)
	{
		if (history->end - position >= HISTORY_SIZE || !TransactionIdIsValid(xmin) ||
			TransactionIdPrecedes(commit_at(position - 1)->xid, xmin))
			history->first_whole = position;
	}
}

void
history_record(TransactionId xid, Stamp stamp, SiteSet voters, bool has_subtransactions,
			   SteadyTime undecided_at)
{
	SteadyTime	now = steady_now();
	Commit		commit = {.xid = xid,.time = now,.undecided_at = Min(undecided_at, now),.voters = voters,
	.database = MyDatabaseId,.is_global = stamp != 0,.has_subtransactions = has_subtransactions};
	Latch	   *to_wake = NULL;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	history->highest = Max(history->highest, stamp);
	commit.next_xid = peek_next_xid();
	commit.stamp = stamp ? stamp : history->highest;
	commit.highest = history->highest;
	*commit_at(history->end++) = commit;
	if (history->keeper != NULL)
	{
		to_wake = TransactionIdIsValid(history->keeper->xmin) ? NULL : &history->keeper->procLatch;
		history->keeper->xmin = older_xid(history->keeper->xmin, xid);
	}
	else
		history->first_open = history->end;
	if (history->end % COMMITS_PER_RELEASE == 0)
		release_old(now);
	LWLockRelease(area.lock);
	if (to_wake != NULL)
		SetLatch(to_wake);
}

Moment
history_now(void)
{
	Moment		moment;

	LWLockAcquire(area.lock, LW_SHARED);
	moment.position = history->end;
	moment.highest = history->highest;
	LWLockRelease(area.lock);
	return moment;
}

/* A commit is recorded before it shows, so a look without the lock misses none that was read. */
Stamp
history_clock_to_tell(void)
{
	if (history->told_end != history->end)
	{
		LWLockAcquire(area.lock, LW_EXCLUSIVE);
		if (history->told_end != history->end)
			commit_at(history->end - 1)->told_at = clock_tick();
		pg_write_barrier();
		history->told_end = history->end;
		LWLockRelease(area.lock);
	}
	pg_read_barrier();
	return clock_read();
}

/* The caller holds the lock, so the keeper's xmin stands still. */
static bool
lower_own_xmin(TransactionId xmin)
{
	if (!TransactionIdPrecedes(xmin, TransactionXmin) && !TransactionIdPrecedes(xmin, MyProc->xmin))
		return true;
	if (history->keeper == NULL || !TransactionIdIsValid(history->keeper->xmin) ||
		TransactionIdPrecedes(xmin, history->keeper->xmin))
		return false;
	LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
	MyProc->xmin = older_xid(MyProc->xmin, xmin);
	TransactionXmin = older_xid(TransactionXmin, xmin);
	LWLockRelease(ProcArrayLock);
	return true;
}

static uint64
position_of(Occasion occasion)
{
	uint64		first = history->end - Min(history->end, HISTORY_SIZE);
	uint64		position = history->end;

	while (position > first && commit_at(position - 1)->time > occasion.time)
		position--;
	for (uint64 i = position; i > first && commit_at(i - 1)->highest > occasion.later_votes; i--)
	{
		const Commit *commit = commit_at(i - 1);

		if (commit->database == MyDatabaseId && SITE_IN(occasion.site, commit->voters) &&
			commit->stamp > occasion.later_votes)
			position = i - 1;
	}
	return position;
}

bool
history_go_back(Occasion occasion, Moment *moment, TransactionId *xmin)
{
	uint64		position;
	bool		is_kept;

	LWLockAcquire(area.lock, LW_SHARED);
	position = position_of(occasion);
	moment->position = position;
	moment->highest = position > 0 ? commit_at(position - 1)->highest : clock_at_startup();
	*xmin = older_xid(oldest_xid_since(position), MyProc->xmin);
	is_kept = occasion.time >= history->started_at && history->end - position < HISTORY_SIZE &&
		position >= Max(history->first_open, history->first_whole) && lower_own_xmin(*xmin);
	LWLockRelease(area.lock);
	return is_kept;
}

bool
history_adopt_xmin(Moment moment, TransactionId xmin)
{
	bool		is_kept;

	LWLockAcquire(area.lock, LW_SHARED);
	is_kept = moment.position >= history->first_open && lower_own_xmin(xmin);
	LWLockRelease(area.lock);
	return is_kept;
}

void
history_close_past(void)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	history->first_open = history->end;
	LWLockRelease(area.lock);
}

Moment
history_before(Moment moment, TransactionId xmin)
{
	LWLockAcquire(area.lock, LW_SHARED);
	while (moment.position > 0 && history->end - moment.position < HISTORY_SIZE &&
		   TransactionIdPrecedes(xmin, commit_at(moment.position - 1)->next_xid))
		moment.position--;
	LWLockRelease(area.lock);
	return moment;
}

void
history_note_serializable(void)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	history->last_serializable = steady_now();
	LWLockRelease(area.lock);
}

bool
history_has_serializable_since(SteadyTime time)
{
	bool		has_any;

	LWLockAcquire(area.lock, LW_SHARED);
	has_any = history->last_serializable >= time;
	LWLockRelease(area.lock);
	return has_any;
}

LaterWriters
history_later_writers(SteadyTime time)
{
	Occasion	occasion = {time, NO_SITE, PG_UINT64_MAX};
	LaterWriters later = {ReadNextTransactionId()};

	LWLockAcquire(area.lock, LW_SHARED);
	for (uint64 position = position_of(occasion); position < history->end; position++)
	{
		const Commit *commit = commit_at(position);

		later.first_new = older_xid(later.first_new, commit->next_xid);
		if (commit->undecided_at > time && TransactionIdPrecedes(commit->xid, later.first_new))
			later.older = lappend_oid(later.older, commit->xid);
	}
	LWLockRelease(area.lock);
	return later;
}

bool
is_later_writer(const LaterWriters *later, TransactionId xid)
{
	return !TransactionIdPrecedes(xid, later->first_new) || list_member_oid(later->older, xid);
}

Commit *
history_since(Moment moment, int *count)
{
	Commit	   *commits = NULL;

	LWLockAcquire(area.lock, LW_SHARED);
	if (history->end - moment.position <= HISTORY_SIZE)
	{
		*count = (int) (history->end - moment.position);
		commits = palloc(*count * sizeof(Commit));
		for (int i = 0; i < *count; i++)
			commits[i] = *commit_at(moment.position + i);
	}
	LWLockRelease(area.lock);
	return commits;
}

void
history_keep_longer(void)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	history->longer_until = steady_now() + LONGER_LEASE;
	LWLockRelease(area.lock);
}

/* The caller's own xmin covers any xmin that is older than those kept so far. */
void
history_keep_xmin(TransactionId xmin)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	history->kept_xmin = xmin;

	/* The keeper has nothing to hand itself, and must not wake itself. */
	if (history->keeper != NULL && history->keeper != MyProc &&
		TransactionIdIsValid(xmin) && TransactionIdIsValid(MyProc->xmin))
	{
		LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
		history->keeper->xmin =
			older_xid(history->keeper->xmin,
					  TransactionIdPrecedes(xmin, MyProc->xmin) ? MyProc->xmin : xmin);
		LWLockRelease(ProcArrayLock);
		SetLatch(&history->keeper->procLatch);
	}
	release_old(steady_now());
	LWLockRelease(area.lock);
}

void
history_set_keeper(PGPROC *keeper)
{
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	if (history->keeper != NULL)
		history->keeper->xmin = InvalidTransactionId;
	history->keeper = keeper;
	history->first_open = history->end;
	LWLockRelease(area.lock);
}

long
history_release_old(void)
{
	SteadyTime	now = steady_now();
	bool		keeps_any;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	release_old(now);
	keeps_any = TransactionIdIsValid(history->keeper->xmin);
	LWLockRelease(area.lock);
	return keeps_any ? KEPT_TIME / 8 / 1000 : -1;
}

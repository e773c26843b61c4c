/*
 * alignment.c
 *		Making a snapshot show the commits up to a stamp, and none after it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "transaction/alignment.h"
#include "transaction/pending.h"
#include "transaction/serializable.h"
#include "utils/snapmgr.h"

void
raise_snapshot_gone(void)
{
	history_keep_longer();
	ereport(ERROR,
			errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not serialize access, as rows that the snapshot needs may have been removed"),
			errhint("The transaction might succeed if retried."));
}

static Commit *
commits_since(Moment moment, int *count)
{
	Commit	   *commits = history_since(moment, count);

	if (commits == NULL)
		raise_snapshot_gone();
	return commits;
}

/*
 * Keep those to hide, in order.  A commit that shows can depend only on those before its
 * vote here, and on those that another site could have been told of before its stamp.
 */
static int
choose_hidden(Commit *commits, int count, Stamp stamp, bool hides_local)
{
	SteadyTime	last_vote = 0;
	int			last_told = -1;
	int			hidden = 0;

	for (int i = 0; i < count && hides_local; i++)
	{
		if (commits[i].is_global && commits[i].stamp <= stamp)
			last_vote = Max(last_vote, commits[i].undecided_at);
		if (commits[i].told_at != 0 && commits[i].told_at < stamp)
			last_told = i;
	}
	for (int i = 0; i < count; i++)
	{
		if (commits[i].stamp > stamp ||
			(hides_local && !commits[i].is_global && commits[i].time > last_vote && i > last_told))
			commits[hidden++] = commits[i];
	}
	return hidden;
}

static int
copy_older(TransactionId *to, const TransactionId *from, int count, TransactionId xmax)
{
	int			copied = 0;

	for (int i = 0; i < count; i++)
	{
		if (TransactionIdPrecedes(from[i], xmax))
			to[copied++] = from[i];
	}
	return copied;
}

/*
 * Whatever began after the first hidden commit is hidden too, so xmax falls to
 * there.  The rest were all running then, and so fit PostgreSQL's own arrays.
 */
static void
hide_commits(Snapshot snapshot, const SnapshotData *fresh, const Commit *hidden, int count)
{
	TransactionId xmax = count > 0 && TransactionIdPrecedes(hidden->next_xid, fresh->xmax) ?
		hidden->next_xid :
		fresh->xmax;
	TransactionId *xip = palloc((fresh->xcnt + count + fresh->subxcnt) * sizeof(TransactionId));
	SnapshotData aligned = *fresh;

	aligned.xmax = xmax;
	aligned.subxip = xip + fresh->xcnt + count;
	aligned.subxcnt = copy_older(aligned.subxip, fresh->subxip,
								 fresh->suboverflowed ? 0 : fresh->subxcnt, xmax);
	aligned.xip = xip;
	aligned.xcnt = copy_older(xip, fresh->xip, (int) fresh->xcnt, xmax);
	for (int i = 0; i < count; i++)
	{
		if (!TransactionIdPrecedes(hidden[i].xid, xmax) ||
			XidInMVCCSnapshot(hidden[i].xid, unconstify(SnapshotData *, fresh)))
			continue;
		xip[aligned.xcnt++] = hidden[i].xid;
		aligned.suboverflowed |= hidden[i].has_subtransactions;
	}
	aligned.xmin = snapshot->xmin;
	snapshot_share(snapshot, &aligned);
}

void
snapshot_share(Snapshot snapshot, const SnapshotData *source)
{
	snapshot->xmin = source->xmin;
	snapshot->xmax = source->xmax;
	snapshot->xip = source->xip;
	snapshot->xcnt = source->xcnt;
	snapshot->subxip = source->subxip;
	snapshot->subxcnt = source->subxcnt;
	snapshot->suboverflowed = source->suboverflowed;
	snapshot->snapXactCompletionCount = 0;
}

bool
snapshots_show_the_same(const SnapshotData *a, const SnapshotData *b)
{
	return a->xmax == b->xmax && a->xcnt == b->xcnt &&
		(a->xcnt == 0 || memcmp(a->xip, b->xip, a->xcnt * sizeof(TransactionId)) == 0);
}

List *
snapshot_align(Snapshot snapshot, Moment moment, Stamp stamp, bool hides_local)
{
	List	   *doubts;
	Snapshot	fresh;
	Commit	   *commits;
	int			count;

	if (RecoveryInProgress() || IsInParallelMode() || serializable_is_exempt())
		return snapshot_confirm(snapshot, moment, stamp);
	doubts = pending_await(stamp);
	fresh = GetLatestSnapshot();
	commits = commits_since(moment, &count);
	if (IsolationIsSerializable() && !snapshots_show_the_same(snapshot, fresh))
		serializable_note_later_snapshot();
	hide_commits(snapshot, fresh, commits, choose_hidden(commits, count, stamp, hides_local));
	pfree(commits);
	return doubts;
}

/* If PostgreSQL has not watched the reads, any commit that the snapshot misses may be to them. */
void
snapshot_validate(Snapshot snapshot, Moment moment, SteadyTime time)
{
	LaterWriters later = history_later_writers(time);
	Commit	   *commits;
	int			count;

	if (!serializable_is_exempt())
	{
		serializable_check_reader(&later);
		return;
	}
	commits = commits_since(history_before(moment, snapshot->xmin), &count);
	for (int i = 0; i < count; i++)
	{
		if (commits[i].database == MyDatabaseId && !is_later_writer(&later, commits[i].xid) &&
			XidInMVCCSnapshot(commits[i].xid, snapshot))
			raise_serialization_failure();
	}
	pfree(commits);
}

List *
snapshot_confirm(Snapshot snapshot, Moment moment, Stamp stamp)
{
	List	   *doubts = pending_await(stamp);
	int			count;
	Commit	   *commits = commits_since(history_before(moment, snapshot->xmin), &count);

	for (int i = 0; i < count; i++)
	{
		if (commits[i].database == MyDatabaseId && commits[i].is_global && commits[i].stamp <= stamp &&
			XidInMVCCSnapshot(commits[i].xid, snapshot))
			ereport(ERROR,
					errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("could not serialize access due to a concurrent commit at several sites"),
					errhint("The transaction might succeed if retried."));
	}
	pfree(commits);
	return doubts;
}

/*
 * cut_site.c
 *		A site's part of another's snapshot; see cut.h.
 */
#include "postgres.h"

#include "access/xact.h"
#include "libpq/pqformat.h"
#include "transaction/alignment.h"
#include "transaction/cut.h"
#include "transaction/cut_site.h"
#include "transaction/kept_snapshots.h"
#include "transaction/pending.h"
#include "transaction/serve.h"
#include "utils/snapmgr.h"

void
site_cut_end(SiteCut *cut)
{
	UnregisterSnapshotFromOwner(cut->holder, TopTransactionResourceOwner);
	UnregisterSnapshotFromOwner(cut->snapshot, TopTransactionResourceOwner);

	/* A transaction's own snapshot goes on using the arrays. */
	if (!IsolationUsesXactSnapshot())
		MemoryContextDelete(cut->context);
}

static SiteCut *
begin_site_cut(void)
{
	MemoryContext context = AllocSetContextCreate(TopTransactionContext, "ddb cut",
												  ALLOCSET_SMALL_SIZES);
	SiteCut    *cut = MemoryContextAllocZero(context, sizeof(SiteCut));

	cut->context = context;
	cut->snapshot = RegisterSnapshotOnOwner(GetTransactionSnapshot(), TopTransactionResourceOwner);
	cut->moment = cut->first_moment = history_now();
	cut->taken_at = steady_now();
	return cut;
}

/* PostgreSQL orders registered snapshots by xmin, so a new one holds the lower. */
static void
hold_xmin(SiteCut *cut, TransactionId xmin)
{
	SnapshotData holder = *cut->snapshot;

	if (!TransactionIdPrecedes(xmin, cut->snapshot->xmin))
		return;
	holder.xmin = xmin;
	holder.copied = false;
	UnregisterSnapshotFromOwner(cut->holder, TopTransactionResourceOwner);
	cut->holder = RegisterSnapshotOnOwner(&holder, TopTransactionResourceOwner);
	cut->snapshot->xmin = xmin;
}

static void
put_doubts(StringInfo reply, List *doubts)
{
	ListCell   *cell;

	foreach(cell, doubts)
	{
		Pending    *pending = lfirst(cell);

		pq_sendint64(reply, pending->token);
		pq_sendbyte(reply, pending->origin);
		pq_sendint64(reply, pending->sites);
		pq_sendint64(reply, pending->added_at != 0 ? steady_now() - pending->added_at : -1);
	}
}

/* Unless it has to object.  Returns the Pendings in doubt, as do the next two. */
static List *
align(SiteCut *cut, Stamp stamp, bool hides_local)
{
	List	   *doubts;

	cut->is_aligned = false;
	if (cut->moment.highest > stamp)
		return NIL;
	doubts = snapshot_align(cut->snapshot, cut->moment, stamp, hides_local);
	cut->is_aligned = true;
	return doubts;
}

/* Only a clock that is ahead moves a cut by more than its age.  Its stamp then tells nothing of what came later. */
static bool
has_outrun_time(Stamp stamp, Stamp first_stamp, Occasion beginning)
{
	return (int64) (stamp - first_stamp) > steady_now() - beginning.time;
}

static List *
go_back(SiteCut *cut, Stamp stamp, Stamp first_stamp, Occasion beginning, const KeptSnapshot *kept)
{
	TransactionId xmin;
	Stamp		lowest;

	if (kept != NULL && kept->moment.highest > stamp)
		cut->moment = kept->moment;
	else if (kept != NULL && history_adopt_xmin(kept->moment, kept->snapshot.xmin))
	{
		cut->moment = kept->moment;
		hold_xmin(cut, kept->snapshot.xmin);
		snapshot_share(cut->snapshot, &kept->snapshot);
		cut->is_aligned = true;
		return stamp > kept->stamp ? snapshot_confirm(cut->snapshot, cut->moment, stamp) : NIL;
	}
	else if (history_go_back(beginning, &cut->moment, &xmin))
		hold_xmin(cut, xmin);
	else
		raise_snapshot_gone();

	lowest = Max(first_stamp, cut->moment.highest);
	if (lowest >= stamp || !has_outrun_time(stamp, first_stamp, beginning))
		return align(cut, stamp, true);
	(void) align(cut, lowest, true);
	return snapshot_confirm(cut->snapshot, cut->moment, stamp);
}

/* It must not hide a serializable commit, even one made while it waits; see serializable.h. */
static List *
go_back_if_safe(SiteCut *cut, Stamp stamp, Stamp first_stamp, Occasion beginning, const KeptSnapshot *kept)
{
	SteadyTime	since = kept != NULL ? Min(kept->time, beginning.time) : beginning.time;

	/* Later votes could take it back beyond that time. */
	beginning.later_votes = PG_UINT64_MAX;
	if (!history_has_serializable_since(since))
	{
		List	   *doubts = go_back(cut, stamp, first_stamp, beginning, kept);

		if (!history_has_serializable_since(since))
			return doubts;
	}
	cut->moment = cut->first_moment;
	return align(cut, stamp, false);
}

static SiteCut *
require_site_cut(const Call *call, bool may_begin)
{
	if (call->cut == NULL || (!may_begin && call->cut->site_cut == NULL))
		ereport(ERROR,
				errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the snapshot was lost to a broken connection"));
	if (call->cut->site_cut == NULL)
		call->cut->site_cut = begin_site_cut();
	return call->cut->site_cut;
}

/* The request has the time that all the snapshots took, of which this was one. */
static void
handle_validation(Call *call)
{
	SiteCut    *cut = require_site_cut(call, false);

	snapshot_validate(cut->snapshot, cut->moment, cut->taken_at + pq_getmsgint64(call->body));
}

static void
handle_snapshot(Call *call)
{
	CutOrder	order = (CutOrder) get_number(call->body, 1, CUT_CONFIRM + 1);
	Stamp		stamp = get_stamp(call->body);
	Stamp		first_stamp = get_stamp(call->body);
	SiteCut    *cut = require_site_cut(call, order != CUT_CONFIRM);
	MemoryContext caller = MemoryContextSwitchTo(cut->context);
	List	   *doubts;

	if (order != CUT_CONFIRM)
	{
		end_statements_of(call->cut);
		cut->is_aligned = false;
	}
	if (order == CUT_CONFIRM)
		doubts = snapshot_confirm(cut->snapshot, cut->moment, stamp);
	else if (order == CUT_TAKE)
		doubts = align(cut, stamp, false);
	else
	{
		SteadyTime	time = steady_translate(pq_getmsgint64(call->body));
		Occasion	beginning = {time, call->origin, pq_getmsgint64(call->body)};

		doubts = (IsolationIsSerializable() ? go_back_if_safe : go_back)
			(cut, stamp, first_stamp, beginning, kept_snapshot_find(call->origin, first_stamp));
	}
	MemoryContextSwitchTo(caller);
	pq_sendint64(call->reply, cut->moment.highest);
	put_doubts(call->reply, doubts);
}

void
cut_site_init(void)
{
	serve_register(REQUEST_SNAPSHOT, handle_snapshot);
	serve_register(REQUEST_VALIDATE_READS, handle_validation);
}

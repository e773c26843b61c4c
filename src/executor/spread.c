/*
 * spread.c
 *		A write that each of several sites runs on its own rows.
 *
 * Two such statements that waited for locks at all their sites at once could
 * deadlock, where on one server they would queue.  So the sites first try together,
 * and give up at any lock that is held.  They then go one after another, in the
 * same order from every origin.  The copies of a replicated row only try together, as
 * writers that wait must do so at its primary.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/session.h"
#include "executor/deferral.h"
#include "executor/spread.h"
#include "planner/planner.h"
#include "transaction/commit.h"
#include "transaction/cut.h"
#include "utils/memutils.h"

/* Readers wait for a site that has voted, so a longer write votes only when all are done. */
#define MAX_COST_FOR_EARLY_VOTE 10000.0

typedef struct Attempt
{
	const SpreadWrite *write;
	Cut		   *cut;
	bool		votes_early;
	uint64		count;
} Attempt;

static Stream *
send_write(const SpreadWrite *write, int site, bool never_waits)
{
	Stream	   *stream = palloc0(sizeof(Stream));

	stream->site = site;
	stream->statement = statement_of(write->estate);
	stream->involvement = INVOLVE_WRITE;
	stream->context = CurrentMemoryContext;
	stream->usage = write->usage ? &write->usage[site] : NULL;
	stream->never_waits = never_waits;

	/*
	 * A site that has voted can be asked for no more, so nothing is read
	 * ahead.
	 */
	stream->demand = PG_UINT64_MAX;
	stream_open(stream, &write->query, write->desc, INVOLVE_WRITE);
	return stream;
}

static bool
is_counted(const SpreadWrite *write, int site)
{
	return write->copies == NULL ||
		site ==
		(SITE_IN(local_site(), write->sites) ? local_site() : site_set_next(write->sites, 0));
}

/* False if the site has voted, and its rows did not fit one reply. */
static bool
await_rows(const SpreadWrite *write, Stream *stream, bool has_voted, uint64 *count)
{
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb returned row",
													  ALLOCSET_SMALL_SIZES);
	Datum	   *values = palloc(write->desc->natts * sizeof(Datum));
	bool	   *isnull = palloc(write->desc->natts * sizeof(bool));
	MemoryContext caller = MemoryContextSwitchTo(row_context);

	while (stream_next(stream, values, isnull) && !(has_voted && stream->has_more))
	{
		require_well_formed(write->returned != NULL, "reply");
		if (is_counted(write, stream->site))
			tuplestore_putvalues(write->returned, write->desc, values, isnull);
		MemoryContextReset(row_context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(row_context);
	*count += is_counted(write, stream->site) ? stream->processed : 0;
	return !stream->has_more;
}

/* False if it has to be done again. */
static bool
write_together(void *arg)
{
	Attempt    *attempt = arg;
	const SpreadWrite *write = attempt->write;
	List	   *streams = NIL;
	ListCell   *cell;

	foreach_site(site, write->sites & ~SITE_BIT(local_site()))
		streams = lappend(streams, send_write(write, site, true));
	if (attempt->votes_early)
		commit_ask_votes_early(SITE_IN(local_site(), write->sites));
	if (SITE_IN(local_site(), write->sites))
	{
		int			nest_level = NewGUCNestLevel();

		stop_waiting_for_locks();
		attempt->count = local_plan_write(write->local_plan, write->estate, write->returned);
		AtEOXact_GUC(true, nest_level);
	}
	if (!cut_agree(attempt->cut))
		return false;
	foreach(cell, streams)
	{
		if (!await_rows(write, lfirst(cell), attempt->votes_early, &attempt->count))
			return false;
	}
	return attempt->count > 0 || write->copies == NULL || write->copies->proviso == NULL;
}

bool
try_together(bool (*work) (void *arg), void *arg)
{
	ErrorData  *error;

	return try_in_subtransaction(work, arg, ERRCODE_LOCK_NOT_AVAILABLE, &error);
}

static uint64
write_in_turn(const SpreadWrite *write, Cut *cut)
{
	uint64		count = 0;

	if (write->copies != NULL)
		return local_plan_write(route_general_plan(write->copies, write->estate->es_sourceText,
												   write->estate->es_param_list_info),
								write->estate, write->returned);
	cut_settle(cut, write->sites);
	foreach_site(site, write->sites)
	{
		if (site == local_site())
			count += local_plan_write(write->local_plan, write->estate, write->returned);
		else
			(void) await_rows(write, send_write(write, site, false), false, &count);
	}
	return count;
}

uint64
spread_write(const SpreadWrite *write)
{
	Cut		   *cut = cut_find(write->estate->es_snapshot);
	Attempt		attempt = {write};

	participants_require(write->sites);
	attempt.votes_early = cut == NULL &&
		list_length(joined_participants) == pg_popcount64(write->sites & other_sites()) &&
		participants_writing() == 0 &&
		write->local_plan->planTree->total_cost < MAX_COST_FOR_EARLY_VOTE &&
		!has_deferred_checks() && statement_ends_transaction(write->estate->es_plannedstmt);
	if (write->copies != NULL && !attempt.votes_early)
		return write_in_turn(write, cut);
	if (cut == NULL)
		cut = cut_begin(write->estate->es_snapshot);

	foreach_site(site, attempt.votes_early ? write->sites & other_sites() : 0)
		participant_begin_last_flight(site);

	/* It is asked outside the subtransaction, which it must outlast. */
	cut_ask(cut, write->sites);
	attempt.cut = cut;
	if (try_together(write_together, &attempt))
		return attempt.count;
	if (write->returned != NULL)
		tuplestore_clear(write->returned);
	if (attempt.votes_early)
	{
		commit_withdraw_votes();
		cut_forget_sites(cut);
	}
	return write_in_turn(write, cut);
}

/*
 * writer_commit.c
 *		Ending the transaction in the same flight as a writer's last batch.
 */
#include "postgres.h"

#include "catalog/session.h"
#include "executor/key_checks.h"
#include "executor/spread.h"
#include "transaction/commit.h"
#include "utils/guc.h"

static bool
leaves_no_checks(const WriteSet *set)
{
	return set->changes == NIL && set->suspects == NIL && trigger_queue_is_done(set->triggers) &&
		!has_deferred_checks();
}

static bool
commit_with_batch(Writer *writer, const PlannedStmt *stmt)
{
	Request    *request;

	if (list_length(writer->requests) != 1 || writer->replica_inserts != NIL)
		return false;
	request = linitial(writer->requests);
	participants_require(SITE_BIT(request->site));
	if (request->is_local || !leaves_no_checks(writer->set) ||
		!key_checks_fit_one_site(writer->checks) ||
		!can_commit_with_statement(stmt, &participants[request->site]) ||
		!secure_issued_values(writer->checks->generators, writer->start))
		return false;
	writer_finish_sent(writer);
	participant_begin_last_flight(request->site);
	request_send(request);
	key_checks_leave_to(writer->checks, request->site);
	commit_only_writer(&participants[request->site], NULL);
	(void) request_reply(request);
	writer_begin_batch(writer);
	return true;
}

/* It sends copies, so that the requests can be sent again. */
static bool
insert_together(void *arg)
{
	List	   *requests = arg;
	bool		will_write_here = false;
	int			nest_level;
	ListCell   *cell;

	foreach(cell, requests)
	{
		Request    *request = memcpy(palloc(sizeof(Request)), lfirst(cell), sizeof(Request));

		lfirst(cell) = request;
		request->never_waits = true;
		will_write_here |= request->is_local;
		if (!request->is_local)
			request_send(request);
	}
	commit_ask_votes_early(will_write_here);
	nest_level = NewGUCNestLevel();
	stop_waiting_for_locks();
	foreach(cell, requests)
	{
		if (((Request *) lfirst(cell))->is_local)
			request_send(lfirst(cell));
	}
	AtEOXact_GUC(true, nest_level);
	requests_finish(requests);
	return true;
}

static int
by_site(const ListCell *a, const ListCell *b)
{
	return ((Request *) lfirst(a))->site - ((Request *) lfirst(b))->site;
}

/*
 * Rivals for a key queue as in spread.c: all copies of the rows are tried at once,
 * and failing that the primaries go in turn.  False if something is left to send.
 */
static bool
vote_with_inserts(Writer *writer, const PlannedStmt *stmt)
{
	List	   *requests = list_concat_copy(writer->requests, writer->replica_inserts);
	SiteSet		sites = 0;
	ListCell   *cell;

	if (stmt->commandType != CMD_INSERT || !writer->checks->has_unique_keys ||
		!key_checks_are_empty(writer->checks) || !leaves_no_checks(writer->set) ||
		participants_writing() != 0)
		return false;
	foreach(cell, requests)
		sites |= SITE_BIT(((Request *) lfirst(cell))->site);
	if (pg_popcount64(sites) < 2)
		return false;
	participants_require(sites);
	if (!statement_ends_transaction(stmt))
		return false;
	foreach_site(site, sites & other_sites())
		participant_begin_last_flight(site);
	if (try_together(insert_together, requests))
	{
		writer_begin_batch(writer);
		return true;
	}
	commit_withdraw_votes();
	list_sort(writer->requests, by_site);
	foreach(cell, writer->requests)
	{
		request_send(lfirst(cell));
		(void) request_reply(lfirst(cell));
	}
	writer->requests = NIL;
	return false;
}

void
writer_try_commit(Writer *writer, const PlannedStmt *stmt)
{
	writer_place_unplaced(writer);
	if (commit_with_batch(writer, stmt) || vote_with_inserts(writer, stmt))
		return;
	writer_flush(writer);
	if (leaves_no_checks(writer->set) && commit_needs_votes() && statement_ends_transaction(stmt))
		commit_ask_votes_early(stmt->hasModifyingCTE);
}

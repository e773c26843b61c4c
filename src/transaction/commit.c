/*
 * commit.c
 *		Ending a transaction at all its sites and links.
 *
 * One writer commits in one phase.  Several use presumed-abort two-phase commit:
 * the others prepare, and this site's own commit is the decision.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "transaction/commit.h"
#include "transaction/cut.h"
#include "transaction/decision.h"
#include "transaction/fault.h"
#include "transaction/news.h"
#include "transaction/quorum.h"
#include "transaction/quorum_commit.h"
#include "transaction/recovery.h"
#include "transaction/request.h"
#include "transaction/serializable.h"
#include "transaction/serve.h"
#include "transaction/stamping.h"
#include "transaction/watch.h"
#include "transaction/witness.h"
#include "utils/pgstat_internal.h"
#include "utils/timestamp.h"

/* How long the second phase waits before recovery takes over, in ms. */
#define COMMIT_PREPARED_TIMEOUT 10000
#define ROLLBACK_PREPARED_TIMEOUT 900

static CommitId commit_id;
static bool has_asked_votes = false;
static SiteSet async_writers;	/* as the votes were asked with */

/* Sites where a serializable transaction had written when it went back to a savepoint. */
static SiteSet former_writers = 0;

/* See commit_claim_only_writer. */
static Oid	only_server = InvalidOid;

/* The portal of the client's EXECUTE, while that is the innermost utility. */
static Node *running_utility = NULL;
static Portal executing_portal = NULL;

Node *
commit_enter_utility(Node *statement, bool is_top_level)
{
	Node	   *outer = running_utility;

	running_utility = statement;
	executing_portal = is_top_level && IsA(statement, ExecuteStmt) ? ActivePortal : NULL;
	return outer;
}

void
commit_leave_utility(Node *outer)
{
	running_utility = outer;
	executing_portal = NULL;
}

bool
utility_checks_rows(void)
{
	return running_utility != NULL &&
		(IsA(running_utility, CopyStmt) ? ((CopyStmt *) running_utility)->is_from :
		 IsA(running_utility, AlterTableStmt) || IsA(running_utility, AlterDomainStmt));
}

bool
is_reindexing_concurrently(void)
{
	ListCell   *cell;

	foreach(cell,
			running_utility && IsA(running_utility, ReindexStmt) ?
			((ReindexStmt *) running_utility)->params :
			NIL)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, "concurrently") == 0)
			return true;
	}
	return false;
}

static bool
next_client_message_is_sync(void)
{
	bool		is_sync;

	if (MyProcPort == NULL || pq_is_reading_msg() || !client_has_sent_more())
		return false;
	pq_startmsgread();
	is_sync = pq_peekbyte() == 'S';
	pq_endmsgread();
	return is_sync;
}

static bool
is_clients_last_statement(const PlannedStmt *stmt)
{
	Portal		portal = ActivePortal;

	if (portal == NULL || list_length(portal->stmts) != 1 || linitial(portal->stmts) != stmt)
		return false;

	/*
	 * EXECUTE runs its statement in a hidden portal, unlike a function's
	 * loop.
	 */
	if (running_utility != NULL)
		portal = portal->visible ? NULL : executing_portal;

	/* Only the simple protocol's portal is hidden; a pipeline may go on. */
	return portal != NULL && portal->name[0] == '\0' &&
		(!portal->visible || next_client_message_is_sync());
}

static List *
list_writers(void)
{
	List	   *writers = NIL;
	ListCell   *cell;

	foreach(cell, joined_participants)
	{
		if (((Participant *) lfirst(cell))->write_depth > 0)
			writers = lappend(writers, lfirst(cell));
	}
	return writers;
}

/* A serializable transaction that has used sites commits at all of them, after a check. */
bool
statement_ends_transaction(const PlannedStmt *stmt)
{
	return !IsTransactionBlock() && !IsSubTransaction() && !OidIsValid(only_server) &&
		pinned_quorums == NIL && !(IsolationIsSerializable() && joined_sites != 0) &&
		(MyXactFlags & XACT_FLAGS_PIPELINING) == 0 &&

	/* A returned row might not convert to the client's encoding. */
		(!stmt->hasReturning || pg_get_client_encoding() == GetDatabaseEncoding()) &&
		is_clients_last_statement(stmt);
}

bool
can_commit_with_statement(const PlannedStmt *stmt, const Participant *participant)
{
	return list_delete_ptr(list_writers(), unconstify(Participant *, participant)) == NIL &&
		statement_ends_transaction(stmt);
}

/* The statistics count every row that is written, by the subtransactions that stand. */
bool
has_written_here(void)
{
	if (!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return false;
	for (PgStat_SubXactStatus *level = pgstat_get_xact_stack_level(GetCurrentTransactionNestLevel());
		 level != NULL; level = level->prev)
	{
		if (level->first != NULL)
			return true;
	}
	return !pgstat_track_counts;
}

static void
refuse_second_writer(const char *first, const char *detail)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot write to %s and elsewhere in one transaction", first),
			errdetail_internal("%s", detail));
}

static void
refuse_beside_server(Oid server)
{
	refuse_second_writer(psprintf("server \"%s\"", GetForeignServer(server)->servername),
						 "Its foreign-data wrapper cannot prepare transactions.");
}

void
commit_claim_only_writer(Oid server)
{
	if ((OidIsValid(only_server) && only_server != server) || list_writers() != NIL ||
		has_written_here())
		refuse_beside_server(server);
	only_server = server;
}

void
commit_check_may_write(void)
{
	if (OidIsValid(only_server))
		refuse_beside_server(only_server);
}

static void
require_connection(const Participant *participant)
{
	if (connection_is_lost(participant->connection))
		connection_raise(participant->connection, NULL);
}

void
commit_only_writer(Participant *participant, const char *subject)
{
	Command    *command;

	require_connection(participant);

	/* A crash here must not issue again the sequence values that it stores. */
	if (participant->site == NO_SITE && XactLastRecEnd != InvalidXLogRecPtr &&
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		XLogFlush(XactLastRecEnd);
	command = connection_query(participant->connection, "COMMIT", 0, NULL);
	command->subject = subject;
	(void) command_outcome(command);
	participant->depth = participant->write_depth = 0;
}

static void
send_with_gid(Participant *participant, TransactionStmtKind kind, const char *comment)
{
	char		gid[GIDSIZE];
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (participant->site == NO_SITE)
		decision_format_link_gid(&commit_id, watch_entered(participant->mapping), gid);
	else
		decision_format_gid(&commit_id, participant->site, gid);
	if (participant->site != NO_SITE)
		participant->vote = stamping_send(participant->connection, kind, gid, comment);
	else
		participant->vote =
			connection_query(participant->connection,
							 psprintf("%s '%s'", kind == TRANS_STMT_PREPARE ? "PREPARE TRANSACTION" :
									  kind == TRANS_STMT_COMMIT_PREPARED ? "COMMIT PREPARED" : "ROLLBACK PREPARED", gid),
							 0, NULL);
	connection_flush(participant->connection);
	MemoryContextSwitchTo(caller);
}

static void
await_vote(Participant *participant)
{
	Command    *vote = commands_wait_any(list_make1(participant->vote));

	participant->is_prepared = vote->error == NULL;
	if (vote->error != NULL && vote->error->sqlerrcode == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE &&
		vote->error->hint != NULL && strstr(vote->error->hint, "max_prepared_transactions") != NULL)
		refuse_second_writer(vote->peer, "Its max_prepared_transactions is zero.");
	(void) command_result(vote);
	require_connection(participant);
	if (participant->site == NO_SITE)
		return;
	witness_note_report(participant->site, participant->connection);
	if (connection_parameter(participant->connection, VOTE_PARAMETER) != NULL)
		clock_observe(strtou64(connection_parameter(participant->connection, VOTE_PARAMETER), NULL, 10));
}

/* Those that may have a half for replicas to await; see catalog/halves.h. */
static SiteSet
async_writers_among(List *writers, bool will_write_here)
{
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, writers)
	{
		Participant *writer = lfirst(cell);

		if (writer->site != NO_SITE && (writer->has_async_writes || writer->unheard_writes != 0))
			sites |= SITE_BIT(writer->site);
	}
	return sites != 0 && (has_async_writes || will_write_here) ? sites | SITE_BIT(local_site()) : sites;
}

static void
ask_votes(List *writers, SiteSet voters, bool will_write_here)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	char	   *comment;
	ListCell   *cell;

	foreach(cell, writers)
		require_connection(lfirst(cell));
	commit_id = decision_begin(writers);
	commit_id.voters = voters;
	async_writers = async_writers_among(writers, will_write_here);
	comment = commit_id.participants == 0 ? "" :
		psprintf(VOTE_COMMENT, commit_id.participants | SITE_BIT(commit_id.origin), async_writers);
	MemoryContextSwitchTo(caller);
	fault_point("before_prepare");
	has_asked_votes = true;
	foreach(cell, writers)
	{
		Participant *writer = lfirst(cell);

		if (foreach_current_index(cell) > 0)
			fault_point("between_prepares");
		writer->is_prepared = true;
		writer->depth = 0;
		send_with_gid(writer, TRANS_STMT_PREPARE, comment);
	}
}

/* The row counts only if this transaction commits. */
static void
commit_in_two_phases(List *writers, SiteSet voters)
{
	ListCell   *cell;

	if (!has_asked_votes)
		ask_votes(writers, voters, false);
	if (pinned_quorums != NIL)
		quorum_await_checks();
	foreach(cell, writers)
		await_vote(lfirst(cell));
	fault_point("after_prepare");
	if (commit_id.participants != 0)
	{
		decision_close(&commit_id);
		commit_id.stamp = stamp_commit(commit_id.participants, async_writers);
		news_add(commit_id.token, GetTopTransactionId(), commit_id.participants);
	}
	decision_record(&commit_id);
	fault_point("after_decision_record");
	if (commit_id.voters != 0)
		quorum_accept_commit(&commit_id);
}

/* Locks that guard a site's keys must last until it commits; a link has no such keys. */
static bool
needs_two_phases(List *writers)
{
	if (list_length(writers) > 1)
		return true;
	return ((Participant *) linitial(writers))->site == NO_SITE ? has_written_here() :
		TransactionIdIsValid(GetTopTransactionIdIfAny());
}

void
commit_ask_votes_early(bool will_write_here)
{
	List	   *writers = list_writers();

	if (writers == NIL)
		return;
	ask_votes(writers, 0, will_write_here);
	fault_point("after_early_prepare");
}

bool
commit_needs_votes(void)
{
	List	   *writers = list_writers();

	return writers != NIL && needs_two_phases(writers);
}

/* Each site that was read must hold off writers until the commit; see serializable.h. */
static void
validate_serializable(void)
{
	foreach_site(site, joined_sites)
	{
		if (participants[site].depth > 0)
			participants[site].write_depth = 1;
	}
	(void) GetTopTransactionId();
	serializable_check(true);
}

/* A site where it has ever written keeps its predicate locks only by committing. */
static void
validate_reader(void)
{
	cut_validate_reads();
	foreach_site(site, former_writers)
	{
		if (participants[site].depth > 0)
			commit_only_writer(&participants[site], NULL);
	}
}

static void
decide(void)
{
	SiteSet		voters = 0;
	List	   *writers;

	if (OidIsValid(only_server))
		commit_claim_only_writer(only_server);
	if (IsolationIsSerializable() && joined_sites != 0)
	{
		bool		has_written = participants_writing() != 0 || has_written_here();

		quorum_validate_reads(has_written);
		(has_written ? validate_serializable : validate_reader) ();
	}
	if (pinned_quorums != NIL)
		voters = quorum_send_checks();
	writers = list_writers();
	if (writers == NIL)
		return;
	if (has_asked_votes || pinned_quorums != NIL || needs_two_phases(writers))
		commit_in_two_phases(writers, voters);
	else
		commit_only_writer(linitial(writers), NULL);
}

static void
leave_to_recovery(Participant *participant, bool commit)
{
	connection_abandon(participant->connection);
	if (participant->site == NO_SITE)
		watch_spoil(participant->mapping);
	else
		recovery_wake();
	if (commit)
		ereport(WARNING,
				errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the transaction has committed, but %s has not confirmed it", participant->vote->peer),
				errdetail("It will show the changes when it next hears from this server."));
}

/* Members hold readers back until they have heard, so the client loses nothing by not waiting. */
static int
second_phase_timeout(bool commit)
{
	if (!commit)
		return ROLLBACK_PREPARED_TIMEOUT;
	return commit_id.voters != 0 ? COMMIT_PREPARED_TIMEOUT / 2 : COMMIT_PREPARED_TIMEOUT;
}

/* The outcome is settled by now, so this must raise no error. */
static void
finish_prepared(bool commit)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), second_phase_timeout(commit));
	List	   *prepared = NIL;
	bool		all_confirmed = true;
	bool		is_for_voters = quorum_may_commit() && !commit;
	char		comment[64] = "";
	ListCell   *cell;

	foreach(cell, joined_participants)
	{
		Participant *participant = lfirst(cell);

		if (participant->is_prepared && is_for_voters)
			leave_to_recovery(participant, false);
		else if (participant->is_prepared &&
				 (participant->vote->connection != NULL || participant->vote->error == NULL))
			prepared = lappend(prepared, participant);
		participant->is_prepared = false;
	}
	if (commit && prepared != NIL)
		fault_point("after_commit");
	if (commit && commit_id.stamp != 0)
		snprintf(comment, sizeof(comment), STAMP_COMMENT, commit_id.stamp);
	foreach(cell, prepared)
	{
		if (commit && foreach_current_index(cell) > 0)
			fault_point("between_commits");
		send_with_gid(lfirst(cell), commit ? TRANS_STMT_COMMIT_PREPARED : TRANS_STMT_ROLLBACK_PREPARED, comment);
	}
	foreach(cell, prepared)
	{
		Participant *participant = lfirst(cell);

		if (command_wait(participant->vote, deadline) && command_succeeded(participant->vote))
			continue;
		all_confirmed = false;
		leave_to_recovery(participant, commit);
	}
	if (commit && prepared != NIL && all_confirmed)
	{
		fault_point("after_confirmation");
		decision_confirmed(&commit_id);
		news_withdraw(commit_id.token);
	}
	has_asked_votes = false;
}

void
commit_withdraw_votes(void)
{
	finish_prepared(false);
}

static void
end_transaction(XactEvent event)
{
	ListCell   *cell;

	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			decide();
			return;
		case XACT_EVENT_PRE_PREPARE:
			if (list_writers() != NIL || OidIsValid(only_server) ||
				(IsolationIsSerializable() && joined_sites != 0))
				ereport(ERROR,
						errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot PREPARE a transaction that has written to another server, or is serializable across sites"));
			return;
		case XACT_EVENT_COMMIT:
		case XACT_EVENT_PREPARE:
			if (event == XACT_EVENT_COMMIT)
				stamping_note_end();
			finish_prepared(true);
			break;
		case XACT_EVENT_ABORT:
			foreach(cell, joined_participants)
				participant_roll_back(lfirst(cell), 1);
			finish_prepared(false);
			break;
		default:
			return;
	}
	participants_release();
	former_writers = 0;
	only_server = InvalidOid;
}

/* A procedure commits in a context that lasts as long as it runs. */
static void
on_transaction_event(XactEvent event, void *arg)
{
	MemoryContext caller;

	if (joined_participants == NIL && !OidIsValid(only_server))
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	end_transaction(event);
	MemoryContextSwitchTo(caller);
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	ListCell   *cell;

	if (event == SUBXACT_EVENT_COMMIT_SUB)
		statements_release_level(GetCurrentTransactionNestLevel());
	else if (event == SUBXACT_EVENT_ABORT_SUB && IsolationIsSerializable())
		former_writers |= participants_writing();
	foreach(cell, joined_participants)
	{
		if (event == SUBXACT_EVENT_COMMIT_SUB)
			participant_release_savepoint(lfirst(cell), GetCurrentTransactionNestLevel());
		else if (event == SUBXACT_EVENT_ABORT_SUB)
			participant_roll_back(lfirst(cell), GetCurrentTransactionNestLevel());
	}
}

void
commit_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

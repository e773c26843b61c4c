/*
 * commit.c
 *		Ending a transaction at all its sites.
 *
 * One writer commits in one phase.  Several use presumed-abort two-phase commit:
 * the other sites prepare, and this site's own commit is the decision.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "transaction/commit.h"
#include "transaction/decision.h"
#include "transaction/fault.h"
#include "transaction/recovery.h"
#include "transaction/request.h"
#include "utils/timestamp.h"

/* How long the second phase waits before recovery takes over, in ms. */
#define COMMIT_PREPARED_TIMEOUT 10000
#define ROLLBACK_PREPARED_TIMEOUT 900

static CommitId commit_id;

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

bool
can_commit_with_statement(const PlannedStmt *stmt, int site)
{
	return !IsTransactionBlock() && !IsSubTransaction() &&
		(participants_writing() & ~SITE_BIT(site)) == 0 &&
		(MyXactFlags & XACT_FLAGS_PIPELINING) == 0 &&
		is_clients_last_statement(stmt);
}

void
commit_only_writer(int site)
{
	Participant *participant = &participants[site];

	if (connection_is_lost(participant->connection))
		connection_raise(participant->connection);
	(void) command_outcome(connection_query(participant->connection, "COMMIT", 0, NULL));
	participant->depth = participant->write_depth = 0;
}

static Command *
send_with_gid(Participant *participant, const char *command)
{
	char		gid[GIDSIZE];
	char		sql[GIDSIZE + 32];

	decision_format_gid(&commit_id, participant->site, gid);
	snprintf(sql, sizeof(sql), "%s '%s'", command, gid);
	return connection_query(participant->connection, sql, 0, NULL);
}

static void
prepare_writers(SiteSet writers)
{
	Command    *votes[MAX_SITES];

	foreach_site(site, writers)
	{
		if (connection_is_lost(participants[site].connection))
			connection_raise(participants[site].connection);
	}
	commit_id = decision_begin();
	fault_point("before_prepare");

	foreach_site(site, writers)
	{
		participants[site].is_prepared = true;
		votes[site] = send_with_gid(&participants[site], "PREPARE TRANSACTION");
	}

	/* The row counts only if this transaction commits, so it need not wait. */
	decision_record(&commit_id);
	fault_point("after_decision_record");

	foreach_site(site, writers)
	{
		(void) commands_wait_any(list_make1(votes[site]));
		participants[site].is_prepared = votes[site]->error == NULL;
		(void) command_result(votes[site]);
		participants[site].depth = 0;
	}
	fault_point("after_prepare");
}

static void
decide(void)
{
	SiteSet		writers = participants_writing();

	if (writers == 0)
		return;
	if (pg_popcount64(writers) == 1 && !TransactionIdIsValid(GetTopTransactionIdIfAny()))
		commit_only_writer(site_set_next(writers, 0));
	else
		prepare_writers(writers);
}

/* The outcome is settled by now, so this must raise no error. */
static void
finish_prepared(bool commit)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
													   commit ? COMMIT_PREPARED_TIMEOUT :
													   ROLLBACK_PREPARED_TIMEOUT);
	Command    *replies[MAX_SITES];
	SiteSet		prepared = 0;
	bool		all_confirmed = true;

	foreach_site(site, joined_sites)
	{
		if (!participants[site].is_prepared)
			continue;
		if (commit && prepared == 0)
			fault_point("after_commit");
		prepared |= SITE_BIT(site);
		replies[site] = send_with_gid(&participants[site],
									  commit ? "COMMIT PREPARED" : "ROLLBACK PREPARED");
	}
	foreach_site(site, prepared)
	{
		if (command_wait(replies[site], deadline) && command_succeeded(replies[site]))
			continue;
		all_confirmed = false;
		connection_abandon(participants[site].connection);
		recovery_wake();
		if (commit)
			ereport(WARNING,
					errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("the transaction has committed, but site \"%s\" has not confirmed it",
						   replies[site]->site),
					errdetail("That site will show the changes when it next hears from this one."));
	}
	if (commit && prepared != 0 && all_confirmed)
		decision_confirmed(&commit_id);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (joined_sites == 0)
		return;

	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			decide();
			return;
		case XACT_EVENT_PRE_PREPARE:
			if (participants_writing() != 0)
				ereport(ERROR,
						errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot PREPARE a transaction that has written to another site"));
			return;
		case XACT_EVENT_COMMIT:
		case XACT_EVENT_PREPARE:
			finish_prepared(true);
			break;
		case XACT_EVENT_ABORT:
			foreach_site(site, joined_sites)
				participant_roll_back(&participants[site], 1);
			finish_prepared(false);
			break;
		default:
			return;
	}
	foreach_site(site, joined_sites)
		participant_release(&participants[site]);
	joined_sites = 0;
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_COMMIT_SUB)
		statements_release_level(GetCurrentTransactionNestLevel());
	foreach_site(site, joined_sites)
	{
		if (event == SUBXACT_EVENT_COMMIT_SUB)
			participant_release_savepoint(&participants[site], GetCurrentTransactionNestLevel());
		else if (event == SUBXACT_EVENT_ABORT_SUB)
			participant_roll_back(&participants[site], GetCurrentTransactionNestLevel());
	}
}

void
commit_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

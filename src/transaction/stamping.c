/*
 * stamping.c
 *		Giving each commit its stamp, and its place in the history.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "catalog/replication.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "remote/message.h"
#include "tcop/tcopprot.h"
#include "transaction/commit.h"
#include "transaction/fault.h"
#include "transaction/history.h"
#include "transaction/launcher.h"
#include "transaction/news.h"
#include "transaction/pending.h"
#include "transaction/receipts.h"
#include "transaction/recovery.h"
#include "transaction/serializable.h"
#include "transaction/stamping.h"
#include "transaction/witness.h"
#include "utils/builtins.h"
#include "utils/inval.h"

void		(*shared_commit_hook) (SiteSet sites) = NULL;

/* For the current transaction. */
static bool is_global = false;
static bool is_recorded = false;
static TransactionId pending_xid = InvalidTransactionId;
static Pending vote;			/* its token is 0 unless it is to prepare for
								 * another site */
static SiteSet vote_async_writers;

void
stamping_note_global(void)
{
	is_global = true;
}

static bool
has_subtransactions(void)
{
	TransactionId *children;

	return xactGetCommittedChildren(&children) > 0;
}

static Stamp
become_pending(Pending pending, SiteSet async_writers)
{
	if (async_writers != 0 && shared_commit_hook != NULL)
		shared_commit_hook(async_writers);
	pending.xid = GetTopTransactionId();
	pending.has_subtransactions = has_subtransactions();
	pending.is_serializable = IsolationIsSerializable();
	pending_xid = pending.xid;
	return pending_add(pending);
}

static void
record_global(TransactionId xid, Stamp stamp, SiteSet voters, bool has_children,
			  SteadyTime undecided_at)
{
	clock_observe(stamp);
	clock_secure(stamp);
	history_record(xid, stamp, voters, has_children, undecided_at);
}

Stamp
stamp_commit(SiteSet voters, SiteSet async_writers)
{
	Pending		own = {0};
	Stamp		stamp = become_pending(own, async_writers);

	record_global(pending_xid, stamp, voters, has_subtransactions(), UNDECIDED_UNTIL_NOW);
	is_recorded = true;
	return stamp;
}

static void
record_own_commit(void)
{
	TransactionId xid = GetTopTransactionIdIfAny();

	if (is_recorded || !TransactionIdIsValid(xid) || !OidIsValid(MyDatabaseId) ||
		!IsNormalProcessingMode() || federation_get() == NULL)
		return;
	if (is_global)
		(void) stamp_commit(0, 0);
	else
		history_record(xid, 0, 0, has_subtransactions(), UNDECIDED_UNTIL_NOW);
}

void
send_parameter(const char *name, const char *value)
{
	StringInfoData message;

	if (whereToSendOutput != DestRemote)
		return;
	pq_beginmessage(&message, 'S');
	pq_sendstring(&message, name);
	pq_sendstring(&message, value);
	pq_endmessage(&message);
}

static void
send_vote(void)
{
	char		stamp[MAXINT8LEN + 1];

	pg_lltoa((int64) become_pending(vote, vote_async_writers), stamp);
	send_parameter(VOTE_PARAMETER, stamp);
	witness_report();
}

void
stamping_note_end(void)
{
	if (TransactionIdIsValid(pending_xid))
		pending_remove(pending_xid);
	pending_xid = InvalidTransactionId;
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		if (IsolationIsSerializable())
			serializable_check(vote.token != 0);
		if (event == XACT_EVENT_PRE_COMMIT)
			record_own_commit();
		else if (vote.token != 0)
			send_vote();
		return;
	}
	if (event != XACT_EVENT_PREPARE)
		stamping_note_end();
	if (IsolationIsSerializable() && (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT))
		serializable_end(event == XACT_EVENT_COMMIT);

	/*
	 * The new index lacks rows that older snapshots need, and it waits only
	 * for those in use.
	 */
	if (event == XACT_EVENT_COMMIT && is_reindexing_concurrently())
		history_close_past();
	pending_xid = InvalidTransactionId;
	is_global = is_recorded = false;
	vote.token = 0;
}

void
stamping_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
}

Command *
stamping_send(Connection *connection, TransactionStmtKind kind, const char *gid, const char *comment)
{
	StringInfoData message;

	initStringInfo(&message);
	put_string(&message, gid);
	put_string(&message, comment);
	return connection_call(connection, kind == TRANS_STMT_PREPARE ? PREPARE_SQL :
						   kind == TRANS_STMT_COMMIT_PREPARED ? COMMIT_PREPARED_SQL : ROLLBACK_PREPARED_SQL, &message, 0);
}

/* Returns the comment. */
static const char *
take_name_from_message(TransactionStmt **statement, Datum parameter)
{
	StringInfoData message = reading_bytea(parameter);
	TransactionStmt *named = memcpy(palloc(sizeof(TransactionStmt)), *statement, sizeof(TransactionStmt));

	named->gid = pstrdup(get_required_string(&message));
	*statement = named;
	return get_required_string(&message);
}

/* Those that it lacks are 0.  Anyone but a superuser could push the clock to its end. */
static void
read_comment(const char *text, uint64 *first, uint64 *second)
{
	char	   *rest = superuser() ? strstr(text, COMMENT_START) : NULL;

	*first = rest ? strtou64(rest + strlen(COMMENT_START), &rest, 10) : 0;
	*second = rest ? strtou64(rest, NULL, 10) : 0;
}

/* Returns its xid, if it is prepared in this database. */
static TransactionId
before_finishing(const char *gid, bool commits, Stamp stamp)
{
	CommitId	id;
	int			participant;
	bool		is_ddbs = decision_parse_gid(gid, &id, &participant);
	Pending		pending;

	/* PostgreSQL is about to refuse, so there is no commit to record. */
	if (IsTransactionBlock() || (is_ddbs && !superuser()))
		return InvalidTransactionId;
	if (!is_ddbs || !pending_find(id.token, &pending))
	{
		pending.xid = is_ddbs || (commits && federation_get() != NULL) ? prepared_xid(gid) :
			InvalidTransactionId;
		pending.has_subtransactions = pending.is_serializable = true;
		pending.stamp = 0;
		pending.added_at = 0;
	}
	if (!commits || !TransactionIdIsValid(pending.xid))
		return pending.xid;

	if (is_ddbs)
	{
		receipt_note(&id, stamp ? stamp : clock_tick());
		witness_note_commit(id.origin);
		news_add(id.token, pending.xid,
				 (pending.stamp ? pending.sites : ANY_SITE) & ~(SITE_BIT(id.origin) | SITE_BIT(participant)));
	}

	/* One that is settled by hand comes with no stamp. */
	if (is_ddbs)
		record_global(pending.xid, stamp ? stamp : clock_tick(),
					  stamp && pending.stamp ? pending.sites : 0, pending.has_subtransactions,
					  pending.added_at);
	else
		history_record(pending.xid, 0, 0, true, 0);
	if (pending.is_serializable)
		history_note_serializable();
	fault_point("participant_commit");
	return pending.xid;
}

TransactionId
stamping_before_statement(TransactionStmt **statement, const char *sql, ParamListInfo params)
{
	CommitId	id;
	int			participant;
	uint64		number;

	if ((*statement)->gid == NULL || IsAbortedTransactionBlockState())
		return InvalidTransactionId;
	if (strcmp((*statement)->gid, STAND_IN_GID) == 0 && params != NULL && params->paramFetch == NULL &&
		params->numParams == 1 && params->params[0].ptype == BYTEAOID && !params->params[0].isnull)
		sql = take_name_from_message(statement, params->params[0].value);
	read_comment(sql, &number, &vote_async_writers);
	if ((*statement)->kind != TRANS_STMT_PREPARE)
		return before_finishing((*statement)->gid, (*statement)->kind == TRANS_STMT_COMMIT_PREPARED, number);
	if (number != 0 && decision_parse_gid((*statement)->gid, &id, &participant))
		vote = (Pending)
	{
		.token = id.token,.origin = id.origin,.sites = number
	};
	return InvalidTransactionId;
}

void
stamping_after_statement(TransactionId finished)
{
	if (!TransactionIdIsValid(finished))
		return;
	fault_point("participant_finished");
	pending_remove(finished);

	/*
	 * It may have logged changes, or given this site the first table that
	 * does.
	 */
	AcceptInvalidationMessages();
	if (modes_in_use() & MODES_WITH_LOG)
		(void) launcher_request(MyDatabaseId, JOB_FEED, GetCurrentTimestamp());
}

void
finish_stamped(const char *gid, Stamp stamp)
{
	TransactionId xid = before_finishing(gid, stamp != 0, stamp);

	FinishPreparedTransaction(gid, stamp != 0);
	stamping_after_statement(xid);
}

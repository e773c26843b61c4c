/*
 * quorum_commit.c
 *		Commits that a majority can finish without their origin.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "catalog/table.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/fault.h"
#include "transaction/quorum.h"
#include "transaction/quorum_commit.h"
#include "transaction/serve.h"
#include "utils/lsyscache.h"
#include "utils/pgstat_internal.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* In ms.  No interrupt is accepted meanwhile, as an error must say that the outcome is unknown. */
#define ACCEPT_TIMEOUT 8000

/* For the transaction that is committing. */
static List *checks = NIL;
static bool is_only_for_voters;
static bool may_commit = false;

/* The same, at a participant. */
static List *pins_to_check = NIL;

static bool
is_wholly_with(Oid relid, SiteSet voters)
{
	GlobalTable *table = table_get(relid);

	for (int home = 0; table != NULL && home < table->nhomes; home++)
	{
		if (table->homes[home].replication != REPLICATE_MAJORITY || table->homes[home].holders != voters)
			return false;
	}
	return table != NULL || get_rel_relkind(relid) == RELKIND_TOASTVALUE;
}

/* The statistics count every row that is written. */
static bool
has_written_only_for(SiteSet voters)
{
	for (PgStat_TableXactStatus *written = pgstat_get_xact_stack_level(1)->first; written != NULL;
		 written = written->next)
	{
		if (!is_wholly_with(counted_relation(written->parent), voters))
			return false;
	}
	return pgstat_track_counts && GetCurrentTransactionNestLevel() == 1;
}

static void
require_epoch(const Register *pin)
{
	if (epoch_is_over_here(pin->voters, pin->epoch))
		raise_members_changed();
}

/*
 * A participant checks only as it prepares.  Until then the next epoch's writers do not
 * wait for the transaction, whose locks may be at a site that they no longer use.
 */
static void
handle_check(Call *call)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Register   *pin = palloc0(sizeof(Register));

	pin->voters = pq_getmsgint64(call->body);
	pin->epoch = pq_getmsgint64(call->body);
	if (!call->is_local)
		pins_to_check = lappend(pins_to_check, pin);
	MemoryContextSwitchTo(caller);
	if (call->is_local)
		require_epoch(pin);
	pq_sendbyte(call->reply, has_written_only_for(pin->voters));
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	List	   *pins = pins_to_check;
	ListCell   *cell;

	pins_to_check = NIL;
	foreach(cell, event == XACT_EVENT_PRE_PREPARE ? pins : NIL)
		require_epoch(lfirst(cell));
}

/* A serializable transaction can still fail after the voters have accepted it. */
SiteSet
quorum_send_checks(void)
{
	Register   *first = linitial(pinned_quorums);
	ListCell   *cell;

	checks = NIL;
	foreach(cell, pinned_quorums)
	{
		Register   *pin = lfirst(cell);

		foreach_site(site, pin->chosen)
		{
			Request    *request = request_new(site, REQUEST_CHECK_MEMBERS, INVOLVE_WRITE);

			request->role = InvalidOid;
			pq_sendint64(&request->body, pin->voters);
			pq_sendint64(&request->body, pin->epoch);
			checks = lappend(checks, request);
		}
	}
	requests_send(checks);
	is_only_for_voters = !IsolationIsSerializable() && has_written_only_for(first->voters);
	foreach(cell, joined_participants)
	{
		Participant *participant = lfirst(cell);

		if (participant->write_depth > 0 &&
			(participant->site == NO_SITE || !SITE_IN(participant->site, first->chosen)))
			is_only_for_voters = false;
	}
	return list_length(pinned_quorums) == 1 ? first->voters : 0;
}

void
quorum_await_checks(void)
{
	ListCell   *cell;

	foreach(cell, checks)
		is_only_for_voters &= pq_getmsgbyte(request_reply(lfirst(cell)));
	checks = NIL;
}

static SiteSet
accepting_sites(Command *const *commands, SiteSet asked, bool *are_all_done)
{
	SiteSet		accepting = 0;

	*are_all_done = true;
	foreach_site(site, asked)
	{
		*are_all_done &= commands[site]->connection == NULL;
		if (command_succeeded(commands[site]) && ballot_was_granted(commands[site]->result))
			accepting |= SITE_BIT(site);
	}
	return accepting;
}

/* The origin's own acceptance is its decision row. */
void
quorum_accept_commit(const CommitId *id)
{
	Ballot		ballot = {.known = {id->token, id->voters},.origin = id->origin,.number = FIRST_BALLOT};
	uint64		verdict = is_only_for_voters ? id->stamp : VERDICT_ORIGINS;
	char	   *sql = ballot_sql(&ballot, &verdict);
	SiteSet		asked = ((Register *) linitial(pinned_quorums))->chosen & other_sites();
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ACCEPT_TIMEOUT);
	Command    *commands[MAX_SITES];
	bool		are_all_done;

	may_commit = is_only_for_voters;
	foreach_site(site, asked)
	{
		commands[site] = connection_query(participants[site].connection, sql, 0, NULL);
		fault_point("between_accepts");
	}
	while (!is_majority(accepting_sites(commands, asked, &are_all_done) | SITE_BIT(id->origin), id->voters))
	{
		if (are_all_done || !wait_for_activity(deadline))
			ereport(ERROR,
					errcode(may_commit ? ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN : ERRCODE_CONNECTION_FAILURE),
					errmsg("a majority of the copies did not accept the commit"),
					may_commit ? errhint("The transaction may or may not commit.") : 0);
	}
	fault_point("after_accept");
}

bool
quorum_may_commit(void)
{
	bool		result = may_commit;

	may_commit = false;
	return result;
}

/* Until then, a member that has not committed keeps readers from the origin's copy. */
static bool
expel_origin(const CommitId *id, Poll *poll)
{
	SiteSet		both = SITE_BIT(local_site()) | SITE_BIT(id->origin);
	Ballot		ballot = {poll, register_read(QUESTION_MEMBERS, id->voters), NO_SITE};

	if (!ballot_survey(&ballot, 0))
		return false;

	/* Members may have been chosen that no voter knows of yet. */
	do
	{
		SiteSet		members = ballot.known.chosen;

		if ((members & both) != both && ballot.known.promised == 0)
			return true;
		if (!ballot_decide(&ballot, (members & both) == both ? members & ~SITE_BIT(id->origin) : members))
			return false;
	} while (true);
}

uint64
quorum_verdict(const CommitId *id)
{
	Ballot		ballot;

	ballot_begin(&ballot, id->token, id->voters);
	ballot.origin = id->origin;
	if (ballot.known.epoch == 0 && !ballot_decide(&ballot, VERDICT_ABORT))
		return VERDICT_UNKNOWN;

	/*
	 * Readers here wait for it, and the site that chose it may have told only
	 * a majority.
	 */
	if (ballot.known.chosen == VERDICT_ORIGINS && !is_left_to_origin(id))
		(void) ballot_survey(&ballot, 0);
	if (ballot.known.chosen > VERDICT_ORIGINS && SITE_IN(id->origin, id->voters) &&
		!expel_origin(id, ballot.poll))
		return VERDICT_UNKNOWN;
	return ballot.known.chosen;
}

bool
is_left_to_origin(const CommitId *id)
{
	InvalidateCatalogSnapshot();
	return register_read(id->token, id->voters).chosen == VERDICT_ORIGINS;
}

void
quorum_commit_init(void)
{
	serve_register(REQUEST_CHECK_MEMBERS, handle_check);
	RegisterXactCallback(on_transaction_event, NULL);
}

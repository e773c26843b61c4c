/*
 * quorum.c
 *		Using the copies of fragments under "majority".
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/replication.h"
#include "catalog/store.h"
#include "common/hashfn.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "transaction/attempt.h"
#include "transaction/cut.h"
#include "transaction/fault.h"
#include "transaction/holders.h"
#include "transaction/quorum.h"
#include "transaction/quorum_commit.h"
#include "transaction/recovery.h"
#include "transaction/serve.h"
#include "transaction/shared_area.h"
#include "transaction/steady.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* How long a statement lets another site finish choosing members, and tries in all, in ms. */
#define FENCE_PATIENCE 1000
#define CONFIRM_TIMEOUT 15000
#define RETRY_PAUSE_US 5000

/* How long a member waits for a prepared transaction to be decided, in ms. */
#define DECISION_TIMEOUT 9000

/* How long a transaction that can no longer commit may keep a new member out, in ms. */
#define DOOMED_PATIENCE 1000

/* Locks on ddb.ballot_catalog: one for each set of voters, and one for each origin. */
#define LOCK_OF_PIN 0
#define LOCK_OF_ORIGIN 1

typedef struct Attempt
{
	Register	view;
	bool		pins;
	Confirmation answer;
} Attempt;

/* When a copy at this server last caught up, and in which transaction. */
typedef struct Joining
{
	SteadyTime	time;
	FullTransactionId xid;
} Joining;

int			statements_using_view = 0;
List	   *pinned_quorums = NIL;

static Size
joining_size(void)
{
	return sizeof(Joining);
}

static SharedArea area = {"ddb quorum", joining_size};

static bool is_joining = false;

/* The Registers that a serializable transaction first read with. */
static List *read_quorums = NIL;

void
quorum_note_joining(void)
{
	is_joining = true;
}

/* Only now can a snapshot show the rows. */
static void
record_joining(void)
{
	Joining		joining = {steady_now(), GetTopFullTransactionIdIfAny()};

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	*(Joining *) area.memory = joining;
	LWLockRelease(area.lock);
}

static Joining
last_joining(void)
{
	Joining		joining;

	LWLockAcquire(area.lock, LW_SHARED);
	joining = *(Joining *) area.memory;
	LWLockRelease(area.lock);
	return joining;
}

static int64
time_since_joining(void)
{
	SteadyTime	time = last_joining().time;

	return time != 0 ? steady_now() - time : PG_INT64_MAX;
}

/* An imported snapshot is older than its cut. */
static bool
misses_joining(Snapshot snapshot)
{
	FullTransactionId xid = last_joining().xid;

	return FullTransactionIdIsValid(xid) &&
		ReadNextFullTransactionId().value - xid.value < MaxTransactionId / 2 &&
		XidInMVCCSnapshot(XidFromFullTransactionId(xid), snapshot);
}

static LOCKTAG
lock_tag(Oid object, int kind)
{
	LOCKTAG		tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relid(CATALOG_BALLOT), object, kind);
	return tag;
}

static LOCKTAG
pin_tag(SiteSet voters)
{
	return lock_tag(hash_bytes((unsigned char *) &voters, sizeof(voters)), LOCK_OF_PIN);
}

static void
take_pin(SiteSet voters, int origin)
{
	LOCKTAG		tags[] = {lock_tag(origin, LOCK_OF_ORIGIN), pin_tag(voters)};

	for (int i = 0; i < lengthof(tags); i++)
		(void) LockAcquire(&tags[i], RowShareLock, false, false);
}

void
lock_out_pins(SiteSet voters, int64 epoch, bool ends_them)
{
	LOCKTAG		tag = pin_tag(voters);
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DOOMED_PATIENCE);

	/*
	 * Most end by themselves, and a statement that is about to let go of its
	 * pin must not be hit.
	 */
	while (ends_them && LockAcquire(&tag, ExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
	{
		if (epoch_is_over_here(voters, epoch))
			break;
		if (GetCurrentTimestamp() > deadline)
		{
			end_sessions_with_lock(&tag, RowShareLock);
			break;
		}
		pause_for(RETRY_PAUSE_US);
	}
	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

SiteSet
pinning_origins(void)
{
	LOCKTAG		tag = lock_tag(0, LOCK_OF_ORIGIN);
	SiteSet		origins = 0;
	ListCell   *cell;

	foreach(cell, holders_of_class(&tag, RowShareLock))
		origins |= SITE_BIT(((LockInstanceData *) lfirst(cell))->locktag.locktag_field3);
	return origins;
}

void
end_pins_of(int origin)
{
	LOCKTAG		tag = lock_tag(origin, LOCK_OF_ORIGIN);

	end_sessions_with_lock(&tag, RowShareLock);
}

/* Such a transaction may have committed at another member, where a reader has seen it. */
static void
await_decision(const Prepared *prepared)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECISION_TIMEOUT);

	for (long pause = 50; TransactionIdIsInProgress(prepared->xid); pause = Min(pause * 3 / 2, RETRY_PAUSE_US))
	{
		if (recovery_has_doubt(prepared->xid) && is_left_to_origin(&prepared->id))
			return;
		if (GetCurrentTimestamp() > deadline)
			ereport(ERROR,
					errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("site \"%s\" has yet to learn whether a transaction from site \"%s\" has committed",
						   site_name(local_site()), site_name(prepared->id.origin)),
					errhint("See the view ddb.transactions."));
		pause_for(pause);

		/* At the origin, the other members are being asked meanwhile. */
		if (pause == RETRY_PAUSE_US)
			wait_for_replies_until(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), 2));
	}
}

static bool
epoch_is_over(const Register *here, int64 epoch)
{
	return !is_switched_off("majority") &&
		(here->epoch > epoch || (here->epoch == epoch && here->promised != 0));
}

bool
epoch_is_over_here(SiteSet voters, int64 epoch)
{
	Register	here;

	InvalidateCatalogSnapshot();
	here = register_read(QUESTION_MEMBERS, voters);
	return epoch_is_over(&here, epoch);
}

static void
handle_confirm(Call *call)
{
	SiteSet		voters = pq_getmsgint64(call->body);
	int64		epoch = pq_getmsgint64(call->body);
	Register	here;
	ListCell   *cell;

	if (pq_getmsgbyte(call->body))
		take_pin(voters, call->is_local ? local_site() : call->origin);
	foreach(cell, database_has_prepared() ? prepared_at_server() : NIL)
	{
		Prepared   *prepared = lfirst(cell);

		if (prepared->database == MyDatabaseId && prepared->is_ddbs && prepared->id.voters == voters)
			await_decision(prepared);
	}
	InvalidateCatalogSnapshot();
	here = register_read(QUESTION_MEMBERS, voters);
	pq_sendbyte(call->reply, epoch_is_over(&here, epoch));
	pq_sendint64(call->reply, here.epoch);
	pq_sendint64(call->reply, here.chosen);
	pq_sendint64(call->reply, time_since_joining());
}

static void
hear_member(Confirmation *answer, const Register *view, Request *request)
{
	StringInfo	reply;
	int64		epoch;
	SiteSet		members;

	if (!request->is_local && commands_wait_any(list_make1(request->command))->result == NULL)
	{
		answer->silent |= SITE_BIT(request->site);
		return;
	}
	reply = request_reply(request);
	answer->is_over |= pq_getmsgbyte(reply);
	epoch = pq_getmsgint64(reply);
	members = pq_getmsgint64(reply);
	answer->since_joining[request->site] = pq_getmsgint64(reply);
	answer->is_unknown |= epoch < view->epoch;
	if (epoch > answer->latest.epoch)
	{
		answer->latest.epoch = epoch;
		answer->latest.chosen = members;
	}
}

/* The session has waited for a member that it lost already, so one that can be spared gets less time. */
static SiteSet
reach_members(SiteSet members, SiteSet voters)
{
	SiteSet		lost = 0;

	foreach_site(site, members)
	{
		if (participants[site].connection != NULL && connection_is_lost(participants[site].connection))
			lost |= SITE_BIT(site);
	}
	if (lost != 0 && is_majority(members & ~lost, voters))
	{
		int			nest_level = NewGUCNestLevel();

		(void) set_config_option("ddb.connect_timeout", psprintf("%d", ddb_connect_timeout / 3 + 1),
								 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
		members &= ~lost | participants_reach(lost);
		AtEOXact_GUC(true, nest_level);
	}
	return participants_reach(members);
}

Confirmation
ask_members(const Register *view, SiteSet members, bool pins)
{
	Confirmation answer = {*view, members & ~reach_members(members, view->voters)};
	List	   *requests = NIL;
	ListCell   *cell;

	foreach_site(site, answer.silent ? 0 : members)
	{
		Request    *request = request_new(site, REQUEST_CONFIRM, pins ? INVOLVE_WRITE : INVOLVE_ONCE);

		request->role = InvalidOid;
		pq_sendint64(&request->body, view->voters);
		pq_sendint64(&request->body, view->epoch);
		pq_sendbyte(&request->body, pins);
		requests = lappend(requests, request);
	}
	requests_send(requests);
	foreach(cell, requests)
		hear_member(&answer, view, lfirst(cell));
	return answer;
}

/* A member that has not heard of the epoch would still let an older one's writer prepare. */
static bool
try_members(void *arg)
{
	Attempt    *attempt = arg;

	attempt->answer = ask_members(&attempt->view, attempt->view.chosen, attempt->pins);
	return attempt->answer.silent == 0 && !attempt->answer.is_over && !attempt->answer.is_unknown;
}

/* Pins that are of no use must go, or they would keep a new member out. */
static bool
members_confirm(Attempt *attempt)
{
	ErrorData  *error = NULL;

	attempt->answer = (Confirmation)
	{
		attempt->view
	};
	if (!is_majority(attempt->view.chosen, attempt->view.voters))
		return false;
	if (!attempt->pins)
		return try_members(attempt);
	return try_in_subtransaction(try_members, attempt, ERRCODE_SUCCESSFUL_COMPLETION, &error);
}

DDB_NORETURN static void
raise_no_majority(SiteSet voters, SiteSet heard, const char *reason)
{
	SiteSet		missing = voters & ~heard & other_sites();

	ereport(ERROR,
			errcode(ERRCODE_CONNECTION_FAILURE),
			missing ? errmsg("could not reach a majority of the copies, without site \"%s\"",
							 site_name(site_set_next(missing, 0))) :
			errmsg("could not agree on a majority of the copies"),
			errdetail("%d of the %d sites answered.%s", pg_popcount64(heard & voters),
					  pg_popcount64(voters), reason));
}

bool
admit_member(Ballot *ballot, int site, SiteSet survivors)
{
	Register   *known = &ballot->known;
	bool		is_urgent = !is_majority(survivors, known->voters);
	int			patience = ballot->poll->patience;
	bool		has_answered = true;

	/* The first pass copies the most, and keeps nobody waiting. */
	ballot->poll->patience = 0;
	for (int is_last = is_urgent; is_last <= 1 && has_answered; is_last++)
		has_answered = poll_ask(ballot->poll, SITE_BIT(site),
								psprintf("SELECT ddb.catch_up('%lld', '%lld', '%lld', '%lld', %s)",
										 (long long) known->voters, (long long) known->epoch,
										 (long long) known->chosen, (long long) survivors,
										 is_last ? "true" : "false"),
								SITE_BIT(site), 1) != 0;
	ballot->poll->patience = patience;
	if (!has_answered)
		ereport(LOG, errmsg("could not bring the copies at site \"%s\" up to date: %s",
							site_name(site), poll_failure(ballot->poll, site)));
	ballot->number = has_answered ? result_number(poll_rows(ballot->poll, site), 0, 0) : 0;
	return ballot->number != 0 && ballot_propose(ballot, survivors | SITE_BIT(site));
}

/* Take one step toward members that are up and a majority.  Returns the latest that are known. */
static Register
mend_members(const Register *view, SiteSet silent, bool may_take_over)
{
	Ballot		ballot;
	SiteSet		survivors;
	int			newcomer;

	InvalidateCatalogSnapshot();
	ballot_begin(&ballot, QUESTION_MEMBERS, view->voters);
	if (ballot.known.epoch > view->epoch)
		return ballot.known;
	ballot.known = *view;
	ballot.shunned = silent;
	if (!ballot_survey(&ballot, view->chosen))
		raise_no_majority(view->voters, ballot.heard, "");
	if (ballot.known.epoch != view->epoch)
		return ballot.known;

	survivors = view->chosen & ballot.heard;
	newcomer = site_set_next(ballot.heard & view->voters & ~survivors, 0);
	if (survivors == 0)
		raise_no_majority(view->voters, ballot.heard, " None of them has a current copy.");
	if (ballot.known.promised != 0 ? !may_take_over :
		survivors == view->chosen && is_majority(survivors, view->voters))
		pause_for(RETRY_PAUSE_US);
	else if (ballot.known.promised != 0 || is_majority(survivors, view->voters))
		(void) ballot_decide(&ballot, is_majority(survivors, view->voters) ? survivors : view->chosen);
	else if (newcomer == NO_SITE || !admit_member(&ballot, newcomer, survivors))
		pause_for(RETRY_PAUSE_US);
	return ballot.known;
}

static Register *
find_view(List *views, SiteSet voters)
{
	ListCell   *cell;

	foreach(cell, views)
	{
		if (((Register *) lfirst(cell))->voters == voters)
			return lfirst(cell);
	}
	return NULL;
}

static List *
add_view(List *views, const Register *view)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (find_view(views, view->voters) == NULL)
		views = lappend(views, memcpy(palloc(sizeof(Register)), view, sizeof(Register)));
	MemoryContextSwitchTo(caller);
	return views;
}

bool
quorum_is_pinned(SiteSet voters)
{
	return find_view(pinned_quorums, voters) != NULL;
}

void
raise_members_changed(void)
{
	ereport(ERROR,
			errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not serialize access, as the copies that the transaction uses have changed"),
			errhint("The transaction might succeed if retried."));
}

void
require_view_unused(void)
{
	if (statements_using_view > 0)
		raise_members_changed();
}

/* A snapshot that cannot be taken again may be older than a member's rows.  Its age now covers the answers' way. */
static SiteSet
members_newer_than(Snapshot snapshot, const Attempt *attempt)
{
	Cut		   *cut = snapshot ? cut_find(snapshot) : NULL;
	SiteSet		newer = 0;

	foreach_site(site, cut ? attempt->view.chosen : 0)
	{
		if (cut_age(cut) >= attempt->answer.since_joining[site] || (site == local_site() && misses_joining(snapshot)))
			newer |= SITE_BIT(site);
	}
	return newer;
}

/* The step's connections close with its memory. */
static void
mend_view(Attempt *attempt, bool may_take_over)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb ballot", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	attempt->view = mend_members(&attempt->view, attempt->answer.silent, may_take_over);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Asking a silent member again takes long, so steps are tried until "retry_until" first. */
static void
change_view(Attempt *attempt, TimestampTz changed_at, TimestampTz retry_until)
{
	int64		epoch = attempt->view.epoch;

	/*
	 * A voter hears of new members anyway; another site stores them by its
	 * survey.
	 */
	if (attempt->answer.latest.epoch > epoch && SITE_IN(local_site(), attempt->view.voters))
	{
		attempt->view = attempt->answer.latest;
		return;
	}
	do
		mend_view(attempt, TimestampDifferenceExceeds(changed_at, GetCurrentTimestamp(), FENCE_PATIENCE));
	while (attempt->view.epoch == epoch && attempt->answer.silent != 0 && GetCurrentTimestamp() < retry_until);
}

static void
find_members(Attempt *attempt)
{
	TimestampTz began_at = GetCurrentTimestamp();
	TimestampTz changed_at = began_at;
	Register   *pin = find_view(pinned_quorums, attempt->view.voters);

	if (pin != NULL)
		attempt->view = *pin;
	for (TimestampTz asked_at = began_at; !members_confirm(attempt); asked_at = GetCurrentTimestamp())
	{
		TimestampTz now = GetCurrentTimestamp();
		int64		epoch = attempt->view.epoch;

		if (pin != NULL && attempt->answer.silent != 0)
			participant_raise_unreachable(site_set_next(attempt->answer.silent, 0));
		if (pin != NULL)
			raise_members_changed();
		if (TimestampDifferenceExceeds(changed_at, now, CONFIRM_TIMEOUT))
			raise_no_majority(attempt->view.voters, ~attempt->answer.silent, "");

		change_view(attempt, changed_at, now + (now - asked_at));
		if (attempt->view.epoch != epoch && !TimestampDifferenceExceeds(began_at, now, CONFIRM_TIMEOUT))
			changed_at = GetCurrentTimestamp();
	}
}

/* Or else writers that are queued for one row would each wait for a silent member in turn. */
static void
give_up_if_replaced(void)
{
	ListCell   *cell;

	foreach(cell, IsTransactionState() && INTERRUPTS_CAN_BE_PROCESSED() ? pinned_quorums : NIL)
	{
		Register   *pin = lfirst(cell);

		if (epoch_is_over_here(pin->voters, pin->epoch))
			raise_members_changed();
	}
}

SiteSet
quorum_confirm(SiteSet voters, bool pins, Snapshot snapshot)
{
	Attempt		attempt = {register_read(QUESTION_MEMBERS, voters), pins};
	SiteSet		used;

	urgent_pulse_hook = give_up_if_replaced;
	find_members(&attempt);

	/* A reader can do with any one member. */
	used = attempt.view.chosen & ~members_newer_than(snapshot, &attempt);
	if (used != attempt.view.chosen && (used == 0 || pins || quorum_is_pinned(voters)))
		raise_members_changed();
	if (used != view_of_copies(REPLICATE_MAJORITY, voters))
		require_view_unused();
	set_view_of_copies(REPLICATE_MAJORITY, voters, used);
	if (pins)
		pinned_quorums = add_view(pinned_quorums, &attempt.view);
	else if (IsolationIsSerializable())
		read_quorums = add_view(read_quorums, &attempt.view);
	return attempt.view.chosen;
}

/* A writer's members check the epoch as they prepare. */
void
quorum_validate_reads(bool has_written)
{
	ListCell   *cell;

	foreach(cell, read_quorums)
	{
		Attempt		attempt = {*(Register *) lfirst(cell)};
		Register   *pin = find_view(pinned_quorums, attempt.view.voters);

		if (pin != NULL ? pin->epoch != attempt.view.epoch : !has_written && !members_confirm(&attempt))
			raise_members_changed();
		if (has_written)
			pinned_quorums = add_view(pinned_quorums, &attempt.view);
	}
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
		return;
	if (is_joining && event == XACT_EVENT_COMMIT)
		record_joining();
	pinned_quorums = read_quorums = NIL;
	is_joining = false;
	urgent_pulse_hook = NULL;
}

void
quorum_init(void)
{
	shared_area_reserve(&area);
	serve_register(REQUEST_CONFIRM, handle_confirm);
	RegisterXactCallback(on_transaction_event, NULL);
	quorum_commit_init();
}

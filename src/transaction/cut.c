/*
 * cut.c
 *		One snapshot across sites, as its origin keeps it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "libpq/pqformat.h"
#include "transaction/alignment.h"
#include "transaction/announcement.h"
#include "transaction/cut.h"
#include "transaction/fault.h"
#include "transaction/pending.h"
#include "transaction/receipts.h"
#include "transaction/serializable.h"
#include "utils/snapmgr.h"

/* A transaction in doubt that some sites of the cut leave out. */
typedef struct Omission
{
	uint64		token;
	int			origin;
	SiteSet		sites;			/* that it may have written at */
	SiteSet		omitted_at;
	SiteSet		cleared;		/* witnesses that had not committed it */
	SteadyTime	since;			/* it was prepared later; 0 if that is unknown */
} Omission;

struct Cut
{
	MemoryContext context;
	Statement  *statement;		/* its id names the cut at other sites */
	Snapshot	snapshot;
	Snapshot	original;		/* a transaction's, as it was first taken */
	const TransactionId *xip;	/* of "snapshot", if that is in "context" */
	Moment		moment;
	Stamp		stamp;
	Stamp		first_stamp;	/* that it was fixed with, and is announced by */
	SteadyTime	began_at;
	SteadyTime	heard_at;		/* by then, all sites had their snapshots */
	Stamp		later_votes;	/* see Occasion */
	bool		is_fixed;
	bool		is_unconfirmed; /* its snapshot has not been aligned */
	bool		is_confined;	/* it was imported without its time */
	SiteSet		others;			/* all sites but this one */
	SiteSet		agreed;
	SiteSet		asked;			/* and not yet heard */
	SiteSet		bound;			/* whose snapshots have been read with */
	SiteSet		witnesses;
	Request   **requests;		/* to those, by site */
	List	   *omissions;
};

bool		reads_latest_rows = false;

static List *cuts = NIL;

/* That of the last write, whose snapshot PostgreSQL may use again for the next action of a rule. */
static Cut *spent_cut = NULL;

static void
detach_cut(Cut *cut)
{
	cuts = list_delete_ptr(cuts, cut);
	if (cut->is_fixed)
		announcement_withdraw(cut->first_stamp);
	cut->is_fixed = false;
	UnregisterSnapshotFromOwner(cut->snapshot, TopTransactionResourceOwner);
}

static void
end_cut(Cut *cut)
{
	detach_cut(cut);
	if (!IsolationUsesXactSnapshot())
		MemoryContextDelete(cut->context);
}

static void
attach_cut(Cut *cut, Snapshot snapshot)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	cut->snapshot = RegisterSnapshotOnOwner(snapshot, TopTransactionResourceOwner);
	cuts = lappend(cuts, cut);
	MemoryContextSwitchTo(caller);
}

static void
replace_spent_cut(Cut *cut)
{
	if (spent_cut != NULL)
		MemoryContextDelete(spent_cut->context);
	spent_cut = cut;
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	bool		is_before = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE;

	while (cuts != NIL && is_before)
		end_cut(linitial(cuts));
	if (cuts != NIL)
		announcement_withdraw(0);
	cuts = NIL;
	spent_cut = NULL;
}

/* A statement that fails may leave its snapshot to later ones, which read without a first round. */
static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	ListCell   *cell;

	foreach(cell, event == SUBXACT_EVENT_ABORT_SUB ? cuts : NIL)
	{
		if (((Cut *) lfirst(cell))->statement->nest_level >= GetCurrentTransactionNestLevel())
			cut_fix(lfirst(cell));
	}
}

void
cut_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

void
cuts_release_unused(Snapshot spent)
{
	for (int i = list_length(cuts) - 1; i >= 0 && !IsolationUsesXactSnapshot(); i--)
	{
		Cut		   *cut = list_nth(cuts, i);

		if (cut->snapshot == spent && spent->regd_count == 2)
		{
			detach_cut(cut);
			replace_spent_cut(cut);
		}
		else if (cut->snapshot->regd_count == 1 && cut->snapshot->active_count == 0)
			end_cut(cut);
	}
}

/* Copies of a transaction's snapshot may have been made before its cut. */
void
cut_rejoin(Snapshot snapshot)
{
	Cut		   *cut = cuts != NIL ? linitial(cuts) : NULL;

	if (snapshot == NULL)
		return;
	if (cut != NULL && cut->original != NULL && snapshots_show_the_same(snapshot, cut->original))
		snapshot_share(snapshot, cut->snapshot);
	if (spent_cut == NULL)
		return;
	if (spent_cut->xip != NULL && spent_cut->xip == snapshot->xip)
	{
		attach_cut(spent_cut, snapshot);
		cut_fix(spent_cut);
		spent_cut = NULL;
	}
	replace_spent_cut(NULL);
}

Cut *
cut_find(Snapshot snapshot)
{
	ListCell   *cell;

	foreach(cell, cuts)
	{
		if (((Cut *) lfirst(cell))->snapshot == snapshot || IsolationUsesXactSnapshot())
			return lfirst(cell);
	}
	return NULL;
}

static void
note_omission(Cut *cut, int site, Omission seen)
{
	MemoryContext caller = MemoryContextSwitchTo(cut->context);
	Omission   *omission = NULL;
	ListCell   *cell;

	foreach(cell, cut->omissions)
	{
		if (((Omission *) lfirst(cell))->token == seen.token)
			omission = lfirst(cell);
	}
	if (omission == NULL)
	{
		omission = memcpy(palloc(sizeof(Omission)), &seen, sizeof(Omission));
		cut->omissions = lappend(cut->omissions, omission);
	}
	omission->sites &= seen.sites;
	omission->omitted_at |= SITE_BIT(site);
	omission->since = Max(omission->since, seen.since);
	MemoryContextSwitchTo(caller);
}

static void
note_local_doubts(Cut *cut, List *doubts)
{
	ListCell   *cell;

	foreach(cell, doubts)
	{
		Pending    *pending = lfirst(cell);
		Omission	seen = {.token = pending->token,.origin = pending->origin,.sites = pending->sites,.since = pending->added_at};

		note_omission(cut, local_site(), seen);
	}
}

static void
align_here(Cut *cut)
{
	MemoryContext caller = MemoryContextSwitchTo(cut->context);

	cut->omissions = NIL;
	note_local_doubts(cut, snapshot_align(cut->snapshot, cut->moment, cut->stamp, false));
	cut->xip = cut->snapshot->xip;
	if (cut->omissions == NIL)
		cut->later_votes = Min(cut->later_votes, clock_read());
	MemoryContextSwitchTo(caller);
	if (!IsolationUsesXactSnapshot())
		return;

	/* The running statement has copies of it. */
	snapshot_share(cut->statement->snapshot, cut->snapshot);
	if (ActiveSnapshotSet())
		snapshot_share(GetActiveSnapshot(), cut->snapshot);
}

static Cut *
new_cut(Snapshot snapshot)
{
	MemoryContext context = AllocSetContextCreate(TopTransactionContext, "ddb cut",
												  ALLOCSET_SMALL_SIZES);
	Cut		   *cut = MemoryContextAllocZero(context, sizeof(Cut));

	cut->context = context;
	cut->others = other_sites();
	cut->statement = statement_begin(context, snapshot);
	cut->began_at = steady_now();
	cut->moment = history_now();
	cut->stamp = clock_tick();
	cut->later_votes = PG_UINT64_MAX;
	attach_cut(cut, IsolationUsesXactSnapshot() ? GetTransactionSnapshot() : snapshot);
	return cut;
}

/* The name begins with the exporter's virtual transaction id. */
void
cut_import(const char *name)
{
	Cut		   *cut = new_cut(GetTransactionSnapshot());
	char	   *rest;
	int			backend = (int) strtoul(name, &rest, 16);
	VirtualTransactionId exporter = {backend, (LocalTransactionId) strtoul(rest + 1, NULL, 16)};
	Beginning	beginning = {cut->stamp, cut->began_at, cut->moment};

	cut->is_confined = !announcement_find(exporter, &beginning);
	cut->stamp = beginning.stamp;
	cut->began_at = beginning.time;
	cut->moment = beginning.moment;
	cut->is_unconfirmed = !beginning.is_whole;
	cut_fix(cut);
}

Cut *
cut_begin(Snapshot snapshot)
{
	Cut		   *cut;

	if (!IsInParallelMode())
		serializable_watch_reads();
	cut = new_cut(snapshot);
	cut->is_unconfirmed = IsInParallelMode() || serializable_is_exempt();
	if (cut->is_unconfirmed)
		cut_fix(cut);
	else if (!is_switched_off("snapshots"))
	{
		/*
		 * If the wait is cancelled, a later statement must not take it for
		 * aligned.
		 */
		cut->is_unconfirmed = true;
		if (IsolationUsesXactSnapshot())
			cut->original = memcpy(MemoryContextAlloc(cut->context, sizeof(SnapshotData)), cut->snapshot,
								   sizeof(SnapshotData));
		align_here(cut);
		cut->is_unconfirmed = false;
	}
	return cut;
}

void
cut_fix(Cut *cut)
{
	Beginning	beginning = {cut->stamp, cut->began_at, cut->moment, !cut->is_unconfirmed && cut->omissions == NIL};

	if (cut->is_fixed)
		return;
	cut->is_fixed = true;
	cut->first_stamp = cut->stamp;

	/* One that all sites have may yet be exported. */
	if (!cut->is_confined && (cut->others & ~(IsolationUsesXactSnapshot() ? 0 : cut->agreed)) != 0)
		announcement_make(beginning);
}

bool
cut_is_fixed(const Cut *cut)
{
	return cut->is_fixed;
}

bool
cut_has_site(const Cut *cut, int site)
{
	return SITE_IN(site, cut->agreed | cut->asked);
}

bool
cut_takes_present(const Cut *cut, int site)
{
	return IsolationIsSerializable() && !cut_has_site(cut, site) && history_has_serializable_since(cut->began_at);
}

int64
cut_age(const Cut *cut)
{
	return steady_now() - cut->began_at;
}

static void
send_order(Cut *cut, int site, CutOrder order)
{
	MemoryContext caller = MemoryContextSwitchTo(cut->context);
	Request    *request = request_new(site, REQUEST_SNAPSHOT, INVOLVE_READ);

	participants_require(SITE_BIT(site));
	request->cut = cut->statement->id;
	pq_sendbyte(&request->body, order);
	pq_sendint64(&request->body, cut->stamp);
	pq_sendint64(&request->body, cut->first_stamp);
	pq_sendint64(&request->body, cut->began_at);
	pq_sendint64(&request->body, Max(cut->later_votes, cut->stamp));
	if (cut->requests == NULL)
		cut->requests = palloc0(MAX_SITES * sizeof(Request *));
	request_send(request);
	cut->requests[site] = request;
	cut->asked |= SITE_BIT(site);
	MemoryContextSwitchTo(caller);
}

/* An error there may have been caught here, and the transaction gone on. */
static void
forget_failed_orders(Cut *cut)
{
	foreach_site(site, cut->asked)
	{
		Command    *command = cut->requests[site]->command;

		if (command->connection == NULL && !command_succeeded(command) &&
			!connection_has_failed(participants[site].connection))
			cut->asked &= ~SITE_BIT(site);
	}
}

void
cut_ask(Cut *cut, SiteSet sites)
{
	if (reads_latest_rows || is_switched_off("snapshots"))
		return;
	forget_failed_orders(cut);

	/* One that has failed to confirm holds up all the others. */
	sites = (sites | cut->bound) & ~(cut->agreed | cut->asked | SITE_BIT(local_site()));
	if (sites != 0 && cut->is_confined)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot use this imported snapshot at site \"%s\"", site_name(site_set_next(sites, 0))),
				errhint("Export it from a REPEATABLE READ transaction."));
	if (sites != 0 && cut->is_unconfirmed)
	{
		note_local_doubts(cut, snapshot_confirm(cut->snapshot, cut->moment, cut->stamp));
		cut->is_unconfirmed = false;
	}
	foreach_site(site, sites)
		send_order(cut, site, SITE_IN(site, cut->bound) ? CUT_CONFIRM : cut->is_fixed ? CUT_GO_BACK : CUT_TAKE);
}

void
cut_attach(Cut *cut, Request *request)
{
	cut_ask(cut, SITE_BIT(request->site));
	request->cut = reads_latest_rows || is_switched_off("snapshots") ? 0 : cut->statement->id;
}

/* Returns the highest stamp that the site shows. */
static Stamp
hear_site(Cut *cut, int site)
{
	StringInfo	reply;
	Stamp		stamp;

	cut->asked &= ~SITE_BIT(site);
	reply = request_reply(cut->requests[site]);
	cut->heard_at = steady_now();
	stamp = get_stamp(reply);
	while (buffer_has_more(reply))
	{
		Omission	seen = {0};
		int64		age;

		seen.token = pq_getmsgint64(reply);
		seen.origin = get_number(reply, 1, MAX_SITES);
		seen.sites = pq_getmsgint64(reply);
		age = pq_getmsgint64(reply);
		seen.since = age >= 0 && age < cut->began_at ? cut->began_at - age : 0;
		note_omission(cut, site, seen);
	}
	if (stamp <= cut->stamp)
		cut->agreed |= SITE_BIT(site);
	return stamp;
}

/* "readers" have their snapshots, which show nothing that they have yet to commit.  They must be sure. */
static bool
none_has_committed(const Omission *omission, SiteSet readers, SiteSet witnesses)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb recall", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	CommitId	id = {.federation = federation_require()->id,.origin = omission->origin,.token = omission->token};
	SiteSet		unsure;
	Stamp		stamp = recall_at_sites(poll_begin(), &id, omission->since, readers | witnesses, &unsure);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return stamp == 0 && (unsure & readers) == 0;
}

/* Another of its sites may have heard the outcome, and show it. */
static void
check_omissions(const Cut *cut)
{
	ListCell   *cell;

	foreach(cell, cut->omissions)
	{
		Omission   *omission = lfirst(cell);
		SiteSet		others = omission->sites & ~omission->omitted_at;
		SiteSet		readers = others & (cut->agreed | SITE_BIT(local_site()));
		SiteSet		witnesses = others & cut->witnesses & ~omission->cleared;

		if ((readers | witnesses) != 0 &&
			((readers != 0 && omission->since == 0) || !none_has_committed(omission, readers, witnesses)))
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("site \"%s\" has yet to hear from site \"%s\" whether a transaction has committed",
						   site_name(site_set_next(omission->omitted_at, 0)),
						   site_name(omission->origin)),
					errdetail("The statement might see it at site \"%s\" and not there.",
							  site_name(site_set_next(readers ? readers : witnesses, 0))),
					errhint("See the view ddb.transactions."));
		omission->sites &= ~readers;
		omission->cleared |= witnesses;
	}
}

void
cut_add_witnesses(Cut *cut, SiteSet sites)
{
	cut->witnesses |= sites;
	check_omissions(cut);
}

static void
move_to(Cut *cut, Stamp stamp)
{
	if (!cut->is_fixed)
	{
		cut->stamp = stamp;
		cut->agreed = 0;
		cut->is_unconfirmed = true;
		align_here(cut);
		cut->is_unconfirmed = false;
		return;
	}
	note_local_doubts(cut, snapshot_confirm(cut->snapshot, cut->moment, stamp));
	cut->stamp = stamp;
	cut->bound |= cut->agreed;
	cut->agreed = 0;
	foreach_site(site, cut->bound)
		send_order(cut, site, CUT_CONFIRM);
}

bool
cut_agree(Cut *cut)
{
	bool		has_moved = false;

	while (cut->asked != 0)
	{
		Stamp		highest = 0;

		foreach_site(site, cut->asked)
		{
			Stamp		stamp = hear_site(cut, site);

			highest = Max(highest, stamp);
		}
		if (highest <= cut->stamp)
			break;
		move_to(cut, highest);
		has_moved = true;
	}
	if (cut->agreed != 0)
		check_omissions(cut);
	return !has_moved;
}

void
cut_await(Cut *cut, Request *request)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(request));

	for (;;)
	{
		(void) cut_agree(cut);
		(void) request_reply(request);
		if (!request->was_skipped)
			break;
		request->reply.data = NULL;
		cut_attach(cut, request);
		request_send(request);
	}
	MemoryContextSwitchTo(caller);
}

void
cut_settle(Cut *cut, SiteSet sites)
{
	do
		cut_ask(cut, sites);
	while (!cut_agree(cut));
	cut_fix(cut);
}

/* If there is one other site, its snapshot was the last. */
void
cut_validate_reads(void)
{
	Cut		   *cut = cut_find(NULL);
	List	   *requests = NIL;

	if (cut == NULL || cut->agreed == 0)
		return;
	foreach_site(site, pg_popcount64(cut->agreed) > 1 ? cut->agreed : 0)
	{
		Request    *request = request_new(site, REQUEST_VALIDATE_READS, INVOLVE_READ);

		request->cut = cut->statement->id;
		pq_sendint64(&request->body, cut->heard_at - cut->began_at);
		requests = lappend(requests, request);
	}
	requests_send(requests);
	snapshot_validate(cut->snapshot, cut->moment, cut->heard_at);
	requests_finish(requests);
}

void
cut_forget_sites(Cut *cut)
{
	cut->agreed = cut->asked = cut->bound = 0;
}

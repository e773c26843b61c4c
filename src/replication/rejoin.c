/*
 * rejoin.c
 *		Making a voter a member again, and the other background work of majorities.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/placement.h"
#include "catalog/store.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/catch_up.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "transaction/attempt.h"
#include "transaction/decision.h"
#include "transaction/fault.h"
#include "transaction/launcher.h"
#include "transaction/quorum.h"
#include "transaction/serve.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* How long writers may be kept waiting behind a transaction that has yet to end. */
#define PIN_TIMEOUT "500ms"

/* How long they wait for a newcomer that has gone silent, beyond the time that its own scans take. */
#define SILENCE_MS 3000
#define SCAN_MS_PER_BLOCK 0.2

/* How long the background job waits for a site, and lets another finish a ballot, in ms. */
#define JOB_PATIENCE 3000
#define FENCE_PATIENCE_US 1000000

typedef struct PinWait
{
	int			site;
	const Register *view;
	bool		ends_them;
} PinWait;

static void
handle_lock_out_pins(Call *call)
{
	SiteSet		voters = pq_getmsgint64(call->body);
	int64		epoch = pq_getmsgint64(call->body);

	lock_out_pins(voters, epoch, pq_getmsgbyte(call->body));
}

static bool
wait_for_pins(void *arg)
{
	const PinWait *wait = arg;
	Request    *request = request_new(wait->site, REQUEST_LOCK_OUT_PINS, INVOLVE_READ);
	int			nest_level = NewGUCNestLevel();

	(void) set_config_option("lock_timeout", PIN_TIMEOUT, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
							 true, 0, false);
	request->role = InvalidOid;
	pq_sendint64(&request->body, wait->view->voters);
	pq_sendint64(&request->body, wait->view->epoch);
	pq_sendbyte(&request->body, wait->ends_them);
	request_send(request);
	(void) request_reply(request);
	AtEOXact_GUC(true, nest_level);
	return true;
}

/* Without a majority of members, no transaction that holds a pin can commit any more. */
static bool
keep_writers_out(int site, const Register *view, SiteSet survivors)
{
	PinWait		wait = {site, view, !is_majority(survivors, view->voters)};
	ErrorData  *error;

	return try_in_subtransaction(wait_for_pins, &wait, ERRCODE_LOCK_NOT_AVAILABLE, &error);
}

static List *
comparisons_for(SiteSet voters, int source)
{
	List	   *comparisons = NIL;
	ListCell   *cell;

	foreach(cell, lock_tables_with(MODE_BIT(REPLICATE_MAJORITY)))
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		for (int home = 0; home < table->nhomes; home++)
		{
			if (table->homes[home].replication == REPLICATE_MAJORITY && table->homes[home].holders == voters)
				comparisons = compare_home(comparisons, table->relid, home, source, local_site());
		}
	}
	return comparisons;
}

static BlockNumber
blocks_of_table(Oid relid)
{
	Relation	rel = table_open(relid, NoLock);
	BlockNumber blocks = RelationGetNumberOfBlocks(rel);

	table_close(rel, NoLock);
	return blocks;
}

static void
limit_silence(int source, List *comparisons)
{
	double		ms = SILENCE_MS;
	ListCell   *cell;

	foreach(cell, comparisons)
		ms += SCAN_MS_PER_BLOCK * (double) blocks_of_table(((CopyPair *) lfirst(cell))->relid);
	(void) participant_join(source, INVOLVE_READ);
	connection_post(participants[source].connection,
					psprintf("SET LOCAL idle_in_transaction_session_timeout = %.0f", Min(ms, INT_MAX)));
}

static bool
members_stand(const Register *view, SiteSet survivors)
{
	Confirmation answer = ask_members(view, survivors, false);

	return answer.silent == 0 && !answer.is_over;
}

/*
 * Every writer pins the source.  The voters' promises then keep writers out, from before
 * that lock goes until the next members are chosen.  Returns the ballot's number, or 0.
 */
static int64
catch_up_for_good(const Register *view, SiteSet survivors, List *comparisons)
{
	int			source = site_set_next(survivors, 0);
	Ballot		ballot;
	int			far_pid;

	limit_silence(source, comparisons);
	far_pid = connection_far_pid(participants[source].connection);
	if (!keep_writers_out(source, view, survivors) || !members_stand(view, survivors))
		return 0;
	(void) make_copies_equal(comparisons, false);

	ballot_begin(&ballot, QUESTION_MEMBERS, view->voters);
	ballot.known = *view;
	ballot.needed = SITE_BIT(local_site());
	if (!ballot_prepare(&ballot) || ballot.known.accepted != 0)
		return 0;
	fault_point("rejoin_promised");
	if (ask_members(view, SITE_BIT(source), false).silent != 0 ||
		connection_far_pid(participants[source].connection) != far_pid)
		return 0;
	quorum_note_joining();
	commit_synchronously();
	return ballot.number;
}

PG_FUNCTION_INFO_V1(ddb_catch_up);

/*
 * See admit_member.  A layout change could add a table meanwhile, but for the first lock.
 * A late call must not overwrite a copy that has joined since, which this site knows
 * because it cannot join without its own promise.
 */
Datum
ddb_catch_up(PG_FUNCTION_ARGS)
{
	Register	view = {QUESTION_MEMBERS, PG_GETARG_INT64(0), PG_GETARG_INT64(1), PG_GETARG_INT64(2)};
	SiteSet		survivors = PG_GETARG_INT64(3) & view.chosen & other_sites();
	List	   *comparisons;

	require_preloaded();
	if (survivors == 0 || SITE_IN(local_site(), view.chosen))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("this site has no member to catch up with"));
	if (!ConditionalLockRelationOid(catalog_relid(CATALOG_FEDERATION), RowExclusiveLock) ||
		!keep_writers_out(local_site(), &view, survivors) ||
		epoch_is_over_here(view.voters, view.epoch) || !members_stand(&view, survivors))
		PG_RETURN_INT64(0);

	set_view_of_copies(REPLICATE_MAJORITY, view.voters, view.chosen);
	comparisons = comparisons_for(view.voters, site_set_next(survivors, 0));
	if (PG_GETARG_BOOL(4))
		PG_RETURN_INT64(catch_up_for_good(&view, survivors, comparisons));
	(void) make_copies_equal(comparisons, false);
	PG_RETURN_INT64(0);
}

/* A voter that is out learns it from the survey, and sees to its own return.  False until all are members. */
static bool
tend_members(SiteSet voters)
{
	Ballot		ballot;
	Register   *known = &ballot.known;

	ballot_begin(&ballot, QUESTION_MEMBERS, voters);
	ballot.poll->patience = JOB_PATIENCE;
	if (!ballot_survey(&ballot, voters))
		return false;
	if (known->promised != 0)
	{
		int64		epoch = known->epoch;

		pause_for(FENCE_PATIENCE_US);
		if (ballot_survey(&ballot, 0) && known->epoch == epoch)
			(void) ballot_decide(&ballot, known->chosen);
		return false;
	}
	if (!SITE_IN(local_site(), known->chosen) && (known->chosen & ballot.heard) != 0)
		(void) admit_member(&ballot, local_site(), known->chosen & ballot.heard);
	return known->chosen == voters;
}

/* Their locks would keep rows from the majority for as long as they are frozen or cut off. */
static void
end_silent_origins(void)
{
	SiteSet		origins = pinning_origins() & other_sites();
	Poll	   *poll = poll_begin();

	poll->patience = ddb_connect_timeout / 2 + 1;
	origins &= ~poll_ask(poll, origins, "SELECT", origins, 0);
	foreach_site(site, origins)
		end_pins_of(site);
}

/* Each row has the name of a prepared transaction, or the token of a running one. */
static void
note_open_tokens(const PGresult *rows, List **tokens)
{
	for (int row = 0; row < PQntuples(rows); row++)
	{
		CommitId   *id = palloc(sizeof(CommitId));
		int			participant;

		id->token = result_number(rows, row, 1);
		if (id->token != 0 || decision_parse_gid(PQgetvalue(rows, row, 0), id, &participant))
			*tokens = lappend(*tokens, &id->token);
	}
}

static bool
has_token(List *tokens, uint64 token)
{
	ListCell   *cell;

	foreach(cell, tokens)
	{
		if (*(uint64 *) lfirst(cell) == token)
			return true;
	}
	return false;
}

/*
 * The outcome of a commit is kept while any site may hold it prepared, or its origin may
 * yet propose another.  Returns whether none is left.
 */
static bool
sweep_verdicts(List *registers)
{
	Poll	   *poll = poll_begin();
	SiteSet		concerned = 0;
	SiteSet		heard;
	List	   *tokens = NIL;
	bool		is_done = true;
	ListCell   *cell;

	foreach(cell, registers)
	{
		if (((Register *) lfirst(cell))->question == QUESTION_MEMBERS)
			registers = foreach_delete_current(registers, cell);
		else
			concerned |= ((Register *) lfirst(cell))->concerned & federation_require()->sites;
	}
	poll->patience = JOB_PATIENCE;
	heard = poll_ask(poll, concerned,
					 psprintf("SELECT gid, NULL FROM pg_catalog.pg_prepared_xacts UNION ALL "
							  "SELECT NULL, * FROM (%s) running", decision_running_query()),
					 concerned, 0);
	foreach_site(site, heard)
		note_open_tokens(poll_rows(poll, site), &tokens);
	foreach(cell, registers)
	{
		Register   *reg = lfirst(cell);
		bool		is_needed = (reg->concerned & concerned & ~heard) != 0 || has_token(tokens, reg->question);

		is_done &= !is_needed;
		if (!is_needed)
			register_erase(reg);

		/* Votes wait for its locks. */
		if (foreach_current_index(cell) % 256 == 255)
			worker_commit();
	}
	return is_done;
}

List *
all_voters(void)
{
	List	   *all = NIL;
	ListCell   *table;
	ListCell   *cell;

	foreach(table, tables_with_modes(MODE_BIT(REPLICATE_MAJORITY)))
	{
		Layout		layout = {0};
		TransactionId xmin;

		(void) layout_read(lfirst_oid(table), &layout, &xmin);
		foreach(cell, layout.fragments)
		{
			Fragment   *fragment = lfirst(cell);
			SiteSet    *voters = palloc(sizeof(SiteSet));

			*voters = holders_of(fragment);
			if (fragment->replication == REPLICATE_MAJORITY && pg_popcount64(*voters) > 1 &&
				!has_token(all, *voters))
				all = lappend(all, voters);
		}
	}
	return all;
}

static bool
tend_majorities(void)
{
	bool		is_done = true;
	ListCell   *cell;

	if (federation_get() == NULL)
		return true;
	end_silent_origins();
	foreach(cell, all_voters())
	{
		SiteSet		voters = *(SiteSet *) lfirst(cell);

		if (SITE_IN(local_site(), voters))
			is_done &= tend_members(voters);
	}
	InvalidateCatalogSnapshot();
	if (!sweep_verdicts(registers_read_all()))
		(void) launcher_request(MyDatabaseId, JOB_QUORUM,
								TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SWEEP_DELAY_MS));
	return is_done;
}

void
rejoin_init(void)
{
	serve_register(REQUEST_LOCK_OUT_PINS, handle_lock_out_pins);
	launcher_define(JOB_QUORUM, tend_majorities);
}

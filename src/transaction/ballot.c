/*
 * ballot.c
 *		Agreement among the sites that hold a fragment, by Paxos.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xlog.h"
#include "catalog/replication.h"
#include "catalog/store.h"
#include "common/pg_prng.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "transaction/ballot.h"
#include "transaction/decision.h"
#include "transaction/fence.h"
#include "transaction/launcher.h"
#include "transaction/pending.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define ATTEMPTS 8
#define FIRST_BACKOFF_US 4000

/* Sets the lock on a register apart from the others on its catalog; see quorum.c. */
#define LOCK_OF_REGISTER 2

/* The arguments of ddb.vote. */
typedef enum VoteArgument
{
	ARG_FEDERATION,
	ARG_QUESTION,
	ARG_VOTERS,
	ARG_ORIGIN,
	ARG_EPOCH,
	ARG_CHOSEN,
	ARG_BALLOT,					/* 0 only to tell and to ask */
	ARG_PROPOSAL				/* null to ask for a promise */
} VoteArgument;

/* And its result. */
typedef enum VoteColumn
{
	VOTE_EPOCH,
	VOTE_CHOSEN,
	VOTE_PROPOSAL,
	VOTE_IS_GRANTED,
	VOTE_PROMISED,
	VOTE_ACCEPTED,
	VOTE_SITE,
	VOTE_COLUMNS
} VoteColumn;

static Register
register_from_row(const CatalogRow *row)
{
	const Datum *values = row->values;

	return (Register)
	{
		DatumGetUInt64(values[0]), DatumGetUInt64(values[1]), DatumGetInt64(values[2]),
			DatumGetUInt64(values[3]), DatumGetInt64(values[4]), DatumGetInt64(values[5]),
			DatumGetUInt64(values[6]), DatumGetUInt64(values[7])
	};
}

static CatalogRow *
find_register(uint64 question, SiteSet voters)
{
	ListCell   *cell;

	foreach(cell, catalog_read(CATALOG_BALLOT, UInt64GetDatum(question)))
	{
		if (register_from_row(lfirst(cell)).voters == voters)
			return lfirst(cell);
	}
	return NULL;
}

Register
register_read(uint64 question, SiteSet voters)
{
	CatalogRow *row = find_register(question, voters);
	Register	blank = {question, voters,.chosen = question == QUESTION_MEMBERS ? voters : 0,
	.concerned = ANY_SITE};

	return row ? register_from_row(row) : blank;
}

List *
registers_read_all(void)
{
	List	   *all = catalog_read_all(CATALOG_BALLOT);
	ListCell   *cell;

	foreach(cell, all)
	{
		Register   *reg = palloc(sizeof(Register));

		*reg = register_from_row(lfirst(cell));
		lfirst(cell) = reg;
	}
	return all;
}

/* A few locks stand for them all, so that any number can be erased at once. */
static void
lock_register(uint64 question)
{
	LockDatabaseObject(catalog_relid(CATALOG_BALLOT), (Oid) (question % 64), LOCK_OF_REGISTER,
					   ExclusiveLock);
}

void
register_erase(const Register *reg)
{
	CatalogRow *row;

	lock_register(reg->question);
	row = find_register(reg->question, reg->voters);
	if (row != NULL)
		catalog_delete(CATALOG_BALLOT, list_make1(row));
}

static void
register_store(const Register *reg)
{
	Datum		values[] = {UInt64GetDatum(reg->question), UInt64GetDatum(reg->voters),
		Int64GetDatum(reg->epoch), UInt64GetDatum(reg->chosen), Int64GetDatum(reg->promised),
	Int64GetDatum(reg->accepted), UInt64GetDatum(reg->proposal), UInt64GetDatum(reg->concerned)};

	catalog_store(CATALOG_BALLOT, find_register(reg->question, reg->voters), values, NULL);
	commit_synchronously();
	(void) launcher_request(MyDatabaseId, JOB_QUORUM,
							TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
														reg->question == QUESTION_MEMBERS ? 10 : SWEEP_DELAY_MS));
}

static void
learn(Register *reg, int64 epoch, uint64 chosen)
{
	if (epoch <= reg->epoch)
		return;
	reg->epoch = epoch;
	reg->chosen = chosen;
	reg->promised = reg->accepted = 0;
	reg->proposal = 0;
}

/* The origin's decision row stands for its acceptance, and it writes that only if a majority then has. */
static void
consult_own_decision(Register *reg)
{
	CatalogRow *decision;

	if (decision_is_running(reg->question))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("the transaction is still running at its origin"));
	InvalidateCatalogSnapshot();
	decision = catalog_read_one(CATALOG_DECISION, UInt64GetDatum(reg->question));
	if (decision != NULL)
		learn(reg, 1, DatumGetUInt64(decision->values[DECISION_STAMP]));
}

/* An answer is forgotten once nobody holds the transaction prepared, so the origin's comes too late then. */
static bool
accept_proposal(Register *reg, int64 ballot, uint64 proposal)
{
	Pending		pending;

	if (ballot < reg->promised)
		return false;
	if (reg->question != QUESTION_MEMBERS && ballot == FIRST_BALLOT)
	{
		if (!pending_find(reg->question, &pending))
			return false;
		reg->concerned = pending.sites;
	}
	reg->promised = reg->accepted = ballot;
	reg->proposal = proposal;
	return true;
}

static bool
promise(Register *reg, int64 ballot)
{
	if (ballot <= reg->promised)
		return false;
	reg->promised = ballot;
	return true;
}

static Datum
vote_result(FunctionCallInfo fcinfo, const Register *reg, bool is_granted)
{
	Datum		values[] = {Int64GetDatum(reg->epoch), UInt64GetDatum(reg->chosen),
		UInt64GetDatum(reg->proposal), Int64GetDatum(is_granted), Int64GetDatum(reg->promised),
	Int64GetDatum(reg->accepted), Int64GetDatum(local_site())};
	bool		isnull[VOTE_COLUMNS] = {0};
	TupleDesc	desc;

	(void) get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), values, isnull));
}

PG_FUNCTION_INFO_V1(ddb_vote);
Datum
ddb_vote(PG_FUNCTION_ARGS)
{
	int64		ballot = PG_GETARG_INT64(ARG_BALLOT);
	bool		is_granted = false;
	Register	before;
	Register	reg;

	require_preloaded();
	if (federation_require()->id != PG_GETARG_INT64(ARG_FEDERATION) || RecoveryInProgress())
		ereport(ERROR,
				errcode(ERRCODE_SQLSERVER_REJECTED_ESTABLISHMENT_OF_SQLCONNECTION),
				errmsg("the address of the site leads to a standby or to another database"));
	fence_check_may_serve();
	lock_register(PG_GETARG_INT64(ARG_QUESTION));
	InvalidateCatalogSnapshot();
	reg = before = register_read(PG_GETARG_INT64(ARG_QUESTION), PG_GETARG_INT64(ARG_VOTERS));
	if (PG_GETARG_INT32(ARG_ORIGIN) == local_site())
		consult_own_decision(&reg);
	learn(&reg, PG_GETARG_INT64(ARG_EPOCH), PG_GETARG_INT64(ARG_CHOSEN));
	if (ballot != 0 && reg.epoch == PG_GETARG_INT64(ARG_EPOCH))
		is_granted = PG_ARGISNULL(ARG_PROPOSAL) ? promise(&reg, ballot) :
			accept_proposal(&reg, ballot, PG_GETARG_INT64(ARG_PROPOSAL));
	if (memcmp(&reg, &before, sizeof(Register)) != 0)
		register_store(&reg);
	return vote_result(fcinfo, &reg, is_granted);
}

void
ballot_begin(Ballot *ballot, uint64 question, SiteSet voters)
{
	*ballot = (Ballot)
	{
		poll_begin(), register_read(question, voters), NO_SITE
	};
}

char *
ballot_sql(const Ballot *ballot, const uint64 *answer)
{
	const Register *known = &ballot->known;

	return psprintf("SELECT * FROM ddb.vote('%lld', '%lld', '%lld', %d, '%lld', '%lld', '%lld', %s)",
					(long long) federation_require()->id, (long long) known->question,
					(long long) known->voters, ballot->origin, (long long) known->epoch,
					(long long) known->chosen, (long long) ballot->number,
					answer ? psprintf("'%lld'", (long long) *answer) : "NULL");
}

bool
ballot_was_granted(const PGresult *result)
{
	return result_number(result, 0, VOTE_IS_GRANTED) != 0;
}

static void
hear_voter(Register *known, const PGresult *result)
{
	learn(known, result_number(result, 0, VOTE_EPOCH), result_number(result, 0, VOTE_CHOSEN));
	if (result_number(result, 0, VOTE_EPOCH) < known->epoch)
		return;
	known->promised = Max(known->promised, result_number(result, 0, VOTE_PROMISED));
	if (result_number(result, 0, VOTE_ACCEPTED) > known->accepted)
	{
		known->accepted = result_number(result, 0, VOTE_ACCEPTED);
		known->proposal = result_number(result, 0, VOTE_PROPOSAL);
	}
}

/* Returns the sites that granted it. */
static SiteSet
ask_voters(Ballot *ballot, SiteSet sites, const uint64 *answer, SiteSet awaited)
{
	SiteSet		granted = 0;

	ballot->heard = poll_ask(ballot->poll, sites & federation_require()->sites & ~ballot->shunned,
							 ballot_sql(ballot, answer), awaited,
							 pg_popcount64(ballot->known.voters) / 2 + 1 +
							 pg_popcount64(sites & ~ballot->known.voters));
	foreach_site(site, ballot->heard)
	{
		PGresult   *result = poll_rows(ballot->poll, site);

		if (result_number(result, 0, VOTE_SITE) != site)
		{
			ballot->heard &= ~SITE_BIT(site);
			continue;
		}
		hear_voter(&ballot->known, result);
		granted |= ballot_was_granted(result) ? SITE_BIT(site) : 0;
	}
	return granted;
}

/* This site is told too, so that its other sessions start from what is known. */
bool
ballot_survey(Ballot *ballot, SiteSet awaited)
{
	SiteSet		sites = ballot->known.voters |
		(ballot->known.question == QUESTION_MEMBERS ? SITE_BIT(local_site()) : 0);
	int64		epoch;

	ballot->number = 0;
	do
	{
		epoch = ballot->known.epoch;
		ballot->known.promised = ballot->known.accepted = 0;
		(void) ask_voters(ballot, sites, NULL, awaited | SITE_BIT(local_site()));
	} while (ballot->known.epoch != epoch);
	return is_majority(ballot->heard, ballot->known.voters);
}

/* A voter promises each number once, so two sites that pick the same one cannot both get a majority. */
bool
ballot_prepare(Ballot *ballot)
{
	int64		epoch = ballot->known.epoch;
	SiteSet		granted;

	ballot->number = Max(ballot->known.promised, FIRST_BALLOT) + 1;
	ballot->known.accepted = 0;
	granted = ask_voters(ballot, ballot->known.voters, NULL, ballot->needed);
	return is_majority(granted, ballot->known.voters) && (ballot->needed & ~granted) == 0 &&
		ballot->known.epoch == epoch;
}

bool
ballot_propose(Ballot *ballot, uint64 answer)
{
	int64		epoch = ballot->known.epoch;

	if (!is_majority(ask_voters(ballot, ballot->known.voters, &answer, 0), ballot->known.voters))
		return false;
	learn(&ballot->known, epoch + 1, answer);
	(void) ballot_survey(ballot, ballot->heard);
	return true;
}

bool
ballot_decide(Ballot *ballot, uint64 answer)
{
	int64		epoch = ballot->known.epoch;

	for (int attempt = 0; attempt < ATTEMPTS && ballot->known.epoch == epoch; attempt++)
	{
		if (attempt > 0)
			pause_for((long) pg_prng_uint64_range(&pg_global_prng_state, 0, FIRST_BACKOFF_US << attempt));
		if (ballot_prepare(ballot))
			(void) ballot_propose(ballot, ballot->known.accepted ? ballot->known.proposal : answer);
		if (!is_majority(ballot->heard, ballot->known.voters))
			break;
	}
	return ballot->known.epoch != epoch;
}

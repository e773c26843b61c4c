/*
 * fence.c
 *		Keeping a copy of a site, or a site that was removed, from acting as one.
 *
 * Once after each start, a database makes sure that no other holds its site's
 * address, and then greets the other sites.  Silence fences only a database that
 * has moved, so a site that restarts alone goes on working.  Any backend may make
 * these checks and share the verdict; a worker makes it last.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/backup_time.h"
#include "catalog/store.h"
#include "foreign/foreign.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "transaction/fence.h"
#include "transaction/greeting.h"
#include "transaction/launcher.h"
#include "transaction/participant.h"
#include "transaction/shared_area.h"
#include "transaction/witness.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

/* A verdict that is overwritten is only reached again. */
#define MAX_VERDICTS 1024

typedef struct Verdict
{
	Oid			database;
	int64		tenure;
	Fence		fence;
	bool		is_at_address;	/* or at least, no other is */
	bool		has_greeted;
	int			own_host;
	SiteSet		answered;
} Verdict;

typedef struct Verdicts
{
	uint32		changes;
	uint32		count;
	Verdict		entries[MAX_VERDICTS];
} Verdicts;

static Size
verdicts_size(void)
{
	return sizeof(Verdicts);
}

static SharedArea area = {"ddb fences", verdicts_size};

/* While these stay the same, this backend need not look again. */
static uint64 open_generation = 0;
static uint32 open_changes = 0;

static bool resumes_at_commit = false;

void
fence_init(void)
{
	shared_area_reserve(&area);
	residence_init();
	backup_time_init();
	greeting_init();
	witness_init();
	site_refusal_hook = fence_note_refusal;
}

static uint32
count_changes(void)
{
	return ((volatile Verdicts *) area.memory)->changes;
}

bool
fence_is_known_open(void)
{
	return open_generation == catalog_generation && open_changes == count_changes();
}

/* The caller holds the lock exclusively. */
static Verdict *
find_verdict(int64 tenure)
{
	Verdicts   *verdicts = area.memory;
	Verdict    *verdict;

	for (uint32 i = 0; i < Min(verdicts->count, MAX_VERDICTS); i++)
	{
		if (verdicts->entries[i].database == MyDatabaseId && verdicts->entries[i].tenure == tenure)
			return &verdicts->entries[i];
	}
	verdict = &verdicts->entries[verdicts->count++ % MAX_VERDICTS];
	*verdict = (Verdict)
	{
		MyDatabaseId, tenure, FENCE_NONE
	};
	return verdict;
}

/* Add what "news" knows to the shared verdict, and return that. */
static Verdict
share_verdict(Verdict news)
{
	Verdict    *verdict;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	verdict = find_verdict(news.tenure);
	if (news.fence != FENCE_NONE && verdict->fence == FENCE_NONE)
	{
		verdict->fence = news.fence;
		((Verdicts *) area.memory)->changes++;
	}
	verdict->is_at_address |= news.is_at_address;
	verdict->own_host = Max(verdict->own_host, news.own_host);
	verdict->has_greeted |= news.has_greeted;
	verdict->answered |= news.answered;
	news = *verdict;
	LWLockRelease(area.lock);
	return news;
}

static void
request_review(void)
{
	launcher_request(MyDatabaseId, JOB_FENCE, GetCurrentTimestamp());
}

void
fence_note_refusal(void)
{
	Verdicts   *verdicts = area.memory;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (Verdict *verdict = verdicts->entries; verdict < verdicts->entries + MAX_VERDICTS; verdict++)
	{
		if (verdict->database != MyDatabaseId)
			continue;
		verdict->has_greeted = false;
		verdict->answered = 0;
	}
	verdicts->changes++;
	LWLockRelease(area.lock);
	request_review();
}

static bool
has_moved(void)
{
	return residence_has_moved(&federation_require()->residence);
}

/* A standby has nothing to find out, as it uses no other site. */
static Verdict
verdict_so_far(void)
{
	const Federation *federation = federation_get();
	Verdict		verdict = {.fence = FENCE_NONE,.is_at_address = true,.has_greeted = true};
	Residence	here;

	if (federation == NULL)
	{
		verdict.fence = federation_is_restored() ? FENCE_RESTORED : FENCE_NONE;
		return verdict;
	}
	here = residence_here(0);
	verdict.tenure = federation->residence.tenure;
	verdict.fence = federation->residence.fence;
	if (verdict.fence == FENCE_NONE &&
		(here.lineage != federation->residence.lineage ||
		 (here.files != federation->residence.files && here.timeline == federation->residence.timeline)))
		verdict.fence = FENCE_COPY;
	if (verdict.fence != FENCE_NONE || RecoveryInProgress())
		return verdict;
	verdict.is_at_address = verdict.has_greeted = false;
	return share_verdict(verdict);
}

Fence
fence_known(void)
{
	Verdict		verdict = verdict_so_far();

	return verdict.fence == FENCE_NONE && !verdict.is_at_address && has_moved() ?
		FENCE_UNCONFIRMED : verdict.fence;
}

static Verdict
try_own_address(Verdict verdict)
{
	Occupancy	occupancy = address_occupancy(local_site(), GREETING_PATIENCE_MS);

	/*
	 * One with an earlier tenure has yet to find out that this one replaced
	 * it.
	 */
	if (occupancy.holders_tenure >= verdict.tenure)
		verdict.fence = has_moved() ? FENCE_COPY : FENCE_REPLACED;
	verdict.is_at_address = occupancy.own_host >= 0 || !has_moved();
	verdict.own_host = occupancy.own_host;
	verdict = share_verdict(verdict);
	if (verdict.fence == FENCE_NONE && !verdict.is_at_address)
		verdict.fence = FENCE_UNCONFIRMED;
	return verdict;
}

static Verdict
greet_others(Verdict verdict)
{
	verdict.fence = greet_sites(other_sites() & ~verdict.answered, &verdict.answered);
	verdict.has_greeted = true;

	/*
	 * The later tenure that they know may be one that this database has just
	 * taken.
	 */
	if (verdict.fence == FENCE_REPLACED || verdict.fence == FENCE_GONE_BACK)
	{
		AcceptInvalidationMessages();
		if (federation_require()->residence.tenure != verdict.tenure)
			return verdict_so_far();
	}
	return share_verdict(verdict);
}

static Verdict
reach_verdict(bool greets)
{
	uint64		generation = catalog_generation;
	uint32		changes = count_changes();
	Verdict		verdict = verdict_so_far();

	if (verdict.fence != FENCE_NONE || IsParallelWorker())
		return verdict;
	if (!verdict.is_at_address)
		verdict = try_own_address(verdict);
	if (verdict.fence == FENCE_NONE && !verdict.has_greeted && greets)
		verdict = greet_others(verdict);
	if (verdict.fence == FENCE_NONE && verdict.has_greeted && !RecoveryInProgress())
	{
		open_generation = generation;
		open_changes = changes;
	}
	if (verdict.fence != FENCE_NONE && verdict.fence != FENCE_UNCONFIRMED)
		request_review();
	return verdict;
}

static Fence
find_fence(void)
{
	return area.memory == NULL || fence_is_known_open() ? FENCE_NONE : reach_verdict(true).fence;
}

bool
site_is_fenced(void)
{
	return find_fence() != FENCE_NONE;
}

static const char *
describe_fence(Fence fence)
{
	switch (fence)
	{
		case FENCE_RESTORED:
			return "this database was restored from a dump of a site";
		case FENCE_UNCONFIRMED:
			return psprintf("the address of site \"%s\" does not lead to this database", site_name(local_site()));
		case FENCE_REPLACED:
			return psprintf("another database has taken the place of site \"%s\"", site_name(local_site()));
		case FENCE_GONE_BACK:
			return psprintf("site \"%s\" has lost commits that other sites have", site_name(local_site()));
		case FENCE_REMOVED:
			return psprintf("site \"%s\" has been removed from the federation", site_name(local_site()));
		default:
			return psprintf("this database is a copy of site \"%s\"", site_name(local_site()));
	}
}

static void
refuse_if_fenced(Fence fence, int sqlstate, const char *action)
{
	if (fence == FENCE_NONE)
		return;
	ereport(ERROR,
			errcode(sqlstate),
			errmsg("cannot %s: %s", action, describe_fence(fence)),
			fence == FENCE_REMOVED || fence == FENCE_REPLACED ?
			errhint("Its rows are out of date. Save them with pg_dump if you need them. Then drop this database, or its global tables with ddb.remove_site(%s, force => true).",
					quote_literal_cstr(site_name(local_site()))) :
			errhint("If this database is to take the site's place, call ddb.rejoin() in it."));
}

void
fence_check_open(void)
{
	refuse_if_fenced(find_fence(), ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "use the federation");
}

void
fence_check_may_call(void)
{
	fence_check_open();
	if (RecoveryInProgress())
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a standby of site \"%s\" cannot use other sites", site_name(local_site())),
				errdetail("Its own rows may be older than theirs."),
				errhint("Run the statement at the primary server."));
}

/* With this SQLSTATE, the caller takes the site to be down. */
void
fence_check_may_serve(void)
{
	refuse_if_fenced(find_fence(), ERRCODE_CANNOT_CONNECT_NOW, "work for another site");
	if (RecoveryInProgress())
		ereport(ERROR,
				errcode(ERRCODE_CANNOT_CONNECT_NOW),
				errmsg("cannot work for another site: this server is a standby"));
}

PG_FUNCTION_INFO_V1(ddb_check_serving);
Datum
ddb_check_serving(PG_FUNCTION_ARGS)
{
	fence_check_may_serve();
	(void) federation_require();
	PG_RETURN_VOID();
}

/* One that has just taken over is about to get a new tenure, which the receiver may hear of first. */
void
put_standing(StringInfo out, int receiver, bool is_durable)
{
	const Federation *federation = federation_require();

	pq_sendint64(out, federation->has_moved ? TENURE_ENDED : federation->residence.tenure);
	pq_sendint64(out, federation->tenures[receiver]);
	put_sightings(out, receiver, is_durable);
}

/* These catch an old primary that was cut off, and has kept running. */
static void
check_tenures(StringInfo in, int sender)
{
	int64		senders = pq_getmsgint64(in);
	int64		ours = pq_getmsgint64(in);

	if (federation_get() == NULL)
		return;
	if (senders < federation_get()->tenures[sender])
		ereport(ERROR,
				errcode(ERRCODE_SQLSERVER_REJECTED_ESTABLISHMENT_OF_SQLCONNECTION),
				errmsg("another database has taken the place of the calling site"));
	if (ours <= federation_get()->residence.tenure)
		return;
	AcceptInvalidationMessages();
	if (ours <= federation_require()->residence.tenure)
		return;
	fence_note_refusal();
	refuse_if_fenced(FENCE_REPLACED, ERRCODE_CANNOT_CONNECT_NOW, "work for another site");
}

void
check_standing(StringInfo in, int sender, bool is_durable)
{
	Verdict		verdict = {.fence = FENCE_GONE_BACK};

	check_tenures(in, sender);
	if (check_sightings(in, sender, is_durable))
		return;
	verdict.tenure = federation_require()->residence.tenure;
	(void) share_verdict(verdict);
	request_review();
	refuse_if_fenced(FENCE_GONE_BACK, ERRCODE_CANNOT_CONNECT_NOW, "work for another site");
}

/* It believes only its own sites, as the caller may be one of a staging copy. */
PG_FUNCTION_INFO_V1(ddb_review_standing);
Datum
ddb_review_standing(PG_FUNCTION_ARGS)
{
	require_preloaded();
	if (federation_get() != NULL && federation_get()->tokens[local_site()] == (uint64) PG_GETARG_INT64(0))
		fence_note_refusal();
	PG_RETURN_VOID();
}

void
fence_check_link(Oid server)
{
	Fence		fence = find_fence();

	if (fence != FENCE_NONE)
		refuse_if_fenced(fence, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
						 psprintf("use link \"%s\"", GetForeignServer(server)->servername));
}

void
fence_check_table(Oid relid)
{
	Fence		fence = find_fence();

	if (fence != FENCE_NONE)
		refuse_if_fenced(fence, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
						 psprintf("use global table \"%s\"", get_rel_name(relid)));
}

static void
move_in(const Residence *here)
{
	Verdict		verdict = {MyDatabaseId, here->tenure, FENCE_NONE, true, true};

	residence_store(here);
	(void) share_verdict(verdict);
}

void
fence_take_residence(int64 last_tenure)
{
	Residence	here = residence_here(last_tenure);

	move_in(&here);
}

/* False if the verdict is outdated, as ddb.rejoin has been called meanwhile. */
static bool
lock_residence(const Verdict *verdict)
{
	LockRelationOid(catalog_relid(CATALOG_RESIDENCE), ExclusiveLock);
	return federation_get() != NULL && federation_get()->residence.tenure == verdict->tenure;
}

void
fence_lift(void)
{
	LockRelationOid(catalog_relid(CATALOG_RESIDENCE), ExclusiveLock);
	fence_take_residence(federation_is_restored() ? 0 : federation_require()->residence.tenure);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT && resumes_at_commit)
		launcher_request(MyDatabaseId, JOB_RESUME, GetCurrentTimestamp());
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		resumes_at_commit = false;
}

void
fence_resume_at_commit(void)
{
	static bool is_registered = false;

	if (!is_registered)
		RegisterXactCallback(on_transaction_event, NULL);
	is_registered = resumes_at_commit = true;
}

static void
make_fence_last(const Verdict *verdict)
{
	Residence	residence = federation_require()->residence;

	if (residence.fence == verdict->fence || !lock_residence(verdict))
		return;
	ereport(LOG, errmsg("global tables are refused from now on: %s", describe_fence(verdict->fence)));
	residence.fence = verdict->fence;
	residence_store(&residence);
	backup_time_keep();
	if (verdict->fence == FENCE_REMOVED)
		tenure_store(federation_require()->tokens[local_site()], TENURE_ENDED);
}

void
fence_keep(void)
{
	Verdict		verdict = verdict_so_far();

	if (verdict.fence != FENCE_NONE)
		return;
	verdict.fence = FENCE_COPY;
	make_fence_last(&verdict);
}

/*
 * Such as a standby that was promoted.  The others will try its host first.  Its era
 * goes on, as a site that is silent now may yet know that it has lost commits.
 */
static void
settle_in(const Verdict *verdict)
{
	Residence	here = residence_here(verdict->tenure);

	if (!lock_residence(verdict))
		return;
	if (verdict->own_host > 0)
		site_prefer_host(local_site(), verdict->own_host);
	here.era = federation_require()->residence.era;
	move_in(&here);
	fence_resume_at_commit();
	worker_commit();
}

bool
fence_review(void)
{
	Verdict		verdict;

	if (federation_get() == NULL)
		return true;
	verdict = reach_verdict(false);
	if (verdict.fence == FENCE_NONE)
		verdict = greet_others(verdict);
	if (verdict.fence == FENCE_NONE && has_moved())
	{
		settle_in(&verdict);
		verdict = greet_others(verdict_so_far());
	}
	if (verdict.fence == FENCE_NONE)
		return (other_sites() & ~verdict.answered) == 0;
	if (verdict.fence != FENCE_UNCONFIRMED)
		make_fence_last(&verdict);
	return verdict.fence != FENCE_UNCONFIRMED;
}

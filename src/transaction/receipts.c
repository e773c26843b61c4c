/*
 * receipts.c
 *		The latest transactions that this server committed for each origin.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "fmgr.h"
#include "transaction/receipts.h"
#include "transaction/shared_area.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define RECEIPTS_PER_ORIGIN 256

/* For a message's way, as ages are told by different clocks. */
#define AGE_MARGIN_US 200000

typedef struct Receipt
{
	uint64		token;
	Stamp		stamp;
	SteadyTime	noted_at;
} Receipt;

/* Origins of different federations may share one. */
typedef struct Ring
{
	uint64		count;
	SteadyTime	whole_since;	/* none that was noted later is missing */
	Receipt		receipts[RECEIPTS_PER_ORIGIN];
} Ring;

static Size
rings_size(void)
{
	return sizeof(Ring) * MAX_SITES;
}

static void
start_rings(void *memory)
{
	for (int i = 0; i < MAX_SITES; i++)
		((Ring *) memory)[i].whole_since = steady_now();
}

static SharedArea area = {"ddb receipts", rings_size, start_rings};

void
receipts_init(void)
{
	shared_area_reserve(&area);
}

static Ring *
ring_of(const CommitId *id)
{
	return (Ring *) area.memory + (id->federation + id->origin) % MAX_SITES;
}

void
receipt_note(const CommitId *id, Stamp stamp)
{
	Ring	   *ring = ring_of(id);
	Receipt		receipt = {id->token, stamp, steady_now()};
	Receipt    *oldest;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	oldest = &ring->receipts[ring->count++ % RECEIPTS_PER_ORIGIN];
	ring->whole_since = Max(ring->whole_since, oldest->noted_at);
	*oldest = receipt;
	LWLockRelease(area.lock);
}

/* Its stamp; or 0 if it has not committed here within "age", or null if that is forgotten. */
PG_FUNCTION_INFO_V1(ddb_recall_commit);
Datum
ddb_recall_commit(PG_FUNCTION_ARGS)
{
	CommitId	id;
	int			participant;
	Ring	   *ring;
	Stamp		stamp = 0;

	require_preloaded();
	if (!decision_parse_gid(text_to_cstring(PG_GETARG_TEXT_PP(0)), &id, &participant))
		PG_RETURN_NULL();
	ring = ring_of(&id);
	LWLockAcquire(area.lock, LW_SHARED);
	for (int i = 0; i < RECEIPTS_PER_ORIGIN && stamp == 0; i++)
		stamp = ring->receipts[i].token == id.token ? ring->receipts[i].stamp : 0;
	fcinfo->isnull = stamp == 0 && steady_now() - ring->whole_since < PG_GETARG_INT64(1);
	LWLockRelease(area.lock);
	PG_RETURN_UINT64(stamp);
}

char *
recall_sql(const CommitId *id, int64 age)
{
	char		gid[GIDSIZE];

	decision_format_gid(id, id->origin, gid);
	return psprintf("coalesce(ddb.commit_stamp('%s'), ddb.recall_commit('%s', " INT64_FORMAT "))",
					gid, gid, age + AGE_MARGIN_US);
}

Stamp
recall_at_sites(Poll *poll, const CommitId *id, SteadyTime since, SiteSet sites, SiteSet *unsure)
{
	SiteSet		heard = poll_ask(poll, sites, psprintf("SELECT %s", recall_sql(id, steady_now() - since)), sites, 0);

	*unsure = sites & ~heard;
	foreach_site(site, heard)
	{
		Stamp		stamp = result_number(poll_rows(poll, site), 0, 0);

		if (stamp != 0)
			return stamp;
		if (PQgetisnull(poll_rows(poll, site), 0, 0))
			*unsure |= SITE_BIT(site);
	}
	return 0;
}

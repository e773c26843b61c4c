/*
 * news.c
 *		Commits that show at one site, and may not yet at another.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/news.h"
#include "transaction/pending.h"
#include "transaction/shared_area.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define RING_SIZE 256

/* No reader waits for an older one. */
#define NEWS_LIFETIME (10 * USECS_PER_SEC)

typedef struct Item
{
	uint64		token;
	SiteSet		sites;
	SteadyTime	time;
	Oid			database;
	TransactionId xid;			/* InvalidTransactionId if it was heard of */
} Item;

typedef struct Ring
{
	uint64		end;
	Item		items[RING_SIZE];
} Ring;

/* From other sites, by this session. */
static Ring heard;

/* How far a site has been told of this server's ring and of that one, and how far its own has been heard. */
typedef struct Progress
{
	uint64		told_own;
	uint64		told_heard;
	uint64		heard;
} Progress;

static Progress progresses[MAX_SITES];

/* In a backend that serves another site, which does not read every reply. */
static uint64 origin_has_heard = 0;
static uint64 last_replied = 0;

static Size
ring_size(void)
{
	return sizeof(Ring);
}

static SharedArea area = {"ddb news", ring_size};

void
news_init(void)
{
	shared_area_reserve(&area);
}

static void
append(Ring *ring, uint64 token, TransactionId xid, SiteSet sites)
{
	Item		item = {token, sites, steady_now(), MyDatabaseId, xid};

	ring->items[ring->end++ % RING_SIZE] = item;
}

void
news_add(uint64 token, TransactionId xid, SiteSet sites)
{
	if (sites == 0)
		return;
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	append(area.memory, token, xid, sites);
	LWLockRelease(area.lock);
}

void
news_withdraw(uint64 token)
{
	Ring	   *ring = area.memory;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (uint64 back = 1; back <= Min(ring->end, RING_SIZE); back++)
	{
		Item	   *item = &ring->items[(ring->end - back) % RING_SIZE];

		if (item->token != token || item->database != MyDatabaseId)
			continue;
		item->sites = 0;
		break;
	}
	LWLockRelease(area.lock);
}

/* Returns where to begin the next time, which is at the first that the snapshot does not show. */
static uint64
put_items(StringInfo out, const Ring *ring, uint64 told, SiteSet sites, Snapshot snapshot)
{
	uint64		next = ring->end;

	for (uint64 i = Max(told, ring->end - Min(ring->end, RING_SIZE)); i < ring->end; i++)
	{
		const Item *item = &ring->items[i % RING_SIZE];

		if ((item->sites & sites) == 0 || item->database != MyDatabaseId || steady_now() - item->time > NEWS_LIFETIME)
			continue;
		if (TransactionIdIsValid(item->xid) && XidInMVCCSnapshot(item->xid, snapshot))
		{
			next = Min(next, i);
			continue;
		}
		pq_sendbyte(out, true);
		pq_sendint64(out, item->token);
		pq_sendint64(out, item->sites & sites);
	}
	return next;
}

/* The items end with a place in the ring of the site that is queried. */
static void
put_end(StringInfo out, uint64 place)
{
	pq_sendbyte(out, false);
	pq_sendint64(out, place);
}

static uint64
get_items(StringInfo in, bool may_wait)
{
	while (pq_getmsgbyte(in))
	{
		uint64		token = pq_getmsgint64(in);
		SiteSet		sites = pq_getmsgint64(in);

		if (sites & other_sites())
			append(&heard, token, InvalidTransactionId, sites & other_sites());
		if (may_wait && SITE_IN(local_site(), sites))
			pending_await_one(token);
	}
	return pq_getmsgint64(in);
}

void
put_query_news(StringInfo out, int site, Snapshot snapshot)
{
	Progress   *progress = &progresses[site];

	LWLockAcquire(area.lock, LW_SHARED);
	progress->told_own = put_items(out, area.memory, progress->told_own, SITE_BIT(site), snapshot);
	LWLockRelease(area.lock);
	progress->told_heard = put_items(out, &heard, progress->told_heard, SITE_BIT(site), snapshot);
	put_end(out, progress->heard);
}

/* A place that this backend has not given out may be from before a restart. */
void
get_query_news(StringInfo in)
{
	uint64		place = get_items(in, true);

	origin_has_heard = place <= last_replied ? place : 0;
}

void
put_reply_news(StringInfo out, Snapshot snapshot)
{
	uint64		place;

	LWLockAcquire(area.lock, LW_SHARED);
	place = put_items(out, area.memory, origin_has_heard, ANY_SITE, snapshot);
	LWLockRelease(area.lock);
	last_replied = Max(last_replied, place);
	put_end(out, place);
}

void
get_reply_news(StringInfo in, int site, bool may_wait)
{
	progresses[site].heard = get_items(in, may_wait);
}

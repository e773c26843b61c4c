/*
 * news.c
 *		Commits that show at one site, and may not yet at another.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "remote/codec.h"
#include "storage/procarray.h"
#include "transaction/news.h"
#include "transaction/pending.h"
#include "transaction/shared_area.h"
#include "utils/timestamp.h"

#define RING_SIZE 256

/* No reader waits for an older one. */
#define NEWS_LIFETIME (10 * USECS_PER_SEC)

typedef struct News
{
	uint64		token;
	SiteSet		sites;
	SteadyTime	time;
	Oid			database;
	TransactionId xid;			/* InvalidTransactionId if it was heard of */
} News;

typedef struct Ring
{
	uint64		end;
	News		items[RING_SIZE];
} Ring;

/* From other sites, by this session. */
static Ring heard;

/* Places in this server's ring and in that one. */
typedef struct Told
{
	uint64		own;
	uint64		heard;
} Told;

/* A query that fails may not have waited, so news counts as told only once a reply names its query. */
typedef struct Progress
{
	Told		told;
	Told		telling;
	uint16		last_query;
	uint64		heard;			/* of the site's own ring */
} Progress;

static Progress progresses[MAX_SITES];

/* In a backend that serves another site, which does not read every reply. */
static uint64 origin_has_heard = 0;
static uint64 last_replied = 0;
static uint16 last_query = 0;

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
	News		item = {token, sites, steady_now(), MyDatabaseId, xid};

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
		News	   *item = &ring->items[(ring->end - back) % RING_SIZE];

		if (item->token != token || item->database != MyDatabaseId)
			continue;
		item->sites = 0;
		break;
	}
	LWLockRelease(area.lock);
}

/* Returns where to begin the next time, which is at the first that does not show yet. */
static uint64
put_items(StringInfo out, const Ring *ring, uint64 told, SiteSet sites)
{
	uint64		next = ring->end;

	for (uint64 i = Max(told, ring->end - Min(ring->end, RING_SIZE)); i < ring->end; i++)
	{
		const News *item = &ring->items[i % RING_SIZE];

		if ((item->sites & sites) == 0 || item->database != MyDatabaseId || steady_now() - item->time > NEWS_LIFETIME)
			continue;
		if (TransactionIdIsValid(item->xid) && TransactionIdIsInProgress(item->xid))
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

/* A commit is added before it shows, so a look without the lock misses none that was seen. */
static uint64
put_own_items(StringInfo out, uint64 told, SiteSet sites)
{
	const Ring *ring = area.memory;

	if (told == ring->end)
		return told;
	LWLockAcquire(area.lock, LW_SHARED);
	told = put_items(out, ring, told, sites);
	LWLockRelease(area.lock);
	return told;
}

/* The items end with the number of a query, and a place in the ring of the site that is queried. */
static void
put_end(StringInfo out, uint16 query, uint64 place)
{
	pq_sendbyte(out, false);
	pq_sendint16(out, query);
	pq_sendint64(out, place);
}

static void
get_items(StringInfo in)
{
	while (pq_getmsgbyte(in))
	{
		uint64		token = pq_getmsgint64(in);
		SiteSet		sites = pq_getmsgint64(in);

		if (sites & other_sites())
			append(&heard, token, InvalidTransactionId, sites & other_sites());
		if (SITE_IN(local_site(), sites))
			pending_await_one(token);
	}
}

void
put_query_news(StringInfo out, int site)
{
	Progress   *progress = &progresses[site];

	progress->telling.own = put_own_items(out, progress->told.own, SITE_BIT(site));
	progress->telling.heard = put_items(out, &heard, progress->told.heard, SITE_BIT(site));
	put_end(out, ++progress->last_query, progress->heard);
}

/* A place that this backend has not given out may be from before a restart. */
void
get_query_news(StringInfo in)
{
	uint64		place;

	get_items(in);
	last_query = pq_getmsgint(in, sizeof(uint16));
	place = pq_getmsgint64(in);
	origin_has_heard = place <= last_replied ? place : 0;
}

void
put_reply_news(StringInfo out)
{
	int			start = out->len;
	uint64		place = put_own_items(out, origin_has_heard, ANY_SITE);

	last_replied = Max(last_replied, place);
	put_end(out, last_query, place);
	pq_sendint16(out, out->len - start);
}

void
take_reply_news(StringInfo in, int site)
{
	Progress   *progress = &progresses[site];
	StringInfoData news = *in;

	in->len -= sizeof(uint16);
	require_well_formed(in->len >= in->cursor, "reply");
	news.cursor = in->len;
	in->len -= (int) pq_getmsgint(&news, sizeof(uint16));
	require_well_formed(in->len >= in->cursor, "reply");
	news.cursor = in->len;

	get_items(&news);
	if (pq_getmsgint(&news, sizeof(uint16)) == progress->last_query)
		progress->told = progress->telling;
	progress->heard = pq_getmsgint64(&news);
}

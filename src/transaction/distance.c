/*
 * distance.c
 *		How far away, and how fast, the other sites are.
 *
 * A measurement can only be too slow, as when a reply lies unread for a while.
 * So a better one is believed at once, and a worse one only bit by bit.
 *
 * Backends share the figures without a lock.  A race loses one measurement.
 */
#include "postgres.h"

#include "catalog/federation.h"
#include "common/hashfn.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "transaction/distance.h"
#include "transaction/shared_area.h"
#include "utils/builtins.h"

#define SLOTS 4096

#define DEFAULT_ROUND_TRIP_MS 1.0
#define DEFAULT_BYTES_PER_MS 100000.0

/* The time for less than this tells of latency, and for more, of bandwidth. */
#define BULK_BYTES 32768

/* How much worse one measurement can make a figure. */
#define DRIFT 1.05

/* Paces that differ by less than this factor may be noise. */
#define PACE_TOLERANCE 1.5

/* Each figure is a time, or 0 if it is not known. */
typedef struct Distance
{
	Oid			database;
	int			site;
	float4		round_trip_ms;
	float4		ms_per_byte;
	float4		pace;
} Distance;

static Size
area_size(void)
{
	return SLOTS * sizeof(Distance);
}

static SharedArea area = {"ddb distances", area_size};

void
distance_init(void)
{
	shared_area_reserve(&area);
}

static Distance *
slot_of(int site)
{
	return (Distance *) area.memory + (murmurhash32(MyDatabaseId) + site) % SLOTS;
}

static const Distance *
distance_to(int site)
{
	static const Distance unknown;
	const Distance *slot = area.memory ? slot_of(site) : &unknown;

	return slot->database == MyDatabaseId && slot->site == site ? slot : &unknown;
}

/* In the rare case that another database has the slot, it is taken over. */
static Distance *
claim_slot(int site)
{
	Distance   *slot = slot_of(site);

	if (distance_to(site) != slot)
	{
		memset(slot, 0, sizeof(Distance));
		slot->database = MyDatabaseId;
		slot->site = site;
	}
	return slot;
}

static void
learn(float4 *figure, double measured)
{
	double		known = *figure;

	*figure = (float4) (known > 0 ? Min(measured, known * DRIFT) : measured);
}

void
distance_note_exchange(int site, double bytes, int64 microseconds)
{
	Distance   *distance = claim_slot(site);
	double		ms = (double) Max(microseconds, 1) / 1000;

	if (bytes < BULK_BYTES || ms < distance->round_trip_ms)
		learn(&distance->round_trip_ms, ms);

	/*
	 * A transfer that is lost in the jitter of the round trip took at most
	 * that.
	 */
	else if (distance->round_trip_ms > 0)
		learn(&distance->ms_per_byte, Max(ms - distance->round_trip_ms, ms * (DRIFT - 1)) / bytes);
}

void
distance_note_pace(int site, double nanoseconds)
{
	if (nanoseconds > 0)
		learn(&claim_slot(site)->pace, nanoseconds);
}

double
site_pace(int site)
{
	return distance_to(site)->pace;
}

bool
site_is_measured(int site)
{
	return distance_to(site)->round_trip_ms > 0;
}

double
site_round_trip_ms(int site)
{
	double		ms = distance_to(site)->round_trip_ms;

	return ms > 0 ? ms : site == local_site() ? 0 : DEFAULT_ROUND_TRIP_MS;
}

double
site_bytes_per_ms(int site)
{
	double		ms = distance_to(site)->ms_per_byte;

	return ms > 0 ? 1 / ms : DEFAULT_BYTES_PER_MS;
}

double
site_slowness(int site)
{
	double		there = site_pace(site);
	double		here = site_pace(local_site());

	return Min(here, there) > 0 && Max(here, there) > Min(here, there) * PACE_TOLERANCE ?
		there / here :
		1;
}

PG_FUNCTION_INFO_V1(ddb_site_distances);

Datum
ddb_site_distances(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	SiteSet		sites = federation_get() ? other_sites() : 0;

	InitMaterializedSRF(fcinfo, 0);
	foreach_site(site, sites)
	{
		const Distance *distance = distance_to(site);
		Datum		values[] = {CStringGetTextDatum(site_name(site)),
			Float4GetDatum((float4) site_round_trip_ms(site)),
			Float4GetDatum((float4) site_bytes_per_ms(site)),
		Float4GetDatum((float4) site_slowness(site))};
		bool		isnull[] = {false, distance->round_trip_ms == 0, distance->ms_per_byte == 0,
		distance->pace == 0};

		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

/*
 * counters.c
 *		The totals of traffic with each site, in shared memory.
 *
 * A connection finds its entry as it opens, and then counts without a lock.
 */
#include "postgres.h"

#include "catalog/federation.h"
#include "catalog/store.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/counters.h"
#include "remote/traffic.h"
#include "transaction/shared_area.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define MAX_ENTRIES 4096

typedef struct Entry
{
	Oid			database;
	NameData	site;
	TimestampTz since;
	TimestampTz used_at;
	Traffic		traffic;
} Entry;

typedef struct Counters
{
	int			nentries;
	Entry		entries[MAX_ENTRIES];
} Counters;

static Size
area_size(void)
{
	return sizeof(Counters);
}

static SharedArea area = {"ddb traffic", area_size};

static void
clear_entry(Entry *entry)
{
	entry->since = GetCurrentTimestamp();
	for (int i = 0; i < TRAFFIC_COUNTERS; i++)
		pg_atomic_write_u64(&entry->traffic.counts[i], 0);
}

static Entry *
new_entry(Counters *counters)
{
	Entry	   *entry = &counters->entries[0];

	if (counters->nentries < MAX_ENTRIES)
	{
		entry = &counters->entries[counters->nentries++];
		for (int i = 0; i < TRAFFIC_COUNTERS; i++)
			pg_atomic_init_u64(&entry->traffic.counts[i], 0);
		return entry;
	}

	/* The one that is longest unused is likely to be of a dropped database. */
	for (int i = 1; i < MAX_ENTRIES; i++)
	{
		if (counters->entries[i].used_at < entry->used_at)
			entry = &counters->entries[i];
	}
	return entry;
}

static Entry *
entry_of(const char *site)
{
	Counters   *counters = area.memory;
	Entry	   *entry = NULL;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (int i = 0; i < counters->nentries && entry == NULL; i++)
	{
		if (counters->entries[i].database == MyDatabaseId &&
			namestrcmp(&counters->entries[i].site, site) == 0)
			entry = &counters->entries[i];
	}
	if (entry == NULL)
	{
		entry = new_entry(counters);
		entry->database = MyDatabaseId;
		namestrcpy(&entry->site, site);
		clear_entry(entry);
	}
	entry->used_at = GetCurrentTimestamp();
	LWLockRelease(area.lock);
	return entry;
}

static Traffic *
traffic_of(const char *site)
{
	return &entry_of(site)->traffic;
}

void
counters_init(void)
{
	shared_area_reserve(&area);
	traffic_hook = traffic_of;
}

static SiteSet
counted_sites(void)
{
	return ddb_preloaded && federation_get() != NULL ? other_sites() : 0;
}

PG_FUNCTION_INFO_V1(ddb_site_traffic);

Datum
ddb_site_traffic(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	SiteSet		sites = counted_sites();

	InitMaterializedSRF(fcinfo, 0);
	foreach_site(site, sites)
	{
		Entry	   *entry = entry_of(site_name(site));
		Datum		values[TRAFFIC_COUNTERS + 2] = {CStringGetTextDatum(site_name(site))};
		bool		isnull[lengthof(values)] = {0};

		for (int i = 0; i < TRAFFIC_COUNTERS; i++)
			values[i + 1] = Int64GetDatum((int64) pg_atomic_read_u64(&entry->traffic.counts[i]));
		values[TRAFFIC_COUNTERS + 1] = TimestampTzGetDatum(entry->since);
		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

PG_FUNCTION_INFO_V1(ddb_reset_traffic);

Datum
ddb_reset_traffic(PG_FUNCTION_ARGS)
{
	SiteSet		sites = counted_sites();

	foreach_site(site, sites)
		clear_entry(entry_of(site_name(site)));
	PG_RETURN_VOID();
}

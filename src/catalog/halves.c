/*
 * halves.c
 *		Transactions of which this site may show one primary's half without another's.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/halves.h"
#include "catalog/store.h"
#include "utils/timestamp.h"

/* Of one site; as many as a few rounds may leave. */
#define MAX_NOTES 100

typedef enum HalfColumn
{
	HALF_AWAITED,
	HALF_SHOWN,
	HALF_STAMP,
	HALF_REQUEST,				/* the xid that has asked for rows, or 0 */
	HALF_NOTED
} HalfColumn;

static void
store_note(int awaited, int shown, uint64 stamp, uint64 request, TimestampTz noted_at)
{
	Datum		values[] = {Int32GetDatum(awaited), Int32GetDatum(shown), UInt64GetDatum(stamp),
	UInt64GetDatum(request), TimestampTzGetDatum(noted_at)};

	catalog_insert(CATALOG_HALF, values, NULL);
}

void
halves_note(int shown, SiteSet awaited, uint64 stamp)
{
	foreach_site(site, awaited & ~SITE_BIT(shown))
		store_note(site, shown, stamp, 0, GetCurrentTimestamp());
}

/* Such a site is out of step with itself. */
void
halves_note_request(SiteSet sites)
{
	foreach_site(site, sites)
		store_note(site, site, STAMP_UNKNOWN, U64FromFullTransactionId(GetTopFullTransactionId()), GetCurrentTimestamp());
}

/* The clock has passed the stamp of any commit that shows, and so stands in for those unknown. */
void
halves_settle(int site, uint64 through, const Progress *heard, Snapshot snapshot, uint64 now)
{
	SiteSet		unstamped = 0;
	CatalogScan scan;

	catalog_scan_begin(&scan, CATALOG_HALF, snapshot, BTEqualStrategyNumber, Int32GetDatum(site));
	while (catalog_scan_next(&scan))
	{
		uint64		stamp = DatumGetUInt64(scan.row.values[HALF_STAMP]);
		uint64		request = DatumGetUInt64(scan.row.values[HALF_REQUEST]);

		if (request != 0 ? heard != NULL && !progress_includes(heard, request) : stamp > through)
			continue;
		if (request == 0 && stamp == STAMP_UNKNOWN)
			unstamped |= SITE_BIT(DatumGetInt32(scan.row.values[HALF_SHOWN]));
		catalog_scan_delete(&scan);
	}
	catalog_scan_end(&scan);
	foreach_site(shown, unstamped)
		store_note(site, shown, now, 0, GetCurrentTimestamp());
}

static bool
has_many_notes(int site, Snapshot snapshot)
{
	int			count = 0;
	CatalogScan scan;

	catalog_scan_begin(&scan, CATALOG_HALF, snapshot, BTEqualStrategyNumber, Int32GetDatum(site));
	while (count <= MAX_NOTES && catalog_scan_next(&scan))
		count++;
	catalog_scan_end(&scan);
	return count > MAX_NOTES;
}

/* A batch that answers a later stamp, or a later transaction's request, answers the earlier ones too. */
static void
condense_notes(int site, Snapshot snapshot, uint64 now)
{
	TimestampTz oldest = DT_NOEND;
	SiteSet		all_shown = 0;
	bool		has_request = false;
	CatalogScan scan;

	catalog_scan_begin(&scan, CATALOG_HALF, snapshot, BTEqualStrategyNumber, Int32GetDatum(site));
	while (catalog_scan_next(&scan))
	{
		if (DatumGetUInt64(scan.row.values[HALF_REQUEST]) != 0)
			has_request = true;
		else
			all_shown |= SITE_BIT(DatumGetInt32(scan.row.values[HALF_SHOWN]));
		oldest = Min(oldest, DatumGetTimestampTz(scan.row.values[HALF_NOTED]));
		catalog_scan_delete(&scan);
	}
	catalog_scan_end(&scan);
	foreach_site(shown, all_shown)
		store_note(site, shown, now, 0, oldest);
	if (has_request)
		store_note(site, site, STAMP_UNKNOWN, U64FromFullTransactionId(GetTopFullTransactionId()), oldest);
}

void
halves_condense(Snapshot snapshot, uint64 now)
{
	foreach_site(site, federation_require()->sites)
	{
		if (has_many_notes(site, snapshot))
			condense_notes(site, snapshot, now);
	}
}

/* Those of "sites" that are behind any of "shown". */
static SiteSet
awaited_among(SiteSet sites, SiteSet shown, Snapshot snapshot)
{
	SiteSet		awaited = 0;

	foreach_site(site, sites)
	{
		CatalogScan scan;

		catalog_scan_begin(&scan, CATALOG_HALF, snapshot, BTEqualStrategyNumber, Int32GetDatum(site));
		while (!SITE_IN(site, awaited) && catalog_scan_next(&scan))
			awaited |= SITE_IN(DatumGetInt32(scan.row.values[HALF_SHOWN]), shown) ? SITE_BIT(site) : 0;
		catalog_scan_end(&scan);
	}
	return awaited;
}

SiteSet
halves_awaited(void)
{
	return awaited_among(federation_require()->sites, ANY_SITE, NULL);
}

TimestampTz
halves_oldest(int site)
{
	TimestampTz oldest = DT_NOEND;
	CatalogScan scan;

	catalog_scan_begin(&scan, CATALOG_HALF, NULL, BTEqualStrategyNumber, Int32GetDatum(site));
	while (catalog_scan_next(&scan))
		oldest = Min(oldest, DatumGetTimestampTz(scan.row.values[HALF_NOTED]));
	catalog_scan_end(&scan);
	return oldest;
}

bool
sites_are_in_step(SiteSet sites, Snapshot snapshot)
{
	return awaited_among(sites, sites, snapshot) == 0;
}

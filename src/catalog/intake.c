/*
 * intake.c
 *		How far this site's async replicas have followed each primary.
 */
#include "postgres.h"

#include "catalog/intake.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

typedef enum IntakeColumn
{
	INTAKE_SOURCE,
	INTAKE_APPLIED,
	INTAKE_IS_STALE,
	INTAKE_SINCE,
	INTAKE_AS_OF
} IntakeColumn;

static Progress *
make_progress(int nrunning)
{
	Size		size = offsetof(Progress, running) + nrunning * sizeof(uint64);
	Progress   *progress = palloc0(size);

	SET_VARSIZE(progress, size);
	progress->nrunning = nrunning;
	return progress;
}

static int
compare_xids(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) - (*(const uint64 *) a < *(const uint64 *) b);
}

static uint64
widen_xid(TransactionId xid, uint64 next)
{
	return next - (uint32) ((uint32) next - xid);
}

Progress *
progress_of(Snapshot snapshot)
{
	Progress   *progress = make_progress(snapshot ? (int) snapshot->xcnt : 0);
	uint64		next = U64FromFullTransactionId(ReadNextFullTransactionId());

	if (snapshot == NULL)
		return progress;
	progress->first_unborn = widen_xid(snapshot->xmax, next);
	for (int i = 0; i < progress->nrunning; i++)
		progress->running[i] = widen_xid(snapshot->xip[i], next);
	qsort(progress->running, progress->nrunning, sizeof(uint64), compare_xids);
	return progress;
}

/* The copy is aligned. */
Progress *
progress_from_datum(Datum datum)
{
	return (Progress *) PG_DETOAST_DATUM_COPY(datum);
}

bool
progress_includes(const Progress *progress, uint64 xid)
{
	return xid < progress->first_unborn &&
		bsearch(&xid, progress->running, progress->nrunning, sizeof(uint64), compare_xids) == NULL;
}

uint64
progress_floor(const Progress *progress)
{
	return progress->nrunning > 0 ? progress->running[0] : progress->first_unborn;
}

void
put_progress(StringInfo out, const Progress *progress)
{
	pq_sendint16(out, progress->nrunning);
	pq_sendint64(out, progress->first_unborn);
	for (int i = 0; i < progress->nrunning; i++)
		pq_sendint64(out, progress->running[i]);
}

Progress *
get_progress(StringInfo in)
{
	Progress   *progress = make_progress((int) pq_getmsgint(in, sizeof(int16)));

	progress->first_unborn = pq_getmsgint64(in);
	for (int i = 0; i < progress->nrunning; i++)
		progress->running[i] = pq_getmsgint64(in);
	return progress;
}

bool
intake_store(int source, const Progress *applied, Currency currency)
{
	CatalogRow *old = catalog_read_one(CATALOG_INTAKE, Int32GetDatum(source));
	bool		was_stale = old != NULL && DatumGetBool(old->values[INTAKE_IS_STALE]);
	Datum		values[] = {Int32GetDatum(source), PointerGetDatum(applied), BoolGetDatum(false),
	TimestampTzGetDatum(currency.since), TimestampTzGetDatum(currency.as_of)};

	catalog_store(CATALOG_INTAKE, old, values, NULL);
	if (was_stale)
		catalog_changed();
	return was_stale;
}

void
intake_mark_stale(int source)
{
	CatalogRow *old = catalog_read_one(CATALOG_INTAKE, Int32GetDatum(source));
	Currency	currency = intake_currency(source);
	Datum		values[] = {Int32GetDatum(source), PointerGetDatum(intake_progress(source)), BoolGetDatum(true),
	TimestampTzGetDatum(currency.since), TimestampTzGetDatum(currency.as_of)};

	if (old != NULL && DatumGetBool(old->values[INTAKE_IS_STALE]))
		return;
	catalog_store(CATALOG_INTAKE, old, values, NULL);
	catalog_changed();
}

Progress *
intake_progress(int source)
{
	CatalogRow *row = catalog_read_one(CATALOG_INTAKE, Int32GetDatum(source));

	return row ? progress_from_datum(row->values[INTAKE_APPLIED]) : progress_of(NULL);
}

Progress *
intake_progress_in(int source, Snapshot snapshot)
{
	Progress   *applied = progress_of(NULL);
	CatalogScan scan;

	catalog_scan_begin(&scan, CATALOG_INTAKE, snapshot, BTEqualStrategyNumber, Int32GetDatum(source));
	if (catalog_scan_next(&scan))
		applied = DatumGetBool(scan.row.values[INTAKE_IS_STALE]) ? NULL :
			progress_from_datum(scan.row.values[INTAKE_APPLIED]);
	catalog_scan_end(&scan);
	return applied;
}

Currency
intake_currency(int source)
{
	CatalogRow *row = catalog_read_one(CATALOG_INTAKE, Int32GetDatum(source));
	Currency	currency = {row ? DatumGetTimestampTz(row->values[INTAKE_SINCE]) : 0,
	row ? DatumGetTimestampTz(row->values[INTAKE_AS_OF]) : 0};

	return currency;
}

static SiteSet
read_followed_sites(void)
{
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, fragments_held_here(MODE_BIT(REPLICATE_ASYNC)))
		sites |= SITE_BIT(linitial_int(((Fragment *) lfirst(cell))->sites)) & other_sites();
	return sites;
}

SiteSet
followed_sites(void)
{
	static CatalogMemo memo = {read_followed_sites};

	return catalog_recall(&memo);
}

static SiteSet
read_stale_sources(void)
{
	SiteSet		sources = 0;
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_INTAKE))
	{
		CatalogRow *row = lfirst(cell);

		if (DatumGetBool(row->values[INTAKE_IS_STALE]))
			sources |= SITE_BIT(DatumGetInt32(row->values[INTAKE_SOURCE]));
	}
	return sources;
}

SiteSet
stale_sources(void)
{
	static CatalogMemo memo = {read_stale_sources};

	return catalog_recall(&memo);
}

bool
intake_shows(int source, uint64 xid, Snapshot snapshot)
{
	CatalogRow *row = catalog_read_one(CATALOG_INTAKE, Int32GetDatum(source));

	return row != NULL && progress_includes(progress_from_datum(row->values[INTAKE_APPLIED]), xid) &&
		(snapshot == NULL || !TransactionIdIsNormal(row->xmin) ||
		 !XidInMVCCSnapshot(row->xmin, snapshot));
}

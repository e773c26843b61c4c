/*
 * parity.c
 *		When a copy was last made equal to others, other than by a batch.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "replication/parity.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

typedef enum ParityColumn
{
	PARITY_RELATION,
	PARITY_TOKEN,				/* of the site, whose number may be used again */
	PARITY_KIND,
	PARITY_STAMP
} ParityColumn;

void
parity_store(Oid relid, ParityKind kind, SiteSet sites, Stamp stamp)
{
	CommandCounterIncrement();
	foreach_site(site, sites & federation_require()->sites)
	{
		Datum		values[] = {ObjectIdGetDatum(relid), UInt64GetDatum(federation_require()->tokens[site]),
		CharGetDatum(kind), UInt64GetDatum(stamp)};
		CatalogScan scan;

		catalog_scan_begin(&scan, CATALOG_PARITY, SnapshotSelf, BTEqualStrategyNumber, values[PARITY_RELATION]);
		while (catalog_scan_next(&scan))
		{
			if (scan.row.values[PARITY_TOKEN] == values[PARITY_TOKEN] &&
				DatumGetChar(scan.row.values[PARITY_KIND]) == (char) kind)
				catalog_scan_delete(&scan);
		}
		catalog_scan_end(&scan);
		catalog_insert(CATALOG_PARITY, values, NULL);
	}
}

char *
parity_sql(Oid relid, ParityKind kind, int site)
{
	return psprintf("SELECT coalesce(max(stamp), 0) FROM ddb.parity_catalog"
					" WHERE relation = %s::regclass AND token = '" INT64_FORMAT "' AND kind = '%c'",
					quote_literal_cstr(qualified_relation_name(relid)),
					(int64) federation_require()->tokens[site], kind);
}

Stamp
parity_known_to(int asked, Oid relid, ParityKind kind, int site)
{
	return pg_strtoint64(only_value(site_sql(asked, AS_SUPERUSER, SQL_READS, parity_sql(relid, kind, site)), false));
}

TimestampTz
time_of_day_at(int site)
{
	return pg_strtoint64(only_value(site_sql(site, AS_SUPERUSER, SQL_READS,
											 "SELECT (extract(epoch FROM clock_timestamp() - '2000-01-01Z'::timestamptz) * 1e6)::int8"),
									false));
}

TimestampTz
last_settled_at(SiteSet asked)
{
	char	   *sql = psprintf("SELECT coalesce(max(stamp), 0) FROM ddb.parity_catalog"
							   " WHERE token = '" INT64_FORMAT "' AND kind = '%c'",
							   (int64) federation_require()->tokens[local_site()], PARITY_SETTLED_AT);
	TimestampTz last = 0;

	foreach_site(site, asked)
	{
		TimestampTz known = pg_strtoint64(only_value(site_sql(site, AS_SUPERUSER, SQL_READS, sql), false));

		last = Max(last, known);
	}
	return last;
}

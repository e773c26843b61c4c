/*
 * backlog.c
 *		What copies have yet to be sent.
 */
#include "postgres.h"

#include "catalog/halves.h"
#include "catalog/keys.h"
#include "catalog/namespace.h"
#include "funcapi.h"
#include "replication/backlog.h"
#include "replication/compare.h"
#include "replication/feed.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Those of ddb.backlog. */
typedef enum BacklogColumn
{
	COLUMN_KIND,
	COLUMN_SITE,
	COLUMN_SINCE,
	COLUMN_SCHEMA,
	COLUMN_TABLE,
	BACKLOG_COLUMNS
} BacklogColumn;

static List *
add_backlog(List *backlogs, BacklogKind kind, int site, Oid relid, TimestampTz since)
{
	Backlog    *backlog = palloc(sizeof(Backlog));

	*backlog = (Backlog)
	{
		kind, site, relid, since
	};
	return lappend(backlogs, backlog);
}

static Backlog *
find_oldest(List *backlogs, BacklogKind kind, int site, Oid relid)
{
	Backlog    *oldest = NULL;
	ListCell   *cell;

	foreach(cell, backlogs)
	{
		Backlog    *backlog = lfirst(cell);

		if (backlog->kind == kind && (site == NO_SITE || backlog->site == site) &&
			(!OidIsValid(relid) || backlog->relid == relid) && (oldest == NULL || backlog->since < oldest->since))
			oldest = backlog;
	}
	return oldest;
}

Backlog *
oldest_backlog(const Survey *survey, int reporter, BacklogKind kind, int site, Oid relid)
{
	return find_oldest(survey->backlogs[reporter], kind, site, relid);
}

/* The caller's own changes cannot be sent before it commits. */
static List *
unsent_changes(int site, const Feed *feed, Snapshot snapshot)
{
	List	   *backlogs = NIL;
	LogScan		scan;

	log_scan_begin(&scan, feed->sent, snapshot);
	while (log_scan_next(&scan))
	{
		Backlog    *known = find_oldest(backlogs, BACKLOG_CHANGES, site, scan.relid);

		if (log_scan_is_own(&scan))
			continue;
		if (known != NULL)
			known->since = Min(known->since, scan.logged_at);
		else
			backlogs = add_backlog(backlogs, BACKLOG_CHANGES, site, scan.relid, scan.logged_at);
	}
	return backlogs;
}

static List *
own_backlogs(void)
{
	List	   *backlogs = add_backlog(NIL, BACKLOG_CLOCK, local_site(), InvalidOid, GetCurrentTimestamp());
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	ListCell   *cell;

	InvalidateCatalogSnapshot();
	foreach_site(site, sites_to_feed())
	{
		Feed		feed = feed_read(site);

		if (feed.state != FEED_CURRENT)
			backlogs = add_backlog(backlogs, BACKLOG_STALE, site, InvalidOid, 0);
		else
			backlogs = list_concat(backlogs, unsent_changes(site, &feed, snapshot));
	}
	foreach_site(source, stale_sources() & sites_to_feed())
		backlogs = add_backlog(backlogs, BACKLOG_UNREAD, source, InvalidOid, 0);
	foreach_site(source, halves_awaited() & (followed_sites() | SITE_BIT(local_site())))
		backlogs = add_backlog(backlogs, BACKLOG_HALF, source, InvalidOid, halves_oldest(source));
	foreach(cell, catalog_read_all(CATALOG_REFRESH))
	{
		const Datum *values = ((CatalogRow *) lfirst(cell))->values;

		backlogs = add_backlog(backlogs, BACKLOG_REFRESHED, local_site(), DatumGetObjectId(values[0]),
							   DatumGetTimestampTz(values[1]));
	}
	UnregisterSnapshot(snapshot);
	return backlogs;
}

PG_FUNCTION_INFO_V1(ddb_backlog);
Datum
ddb_backlog(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, federation_get() ? own_backlogs() : NIL)
	{
		Backlog    *backlog = lfirst(cell);
		char	   *name = get_rel_name(backlog->relid);
		Datum		values[] = {Int32GetDatum(backlog->kind), Int32GetDatum(backlog->site),
			Int64GetDatum(backlog->since),
			CStringGetTextDatum(name ? get_namespace_name(get_rel_namespace(backlog->relid)) : ""),
		CStringGetTextDatum(name ? name : "")};
		bool		isnull[BACKLOG_COLUMNS] = {0};

		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

static List *
read_backlogs(const PGresult *rows)
{
	List	   *backlogs = NIL;

	for (int i = 0; i < PQntuples(rows) && PQnfields(rows) == BACKLOG_COLUMNS; i++)
		backlogs = add_backlog(backlogs, (BacklogKind) result_number(rows, i, COLUMN_KIND),
							   (int) ((uint64) result_number(rows, i, COLUMN_SITE) % MAX_SITES),
							   get_relname_relid(PQgetvalue(rows, i, COLUMN_TABLE),
												 get_namespace_oid(PQgetvalue(rows, i, COLUMN_SCHEMA), true)),
							   result_number(rows, i, COLUMN_SINCE));
	return backlogs;
}

void
survey_backlogs(Survey *survey, Poll *poll, SiteSet sites)
{
	SiteSet		others = sites & other_sites();

	memset(survey, 0, sizeof(Survey));
	others = poll_ask(poll, others, "SELECT * FROM ddb.backlog()", others, 0);
	foreach_site(site, others)
		survey->backlogs[site] = read_backlogs(poll_rows(poll, site));
	survey->backlogs[local_site()] = own_backlogs();
	foreach_site(site, federation_require()->sites)
		survey->heard |= oldest_backlog(survey, site, BACKLOG_CLOCK, site, InvalidOid) ? SITE_BIT(site) : 0;
}

void
mark_unsent_keys(GlobalTable *table, bool *ranges)
{
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	RowHasher	hasher;

	InvalidateCatalogSnapshot();
	row_hasher_init(&hasher, table_primary_key(table)->key.desc, 0);
	foreach_site(site, sites_to_feed())
	{
		LogScan		scan;

		log_scan_begin(&scan, feed_read(site).sent, snapshot);
		while (log_scan_next(&scan))
		{
			StringInfoData keys = {0};
			Datum		values[INDEX_MAX_KEYS];
			bool		isnull[INDEX_MAX_KEYS];

			if (scan.relid == table->relid && scan.kind != NEW_CONFLICT)
				keys = log_scan_data(&scan);
			while (buffer_has_more(&keys))
			{
				codec_get(hasher.codec, &keys, values, isnull);
				ranges[hash_row(&hasher, values, isnull) % KEY_RANGES] = true;
			}
		}
	}
	UnregisterSnapshot(snapshot);
}

/*
 * farewell.c
 *		Reaching a database that lost its place while it was cut off.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/store.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "transaction/decision.h"
#include "transaction/farewell.h"
#include "transaction/greeting.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

/* The pause between calls grows with the silence. */
#define FIRST_PAUSE_MS 250
#define LAST_PAUSE_MS 10000

/* Its credential is not kept for ever. */
#define GIVE_UP_AFTER (30 * USECS_PER_DAY)

enum
{
	FAREWELL_TOKEN,
	FAREWELL_NAME,
	FAREWELL_OPTIONS,
	FAREWELL_SINCE
};

static void
request_calls(long pause_ms)
{
	launcher_request(MyDatabaseId, JOB_FAREWELL, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), pause_ms));
}

void
farewell_store(int site, List *options)
{
	Datum		values[] = {UInt64GetDatum(federation_require()->tokens[site]), CStringGetTextDatum(site_name(site)),
	transformRelOptions((Datum) 0, options, NULL, NULL, false, false), TimestampTzGetDatum(GetCurrentTimestamp())};

	catalog_insert(CATALOG_FAREWELL, values, NULL);
	request_calls(FIRST_PAUSE_MS);
}

void
farewells_resume(void)
{
	if (catalog_read_all(CATALOG_FAREWELL) != NIL)
		request_calls(0);
}

static bool
is_heard(const CatalogRow *row)
{
	Inquiry    *inquiry = inquiry_at_site(NO_SITE);

	inquiry->name = TextDatumGetCString(row->values[FAREWELL_NAME]);
	inquiry->options = untransformRelOptions(row->values[FAREWELL_OPTIONS]);
	inquiries_ask_once(list_make1(inquiry),
					   psprintf("SELECT ddb.review_standing('" INT64_FORMAT "')",
								DatumGetInt64(row->values[FAREWELL_TOKEN])), GREETING_PATIENCE_MS);
	return inquiry_rows(inquiry, 0, 1) != NULL;
}

/* It starts anywhere, so that the same silent ones do not use up every worker's time. */
bool
bid_farewells(void)
{
	List	   *rows;

	if (!catalog_is_installed())
		return true;

	/* A removal has yet to commit. */
	if (!ConditionalLockRelationOid(catalog_relid(CATALOG_FAREWELL), ShareLock))
		return false;
	UnlockRelationOid(catalog_relid(CATALOG_FAREWELL), ShareLock);

	rows = catalog_read_all(CATALOG_FAREWELL);
	for (int left = list_length(rows), i = (int) (random_token() >> 40); left > 0; left--, i++)
	{
		CatalogRow *row = list_nth(rows, i % list_length(rows));
		int64		silence = GetCurrentTimestamp() - DatumGetTimestampTz(row->values[FAREWELL_SINCE]);

		if (silence > GIVE_UP_AFTER || is_heard(row))
			catalog_delete(CATALOG_FAREWELL, list_make1(row));
		else
			request_calls(Min(FIRST_PAUSE_MS + Max(silence, 0) / 10000, LAST_PAUSE_MS));
	}
	return true;
}

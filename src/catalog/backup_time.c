/*
 * backup_time.c
 *		The time of day as of which a fenced database has its rows.
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/xlogrecovery.h"
#include "catalog/backup_time.h"
#include "catalog/store.h"
#include "common/controldata_utils.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#define TIME_COLUMN 3

static TimestampTz last_checkpoint = 0;

void
backup_time_init(void)
{
	bool		is_intact;

	last_checkpoint = time_t_to_timestamptz(get_controlfile(DataDir, &is_intact)->checkPointCopy.time);
}

static List *
read_notes(void)
{
	return catalog_read(CATALOG_PARITY, ObjectIdGetDatum(InvalidOid));
}

/* A database that is younger than its server's run was made from a template. */
static TimestampTz
time_of_files(void)
{
	TimestampTz replayed = GetLatestXTime();
	struct stat status;

	if (stat(psprintf("%s/PG_VERSION", DatabasePath), &status) == 0 && time_t_to_timestamptz(status.st_mtime) > PgStartTime)
		return time_t_to_timestamptz(status.st_mtime);
	return Max(last_checkpoint, replayed);
}

/* The dump of a database that was fenced has two. */
TimestampTz
backup_time(void)
{
	List	   *notes = read_notes();
	TimestampTz earliest = notes == NIL ? time_of_files() : DT_NOEND;
	ListCell   *cell;

	foreach(cell, notes)
		earliest = Min(earliest, DatumGetInt64(((CatalogRow *) lfirst(cell))->values[TIME_COLUMN]));
	return earliest;
}

void
backup_time_keep(void)
{
	Datum		values[] = {ObjectIdGetDatum(InvalidOid), Int64GetDatum(0), CharGetDatum('b'), Int64GetDatum(backup_time())};

	catalog_insert(CATALOG_PARITY, values, NULL);
}

void
backup_time_forget(void)
{
	catalog_delete(CATALOG_PARITY, read_notes());
}

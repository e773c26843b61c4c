/*
 * residence.c
 *		Which database is the site, as opposed to a copy of it.
 */
#include "postgres.h"

#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "catalog/residence.h"
#include "catalog/store.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/lmgr.h"
#include "utils/timestamp.h"

/* In the data directory; it tells when that was last restored from a backup. */
#define RESTORE_FILE "ddb_restored"

static TimestampTz restored_at = 0;

static bool
file_exists(const char *path)
{
	return access(path, F_OK) == 0;
}

/* A standby that follows its primary to the end loses nothing by it. */
static bool
is_starting_from_backup(void)
{
	if (file_exists(STANDBY_SIGNAL_FILE))
		return recoveryTarget != RECOVERY_TARGET_UNSET;
	return file_exists(RECOVERY_SIGNAL_FILE) || file_exists(BACKUP_LABEL_FILE);
}

static void
note_restore(void)
{
	TimestampTz now = GetCurrentTimestamp();
	FILE	   *file = AllocateFile(RESTORE_FILE ".tmp", PG_BINARY_W);

	if (file == NULL || fwrite(&now, sizeof(now), 1, file) != 1 || FreeFile(file) != 0)
		ereport(FATAL,
				errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", RESTORE_FILE ".tmp"));
	(void) durable_rename(RESTORE_FILE ".tmp", RESTORE_FILE, FATAL);
}

void
residence_init(void)
{
	FILE	   *file;

	if (!IsUnderPostmaster && is_starting_from_backup())
		note_restore();
	file = AllocateFile(RESTORE_FILE, PG_BINARY_R);
	if (file == NULL)
		return;
	if (fread(&restored_at, sizeof(restored_at), 1, file) != 1)
		restored_at = 0;
	FreeFile(file);
}

static uint64
hash_text(const char *text)
{
	return hash_bytes_extended((const unsigned char *) text, (int) strlen(text), 0);
}

Residence
residence_here(int64 last_tenure)
{
	Residence	here = {.fence = FENCE_NONE};
	char		machine[256] = "";
	struct stat status;

	(void) gethostname(machine, sizeof(machine) - 1);
	here.lineage = hash_text(psprintf(UINT64_FORMAT " %u " INT64_FORMAT, GetSystemIdentifier(),
									  MyDatabaseId, restored_at));
	here.files = stat("PG_VERSION", &status) == 0 ? status.st_ino : 0;
	here.place = hash_text(psprintf("%s %s", machine, DataDir));
	here.timeline = RecoveryInProgress() ? 0 : GetWALInsertionTimeLine();

	/* A count alone would start again from an old backup's. */
	here.era = here.tenure = Max(last_tenure + 1, GetCurrentTimestamp());
	return here;
}

bool
residence_has_moved(const Residence *noted)
{
	Residence	here = residence_here(0);

	return here.files != noted->files || here.place != noted->place || here.timeline != noted->timeline;
}

uint64
residence_digest(void)
{
	static uint64 digest = 0;

	if (digest == 0)
	{
		Residence	here = residence_here(0);

		digest = hash_combine64(hash_combine64(here.lineage, here.files), here.place);
	}
	return digest;
}

bool
residence_read(Residence *residence)
{
	List	   *rows = catalog_read_all(CATALOG_RESIDENCE);
	Datum	   *values;

	if (rows == NIL)
		return false;
	values = ((CatalogRow *) linitial(rows))->values;
	residence->lineage = DatumGetUInt64(values[0]);
	residence->files = DatumGetUInt64(values[1]);
	residence->place = DatumGetUInt64(values[2]);
	residence->timeline = DatumGetUInt32(values[3]);
	residence->tenure = DatumGetInt64(values[4]);
	residence->fence = (Fence) DatumGetChar(values[5]);
	residence->era = DatumGetInt64(values[6]);
	return true;
}

void
residence_store(const Residence *residence)
{
	Datum		values[] = {UInt64GetDatum(residence->lineage), UInt64GetDatum(residence->files),
		UInt64GetDatum(residence->place), UInt32GetDatum(residence->timeline),
	Int64GetDatum(residence->tenure), CharGetDatum((char) residence->fence), Int64GetDatum(residence->era)};

	LockRelationOid(catalog_relid(CATALOG_RESIDENCE), ExclusiveLock);
	catalog_delete(CATALOG_RESIDENCE, catalog_read_all(CATALOG_RESIDENCE));
	catalog_insert(CATALOG_RESIDENCE, values, NULL);
	catalog_changed();
}

int64
tenure_read(uint64 token)
{
	int64		tenure = 0;
	ListCell   *cell;

	foreach(cell, catalog_read(CATALOG_TENURE, UInt64GetDatum(token)))
		tenure = Max(tenure, DatumGetInt64(((CatalogRow *) lfirst(cell))->values[1]));
	return tenure;
}

/* Rows are only added, so that no writer waits for another. */
void
tenure_store(uint64 token, int64 tenure)
{
	Datum		values[] = {UInt64GetDatum(token), Int64GetDatum(tenure)};

	catalog_insert(CATALOG_TENURE, values, NULL);
	catalog_changed();
}

/*
 * late_writes.c
 *		What a site has written after going back, before it was fenced.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "common/hashfn.h"
#include "executor/versions.h"
#include "replication/catch_up.h"
#include "replication/change_log.h"
#include "replication/conflicts.h"
#include "replication/late_writes.h"
#include "replication/parity.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

typedef struct LateWrite
{
	StringInfoData key;			/* as the log has it */
	RowVersions *versions;		/* NULL unless it is merged */
	HeapTuple	deleted;		/* the last values of a merged row that is
								 * gone */
	Loser		loser;			/* in case it cannot stand */
} LateWrite;

typedef struct LateTable
{
	Oid			relid;
	TupleDesc	desc;			/* that they were made with */
	Bitmapset  *key_columns;
	List	   *writes;
} LateTable;

typedef struct Gatherer
{
	GlobalTable *table;
	TimestampTz settled_at;
	VersionStore *store;
	KeySearch  *search;
	TupleTableSlot *deleted;
} Gatherer;

/* Since the copies were made equal, the others have no versions for the values of before. */
static RowVersions *
late_versions(const Gatherer *gatherer)
{
	RowVersions *versions = get_versions(gatherer->store, &gatherer->store->data);

	for (Version *version = versions->columns; version <= versions->columns + gatherer->table->desc->natts; version++)
	{
		if (version->site != local_site() || version->stamp <= (Stamp) gatherer->settled_at)
			memset(version, 0, sizeof(Version));
	}
	return versions;
}

static LateWrite *
gather_write(const Gatherer *gatherer, StringInfo keys)
{
	LateWrite  *write = palloc0(sizeof(LateWrite));
	VersionStore *store = gatherer->store;
	int			start = keys->cursor;

	codec_get(store->key_codec, keys, store->key.values, store->key.isnull);
	write->key = reading_buffer(keys->data + start, keys->cursor - start);
	if (versions_find(store))
		write->versions = late_versions(gatherer);
	if (write->versions != NULL && !write->versions->exists)
	{
		codec_get_row(store->row_codec, &store->data, gatherer->deleted);
		write->deleted = ExecCopySlotHeapTuple(gatherer->deleted);
	}

	write->loser.id = hash_bytes_extended((unsigned char *) write->key.data, write->key.len,
										  hash_combine64(gatherer->settled_at, gatherer->table->relid));
	write->loser.found_at = GetCurrentTimestamp();
	write->loser.texts[CONFLICT_KEY] = key_as_text(&store->key, gatherer->table->desc);
	write->loser.texts[CONFLICT_LOSING_SITE] = pstrdup(site_name(local_site()));
	key_search_start(gatherer->search, store->key.values, store->key.isnull);
	if (key_search_next(gatherer->search))
		write->loser.texts[CONFLICT_LOSER] = row_as_text(gatherer->search->row, gatherer->table);
	return write;
}

/* The checks of domains are the owner's to run. */
static LateTable *
gather_table(GlobalTable *table, TimestampTz settled_at, Snapshot snapshot)
{
	const KeyColumns *key = &table_primary_key(table)->key;
	LateTable  *late = palloc0(sizeof(LateTable));
	SavedRole	role = role_assume_owner(table->relid);
	int			nest_level = settings_pin();
	Gatherer	gatherer = {table, settled_at, version_store_begin(table, snapshot),
	key_search_begin(key, key->operand_types, snapshot), MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual)};
	LogScan		scan;

	use_search_path_of(table->relid);
	late->relid = table->relid;
	late->desc = CreateTupleDescCopy(table->desc);
	late->key_columns = bms_copy(key->columns);
	log_scan_begin(&scan, progress_of(NULL), snapshot);
	while (log_scan_next(&scan))
	{
		if (scan.relid != table->relid || scan.kind != CHANGED_KEYS || scan.logged_at <= settled_at)
			continue;
		for (StringInfoData keys = log_scan_data(&scan); buffer_has_more(&keys);)
			late->writes = lappend(late->writes, gather_write(&gatherer, &keys));
	}
	key_search_end(gatherer.search);
	version_store_end(gatherer.store);
	settings_unpin(nest_level);
	role_restore(role);
	return late;
}

List *
gather_late_writes(SiteSet working)
{
	TimestampTz settled_at = last_settled_at(working);
	List	   *gathered = NIL;
	ListCell   *cell;

	if (settled_at <= last_settled_at(SITE_BIT(local_site())))
		return NIL;
	foreach(cell, lock_tables_with(MODES_WITH_LOG))
	{
		Snapshot	snapshot;

		/* A database that was not fenced may have writers. */
		LockRelationOid(lfirst_oid(cell), ExclusiveLock);
		snapshot = RegisterSnapshot(GetLatestSnapshot());
		gathered = lappend(gathered, gather_table(table_require(lfirst_oid(cell)), settled_at, snapshot));
		UnregisterSnapshot(snapshot);
	}
	return gathered;
}

/* Columns may have come and gone. */
static bool
has_same_types(const LateTable *late, GlobalTable *table)
{
	for (int i = 0; i < late->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(table->desc, i);

		if (!column->attisdropped && (column->atttypid != TupleDescAttr(late->desc, i)->atttypid ||
									  column->atttypmod != TupleDescAttr(late->desc, i)->atttypmod))
			return false;
	}
	return bms_equal(late->key_columns, table_primary_key(table)->key.columns);
}

static void
renew_versions(VersionStore *store, const LateTable *late, const LateWrite *write, TupleTableSlot *deleted)
{
	RowVersions *versions = get_versions(store, NULL);
	StringInfoData key = write->key;

	memcpy(versions, write->versions, offsetof(RowVersions, columns) + (late->desc->natts + 1) * sizeof(Version));
	codec_get(store->key_codec, &key, store->key.values, store->key.isnull);
	if (write->deleted != NULL)
		ExecStoreHeapTuple(write->deleted, deleted, false);
	versions_claim(store, true);
	versions_save(store, versions, deleted);
}

static void
renew_table(const LateTable *late, GlobalTable *table)
{
	SavedRole	role = role_assume_owner(table->relid);
	Relation	rel = table_open(table->relid, NoLock);
	VersionStore *store = version_store_begin(table, NULL);
	TupleTableSlot *deleted = MakeSingleTupleTableSlot(RelationGetDescr(rel), &TTSOpsHeapTuple);
	ListCell   *cell;

	foreach(cell, late->writes)
	{
		LateWrite  *write = lfirst(cell);

		if (write->versions != NULL)
			renew_versions(store, late, write, deleted);
		log_change(table->relid, CHANGED_KEYS, write->key.data, write->key.len);
	}
	ExecDropSingleTupleTableSlot(deleted);
	version_store_end(store);
	table_close(rel, NoLock);
	role_restore(role);
}

static void
set_aside(const LateTable *late, GlobalTable *table)
{
	ListCell   *cell;

	foreach(cell, late->writes)
		conflict_report(table, &((LateWrite *) lfirst(cell))->loser);
	ereport(WARNING,
			errmsg("the latest writes to table \"%s\" at this site cannot be kept", get_rel_name(table->relid)),
			errdetail("They were made after the site had gone back, to an older layout or older types of columns."),
			errhint("The view ddb.conflicts here has their keys and rows. Make those writes again."));
}

void
renew_late_writes(List *gathered, GlobalTable *table, bool has_moved)
{
	ListCell   *cell;

	foreach(cell, gathered)
	{
		LateTable  *late = lfirst(cell);

		if (late->relid != table->relid || late->writes == NIL)
			continue;
		if (!has_moved && has_same_types(late, table))
			renew_table(late, table);
		else
			set_aside(late, table);
		CommandCounterIncrement();
	}
}

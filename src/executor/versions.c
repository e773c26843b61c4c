/*
 * versions.c
 *		Who last wrote each column of a row, under "merge".
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/placement.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/key_batch.h"
#include "executor/versions.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

VersionStore *
version_store_begin(GlobalTable *table, Snapshot snapshot)
{
	VersionStore *store = palloc0(sizeof(VersionStore));
	const KeyColumns *key = &table_primary_key(table)->key;

	store->table = table;
	key_reader_init(&store->key, key);
	key_comparator_init(&store->comparator, key, key->operand_types);
	store->key_codec = codec_create(key->desc, false);
	store->row_codec = codec_create(table->desc, false);
	for (int i = 0; i < key->ncolumns; i++)
		store->hashed_types[i] = find_hashable_type(TupleDescAttr(key->desc, i)->atttypid);

	store->catalog = table_open(catalog_relid(CATALOG_VERSION), AccessShareLock);
	store->index = index_open(linitial_oid(RelationGetIndexList(store->catalog)), AccessShareLock);
	InitDirtySnapshot(store->dirty);
	store->scan = begin_index_scan(store->catalog, store->index, snapshot ? snapshot : &store->dirty, 1);
	ScanKeyInit(&store->scan_key, 1, BTEqualStrategyNumber, F_INT8EQ, (Datum) 0);
	store->slot = table_slot_create(store->catalog, NULL);
	return store;
}

void
version_store_end(VersionStore *store)
{
	if (store == NULL)
		return;
	if (store->indexes != NULL)
		CatalogCloseIndexes(store->indexes);
	ExecDropSingleTupleTableSlot(store->slot);
	index_endscan(store->scan);
	index_close(store->index, AccessShareLock);
	table_close(store->catalog, AccessShareLock);
}

/* A last column of integers keeps its order, so that a bulk change goes through the index in order too. */
static uint64
hash_key(const VersionStore *store)
{
	const KeyColumns *key = store->key.key;
	uint64		hash = 0;

	for (int i = 0; i < key->ncolumns; i++)
	{
		Oid			type = i == key->ncolumns - 1 ? TupleDescAttr(key->desc, i)->atttypid : InvalidOid;
		Datum		value = store->key.values[i];

		if (type == INT4OID || type == INT8OID)
			hash += type == INT4OID ? DatumGetInt32(value) : DatumGetInt64(value);
		else if (store->hashed_types[i] != NULL)
			hash = hash_combine64(hash, hash_everywhere(store->hashed_types[i], key->collations[i], value));
	}
	return hash;
}

/* The scan allocates what it keeps as it goes. */
static bool
next_with_hash(VersionStore *store, bool is_first)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(store));
	bool		found;

	store->scan_key.sk_argument = UInt64GetDatum(store->hash);
	if (is_first)
		index_rescan(store->scan, &store->scan_key, 1, NULL, 0);
	found = index_getnext_slot(store->scan, ForwardScanDirection, store->slot);
	MemoryContextSwitchTo(caller);
	return found;
}

static bool
has_key(VersionStore *store)
{
	const Datum *entry = store->slot->tts_values;
	StringInfoData image;
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];

	slot_getallattrs(store->slot);
	if (DatumGetObjectId(entry[VERSION_RELATION]) != store->table->relid)
		return false;
	image = reading_bytea(entry[VERSION_KEY]);
	codec_get(store->key_codec, &image, values, isnull);
	return key_compare(&store->comparator, values, isnull, store->key.values, store->key.isnull) == 0;
}

bool
versions_find(VersionStore *store)
{
	store->hash = hash_key(store);
	store->is_found = false;
	for (bool is_first = true; !store->is_found && next_with_hash(store, is_first); is_first = false)
		store->is_found = has_key(store);
	if (!store->is_found)
		return false;
	store->entry = store->slot->tts_tid;
	store->entry_xmin = HeapTupleHeaderGetXmin(ExecFetchSlotHeapTuple(store->slot, false, NULL)->t_data);
	store->data = reading_bytea(store->slot->tts_values[VERSION_DATA]);
	return true;
}

/* Once it is saved, the entry itself keeps others waiting. */
void
versions_claim(VersionStore *store, bool has_row_lock)
{
	const SnapshotData *dirty = &store->dirty;

	store->has_lock = !has_row_lock;
	if (store->has_lock)
		SET_LOCKTAG_OBJECT(store->claim, MyDatabaseId, RelationGetRelid(store->catalog), (Oid) hash_key(store), 0);
	for (;;)
	{
		if (store->has_lock)
			(void) LockAcquire(&store->claim, ExclusiveLock, false, false);
		if (!versions_find(store) || (!TransactionIdIsValid(dirty->xmin) && !TransactionIdIsValid(dirty->xmax)))
			return;
		versions_release(store);
		XactLockTableWait(TransactionIdIsValid(dirty->xmin) ? dirty->xmin : dirty->xmax, NULL, NULL, XLTW_None);
	}
}

void
versions_release(VersionStore *store)
{
	if (store->has_lock)
		LockRelease(&store->claim, ExclusiveLock, false);
}

static bool
is_versioned(const VersionStore *store, int column)
{
	return column == EXISTENCE || !TupleDescAttr(store->table->desc, column - 1)->attisdropped;
}

/* A column's first byte tells how much follows. */
typedef enum VersionForm
{
	FORM_ORIGINAL,
	FORM_AS_BEFORE,
	FORM_WRITTEN,
	FORM_REWRITTEN
} VersionForm;

static bool
is_same_write(const Version *a, const Version *b)
{
	return a->stamp == b->stamp && a->site == b->site;
}

static VersionForm
form_of(const Version *version, const Version *last)
{
	if (version->stamp == 0)
		return FORM_ORIGINAL;
	if (is_same_write(version, last) && version->written_at == last->written_at && version->author == last->author &&
		version->rewrites == last->rewrites)
		return FORM_AS_BEFORE;
	return version->rewrites > 0 || version->written_at != version->stamp || version->author != version->site ?
		FORM_REWRITTEN : FORM_WRITTEN;
}

static void
put_versions(const VersionStore *store, StringInfo out, const RowVersions *versions)
{
	Version		last = {0};

	pq_sendbyte(out, versions->exists);
	foreach_site(site, versions->writers)
	{
		pq_sendbyte(out, site);
		pq_sendint64(out, versions->seen[site]);
	}
	pq_sendbyte(out, MAX_SITES);
	for (int column = 0; column <= store->table->desc->natts; column++)
	{
		const Version *version = &versions->columns[column];
		VersionForm form = form_of(version, &last);

		if (is_versioned(store, column))
			pq_sendbyte(out, form);
		if (!is_versioned(store, column) || form < FORM_WRITTEN)
			continue;
		pq_sendint64(out, version->stamp);
		pq_sendbyte(out, version->site);
		last = *version;
		if (form == FORM_WRITTEN)
			continue;
		pq_sendint64(out, version->written_at);
		pq_sendbyte(out, version->author);
		pq_sendbyte(out, version->rewrites);
	}
}

bool
versions_show_row(const VersionStore *store)
{
	return store->data.data[0] != 0;
}

static Version
get_version(StringInfo in, Version *last)
{
	VersionForm form = (VersionForm) get_number(in, 1, FORM_REWRITTEN + 1);
	Version		version = {0};

	if (form < FORM_WRITTEN)
		return form == FORM_AS_BEFORE ? *last : version;
	version.written_at = version.stamp = get_stamp(in);
	version.author = version.site = get_number(in, 1, MAX_SITES);
	if (form == FORM_WRITTEN)
		return *last = version;
	version.written_at = pq_getmsgint64(in);
	version.author = get_number(in, 1, MAX_SITES);
	version.rewrites = pq_getmsgbyte(in);
	return *last = version;
}

RowVersions *
get_versions(const VersionStore *store, StringInfo in)
{
	int			natts = store->table->desc->natts;
	RowVersions *versions = palloc0(offsetof(RowVersions, columns) + (natts + 1) * sizeof(Version));
	Version		last = {0};
	int			site;

	versions->exists = in == NULL || pq_getmsgbyte(in);
	if (in == NULL)
		return versions;
	while ((site = get_number(in, 1, MAX_SITES + 1)) < MAX_SITES)
		versions_see(versions, site, pq_getmsgint64(in));
	for (int column = 0; column <= natts; column++)
	{
		if (is_versioned(store, column))
			versions->columns[column] = get_version(in, &last);
	}
	return versions;
}

static void
store_entry(VersionStore *store, StringInfo data)
{
	StringInfoData key;
	Datum		values[] = {UInt64GetDatum(store->hash), ObjectIdGetDatum(store->table->relid), 0, 0};
	bool		isnull[lengthof(values)] = {0};
	HeapTuple	tuple;

	if (store->indexes == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(store));

		LockRelationOid(RelationGetRelid(store->catalog), RowExclusiveLock);
		store->indexes = CatalogOpenIndexes(store->catalog);
		MemoryContextSwitchTo(caller);
	}
	pq_begintypsend(&key);
	codec_put(store->key_codec, &key, store->key.values, store->key.isnull);
	values[VERSION_KEY] = PointerGetDatum(pq_endtypsend(&key));
	values[VERSION_DATA] = PointerGetDatum(pq_endtypsend(data));
	tuple = heap_form_tuple(RelationGetDescr(store->catalog), values, isnull);
	if (store->is_found)
		CatalogTupleUpdateWithInfo(store->catalog, &store->entry, tuple, store->indexes);
	else
		CatalogTupleInsertWithInfo(store->catalog, tuple, store->indexes);
}

void
versions_save(VersionStore *store, const RowVersions *versions, TupleTableSlot *row)
{
	StringInfoData data;

	pq_begintypsend(&data);
	put_versions(store, &data, versions);
	if (!versions->exists)
		codec_put_row(store->row_codec, &data, row);
	if (store->is_found && TransactionIdIsCurrentTransactionId(store->entry_xmin))
		CommandCounterIncrement();
	store_entry(store, &data);
	versions_release(store);
}

void
versions_date_existence(VersionStore *store, Stamp written_at, int author)
{
	RowVersions *versions = get_versions(store, &store->data);
	Version		write = versions->columns[EXISTENCE];
	StringInfoData data;

	if (write.written_at == written_at && write.author == author)
		return;
	for (Version *version = versions->columns; version <= versions->columns + store->table->desc->natts; version++)
	{
		if (!is_same_write(version, &write))
			continue;
		version->written_at = written_at;
		version->author = author;
	}
	pq_begintypsend(&data);
	put_versions(store, &data, versions);
	appendBinaryStringInfo(&data, store->data.data + store->data.cursor, store->data.len - store->data.cursor);
	store_entry(store, &data);
}

Version
next_version(RowVersions *versions)
{
	Version		version = {.site = local_site(),.author = local_site()};

	foreach_site(site, versions->writers)
		clock_observe(versions->seen[site]);
	if (versions->columns[EXISTENCE].written_at != 0)
		clock_observe(versions->columns[EXISTENCE].written_at);
	version.written_at = version.stamp = clock_tick();
	versions_see(versions, version.site, version.stamp);
	return version;
}

bool
column_differs(TupleTableSlot *a, TupleTableSlot *b, int attnum)
{
	return columns_differ(bms_make_singleton(attnum), a, b);
}

void
versions_note_change(VersionStore *store, TupleTableSlot *old, TupleTableSlot *new)
{
	RowVersions *versions;
	Version		version;

	if (old != NULL && new != NULL && columns_differ(store->key.key->columns, old, new))
	{
		versions_note_change(store, old, NULL);
		old = NULL;
	}
	(void) key_read(&store->key, new ? new : old);
	versions_claim(store, old != NULL);
	versions = get_versions(store, store->is_found ? &store->data : NULL);
	version = next_version(versions);
	versions->exists = new != NULL;
	if (old == NULL || new == NULL || store->table->layout.method != LAYOUT_GROUP)
		versions->columns[EXISTENCE] = version;
	for (int attnum = 1; new != NULL && attnum <= store->table->desc->natts; attnum++)
	{
		if (is_versioned(store, attnum) && (old == NULL || column_differs(old, new, attnum)))
			versions->columns[attnum] = version;
	}
	versions_save(store, versions, old);
}

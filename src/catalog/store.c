/*
 * store.c
 *		Access to the tables in schema ddb, and the lifetime of what is cached
 *		from them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/store.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

bool		ddb_preloaded = false;
uint64		catalog_generation = 1;

static const char *const table_names[CATALOG_COUNT] = {
	[CATALOG_FEDERATION] = "federation_catalog",
	[CATALOG_SITE] = "site_catalog",
	[CATALOG_RESIDENCE] = "residence_catalog",
	[CATALOG_TENURE] = "tenure_catalog",
	[CATALOG_FAREWELL] = "farewell_catalog",
	[CATALOG_LAYOUT] = "layout_catalog",
	[CATALOG_FRAGMENT] = "fragment_catalog",
	[CATALOG_SEQUENCE] = "sequence_catalog",
	[CATALOG_VIEW] = "view_catalog",
	[CATALOG_OBJECT] = "object_catalog",
	[CATALOG_ROLE] = "role_catalog",
	[CATALOG_INDEX] = "index_catalog",
	[CATALOG_DECISION] = "decision_catalog",
	[CATALOG_WORKLOAD] = "workload_catalog",
	[CATALOG_EPOCH] = "epoch_catalog",
	[CATALOG_CAPACITY] = "capacity_catalog",
	[CATALOG_PIN] = "pin_catalog",
	[CATALOG_STALE] = "stale_catalog",
	[CATALOG_SUMMARY] = "summary_catalog",
	[CATALOG_CHANGE] = "change_catalog",
	[CATALOG_FEED] = "feed_catalog",
	[CATALOG_INTAKE] = "intake_catalog",
	[CATALOG_HALF] = "half_catalog",
	[CATALOG_VERSION] = "version_catalog",
	[CATALOG_CONFLICT] = "conflict_catalog",
	[CATALOG_POLICY] = "policy_catalog",
	[CATALOG_REFRESH] = "refresh_catalog",
	[CATALOG_PARITY] = "parity_catalog",
	[CATALOG_BALLOT] = "ballot_catalog",
};

static uint64 located_generation = 0;
static bool is_installed = false;
static Oid	schema_oid;
static Oid	table_oids[CATALOG_COUNT];

static MemoryContext retired_contexts = NULL;

Snapshot	catalog_snapshot = NULL;

/* An invalidation of the layout table stands for a change to any of them. */
static void
on_relation_change(Datum arg, Oid relid)
{
	if (!OidIsValid(relid) || relid == table_oids[CATALOG_LAYOUT])
		catalog_generation++;
}

/* Creating the extension creates its schema. */
static void
on_schema_change(Datum arg, int cacheid, uint32 hash)
{
	if (!is_installed)
		catalog_generation++;
}

static void
free_retired_contexts(XactEvent event, void *arg)
{
	if (retired_contexts != NULL &&
		(event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT))
	{
		/* They outlast the other end-of-transaction callbacks. */
		MemoryContextSetParent(retired_contexts, TopTransactionContext);
		retired_contexts = NULL;
	}
}

void
catalog_init(void)
{
	CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	CacheRegisterSyscacheCallback(NAMESPACEOID, on_schema_change, (Datum) 0);
	RegisterXactCallback(free_retired_contexts, NULL);
}

void
catalog_retire(MemoryContext context)
{
	if (context == NULL)
		return;
	if (retired_contexts == NULL)
		retired_contexts = AllocSetContextCreate(TopMemoryContext, "ddb retired",
												 ALLOCSET_SMALL_SIZES);
	MemoryContextSetParent(context, retired_contexts);
}

static bool
locate_tables(void)
{
	/* pg_upgrade makes the tables first, and brings their files later. */
	if (IsBinaryUpgrade)
		return false;

	/* Anyone can have a schema of this name where the extension is absent. */
	schema_oid = get_namespace_oid("ddb", true);
	if (!OidIsValid(schema_oid) || !OidIsValid(get_extension_oid("ddb", true)))
		return false;

	for (int i = 0; i < CATALOG_COUNT; i++)
	{
		table_oids[i] = get_relname_relid(table_names[i], schema_oid);
		if (!OidIsValid(table_oids[i]))
			return false;
	}
	return true;
}

bool
catalog_is_installed(void)
{
	if (located_generation != catalog_generation)
	{
		uint64		generation = catalog_generation;

		is_installed = false;
		is_installed = locate_tables();

		/* Creating the tables one by one changes no generation. */
		if (is_installed || !creating_extension)
			located_generation = generation;
		else
			catalog_generation++;
	}
	return is_installed;
}

Oid
catalog_relid(CatalogTable table)
{
	if (!catalog_is_installed())
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"ddb\" is not installed in this database"));
	return table_oids[table];
}

Oid
catalog_function(const char *name, int nargs, const Oid *types)
{
	Oid			function;

	(void) catalog_relid(CATALOG_LAYOUT);
	function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
							   CStringGetDatum(name),
							   PointerGetDatum(buildoidvector(types, nargs)),
							   ObjectIdGetDatum(schema_oid));
	if (!OidIsValid(function))
		elog(ERROR, "function ddb.%s is missing", name);
	return function;
}

static void
begin_scan(CatalogScan *scan, CatalogTable table, Snapshot snapshot, StrategyNumber strategy,
		   Datum key, bool is_in_order)
{
	Relation	rel = table_open(catalog_relid(table), AccessShareLock);
	List	   *indexes = is_in_order ? RelationGetIndexList(rel) : NIL;
	ScanKeyData scan_key;

	if (strategy != InvalidStrategy)
	{
		TypeCacheEntry *type = lookup_type_cache(TupleDescAttr(RelationGetDescr(rel), 0)->atttypid,
												 TYPECACHE_BTREE_OPFAMILY);

		ScanKeyInit(&scan_key, 1, strategy,
					get_opcode(get_opfamily_member(type->btree_opf, type->btree_opintype,
												   type->btree_opintype, (int16) strategy)),
					key);
	}
	scan->rel = rel;
	scan->scan = systable_beginscan(rel, indexes ? linitial_oid(indexes) : InvalidOid, indexes != NIL,
									snapshot, strategy != InvalidStrategy, &scan_key);
}

void
catalog_scan_begin(CatalogScan *scan, CatalogTable table, Snapshot snapshot, StrategyNumber strategy,
				   Datum key)
{
	begin_scan(scan, table, snapshot, strategy, key, strategy != InvalidStrategy);
}

bool
catalog_scan_next(CatalogScan *scan)
{
	HeapTuple	tuple = systable_getnext(scan->scan);

	if (!HeapTupleIsValid(tuple))
		return false;
	scan->row.tid = tuple->t_self;
	scan->row.xmin = HeapTupleHeaderGetXmin(tuple->t_data);
	heap_deform_tuple(tuple, RelationGetDescr(scan->rel), scan->row.values, scan->row.isnull);
	return true;
}

void
catalog_scan_delete(CatalogScan *scan)
{
	TM_FailureData failure;

	LockRelationOid(RelationGetRelid(scan->rel), RowExclusiveLock);
	(void) table_tuple_delete(scan->rel, &scan->row.tid, GetCurrentCommandId(true), SnapshotSelf,
							  InvalidSnapshot, true, &failure, false);
}

void
catalog_scan_end(CatalogScan *scan)
{
	systable_endscan(scan->scan);
	table_close(scan->rel, AccessShareLock);
}

static CatalogRow *
copy_row(const CatalogScan *scan)
{
	TupleDesc	desc = RelationGetDescr(scan->rel);
	CatalogRow *row = memcpy(palloc(sizeof(CatalogRow)), &scan->row, sizeof(CatalogRow));

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (!row->isnull[i])
			row->values[i] = column->attlen == -1 ?
				PointerGetDatum(PG_DETOAST_DATUM_COPY(row->values[i])) :
				datumCopy(row->values[i], column->attbyval, column->attlen);
	}
	return row;
}

static List *
read_rows(CatalogTable table, const Datum *key)
{
	List	   *rows = NIL;
	CatalogScan scan;

	begin_scan(&scan, table, catalog_snapshot, key ? BTEqualStrategyNumber : InvalidStrategy,
			   key ? *key : (Datum) 0, true);
	while (catalog_scan_next(&scan))
		rows = lappend(rows, copy_row(&scan));
	catalog_scan_end(&scan);
	return rows;
}

void
catalog_show_uncommitted(void)
{
	static SnapshotData dirty;

	InitDirtySnapshot(dirty);
	catalog_snapshot = &dirty;
	catalog_generation++;
}

List *
catalog_read_all(CatalogTable table)
{
	return read_rows(table, NULL);
}

List *
catalog_read(CatalogTable table, Datum key)
{
	return read_rows(table, &key);
}

CatalogRow *
catalog_read_one(CatalogTable table, Datum key)
{
	List	   *rows = read_rows(table, &key);

	return rows ? linitial(rows) : NULL;
}

void
catalog_store(CatalogTable table, const CatalogRow *old, Datum *values, bool *isnull)
{
	Relation	rel = table_open(catalog_relid(table), RowExclusiveLock);
	bool		no_nulls[CATALOG_MAX_COLUMNS] = {0};
	HeapTuple	tuple = heap_form_tuple(RelationGetDescr(rel), values, isnull ? isnull : no_nulls);

	if (old != NULL)
		CatalogTupleUpdate(rel, unconstify(ItemPointerData *, &old->tid), tuple);
	else
		CatalogTupleInsert(rel, tuple);
	heap_freetuple(tuple);
	table_close(rel, NoLock);
}

void
catalog_insert(CatalogTable table, Datum *values, bool *isnull)
{
	catalog_store(table, NULL, values, isnull);
}

void
catalog_delete_of_relation(CatalogTable table, Oid relid)
{
	int			column = get_attnum(catalog_relid(table), "relation") - 1;
	CatalogScan scan;

	catalog_scan_begin(&scan, table, SnapshotSelf, InvalidStrategy, (Datum) 0);
	CommandCounterIncrement();
	while (catalog_scan_next(&scan))
	{
		if (DatumGetObjectId(scan.row.values[column]) == relid)
			catalog_scan_delete(&scan);
	}
	catalog_scan_end(&scan);
}

void
catalog_delete(CatalogTable table, List *rows)
{
	Relation	rel = table_open(catalog_relid(table), RowExclusiveLock);
	ListCell   *cell;

	foreach(cell, rows)
		CatalogTupleDelete(rel, &((CatalogRow *) lfirst(cell))->tid);
	table_close(rel, NoLock);
}

void
catalog_changed(void)
{
	CacheInvalidateRelcacheByRelid(catalog_relid(CATALOG_LAYOUT));
	(void) GetCurrentCommandId(true);
	CommandCounterIncrement();
}

void
require_preloaded(void)
{
	if (!ddb_preloaded)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this server was started without ddb"),
				errhint("Add ddb to shared_preload_libraries, and restart the server."));
}

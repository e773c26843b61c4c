/*
 * store.c
 *		Access to the tables in schema ddb, and the lifetime of what is cached
 *		from them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/store.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/builtins.h"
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

static List *
read_rows(CatalogTable table, const Datum *key)
{
	Relation	rel = table_open(catalog_relid(table), AccessShareLock);
	TupleDesc	desc = RelationGetDescr(rel);
	List	   *indexes = RelationGetIndexList(rel);
	List	   *rows = NIL;
	ScanKeyData scan_key;
	SysScanDesc scan;
	HeapTuple	tuple;

	if (key != NULL)
	{
		Oid			type = TupleDescAttr(desc, 0)->atttypid;

		ScanKeyInit(&scan_key, 1, BTEqualStrategyNumber,
					get_opcode(lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr),
					*key);
	}
	scan = systable_beginscan(rel, indexes ? linitial_oid(indexes) : InvalidOid,
							  indexes != NIL, catalog_snapshot, key ? 1 : 0, &scan_key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		CatalogRow *row = palloc(sizeof(CatalogRow));

		row->tid = tuple->t_self;
		row->xmin = HeapTupleHeaderGetXmin(tuple->t_data);
		heap_deform_tuple(heap_copytuple(tuple), desc, row->values, row->isnull);
		for (int i = 0; i < desc->natts; i++)
		{
			if (!row->isnull[i] && TupleDescAttr(desc, i)->attlen == -1)
				row->values[i] = PointerGetDatum(PG_DETOAST_DATUM(row->values[i]));
		}
		rows = lappend(rows, row);
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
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

void
catalog_insert(CatalogTable table, Datum *values, bool *isnull)
{
	Relation	rel = table_open(catalog_relid(table), RowExclusiveLock);
	bool		no_nulls[CATALOG_MAX_COLUMNS] = {0};

	CatalogTupleInsert(rel, heap_form_tuple(RelationGetDescr(rel), values,
											isnull ? isnull : no_nulls));
	table_close(rel, NoLock);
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

/*
 * stale.c
 *		Remembering that far CHECK constraints are not as they were read.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xlog.h"
#include "catalog/link.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "catalog/store.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

bool
relation_is_stale(Oid relid)
{
	return catalog_read(CATALOG_STALE, ObjectIdGetDatum(relid)) != NIL;
}

void
stale_store(Oid relid)
{
	Datum		value = ObjectIdGetDatum(relid);

	catalog_insert(CATALOG_STALE, &value, NULL);
	CacheInvalidateRelcacheByRelid(relid);
	CommandCounterIncrement();
}

void
stale_erase(Oid relid)
{
	List	   *rows = catalog_read_all(CATALOG_STALE);
	ListCell   *cell;

	foreach(cell, rows)
	{
		Oid			marked = DatumGetObjectId(((CatalogRow *) lfirst(cell))->values[0]);

		if (marked != relid && get_rel_name(marked) != NULL)
			rows = foreach_delete_current(rows, cell);
	}
	if (rows == NIL)
		return;
	catalog_delete(CATALOG_STALE, rows);
	if (get_rel_name(relid) != NULL)
		CacheInvalidateRelcacheByRelid(relid);
	CommandCounterIncrement();
}

/*
 * The transaction that notices is about to fail.  A frozen row is visible all the
 * same, and the invalidation goes out without waiting for a commit.
 */
void
stale_store_at_once(Oid relid)
{
	SharedInvalidationMessage message = {.rc = {SHAREDINVALRELCACHE_ID, MyDatabaseId, relid}};
	Datum		value = ObjectIdGetDatum(relid);
	bool		isnull = false;
	Relation	rel;

	if (RecoveryInProgress() || IsInParallelMode() || relation_is_stale(relid))
		return;
	rel = table_open(catalog_relid(CATALOG_STALE), RowExclusiveLock);
	heap_insert(rel, heap_form_tuple(RelationGetDescr(rel), &value, &isnull), GetCurrentCommandId(true),
				HEAP_INSERT_FROZEN, NULL);
	table_close(rel, RowExclusiveLock);
	XLogFlush(XactLastRecEnd);
	SendSharedInvalidMessages(&message, 1);
	AcceptInvalidationMessages();
}

char *
describe_member(Oid relid)
{
	char	   *name = psprintf("table %s", qualified_relation_name(relid));

	if (get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE)
		return name;
	return psprintf("%s of %s \"%s\"", name, table_is_linked(relid) ? "link" : "server",
					GetForeignServer(GetForeignServerIdByRelId(relid))->servername);
}

void
raise_stale(Oid relid)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("CHECK constraints of %s have changed since they were read", describe_member(relid)),
			errhint("Call ddb.create_partitioned_view() again, or ddb.link() for a view of your own."));
	pg_unreachable();
}

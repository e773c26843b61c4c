/*
 * sizes.c
 *		The rows and bytes in each copy of each fragment.
 *
 * A site's copies share one heap, so it has to read them to tell them apart.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "commands/arguments.h"
#include "compat.h"
#include "miscadmin.h"
#include "monitor/rows.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

/* A row of a split table has a part in each group, and is counted once. */
#define SIZES_SQL \
	"SELECT %u::oid, fragment, sum(row_count), sum(bytes) FROM (" \
	" SELECT fragment, leaf, max(row_count) AS row_count, sum(bytes) AS bytes" \
	" FROM ddb.measure_copies(%s) GROUP BY fragment, leaf) leaves GROUP BY fragment ORDER BY fragment"

typedef struct CopySize
{
	int64		rows;
	int64		bytes;
} CopySize;

static int64
stored_size(TupleTableSlot *row)
{
	HeapTuple	tuple = ExecFetchSlotHeapTuple(row, false, NULL);
	int64		size = tuple->t_len;

	if (!HeapTupleHasExternal(tuple))
		return size;
	slot_getallattrs(row);
	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
	{
		if (!row->tts_isnull[i] && TupleDescAttr(row->tts_tupleDescriptor, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(row->tts_values[i])))
			size += (int64) toast_datum_size(row->tts_values[i]);
	}
	return size;
}

static CopySize *
measure_heap(Relation rel, GlobalTable *table)
{
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row",
													  ALLOCSET_DEFAULT_SIZES);
	CopySize   *sizes = palloc0(list_length(table->fragments) * sizeof(CopySize));
	TableScanDesc scan = table_beginscan(rel, GetActiveSnapshot(), 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	HomeFinder	finder;

	home_finder_init(&finder, table, GetActiveSnapshot());
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		CopySize   *size = &sizes[fragment_of_stored_row(&finder, row)];

		CHECK_FOR_INTERRUPTS();
		size->rows++;
		size->bytes += stored_size(row);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	home_finder_end(&finder);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	return sizes;
}

/* "relid" is the leaf itself, or one of its groups.  Predicates run as the owner. */
static List *
measure_table(Oid leaf, Oid relid)
{
	Relation	rel = table_open(relid, AccessShareLock);
	GlobalTable *table = table_require(relid);
	SavedRole	saved = role_assume_owner(relid);
	CopySize   *sizes = measure_heap(rel, table);
	List	   *rows = NIL;
	ListCell   *cell;

	role_restore(saved);
	foreach(cell, table->fragments)
	{
		Fragment   *fragment = lfirst(cell);
		CopySize   *size = &sizes[foreach_current_index(cell)];

		if (list_member_int(fragment->sites, local_site()))
			rows = lappend(rows, list_make4(psprintf("%u", leaf), fragment->name,
											psprintf(INT64_FORMAT, size->rows),
											psprintf(INT64_FORMAT, size->bytes)));
	}
	table_close(rel, NoLock);
	return rows;
}

static GlobalTable *
locked_table(Oid relid)
{
	LockRelationOid(relid, AccessShareLock);
	return table_require(relid);
}

static List *
storage_of(Oid leaf)
{
	GlobalTable *table = locked_table(leaf);

	return table_is_split(table) ? table->layout.groups : list_make1_oid(leaf);
}

PG_FUNCTION_INFO_V1(ddb_measure_copies);

Datum
ddb_measure_copies(PG_FUNCTION_ARGS)
{
	List	   *rows = NIL;
	ListCell   *leaf;
	ListCell   *cell;

	foreach(leaf, locked_table(PG_GETARG_OID(0))->leaves)
	{
		foreach(cell, storage_of(lfirst_oid(leaf)))
			rows = list_concat(rows, measure_table(lfirst_oid(leaf), lfirst_oid(cell)));
	}
	return return_rows(fcinfo, rows);
}

static List *
sizes_of_table(Oid relid)
{
	SiteSet		sites = 0;
	ListCell   *stored;
	ListCell   *fragment;
	ListCell   *site;

	foreach(stored, storage_of(relid))
	{
		foreach(fragment, locked_table(lfirst_oid(stored))->fragments)
		{
			foreach(site, ((Fragment *) lfirst(fragment))->sites)
				sites |= SITE_BIT(lfirst_int(site));
		}
	}
	return rows_of_sites(sites, AS_SUPERUSER,
						 psprintf(SIZES_SQL, relid, quote_literal_cstr(qualified_relation_name(relid))));
}

static bool
is_listed_by_default(Oid relid)
{
	return owns_relation(relid, GetUserId()) && !get_rel_relispartition(relid) &&
		locked_table(relid)->layout.method != LAYOUT_GROUP;
}

PG_FUNCTION_INFO_V1(ddb_fragment_sizes);

Datum
ddb_fragment_sizes(PG_FUNCTION_ARGS)
{
	List	   *rows = NIL;
	ListCell   *cell;

	if (!PG_ARGISNULL(0))
	{
		require_ownership(relation_argument(fcinfo, 0, "relation"));
		return return_rows(fcinfo, sizes_of_table(PG_GETARG_OID(0)));
	}
	foreach(cell, global_table_oids())
	{
		if (is_listed_by_default(lfirst_oid(cell)))
			rows = list_concat(rows, sizes_of_table(lfirst_oid(cell)));
	}
	return return_rows(fcinfo, rows);
}

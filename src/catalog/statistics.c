/*
 * statistics.c
 *		The stored summaries of global tables, and the cache of their merger.
 *
 * Storing a summary never waits for another transaction.  The new row is simply
 * added, the newest counts, and older ones go when nobody else is removing any.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/keys.h"
#include "catalog/placement.h"
#include "catalog/statistics.h"
#include "catalog/store.h"
#include "commands/defrem.h"
#include "compat.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/inval.h"
#include "utils/timestamp.h"

enum
{
	SUMMARY_RELATION, SUMMARY_SITE, SUMMARY_STORED, SUMMARY_BYTES, SUMMARY_MARK, SUMMARY_COLUMNS
};

static List *
rows_of_site(List *rows, int site)
{
	List	   *found = NIL;
	ListCell   *cell;

	foreach(cell, rows)
	{
		if (DatumGetInt32(((CatalogRow *) lfirst(cell))->values[SUMMARY_SITE]) == site)
			found = lappend(found, lfirst(cell));
	}
	return found;
}

static CatalogRow *
newest_row(List *rows, int site)
{
	CatalogRow *newest = NULL;
	ListCell   *cell;

	foreach(cell, rows_of_site(rows, site))
	{
		CatalogRow *row = lfirst(cell);

		if (newest == NULL ||
			DatumGetTimestampTz(row->values[SUMMARY_STORED]) >
			DatumGetTimestampTz(newest->values[SUMMARY_STORED]))
			newest = row;
	}
	return newest;
}

static List *
read_summaries(Oid relid)
{
	return catalog_read(CATALOG_SUMMARY, ObjectIdGetDatum(relid));
}

bytea *
summary_read(Oid relid, int site, SummaryMark *mark)
{
	CatalogRow *row = newest_row(read_summaries(relid), site);

	if (row == NULL || (mark != NULL && row->isnull[SUMMARY_MARK]))
		return NULL;
	if (mark != NULL)
		memcpy(mark, VARDATA(DatumGetPointer(row->values[SUMMARY_MARK])), sizeof(SummaryMark));
	return DatumGetByteaP(row->values[SUMMARY_BYTES]);
}

static bool
may_remove_rows(void)
{
	return ConditionalLockRelationOid(catalog_relid(CATALOG_SUMMARY), ShareUpdateExclusiveLock);
}

static Datum
pack_mark(const SummaryMark *mark)
{
	bytea	   *packed = palloc(VARHDRSZ + sizeof(SummaryMark));

	SET_VARSIZE(packed, VARHDRSZ + sizeof(SummaryMark));
	memcpy(VARDATA(packed), mark, sizeof(SummaryMark));
	return PointerGetDatum(packed);
}

void
summary_store(Oid relid, int site, const bytea *summary, const SummaryMark *mark)
{
	Datum		values[] = {ObjectIdGetDatum(relid), Int32GetDatum(site),
		TimestampTzGetDatum(GetCurrentTimestamp()), PointerGetDatum(summary),
	mark ? pack_mark(mark) : (Datum) 0};
	bool		isnull[SUMMARY_COLUMNS] = {[SUMMARY_MARK] = mark == NULL};
	bool		removes = may_remove_rows();
	List	   *rows = read_summaries(relid);
	CatalogRow *last = newest_row(rows, site);

	if (last == NULL || !datumIsEqual(last->values[SUMMARY_BYTES], values[SUMMARY_BYTES], false, -1))
		CacheInvalidateRelcacheByRelid(relid);
	if (removes)
		catalog_delete(CATALOG_SUMMARY, rows_of_site(rows, site));
	catalog_insert(CATALOG_SUMMARY, values, isnull);
	CommandCounterIncrement();
}

/* The table is locked against all others, so nobody else is removing its rows. */
void
summaries_erase(Oid relid)
{
	catalog_delete(CATALOG_SUMMARY, read_summaries(relid));
}

void
statistics_erase(Oid relid)
{
	Relation	rel = table_open(relid, NoLock);
	ListCell   *cell;

	RemoveStatistics(relid, 0);
	foreach(cell, RelationGetIndexList(rel))
		RemoveStatistics(lfirst_oid(cell), 0);
	foreach(cell, RelationGetStatExtList(rel))
	{
		RemoveStatisticsDataById(lfirst_oid(cell), false);
		RemoveStatisticsDataById(lfirst_oid(cell), true);
	}
	summaries_erase(relid);
	table_close(rel, NoLock);
	CommandCounterIncrement();
}

static TableStatistics *
load_statistics(const GlobalTable *table)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb statistics",
												  ALLOCSET_SMALL_SIZES);
	MemoryContext scratch = AllocSetContextCreate(context, "ddb summaries", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	List	   *rows = read_summaries(table->relid);
	uint32		layout = layout_label(table);
	Summary    *summaries[MAX_SITES] = {0};
	TableStatistics *statistics;

	foreach_site(site, primaries_of(table, table->all_homes))
	{
		CatalogRow *row = newest_row(rows, site);
		Summary    *summary = row ? summary_unpack(DatumGetByteaP(row->values[SUMMARY_BYTES])) : NULL;

		if (summary != NULL && summary->layout == layout && summary->nhomes == table->nhomes)
			summaries[site] = summary;
	}
	statistics = merge_summaries(table, summaries, context);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	MemoryContextSetParent(context, table->context);
	return statistics;
}

const TableStatistics *
table_statistics(GlobalTable *table)
{
	uint64		generation = keys_generation;

	/* It advances with any invalidation of a global table. */
	if (table->statistics == NULL || table->statistics->generation != generation)
	{
		TableStatistics *statistics = load_statistics(table);

		if (table->statistics != NULL)
			catalog_retire(GetMemoryChunkContext(table->statistics));
		statistics->generation = generation;
		table->statistics = statistics;
	}
	return table->statistics;
}

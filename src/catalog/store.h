/*
 * store.h
 *		Access to the tables in schema ddb, and the lifetime of what is cached
 *		from them.
 */
#ifndef DDB_STORE_H
#define DDB_STORE_H

#include "access/htup.h"
#include "access/stratnum.h"
#include "nodes/pg_list.h"
#include "storage/itemptr.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

/* The first column of each is its key, or the leading part of it. */
typedef enum CatalogTable
{
	CATALOG_FEDERATION,
	CATALOG_SITE,
	CATALOG_RESIDENCE,
	CATALOG_TENURE,
	CATALOG_FAREWELL,
	CATALOG_LAYOUT,
	CATALOG_FRAGMENT,
	CATALOG_SEQUENCE,
	CATALOG_VIEW,
	CATALOG_OBJECT,
	CATALOG_ROLE,
	CATALOG_INDEX,
	CATALOG_DECISION,
	CATALOG_WORKLOAD,
	CATALOG_EPOCH,
	CATALOG_CAPACITY,
	CATALOG_PIN,
	CATALOG_STALE,
	CATALOG_SUMMARY,
	CATALOG_CHANGE,
	CATALOG_FEED,
	CATALOG_INTAKE,
	CATALOG_HALF,
	CATALOG_VERSION,
	CATALOG_CONFLICT,
	CATALOG_POLICY,
	CATALOG_REFRESH,
	CATALOG_PARITY,
	CATALOG_BALLOT,
	CATALOG_COUNT
} CatalogTable;

#define CATALOG_MAX_COLUMNS 10

/* The column of a layout that has the MODE_BITs of its fragments. */
#define LAYOUT_MODES 4

typedef struct CatalogRow
{
	ItemPointerData tid;
	TransactionId xmin;
	Datum		values[CATALOG_MAX_COLUMNS];
	bool		isnull[CATALOG_MAX_COLUMNS];
} CatalogRow;

/* Was the library loaded by shared_preload_libraries? */
extern bool ddb_preloaded;

extern void require_preloaded(void);

extern void catalog_init(void);
extern bool catalog_is_installed(void);
extern Oid	catalog_relid(CatalogTable table);
extern Oid	catalog_function(const char *name, int nargs, const Oid *types);

/* Lists of CatalogRow, as last committed or as this transaction left them. */
extern List *catalog_read_all(CatalogTable table);
extern List *catalog_read(CatalogTable table, Datum key);

/* NULL if there is none. */
extern CatalogRow *catalog_read_one(CatalogTable table, Datum key);

/* A pass over rows that may be too many to hold. */
typedef struct CatalogScan
{
	Relation	rel;
	struct SysScanDescData *scan;
	CatalogRow	row;			/* its values may be toasted */
} CatalogScan;

/* Over those whose key compares so with "key", in order; with InvalidStrategy, over all. */
extern void catalog_scan_begin(CatalogScan *scan, CatalogTable table, Snapshot snapshot,
							   StrategyNumber strategy, Datum key);
extern bool catalog_scan_next(CatalogScan *scan);

/* Delete the current row, unless another transaction does. */
extern void catalog_scan_delete(CatalogScan *scan);
extern void catalog_scan_end(CatalogScan *scan);

/* From now on this process also sees rows that are not committed, through catalog_snapshot. */
extern void catalog_show_uncommitted(void);
extern Snapshot catalog_snapshot;

/* "isnull" may be NULL.  These check no privileges. */
extern void catalog_insert(CatalogTable table, Datum *values, bool *isnull);
extern void catalog_delete(CatalogTable table, List *rows);

/* In place of "old", which may be NULL. */
extern void catalog_store(CatalogTable table, const CatalogRow *old, Datum *values, bool *isnull);

/* The rows whose column "relation" names it. */
extern void catalog_delete_of_relation(CatalogTable table, Oid relid);

/* Make every backend drop its cache, and its plans for global tables. */
extern void catalog_changed(void);

/*
 * Cached data is current while the generation stays the same, and a context
 * that is retired lives on to the end of the transaction.
 */
extern uint64 catalog_generation;
extern void catalog_retire(MemoryContext context);

/* A number that depends only on the catalog, and is computed once in each generation. */
typedef struct CatalogMemo
{
	uint64		(*compute) (void);
	uint64		generation;
	uint64		value;
} CatalogMemo;

static inline uint64
catalog_recall(CatalogMemo *memo)
{
	uint64		generation = catalog_generation;

	if (memo->generation != generation)
	{
		memo->value = memo->compute();
		memo->generation = generation;
	}
	return memo->value;
}

#endif

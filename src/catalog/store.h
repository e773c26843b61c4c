/*
 * store.h
 *		Access to the tables in schema ddb, and the lifetime of what is cached
 *		from them.
 */
#ifndef DDB_STORE_H
#define DDB_STORE_H

#include "access/htup.h"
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
	CATALOG_COUNT
} CatalogTable;

#define CATALOG_MAX_COLUMNS 8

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

/* From now on this process also sees rows that are not committed, through catalog_snapshot. */
extern void catalog_show_uncommitted(void);
extern Snapshot catalog_snapshot;

/* "isnull" may be NULL.  These check no privileges. */
extern void catalog_insert(CatalogTable table, Datum *values, bool *isnull);
extern void catalog_delete(CatalogTable table, List *rows);

/* Make every backend drop its cache, and its plans for global tables. */
extern void catalog_changed(void);

/*
 * Cached data is current while the generation stays the same, and a context
 * that is retired lives on to the end of the transaction.
 */
extern uint64 catalog_generation;
extern void catalog_retire(MemoryContext context);

#endif

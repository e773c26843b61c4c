/*
 * versions.h
 *		Who last wrote each column of a row, under "merge".
 *
 * A row that has been written since its copies were last made equal has an entry in
 * ddb.version_catalog.  Whether it exists counts as one more column, which every
 * change writes.  A deleted row keeps its values there, as a later update elsewhere
 * brings it back.  For the parts of a split row, see part_stamps.h.
 */
#ifndef DDB_VERSIONS_H
#define DDB_VERSIONS_H

#include "catalog/search.h"
#include "catalog/store.h"
#include "remote/codec.h"
#include "storage/lock.h"
#include "transaction/clock.h"

/* One write of one column.  Of two, the later by stamp and then site stands. */
typedef struct Version
{
	Stamp		stamp;			/* 0 for a value that all copies started with */
	int			site;

	/*
	 * They differ from those if a site has rewritten the value to settle a
	 * conflict, or if it came with the insert or delete of a split row.
	 */
	Stamp		written_at;
	int			author;
	int			rewrites;
} Version;

#define EXISTENCE 0

typedef struct RowVersions
{
	bool		exists;
	SiteSet		writers;		/* the sites that "seen" has */
	Stamp		seen[MAX_SITES];	/* each site's last write to the row that
									 * is known here */
	Version		columns[FLEXIBLE_ARRAY_MEMBER]; /* EXISTENCE, then by attnum */
} RowVersions;

static inline void
versions_see(RowVersions *versions, int site, Stamp stamp)
{
	versions->writers |= SITE_BIT(site);
	versions->seen[site] = Max(versions->seen[site], stamp);
}

typedef enum VersionColumn
{
	VERSION_HASH,
	VERSION_RELATION,
	VERSION_KEY,
	VERSION_DATA				/* as put_versions writes them, then a deleted
								 * row */
} VersionColumn;

/* The entries of one table, and the one that was last looked for. */
typedef struct VersionStore
{
	GlobalTable *table;
	KeyReader	key;			/* has the values to look for */
	KeyComparator comparator;
	RowCodec   *key_codec;
	RowCodec   *row_codec;
	struct TypeCacheEntry *hashed_types[INDEX_MAX_KEYS];

	/* They stay open, as opening them takes longer than a search. */
	Relation	catalog;
	Relation	index;
	struct ResultRelInfo *indexes;	/* NULL until an entry is stored */
	struct IndexScanDescData *scan;
	ScanKeyData scan_key;
	TupleTableSlot *slot;
	SnapshotData dirty;

	uint64		hash;
	LOCKTAG		claim;
	bool		has_lock;		/* on that */
	bool		is_found;
	ItemPointerData entry;
	TransactionId entry_xmin;
	StringInfoData data;		/* its VERSION_DATA */
} VersionStore;

/* Only one with a NULL snapshot can claim entries. */
extern VersionStore *version_store_begin(GlobalTable *table, Snapshot snapshot);

/* The store may be NULL. */
extern void version_store_end(VersionStore *store);

/* These three allocate in CurrentMemoryContext. */
extern bool versions_find(VersionStore *store);

/*
 * Wait for other writers of the entry, and keep them out until it is saved or released.
 * A lock on a row that exists keeps them out already.
 */
extern void versions_claim(VersionStore *store, bool has_row_lock);
extern void versions_release(VersionStore *store);
extern void versions_save(VersionStore *store, const RowVersions *versions, TupleTableSlot *row);

/* Does the entry that was found say that its row exists? */
extern bool versions_show_row(const VersionStore *store);

/* With a NULL "in", those of a row that has no entry. */
extern RowVersions *get_versions(const VersionStore *store, StringInfo in);

/* A write here and now, after all that is known of the row. */
extern Version next_version(RowVersions *versions);

/* Note a transaction's own change; either row may be NULL. */
extern void versions_note_change(VersionStore *store, TupleTableSlot *old, TupleTableSlot *new);

/* Say when, and by whom, the entry's row was last inserted or deleted, in an earlier command. */
extern void versions_date_existence(VersionStore *store, Stamp written_at, int author);

extern bool column_differs(TupleTableSlot *a, TupleTableSlot *b, int attnum);

#endif

/*
 * compare.h
 *		Making one copy equal to another, by sending only the rows that differ.
 *
 * Rows are divided into buckets by their hashes.  Both sites sum the hashes in each
 * bucket, and then list the rows of the buckets whose sums differ.
 */
#ifndef DDB_COMPARE_H
#define DDB_COMPARE_H

#include "catalog/table.h"
#include "transaction/cut.h"

/* The copies of some homes of one table. */
typedef struct CopyPair
{
	Oid			relid;
	Bitmapset  *homes;
	int			source;
	int			target;
	uint64		blocks;			/* at the larger of the two */
} CopyPair;

/* Add a home to those that go the same way. */
extern List *compare_home(List *comparisons, Oid relid, int home, int source, int target);

/* Add each of "homes", from its primary to those of "targets" that hold it. */
extern List *compare_homes(List *comparisons, const GlobalTable *table, const Bitmapset *homes,
						   SiteSet targets);

/*
 * Carry them out in this transaction, parents first, and return how many rows were
 * removed or added.  With "is_one_snapshot", all sources show the same transactions.
 */
extern int64 make_copies_equal(List *comparisons, bool is_one_snapshot);

/* For replica_differs_hook.  It leaves out this transaction's own writes. */
extern bool replica_differs(Oid relid, int primary, Snapshot snapshot);

/* What compare.c asks of compare_site.c, in REQUEST_COMPARE. */
typedef enum CompareStep
{
	COMPARE_OPEN,				/* locks the copy if it is the target */
	COMPARE_PROGRESS,			/* does the log have keys that a replica
								 * lacks? */
	COMPARE_SUM,
	COMPARE_LIST,
	COMPARE_DELETE,
	COMPARE_FETCH,
	COMPARE_INSERT,
	COMPARE_STEPS
} CompareStep;

#define MAX_BUCKETS (1 << 20)

extern void compare_site_init(void);

/* Hashes rows alike at every site. */
typedef struct RowHasher
{
	RowCodec   *codec;
	StringInfoData image;
	uint64		seed;
} RowHasher;

extern void row_hasher_init(RowHasher *hasher, TupleDesc desc, uint64 seed);
extern uint64 hash_row(RowHasher *hasher, const Datum *values, const bool *isnull);

#endif

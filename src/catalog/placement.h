/*
 * placement.h
 *		Which homes rows and keys belong to.
 */
#ifndef DDB_PLACEMENT_H
#define DDB_PLACEMENT_H

#include "catalog/search.h"
#include "utils/typcache.h"

/* The homes of a set of fragments. */
extern Bitmapset *fragments_homes(const GlobalTable *table, const Bitmapset *fragments);

/* Do the child's rows go wherever this key's parent does? */
extern bool children_follow(const ForeignKey *key);

/* How many tables lie above it, in a chain of such keys. */
extern int	table_depth(const GlobalTable *table);

extern SiteSet primaries_of(const GlobalTable *table, const Bitmapset *homes);

/* Those in one of "modes" whose first copy is at one of "firsts", and that all "holders" hold. */
extern Bitmapset *homes_with_modes(const GlobalTable *table, int modes, SiteSet firsts,
								   SiteSet holders);

/*
 * The homes where a row could be whose "key" equals "values", which are of key
 * "source": the same one, or the opposite side of a foreign key.  For an exclusion
 * constraint, those where a row could conflict with them.
 */
extern Bitmapset *key_homes(GlobalTable *table, KeyColumns *key, const KeyColumns *source,
							const Datum *values, const bool *isnull);

/* Raises an error unless values of the type can be the key of a hash layout. */
extern TypeCacheEntry *hashable_type(Oid type);

/* The same, but NULL if they cannot. */
extern TypeCacheEntry *find_hashable_type(Oid type);
extern uint64 hash_everywhere(TypeCacheEntry *type, Oid collation, Datum value);

extern int	hash_bucket(TypeCacheEntry *type, Oid collation, Datum value, bool isnull, int buckets);

/* Do equal values of the two have equal hashes? */
extern bool types_hash_alike(Oid a, Oid b);

extern bool has_replicas(const GlobalTable *table);

/* For a table that does not follow its parent.  Indexed by attnum - 1. */
extern int	fragment_by_predicate(const GlobalTable *table, const Datum *values, const bool *isnull);
extern int	home_by_predicate(const GlobalTable *table, const Datum *values, const bool *isnull);

/* Answers for the rows of one parent table, which are not stored with their children yet. */
typedef struct FarParents
{
	Oid			relid;
	int			(*home_of) (struct FarParents *far, const KeyReader *reference);
} FarParents;

/* Tells the homes of rows, following derived ones up to their root. */
typedef struct HomeFinder
{
	GlobalTable *table;
	Snapshot	snapshot;
	struct HomeFinder *fallback;	/* asked if the parent is gone; may be
									 * NULL */
	FarParents *far;			/* may be NULL */
	MemoryContext context;
	KeyReader  *reference;		/* these three are made when first needed */
	KeySearch  *parents;
	struct HomeFinder *parent_finder;
} HomeFinder;

extern void home_finder_init(HomeFinder *finder, GlobalTable *table, Snapshot snapshot);
extern void home_finder_end(HomeFinder *finder);

/* NO_HOME if the row fits no fragment, or its parent is not at this site. */
extern int	home_of_row(HomeFinder *finder, TupleTableSlot *row);

/* For a row that is stored here; one without a parent is in home 0. */
extern int	home_of_stored_row(HomeFinder *finder, TupleTableSlot *row);
extern int	fragment_of_stored_row(HomeFinder *finder, TupleTableSlot *row);

/* To these two, it is in none. */
extern int	known_home_of_row(HomeFinder *finder, TupleTableSlot *row);
extern bool row_is_in(HomeFinder *finder, TupleTableSlot *row, const Bitmapset *homes);

extern void raise_no_fragment(Relation rel, TupleTableSlot *row);

/* May an error show the current role values from this table? */
extern bool may_see_values(Oid relid);

/* Some columns of a row as "(a)=(1)"; NULL if it may not. */
extern char *describe_values(Oid relid, TupleDesc desc, const Bitmapset *columns, const Datum *datums,
							 const bool *isnull);

/* A value as error messages show it. */
extern char *value_text(Datum value, bool isnull, Oid type);

#endif

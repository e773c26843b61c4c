/*
 * table.h
 *		Global tables: which rows are stored where.
 */
#ifndef DDB_TABLE_H
#define DDB_TABLE_H

#include "catalog/replication.h"
#include "nodes/primnodes.h"
#include "predicate/predicate.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

#define MAX_FRAGMENTS 10000
#define MAX_PREDICATE_BYTES 262144
#define NO_HOME (-1)

typedef enum LayoutMethod
{
	LAYOUT_PREDICATE = 'p',
	LAYOUT_HASH = 'h',
	LAYOUT_DERIVED = 'd',		/* has the fragments of its parent */
	LAYOUT_EVERYWHERE = 'e',	/* later sites get a copy too */
	LAYOUT_SPLIT = 's',			/* see column_group.h */
	LAYOUT_GROUP = 'g',			/* stores a column group, by predicate */
	LAYOUT_TIED = 't'			/* global only because of a foreign key */
} LayoutMethod;

typedef struct Fragment
{
	char	   *name;
	char	   *predicate;		/* as predicate_deparse gives it, or NULL */
	List	   *sites;			/* site numbers, the primary first */
	Replication replication;
} Fragment;

extern SiteSet holders_of(const Fragment *fragment);

/* A layout as the catalog stores it. */
typedef struct Layout
{
	LayoutMethod method;
	char	   *parent_key;		/* the foreign key of a derived layout */
	List	   *fragments;		/* NIL for a derived layout */
	List	   *groups;			/* the tables that store a split one */
} Layout;

/*
 * Fragments whose copies are at the same sites, in the same roles, share a home.  Past
 * pruning, ddb deals only in homes.  Home 0 is that of the first fragment.
 */
typedef struct Home
{
	/* The copies that this session locks, and that its transactions write. */
	int			primary;
	SiteSet		sites;

	/* As the layout has them. */
	int			first;
	SiteSet		holders;
	Replication replication;
} Home;

/* The sites whose copies may be behind.  Only a read that asks for them sees those rows. */
static inline SiteSet
laggards_of(const Home *home)
{
	return home->replication == REPLICATE_MERGE ? 0 : home->holders & ~home->sites;
}

/* The sites whose queries see its rows, by default or if they "may_lag". */
static inline SiteSet
sites_showing(const Home *home, bool may_lag)
{
	return may_lag && (MODE_BIT(home->replication) & MODES_THAT_LAG) ? home->holders :
		home->holders & ~laggards_of(home);
}

typedef struct GlobalTable
{
	MemoryContext context;
	TupleDesc	desc;
	Layout		layout;
	TransactionId layout_xmin;	/* the transaction that stored it */
	Oid			relid;

	/*
	 * For a derived table, these are the same as its parent's.  For a split
	 * one they are its first group's, but none counts as local.
	 */
	List	   *fragments;
	int		   *fragment_homes;
	Home	   *homes;
	SiteSet		sites;			/* those of all homes */
	SiteSet		holders;		/* likewise */
	int			nhomes;
	int			modes;			/* the MODE_BITs of all homes, and of all
								 * groups */
	Bitmapset  *all_homes;
	Bitmapset  *stored_homes;	/* with a copy here */
	Bitmapset  *local_homes;	/* those where it is current */
	Bitmapset  *lagging_homes;	/* and the others */
	Bitmapset  *readable_homes; /* those that a read that may lag can use */
	bool		is_logged;		/* changes here are to follow to other copies */

	Bitmapset  *placement_columns;	/* attnums that decide a row's home */
	List	   *predicate_exprs;	/* one for each of all fragments, or NIL */
	PredicateSet *predicates;	/* NULL if no predicate decides the home */

	struct TypeCacheEntry *hashed_type; /* of the key of a hash layout, once
										 * needed */

	struct GlobalTable *parent; /* of a derived table */
	bool		follows_parent; /* only the parent row tells a row's home */

	List	   *groups;			/* ColumnGroups, if it is split */
	Oid			split_relid;	/* see group_of_table */

	bool		is_partitioned;
	List	   *leaves;			/* OIDs of the tables that store its rows */
	Bitmapset  *partition_columns;	/* attnums that decide a row's leaf */

	struct TableKeys *keys;		/* see table_keys */
	struct TableStatistics *statistics; /* see table_statistics */
} GlobalTable;

static inline Bitmapset *
homes_shown_here(const GlobalTable *table, bool may_lag)
{
	return may_lag ? table->readable_homes : table->local_homes;
}

extern void table_cache_init(void);

/* Cheap, and takes no lock on the table. */
extern bool table_is_global(Oid relid);
extern List *global_table_oids(void);

/* Those that store rows, and have a fragment in one of "modes".  It takes no locks either. */
extern List *tables_with_modes(int modes);

/* The Fragments of those that are in one of "modes", and have a copy here. */
extern List *fragments_held_here(int modes);

/*
 * NULL for an ordinary table.  The caller holds a lock on the table; the result
 * is valid until the transaction ends.
 */
extern GlobalTable *table_get(Oid relid);
extern GlobalTable *table_require(Oid relid);

/* Would it see the rows where an older layout had them?  The table may be an ordinary one by now. */
extern bool snapshot_predates_layout(Snapshot snapshot, Oid relid);

/* Raise 40001 if so. */
extern void table_check_snapshot(Oid relid, Snapshot snapshot);

extern bool layout_read(Oid relid, Layout *layout, TransactionId *xmin);
extern Layout layout_require(Oid relid);

/* Changes to this site's copy of the catalog. */
extern void layout_store(Oid relid, const Layout *layout);
extern void layout_erase(Oid relid);

/* The raw tree of text that is one expression and nothing more; else 42601. */
extern Node *parse_expression(const char *source);

/* Check a user's predicate, and write it so that every site reads it alike. */
extern Node *predicate_parse(Relation rel, const char *source);
extern char *predicate_deparse(Relation rel, Node *predicate);

/* Those of stored fragments, which were checked then; NULL for one with none. */
extern List *predicates_read(Relation rel, List *fragments);
extern PredicateSet *predicates_analyze(TupleDesc desc, List *predicates);

/* A column as predicates and keys refer to it. */
extern Var *column_var(TupleDesc desc, AttrNumber attnum);
extern Expr *column_is_not_null(TupleDesc desc, AttrNumber attnum);

#endif

/*
 * keys.h
 *		Unique keys, exclusion constraints and foreign keys of global tables, and
 *		what the layout implies about them.
 */
#ifndef DDB_KEYS_H
#define DDB_KEYS_H

#include "catalog/table.h"

/* Values computed from the rows of one table, and how they compare. */
typedef struct KeyColumns
{
	Oid			relid;
	int			ncolumns;
	List	   *exprs;
	TupleDesc	desc;			/* of the values */
	Bitmapset  *columns;		/* every attnum that they use */
	AttrNumber	attnums[INDEX_MAX_KEYS];	/* 0 for an expression */
	bool		has_expressions;

	Oid			families[INDEX_MAX_KEYS];	/* btree operator families */
	Oid			operand_types[INDEX_MAX_KEYS];
	Oid			collations[INDEX_MAX_KEYS];

	/*
	 * How the values of an exclusion constraint conflict; otherwise NULL. Its
	 * columns have a family only if they do so by their type's equality.
	 */
	Oid		   *conflict_functions;
	uint16	   *conflict_strategies;

	/* The best index to search by, if any, and the value for each column. */
	Oid			index;
	int			nindexed;
	int			indexed_values[INDEX_MAX_KEYS];

	/* See key_homes; for values of this key, and of the one opposite. */
	PredicateQuery *home_queries[2];

	struct KeyColumns *stored;	/* see stored_key */
} KeyColumns;

typedef struct Deferral
{
	Oid			constraint;
	bool		is_deferrable;
	bool		initially_deferred;
} Deferral;

/* Also stands for an exclusion constraint, under which keys "conflict" and need not be equal. */
typedef struct UniqueKey
{
	KeyColumns	key;
	List	   *predicate;		/* of a partial index */
	Bitmapset  *columns;		/* of the key and the predicate */
	Oid			sequences[INDEX_MAX_KEYS];	/* that its columns draw from */
	bool		nulls_are_equal;
	Oid			declared_on;	/* its table, or one that this is a partition
								 * of */
	Deferral	deferral;

	/* Rivals share a home, so each site's own index suffices. */
	bool		is_implied;
	char	   *digest_column;	/* see group_keys.h; may be NULL */
} UniqueKey;

typedef struct ForeignKey
{
	char	   *name;
	KeyColumns	child;
	KeyColumns	parent;
	KeyColumns *referenced;		/* "parent", as the table that lists the key
								 * has it */
	Oid			declared;		/* its constraint, or the one that this is
								 * inherited from */
	Oid			declared_on;	/* the table of that */
	AttrNumber	child_attnums[INDEX_MAX_KEYS];	/* also of those that are cast */
	Bitmapset  *delete_set_columns; /* what ON DELETE SET changes */
	bool		is_validated;
	char		on_update;
	char		on_delete;
	char		match;
	Deferral	deferral;

	/* Every copy of a child row is stored with a copy of its parent. */
	bool		is_colocated;
	bool		places_child;	/* it is the key of a derived layout */
} ForeignKey;

typedef struct TableKeys
{
	uint64		generation;
	List	   *unique;
	List	   *exclusive;		/* those, exclusion constraints, and new keys */
	List	   *indexed;		/* also any that another site may still
								 * enforce */
	List	   *references;		/* ForeignKeys of which it is the child */
	List	   *referenced_by;
	UniqueKey  *identity;		/* finds a row at a replica; may be NULL */
	bool		knows_distinctive_leaves;
	List	   *distinctive_leaves;
} TableKeys;

extern uint64 keys_generation;

static inline bool
is_exclusion_key(const KeyColumns *key)
{
	return key->conflict_functions != NULL;
}

/* Valid until the transaction ends. */
extern TableKeys *table_keys(GlobalTable *table);
extern ForeignKey *table_parent_key(GlobalTable *table);
extern ForeignKey *table_foreign_key(GlobalTable *table, const char *name);
extern UniqueKey *table_unique_key(GlobalTable *table, Oid index);

/* One foreign key for each key that is referenced, in the table or in one of its leaves. */
extern List *referenced_keys(GlobalTable *table);

/* NULL if there is none, or it is deferrable. */
extern UniqueKey *table_primary_key(GlobalTable *table);

/* These read the constraint alone, and know nothing of layouts. */
extern ForeignKey *foreign_key_load(Oid constraint);
extern List *foreign_keys_of(Oid relid);

/* The constraint that a partition's is inherited from; or itself. */
extern Oid	declared_constraint(Oid constraint);

/* The same values, from the rows of a partition of the key's table. */
extern KeyColumns *key_in_partition(const KeyColumns *key, Oid partition);

/* The columns that the key compares by their default equality. */
extern Bitmapset *plainly_compared_columns(const KeyColumns *key);

/* Can the parent's predicates be put to the child's columns instead? */
extern bool key_carries_placement(const GlobalTable *parent, const ForeignKey *key);
extern List *foreign_key_translate(const ForeignKey *key, List *parent_exprs);

/* Add the attnums that "expr" uses; a whole row is all "natts" of them. */
extern Bitmapset *add_expr_columns(Bitmapset *columns, Node *expr, int natts);
extern bool collations_equate_alike(Oid a, Oid b);

/* All tables tied to these by foreign keys or partitioning, these included. */
extern List *foreign_key_closure(List *relids);

#endif

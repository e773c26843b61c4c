/*
 * column_group.h
 *		Tables whose columns are stored apart.
 *
 * Such a table is "split".  Columns that lie in the same fragments make a group,
 * and each group is stored, with the primary key, in a global table of its own.
 * The split table itself holds no rows.  A row's home and address are those of its
 * part in the first group, of which every change to the row makes a new version.
 */
#ifndef DDB_COLUMN_GROUP_H
#define DDB_COLUMN_GROUP_H

#include "access/attmap.h"
#include "catalog/keys.h"
#include "storage/lockdefs.h"

/* Numbers a row's fragment, in a group that lacks a column of its predicates. */
#define FRAGMENT_COLUMN "ddb_fragment"

/* Begins the name of a column with digests of a key; see group_keys.h. */
#define DIGEST_PREFIX "ddb_key_"

typedef struct ColumnGroup
{
	Oid			relid;			/* the table that stores it */
	GlobalTable *rows;			/* the split table, with only the fragments
								 * that have these columns */
	Bitmapset  *columns;		/* attnums in the split table */
	AttrMap    *places;			/* for each of those, its attnum here */
	AttrNumber	fragment_column;	/* may be InvalidAttrNumber */
} ColumnGroup;

static inline bool
table_is_split(const GlobalTable *table)
{
	return table != NULL && table->groups != NIL;
}

static inline ColumnGroup *
first_group(const GlobalTable *table)
{
	return linitial(table->groups);
}

/* Only the primary key lies in more than one group. */
static inline Bitmapset *
split_key_columns(const GlobalTable *table)
{
	return bms_intersect(first_group(table)->columns, ((ColumnGroup *) lsecond(table->groups))->columns);
}

static inline bool
group_is_merged(const ColumnGroup *group)
{
	return group->rows->modes & MODE_BIT(REPLICATE_MERGE);
}

/* Those of its groups that are, without the key. */
extern Bitmapset *merged_columns(const GlobalTable *table);

/* Cheap. */
extern bool any_table_is_split(void);

/* These tables, and those that store their groups.  It takes no lock. */
extern List *with_groups(List *relids);

extern ColumnGroup *column_group_load(Oid relid, GlobalTable *rows);

/* What follows, at this site, from storing a layout with these groups. */
extern void column_groups_attach(Oid relid, List *groups);

/* The split table that a group's table belongs to; InvalidOid for any other.  It takes no lock. */
extern Oid	split_table_of(Oid relid);

/* The group that the table stores, or NULL.  It locks the split table. */
extern ColumnGroup *group_of_table(GlobalTable *table);

/* NULL if none of its groups is stored in "relid"; the table may be NULL. */
extern ColumnGroup *group_stored_in(const GlobalTable *table, Oid relid);

/* The same expression over the group's table, which must have its columns. */
extern Node *expression_in_group(const ColumnGroup *group, Node *expr);

/* Locks it in "mode". */
extern GlobalTable *group_table(const ColumnGroup *group, LOCKMODE mode);
extern UniqueKey *group_primary_key(const ColumnGroup *group);

/* The first group that has all of "columns", or NULL. */
extern ColumnGroup *group_with_columns(const GlobalTable *table, const Bitmapset *columns);

/* The global table that holds a column's values: "relid", unless that is split. */
extern Oid	table_with_column(Oid relid, AttrNumber attnum);

extern bool column_is_stored(TupleDesc desc, int attnum);
extern Oid	primary_key_index(Oid relid);

/* The attnums of the primary key; NULL if there is none, or it is deferrable. */
extern Bitmapset *primary_key_columns(Oid relid);

#endif

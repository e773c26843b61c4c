/*
 * partitions.h
 *		Global tables that PostgreSQL partitions.
 *
 * Every table of a partition tree is global, with a copy of its root's layout.
 * Any of them is read and written as one relation, in its own column order.  A
 * row's tts_tableOid then names the leaf that stores it.
 */
#ifndef DDB_PARTITIONS_H
#define DDB_PARTITIONS_H

#include "access/tupconvert.h"
#include "catalog/keys.h"

/* These take any table, and no lock.  The first also takes an index. */
extern Oid	partition_root(Oid relid);
extern bool is_partition_of(Oid relid, Oid ancestor);

/* The table, and then all the partitions below it. */
extern List *partition_tree(Oid relid);

/* Set the table's leaves and partition_columns. */
extern void load_partitions(GlobalTable *table, Relation rel);

/* A leaf's place among the table's leaves, which is the same at every site; or -1. */
extern int	leaf_number(const GlobalTable *table, Oid leaf);
extern Oid	numbered_leaf(const GlobalTable *table, int number);

/* Those that have unique keys, foreign keys, triggers or generated values of their own. */
extern List *distinctive_leaves(GlobalTable *table);

/* Those that could hold a row with these values of the key.  It is not a copy. */
extern List *leaves_for_key(const KeyColumns *key, const Oid *value_types, const Datum *values,
							const bool *isnull);

/* The same columns in another table of the tree; both sets add "offset" to an attnum. */
extern Bitmapset *translate_columns(const Bitmapset *columns, Oid from, Oid to, int offset);

/* Puts rows in the column order of another table of the tree. */
typedef struct RowConverter
{
	TupleConversionMap *map;	/* NULL if the order is the same */
	TupleTableSlot *row;
} RowConverter;

extern RowConverter make_converter(const GlobalTable *from, const GlobalTable *to);

/* The result shares its values with "row", which may be NULL. */
extern TupleTableSlot *convert_row(const RowConverter *converter, TupleTableSlot *row);

#endif

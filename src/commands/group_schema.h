/*
 * group_schema.h
 *		Keeping the tables of column groups in step with their split table.
 */
#ifndef DDB_GROUP_SCHEMA_H
#define DDB_GROUP_SCHEMA_H

#include "catalog/column_group.h"
#include "commands/ddl_change.h"

/* Raise 0A000 unless the table can be split. */
extern void check_can_split(Relation rel);

/* Raise 0A000 if the table stores a group, and so is not the user's to change. */
extern void refuse_if_group(Oid relid);
extern void refuse_naming_groups(Node *statement, List *relids);

/* Call it under with_latest_rows, once every site has run a statement that reached the table. */
extern void groups_follow_statement(Oid relid, Node *statement, const Effects *effects);

/* A column of the split table, as a group declares it.  Settings must be pinned. */
extern char *group_column_sql(TupleDesc desc, int attnum);

/* The columns of the primary key, and the test that two aliases agree in them. */
extern char *group_key_sql(const ColumnGroup *group);
extern char *group_same_key_sql(const ColumnGroup *group, const char *left, const char *right);

/* Set a column of the group to an expression over the split table, in every row. */
extern void fill_column(Oid relid, const ColumnGroup *group, const char *column, Node *value);

/* Is it the name of a column that ddb adds to groups? */
extern bool is_hidden_column(const char *name);

/* At every site, with the tables' names after "command". */
extern void run_on_groups(const char *command, List *relids);

/*
 * group_indexes.c: give the groups the table's indexes, and refuse keys that they
 * could not keep.  "new_indexes" are ObjectAddresses, and "checks_all" says that the
 * others may have come to be violated too.
 */
extern void mirror_indexes(Oid relid, List *new_indexes, bool checks_all);

/* The table may be NULL, or not split. */
extern void require_references_within_groups(GlobalTable *table);

/* Give a group's table the split table's storage parameters, and those of its columns. */
extern void follow_storage(Oid relid, Oid group);

/* The indexes in which the groups keep one of their split table. */
extern List *mirrors_of_index(Oid relid, Oid index);

#endif

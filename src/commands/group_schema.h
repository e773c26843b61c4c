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

/* Call it once every site has run "statement", which named or reached the table. */
extern void groups_follow_statement(Oid relid, Node *statement, const Effects *effects);

/* A column of the split table, as a group declares it.  Settings must be pinned. */
extern char *group_column_sql(TupleDesc desc, int attnum);

/* The columns of the primary key, and the test that two aliases agree in them. */
extern char *group_key_sql(const ColumnGroup *group);
extern char *group_same_key_sql(const ColumnGroup *group, const char *left, const char *right);

/* At every site, with the tables' names after "command". */
extern void run_on_groups(const char *command, List *relids);

/*
 * group_indexes.c: give the groups the table's indexes, and refuse keys that they
 * could not keep.  "checks_all" says that old keys may have come to be violated too.
 */
extern void mirror_indexes(Oid relid, bool checks_all);

#endif

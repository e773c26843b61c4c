/*
 * partitions.h
 *		Giving partitions the layout of their root, as they come and go.
 */
#ifndef DDB_COMMANDS_PARTITIONS_H
#define DDB_COMMANDS_PARTITIONS_H

#include "commands/layout.h"
#include "nodes/parsenodes.h"

/* NULL, or why a table's partitioning or inheritance keeps it from being global. */
extern const char *partitioning_obstacle(Relation rel);

/* Make the changes for partitions follow those for their roots, which are in the list. */
extern void inherit_layouts(List *changes);

/* The global table that a CREATE TABLE adds a partition to, if any. */
extern Oid	parent_of_new_partition(Node *statement);

/* The command of an ALTER TABLE that attaches or detaches a partition, or NULL. */
extern AlterTableCmd *partition_command(Node *statement);

/* Before and after such a statement runs at all sites. */
extern void prepare_partition_command(const AlterTableCmd *command, Oid parent);
extern void finish_partition_command(const AlterTableCmd *command, Oid parent);

/* The CREATE INDEX of pg_get_indexdef, so that it reaches the table's partitions. */
extern char *without_only(char *sql, Oid index);

/* ObjectAddresses: these, and the partitions of the tables among them. */
extern List *with_partitions(List *objects);

#endif

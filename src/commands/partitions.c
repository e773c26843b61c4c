/*
 * partitions.c
 *		Giving partitions the layout of their root, as they come and go.
 *
 * A new partition is made here, and sent like any table that becomes global.
 * One that is attached becomes global first, so that every site can run the
 * statement, and its rows are then moved.  One that is detached keeps its layout.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/objects.h"
#include "catalog/partitions.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "commands/partitions.h"
#include "commands/sequences.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"

const char *
partitioning_obstacle(Relation rel)
{
	Oid			relid = RelationGetRelid(rel);
	PartitionKey key = RelationGetPartitionKey(rel);

	if (key == NULL && !rel->rd_rel->relispartition &&
		(has_superclass(relid) || find_inheritance_children(relid, NoLock) != NIL))
		return "it takes part in inheritance";
	if (rel->rd_rel->relispartition && PartitionHasPendingDetach(relid))
		return "it is being detached";
	for (int i = 0; key != NULL && key->strategy == PARTITION_STRATEGY_HASH && i < key->partnatts;
		 i++)
	{
		TypeCacheEntry *type = find_hashable_type(key->parttypid[i]);

		if (type == NULL || type->typtype == TYPTYPE_ENUM)
			return "the hash of its partition key differs from site to site";
	}
	return NULL;
}

/* An attached table may have had the key under a name of its own. */
static char *
inherited_key_name(Oid partition, const LayoutChange *root)
{
	Oid			declared = get_relation_constraint_oid(root->relid, root->layout.parent_key, false);
	ListCell   *cell;

	foreach(cell, foreign_keys_of(partition))
	{
		ForeignKey *key = lfirst(cell);

		if (key->child.relid == partition && key->declared == declared)
			return key->name;
	}
	elog(ERROR, "partition \"%s\" lacks a foreign key of its table", get_rel_name(partition));
	return NULL;
}

void
inherit_layouts(List *changes)
{
	ListCell   *cell;

	foreach(cell, changes)
	{
		LayoutChange *change = lfirst(cell);
		LayoutChange *root;
		Layout		layout;

		if (!get_rel_relispartition(change->relid))
			continue;
		root = find_layout_change(changes, partition_root(change->relid));
		layout = root->layout;
		if (layout.parent_key != NULL)
			layout.parent_key = inherited_key_name(change->relid, root);
		change->moves_rows |= !layouts_are_equal(&layout, &change->layout);
		change->layout = layout;
	}
}

Oid
parent_of_new_partition(Node *statement)
{
	CreateStmt *create = (CreateStmt *) statement;
	Oid			parent;

	if (!IsA(statement, CreateStmt) || create->partbound == NULL)
		return InvalidOid;
	parent = RangeVarGetRelid(linitial(create->inhRelations), NoLock, true);
	if (!table_is_global(parent) ||
		(create->if_not_exists &&
		 OidIsValid(get_relname_relid(create->relation->relname,
									  RangeVarGetCreationNamespace(create->relation)))))
		return InvalidOid;
	return parent;
}

AlterTableCmd *
partition_command(Node *statement)
{
	AlterTableStmt *alter = (AlterTableStmt *) statement;
	AlterTableCmd *command;

	if (!IsA(statement, AlterTableStmt) || alter->objtype != OBJECT_TABLE)
		return NULL;
	command = linitial(alter->cmds);
	return command->subtype == AT_AttachPartition || command->subtype == AT_DetachPartition ?
		command : NULL;
}

static Oid
named_partition(const AlterTableCmd *command)
{
	return RangeVarGetRelid(castNode(PartitionCmd, command->def)->name, NoLock, false);
}

void
prepare_partition_command(const AlterTableCmd *command, Oid parent)
{
	Oid			partition;

	(void) layout_lock(parent);
	if (command->subtype != AT_AttachPartition)
		return;
	partition = named_partition(command);
	if (get_rel_relkind(partition) == RELKIND_FOREIGN_TABLE)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("foreign table \"%s\" cannot be a partition of a global table",
					   get_rel_name(partition)));
	layout_tie_tables(partition);
}

void
finish_partition_command(const AlterTableCmd *command, Oid parent)
{
	if (command->subtype == AT_AttachPartition)
		layout_tie_tables(parent);

	/*
	 * Keys that were given by hand were reserved with another table's
	 * sequences.
	 */
	sequences_share(partition_tree(named_partition(command)));
}

char *
without_only(char *sql, Oid index)
{
	const char *before = psprintf("INDEX %s ON ", quote_identifier(get_rel_name(index)));
	int			length = (int) (strstr(sql, before) - sql + strlen(before));

	return get_rel_relkind(index) == RELKIND_PARTITIONED_INDEX ?
		psprintf("%.*s%s", length, sql, sql + length + strlen("ONLY ")) : sql;
}

List *
with_partitions(List *objects)
{
	List	   *all = list_copy(objects);
	ListCell   *object;
	ListCell   *cell;

	foreach(object, objects)
	{
		if (lfirst_object(object).classId != RelationRelationId)
			continue;
		foreach(cell, partition_tree(lfirst_object(object).objectId))
			all = objects_add(all, object_address(RelationRelationId, lfirst_oid(cell)));
	}
	return all;
}

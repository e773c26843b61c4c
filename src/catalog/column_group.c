/*
 * column_group.c
 *		Tables whose columns are stored apart.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/dependency.h"
#include "catalog/store.h"
#include "compat.h"
#include "rewrite/rewriteManip.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

static uint64
count_split_tables(void)
{
	uint64		count = 0;
	ListCell   *cell;

	foreach(cell, federation_get() ? catalog_read_all(CATALOG_LAYOUT) : NIL)
		count += DatumGetChar(((CatalogRow *) lfirst(cell))->values[1]) == LAYOUT_SPLIT;
	return count;
}

bool
any_table_is_split(void)
{
	static CatalogMemo memo = {count_split_tables};

	return catalog_recall(&memo) > 0;
}

List *
with_groups(List *relids)
{
	List	   *all = list_copy(relids);
	ListCell   *cell;

	foreach(cell, any_table_is_split() ? relids : NIL)
	{
		Layout		layout;
		TransactionId xmin;

		if (layout_read(lfirst_oid(cell), &layout, &xmin))
			all = list_concat_unique_oid(all, layout.groups);
	}
	return all;
}

/* Columns go by name, as their numbers differ. */
ColumnGroup *
column_group_load(Oid relid, GlobalTable *rows)
{
	ColumnGroup *group = palloc0(sizeof(ColumnGroup));

	group->relid = relid;
	group->rows = rows;
	group->fragment_column = get_attnum(relid, FRAGMENT_COLUMN);
	group->places = make_attrmap(rows->desc->natts);
	for (int i = 0; i < rows->desc->natts; i++)
	{
		if (!column_is_stored(rows->desc, i + 1))
			continue;
		group->places->attnums[i] =
			get_attnum(relid, NameStr(TupleDescAttr(rows->desc, i)->attname));
		if (group->places->attnums[i] != InvalidAttrNumber)
			group->columns = bms_add_member(group->columns, i + 1);
	}
	return group;
}

void
column_groups_attach(Oid relid, List *groups)
{
	ObjectAddress whole;
	ObjectAddress group;
	ListCell   *cell;

	ObjectAddressSet(whole, RelationRelationId, relid);
	foreach(cell, groups)
	{
		ObjectAddressSet(group, RelationRelationId, lfirst_oid(cell));
		(void) deleteDependencyRecordsForClass(group.classId, group.objectId, whole.classId,
											   DEPENDENCY_AUTO);
		recordDependencyOn(&group, &whole, DEPENDENCY_AUTO);
	}
}

Bitmapset *
merged_columns(const GlobalTable *table)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		if (group_is_merged(lfirst(cell)))
			columns = bms_add_members(columns, ((ColumnGroup *) lfirst(cell))->columns);
	}
	return bms_difference(columns, split_key_columns(table));
}

Oid
split_table_of(Oid relid)
{
	ListCell   *cell;

	foreach(cell, layout_require(relid).method == LAYOUT_GROUP ? global_table_oids() : NIL)
	{
		if (list_member_oid(layout_require(lfirst_oid(cell)).groups, relid))
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

ColumnGroup *
group_stored_in(const GlobalTable *table, Oid relid)
{
	ListCell   *cell;

	foreach(cell, table ? table->groups : NIL)
	{
		if (((ColumnGroup *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	}
	return NULL;
}

ColumnGroup *
group_of_table(GlobalTable *table)
{
	if (table->layout.method == LAYOUT_GROUP && !OidIsValid(table->split_relid))
		table->split_relid = split_table_of(table->relid);
	if (!OidIsValid(table->split_relid))
		return NULL;
	LockRelationOid(table->split_relid, AccessShareLock);
	return group_stored_in(table_require(table->split_relid), table->relid);
}

Node *
expression_in_group(const ColumnGroup *group, Node *expr)
{
	bool		has_whole_row;

	return map_variable_attnos(expr, 1, 0, group->places, InvalidOid, &has_whole_row);
}

GlobalTable *
group_table(const ColumnGroup *group, LOCKMODE mode)
{
	LockRelationOid(group->relid, mode);
	return table_require(group->relid);
}

UniqueKey *
group_primary_key(const ColumnGroup *group)
{
	Oid			index = primary_key_index(group->relid);

	return table_unique_key(table_require(group->relid), index);
}

ColumnGroup *
group_with_columns(const GlobalTable *table, const Bitmapset *columns)
{
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		if (bms_is_subset(columns, ((ColumnGroup *) lfirst(cell))->columns))
			return lfirst(cell);
	}
	return NULL;
}

Oid
table_with_column(Oid relid, AttrNumber attnum)
{
	ColumnGroup *group = group_with_columns(table_require(relid), bms_make_singleton(attnum));

	return group ? group->relid : relid;
}

bool
column_is_stored(TupleDesc desc, int attnum)
{
	Form_pg_attribute attr = TupleDescAttr(desc, attnum - 1);

	return !attr->attisdropped && !column_is_virtual(attr);
}

Oid
primary_key_index(Oid relid)
{
	Relation	rel = table_open(relid, AccessShareLock);
	Oid			index;

	list_free(RelationGetIndexList(rel));
	index = rel->rd_pkindex;
	table_close(rel, NoLock);
	return index;
}

Bitmapset *
primary_key_columns(Oid relid)
{
	Oid			constraint;
	Bitmapset  *shifted = get_primary_key_attnos(relid, false, &constraint);
	Bitmapset  *columns = NULL;

	for (int i = -1; (i = bms_next_member(shifted, i)) >= 0;)
		columns = bms_add_member(columns, i + FirstLowInvalidHeapAttributeNumber);
	return columns;
}

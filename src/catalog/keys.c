/*
 * keys.c
 *		What the layouts imply about the keys of a global table.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/group_keys.h"
#include "catalog/partitions.h"
#include "catalog/store.h"
#include "catalog/key_columns.h"
#include "catalog/placement.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

uint64		keys_generation = 1;

Bitmapset *
plainly_compared_columns(const KeyColumns *key)
{
	Bitmapset  *columns = NULL;

	for (int i = 0; i < key->ncolumns; i++)
	{
		Node	   *expr = list_nth(key->exprs, i);

		if (key->attnums[i] != 0 && key->collations[i] == exprCollation(expr) &&
			OidIsValid(key->families[i]) &&
			key->families[i] == lookup_type_cache(exprType(expr), TYPECACHE_BTREE_OPFAMILY)->btree_opf)
			columns = bms_add_member(columns, key->attnums[i]);
	}
	return columns;
}

static bool
key_decides_home(const GlobalTable *table, const KeyColumns *key)
{
	Bitmapset  *columns = plainly_compared_columns(key);

	/* A split table's groups see to its keys. */
	if (table->nhomes == 1 || table_is_split(table))
		return true;
	return bms_is_subset(table->placement_columns, columns) &&
		(table->follows_parent || predicate_set_determined_by(table->predicates, columns));
}

static bool
key_identifies_rows(const GlobalTable *table, const UniqueKey *unique)
{
	if (unique->predicate != NIL || unique->key.has_expressions || unique->deferral.is_deferrable)
		return false;
	for (int i = 0; i < unique->key.ncolumns; i++)
	{
		if (!column_has_no_nulls(table->desc, unique->key.attnums[i]))
			return false;
	}
	return true;
}

static void
load_unique_keys(const GlobalTable *table, TableKeys *keys)
{
	Relation	rel = table_open(table->relid, AccessShareLock);
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		UniqueKey  *unique = unique_key_load(rel, lfirst_oid(cell));
		bool		is_valid = unique != NULL && get_index_isvalid(lfirst_oid(cell));

		if (unique == NULL)
			continue;
		digest_key_if_spanning(table, unique);
		unique->is_implied = key_decides_home(table, &unique->key);
		keys->indexed = lappend(keys->indexed, unique);
		if (is_valid || catalog_read(CATALOG_INDEX, ObjectIdGetDatum(lfirst_oid(cell))) != NIL)
			keys->exclusive = lappend(keys->exclusive, unique);
		if (!is_valid || is_exclusion_key(&unique->key))
			continue;
		keys->unique = lappend(keys->unique, unique);
		if (keys->identity == NULL && key_identifies_rows(table, unique))
			keys->identity = unique;
	}
	table_close(rel, AccessShareLock);
}

static bool
parent_is_wherever_child_is(const GlobalTable *child, const GlobalTable *parent)
{
	for (int home = 0; home < parent->nhomes; home++)
	{
		if ((child->sites & ~parent->homes[home].sites) != 0)
			return false;
	}
	return true;
}

/* Comparable keys hash alike, even if their types differ. */
static bool
hashed_on_key(const GlobalTable *child, const GlobalTable *parent, const ForeignKey *key)
{
	if (child->layout.method != LAYOUT_HASH || parent->layout.method != LAYOUT_HASH)
		return false;
	for (int i = 0; i < key->child.ncolumns; i++)
	{
		Node	   *mine = list_nth(key->child.exprs, i);
		Node	   *theirs = list_nth(key->parent.exprs, i);

		if (bms_is_member(key->child.attnums[i], child->placement_columns) &&
			bms_is_member(key->parent.attnums[i], parent->placement_columns))
			return exprCollation(mine) == exprCollation(theirs) &&
				types_hash_alike(exprType(mine), exprType(theirs));
	}
	return false;
}

static bool
same_predicates_on_key(const GlobalTable *child, const GlobalTable *parent, const ForeignKey *key)
{
	return key_carries_placement(parent, key) &&
		equal(child->predicate_exprs, foreign_key_translate(key, parent->predicate_exprs));
}

/* Does fragment n of the child reference only fragment n of the parent, nearby? */
static bool
fragments_pair_up(const GlobalTable *child, const GlobalTable *parent, const ForeignKey *key)
{
	if (list_length(child->fragments) != list_length(parent->fragments))
		return false;
	for (int i = 0; i < list_length(child->fragments); i++)
	{
		if ((child->homes[child->fragment_homes[i]].sites &
			 ~parent->homes[parent->fragment_homes[i]].sites) != 0)
			return false;
	}
	return hashed_on_key(child, parent, key) || same_predicates_on_key(child, parent, key);
}

static void
relate_to_layouts(ForeignKey *key)
{
	GlobalTable *child = table_get(key->child.relid);
	GlobalTable *parent = table_get(key->parent.relid);

	/* Only while a layout change is tying them together. */
	if (child == NULL || parent == NULL)
		return;
	if (table_is_split(child) || table_is_split(parent))
		return;
	key->places_child = child->parent != NULL && strcmp(child->layout.parent_key, key->name) == 0;

	/* A statement on the one may not have confirmed the other's majority. */
	if ((child->modes | parent->modes) & MODE_BIT(REPLICATE_MAJORITY))
	{
		key->is_colocated = key->places_child;
		return;
	}
	key->is_colocated = key->places_child || parent_is_wherever_child_is(child, parent) ||
		fragments_pair_up(child, parent, key);
}

static TableKeys *
build_keys(GlobalTable *table)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb keys",
												  ALLOCSET_START_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TableKeys  *keys = palloc0(sizeof(TableKeys));
	ListCell   *cell;

	keys->generation = keys_generation;
	load_unique_keys(table, keys);
	foreach(cell, foreign_keys_of(table->relid))
	{
		ForeignKey *key = lfirst(cell);

		relate_to_layouts(key);
		if (key->child.relid == table->relid)
			keys->references = lappend(keys->references, key);
		if (key->declared != key->deferral.constraint)
			continue;
		if (is_partition_of(table->relid, key->parent.relid))
			key->referenced = key_in_partition(&key->parent, table->relid);
		if (key->referenced->relid == table->relid)
			keys->referenced_by = lappend(keys->referenced_by, key);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, table->context);
	return keys;
}

TableKeys *
table_keys(GlobalTable *table)
{
	if (table->keys == NULL || table->keys->generation != keys_generation)
	{
		TableKeys  *keys = build_keys(table);

		if (table->keys != NULL)
			catalog_retire(GetMemoryChunkContext(table->keys));
		table->keys = keys;
	}
	return table->keys;
}

List *
referenced_keys(GlobalTable *table)
{
	List	   *all = list_copy(table_keys(table)->referenced_by);
	List	   *indexes = NIL;
	ListCell   *cell;

	foreach(cell, distinctive_leaves(table))
		all = list_concat(all, table_keys(table_require(lfirst_oid(cell)))->referenced_by);
	for (int i = 0; i < list_length(all); i++)
	{
		ForeignKey *key = list_nth(all, i);

		/*
		 * One that refers to a table between the two comes with each of its
		 * leaves.
		 */
		if (list_member_oid(indexes, key->parent.index))
			all = list_delete_nth_cell(all, i--);
		else if (key->referenced->relid == table->relid)
			indexes = lappend_oid(indexes, key->parent.index);
	}
	return all;
}

UniqueKey *
table_primary_key(GlobalTable *table)
{
	Oid			index = primary_key_index(table->relid);
	UniqueKey  *key = OidIsValid(index) ? table_unique_key(table, index) : NULL;

	return key == NULL || key->deferral.is_deferrable ? NULL : key;
}

ForeignKey *
table_foreign_key(GlobalTable *table, const char *name)
{
	ListCell   *cell;

	foreach(cell, table_keys(table)->references)
	{
		if (strcmp(((ForeignKey *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	}
	ereport(ERROR,
			errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("foreign key \"%s\" of table \"%s\" does not exist",
				   name, get_rel_name(table->relid)));
	return NULL;
}

ForeignKey *
table_parent_key(GlobalTable *table)
{
	return table_foreign_key(table, table->layout.parent_key);
}

UniqueKey *
table_unique_key(GlobalTable *table, Oid index)
{
	ListCell   *cell;

	foreach(cell, table_keys(table)->indexed)
	{
		if (((UniqueKey *) lfirst(cell))->key.index == index)
			return lfirst(cell);
	}
	ereport(ERROR,
			errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("index \"%s\" is not a unique index of table \"%s\"",
				   get_rel_name(index), get_rel_name(table->relid)));
	return NULL;
}

/*
 * partitions.c
 *		Global tables that PostgreSQL partitions.
 */
#include "postgres.h"

#include "access/hash.h"
#include "access/nbtree.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/partitions.h"
#include "catalog/pg_inherits.h"
#include "catalog/search.h"
#include "miscadmin.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/partcache.h"
#include "utils/syscache.h"

/* The values of one table's partition key, as a key gives them. */
typedef struct PartitionValues
{
	FmgrInfo	functions[PARTITION_MAX_KEYS];
	Datum		values[PARTITION_MAX_KEYS];
} PartitionValues;

Oid
partition_root(Oid relid)
{
	List	   *ancestors = get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL;

	return ancestors ? llast_oid(ancestors) : relid;
}

bool
is_partition_of(Oid relid, Oid ancestor)
{
	return get_rel_relispartition(relid) &&
		list_member_oid(get_partition_ancestors(relid), ancestor);
}

List *
partition_tree(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE ?
		find_all_inheritors(relid, NoLock, NULL) : list_make1_oid(relid);
}

Bitmapset *
translate_columns(const Bitmapset *columns, Oid from, Oid to, int offset)
{
	Bitmapset  *translated = NULL;

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
	{
		AttrNumber	attnum = get_attnum(to, get_attname(from, (AttrNumber) (i - offset), false));

		if (attnum > 0)
			translated = bms_add_member(translated, attnum + offset);
	}
	return translated;
}

/* In the order of their bounds, which depends on no OID. */
static void
add_leaves(GlobalTable *table, Relation rel)
{
	PartitionDesc partitions = RelationGetPartitionDesc(rel, true);
	PartitionKey key = RelationGetPartitionKey(rel);
	Bitmapset  *columns = add_expr_columns(NULL, (Node *) key->partexprs,
										   RelationGetNumberOfAttributes(rel));

	check_stack_depth();
	for (int i = 0; i < key->partnatts; i++)
	{
		if (key->partattrs[i] > 0)
			columns = bms_add_member(columns, key->partattrs[i]);
	}
	table->partition_columns =
		bms_join(table->partition_columns,
				 translate_columns(columns, RelationGetRelid(rel), table->relid, 0));

	for (int i = 0; i < partitions->nparts; i++)
	{
		Relation	child;

		if (partitions->is_leaf[i])
		{
			table->leaves = lappend_oid(table->leaves, partitions->oids[i]);
			continue;
		}
		child = table_open(partitions->oids[i], AccessShareLock);
		add_leaves(table, child);
		table_close(child, AccessShareLock);
	}
}

void
load_partitions(GlobalTable *table, Relation rel)
{
	table->is_partitioned = rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	if (table->is_partitioned)
		add_leaves(table, rel);
	else
		table->leaves = list_make1_oid(table->relid);
}

int
leaf_number(const GlobalTable *table, Oid leaf)
{
	ListCell   *cell;

	foreach(cell, table->leaves)
	{
		if (lfirst_oid(cell) == leaf)
			return foreach_current_index(cell);
	}
	return -1;
}

Oid
numbered_leaf(const GlobalTable *table, int number)
{
	if (number < 0 || number >= list_length(table->leaves))
		elog(ERROR, "row has no valid partition");
	return list_nth_oid(table->leaves, number);
}

static bool
index_is_own_constraint(Oid index)
{
	HeapTuple	tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	bool		is_constraint;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_constraint = ((Form_pg_index) GETSTRUCT(tuple))->indisunique ||
		((Form_pg_index) GETSTRUCT(tuple))->indisexclusion;
	ReleaseSysCache(tuple);

	/* An index that is not yet valid stands for none of its partitions. */
	return is_constraint &&
		(!get_rel_relispartition(index) || !get_index_isvalid(partition_root(index)));
}

/* A foreign key, in either direction, shows as triggers. */
static bool
is_distinctive(Oid partition)
{
	Relation	rel = table_open(partition, AccessShareLock);
	TupleConstr *constraints = RelationGetDescr(rel)->constr;
	bool		differs = constraints != NULL && constraints->has_generated_stored;
	ListCell   *cell;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
		differs |= !rel->trigdesc->triggers[i].tgisclone;
	foreach(cell, RelationGetIndexList(rel))
		differs |= index_is_own_constraint(lfirst_oid(cell));
	table_close(rel, AccessShareLock);
	return differs;
}

List *
distinctive_leaves(GlobalTable *table)
{
	TableKeys  *keys = table->is_partitioned ? table_keys(table) : NULL;
	List	   *leaves = NIL;
	MemoryContext caller;
	ListCell   *cell;

	if (keys == NULL || keys->knows_distinctive_leaves)
		return keys ? keys->distinctive_leaves : NIL;
	for_each_from(cell, partition_tree(table->relid), 1)
	{
		if (is_distinctive(lfirst_oid(cell)))
			leaves = list_concat_unique_oid(leaves, table_require(lfirst_oid(cell))->leaves);
	}
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(keys));
	keys->distinctive_leaves = list_copy(leaves);
	keys->knows_distinctive_leaves = true;
	MemoryContextSwitchTo(caller);
	return keys->distinctive_leaves;
}

/* Which value of the key is that of a column of the partition key; or -1. */
static int
value_for_column(const KeyColumns *key, Relation rel, AttrNumber attnum)
{
	TupleDesc	desc = table_get(key->relid)->desc;

	for (int i = 0; i < key->ncolumns && attnum > 0; i++)
	{
		if (key->attnums[i] > 0 && OidIsValid(key->families[i]) &&
			strcmp(NameStr(TupleDescAttr(desc, key->attnums[i] - 1)->attname),
				   NameStr(TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attname)) == 0)
			return i;
	}
	return -1;
}

/* False unless the key has all the values, and compares them as the partitioning does. */
static bool
read_partition_values(PartitionValues *found, Relation rel, const KeyColumns *key,
					  const Oid *types, const Datum *values, const bool *isnull)
{
	PartitionKey partitioning = RelationGetPartitionKey(rel);
	bool		is_hash = partitioning->strategy == PARTITION_STRATEGY_HASH;

	for (int column = 0; column < partitioning->partnatts; column++)
	{
		int			i = value_for_column(key, rel, partitioning->partattrs[column]);
		Oid			family = partitioning->partopfamily[column];
		Oid			type = partitioning->partopcintype[column];
		Oid			function;

		if (i < 0 || isnull[i] || !OidIsValid(key->families[i]) ||
			!collations_equate_alike(key->collations[i], partitioning->partcollation[column]) ||
			key_equality_operator(key, i, types[i]) !=
			get_opfamily_member(family, type, types[i],
								is_hash ? HTEqualStrategyNumber : BTEqualStrategyNumber))
			return false;
		function = get_opfamily_proc(family, is_hash ? types[i] : type, types[i],
									 is_hash ? HASHEXTENDED_PROC : BTORDER_PROC);
		if (!OidIsValid(function))
			return false;
		if (function == partitioning->partsupfunc[column].fn_oid)
			found->functions[column] = partitioning->partsupfunc[column];
		else
			fmgr_info(function, &found->functions[column]);
		found->values[column] = values[i];
	}
	return true;
}

/* Its place in the partition descriptor, or -1. */
static int
find_partition(PartitionKey key, PartitionBoundInfo bounds, PartitionValues *sought)
{
	bool		isnull[PARTITION_MAX_KEYS] = {0};
	bool		is_equal = false;
	int			bound;

	if (key->strategy == PARTITION_STRATEGY_HASH)
		bound = (int) (compute_partition_hash_value(key->partnatts, sought->functions,
													key->partcollation, sought->values,
													isnull) % bounds->nindexes);
	else if (key->strategy == PARTITION_STRATEGY_RANGE)
		bound = 1 + partition_range_datum_bsearch(sought->functions, key->partcollation, bounds,
												  key->partnatts, sought->values, &is_equal);
	else
	{
		bound = partition_list_bsearch(sought->functions, key->partcollation, bounds,
									   sought->values[0], &is_equal);
		bound = is_equal ? bound : -1;
	}
	return bound >= 0 && bounds->indexes[bound] >= 0 ? bounds->indexes[bound] :
		bounds->default_index;
}

List *
leaves_for_key(const KeyColumns *key, const Oid *value_types, const Datum *values,
			   const bool *isnull)
{
	GlobalTable *table = table_require(key->relid);
	bool		descends = true;

	while (descends && table != NULL && table->is_partitioned && table->leaves != NIL)
	{
		Relation	rel = table_open(table->relid, AccessShareLock);
		PartitionDesc partitions = RelationGetPartitionDesc(rel, true);
		PartitionValues sought = {0};

		descends = read_partition_values(&sought, rel, key, value_types, values, isnull);
		if (descends)
		{
			int			i = find_partition(RelationGetPartitionKey(rel), partitions->boundinfo,
										   &sought);

			table = i < 0 ? NULL : table_require(partitions->oids[i]);
		}
		table_close(rel, NoLock);
	}
	return table ? table->leaves : NIL;
}

RowConverter
make_converter(const GlobalTable *from, const GlobalTable *to)
{
	RowConverter converter = {from == to ? NULL : convert_tuples_by_name(from->desc, to->desc)};

	if (converter.map != NULL)
		converter.row = MakeSingleTupleTableSlot(to->desc, &TTSOpsVirtual);
	return converter;
}

TupleTableSlot *
convert_row(const RowConverter *converter, TupleTableSlot *row)
{
	if (converter->map == NULL || row == NULL)
		return row;
	(void) execute_attr_map_slot(converter->map->attrMap, row, converter->row);
	converter->row->tts_tid = row->tts_tid;
	converter->row->tts_tableOid = row->tts_tableOid;
	return converter->row;
}

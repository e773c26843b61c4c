/*
 * leaf_writer.c
 *		The part of a writer that deals with the leaves of a partitioned table.
 *
 * The table's keys see a row that changes its leaf as updated.  To the leaves'
 * own keys and row triggers it is deleted and inserted, as in PostgreSQL.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_trigger.h"
#include "executor/execPartition.h"
#include "executor/key_checks.h"
#include "executor/leaf_writer.h"
#include "executor/nodeModifyTable.h"
#include "executor/references.h"
#include "utils/lsyscache.h"

struct LeafWriters
{
	Writer	   *writer;
	EState	   *estate;
	ModifyTableState *node;		/* has no plan; it is there for the routing */
	List	   *open;
	LeafWriter *all[FLEXIBLE_ARRAY_MEMBER]; /* NULL until needed */
};

LeafWriters *
leaves_begin(Writer *writer)
{
	LeafWriters *leaves = palloc0(sizeof(LeafWriters) +
								  list_length(writer->table->leaves) * sizeof(LeafWriter *));
	ModifyTableState *node = makeNode(ModifyTableState);

	leaves->writer = writer;
	leaves->node = node;
	node->ps.state = leaves->estate = CreateExecutorState();
	node->operation = CMD_INSERT;
	node->mt_nrels = 1;
	node->resultRelInfo = node->rootResultRelInfo = makeNode(ResultRelInfo);
	InitResultRelInfo(node->resultRelInfo, writer->rel, 0, NULL, 0);
	node->mt_partition_tuple_routing = ExecSetupPartitionTupleRouting(leaves->estate, writer->rel);
	return leaves;
}

void
leaves_begin_batch(LeafWriters *leaves)
{
	ListCell   *cell;

	foreach(cell, leaves->open)
	{
		LeafWriter *leaf = lfirst(cell);

		leaf->requests = leaf->replica_inserts = NIL;
	}
}

void
leaves_end(LeafWriters *leaves)
{
	ListCell   *cell;

	ExecResetTupleTable(leaves->estate->es_tupleTable, false);
	ExecCleanupTupleRouting(leaves->node, leaves->node->mt_partition_tuple_routing);
	foreach(cell, leaves->open)
		table_close(((LeafWriter *) lfirst(cell))->info->ri_RelationDesc, NoLock);
	FreeExecutorState(leaves->estate);
}

static LeafWriter *
open_leaf(LeafWriters *leaves, Oid relid)
{
	Writer	   *writer = leaves->writer;
	MemoryContext caller = MemoryContextSwitchTo(writer->context);
	Relation	rel = table_open(relid, RowExclusiveLock);
	LeafWriter *leaf = palloc0(sizeof(LeafWriter));

	leaf->table = table_require(relid);
	leaf->info = makeNode(ResultRelInfo);
	InitResultRelInfo(leaf->info, rel, 0, leaves->node->rootResultRelInfo, 0);
	leaf->has_own_keys = key_checks_add_leaf(writer->checks, leaf->table, writer->batch_context);
	leaf->old = make_converter(writer->table, leaf->table);
	leaf->new = make_converter(writer->table, leaf->table);
	leaf->back = make_converter(leaf->table, writer->table);
	change_encoder_init(&leaf->encoder, rel, table_keys(leaf->table)->identity,
						writer->encoder.command_id);
	leaves->open = lappend(leaves->open, leaf);
	MemoryContextSwitchTo(caller);
	return leaf;
}

LeafWriter *
leaf_of(LeafWriters *leaves, const TupleTableSlot *row)
{
	int			number;

	Assert(row != NULL);
	number = leaf_number(leaves->writer->table, row->tts_tableOid);
	if (number < 0)
		elog(ERROR, "row has no valid partition");
	if (leaves->all[number] == NULL)
		leaves->all[number] = open_leaf(leaves, row->tts_tableOid);
	return leaves->all[number];
}

static Oid
find_leaf(LeafWriters *leaves, TupleTableSlot *row)
{
	ModifyTableState *node = leaves->node;
	ResultRelInfo *info = ExecFindPartition(node, node->rootResultRelInfo,
											node->mt_partition_tuple_routing, row, leaves->estate);

	return RelationGetRelid(info->ri_RelationDesc);
}

/* Give "row" the values of "changed", made from it.  Each may point into the other. */
static void
take_back(const LeafWriter *leaf, TupleTableSlot *changed, TupleTableSlot *row)
{
	if (changed == row)
		return;
	ExecMaterializeSlot(changed);
	ExecMaterializeSlot(execute_attr_map_slot(leaf->back.map->attrMap, changed, row));
}

static Triggers *
triggers_for(LeafWriter *leaf, Triggers *triggers, TupleTableSlot *old, TupleTableSlot *new)
{
	CmdType		operation = old == NULL ? CMD_INSERT : new == NULL ? CMD_DELETE : CMD_UPDATE;

	if (triggers != NULL && leaf->triggers[operation] == NULL)
		leaf->triggers[operation] = triggers_of_leaf(triggers, leaf->info->ri_RelationDesc,
													 operation);
	return leaf->triggers[operation];
}

/* For rows of one leaf. */
static bool
fire_before(LeafWriters *leaves, Triggers *triggers, TupleTableSlot *old, TupleTableSlot *new)
{
	LeafWriter *leaf = leaf_of(leaves, old ? old : new);
	TupleTableSlot *converted;

	triggers = triggers_for(leaf, triggers, old, new);
	if (!has_before_row_triggers(triggers))
		return true;
	converted = convert_row(&leaf->new, new);
	if (!triggers_before_row(triggers, convert_row(&leaf->old, old), converted))
		return false;
	take_back(leaf, converted, new);
	return true;
}

static void
fire_after(LeafWriters *leaves, Triggers *triggers, TupleTableSlot *old, TupleTableSlot *new)
{
	LeafWriter *leaf = leaf_of(leaves, old ? old : new);

	triggers_after_row(triggers_for(leaf, triggers, old, new), convert_row(&leaf->old, old),
					   convert_row(&leaf->new, new));
}

static bool
inherits_before_insert_trigger(const LeafWriter *leaf)
{
	const TriggerDesc *all = leaf->info->ri_TrigDesc;

	for (int i = 0; i < all->numtriggers; i++)
	{
		if (all->triggers[i].tgisclone &&
			TRIGGER_TYPE_MATCHES(all->triggers[i].tgtype, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
								 TRIGGER_TYPE_INSERT))
			return true;
	}
	return false;
}

/* PostgreSQL's error for a trigger that sends the row astray depends on whose trigger it is. */
static bool
admit_insert(LeafWriters *leaves, Triggers *triggers, TupleTableSlot *row)
{
	LeafWriter *leaf = leaf_of(leaves, row);

	if (!fire_before(leaves, triggers, NULL, row))
		return false;
	if (has_before_row_triggers(leaf->triggers[CMD_INSERT]) &&
		!ExecPartitionCheck(leaf->info, convert_row(&leaf->new, row), leaves->estate,
							!inherits_before_insert_trigger(leaf)))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("moving row to another partition during a BEFORE FOR EACH ROW trigger is not supported"));
	return true;
}

static void
check_may_leave(const LeafWriters *leaves, const LeafWriter *leaf)
{
	ListCell   *cell;

	if (leaves->writer->is_upsert)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("invalid ON UPDATE specification"),
				errdetail("The updated row would belong to another partition."));
	foreach(cell, table_keys(leaf->table)->referenced_by)
	{
		ForeignKey *key = lfirst(cell);

		if (key->parent.relid != leaf->table->relid &&
			is_partition_of(key->parent.relid, leaves->writer->table->relid))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot move a row out of partition \"%s\"",
						   get_rel_name(leaf->table->relid)),
					errdetail("Foreign key \"%s\" refers to \"%s\", and not to the updated table.",
							  key->name, get_rel_name(key->parent.relid)));
	}
}

static bool
is_referenced(const Writer *writer, ForeignKey *key, const RowChange *change)
{
	KeyReader	reader;
	KeyBatch	keys;

	key_reader_init(&reader, key->referenced);
	if (key_read(&reader, change->old) > 0)
		return false;
	key_batch_init(&keys, &key->parent);
	key_batch_add(&keys, reader.values, reader.isnull, change->old_home);
	return find_children(key, &keys, false, false, writer->set->command_id).count > 0;
}

/* PostgreSQL would leave the row's children without a parent, and ON DELETE would lose them. */
static void
check_may_vanish(const Writer *writer, const RowChange *change)
{
	ListCell   *cell;

	foreach(cell, writer->checks->referenced_by)
	{
		ForeignKey *key = lfirst(cell);

		if (key->referenced->relid == writer->table->relid && is_referenced(writer, key, change))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot let a trigger skip a referenced row as it moves to another partition"),
					errdetail("Rows of \"%s\" would lose their parent.", get_rel_name(key->child.relid)));
	}
}

static bool
admit_move(LeafWriters *leaves, Triggers *triggers, const RowChange *change)
{
	RowChange	deletion = *change;

	check_may_leave(leaves, leaf_of(leaves, change->old));
	if (!fire_before(leaves, triggers, change->old, NULL))
		return false;
	if (admit_insert(leaves, triggers, change->new))
		return true;

	/* It has left all the same. */
	check_may_vanish(leaves->writer, change);
	deletion.new = NULL;
	writer_write(leaves->writer, &deletion);
	leaves_after_row(leaves, triggers, &deletion);
	return false;
}

bool
leaves_admit(LeafWriters *leaves, Triggers *triggers, RowChange *change)
{
	TupleTableSlot *old = change->old;
	TupleTableSlot *new = change->new;

	ResetPerTupleExprContext(leaves->estate);
	if (old == NULL)
	{
		new->tts_tableOid = find_leaf(leaves, new);
		return admit_insert(leaves, triggers, new);
	}
	if (new != NULL)
		new->tts_tableOid = old->tts_tableOid;
	if (!fire_before(leaves, triggers, old, new))
		return false;

	/* A table that is itself a partition has its bounds checked on the way. */
	if (new == NULL || (!columns_differ(leaves->writer->table->partition_columns, old, new) &&
						!leaves->writer->rel->rd_rel->relispartition))
		return true;
	new->tts_tableOid = find_leaf(leaves, new);
	return new->tts_tableOid == old->tts_tableOid || admit_move(leaves, triggers, change);
}

void
leaves_compute_generated(LeafWriters *leaves, TupleTableSlot *row)
{
	LeafWriter *leaf = leaf_of(leaves, row);
	TupleConstr *constraints = leaf->table->desc->constr;
	TupleTableSlot *converted;

	if (constraints == NULL || !constraints->has_generated_stored)
		return;
	converted = convert_row(&leaf->new, row);
	ExecComputeStoredGenerated(leaf->info, leaves->estate, converted, CMD_INSERT);
	take_back(leaf, converted, row);
}

void
leaves_check_constraints(LeafWriters *leaves, TupleTableSlot *row)
{
	LeafWriter *leaf = leaf_of(leaves, row);

	if (leaf->table->desc->constr != NULL)
		ExecConstraints(leaf->info, convert_row(&leaf->new, row), leaves->estate);
}

/* "change" is a copy, with rows of one leaf. */
static void
note_keys(LeafWriters *leaves, RowChange change)
{
	LeafWriter *leaf = leaf_of(leaves, change.old ? change.old : change.new);

	if (!leaf->has_own_keys)
		return;
	change.old = convert_row(&leaf->old, change.old);
	change.new = convert_row(&leaf->new, change.new);
	key_checks_note(leaves->writer->checks, leaf->table, &change, false);
}

void
leaves_note_keys(LeafWriters *leaves, const RowChange *change)
{
	RowChange	part = *change;

	if (change->changes_leaf)
	{
		part.new = NULL;
		note_keys(leaves, part);
		part.old = NULL;
		part.new = change->new;
	}
	note_keys(leaves, part);
}

void
leaves_after_row(LeafWriters *leaves, Triggers *triggers, const RowChange *change)
{
	if (triggers == NULL)
		return;

	/* The table's own have only the transition tables. */
	triggers_after_row(triggers, change->old, change->new);
	if (change->changes_leaf)
		fire_after(leaves, triggers, change->old, NULL);
	fire_after(leaves, triggers, change->changes_leaf ? NULL : change->old, change->new);
}

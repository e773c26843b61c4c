/*
 * reshape.c
 *		Turning what an old layout stores into what a new one does, where either is split.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/group_keys.h"
#include "commands/movement.h"
#include "commands/reshape.h"
#include "utils/snapmgr.h"

/* Those that make the target's rows, and place them. */
static Bitmapset *
needed_columns(const Transfer *transfer)
{
	GlobalTable *table = table_require(transfer->whole);
	ColumnGroup *group = group_stored_in(table, transfer->target);
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	for (int attnum = 1; attnum <= table->desc->natts; attnum++)
	{
		if (group ? bms_is_member(attnum, group->columns) : column_is_stored(table->desc, attnum))
			columns = bms_add_member(columns, attnum);
	}
	if (group == NULL)
		return columns;
	foreach(cell, group == first_group(table) ? table_keys(table)->unique : NIL)
	{
		if (((UniqueKey *) lfirst(cell))->digest_column != NULL)
			columns = bms_add_members(columns, ((UniqueKey *) lfirst(cell))->columns);
	}
	return bms_add_members(columns, group->rows->placement_columns);
}

/* Rows that are to follow their parents must be found by their references, and are placed as they are assembled. */
Transfer
plan_transfer(Oid whole, Oid target)
{
	Transfer	transfer = {whole, target, whole};
	GlobalTable *old = old_table(whole);

	if (table_is_split(old))
	{
		GlobalTable *new = table_require(whole);
		ColumnGroup *group = group_with_columns(old, new->follows_parent ? table_parent_key(new)->child.columns :
												needed_columns(&transfer));

		transfer.is_assembled = group == NULL || new->follows_parent;
		transfer.source = (group ? group : first_group(old))->relid;
	}
	return transfer;
}

List *
further_groups(const Transfer *transfer)
{
	Bitmapset  *missing = bms_difference(needed_columns(transfer), source_group(transfer)->columns);
	List	   *groups = NIL;
	ListCell   *cell;

	foreach(cell, old_table(transfer->whole)->groups)
	{
		if (bms_overlap(((ColumnGroup *) lfirst(cell))->columns, missing))
			groups = lappend(groups, lfirst(cell));
	}
	return groups;
}

/* Any change of a row gives its first part a new version, except that of a merged one. */
bool
watches_group(const Transfer *transfer, Oid relid)
{
	GlobalTable *old = old_table(transfer->whole);
	ColumnGroup *group = transfer->is_assembled ? group_stored_in(old, relid) : NULL;

	if (group == NULL || group == source_group(transfer))
		return false;
	return group == first_group(old) || (group_is_merged(group) && list_member_ptr(further_groups(transfer), group));
}

KeyColumns *
reference_in_source(const Transfer *transfer)
{
	KeyColumns *reference = &table_parent_key(table_require(transfer->target))->child;

	return source_group(transfer) ? key_in_group(reference, source_group(transfer)) : reference;
}

ColumnGroup *
source_group(const Transfer *transfer)
{
	return group_stored_in(old_table(transfer->whole), transfer->source);
}

TupleTableSlot *
empty_row(const GlobalTable *table)
{
	return ExecStoreAllNullTuple(MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual));
}

void
add_part(TupleTableSlot *row, const ColumnGroup *group, TupleTableSlot *part)
{
	slot_getallattrs(part);
	for (int attnum = -1; (attnum = bms_next_member(group->columns, attnum)) >= 0;)
	{
		int			place = group->places->attnums[attnum - 1];

		row->tts_values[attnum - 1] = part->tts_values[place - 1];
		row->tts_isnull[attnum - 1] = part->tts_isnull[place - 1];
	}
}

Reshaper *
reshaper_begin(const Transfer *transfer)
{
	Reshaper   *reshaper = palloc0(sizeof(Reshaper));
	ColumnGroup *group;

	reshaper->table = table_require(transfer->whole);
	reshaper->maker.whole = table_open(transfer->whole, NoLock);
	home_finder_init(&reshaper->homes, reshaper->table, SnapshotSelf);
	group = group_stored_in(reshaper->table, transfer->target);
	if (group != NULL)
	{
		reshaper->maker = part_maker(reshaper->maker.whole, group);
		reshaper->result = empty_row(table_require(transfer->target));
	}
	return reshaper;
}

int
reshape(Reshaper *reshaper, TupleTableSlot *row)
{
	if (reshaper->maker.group != NULL)
		return take_part(&reshaper->maker, row, reshaper->result);
	reshaper->result = row;
	return new_home_of(&reshaper->homes, reshaper->maker.whole, row);
}

void
reshaper_end(Reshaper *reshaper)
{
	home_finder_end(&reshaper->homes);
	table_close(reshaper->maker.whole, NoLock);
}

/*
 * reshape.c
 *		Turning what an old layout stores into what a new one does, where either is split.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/movement.h"
#include "commands/reshape.h"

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

Transfer
plan_transfer(Oid whole, Oid target)
{
	Transfer	transfer = {whole, target, whole};
	GlobalTable *old = old_table(whole);

	if (table_is_split(old))
	{
		ColumnGroup *group = group_with_columns(old, needed_columns(&transfer));

		transfer.is_assembled = group == NULL;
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
	group = group_stored_in(reshaper->table, transfer->target);
	if (group != NULL)
	{
		reshaper->maker = part_maker(reshaper->maker.whole, group);
		reshaper->result = empty_row(table_require(transfer->target));
	}
	return reshaper;
}

/* A table that was split does not move online to a layout in which its rows follow their parents. */
int
reshape(Reshaper *reshaper, TupleTableSlot *row)
{
	HomeFinder	finder;

	if (reshaper->maker.group != NULL)
		return take_part(&reshaper->maker, row, reshaper->result);
	reshaper->result = row;
	home_finder_init(&finder, reshaper->table, NULL);
	return new_home_of(&finder, reshaper->maker.whole, row);
}

void
reshaper_end(Reshaper *reshaper)
{
	table_close(reshaper->maker.whole, NoLock);
}

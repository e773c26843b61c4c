/*
 * group_writer.c
 *		Writing the rows of a split table, through a writer for each column group.
 *
 * These keep the unique keys, each of which has an index in its group.  Foreign
 * keys are left to the split table's own writer.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/session.h"
#include "executor/given_keys.h"
#include "executor/group_writer.h"
#include "executor/part_stamps.h"
#include "executor/violation.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

typedef struct GroupWriter
{
	PartMaker	maker;
	Writer	   *writer;
	TupleTableSlot *old;
	TupleTableSlot *new;

	/* The merged parts that this batch inserts or deletes. */
	KeyReader	key;
	KeyBatch	unstamped;		/* its context is NULL if none is merged */
} GroupWriter;

typedef struct Digest
{
	AttrNumber	column;
	KeyReader	reader;
} Digest;

/* While a layout is being made, the columns are yet to be added. */
static List *
digests_in_group(const ColumnGroup *group, GlobalTable *table)
{
	List	   *digests = NIL;
	ListCell   *cell;

	foreach(cell, table_keys(table)->unique)
	{
		UniqueKey  *unique = lfirst(cell);
		Digest	   *digest;

		if (unique->digest_column == NULL ||
			get_attnum(group->relid, unique->digest_column) == InvalidAttrNumber)
			continue;
		digest = palloc(sizeof(Digest));
		digest->column = get_attnum(group->relid, unique->digest_column);
		key_reader_init(&digest->reader, &unique->key);
		digests = lappend(digests, digest);
	}
	return digests;
}

static void
begin_stamps(GroupWriter *part, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);

	MemoryContextReset(context);
	key_batch_init(&part->unstamped, unconstify(KeyColumns *, part->key.key));
	MemoryContextSwitchTo(caller);
}

PartMaker
part_maker(Relation whole, const ColumnGroup *group)
{
	PartMaker	maker = {whole, group, digests_in_group(group, table_require(RelationGetRelid(whole)))};

	return maker;
}

List *
group_writers_begin(WriteSet *set, Relation rel, CommandId command_id)
{
	GlobalTable *table = table_require(RelationGetRelid(rel));
	List	   *writers = NIL;
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		GroupWriter *part = palloc0(sizeof(GroupWriter));

		part->maker = part_maker(rel, lfirst(cell));
		part->writer = writer_begin(set, table_open(part->maker.group->relid, RowExclusiveLock),
									command_id, NULL);
		part->writer->is_for_group = true;
		part->old = MakeSingleTupleTableSlot(part->writer->table->desc, &TTSOpsVirtual);
		part->new = MakeSingleTupleTableSlot(part->writer->table->desc, &TTSOpsVirtual);
		if (group_is_merged(part->maker.group))
		{
			key_reader_init(&part->key, &group_primary_key(part->maker.group)->key);
			begin_stamps(part, AllocSetContextCreate(CurrentMemoryContext, "ddb stamps", ALLOCSET_SMALL_SIZES));
		}
		writers = lappend(writers, part);
	}
	return writers;
}

int
take_part(const PartMaker *maker, TupleTableSlot *row, TupleTableSlot *slot)
{
	const ColumnGroup *group = maker->group;
	int			fragment;
	ListCell   *cell;

	slot_getallattrs(row);
	fragment = fragment_by_predicate(group->rows, row->tts_values, row->tts_isnull);
	if (fragment == PREDICATE_NONE)
		raise_no_fragment(maker->whole, row);

	ExecClearTuple(slot);
	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts * sizeof(bool));
	for (int attnum = -1; (attnum = bms_next_member(group->columns, attnum)) >= 0;)
	{
		int			place = group->places->attnums[attnum - 1];

		slot->tts_values[place - 1] = row->tts_values[attnum - 1];
		slot->tts_isnull[place - 1] = row->tts_isnull[attnum - 1];
	}
	if (group->fragment_column != InvalidAttrNumber)
	{
		slot->tts_values[group->fragment_column - 1] = Int32GetDatum(fragment);
		slot->tts_isnull[group->fragment_column - 1] = false;
	}
	foreach(cell, maker->digests)
	{
		Digest	   *digest = lfirst(cell);

		slot->tts_isnull[digest->column - 1] = key_read(&digest->reader, row) > 0;
		if (!slot->tts_isnull[digest->column - 1])
			slot->tts_values[digest->column - 1] = datumCopy(digest->reader.values[0], false, -1);
	}
	ExecStoreVirtualTuple(slot);
	return group->rows->fragment_homes[fragment];
}

static bool
part_is_unchanged(const GroupWriter *part, const RowChange *change)
{
	AttrNumber	fragment = part->maker.group->fragment_column;

	return change->old != NULL && change->new != NULL &&
		!columns_differ(part->maker.group->columns, change->old, change->new) &&
		(fragment == InvalidAttrNumber ||
		 part->old->tts_values[fragment - 1] == part->new->tts_values[fragment - 1]);
}

static Bitmapset *
places_in_group(const ColumnGroup *group, const Bitmapset *columns)
{
	Bitmapset  *places = NULL;

	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
	{
		if (bms_is_member(attnum, group->columns))
			places = bms_add_member(places, group->places->attnums[attnum - 1]);
	}
	return places;
}

static void
want_stamp(GroupWriter *part, TupleTableSlot *row, int home)
{
	if (row == NULL || part->writer->table->homes[home].replication != REPLICATE_MERGE)
		return;
	(void) key_read(&part->key, row);
	key_batch_add(&part->unstamped, part->key.values, part->key.isnull, home);
}

static void
note_existence(GroupWriter *part, const RowChange *own)
{
	if (!group_is_merged(part->maker.group) || is_placing_rows ||
		(own->old != NULL && own->new != NULL && !columns_differ(part->key.key->columns, own->old, own->new)))
		return;
	want_stamp(part, own->old, own->old_home);
	want_stamp(part, own->new, own->new_home);
}

/* Only the first part has a known address.  Its lock guards the others, which are found by key. */
bool
group_writers_write(List *writers, const RowChange *change, const Bitmapset *fresh)
{
	bool		has_moved = false;
	ListCell   *cell;

	foreach(cell, writers)
	{
		GroupWriter *part = lfirst(cell);
		RowChange	own = {.new_home = NO_HOME};

		if (change->old != NULL)
			own.old_home = take_part(&part->maker, change->old, own.old = part->old);
		if (change->new != NULL)
			own.new_home = take_part(&part->maker, change->new, own.new = part->new);
		if (cell == list_head(writers))
			own.tid = change->tid;
		else if (part_is_unchanged(part, change))
			continue;
		has_moved |= own.old != NULL && own.new != NULL && own.old_home != own.new_home;
		part->writer->checks->generated_columns = places_in_group(part->maker.group, fresh);
		note_existence(part, &own);
		writer_write(part->writer, &own);
		part->writer->checks->generated_columns = NULL;
	}
	return has_moved;
}

Size
group_writers_bytes(List *writers)
{
	Size		bytes = 0;
	ListCell   *cell;

	foreach(cell, writers)
		bytes += ((GroupWriter *) lfirst(cell))->writer->nbytes;
	return bytes;
}

static void
send_stamps(List *writers)
{
	List	   *requests = NIL;
	Stamp		stamp = 0;
	ListCell   *cell;

	foreach(cell, writers)
	{
		GroupWriter *part = lfirst(cell);

		if (part->unstamped.count == 0)
			continue;
		stamp = stamp != 0 ? stamp : clock_tick();
		requests = list_concat(requests, stamp_parts(&part->unstamped, stamp));
		begin_stamps(part, part->unstamped.context);
	}
	requests_run(requests);
}

/* Rivals for a key must meet in the same group first, or they would deadlock. */
void
group_writers_sync(List *writers)
{
	ListCell   *cell;

	foreach(cell, writers)
	{
		Writer	   *writer = ((GroupWriter *) lfirst(cell))->writer;

		if (cell == list_head(writers) || list_length(table_keys(writer->table)->unique) > 1)
			writer_sync(writer);
		else
			writer_flush(writer);
	}
	foreach(cell, writers)
		writer_sync(((GroupWriter *) lfirst(cell))->writer);
	send_stamps(writers);
}

bool
write_to_groups(Writer *whole, const RowChange *change)
{
	MemoryContext caller = MemoryContextSwitchTo(whole->batch_context);

	whole->only_row = whole->nrows == 0 ? copy_row(change->new) : NULL;
	MemoryContextSwitchTo(caller);
	return group_writers_write(whole->groups, change, reserve_given_values(whole, change));
}

void
sync_groups(Writer *whole)
{
	MemoryContext caller = CurrentMemoryContext;
	SavedRole	role;

	if (whole->groups == NIL)
		return;
	GetUserIdAndSecContext(&role.role, &role.security_context);
	PG_TRY();
	{
		group_writers_sync(whole->groups);
	}
	PG_CATCH();
	{
		if (geterrcode() != ERRCODE_UNIQUE_VIOLATION)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		role_restore(role);
		raise_for_split_table(whole->rel, whole->only_row);
	}
	PG_END_TRY();
}

void
group_writers_end(List *writers)
{
	ListCell   *cell;

	foreach(cell, writers)
	{
		Writer	   *writer = ((GroupWriter *) lfirst(cell))->writer;

		writer_end(writer);
		table_close(writer->rel, NoLock);
	}
}

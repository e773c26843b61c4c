/*
 * write_set.c
 *		All that one statement writes by the general path, and what follows from it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "catalog/triggers.h"
#include "executor/key_actions.h"
#include "executor/references.h"
#include "executor/writer.h"
#include "utils/rel.h"

WriteSet *
write_set_create(CommandId command_id)
{
	WriteSet   *set = palloc0(sizeof(WriteSet));

	set->context = CurrentMemoryContext;
	set->command_id = command_id;
	return set;
}

KeyChanges *
write_set_changes(WriteSet *set, ForeignKey *key, KeyEvent event)
{
	MemoryContext caller;
	KeyChanges *changes;

	set->is_unsettled |= children_follow(key);
	for (int i = list_length(set->changes) - 1; i >= 0; i--)
	{
		changes = list_nth(set->changes, i);
		if (changes->key == key && changes->event == event && changes->depth == set->depth &&
			!changes->is_taken)
			return changes;
	}

	caller = MemoryContextSwitchTo(set->context);
	changes = palloc0(sizeof(KeyChanges));
	changes->key = key;
	changes->event = event;
	changes->depth = set->depth;
	key_batch_init(&changes->old, &key->parent);
	key_batch_init(&changes->new, &key->parent);
	set->changes = lappend(set->changes, changes);
	MemoryContextSwitchTo(caller);
	return changes;
}

KeyBatch *
write_set_suspects(WriteSet *set, UniqueKey *unique, ForeignKey *reference, KeyColumns *source)
{
	MemoryContext caller;
	Suspects   *suspects;
	ListCell   *cell;

	foreach(cell, set->suspects)
	{
		if (((Suspects *) lfirst(cell))->keys.key == source)
			return &((Suspects *) lfirst(cell))->keys;
	}

	caller = MemoryContextSwitchTo(set->context);
	suspects = palloc(sizeof(Suspects));
	suspects->unique = unique;
	suspects->reference = reference;
	key_batch_init(&suspects->keys, source);
	set->suspects = lappend(set->suspects, suspects);
	MemoryContextSwitchTo(caller);
	return &suspects->keys;
}

bool
write_set_may_have_orphans(const WriteSet *set, const ForeignKey *key)
{
	ListCell   *cell;

	foreach(cell, set->suspects)
	{
		const ForeignKey *reference = ((Suspects *) lfirst(cell))->reference;

		if (reference != NULL && reference->declared == key->declared &&
			((Suspects *) lfirst(cell))->keys.key == &reference->child)
			return true;
	}
	return may_have_orphans(key);
}

/*
 * Another key's action tells a row's home from its parent, or from the parent
 * that the statement deleted.  So rows join a parent first, and leave one last.
 */
static int
urgency(const KeyChanges *changes)
{
	if (changes->event == KEYS_VACATED)
		return -1;
	return changes->event <= KEYS_ARRIVED ? 3 : changes->is_due ? 2 : children_follow(changes->key);
}

static KeyChanges *
next_changes(WriteSet *set, KeyEvent last_event)
{
	KeyChanges *next = NULL;
	ListCell   *cell;

	foreach(cell, set->changes)
	{
		KeyChanges *changes = lfirst(cell);

		if (changes->is_taken || changes->event > last_event)
			continue;
		changes->is_due = check_is_due(set, changes);
		if (next == NULL || urgency(changes) > urgency(next))
			next = changes;
	}
	return next;
}

static bool
removes_keys(const KeyChanges *changes)
{
	return changes->event == KEYS_DELETED || changes->event == KEYS_CHANGED;
}

static int
parents_first(const ListCell *a, const ListCell *b)
{
	return table_depth(((Writer *) lfirst(a))->table) - table_depth(((Writer *) lfirst(b))->table);
}

static void
follow_parents(WriteSet *set)
{
	/* The list grows meanwhile. */
	for (int i = 0; i < list_length(set->changes); i++)
	{
		KeyChanges *changes = list_nth(set->changes, i);

		if (changes->is_taken || !children_follow(changes->key))
			continue;
		if (removes_keys(changes))
			settle_children(set, changes);
		else
		{
			set->changes = list_delete_nth_cell(set->changes, i--);
			run_key_action(set, changes);
		}
	}
}

/* Under WITH, derived rows have waited for parents that another part may write. */
static void
place_held_rows(WriteSet *set)
{
	List	   *writers = list_copy(set->writers);
	ListCell   *cell;

	list_sort(writers, parents_first);
	foreach(cell, writers)
	{
		Writer	   *writer = lfirst(cell);

		if (!writer->places_last || writer->unplaced == NIL)
			continue;
		follow_parents(set);
		writer->places_last = false;
		writer_sync(writer);
		writer->places_last = true;
	}
	list_free(writers);
}

void
write_set_settle(WriteSet *set)
{
	if (!set->is_unsettled || set->has_orphans)
		return;
	write_set_sync(set);
	place_held_rows(set);
	follow_parents(set);
	CommandCounterIncrement();
	set->command_id = GetCurrentCommandId(false);
	set->is_unsettled = false;
	set->has_settled = has_sent_orphans_home = true;
}

static void
run_actions(WriteSet *set, KeyEvent last_event)
{
	KeyChanges *changes;

	while ((changes = next_changes(set, last_event)) != NULL)
	{
		Oid			child = changes->key->child.relid;

		if (set->is_unsettled && removes_keys(changes) &&
			(set->has_settled || (early_triggers_use(child, child) & USES_DERIVED_ROWS)))
			write_set_settle(set);
		changes->is_taken = true;
		run_key_action(set, changes);
	}
}

Triggers *
write_set_triggers(WriteSet *set, Relation rel, CmdType operation, Bitmapset *updated_columns)
{
	/*
	 * A BEFORE STATEMENT trigger sees what other parts of the statement have
	 * written.
	 */
	if (rel->trigdesc != NULL && relation_has_triggers(RelationGetRelid(rel), TRIGGER_TYPE_BEFORE))
		write_set_sync(set);
	return triggers_begin(&set->triggers, set->context, rel, operation, updated_columns);
}

void
write_set_flush(WriteSet *set)
{
	ListCell   *cell;

	foreach(cell, set->writers)
		writer_flush(lfirst(cell));
}

void
write_set_sync(WriteSet *set)
{
	ListCell   *cell;

	foreach(cell, set->writers)
		writer_sync(lfirst(cell));
}

/* Another statement's parent would not fetch the derived rows that wait for it. */
static bool
keys_have_work_left(const WriteSet *set)
{
	bool		has_work = false;
	ListCell   *cell;

	foreach(cell, set->changes)
		has_work |= removes_keys(lfirst(cell));
	foreach(cell, set->suspects)
	{
		const ForeignKey *key = ((Suspects *) lfirst(cell))->reference;

		has_work |= key != NULL && !children_follow(key);
	}
	return has_work;
}

static void
fire_triggers_before_keys(WriteSet *set)
{
	int			uses;

	if (!keys_have_work_left(set) || !trigger_queue_has_early(set->triggers, &uses))
		return;
	run_actions(set, KEYS_ARRIVED);
	if (uses & USES_DERIVED_ROWS)
		write_set_settle(set);
	trigger_queue_fire_early(set->triggers);
	set->has_undone_rows = true;
}

void
write_set_finish(WriteSet *set)
{
	ListCell   *cell;

	write_set_sync(set);
	list_sort(set->writers, parents_first);
	foreach(cell, set->writers)
	{
		run_actions(set, KEYS_ARRIVED);
		writer_end(lfirst(cell));
	}

	fire_triggers_before_keys(set);
	run_actions(set, KEYS_VACATED);
	foreach(cell, set->suspects)
	{
		((Suspects *) lfirst(cell))->rows_remain = set->changes == NIL && !set->has_undone_rows;
		check_or_defer(lfirst(cell), set->command_id);
	}
	trigger_queue_fire(set->triggers);
}

/*
 * write_set.c
 *		All that one statement writes by the general path, and what follows from it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "catalog/triggers.h"
#include "catalog/waiting_rows.h"
#include "executor/key_actions.h"
#include "executor/references.h"
#include "executor/writer.h"
#include "utils/rel.h"

/* A depth at which derived rows follow their parents, and no foreign key acts. */
#define ONLY_FOLLOWERS (-1)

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
	set->may_reuse_keys |= children_follow(key) && event != KEYS_DELETED;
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
		suspects = lfirst(cell);
		if (suspects->keys.key == source && suspects->depth == set->depth)
			return &suspects->keys;
	}

	if (key_is_suspended(reference))
		note_waiting_rows(reference);
	caller = MemoryContextSwitchTo(set->context);
	suspects = palloc(sizeof(Suspects));
	suspects->unique = unique;
	suspects->reference = reference;
	suspects->depth = set->depth;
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

static bool
removes_keys(const KeyChanges *changes)
{
	return changes->event == KEYS_DELETED || changes->event == KEYS_CHANGED;
}

static bool
has_actions_left(const WriteSet *set, bool only_on_followers)
{
	ListCell   *cell;

	foreach(cell, set->changes)
	{
		const KeyChanges *changes = lfirst(cell);

		if (!changes->is_taken && removes_keys(changes) && (!only_on_followers || children_follow(changes->key)))
			return true;
	}
	return false;
}

/*
 * An action tells a derived row's home from its parent, or from the parent that the
 * statement deleted.  So rows join a parent first, and leave one last.  Of the other
 * changes, those up to "depth" are taken.
 */
static KeyChanges *
next_changes(WriteSet *set, int depth)
{
	KeyChanges *next = NULL;
	ListCell   *cell;

	foreach(cell, set->changes)
	{
		KeyChanges *changes = lfirst(cell);

		if (changes->is_taken)
			continue;
		if (changes->event <= KEYS_ARRIVED)
			return changes;
		if (depth == ONLY_FOLLOWERS ||
			(changes->event == KEYS_VACATED ? has_actions_left(set, false) : changes->depth > depth))
			continue;
		changes->is_due = check_is_due(set, changes);
		if (next == NULL || changes->is_due > next->is_due)
			next = changes;
	}
	return next;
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

static bool
must_settle_before(const WriteSet *set, const KeyChanges *changes)
{
	Oid			child = changes->key->child.relid;

	if (!set->is_unsettled || !removes_keys(changes))
		return false;
	return set->has_settled || (early_triggers_use(child, child) & USES_DERIVED_ROWS) ||
		(set->may_reuse_keys && !only_checks(changes) && !changes->key->places_child &&
		 table_get(child)->follows_parent && has_actions_left(set, true));
}

static void
run_actions(WriteSet *set, int depth)
{
	KeyChanges *changes;

	while ((changes = next_changes(set, depth)) != NULL)
	{
		if (must_settle_before(set, changes))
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

static bool
level_may_meet_orphans(const WriteSet *set, bool only_early)
{
	ListCell   *cell;

	foreach(cell, set->changes)
	{
		const KeyChanges *changes = lfirst(cell);
		Oid			child = changes->key->child.relid;
		Bitmapset  *homes = NULL;

		if (changes->is_taken || !removes_keys(changes) || !children_follow(changes->key))
			continue;
		for (int i = 0; i < changes->old.count; i++)
			homes = bms_add_member(homes, changes->old.homes[i]);
		if (orphans_must_leave(table_get(child), homes, trigger_level_uses(set->triggers, only_early, child)))
			return true;
	}
	return false;
}

static void
fire_level(WriteSet *set, bool only_early)
{
	ListCell   *cell;

	if (has_actions_left(set, false) && (trigger_level_uses(set->triggers, only_early, InvalidOid) & USES_DERIVED_ROWS))
	{
		set->may_reuse_keys = true;
		if (level_may_meet_orphans(set, only_early))
			write_set_settle(set);
	}
	foreach(cell, set->suspects)
	{
		const ForeignKey *key = ((Suspects *) lfirst(cell))->reference;

		if (key != NULL && children_follow(key) && !key->deferral.is_deferrable)
			note_waiting_rows(key);
	}
	trigger_level_fire(set->triggers, only_early);
	set->has_undone_rows = true;
}

static void
check_suspects(WriteSet *set, int depth)
{
	ListCell   *cell;

	foreach(cell, set->suspects)
	{
		Suspects   *suspects = lfirst(cell);

		if (suspects->depth > depth)
			continue;
		suspects->rows_remain = set->changes == NIL && !set->has_undone_rows;
		check_or_defer(suspects, set->command_id);
		set->suspects = foreach_delete_current(set->suspects, cell);
	}
	set->has_orphans = false;
}

/*
 * PostgreSQL fires a row's triggers in the order of their names, those of its keys among
 * them, and queues the events of a cascade behind all that it has.  Here each step is
 * taken for all the rows of a level.
 */
static void
finish_level(WriteSet *set, int depth)
{
	bool		has_events = trigger_queue_begin_level(set->triggers);

	if (has_events && trigger_level_has_early(set->triggers))
		fire_level(set, true);
	run_actions(set, depth);
	check_suspects(set, depth);
	if (has_events)
		fire_level(set, false);
}

void
write_set_finish(WriteSet *set)
{
	ListCell   *cell;

	write_set_sync(set);
	list_sort(set->writers, parents_first);
	foreach(cell, set->writers)
	{
		run_actions(set, ONLY_FOLLOWERS);
		writer_end(lfirst(cell));
		set->may_reuse_keys |= ((Writer *) lfirst(cell))->rank > 0;
	}

	run_actions(set, ONLY_FOLLOWERS);
	for (int depth = 0; set->suspects != NIL || has_actions_left(set, false); depth++)
		finish_level(set, depth);
	trigger_queue_end(set->triggers);
}

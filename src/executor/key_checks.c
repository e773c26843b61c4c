/*
 * key_checks.c
 *		What the rows of a writer's batch ask of the table's keys.
 *
 * A row that moves is checked like a new one, since a probe that went from site
 * to site meanwhile could have missed it at both.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/partitions.h"
#include "catalog/waiting_rows.h"
#include "executor/given_keys.h"
#include "executor/key_checks.h"
#include "executor/references.h"
#include "executor/unique.h"
#include "executor/violation.h"
#include "utils/lsyscache.h"

typedef struct KeyCheck
{
	UniqueKey  *unique;			/* one of these two is set */
	ForeignKey *reference;
	KeyReader	reader;
	KeyBatch	keys;
	KeyBatch	moved;			/* unchanged references, whose parents are
								 * only locked */
	ExprState  *predicate;		/* of a partial index */
	ExprContext *econtext;
	AttrNumber	attnums[INDEX_MAX_KEYS];	/* of a unique key, in the
											 * writer's table */
} KeyCheck;

static KeyCheck *
make_check(UniqueKey *unique, ForeignKey *reference, KeyColumns *key)
{
	KeyCheck   *check = palloc(sizeof(KeyCheck));

	check->unique = unique;
	check->reference = reference;
	check->predicate = NULL;
	key_reader_init(&check->reader, key);
	check->keys.key = key;
	return check;
}

static void
add_unique_check(KeyChecks *checks, UniqueKey *unique)
{
	KeyCheck   *check = make_check(unique, NULL, &unique->key);

	if (unique->predicate != NIL)
	{
		check->predicate = ExecInitQual(unique->predicate, NULL);
		check->econtext = CreateStandaloneExprContext();
	}
	for (int i = 0; i < unique->key.ncolumns; i++)
	{
		check->attnums[i] = unique->key.attnums[i];
		if (check->attnums[i] != 0 && unique->key.relid != checks->table->relid)
			check->attnums[i] = get_attnum(checks->table->relid,
										   get_attname(unique->key.relid, check->attnums[i], false));
		if (OidIsValid(unique->sequences[i]) &&
			bms_is_member(check->attnums[i], checks->generated_columns))
			checks->generators = list_append_unique_oid(checks->generators, unique->sequences[i]);
	}
	checks->unique = lappend(checks->unique, check);
}

static List *
keys_in_force(const GlobalTable *table, List *keys)
{
	List	   *in_force = NIL;
	ListCell   *cell;

	foreach(cell, keys)
	{
		ForeignKey *key = key_in_force(lfirst(cell), table->relid);

		if (key != NULL)
			in_force = lappend(in_force, key);
	}
	return in_force;
}

/* Of a leaf's keys, the table has those that were not declared below it. */
static bool
is_to_be_added(const KeyChecks *checks, const GlobalTable *table, Oid declared_on)
{
	return table == checks->table || is_partition_of(declared_on, checks->table->relid);
}

static void
add_keys(KeyChecks *checks, GlobalTable *table)
{
	TableKeys  *keys = table_keys(table);
	ListCell   *cell;

	checks->has_unique_keys |= keys->exclusive != NIL;
	foreach(cell, keys->exclusive)
	{
		UniqueKey  *unique = lfirst(cell);

		if ((!unique->is_implied || unique->deferral.is_deferrable) &&
			is_to_be_added(checks, table, unique->declared_on))
			add_unique_check(checks, unique);
	}
	foreach(cell, keys_in_force(table, keys->references))
	{
		ForeignKey *key = lfirst(cell);

		if (is_to_be_added(checks, table, key->declared_on))
			checks->references = lappend(checks->references, make_check(NULL, key, &key->child));
	}
	foreach(cell, keys_in_force(table, keys->referenced_by))
	{
		if (is_to_be_added(checks, table, ((ForeignKey *) lfirst(cell))->parent.relid))
			checks->referenced_by = lappend(checks->referenced_by, lfirst(cell));
	}
}

/* The keys of a leaf are added at its first row, when the defaults have been evaluated. */
static void
add_generators_of_leaves(KeyChecks *checks)
{
	Relation	rel = table_open(checks->table->relid, NoLock);

	for (int attnum = -1; (attnum = bms_next_member(checks->generated_columns, attnum)) >= 0;)
	{
		Oid			sequence = sequence_of_column(rel, (AttrNumber) attnum);

		if (OidIsValid(sequence))
			checks->generators = list_append_unique_oid(checks->generators, sequence);
	}
	table_close(rel, NoLock);
}

KeyChecks *
key_checks_create(WriteSet *set, GlobalTable *table, const Bitmapset *generated_columns)
{
	KeyChecks  *checks = palloc0(sizeof(KeyChecks));

	checks->set = set;
	checks->table = table;
	checks->generated_columns = generated_columns;
	add_keys(checks, table);
	find_drawing_columns(checks);
	if (distinctive_leaves(table) != NIL)
		add_generators_of_leaves(checks);
	return checks;
}

static void
reset_checks(List *checks)
{
	ListCell   *cell;

	foreach(cell, checks)
	{
		KeyCheck   *check = lfirst(cell);

		key_batch_init(&check->keys, check->keys.key);
		check->moved = check->keys;
	}
}

bool
key_checks_add_leaf(KeyChecks *checks, GlobalTable *leaf, MemoryContext batch_context)
{
	int			nunique = list_length(checks->unique);
	int			nreferences = list_length(checks->references);
	MemoryContext caller;

	if (!list_member_oid(distinctive_leaves(checks->table), leaf->relid))
		return false;
	add_keys(checks, leaf);
	caller = MemoryContextSwitchTo(batch_context);
	reset_checks(list_copy_tail(checks->unique, nunique));
	reset_checks(list_copy_tail(checks->references, nreferences));
	MemoryContextSwitchTo(caller);
	return true;
}

void
key_checks_reset(KeyChecks *checks)
{
	reset_checks(checks->unique);
	reset_checks(checks->references);
	checks->reservations = NIL;
}

/* Reserves the values given by hand; returns whether one was generated here. */
static bool
key_is_generated(KeyChecks *checks, KeyCheck *check)
{
	const UniqueKey *unique = check->unique;
	MemoryContext caller = MemoryContextSwitchTo(check->keys.context);
	bool		is_generated = false;

	for (int i = 0; i < unique->key.ncolumns; i++)
	{
		bool		from_default = bms_is_member(check->attnums[i], checks->generated_columns);
		GlobalSequence sequence;
		int64		value;

		if (!OidIsValid(unique->sequences[i]) || check->reader.isnull[i] ||
			!sequence_get(unique->sequences[i], &sequence))
		{
			is_generated |= from_default && !OidIsValid(unique->sequences[i]);
			continue;
		}
		value = integer_value(check->reader.values[i], TupleDescAttr(unique->key.desc, i)->attlen);
		if (from_default && sequence_issuer(&sequence, value) == local_site())
			is_generated = true;
		else if (!unique->is_implied)
			checks->reservations = add_reservation(checks->reservations, &sequence, value);
	}
	MemoryContextSwitchTo(caller);
	return is_generated;
}

static bool
is_in_index(KeyCheck *check, TupleTableSlot *row)
{
	if (check->predicate == NULL)
		return true;
	check->econtext->ecxt_scantuple = row;
	return ExecQualAndReset(check->predicate, check->econtext);
}

static void
note_unique_key(KeyChecks *checks, KeyCheck *check, const RowChange *change)
{
	bool		is_new = change->old == NULL ||
		columns_differ(check->unique->columns, change->old, change->new);

	if ((!is_new && !row_moves(change)) || !is_in_index(check, change->new) ||
		(key_read(&check->reader, change->new) > 0 && !check->unique->nulls_are_equal) ||
		(is_new && !is_exclusion_key(&check->unique->key) && key_is_generated(checks, check) &&
		 !check->unique->is_implied))
		return;
	key_batch_add(&check->keys, check->reader.values, check->reader.isnull, change->new_home);
}

/* False if it is null, and so needs no parent. */
static bool
read_reference(KeyReader *reader, const ForeignKey *key, TupleTableSlot *row)
{
	int			nulls = key_read(reader, row);

	if (nulls > 0 && nulls < key->child.ncolumns && key->match == FKCONSTR_MATCH_FULL)
		raise_partly_null(key);
	return nulls == 0;
}

static void
note_reference(KeyCheck *check, const RowChange *change)
{
	const ForeignKey *key = check->reference;
	bool		is_new = change->old == NULL || change->changes_leaf ||
		columns_differ(key->child.columns, change->old, change->new);

	if (!is_new && !row_moves(change))
		return;
	if (is_new ? read_reference(&check->reader, key, change->new) :
		key_read(&check->reader, change->new) == 0)
		key_batch_add(is_new ? &check->keys : &check->moved,
					  check->reader.values, check->reader.isnull, change->new_home);
}

static void
add_key_change(WriteSet *set, ForeignKey *key, KeyEvent event, TupleTableSlot *old, int old_home,
			   const RowChange *change)
{
	KeyChanges *changes;
	KeyReader	reader;

	key_reader_init(&reader, key->referenced);
	if (key_read(&reader, old) > 0)
		return;
	changes = write_set_changes(set, key, event);
	key_batch_add(&changes->old, reader.values, reader.isnull, old_home);
	if (change->new != NULL)
	{
		(void) key_read(&reader, change->new);
		key_batch_add(&changes->new, reader.values, reader.isnull, change->new_home);
	}
}

static void
note_referenced_key(WriteSet *set, ForeignKey *key, const RowChange *change)
{
	bool		key_differs = change->old == NULL || change->new == NULL ||
		columns_differ(key->referenced->columns, change->old, change->new);

	if (change->old != NULL && key_differs)
		add_key_change(set, key, change->new ? KEYS_CHANGED : KEYS_DELETED, change->old,
					   change->old_home, change);
	if (change->new == NULL || !children_follow(key))
		return;
	if (!key_differs && change->new_home != change->old_home)
		add_key_change(set, key, KEYS_MOVED, change->old, change->old_home, change);
	if (key_differs && change->new_home != 0 && write_set_may_have_orphans(set, key))
		add_key_change(set, key, KEYS_ARRIVED, change->new, 0, change);
}

void
key_checks_note(KeyChecks *checks, const GlobalTable *table, const RowChange *change,
				bool parent_is_locked)
{
	ListCell   *cell;

	foreach(cell, checks->referenced_by)
	{
		if (((ForeignKey *) lfirst(cell))->referenced->relid == table->relid)
			note_referenced_key(checks->set, lfirst(cell), change);
	}
	if (change->new == NULL)
		return;
	foreach(cell, checks->unique)
	{
		if (((KeyCheck *) lfirst(cell))->unique->key.relid == table->relid)
			note_unique_key(checks, lfirst(cell), change);
	}
	foreach(cell, checks->references)
	{
		ForeignKey *key = ((KeyCheck *) lfirst(cell))->reference;

		if (key->child.relid == table->relid && !(parent_is_locked && key->places_child))
			note_reference(lfirst(cell), change);
	}
}

static int *
lock_parents_of(const KeyChecks *checks, ForeignKey *key, const KeyBatch *keys, ParentsSought sought)
{
	return key->is_colocated ? lock_nearby_parents(key, keys, sought) :
		lock_parents(key, keys, sought, checks->set->command_id);
}

void
key_checks_run_references(KeyChecks *checks)
{
	ListCell   *cell;

	foreach(cell, checks->references)
	{
		KeyCheck   *check = lfirst(cell);
		ForeignKey *key = check->reference;
		int		   *homes = NULL;

		if (check->moved.count > 0)
			(void) lock_parents_of(checks, key, &check->moved, LATEST_PARENTS);
		if (check->keys.count == 0)
			continue;

		/*
		 * To lock a deferred key's parents now could deadlock with a later
		 * FOR UPDATE.
		 */
		if (!IsTransactionBlock() || !is_deferred(&key->deferral) || children_follow(key))
			homes = lock_parents_of(checks, key, &check->keys, VISIBLE_PARENTS);
		for (int i = 0; i < check->keys.count; i++)
		{
			if (homes == NULL || homes[i] == NO_HOME)
				key_batch_add_from(write_set_suspects(checks->set, NULL, key, &key->child),
								   &check->keys, i);
		}
	}
}

bool
key_checks_has_unique(const KeyChecks *checks)
{
	ListCell   *cell;

	foreach(cell, checks->unique)
	{
		if (((KeyCheck *) lfirst(cell))->keys.count > 0)
			return true;
	}
	return false;
}

void
key_checks_run_unique(KeyChecks *checks)
{
	ListCell   *cell;

	foreach(cell, checks->unique)
	{
		KeyCheck   *check = lfirst(cell);
		UniqueKey  *unique = check->unique;

		if (check->keys.count > 0 && unique->deferral.is_deferrable)
			count_unique_keys(table_get(unique->key.relid), unique, &check->keys,
							  write_set_suspects(checks->set, unique, NULL, &unique->key));
		else if (check->keys.count > 0)
			check_unique_keys(table_get(unique->key.relid), unique, &check->keys);
	}
}

bool
key_checks_fit_one_site(const KeyChecks *checks)
{
	ListCell   *cell;

	foreach(cell, checks->references)
	{
		KeyCheck   *check = lfirst(cell);

		if (check->moved.count > 0 || (check->keys.count > 0 && !check->reference->is_colocated))
			return false;
	}
	return !key_checks_has_unique(checks) && checks->reservations == NIL;
}

bool
key_checks_are_empty(const KeyChecks *checks)
{
	ListCell   *cell;

	foreach(cell, checks->references)
	{
		if (((KeyCheck *) lfirst(cell))->keys.count > 0)
			return false;
	}
	return key_checks_fit_one_site(checks);
}

/* A deferred check has its turn too, as the commit comes next. */
void
key_checks_leave_to(KeyChecks *checks, int site)
{
	ListCell   *cell;

	foreach(cell, checks->references)
		require_parents_at(((KeyCheck *) lfirst(cell))->reference,
						   &((KeyCheck *) lfirst(cell))->keys, site);
}

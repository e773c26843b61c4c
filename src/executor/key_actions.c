/*
 * key_actions.c
 *		What foreign keys do when referenced rows change or move.
 *
 * Each action finds the children of a batch of keys, locks them, and passes them
 * to a writer, as a command of its own and with the rights of their owner.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/partitions.h"
#include "catalog/session.h"
#include "catalog/triggers.h"
#include "executor/key_actions.h"
#include "executor/references.h"
#include "executor/row_lock.h"
#include "executor/trigger_call.h"
#include "executor/violation.h"
#include "executor/writer.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/lsyscache.h"

#define ROWS_PER_LOCK 1000

/* Not one of PostgreSQL's actions: the rows only go to another home. */
#define ACTION_FOLLOW '>'

typedef struct Action
{
	WriteSet   *set;
	ForeignKey *key;
	char		kind;
	bool		is_delete;		/* of the parent */
	KeyBatch	old;
	KeyBatch	new;

	/* For changing the children. */
	Triggers   *triggers;
	Writer	   *writer;
	EState	   *estate;
	ResultRelInfo *info;
	TupleTableSlot *old_row;
	TupleTableSlot *new_row;
	ExprState  *assignments[INDEX_MAX_KEYS];	/* NULL where a column stays */
	KeyReader	reader;
	KeyComparator comparator;
	bool		leaves_children;	/* a trigger kept some as they were */
} Action;

/* For CASCADE, the parent's new values come in as parameters. */
static Node *
assigned_value(const Action *action, Relation rel, int column)
{
	AttrNumber	attnum = action->key->child_attnums[column];
	Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	Node	   *value = NULL;

	if (action->kind == FKCONSTR_ACTION_SETDEFAULT)
		value = build_column_default(rel, attnum);
	else if (action->kind == FKCONSTR_ACTION_CASCADE)
	{
		Param	   *param = makeNode(Param);

		param->paramkind = PARAM_EXTERN;
		param->paramid = column + 1;
		param->paramtype = TupleDescAttr(action->key->parent.desc, column)->atttypid;
		param->paramtypmod = -1;
		value = (Node *) param;
	}
	if (value == NULL)
		value = (Node *) makeNullConst(getBaseType(attr->atttypid), -1, InvalidOid);

	value = coerce_to_target_type(NULL, value, exprType(value), attr->atttypid, attr->atttypmod,
								  COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
	if (value == NULL)
		ereport(ERROR,
				errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cannot assign the referenced key to column \"%s\"", NameStr(attr->attname)));
	assign_expr_collations(NULL, value);
	return value;
}

static bool
assigns_columns(const Action *action)
{
	return action->kind != ACTION_FOLLOW &&
		!(action->kind == FKCONSTR_ACTION_CASCADE && action->is_delete);
}

static bool
assigns_column(const Action *action, int column)
{
	return assigns_columns(action) &&
		(!action->is_delete ||
		 bms_is_member(action->key->child_attnums[column], action->key->delete_set_columns));
}

static void
begin_writing(Action *action, Relation rel)
{
	ForeignKey *key = action->key;

	(void) GetCurrentCommandId(true);
	CommandCounterIncrement();
	action->writer = writer_begin(action->set, rel, GetCurrentCommandId(true), NULL);
	action->estate = CreateExecutorState();
	action->estate->es_param_list_info = makeParamList(key->parent.ncolumns);
	action->info = makeNode(ResultRelInfo);
	InitResultRelInfo(action->info, rel, 0, NULL, 0);
	action->old_row = ExecInitExtraTupleSlot(action->estate, RelationGetDescr(rel), &TTSOpsHeapTuple);
	action->new_row = ExecInitExtraTupleSlot(action->estate, RelationGetDescr(rel), &TTSOpsVirtual);
	key_reader_init(&action->reader, &key->child);
	key_comparator_init(&action->comparator, &key->child, key->parent.operand_types);

	for (int i = 0; i < key->child.ncolumns; i++)
	{
		if (assigns_column(action, i))
			action->assignments[i] = ExecPrepareExpr((Expr *) assigned_value(action, rel, i),
													 action->estate);
	}
}

static void
end_writing(Action *action)
{
	writer_end(action->writer);
	ExecResetTupleTable(action->estate->es_tupleTable, false);
	FreeExecutorState(action->estate);
}

static TupleTableSlot *
assign_columns(Action *action, int key_number)
{
	TupleTableSlot *row = ExecClearTuple(action->new_row);
	TupleDesc	desc = row->tts_tupleDescriptor;
	ExprContext *econtext = GetPerTupleExprContext(action->estate);
	ParamExternData *params = action->estate->es_param_list_info->params;

	slot_getallattrs(action->old_row);
	memcpy(row->tts_values, action->old_row->tts_values, desc->natts * sizeof(Datum));
	memcpy(row->tts_isnull, action->old_row->tts_isnull, desc->natts * sizeof(bool));
	for (int i = 0; i < action->key->child.ncolumns; i++)
	{
		int			column = action->key->child_attnums[i] - 1;

		if (action->kind == FKCONSTR_ACTION_CASCADE)
		{
			params[i].ptype = TupleDescAttr(action->new.key->desc, i)->atttypid;
			params[i].value = key_values(&action->new, key_number)[i];
			params[i].isnull = key_isnull(&action->new, key_number)[i];
		}
		if (action->assignments[i] != NULL)
			row->tts_values[column] = ExecEvalExprSwitchContext(action->assignments[i], econtext,
																&row->tts_isnull[column]);
	}
	return ExecStoreVirtualTuple(row);
}

static bool
still_references(Action *action, int key_number)
{
	return key_read(&action->reader, action->old_row) == 0 &&
		key_compare(&action->comparator, action->reader.values, action->reader.isnull,
					key_values(&action->old, key_number), key_isnull(&action->old, key_number)) == 0;
}

static void
require_successors(const Action *action, const KeyBatch *keys)
{
	int		   *homes = lock_parents(action->key, keys, LATEST_PARENTS, action->set->command_id);

	for (int i = 0; i < keys->count; i++)
	{
		if (homes[i] == NO_HOME)
			raise_still_referenced(action->key, keys, i, false);
	}
}

static void
change_child(Action *action, const Match *match, const RowLock *lock)
{
	RowChange	change = {.old = action->old_row,.old_home = match->home,.tid = lock->tid,
	.new_home = NO_HOME};
	MemoryContext caller;
	bool		is_wanted;

	ResetPerTupleExprContext(action->estate);
	ExecStoreHeapTuple(lock->row, action->old_row, false);
	if (!still_references(action, match->key))
		return;

	if (action->kind == ACTION_FOLLOW)
	{
		change.new = change.old;
		change.new_home = action->new.homes[match->key];
	}
	else if (assigns_columns(action))
		change.new = assign_columns(action, match->key);

	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(action->estate));
	is_wanted = writer_admit(action->writer, action->triggers, &change);
	MemoryContextSwitchTo(caller);
	action->leaves_children |= !is_wanted ||
		(assigns_columns(action) &&
		 !columns_differ(action->key->child.columns, change.old, change.new));
	if (!is_wanted)
		return;
	if (assigns_columns(action))
		complete_row(action->writer, action->info, action->estate, change.new, CMD_INSERT);

	/* The default may be the very key that is gone. */
	if (action->kind == FKCONSTR_ACTION_SETDEFAULT &&
		!columns_differ(action->key->child.columns, change.old, change.new))
	{
		KeyBatch	key = key_batch_slice(&action->old, match->key);

		key.count = 1;
		require_successors(action, &key);
	}
	writer_write(action->writer, &change);
	writer_after_row(action->writer, action->triggers, &change);
}

static void
change_children(Action *action, Relation rel, const Matches *children)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb children",
												  ALLOCSET_DEFAULT_SIZES);
	RowLock    *locks = palloc(Min(children->count, ROWS_PER_LOCK) * sizeof(RowLock));
	LockRules	rules = {.mode = assigns_columns(action) ? LockTupleNoKeyExclusive : LockTupleExclusive,
	.wait_policy = LockWaitBlock,.will_write = true,.returns_rows = true};

	begin_writing(action, rel);
	rules.command_id = action->writer->encoder.command_id;
	rules.snapshot = snapshot_for_keys();
	for (int start = 0; start < children->count; start += ROWS_PER_LOCK)
	{
		const Match *matches = children->items + start;
		int			count = Min(children->count - start, ROWS_PER_LOCK);
		MemoryContext caller = MemoryContextSwitchTo(context);

		for (int i = 0; i < count; i++)
		{
			locks[i].site = matches[i].site;
			locks[i].leaf = matches[i].leaf;
			locks[i].tid = matches[i].tid;
		}
		lock_rows(rel, locks, count, &rules);
		for (int i = 0; i < count; i++)
		{
			if (locks[i].outcome != ROW_SKIPPED)
				change_child(action, &matches[i], &locks[i]);
		}
		writer_flush(action->writer);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	end_writing(action);
}

static Triggers *
begin_triggers(const Action *action, Relation rel)
{
	ForeignKey *key = action->key;
	Bitmapset  *updated = NULL;

	if (action->kind == ACTION_FOLLOW)
		return NULL;
	for (int i = 0; i < key->child.ncolumns; i++)
	{
		if (assigns_column(action, i))
			updated = bms_add_member(updated,
									 key->child_attnums[i] - FirstLowInvalidHeapAttributeNumber);
	}
	return write_set_triggers(action->set, rel, updated ? CMD_UPDATE : CMD_DELETE, updated);
}

/* Statement triggers fire even if there are none. */
static void
act_on_children(void *arg)
{
	Action	   *action = arg;
	Relation	rel = table_open(action->key->child.relid, RowExclusiveLock);
	SavedRole	role;
	Matches		children;

	/*
	 * Not as a restricted operation, since the triggers are an ordinary
	 * statement's.
	 */
	GetUserIdAndSecContext(&role.role, &role.security_context);
	SetUserIdAndSecContext(rel->rd_rel->relowner,
						   role.security_context | SECURITY_LOCAL_USERID_CHANGE |
						   SECURITY_NOFORCE_RLS);
	action->triggers = begin_triggers(action, rel);
	children = find_children(action->key, &action->old, true, true, action->set->command_id);
	if (action->kind == ACTION_FOLLOW)
		leave_out_held_rows(action->set, &children);
	if (children.count > 0)
		change_children(action, rel, &children);
	triggers_end(action->triggers);
	role_restore(role);
	table_close(rel, NoLock);
}

/* Send the children of keys that lost their row to its successor, or to home 0.  Updates "keys". */
static void
rehome_children(const Action *action, const KeyBatch *keys)
{
	Action		follow = {.set = action->set,.key = action->key,.kind = ACTION_FOLLOW};
	int		   *homes = lock_parents(action->key, keys, LATEST_PARENTS, action->set->command_id);

	key_batch_init(&follow.old, keys->key);
	key_batch_init(&follow.new, keys->key);
	for (int i = 0; i < keys->count; i++)
	{
		int			home = Max(homes[i], 0);
		KeyChanges *later = NULL;

		if (home == keys->homes[i])
			continue;
		if (homes[i] == NO_HOME && action->kind == FKCONSTR_ACTION_NOACTION &&
			!action->key->deferral.is_deferrable)
		{
			action->set->has_orphans = true;
			continue;
		}
		if (homes[i] == NO_HOME)
			later = write_set_changes(action->set, action->key, KEYS_VACATED);
		key_batch_add_from(later ? &later->old : &follow.old, keys, i);
		key_batch_add(later ? &later->new : &follow.new, key_values(keys, i),
					  key_isnull(keys, i), home);
		keys->homes[i] = home;
	}
	act_on_children(&follow);
}

void
settle_children(WriteSet *set, KeyChanges *changes)
{
	Action		action = {.set = set,.key = changes->key,.kind = ACTION_FOLLOW};

	for (; changes->nsettled < changes->old.count; changes->nsettled += action.old.count)
	{
		action.old = key_batch_slice(&changes->old, changes->nsettled);
		rehome_children(&action, &action.old);
	}
}

/* Under NO ACTION, another row may have taken the key, or yet will. */
static void
check_for_children(const Action *action, bool is_due)
{
	ForeignKey *key = action->key;
	Matches		children = find_children(key, &action->old, true, false, action->set->command_id);
	bool	   *is_noted = palloc0(action->old.count);
	KeyBatch	referenced;

	key_batch_init(&referenced, &key->parent);
	for (Match *match = children.items; match < children.items + children.count; match++)
	{
		if (action->kind == FKCONSTR_ACTION_RESTRICT)
			raise_still_referenced(key, &action->old, match->key, true);
		if (!is_noted[match->key])
		{
			key_batch_add_from(&referenced, &action->old, match->key);
			key_batch_add_from(write_set_suspects(action->set, NULL, key, &key->parent),
							   &action->old, match->key);
		}
		is_noted[match->key] = true;
	}
	if (referenced.count > 0 && is_due)
		require_successors(action, &referenced);
	if (referenced.count > 0 && children_follow(key))
		rehome_children(action, &referenced);
}

/* Children of a key that the statement took from another row are not waiting. */
static KeyChanges *
without_reused_keys(const WriteSet *set, const KeyChanges *arrivals)
{
	KeyChanges *rest = memcpy(palloc(sizeof(KeyChanges)), arrivals, sizeof(KeyChanges));
	bool	   *is_reused = palloc0(arrivals->new.count);
	KeySorter	sorter;
	ListCell   *cell;

	key_sorter_init(&sorter, &arrivals->new, arrivals->new.key);
	foreach(cell, set->changes)
	{
		const KeyChanges *other = lfirst(cell);

		if (other->event < KEYS_DELETED ||
			other->key->deferral.constraint != arrivals->key->deferral.constraint)
			continue;
		for (int i = 0; i < other->old.count; i++)
		{
			int			first;
			int			end = key_sorter_find(&sorter, key_values(&other->old, i),
											  key_isnull(&other->old, i), &first);

			while (first < end)
				is_reused[sorter.order[first++]] = true;
		}
	}

	key_batch_init(&rest->old, arrivals->old.key);
	key_batch_init(&rest->new, arrivals->new.key);
	for (int i = 0; i < arrivals->new.count; i++)
	{
		if (is_reused[i])
			continue;
		key_batch_add_from(&rest->old, &arrivals->old, i);
		key_batch_add_from(&rest->new, &arrivals->new, i);
	}
	return rest;
}

static char
action_kind(const KeyChanges *changes)
{
	if (changes->event == KEYS_DELETED)
		return changes->key->on_delete;
	return changes->event == KEYS_CHANGED ? changes->key->on_update : ACTION_FOLLOW;
}

bool
only_checks(const KeyChanges *changes)
{
	return action_kind(changes) == FKCONSTR_ACTION_NOACTION || action_kind(changes) == FKCONSTR_ACTION_RESTRICT;
}

/* The keys of one row take their turns in the order of their making. */
static bool
surely_comes_later(const KeyChanges *action, const KeyChanges *check)
{
	if (action->depth != check->depth)
		return action->depth > check->depth;
	return action->old.count == 1 && check->old.count == 1 && action->key->declared > check->key->declared &&
		action->key->child.relid == check->key->child.relid &&
		action->key->parent.index == check->key->parent.index &&
		keys_are_identical(&check->key->parent, key_values(&action->old, 0), key_values(&check->old, 0));
}

static bool
may_mend(const KeyChanges *action, const KeyChanges *check)
{
	Oid			changed = action->key->child.relid;

	return action->depth < check->depth ||
		partition_root(changed) == partition_root(check->key->child.relid) ||
		partition_root(changed) == partition_root(check->key->parent.relid) ||
		(early_triggers_use(changed, InvalidOid) & USES_WRITES);
}

bool
check_is_due(const WriteSet *set, const KeyChanges *check)
{
	ListCell   *cell;

	if (!only_checks(check) ||
		(action_kind(check) == FKCONSTR_ACTION_NOACTION && is_deferred(&check->key->deferral)))
		return false;
	foreach(cell, set->changes)
	{
		const KeyChanges *action = lfirst(cell);

		if (!action->is_taken && action_kind(action) != ACTION_FOLLOW && !only_checks(action) &&
			!surely_comes_later(action, check) && may_mend(action, check))
			return false;
	}
	return true;
}

void
run_key_action(WriteSet *set, const KeyChanges *changes)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb key action",
												  ALLOCSET_DEFAULT_SIZES);
	char		kind = action_kind(changes);
	int			depth = set->depth;

	set->depth = changes->depth + !only_checks(changes);
	if (changes->event == KEYS_ARRIVED)
		changes = without_reused_keys(set, changes);

	for (int start = 0; start < changes->old.count; start += KEYS_PER_REQUEST)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Action		action = {.set = set,.key = changes->key,.kind = kind};

		action.is_delete = changes->event == KEYS_DELETED;
		action.old = key_batch_slice(&changes->old, start);
		if (!action.is_delete)
			action.new = key_batch_slice(&changes->new, start);

		if (only_checks(changes))
			check_for_children(&action, changes->is_due);
		else
			run_as_key_trigger(act_on_children, &action);
		if (action.leaves_children && children_follow(action.key))
			rehome_children(&action, &action.old);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	MemoryContextDelete(context);
	set->depth = depth;
}

/*
 * deferral.c
 *		Checks that wait for the end of a statement or of the transaction.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/waiting_rows.h"
#include "executor/deferral.h"
#include "executor/references.h"
#include "executor/trigger_call.h"
#include "executor/unique.h"
#include "executor/violation.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/* PostgreSQL keeps what SET CONSTRAINTS said to itself. */
typedef struct Setting
{
	int			nest_level;
	char	   *name;			/* NULL for ALL */
	List	   *schemas;		/* that the name was sought in */
	bool		is_deferred;
} Setting;

/* Both are in TopTransactionContext. */
static List *settings = NIL;
static List *deferred = NIL;

static const Deferral *
deferral_of(const Suspects *suspects)
{
	return suspects->unique ? &suspects->unique->deferral : &suspects->reference->deferral;
}

static bool
setting_covers(const Setting *setting, Oid constraint)
{
	HeapTuple	tuple;
	Form_pg_constraint form;

	if (setting->name == NULL)
		return true;
	tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
	if (!HeapTupleIsValid(tuple))
		return false;
	form = (Form_pg_constraint) GETSTRUCT(tuple);
	return (strcmp(NameStr(form->conname), setting->name) == 0 &&
			list_member_oid(setting->schemas, form->connamespace)) ||
		setting_covers(setting, form->conparentid);
}

bool
is_deferred(const Deferral *deferral)
{
	for (int i = list_length(settings) - 1; i >= 0 && deferral->is_deferrable; i--)
	{
		const Setting *setting = list_nth(settings, i);

		if (setting_covers(setting, deferral->constraint))
			return setting->is_deferred;
	}
	return deferral->initially_deferred;
}

static void
check_references(const Suspects *suspects, const KeyBatch *keys, CommandId command_id)
{
	ForeignKey *key = suspects->reference;
	bool		came_from_child = keys->key == &key->child;
	int		   *homes = lock_parents(key, keys, came_from_child ? VISIBLE_PARENTS : LATEST_PARENTS,
									 command_id);
	KeyBatch	missing;
	Matches		children;

	key_batch_init(&missing, keys->key);
	for (int i = 0; i < keys->count; i++)
	{
		if (homes[i] != NO_HOME)
			continue;
		if (came_from_child && suspects->rows_remain)
			raise_missing_parent(key, keys, i);
		key_batch_add_from(&missing, keys, i);
	}

	children = find_children(key, &missing, !came_from_child && !key->deferral.is_deferrable, false,
							 command_id);
	if (children.count > 0 && came_from_child)
		raise_missing_parent(key, &missing, children.items[0].key);
	if (children.count > 0)
		raise_still_referenced(key, &missing, children.items[0].key, false);
	if (children_follow(key))
		require_children_with_parents(key, keys, homes);
}

static void
check_suspects(const Suspects *suspects, CommandId command_id)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb checks",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (int start = 0; start < suspects->keys.count; start += KEYS_PER_REQUEST)
	{
		KeyBatch	slice = key_batch_slice(&suspects->keys, start);

		if (suspects->unique != NULL)
			count_unique_keys(table_require(slice.key->relid), suspects->unique, &slice, NULL);
		else
			check_references(suspects, &slice, command_id);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

static void
defer(const Suspects *suspects)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Suspects   *kept = NULL;
	ListCell   *cell;

	foreach(cell, deferred)
	{
		if (((Suspects *) lfirst(cell))->keys.key == suspects->keys.key && ((Suspects *) lfirst(cell))->passed_level == 0)
			kept = lfirst(cell);
	}
	if (kept == NULL)
	{
		kept = memcpy(palloc(sizeof(Suspects)), suspects, sizeof(Suspects));
		kept->rows_remain = false;
		kept->passed_level = 0;
		key_batch_init(&kept->keys, suspects->keys.key);
		deferred = lappend(deferred, kept);
	}
	for (int i = 0; i < suspects->keys.count; i++)
		key_batch_add_from(&kept->keys, &suspects->keys, i);
	MemoryContextSwitchTo(caller);
}

void
check_or_defer(const Suspects *suspects, CommandId command_id)
{
	if (suspects->keys.count == 0)
		return;
	if (is_deferred(deferral_of(suspects)))
		defer(suspects);
	else
		check_suspects(suspects, command_id);
}

bool
has_deferred_checks(void)
{
	return deferred != NIL || has_deferred_triggers(InvalidOid);
}

/* If so they are locked, and need no later check.  A suspended key's time is up. */
static bool
parents_are_there(const Suspects *suspects)
{
	ForeignKey *key = suspects->reference;
	bool		has_all = key != NULL && suspects->keys.key == &key->child && !children_follow(key);

	PushActiveSnapshot(GetTransactionSnapshot());
	for (int start = 0; has_all && start < suspects->keys.count; start += KEYS_PER_REQUEST)
	{
		KeyBatch	slice = key_batch_slice(&suspects->keys, start);
		int		   *homes = lock_parents(key, &slice, VISIBLE_PARENTS, GetCurrentCommandId(false));

		for (int i = 0; i < slice.count; i++)
			has_all &= homes[i] != NO_HOME;
	}
	if (key_is_suspended(key))
	{
		check_suspects(suspects, GetCurrentCommandId(false));
		has_all = true;
	}
	PopActiveSnapshot();
	return has_all;
}

void
require_no_deferred_checks(Oid relid)
{
	bool		has_any = has_deferred_triggers(relid);
	ListCell   *cell;

	foreach(cell, deferred)
	{
		Suspects   *suspects = lfirst(cell);
		ForeignKey *key = suspects->reference;

		if (key ? key->child.relid != relid && key->parent.relid != relid : suspects->keys.key->relid != relid)
			continue;
		if (suspects->passed_level == 0 && parents_are_there(suspects))
			suspects->passed_level = GetCurrentTransactionNestLevel();
		has_any |= suspects->passed_level == 0;
	}
	if (has_any)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot change table \"%s\" because it has deferred checks pending",
					   get_rel_name(relid)),
				errhint("Use SET CONSTRAINTS ALL IMMEDIATE first."));
}

bool
may_have_orphans(const ForeignKey *key)
{
	ListCell   *cell;

	foreach(cell, deferred)
	{
		if (declared_constraint(deferral_of(lfirst(cell))->constraint) == key->declared)
			return true;
	}
	return rows_wait_for(key);
}

static void
run_deferred_checks(bool is_commit)
{
	ListCell   *cell;

	PushActiveSnapshot(GetTransactionSnapshot());
	fire_deferred_triggers(is_commit);
	foreach(cell, deferred)
	{
		Suspects   *suspects = lfirst(cell);
		const Deferral *deferral = deferral_of(suspects);

		if (!is_commit && is_deferred(deferral))
			continue;
		if (suspects->passed_level == 0 && SearchSysCacheExists1(CONSTROID, ObjectIdGetDatum(deferral->constraint)))
			check_suspects(suspects, GetCurrentCommandId(false));

		/* Rolling back to a savepoint could undo what made them pass. */
		if (!IsSubTransaction())
			deferred = foreach_delete_current(deferred, cell);
	}
	PopActiveSnapshot();
}

static void
add_setting(const RangeVar *name, bool is_deferred)
{
	Setting    *setting = palloc0(sizeof(Setting));

	setting->nest_level = GetCurrentTransactionNestLevel();
	setting->is_deferred = is_deferred;
	if (name != NULL)
	{
		setting->name = pstrdup(name->relname);
		setting->schemas = name->schemaname ?
			list_make1_oid(get_namespace_oid(name->schemaname, false)) : fetch_search_path(true);
	}
	settings = lappend(settings, setting);
}

void
set_constraints(const ConstraintsSetStmt *stmt)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	ListCell   *cell;

	if (stmt->constraints == NIL)
		add_setting(NULL, stmt->deferred);
	foreach(cell, stmt->constraints)
		add_setting(lfirst(cell), stmt->deferred);
	MemoryContextSwitchTo(caller);

	if (!stmt->deferred && has_deferred_checks())
		run_deferred_checks(false);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if ((event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) && has_deferred_checks())
		run_deferred_checks(true);
	settings = deferred = NIL;
	forget_waiting_rows();
	deferred_triggers_forget();
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	int			level = GetCurrentTransactionNestLevel();
	ListCell   *cell;

	if (event == SUBXACT_EVENT_ABORT_SUB)
		deferred_triggers_undo(id);
	foreach(cell, deferred)
	{
		Suspects   *suspects = lfirst(cell);

		if (suspects->passed_level >= level && event == SUBXACT_EVENT_ABORT_SUB)
			suspects->passed_level = 0;
		else if (suspects->passed_level >= level && event == SUBXACT_EVENT_COMMIT_SUB)
			suspects->passed_level--;
	}
	foreach(cell, settings)
	{
		Setting    *setting = lfirst(cell);

		if (setting->nest_level >= level && event == SUBXACT_EVENT_ABORT_SUB)
			settings = foreach_delete_current(settings, cell);
		else if (setting->nest_level >= level && event == SUBXACT_EVENT_COMMIT_SUB)
			setting->nest_level--;
	}
}

/* The last callback to be registered runs first, so this follows commit_init. */
void
deferral_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

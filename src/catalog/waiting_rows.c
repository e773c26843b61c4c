/*
 * waiting_rows.c
 *		Derived rows that wait in home 0 for a parent, under a key that is not deferrable.
 */
#include "postgres.h"

#include "catalog/placement.h"
#include "catalog/triggers.h"
#include "catalog/waiting_rows.h"
#include "nodes/parsenodes.h"
#include "utils/memutils.h"
#include "utils/plancache.h"

typedef struct SuspendedKey
{
	ForeignKey	key;
	const ForeignKey *original;
} SuspendedKey;

/* Both are in TopTransactionContext. */
static List *suspended_keys = NIL;
static List *awaited_constraints = NIL;

bool		has_sent_orphans_home = false;

static ForeignKey *
suspend(const ForeignKey *key)
{
	MemoryContext caller;
	SuspendedKey *copy;
	ListCell   *cell;

	foreach(cell, suspended_keys)
	{
		if (((SuspendedKey *) lfirst(cell))->original == key)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	copy = palloc(sizeof(SuspendedKey));
	copy->original = key;
	copy->key = *key;
	copy->key.on_update = copy->key.on_delete = FKCONSTR_ACTION_NOACTION;
	copy->key.match = FKCONSTR_MATCH_SIMPLE;
	copy->key.deferral.is_deferrable = copy->key.deferral.initially_deferred = true;
	suspended_keys = lappend(suspended_keys, copy);
	MemoryContextSwitchTo(caller);
	return &copy->key;
}

ForeignKey *
key_in_force(ForeignKey *key, Oid relid)
{
	if (foreign_key_is_enabled(key, relid))
		return key;
	return children_follow(key) ? suspend(key) : NULL;
}

bool
key_is_suspended(const ForeignKey *key)
{
	return list_member_ptr(suspended_keys, key);
}

/* Plans are made anew, so that no statement need ask as it starts. */
void
note_waiting_rows(const ForeignKey *key)
{
	MemoryContext caller;

	if (rows_wait_for(key))
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	awaited_constraints = lappend_oid(awaited_constraints, key->declared);
	MemoryContextSwitchTo(caller);
	has_sent_orphans_home = true;
	ResetPlanCache();
}

bool
rows_wait_for(const ForeignKey *key)
{
	return list_member_oid(awaited_constraints, key->declared);
}

void
forget_waiting_rows(void)
{
	if (awaited_constraints != NIL)
		ResetPlanCache();
	suspended_keys = awaited_constraints = NIL;
	has_sent_orphans_home = false;
}

/*
 * deferred_triggers.c
 *		Constraint triggers that wait for the end of the transaction.
 *
 * PostgreSQL's queue holds the addresses of local rows.  This one holds copies.
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "access/table.h"
#include "access/xact.h"
#include "executor/deferral.h"
#include "executor/trigger_call.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

typedef struct DeferredCall
{
	Oid			relid;
	Oid			trigger;
	Deferral	deferral;
	CmdType		operation;
	Oid			role;
	HeapTuple	old;
	HeapTuple	new;

	/*
	 * Subtransactions are numbered as they start, so these tell what a
	 * rollback undoes.
	 */
	SubTransactionId queued_in;
	SubTransactionId fired_in;	/* invalid until then */
} DeferredCall;

/* In TopTransactionContext. */
static List *calls = NIL;

/* The latest subtransaction that fired any. */
static SubTransactionId last_fired_in = InvalidSubTransactionId;

static Deferral
deferral_of(const Trigger *trigger)
{
	Deferral	deferral = {trigger->tgconstraint, trigger->tgdeferrable, trigger->tginitdeferred};

	return deferral;
}

bool
trigger_is_deferred(const Trigger *trigger)
{
	Deferral	deferral = deferral_of(trigger);

	return is_deferred(&deferral);
}

/* Its values may be in the TOAST table of another, which need not last until the commit. */
static HeapTuple
lasting_copy(TupleTableSlot *row)
{
	HeapTuple	tuple = row ? ExecCopySlotHeapTuple(row) : NULL;
	MemoryContext caller;

	if (tuple == NULL)
		return NULL;
	if (HeapTupleHasExternal(tuple))
		tuple = toast_flatten_tuple(tuple, row->tts_tupleDescriptor);
	caller = MemoryContextSwitchTo(TopTransactionContext);
	tuple = heap_copytuple(tuple);
	MemoryContextSwitchTo(caller);
	return tuple;
}

void
defer_trigger(const TriggerCall *call)
{
	DeferredCall *deferred = MemoryContextAllocZero(TopTransactionContext, sizeof(DeferredCall));
	MemoryContext caller;

	/* It would run with the rights of whoever began the operation. */
	if (InSecurityRestrictedOperation())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot fire deferred trigger within security-restricted operation"));
	deferred->relid = RelationGetRelid(call->rel);
	deferred->trigger = call->trigger->tgoid;
	deferred->deferral = deferral_of(call->trigger);
	deferred->operation = call->operation;
	deferred->role = call->role;
	deferred->old = lasting_copy(call->old);
	deferred->new = lasting_copy(call->new);
	deferred->queued_in = GetCurrentSubTransactionId();
	caller = MemoryContextSwitchTo(TopTransactionContext);
	calls = lappend(calls, deferred);
	MemoryContextSwitchTo(caller);
}

static TupleTableSlot *
slot_with(List **slots, Relation rel, HeapTuple row)
{
	if (row == NULL)
		return NULL;
	return ExecStoreHeapTuple(row, ExecAllocTableSlot(slots, RelationGetDescr(rel),
													  &TTSOpsHeapTuple), false);
}

/* The trigger, or its table, may have been dropped. */
static void
fire(const DeferredCall *deferred)
{
	Relation	rel = try_table_open(deferred->relid, AccessShareLock);
	TriggerDesc *triggers = rel ? CopyTriggerDesc(rel->trigdesc) : NULL;
	FmgrInfo	function;
	TriggerCall call = {rel, NULL, &function, deferred->operation,.role = deferred->role};
	List	   *slots = NIL;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		if (triggers->triggers[i].tgoid != deferred->trigger)
			continue;
		call.trigger = &triggers->triggers[i];
		call.old = slot_with(&slots, rel, deferred->old);
		call.new = slot_with(&slots, rel, deferred->new);
		fmgr_info(call.trigger->tgfoid, &function);
		(void) call_trigger(&call);
	}
	ExecResetTupleTable(slots, false);
	if (rel != NULL)
		table_close(rel, NoLock);
}

void
fire_deferred_triggers(bool is_commit)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb deferred trigger",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	/* They may queue more, here or with PostgreSQL. */
	for (int i = 0; i < list_length(calls); i++)
	{
		DeferredCall *deferred = list_nth(calls, i);

		CHECK_FOR_INTERRUPTS();
		if (deferred->fired_in == InvalidSubTransactionId &&
			(is_commit || !is_deferred(&deferred->deferral)))
		{
			last_fired_in = Max(last_fired_in, GetCurrentSubTransactionId());
			deferred->fired_in = GetCurrentSubTransactionId();
			fire(deferred);
			MemoryContextReset(context);
		}
		if (is_commit && i == list_length(calls) - 1)
			AfterTriggerFireDeferred();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

bool
has_deferred_triggers(Oid relid)
{
	for (int i = list_length(calls) - 1; i >= 0; i--)
	{
		DeferredCall *deferred = list_nth(calls, i);

		if (deferred->fired_in == InvalidSubTransactionId &&
			(!OidIsValid(relid) || deferred->relid == relid))
			return true;
	}
	return false;
}

void
deferred_triggers_undo(SubTransactionId first)
{
	ListCell   *cell;

	while (calls != NIL && ((DeferredCall *) llast(calls))->queued_in >= first)
		calls = list_delete_last(calls);
	foreach(cell, last_fired_in >= first ? calls : NIL)
	{
		DeferredCall *deferred = lfirst(cell);

		if (deferred->fired_in >= first)
			deferred->fired_in = InvalidSubTransactionId;
	}
}

void
deferred_triggers_forget(void)
{
	calls = NIL;
	last_fired_in = InvalidSubTransactionId;
}

/*
 * trigger_call.c
 *		Calling one trigger's function.
 *
 * pg_trigger_depth() counts only the calls that PostgreSQL makes.  So it is given
 * a trigger of the simplest kind to fire, whose function makes the real call.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "compat.h"
#include "executor/trigger_call.h"
#include "miscadmin.h"

typedef struct Invocation
{
	TriggerData data;
	FmgrInfo   *function;
	MemoryContext context;
	HeapTuple	result;
} Invocation;

static Datum
make_real_call(PG_FUNCTION_ARGS)
{
	Invocation *invocation = fcinfo->flinfo->fn_extra;
	MemoryContext caller = MemoryContextSwitchTo(invocation->context);

	fcinfo->flinfo = invocation->function;
	fcinfo->context = (Node *) &invocation->data;
	invocation->result = (HeapTuple) DatumGetPointer(FunctionCallInvoke(fcinfo));
	MemoryContextSwitchTo(caller);
	return PointerGetDatum(NULL);
}

static void
invoke(Invocation *invocation)
{
	static EState *estate = NULL;
	FmgrInfo	function = *invocation->function;
	Trigger		trigger = {.tgfoid = function.fn_oid,.tgenabled = TRIGGER_FIRES_ALWAYS,
	.tgtype = TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_TRUNCATE};
	TriggerDesc triggers = {&trigger, 1,.trig_truncate_before_statement = true};
	ResultRelInfo info = {.ri_TrigDesc = &triggers,.ri_TrigFunctions = &function};

	if (estate == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		estate = CreateExecutorState();
		MemoryContextSwitchTo(caller);
	}
	function.fn_addr = make_real_call;
	function.fn_extra = invocation;
	ExecBSTruncateTriggers(estate, &info);
}

static TriggerEvent
event_of(const TriggerCall *call)
{
	TriggerEvent event = call->operation == CMD_INSERT ? TRIGGER_EVENT_INSERT :
		call->operation == CMD_UPDATE ? TRIGGER_EVENT_UPDATE :
		call->operation == CMD_DELETE ? TRIGGER_EVENT_DELETE : TRIGGER_EVENT_TRUNCATE;

	return event | (TRIGGER_FOR_ROW(call->trigger->tgtype) ? TRIGGER_EVENT_ROW : 0) |
		(TRIGGER_FOR_BEFORE(call->trigger->tgtype) ? TRIGGER_EVENT_BEFORE : 0);
}

static HeapTuple
tuple_of(const TriggerCall *call, TupleTableSlot *row)
{
	HeapTuple	tuple = row ? ExecCopySlotHeapTuple(row) : NULL;

	if (tuple != NULL)
		tuple->t_tableOid = RelationGetRelid(call->rel);
	return tuple;
}

bool
call_trigger(const TriggerCall *call)
{
	Invocation	invocation = {{T_TriggerData}, call->function, CurrentMemoryContext};
	TriggerData *data = &invocation.data;
	Oid			role;
	int			security_context;

	data->tg_event = event_of(call);
	data->tg_relation = call->rel;
	data->tg_trigger = call->trigger;
	data->tg_updatedcols = call->updated_columns;
	data->tg_trigslot = call->old ? call->old : call->new;
	data->tg_newslot = call->old ? call->new : NULL;
	data->tg_trigtuple = tuple_of(call, data->tg_trigslot);
	data->tg_newtuple = tuple_of(call, data->tg_newslot);
	data->tg_oldtable = call->trigger->tgoldtable ? call->old_table : NULL;
	data->tg_newtable = call->trigger->tgnewtable ? call->new_table : NULL;

	GetUserIdAndSecContext(&role, &security_context);
	if (AFTER_TRIGGERS_KEEP_ROLE && call->role != role)
		SetUserIdAndSecContext(call->role, security_context | SECURITY_LOCAL_USERID_CHANGE);
	invoke(&invocation);
	SetUserIdAndSecContext(role, security_context);

	if (!TRIGGER_FIRED_BEFORE(data->tg_event))
		return true;
	if (invocation.result != NULL && TRIGGER_FIRED_FOR_STATEMENT(data->tg_event))
		ereport(ERROR,
				errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("BEFORE STATEMENT trigger cannot return a value"));
	if (invocation.result != NULL && call->new != NULL)
		ExecForceStoreHeapTuple(invocation.result, call->new, false);
	return invocation.result != NULL;
}

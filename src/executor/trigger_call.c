/*
 * trigger_call.c
 *		Calling one trigger's function.
 *
 * pg_trigger_depth() counts only the calls that PostgreSQL makes.  So it is given
 * a trigger of the simplest kind to fire, whose function makes the real call.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_trigger.h"
#include "compat.h"
#include "executor/trigger_call.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"

typedef struct NestedWork
{
	void		(*work) (void *arg);
	void	   *arg;
	MemoryContext context;
} NestedWork;

typedef struct Invocation
{
	TriggerData data;
	FmgrInfo   *function;
	HeapTuple	result;
} Invocation;

static Datum
do_nested_work(PG_FUNCTION_ARGS)
{
	NestedWork *nested = fcinfo->flinfo->fn_extra;
	MemoryContext caller = MemoryContextSwitchTo(nested->context);

	nested->work(nested->arg);
	MemoryContextSwitchTo(caller);
	return PointerGetDatum(NULL);
}

/* The statistics count it as a call of "function". */
static void
run_nested(FmgrInfo function, void (*work) (void *arg), void *arg)
{
	static EState *estate = NULL;
	NestedWork	nested = {work, arg, CurrentMemoryContext};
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
	function.fn_addr = do_nested_work;
	function.fn_extra = &nested;
	ExecBSTruncateTriggers(estate, &info);
}

void
run_as_key_trigger(void (*work) (void *arg), void *arg)
{
	FmgrInfo	function;

	fmgr_info(F_RI_FKEY_CASCADE_DEL, &function);
	run_nested(function, work, arg);
}

static void
invoke(void *arg)
{
	Invocation *invocation = arg;

	LOCAL_FCINFO(fcinfo, 0);
	InitFunctionCallInfoData(*fcinfo, invocation->function, 0, InvalidOid,
							 (Node *) &invocation->data, NULL);
	invocation->result = (HeapTuple) DatumGetPointer(FunctionCallInvoke(fcinfo));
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

/* A virtual column is stored as null, whatever a trigger has put there. */
static void
take_result(TupleTableSlot *new, HeapTuple result)
{
	TupleDesc	desc = new->tts_tupleDescriptor;
	Datum		none = 0;
	bool		isnull = true;

	for (int attnum = 1; attnum <= desc->natts; attnum++)
	{
		if (column_is_virtual(TupleDescAttr(desc, attnum - 1)) &&
			!heap_attisnull(result, attnum, desc))
			result = heap_modify_tuple_by_cols(result, desc, 1, &attnum, &none, &isnull);
	}
	ExecForceStoreHeapTuple(result, new, false);
}

bool
call_trigger(const TriggerCall *call)
{
	Invocation	invocation = {{T_TriggerData}, call->function};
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
	run_nested(*call->function, invoke, &invocation);
	SetUserIdAndSecContext(role, security_context);

	if (!TRIGGER_FIRED_BEFORE(data->tg_event))
		return true;
	if (invocation.result != NULL && TRIGGER_FIRED_FOR_STATEMENT(data->tg_event))
		ereport(ERROR,
				errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("BEFORE STATEMENT trigger cannot return a value"));
	if (invocation.result != NULL && call->new != NULL)
		take_result(call->new, invocation.result);
	return invocation.result != NULL;
}

bool
is_in_trigger(void)
{
	LOCAL_FCINFO(fcinfo, 0);
	InitFunctionCallInfoData(*fcinfo, NULL, 0, InvalidOid, NULL, NULL);
	return DatumGetInt32(pg_trigger_depth(fcinfo)) > 0;
}

/*
 * sequence_calls.c
 *		ddb's stand-ins for setval and currval.
 *
 * PostgreSQL cannot be told a session's currval without also moving the sequence to
 * it, and the value may be another site's.  So what setval gave is kept here, and holds
 * until PostgreSQL's own currval changes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/federation.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "commands/sequence_calls.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "planner/planner.h"
#include "utils/fmgrprotos.h"
#include "utils/resowner.h"

typedef struct SetValue
{
	Oid			sequence;
	int64		value;
	bool		had_issued;		/* a value to this session before */
	int64		last_issued;
} SetValue;

static List *set_values = NIL;

static bool
is_sequence_call(const FuncCall *call)
{
	const char *name = strVal(llast(call->funcname));
	FuncCandidateList candidate;

	if (strcmp(name, "setval") != 0 && strcmp(name, "currval") != 0)
		return false;
	candidate = FuncnameGetCandidates(call->funcname, list_length(call->args), NIL, false, false,
									  false, true);
	return candidate != NULL && candidate->next == NULL && candidate->oid < FirstGenbkiObjectId;
}

static bool
gather_calls(Node *node, void *context)
{
	List	  **calls = context;

	if (node != NULL && IsA(node, FuncCall) && is_sequence_call((FuncCall *) node))
		*calls = lappend(*calls, node);
	return raw_expression_tree_walker(node, gather_calls, context);
}

/* The arguments of EXECUTE have yet to be analyzed. */
static List *
sequence_calls_of(Node *statement)
{
	List	   *calls = NIL;

	if (IsA(statement, ExecuteStmt))
		(void) gather_calls((Node *) ((ExecuteStmt *) statement)->params, &calls);
	return calls;
}

Node *
with_sequence_stand_ins(Node *statement)
{
	ListCell   *cell;

	if ((!IsA(statement, CallStmt) && sequence_calls_of(statement) == NIL) ||
		federation_get() == NULL)
		return statement;
	statement = copyObject(statement);
	if (IsA(statement, CallStmt))
		(void) redirect_calls((Node *) ((CallStmt *) statement)->funcexpr, NULL);
	foreach(cell, sequence_calls_of(statement))
	{
		FuncCall   *call = lfirst(cell);

		call->funcname = list_make2(makeString("ddb"), llast(call->funcname));
	}
	return statement;
}

static Datum
native_currval(Oid sequence)
{
	return DirectFunctionCall1(currval_oid, ObjectIdGetDatum(sequence));
}

/*
 * False if this session has not called nextval, which only an error tells.  The
 * rollback restores the role.
 */
static bool
find_last_issued(Oid sequence, int64 *value)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool has_issued = true;

	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, SECURITY_LOCAL_USERID_CHANGE);
		*value = DatumGetInt64(native_currval(sequence));
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (geterrcode() != ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
		{
			ErrorData  *error = CopyErrorData();

			FlushErrorState();
			RollbackAndReleaseCurrentSubTransaction();
			ReThrowError(error);
		}
		FlushErrorState();
		has_issued = false;
	}
	PG_END_TRY();
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return has_issued;
}

static SetValue *
find_set_value(Oid sequence)
{
	ListCell   *cell;

	foreach(cell, set_values)
	{
		if (((SetValue *) lfirst(cell))->sequence == sequence)
			return lfirst(cell);
	}
	return NULL;
}

static void
forget_set_value(SetValue *set)
{
	set_values = list_delete_ptr(set_values, set);
	pfree(set);
}

void
currval_set(Oid sequence, int64 value)
{
	SetValue	set = {sequence, value};
	MemoryContext caller;

	set.had_issued = find_last_issued(sequence, &set.last_issued);
	if (find_set_value(sequence) != NULL)
		forget_set_value(find_set_value(sequence));
	caller = MemoryContextSwitchTo(TopMemoryContext);
	set_values = lappend(set_values, memcpy(palloc(sizeof(set)), &set, sizeof(set)));
	MemoryContextSwitchTo(caller);
}

void
currval_forget_all(void)
{
	list_free_deep(set_values);
	set_values = NIL;
}

PG_FUNCTION_INFO_V1(ddb_currval);

Datum
ddb_currval(PG_FUNCTION_ARGS)
{
	Oid			sequence = PG_GETARG_OID(0);
	SetValue   *set = find_set_value(sequence);
	int64		issued;

	if (set == NULL ||
		pg_class_aclcheck(sequence, GetUserId(), ACL_SELECT | ACL_USAGE) != ACLCHECK_OK)
		return native_currval(sequence);
	if (!find_last_issued(sequence, &issued) || (set->had_issued && issued == set->last_issued))
		PG_RETURN_INT64(set->value);
	forget_set_value(set);
	PG_RETURN_INT64(issued);
}

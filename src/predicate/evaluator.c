/*
 * evaluator.c
 *		Running an expression over an array of values.
 *
 * An ExprState that calls only built-in functions lasts as long as its
 * evaluator.  Any other holds permission checks, plans and domain constraints,
 * so it serves one transaction and one role, and one caller at a time.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "predicate/solver.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

typedef struct Traits
{
	Oid			hash_function;
	bool		may_fail;
	bool		stateful;
	bool		unusual;		/* has a node that may need a plan around it */
	bool		uses_row;
	List	   *params;
} Traits;

typedef struct Attempt
{
	Evaluator  *evaluator;
	const Datum *values;
	const bool *isnull;
	NullableDatum *result;
} Attempt;

/* Advances when TopTransactionContext, and every stateful ExprState, goes. */
static uint64 transaction_number = 1;
static bool watching_transaction = false;

/* Dividing by 0 fails, and dividing by -1 can. */
static bool
is_safe_divisor(Node *node)
{
	Const	   *divisor = (Const *) node;

	if (!IsA(node, Const) || divisor->constisnull)
		return false;
	return divisor->consttype == INT2OID ? DatumGetInt16(divisor->constvalue) > 0 :
		divisor->consttype == INT4OID ? DatumGetInt32(divisor->constvalue) > 0 :
		DatumGetInt64(divisor->constvalue) > 0;
}

static bool
never_fails(Oid function, List *args, Oid collation)
{
	switch (function)
	{
		case F_LOWER_TEXT:
		case F_UPPER_TEXT:
			return OidIsValid(collation);
		case F_LEFT:
		case F_RIGHT:
		case F_LENGTH_TEXT:
			return true;
		case F_INT2MOD:
		case F_INT4MOD:
		case F_INT8MOD:
		case F_INT2DIV:
		case F_INT24DIV:
		case F_INT28DIV:
		case F_INT42DIV:
		case F_INT4DIV:
		case F_INT48DIV:
		case F_INT82DIV:
		case F_INT84DIV:
		case F_INT8DIV:
			return is_safe_divisor(lsecond(args));
		default:
			return get_func_leakproof(function);
	}
}

static bool
is_built_in(Oid function)
{
	return function < FirstGenbkiObjectId &&
		GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) ==
		INTERNALlanguageId;
}

static void
note_call(Traits *traits, Oid function, List *args, Oid collation)
{
	if (function == traits->hash_function)
	{
		for (int i = 1; i < list_length(args); i++)
			traits->may_fail |= !IsA(list_nth(args, i), Const);
		return;
	}
	traits->may_fail |= !never_fails(function, args, collation);
	traits->stateful |= !is_built_in(function);
}

static bool
gather_traits(Node *node, Traits *traits)
{
	if (node == NULL)
		return false;

	switch (nodeTag(node))
	{
		case T_Var:
			traits->uses_row = true;
			break;
		case T_Param:
			traits->params = lappend(traits->params, node);
			break;
		case T_FuncExpr:
			note_call(traits, ((FuncExpr *) node)->funcid, ((FuncExpr *) node)->args,
					  exprInputCollation(node));
			break;
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
			note_call(traits, get_opcode(((OpExpr *) node)->opno), ((OpExpr *) node)->args,
					  exprInputCollation(node));
			break;
		case T_ScalarArrayOpExpr:
			note_call(traits, get_opcode(((ScalarArrayOpExpr *) node)->opno),
					  ((ScalarArrayOpExpr *) node)->args, exprInputCollation(node));
			break;
		case T_ArrayExpr:
			traits->may_fail |= ((ArrayExpr *) node)->multidims;
			break;
		case T_NullTest:
			traits->stateful |= ((NullTest *) node)->argisrow;
			break;
		case T_List:
		case T_Const:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_RelabelType:
		case T_ArrayCoerceExpr:
		case T_CaseExpr:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
			break;
		case T_CoerceViaIO:
		case T_CoerceToDomain:
		case T_MinMaxExpr:
		case T_SubscriptingRef:
			traits->may_fail = traits->stateful = true;
			break;
		default:
			traits->may_fail = traits->stateful = traits->unusual = true;
			break;
	}
	return expression_tree_walker(node, gather_traits, traits);
}

static Evaluator *
make_evaluator(Expr *expr, TupleDesc desc, const Traits *traits)
{
	Evaluator  *evaluator = palloc0(sizeof(Evaluator));

	evaluator->expr = expr;
	evaluator->desc = desc;
	evaluator->may_fail = traits->may_fail;
	evaluator->stateful = traits->stateful;
	evaluator->context = CurrentMemoryContext;
	return evaluator;
}

Evaluator *
evaluator_for_row(Expr *expr, TupleDesc desc, Oid hash_function)
{
	Traits		traits = {.hash_function = hash_function};
	Evaluator  *evaluator;

	gather_traits((Node *) expr, &traits);
	evaluator = make_evaluator(expr, desc, &traits);
	evaluator->reusable = true;
	return evaluator;
}

static Node *
params_to_columns(Node *node, void *context)
{
	if (node && IsA(node, Param))
	{
		Param	   *param = (Param *) node;

		return (Node *) makeVar(1, (AttrNumber) param->paramid, param->paramtype,
								param->paramtypmod, param->paramcollid, 0);
	}
	return expression_tree_mutator(node, params_to_columns, context);
}

/*
 * For an immutable expression of nothing but external Params, which it reads as
 * the columns of a row.  NULL for any other.
 */
Evaluator *
evaluator_for_params(Expr *expr, bool allow_params)
{
	Traits		traits = {0};
	int			count = 0;
	TupleDesc	desc;
	ListCell   *cell;

	if (contain_var_clause((Node *) expr))
		return NULL;
	gather_traits((Node *) expr, &traits);
	if (traits.uses_row || traits.unusual || contain_mutable_functions((Node *) expr))
		return NULL;

	foreach(cell, traits.params)
	{
		Param	   *param = lfirst(cell);

		if (!allow_params || param->paramkind != PARAM_EXTERN ||
			param->paramid > MaxTupleAttributeNumber)
			return NULL;
		count = Max(count, param->paramid);
	}

	desc = CreateTemplateTupleDesc(count);
	foreach(cell, traits.params)
	{
		Param	   *param = lfirst(cell);

		TupleDescInitEntry(desc, (AttrNumber) param->paramid, NULL, param->paramtype,
						   param->paramtypmod, 0);
	}
	expr = (Expr *) params_to_columns((Node *) expr, NULL);
	fix_opfuncids((Node *) expr);
	return make_evaluator(expr, desc, &traits);
}

static ExprState *
compile_in(MemoryContext context, Expr *expr)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	ExprState  *state = ExecInitExpr(expr, NULL);

	MemoryContextSwitchTo(caller);
	return state;
}

/* The slot is on the stack so that no value is copied, and calls can nest. */
static Datum
run_state(ExprState *state, TupleDesc desc, const Datum *values, const bool *isnull,
		  bool *result_isnull)
{
	TupleTableSlot slot = {
		.type = T_TupleTableSlot,
		.tts_ops = &TTSOpsVirtual,
		.tts_tupleDescriptor = desc,
		.tts_nvalid = (AttrNumber) desc->natts,
		.tts_values = unconstify(Datum *, values),
		.tts_isnull = unconstify(bool *, isnull)
	};
	ExprContext econtext = {
		.type = T_ExprContext,
		.ecxt_scantuple = &slot,
		.ecxt_per_query_memory = CurrentMemoryContext,
		.ecxt_per_tuple_memory = CurrentMemoryContext
	};

	return ExecEvalExpr(state, &econtext, result_isnull);
}

static void
note_transaction_end(void *arg)
{
	transaction_number++;
	watching_transaction = false;
}

static void
compile_for_transaction(Evaluator *evaluator)
{
	static MemoryContextCallback callback = {.func = note_transaction_end};

	if (!watching_transaction)
		MemoryContextRegisterResetCallback(TopTransactionContext, &callback);
	watching_transaction = true;

	evaluator->state = NULL;
	if (evaluator->transaction == transaction_number)
		MemoryContextReset(evaluator->state_context);
	else
		evaluator->state_context = AllocSetContextCreate(TopTransactionContext,
														 "ddb predicate state",
														 ALLOCSET_SMALL_SIZES);
	evaluator->transaction = transaction_number;
	evaluator->role = GetUserId();
	evaluator->state = compile_in(evaluator->state_context, evaluator->expr);
}

static Datum
run_stateful(Evaluator *evaluator, const Datum *values, const bool *isnull, bool *result_isnull)
{
	Datum		result;

	if (evaluator->state == NULL || evaluator->transaction != transaction_number ||
		evaluator->role != GetUserId())
		compile_for_transaction(evaluator);

	evaluator->running = true;
	PG_TRY();
	{
		result = run_state(evaluator->state, evaluator->desc, values, isnull, result_isnull);
	}
	PG_CATCH();
	{
		evaluator->running = false;
		evaluator->state = NULL;
		PG_RE_THROW();
	}
	PG_END_TRY();
	evaluator->running = false;
	return result;
}

Datum
evaluator_run(Evaluator *evaluator, const Datum *values, const bool *isnull, bool *result_isnull)
{
	ExprState  *state;

	if (!evaluator->stateful)
	{
		if (evaluator->state == NULL)
			evaluator->state = compile_in(evaluator->context, evaluator->expr);
		state = evaluator->state;
	}
	else if (evaluator->reusable && !evaluator->running)
		return run_stateful(evaluator, values, isnull, result_isnull);
	else
		state = ExecInitExpr(evaluator->expr, NULL);

	return run_state(state, evaluator->desc, values, isnull, result_isnull);
}

static void
run_attempt(void *arg)
{
	Attempt    *attempt = arg;

	attempt->result->value = evaluator_run(attempt->evaluator, attempt->values,
										   attempt->isnull, &attempt->result->isnull);
}

/* For values that may be in no row, so that an error only means "unknown". */
bool
evaluator_try(Evaluator *evaluator, const Datum *values, const bool *isnull,
			  NullableDatum *result)
{
	Attempt		attempt = {evaluator, values, isnull, result};

	if (evaluator->may_fail || evaluator->stateful)
		return call_trapping_errors(run_attempt, &attempt);
	run_attempt(&attempt);
	return true;
}

/* A cancel, a timeout or a deadlock says nothing of the values tried. */
static bool
must_propagate(int sqlstate)
{
	return ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_OPERATOR_INTERVENTION ||
		ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_TRANSACTION_ROLLBACK ||
		sqlstate == ERRCODE_LOCK_NOT_AVAILABLE;
}

/* False if the function failed, or there can be no subtransaction to run it. */
bool
call_trapping_errors(void (*function) (void *), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData  *volatile error = NULL;

	if (IsInParallelMode() || !ActiveSnapshotSet())
		return false;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		function(arg);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error == NULL)
		return true;
	if (must_propagate(error->sqlerrcode))
		ReThrowError(error);
	FreeErrorData(error);
	return false;
}

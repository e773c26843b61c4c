/*
 * values.c
 *		Expressions that the origin evaluates once and passes as parameters.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "parser/parse_coerce.h"
#include "planner/values.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

static bool
varies(Node *node, void *context)
{
	if (node == NULL)
		return false;

	switch (nodeTag(node))
	{
		case T_Param:
			return ((Param *) node)->paramkind != PARAM_EXTERN &&
				((Param *) node)->paramkind != PARAM_EXEC;
		case T_FuncExpr:
			if (((FuncExpr *) node)->funcretset)
				return true;
			break;
		case T_OpExpr:
			if (((OpExpr *) node)->opretset)
				return true;
			break;
		case T_ArrayCoerceExpr:
			return varies((Node *) ((ArrayCoerceExpr *) node)->arg, context);
		case T_ArrayExpr:
		case T_BoolExpr:
		case T_CaseExpr:
		case T_CaseWhen:
		case T_CoalesceExpr:
		case T_CoerceToDomain:
		case T_CoerceViaIO:
		case T_Const:
		case T_FieldSelect:
		case T_List:
		case T_MinMaxExpr:
		case T_NamedArgExpr:
		case T_NullIfExpr:
		case T_NullTest:
		case T_RelabelType:
		case T_RowExpr:
		case T_SQLValueFunction:
		case T_SubscriptingRef:
			break;
		default:
			return true;
	}
	return expression_tree_walker(node, varies, context);
}

bool
is_scan_constant(Node *node)
{
	return !IsA(node, List) && !IsA(node, CaseWhen) && !IsA(node, NamedArgExpr) &&
		!varies(node, NULL) && !contain_volatile_functions(node);
}

/* These refuse some values, such as a null key or an array of another shape. */
static bool
aggregate_may_fail(Oid function)
{
	return function == F_ARRAY_AGG_ANYARRAY || get_func_rettype(function) == BITOID ||
		strstr(get_func_name(function), "_object_agg") != NULL;
}

static bool
function_may_fail(Oid function, void *context)
{
	static const Oid safe_but_for_overflow[] = {F_NUMERIC_ADD, F_NUMERIC_SUB,
		F_NUMERIC_MUL, F_NUMERIC_UMINUS,
		F_NUMERIC_EQ, F_NUMERIC_NE,
		F_NUMERIC_LT, F_NUMERIC_LE,
		F_NUMERIC_GT, F_NUMERIC_GE,
		F_NUMERIC_INT2, F_NUMERIC_INT4,
		F_NUMERIC_INT8, F_FLOAT8PL,
	F_FLOAT8MI, F_FLOAT8MUL};

	for (int i = 0; context != NULL && i < lengthof(safe_but_for_overflow); i++)
	{
		if (function == safe_but_for_overflow[i])
			return false;
	}
	if (context != NULL && function < FirstGenbkiObjectId &&
		get_func_prokind(function) == PROKIND_AGGREGATE)
		return aggregate_may_fail(function);
	return function != F_NOW && function != F_TRANSACTION_TIMESTAMP &&
		function != F_STATEMENT_TIMESTAMP && !get_func_leakproof(function);
}

static bool
may_fail(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, CoerceToDomain) || IsA(node, SubscriptingRef) ||
		(IsA(node, ArrayExpr) && ((ArrayExpr *) node)->multidims))
		return true;
	return check_functions_in_node(node, function_may_fail, context) ||
		expression_tree_walker(node, may_fail, context);
}

bool
cannot_fail(Node *node)
{
	return !may_fail(node, NULL);
}

bool
seldom_fails(Node *node)
{
	bool		allows_overflow = true;

	return !may_fail(node, &allows_overflow);
}

static bool
divides_by_column(const OpExpr *op)
{
	const char *name = get_opname(op->opno);
	Node	   *divisor = llast(op->args);

	return (strcmp(name, "/") == 0 || strcmp(name, "%") == 0) && !IsA(divisor, NullIfExpr) &&
		!is_scan_constant(divisor);
}

static bool
parses_or_divides(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, parses_or_divides, context, 0);
	if (IsA(node, CoerceViaIO) && TypeCategory(exprType(node)) != TYPCATEGORY_STRING &&
		!is_scan_constant(node))
		return true;
	return (IsA(node, OpExpr) && divides_by_column((OpExpr *) node)) ||
		expression_tree_walker(node, parses_or_divides, context);
}

bool
often_fails(Node *node)
{
	return parses_or_divides(node, NULL);
}

static bool
find_executor_param(Node *node, void *context)
{
	if (node != NULL && IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_EXEC;
	return expression_tree_walker(node, find_executor_param, context);
}

bool
uses_executor_params(Node *node)
{
	return find_executor_param(node, NULL);
}

static bool
find_param_or_subplan(Node *node, void *context)
{
	if (node != NULL && (IsA(node, Param) || IsA(node, SubPlan) || IsA(node, PlaceHolderVar)))
		return true;
	return expression_tree_walker(node, find_param_or_subplan, context);
}

bool
has_params_or_subplans(Node *node)
{
	return find_param_or_subplan(node, NULL);
}

Param *
add_value(List **values, Node *expr)
{
	Param	   *param = makeNode(Param);
	bool		can_share = !contain_volatile_functions(expr);
	ListCell   *cell;

	foreach(cell, *values)
	{
		if (can_share && equal(lfirst(cell), expr))
			param->paramid = foreach_current_index(cell) + 1;
	}
	if (param->paramid == 0)
	{
		*values = lappend(*values, copyObject(expr));
		param->paramid = list_length(*values);
	}
	param->paramkind = PARAM_EXTERN;
	param->paramtype = exprType(expr);
	param->paramtypmod = exprTypmod(expr);
	param->paramcollid = exprCollation(expr);
	param->location = -1;
	return param;
}

static Node *
renumber_var(Node *node, void *context)
{
	Var		   *var;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, renumber_var, context);

	var = copyObject((Var *) node);
	var->varnosyn = var->varno = 1;
	var->varattnosyn = var->varattno;
	var_forget_nulling(var);
	return (Node *) var;
}

Node *
renumber_vars(Node *clause)
{
	return renumber_var(clause, NULL);
}

bool
is_same_column(const Node *a, const Node *b)
{
	if (IsA(a, Var) && IsA(b, Var))
		return ((const Var *) a)->varno == ((const Var *) b)->varno &&
			((const Var *) a)->varattno == ((const Var *) b)->varattno;
	if (IsA(a, PlaceHolderVar) && IsA(b, PlaceHolderVar))
		return ((const PlaceHolderVar *) a)->phid == ((const PlaceHolderVar *) b)->phid;
	return equal(a, b);
}

int
column_position(List *columns, const Node *column)
{
	ListCell   *cell;

	foreach(cell, columns)
	{
		if (is_same_column(lfirst(cell), column))
			return foreach_current_index(cell) + 1;
	}
	return 0;
}

bool
can_stand_for_equals(Node *column)
{
	Oid			type = getBaseType(exprType(column));

	if (type == TEXTOID || type == VARCHAROID)
		return get_collation_isdeterministic(exprCollation(column));
	return type == UUIDOID || (get_typbyval(type) && type != FLOAT4OID && type != FLOAT8OID);
}

Const *
make_bigint(int64 value)
{
	return makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(value), false,
					 FLOAT8PASSBYVAL);
}

Expr *
or_else(Expr *value, Const *otherwise)
{
	CoalesceExpr *coalesce = makeNode(CoalesceExpr);

	coalesce->coalescetype = otherwise->consttype;
	coalesce->args = list_make2(value, otherwise);
	coalesce->location = -1;
	return (Expr *) coalesce;
}

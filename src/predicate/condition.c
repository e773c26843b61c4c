/*
 * condition.c
 *		Turning a boolean expression into ANDs and ORs of tests on dimensions.
 *
 * Three-valued logic ends here.  Each step asks where an expression has a given
 * Truth, and NOT only changes the question.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "predicate/solver.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* IS UNKNOWN and row comparisons read their arguments twice. */
#define MAX_DOUBLINGS 4

typedef struct Truth
{
	bool		value;
	bool		or_null;
} Truth;

typedef struct Analysis
{
	PredicateSet *set;
	ConditionSource source;
	bool		past_first_test;
	int			doublings;
} Analysis;

/* A layout's many predicates compare a few columns with constants, in a few ways. */
typedef struct KnownComparison
{
	Oid			opno;
	Oid			collation;
	AttrNumber	attnum;
	Oid			constant_type;
	Condition	condition;		/* but for its operand */
} KnownComparison;

static Condition *analyse(Analysis *analysis, Expr *expr, Truth truth);

static Truth
make_truth(bool value, bool or_null)
{
	Truth		truth = {value, or_null};

	return truth;
}

static Condition *
new_condition(ConditionKind kind)
{
	Condition  *condition = palloc0(sizeof(Condition));

	condition->kind = kind;
	return condition;
}

static Condition *
combine(ConditionKind kind, List *children)
{
	Condition  *result = new_condition(kind);
	ListCell   *cell;

	foreach(cell, children)
	{
		Condition  *child = lfirst(cell);

		if (child == NULL && kind == CONDITION_OR)
			return NULL;
		if (child && child->kind == kind)
			result->children = list_concat(result->children, child->children);
		else if (child)
			result->children = lappend(result->children, child);
	}
	if (result->children == NIL && kind == CONDITION_AND)
		return NULL;
	return list_length(result->children) == 1 ? linitial(result->children) : result;
}

static Condition *
fixed_condition(Dimension *dimension, ValueSet *values, bool complement)
{
	Condition  *condition = new_condition(CONDITION_FIXED);

	condition->dimension = dimension;
	condition->values = complement ? value_set_complement(values) : values;
	return condition;
}

static Condition *
null_condition(Dimension *dimension, bool isnull)
{
	return fixed_condition(dimension, value_set_between(CUT(CUT_NULL), CUT(CUT_LAST)), !isnull);
}

/* Nothing in a predicate can shield its first test from a row. */
static Dimension *
note_test(Analysis *analysis, Dimension *dimension)
{
	dimension->unguarded |= !analysis->past_first_test;
	analysis->past_first_test = true;
	return dimension;
}

static Dimension *
get_dimension(Analysis *analysis, Expr *expr, Oid collation)
{
	if (analysis->source != FROM_PREDICATE)
		return dimension_find(analysis->set, expr, collation);
	return note_test(analysis, dimension_add(analysis->set, expr, collation));
}

/* What a clause implies if "expr" is not NULL: nor are its strict inputs. */
static Condition *
inputs_not_null(Analysis *analysis, Expr *expr)
{
	List	   *inputs = NIL;
	List	   *conditions = NIL;
	ListCell   *cell;

	if (analysis->source == FROM_PREDICATE)
		return NULL;

	check_stack_depth();
	expr = strip_relabeling(expr);
	if (IsA(expr, Var))
	{
		Dimension  *column = get_dimension(analysis, expr, exprCollation((Node *) expr));

		if (column && !bms_is_member(column->attnum, analysis->set->not_null_columns))
			return null_condition(column, false);
	}
	else if (IsA(expr, FuncExpr) && func_strict(((FuncExpr *) expr)->funcid))
		inputs = ((FuncExpr *) expr)->args;
	else if (IsA(expr, OpExpr) && op_strict(((OpExpr *) expr)->opno))
		inputs = ((OpExpr *) expr)->args;
	else if (IsA(expr, CoerceViaIO))
		inputs = list_make1(((CoerceViaIO *) expr)->arg);

	foreach(cell, inputs)
		conditions = lappend(conditions, inputs_not_null(analysis, lfirst(cell)));
	return combine(CONDITION_AND, conditions);
}

/* Add what follows from "expr" not being NULL, unless a column says it all. */
static Condition *
with_inputs_not_null(Analysis *analysis, Condition *condition, Expr *expr)
{
	if (condition && condition->dimension && condition->dimension->attnum != InvalidAttrNumber)
		return condition;
	return combine(CONDITION_AND, list_make2(condition, inputs_not_null(analysis, expr)));
}

/* Accept an expression that has one value for all rows, and a knowable one. */
static bool
set_operand(Analysis *analysis, Condition *condition, Expr *expr)
{
	bool		allow_params = analysis->source == FROM_EXECUTED_CLAUSE;

	expr = strip_relabeling(expr);
	condition->operand = expr;
	if (IsA(expr, Const))
		return true;
	if (IsA(expr, Param))
		return allow_params && ((Param *) expr)->paramkind == PARAM_EXTERN;
	condition->evaluator = evaluator_for_params(expr, allow_params);
	return condition->evaluator != NULL;
}

/* Look through casts that keep integers in order and cannot fail. */
static Expr *
strip_integer_casts(Expr *expr)
{
	expr = strip_relabeling(expr);
	if (!IsA(expr, FuncExpr))
		return expr;

	switch (((FuncExpr *) expr)->funcid)
	{
		case F_INT4_INT2:
		case F_INT8_INT2:
		case F_INT8_INT4:
		case F_NUMERIC_INT2:
		case F_NUMERIC_INT4:
		case F_NUMERIC_INT8:
		case F_FLOAT4_INT2:
		case F_FLOAT4_INT4:
		case F_FLOAT4_INT8:
		case F_FLOAT8_INT2:
		case F_FLOAT8_INT4:
		case F_FLOAT8_INT8:
			return strip_integer_casts(linitial(((FuncExpr *) expr)->args));
		default:
			return expr;
	}
}

static StrategyNumber
strategy_in_family(Oid opno, Oid family)
{
	StrategyNumber strategy = get_op_opfamily_strategy(opno, family);

	if (strategy == InvalidStrategy &&
		get_op_opfamily_strategy(get_negator(opno), family) == BTEqualStrategyNumber)
		return RTNotEqualStrategyNumber;
	return strategy;
}

/* All deterministic collations agree on which strings are equal. */
static bool
collations_agree(Condition *condition, Oid a, Oid b)
{
	Oid			type = condition->conversion.left_type;

	return (condition->strategy == BTEqualStrategyNumber ||
			condition->strategy == RTNotEqualStrategyNumber) &&
		(type == TEXTOID || type == BPCHAROID || type == NAMEOID) &&
		OidIsValid(a) && get_collation_isdeterministic(a) &&
		OidIsValid(b) && get_collation_isdeterministic(b);
}

static Dimension *
compared_dimension(Analysis *analysis, Condition *condition, Expr *subject, Oid collation)
{
	Oid			own_collation = exprCollation((Node *) subject);
	Dimension  *dimension = NULL;

	if (collation != own_collation && collations_agree(condition, collation, own_collation))
		dimension = get_dimension(analysis, subject, own_collation);
	return dimension ? dimension : get_dimension(analysis, subject, collation);
}

/* Fill in the rest, if this compares a dimension with an operand by btree. */
static bool
resolve_comparison(Analysis *analysis, Condition *condition, Oid opno, Oid collation,
				   Expr *left, Expr *right)
{
	Expr	   *subject = strip_integer_casts(left);
	Oid			operand_type = getBaseType(exprType((Node *) right));
	Oid			family;
	Oid			left_type;
	Oid			right_type;
	Ordering	order;

	if (!OidIsValid(opno) || !contain_var_clause((Node *) subject))
		return false;

	family = lookup_type_cache(getBaseType(exprType((Node *) strip_relabeling(left))),
							   TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	condition->strategy = strategy_in_family(opno, family);
	if (condition->strategy == InvalidStrategy || !op_strict(opno) ||
		(op_volatile(opno) != PROVOLATILE_IMMUTABLE && analysis->source != FROM_EXECUTED_CLAUSE) ||
		!set_operand(analysis, condition, right))
		return false;

	op_input_types(opno, &left_type, &right_type);
	ordering_init(&order, exprType((Node *) subject), collation);
	if (condition->is_array)
		operand_type = getBaseType(get_element_type(operand_type));
	if ((IsPolymorphicType(right_type) && operand_type != order.type) ||
		!conversion_init(&condition->conversion, &order, family, left_type, right_type))
		return false;

	condition->dimension = compared_dimension(analysis, condition, subject, collation);
	return condition->dimension != NULL;
}

static StrategyNumber
opposite_strategy(StrategyNumber strategy)
{
	switch (strategy)
	{
		case BTLessStrategyNumber:
			return BTGreaterEqualStrategyNumber;
		case BTLessEqualStrategyNumber:
			return BTGreaterStrategyNumber;
		case BTEqualStrategyNumber:
			return RTNotEqualStrategyNumber;
		case BTGreaterEqualStrategyNumber:
			return BTLessStrategyNumber;
		case BTGreaterStrategyNumber:
			return BTLessEqualStrategyNumber;
		default:
			return BTEqualStrategyNumber;
	}
}

/* "True or NULL" is the complement of "false", and false is the opposite test. */
static Condition *
comparison_with_truth(Condition *condition, Truth truth)
{
	if (truth.value == truth.or_null)
	{
		condition->strategy = opposite_strategy(condition->strategy);
		condition->all = condition->is_array && !condition->all;
	}
	condition->complement = truth.or_null;
	return condition;
}

/* resolve_comparison, for a column and a constant in a predicate. */
static bool
recall_comparison(Analysis *analysis, Condition *condition, const OpExpr *op, Var *column, Const *constant)
{
	KnownComparison *known;
	MemoryContext caller;
	ListCell   *cell;

	foreach(cell, analysis->set->comparisons)
	{
		known = lfirst(cell);
		if (known->opno != op->opno || known->collation != op->inputcollid ||
			known->attnum != column->varattno || known->constant_type != constant->consttype)
			continue;
		*condition = known->condition;
		condition->operand = (Expr *) constant;
		(void) note_test(analysis, condition->dimension);
		return true;
	}
	if (!resolve_comparison(analysis, condition, op->opno, op->inputcollid, (Expr *) column, (Expr *) constant))
		return false;

	/* Its function's state is in the caller's memory. */
	if (condition->conversion.kind == CONVERT_BY_SEARCH)
		return true;
	caller = MemoryContextSwitchTo(analysis->set->context);
	known = palloc(sizeof(KnownComparison));
	*known = (KnownComparison)
	{
		op->opno, op->inputcollid, column->varattno, constant->consttype, *condition
	};
	analysis->set->comparisons = lappend(analysis->set->comparisons, known);
	MemoryContextSwitchTo(caller);
	return true;
}

static Condition *
binary_comparison(Analysis *analysis, OpExpr *op)
{
	Condition  *condition = new_condition(CONDITION_COMPARE);
	Expr	   *left;
	Expr	   *right;

	if (list_length(op->args) != 2)
		return NULL;
	left = linitial(op->args);
	right = lsecond(op->args);
	if (analysis->source == FROM_PREDICATE && IsA(left, Var) && IsA(right, Const))
		return recall_comparison(analysis, condition, op, (Var *) left, (Const *) right) ? condition : NULL;
	if (resolve_comparison(analysis, condition, op->opno, op->inputcollid, left, right) ||
		resolve_comparison(analysis, condition, get_commutator(op->opno), op->inputcollid, right, left))
		return condition;
	return NULL;
}

/* Of an operator and its negator, one stands for both. */
static Expr *
canonical_atom(Expr *expr, Truth *truth)
{
	Oid			negator = IsA(expr, OpExpr) ? get_negator(((OpExpr *) expr)->opno) : InvalidOid;
	OpExpr	   *negated;

	if (!OidIsValid(negator) || negator > ((OpExpr *) expr)->opno ||
		!OidIsValid(get_opcode(negator)))
		return expr;

	negated = (OpExpr *) copyObjectImpl(expr);
	negated->opno = negator;
	negated->opfuncid = get_opcode(negator);
	truth->value = !truth->value;
	return (Expr *) negated;
}

/* A boolean that cannot be taken apart. */
static Condition *
analyse_atom(Analysis *analysis, Expr *expr, Truth truth)
{
	Condition  *condition = new_condition(CONDITION_OPERAND);
	Dimension  *dimension;
	Span		span;

	if (set_operand(analysis, condition, expr))
	{
		condition->wanted = truth.value != truth.or_null;
		condition->complement = truth.or_null;
		return condition;
	}

	dimension = get_dimension(analysis, canonical_atom(expr, &truth), InvalidOid);
	if (dimension == NULL)
		return NULL;
	span = span_of_value(&dimension->order,
						 cut_before(&dimension->order,
									BoolGetDatum(truth.value != truth.or_null), false));
	return fixed_condition(dimension, value_set_between(span.low, span.high), truth.or_null);
}

static Condition *
with_prefix_limits(Analysis *analysis, Condition *condition, Expr *expr)
{
	List	   *conditions = list_make1(condition);
	ListCell   *cell;

	foreach(cell, sides_by_prefix(analysis->set, expr))
		conditions = lappend(conditions, fixed_condition(((Side *) lfirst(cell))->dimension,
														 ((Side *) lfirst(cell))->values, false));
	return combine(CONDITION_AND, conditions);
}

static Condition *
analyse_strict(Analysis *analysis, Expr *expr, Truth truth)
{
	Condition  *condition = IsA(expr, OpExpr) ? binary_comparison(analysis, (OpExpr *) expr) : NULL;

	condition = condition ? comparison_with_truth(condition, truth) :
		analyse_atom(analysis, expr, truth);
	if (truth.or_null)
		return condition;
	condition = with_inputs_not_null(analysis, condition, expr);
	return truth.value && analysis->source != FROM_PREDICATE ?
		with_prefix_limits(analysis, condition, expr) : condition;
}

static Condition *
analyse_junction(Analysis *analysis, List *args, bool is_and, Truth truth)
{
	List	   *children = NIL;
	ListCell   *cell;

	foreach(cell, args)
		children = lappend(children, analyse(analysis, lfirst(cell), truth));
	return combine(is_and == truth.value ? CONDITION_AND : CONDITION_OR, children);
}

static Expr *
make_comparison(Oid opno, Expr *left, Expr *right, Oid collation)
{
	Expr	   *expr = make_opclause(opno, BOOLOID, false, left, right, InvalidOid, collation);

	set_opfuncid((OpExpr *) expr);
	return expr;
}

/* Sort a constant list once, not at every execution. */
static Condition *
presort_array(Condition *condition, Oid opno)
{
	NullableDatum array;

	if (!IsA(condition->operand, Const) || op_volatile(opno) != PROVOLATILE_IMMUTABLE ||
		!condition_operand(condition, NULL, &array))
		return condition;
	return fixed_condition(condition->dimension, comparison_values(condition, array), false);
}

static Condition *
analyse_array_comparison(Analysis *analysis, ScalarArrayOpExpr *op, Truth truth)
{
	Expr	   *scalar = linitial(op->args);
	ArrayExpr  *array = lsecond(op->args);
	Condition  *condition;

	if (IsA(array, ArrayExpr) && !array->multidims)
	{
		List	   *comparisons = NIL;
		ListCell   *cell;

		foreach(cell, array->elements)
			comparisons = lappend(comparisons,
								  make_comparison(op->opno, scalar, lfirst(cell), op->inputcollid));
		return analyse_junction(analysis, comparisons, !op->useOr, truth);
	}

	condition = new_condition(CONDITION_COMPARE);
	condition->is_array = true;
	condition->all = !op->useOr;
	if (resolve_comparison(analysis, condition, op->opno, op->inputcollid, scalar, (Expr *) array))
		condition = presort_array(comparison_with_truth(condition, truth), op->opno);
	else
		condition = analyse_atom(analysis, (Expr *) op, truth);

	/* The other outcome may come from an empty array, whatever the scalar. */
	if (truth.value == op->useOr && !truth.or_null && op_strict(op->opno))
		return with_inputs_not_null(analysis, condition, scalar);
	return condition;
}

static Condition *
analyse_distinct(Analysis *analysis, DistinctExpr *op, Truth truth)
{
	Condition  *condition = binary_comparison(analysis, op);

	if (condition == NULL || condition->strategy != BTEqualStrategyNumber)
		return analyse_atom(analysis, (Expr *) op, truth);
	condition->null_is_value = true;
	condition->complement = truth.value;
	return condition;
}

static Condition *
analyse_unknown(Analysis *analysis, Expr *arg, bool unknown)
{
	Condition  *as_true;
	Condition  *as_false;

	analysis->doublings++;
	as_true = analyse(analysis, arg, make_truth(true, unknown));
	as_false = analyse(analysis, arg, make_truth(false, unknown));
	analysis->doublings--;
	return combine(unknown ? CONDITION_AND : CONDITION_OR, list_make2(as_true, as_false));
}

static Condition *
analyse_boolean_test(Analysis *analysis, BooleanTest *test, Truth truth)
{
	BoolTestType type = test->booltesttype;
	bool		holds = truth.value == (type == IS_TRUE || type == IS_FALSE || type == IS_UNKNOWN);

	if (type != IS_UNKNOWN && type != IS_NOT_UNKNOWN)
		return analyse(analysis, test->arg,
					   make_truth(holds == (type == IS_TRUE || type == IS_NOT_TRUE), !holds));
	if (analysis->doublings < MAX_DOUBLINGS)
		return analyse_unknown(analysis, test->arg, holds);
	return analyse_atom(analysis, (Expr *) test, truth);
}

static Condition *
analyse_null_test(Analysis *analysis, NullTest *test, Truth truth)
{
	bool		isnull = truth.value == (test->nulltesttype == IS_NULL);
	Expr	   *subject = strip_integer_casts(test->arg);
	Dimension  *dimension;
	Condition  *condition;

	/* A row can be neither NULL nor NOT NULL. */
	if (test->argisrow || !contain_var_clause((Node *) subject))
		return analyse_atom(analysis, (Expr *) test, truth);
	if (exprType((Node *) subject) == BOOLOID && analysis->doublings < MAX_DOUBLINGS)
		return analyse_unknown(analysis, subject, isnull);

	dimension = get_dimension(analysis, subject, exprCollation((Node *) subject));
	condition = dimension ? null_condition(dimension, isnull) : NULL;
	return isnull ? condition : with_inputs_not_null(analysis, condition, subject);
}

/* (a, b) <= (x, y) is a < x OR (a = x AND b <= y).  NULL if it cannot be said. */
static Expr *
unroll_row_comparison(RowCompareExpr *row, int position)
{
	Oid			opno = list_nth_oid(row->opnos, position);
	Oid			family = list_nth_oid(row->opfamilies, position);
	Oid			collation = list_nth_oid(row->inputcollids, position);
	Expr	   *left = list_nth(row->largs, position);
	Expr	   *right = list_nth(row->rargs, position);
	int			strategy;
	Oid			left_type;
	Oid			right_type;
	Oid			unequal;
	Oid			equal_to;
	Expr	   *later;

	if (position == list_length(row->opnos) - 1)
		return make_comparison(opno, left, right, collation);

	get_op_opfamily_properties(opno, family, false, &strategy, &left_type, &right_type);
	unequal = get_opfamily_member(family, left_type, right_type,
								  strategy < BTEqualStrategyNumber ? BTLessStrategyNumber :
								  BTGreaterStrategyNumber);
	equal_to = get_opfamily_member(family, left_type, right_type, BTEqualStrategyNumber);
	later = unroll_row_comparison(row, position + 1);
	if (!OidIsValid(unequal) || !OidIsValid(equal_to) || later == NULL)
		return NULL;

	later = make_andclause(list_make2(make_comparison(equal_to, left, right, collation), later));
	return make_orclause(list_make2(make_comparison(unequal, left, right, collation), later));
}

static Condition *
analyse_row_comparison(Analysis *analysis, RowCompareExpr *row, Truth truth)
{
	Expr	   *unrolled = analysis->doublings < MAX_DOUBLINGS ? unroll_row_comparison(row, 0) : NULL;
	Condition  *condition;

	if (unrolled == NULL)
		return analyse_atom(analysis, (Expr *) row, truth);
	analysis->doublings++;
	condition = analyse(analysis, unrolled, truth);
	analysis->doublings--;
	return condition;
}

static Condition *
analyse(Analysis *analysis, Expr *expr, Truth truth)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();

	expr = strip_relabeling(expr);
	switch (nodeTag(expr))
	{
		case T_BoolExpr:
			if (is_notclause(expr))
				return analyse(analysis, get_notclausearg(expr),
							   make_truth(!truth.value, truth.or_null));
			return analyse_junction(analysis, ((BoolExpr *) expr)->args, is_andclause(expr), truth);
		case T_ScalarArrayOpExpr:
			return analyse_array_comparison(analysis, (ScalarArrayOpExpr *) expr, truth);
		case T_DistinctExpr:
			return analyse_distinct(analysis, (DistinctExpr *) expr, truth);
		case T_BooleanTest:
			return analyse_boolean_test(analysis, (BooleanTest *) expr, truth);
		case T_NullTest:
			return analyse_null_test(analysis, (NullTest *) expr, truth);
		case T_RowCompareExpr:
			return analyse_row_comparison(analysis, (RowCompareExpr *) expr, truth);
		default:
			return analyse_strict(analysis, expr, truth);
	}
}

/* Where "expr" is true: exactly for a predicate, at least for a clause. */
Condition *
make_condition(PredicateSet *set, Expr *expr, ConditionSource source)
{
	Analysis	analysis = {.set = set,.source = source};

	return analyse(&analysis, expr, make_truth(true, false));
}

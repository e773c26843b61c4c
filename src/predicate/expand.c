/*
 * expand.c
 *		Turning a condition, given the values of its Params, into boxes.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "predicate/solver.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

/* False if the operand raises an error, which the query may never reach. */
bool
condition_operand(Condition *condition, const ParamValues *params, NullableDatum *result)
{
	if (condition->evaluator)
		return evaluator_try(condition->evaluator, params->values, params->isnull, result);

	if (IsA(condition->operand, Const))
	{
		result->value = ((Const *) condition->operand)->constvalue;
		result->isnull = ((Const *) condition->operand)->constisnull;
	}
	else
	{
		result->value = params->values[((Param *) condition->operand)->paramid - 1];
		result->isnull = params->isnull[((Param *) condition->operand)->paramid - 1];
	}
	return true;
}

/*
 * Append the values that pass the comparison with "operand", or else those that
 * fail it.  The strategy picks among those below, at and above the operand.
 */
static Span *
append_spans(Span *next, Condition *condition, Datum operand, bool passing)
{
	StrategyNumber strategy = condition->strategy;
	Span		equal = span_equal_to(&condition->dimension->order, &condition->conversion, operand);
	bool		unequal = strategy == RTNotEqualStrategyNumber;

	if (passing == (unequal || strategy < BTEqualStrategyNumber))
		*next++ = make_span(CUT(CUT_FIRST), equal.low);
	if (passing == (strategy >= BTLessEqualStrategyNumber && strategy <= BTGreaterEqualStrategyNumber))
		*next++ = equal;
	if (passing == (unequal || strategy > BTEqualStrategyNumber))
		*next++ = make_span(equal.high, CUT(CUT_NULL));
	return next;
}

/* ANY is a union of passing values, and ALL the complement of failing ones. */
static ValueSet *
values_passing(Condition *condition, const Datum *operands, const bool *isnull, int count)
{
	Span	   *spans = palloc((2 * (Size) count + 1) * sizeof(Span));
	Span	   *next = spans;
	ValueSet   *values;

	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (!isnull[i])
			next = append_spans(next, condition, operands[i], !condition->all);
		else if (condition->all)
			*next++ = make_span(CUT(CUT_FIRST), CUT(CUT_LAST));
		else if (condition->null_is_value)
			*next++ = make_span(CUT(CUT_NULL), CUT(CUT_LAST));
	}
	if (condition->all && count > 0)
		*next++ = make_span(CUT(CUT_NULL), CUT(CUT_LAST));

	values = value_set_from_spans(&condition->dimension->order, spans, (int) (next - spans));
	return condition->all ? value_set_complement(values) : values;
}

static ValueSet *
values_passing_array(Condition *condition, ArrayType *array)
{
	int16		typlen;
	bool		typbyval;
	char		typalign;
	Datum	   *elements;
	bool	   *isnull;
	int			count;

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &typlen, &typbyval, &typalign);
	deconstruct_array(array, ARR_ELEMTYPE(array), typlen, typbyval, typalign,
					  &elements, &isnull, &count);
	return values_passing(condition, elements, isnull, count);
}

/* Where a CONDITION_COMPARE holds, given the value of its operand. */
ValueSet *
comparison_values(Condition *condition, NullableDatum operand)
{
	ValueSet   *values;

	/* A NULL array acts as an array of one NULL. */
	if (condition->is_array && !operand.isnull)
		values = values_passing_array(condition, DatumGetArrayTypeP(operand.value));
	else
		values = values_passing(condition, &operand.value, &operand.isnull, 1);
	return condition->complement ? value_set_complement(values) : values;
}

static Box *
expand_test(Condition *condition, const ParamValues *params, bool *exact)
{
	NullableDatum operand;
	bool		holds;

	if (condition->kind == CONDITION_FIXED)
		return make_box(condition->dimension, condition->values);
	if (!condition_operand(condition, params, &operand))
	{
		*exact = false;
		return make_unlimited_box();
	}
	if (condition->kind == CONDITION_COMPARE)
		return make_box(condition->dimension, comparison_values(condition, operand));

	holds = !operand.isnull && DatumGetBool(operand.value) == condition->wanted;
	return holds != condition->complement ? make_unlimited_box() : NULL;
}

/* Clears *exact if the boxes may also hold rows that fail the condition. */
List *
expand_condition(Condition *condition, const ParamValues *params, bool *exact)
{
	List	   *parts = NIL;
	ListCell   *cell;

	check_stack_depth();
	if (condition == NULL)
		return list_make1(make_unlimited_box());
	if (condition->kind != CONDITION_AND && condition->kind != CONDITION_OR)
	{
		Box		   *box = expand_test(condition, params, exact);

		return box ? list_make1(box) : NIL;
	}

	foreach(cell, condition->children)
	{
		List	   *boxes = expand_condition(lfirst(cell), params, exact);

		parts = condition->kind == CONDITION_AND ? lappend(parts, boxes) : list_concat(parts, boxes);
	}
	return condition->kind == CONDITION_AND ? intersect_unions(parts, exact) : unite_boxes(parts);
}

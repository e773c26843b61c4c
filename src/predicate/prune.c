/*
 * prune.c
 *		Finding the predicates that rows passing some clauses may match.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "predicate/solver.h"
#include "utils/float.h"

/* How far to go in trying expressions on each value that clauses allow. */
#define MAX_EVALUATIONS		100000
#define MAX_RANGE_VALUES	1000

struct PredicateQuery
{
	PredicateSet *set;
	Condition  *condition;
	List	   *keys;			/* if it just fixes every column */
};

typedef struct Pruning
{
	PredicateSet *set;
	Bitmapset  *result;
	int			missing;		/* predicates not in the result */
	int64		evaluations_left;

	/* While going through the rows of a box: */
	List	   *expressions;
	Bitmapset  *columns;
	Datum	   *values;
	bool	   *isnull;
} Pruning;

static void
keep_predicate(Pruning *pruning, int predicate)
{
	if (!bms_is_member(predicate, pruning->result))
	{
		pruning->result = bms_add_member(pruning->result, predicate);
		pruning->missing--;
	}
}

static void
keep_overlapping(Pruning *pruning, Box *box)
{
	PredicateSet *set = pruning->set;
	bool		check_rest = set->rest_bound && !bms_is_member(set->rest, pruning->result);
	List	   *cover = NIL;
	ListCell   *cell;

	foreach(cell, box_tree_search(set->tree, box))
	{
		IndexedBox *found = lfirst(cell);

		keep_predicate(pruning, found->predicate);
		if (check_rest && found->exact && found->box->count != 1)
			cover = lappend(cover, found->box);
	}
	if (check_rest && !boxes_cover(cover, intersect_boxes(box, set->rest_bound)))
		keep_predicate(pruning, set->rest);
}

/* How many values a box allows a column, or infinity if too many to try. */
static double
count_values(Box *box, Dimension *column, bool only_null)
{
	ValueSet   *values = values_in_box(box, column);
	uint64		count = 0;

	if (values == NULL || (only_null && values->spans[0].low.kind != CUT_NULL))
		return get_float8_infinity();
	for (int i = 0; i < values->count; i++)
	{
		count += span_size(&column->order, &values->spans[i]);
		if (count > (uint64) values->count + MAX_RANGE_VALUES)
			return get_float8_infinity();
	}
	return (double) count;
}

/*
 * Pick the expressions whose columns have few enough values in the box to try
 * them all.  One that can tell equal values apart can be tried only on NULL.
 */
static void
choose_expressions(Pruning *pruning, Box *box)
{
	double		rows = 1;
	ListCell   *cell;

	pruning->expressions = NIL;
	pruning->columns = NULL;
	foreach(cell, pruning->set->expressions)
	{
		Dimension  *expression = lfirst(cell);
		double		more_rows = rows;
		int			attnum = -1;

		while ((attnum = bms_next_member(expression->columns, attnum)) >= 0)
		{
			double		count = count_values(box, pruning->set->column_dimensions[attnum - 1],
											 !expression->keeps_equality);

			if (isinf(count) || !bms_is_member(attnum, pruning->columns))
				more_rows *= count;
		}
		if (more_rows * (list_length(pruning->expressions) + 1) > (double) pruning->evaluations_left)
			continue;

		rows = more_rows;
		pruning->expressions = lappend(pruning->expressions, expression);
		pruning->columns = bms_add_members(pruning->columns, expression->columns);
	}
	pruning->evaluations_left -= (int64) rows * list_length(pruning->expressions);
}

static Box *
narrow_to_value(Box *box, Dimension *dimension, Cut value)
{
	Span		span = span_of_value(&dimension->order, value);

	return narrow_box(box, dimension, value_set_between(span.low, span.high));
}

static void
keep_for_row(Pruning *pruning, Box *box)
{
	List	   *limits = list_make1(list_make1(box));
	bool		exact = true;
	ListCell   *cell;

	foreach(cell, pruning->expressions)
	{
		Dimension  *expression = lfirst(cell);
		NullableDatum result;

		if (evaluator_try(expression->evaluator, pruning->values, pruning->isnull, &result))
			limits = lappend(limits,
							 list_make1(narrow_to_value(make_unlimited_box(), expression,
														cut_before(&expression->order, result.value,
																   result.isnull))));
	}
	foreach(cell, intersect_unions(limits, &exact))
		keep_overlapping(pruning, lfirst(cell));
}

/* Go through every combination of values for the chosen columns after this. */
static void
keep_for_each_row(Pruning *pruning, Box *box, int attnum)
{
	Dimension  *column;
	ValueSet   *values;

	check_stack_depth();
	attnum = bms_next_member(pruning->columns, attnum);
	if (attnum < 0)
	{
		keep_for_row(pruning, box);
		return;
	}

	column = pruning->set->column_dimensions[attnum - 1];
	values = values_in_box(box, column);
	for (Span *span = values->spans; span < values->spans + values->count; span++)
	{
		for (Cut value = span->low;
			 pruning->missing > 0 && compare_cuts(&column->order, &value, &span->high) < 0;
			 value = span_of_value(&column->order, value).high)
		{
			CHECK_FOR_INTERRUPTS();
			pruning->isnull[attnum - 1] = value.kind == CUT_NULL;
			pruning->values[attnum - 1] = value.kind == CUT_NULL ? (Datum) 0 :
				value_at_cut(&column->order, value);
			keep_for_each_row(pruning, narrow_to_value(box, column, value), attnum);
		}
	}
}

static Bitmapset *
prune_by_boxes(PredicateSet *set, Condition *condition, const ParamValues *params)
{
	Pruning		pruning = {.set = set,.missing = set->count,.evaluations_left = MAX_EVALUATIONS};
	bool		exact = true;
	ListCell   *cell;

	if (set->expressions != NIL)
	{
		pruning.values = palloc(set->desc->natts * sizeof(Datum));
		pruning.isnull = palloc(set->desc->natts * sizeof(bool));
	}

	foreach(cell, expand_condition(condition, params, &exact))
	{
		Box		   *box = intersect_boxes(lfirst(cell), set->valid_rows);

		if (box == NULL || pruning.missing == 0)
			continue;
		choose_expressions(&pruning, box);
		if (pruning.expressions != NIL)
			keep_for_each_row(&pruning, box, -1);
		else
			keep_overlapping(&pruning, box);
	}
	return pruning.result;
}

static bool
is_key(Condition *condition)
{
	return condition->kind == CONDITION_COMPARE && condition->strategy == BTEqualStrategyNumber &&
		!condition->is_array && !condition->complement && !condition->null_is_value &&
		condition->dimension->attnum != InvalidAttrNumber &&
		(condition->conversion.kind == CONVERT_NONE || condition->conversion.kind == CONVERT_INTEGER);
}

/* The equalities that make up a condition, if matching one row answers it. */
static List *
find_keys(PredicateSet *set, Condition *condition)
{
	List	   *keys;
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	if (condition == NULL)
		return NIL;
	keys = condition->kind == CONDITION_AND ? condition->children : list_make1(condition);

	foreach(cell, keys)
	{
		Condition  *key = lfirst(cell);

		if (!is_key(key) || bms_is_member(key->dimension->attnum, columns))
			return NIL;
		columns = bms_add_member(columns, key->dimension->attnum);
	}
	foreach(cell, set->expressions)
	{
		Evaluator  *evaluator = ((Dimension *) lfirst(cell))->evaluator;

		if (evaluator->may_fail || evaluator->stateful)
			return NIL;
	}
	return predicate_set_determined_by(set, columns) ? keys : NIL;
}

/* False if it takes the general way after all. */
static bool
prune_by_keys(PredicateQuery *query, const ParamValues *params, Bitmapset **result)
{
	Datum		values[MaxTupleAttributeNumber];
	bool		isnull[MaxTupleAttributeNumber];
	int			first;
	int			second;
	ListCell   *cell;

	foreach(cell, query->keys)
	{
		Condition  *key = lfirst(cell);
		Ordering   *order = &key->dimension->order;
		NullableDatum operand;

		if (!condition_operand(key, params, &operand) || operand.isnull)
			return false;
		if (key->conversion.kind == CONVERT_INTEGER)
		{
			Span		span = span_equal_to(order, &key->conversion, operand.value);

			if (compare_cuts(order, &span.low, &span.high) == 0)
				return false;
			operand.value = value_at_cut(order, span.low);
		}
		values[key->dimension->attnum - 1] = operand.value;
		isnull[key->dimension->attnum - 1] = false;
	}

	first = predicate_set_match(query->set, values, isnull, &second);
	*result = first == PREDICATE_NONE ? NULL : bms_make_singleton(first);
	return second == PREDICATE_NONE;
}

static PredicateQuery *
make_query(PredicateSet *set, List *clauses, ConditionSource source)
{
	PredicateQuery *query = palloc(sizeof(PredicateQuery));

	query->set = set;
	query->condition = make_condition(set, make_andclause(clauses), source);
	query->keys = find_keys(set, query->condition);
	return query;
}

PredicateQuery *
predicate_query_prepare(PredicateSet *set, List *clauses)
{
	return make_query(set, copyObjectImpl(clauses), FROM_EXECUTED_CLAUSE);
}

Bitmapset *
predicate_query_run(PredicateQuery *query, const Datum *values, const bool *isnull)
{
	ParamValues params = {values, isnull};
	Bitmapset  *result;

	if (query->keys != NIL && prune_by_keys(query, &params, &result))
		return result;
	return prune_by_boxes(query->set, query->condition, &params);
}

Bitmapset *
predicate_set_prune(PredicateSet *set, List *clauses)
{
	return predicate_query_run(make_query(set, clauses, FROM_PLANNED_CLAUSE), NULL, NULL);
}

bool
predicate_clause_is_useful(PredicateSet *set, Node *clause)
{
	return make_condition(set, (Expr *) clause, FROM_EXECUTED_CLAUSE) != NULL;
}

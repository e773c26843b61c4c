/*
 * predicate.c
 *		Building a set of predicates.
 */
#include "postgres.h"

#include "compat.h"
#include "optimizer/optimizer.h"
#include "predicate/solver.h"
#include "utils/memutils.h"

/* Works in a scratch context, and copies what lasts into the set's. */
static void
add_predicate(PredicateSet *set, int number, Expr *predicate)
{
	ParamValues no_params = {0};
	bool		exact = true;
	Expr	   *expr = expression_planner(predicate);
	List	   *boxes = expand_condition(make_condition(set, expr, FROM_PREDICATE), &no_params, &exact);
	MemoryContext scratch = MemoryContextSwitchTo(set->context);
	ListCell   *cell;

	set->predicates[number] = copyObjectImpl(expr);
	foreach(cell, boxes)
	{
		IndexedBox *indexed = palloc(sizeof(IndexedBox));

		indexed->id = list_length(set->boxes);
		indexed->predicate = number;
		indexed->exact = exact;
		indexed->box = copy_box(lfirst(cell));
		set->boxes = lappend(set->boxes, indexed);
	}
	MemoryContextSwitchTo(scratch);
}

Evaluator *
evaluator_of_predicate(PredicateSet *set, int number)
{
	if (set->evaluators[number] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(set->context);

		set->evaluators[number] = evaluator_for_row(set->predicates[number], set->desc, set->hash_function);
		MemoryContextSwitchTo(caller);
	}
	return set->evaluators[number];
}

static Box *
box_of_valid_rows(PredicateSet *set)
{
	Box		   *box = make_unlimited_box();
	int			attnum = -1;

	while ((attnum = bms_next_member(set->not_null_columns, attnum)) >= 0)
	{
		if (set->column_dimensions[attnum - 1])
			box = narrow_box(box, set->column_dimensions[attnum - 1],
							 value_set_between(CUT(CUT_FIRST), CUT(CUT_NULL)));
	}
	return box;
}

/* What the single-sided boxes leave over, which is itself one box. */
static Box *
bound_of_rest(PredicateSet *set)
{
	List	   *complements = NIL;
	List	   *bound;
	bool		exact = true;
	ListCell   *cell;

	foreach(cell, set->boxes)
	{
		IndexedBox *indexed = lfirst(cell);
		Side	   *side = indexed->box->sides;

		if (indexed->exact && indexed->box->count == 1)
			complements = lappend(complements,
								  list_make1(make_box(side->dimension,
													  value_set_complement(side->values))));
	}
	bound = intersect_unions(complements, &exact);
	return bound ? linitial(bound) : NULL;
}

static PredicateSet *
allocate_set(TupleDesc desc, int count, Oid hash_function)
{
	PredicateSet *set = palloc0(sizeof(PredicateSet));

	set->context = CurrentMemoryContext;
	set->desc = CreateTupleDescCopy(desc);
	set->hash_function = hash_function;
	set->count = count;
	set->predicates = palloc0(count * sizeof(Expr *));
	set->evaluators = palloc0(count * sizeof(Evaluator *));
	set->rest = PREDICATE_NONE;
	set->column_dimensions = palloc0(desc->natts * sizeof(Dimension *));

	for (int attnum = 1; attnum <= desc->natts; attnum++)
	{
		if (column_has_no_nulls(desc, attnum))
			set->not_null_columns = bms_add_member(set->not_null_columns, attnum);
	}
	return set;
}

PredicateSet *
predicate_set_build(TupleDesc desc, List *predicates, Oid hash_function)
{
	PredicateSet *set = allocate_set(desc, list_length(predicates), hash_function);
	MemoryContext scratch = AllocSetContextCreate(set->context, "ddb predicate analysis",
												  ALLOCSET_DEFAULT_SIZES);
	Box		   *valid_rows;
	Box		   *rest_bound;

	MemoryContextSwitchTo(scratch);
	for (int number = 0; number < set->count; number++)
	{
		if (list_nth(predicates, number))
			add_predicate(set, number, list_nth(predicates, number));
		else if (set->rest == PREDICATE_NONE)
			set->rest = number;
		else
			elog(ERROR, "more than one predicate is NULL");
		MemoryContextReset(scratch);
	}
	set->tree = box_tree_build(set->boxes, set->context);
	valid_rows = box_of_valid_rows(set);
	rest_bound = set->rest != PREDICATE_NONE ? bound_of_rest(set) : NULL;

	MemoryContextSwitchTo(set->context);
	set->valid_rows = copy_box(valid_rows);
	set->rest_bound = copy_box(rest_bound);
	MemoryContextDelete(scratch);
	return set;
}

bool
predicate_set_determined_by(PredicateSet *set, const Bitmapset *columns)
{
	ListCell   *cell;

	foreach(cell, set->expressions)
	{
		if (!((Dimension *) lfirst(cell))->keeps_equality)
			return false;
	}
	return bms_is_subset(set->columns, columns);
}

Expr *
make_boolean_test(Expr *arg, BoolTestType type)
{
	BooleanTest *test = makeNode(BooleanTest);

	test->arg = arg;
	test->booltesttype = type;
	test->location = -1;
	return (Expr *) test;
}

Expr *
make_null_test(Expr *arg, NullTestType type)
{
	NullTest   *test = makeNode(NullTest);

	test->arg = arg;
	test->nulltesttype = type;
	test->location = -1;
	return (Expr *) test;
}

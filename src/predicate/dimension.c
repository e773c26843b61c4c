/*
 * dimension.c
 *		The columns and expressions that a set's predicates compare.
 *
 * A dimension is an expression under a collation.  A boolean expression that
 * the solver cannot take apart is a dimension too, with three values.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "predicate/solver.h"
#include "utils/datum.h"

Expr *
strip_relabeling(Expr *expr)
{
	while (IsA(expr, RelabelType))
		expr = ((RelabelType *) expr)->arg;
	return expr;
}

/* The attnums that an expression of a predicate reads. */
Bitmapset *
columns_used_by(Expr *expr)
{
	Bitmapset  *offset = NULL;
	Bitmapset  *columns = NULL;
	int			member = -1;

	pull_varattnos((Node *) expr, 1, &offset);
	while ((member = bms_next_member(offset, member)) >= 0)
	{
		if (member + FirstLowInvalidHeapAttributeNumber <= 0)
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("cannot use a system column or a whole row in a predicate")));
		columns = bms_add_member(columns, member + FirstLowInvalidHeapAttributeNumber);
	}
	return columns;
}

static bool
hash_walker(Node *node, uint32 *hash)
{
	if (node == NULL)
		return false;

	*hash = hash_combine(*hash, nodeTag(node));
	if (IsA(node, Var))
		*hash = hash_combine(*hash, ((Var *) node)->varattno);
	else if (IsA(node, Const) && !((Const *) node)->constisnull)
	{
		Const	   *constant = (Const *) node;

		*hash = hash_combine(*hash, datum_image_hash(constant->constvalue, constant->constbyval,
													 constant->constlen));
	}
	return expression_tree_walker(node, hash_walker, hash);
}

static uint32
hash_expression(Expr *expr)
{
	uint32		hash = 0;

	hash_walker((Node *) expr, &hash);
	return hash;
}

/* A copy without what the planner notes in Vars, which equal() would see. */
static Node *
with_plain_vars(Node *node, void *context)
{
	if (node && IsA(node, Var))
	{
		Var		   *var = (Var *) node;

		return (Node *) makeVar(var->varno, var->varattno, var->vartype, var->vartypmod,
								var->varcollid, var->varlevelsup);
	}
	return expression_tree_mutator(node, with_plain_vars, context);
}

bool
same_expression(Expr *of_dimension, Expr *expr)
{
	return equal(of_dimension, with_plain_vars((Node *) expr, NULL));
}

static bool
is_column(PredicateSet *set, Expr *expr, Oid collation)
{
	Var		   *var = (Var *) expr;

	return IsA(expr, Var) && var->varno == 1 && var->varlevelsup == 0 &&
		var->varattno > 0 && var->varattno <= set->desc->natts &&
		TupleDescAttr(set->desc, var->varattno - 1)->attcollation == collation;
}

Dimension *
dimension_find(PredicateSet *set, Expr *expr, Oid collation)
{
	uint32		hash;
	ListCell   *cell;

	if (is_column(set, expr, collation))
		return set->column_dimensions[((Var *) expr)->varattno - 1];
	if (set->expressions == NIL)
		return NULL;

	hash = hash_expression(expr);
	foreach(cell, set->expressions)
	{
		Dimension  *dimension = lfirst(cell);

		if (dimension->hash == hash && dimension->order.collation == collation &&
			same_expression(dimension->expr, expr))
			return dimension;
	}
	return NULL;
}

static Dimension *
add_column(PredicateSet *set, int attnum)
{
	Form_pg_attribute attribute = TupleDescAttr(set->desc, attnum - 1);

	return dimension_add(set,
						 (Expr *) makeVar(1, (AttrNumber) attnum, attribute->atttypid,
										  attribute->atttypmod, attribute->attcollation, 0),
						 attribute->attcollation);
}

static bool
is_hash_of_column(PredicateSet *set, Expr *expr)
{
	FuncExpr   *call = (FuncExpr *) expr;

	return IsA(expr, FuncExpr) && call->funcid == set->hash_function && call->args != NIL &&
		is_column(set, linitial(call->args), call->inputcollid) &&
		!contain_var_clause((Node *) list_copy_tail(call->args, 1));
}

/* Its columns become dimensions too, so that clauses can fix their values. */
static void
describe_expression(PredicateSet *set, Dimension *dimension)
{
	bool		identical = true;
	int			attnum = -1;

	while ((attnum = bms_next_member(dimension->columns, attnum)) >= 0)
		identical &= ordering_equal_is_identical(&add_column(set, attnum)->order);

	dimension->hash = hash_expression(dimension->expr);
	dimension->evaluator = evaluator_for_row(dimension->expr, set->desc, set->hash_function);
	dimension->keeps_equality = identical || is_hash_of_column(set, dimension->expr);
	dimension->unguarded = !dimension->evaluator->may_fail;
	set->expressions = lappend(set->expressions, dimension);
}

/* Find a dimension, or make it. */
Dimension *
dimension_add(PredicateSet *set, Expr *expr, Oid collation)
{
	Dimension  *dimension = dimension_find(set, expr, collation);
	MemoryContext caller;

	if (dimension)
		return dimension;

	caller = MemoryContextSwitchTo(set->context);
	dimension = palloc0(sizeof(Dimension));
	dimension->id = list_length(set->dimensions);
	dimension->expr = copyObjectImpl(with_plain_vars((Node *) expr, NULL));
	dimension->columns = columns_used_by(expr);
	ordering_init(&dimension->order, exprType((Node *) expr), collation);
	set->dimensions = lappend(set->dimensions, dimension);

	if (is_column(set, expr, collation))
	{
		dimension->attnum = ((Var *) expr)->varattno;
		dimension->keeps_equality = dimension->unguarded = true;
		set->column_dimensions[dimension->attnum - 1] = dimension;
		set->columns = bms_add_member(set->columns, dimension->attnum);
	}
	else
		describe_expression(set, dimension);

	MemoryContextSwitchTo(caller);
	return dimension;
}

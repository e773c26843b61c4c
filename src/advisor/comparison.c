/*
 * comparison.c
 *		Simple predicates: a column, compared with values.
 */
#include "postgres.h"

#include "advisor/comparison.h"
#include "catalog/pg_type.h"
#include "catalog/table.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "transaction/attempt.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

typedef struct Reading
{
	Comparison *comparison;
	Oid			type;
} Reading;

static TypeCacheEntry *
type_of_column(TupleDesc desc, AttrNumber column)
{
	TypeCacheEntry *type = lookup_type_cache(TupleDescAttr(desc, column - 1)->atttypid,
											 TYPECACHE_CMP_PROC_FINFO | TYPECACHE_DOMAIN_BASE_INFO);

	return type->typtype == TYPTYPE_DOMAIN ?
		lookup_type_cache(type->domainBaseType, TYPECACHE_CMP_PROC_FINFO) :
		type;
}

bool
column_is_comparable(TupleDesc desc, AttrNumber column)
{
	TypeCacheEntry *type;

	if (column < 1 || column > desc->natts || TupleDescAttr(desc, column - 1)->attisdropped)
		return false;
	type = type_of_column(desc, column);
	return OidIsValid(type->cmp_proc) && type_is_plain(type->type_id) &&
		OidIsValid(get_array_type(type->type_id));
}

int
compare_in_column(TupleDesc desc, AttrNumber column, Datum a, Datum b)
{
	return DatumGetInt32(FunctionCall2Coll(&type_of_column(desc, column)->cmp_proc_finfo,
										   TupleDescAttr(desc, column - 1)->attcollation, a, b));
}

static Expr *
list_test(Oid operator, bool is_any, Expr *column, Oid collation, Datum *values, int count)
{
	TypeCacheEntry *type = lookup_type_cache(exprType((Node *) column), 0);
	ScalarArrayOpExpr *expr = makeNode(ScalarArrayOpExpr);
	ArrayType  *array = construct_array(values, count, type->type_id, type->typlen, type->typbyval,
										type->typalign);

	expr->opno = operator;
	expr->useOr = is_any;
	expr->inputcollid = collation;
	expr->args = list_make2(column, makeConst(get_array_type(type->type_id), -1, type->typcollation, -1,
											  PointerGetDatum(array), false, false));
	expr->location = -1;
	return (Expr *) expr;
}

Expr *
comparison_expr(TupleDesc desc, AttrNumber column, Test test, Datum *values, int count)
{
	Var		   *var = column_var(desc, column);
	TypeCacheEntry *type = type_of_column(desc, column);
	Oid			operator = get_opfamily_member(type->btree_opf, type->btree_opintype, type->btree_opintype,
											   test >= TEST_UNEQUAL ? TEST_EQUAL : test);
	Expr	   *left = (Expr *) var;
	Expr	   *expr;

	if (test >= TEST_NULL)
		return make_null_test((Expr *) var, test == TEST_NULL ? IS_NULL : IS_NOT_NULL);
	if (test == TEST_UNEQUAL && !OidIsValid(get_negator(operator)))
		return make_notclause(comparison_expr(desc, column, TEST_EQUAL, values, count));
	if (test == TEST_UNEQUAL)
		operator = get_negator(operator);
	if (!IsPolymorphicType(type->btree_opintype))
		type = lookup_type_cache(type->btree_opintype, 0);
	if (type->type_id != var->vartype)
		left = (Expr *) makeRelabelType(left, type->type_id, -1, var->varcollid, COERCE_IMPLICIT_CAST);

	if (count > 1)
		expr = list_test(operator, test == TEST_EQUAL, left, var->varcollid, values, count);
	else
		expr = make_opclause(operator, BOOLOID, false, left,
							 (Expr *) makeConst(type->type_id, -1, type->typcollation, type->typlen,
												values[0], false, type->typbyval),
							 InvalidOid, var->varcollid);
	fix_opfuncids((Node *) expr);
	return expr;
}

static void
read_values(void *arg)
{
	Reading    *reading = arg;
	Oid			input;
	Oid			parameter;
	ListCell   *cell;

	getTypeInputInfo(reading->type, &input, &parameter);
	foreach(cell, reading->comparison->texts)
		reading->comparison->values[foreach_current_index(cell)] =
		OidInputFunctionCall(input, lfirst(cell), parameter, -1);
}

Comparison *
comparison_from_texts(TupleDesc desc, AttrNumber column, Test test, List *texts)
{
	Comparison *comparison = palloc0(sizeof(Comparison));
	Reading		reading = {comparison};

	if (!column_is_comparable(desc, column))
		return NULL;
	comparison->column = column;
	comparison->test = test;
	comparison->texts = texts;
	comparison->values = palloc(list_length(texts) * sizeof(Datum));
	reading.type = type_of_column(desc, column)->type_id;
	if (texts != NIL && try_call(read_values, &reading) != NULL)
		return NULL;
	if (texts != NIL || test >= TEST_NULL)
		comparison->expr = comparison_expr(desc, column, test, comparison->values, list_length(texts));
	return comparison;
}

bool
comparison_passes(TupleDesc desc, const Comparison *comparison, Datum value, bool isnull)
{
	Test		test = comparison->test;

	if (isnull || test >= TEST_NULL)
		return test == (isnull ? TEST_NULL : TEST_NOT_NULL);
	for (int i = 0; i < list_length(comparison->texts); i++)
	{
		int			order = compare_in_column(desc, comparison->column, value, comparison->values[i]);

		if (order == 0)
			return test == TEST_EQUAL || test == TEST_AT_MOST || test == TEST_AT_LEAST;
		if (test != TEST_EQUAL && test != TEST_UNEQUAL)
			return (order < 0) == (test < TEST_EQUAL);
	}
	return test == TEST_UNEQUAL;
}

/*
 * anti_join.c
 *		NOT IN, EXCEPT and INTERSECT as anti joins and semijoins, and UNION as DISTINCT.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "catalog/table.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "parser/parsetree.h"
#include "planner/rewrite.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

/* Each step copies those below it. */
#define MAX_MEMBERS 32

static bool
has_outer_join(const Query *query)
{
	ListCell   *cell;

	foreach(cell, query->rtable)
	{
		if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_JOIN &&
			lfirst_node(RangeTblEntry, cell)->jointype != JOIN_INNER)
			return true;
	}
	return false;
}

bool
is_never_null(const Query *query, Node *expr)
{
	Var		   *var = (Var *) strip_relabeling((Expr *) expr);
	RangeTblEntry *rte;
	Relation	rel;
	bool		has_no_nulls;

	if (!IsA(var, Var) || var->varlevelsup != 0 || var->varattno <= 0 ||
		query->groupingSets != NIL || has_outer_join(query))
		return false;
	rte = rt_fetch(var->varno, query->rtable);
	if (rte->rtekind != RTE_RELATION || (rte->relkind != RELKIND_RELATION && rte->relkind != RELKIND_PARTITIONED_TABLE))
		return false;
	rel = table_open(rte->relid, NoLock);
	has_no_nulls = column_has_no_nulls(RelationGetDescr(rel), var->varattno) &&
		(!rel->rd_rel->relhassubclass || table_is_global(rte->relid));
	table_close(rel, NoLock);
	return has_no_nulls;
}

static bool
output_is_never_null(const Query *query, int number)
{
	return is_never_null(query,
						 (Node *) list_nth_node(TargetEntry, query->targetList, number - 1)
						 ->expr);
}

/*
 * Nulls make NOT IN unknown, unless the subquery is empty.  This says so and runs it once:
 *		coalesce((value IS NULL) < NOT (SELECT bool_or(output IS NULL) FROM subquery), true)
 */
static Expr *
nulls_do_not_interfere(const Query *subquery, Expr *value)
{
	Query	   *query = select_from(subquery);
	Aggref	   *has_null = makeNode(Aggref);
	Expr	   *is_null = make_null_test((Expr *) subquery_column(query, 1, 1, 0), IS_NULL);
	List	   *operands;

	has_null->aggfnoid = F_BOOL_OR;
	has_null->aggtype = BOOLOID;
	has_null->aggargtypes = list_make1_oid(BOOLOID);
	has_null->args = list_make1(makeTargetEntry(is_null, 1, NULL, false));
	has_null->aggkind = AGGKIND_NORMAL;
	has_null->aggno = has_null->aggtransno = has_null->location = -1;
	(void) add_output(query, (Expr *) has_null);
	query->hasAggs = true;

	operands = list_make2(make_null_test(copyObject(value), IS_NULL),
						  make_notclause(make_sublink(EXPR_SUBLINK, query, NULL)));
	return or_else((Expr *) makeFuncExpr(F_BOOLLT, BOOLOID, operands,
										 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
				   (Const *) makeBoolConst(true, false));
}

static Node *
replace_output(Node *node, void *column)
{
	if (node != NULL && IsA(node, Param) && ((Param *) node)->paramkind == PARAM_SUBLINK)
		return column;
	return expression_tree_mutator(node, replace_output, column);
}

/* The conditions that equal it, or itself. */
static List *
as_anti_join(const Query *query, Node *condition)
{
	SubLink    *link = is_notclause(condition) ? (SubLink *) get_notclausearg(condition) : NULL;
	OpExpr	   *op = link != NULL && IsA(link, SubLink) && link->subLinkType == ANY_SUBLINK ?
		(OpExpr *) link->testexpr :
		NULL;
	Query	   *subquery = op ? (Query *) link->subselect : NULL;
	Query	   *matches;
	List	   *conditions;

	if (!is_opclause(op) || !op_hashjoinable(op->opno, exprType(linitial(op->args))) ||
		!op_strict(op->opno) || !IsA(strip_relabeling(lsecond(op->args)), Param) ||
		!contain_vars_of_level(linitial(op->args), 0) || checkExprHasSubLink((Node *) op) ||
		contain_vars_of_level((Node *) subquery, 1) ||
		contain_volatile_functions((Node *) link) ||
		type_is_rowtype(exprType(linitial(op->args))))
		return list_make1(condition);
	matches = select_from(subquery);
	matches->jointree->quals = (Node *) copyObject(op);
	IncrementVarSublevelsUp(matches->jointree->quals, 1, 0);
	matches->jointree->quals = replace_output(matches->jointree->quals,
											  subquery_column(matches, 1, 1, 0));
	conditions = list_make1(make_notclause(make_sublink(EXISTS_SUBLINK, matches, NULL)));
	return is_never_null(query, linitial(op->args)) && output_is_never_null(subquery, 1) ? conditions :
		lappend(conditions, nulls_do_not_interfere(subquery, linitial(op->args)));
}

bool
rewrite_not_in(Query *query)
{
	List	   *before = conditions_of(query);
	List	   *after = NIL;
	bool		has_changed = false;
	ListCell   *cell;

	foreach(cell, before)
	{
		after = list_concat(after, as_anti_join(query, lfirst(cell)));
		has_changed |= llast(after) != lfirst(cell);
	}
	set_conditions(query, after);
	return has_changed;
}

static Expr *
in_array(Var *column)
{
	ArrayExpr  *array = makeNode(ArrayExpr);

	array->element_typeid = column->vartype;
	array->array_typeid = get_array_type(column->vartype);
	array->array_collid = column->varcollid;
	array->elements = list_make1(column);
	array->location = -1;
	return (Expr *) array;
}

/* Arrays compare their nulls as equal, and can be hashed.  NULL if the type has none. */
static Expr *
columns_match(const SetOperationStmt *operation, int number, Var *left, Var *right,
			  bool may_both_be_null)
{
	Oid			equality = list_nth_node(SortGroupClause, operation->groupClauses, number - 1)->eqop;
	Oid			type = left->vartype;
	Oid			operand;
	Expr	   *operands[] = {(Expr *) left, (Expr *) right};

	if (type_is_rowtype(type) || get_typtype(type) == TYPTYPE_DOMAIN ||
		(may_both_be_null && !OidIsValid(get_array_type(type))))
		return NULL;
	op_input_types(equality, &operand, &operand);
	for (int i = 0; i < lengthof(operands); i++)
	{
		if (may_both_be_null)
			operands[i] = in_array((Var *) operands[i]);
		else if (operand != type && !IsPolymorphicType(operand))
			operands[i] = (Expr *) makeRelabelType(operands[i], operand, -1, left->varcollid,
												   COERCE_IMPLICIT_CAST);
	}
	return make_opclause(may_both_be_null ? ARRAY_EQ_OP : equality, BOOLOID, false, operands[0],
						 operands[1], InvalidOid, left->varcollid);
}

static bool
has_types_of(const Query *side, const SetOperationStmt *operation)
{
	for (int i = 0; i < list_length(operation->colTypes); i++)
	{
		Node	   *output = (Node *) list_nth_node(TargetEntry, side->targetList, i)->expr;

		if (exprType(output) != list_nth_oid(operation->colTypes, i) ||
			exprCollation(output) != list_nth_oid(operation->colCollations, i))
			return false;
	}
	return operation->colTypes != NIL && !contain_volatile_functions((Node *) side);
}

static Query *operation_query(const Query *whole, const SetOperationStmt *operation);

/* A copy of one side, for a subquery of the whole; NULL if it will not do. */
static Query *
side_query(const Query *whole, const SetOperationStmt *operation, const Node *side)
{
	Query	   *query = IsA(side, RangeTblRef) ?
		copyObject(rt_fetch(((const RangeTblRef *) side)->rtindex, whole->rtable)->subquery) :
		operation_query(whole, (const SetOperationStmt *) side);

	if (query != NULL && !IsA(side, RangeTblRef))
		IncrementVarSublevelsUp((Node *) query, 1, 1);
	return query != NULL && has_types_of(query, operation) ? query : NULL;
}

static Query *
union_all(const SetOperationStmt *operation, Query *left, Query *right)
{
	SetOperationStmt *all = memcpy(palloc(sizeof(SetOperationStmt)), operation,
								   sizeof(SetOperationStmt));
	Query	   *query = make_select();

	all->all = true;
	all->groupClauses = NIL;
	all->larg = (Node *) add_subquery_entry(query, left);
	all->rarg = (Node *) add_subquery_entry(query, right);
	query->setOperations = (Node *) all;
	for (int i = 0; i < list_length(all->colTypes); i++)
	{
		Var		   *column = subquery_column(query, 1, i + 1, 0);

		column->vartypmod = list_nth_int(all->colTypmods, i);
		(void) add_output(query, (Expr *) column);
	}
	return query;
}

static Query *
keep_by_match(const SetOperationStmt *operation, Query *left, Query *right)
{
	Query	   *query = make_select();
	Query	   *matches = select_from(right);
	List	   *conditions = NIL;
	Expr	   *exists = make_sublink(EXISTS_SUBLINK, matches, NULL);

	query->jointree->fromlist = list_make1(add_subquery_entry(query, left));
	for (int number = 1; number <= list_length(operation->colTypes); number++)
	{
		conditions = lappend(conditions,
							 columns_match(operation, number,
										   subquery_column(query, 1, number, 1),
										   subquery_column(matches, 1, number, 0),
										   !output_is_never_null(left, number) &&
										   !output_is_never_null(right, number)));
		if (llast(conditions) == NULL)
			return NULL;
	}
	set_conditions(matches, conditions);
	query->jointree->quals = (Node *) (operation->op == SETOP_EXCEPT ? make_notclause(exists) : exists);
	query->hasSubLinks = true;
	return query;
}

/* A query that can take the place of the whole, if that had only this operation; or NULL. */
static Query *
operation_query(const Query *whole, const SetOperationStmt *operation)
{
	Query	   *left = side_query(whole, operation, operation->larg);
	Query	   *right = left ? side_query(whole, operation, operation->rarg) : NULL;
	Query	   *query;

	check_stack_depth();
	if (right == NULL || (operation->all && operation->op != SETOP_UNION))
		return NULL;
	if (operation->all)
		return union_all(operation, left, right);
	query = operation->op == SETOP_UNION ? select_from(union_all(operation, left, right)) :
		keep_by_match(operation, left, right);
	for (int number = 1; query != NULL && number <= list_length(operation->colTypes); number++)
		query->distinctClause =
			lappend(query->distinctClause,
					key_clause(query,
							   add_output(query,
										  (Expr *) subquery_column(query, 1, number, 0))));
	return query;
}

static bool
is_all_union_all(const Node *operation)
{
	const SetOperationStmt *step = (const SetOperationStmt *) operation;

	return !IsA(operation, SetOperationStmt) ||
		(step->op == SETOP_UNION && step->all && is_all_union_all(step->larg) &&
		 is_all_union_all(step->rarg));
}

/* The query keeps its outputs, order and limit, and reads the rows from a subquery. */
bool
rewrite_set_operation(Query *query)
{
	Query	   *rows = is_all_union_all(query->setOperations) || query->cteList != NIL ||
		list_length(query->rtable) > MAX_MEMBERS ?
		NULL :
		operation_query(query, castNode(SetOperationStmt, query->setOperations));
	ListCell   *cell;

	if (rows == NULL)
		return false;
	IncrementVarSublevelsUp((Node *) rows, 1, 1);
	foreach(cell, query->rtable)
	{
		if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_SUBQUERY)
			query->rtable = foreach_delete_current(query->rtable, cell);
	}
	query->jointree->fromlist = list_make1(add_subquery_entry(query, rows));
	query->setOperations = NULL;
	foreach(cell, query->targetList)
		castNode(Var, lfirst_node(TargetEntry, cell)->expr)->varno = list_length(query->rtable);
	return true;
}

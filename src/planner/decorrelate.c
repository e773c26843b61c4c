/*
 * decorrelate.c
 *		Making a correlated subquery a left join, to one row for each value of its keys.
 *
 * It must refer to the query around only by equalities in its WHERE clause.  It is then
 * computed for keys too that nobody asks for, so what it computes must not be able to fail.
 */
#include "postgres.h"

#include "catalog/keys.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "parser/parsetree.h"
#include "planner/locus.h"
#include "planner/rewrite.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

typedef struct Decorrelation
{
	Query	   *outer;
	List	   *conditions;		/* its own, as they were */
	bool		narrows;
	bool	   *could_narrow;
	bool		has_changed;
} Decorrelation;

/* A subquery on its way to becoming a relation. */
typedef struct Conversion
{
	Query	   *outer;
	Query	   *inner;			/* a copy */
	List	   *equalities;		/* as they were, over both levels */
	List	   *inner_keys;
	List	   *outer_keys;		/* at the outer level */
	int			rti;			/* that it will have; its join has the next */
} Conversion;

static bool
take_equality(Conversion *conversion, Node *condition)
{
	OpExpr	   *op = (OpExpr *) condition;
	bool		inner_is_left;
	Node	   *inner;
	Node	   *outer;
	TypeCacheEntry *type;

	if (!is_opclause(condition) || list_length(op->args) != 2 ||
		checkExprHasSubLink(condition) || contain_aggs_of_level(condition, 1))
		return false;
	inner_is_left = !is_correlated(linitial(op->args));
	inner = inner_is_left ? linitial(op->args) : lsecond(op->args);
	outer = copyObject((Node *) (inner_is_left ? lsecond(op->args) : linitial(op->args)));
	type = lookup_type_cache(exprType(inner), TYPECACHE_BTREE_OPFAMILY);
	if (is_correlated(inner) || !contain_vars_of_level(inner, 0) ||
		contain_vars_of_level(outer, 0) || !seldom_fails(inner) ||
		get_op_opfamily_strategy(op->opno, type->btree_opf) != BTEqualStrategyNumber ||
		!collations_equate_alike(op->inputcollid, exprCollation(inner)))
		return false;
	IncrementVarSublevelsUp(outer, -1, 1);
	conversion->equalities = lappend(conversion->equalities, op);
	conversion->inner_keys = lappend(conversion->inner_keys, inner);
	conversion->outer_keys = lappend(conversion->outer_keys, outer);
	return !is_correlated(outer) && seldom_fails(outer);
}

static bool
source_often_fails(const Query *query)
{
	Query		source = *query;

	source.targetList = NIL;
	return often_fails((Node *) &source);
}

static bool
take_correlation(Conversion *conversion)
{
	Query	   *inner = conversion->inner;
	List	   *own = NIL;
	ListCell   *cell;

	if (inner->setOperations != NULL || inner->cteList != NIL || inner->hasWindowFuncs ||
		inner->hasTargetSRFs || inner->groupClause != NIL || inner->groupingSets != NIL ||
		inner->havingQual != NULL || inner->distinctClause != NIL ||
		inner->limitOffset != NULL || contain_volatile_functions((Node *) inner))
		return false;
	foreach(cell, conditions_of(inner))
	{
		if (!is_correlated(lfirst(cell)))
			own = lappend(own, lfirst(cell));
		else if (!take_equality(conversion, lfirst(cell)))
			return false;
	}
	set_conditions(inner, own);
	return conversion->equalities != NIL && !is_correlated((Node *) inner) &&
		!source_often_fails(inner);
}

static Var *
joined_column(const Conversion *conversion, const TargetEntry *entry)
{
	Var		   *var = makeVarFromTargetEntry(conversion->rti, unconstify(TargetEntry *, entry));

	var_set_nulling(var, conversion->rti + 1);
	return var;
}

/* Its outputs begin with the keys.  Returns a clause for each. */
static List *
output_keys(Conversion *conversion)
{
	List	   *clauses = NIL;
	ListCell   *cell;

	conversion->inner->targetList = NIL;
	foreach(cell, conversion->inner_keys)
		clauses = lappend(clauses,
						  key_clause(conversion->inner,
									 add_output(conversion->inner,
												copyObject((Expr *) lfirst(cell)))));
	return clauses;
}

/* Over no rows, these are 0 and PostgreSQL's other plain aggregates null. */
static Node *
replace_aggregates(Node *node, void *context)
{
	Conversion *conversion = context;
	Var		   *column;

	if (node == NULL || !IsA(node, Aggref))
		return expression_tree_mutator(node, replace_aggregates, context);
	column = joined_column(conversion, add_output(conversion->inner, (Expr *) node));
	if (((Aggref *) node)->aggfnoid != F_COUNT_ && ((Aggref *) node)->aggfnoid != F_COUNT_ANY &&
		((Aggref *) node)->aggfnoid != F_REGR_COUNT)
		return (Node *) column;
	return (Node *) or_else((Expr *) column, make_bigint(0));
}

static bool
has_unusual_aggregate(Node *node, void *context)
{
	if (node != NULL && IsA(node, Aggref))
		return ((Aggref *) node)->aggkind != AGGKIND_NORMAL || !seldom_fails(node);
	return expression_tree_walker(node, has_unusual_aggregate, context);
}

static Node *
convert_aggregate(Conversion *conversion, Node *result)
{
	if (conversion->inner->limitCount != NULL || conversion->inner->sortClause != NIL ||
		has_unusual_aggregate(result, NULL))
		return NULL;
	conversion->inner->groupClause = output_keys(conversion);
	return replace_aggregates(result, conversion);
}

static bool
keys_are_unique(const Conversion *conversion)
{
	Query	   *inner = conversion->inner;
	Node	   *from = list_length(inner->jointree->fromlist) == 1 ?
		linitial(inner->jointree->fromlist) :
		NULL;
	RangeTblEntry *rte = from != NULL && IsA(from, RangeTblRef) ?
		rt_fetch(((RangeTblRef *) from)->rtindex, inner->rtable) :
		NULL;
	GlobalTable *table = rte != NULL && rte->rtekind == RTE_RELATION ? table_get(rte->relid) : NULL;
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, conversion->inner_keys)
	{
		OpExpr	   *op = list_nth(conversion->equalities, foreach_current_index(cell));
		Var		   *var = (Var *) plainly_compared(lfirst(cell), op->opno, op->inputcollid);

		if (var != NULL && var->varattno > 0)
			columns = bms_add_member(columns, var->varattno);
	}
	foreach(cell, table ? table_keys(table)->unique : NIL)
	{
		UniqueKey  *unique = lfirst(cell);

		if (unique->predicate == NIL && !unique->deferral.is_deferrable &&
			!unique->key.has_expressions &&
			bms_is_subset(unique->key.columns,
						  bms_intersect(plainly_compared_columns(&unique->key), columns)))
			return true;
	}
	return false;
}

static bool
takes_first_row(const Query *query)
{
	Const	   *count = query->limitCount ?
		(Const *) eval_const_expressions(NULL, query->limitCount) :
		NULL;

	return count != NULL && IsA(count, Const) && !count->constisnull &&
		DatumGetInt64(count->constvalue) == 1 && query->limitOption == LIMIT_OPTION_COUNT;
}

static Node *
convert_row(Conversion *conversion, Node *result)
{
	Query	   *inner = conversion->inner;
	List	   *targets = inner->targetList;
	List	   *order = inner->sortClause;
	bool		is_unique = keys_are_unique(conversion);
	List	   *keys;
	ListCell   *cell;

	if (!(takes_first_row(inner) || (is_unique && inner->limitCount == NULL)) ||
		!seldom_fails((Node *) targets) || checkExprHasSubLink((Node *) targets))
		return NULL;
	keys = output_keys(conversion);
	inner->limitCount = NULL;
	inner->hasDistinctOn = !is_unique;
	inner->distinctClause = is_unique ? NIL : keys;
	inner->sortClause = copyObject(inner->distinctClause);
	foreach(cell, is_unique ? NIL : order)
	{
		SortGroupClause *clause = lfirst(cell);

		clause->tleSortGroupRef =
			key_clause(inner,
					   add_output(inner, (Expr *) get_sortgroupclause_expr(clause, targets)))
			->tleSortGroupRef;
		inner->sortClause = lappend(inner->sortClause, clause);
	}
	return (Node *) joined_column(conversion, add_output(inner, (Expr *) copyObject(result)));
}

static Node *
convert_exists(Conversion *conversion)
{
	Var		   *key;

	if (conversion->inner->hasAggs ||
		(conversion->inner->limitCount != NULL && !takes_first_row(conversion->inner)) ||
		type_is_rowtype(exprType(linitial(conversion->inner_keys))))
		return NULL;
	conversion->inner->distinctClause = output_keys(conversion);
	conversion->inner->sortClause = NIL;
	conversion->inner->limitCount = NULL;
	key = joined_column(conversion, linitial(conversion->inner->targetList));
	return (Node *) make_null_test((Expr *) key, IS_NOT_NULL);
}

static Expr *
equality_on(const Conversion *conversion, int i, Node *inner, Node *outer)
{
	OpExpr	   *op = copyObject((OpExpr *) list_nth(conversion->equalities, i));

	op->args = is_correlated(linitial(op->args)) ? list_make2(outer, inner) : list_make2(inner, outer);
	return (Expr *) op;
}

static void
narrow(const Decorrelation *decorrelation, Conversion *conversion)
{
	Query	   *wanted = conversion->inner->hasAggs || conversion->inner->distinctClause != NIL ?
		select_outer_keys(conversion->outer, conversion->outer_keys,
					  decorrelation->conditions) :
		NULL;
	List	   *tests = NIL;

	*decorrelation->could_narrow |= wanted != NULL;
	if (wanted == NULL || !decorrelation->narrows)
		return;
	for (int i = 0; i < list_length(conversion->outer_keys); i++)
	{
		Param	   *key = makeNode(Param);

		key->paramkind = PARAM_SUBLINK;
		key->paramid = i + 1;
		key->paramtype = exprType(list_nth(conversion->outer_keys, i));
		key->paramtypmod = exprTypmod(list_nth(conversion->outer_keys, i));
		key->paramcollid = exprCollation(list_nth(conversion->outer_keys, i));
		tests = lappend(tests,
						equality_on(conversion, i,
									copyObject((Node *) list_nth(conversion->inner_keys, i)),
									(Node *) key));
	}
	set_conditions(conversion->inner,
				   lappend(conditions_of(conversion->inner),
						   make_sublink(ANY_SUBLINK, wanted,
										(Node *) make_ands_explicit(tests))));
	conversion->inner->hasSubLinks = true;
}

static void
join_to_outer(const Conversion *conversion)
{
	Query	   *outer = conversion->outer;
	JoinExpr   *join = makeNode(JoinExpr);
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	List	   *equalities = NIL;

	join->jointype = rte->jointype = JOIN_LEFT;
	join->larg = (Node *) makeFromExpr(outer->jointree->fromlist, NULL);
	join->rarg = (Node *) add_subquery_entry(outer, conversion->inner);
	for (int i = 0; i < list_length(conversion->outer_keys); i++)
		equalities =
			lappend(equalities,
					equality_on(conversion, i,
								(Node *) subquery_column(outer, conversion->rti, i + 1, 0),
								list_nth(conversion->outer_keys, i)));
	join->quals = (Node *) make_ands_explicit(equalities);
	rte->rtekind = RTE_JOIN;
	rte->eref = makeAlias("unnamed_join", NIL);
	outer->rtable = lappend(outer->rtable, rte);
	join->rtindex = list_length(outer->rtable);
	outer->jointree->fromlist = list_make1(join);
}

/* NULL if it has to stay. */
static Node *
convert(Decorrelation *decorrelation, const SubLink *link)
{
	Conversion	conversion = {decorrelation->outer, copyObject((Query *) link->subselect)};
	Node	   *result;

	conversion.rti = list_length(conversion.outer->rtable) + 1;
	if (!take_correlation(&conversion))
		return NULL;
	result = link->subLinkType == EXISTS_SUBLINK ?
		NULL :
		(Node *) linitial_node(TargetEntry, conversion.inner->targetList)->expr;
	if (checkExprHasSubLink(result))
		return NULL;
	result = result == NULL ? convert_exists(&conversion) :
		conversion.inner->hasAggs ? convert_aggregate(&conversion, result) :
		convert_row(&conversion, result);
	if (result == NULL)
		return NULL;
	narrow(decorrelation, &conversion);
	join_to_outer(&conversion);
	decorrelation->has_changed = true;
	return result;
}

static Node *
replace_subqueries(Node *node, void *context)
{
	SubLink    *link = (SubLink *) node;
	Node	   *result = NULL;

	if (node == NULL || IsA(node, Query))
		return node;
	if (IsA(node, SubLink) &&
		(link->subLinkType == EXPR_SUBLINK || link->subLinkType == EXISTS_SUBLINK) &&
		is_correlated(link->subselect))
		result = convert(context, link);
	return result ? result : expression_tree_mutator(node, replace_subqueries, context);
}

/* Only an aggregate's arguments are computed for rows, and not for groups. */
static Node *
replace_in_aggregates(Node *node, void *context)
{
	if (node == NULL || IsA(node, Query))
		return node;
	if (IsA(node, Aggref) && ((Aggref *) node)->agglevelsup == 0 &&
		((Aggref *) node)->aggkind == AGGKIND_NORMAL)
		return expression_tree_mutator(node, replace_subqueries, context);
	return expression_tree_mutator(node, replace_in_aggregates, context);
}

/* PostgreSQL makes a semijoin or an anti join of these. */
static bool
is_exists(Node *condition)
{
	if (is_notclause(condition))
		condition = (Node *) get_notclausearg(condition);
	return IsA(condition, SubLink) && ((SubLink *) condition)->subLinkType == EXISTS_SUBLINK;
}

bool
decorrelate_subqueries(Query *query, bool narrows, bool *could_narrow)
{
	Decorrelation decorrelation = {query, conditions_of(query), narrows, could_narrow};
	bool		is_grouped = query->hasAggs || query->groupClause != NIL ||
		query->groupingSets != NIL || query->havingQual != NULL;
	List	   *conditions = NIL;
	ListCell   *cell;

	foreach(cell, decorrelation.conditions)
		conditions = lappend(conditions,
							 is_exists(lfirst(cell)) ?
							 lfirst(cell) :
							 replace_subqueries(lfirst(cell), &decorrelation));
	set_conditions(query, conditions);
	query->targetList = (List *) (is_grouped ? replace_in_aggregates :
								  replace_subqueries) ((Node *) query->targetList,
													   &decorrelation);
	return decorrelation.has_changed;
}

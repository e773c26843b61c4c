/*
 * condition_order.c
 *		The order and form in which sites test a table's conditions.
 *
 * PostgreSQL gives all built-in operators one cost, and so tests them as they are
 * written.  Comparing two machine words takes a tenth of the time of comparing
 * strings or numerics, and can neither fail nor leak, so those go first.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "planner/condition_order.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

static bool
is_midnight(const Const *value)
{
	return IsA(value, Const) && value->consttype == TIMESTAMPOID && !value->constisnull &&
		!TIMESTAMP_NOT_FINITE(DatumGetTimestamp(value->constvalue)) &&
		DatumGetTimestamp(value->constvalue) % USECS_PER_DAY == 0;
}

/* A date plus an interval is a timestamp, to which each row's date would be converted. */
Expr *
quickest_form(Expr *clause)
{
	OpExpr	   *op = (OpExpr *) clause;
	Oid			family;
	int			strategy;
	DateADT		day;

	if (!IsA(op, OpExpr) || list_length(op->args) != 2 || exprType(linitial(op->args)) != DATEOID ||
		!is_midnight(lsecond(op->args)))
		return clause;
	family = lookup_type_cache(DATEOID, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	strategy = get_op_opfamily_strategy(op->opno, family);
	if (strategy == InvalidStrategy)
		return clause;
	day = (DateADT) (DatumGetTimestamp(lsecond_node(Const, op->args)->constvalue) / USECS_PER_DAY);
	clause = make_opclause(get_opfamily_member(family, DATEOID, DATEOID, (int16) strategy), BOOLOID, false,
						   linitial(op->args),
						   (Expr *) makeConst(DATEOID, -1, InvalidOid, sizeof(DateADT), DateADTGetDatum(day), false, true),
						   InvalidOid, InvalidOid);
	set_opfuncid((OpExpr *) clause);
	return clause;
}

static bool
is_word(Node *operand)
{
	return (IsA(operand, Var) || IsA(operand, Const)) && get_typbyval(exprType(operand));
}

static bool
compares_words(Expr *clause)
{
	OpExpr	   *op = (OpExpr *) clause;

	return IsA(op, OpExpr) && op->opno < FirstGenbkiObjectId && list_length(op->args) == 2 &&
		is_word(linitial(op->args)) && is_word(lsecond(op->args)) && get_func_leakproof(get_opcode(op->opno));
}

static Selectivity
share_passing(PlannerInfo *root, RestrictInfo *info)
{
	return clause_selectivity(root, (Node *) info, 0, JOIN_INNER, NULL);
}

/* The others keep their order, since one may be there to guard the next. */
List *
conditions_in_order(PlannerInfo *root, const RelOptInfo *rel)
{
	List	   *quick = NIL;
	List	   *others = NIL;
	ListCell   *cell;

	if (list_length(rel->baserestrictinfo) < 2)
		return rel->baserestrictinfo;
	foreach(cell, rel->baserestrictinfo)
	{
		RestrictInfo *info = lfirst(cell);
		int			place = list_length(quick);

		if (!compares_words(quickest_form(info->clause)))
		{
			others = lappend(others, info);
			continue;
		}
		while (place > 0 && share_passing(root, list_nth(quick, place - 1)) > share_passing(root, info))
			place--;
		quick = list_insert_nth(quick, place, info);
	}
	return list_concat(quick, others);
}

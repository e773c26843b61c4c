/*
 * group_conditions.c
 *		The conditions that join column groups, and that tell one what is known of another.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "catalog/search.h"
#include "catalog/session.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/paths.h"
#include "planner/group_conditions.h"
#include "planner/home_filter.h"
#include "planner/restriction.h"
#include "planner/rewrite.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"
#include "utils/array.h"

List *
fixed_conditions(Query *query, int rti, ParamListInfo params)
{
	PlannerGlobal global = {.type = T_PlannerGlobal,.boundParams = params};
	PlannerInfo root = {.type = T_PlannerInfo,.glob = &global,.parse = query};
	List	   *fixed = NIL;
	ListCell   *cell;

	foreach(cell, conditions_of(query))
	{
		Node	   *clause = lfirst(cell);

		if (checkExprHasSubLink(clause) || is_correlated(clause) ||
			!bms_equal(pull_varnos(NULL, clause), bms_make_singleton(rti)))
			continue;
		clause = eval_const_expressions(&root, clause);
		if (!has_params_or_subplans(clause) && !contain_mutable_functions(clause))
			fixed = lappend(fixed, renumber_vars(clause));
	}
	return fixed;
}

static bool
compares_column(Node *column, Node *value, int rti)
{
	Var		   *var = (Var *) strip_relabeling((Expr *) column);

	return IsA(var, Var) && var->varno == rti && var->varattno > 0 && !contain_var_clause(value);
}

List *
comparisons_on(Query *query, int rti)
{
	List	   *comparisons = NIL;
	ListCell   *cell;

	foreach(cell, conditions_of(query))
	{
		Node	   *clause = lfirst(cell);
		List	   *sides = IsA(clause, OpExpr) ? ((OpExpr *) clause)->args :
			IsA(clause, ScalarArrayOpExpr) && ((ScalarArrayOpExpr *) clause)->useOr ?
			((ScalarArrayOpExpr *) clause)->args : NIL;

		if (list_length(sides) == 2 && !checkExprHasSubLink(clause) && !is_correlated(clause) &&
			!contain_volatile_functions(clause) &&
			(compares_column(linitial(sides), lsecond(sides), rti) || compares_column(lsecond(sides), linitial(sides), rti)))
			comparisons = lappend(comparisons, clause);
	}
	return comparisons;
}

RangeTblEntry *
add_group_entry(Query *query, const ColumnGroup *group)
{
	RelationRights *rights;

	add_table_entry(query, group_table(group, AccessShareLock));
	rights = add_rights(query, llast_node(RangeTblEntry, query->rtable));
	rights->requiredPerms = ACL_SELECT;
	rights->checkAsUser = relation_owner(group->relid);
	return llast(query->rtable);
}

void
point_at(Var *var, const ColumnGroup *group, int rti)
{
	var->varno = rti;
	var->varnosyn = (Index) rti;
	var->varattno = var->varattnosyn = group->places->attnums[var->varattno - 1];
}

List *
in_possible_fragments(const ColumnGroup *group, int rti, List *conditions)
{
	ScalarArrayOpExpr *test;
	Bitmapset  *fragments;
	Datum	   *numbers;
	int			count = 0;

	if (group->fragment_column == InvalidAttrNumber || conditions == NIL)
		return NIL;
	fragments = predicate_set_prune(group->rows->predicates, conditions);
	numbers = palloc((bms_num_members(fragments) + 1) * sizeof(Datum));
	for (int i = -1; (i = bms_next_member(fragments, i)) >= 0;)
		numbers[count++] = Int32GetDatum(i);
	if (count == list_length(group->rows->fragments))
		return NIL;
	test = makeNode(ScalarArrayOpExpr);
	test->opno = Int4EqualOperator;
	test->useOr = true;
	test->location = -1;
	test->args = list_make2(makeVar(rti, group->fragment_column, INT4OID, -1, InvalidOid, 0),
							makeConst(INT4ARRAYOID, -1, InvalidOid, -1,
									  PointerGetDatum(construct_array(numbers, count, INT4OID,
																	  sizeof(int32), true,
																	  TYPALIGN_INT)),
									  false, false));
	set_sa_opfuncid(test);
	return list_make1(test);
}

static Expr *
key_operand(const KeyColumns *key, int column, int rti)
{
	Var		   *var = copyObject(list_nth_node(Var, key->exprs, column));
	Oid			type = key->operand_types[column];

	ChangeVarNodes((Node *) var, 1, rti, 0);
	return canonicalize_ec_expression((Expr *) var, type, key->collations[column]);
}

static Expr *
keys_are_equal(const KeyColumns *key, int column, Expr *left, Expr *right)
{
	Expr	   *test = make_opclause(key_equality_operator(key, column, key->operand_types[column]),
									 BOOLOID, false, left, right, InvalidOid, key->collations[column]);

	set_opfuncid((OpExpr *) test);
	return test;
}

static List *
same_key(const ColumnGroup *first, const ColumnGroup *other, int other_rti)
{
	const KeyColumns *left = &group_primary_key(first)->key;
	const KeyColumns *right = &group_primary_key(other)->key;
	List	   *conditions = NIL;

	for (int i = 0; i < left->ncolumns; i++)
		conditions = lappend(conditions, keys_are_equal(left, i, key_operand(left, i, 1), key_operand(right, i, other_rti)));
	return conditions;
}

/* Copies of those of one kind that test one of "columns", as the group has them. */
static List *
comparisons_in(const RowTests *tests, NodeTag kind, const Bitmapset *columns, const ColumnGroup *group, int rti)
{
	List	   *found = NIL;
	ListCell   *cell;

	foreach(cell, tests->comparisons)
	{
		Node	   *copy = nodeTag(lfirst(cell)) == kind ? copyObjectImpl(lfirst(cell)) : NULL;
		Var		   *column = copy ? linitial(pull_var_clause(copy, 0)) : NULL;

		if (column == NULL || !bms_is_member(column->varattno, columns))
			continue;
		point_at(column, group, rti);
		found = lappend(found, copy);
	}
	return found;
}

/* NIL unless they let at most one row pass. */
static List *
unique_lookup(const RowTests *tests, const Bitmapset *columns, const ColumnGroup *group)
{
	List	   *lookup = comparisons_in(tests, T_OpExpr, columns, group, 1);

	return lookup != NIL && fixes_unique_key((Node *) make_ands_explicit(lookup), 1, table_require(group->relid)) ?
		lookup : NIL;
}

static void
add_to_from(Query *select, const ColumnGroup *group)
{
	RangeTblRef *reference = makeNode(RangeTblRef);

	(void) add_group_entry(select, group);
	reference->rtindex = list_length(select->rtable);
	select->jointree->fromlist = lappend(select->jointree->fromlist, reference);
}

/* Equates the primary key with that of the row which "lookup" finds. */
static List *
key_of_found_row(const ColumnGroup *group, int rti, List *lookup)
{
	const KeyColumns *key = &group_primary_key(group)->key;
	List	   *conditions = NIL;

	for (int i = 0; i < key->ncolumns; i++)
	{
		Query	   *select = make_select();

		add_to_from(select, group);
		(void) add_output(select, copyObjectImpl(list_nth(key->exprs, i)));
		set_conditions(select, copyObject(lookup));
		conditions = lappend(conditions,
							 keys_are_equal(key, i, key_operand(key, i, rti),
											canonicalize_ec_expression(make_sublink(EXPR_SUBLINK, select, NULL),
																	   key->operand_types[i], key->collations[i])));
	}
	return conditions;
}

static bool
only_some_rows_are_here(List *groups)
{
	bool		any_are_elsewhere = false;
	ListCell   *cell;

	foreach(cell, groups)
	{
		GlobalTable *rows = ((ColumnGroup *) lfirst(cell))->rows;

		if (bms_is_empty(rows->local_homes))
			return false;
		any_are_elsewhere |= !bms_equal(rows->local_homes, rows->all_homes);
	}
	return any_are_elsewhere;
}

/* Only a scan that is given a key tries this site first, so another unique key must yield the primary one. */
static List *
lookup_by_primary_key(List *groups, const RowTests *tests, const Bitmapset *key)
{
	ListCell   *cell;

	if (!only_some_rows_are_here(groups) || unique_lookup(tests, key, linitial(groups)) != NIL)
		return NIL;
	foreach(cell, groups)
	{
		ColumnGroup *group = lfirst(cell);
		List	   *lookup = unique_lookup(tests, group->columns, group);

		if (lookup != NIL)
			return key_of_found_row(group, foreach_current_index(cell) + 1, lookup);
	}
	return NIL;
}

void
join_groups(Query *select, const GlobalTable *table, List *groups, const RowTests *tests)
{
	Bitmapset  *key = split_key_columns(table);
	List	   *conditions = NIL;
	List	   *lookup;
	ListCell   *cell;

	foreach(cell, groups)
	{
		ColumnGroup *group = lfirst(cell);
		int			rti = foreach_current_index(cell) + 1;

		add_to_from(select, group);
		conditions = list_concat(conditions, in_possible_fragments(group, rti, tests->fixed));
		if (rti == 1)
			continue;

		/* PostgreSQL carries an equality through the join, but not a list. */
		conditions = list_concat(conditions, same_key(linitial(groups), group, rti));
		conditions = list_concat(conditions, comparisons_in(tests, T_ScalarArrayOpExpr, key, group, rti));
	}
	lookup = list_length(groups) > 1 ? lookup_by_primary_key(groups, tests, key) : NIL;
	select->hasSubLinks = lookup != NIL;
	set_conditions(select, list_concat(conditions, lookup));
}

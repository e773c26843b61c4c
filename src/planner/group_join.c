/*
 * group_join.c
 *		Reading a split table as a join of its column groups.
 *
 * The table's entry becomes a subquery over only those groups that are used, much
 * as a view's does.  From there on they are planned like any global tables.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "catalog/search.h"
#include "catalog/session.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "planner/group_join.h"
#include "planner/home_filter.h"
#include "planner/rewrite.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"
#include "utils/array.h"

/* One level of a query. */
typedef struct Level
{
	Query	   *query;
	const Planning *planning;
	List	  **vars;			/* that refer to each entry of its range table */
	int			depth;			/* of the walk that finds them */
} Level;

/* What stands for one table. */
typedef struct GroupJoin
{
	GlobalTable *table;
	Query	   *select;
	List	   *groups;			/* in the order of its range table */
} GroupJoin;

static bool
uses_split_table(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return ((RangeTblEntry *) node)->rtekind == RTE_RELATION &&
			table_is_split(table_get(((RangeTblEntry *) node)->relid));
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, uses_split_table, context,
								 QTW_EXAMINE_RTES_BEFORE | QTW_IGNORE_JOINALIASES);
	return expression_tree_walker(node, uses_split_table, context);
}

static bool collect_vars(Node *node, void *context);

static void
note_var(Level *level, Var *var)
{
	RangeTblEntry *rte = rt_fetch(var->varno, level->query->rtable);
	Level		of_join = *level;

	of_join.depth = 0;
	if (rte->rtekind != RTE_JOIN)
		level->vars[var->varno] = lappend(level->vars[var->varno], var);
	else if (var->varattno == InvalidAttrNumber)
		(void) collect_vars((Node *) rte->joinaliasvars, &of_join);
	else
		(void) collect_vars(list_nth(rte->joinaliasvars, var->varattno - 1), &of_join);
}

static bool
collect_vars(Node *node, void *context)
{
	Level	   *level = context;

	if (node != NULL && IsA(node, Var) && ((Var *) node)->varlevelsup == level->depth)
		note_var(level, (Var *) node);
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, collect_vars, context);
	level->depth++;
	(void) query_tree_walker((Query *) node, collect_vars, context, QTW_IGNORE_JOINALIASES);
	level->depth--;
	return false;
}

static bool
refers_to(List *vars, int attnum)
{
	ListCell   *cell;

	foreach(cell, vars)
	{
		if (lfirst_node(Var, cell)->varattno == attnum)
			return true;
	}
	return false;
}

static Expr *
unused_column(void)
{
	return (Expr *) makeNullConst(INT4OID, -1, InvalidOid);
}

/* So that a view or subquery with SELECT * does not ask every site. */
static void
drop_unused_columns(Query *subquery, List *vars)
{
	ListCell   *cell;

	if (subquery->setOperations != NULL || refers_to(vars, InvalidAttrNumber) ||
		!uses_split_table((Node *) subquery, NULL))
		return;
	foreach(cell, subquery->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (IsA(entry->expr, Var) && !entry->resjunk && entry->ressortgroupref == 0 &&
			!refers_to(vars, entry->resno))
			entry->expr = unused_column();
	}
}

static Expr *
stored_value(Relation rel, int attnum)
{
	if (TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attisdropped)
		return unused_column();
	return (Expr *) expand_virtual_columns((Node *) column_var(RelationGetDescr(rel),
															   (AttrNumber) attnum), rel);
}

/* What a Var of the whole row or of a system column stands for. */
static Expr *
special_value(Relation rel, const Var *var)
{
	RowExpr    *row;

	if (var->varattno == TableOidAttributeNumber)
		return (Expr *) makeConst(OIDOID, -1, InvalidOid, sizeof(Oid),
								  ObjectIdGetDatum(RelationGetRelid(rel)), false, true);
	if (var->varattno != InvalidAttrNumber)
		return (Expr *) makeVar(1, var->varattno, var->vartype, -1, InvalidOid, 0);

	row = makeNode(RowExpr);
	row->row_typeid = rel->rd_rel->reltype;
	row->row_format = COERCE_EXPLICIT_CAST;
	row->location = -1;
	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
		row->args = lappend(row->args, stored_value(rel, attnum));
	return (Expr *) row;
}

/* The table's columns keep their numbers.  Other Vars are given outputs after them. */
static void
add_outputs(GroupJoin *join, List *vars)
{
	Relation	rel = table_open(join->table->relid, NoLock);
	ListCell   *cell;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
		(void) add_output(join->select,
						  refers_to(vars, attnum) ? stored_value(rel, attnum) : unused_column());
	foreach(cell, vars)
	{
		Var		   *var = lfirst(cell);
		Expr	   *value = var->varattno > 0 ? NULL : special_value(rel, var);
		TargetEntry *output = value ? tlist_member(value, join->select->targetList) : NULL;

		if (value != NULL && output == NULL)
			output = add_output(join->select, value);
		if (output != NULL)
			var->varattno = var->varattnosyn = output->resno;
	}
	table_close(rel, NoLock);
}

static ColumnGroup *
nearest_group(const GlobalTable *table)
{
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		GlobalTable *rows = ((ColumnGroup *) lfirst(cell))->rows;

		if (bms_equal(rows->readable_homes, rows->all_homes))
			return lfirst(cell);
	}
	return first_group(table);
}

/* The first of them gives the key and the system columns. */
static void
choose_groups(GroupJoin *join, List *vars)
{
	Bitmapset  *key = primary_key_columns(join->table->relid);
	ListCell   *cell;

	foreach(cell, vars)
	{
		int			attnum = lfirst_node(Var, cell)->varattno;
		ColumnGroup *group = attnum < 0 ? first_group(join->table) :
			group_with_columns(join->table, bms_make_singleton(attnum));

		if (group == NULL)
			elog(ERROR, "column %d of table %u is in no group", attnum, join->table->relid);
		if (attnum < 0)
			join->groups = lcons(group, list_delete_ptr(join->groups, group));
		else if (!bms_is_member(attnum, key))
			join->groups = list_append_unique_ptr(join->groups, group);
	}
	if (join->groups == NIL)
		join->groups = list_make1(nearest_group(join->table));
}

static void
point_at_group(const GroupJoin *join, Var *var)
{
	ListCell   *cell;

	foreach(cell, var->varattno > 0 ? join->groups : NIL)
	{
		ColumnGroup *group = lfirst(cell);

		if (!bms_is_member(var->varattno, group->columns))
			continue;
		var->varno = foreach_current_index(cell) + 1;
		var->varnosyn = (Index) var->varno;
		var->varattno = var->varattnosyn = group->places->attnums[var->varattno - 1];
		return;
	}
}

/* The caller's rights are checked on the split table. */
static void
add_group_entry(Query *select, const ColumnGroup *group)
{
	RangeTblRef *reference = makeNode(RangeTblRef);
	RelationRights *rights;

	add_table_entry(select, group_table(group, AccessShareLock));
	rights = add_rights(select, llast_node(RangeTblEntry, select->rtable));
	rights->requiredPerms = ACL_SELECT;
	rights->checkAsUser = relation_owner(group->relid);
	reference->rtindex = list_length(select->rtable);
	select->jointree->fromlist = lappend(select->jointree->fromlist, reference);
}

static Expr *
key_operand(const KeyColumns *key, int column, int rti)
{
	Var		   *var = copyObject(list_nth_node(Var, key->exprs, column));
	Oid			type = key->operand_types[column];

	ChangeVarNodes((Node *) var, 1, rti, 0);
	return canonicalize_ec_expression((Expr *) var, type, key->collations[column]);
}

static List *
same_key(const ColumnGroup *first, const ColumnGroup *other, int other_rti)
{
	const KeyColumns *left = &group_primary_key(first)->key;
	const KeyColumns *right = &group_primary_key(other)->key;
	List	   *conditions = NIL;

	for (int i = 0; i < left->ncolumns; i++)
	{
		conditions = lappend(conditions,
							 make_opclause(key_equality_operator(left, i, left->operand_types[i]),
										   BOOLOID, false, key_operand(left, i, 1),
										   key_operand(right, i, other_rti), InvalidOid,
										   left->collations[i]));
		set_opfuncid(llast(conditions));
	}
	return conditions;
}

/* Those of the WHERE clause that test only the table's row, against what is known by now. */
static List *
fixed_conditions(const Level *level, int rti)
{
	PlannerGlobal global = {.type = T_PlannerGlobal,.boundParams = level->planning->params};
	PlannerInfo root = {.type = T_PlannerInfo,.glob = &global,.parse = level->query};
	List	   *fixed = NIL;
	ListCell   *cell;

	foreach(cell, conditions_of(level->query))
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

/* A group cannot prune by the columns that it lacks, so it is told the result. */
static List *
in_possible_fragments(const ColumnGroup *group, int rti, List *conditions)
{
	ScalarArrayOpExpr *test = makeNode(ScalarArrayOpExpr);
	Bitmapset  *fragments = predicate_set_prune(group->rows->predicates, conditions);
	Datum	   *numbers = palloc((bms_num_members(fragments) + 1) * sizeof(Datum));
	int			count = 0;

	for (int i = -1; (i = bms_next_member(fragments, i)) >= 0;)
		numbers[count++] = Int32GetDatum(i);
	if (count == list_length(group->rows->fragments))
		return NIL;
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

static Query *
select_from_groups(GlobalTable *table, List *vars, List *known)
{
	GroupJoin	join = {table, make_select()};
	List	   *conditions = NIL;
	ListCell   *cell;

	add_outputs(&join, vars);
	vars = pull_var_clause((Node *) join.select->targetList, 0);
	choose_groups(&join, vars);
	foreach(cell, vars)
		point_at_group(&join, lfirst(cell));
	foreach(cell, join.groups)
	{
		ColumnGroup *group = lfirst(cell);
		int			rti = foreach_current_index(cell) + 1;

		add_group_entry(join.select, group);
		if (rti > 1)
			conditions = list_concat(conditions, same_key(linitial(join.groups), group, rti));
		if (group->fragment_column != InvalidAttrNumber && known != NIL)
			conditions = list_concat(conditions, in_possible_fragments(group, rti, known));
	}
	set_conditions(join.select, conditions);
	return join.select;
}

static Alias *
name_outputs(Query *select, const Alias *table)
{
	Alias	   *alias = makeAlias(table->aliasname, NIL);
	ListCell   *cell;

	foreach(cell, select->targetList)
	{
		TargetEntry *entry = lfirst(cell);
		int			i = foreach_current_index(cell);

		if (i < list_length(table->colnames) && *strVal(list_nth(table->colnames, i)) != '\0')
			entry->resname = strVal(list_nth(table->colnames, i));
		alias->colnames = lappend(alias->colnames, makeString(entry->resname));
	}
	return alias;
}

/* The old entry goes to the end of the range table, for its lock and its privilege check. */
static void
replace_entry(Level *level, int rti, bool is_nullable)
{
	Query	   *query = level->query;
	RangeTblEntry *old = rt_fetch(rti, query->rtable);
	RangeTblEntry *new = makeNode(RangeTblEntry);
	GlobalTable *table = table_get(old->relid);

	new->rtekind = RTE_SUBQUERY;
	new->subquery = select_from_groups(table, level->vars[rti],
									   is_nullable || table->placement_columns == NULL ? NIL :
									   fixed_conditions(level, rti));
	new->eref = name_outputs(new->subquery, old->eref);
	new->alias = copyObject(new->eref);
	new->inFromCl = old->inFromCl;
	new->subquery->hasSubLinks = checkExprHasSubLink((Node *) old->tablesample);
	if (old->tablesample != NULL)
		IncrementVarSublevelsUp((Node *) old->tablesample, 1, 0);
	linitial_node(RangeTblEntry, new->subquery->rtable)->tablesample = old->tablesample;

	old->tablesample = NULL;
	old->alias = NULL;
	old->inFromCl = old->inh = false;
	lfirst(list_nth_cell(query->rtable, rti - 1)) = new;
	query->rtable = lappend(query->rtable, old);
}

/* A ctid is unique only within a fragment.  The table's own scan refuses to show it. */
static bool
uses_ambiguous_ctid(const Level *level, int rti)
{
	return refers_to(level->vars[rti], SelfItemPointerAttributeNumber) &&
		table_get(rt_fetch(rti, level->query->rtable)->relid)->nhomes > 1;
}

/*
 * A subquery has no primary key for GROUP BY to rely on.  And the planner takes the
 * groups' statistics to be open to the caller, who must not come to see them otherwise.
 */
static bool
can_replace(const Level *level, int rti)
{
	Query	   *query = level->query;
	RangeTblEntry *rte = rt_fetch(rti, query->rtable);

	return rte->rtekind == RTE_RELATION && table_is_split(table_get(rte->relid)) &&
		rti != query->resultRelation && get_parse_rowmark(query, rti) == NULL &&
		rte->securityQuals == NIL && query->constraintDeps == NIL &&
		(level->planning->rights_are_checked ||
		 (has_rights_for(query) && !uses_ambiguous_ctid(level, rti)));
}

static void
replace_tables(Level *level, Node *node, bool is_nullable)
{
	JoinExpr   *join = (JoinExpr *) node;
	ListCell   *cell;

	check_stack_depth();
	if (IsA(node, FromExpr))
	{
		foreach(cell, ((FromExpr *) node)->fromlist)
			replace_tables(level, lfirst(cell), is_nullable);
	}
	else if (IsA(node, JoinExpr))
	{
		replace_tables(level, join->larg,
					   is_nullable || join->jointype == JOIN_RIGHT || join->jointype == JOIN_FULL);
		replace_tables(level, join->rarg, is_nullable || join->jointype != JOIN_INNER);
	}
	else if (can_replace(level, ((RangeTblRef *) node)->rtindex))
		replace_entry(level, ((RangeTblRef *) node)->rtindex, is_nullable);
}

static bool
rewrite_subqueries(Node *node, void *planning)
{
	SubLink    *link = (SubLink *) node;

	if (node != NULL && IsA(node, SubLink) && link->subLinkType == EXISTS_SUBLINK)
		drop_unused_columns((Query *) link->subselect, NIL);
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, rewrite_subqueries, planning);
	join_column_groups((Query *) node, planning);
	return false;
}

void
join_column_groups(Query *query, const Planning *planning)
{
	Level		level = {query, planning};
	ListCell   *cell;

	if (!uses_split_table((Node *) query, NULL))
		return;
	level.vars = palloc0((list_length(query->rtable) + 1) * sizeof(List *));
	(void) query_tree_walker(query, collect_vars, &level, QTW_IGNORE_JOINALIASES);
	foreach(cell, query->setOperations == NULL ? query->rtable : NIL)
	{
		if (lfirst_node(RangeTblEntry, cell)->subquery != NULL)
			drop_unused_columns(lfirst_node(RangeTblEntry, cell)->subquery,
								level.vars[foreach_current_index(cell) + 1]);
	}
	(void) query_tree_walker(query, rewrite_subqueries, unconstify(Planning *, planning),
							 QTW_IGNORE_JOINALIASES);
	replace_tables(&level, (Node *) query->jointree, query->commandType == CMD_MERGE);
}

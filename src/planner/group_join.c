/*
 * group_join.c
 *		Reading a split table as a join of its column groups.
 *
 * The table's entry becomes a subquery over only those groups that are used, much
 * as a view's does, or that of its one such group.  From there on they are planned like any global tables.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "planner/group_conditions.h"
#include "planner/group_join.h"
#include "planner/group_update.h"
#include "planner/rewrite.h"
#include "planner/unused_columns.h"
#include "rewrite/rewriteManip.h"
#include "transaction/participant.h"

/* One level of a query. */
typedef struct Level
{
	Query	   *query;
	const Planning *planning;
	List	  **vars;			/* that refer to each entry of its range table */
} Level;

/* What stands for one table. */
typedef struct GroupJoin
{
	GlobalTable *table;
	Query	   *select;
	List	   *groups;			/* in the order of its range table */
} GroupJoin;

static bool
uses_split_table(Node *node, void *or_cte)
{
	RangeTblEntry *rte = (RangeTblEntry *) node;

	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return rte->rtekind == RTE_RELATION ? table_is_split(table_get(rte->relid)) :
			rte->rtekind == RTE_CTE && *(bool *) or_cte;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, uses_split_table, or_cte,
								 QTW_EXAMINE_RTES_BEFORE | QTW_IGNORE_JOINALIASES);
	return expression_tree_walker(node, uses_split_table, or_cte);
}

/* For a part of a statement that does. */
static bool
may_use_split_table(Query *query)
{
	bool		or_cte = true;

	return uses_split_table((Node *) query, &or_cte);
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

static bool
is_within_reach(const GlobalTable *rows)
{
	SiteSet		reached = participants_reach(rows->sites);

	for (int home = 0; home < rows->nhomes; home++)
	{
		if ((rows->homes[home].sites & reached) == 0)
			return false;
	}
	return true;
}

/* For a query that any group can answer.  Sites are tried only if it will need one in any case. */
static ColumnGroup *
nearest_group(const GlobalTable *table)
{
	ColumnGroup *partly_here = NULL;
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		GlobalTable *rows = ((ColumnGroup *) lfirst(cell))->rows;

		if (bms_equal(rows->readable_homes, rows->all_homes))
			return lfirst(cell);
		if (partly_here == NULL && !bms_is_empty(rows->local_homes))
			partly_here = lfirst(cell);
	}
	foreach(cell, partly_here ? NIL : table->groups)
	{
		if (is_within_reach(((ColumnGroup *) lfirst(cell))->rows))
			return lfirst(cell);
	}
	return partly_here ? partly_here : first_group(table);
}

static ColumnGroup *
group_of_column(const GlobalTable *table, int attnum)
{
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		if (bms_is_member(attnum, ((ColumnGroup *) lfirst(cell))->columns))
			return lfirst(cell);
	}
	elog(ERROR, "column %d of table %u is in no group", attnum, table->relid);
	return NULL;
}

/* The first of them gives the key and the system columns. */
static List *
choose_groups(const GlobalTable *table, List *vars)
{
	Bitmapset  *key = split_key_columns(table);
	List	   *groups = NIL;
	ListCell   *cell;

	foreach(cell, vars)
	{
		int			attnum = lfirst_node(Var, cell)->varattno;

		if (attnum < 0)
			groups = lcons(first_group(table), list_delete_ptr(groups, first_group(table)));
		else if (!bms_is_member(attnum, key))
			groups = list_append_unique_ptr(groups, group_of_column(table, attnum));
	}
	return groups ? groups : list_make1(nearest_group(table));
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
		point_at(var, group, foreach_current_index(cell) + 1);
		return;
	}
}

static Query *
select_from_groups(GlobalTable *table, List *vars, const RowTests *tests)
{
	GroupJoin	join = {table, make_select()};
	ListCell   *cell;

	add_outputs(&join, vars);
	vars = pull_var_clause((Node *) join.select->targetList, 0);
	join.groups = choose_groups(table, vars);
	foreach(cell, vars)
		point_at_group(&join, lfirst(cell));
	join_groups(join.select, table, join.groups, tests);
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

static RangeTblEntry *
subquery_entry(const Level *level, int rti, List *known, bool is_nullable)
{
	RangeTblEntry *old = rt_fetch(rti, level->query->rtable);
	RangeTblEntry *new = makeNode(RangeTblEntry);
	RowTests	tests = {known, is_nullable ? NIL : comparisons_on(level->query, rti)};

	new->rtekind = RTE_SUBQUERY;
	new->subquery = select_from_groups(table_get(old->relid), level->vars[rti], &tests);
	new->eref = name_outputs(new->subquery, old->eref);
	new->alias = copyObject(new->eref);
	new->subquery->hasSubLinks |= checkExprHasSubLink((Node *) old->tablesample);
	if (old->tablesample != NULL)
		IncrementVarSublevelsUp((Node *) old->tablesample, 1, 0);
	linitial_node(RangeTblEntry, new->subquery->rtable)->tablesample = old->tablesample;
	return new;
}

/* The group whose table has all that the Vars stand for, or NULL. */
static ColumnGroup *
sufficient_group(const GlobalTable *table, List *vars)
{
	List	   *groups;
	ListCell   *cell;

	foreach(cell, vars)
	{
		int			attnum = lfirst_node(Var, cell)->varattno;

		if (attnum <= 0 || !column_is_stored(table->desc, attnum))
			return NULL;
	}
	groups = choose_groups(table, vars);
	return list_length(groups) == 1 ? linitial(groups) : NULL;
}

/* Without a subquery, the statement costs little more to plan than one on the group's table. */
static RangeTblEntry *
direct_entry(const Level *level, int rti, const ColumnGroup *group, List *known)
{
	Query	   *query = level->query;
	RangeTblEntry *old = rt_fetch(rti, query->rtable);
	RangeTblEntry *new = add_group_entry(query, group);
	List	   *conditions = in_possible_fragments(group, rti, known);
	ListCell   *cell;

	query->rtable = list_delete_last(query->rtable);
	new->eref->aliasname = old->eref->aliasname;
	new->alias = makeAlias(old->eref->aliasname, NIL);
	new->tablesample = old->tablesample;

	/* A Var may be listed twice. */
	foreach(cell, level->vars[rti])
		lfirst_node(Var, cell)->varattnosyn = group->places->attnums[lfirst_node(Var, cell)->varattno - 1];
	foreach(cell, level->vars[rti])
	{
		lfirst_node(Var, cell)->varattno = lfirst_node(Var, cell)->varattnosyn;
		lfirst_node(Var, cell)->varnosyn = (Index) rti;
	}
	if (conditions != NIL)
		set_conditions(query, list_concat(conditions_of(query), conditions));
	return new;
}

/*
 * The old entry goes to the end of the range table, for its lock and its privilege check.
 * A JOIN knows its inputs' columns by number, so those must not change.
 */
static void
replace_entry(Level *level, int rti, bool is_nullable, bool is_joined)
{
	Query	   *query = level->query;
	RangeTblEntry *old = rt_fetch(rti, query->rtable);
	GlobalTable *table = table_get(old->relid);
	List	   *known = is_nullable || table->placement_columns == NULL ? NIL : fixed_conditions(query, rti, level->planning->params);
	ColumnGroup *group = is_joined ? NULL : sufficient_group(table, level->vars[rti]);
	RangeTblEntry *new = group ? direct_entry(level, rti, group, known) : subquery_entry(level, rti, known, is_nullable);

	new->inFromCl = old->inFromCl;
	old->tablesample = NULL;
	old->alias = NULL;
	old->eref = makeAlias(old->eref->aliasname, NIL);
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
replace_tables(Level *level, Node *node, bool is_nullable, bool is_joined)
{
	JoinExpr   *join = (JoinExpr *) node;
	ListCell   *cell;

	check_stack_depth();
	if (IsA(node, FromExpr))
	{
		foreach(cell, ((FromExpr *) node)->fromlist)
			replace_tables(level, lfirst(cell), is_nullable, is_joined);
	}
	else if (IsA(node, JoinExpr))
	{
		replace_tables(level, join->larg,
					   is_nullable || join->jointype == JOIN_RIGHT || join->jointype == JOIN_FULL, true);
		replace_tables(level, join->rarg, is_nullable || join->jointype != JOIN_INNER, true);
	}
	else if (can_replace(level, ((RangeTblRef *) node)->rtindex))
		replace_entry(level, ((RangeTblRef *) node)->rtindex, is_nullable, is_joined);
}

static void rewrite_level(Query *query, const Planning *planning);

static bool
rewrite_subqueries(Node *node, void *planning)
{
	SubLink    *link = (SubLink *) node;

	if (node != NULL && IsA(node, SubLink) && link->subLinkType == EXISTS_SUBLINK &&
		may_use_split_table((Query *) link->subselect))
		drop_unused_columns((Query *) link->subselect, NIL);
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, rewrite_subqueries, planning);
	if (may_use_split_table((Query *) node))
		rewrite_level((Query *) node, planning);
	return false;
}

/* From the outside in, so that what one query does not use, those within it do not ask for. */
static void
rewrite_level(Query *query, const Planning *planning)
{
	Level		level = {query, planning, vars_by_entry(query)};
	bool		has_subqueries = query->hasSubLinks || query->hasRowSecurity;
	bool		is_merge = query->commandType == CMD_MERGE;
	ListCell   *cell;

	foreach(cell, query->rtable)
	{
		Query	   *subquery = lfirst_node(RangeTblEntry, cell)->subquery;

		has_subqueries |= subquery != NULL;
		if (subquery != NULL && query->setOperations == NULL && may_use_split_table(subquery))
			drop_unused_columns(subquery, level.vars[foreach_current_index(cell) + 1]);
	}
	if (has_subqueries)
		(void) query_tree_walker(query, rewrite_subqueries, unconstify(Planning *, planning),
								 QTW_IGNORE_JOINALIASES | QTW_IGNORE_CTE_SUBQUERIES);
	for (int i = list_length(query->cteList); --i >= 0;)
	{
		CommonTableExpr *cte = list_nth(query->cteList, i);

		if (!may_use_split_table((Query *) cte->ctequery))
			continue;
		drop_unused_cte_columns(query, cte);
		rewrite_level((Query *) cte->ctequery, planning);
	}
	replace_tables(&level, (Node *) query->jointree, is_merge, is_merge);
}

static void
update_one_group(Query *query, const Planning *planning)
{
	List	   *assigned = columns_updated_alone(query);
	int			rti = query->resultRelation;
	Level		level = {query, planning};
	ColumnGroup *group;

	if (assigned == NIL || !has_rights_for(query))
		return;
	level.vars = vars_by_entry(query);
	level.vars[rti] = list_concat(level.vars[rti], assigned);
	group = sufficient_group(table_get(rt_fetch(rti, query->rtable)->relid), level.vars[rti]);
	if (group == NULL)
		return;
	replace_entry(&level, rti, false, false);
	update_group_instead(query, group);
}

void
join_column_groups(Query *query, const Planning *planning)
{
	bool		or_cte = false;

	/* The first entry mostly saves the walk. */
	if ((query->rtable != NIL && uses_split_table(linitial(query->rtable), &or_cte)) ||
		uses_split_table((Node *) query, &or_cte))
	{
		rewrite_level(query, planning);
		update_one_group(query, planning);
	}
}

/*
 * write_plan.c
 *		Planning writes that take the general path.
 *
 * PostgreSQL plans them as it would for a local table.  The executor then runs
 * the ModifyTable node with code of ddb's own.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/sequence.h"
#include "parser/parsetree.h"
#include "planner/containment.h"
#include "planner/cursor.h"
#include "planner/planning.h"

static Oid
target_of(const Query *query)
{
	return rt_fetch(query->resultRelation, query->rtable)->relid;
}

void
choose_write_method(Planning *planning, Query *query)
{
	GlobalTable *table = table_get(target_of(query));

	/* PostgreSQL's key checks would not see what ddb has yet to write. */
	if (table_is_wholly_here(table) && !is_positioned(query) && write_is_contained(query, table) &&
		list_length(planning->writes) == 1)
		return;
	planning->general_targets = lappend_oid(planning->general_targets, table->relid);
	keep_from_expanding(rt_fetch(query->resultRelation, query->rtable));
}

/* Does each row that the query reads give one row, at once? */
static bool
passes_rows_through(const Query *query)
{
	return !query->hasTargetSRFs && !query->hasAggs && !query->hasWindowFuncs &&
		query->setOperations == NULL && query->groupClause == NIL && query->groupingSets == NIL &&
		query->sortClause == NIL && query->distinctClause == NIL;
}

/* Is "expr", in the query's output, generated afresh for each row? */
static bool
is_generated(const Query *query, Node *expr, Relation rel, AttrNumber attnum)
{
	List	   *from = query->jointree->fromlist;
	RangeTblEntry *rte;
	Var		   *var;
	ListCell   *cell;

	if (!passes_rows_through(query))
		return false;
	var = (Var *) without_integer_cast(expr);
	if (!IsA(var, Var))
		return expr_generates_key(expr, rel, attnum);

	/* A join would repeat its rows. */
	if (list_length(from) != 1 || !IsA(linitial(from), RangeTblRef) || var->varlevelsup > 0 ||
		var->varattno <= 0)
		return false;
	rte = rt_fetch(var->varno, query->rtable);
	if (rte->rtekind == RTE_SUBQUERY)
		return rte->subquery != NULL &&
			is_generated(rte->subquery,
						 (Node *) get_tle_by_resno(rte->subquery->targetList, var->varattno)
						 ->expr,
						 rel, attnum);
	foreach(cell, rte->values_lists)
	{
		if (!expr_generates_key(list_nth(lfirst(cell), var->varattno - 1), rel, attnum))
			return false;
	}
	return rte->rtekind == RTE_VALUES;
}

static Bitmapset *
generated_columns(const Query *query)
{
	Relation	rel = table_open(target_of(query), NoLock);
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (!entry->resjunk && is_generated(query, (Node *) entry->expr, rel, entry->resno))
			columns = bms_add_member(columns, entry->resno);
	}
	table_close(rel, NoLock);
	return columns;
}

/* Those that every action which inserts leaves to their defaults. */
static Bitmapset *
columns_generated_by_merge(const Query *query)
{
	Relation	rel = table_open(target_of(query), NoLock);
	Bitmapset  *generated = NULL;
	Bitmapset  *given = NULL;
	ListCell   *action;
	ListCell   *cell;

	foreach(action, query->mergeActionList)
	{
		if (lfirst_node(MergeAction, action)->commandType != CMD_INSERT)
			continue;
		foreach(cell, lfirst_node(MergeAction, action)->targetList)
		{
			TargetEntry *entry = lfirst(cell);

			if (expr_generates_key((Node *) entry->expr, rel, entry->resno))
				generated = bms_add_member(generated, entry->resno);
			else
				given = bms_add_member(given, entry->resno);
		}
	}
	table_close(rel, NoLock);
	return bms_del_members(generated, given);
}

void
add_write_plan(Planning *planning, PlannerInfo *root, RelOptInfo *final_rel)
{
	Query	   *query = root->parse;
	bool		is_global;
	ListCell   *cell;

	if (query->resultRelation == 0 || !list_member_oid(planning->general_targets, target_of(query)))
		return;
	is_global = table_is_global(target_of(query));
	foreach(cell, final_rel->pathlist)
	{
		WritePlan  *plan = is_global ? make_write_plan() :
			make_member_write_plan(root, query->resultRelation);

		plan->epq_param = lfirst_node(ModifyTablePath, cell)->epqParam;
		plan->scan_locks_rows = planning->scan_locks_rows;
		plan->is_watched = planning->calls_volatile_code;
		if (query->onConflict != NULL)
			plan->upsert = member_upsert_of(planning, target_of(query));
		if (query->commandType == CMD_INSERT && is_global)
			plan->generated_columns = generated_columns(query);
		if (query->commandType == CMD_MERGE && is_global)
			plan->generated_columns = columns_generated_by_merge(query);
		planning->write_plans = lappend(planning->write_plans, plan);
	}
}

static void
attach_write_plan(Planning *planning, Plan *plan)
{
	ListCell   *cell;

	if (plan == NULL || !IsA(plan, ModifyTable))
		return;
	foreach(cell, planning->write_plans)
	{
		if (((WritePlan *) lfirst(cell))->epq_param == ((ModifyTable *) plan)->epqParam)
			((ModifyTable *) plan)->fdwPrivLists = list_make1(list_make1(lfirst(cell)));
	}
}

void
attach_write_plans(Planning *planning, PlannedStmt *stmt)
{
	ListCell   *cell;

	attach_write_plan(planning, stmt->planTree);
	foreach(cell, stmt->subplans)
		attach_write_plan(planning, lfirst(cell));
}

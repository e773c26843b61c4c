/*
 * survey.c
 *		One pass over a statement before it is planned.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "catalog/function_body.h"
#include "catalog/member.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "catalog/stable_callers.h"
#include "catalog/store.h"
#include "compat.h"
#include "funcapi.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "planner/containment.h"
#include "planner/group_join.h"
#include "planner/planner.h"
#include "planner/planning.h"
#include "transaction/link.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/*
 * PostgreSQL's setval would put a site's sequence out of step with the others, and
 * its currval knows nothing of ddb's setval.
 */
static void
redirect_sequence_call(FuncExpr *call)
{
	static const Oid types[] = {REGCLASSOID, INT8OID, BOOLOID};

	if (call->funcid == F_SETVAL_REGCLASS_INT8 || call->funcid == F_SETVAL_REGCLASS_INT8_BOOL)
		call->funcid = catalog_function("setval", list_length(call->args), types);
	else if (call->funcid == F_CURRVAL)
		call->funcid = catalog_function("currval", 1, types);
}

/* These run queries with their caller's snapshot. */
static bool
is_builtin_reader(Oid function)
{
	switch (function)
	{
		case F_DATABASE_TO_XML:
		case F_DATABASE_TO_XML_AND_XMLSCHEMA:
		case F_QUERY_TO_XML:
		case F_QUERY_TO_XML_AND_XMLSCHEMA:
		case F_SCHEMA_TO_XML:
		case F_SCHEMA_TO_XML_AND_XMLSCHEMA:
		case F_TABLE_TO_XML:
		case F_TABLE_TO_XML_AND_XMLSCHEMA:
		case F_TS_REWRITE_TSQUERY_TEXT:
		case F_TS_STAT_TEXT:
		case F_TS_STAT_TEXT_TEXT:
			return true;
		default:
			return false;
	}
}

static bool
passes_cursor(Oid function)
{
	HeapTuple	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Oid		   *types;
	char	  **names;
	char	   *modes;
	bool		does;

	if (!HeapTupleIsValid(tuple))
		return false;
	does = ((Form_pg_proc) GETSTRUCT(tuple))->prorettype == REFCURSOROID;
	for (int i = get_func_arg_info(tuple, &types, &names, &modes) - 1; i >= 0; i--)
		does |= types[i] == REFCURSOROID;
	ReleaseSysCache(tuple);
	return does;
}

static bool
survey_function(Oid function, void *context)
{
	Planning   *planning = context;

	if (function < FirstNormalObjectId)
	{
		if (is_builtin_reader(function))
		{
			planning->calls_stable_code = true;
			planning->shares_snapshot |= planning->is_in_federation;
		}
		return false;
	}
	planning->shares_snapshot |= planning->is_in_federation &&
		(may_share_snapshot(function) || calls_stable_function(ProcedureRelationId, function));
	if (may_share_snapshot(function))
	{
		planning->calls_stable_code = true;
		planning->needs_other_snapshots |= passes_cursor(function);
	}
	else
		planning->needs_other_snapshots |= func_volatile(function) == PROVOLATILE_VOLATILE;
	planning->calls_far_reader |= func_parallel(function) == PROPARALLEL_SAFE &&
		function_needs_network(function);
	return false;
}

static void
survey_relation(Query *query, Index rti, const RangeTblEntry *rte, Planning *planning)
{
	bool		is_target = rti == query->resultRelation;

	/*
	 * An INSERT comes before its rules' actions, and any other statement
	 * after them.
	 */
	if (is_target && planning->is_in_federation)
		planning->shares_snapshot |= calls_stable_function(RelationRelationId, rte->relid) ||
			(query->commandType == CMD_INSERT && rte->relkind != RELKIND_VIEW && table_has_rules(rte->relid));
	if (table_is_global(rte->relid))
	{
		planning->uses_global_tables = true;
		if (modes_in_use() & MODES_NOT_SYNC)
			planning->modes |= table_require(rte->relid)->modes;
		if (is_target)
			planning->writes = lappend(planning->writes, query);
	}
	else if ((rte->relkind == RELKIND_FOREIGN_TABLE || (rte->relkind == RELKIND_VIEW && is_target)) &&
			 members_of_target(rte->relid, rte->relkind) != NULL)
	{
		planning->uses_members = true;
		if (is_target)
			planning->member_writes = lappend(planning->member_writes, query);
	}
	else if (rte->relkind != RELKIND_VIEW)
		planning->uses_local_tables = true;
}

static void
survey_range_table(Query *query, Planning *planning)
{
	ListCell   *cell;

	planning->has_union |= query->setOperations != NULL;
	planning->has_sublinks |= query->hasSubLinks;
	foreach(cell, query->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);
		Index		rti = foreach_current_index(cell) + 1;

		planning->has_functions |= rte->rtekind == RTE_FUNCTION;
		if (rte->rtekind == RTE_RELATION)
			survey_relation(query, rti, rte, planning);
		else if (rte->rtekind == RTE_SUBQUERY && partitioned_view_get(view_of_subquery(rte)) != NULL)
		{
			planning->uses_members = planning->has_union = true;
			link_checks_schedule();
			if (query == planning->statement)
				drop_needless_members(query, rti, partitioned_view_get(view_of_subquery(rte)),
									  planning->params);
			lock_members(query, rti);
		}
	}
}

static bool survey_node(Node *node, void *context);

/* The commonest nodes skip PostgreSQL's walker, which every statement would pay for. */
static bool
survey_nodes(List *nodes, Planning *planning)
{
	ListCell   *cell;

	foreach(cell, nodes)
		(void) survey_node(lfirst(cell), planning);
	return false;
}

static bool
survey_node(Node *node, void *context)
{
	Planning   *planning = context;

	if (node == NULL || IsA(node, Var) || IsA(node, Const))
		return false;
	if (IsA(node, TargetEntry))
		return survey_node((Node *) ((TargetEntry *) node)->expr, context);
	if (IsA(node, OpExpr) && ((OpExpr *) node)->opno < FirstNormalObjectId)
		return survey_nodes(((OpExpr *) node)->args, planning);
	if (IsA(node, Query))
	{
		survey_range_table((Query *) node, planning);
		return query_tree_walker((Query *) node, survey_node, context, QTW_IGNORE_JOINALIASES);
	}
	if (IsA(node, FuncExpr) && planning->is_in_federation)
		redirect_sequence_call((FuncExpr *) node);
	if (IsA(node, FuncExpr) || IsA(node, OpExpr) || IsA(node, ScalarArrayOpExpr) || IsA(node, DistinctExpr) ||
		IsA(node, NullIfExpr) || IsA(node, Aggref) || IsA(node, WindowFunc))
		(void) check_functions_in_node(node, survey_function, planning);
	else if (IsA(node, CoerceToDomain) && planning->is_in_federation)
		planning->shares_snapshot |= calls_stable_function(TypeRelationId, ((CoerceToDomain *) node)->resulttype);
	return expression_tree_walker(node, survey_node, context);
}

/* One table, and nothing but a target list and a WHERE clause to look into. */
static bool
is_plain(const Query *query)
{
	return list_length(query->rtable) == 1 &&
		linitial_node(RangeTblEntry, query->rtable)->rtekind == RTE_RELATION &&
		!query->hasSubLinks && !query->hasRowSecurity && query->cteList == NIL &&
		query->returningList == NIL && query->havingQual == NULL && query->withCheckOptions == NIL;
}

void
survey_query(Query *query, Planning *planning)
{
	if (any_table_is_split() &&
		(!is_plain(query) || table_is_split(table_get(rt_fetch(1, query->rtable)->relid))))
		join_column_groups(query, planning);
	planning->statement = query;
	planning->shares_snapshot |= planning->is_in_federation && query->querySource != QSRC_ORIGINAL;
	planning->has_modifying_cte = query->hasModifyingCTE;
	if (!is_plain(query))
	{
		(void) survey_node((Node *) query, planning);
		return;
	}

	/*
	 * Walking its many empty clauses would tax every statement on ordinary
	 * tables.
	 */
	survey_range_table(query, planning);
	(void) survey_nodes(query->targetList, planning);
	if (query->jointree->quals != NULL)
		(void) survey_node(query->jointree->quals, planning);
}

bool
redirect_calls(Node *node, void *context)
{
	if (node == NULL || IsA(node, Query))
		return false;
	if (IsA(node, FuncExpr))
		redirect_sequence_call((FuncExpr *) node);
	return expression_tree_walker(node, redirect_calls, context);
}

/* An inlined function may have brought a call that the survey did not see. */
void
redirect_inlined_calls(PlannerInfo *root)
{
	if (root->glob->invalItems != NIL)
	{
		(void) redirect_calls((Node *) root->processed_tlist, NULL);
		(void) query_tree_walker(root->parse, redirect_calls, NULL, QTW_IGNORE_RC_SUBQUERIES);
	}
}

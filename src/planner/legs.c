/*
 * legs.c
 *		Sending a whole statement to a link, or to each member of a view.
 *
 * A linked table that the deparser has to name itself becomes a WITH query, which
 * gives the far table's columns the names and the order that they have here.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/member.h"
#include "catalog/pg_inherits.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "planner/far_sql.h"
#include "planner/planning.h"
#include "planner/restriction.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#define ALIAS_PREFIX "linked_"

/* The linked tables of a statement. */
typedef struct Census
{
	List	   *members;
	Oid			role;
	Dialect		dialect;
	List	   *definitions;	/* of those that have become WITH queries */
} Census;

bool
may_have_legs(const Query *query, const Planning *planning)
{
	if (query->hasModifyingCTE || query->commandType == CMD_INSERT || query->commandType == CMD_MERGE)
		return false;
	if (query->commandType != CMD_SELECT &&
		rt_fetch(query->resultRelation, query->rtable)->relkind == RELKIND_VIEW)
		return planning->member_writes != NIL;

	/* A union's members are to be pruned, and their CHECKs checked. */
	return !planning->uses_local_tables && !planning->has_union;
}

/* Returns true if the tables are not all at one link, for one role. */
static bool
take_census(Node *node, void *context)
{
	Census	   *census = context;
	Query	   *query = (Query *) node;
	ListCell   *cell;

	if (node != NULL && IsA(node, CommonTableExpr) &&
		strncmp(((CommonTableExpr *) node)->ctename, ALIAS_PREFIX, strlen(ALIAS_PREFIX)) == 0)
		return true;
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, take_census, context);
	foreach(cell, query->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);
		Member	   *member;

		if (rte->rtekind != RTE_RELATION || rte->relkind == RELKIND_VIEW)
			continue;
		member = members_of_target(rte->relid, rte->relkind)->members;
		if (census->members == NIL)
		{
			census->role = rights_of_entry(query, rte)->checkAsUser;
			census->dialect = dialect_of(member->linked);
		}
		census->members = lappend(census->members, member);
		census->dialect = dialects_meet(census->dialect, dialect_of(member->linked));
		if (member->linked->server != ((Member *) linitial(census->members))->linked->server ||
			rights_of_entry(query, rte)->checkAsUser != census->role ||
			(rte->inh && has_subclass(rte->relid)))
			return true;
	}
	return query->rowMarks != NIL || query_tree_walker(query, take_census, context, 0);
}

static void
turn_into_cte(Census *census, const Query *query, RangeTblEntry *rte)
{
	PartitionedView *table = members_of_target(rte->relid, rte->relkind);
	Bitmapset  *used = rights_of_entry(query, rte)->selectedCols;
	FarScope	scope = {0};
	List	   *columns = NIL;
	ListCell   *cell;

	scope_add(&scope, 1, table->members);
	foreach(cell, rte->eref->colnames)
	{
		AttrNumber	attnum = (AttrNumber) (foreach_current_index(cell) + 1);

		if (strVal(lfirst(cell))[0] != '\0')
			columns =
				lappend(columns,
						psprintf("%s AS %s",
								 bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber,
											   used) ?
								 scope_expression(&scope,
												  (Node *) column_var(table->desc,
																	  attnum)) :
								 "NULL",
								 quote_identifier(strVal(lfirst(cell)))));
	}
	rte->rtekind = RTE_CTE;
	rte->ctename = psprintf(ALIAS_PREFIX "%d", list_length(census->definitions) + 1);
	rte->alias = makeAlias(rte->eref->aliasname, NIL);
	census->definitions = lappend(census->definitions,
								  psprintf("%s AS NOT MATERIALIZED (SELECT %s FROM %s)", rte->ctename,
										   join_strings(columns, ", "), scope_table(&scope, 1)));
}

static bool
turn_tables_into_ctes(Node *node, void *context)
{
	ListCell   *cell;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, turn_tables_into_ctes, context);
	foreach(cell, ((Query *) node)->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION && rte->relkind != RELKIND_VIEW)
			turn_into_cte(context, (Query *) node, rte);
	}
	return query_tree_walker((Query *) node, turn_tables_into_ctes, context, 0);
}

static char *
with_definitions(const Census *census, char *sql)
{
	return census->definitions ?
		psprintf("WITH %s %s", join_strings(census->definitions, ", "), sql) :
		sql;
}

static List *
visible_exprs(List *targets)
{
	return get_tlist_exprs(targets, false);
}

static double
most_rows(const Query *query)
{
	Const	   *limit = (Const *) eval_const_expressions(NULL, query->limitCount);

	if (query->hasAggs && query->groupClause == NIL && query->groupingSets == NIL &&
		!query->hasTargetSRFs)
		return 1;
	if (limit != NULL && IsA(limit, Const) && !limit->constisnull &&
		query->limitOption == LIMIT_OPTION_COUNT)
		return (double) DatumGetInt64(limit->constvalue);
	return -1;
}

static LinkQuery *
select_leg(Census *census, Query *query, double rows)
{
	LinkQuery  *leg = far_query(census->members, census->role, USE_READ);
	List	   *names = NIL;
	List	   *outputs = NIL;
	char	   *sql;
	ListCell   *cell;

	(void) turn_tables_into_ctes((Node *) query, census);
	foreach(cell, visible_exprs(query->targetList))
	{
		names = lappend(names, psprintf("c%d", foreach_current_index(cell) + 1));
		outputs = lappend(outputs, as_link_output(llast(names), exprType(lfirst(cell))));
	}
	if (names == NIL)
		return NULL;
	sql = psprintf("SELECT %s FROM (%s) q (%s)", join_strings(outputs, ", "), deparse_statement(query), join_strings(names, ", "));

	/* Sorting or grouping twice would cost more than a cursor does. */
	far_query_set_select(leg, with_definitions(census, sql), query->hasAggs ? SMALL_RESULT_ROWS : rows,
						 most_rows(query), false);
	return leg;
}

/* The word DEFAULT is taken out before shipping, which would compute it here. */
static Query *
ship_write(Query *query, const Dialect *dialect, ShippedQuery *shipped, FarWrite *write)
{
	Bitmapset  *defaults = NULL;
	ListCell   *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (!is_table_default((Node *) entry->expr))
			continue;
		defaults = bms_add_member(defaults, entry->resno);
		entry->expr = (Expr *) makeBoolConst(false, true);
	}
	if (query->cteList != NIL || (query = ship_statement(query, dialect, shipped)) == NULL)
		return NULL;
	*write = (FarWrite)
	{
		.operation = query->commandType,
			.condition = query->jointree->quals,
			.returned = visible_exprs(query->returningList)
	};
	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (entry->resjunk)
			return NULL;
		write->columns = lappend_int(write->columns, entry->resno);
		write->values = lappend(write->values,
								bms_is_member(entry->resno, defaults) ? NULL : entry->expr);
	}
	return write->operation == CMD_DELETE || write->columns != NIL ? query : NULL;
}

static LinkQuery *
write_leg(Census *census, Query *query, ShippedQuery *shipped)
{
	RangeTblEntry *target = rt_fetch(query->resultRelation, query->rtable);
	FarScope	scope = {0};
	FarWrite	write;
	LinkQuery  *leg;
	ListCell   *cell;

	if (has_triggers_beyond(target->relid, 0) ||
		!linked_table_get(target->relid)->is_updatable ||
		get_rel_relispartition(target->relid) ||
		(query = ship_write(query, &census->dialect, shipped, &write)) == NULL)
		return NULL;
	scope_add(&scope, query->resultRelation,
			  members_of_target(target->relid, target->relkind)->members);
	foreach(cell, query->jointree->fromlist)
	{
		Index		rti = IsA(lfirst(cell), RangeTblRef) ? lfirst_node(RangeTblRef, cell)->rtindex : 0;
		RangeTblEntry *rte = rti ? rt_fetch(rti, query->rtable) : NULL;

		if (rte == NULL || rte->rtekind != RTE_RELATION || rte->relkind == RELKIND_VIEW)
			return NULL;
		if (rti != query->resultRelation)
			scope_add(&scope, rti, members_of_target(rte->relid, rte->relkind)->members);
	}
	(void) turn_tables_into_ctes((Node *) list_make3(write.values, write.condition,
													 write.returned),
								 census);
	leg = far_write(&scope, &write, census->role);
	leg->sql = with_definitions(census, leg->sql);
	return leg;
}

static LegsPlan *
plan_for_link(Query *query, double rows)
{
	LegsPlan   *plan = make_legs_plan();
	ShippedQuery shipped = {0};
	Census		census = {0};
	LinkQuery  *leg = NULL;

	if (take_census((Node *) query, &census) || census.members == NIL)
		return NULL;
	if (query->commandType != CMD_SELECT)
		leg = write_leg(&census, query, &shipped);
	else if ((query = ship_statement(query, &census.dialect, &shipped)) != NULL)
		leg = select_leg(&census, query, rows);
	plan->legs = list_make1(leg);
	plan->values = shipped.values;
	plan->subqueries = shipped.subqueries;
	return leg ? plan : NULL;
}

/* Make it a write to the view as to a table; false if it reads more than its own rows. */
static bool
simplify_view_write(Query *query, const PartitionedView *view)
{
	Index		source = source_of_view_write(query);
	RangeTblEntry *rte = rt_fetch(source, query->rtable);
	ListCell   *cell;

	if (query->hasSubLinks || list_length(query->jointree->fromlist) > 1 ||
		query->withCheckOptions != NIL || rte->securityQuals != NIL ||
		has_triggers_beyond(view->relid, 1))
		return false;
	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (entry->resjunk)
			query->targetList = foreach_delete_current(query->targetList, cell);
		else if (bms_is_member(entry->resno, view->placement_columns))
			return false;
	}
	*rte = *rt_fetch(query->resultRelation, query->rtable);
	ChangeVarNodes((Node *) query->returningList, query->resultRelation, (int) source, 0);
	query->resultRelation = (int) source;
	return true;
}

/* Those at one link are sent together.  Their place in the order does not depend on pruning. */
static List *
members_in_turn(const PartitionedView *view, const Bitmapset *needed)
{
	List	   *members = NIL;
	List	   *servers = NIL;

	if (bms_membership(needed) == BMS_SINGLETON)
		return list_make1_int(bms_singleton_member(needed));
	for (int i = 0; i < view->nmembers; i++)
	{
		const LinkedTable *first = view->members[i].linked;

		if (first == NULL && bms_is_member(i, needed))
			members = lappend_int(members, i);
		if (first == NULL || list_member_oid(servers, first->server))
			continue;
		servers = lappend_oid(servers, first->server);
		for (int j = i - 1; (j = bms_next_member(needed, j)) >= 0;)
		{
			if (view->members[j].linked != NULL && view->members[j].linked->server == first->server)
				members = lappend_int(members, j);
		}
	}
	return members;
}

static LegsPlan *
plan_for_members(Query *query, const PartitionedView *view)
{
	LegsPlan   *plan = make_legs_plan();
	Dialect		dialect = {.has_same_collation = true};
	ShippedQuery shipped = {0};
	FarWrite	write;
	List	   *clauses;
	ListCell   *cell;

	if (!simplify_view_write(query, view))
		return NULL;
	clauses = make_ands_implicit((Expr *) eval_const_expressions(NULL, query->jointree->quals));
	plan->view_conditions = conditions_on_row(clauses);
	plan->restriction = restrict_members(view->relid, view->predicates, clauses, &plan->pruning_values, true);
	for (int i = -1; (i = bms_next_member(plan->restriction->fragments, i)) >= 0;)
	{
		/*
		 * Such a member may be written to only if no other is, which only its
		 * rows can tell.
		 */
		if (OidIsValid(view->members[i].other_server))
			return NULL;
		if (view->members[i].linked != NULL)
			dialect = dialects_meet(dialect, dialect_of(view->members[i].linked));
	}
	if ((query = ship_write(query, &dialect, &shipped, &write)) == NULL)
		return NULL;
	foreach(cell, members_in_turn(view, plan->restriction->fragments))
	{
		int			i = lfirst_int(cell);
		FarScope	scope = {0};
		LinkQuery  *leg;

		scope_add(&scope, query->resultRelation, &view->members[i]);
		leg = far_write(&scope, &write, view->check_as);
		leg->member = i;
		leg->guards = view->members[i].linked ? list_make1_oid(view->members[i].relid) : NIL;
		plan->legs = lappend(plan->legs, leg);
	}
	plan->values = shipped.values;
	return plan;
}

LegsPlan *
plan_legs(Query *query, double rows)
{
	RangeTblEntry *target = query->resultRelation ?
		rt_fetch(query->resultRelation, query->rtable) :
		NULL;

	if (target != NULL && target->relkind == RELKIND_VIEW)
		return plan_for_members(query, partitioned_view_get(target->relid));
	return plan_for_link(query, rows);
}

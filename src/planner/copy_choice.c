/*
 * copy_choice.c
 *		Plans that depend on which copies can be used when they run.
 *
 * A read is planned to use this site's lagging replicas, and any statement for the
 * session's view of majorities.  The plan is wrapped in a choice, which keeps the
 * query in case the executor finds that neither holds.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "compat.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "planner/containment.h"
#include "planner/planner.h"
#include "planner/planning.h"
#include "storage/lmgr.h"

static bool
only_reads(const Query *query)
{
	return query->commandType == CMD_SELECT && !query->hasModifyingCTE && !query->hasForUpdate &&
		query->rowMarks == NIL;
}

bool
may_depend_on_copies(const Planning *planning)
{
	int			modes;

	if (!planning->uses_global_tables && !planning->has_functions)
		return false;
	modes = planning->has_functions ? modes_in_use() : planning->modes;

	/* Foreign keys may lead a write to other tables. */
	if (planning->writes != NIL)
		modes |= modes_in_use() & MODE_BIT(REPLICATE_MAJORITY);
	return (modes & (only_reads(planning->statement) ? MODES_NOT_SYNC : MODES_WITH_VIEW)) != 0;
}

static List *
add_table(List *relids, Oid relid)
{
	GlobalTable *table = table_get(relid);

	if (table == NULL || !(table->modes & MODES_NOT_SYNC))
		return relids;
	return table_is_split(table) ? list_concat_unique_oid(relids, table->layout.groups) :
		list_append_unique_oid(relids, relid);
}

static List *
add_written(List *relids, Oid relid, bool only_inserts, List **seen)
{
	GlobalTable *table = table_require(relid);
	ListCell   *cell;

	check_stack_depth();
	if (list_member_oid(*seen, relid))
		return relids;
	*seen = lappend_oid(*seen, relid);
	relids = add_table(relids, relid);
	foreach(cell, table_keys(table)->references)
		relids = add_table(relids, ((ForeignKey *) lfirst(cell))->parent.relid);
	foreach(cell, table_keys(table)->referenced_by)
	{
		ForeignKey *key = lfirst(cell);

		if (!only_inserts || key->places_child)
			relids = add_written(relids, key->child.relid, only_inserts, seen);
	}
	foreach(cell, table->is_partitioned ? table->leaves : NIL)
		relids = add_written(relids, lfirst_oid(cell), only_inserts, seen);
	return relids;
}

List *
copies_for_write(Oid relid, bool only_inserts)
{
	List	   *seen = NIL;

	return modes_in_use() & MODES_WITH_VIEW ? add_written(NIL, relid, only_inserts, &seen) : NIL;
}

static List *
tables_of_writes(List *writes)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, writes)
	{
		Query	   *write = lfirst(cell);
		Oid			relid = rt_fetch(write->resultRelation, write->rtable)->relid;

		if (!write_is_contained(write, table_require(relid)))
			relids = list_concat_unique_oid(relids,
											copies_for_write(relid, write->commandType == CMD_INSERT &&
															 write->onConflict == NULL));
	}
	return relids;
}

PlannedStmt *
plan_with_choice(Planning *planning, Query *query, const char *sql, int options)
{
	CopyChoice *choice = make_copy_choice();
	PlannedStmt *stmt;
	ListCell   *cell;

	choice->query = copyObject(query);
	choice->writes = !only_reads(query);
	choice->cursor_options = options | (choice->writes ? 0 : CURSOR_OPT_MAY_LAG);
	choice->is_generic = planning->is_generic;
	choice->view_generation = view_generation;
	choice->relids = tables_of_writes(planning->writes);
	choice->planned = plan_surveyed(planning, query, sql, choice->cursor_options);
	foreach(cell, choice->planned->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		/*
		 * A split table outside FROM is a target, or has given its place to
		 * the groups that are used.
		 */
		if (rte->rtekind == RTE_RELATION && (rte->inFromCl || !table_is_split(table_get(rte->relid))))
			choice->relids = add_table(choice->relids, rte->relid);
	}
	if (choice->relids == NIL)
		return choice->planned;
	if (!choice->writes)
	{
		choice->restrictions = planning->restrictions;
		choice->values = planning->values;
	}

	stmt = replace_plan(choice->planned, CHOICE_NODE_NAME, choice);

	/* The other plans must scroll if a cursor has taken this one to. */
	if ((options & (CURSOR_OPT_SCROLL | CURSOR_OPT_FAST_PLAN)) && choice->planned->rowMarks == NIL &&
		ExecSupportsBackwardScan(choice->planned->planTree))
		((CustomScan *) stmt->planTree)->flags |= CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
	if (((CustomScan *) stmt->planTree)->flags & CUSTOMPATH_SUPPORT_BACKWARD_SCAN)
		choice->cursor_options |= options & CURSOR_OPT_NO_SCROLL ? 0 : CURSOR_OPT_SCROLL;
	return stmt;
}

static PlannedStmt *
plan_again(CopyChoice *choice, const char *sql, ParamListInfo params, int options)
{
	Planning	planning = {.params = choice->is_generic ? NULL : params,
	.is_generic = choice->is_generic,.is_in_federation = true};
	Query	   *query = copyObject(choice->query);
	PlannedStmt *stmt;
	MemoryContext caller;

	survey_query(query, &planning);
	stmt = plan_surveyed(&planning, query, sql, options);
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(choice));
	stmt = copyObject(stmt);
	MemoryContextSwitchTo(caller);
	return stmt;
}

PlannedStmt *
choice_plan(CopyChoice *choice, const char *sql, ParamListInfo params, bool may_lag)
{
	ListCell   *cell;

	if (choice->view_generation != view_generation)
	{
		choice->planned = plan_again(choice, sql, params, choice->cursor_options);
		choice->current_plan = NULL;
		choice->view_generation = view_generation;
	}
	if (may_lag || choice->writes)
		return choice->planned;
	if (choice->current_plan == NULL)
		choice->current_plan = plan_again(choice, sql, params,
										  choice->cursor_options & ~CURSOR_OPT_MAY_LAG);

	/* The plan cache has locked only what the first plan uses. */
	foreach(cell, choice->current_plan->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION)
			LockRelationOid(rte->relid, rte->rellockmode);
	}
	return choice->current_plan;
}

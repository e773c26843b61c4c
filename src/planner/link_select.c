/*
 * link_select.c
 *		The SELECT that a path sends to its link.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "planner/link_path.h"
#include "planner/scan_path.h"
#include "planner/values.h"

typedef struct Draft
{
	const FarSelect *select;
	FarScope	scope;
	List	   *values;
	List	   *guards;
} Draft;

static Node *
shipped(Draft *draft, Node *expr)
{
	expr = ship_planned(expr, &draft->select->from->dialect, &draft->values);
	if (expr == NULL)
		elog(ERROR, "an expression can no longer be sent to the link");
	return expr;
}

static List *
expressions_sql(Draft *draft, List *exprs)
{
	List	   *parts = NIL;
	ListCell   *cell;

	foreach(cell, exprs)
		parts = lappend(parts, scope_expression(&draft->scope, shipped(draft, lfirst(cell))));
	return parts;
}

static void
add_tables(Draft *draft, const FarRel *far)
{
	if (far->table == NULL)
	{
		add_tables(draft, far->outer);
		add_tables(draft, far->inner);
		return;
	}
	scope_add(&draft->scope, far->rel->relid, far->table);
	if (far->is_member)
		draft->guards = list_append_unique_oid(draft->guards, far->table->relid);
}

static const char *
conjunction(List *parts)
{
	return parts ? join_strings(parts, " AND ") : "true";
}

/* Adds to "where" the conditions that the result leaves out. */
static char *
from_sql(Draft *draft, const FarRel *far, List **where)
{
	List	   *on = expressions_sql(draft, far->join_conditions);
	char	   *outer;
	char	   *inner;

	*where = list_concat(*where, expressions_sql(draft, far->conditions));
	if (far->table != NULL)
		return scope_table(&draft->scope, far->rel->relid);
	outer = from_sql(draft, far->outer, where);
	inner = from_sql(draft, far->inner, far->join_type == JOIN_INNER ? where : &on);
	if (far->join_type != JOIN_SEMI && far->join_type != JOIN_ANTI)
		return psprintf("(%s %sJOIN %s ON %s)", outer,
						far->join_type == JOIN_LEFT ? "LEFT " :
						far->join_type == JOIN_FULL ? "FULL " :
						"",
						inner, conjunction(on));
	*where = lappend(*where,
					 psprintf("%sEXISTS (SELECT FROM %s WHERE %s)",
							  far->join_type == JOIN_ANTI ? "NOT " : "", inner,
							  conjunction(on)));
	return outer;
}

static List *
column_outputs(Draft *draft, Index rti, TupleDesc desc, List *columns)
{
	const char *alias = linitial(draft->scope.aliases);
	List	   *parts = NIL;
	ListCell   *cell;

	foreach(cell, columns)
	{
		int			attnum = lfirst_int(cell);
		Var		   *var = attnum > 0 ? column_var(desc, (AttrNumber) attnum) : NULL;

		if (var != NULL)
			var->varno = (int) rti;
		parts = lappend(parts, var ? scope_output(&draft->scope, (Node *) var) :
						attnum == SelfItemPointerAttributeNumber ? psprintf("%s.ctid", alias) :
						attnum == HomeAttributeNumber ? psprintf("%s.tableoid::integer", alias) : "0");
	}
	return parts;
}

static List *
expression_outputs(Draft *draft, List *exprs)
{
	List	   *parts = NIL;
	ListCell   *cell;

	foreach(cell, exprs)
		parts = lappend(parts,
						scope_output(&draft->scope,
									 IsA(lfirst(cell), Var) ? lfirst(cell) :
									 shipped(draft, lfirst(cell))));
	return parts;
}

static List *
order_sql(Draft *draft, List *pathkeys)
{
	List	   *parts = NIL;
	ListCell   *key;
	ListCell   *cell;

	forboth(key, expressions_sql(draft, draft->select->sort_keys), cell, pathkeys)
	{
		PathKey    *pathkey = lfirst(cell);
		bool		descends = pathkey_descends(pathkey);

		parts = lappend(parts,
						psprintf("%s%s%s", (char *) lfirst(key), descends ? " DESC" : "",
								 pathkey->pk_nulls_first == descends ? "" :
								 descends ? " NULLS LAST" :
								 " NULLS FIRST"));
	}
	return parts;
}

static bool
is_known(Node *count)
{
	return count == NULL || IsA(count, Const);
}

/* The rows that OFFSET skips may be any member's.  Returns the limit if it is known. */
static double
append_limit(Draft *draft, PlannerInfo *root, StringInfo sql)
{
	Query	   *query = root->parse;
	List	   *parts = expressions_sql(draft,
										query->limitOffset ?
										list_make2(query->limitCount, query->limitOffset) :
										list_make1(query->limitCount));

	if (query->limitOffset == NULL)
		appendStringInfo(sql, " LIMIT %s", (char *) linitial(parts));
	else
		appendStringInfo(sql, " LIMIT LEAST((%s)::numeric + COALESCE(%s, 0), 1e18)", (char *) linitial(parts), (char *) lsecond(parts));
	return is_known(query->limitCount) && is_known(query->limitOffset) ? root->limit_tuples : -1;
}

/* A link cannot lock a row later on, so it locks all that it returns. */
static const char *
locking_clause(PlannerInfo *root, Index rti)
{
	static const char *const strengths[] = {
		[LCS_FORKEYSHARE] = "KEY SHARE",[LCS_FORSHARE] = "SHARE",
		[LCS_FORNOKEYUPDATE] = "NO KEY UPDATE",[LCS_FORUPDATE] = "UPDATE"
	};
	PlanRowMark *mark = get_plan_rowmark(root->rowMarks, rti);

	if (bms_is_member((int) rti, root->all_result_relids))
		return root->parse->commandType == CMD_DELETE ? " FOR UPDATE" : " FOR NO KEY UPDATE";
	if (mark == NULL || mark->strength == LCS_NONE)
		return "";
	return psprintf(" FOR %s%s", strengths[mark->strength],
					mark->waitPolicy == LockWaitSkip ? " SKIP LOCKED" :
					mark->waitPolicy == LockWaitError ? " NOWAIT" :
					"");
}

static void
append_clause(StringInfo sql, const char *keyword, List *parts, const char *separator)
{
	if (parts != NIL)
		appendStringInfo(sql, " %s %s", keyword, join_strings(parts, separator));
}

static LinkQuery *
write_query(Draft *draft, PlannerInfo *root, const Path *path, List *outputs, const char *locking)
{
	const FarSelect *select = draft->select;
	LinkQuery  *query = far_query(draft->scope.members, select->from->rel->userid,
								  *locking ? USE_LOCK : USE_READ);
	double		max_rows = select->is_aggregated && select->group_keys == NIL ? 1 : -1;
	List	   *where = NIL;
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT %s%sFROM %s", join_strings(outputs, ", "), outputs ? " " : "",
					 from_sql(draft, select->from, &where));
	if (select->is_probe)
		where = list_concat(where, expressions_sql(draft, probe_conditions(root, select->from, path)));
	append_clause(&sql, "WHERE", where, " AND ");
	append_clause(&sql, "GROUP BY", expressions_sql(draft, select->group_keys), ", ");
	append_clause(&sql, "HAVING", expressions_sql(draft, select->having), " AND ");
	append_clause(&sql, "ORDER BY", order_sql(draft, path->pathkeys), ", ");
	if (select->is_limited)
		max_rows = append_limit(draft, root, &sql);
	appendStringInfoString(&sql, locking);
	far_query_set_select(query, sql.data, path->rows, max_rows, select->is_limited);
	query->guards = draft->guards;
	return query;
}

static void
plan_table_scan(Draft *draft, PlannerInfo *root, const Path *path, CustomScan *scan, List *clauses)
{
	ScanPlan   *plan = linitial(scan->custom_private);
	const FarRel *far = draft->select->from;
	Index		rti = far->rel->relid;
	Relation	rel = table_open(far->table->relid, NoLock);
	Bitmapset  *used = bms_copy(far->used);

	/*
	 * A probe's join clauses stay here too, for a recheck after a concurrent
	 * update.
	 */
	scan->scan.scanrelid = rti;
	scan->scan.plan.qual = extract_actual_clauses(list_difference_ptr(clauses, far->pushed), false);
	pull_varattnos((Node *) scan->scan.plan.qual, rti, &used);
	plan->columns = scanned_columns(RelationGetDescr(rel), used);
	plan->link_query = write_query(draft, root, path,
								   column_outputs(draft, rti, RelationGetDescr(rel),
												  plan->columns),
								   locking_clause(root, rti));
	if (root->rowMarks != NIL && far->conditions != NIL)
		plan->pushed_quals = (List *) renumber_vars(shipped(draft, (Node *) far->conditions));
	table_close(rel, NoLock);
}

Plan *
create_link_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
				 List *clauses, List *children)
{
	Draft		draft = {.select = linitial(path->custom_private)};
	ScanPlan   *plan = make_scan_plan();
	CustomScan *scan = make_custom_scan(SCAN_NODE_NAME, targets, plan, NIL);

	add_tables(&draft, draft.select->from);
	if (IS_SIMPLE_REL(rel))
		plan_table_scan(&draft, root, &path->path, scan, clauses);
	else
	{
		scan->custom_scan_tlist = add_to_flat_tlist(NIL, draft.select->outputs);
		scan->scan.plan.qual = draft.select->local_having;
		for (int attnum = 1; attnum <= list_length(scan->custom_scan_tlist); attnum++)
			plan->columns = lappend_int(plan->columns, attnum);
		plan->link_query =
			write_query(&draft, root, &path->path,
						expression_outputs(&draft,
										   get_tlist_exprs(scan->custom_scan_tlist, true)),
						"");
	}
	scan->custom_exprs = draft.values;
	return &scan->scan.plan;
}

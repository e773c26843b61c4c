/*
 * scan_path.c
 *		Planning the scan of a table whose rows are at several sites.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "planner/planning.h"
#include "planner/restriction.h"
#include "planner/scan_path.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

/* What the path knows, until a plan is made of it. */
typedef struct ScanDraft
{
	ScanPlan   *plan;
	GlobalTable *table;
	List	   *values;
	List	   *pushed;			/* RestrictInfos */
	Bitmapset  *used;			/* columns, as pull_varattnos numbers them */
	const char *locking_clause;
} ScanDraft;

/* SQL for the number of a stored row's home. */
static char *
home_expression(const GlobalTable *table)
{
	StringInfoData sql;

	if (table->nhomes == 1 || table->placement_columns == NULL)
		return psprintf("%d", table->nhomes == 1 ? 0 : Max(home_by_predicate(table, NULL, NULL), 0));
	initStringInfo(&sql);
	appendStringInfo(&sql, "ddb.row_home(%s", quote_literal_cstr(qualified_relation_name(table->relid)));
	if (table->follows_parent)
		return psprintf("%s, ctid)", sql.data);
	for (int attnum = -1; (attnum = bms_next_member(table->placement_columns, attnum)) >= 0;)
		appendStringInfo(&sql, ", %s", quote_identifier(get_attname(table->relid, attnum, false)));
	appendStringInfoChar(&sql, ')');
	return sql.data;
}

List *
scanned_columns(TupleDesc desc, const Bitmapset *used)
{
	bool		whole_row = bms_is_member(-FirstLowInvalidHeapAttributeNumber, used);
	List	   *columns = NIL;

	for (int attnum = FirstLowInvalidHeapAttributeNumber + 1; attnum <= desc->natts; attnum++)
	{
		if (attnum == 0 || attnum == TableOidAttributeNumber ||
			!((whole_row && attnum > 0) ||
			  bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, used)))
			continue;
		if (attnum < 0 || !(TupleDescAttr(desc, attnum - 1)->attisdropped ||
							column_is_virtual(TupleDescAttr(desc, attnum - 1))))
			columns = lappend_int(columns, attnum);
	}
	return columns;
}

static void
select_columns(ScanDraft *draft, const Bitmapset *used, StringInfo sql)
{
	ListCell   *cell;

	draft->plan->columns = scanned_columns(draft->table->desc, used);
	appendStringInfoString(sql, "SELECT");
	foreach(cell, draft->plan->columns)
		appendStringInfo(sql, "%s %s", foreach_current_index(cell) > 0 ? "," : "",
						 lfirst_int(cell) == HomeAttributeNumber ? home_expression(draft->table) :
						 quote_identifier(get_attname(draft->table->relid, (AttrNumber) lfirst_int(cell), false)));
}

static void
write_sql(ScanDraft *draft, const Bitmapset *used)
{
	ScanPlan   *plan = draft->plan;
	Oid			relid = draft->table->relid;
	int			nest_level = settings_pin();
	StringInfoData sql;

	initStringInfo(&sql);
	select_columns(draft, used, &sql);
	appendStringInfo(&sql, " FROM %s", qualified_relation_name(relid));
	if (plan->pushed_quals != NIL)
		appendStringInfo(&sql, " WHERE %s",
						 deparse_expression((Node *) make_ands_explicit(plan->pushed_quals),
											deparse_context_for(get_rel_name(relid), relid),
											false, false));
	settings_unpin(nest_level);

	plan->sql = psprintf("%s%s", sql.data, draft->locking_clause);
	plan->filtered_sql = psprintf("%s %s %s = ANY ($%d)%s", sql.data,
								  plan->pushed_quals ? "AND" : "WHERE",
								  home_expression(draft->table), list_length(draft->values) + 1,
								  draft->locking_clause);
}

CustomScan *
make_custom_scan(const char *name, List *targets, void *private, List *values)
{
	CustomScan *scan = makeNode(CustomScan);

	scan->scan.plan.targetlist = targets;
	scan->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	scan->custom_exprs = values;
	scan->custom_private = list_make1(private);
	scan->methods = GetCustomScanMethods(name, false);
	return scan;
}

CustomPath *
make_custom_path(const CustomPathMethods *methods, RelOptInfo *rel, PathTarget *target, void *private)
{
	CustomPath *path = makeNode(CustomPath);

	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.pathtarget = target;
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_private = list_make1(private);
	path->methods = methods;
	return path;
}

static Plan *
create_scan_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
				 List *clauses, List *children)
{
	ScanDraft  *draft = linitial(path->custom_private);
	CustomScan *scan = make_custom_scan(SCAN_NODE_NAME, targets, draft->plan, draft->values);

	scan->scan.plan.qual = extract_actual_clauses(list_difference_ptr(clauses, draft->pushed), false);
	scan->scan.scanrelid = rel->relid;

	pull_varattnos((Node *) scan->scan.plan.qual, rel->relid, &draft->used);
	write_sql(draft, draft->used);
	return &scan->scan.plan;
}

static const CustomPathMethods scan_path_methods = {
	.CustomName = SCAN_NODE_NAME,
	.PlanCustomPath = create_scan_plan
};

/* Returns whether every clause could go. */
static bool
push_clauses(ScanDraft *draft, RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, rel->baserestrictinfo)
	{
		RestrictInfo *info = lfirst(cell);
		Node	   *clause = NULL;

		if (IsA(info->clause, CurrentOfExpr))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("WHERE CURRENT OF is not supported on global table \"%s\"",
						   get_rel_name(draft->table->relid)),
					errhint("Name the row by its key."));

		/*
		 * A leaky clause must not run before the row security that hides
		 * rows.
		 */
		if (!info->pseudoconstant && restriction_is_securely_promotable(info, rel))
			clause = ship_planned(renumber_vars((Node *) info->clause), NULL, &draft->values);
		if (clause != NULL)
		{
			draft->pushed = lappend(draft->pushed, info);
			draft->plan->pushed_quals = lappend(draft->plan->pushed_quals, clause);
		}
	}
	return list_length(draft->pushed) == list_length(rel->baserestrictinfo);
}

/*
 * When every row that the scan finds is going to be changed, it can lock them as
 * it goes, which saves a round trip.  A derived row's home cannot be told from
 * a version newer than the snapshot.
 */
static void
consider_locking(Planning *planning, PlannerInfo *root, ScanDraft *draft)
{
	GlobalTable *table = draft->table;

	if (draft->plan->restriction->use != USE_WRITE || planning->has_modifying_cte ||
		planning->calls_volatile_code || bms_membership(root->all_baserels) != BMS_SINGLETON ||
		root->hasPseudoConstantQuals || table->follows_parent)
		return;
	draft->locking_clause = root->parse->commandType == CMD_DELETE ? " FOR UPDATE" :
		" FOR NO KEY UPDATE";
	draft->plan->locks_rows = planning->scan_locks_rows = true;
}

static void
estimate(PlannerInfo *root, RelOptInfo *rel, const GlobalTable *table, Path *path)
{
	if (!bms_equal(table->local_homes, table->all_homes))
	{
		bool		is_unique = relation_has_unique_index_for(root, rel, NIL, NIL, NIL);

		rel->tuples = Max(rel->tuples * table->nhomes, ASSUMED_TUPLES);
		rel->rows = is_unique ? 1 :
			Max(clamp_row_est(rel->tuples * clauselist_selectivity(root, rel->baserestrictinfo, 0,
																   JOIN_INNER, NULL)),
				ASSUMED_MATCHES);
	}
	path->rows = rel->rows;
	path->startup_cost = ROUND_TRIP_COST;
	path->total_cost = ROUND_TRIP_COST + rel->rows * (cpu_tuple_cost + TRANSFER_TUPLE_COST);
}

static void
add_scan_path(PlannerInfo *root, RelOptInfo *rel, ScanDraft *draft)
{
	CustomPath *path = make_custom_path(&scan_path_methods, rel, rel->reltarget, draft);

	/* A worker has no connections of its own, and would see no remote writes. */
	rel->consider_parallel = false;
	rel->pathlist = rel->partial_pathlist = rel->ppilist = NIL;

	estimate(root, rel, draft->table, &path->path);
	path->path.param_info = get_baserel_parampathinfo(root, rel, rel->lateral_relids);
	add_path(rel, &path->path);
}

void
replace_scan_paths(Planning *planning, PlannerInfo *root, RelOptInfo *rel, GlobalTable *table)
{
	ScanDraft  *draft = palloc0(sizeof(ScanDraft));
	Restriction *restriction = restrict_scan(root, rel, &draft->values, true);

	if (!needs_row_identity(planning, root, rel->relid, table) &&
		bms_is_subset(restriction->homes, table->local_homes))
		return;
	if (planner_rt_fetch(rel->relid, root)->tablesample != NULL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("TABLESAMPLE is not supported on rows of other sites"));

	draft->table = table;
	draft->plan = make_scan_plan();
	draft->plan->restriction = restriction;
	draft->plan->is_generic = planning->is_generic;
	draft->locking_clause = "";
	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &draft->used);
	if (push_clauses(draft, rel))
		consider_locking(planning, root, draft);
	add_scan_path(root, rel, draft);
}

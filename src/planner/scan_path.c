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
#include "planner/shipping.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

/*
 * This site's statistics say little about the others' rows.  Assuming many
 * keeps the planner from nested loops that would be ruinous if there are.
 */
#define ASSUMED_TUPLES 100000.0
#define ASSUMED_MATCHES 100.0

#define ROUND_TRIP_COST 1000.0
#define TRANSFER_TUPLE_COST 0.05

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

static void
select_columns(ScanDraft *draft, const Bitmapset *used, StringInfo sql)
{
	TupleDesc	desc = draft->table->desc;
	bool		whole_row = bms_is_member(-FirstLowInvalidHeapAttributeNumber, used);

	appendStringInfoString(sql, "SELECT");
	for (int attnum = FirstLowInvalidHeapAttributeNumber + 1; attnum <= desc->natts; attnum++)
	{
		if (attnum == 0 || attnum == TableOidAttributeNumber ||
			!((whole_row && attnum > 0) ||
			  bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, used)))
			continue;
		if (attnum > 0 && (TupleDescAttr(desc, attnum - 1)->attisdropped ||
						   column_is_virtual(TupleDescAttr(desc, attnum - 1))))
			continue;

		appendStringInfo(sql, "%s %s", draft->plan->columns ? "," : "",
						 attnum == HomeAttributeNumber ? home_expression(draft->table) :
						 quote_identifier(get_attname(draft->table->relid, attnum, false)));
		draft->plan->columns = lappend_int(draft->plan->columns, attnum);
	}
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

static Plan *
create_scan_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
				 List *clauses, List *children)
{
	ScanDraft  *draft = linitial(path->custom_private);
	CustomScan *scan = makeNode(CustomScan);

	scan->scan.plan.targetlist = targets;
	scan->scan.plan.qual = extract_actual_clauses(list_difference_ptr(clauses, draft->pushed), false);
	scan->scan.scanrelid = rel->relid;
	scan->flags = path->flags;
	scan->custom_exprs = draft->values;
	scan->custom_private = list_make1(draft->plan);
	scan->methods = GetCustomScanMethods(SCAN_NODE_NAME, false);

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
			clause = ship_clause((Node *) info->clause, &draft->values);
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
	CustomPath *path = makeNode(CustomPath);

	/* A worker has no connections of its own, and would see no remote writes. */
	rel->consider_parallel = false;
	rel->pathlist = rel->partial_pathlist = rel->ppilist = NIL;

	estimate(root, rel, draft->table, &path->path);
	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.pathtarget = rel->reltarget;
	path->path.param_info = get_baserel_parampathinfo(root, rel, rel->lateral_relids);
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_private = list_make1(draft);
	path->methods = &scan_path_methods;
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

/*
 * scan_path.c
 *		Planning the scan of a table whose rows are at several sites.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/column_group.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "catalog/triggers.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/paramassign.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "planner/condition_order.h"
#include "planner/cursor.h"
#include "planner/home_filter.h"
#include "planner/piece.h"
#include "planner/recursion.h"
#include "planner/restriction.h"
#include "planner/scan_path.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

/* Rows to fetch from each site for a LIMIT of locked rows: so many times it, and so many more. */
#define FIRST_ROWS_FACTOR 2
#define FIRST_ROWS_SPARE 100

/* What the path knows, until a plan is made of it. */
typedef struct ScanDraft
{
	ScanPlan   *plan;
	GlobalTable *table;
	List	   *values;
	List	   *pushed;			/* RestrictInfos */
	Bitmapset  *used;			/* columns, as pull_varattnos numbers them */
	const char *sample_clause;
	const char *locking_clause;
	List	   *order;			/* SortGroupClauses, which refer to attnums */
	bool		is_repeated;
	KeyFilter  *batch;			/* may be NULL */
	AttrNumber	batch_column;
	RecursiveJoin *step;		/* if it is run for each row of a work table */
} ScanDraft;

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

/* Another site's OID of a partition would mean nothing here. */
static char *
column_sql(const GlobalTable *table, AttrNumber attnum, List *context)
{
	if (attnum == HomeAttributeNumber)
		return deparse_expression((Node *) home_expression(table, 1), context, false, false);
	if (attnum == PlaceAttributeNumber)
		return deparse_expression(place_expression(table->relid, 1), context, false, false);
	if (attnum == TableOidAttributeNumber)
		return psprintf("ddb.leaf_number(%s, tableoid)",
						quote_literal_cstr(qualified_relation_name(table->relid)));
	return unconstify(char *, quote_identifier(get_attname(table->relid, attnum, false)));
}

/* Counts from 1. */
static int
sort_position(const SortGroupClause *clause, List *columns)
{
	ListCell   *cell;

	foreach(cell, columns)
	{
		if (lfirst_int(cell) == (int) clause->tleSortGroupRef)
			return foreach_current_index(cell) + 1;
	}
	elog(ERROR, "sort column is not scanned");
}

/* By number, as another output could have a column's name. */
static char *
order_sql(const ScanDraft *draft, List *columns)
{
	List	   *keys = NIL;
	ListCell   *cell;

	foreach(cell, draft->order)
	{
		SortGroupClause *clause = lfirst(cell);
		Oid			type = TupleDescAttr(draft->table->desc, clause->tleSortGroupRef - 1)->atttypid;

		keys = lappend(keys, psprintf("%d %s NULLS %s", sort_position(clause, columns),
									  clause->sortop == lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr ? "ASC" : "DESC",
									  clause->nulls_first ? "FIRST" : "LAST"));
	}
	return join_strings(keys, ", ");
}

static char *
select_sql(const ScanDraft *draft, List *columns, List *quals)
{
	Oid			relid = draft->table->relid;
	List	   *context = deparse_context_for(get_rel_name(relid), relid);
	int			nest_level = settings_pin();
	StringInfoData sql;
	ListCell   *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT");
	foreach(cell, columns)
		appendStringInfo(&sql, "%s %s", foreach_current_index(cell) > 0 ? "," : "",
						 column_sql(draft->table, (AttrNumber) lfirst_int(cell), context));
	appendStringInfo(&sql, " FROM %s%s", qualified_relation_name(relid), draft->sample_clause);
	if (quals != NIL)
		appendStringInfo(&sql, " WHERE %s",
						 deparse_expression((Node *) make_ands_explicit(quals), context, false,
											false));
	if (draft->order != NIL)
		appendStringInfo(&sql, " ORDER BY %s", order_sql(draft, columns));
	appendStringInfoString(&sql, draft->locking_clause);
	settings_unpin(nest_level);
	return sql.data;
}

static void
write_sql(const ScanDraft *draft, ScanPlan *plan, List *quals)
{
	plan->columns = scanned_columns(draft->table->desc, draft->used);
	if (draft->table->is_partitioned &&
		bms_is_member(TableOidAttributeNumber - FirstLowInvalidHeapAttributeNumber, draft->used))
		plan->columns = lcons_int(TableOidAttributeNumber, plan->columns);
	plan->sql = select_sql(draft, plan->columns, quals);
	for (int wants_first = 0;
		 wants_first < lengthof(plan->filtered_sql) && has_replicas(draft->table);
		 wants_first++)
		plan->filtered_sql[wants_first] =
			select_sql(draft, plan->columns,
					   lappend(list_copy(quals),
							   home_filter(draft->table, 1, list_length(draft->values) + 1,
										   wants_first)));
}

/* For a scan that a subquery repeats with other values: one that serves for them all. */
static void
plan_whole_scan(PlannerInfo *root, RelOptInfo *rel, ScanDraft *draft)
{
	ScanPlan   *plan = draft->plan;
	const Piece *table = rel_pieces(rel)->table;
	List	   *constant = NIL;
	List	   *varying = NIL;
	List	   *guarded = NIL;
	ListCell   *info;
	ListCell   *qual;

	forboth(info, draft->pushed, qual, plan->pushed_quals)
	{
		Node	   *clause = (Node *) lfirst_node(RestrictInfo, info)->clause;

		if (!uses_executor_params(clause) && !often_fails(clause))
		{
			constant = lappend(constant, lfirst(qual));
			continue;
		}
		if (often_fails(clause))
			guarded = lappend(guarded, lfirst(qual));
		else
			plan->varying_quals = lappend(plan->varying_quals, lfirst(qual));
		varying = lappend(varying, lfirst(info));
		pull_varattnos(clause, rel->relid, &draft->used);
	}
	plan->varying_quals = list_concat(plan->varying_quals, guarded);
	plan->whole = make_scan_plan();
	plan->whole->restriction = make_restriction();
	plan->whole->restriction->relid = plan->restriction->relid;
	plan->whole->restriction->fragments = plan->restriction->fragments;
	plan->whole->restriction->homes = plan->restriction->homes;
	write_sql(draft, plan->whole, constant);
	plan->whole->filter = draft->batch;
	for (int i = 0; i < list_length(plan->whole->columns) && draft->batch != NULL; i++)
	{
		if (list_nth_int(plan->whole->columns, i) == draft->batch_column)
			draft->batch->columns = list_make1_int(i + 1);
	}

	/* Asking each time has by then cost as much as fetching all would have. */
	plan->patience = (int)
		Min(1 +
			transfer_cost(&table->reach,
						  rel->tuples *
						  clauselist_selectivity(root,
												 list_difference_ptr(draft->pushed,
																	 varying),
												 0, JOIN_INNER, NULL),
						  rel->reltarget->width + (int) sizeof(int64)) /
			Max(table->reach.round_trip, 1),
			PG_INT32_MAX);
}

static List *
column_vars(const RelOptInfo *rel, List *attnums)
{
	List	   *vars = NIL;
	ListCell   *cell;

	foreach(cell, attnums)
		vars = lappend(vars,
					   makeVar((int) rel->relid, (AttrNumber) lfirst_int(cell), InvalidOid, -1,
							   InvalidOid, 0));
	return vars;
}

static void
set_order(const ScanDraft *draft, ScanPlan *plan)
{
	ListCell   *cell;

	plan->order = copyObject(draft->order);
	foreach(cell, plan->order)
		lfirst_node(SortGroupClause, cell)->tleSortGroupRef = sort_position(lfirst(cell), plan->columns);
}

static void
set_batch(ScanDraft *draft, FilterSource source, int id, Node *column, const Param *key)
{
	draft->batch = make_key_filter();
	draft->batch->source = source;
	draft->batch->id = id;
	draft->batch->key_param = key->paramid;
	draft->batch->types = list_make1_oid(getBaseType(exprType(column)));
	draft->batch->key_collation = key->paramcollid;
	draft->batch_column = ((Var *) strip_relabeling((Expr *) column))->varattno;
}

/* Only now can the work table's column become a parameter of the loop.  The node checks the clause again. */
static void
push_recursive_join(PlannerInfo *root, ScanDraft *draft)
{
	const RecursiveJoin *step = draft->step;
	Param	   *key = replace_nestloop_param_var(root, step->key);
	RestrictInfo *info = makeNode(RestrictInfo);
	Node	   *clause;

	info->clause = recursive_join_clause(step, key);
	clause = ship_planned(renumber_vars((Node *) info->clause), NULL, &draft->values);
	Assert(clause != NULL);
	draft->pushed = lappend(list_copy(draft->pushed), info);
	draft->plan->pushed_quals = lappend(draft->plan->pushed_quals, clause);
	set_batch(draft, FILTER_FROM_RECURSION, step->work_table, step->column, key);
	draft->batch->key_column = step->key->varattno;
}

static Plan *
create_scan_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
				 List *clauses, List *children)
{
	ScanDraft  *draft = linitial(path->custom_private);
	CustomScan *scan;

	if (draft->step != NULL)
		push_recursive_join(root, draft);
	scan = make_custom_scan(SCAN_NODE_NAME, targets, draft->plan, draft->values);
	scan->scan.plan.qual = extract_actual_clauses(list_difference_ptr(clauses, draft->pushed), false);
	scan->scan.scanrelid = rel->relid;

	pull_varattnos((Node *) scan->scan.plan.qual, rel->relid, &draft->used);
	draft->plan->patience = draft->plan->restriction->use == USE_READ;
	if (draft->plan->patience > 0 && draft->is_repeated &&
		uses_executor_params((Node *) draft->values))
		plan_whole_scan(root, rel, draft);
	write_sql(draft, draft->plan, draft->plan->pushed_quals);
	set_order(draft, draft->plan);
	attach_filter(path, draft->plan, column_vars(rel, draft->plan->columns));
	return &scan->scan.plan;
}

static const CustomPathMethods scan_path_methods = {
	.CustomName = SCAN_NODE_NAME,
	.PlanCustomPath = create_scan_plan
};

/* Returns whether every clause could go. */
static bool
push_clauses(PlannerInfo *root, ScanDraft *draft, RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, conditions_in_order(root, rel))
	{
		RestrictInfo *info = lfirst(cell);
		Node	   *clause = NULL;

		/*
		 * A leaky clause must not run before the row security that hides
		 * rows.
		 */
		if (!info->pseudoconstant && restriction_is_securely_promotable(info, rel))
			clause = ship_planned(renumber_vars((Node *) quickest_form(info->clause)), NULL, &draft->values);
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
		root->parse->commandType == CMD_MERGE || planning->calls_volatile_code ||
		bms_membership(root->all_baserels) != BMS_SINGLETON ||
		(early_triggers_use(table->relid, table->relid) & USES_TABLE) ||
		root->hasPseudoConstantQuals || table->follows_parent || table_is_split(table))
		return;
	draft->locking_clause = root->parse->commandType == CMD_DELETE ? " FOR UPDATE" :
		" FOR NO KEY UPDATE";
	draft->plan->locks_rows = planning->scan_locks_rows = true;
}

/* NIL unless the query is sorted by plain columns. */
static List *
order_by_columns(PlannerInfo *root)
{
	List	   *order = copyObject(root->parse->sortClause);
	ListCell   *cell;

	foreach(cell, order)
	{
		Var		   *column = (Var *) get_sortgroupclause_expr(lfirst(cell), root->processed_tlist);

		if (!IsA(column, Var) || column->varattno <= 0)
			return NIL;
		lfirst_node(SortGroupClause, cell)->tleSortGroupRef = column->varattno;
	}
	return site_can_order(root, root->parse->sortClause, root->processed_tlist) ? order : NIL;
}

/*
 * LIMIT cannot go to the sites of rows that are to be locked, as any may yet be skipped.
 * They send a few rows in order instead, and more if asked.
 */
static void
consider_first_rows(PlannerInfo *root, ScanDraft *draft)
{
	RowUse		use = draft->plan->restriction->use;

	if (use == USE_READ || use == USE_WRITE || draft->plan->restriction->shows_ctid ||
		root->parse->limitCount == NULL || bms_membership(root->all_baserels) != BMS_SINGLETON)
		return;
	draft->order = order_by_columns(root);
	if (draft->order != NIL || root->parse->sortClause == NIL)
		draft->plan->first_rows = (int) Min(FIRST_ROWS_FACTOR * Max(root->limit_tuples, 0) + FIRST_ROWS_SPARE, PG_INT32_MAX);
}

/* If a subquery's scan equates a column with the outer row's, it can ask for many rows' partners at once. */
static void
consider_batching(PlannerInfo *root, ScanDraft *draft)
{
	ListCell   *cell;

	foreach(cell, draft->pushed)
	{
		OpExpr	   *op = (OpExpr *) lfirst_node(RestrictInfo, cell)->clause;

		for (int side = 0; side < 2 && is_opclause(op) && list_length(op->args) == 2; side++)
		{
			Node	   *column = list_nth(op->args, side);
			Param	   *key = (Param *) strip_relabeling(list_nth(op->args, 1 - side));
			Param	   *array = IsA(key, Param) && can_filter_by(op, column, (Node *) key) ?
				plan_outer_keys(root, key) :
				NULL;

			if (array == NULL)
				continue;
			set_batch(draft, FILTER_FROM_ARRAY, array->paramid, column, key);
			return;
		}
	}
}

static void
add_scan_path(PlannerInfo *root, RelOptInfo *rel, ScanDraft *draft)
{
	CustomPath *path = make_custom_path(&scan_path_methods, rel, rel->reltarget, draft);
	RelPieces  *known = rel_pieces(rel);

	path->path.rows = rel->rows;
	path->path.pathkeys = draft->order != NIL ? root->sort_pathkeys : NIL;
	cost_site_scan(&path->path, &known->table->reach, 0, 0, known->table->work);

	/* A worker has no connections of its own, and would see no remote writes. */
	rel->consider_parallel = false;
	rel->pathlist = rel->partial_pathlist = rel->ppilist = NIL;

	path->path.param_info = get_baserel_parampathinfo(root, rel, rel->lateral_relids);
	known->scan = memcpy(palloc(sizeof(CustomPath)), path, sizeof(CustomPath));
	add_path(rel, &path->path);
}

/* Each step of a recursion then asks for the partners of its rows, until fetching all is cheaper. */
static void
add_recursive_path(PlannerInfo *root, RelOptInfo *rel, const ScanDraft *plain)
{
	const Piece *table = rel_pieces(rel)->table;
	RecursiveJoin *step = find_recursive_join(root, rel, table);
	ScanDraft  *draft;
	CustomPath *path;

	if (step == NULL)
		return;
	draft = memcpy(palloc(sizeof(ScanDraft)), plain, sizeof(ScanDraft));
	draft->plan = copyObject(plain->plan);
	draft->values = list_copy(plain->values);
	draft->used = bms_copy(plain->used);
	draft->step = step;
	path = make_custom_path(&scan_path_methods, rel, rel->reltarget, draft);
	path->path.param_info = step->param_info;
	path->path.rows = step->param_info->ppi_rows;
	cost_site_scan(&path->path, &table->reach, 0, 0, step->lookup_work);

	/* The rows of a step share a round trip. */
	path->path.startup_cost -= table->reach.round_trip;
	path->path.total_cost -= table->reach.round_trip;
	add_path(rel, &path->path);
}

void
replace_scan_paths(Planning *planning, PlannerInfo *root, RelOptInfo *rel, GlobalTable *table)
{
	ScanDraft  *draft = palloc0(sizeof(ScanDraft));
	Restriction *restriction = restrict_scan(root, rel, &draft->values, true);
	TableSampleClause *sample = planner_rt_fetch(rel->relid, root)->tablesample;
	bool		may_batch;

	if (use_current_row(root, rel))
		return;
	add_table_piece(root, rel, table, restriction, list_copy(draft->values));
	if (!needs_row_identity(planning, root, rel->relid, table) &&
		restriction->use == relation_use(root, rel->relid) &&
		!cursor_is_on(planning, root, rel->relid) &&
		bms_is_subset(restriction->homes, homes_usable_here(restriction, table)) &&
		!hides_rows_here(table, restriction->may_lag) &&
		!is_unexpanded(planner_rt_fetch(rel->relid, root), table))
		return;
	if (table->is_partitioned)
		forget_partitions(rel, table);

	draft->sample_clause = sample_clause(sample, table, &draft->values);
	draft->is_repeated = is_repeated(root) && sample == NULL;
	planning->repeats_scans |= draft->is_repeated;
	draft->table = table;
	draft->plan = make_scan_plan();
	draft->plan->restriction = restriction;
	draft->plan->is_generic = planning->is_generic;
	draft->locking_clause = "";
	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &draft->used);
	if (push_clauses(root, draft, rel))
		consider_locking(planning, root, draft);
	if (rel->reloptkind == RELOPT_BASEREL && sample == NULL)
		consider_first_rows(root, draft);
	may_batch = draft->is_repeated && restriction->use == USE_READ &&
		ddb_join_strategy != STRATEGY_GATHER && ddb_join_strategy != STRATEGY_COLOCATED;
	if (may_batch)
		consider_batching(root, draft);
	add_scan_path(root, rel, draft);
	if (may_batch && sample == NULL)
		add_recursive_path(root, rel, draft);

	/* A join must find the same sample each time. */
	if (sample != NULL && sample->repeatable == NULL)
		linitial(rel->pathlist) = create_material_path(rel, linitial(rel->pathlist));
}

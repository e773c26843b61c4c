/*
 * member_write.c
 *		Planning writes to linked tables and partitioned views, row by row.
 *
 * PostgreSQL plans a write to such a view as if for its trigger, reading the view
 * for the old rows.  Each member is here made to give its rows' addresses too.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/member.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/appendinfo.h"
#include "optimizer/clauses.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "parser/analyze.h"
#include "parser/parsetree.h"
#include "planner/link_path.h"
#include "planner/planning.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"

static Index
table_of_leaf(const Query *leaf)
{
	return linitial_node(RangeTblRef, leaf->jointree->fromlist)->rtindex;
}

static void
lock_leaf(Query *leaf, LockClauseStrength strength, LockWaitPolicy wait_policy)
{
	Index		rti = table_of_leaf(leaf);

	applyLockingClause(leaf, rti, strength, wait_policy, false);
	rights_of_entry(leaf, rt_fetch(rti, leaf->rtable))->requiredPerms |= ACL_SELECT_FOR_UPDATE;
}

/* PostgreSQL passes FOR UPDATE on a view of a union to no table. */
void
lock_members(Query *query, Index rti)
{
	RowMarkClause *mark = get_parse_rowmark(query, rti);
	ListCell   *cell;

	foreach(cell, mark ? union_leaves(rt_fetch(rti, query->rtable)->subquery) : NIL)
		lock_leaf(lfirst(cell), mark->strength, mark->waitPolicy);
}

static bool
needs_more_than_columns(Node *node, void *context)
{
	if (node != NULL && IsA(node, Var))
		return ((Var *) node)->varattno <= 0;
	return node != NULL &&
		(IsA(node, PlaceHolderVar) || expression_tree_walker(node, needs_more_than_columns, context));
}

/* Those of a relation's clauses that can be put to one of its rows again, with varno 1. */
List *
conditions_on_row(List *clauses)
{
	List	   *conditions = NIL;
	ListCell   *cell;

	foreach(cell, clauses)
	{
		if (!contain_subplans(lfirst(cell)) && !contain_volatile_functions(lfirst(cell)) &&
			!needs_more_than_columns(lfirst(cell), NULL))
			conditions = lappend(conditions, renumber_vars(lfirst(cell)));
	}
	return conditions;
}

/* None may show a row that a barrier hides, or depend on a row of an outer query. */
static List *
conditions_on_view(PlannerInfo *root, RelOptInfo *rel)
{
	List	   *clauses = NIL;
	ListCell   *cell;

	foreach(cell, rel->baserestrictinfo)
	{
		RestrictInfo *info = lfirst(cell);

		if (restriction_is_securely_promotable(info, rel) &&
			(root->parent_root == NULL || !uses_executor_params((Node *) info->clause)))
			clauses = lappend(clauses, info->clause);
	}
	return conditions_on_row(clauses);
}

/* SKIP LOCKED may miss rows anyway. */
void
note_view_lock(Planning *planning, PlannerInfo *root, RelOptInfo *rel)
{
	RowMarkClause *mark = get_parse_rowmark(root->parse, rel->relid);
	ViewLock   *lock;
	Oid			relid;

	if (planning == NULL || !planning->uses_members || mark == NULL ||
		mark->waitPolicy == LockWaitSkip)
		return;
	relid = view_of_subquery(planner_rt_fetch(rel->relid, root));
	if (partitioned_view_get(relid) == NULL)
		return;
	lock = make_view_lock();
	lock->relid = relid;
	lock->conditions = conditions_on_view(root, rel);
	planning->view_locks = lappend(planning->view_locks, lock);
}

static void
add_output(Query *query, Expr *expr, char *name, bool is_junk)
{
	query->targetList =
		lappend(query->targetList,
				makeTargetEntry(expr, (AttrNumber) (list_length(query->targetList) + 1), name,
								is_junk));
}

static void
widen_operation(Query *query, Node *node, Oid type, char *name)
{
	SetOperationStmt *operation = (SetOperationStmt *) node;
	Alias	   *names;

	if (IsA(node, RangeTblRef))
	{
		names = rt_fetch(((RangeTblRef *) node)->rtindex, query->rtable)->eref;
		names->colnames = lappend(names->colnames, makeString(name));
		return;
	}
	operation->colTypes = lappend_oid(operation->colTypes, type);
	operation->colTypmods = lappend_int(operation->colTypmods, -1);
	operation->colCollations = lappend_oid(operation->colCollations, InvalidOid);
	widen_operation(query, operation->larg, type, name);
	widen_operation(query, operation->rarg, type, name);
}

/* Have the view give one more column, and the statement carry it as junk. */
static void
add_identity_column(Query *query, Index source, List *exprs, char *name)
{
	RangeTblEntry *rte = rt_fetch(source, query->rtable);
	Query	   *view = rte->subquery;
	AttrNumber	attnum = (AttrNumber) (list_length(view->targetList) + 1);
	Oid			type = exprType(linitial(exprs));
	ListCell   *leaf;
	ListCell   *expr;

	forboth(leaf, union_leaves(view), expr, exprs)
		add_output(lfirst(leaf), lfirst(expr), name, false);
	if (view->setOperations != NULL)
	{
		widen_operation(view, view->setOperations, type, name);
		add_output(view,
				   (Expr *) makeVar(castNode(Var,
											 linitial_node(TargetEntry, view->targetList)->expr)
									->varno,
									attnum, type, -1, InvalidOid, 0),
				   name, false);
	}
	while (list_length(rte->eref->colnames) < attnum)
		rte->eref->colnames = lappend(rte->eref->colnames, makeString(name));
	add_output(query, (Expr *) makeVar((int) source, attnum, type, -1, InvalidOid, 0), name, true);
}

/* The view's whole row is not to gain those columns. */
static Node *
spell_out_whole_row(Var *var, replace_rte_variables_context *context)
{
	TupleDesc	desc = context->callback_arg;
	RowExpr    *row;

	if (var->varattno != 0)
		return (Node *) copyObject(var);
	row = makeNode(RowExpr);
	row->row_typeid = var->vartype;
	row->row_format = COERCE_IMPLICIT_CAST;
	row->location = -1;
	for (int attnum = 1; attnum <= desc->natts; attnum++)
	{
		Var		   *column = column_var(desc, attnum);

		column->varnosyn = column->varno = var->varno;
		column->varlevelsup = var->varlevelsup;
		row->args = lappend(row->args, column);
		if (var->vartype == RECORDOID)
			row->colnames =
				lappend(row->colnames,
						makeString(pstrdup(NameStr(TupleDescAttr(desc, attnum - 1)->attname))));
	}
	return (Node *) row;
}

Index
source_of_view_write(const Query *query)
{
	ListCell   *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (entry->resjunk && entry->resname != NULL && strcmp(entry->resname, "wholerow") == 0)
			return castNode(Var, entry->expr)->varno;
	}
	elog(ERROR, "write to a view has no old row");
	return 0;
}

static bool
has_joins(const Query *query)
{
	return query->hasSubLinks || list_length(query->jointree->fromlist) > 1;
}

static Expr *
home_column(const Member *member, Index rti)
{
	if (OidIsValid(member->other_server))
		return (Expr *) makeConst(OIDOID, -1, InvalidOid, sizeof(Oid),
								  ObjectIdGetDatum(member->relid), false, true);
	if (member->linked == NULL)
		return (Expr *) makeVar((int) rti, TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0);
	return (Expr *) makeRelabelType((Expr *) makeVar((int) rti, HomeAttributeNumber, CIDOID, -1,
													 InvalidOid, 0),
									OIDOID, -1, InvalidOid, COERCE_IMPLICIT_CAST);
}

/* Under a join, a local member would lock many rows that are not to change. */
static void
identify_old_rows(Query *query, const PartitionedView *view)
{
	Index		source = source_of_view_write(query);
	const Member *member = view->members;
	List	   *numbers = NIL;
	List	   *homes = NIL;
	List	   *addresses = NIL;
	List	   *ctes = query->cteList;
	ListCell   *cell;

	/*
	 * Its own WITH clauses cannot see the row, and the survey has pointers
	 * into them.
	 */
	query->cteList = NIL;
	*query = *(Query *) replace_rte_variables((Node *) query, (int) source, 0, spell_out_whole_row, view->desc, NULL);
	query->cteList = ctes;
	subquery_forget_view(rt_fetch(source, query->rtable));
	foreach(cell, union_leaves(rt_fetch(source, query->rtable)->subquery))
	{
		Index		rti = table_of_leaf(lfirst(cell));

		/* Some may have been dropped from the union. */
		while (member->relid != rt_fetch(rti, lfirst_node(Query, cell)->rtable)->relid)
			member++;
		numbers = lappend(numbers, makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
											 Int32GetDatum(member - view->members), false, true));
		homes = lappend(homes, home_column(member, rti));
		addresses = lappend(addresses,
							member->key_columns ?
							(Expr *) makeNullConst(TIDOID, -1, InvalidOid) :
							(Expr *) makeVar((int) rti, SelfItemPointerAttributeNumber,
											 TIDOID, -1, InvalidOid, 0));
		if (member->linked != NULL || OidIsValid(member->other_server) || !has_joins(query))
			applyLockingClause(lfirst(cell), rti,
							   query->commandType == CMD_DELETE ? LCS_FORUPDATE :
							   LCS_FORNOKEYUPDATE,
							   LockWaitBlock, false);
	}
	add_identity_column(query, source, numbers, JUNK_MEMBER);
	add_identity_column(query, source, homes, JUNK_HOME);
	add_identity_column(query, source, addresses, "ctid");
}

bool
has_triggers_beyond(Oid relid, int expected)
{
	Relation	rel = table_open(relid, NoLock);
	bool		has_more = rel->trigdesc != NULL && rel->trigdesc->numtriggers > expected;

	table_close(rel, NoLock);
	return has_more;
}

static void
prepare_upsert(Planning *planning, Query *query, bool is_general)
{
	RangeTblEntry *rte = rt_fetch(query->resultRelation, query->rtable);
	ListCell   *cell;

	if (!is_general || has_triggers_beyond(rte->relid, 1))
		refuse_member_upsert(rte->relid, "It has triggers or children here, or is a partition.");
	foreach(cell, planning->member_writes)
	{
		Query	   *other = lfirst(cell);

		if (other != query && other->onConflict != NULL &&
			rt_fetch(other->resultRelation, other->rtable)->relid == rte->relid)
			refuse_member_upsert(rte->relid, "The statement has another one for that table.");
	}
	planning->member_upserts = lappend(planning->member_upserts, take_member_upsert(query));
}

MemberUpsert *
member_upsert_of(const Planning *planning, Oid relid)
{
	ListCell   *cell;

	foreach(cell, planning->member_upserts)
	{
		if (((MemberUpsert *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	}
	return NULL;
}

void
prepare_member_write(Planning *planning, Query *query)
{
	RangeTblEntry *rte = rt_fetch(query->resultRelation, query->rtable);

	/* The others are left to PostgreSQL and the wrapper's callbacks. */
	bool		is_general = rte->relkind == RELKIND_VIEW ||
		!((rte->inh && has_subclass(rte->relid)) || has_triggers_beyond(rte->relid, 0) ||
	  get_rel_relispartition(rte->relid));

	if (query->commandType == CMD_MERGE)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("MERGE is not supported on %s \"%s\"",
					   rte->relkind == RELKIND_VIEW ? "partitioned view" : "linked table",
					   get_rel_name(rte->relid)),
				errhint("Use INSERT ... ON CONFLICT."));
	if (query->onConflict != NULL &&
		(query->onConflict->arbiterElems != NIL || OidIsValid(query->onConflict->constraint)))
		prepare_upsert(planning, query, is_general);
	if (!is_general)
		return;
	planning->general_targets = lappend_oid(planning->general_targets, rte->relid);
	if (rte->relkind == RELKIND_VIEW && query->commandType != CMD_INSERT)
		identify_old_rows(query, partitioned_view_get(rte->relid));
}

static void
note_row_defaults(WritePlan *plan, const Query *query, const RangeTblEntry *values)
{
	bool		has_any = false;
	ListCell   *row;
	ListCell   *cell;

	foreach(row, values->values_lists)
	{
		List	   *columns = NIL;

		foreach(cell, query->targetList)
		{
			Var		   *var = (Var *) lfirst_node(TargetEntry, cell)->expr;

			if (IsA(var, Var) && var->varattno > 0 &&
				is_table_default(list_nth(lfirst(row), var->varattno - 1)))
				columns = lappend_int(columns, lfirst_node(TargetEntry, cell)->resno);
		}
		has_any |= columns != NIL;
		plan->row_defaults = lappend(plan->row_defaults, columns);
	}
	if (!has_any)
		plan->row_defaults = NIL;
	else if (query->jointree->quals != NULL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("DEFAULT in several rows of VALUES is not supported with a conditional rule"));
}

static void
note_insert_defaults(WritePlan *plan, const Query *query, int natts)
{
	List	   *from = query->jointree->fromlist;
	RangeTblEntry *source = list_length(from) == 1 && IsA(linitial(from), RangeTblRef) ?
		rt_fetch(linitial_node(RangeTblRef, from)->rtindex, query->rtable) : NULL;

	for (int attnum = 1; attnum <= natts; attnum++)
	{
		TargetEntry *entry = get_tle_by_resno(query->targetList, attnum);

		if (entry == NULL || is_table_default((Node *) entry->expr))
			plan->default_columns = bms_add_member(plan->default_columns, attnum);
	}
	if (source != NULL && source->rtekind == RTE_VALUES)
		note_row_defaults(plan, query, source);
}

static void
check_returned_columns(const Query *query, Oid relid)
{
	Bitmapset  *columns = NULL;
	int			first;

	pull_varattnos((Node *) query->returningList, query->resultRelation, &columns);
	first = bms_next_member(bms_del_member(columns,
										   TableOidAttributeNumber -
										   FirstLowInvalidHeapAttributeNumber),
							-1);
	if (first >= 0 && first + FirstLowInvalidHeapAttributeNumber < 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("RETURNING cannot show system column \"%s\" of linked table \"%s\"",
					   get_attname(relid, first + FirstLowInvalidHeapAttributeNumber, false),
					   get_rel_name(relid)));
}

/* If only one member is left, its number is a constant, and no row can be missed. */
static void
note_view_conditions(WritePlan *plan, PlannerInfo *root)
{
	AttrNumber	column = ExecFindJunkAttributeInTlist(root->processed_tlist, JUNK_MEMBER);
	Var		   *member = column ? (Var *) get_tle_by_resno(root->processed_tlist, column)->expr : NULL;

	plan->reads_members = member != NULL && IsA(member, Var);
	if (plan->reads_members)
		plan->view_conditions = conditions_on_view(root, find_base_rel(root, member->varno));
}

WritePlan *
make_member_write_plan(PlannerInfo *root, Index rti)
{
	WritePlan  *plan = make_write_plan();
	Query	   *query = root->parse;
	RangeTblEntry *rte = planner_rt_fetch(rti, root);
	List	   *targets;
	List	   *columns;
	ListCell   *target;
	ListCell   *column;

	check_returned_columns(query, rte->relid);
	plan->is_for_members = true;
	plan->has_joins = has_joins(query);
	plan->override = query->override;
	note_view_conditions(plan, root);
	if (query->commandType == CMD_INSERT)
		note_insert_defaults(plan, query, members_of_target(rte->relid, rte->relkind)->desc->natts);
	if (query->commandType != CMD_UPDATE)
		return plan;
	get_translated_update_targetlist(root, rti, &targets, &columns);
	forboth(target, targets, column, columns)
	{
		if (is_table_default((Node *) lfirst_node(TargetEntry, target)->expr))
			plan->default_columns = bms_add_member(plan->default_columns, lfirst_int(column));
	}
	return plan;
}

/* A ctid alone could name a row of each far partition. */
static void
add_row_identity(PlannerInfo *root, Index rti, RangeTblEntry *rte, Relation rel)
{
	add_row_identity_var(root,
						 makeVar((int) rti, SelfItemPointerAttributeNumber, TIDOID, -1,
								 InvalidOid, 0),
						 rti, "ctid");
	add_row_identity_var(root,
						 makeVar((int) rti, HomeAttributeNumber, CIDOID, -1, InvalidOid, 0),
						 rti, JUNK_HOME);
}

/* The first place is for a write that ddb takes over; see write_plan_of. */
static List *
plan_write(PlannerInfo *root, ModifyTable *plan, Index rti, int subplan)
{
	return list_make2(NULL, make_member_write_plan(root, rti));
}

/* The scan of a result relation, if nothing but an Append is between it and the write. */
static CustomScan *
scan_of_target(const ModifyTable *write, Index rti, int subplan)
{
	Plan	   *plan = outerPlan(write);

	if (IsA(plan, Result) && outerPlan(plan) != NULL && IsA(outerPlan(plan), Append))
		plan = outerPlan(plan);
	if (IsA(plan, Append) && subplan < list_length(((Append *) plan)->appendplans))
		plan = list_nth(((Append *) plan)->appendplans, subplan);
	return scan_plan_of(plan) != NULL && ((Scan *) plan)->scanrelid == rti ? (CustomScan *) plan : NULL;
}

static bool
ship_assignments(FarWrite *write, PlannerInfo *root, const FarRel *far, List **values)
{
	List	   *targets;
	ListCell   *target;
	ListCell   *column;

	get_translated_update_targetlist(root, far->rel->relid, &targets, &write->columns);
	forboth(target, targets, column, write->columns)
	{
		Node	   *expr = (Node *) lfirst_node(TargetEntry, target)->expr;

		write->values =
			lappend(write->values,
					is_table_default(expr) ? NULL : ship_planned(expr, &far->dialect, values));
		if (!is_table_default(expr) && llast(write->values) == NULL)
			return false;
	}
	return true;
}

/*
 * For a partition or a child: its scan becomes the write, and returns no rows.
 * Beside another write it would see that one's rows, and could commit too soon.
 */
static bool
plan_direct_write(PlannerInfo *root, ModifyTable *plan, Index rti, int subplan)
{
	CustomScan *scan = scan_of_target(plan, rti, subplan);
	FarWrite	write = {.operation = plan->operation};
	FarScope	scope = {0};
	List	   *values = NIL;
	FarRel	   *far;
	ScanPlan   *scan_plan;
	List	   *guards;

	if (plan->operation == CMD_INSERT || scan == NULL || plan->returningLists != NIL ||
		plan->partColsUpdated || rti == root->parse->resultRelation ||
		root->parent_root != NULL || root->parse->hasModifyingCTE)
		return false;
	far = far_rel_of(find_base_rel(root, (int) rti));
	if (!far->is_whole ||
		(plan->operation == CMD_UPDATE && !ship_assignments(&write, root, far, &values)))
		return false;
	if (far->conditions != NIL)
		write.condition = ship_planned((Node *) make_ands_explicit(far->conditions),
									   &far->dialect, &values);
	if ((far->conditions != NIL && write.condition == NULL) || uses_executor_params((Node *) values))
		return false;
	scope_add(&scope, rti, far->table);
	scan_plan = scan_plan_of(&scan->scan.plan);
	guards = scan_plan->link_query->guards;
	scan_plan->link_query = far_write(&scope, &write, far->rel->userid);
	scan_plan->link_query->guards = guards;
	scan_plan->columns = scan_plan->pushed_quals = NIL;
	scan_plan->sets_tag = plan->canSetTag;
	scan_plan->is_only_write = list_length(plan->resultRelations) == 1;
	scan->custom_exprs = values;
	return true;
}

/* PostgreSQL only asks that these exist. */
static void
begin_direct_write(ForeignScanState *node, int eflags)
{
}

static TupleTableSlot *
iterate_direct_write(ForeignScanState *node)
{
	return NULL;
}

static void
end_direct_write(ForeignScanState *node)
{
}

void
set_link_write_callbacks(FdwRoutine *routine)
{
	routine->AddForeignUpdateTargets = add_row_identity;
	routine->PlanForeignModify = plan_write;
	routine->PlanDirectModify = plan_direct_write;
	routine->BeginDirectModify = begin_direct_write;
	routine->IterateDirectModify = iterate_direct_write;
	routine->EndDirectModify = end_direct_write;
}

/*
 * partitioned_view.c
 *		Views over member tables that CHECK constraints tell apart.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/keys.h"
#include "catalog/member.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "catalog/store.h"
#include "compat.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/appendinfo.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"

#define CREATE_AGAIN "Call ddb.create_partitioned_view() again."

bool
view_is_partitioned(Relation rel)
{
	TriggerDesc *triggers = rel->rd_rel->relkind == RELKIND_VIEW ? rel->trigdesc : NULL;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		if (triggers->triggers[i].tgfoid == catalog_function("partitioned_view", 0, NULL))
			return true;
	}
	return false;
}

static void
raise_replaced(const char *view)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("partitioned view \"%s\" is no longer a union of whole tables", view),
			errhint(CREATE_AGAIN));
}

PG_FUNCTION_INFO_V1(ddb_partitioned_view);

/* The executor writes to the members itself, and fires this only if it is not there. */
Datum
ddb_partitioned_view(PG_FUNCTION_ARGS)
{
	require_preloaded();
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("a partitioned view cannot be written in this way"));
	PG_RETURN_NULL();
}

static List *
add_leaves(List *leaves, const Query *query, Node *node)
{
	SetOperationStmt *operation = (SetOperationStmt *) node;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return lappend(leaves, rt_fetch(((RangeTblRef *) node)->rtindex, query->rtable)->subquery);
	if (operation->op != SETOP_UNION || !operation->all)
		return lappend(leaves, unconstify(Query *, query));
	return add_leaves(add_leaves(leaves, query, operation->larg), query, operation->rarg);
}

List *
union_leaves(Query *query)
{
	return query->setOperations ? add_leaves(NIL, query, query->setOperations) : list_make1(query);
}

/* InvalidOid unless the query selects columns of one table, and does no more. */
static Oid
table_of_leaf(const Query *query)
{
	List	   *from = query->jointree->fromlist;
	RangeTblEntry *rte;
	ListCell   *cell;

	if (list_length(from) != 1 || !IsA(linitial(from), RangeTblRef) || query->jointree->quals != NULL ||
		query->groupClause != NIL || query->distinctClause != NIL || query->limitCount != NULL ||
		query->limitOffset != NULL || query->sortClause != NIL)
		return InvalidOid;
	foreach(cell, query->targetList)
	{
		Var		   *var = (Var *) lfirst_node(TargetEntry, cell)->expr;

		if (!IsA(var, Var) || var->varattno <= 0)
			return InvalidOid;
	}
	rte = rt_fetch(linitial_node(RangeTblRef, from)->rtindex, query->rtable);
	return rte->rtekind == RTE_RELATION && rte->relkind != RELKIND_VIEW ? rte->relid : InvalidOid;
}

List *
view_members(Relation rel)
{
	Query	   *query = get_view_query(rel);
	List	   *members = NIL;
	ListCell   *cell;

	foreach(cell, union_leaves(query))
		members = lappend_oid(members, table_of_leaf(lfirst(cell)));
	if (list_member_oid(members, InvalidOid) || query->limitCount != NULL ||
		query->limitOffset != NULL || query->sortClause != NIL)
		raise_replaced(RelationGetRelationName(rel));
	return members;
}

List *
relation_checks(Relation rel)
{
	TupleConstr *constraints = RelationGetDescr(rel)->constr;
	List	   *checks = NIL;

	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
	{
		ConstrCheck *check = &constraints->check[i];
		Node	   *expr = expand_virtual_columns(stringToNode(check->ccbin), rel);
		List	   *columns = pull_var_clause(expr, 0);
		bool		is_usable = check->ccvalid &&
			!(check->ccnoinherit && rel->rd_rel->relhassubclass) &&
			!contain_mutable_functions(expr);
		ListCell   *cell;

		foreach(cell, columns)
			is_usable &= lfirst_node(Var, cell)->varattno > 0;
		if (is_usable)
			checks = lappend(checks, expr);
	}
	return checks;
}

List *
checks_as_tests(List *checks)
{
	List	   *tests = NIL;
	ListCell   *cell;

	foreach(cell, checks)
		tests = lappend(tests, make_boolean_test(lfirst(cell), IS_NOT_FALSE));
	return tests;
}

List *
not_null_tests(Relation rel)
{
	TupleDesc	desc = RelationGetDescr(rel);
	List	   *tests = NIL;

	for (int attnum = 1; attnum <= desc->natts; attnum++)
	{
		if (!TupleDescAttr(desc, attnum - 1)->attisdropped && column_has_no_nulls(desc, attnum))
			tests = lappend(tests, column_is_not_null(desc, attnum));
	}
	return tests;
}

/* Another wrapper says which columns find a row only when it plans a write. */
static Bitmapset *
wrapper_key_columns(const Member *member, Relation rel, int natts)
{
	PlannerInfo *root = makeNode(PlannerInfo);
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	rte->relid = member->relid;
	root->parse = makeNode(Query);
	root->parse->commandType = CMD_DELETE;
	root->parse->rtable = list_make1(rte);
	root->parse->resultRelation = 1;
	add_row_identity_columns(root, 1, rte, rel);
	foreach(cell, pull_var_clause((Node *) root->processed_tlist, 0))
	{
		if (lfirst_node(Var, cell)->varattno == SelfItemPointerAttributeNumber)
			return NULL;
		for (int i = 0; i < natts; i++)
		{
			if (member->attnums[i] == lfirst_node(Var, cell)->varattno)
				columns = bms_add_member(columns, i + 1);
		}
	}
	return columns ? columns : bms_add_range(NULL, 1, natts);
}

static void
name_member(Member *member, Relation rel, int natts)
{
	bool		is_linked = table_is_linked(member->relid);

	member->linked = is_linked ? linked_table_load(rel) : NULL;
	member->name = is_linked ? member->linked->far_name : qualified_relation_name(member->relid);
	for (int i = 0; i < natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), member->attnums[i] - 1);

		member->columns = lappend(member->columns,
								  is_linked ?
								  list_nth(member->linked->far_columns, attr->attnum - 1) :
								  makeString(pstrdup(NameStr(attr->attname))));
		if (attr->attgenerated)
			member->generated_columns = bms_add_member(member->generated_columns, i + 1);
	}
	if (is_linked || rel->rd_rel->relkind != RELKIND_FOREIGN_TABLE)
		return;
	member->other_server = GetForeignServerIdByRelId(member->relid);
	member->key_columns = wrapper_key_columns(member, rel, natts);
}

PartitionedView *
linked_table_as_view(Relation rel)
{
	PartitionedView *view = palloc0(sizeof(PartitionedView));

	view->relid = RelationGetRelid(rel);
	view->desc = CreateTupleDescCopy(RelationGetDescr(rel));
	view->nmembers = 1;
	view->members = palloc0(sizeof(Member));
	view->members->relid = view->relid;
	view->members->attnums = palloc((view->desc->natts + 1) * sizeof(AttrNumber));
	for (int i = 0; i < view->desc->natts; i++)
		view->members->attnums[i] = (AttrNumber) (i + 1);
	name_member(view->members, rel, view->desc->natts);
	return view;
}

/* Returns its CHECKs over the view's columns, less those on columns that the view lacks. */
static List *
load_member(PartitionedView *view, Member *member, const Query *leaf)
{
	Relation	rel = table_open(member->relid, AccessShareLock);
	AttrMap    *map = make_attrmap(RelationGetNumberOfAttributes(rel));
	Bitmapset  *shown = NULL;
	List	   *checks = NIL;
	ListCell   *cell;

	member->attnums = palloc(view->desc->natts * sizeof(AttrNumber));
	for (int i = 0; i < view->desc->natts; i++)
	{
		AttrNumber	attnum =
			castNode(Var, list_nth_node(TargetEntry, leaf->targetList, i)->expr)->varattno;

		member->attnums[i] = attnum;
		map->attnums[attnum - 1] = (AttrNumber) (i + 1);
		shown = bms_add_member(shown, attnum);
		if (!column_has_no_nulls(RelationGetDescr(rel), attnum))
			view->not_null_columns = bms_del_member(view->not_null_columns, i + 1);
	}
	for (int attnum = 1; attnum <= map->maplen; attnum++)
		member->has_hidden_columns |= !bms_is_member(attnum, shown) &&
			!TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attisdropped;
	foreach(cell, relation_checks(rel))
	{
		bool		has_whole_row;

		if (bms_is_subset(add_expr_columns(NULL, lfirst(cell), map->maplen), shown))
			checks = lappend(checks,
							 map_variable_attnos(lfirst(cell), 1, 0, map, InvalidOid,
												 &has_whole_row));
	}
	name_member(member, rel, view->desc->natts);
	table_close(rel, AccessShareLock);
	return checks;
}

static void
check_member(const PartitionedView *view, Oid member, List *checks)
{
	if (table_is_global(member))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("global table %s cannot be a member of partitioned view \"%s\"",
					   qualified_relation_name(member), get_rel_name(view->relid)));
	if (checks == NIL)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("%s has no CHECK constraint that tells it from the other members of \"%s\"",
					   describe_member(member), get_rel_name(view->relid)),
				errdetail("It must be valid and immutable, and mean the same here as where the table is."));
}

static void
check_overlap(const PartitionedView *view, List *predicates)
{
	int			first;
	int			second;
	char	   *example;

	if (predicate_set_find_overlap(predicates_analyze(view->desc, predicates), &first, &second,
								   &example))
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("members of \"%s\" overlap: %s and %s", get_rel_name(view->relid),
					   describe_member(view->members[first].relid),
					   describe_member(view->members[second].relid)),
				errdetail("A row with %s fits both.", example));
}

static void
set_predicates(PartitionedView *view, List *member_checks)
{
	List	   *shared = view->nmembers > 1 ? linitial(member_checks) : NIL;
	List	   *predicates = NIL;
	List	   *tests = NIL;
	ListCell   *cell;

	foreach(cell, member_checks)
		shared = list_intersection(shared, lfirst(cell));
	foreach(cell, member_checks)
	{
		Member	   *member = &view->members[foreach_current_index(cell)];
		List	   *checks = list_difference(lfirst(cell), shared);

		/* If it has only the shared ones, an overlap is the error to give. */
		check_member(view, member->relid, lfirst(cell));
		if (checks == NIL)
			checks = shared;
		member->predicate = make_ands_explicit(checks);
		predicates = lappend(predicates, member->predicate);
		tests = lappend(tests, make_ands_explicit(checks_as_tests(checks)));
	}
	check_overlap(view, predicates);
	view->predicates = predicates_analyze(view->desc, tests);
	view->placement_columns = add_expr_columns(NULL, (Node *) predicates, view->desc->natts);
}

PartitionedView *
partitioned_view_load(Relation rel, List *members)
{
	PartitionedView *view = palloc0(sizeof(PartitionedView));
	List	   *leaves = union_leaves(copyObject(get_view_query(rel)));
	List	   *checks = NIL;

	view->relid = RelationGetRelid(rel);
	if (relation_is_stale(view->relid))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("CHECK constraints of a member of \"%s\" have changed since it was created",
					   RelationGetRelationName(rel)),
				errhint(CREATE_AGAIN));
	view->check_as = RelationHasSecurityInvoker(rel) ? InvalidOid : rel->rd_rel->relowner;
	view->desc = CreateTupleDescCopy(RelationGetDescr(rel));
	view->nmembers = list_length(members);
	view->members = palloc0(view->nmembers * sizeof(Member));
	view->not_null_columns = bms_add_range(NULL, 1, view->desc->natts);
	for (int i = 0; i < view->nmembers; i++)
	{
		view->members[i].relid = list_nth_oid(members, i);
		checks = lappend(checks, load_member(view, &view->members[i], list_nth(leaves, i)));
	}
	set_predicates(view, checks);
	return view;
}

int
member_of_row(const PartitionedView *view, const Datum *values, const bool *isnull)
{
	int			second;
	int			member;
	char	   *shown;

	if (view->predicates == NULL)
		return 0;
	member = predicate_set_match(view->predicates, values, isnull, &second);
	if (member != PREDICATE_NONE && second == PREDICATE_NONE)
		return member;
	for (int attnum = -1; (attnum = bms_next_member(view->placement_columns, attnum)) >= 0;)
	{
		if (isnull[attnum - 1] && bms_is_member(attnum, view->not_null_columns))
			ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
					errmsg("null value in column \"%s\" of relation \"%s\" violates not-null constraint",
						   get_attname(view->relid, (AttrNumber) attnum, false),
						   get_rel_name(view->relid)));
	}
	shown = describe_values(view->relid, view->desc, view->placement_columns, values, isnull);
	ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
			member == PREDICATE_NONE ?
			errmsg("no member of view \"%s\" fits the row", get_rel_name(view->relid)) :
			errmsg("row of view \"%s\" fits both %s and %s", get_rel_name(view->relid),
				   describe_member(view->members[member].relid),
				   describe_member(view->members[second].relid)),
			shown ? errdetail("The row has %s.", shown) : 0);
	return PREDICATE_NONE;
}

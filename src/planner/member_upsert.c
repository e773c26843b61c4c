/*
 * member_upsert.c
 *		ON CONFLICT with a target, on linked tables and partitioned views.
 *
 * PostgreSQL knows of no index here to infer.  So it plans an insert that skips
 * conflicts, and the clause goes to the members with their rows.
 */
#include "postgres.h"

#include "catalog/member.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "planner/far_sql.h"
#include "planner/planning.h"
#include "utils/lsyscache.h"

void
refuse_member_upsert(Oid relid, const char *reason)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("this ON CONFLICT clause is not supported on \"%s\"", get_rel_name(relid)),
			errdetail_internal("%s", reason));
}

static Bitmapset *
key_columns(const OnConflictExpr *clause, const PartitionedView *view)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, clause->arbiterElems)
	{
		InferenceElem *element = lfirst(cell);

		if (!IsA(element->expr, Var) || ((Var *) element->expr)->varattno <= 0 ||
			OidIsValid(element->infercollid) || OidIsValid(element->inferopclass) ||
			clause->arbiterWhere != NULL)
			refuse_member_upsert(view->relid, "Its target must be a plain list of columns.");
		columns = bms_add_member(columns, ((Var *) element->expr)->varattno);
	}
	if (view->nmembers > 1 && !bms_is_subset(view->placement_columns, columns))
		refuse_member_upsert(view->relid, "Its target must include the columns that tell the members apart.");
	return columns;
}

static Dialect
common_dialect(const PartitionedView *view)
{
	Dialect		dialect = {.has_same_collation = true};
	bool		is_first = true;

	for (const Member *member = view->members; member < view->members + view->nmembers; member++)
	{
		if (member->linked == NULL)
			continue;
		dialect = is_first ? dialect_of(member->linked) : dialects_meet(dialect, dialect_of(member->linked));
		is_first = false;
	}
	return dialect;
}

static Node *
shipped(MemberUpsert *upsert, const PartitionedView *view, Node *expr)
{
	Dialect		dialect = common_dialect(view);

	expr = contain_volatile_functions(expr) ? NULL :
		ship_planned(eval_const_expressions(NULL, expr), &dialect, &upsert->values);
	if (expr == NULL)
		refuse_member_upsert(view->relid, "It computes something that cannot be sent to a link.");
	return expr;
}

bool
is_excluded_column(const MemberUpsert *upsert, const Node *expr, int attnum)
{
	return expr != NULL && IsA(expr, Var) && ((const Var *) expr)->varno == upsert->excluded &&
		((const Var *) expr)->varattno == attnum;
}

static void
add_assignment(MemberUpsert *upsert, const PartitionedView *view, const TargetEntry *entry)
{
	Node	   *expr = (Node *) entry->expr;
	bool		is_copy = is_excluded_column(upsert, expr, entry->resno);

	if (entry->resjunk)
		refuse_member_upsert(view->relid, "It has a subquery.");
	if (!is_copy && view->nmembers > 1 && bms_is_member(entry->resno, view->placement_columns))
		refuse_member_upsert(view->relid, "It could move a row to another member.");
	upsert->columns = lappend_int(upsert->columns, entry->resno);
	upsert->assigned = lappend(upsert->assigned,
							   is_copy ? expr : is_table_default(expr) ? NULL : shipped(upsert, view, expr));
}

static bool
names_old_or_new(Node *node, void *context)
{
	if (node != NULL && IsA(node, Var))
		return var_is_old_or_new((Var *) node);
	if (node != NULL && IsA(node, Query))
		return query_tree_walker((Query *) node, names_old_or_new, context, 0);
	return expression_tree_walker(node, names_old_or_new, context);
}

MemberUpsert *
take_member_upsert(Query *query)
{
	RangeTblEntry *rte = rt_fetch(query->resultRelation, query->rtable);
	PartitionedView *view = members_of_target(rte->relid, rte->relkind);
	OnConflictExpr *clause = query->onConflict;
	MemberUpsert *upsert = make_member_upsert();
	ListCell   *cell;

	if (clause->action == ONCONFLICT_UPDATE && names_old_or_new((Node *) query->returningList, NULL))
		refuse_member_upsert(view->relid, "RETURNING cannot tell the old row from the new.");
	foreach(cell, query->withCheckOptions)
	{
		if (lfirst_node(WithCheckOption, cell)->kind != WCO_VIEW_CHECK)
			refuse_member_upsert(view->relid, "It could update a row that the view above hides.");
	}
	upsert->relid = rte->relid;
	upsert->target = (int) query->resultRelation;
	upsert->excluded = clause->exclRelIndex;
	upsert->key_columns = key_columns(clause, view);
	foreach(cell, clause->onConflictSet)
		add_assignment(upsert, view, lfirst(cell));
	if (clause->onConflictWhere != NULL)
		upsert->condition = shipped(upsert, view, clause->onConflictWhere);

	query->onConflict = makeNode(OnConflictExpr);
	query->onConflict->action = ONCONFLICT_NOTHING;
	return upsert;
}

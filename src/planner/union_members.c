/*
 * union_members.c
 *		Doing the same work on each member of a union.
 */
#include "postgres.h"

#include "optimizer/appendinfo.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "planner/grouping.h"
#include "planner/link_path.h"
#include "planner/piece.h"

static List *
children_of(PlannerInfo *root, const RelOptInfo *rel)
{
	List	   *children = NIL;
	ListCell   *cell;

	foreach(cell,
			IS_SIMPLE_REL(rel) && planner_rt_fetch(rel->relid, root)->inh ?
			root->append_rel_list :
			NIL)
	{
		AppendRelInfo *info = lfirst(cell);
		RelOptInfo *child = root->simple_rel_array[info->child_relid];

		if (info->parent_relid == rel->relid && child != NULL && !IS_DUMMY_REL(child))
			children = lappend(children, child);
	}
	return children;
}

bool
is_union_with_far_rows(PlannerInfo *root, const RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, children_of(root, rel))
	{
		if (far_rel_of(lfirst(cell)) != NULL || pieces_of(lfirst(cell)) != NIL ||
			is_union_with_far_rows(root, lfirst(cell)))
			return true;
	}
	return false;
}

Node *
translate_for_member(PlannerInfo *root, Node *expr, const RelOptInfo *member)
{
	AppendRelInfo **info = &root->append_rel_array[member->relid];

	if (!IS_OTHER_REL(member))
		return expr;
	return adjust_appendrel_attrs(root,
								  translate_for_member(root, expr,
													   root->simple_rel_array
													   [(*info)->parent_relid]),
								  1, info);
}

static List *
member_paths(PlannerInfo *root, RelOptInfo *rel, MemberPath make_path, void *context)
{
	List	   *paths = NIL;
	ListCell   *cell;

	if (!is_union_with_far_rows(root, rel))
		return list_make1(make_path(root, rel, context));
	foreach(cell, children_of(root, rel))
		paths = list_concat(paths, member_paths(root, lfirst(cell), make_path, context));
	return paths;
}

Path *
append_members(PlannerInfo *root, RelOptInfo *rel, PathTarget *target, MemberPath make_path,
			   void *context)
{
	RelOptInfo *parts = partial_rel_over(root, rel);

	parts->reltarget = target;
	return (Path *) create_append_path(NULL, parts, member_paths(root, rel, make_path, context),
									   NIL, NIL, NULL, 0, false, -1);
}

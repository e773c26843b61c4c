/*
 * custom_path.c
 *		What all of ddb's paths and plan nodes have in common.
 */
#include "postgres.h"

#include "compat.h"
#include "nodes/makefuncs.h"
#include "optimizer/pathnode.h"
#include "planner/scan_path.h"

/* Makes a path win without hiding which of several such is best. */
#define PREFERRED_COST_FACTOR 0.001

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

List *
as_scan_columns(List *exprs)
{
	List	   *columns = NIL;
	ListCell   *cell;

	foreach(cell, exprs)
		columns = lappend(columns,
						  makeTargetEntry(copyObject((Expr *) lfirst(cell)),
										  (AttrNumber) (foreach_current_index(cell) + 1), NULL,
										  false));
	return columns;
}

Path *
wrap_path(CustomPath *wrapper, Path *input)
{
	wrapper->path.param_info = input->param_info;
	wrapper->path.rows = input->rows;
	wrapper->path.startup_cost = input->startup_cost;
	wrapper->path.total_cost = input->total_cost;
	path_copy_disabled(&wrapper->path, input);
	wrapper->custom_paths = list_make1(input);
	return &wrapper->path;
}

void
prefer_path(Path *path)
{
	path->startup_cost *= PREFERRED_COST_FACTOR;
	path->total_cost *= PREFERRED_COST_FACTOR;
}

Path *
cheapest_plain_path(const RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, rel->pathlist)
	{
		if (((Path *) lfirst(cell))->param_info == NULL)
			return lfirst(cell);
	}
	return linitial(rel->pathlist);
}

/*
 * member_gate.c
 *		Pruning the members of a union by their CHECK constraints.
 *
 * A member that parameters may rule out is put behind a gate, which asks the
 * solver again when it has their values.
 */
#include "postgres.h"

#include "catalog/member.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "planner/link_path.h"
#include "planner/planning.h"
#include "planner/restriction.h"
#include "planner/scan_path.h"
#include "planner/values.h"
#include "transaction/link.h"

typedef struct Gate
{
	Restriction *restriction;
	List	   *values;
	double		odds;			/* that it opens */
} Gate;

typedef struct Relay
{
	List	   *columns;
	List	   *quals;
} Relay;

static Plan *
create_gate(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *clauses,
			List *children)
{
	Gate	   *gate = linitial(path->custom_private);
	CustomScan *scan = make_custom_scan(GATE_NODE_NAME, targets, gate->restriction, gate->values);

	scan->custom_plans = children;
	scan->custom_scan_tlist = as_scan_columns(get_tlist_exprs(((Plan *) linitial(children))->targetlist, true));
	return &scan->scan.plan;
}

static Plan *
create_relay(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets, List *clauses,
			 List *children)
{
	Relay	   *relay = linitial(path->custom_private);
	CustomScan *scan = make_custom_scan(RELAY_NODE_NAME, targets, NULL, NIL);

	scan->scan.plan.qual = relay->quals;
	scan->custom_plans = children;
	scan->custom_scan_tlist = as_scan_columns(relay->columns);
	return &scan->scan.plan;
}

static const CustomPathMethods gate_methods = {.CustomName = GATE_NODE_NAME,
.PlanCustomPath = create_gate};
static const CustomPathMethods relay_methods = {.CustomName = RELAY_NODE_NAME,
.PlanCustomPath = create_relay};

Path *
make_relay_path(RelOptInfo *rel, Path *input, List *columns, List *quals)
{
	Relay	   *relay = palloc(sizeof(Relay));

	relay->columns = columns;
	relay->quals = quals;
	return wrap_path(make_custom_path(&relay_methods, rel, rel->reltarget, relay), input);
}

/*
 * A generic plan must look no dearer than the plans for single values, or the plan
 * cache would make one each time.  Which member those needed is unknown, so the
 * round trip is left out.
 */
Path *
path_behind_gate(const Gate *gate, Path *input)
{
	Path	   *path;

	if (gate == NULL)
		return input;
	path = wrap_path(make_custom_path(&gate_methods, input->parent, input->pathtarget,
									  unconstify(Gate *, gate)),
					 input);
	path->pathkeys = input->pathkeys;
	path->startup_cost *= gate->odds;
	path->total_cost *= gate->odds;
	return path;
}

/* Could its CHECK constraints be used to leave it out? */
static bool
is_member(const Planning *planning, PlannerInfo *root, const RelOptInfo *rel)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);
	bool		is_in_union = planning != NULL && planning->uses_members && planning->has_union;

	/*
	 * A child need not share its parent's NOT NULL, and is asked about by
	 * itself.
	 */
	if (rte->rtekind != RTE_RELATION || rte->inh)
		return false;
	return is_in_union ||
		(rte->relkind == RELKIND_FOREIGN_TABLE && IS_OTHER_REL(rel) &&
		 table_is_linked(rte->relid));
}

/* Another wrapper may connect to estimate a table's size, which a member that is ruled out must not need. */
static void
size_unless_ruled_out(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	List	   *values = NIL;

	if (bms_is_empty(restrict_members(relid, member_bounds(relid), clauses_of(rel), &values, true)
					 ->fragments))
		mark_dummy_rel(rel);
	else
		GetFdwRoutineByRelId(relid)->GetForeignRelSize(root, rel, relid);
}

void
prepare_member(const Planning *planning, PlannerInfo *root, RelOptInfo *rel)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);

	if (rte->relkind != RELKIND_FOREIGN_TABLE || !is_member(planning, root, rel))
		return;

	/* PostgreSQL may go on to exclude the member by itself. */
	require_current_checks(rte->relid);
	if (table_is_linked(rte->relid))
		link_checks_schedule();
	else if (member_bounds(rte->relid) != NULL)
		rel->fdwroutine->GetForeignRelSize = size_unless_ruled_out;
}

/* One that had no column could be taken for one of the gate's values. */
static bool
outputs_have_columns(const RelOptInfo *rel)
{
	ListCell   *cell;

	foreach(cell, rel->reltarget->exprs)
	{
		if (!IsA(lfirst(cell), Const) && !contain_var_clause(lfirst(cell)))
			return false;
	}
	return true;
}

void
prune_member(const Planning *planning, PlannerInfo *root, RelOptInfo *rel)
{
	Oid			relid = planner_rt_fetch(rel->relid, root)->relid;
	FarRel	   *far = far_rel_of(rel);
	PredicateSet *bounds = is_member(planning, root, rel) ? member_bounds(relid) : NULL;
	Gate	   *gate;
	ListCell   *cell;

	if (far != NULL && planning != NULL)
		add_probe_paths(root, far);
	if (bounds == NULL)
		return;
	if (far != NULL)
		far->is_member = true;
	gate = palloc0(sizeof(Gate));
	gate->restriction = restrict_members(relid, bounds, clauses_of(rel), &gate->values,
										 root->hasPseudoConstantQuals);
	gate->odds = far ? 1 / ROUND_TRIP_COST : 0.5;
	if (bms_is_empty(gate->restriction->fragments))
		mark_dummy_rel(rel);
	else if (gate->restriction->clauses != NIL &&
			 !bms_is_member((int) rel->relid, root->all_result_relids) &&
			 outputs_have_columns(rel) && bms_is_empty(rel->lateral_relids))
	{
		foreach(cell, rel->pathlist)
			lfirst(cell) = path_behind_gate(gate, lfirst(cell));
		if (far != NULL)
			far->gate = gate;
	}
}

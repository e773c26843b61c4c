/*
 * plan_nodes.c
 *		Node support for what the planner tells the executor.
 */
#include "postgres.h"

#include "planner/plan_nodes.h"

#define WRITE_PLAN_NAME "ddb write plan"

static void
copy_restriction(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	Restriction *to = (Restriction *) to_node;
	const Restriction *from = (const Restriction *) from_node;

	to->relid = from->relid;
	to->use = from->use;
	to->fragments = bms_copy(from->fragments);
	to->homes = bms_copy(from->homes);
	to->clauses = copyObject(from->clauses);
	to->key_index = from->key_index;
	to->key_values = list_copy(from->key_values);
	to->key_is_array = from->key_is_array;
	to->key_types = list_copy(from->key_types);
	to->row_values = list_copy(from->row_values);
	to->partners = copyObject(from->partners);
}

static void
copy_scan_plan(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	ScanPlan   *to = (ScanPlan *) to_node;
	const ScanPlan *from = (const ScanPlan *) from_node;

	to->restriction = copyObject(from->restriction);
	to->sql = pstrdup(from->sql);
	to->filtered_sql = pstrdup(from->filtered_sql);
	to->columns = list_copy(from->columns);
	to->pushed_quals = copyObject(from->pushed_quals);
	to->locks_rows = from->locks_rows;
	to->is_generic = from->is_generic;
}

static void
copy_route(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	Route	   *to = (Route *) to_node;
	const Route *from = (const Route *) from_node;

	to->restrictions = copyObject(from->restrictions);
	to->values = copyObject(from->values);
	to->local_plan = copyObject(from->local_plan);
	to->query = copyObject(from->query);
	to->tries_here_first = from->tries_here_first;
	to->cursor_options = from->cursor_options;
	to->is_generic = from->is_generic;
}

static void
copy_write_plan(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	WritePlan  *to = (WritePlan *) to_node;
	const WritePlan *from = (const WritePlan *) from_node;

	to->epq_param = from->epq_param;
	to->generated_columns = bms_copy(from->generated_columns);
	to->scan_locks_rows = from->scan_locks_rows;
	to->is_watched = from->is_watched;
}

/* Plans are never compared, and these never go to a parallel worker. */
static bool
same_node(const ExtensibleNode *a, const ExtensibleNode *b)
{
	return a == b;
}

static void
write_nothing(StringInfo out, const ExtensibleNode *node)
{
}

static void
refuse_to_read(ExtensibleNode *node)
{
	elog(ERROR, "cannot read a node \"%s\"", node->extnodename);
}

#define NODE_METHODS(name, type, copy) \
	{name, sizeof(type), copy, same_node, write_nothing, refuse_to_read}

static const ExtensibleNodeMethods restriction_methods =
NODE_METHODS("ddb restriction", Restriction, copy_restriction);
static const ExtensibleNodeMethods scan_plan_methods =
NODE_METHODS("ddb scan plan", ScanPlan, copy_scan_plan);
static const ExtensibleNodeMethods route_methods =
NODE_METHODS("ddb route plan", Route, copy_route);
static const ExtensibleNodeMethods write_plan_methods =
NODE_METHODS(WRITE_PLAN_NAME, WritePlan, copy_write_plan);

void
plan_nodes_init(void)
{
	RegisterExtensibleNodeMethods(&restriction_methods);
	RegisterExtensibleNodeMethods(&scan_plan_methods);
	RegisterExtensibleNodeMethods(&route_methods);
	RegisterExtensibleNodeMethods(&write_plan_methods);
}

static void *
make_node(const ExtensibleNodeMethods *methods)
{
	ExtensibleNode *node = palloc0(methods->node_size);

	node->type = T_ExtensibleNode;
	node->extnodename = methods->extnodename;
	return node;
}

Restriction *
make_restriction(void)
{
	return make_node(&restriction_methods);
}

ScanPlan *
make_scan_plan(void)
{
	return make_node(&scan_plan_methods);
}

Route *
make_route(void)
{
	return make_node(&route_methods);
}

WritePlan *
make_write_plan(void)
{
	return make_node(&write_plan_methods);
}

Route *
route_of(const Plan *plan)
{
	const CustomScan *scan = (const CustomScan *) plan;

	if (!IsA(plan, CustomScan) || strcmp(scan->methods->CustomName, ROUTE_NODE_NAME) != 0)
		return NULL;
	return linitial(scan->custom_private);
}

WritePlan *
write_plan_of(const ModifyTable *plan)
{
	List	   *private = plan->fdwPrivLists ? linitial(plan->fdwPrivLists) : NIL;
	ExtensibleNode *node = private ? linitial(private) : NULL;

	if (node == NULL || !IsA(node, ExtensibleNode) || strcmp(node->extnodename, WRITE_PLAN_NAME) != 0)
		return NULL;
	return (WritePlan *) node;
}

/*
 * plan_nodes.c
 *		Node support for what the planner tells the executor.
 */
#include "postgres.h"

#include "planner/plan_nodes.h"

#define WRITE_PLAN_NAME "ddb write plan"
#define VIEW_LOCK_NAME "ddb view lock"

static void
copy_restriction(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	Restriction *to = (Restriction *) to_node;
	const Restriction *from = (const Restriction *) from_node;

	to->relid = from->relid;
	to->use = from->use;
	to->may_lag = from->may_lag;
	to->shows_ctid = from->shows_ctid;
	to->has_one_home = from->has_one_home;
	to->fragments = bms_copy(from->fragments);
	to->homes = bms_copy(from->homes);
	to->clauses = copyObject(from->clauses);
	to->key_index = from->key_index;
	to->key_values = list_copy(from->key_values);
	to->key_is_array = from->key_is_array;
	to->key_types = list_copy(from->key_types);
	to->row_values = list_copy(from->row_values);
	to->partners = copyObject(from->partners);
	to->nhomes = from->nhomes;
	if (from->home_sites != NULL)
		to->home_sites = memcpy(palloc(from->nhomes * sizeof(SiteSet)), from->home_sites,
								from->nhomes * sizeof(SiteSet));
}

static char *
copy_string(const char *string)
{
	return string ? pstrdup(string) : NULL;
}

static void
copy_link_query(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	LinkQuery  *to = (LinkQuery *) to_node;
	const LinkQuery *from = (const LinkQuery *) from_node;

	to->link = from->link;
	to->subject = copy_string(from->subject);
	to->sql = copy_string(from->sql);
	to->use = from->use;
	to->guards = list_copy(from->guards);
	to->fetch_size = from->fetch_size;
	to->member = from->member;
	to->small_sql = copy_string(from->small_sql);
	to->is_surely_small = from->is_surely_small;
}

static void
copy_legs_plan(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	LegsPlan   *to = (LegsPlan *) to_node;
	const LegsPlan *from = (const LegsPlan *) from_node;

	to->legs = copyObject(from->legs);
	to->values = copyObject(from->values);
	to->subqueries = copyObject(from->subqueries);
	to->restriction = copyObject(from->restriction);
	to->pruning_values = copyObject(from->pruning_values);
	to->view_conditions = copyObject(from->view_conditions);
}

static void
copy_key_filter(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	KeyFilter  *to = (KeyFilter *) to_node;
	const KeyFilter *from = (const KeyFilter *) from_node;
	ExtensibleNode node = to->node;

	*to = *from;
	to->node = node;
	to->columns = list_copy(from->columns);
	to->types = list_copy(from->types);
	to->null_matches = list_copy(from->null_matches);
}

static void
copy_scan_plan(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	ScanPlan   *to = (ScanPlan *) to_node;
	const ScanPlan *from = (const ScanPlan *) from_node;

	to->restriction = copyObject(from->restriction);
	to->link_query = copyObject(from->link_query);
	to->sql = copy_string(from->sql);
	for (int i = 0; i < lengthof(to->filtered_sql); i++)
		to->filtered_sql[i] = copy_string(from->filtered_sql[i]);
	to->columns = list_copy(from->columns);
	to->pushed_quals = copyObject(from->pushed_quals);
	to->order = copyObject(from->order);
	to->filter = copyObject(from->filter);
	to->routing = copyObject(from->routing);
	to->pruning_inputs = bms_copy(from->pruning_inputs);
	to->direct_inputs = bms_copy(from->direct_inputs);
	to->first_rows = from->first_rows;
	to->patience = from->patience;
	to->whole = copyObject(from->whole);
	to->varying_quals = copyObject(from->varying_quals);
	to->locks_rows = from->locks_rows;
	to->sets_tag = from->sets_tag;
	to->is_only_write = from->is_only_write;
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
	to->proviso = copyObject(from->proviso);
	to->tries_here_first = from->tries_here_first;
	to->may_spread = from->may_spread;
	to->cursor_options = from->cursor_options;
	to->is_generic = from->is_generic;
}

static void
copy_choice(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	CopyChoice *to = (CopyChoice *) to_node;
	const CopyChoice *from = (const CopyChoice *) from_node;

	to->query = copyObject(from->query);
	to->cursor_options = from->cursor_options;
	to->is_generic = from->is_generic;
	to->planned = copyObject(from->planned);
	to->view_generation = from->view_generation;
	to->relids = list_copy(from->relids);
	to->writes = from->writes;
	to->restrictions = copyObject(from->restrictions);
	to->values = copyObject(from->values);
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
	to->is_for_members = from->is_for_members;
	to->has_joins = from->has_joins;
	to->override = from->override;
	to->default_columns = bms_copy(from->default_columns);
	to->row_defaults = copyObject(from->row_defaults);
	to->reads_members = from->reads_members;
	to->view_conditions = copyObject(from->view_conditions);
	to->upsert = copyObject(from->upsert);
}

static void
copy_member_upsert(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	MemberUpsert *to = (MemberUpsert *) to_node;
	const MemberUpsert *from = (const MemberUpsert *) from_node;

	to->relid = from->relid;
	to->target = from->target;
	to->excluded = from->excluded;
	to->key_columns = bms_copy(from->key_columns);
	to->columns = list_copy(from->columns);
	to->assigned = copyObject(from->assigned);
	to->condition = copyObject(from->condition);
	to->values = copyObject(from->values);
}

static void
copy_view_lock(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	ViewLock   *to = (ViewLock *) to_node;
	const ViewLock *from = (const ViewLock *) from_node;

	to->relid = from->relid;
	to->conditions = copyObject(from->conditions);
}

static void
copy_workload_mark(ExtensibleNode *to_node, const ExtensibleNode *from_node)
{
	WorkloadMark *to = (WorkloadMark *) to_node;
	const WorkloadMark *from = (const WorkloadMark *) from_node;

	to->node.extnodename = from->node.extnodename;
	to->key = from->key;
	to->operands = copyObject(from->operands);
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
static const ExtensibleNodeMethods key_filter_methods =
NODE_METHODS("ddb key filter", KeyFilter, copy_key_filter);
static const ExtensibleNodeMethods link_query_methods =
NODE_METHODS("ddb link query", LinkQuery, copy_link_query);
static const ExtensibleNodeMethods legs_plan_methods =
NODE_METHODS("ddb legs plan", LegsPlan, copy_legs_plan);
static const ExtensibleNodeMethods route_methods =
NODE_METHODS("ddb route plan", Route, copy_route);
static const ExtensibleNodeMethods choice_methods =
NODE_METHODS("ddb choice of copies", CopyChoice, copy_choice);
static const ExtensibleNodeMethods write_plan_methods =
NODE_METHODS(WRITE_PLAN_NAME, WritePlan, copy_write_plan);
static const ExtensibleNodeMethods member_upsert_methods =
NODE_METHODS("ddb member upsert", MemberUpsert, copy_member_upsert);
static const ExtensibleNodeMethods view_lock_methods =
NODE_METHODS(VIEW_LOCK_NAME, ViewLock, copy_view_lock);
static const ExtensibleNodeMethods workload_mark_methods =
NODE_METHODS("ddb workload mark", WorkloadMark, copy_workload_mark);

void
plan_nodes_init(void)
{
	RegisterExtensibleNodeMethods(&restriction_methods);
	RegisterExtensibleNodeMethods(&scan_plan_methods);
	RegisterExtensibleNodeMethods(&key_filter_methods);
	RegisterExtensibleNodeMethods(&link_query_methods);
	RegisterExtensibleNodeMethods(&legs_plan_methods);
	RegisterExtensibleNodeMethods(&route_methods);
	RegisterExtensibleNodeMethods(&choice_methods);
	RegisterExtensibleNodeMethods(&write_plan_methods);
	RegisterExtensibleNodeMethods(&member_upsert_methods);
	RegisterExtensibleNodeMethods(&view_lock_methods);
	RegisterExtensibleNodeMethods(&workload_mark_methods);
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

KeyFilter *
make_key_filter(void)
{
	return make_node(&key_filter_methods);
}

LinkQuery *
make_link_query(void)
{
	return make_node(&link_query_methods);
}

LegsPlan *
make_legs_plan(void)
{
	return make_node(&legs_plan_methods);
}

Route *
make_route(void)
{
	return make_node(&route_methods);
}

CopyChoice *
make_copy_choice(void)
{
	return make_node(&choice_methods);
}

WritePlan *
make_write_plan(void)
{
	return make_node(&write_plan_methods);
}

MemberUpsert *
make_member_upsert(void)
{
	return make_node(&member_upsert_methods);
}

ViewLock *
make_view_lock(void)
{
	return make_node(&view_lock_methods);
}

List *
view_locks_of(const PlannedStmt *stmt)
{
	List	   *locks = NIL;
	ListCell   *cell;

	foreach(cell, stmt->invalItems)
	{
		ExtensibleNode *node = lfirst(cell);

		if (IsA(node, ExtensibleNode) && strcmp(node->extnodename, VIEW_LOCK_NAME) == 0)
			locks = lappend(locks, node);
	}
	return locks;
}

WorkloadMark *
make_workload_mark(void)
{
	return make_node(&workload_mark_methods);
}

/* A copy keeps the name's address, so that no statement pays for comparing it. */
bool
is_workload_mark(const Node *node)
{
	return IsA(node, ExtensibleNode) &&
		((const ExtensibleNode *) node)->extnodename == workload_mark_methods.extnodename;
}

static void *
private_of(const Plan *plan, const char *name)
{
	const CustomScan *scan = (const CustomScan *) plan;

	if (!IsA(plan, CustomScan) || strcmp(scan->methods->CustomName, name) != 0)
		return NULL;
	return linitial(scan->custom_private);
}

Route *
route_of(const Plan *plan)
{
	return private_of(plan, ROUTE_NODE_NAME);
}

CopyChoice *
copy_choice_of(const Plan *plan)
{
	return private_of(plan, CHOICE_NODE_NAME);
}

ScanPlan *
scan_plan_of(const Plan *plan)
{
	return private_of(plan, SCAN_NODE_NAME);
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

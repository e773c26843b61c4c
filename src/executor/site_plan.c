/*
 * site_plan.c
 *		Plans for the SQL that a site is asked to run on its own rows.
 *
 * The origin has checked the caller's privileges on the tables and applied row
 * security and views.  So the SQL is read as a superuser would read it, and then
 * planned and run as the caller, whose rights bind every function in it.
 * PostgreSQL's plan cache would read it again as the caller after a change.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/session.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/site_parallel.h"
#include "executor/site_plan.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "parser/analyze.h"
#include "parser/parsetree.h"
#include "planner/input_statistics.h"
#include "planner/planner.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "transaction/pending.h"
#include "transaction/serve.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#define MAX_CACHED_PLANS 128

typedef struct SitePlan
{
	dlist_node	link;			/* most recently used first */
	MemoryContext context;
	uint32		hash;
	int			key_length;
	char	   *key;
	PlannedStmt *stmt;
	bool		is_valid;
	int			users;
} SitePlan;

static dlist_head plans = DLIST_STATIC_INIT(plans);
static uint64 invalidations = 0;

static void
on_relation_change(Datum arg, Oid relid)
{
	dlist_iter	iter;

	invalidations++;
	dlist_foreach(iter, &plans)
	{
		SitePlan   *plan = dlist_container(SitePlan, link, iter.cur);

		if (!OidIsValid(relid) || list_member_oid(plan->stmt->relationOids, relid))
			plan->is_valid = false;
	}
}

static void
on_object_change(Datum arg, int cacheid, uint32 hash)
{
	on_relation_change(arg, InvalidOid);
}

void
site_plan_init(void)
{
	static const int caches[] = {PROCOID, TYPEOID, NAMESPACEOID, OPEROID,
	AMOPOPID, AUTHOID, AUTHMEMROLEMEM, FOREIGNSERVEROID};

	CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	for (int i = 0; i < lengthof(caches); i++)
		CacheRegisterSyscacheCallback(caches[i], on_object_change, (Datum) 0);
}

static PlannedStmt *
build_member_plan(const SiteQuery *query, ParamListInfo params)
{
	SavedRole	role = role_assume(BOOTSTRAP_SUPERUSERID);
	int			nest_level = settings_pin();
	Query	   *parsed =
		parse_analyze_fixedparams(linitial_node(RawStmt, pg_parse_query(query->sql)),
							  query->sql, query->params.types, query->params.count, NULL);
	RangeTblEntry *target = rt_fetch(parsed->resultRelation, parsed->rtable);
	Oid			relid = target->relid;
	List	   *rewritten;

	settings_unpin(nest_level);
	role_restore(role);
	rights_of_entry(parsed, target)->checkAsUser = query->check_as;
	rewritten = pg_rewrite_query(parsed);
	if (list_length(rewritten) != 1 || linitial_node(Query, rewritten)->querySource != QSRC_ORIGINAL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot write through a partitioned view to table \"%s\", which has rules", get_rel_name(relid)));
	return pg_plan_query(linitial(rewritten), query->sql, 0, params);
}

static PlannedStmt *
plan_with_inputs(const SiteQuery *query, Query *parsed, int options, ParamListInfo params)
{
	PlannedInputs *outer = planned_inputs;
	PlannedInputs inputs = {query->inputs};
	PlannedStmt *stmt;

	planned_inputs = &inputs;
	options = (query->is_global ? 0 : options) | (query->may_lag ? CURSOR_OPT_MAY_LAG : 0);
	PG_TRY();
	{
		stmt = query->is_global ?
			plan_by_strategy(parsed, query->sql, options, params, query->strategy) :
			plan_locally(parsed, query->sql, options, params);
	}
	PG_FINALLY();
	{
		planned_inputs = outer;
	}
	PG_END_TRY();
	return stmt;
}

/*
 * The origin marks with an OFFSET each subquery that hides rows.  That alone would
 * let the planner try the operators around it on those rows' statistics.
 */
static bool
raise_barriers(Node *node, void *context)
{
	RangeTblEntry *rte = (RangeTblEntry *) node;

	if (node != NULL && IsA(node, Query))
		return query_tree_walker((Query *) node, raise_barriers, context, QTW_EXAMINE_RTES_BEFORE);
	if (node == NULL || !IsA(node, RangeTblEntry))
		return expression_tree_walker(node, raise_barriers, context);
	rte->security_barrier |= rte->rtekind == RTE_SUBQUERY && rte->subquery->limitOffset != NULL;
	return false;
}

/* A name without a schema is that of an input or a WITH query. */
static bool
await_tables(Node *node, void *context)
{
	if (node != NULL && IsA(node, RangeVar) && ((RangeVar *) node)->schemaname != NULL)
		(void) find_served_relation((RangeVar *) node, NoLock);
	return raw_expression_tree_walker(node, await_tables, context);
}

static RawStmt *
parse_site_sql(const char *sql)
{
	RawStmt    *raw = linitial_node(RawStmt, pg_parse_query(sql));

	if (pending_may_exist())
		(void) await_tables(raw->stmt, NULL);
	return raw;
}

static PlannedStmt *
build_site_plan(const SiteQuery *query, int options, ParamListInfo params)
{
	SavedRole	role = role_assume(BOOTSTRAP_SUPERUSERID);
	int			nest_level = settings_pin();
	RawStmt    *raw = parse_site_sql(query->sql);
	List	   *rewritten = pg_analyze_and_rewrite_fixedparams(raw, query->sql, query->params.types,
															   query->params.count, query->inputs);
	PlannedStmt *stmt;
	ListCell   *cell;

	settings_unpin(nest_level);
	role_restore(role);

	(void) raise_barriers(linitial(rewritten), NULL);
	stmt = plan_with_inputs(query, linitial(rewritten), options, params);
	foreach(cell, rights_of_statement(stmt))
		((RelationRights *) lfirst(cell))->checkAsUser = BOOTSTRAP_SUPERUSERID;
	return stmt;
}

static PlannedStmt *
build_plan(const SiteQuery *query, ParamListInfo params)
{
	PlannedStmt *stmt;

	if (query->is_for_member)
		return build_member_plan(query, params);
	if (query->starts_fast)
		return build_site_plan(query, CURSOR_OPT_FAST_PLAN, params);
	stmt = build_site_plan(query,
						   !query->is_serial && parallel_is_available() ?
						   CURSOR_OPT_PARALLEL_OK :
						   0,
						   params);
	return stmt->parallelModeNeeded && !parallel_plan_is_usable(stmt) ?
		build_site_plan(query, 0, params) :
		stmt;
}

/* Inlined functions make a plan depend on the role and its search_path. */
static void
make_key(StringInfo key, const SiteQuery *query)
{
	Oid			roles[] = {GetUserId(), query->may_lag, query->starts_fast, query->is_for_member,
		query->is_for_member ? query->check_as : InvalidOid, row_security,
	query->is_serial ? 0 : max_parallel_workers_per_gather};

	initStringInfo(key);
	appendBinaryStringInfo(key, query->sql, (int) strlen(query->sql) + 1);
	appendBinaryStringInfo(key, namespace_search_path, (int) strlen(namespace_search_path) + 1);
	appendBinaryStringInfo(key, (char *) roles, sizeof(roles));
	appendBinaryStringInfo(key, (char *) query->params.types, query->params.count * sizeof(Oid));
}

static bool
lock_tables(SitePlan *plan)
{
	ListCell   *cell;

	foreach(cell, plan->stmt->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION)
			LockRelationOid(rte->relid, rte->rellockmode);
	}
	return plan->is_valid;
}

static SitePlan *
find_plan(const StringInfoData *key, uint32 hash)
{
	dlist_iter	iter;

	dlist_foreach(iter, &plans)
	{
		SitePlan   *plan = dlist_container(SitePlan, link, iter.cur);

		if (plan->hash == hash && plan->is_valid && plan->key_length == key->len &&
			memcmp(plan->key, key->data, key->len) == 0)
			return lock_tables(plan) ? plan : NULL;
	}
	return NULL;
}

static void
evict_plans(void)
{
	dlist_mutable_iter iter;
	int			kept = 0;

	dlist_foreach_modify(iter, &plans)
	{
		SitePlan   *plan = dlist_container(SitePlan, link, iter.cur);

		if (plan->users > 0 || (plan->is_valid && ++kept < MAX_CACHED_PLANS))
			continue;
		dlist_delete(&plan->link);
		MemoryContextDelete(plan->context);
	}
}

static void
keep_plan(const StringInfoData *key, uint32 hash, const PlannedStmt *stmt)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb site plan",
												  ALLOCSET_START_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	SitePlan   *plan = palloc0(sizeof(SitePlan));

	plan->context = context;
	plan->hash = hash;
	plan->key_length = key->len;
	plan->key = memcpy(palloc(key->len), key->data, key->len);
	plan->stmt = copyObject(unconstify(PlannedStmt *, stmt));
	plan->is_valid = true;
	MemoryContextSwitchTo(caller);

	evict_plans();
	MemoryContextSetParent(context, CacheMemoryContext);
	dlist_push_head(&plans, &plan->link);
}

static void
release_plan(void *plan)
{
	((SitePlan *) plan)->users--;
}

static PlannedStmt *
use_plan(SitePlan *plan)
{
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));

	callback->func = release_plan;
	callback->arg = plan;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	plan->users++;
	dlist_move_head(&plans, &plan->link);
	return plan->stmt;
}

PlannedStmt *
site_plan_get(const SiteQuery *query, ParamListInfo params)
{
	uint64		invalidations_before = invalidations;
	StringInfoData key;
	PlannedStmt *stmt;
	SitePlan   *plan;
	uint32		hash;

	if (!query->is_generic || query->inputs != NULL || query->is_global)
		return build_plan(query, params);

	make_key(&key, query);
	hash = hash_bytes((unsigned char *) key.data, key.len);
	plan = find_plan(&key, hash);
	if (plan != NULL)
		return use_plan(plan);

	stmt = build_plan(query, NULL);
	if (invalidations == invalidations_before && !stmt->transientPlan)
		keep_plan(&key, hash, stmt);
	return stmt;
}

/*
 * replica_calls.c
 *		The SQL functions that refresh, repair and promote replicas, and set their policies.
 */
#include "postgres.h"

#include "catalog/partitions.h"
#include "catalog/pg_proc.h"
#include "catalog/placement.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "commands/definition.h"
#include "commands/group_remnants.h"
#include "commands/layout.h"
#include "commands/locking.h"
#include "commands/replicas.h"
#include "compat.h"
#include "executor/choice.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "replication/catch_up.h"
#include "replication/policy.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/timestamp.h"

#define SHORTEST_REFRESH_MS 100

PG_FUNCTION_INFO_V1(ddb_refresh);
PG_FUNCTION_INFO_V1(ddb_refresh_every);
PG_FUNCTION_INFO_V1(ddb_resolve_conflicts);
PG_FUNCTION_INFO_V1(ddb_forget_conflicts);
PG_FUNCTION_INFO_V1(ddb_repair);
PG_FUNCTION_INFO_V1(ddb_promote);

static GlobalTable *
owned_table(FunctionCallInfo fcinfo, const char *action)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");

	require_ownership(relid);
	PreventCommandIfReadOnly(action);
	LockRelationOid(relid, AccessShareLock);
	return table_require(relid);
}

static void
require_mode(const GlobalTable *table, Replication mode)
{
	if (!(table->modes & MODE_BIT(mode)))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" has no replicas with replication \"%s\"", get_rel_name(table->relid),
					   replication_names[mode]),
				errhint("See the view ddb.fragments."));
}

/* NO_SITE for a null. */
static int
holder_argument(FunctionCallInfo fcinfo, int number, const GlobalTable *table)
{
	int			site = PG_ARGISNULL(number) ? NO_SITE : site_lookup(text_to_cstring(PG_GETARG_TEXT_PP(number)), false);
	SiteSet		holders = 0;
	ListCell   *cell;

	foreach(cell, table->groups ? table->layout.fragments : table->fragments)
		holders |= holders_of(lfirst(cell));
	if (site != NO_SITE && !SITE_IN(site, holders))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("site \"%s\" has no copy of table \"%s\"", site_name(site), get_rel_name(table->relid)));
	return site;
}

Datum
ddb_refresh(PG_FUNCTION_ARGS)
{
	GlobalTable *table = owned_table(fcinfo, "ddb.refresh");
	int			site = holder_argument(fcinfo, 1, table);

	require_mode(table, REPLICATE_SNAPSHOT);
	require_read_committed("refresh replicas");
	refresh_copies(storing_family(list_make1_oid(table->relid), MODE_BIT(REPLICATE_SNAPSHOT)),
				   site == NO_SITE ? ANY_SITE : SITE_BIT(site));
	PG_RETURN_VOID();
}

static GlobalTable *
table_to_set_policy(FunctionCallInfo fcinfo, const char *action, Replication mode)
{
	GlobalTable *table = owned_table(fcinfo, action);

	require_mode(table, mode);
	if (table_with_policy(table->relid) != table->relid)
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("table \"%s\" is only a part of table \"%s\"", get_rel_name(table->relid),
					   get_rel_name(table_with_policy(table->relid))),
				errhint("Name that one instead."));
	lock_federation();
	return table;
}

Datum
ddb_refresh_every(PG_FUNCTION_ARGS)
{
	GlobalTable *table = table_to_set_policy(fcinfo, "ddb.refresh_every", REPLICATE_SNAPSHOT);
	Policy		policy = policy_read(table->relid);
	double		ms = PG_ARGISNULL(1) ? 0 :
		1000 * DatumGetFloat8(DirectFunctionCall2(interval_part, CStringGetTextDatum("epoch"), PG_GETARG_DATUM(1)));

	if (!PG_ARGISNULL(1) && (ms < SHORTEST_REFRESH_MS || ms > 1000.0 * SECS_PER_YEAR * 100))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the interval must be between %d ms and 100 years", SHORTEST_REFRESH_MS),
				errhint("A null interval ends the refreshing."));
	policy.refresh_ms = (int64) ms;
	policy_send(table->relid, &policy, federation_require()->sites);
	PG_RETURN_VOID();
}

static char *
share_resolver(Oid function, const GlobalTable *table)
{
	Oid			type = table->desc->tdtypeid;
	Oid		   *arguments;
	int			count;

	if (get_func_signature(function, &arguments, &count) != type || count != 2 || arguments[0] != type ||
		arguments[1] != type || get_func_retset(function) || get_func_prokind(function) != PROKIND_FUNCTION ||
		func_volatile(function) != PROVOLATILE_IMMUTABLE)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("function %s cannot resolve the conflicts of table \"%s\"", format_procedure(function),
					   get_rel_name(table->relid)),
				errhint("It must be IMMUTABLE, take two rows of the table, and return one."));
	if (!may_execute(function, GetUserId()))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, get_func_name(function));
	definition_send_expression((Node *) makeFuncExpr(function, type, NIL, InvalidOid, InvalidOid,
													 COERCE_EXPLICIT_CALL), other_sites());
	return format_procedure_qualified(function);
}

Datum
ddb_resolve_conflicts(PG_FUNCTION_ARGS)
{
	GlobalTable *table = table_to_set_policy(fcinfo, "ddb.resolve_conflicts", REPLICATE_MERGE);
	Policy		policy = policy_read(table->relid);
	ListCell   *cell;

	policy.priority = NIL;
	foreach(cell, PG_ARGISNULL(1) ? NIL : array_argument(PG_GETARG_DATUM(1), "priority"))
		policy.priority = lappend(policy.priority,
								  pstrdup(site_name(site_lookup(text_to_cstring(lfirst(cell)), false))));
	policy.resolver = PG_ARGISNULL(2) ? NULL : share_resolver(PG_GETARG_OID(2), table);
	policy_send(table->relid, &policy, federation_require()->sites);
	PG_RETURN_VOID();
}

Datum
ddb_forget_conflicts(PG_FUNCTION_ARGS)
{
	ListCell   *cell;

	foreach(cell, owned_table(fcinfo, "ddb.forget_conflicts")->leaves)
		catalog_delete_of_relation(CATALOG_CONFLICT, lfirst_oid(cell));
	PG_RETURN_VOID();
}

/* Another copy that every write has reached; or else the primary. */
static int
other_current_copy(const Home *home, int site)
{
	SiteSet		others = home->sites & ~SITE_BIT(site);

	return others == 0 || SITE_IN(home->primary, others) ? home->primary : site_set_next(others, 0);
}

/* A primary that is named follows one of its synchronous replicas. */
static int64
repair_site(List *relids, int site)
{
	List	   *comparisons = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		for (int i = 0; i < table->nhomes; i++)
		{
			const Home *home = &table->homes[i];

			if (SITE_IN(site, home->holders) && home->replication != REPLICATE_MERGE &&
				other_current_copy(home, site) != site)
				comparisons = compare_home(comparisons, table->relid, i, other_current_copy(home, site), site);
		}
	}
	return make_copies_equal(comparisons, false);
}

Datum
ddb_repair(PG_FUNCTION_ARGS)
{
	GlobalTable *table = owned_table(fcinfo, "ddb.repair");
	int			site = holder_argument(fcinfo, 1, table);
	List	   *family = storing_family(list_make1_oid(table->relid), ~0);
	int64		changed;

	require_read_committed("repair copies");
	lock_tables_everywhere(family, ShareRowExclusiveLock);
	if (site == NO_SITE)
	{
		int			mended;

		changed = catch_up_copies(family, ~0);
		mended = mend_remnants(table);
		if (mended > 0)
			(void) catch_up_copies(family, ~0);
		PG_RETURN_INT64(changed + mended);
	}
	(void) confirm_copies(family, false, NULL);
	changed = repair_site(family, site);
	PG_RETURN_INT64(changed + mend_merged_copy(storing_family(family, MODE_BIT(REPLICATE_MERGE)), site));
}

Datum
ddb_promote(PG_FUNCTION_ARGS)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");
	List	   *tied = layout_lock_online(list_make1_oid(relid));
	GlobalTable *table = table_require(relid);
	int			site = holder_argument(fcinfo, 1, table);

	require_not_null(site == NO_SITE, "site");
	while (table->parent != NULL)
		table = table->parent;
	if (table->relid != relid)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot promote a copy of table \"%s\" by itself", get_rel_name(relid)),
				errdetail("Its rows are stored with those of table \"%s\".", get_rel_name(table->relid)),
				errhint("Promote that table, and all that are derived from it follow."));
	layout_promote(relid, site, tied);
	PG_RETURN_VOID();
}

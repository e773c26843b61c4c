/*
 * policy.c
 *		What a table's owner has set for its replicas.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/partitions.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "miscadmin.h"
#include "replication/policy.h"
#include "storage/lmgr.h"
#include "transaction/launcher.h"
#include "transaction/site_sql.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/regproc.h"
#include "utils/timestamp.h"

typedef enum PolicyColumn
{
	POLICY_RELATION,
	POLICY_REFRESH_MS,
	POLICY_PRIORITY,
	POLICY_RESOLVER
} PolicyColumn;

Oid
table_with_policy(Oid relid)
{
	Oid			whole = split_table_of(relid);

	return OidIsValid(whole) ? whole : partition_root(relid);
}

Policy
policy_read(Oid relid)
{
	CatalogRow *row = catalog_read_one(CATALOG_POLICY, ObjectIdGetDatum(table_with_policy(relid)));
	Policy		policy = {0};
	Datum	   *names;
	int			count;

	if (row == NULL)
		return policy;
	policy.refresh_ms = DatumGetInt64(row->values[POLICY_REFRESH_MS]);
	deconstruct_array(DatumGetArrayTypeP(row->values[POLICY_PRIORITY]), TEXTOID, -1, false, TYPALIGN_INT,
					  &names, NULL, &count);
	for (int i = 0; i < count; i++)
		policy.priority = lappend(policy.priority, TextDatumGetCString(names[i]));
	if (!row->isnull[POLICY_RESOLVER])
		policy.resolver = TextDatumGetCString(row->values[POLICY_RESOLVER]);
	return policy;
}

void
policy_send(Oid relid, const Policy *policy, SiteSet sites)
{
	char	   *table = quote_literal_cstr(qualified_relation_name(relid));
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, policy->priority)
		names = lappend(names, quote_literal_cstr(lfirst(cell)));
	site_sql_all(sites, AS_SUPERUSER, SQL_WRITES,
				 psprintf("DELETE FROM ddb.policy_catalog WHERE relation = %s::regclass; "
						  "INSERT INTO ddb.policy_catalog VALUES (%s, " INT64_FORMAT ", ARRAY[%s]::text[], %s)",
						  table, table, policy->refresh_ms, join_strings(names, ", "),
						  policy->resolver ? quote_literal_cstr(policy->resolver) : "NULL"));
	site_sql_all(sites, AS_SUPERUSER, SQL_WRITES, "SELECT ddb.schedule_refresh()");
}

void
schedule_refresh(void)
{
	LockRelationOid(catalog_relid(CATALOG_POLICY), RowExclusiveLock);
	(void) launcher_request(MyDatabaseId, JOB_REFRESH, GetCurrentTimestamp());
}

PG_FUNCTION_INFO_V1(ddb_schedule_refresh);
Datum
ddb_schedule_refresh(PG_FUNCTION_ARGS)
{
	schedule_refresh();
	PG_RETURN_VOID();
}

void
await_policies(void)
{
	LockRelationOid(catalog_relid(CATALOG_POLICY), ShareLock);
	UnlockRelationOid(catalog_relid(CATALOG_POLICY), ShareLock);
}

Oid
policy_resolver(const Policy *policy)
{
	SavedRole	role = role_assume(BOOTSTRAP_SUPERUSERID);
	int			nest_level = settings_pin();
	Oid			function = DatumGetObjectId(DirectFunctionCall1(regprocedurein,
																CStringGetDatum(policy->resolver)));

	settings_unpin(nest_level);
	role_restore(role);
	return function;
}

List *
policy_resolvers(void)
{
	List	   *resolvers = NIL;
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_POLICY))
	{
		Oid			relid = DatumGetObjectId(((CatalogRow *) lfirst(cell))->values[POLICY_RELATION]);
		Policy		policy = policy_read(relid);

		if (policy.resolver != NULL)
			resolvers = lappend(resolvers, list_make2_oid(relid, policy_resolver(&policy)));
	}
	return resolvers;
}

void
policy_store_resolver(Oid relid, Oid function)
{
	CatalogRow *row = catalog_read_one(CATALOG_POLICY, ObjectIdGetDatum(relid));

	if (row == NULL)
		return;
	row->isnull[POLICY_RESOLVER] = !OidIsValid(function);
	if (OidIsValid(function))
		row->values[POLICY_RESOLVER] = CStringGetTextDatum(format_procedure_qualified(function));
	catalog_store(CATALOG_POLICY, row, row->values, row->isnull);
	CommandCounterIncrement();
}

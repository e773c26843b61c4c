/*
 * doctor_health.c
 *		The faults that a site can see in its settings and views.
 */
#include "postgres.h"

#include "commands/local_sql.h"
#include "monitor/doctor.h"
#include "transaction/launcher.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"

typedef struct HealthCheck
{
	const char *problem;
	const char *sql;			/* gives a detail for each fault; it can read
								 * the table "given" */
	const char *fix;
} HealthCheck;

/* Of something that runs out, nine tenths in use count as a fault. */
static const HealthCheck checks[] = {
	{"set-up",
		"SELECT 'max_worker_processes is ' || setting FROM pg_settings"
		" WHERE name = 'max_worker_processes' AND setting::int < " CppAsString2(RESERVED_WORKER_SLOTS),
	"Set max_worker_processes to at least " CppAsString2(RESERVED_WORKER_SLOTS) ", and restart the server."},
	{"set-up",
		"SELECT 'the ddb launcher is not running, so nothing in doubt settles' WHERE NOT pg_is_in_recovery()"
		" AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'ddb launcher')",
	"See the server's log; if it is out of worker slots, raise max_worker_processes."},
	{"set-up",
		"SELECT 'the database does not have ddb in its session_preload_libraries' FROM ddb.federation_catalog"
		" WHERE NOT EXISTS (SELECT FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) s"
		"  WHERE datname = current_database() AND setrole = 0 AND s ~ '^session_preload_libraries=.*\\mddb\\M')",
	"Add it with ALTER DATABASE ... SET, so that a server started without ddb refuses global tables."},
	{"capacity",
		"SELECT format('%s of %s connections are in use', count(*), current_setting('max_connections'))"
		" FROM pg_stat_activity WHERE backend_type = 'client backend'"
		" HAVING count(*) >= 0.9 * current_setting('max_connections')::int",
	"Raise max_connections to cover the clients of all sites, or lower ddb.idle_timeout at the others."},
	{"capacity",
		"SELECT format('%s of %s prepared transactions are in use', count(*), current_setting('max_prepared_transactions'))"
		" FROM pg_prepared_xacts HAVING count(*) >= greatest(0.9 * current_setting('max_prepared_transactions')::int, 1)",
	"Raise max_prepared_transactions to at least max_connections, and restart the server."},
	{"collation",
		"SELECT format('the database''s indexes were built under collation version %s, but the system has %s',"
		"  datcollversion, pg_database_collation_actual_version(oid)) FROM pg_database"
		" WHERE datname = current_database() AND datcollversion <> pg_database_collation_actual_version(oid)",
	"Run REINDEX DATABASE, and then ALTER DATABASE ... REFRESH COLLATION VERSION."},
	{"collation",
		"SELECT format('collation %s was at version %s, but the system has %s', oid::regcollation, collversion,"
		"  pg_collation_actual_version(oid)) FROM pg_collation"
		" WHERE CASE WHEN oid IN (SELECT attcollation FROM pg_attribute JOIN ddb.layout_catalog ON attrelid = relation)"
		"  THEN collversion <> pg_collation_actual_version(oid) END",
	"Rebuild the indexes that use it, and then run ALTER COLLATION ... REFRESH VERSION."},
	{"transaction",
		"SELECT format('transaction %s has been in doubt since %s: %s', gid, since, reason)"
		" FROM ddb.transactions WHERE state = 'in doubt'",
	"Bring back the site or link that it waits for; it then settles by itself."},
	{"transaction",
		"SELECT format('transaction %s has been prepared since %s', gid, prepared) FROM pg_prepared_xacts, given"
		" WHERE database = current_database() AND prepared < clock_timestamp() - patience"
		"  AND gid NOT IN (SELECT gid FROM ddb.transactions WHERE state = 'in doubt')",
	"If ddb.transactions lists it, see why its origin is slow to commit; otherwise commit it or roll it back."},
	{"transaction",
		"SELECT format('process %s has had a distributed transaction open since %s', pid, since)"
		" FROM ddb.transactions, given WHERE state = 'open' AND origin IS NOT DISTINCT FROM ddb.local_site()"
		"  AND pid <> pg_backend_pid() AND since < clock_timestamp() - patience",
	"End it, as it holds back vacuum and keeps its locks at every site that it has used."},
	{"stale copy",
		"SELECT format('site %s cannot take the changes made here: %s', name, error)"
		" FROM ddb.feed_catalog JOIN ddb.site_catalog USING (site) WHERE error IS NOT NULL",
	"Mend what fails at that site; its replicas are then rebuilt by themselves."},
	{"link",
		"SELECT DISTINCT format('the far CHECK constraints of %s have changed', relation) FROM ddb.stale_catalog",
	"Call ddb.link() again."},
};

List *
health_faults(const char *patience)
{
	int			here = federation_get() ? local_site() : NO_SITE;
	List	   *faults = NIL;
	ListCell   *cell;

	(void) local_sql("SELECT pg_stat_clear_snapshot()");
	for (int i = 0; i < lengthof(checks); i++)
	{
		foreach(cell, local_sql("WITH given (patience) AS (SELECT %s::interval) %s",
								quote_literal_cstr(patience), checks[i].sql))
			faults = lappend(faults, make_fault(checks[i].problem, here, lfirst(cell), checks[i].fix));
	}
	return faults;
}

List *
copy_faults(const char *patience)
{
	return site_sql(local_site(), AS_SUPERUSER, SQL_READS,
					psprintf("SELECT 'stale copy', site,"
							 "  format('its copy of fragment %%s of %%s %%s', fragment, relation,"
							 "   CASE state WHEN 'stale' THEN 'has missed writes' ELSE 'lags by ' || date_trunc('second', lag) END),"
							 "  format('Mend any other fault of that site, and see its log; if this one stays, run SELECT ddb.repair(%%L, %%L).',"
							 "   relation, site)"
							 " FROM ddb.copies WHERE state = 'stale' OR state = 'lagging' AND lag > %s::interval",
							 quote_literal_cstr(patience)));
}

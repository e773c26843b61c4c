/*
 * blocking.c
 *		The parts of the view ddb.blocking.
 *
 * Unlike the deadlock detector's graph, it has only direct waits, and those of
 * purely local transactions too.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "monitor/rows.h"

/*
 * A backend that works for another site stands for the session there.  One that
 * waits for a row holds that row's tuple lock, which tells the table.
 */
static const char *const waits_sql =
"WITH locks AS MATERIALIZED (SELECT * FROM pg_locks),"
"  open AS MATERIALIZED (SELECT * FROM ddb.open_transactions())"
" SELECT coalesce(wt.origin, ddb.local_site()), coalesce(wt.origin_pid, w.pid),"
"  coalesce(bt.origin, p.origin, ddb.local_site()), coalesce(bt.origin_pid, nullif(b.pid, 0)), x.gid,"
"  w.locktype, w.mode,"
"  coalesce(w.relation, (SELECT min(relation) FROM locks WHERE pid = w.pid AND locktype = 'tuple'))::regclass,"
"  w.waitstart"
" FROM locks w"
" JOIN pg_stat_get_activity(w.pid) a ON a.datid = (SELECT oid FROM pg_database WHERE datname = current_database())"
" CROSS JOIN LATERAL (SELECT DISTINCT unnest(pg_blocking_pids(w.pid))) b (pid)"
" LEFT JOIN open wt ON wt.pid = w.pid"
" LEFT JOIN open bt ON bt.pid = b.pid"
" LEFT JOIN LATERAL ("
"  SELECT DISTINCT gid FROM locks h"
"  JOIN locks own ON own.pid IS NULL AND own.virtualtransaction = h.virtualtransaction"
"  JOIN pg_prepared_xacts ON transaction = own.transactionid"
"  WHERE b.pid = 0 AND h.pid IS NULL"
"   AND (h.locktype, h.database, h.relation, h.transactionid, h.classid, h.objid) IS NOT DISTINCT FROM"
"       (w.locktype, w.database, w.relation, w.transactionid, w.classid, w.objid)) x ON true"
" LEFT JOIN ddb.prepared_transactions() p ON p.gid = x.gid"
" WHERE NOT w.granted";

static const char *const sessions_sql =
"SELECT pid, usename, state, query FROM pg_stat_activity WHERE datname = current_database()";

PG_FUNCTION_INFO_V1(ddb_site_waits);

Datum
ddb_site_waits(PG_FUNCTION_ARGS)
{
	SiteSet		sites = answering_sites();
	SiteSet		silent = sites != 0 ? other_sites() & ~sites : 0;

	foreach_site(site, silent)
		ereport(WARNING,
				errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the waits at site \"%s\" are left out, as it could not be reached", site_name(site)));
	return return_rows(fcinfo, rows_of_sites(sites, AS_SUPERUSER, waits_sql));
}

PG_FUNCTION_INFO_V1(ddb_site_sessions);

/* Each server decides whose statements the role may read. */
Datum
ddb_site_sessions(PG_FUNCTION_ARGS)
{
	return return_rows(fcinfo, rows_of_sites(answering_sites(), GetUserId(), sessions_sql));
}

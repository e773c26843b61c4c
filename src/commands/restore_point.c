/*
 * restore_point.c
 *		A moment to which every site can be recovered.
 */
#include "postgres.h"

#include "catalog/table.h"
#include "commands/arguments.h"
#include "commands/locking.h"
#include "commands/sites.h"
#include "funcapi.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"

PG_FUNCTION_INFO_V1(ddb_create_restore_point);

/*
 * Holding back only the commits at several sites would not do.  A key can be
 * deleted at one site and then inserted at another, each by a local commit.
 */
Datum
ddb_create_restore_point(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	char	   *name = TextDatumGetCString(required_argument(fcinfo, 0, "name"));
	char	   *sql = psprintf("SELECT pg_create_restore_point(%s)", quote_literal_cstr(name));
	List	   *requests = NIL;
	ListCell   *cell;

	require_site_manager();
	InitMaterializedSRF(fcinfo, 0);
	lock_federation();
	lock_tables_everywhere(global_table_oids(), ShareLock);

	foreach_site(site, federation_require()->sites)
		requests = lappend(requests, site_sql_request(site, AS_SUPERUSER, SQL_READS, sql));
	requests_send(requests);
	foreach(cell, requests)
	{
		Request    *request = lfirst(cell);
		Datum		values[] = {CStringGetTextDatum(site_name(request->site)),
		DirectFunctionCall1(pg_lsn_in, CStringGetDatum(only_value(site_sql_rows(request), false)))};
		bool		isnull[] = {false, false};

		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}

	/* Nothing else would flush it, or have it archived. */
	site_sql_all(federation_require()->sites, AS_SUPERUSER, SQL_READS, "SELECT pg_switch_wal()");
	return (Datum) 0;
}

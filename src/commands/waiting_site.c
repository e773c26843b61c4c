/*
 * waiting_site.c
 *		Reading another site that has yet to rejoin, and so serves no request.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/backup_time.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/sites.h"
#include "commands/waiting_site.h"
#include "funcapi.h"
#include "transaction/fence.h"
#include "transaction/inquiry.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/guc.h"

static bool has_lifted_fence = false;

static bool
is_waiting(void)
{
	Fence		fence = fence_known();

	return fence != FENCE_NONE && fence != FENCE_REMOVED;
}

PG_FUNCTION_INFO_V1(ddb_backup_time);
Datum
ddb_backup_time(PG_FUNCTION_ARGS)
{
	require_preloaded();
	PG_RETURN_INT64(is_waiting() ? backup_time() : 0);
}

TimestampTz
waiting_site_time(int site)
{
	Inquiry    *inquiry = inquiry_at_site(site);
	PGresult   *rows;

	inquiries_ask_once(list_make1(inquiry),
					   psprintf("SELECT ddb.backup_time() FROM ddb.federation_catalog WHERE id = '" INT64_FORMAT "'"
								" AND local_site = %d AND NOT pg_catalog.pg_is_in_recovery()",
								(int64) federation_require()->id, site), ddb_connect_timeout);
	rows = inquiry_rows(inquiry, 0, 1);
	return PQntuples(rows) == 1 ? pg_strtoint64(PQgetvalue(rows, 0, 0)) : 0;
}

static void
refuse_commit(XactEvent event, void *arg)
{
	if (has_lifted_fence && (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
				errmsg("cannot commit a transaction that has read a fenced database"));
	has_lifted_fence = false;
}

static List *
run_here(Oid relid, const char *sql)
{
	return OidIsValid(relid) ? site_sql(local_site(), relation_owner(relid), SQL_AS_OWNER | SQL_MAY_LAG, sql) :
		site_sql(local_site(), AS_SUPERUSER, SQL_READS, sql);
}

/* Returns the values of all rows, one after another. */
PG_FUNCTION_INFO_V1(ddb_read_backup);
Datum
ddb_read_backup(PG_FUNCTION_ARGS)
{
	static bool is_registered = false;
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell   *row;
	ListCell   *cell;

	require_site_manager();
	require_preloaded();
	if (!is_registered)
		RegisterXactCallback(refuse_commit, NULL);
	is_registered = true;
	if (is_waiting())
	{
		has_lifted_fence = true;
		fence_lift();
	}
	if (!has_lifted_fence)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this database is not waiting to rejoin"));

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach(row, run_here(PG_GETARG_OID(0), text_to_cstring(PG_GETARG_TEXT_PP(1))))
	{
		foreach(cell, lfirst(row))
		{
			bool		isnull = lfirst(cell) == NULL;
			Datum		value = isnull ? (Datum) 0 : CStringGetTextDatum(lfirst(cell));

			tuplestore_putvalues(result->setResult, result->setDesc, &value, &isnull);
		}
	}
	return (Datum) 0;
}

Connection *
waiting_site_open(int site)
{
	return connection_open(site_name(site), site_options(site));
}

static void
begin_reading(Connection *waiting)
{
	connections_establish(list_make1(waiting));
	if (connection_is_lost(waiting))
		connection_raise(waiting, NULL);
	connection_post(waiting, "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE");
	connection_post(waiting, psprintf("SET LOCAL lock_timeout = %s", quote_literal_cstr(GetConfigOption("lock_timeout", false, false))));
}

List *
waiting_site_sql(Connection *waiting, Oid relid, const char *sql, int ncolumns)
{
	List	   *rows = NIL;
	PGresult   *values;

	if (waiting == NULL)
		return checked_rows(run_here(relid, sql), ncolumns, ncolumns);
	if (!connection_in_transaction(waiting))
		begin_reading(waiting);
	sql = psprintf("SELECT * FROM ddb.read_backup(%s, %s)",
				   quote_literal_cstr(OidIsValid(relid) ? qualified_relation_name(relid) : "-"), quote_literal_cstr(sql));
	values = command_result(connection_query(waiting, sql, 0, NULL));
	require_well_formed(PQnfields(values) == 1, "row");
	for (int i = 0; i < PQntuples(values); i++)
	{
		if (i % ncolumns == 0)
			rows = lappend(rows, NIL);
		llast(rows) = lappend(llast(rows), PQgetisnull(values, i, 0) ? NULL : pstrdup(PQgetvalue(values, i, 0)));
	}
	return checked_rows(rows, ncolumns, ncolumns);
}

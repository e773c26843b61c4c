/*
 * site_sql.c
 *		Running SQL on one site's own catalogs and rows.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "catalog/replication.h"
#include "catalog/session.h"
#include "executor/spi.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/plancache.h"
#include "utils/snapmgr.h"

/* What now() and statement_timestamp() give. */
typedef struct StartTimes
{
	TimestampTz transaction;
	TimestampTz statement;
} StartTimes;

static const char *running_sql = NULL;

bool
site_sql_in_progress(void)
{
	return running_sql != NULL;
}

bool
site_sql_is_running(const char *query_string)
{
	return running_sql != NULL && running_sql == query_string;
}

Request *
site_sql_request(int site, Oid role, int flags, const char *sql)
{
	Request    *request = request_new(site, REQUEST_SQL,
									  flags & SQL_WRITES ? INVOLVE_WRITE : INVOLVE_READ);

	request->role = role;
	pq_sendbyte(&request->body, flags);
	put_string(&request->body, sql);
	if (flags & SQL_USER_SETTINGS)
	{
		pq_sendint64(&request->body, GetCurrentTransactionStartTimestamp());
		pq_sendint64(&request->body, GetCurrentStatementStartTimestamp());
	}
	return request;
}

Request *
site_sql_send(int site, Oid role, int flags, const char *sql)
{
	Request    *request = site_sql_request(site, role, flags, sql);

	request_send(request);
	return request;
}

List *
site_sql_rows(Request *request)
{
	StringInfo	reply = request_reply(request);
	int			ncolumns = (int) pq_getmsgint(reply, sizeof(int16));
	int			nrows = (int) pq_getmsgint(reply, sizeof(int32));
	List	   *rows = NIL;

	while (nrows-- > 0)
	{
		List	   *row = NIL;

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < ncolumns; i++)
			row = lappend(row, unconstify(char *, get_string(reply)));
		rows = lappend(rows, row);
	}
	pq_getmsgend(reply);
	return rows;
}

List *
checked_rows(List *rows, int ncolumns, int nrequired)
{
	ListCell   *cell;

	foreach(cell, rows)
	{
		List	   *row = lfirst(cell);
		bool		fits = list_length(row) == ncolumns;

		for (int i = 0; fits && i < nrequired; i++)
			fits = list_nth(row, i) != NULL;
		require_well_formed(fits, "row");
	}
	return rows;
}

const char *
only_value(List *rows, bool may_be_null)
{
	require_well_formed(list_length(rows) == 1 && linitial(rows) != NIL &&
						(may_be_null || linitial(linitial(rows)) != NULL), "row");
	return linitial(linitial(rows));
}

List *
site_sql(int site, Oid role, int flags, const char *sql)
{
	return site_sql_rows(site_sql_send(site, role, flags, sql));
}

void
site_sql_all(SiteSet sites, Oid role, int flags, const char *sql)
{
	List	   *requests = NIL;

	foreach_site(site, sites)
		requests = lappend(requests, site_sql_request(site, role, flags, sql));
	requests_run(requests);
}

static void
put_rows(StringInfo reply, SPITupleTable *table)
{
	int			ncolumns = table ? table->tupdesc->natts : 0;
	uint64		nrows = table ? table->numvals : 0;

	pq_sendint16(reply, ncolumns);
	pq_sendint32(reply, nrows);
	for (uint64 row = 0; row < nrows; row++)
	{
		for (int i = 1; i <= ncolumns; i++)
			put_string(reply, SPI_getvalue(table->vals[row], table->tupdesc, i));
	}
}

/*
 * It sees the latest rows, whatever the isolation level.  A superuser looks up the
 * names, as a table's owner need have no rights on its schema.
 */
static int
execute_query(const char *sql, bool may_lag)
{
	SavedRole	role = role_assume(BOOTSTRAP_SUPERUSERID);
	SPIPlanPtr	plan = SPI_prepare_cursor(sql, 0, NULL, may_lag ? CURSOR_OPT_MAY_LAG : 0);

	role_restore(role);
	require_well_formed(SPI_plan_get_plan_sources(plan) != NIL, "query");
	running_sql = ((CachedPlanSource *) linitial(SPI_plan_get_plan_sources(plan)))->query_string;
	CommandCounterIncrement();
	return SPI_execute_snapshot(plan, NULL, NULL, GetLatestSnapshot(), InvalidSnapshot, true, false,
								0);
}

/* PostgreSQL expects only a parallel worker to take another process's. */
static void
set_start_times(StartTimes times)
{
	int			worker = ParallelWorkerNumber;

	ParallelWorkerNumber = 0;
	SetParallelStartTimestamps(times.transaction, times.statement);
	ParallelWorkerNumber = worker;
}

static void
execute(const char *sql, int flags, Call *call)
{
	const char *outer_sql = running_sql;
	StartTimes	own = {GetCurrentTransactionStartTimestamp(), GetCurrentStatementStartTimestamp()};
	StartTimes	times = own;

	if (flags & SQL_USER_SETTINGS)
	{
		times.transaction = pq_getmsgint64(call->body);
		times.statement = pq_getmsgint64(call->body);
	}
	SPI_connect();
	running_sql = sql;
	set_start_times(times);
	PG_TRY();
	{
		if ((flags & SQL_WRITES ? SPI_execute(sql, false, 0) : execute_query(sql, flags & SQL_MAY_LAG)) < 0)
			elog(ERROR, "could not run SQL for a site");
	}
	PG_FINALLY();
	{
		running_sql = outer_sql;
		set_start_times(own);
	}
	PG_END_TRY();
	put_rows(call->reply, SPI_tuptable);
	SPI_finish();
}

static void
handle_sql(Call *call)
{
	int			flags = pq_getmsgbyte(call->body);
	const char *sql = get_required_string(call->body);
	int			nest_level;
	SavedRole	saved;

	if (call->role_is_missing && (flags & SQL_WRITES))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("role \"%s\" is missing at this site, or is a superuser only here",
					   call->role_name));

	nest_level = flags & SQL_USER_SETTINGS ? NewGUCNestLevel() : settings_pin();
	if ((flags & SQL_USER_SETTINGS) && call->role_name == NULL && superuser())
		shield_event_triggers(false);

	if (flags & SQL_OLD_STRINGS)
		(void) set_config_option("standard_conforming_strings", "off", PGC_USERSET, PGC_S_SESSION,
								 GUC_ACTION_SAVE, true, 0, false);

	/* The origin's own run of a statement has given its notices. */
	if (!call->is_local)
		(void) set_config_option("client_min_messages", "error", PGC_USERSET, PGC_S_SESSION,
								 GUC_ACTION_SAVE, true, 0, false);
	GetUserIdAndSecContext(&saved.role, &saved.security_context);
	if (flags & SQL_AS_OWNER)
		SetUserIdAndSecContext(saved.role, saved.security_context | SECURITY_NOFORCE_RLS);
	execute(sql, flags, call);
	role_restore(saved);
	AtEOXact_GUC(true, nest_level);
}

void
site_sql_init(void)
{
	serve_register(REQUEST_SQL, handle_sql);
}

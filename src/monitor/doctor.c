/*
 * doctor.c
 *		Finding faults of set-up and health at all sites.
 *
 * This site tries its way to every site.  Those that it can use then examine
 * themselves, and their ways to each other and back.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "monitor/doctor.h"
#include "monitor/rows.h"
#include "transaction/attempt.h"
#include "transaction/fence.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"

typedef struct Visit
{
	int			site;
	const char *sql;
	List	   *faults;
} Visit;

List *
make_fault(const char *problem, int site, const char *detail, const char *fix)
{
	return list_make4(pstrdup(problem), site == NO_SITE ? NULL : pstrdup(site_name(site)),
					  pstrdup(detail), pstrdup(fix));
}

ErrorData *
examine_safely(void (*function) (void *), void *arg)
{
	ErrorData  *error = catch_call(function, arg);

	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

List *
fault_from_error(const char *problem, int site, const ErrorData *error, const char *fix)
{
	return make_fault(problem, site,
					  error->detail ? psprintf("%s: %s", error->message, error->detail) : error->message,
					  error->hint ? error->hint : fix);
}

static void
ask_site(void *arg)
{
	Visit	   *visit = arg;

	visit->faults = checked_rows(site_sql(visit->site, AS_SUPERUSER, SQL_READS, visit->sql),
								 FAULT_COLUMNS, FAULT_COLUMNS);
}

static bool
is_known(List *faults, List *fault)
{
	ListCell   *cell;

	foreach(cell, faults)
	{
		int			i = 0;

		while (i < FAULT_COLUMNS && strcmp(list_nth(lfirst(cell), i), list_nth(fault, i)) == 0)
			i++;
		if (i == FAULT_COLUMNS)
			return true;
	}
	return false;
}

/* Every site sees a fault in a conninfo, but it is one fault. */
static List *
add_new_faults(List *faults, List *found)
{
	ListCell   *cell;

	foreach(cell, found)
	{
		if (!is_known(faults, lfirst(cell)))
			faults = lappend(faults, lfirst(cell));
	}
	return faults;
}

static List *
examine_federation(const char *patience)
{
	SiteSet		usable = federation_require()->sites;
	List	   *faults = list_concat(health_faults(patience), route_faults(&usable));
	SiteSet		answered = usable & other_sites();
	const char *sql = psprintf("SELECT * FROM ddb.site_faults(%s, '" INT64_FORMAT "')",
							   quote_literal_cstr(patience), (int64) usable);

	foreach_site(site, usable & other_sites())
	{
		Visit		visit = {site, sql};
		ErrorData  *error = examine_safely(ask_site, &visit);

		if (error != NULL)
		{
			answered &= ~SITE_BIT(site);
			visit.faults = list_make1(fault_from_error("connection", site, error, "See that site's log."));
		}
		faults = add_new_faults(faults, visit.faults);
	}
	faults = list_concat(faults, drift_faults(answered));
	return list_concat(faults, copy_faults(patience));
}

static void
require_standing(void *arg)
{
	if (federation_is_restored())
		(void) federation_require();
	if (federation_get() != NULL)
		fence_check_may_call();
}

/* A copy of a site must not reach the others, even to examine them. */
static List *
examine(const char *patience)
{
	int			here = federation_get() ? local_site() : NO_SITE;
	ErrorData  *error;

	if (!ddb_preloaded)
		return list_make1(make_fault("set-up", here, "the server was started without ddb in shared_preload_libraries",
									 "Add ddb to shared_preload_libraries, and restart the server."));
	error = examine_safely(require_standing, NULL);
	if (error != NULL)
		return list_make1(fault_from_error("fenced", here, error, "See this site's log."));
	return here == NO_SITE ? health_faults(patience) : examine_federation(patience);
}

static char *
patience_argument(FunctionCallInfo fcinfo)
{
	return DatumGetCString(DirectFunctionCall1(interval_out, required_argument(fcinfo, 0, "patience")));
}

PG_FUNCTION_INFO_V1(ddb_doctor);

Datum
ddb_doctor(PG_FUNCTION_ARGS)
{
	int			nest_level = settings_pin();
	const char *patience = patience_argument(fcinfo);
	SavedRole	saved = role_assume(BOOTSTRAP_SUPERUSERID);
	List	   *faults = examine(patience);

	role_restore(saved);
	settings_unpin(nest_level);
	return return_rows(fcinfo, faults);
}

PG_FUNCTION_INFO_V1(ddb_site_faults);

Datum
ddb_site_faults(PG_FUNCTION_ARGS)
{
	SiteSet		sites = (SiteSet) PG_GETARG_INT64(1) & other_sites();

	return return_rows(fcinfo, list_concat(health_faults(patience_argument(fcinfo)), route_faults(&sites)));
}

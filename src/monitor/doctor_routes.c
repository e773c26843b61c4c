/*
 * doctor_routes.c
 *		The faults on the way from this site to others.
 *
 * Each is tried over a new connection, since one that is open proves nothing about
 * a password or a certificate that has changed since.
 */
#include "postgres.h"

#include "commands/candidate.h"
#include "monitor/doctor.h"
#include "remote/connection.h"
#include "transaction/fault.h"

#define IS_IDENTIFIED_SQL \
	"SELECT FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())" \
	" WHERE ssl_client_dn IS NOT NULL OR gss_auth"

typedef struct Route
{
	int			site;
	List	   *faults;
} Route;

static void
add_fault(Route *route, const char *problem, const char *detail, const char *fix)
{
	route->faults = lappend(route->faults, make_fault(problem, route->site, detail, fix));
}

static void
check_protection(Route *route, Connection *connection)
{
	connections_establish(list_make1(connection));
	if (connection_is_lost(connection))
		connection_raise(connection, NULL);
	if (connection_is_loopback(connection) && !is_switched_off("loopback_exemption"))
		return;

	if (!connection_is_encrypted(connection))
		add_fault(route, "TLS", "connections to it cross the network without encryption",
				  "Turn ssl on there, and give it a conninfo with sslmode=verify-full, by ddb.alter_site().");
	else if (!connection_verified_server(connection))
		add_fault(route, "TLS", "connections to it do not verify its certificate",
				  "Give it a conninfo with sslmode=verify-full and sslrootcert, by ddb.alter_site().");
	if (!connection_used_password(connection) &&
		PQntuples(command_result(connection_query(connection, IS_IDENTIFIED_SQL, 0, NULL))) == 0)
		add_fault(route, "credentials", "it admits a superuser from the network without a password or certificate",
				  "Put a password in its conninfo by ddb.alter_site(), and require scram-sha-256 in its pg_hba.conf.");
}

static void
try_route(void *arg)
{
	Route	   *route = arg;
	Connection *connection;

	check_site_address(site_name(route->site), site_options(route->site));
	connection = connection_open(site_name(route->site), site_options(route->site));
	PG_TRY();
	{
		check_protection(route, connection);
	}
	PG_FINALLY();
	{
		connection_close(connection);
	}
	PG_END_TRY();
}

static List *
explain_failure(int site, ErrorData *error)
{
	if (ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_CONNECTION_EXCEPTION)
		return fault_from_error(error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE ? "credentials" : "set-up",
								site, error, "See that site's log.");
	error->message = psprintf("site \"%s\" %s", site_name(local_site()), error->message);
	return fault_from_error("connection", site, error, "Check that the site is running.");
}

List *
route_faults(SiteSet *sites)
{
	SiteSet		all = *sites;
	List	   *faults = NIL;

	foreach_site(site, all)
	{
		Route		route = {site};
		ErrorData  *error = examine_safely(try_route, &route);

		faults = list_concat(faults, route.faults);
		if (error == NULL)
			continue;
		faults = lappend(faults, explain_failure(site, error));
		*sites &= ~SITE_BIT(site);
	}
	return faults;
}

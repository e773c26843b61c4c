/*
 * candidate.c
 *		Checking that a database can be a site, before it is trusted as one.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/twophase.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/candidate.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"

/* The columns of server_facts, and then those of ddb.site_facts(). */
typedef enum Fact
{
	FACT_INSTANCE,
	FACT_ENCODING,
	FACT_COLLATION,
	FACT_IS_SUPERUSER,
	FACT_CAN_PREPARE,
	FACT_IS_STANDBY,
	FACT_LEFTOVER,
	FACT_EXTENSION_VERSION,
	FACT_LIBRARY_VERSION,
	FACT_IS_PRELOADED,
	FACT_SITE,
	FACT_COUNT
} Fact;

#define SERVER_FACTS FACT_LIBRARY_VERSION

typedef struct Candidate
{
	const char *name;
	const char *facts[FACT_COUNT];
} Candidate;

/* It needs no extension and no privilege, and suits every version. */
static const char *const server_facts =
"SELECT concat_ws('/', (SELECT system_identifier FROM pg_control_system()),"
"                 extract(epoch FROM pg_postmaster_start_time()), d.oid),"
"  pg_encoding_to_char(d.encoding),"
"  concat_ws(', ', d.datcollate, nullif(d.datctype, d.datcollate),"
"            coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale'),"
"            to_jsonb(d) ->> 'daticurules'),"
"  current_setting('is_superuser')::bool,"
"  current_setting('max_prepared_transactions')::int > 0,"
"  pg_is_in_recovery(),"
"  (SELECT min(gid) FROM pg_prepared_xacts WHERE database = d.datname AND gid ^@ 'ddb_'),"
"  (SELECT extversion FROM pg_extension WHERE extname = 'ddb')"
" FROM pg_database d WHERE d.datname = current_database()";

PG_FUNCTION_INFO_V1(ddb_site_facts);

Datum
ddb_site_facts(PG_FUNCTION_ARGS)
{
	const Federation *federation = federation_get();
	Datum		values[] = {CStringGetTextDatum(DDB_VERSION), BoolGetDatum(ddb_preloaded),
	federation ? CStringGetTextDatum(federation->names[federation->local]) : (Datum) 0};
	bool		isnull[] = {false, false, federation == NULL};
	TupleDesc	desc;

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), values, isnull));
}

static bool
holds(const Candidate *candidate, Fact fact)
{
	return candidate->facts[fact] != NULL && strcmp(candidate->facts[fact], "t") == 0;
}

static void
read_facts(Connection *connection, const char *sql, const char **facts, int count)
{
	PGresult   *result = command_result(connection_query(connection, sql, 0, NULL));

	if (PQntuples(result) != 1 || PQnfields(result) != count)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the sites have different versions of ddb"),
				errhint("Install the same version at every site."));
	for (int i = 0; i < count; i++)
		facts[i] = PQgetisnull(result, 0, i) ? NULL : pstrdup(PQgetvalue(result, 0, i));
}

static void
interview(Candidate *candidate, Connection *connection)
{
	connections_establish(list_make1(connection));
	if (connection_is_lost(connection))
		connection_raise(connection, NULL);

	connection_post(connection, "SET search_path = pg_catalog, pg_temp");
	read_facts(connection, server_facts, candidate->facts, SERVER_FACTS);
	require_well_formed(candidate->facts[FACT_INSTANCE] != NULL, "row");
	if (!holds(candidate, FACT_IS_SUPERUSER))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the user in the conninfo of site \"%s\" is not a superuser there",
					   candidate->name),
				errhint("Name a superuser; work at that site still runs with each caller's own rights."));
	if (candidate->facts[FACT_EXTENSION_VERSION] != NULL)
		read_facts(connection, "SELECT * FROM ddb.site_facts()", candidate->facts + SERVER_FACTS,
				   FACT_COUNT - SERVER_FACTS);
}

static Candidate
examine(const char *name, List *options)
{
	Candidate	candidate = {.name = name};
	Connection *connection = connection_open(name, options);

	PG_TRY();
	{
		interview(&candidate, connection);
	}
	PG_FINALLY();
	{
		connection_close(connection);
	}
	PG_END_TRY();
	return candidate;
}

static Candidate
examine_this_database(void)
{
	MemoryContext caller = CurrentMemoryContext;
	Candidate	here = {0};
	int			nest_level = settings_pin();

	SPI_connect();
	if (SPI_execute(server_facts, false, 0) != SPI_OK_SELECT || SPI_processed != 1)
		elog(ERROR, "could not read the facts of this database");
	MemoryContextSwitchTo(caller);
	for (int i = 0; i < SERVER_FACTS; i++)
		here.facts[i] = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, i + 1);
	here.facts[FACT_LIBRARY_VERSION] = DDB_VERSION;
	SPI_finish();
	settings_unpin(nest_level);
	return here;
}

static void
require_setup(const char *name, bool is_met, const char *fault, const char *fix)
{
	if (!is_met)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("site \"%s\" %s", name, fault),
				errhint("%s", fix));
}

static void
require_server_settings(const char *name, bool is_preloaded, bool can_prepare)
{
	require_setup(name, is_preloaded, "was started without ddb in shared_preload_libraries",
				  "Add ddb to shared_preload_libraries there, and restart its server.");
	require_setup(name, can_prepare, "has max_prepared_transactions set to 0",
				  "Set max_prepared_transactions there to at least max_connections, and restart its server.");
}

static void
require_same(const Candidate *candidate, const Candidate *here, Fact fact, const char *what,
			 const char *fix)
{
	const char *theirs = candidate->facts[fact] ? candidate->facts[fact] : "none";

	require_setup(candidate->name, strcmp(theirs, here->facts[fact]) == 0,
				  psprintf("has %s %s, but this site has %s", what, theirs, here->facts[fact]), fix);
}

static void
check_fit(const Candidate *candidate)
{
	Candidate	here = examine_this_database();

	require_setup(candidate->name, candidate->facts[FACT_EXTENSION_VERSION] != NULL,
				  "does not have the extension ddb", "Run CREATE EXTENSION ddb in its database.");
	require_same(candidate, &here, FACT_EXTENSION_VERSION, "ddb version",
				 "Install the same version at every site, and run ALTER EXTENSION ddb UPDATE.");
	require_same(candidate, &here, FACT_LIBRARY_VERSION, "ddb library version",
				 "Install the same version at every site.");
	require_server_settings(candidate->name, holds(candidate, FACT_IS_PRELOADED),
							holds(candidate, FACT_CAN_PREPARE));
	require_setup(candidate->name, !holds(candidate, FACT_IS_STANDBY), "is a standby server",
				  "Give the address of its primary.");
	require_same(candidate, &here, FACT_ENCODING, "encoding", "Create its database with this site's ENCODING.");
	require_same(candidate, &here, FACT_COLLATION, "collation",
				 "Create its database with this site's LOCALE.");
}

void
check_server_settings(void)
{
	require_server_settings(site_name(local_site()), ddb_preloaded, max_prepared_xacts > 0);
}

void
check_first_site(const char *name, List *options)
{
	require_server_settings(name, ddb_preloaded, max_prepared_xacts > 0);
	if (strcmp(examine(name, options).facts[FACT_INSTANCE],
			   examine_this_database().facts[FACT_INSTANCE]) != 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the conninfo of site \"%s\" leads to another database", name),
				errhint("Give the host, port and dbname by which other sites reach this one."));
}

/* Asking the sites themselves also finds one that this transaction has added. */
static void
check_not_a_site(const Candidate *candidate)
{
	foreach_site(site, federation_require()->sites)
	{
		if (strcmp(only_value(site_sql(site, AS_SUPERUSER, SQL_READS, server_facts), false),
				   candidate->facts[FACT_INSTANCE]) == 0)
			ereport(ERROR,
					errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("cannot add site \"%s\": its database is already site \"%s\"",
						   candidate->name, site_name(site)),
					errhint("Give the conninfo of another database, or use ddb.alter_site()."));
	}
	if (candidate->facts[FACT_SITE] != NULL)
		ereport(ERROR,
				errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("cannot add site \"%s\": its database is already site \"%s\" of a federation",
					   candidate->name, candidate->facts[FACT_SITE]),
				errhint("Remove it from that federation first, with ddb.remove_site()."));
}

void
check_new_site(const char *name, List *options)
{
	Candidate	candidate = examine(name, options);
	const char *leftover = candidate.facts[FACT_LEFTOVER];

	check_not_a_site(&candidate);
	check_fit(&candidate);
	require_setup(name, leftover == NULL,
				  "holds a prepared transaction from an attempt to add it",
				  psprintf("Run ROLLBACK PREPARED %s there.",
						   quote_literal_cstr(leftover ? leftover : "")));
}

void
check_site_address(const char *name, List *options)
{
	Candidate	candidate = examine(name, options);

	if (candidate.facts[FACT_SITE] == NULL || strcmp(candidate.facts[FACT_SITE], name) != 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the conninfo of site \"%s\" leads to another database", name),
				errhint("Give the host, port and dbname of that site."));
	check_fit(&candidate);
}

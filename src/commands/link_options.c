/*
 * link_options.c
 *		The options of the wrapper's servers, user mappings and foreign tables.
 *
 * They have postgres_fdw's names and places, so that its scripts run unchanged.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/link.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_type.h"
#include "catalog/pg_user_mapping.h"
#include "catalog/session.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "commands/link_options.h"
#include "compat.h"
#include "libpq-fe.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/varlena.h"

#define ON_SERVER 0x01
#define ON_MAPPING 0x02
#define ON_TABLE 0x04
#define ON_COLUMN 0x08
#define ON_MAPPING_OF_SUPERUSER 0x10

typedef struct Option
{
	const char *name;
	int			places;
	void		(*check) (DefElem *option);
} Option;

char *
option_value(List *options, const char *name)
{
	DefElem    *option = find_option(options, name);

	return option ? defGetString(option) : NULL;
}

DDB_NORETURN static void raise_invalid(DefElem *option, const char *expected);

static void
raise_invalid(DefElem *option, const char *expected)
{
	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for option \"%s\": \"%s\"", option->defname, defGetString(option)),
			errdetail("It must be %s.", expected));
	pg_unreachable();
}

static List *
split_names(DefElem *option)
{
	List	   *names = NIL;

	if (option != NULL && !SplitIdentifierString(pstrdup(defGetString(option)), ',', &names))
		raise_invalid(option, "a list of names with commas between");
	return names;
}

List *
option_names(List *options, const char *name)
{
	return split_names(find_option(options, name));
}

bool
names_contain(List *names, const char *name)
{
	ListCell   *cell;

	foreach(cell, names)
	{
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	}
	return false;
}

static void
check_boolean(DefElem *option)
{
	(void) defGetBoolean(option);
}

static void
check_cost(DefElem *option)
{
	double		cost;

	if (!parse_real(defGetString(option), &cost, 0, NULL) || cost < 0)
		raise_invalid(option, "a number that is not negative");
}

static void
check_size(DefElem *option)
{
	int			size;

	if (!parse_int(defGetString(option), &size, 0, NULL) || size <= 0)
		raise_invalid(option, "an integer greater than zero");
}

static void
check_names(DefElem *option)
{
	(void) split_names(option);
}

static void
check_array(DefElem *option)
{
	(void) OidInputFunctionCall(F_ARRAY_IN, defGetString(option), TEXTOID, -1);
}

static void
check_extensions(DefElem *option)
{
	ListCell   *cell;

	foreach(cell, split_names(option))
	{
		if (!OidIsValid(get_extension_oid(lfirst(cell), true)))
			ereport(WARNING,
					errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("extension \"%s\" is not installed", (char *) lfirst(cell)));
	}
}

static void
check_sampling(DefElem *option)
{
	if (!names_contain(list_make5("off", "auto", "random", "system", "bernoulli"),
					   defGetString(option)))
		raise_invalid(option, "off, auto, random, system or bernoulli");
}

static void
check_password_required(DefElem *option)
{
	if (!defGetBoolean(option) && !superuser())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to create or alter a user mapping whose password_required is false"));
}

static void
check_scram_passthrough(DefElem *option)
{
	if (defGetBoolean(option))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("SCRAM pass-through is not supported"),
				errdetail("Settling a transaction in doubt needs a login that outlasts the session."),
				errhint("Put a password in the user mapping."));
}

static const Option own_options[] = {
	{"schema_name", ON_TABLE, NULL},
	{"table_name", ON_TABLE, NULL},
	{"column_name", ON_COLUMN, NULL},
	{"updatable", ON_SERVER | ON_TABLE, check_boolean},
	{"truncatable", ON_SERVER | ON_TABLE, check_boolean},
	{"fetch_size", ON_SERVER | ON_TABLE, check_size},
	{"analyze_sampling", ON_SERVER | ON_TABLE, check_sampling},
	{"extensions", ON_SERVER, check_extensions},
	{"keep_connections", ON_SERVER, check_boolean},
	{"password_required", ON_MAPPING, check_password_required},
	{"use_scram_passthrough", ON_SERVER | ON_MAPPING, check_scram_passthrough},
	{OPTION_SAME_COLLATION, ON_SERVER | ON_TABLE, check_boolean},
	{OPTION_FAR_SCHEMA, ON_SERVER, NULL},
	{OPTION_IMPORTED, ON_TABLE, check_names},
	{OPTION_CHECKS, ON_TABLE, check_array},
	{OPTION_CHECK_NAMES, ON_TABLE, check_names},

	/* These tune postgres_fdw, and have no effect here. */
	{"use_remote_estimate", ON_SERVER | ON_TABLE, check_boolean},
	{"fdw_startup_cost", ON_SERVER, check_cost},
	{"fdw_tuple_cost", ON_SERVER, check_cost},
	{"batch_size", ON_SERVER | ON_TABLE, check_size},
	{"async_capable", ON_SERVER | ON_TABLE, check_boolean},
	{"parallel_commit", ON_SERVER, check_boolean},
	{"parallel_abort", ON_SERVER, check_boolean},
};

/* A site's mapping holds whatever its conninfo had. */
static int
places_of_libpq_option(const PQconninfoOption *option)
{
	if (strchr(option->dispchar, 'D') != NULL ||
		strncmp(option->keyword, "oauth_", strlen("oauth_")) == 0 ||
		strcmp(option->keyword, "client_encoding") == 0)
		return ON_MAPPING_OF_SUPERUSER;
	if (strchr(option->dispchar, '*') != NULL || strcmp(option->keyword, "user") == 0)
		return ON_MAPPING;
	return ON_SERVER | ON_MAPPING_OF_SUPERUSER;
}

static List *
all_options(void)
{
	PQconninfoOption *libpqs = PQconninfoParse("", NULL);
	List	   *options = NIL;

	for (PQconninfoOption *libpq = libpqs; libpq != NULL && libpq->keyword != NULL; libpq++)
	{
		Option	   *option = palloc0(sizeof(Option));

		option->name = pstrdup(libpq->keyword);
		option->places = places_of_libpq_option(libpq);
		options = lappend(options, option);
	}
	PQconninfoFree(libpqs);
	for (int i = 0; i < lengthof(own_options); i++)
		options = lappend(options, unconstify(Option *, &own_options[i]));
	return options;
}

static Option
describe_option(const char *name)
{
	ListCell   *cell;

	foreach(cell, all_options())
	{
		if (strcmp(((Option *) lfirst(cell))->name, name) == 0)
			return *(Option *) lfirst(cell);
	}
	return (Option)
	{
		name, 0, NULL
	};
}

bool
is_login_option(const char *name)
{
	return (describe_option(name).places & ON_SERVER) == 0;
}

static int
place_of_catalog(Oid catalog)
{
	switch (catalog)
	{
		case ForeignServerRelationId:
			return ON_SERVER;
		case UserMappingRelationId:
			return ON_MAPPING;
		case ForeignTableRelationId:
			return ON_TABLE;
		case AttributeRelationId:
			return ON_COLUMN;
		default:
			return 0;
	}
}

static char *
hint_for(const Option *option, int place)
{
	List	   *names = NIL;
	ListCell   *cell;

	if (option->places & (ON_SERVER | ON_MAPPING | ON_TABLE | ON_COLUMN))
		return psprintf("It is an option of a %s.", (option->places & ON_SERVER) ? "server" :
						(option->places & ON_MAPPING) ? "user mapping" :
						(option->places & ON_TABLE) ? "foreign table" : "column");
	foreach(cell, all_options())
	{
		if (((Option *) lfirst(cell))->places & place)
			names = lappend(names, pstrdup(((Option *) lfirst(cell))->name));
	}
	return names ? psprintf("The options here are: %s.", join_strings(names, ", ")) :
		"There are no options here.";
}

static void
check_place(const Option *option, int place)
{
	if (place == ON_MAPPING && (option->places & ON_MAPPING_OF_SUPERUSER))
	{
		if (!superuser())
			ereport(ERROR,
					errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("must be superuser to create or alter a user mapping that has option \"%s\"", option->name),
					(option->places & ON_SERVER) ? errhint("%s", hint_for(option, place)) : 0);
	}
	else if ((option->places & place) == 0)
		ereport(ERROR,
				errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("invalid option \"%s\"", option->name),
				errhint("%s", hint_for(option, place)));
}

PG_FUNCTION_INFO_V1(ddb_validate_options);

Datum
ddb_validate_options(PG_FUNCTION_ARGS)
{
	ListCell   *cell;

	foreach(cell, untransformRelOptions(PG_GETARG_DATUM(0)))
	{
		Option		option = describe_option(lfirst_node(DefElem, cell)->defname);

		check_place(&option, place_of_catalog(PG_GETARG_OID(1)));
		if (option.check != NULL)
			option.check(lfirst(cell));
	}
	PG_RETURN_VOID();
}

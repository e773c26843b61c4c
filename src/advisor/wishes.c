/*
 * wishes.c
 *		What the user asks of any advice: capacities of sites, and pins of rows.
 *
 * Every site stores all capacities, and the pins of the tables that it has.
 */
#include "postgres.h"

#include "access/table.h"
#include "advisor/model.h"
#include "advisor/wishes.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "commands/layout.h"
#include "commands/locking.h"
#include "miscadmin.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#define ALL_ROWS "true"

PG_FUNCTION_INFO_V1(ddb_set_capacity);
PG_FUNCTION_INFO_V1(ddb_pin);
PG_FUNCTION_INFO_V1(ddb_unpin);

static char *
text_in(const ListCell *row, int column)
{
	return TextDatumGetCString(((CatalogRow *) lfirst(row))->values[column]);
}

static int64
capacity_in(const ListCell *row)
{
	return DatumGetInt64(((CatalogRow *) lfirst(row))->values[1]);
}

/* Those that have left the federation are left out. */
static List *
pinned_sites(const ListCell *row)
{
	List	   *sites = NIL;
	ListCell   *name;

	foreach(name, array_argument(((CatalogRow *) lfirst(row))->values[2], "sites"))
	{
		int			site = site_lookup(text_to_cstring(lfirst(name)), true);

		if (site != NO_SITE)
			sites = lappend_int(sites, site);
	}
	return sites;
}

double
site_capacity(int site)
{
	ListCell   *row;

	foreach(row, catalog_read_all(CATALOG_CAPACITY))
	{
		if (strcmp(text_in(row, 0), site_name(site)) == 0)
			return (double) capacity_in(row);
	}
	return get_float8_infinity();
}

static void
pin_error_context(void *rel)
{
	errcontext("pin of table \"%s\", which ddb.unpin() can remove", RelationGetRelationName((Relation) rel));
}

List *
pins_of(Relation rel)
{
	ErrorContextCallback context = {error_context_stack, pin_error_context, rel};
	List	   *pins = NIL;
	ListCell   *row;
	ListCell   *site;

	error_context_stack = &context;
	foreach(row, catalog_read(CATALOG_PIN, ObjectIdGetDatum(RelationGetRelid(rel))))
	{
		Pin		   *pin = palloc0(sizeof(Pin));

		pin->predicate = (Expr *) predicate_parse(rel, text_in(row, 1));
		foreach(site, pinned_sites(row))
			pin->sites |= SITE_BIT(lfirst_int(site));
		pins = lappend(pins, pin);
	}
	error_context_stack = context.previous;
	return pins;
}

char *
site_array_sql(List *sites)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, sites)
		names = lappend(names, quote_literal_cstr(site_name(lfirst_int(cell))));
	return psprintf("ARRAY[%s]", join_strings(names, ", "));
}

/* "bytes" is negative for no limit. */
static char *
capacity_sql(const char *site, int64 bytes)
{
	char	   *name = quote_literal_cstr(site);

	return psprintf("DELETE FROM ddb.capacity_catalog WHERE site = %s; %s", name, bytes < 0 ? "" :
					psprintf("INSERT INTO ddb.capacity_catalog VALUES (%s, " INT64_FORMAT ");", name, bytes));
}

/* With no "predicate" it removes all pins of the table, and with no "sites" it adds none. */
static char *
pin_sql(Oid relid, const char *predicate, const char *sites)
{
	char	   *table = quote_literal_cstr(qualified_relation_name(relid));
	char	   *rows = predicate ? quote_literal_cstr(predicate) : "predicate";

	return psprintf("DELETE FROM ddb.pin_catalog WHERE relation = %s::regclass AND predicate = %s; %s",
					table, rows, sites == NULL ? "" :
					psprintf("INSERT INTO ddb.pin_catalog VALUES (%s, %s, %s);", table, rows, sites));
}

/* The tables may have just become global, or a site may be new. */
static void
share_wishes(List *relids)
{
	List	   *statements = NIL;
	ListCell   *row;

	foreach(row, catalog_read_all(CATALOG_CAPACITY))
		statements = lappend(statements, capacity_sql(text_in(row, 0), capacity_in(row)));
	foreach(row, catalog_read_all(CATALOG_PIN))
	{
		Datum	   *values = ((CatalogRow *) lfirst(row))->values;

		if (list_member_oid(relids, DatumGetObjectId(values[0])))
			statements = lappend(statements,
								 pin_sql(DatumGetObjectId(values[0]), text_in(row, 1),
										 quote_literal_cstr(value_text(values[2], false, TEXTARRAYOID))));
	}
	if (statements != NIL)
		site_sql_all(other_sites(), AS_SUPERUSER, SQL_WRITES, join_strings(statements, " "));
}

void
wishes_init(void)
{
	layouts_stored_hook = share_wishes;
}

Datum
ddb_set_capacity(PG_FUNCTION_ARGS)
{
	char	   *site = TextDatumGetCString(required_argument(fcinfo, 0, "site"));

	if (!superuser())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to set the capacity of a site"));
	if (!PG_ARGISNULL(1) && PG_GETARG_INT64(1) < 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a capacity cannot be negative"),
				errhint("Use null for no limit."));
	require_read_committed("set a capacity");
	lock_federation();
	(void) site_lookup(site, false);
	site_sql_all(federation_require()->sites, AS_SUPERUSER, SQL_WRITES,
				 capacity_sql(site, PG_ARGISNULL(1) ? -1 : PG_GETARG_INT64(1)));
	PG_RETURN_VOID();
}

static Oid
table_to_pin(FunctionCallInfo fcinfo)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");

	require_ownership(relid);
	require_read_committed("change a pin");
	lock_federation();
	require_own_layout(relid);
	return relid;
}

/* As it is stored; NULL for a null. */
static char *
predicate_argument(FunctionCallInfo fcinfo, int number, Oid relid)
{
	Relation	rel = table_open(relid, AccessShareLock);
	char	   *predicate = PG_ARGISNULL(number) ? NULL :
		predicate_deparse(rel, predicate_parse(rel, TextDatumGetCString(PG_GETARG_DATUM(number))));

	table_close(rel, NoLock);
	return predicate;
}

static void
store_pin(Oid relid, const char *predicate, const char *sites)
{
	site_sql_all(table_is_global(relid) ? federation_require()->sites : SITE_BIT(local_site()),
				 AS_SUPERUSER, SQL_WRITES, pin_sql(relid, predicate, sites));
}

Datum
ddb_pin(PG_FUNCTION_ARGS)
{
	Oid			relid = table_to_pin(fcinfo);
	char	   *predicate = predicate_argument(fcinfo, 2, relid);

	store_pin(relid, predicate ? predicate : ALL_ROWS,
			  site_array_sql(sites_argument(required_argument(fcinfo, 1, "sites"))));
	PG_RETURN_VOID();
}

static bool
has_pin(Oid relid, const char *predicate)
{
	ListCell   *row;

	foreach(row, catalog_read(CATALOG_PIN, ObjectIdGetDatum(relid)))
	{
		if (strcmp(text_in(row, 1), predicate) == 0)
			return true;
	}
	return false;
}

Datum
ddb_unpin(PG_FUNCTION_ARGS)
{
	Oid			relid = table_to_pin(fcinfo);
	char	   *predicate = predicate_argument(fcinfo, 1, relid);

	if (predicate != NULL && !has_pin(relid, predicate))
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table \"%s\" has no pin with that predicate", get_rel_name(relid)),
				errhint("The view ddb.pins lists those that it has."));
	store_pin(relid, predicate, NULL);
	PG_RETURN_VOID();
}

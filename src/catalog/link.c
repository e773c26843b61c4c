/*
 * link.c
 *		Links, and the foreign tables that they reach.
 */
#include "postgres.h"

#include "catalog/federation.h"
#include "catalog/link.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "compat.h"
#include "foreign/fdwapi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

DefElem *
find_option(List *options, const char *name)
{
	DefElem    *found = NULL;
	ListCell   *cell;

	foreach(cell, options)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			found = lfirst(cell);
	}
	return found;
}

bool
boolean_option(List *options, const char *name, bool otherwise)
{
	DefElem    *option = find_option(options, name);

	return option ? defGetBoolean(option) : otherwise;
}

static char *
string_option(List *options, const char *name, const char *otherwise)
{
	DefElem    *option = find_option(options, name);

	return pstrdup(option ? defGetString(option) : otherwise);
}

bool
server_is_ddbs(Oid server)
{
	return GetForeignServer(server)->fdwid == get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
}

bool
table_is_linked(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE &&
		server_is_ddbs(GetForeignServerIdByRelId(relid));
}

ForeignServer *
link_server(Oid serverid)
{
	ForeignServer *server = GetForeignServer(serverid);

	if (federation_get() != NULL && site_lookup(server->servername, true) != NO_SITE)
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is a site, not a link", server->servername),
				errhint("Make a link of another name to that database."));
	return server;
}

static List *
far_columns(Relation rel)
{
	List	   *names = NIL;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		Form_pg_attribute attr = TupleDescAttr(RelationGetDescr(rel), attnum - 1);

		names = lappend(names,
						makeString(attr->attisdropped ? "" :
								   string_option(GetForeignColumnOptions(RelationGetRelid(rel), attnum),
												 "column_name", NameStr(attr->attname))));
	}
	return names;
}

/* One that is not installed here has no functions to ship. */
static List *
extension_oids(char *option)
{
	List	   *names = NIL;
	List	   *oids = NIL;
	ListCell   *cell;

	(void) SplitIdentifierString(option, ',', &names);
	foreach(cell, names)
	{
		if (OidIsValid(get_extension_oid(lfirst(cell), true)))
			oids = lappend_oid(oids, get_extension_oid(lfirst(cell), false));
	}
	return oids;
}

static List *
read_checks(char *option)
{
	Datum		array = OidInputFunctionCall(F_ARRAY_IN, option, TEXTOID, -1);
	ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	List	   *checks = NIL;
	Datum		element;
	bool		isnull;

	while (array_iterate(iterator, &element, &isnull))
		checks = lappend(checks, isnull ? "" : TextDatumGetCString(element));
	return checks;
}

LinkedTable *
linked_table_load(Relation rel)
{
	LinkedTable *linked = palloc0(sizeof(LinkedTable));
	ForeignTable *table = GetForeignTable(RelationGetRelid(rel));
	List	   *options = list_concat(link_server(table->serverid)->options, table->options);

	linked->relid = table->relid;
	linked->server = table->serverid;
	linked->subject = psprintf("table %s", qualified_relation_name(table->relid));
	linked->far_name =
		quote_qualified_identifier(string_option(options, "schema_name",
												 get_namespace_name(RelationGetNamespace(rel))),
								   string_option(options, "table_name",
												 RelationGetRelationName(rel)));
	linked->far_columns = far_columns(rel);
	linked->extensions = extension_oids(string_option(options, "extensions", ""));
	linked->has_same_collation = boolean_option(options, OPTION_SAME_COLLATION, false);
	linked->is_updatable = boolean_option(options, "updatable", true);
	linked->is_truncatable = boolean_option(options, "truncatable", true);
	(void) parse_int(string_option(options, "fetch_size", "0"), &linked->fetch_size, 0, NULL);
	linked->checks = read_checks(string_option(options, OPTION_CHECKS, "{}"));
	return linked;
}

PG_FUNCTION_INFO_V1(ddb_table_default);

/* The planner takes the call for the word DEFAULT, and sends that instead. */
Datum
ddb_table_default(PG_FUNCTION_ARGS)
{
	PG_RETURN_NULL();
}

/*
 * arguments.c
 *		Reading the arguments of SQL functions.
 */
#include "postgres.h"

#include "catalog/federation.h"
#include "catalog/objectaddress.h"
#include "commands/arguments.h"
#include "compat.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

void
require_not_null(bool isnull, const char *name)
{
	if (isnull)
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not be null", name));
}

Datum
required_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	require_not_null(PG_ARGISNULL(number), name);
	return PG_GETARG_DATUM(number);
}

Oid
relation_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	Oid			relid = DatumGetObjectId(required_argument(fcinfo, number, name));

	if (get_rel_name(relid) == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	return relid;
}

List *
array_argument(Datum array, const char *name)
{
	ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	List	   *elements = NIL;
	Datum		element;
	bool		isnull;

	while (array_iterate(iterator, &element, &isnull))
	{
		require_not_null(isnull, psprintf("an element of %s", name));
		elements = lappend(elements, DatumGetPointer(element));
	}
	if (elements == NIL)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must not be empty", name));
	return elements;
}

List *
sites_argument(Datum array)
{
	List	   *sites = NIL;
	ListCell   *cell;

	foreach(cell, array_argument(array, "sites"))
	{
		int			site = site_lookup(text_to_cstring(lfirst(cell)), false);

		if (list_member_int(sites, site))
			ereport(ERROR,
					errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("site \"%s\" is listed twice", site_name(site)));
		sites = lappend_int(sites, site);
	}
	return sites;
}

AttrNumber
require_column(Oid relid, const char *name)
{
	AttrNumber	attnum = get_attnum(relid, name);

	if (attnum <= 0)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist", name,
					   get_rel_name(relid)));
	return attnum;
}

Bitmapset *
columns_argument(Oid relid, Datum names, const char *name)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, array_argument(names, name))
		columns = bms_add_member(columns, require_column(relid, text_to_cstring(lfirst(cell))));
	return columns;
}

void
require_ownership(Oid relid)
{
	if (!owns_relation(relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(relid)),
					   get_rel_name(relid));
}

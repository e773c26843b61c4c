/*
 * conninfo.c
 *		Connection strings as lists of options.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "remote/conninfo.h"

List *
conninfo_to_options(const PQconninfoOption *conninfo)
{
	List	   *options = NIL;

	for (; conninfo != NULL && conninfo->keyword != NULL; conninfo++)
	{
		if (conninfo->val != NULL)
			options = lappend(options, makeDefElem(pstrdup(conninfo->keyword),
												   (Node *) makeString(pstrdup(conninfo->val)), -1));
	}
	return options;
}

List *
conninfo_parse(const char *name, const char *conninfo)
{
	PQconninfoOption *parsed = PQconninfoParse(conninfo, NULL);
	List	   *options = conninfo_to_options(parsed);

	/* libpq's message quotes the text at fault, which may be a password. */
	if (parsed == NULL)
		ereport(ERROR,
				errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("invalid conninfo for \"%s\"", name),
				errhint("Write it as libpq does: \"host=... port=... dbname=... user=...\"."));
	PQconninfoFree(parsed);
	return options;
}

bool
is_libpq_option(const char *name)
{
	PQconninfoOption *known = PQconninfoParse("", NULL);
	bool		found = false;

	for (PQconninfoOption *option = known; option != NULL && option->keyword != NULL; option++)
		found |= strcmp(option->keyword, name) == 0;
	PQconninfoFree(known);
	return found;
}

PG_FUNCTION_INFO_V1(ddb_validate_options);

Datum
ddb_validate_options(PG_FUNCTION_ARGS)
{
	ListCell   *cell;

	foreach(cell, untransformRelOptions(PG_GETARG_DATUM(0)))
	{
		const char *name = lfirst_node(DefElem, cell)->defname;

		if (!is_libpq_option(name))
			ereport(ERROR,
					errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
					errmsg("invalid option \"%s\"", name),
					errhint("The options are libpq's connection parameters."));
	}
	PG_RETURN_VOID();
}

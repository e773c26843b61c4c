/*
 * conninfo.c
 *		Connection strings as lists of options.
 */
#include "postgres.h"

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

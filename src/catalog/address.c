/*
 * address.c
 *		The hosts in a site's libpq options, of which there may be several.
 */
#include "postgres.h"

#include "catalog/address.h"
#include "catalog/session.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"

/* The option's value for each host, some perhaps empty; NIL if it is not of that kind. */
static List *
values_for_hosts(DefElem *option)
{
	List	   *values = NIL;
	const char *rest = defGetString(option);

	if (strcmp(option->defname, "host") != 0 && strcmp(option->defname, "hostaddr") != 0 &&
		strcmp(option->defname, "port") != 0)
		return NIL;
	do
	{
		values = lappend(values, pnstrdup(rest, strcspn(rest, ",")));
		rest += strcspn(rest, ",");
	} while (*rest++ != '\0');
	return values;
}

int
address_count_hosts(List *options)
{
	int			count = 1;
	ListCell   *cell;

	foreach(cell, options)
		count = Max(count, list_length(values_for_hosts(lfirst(cell))));
	return count;
}

/* One port may serve for all hosts, and then stays as it is. */
static List *
put_host_first(List *options, int host, bool keeps_others)
{
	List	   *result = list_copy(options);
	ListCell   *cell;

	foreach(cell, result)
	{
		List	   *values = values_for_hosts(lfirst(cell));
		char	   *first;

		if (list_length(values) <= host)
			continue;
		first = list_nth(values, host);
		values = lcons(first, keeps_others ? list_delete_nth_cell(values, host) : NIL);
		lfirst(cell) = makeDefElem(lfirst_node(DefElem, cell)->defname,
								   (Node *) makeString(join_strings(values, ",")), -1);
	}
	return result;
}

List *
address_of_host(List *options, int host)
{
	return put_host_first(options, host, false);
}

List *
address_led_by(List *options, int host)
{
	return put_host_first(options, host, true);
}

char *
address_first_host(List *options)
{
	List	   *parts = NIL;
	ListCell   *cell;

	foreach(cell, options)
	{
		List	   *values = values_for_hosts(lfirst(cell));

		if (values != NIL)
			parts = lappend(parts, linitial(values));
	}
	return join_strings(parts, " ");
}

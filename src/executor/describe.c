/*
 * describe.c
 *		What EXPLAIN says about sites and fragments.
 */
#include "postgres.h"

#include "executor/describe.h"

/* Text output names this many skipped fragments, unless it is VERBOSE. */
#define MAX_NAMES_SHOWN 20

void
describe_sites(SiteSet sites, ExplainState *es)
{
	List	   *names = NIL;

	foreach_site(site, sites)
		names = lappend(names, pstrdup(site_name(site)));
	if (names == NIL && es->format == EXPLAIN_FORMAT_TEXT)
		names = list_make1("none");
	ExplainPropertyList("Sites", names, es);
}

List *
skipped_fragments(const GlobalTable *table, const Bitmapset *fragments, const Bitmapset *homes)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, table->fragments)
	{
		int			i = foreach_current_index(cell);

		if (!bms_is_member(i, fragments) || !bms_is_member(table->fragment_homes[i], homes))
			names = lappend(names, ((Fragment *) lfirst(cell))->name);
	}
	return names;
}

void
describe_skipped(List *names, ExplainState *es)
{
	int			hidden = list_length(names) - MAX_NAMES_SHOWN;

	if (es->format == EXPLAIN_FORMAT_TEXT && names == NIL)
		return;
	if (es->format == EXPLAIN_FORMAT_TEXT && !es->verbose && hidden > 0)
		names = lappend(list_truncate(names, MAX_NAMES_SHOWN), psprintf("and %d more", hidden));
	ExplainPropertyList("Skipped Fragments", names, es);
}

/* The deparser breaks lines; within quotes, white space is the user's. */
void
describe_sql(const char *sql, ExplainState *es)
{
	StringInfoData line;
	char		quote = '\0';

	initStringInfo(&line);
	for (; *sql != '\0'; sql++)
	{
		if (quote == '\0' && (*sql == ' ' || *sql == '\n'))
		{
			if (line.len > 0 && line.data[line.len - 1] != ' ')
				appendStringInfoChar(&line, ' ');
			continue;
		}
		if (*sql == quote)
			quote = '\0';
		else if (quote == '\0' && (*sql == '\'' || *sql == '"'))
			quote = *sql;
		appendStringInfoChar(&line, *sql);
	}
	ExplainPropertyText("SQL", line.data, es);
}

static void
describe_peer_usage(const char *kind, const char *name, const SiteUsage *usage, ExplainState *es)
{
	if (es->format == EXPLAIN_FORMAT_TEXT)
	{
		char	   *text = psprintf("rows=" UINT64_FORMAT " bytes=" UINT64_FORMAT
									" round_trips=" UINT64_FORMAT,
									usage->rows, usage->bytes, usage->requests);

		ExplainPropertyText(psprintf("%s %s", kind, name),
							es->timing ? psprintf("%s%s wait=%.3f ms", text,
												  usage->work_ms > 0 ?
												  psprintf(" work=%.3f", usage->work_ms) :
												  "",
												  usage->wait_ms) :
							text,
							es);
		return;
	}
	ExplainOpenGroup(kind, NULL, true, es);
	ExplainPropertyText(kind, name, es);
	ExplainPropertyUInteger("Rows", NULL, usage->rows, es);
	ExplainPropertyUInteger("Bytes", NULL, usage->bytes, es);
	ExplainPropertyUInteger("Round Trips", NULL, usage->requests, es);
	if (es->timing && usage->work_ms > 0)
		ExplainPropertyFloat("Work Time", "ms", usage->work_ms, 3, es);
	if (es->timing)
		ExplainPropertyFloat("Wait Time", "ms", usage->wait_ms, 3, es);
	ExplainCloseGroup(kind, NULL, true, es);
}

void
describe_usage(SiteSet sites, const SiteUsage *usage, ExplainState *es)
{
	if (!es->analyze || usage == NULL)
		return;
	ExplainOpenGroup("Site Usage", "Site Usage", false, es);
	foreach_site(site, sites)
		describe_peer_usage("Site", site_name(site), &usage[site], es);
	ExplainCloseGroup("Site Usage", "Site Usage", false, es);
}

void
describe_link_query(const LinkQuery *query, const SiteUsage *usage, ExplainState *es)
{
	const char *name = OidIsValid(query->link.server) ?
		GetForeignServer(query->link.server)->servername :
		NULL;

	if (name != NULL)
		ExplainPropertyText("Link", name, es);
	describe_sql(query->sql, es);
	if (!es->analyze || usage == NULL || name == NULL)
		return;
	ExplainOpenGroup("Link Usage", "Link Usage", false, es);
	describe_peer_usage("Link", name, usage, es);
	ExplainCloseGroup("Link Usage", "Link Usage", false, es);
}

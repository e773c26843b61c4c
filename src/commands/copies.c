/*
 * copies.c
 *		The SQL functions that tell how far copies lag, and wait for them.
 */
#include "postgres.h"

#include "catalog/placement.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "replication/backlog.h"
#include "replication/catch_up.h"
#include "transaction/ballot.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define LOOK_INTERVAL_US 10000

/* Taking a change may make a site log another, to settle a conflict or to ask for a row. */
#define WAITING_PASSES 4

/* Of two, the later in this order is shown. */
typedef enum CopyState
{
	COPY_CURRENT,
	COPY_SNAPSHOT,
	COPY_LAGGING,
	COPY_UNKNOWN,
	COPY_STALE
} CopyState;

static const char *const state_names[] = {"current", "snapshot", "lagging", "unknown", "stale"};

typedef struct CopyStatus
{
	CopyState	state;
	int64		lag;			/* in microseconds */
} CopyStatus;

typedef struct Inspection
{
	Survey		survey;
	Poll	   *poll;
	List	   *majorities;		/* Registers; one with no members was not
								 * heard */
} Inspection;

static void
worsen(CopyStatus *status, CopyState state, int64 lag)
{
	status->state = Max(status->state, state);
	status->lag = Max(status->lag, lag);
}

static int64
age_of(const Survey *survey, int reporter, const Backlog *backlog)
{
	const Backlog *clock = oldest_backlog(survey, reporter, BACKLOG_CLOCK, NO_SITE, InvalidOid);

	require_well_formed(clock != NULL, "backlog");
	return (int64) ((uint64) clock->since - (uint64) backlog->since);
}

static void
inspect_feed(const Survey *survey, Oid relid, int source, int site, CopyStatus *status)
{
	Backlog    *oldest = oldest_backlog(survey, source, BACKLOG_CHANGES, site, relid);

	if (oldest_backlog(survey, source, BACKLOG_STALE, site, InvalidOid) ||
		oldest_backlog(survey, site, BACKLOG_UNREAD, source, InvalidOid))
		worsen(status, COPY_STALE, 0);
	else if (!SITE_IN(source, survey->heard))
		worsen(status, COPY_UNKNOWN, 0);
	else if (oldest != NULL)
		worsen(status, COPY_LAGGING, age_of(survey, source, oldest));
}

static SiteSet
members_of(Inspection *inspection, SiteSet voters)
{
	Ballot	   *ballot = palloc0(sizeof(Ballot));
	ListCell   *cell;

	foreach(cell, inspection->majorities)
	{
		if (((Register *) lfirst(cell))->voters == voters)
			return ((Register *) lfirst(cell))->chosen;
	}
	*ballot = (Ballot)
	{
		inspection->poll, register_read(QUESTION_MEMBERS, voters), NO_SITE, ~inspection->survey.heard
	};
	if (!ballot_survey(ballot, 0))
		ballot->known.chosen = 0;
	inspection->majorities = lappend(inspection->majorities, &ballot->known);
	return ballot->known.chosen;
}

static void
inspect_copy(Inspection *inspection, Oid relid, const Home *home, int site, CopyStatus *status)
{
	const Survey *survey = &inspection->survey;
	Backlog    *refreshed = oldest_backlog(survey, site, BACKLOG_REFRESHED, site, relid);
	SiteSet		sources = home->replication == REPLICATE_MERGE ? home->holders :
		home->replication == REPLICATE_ASYNC ? SITE_BIT(home->first) : 0;

	foreach_site(source, sources & ~SITE_BIT(site))
		inspect_feed(survey, relid, source, site, status);
	if (home->replication == REPLICATE_SNAPSHOT && site != home->first)
		worsen(status, refreshed ? COPY_SNAPSHOT : COPY_UNKNOWN, refreshed ? age_of(survey, site, refreshed) : 0);
	if (home->replication == REPLICATE_MAJORITY && !SITE_IN(site, members_of(inspection, home->holders)))
		worsen(status, members_of(inspection, home->holders) ? COPY_STALE : COPY_UNKNOWN, 0);
}

/* Of the fragment with that name, in all the tables that store some of it. */
static CopyStatus
status_of_copy(Inspection *inspection, const GlobalTable *table, const char *name, int site)
{
	CopyStatus	status = {COPY_CURRENT};
	ListCell   *part;
	ListCell   *cell;

	foreach(part, table->groups ? table->layout.groups : table->leaves)
	{
		GlobalTable *stored = table_require(lfirst_oid(part));

		foreach(cell, stored->fragments)
		{
			if (strcmp(((Fragment *) lfirst(cell))->name, name) == 0)
				inspect_copy(inspection, stored->relid,
							 &stored->homes[stored->fragment_homes[foreach_current_index(cell)]], site, &status);
		}
	}
	return status;
}

static void
list_copies(ReturnSetInfo *result, Inspection *inspection, const GlobalTable *table)
{
	ListCell   *cell;

	foreach(cell, table->groups ? table->layout.fragments : table->fragments)
	{
		Fragment   *fragment = lfirst(cell);

		foreach_site(site, fragment->replication == REPLICATE_SYNC ? 0 : holders_of(fragment))
		{
			CopyStatus	status = status_of_copy(inspection, table, fragment->name, site);
			Interval	lag = {.time = status.lag};
			Datum		values[] = {ObjectIdGetDatum(table->relid), CStringGetTextDatum(fragment->name),
				CStringGetTextDatum(site_name(site)), CStringGetTextDatum(state_names[status.state]),
			IntervalPGetDatum(&lag)};
			bool		isnull[] = {false, false, false, false, status.state >= COPY_UNKNOWN};

			tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
		}
	}
}

static SiteSet
holders_with(int modes)
{
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, tables_with_modes(modes))
	{
		GlobalTable *table = table_get(lfirst_oid(cell));

		sites |= table ? table->holders : 0;
	}
	return sites;
}

PG_FUNCTION_INFO_V1(ddb_copy_states);
Datum
ddb_copy_states(PG_FUNCTION_ARGS)
{
	Inspection	inspection = {0};
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	if (!(modes_in_use() & MODES_NOT_SYNC))
		return (Datum) 0;
	inspection.poll = poll_begin();
	survey_backlogs(&inspection.survey, inspection.poll, holders_with(MODES_NOT_SYNC));
	foreach(cell, global_table_oids())
	{
		GlobalTable *table = table_get(lfirst_oid(cell));

		if (table != NULL && (table->modes & MODES_NOT_SYNC) && table->layout.method != LAYOUT_GROUP)
			list_copies((ReturnSetInfo *) fcinfo->resultinfo, &inspection, table);
	}
	return (Datum) 0;
}

/* A site that lacks what the reporters had logged by "then"; or NO_SITE. */
static int
site_behind(const Survey *survey, const TimestampTz *then)
{
	foreach_site(site, survey->heard)
	{
		Backlog    *stale = oldest_backlog(survey, site, BACKLOG_STALE, NO_SITE, InvalidOid);
		Backlog    *oldest = oldest_backlog(survey, site, BACKLOG_CHANGES, NO_SITE, InvalidOid);
		Backlog    *half = oldest_backlog(survey, site, BACKLOG_HALF, NO_SITE, InvalidOid);

		if (stale != NULL || (oldest != NULL && oldest->since <= then[site]))
			return (stale ? stale : oldest)->site;
		if (oldest_backlog(survey, site, BACKLOG_UNREAD, NO_SITE, InvalidOid) != NULL ||
			(half != NULL && half->since <= then[site]))
			return site;
	}
	return NO_SITE;
}

static int
voter_behind(Inspection *inspection)
{
	ListCell   *cell;

	foreach(cell, all_voters())
	{
		SiteSet		voters = *(SiteSet *) lfirst(cell);
		SiteSet		out = voters & ~members_of(inspection, voters);

		if (out != 0)
			return site_set_next(out, 0);
	}
	return NO_SITE;
}

/* Returns a site that has not caught up, or NO_SITE.  The first answer of each sets its time in "then". */
static int
look_at_replicas(Poll *poll, SiteSet sites, TimestampTz *then, bool *is_reached)
{
	Inspection	inspection = {.poll = poll};
	SiteSet		silent;
	int			site;

	survey_backlogs(&inspection.survey, poll, sites);
	foreach_site(reporter, inspection.survey.heard)
	{
		if (then[reporter] == 0)
			then[reporter] = oldest_backlog(&inspection.survey, reporter, BACKLOG_CLOCK, NO_SITE, InvalidOid)->since;
	}
	silent = sites & ~inspection.survey.heard;
	*is_reached = silent == 0;
	site = silent ? site_set_next(silent, 0) : site_behind(&inspection.survey, then);
	return site != NO_SITE ? site : voter_behind(&inspection);
}

static void
wait_for_one_pass(Poll *poll, SiteSet sites, TimestampTz deadline)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb look", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TimestampTz then[MAX_SITES] = {0};
	bool		is_reached;
	int			site;

	while ((site = look_at_replicas(poll, sites, then, &is_reached)) != NO_SITE)
	{
		if (GetCurrentTimestamp() >= deadline)
			ereport(ERROR,
					errcode(is_reached ? ERRCODE_QUERY_CANCELED : ERRCODE_CONNECTION_FAILURE),
					errmsg("the copies at site \"%s\" did not catch up in time", site_name(site)),
					is_reached ? 0 : errdetail("It could not be reached."),
					errhint("See the view ddb.copies."));
		MemoryContextReset(context);
		pause_for(LOOK_INTERVAL_US);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

PG_FUNCTION_INFO_V1(ddb_wait_for_replicas);
Datum
ddb_wait_for_replicas(PG_FUNCTION_ARGS)
{
	TimestampTz deadline = DatumGetTimestampTz(DirectFunctionCall2(timestamptz_pl_interval,
																   TimestampTzGetDatum(GetCurrentTimestamp()),
																   required_argument(fcinfo, 0, "timeout")));
	SiteSet		sites = holders_with(MODES_WITH_LOG | MODE_BIT(REPLICATE_MAJORITY));
	Poll	   *poll = poll_begin();

	poll->patience = (int) Max(Min(poll->patience, TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline)), 500);
	for (int pass = 0; sites != 0 && pass < WAITING_PASSES; pass++)
		wait_for_one_pass(poll, sites, deadline);
	PG_RETURN_VOID();
}

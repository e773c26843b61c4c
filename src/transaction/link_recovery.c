/*
 * link_recovery.c
 *		Settling of transactions in doubt at links, in the background.
 *
 * A worker visits the link of each spoiled watch, and finishes what is prepared
 * under that watch.  The watch is done when the link is shown to be the same
 * database, holds nothing of it, and runs no transaction that could still prepare.
 *
 * Nothing is rolled back without a watch that this very database made.  So a copy of
 * this server, which has the same system identifier, leaves the original's alone.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/store.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "transaction/decision.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "transaction/link_recovery.h"
#include "transaction/watch.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* A search opens no more connections than this to one link at a time. */
#define SEARCHES_PER_LINK 4

/* A visit asks these, in this order, after any orders to commit or roll back. */
enum
{
	ASK_SYSTEM,
	ASK_PLACE,
	ASK_STRAGGLERS,
	ASK_PREPARED
};

/* One of this database's prepared transactions at a link. */
typedef struct FarPrepared
{
	char	   *gid;
	CommitId	id;
	uint64		watch;
	TimestampTz since;
	char	   *owner;
	bool		can_finish;		/* through the route that found it */
	bool		commits;
} FarPrepared;

typedef struct Visit
{
	const Watch *watch;			/* NULL in a search */
	Inquiry    *inquiry;
	List	   *ordered;		/* the FarPrepareds that it was told to finish */

	/* The answers. */
	Place		place;
	bool		has_stragglers;
	List	   *prepared;
} Visit;

/*
 * A PREPARE may be running or on its way in any transaction of this far role
 * that began before the watch fell unused.  The clocks need not agree.
 */
static char *
stragglers_question(const Watch *watch)
{
	TimestampTz since = watch != NULL ? watch->unused_since : 0;

	return psprintf("SELECT pid FROM pg_stat_activity WHERE usename = session_user "
					"AND datname = current_database() AND pid <> pg_backend_pid() "
					"AND coalesce(xact_start < now() - interval '%ld ms', backend_xid IS NOT NULL) LIMIT 1",
					since != 0 ? Max(TimestampDifferenceMilliseconds(since, GetCurrentTimestamp()) - 1, 0) :
					0);
}

static char *
prepared_question(void)
{
	return psprintf("SELECT gid, " FAR_TIMESTAMP("prepared") ", owner, "
					"owner = current_user OR (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) "
					"FROM pg_prepared_xacts WHERE database = current_database() AND starts_with(gid, %s) "
					"ORDER BY prepared", quote_literal_cstr(decision_link_gid_prefix()));
}

static void
ask(Visit *visit)
{
	List	   *questions = NIL;
	ListCell   *cell;

	foreach(cell, visit->ordered)
	{
		FarPrepared *prepared = lfirst(cell);

		questions = lappend(questions,
							psprintf("%s PREPARED %s",
									 prepared->commits ? "COMMIT" : "ROLLBACK",
									 quote_literal_cstr(prepared->gid)));
	}
	inquiry_ask(visit->inquiry,
				list_concat(questions,
							list_make4(SYSTEM_QUESTION, PLACE_QUESTION,
									   stragglers_question(visit->watch),
									   prepared_question())));
}

static Visit *
begin_visit(const Watch *watch, const LinkRoute *route)
{
	Visit	   *visit = palloc0(sizeof(Visit));

	visit->watch = watch;
	visit->inquiry = inquiry_at_link(route);
	ask(visit);
	return visit;
}

static List *
read_prepared(const PGresult *rows)
{
	const char *prefix = decision_link_gid_prefix();
	List	   *list = NIL;

	for (int i = 0; i < PQntuples(rows); i++)
	{
		FarPrepared *prepared = palloc0(sizeof(FarPrepared));

		prepared->gid = PQgetvalue(rows, i, 0);
		prepared->since = strtoi64(PQgetvalue(rows, i, 1), NULL, 10);
		prepared->owner = PQgetvalue(rows, i, 2);
		prepared->can_finish = strcmp(PQgetvalue(rows, i, 3), "t") == 0;
		if (strncmp(prepared->gid, prefix, strlen(prefix)) == 0 &&
			decision_parse_link_gid(prepared->gid, &prepared->id, &prepared->watch))
			list = lappend(list, prepared);
	}
	return list;
}

/* Returns why that failed, or NULL. */
static const char *
read_answers(Visit *visit)
{
	Inquiry    *inquiry = visit->inquiry;
	int			first = list_length(visit->ordered);
	PGresult   *stragglers = inquiry_rows(inquiry, first + ASK_STRAGGLERS, 1);
	PGresult   *prepared = inquiry_rows(inquiry, first + ASK_PREPARED, 4);

	if (prepared == NULL || stragglers == NULL)
		return inquiry_failure(inquiry, first + (prepared == NULL ? ASK_PREPARED : ASK_STRAGGLERS));
	if (!place_read(&visit->place, inquiry->route->address,
					list_nth(inquiry->commands, first + ASK_SYSTEM),
					list_nth(inquiry->commands, first + ASK_PLACE)))
		return inquiry_failure(inquiry, first + ASK_PLACE);
	visit->has_stragglers = PQntuples(stragglers) > 0;
	visit->prepared = read_prepared(prepared);
	return NULL;
}

/* "prepared" is NULL for all that the link may hold. */
static LinkDoubt *
make_doubt(const Watch *watch, const FarPrepared *prepared, const char *reason)
{
	LinkDoubt  *doubt = palloc0(sizeof(LinkDoubt));

	doubt->database = MyDatabaseId;
	doubt->watch = watch->row.id;
	doubt->since = prepared ? prepared->since : watch->row.since;
	strlcpy(doubt->gid, prepared ? prepared->gid : "", GIDSIZE);
	strlcpy(doubt->reason, reason, pg_mbcliplen(reason, strlen(reason), sizeof(doubt->reason) - 1) + 1);
	return doubt;
}

/* With "seeks_route", another user mapping might do better. */
static void
report_doubts(const Watch *watch, List *doubts, bool seeks_route)
{
	if (watch_set_doubts(watch, doubts) && seeks_route)
		launcher_request(MyDatabaseId, JOB_SEARCH, GetCurrentTimestamp());
}

static void
doubt_link(const Watch *watch, const char *reason, bool seeks_route)
{
	report_doubts(watch, list_make1(make_doubt(watch, NULL, reason)), seeks_route);
}

static void
log_orders(const Visit *visit)
{
	ListCell   *cell;

	foreach(cell, visit->ordered)
	{
		FarPrepared *prepared = lfirst(cell);

		if (inquiry_rows(visit->inquiry, foreach_current_index(cell), 0) != NULL)
			ereport(LOG, errmsg("prepared transaction \"%s\" was %s at link \"%s\"", prepared->gid,
								prepared->commits ? "committed" : "rolled back",
								visit->inquiry->route->server->servername));
	}
}

/* Why the link still holds a transaction that has ended here; NULL if it was not told. */
static const char *
obstacle(const Visit *visit, const FarPrepared *prepared, const char *outcome)
{
	ListCell   *cell;

	if (strcmp(outcome, OUTCOME_OTHER_TIMELINE) == 0)
		return "this server is on another timeline, and may have lost its decision";
	if (strcmp(outcome, OUTCOME_OTHER_SITE) == 0)
		return "this database is a copy of the one that prepared it, which may have committed";
	if (!prepared->can_finish)
		return psprintf("only the far role \"%s\" or a superuser can finish it", prepared->owner);
	foreach(cell, visit->ordered)
	{
		if (strcmp(((FarPrepared *) lfirst(cell))->gid, prepared->gid) == 0)
			return psprintf("could not finish it: %s",
							inquiry_failure(visit->inquiry, foreach_current_index(cell)));
	}
	return NULL;
}

/* Give the orders, once a visit, and say whether the link holds nothing of the watch. */
static bool
finish_prepared(Visit *visit)
{
	List	   *orders = NIL;
	List	   *doubts = NIL;
	bool		holds_any = false;
	bool		seeks_route = false;
	ListCell   *cell;

	foreach(cell, visit->prepared)
	{
		FarPrepared *prepared = lfirst(cell);
		const char *outcome;
		const char *reason;

		if (prepared->watch != visit->watch->row.id)
			continue;
		holds_any = true;
		outcome = decision_outcome(&prepared->id, visit->watch->row.maker == residence_digest() ||
								   prepared->id.timeline != GetWALInsertionTimeLine());
		if (strcmp(outcome, OUTCOME_RUNNING) == 0)
			continue;
		prepared->commits = strcmp(outcome, OUTCOME_COMMITTED) == 0;
		seeks_route |= !prepared->can_finish;
		reason = obstacle(visit, prepared, outcome);
		if (reason != NULL)
			doubts = lappend(doubts, make_doubt(visit->watch, prepared, reason));
		else
			orders = lappend(orders, prepared);
	}

	if (orders != NIL && visit->ordered == NIL)
	{
		visit->ordered = orders;
		ask(visit);
	}
	else
		report_doubts(visit->watch, doubts, seeks_route);
	return !holds_any;
}

static bool
is_place_of(const Watch *watch, const Place *place)
{
	return place->address == watch->row.address && place->identity == watch->row.identity;
}

/* False if the link is worth another visit. */
static bool
continue_visit(Visit *visit)
{
	const Watch *watch = visit->watch;
	const char *failure = read_answers(visit);

	log_orders(visit);
	if (failure != NULL)
		doubt_link(watch, psprintf("could not ask the link: %s", failure),
				   visit->inquiry->lacks_password);
	else if (visit->place.is_standby)
		doubt_link(watch, "the link leads to a standby", false);
	else if (!is_place_of(watch, &visit->place))
	{
		doubt_link(watch, "the link leads to another address or database than before", true);
		return visit->place.address != watch->row.address;
	}
	else if (finish_prepared(visit) && watch->unused_since != 0 && !visit->has_stragglers)
	{
		watch_delete(watch);
		return true;
	}
	return visit->inquiry->is_open || visit->inquiry->lacks_password;
}

/* The likeliest way to the watch's database; NULL if none is likely. */
static const LinkRoute *
choose_route(const Watch *watch, List *routes)
{
	const LinkRoute *best = NULL;
	int			best_score = 0;
	ListCell   *cell;

	foreach(cell, routes)
	{
		const LinkRoute *route = lfirst(cell);
		int			score = 4 * (route->address == watch->row.address) +
			2 * (route->mapping == watch->row.mapping) +
			(strcmp(route->server->servername, NameStr(watch->row.link)) == 0);

		if (score > best_score)
		{
			best = route;
			best_score = score;
		}
	}
	return best;
}

static bool
is_visited(const Watch *watch, List *visits)
{
	ListCell   *cell;

	foreach(cell, visits)
	{
		if (((Visit *) lfirst(cell))->watch->row.id == watch->row.id)
			return true;
	}
	return false;
}

/* Add visits for the spoiled watches that have none; false if a watch has yet to end. */
static bool
visit_spoiled(List **visits)
{
	bool		is_early;
	List	   *spoiled = watches_review(&is_early);
	List	   *routes = spoiled != NIL ? link_routes() : NIL;
	ListCell   *cell;

	foreach(cell, spoiled)
	{
		const Watch *watch = lfirst(cell);
		const LinkRoute *route = choose_route(watch, routes);

		if (route == NULL)
			doubt_link(watch, "the link or its user mapping has been dropped", true);
		else if (!is_visited(watch, *visits))
			*visits = lappend(*visits, begin_visit(watch, route));
	}
	return !is_early;
}

bool
link_recovery_settle(void)
{
	List	   *visits = NIL;
	bool		is_complete;

	if (!catalog_is_installed())
	{
		watches_forget(MyDatabaseId);
		return true;
	}

	is_complete = visit_spoiled(&visits);
	while (visits != NIL)
	{
		ListCell   *cell;

		(void) inquiries_wait(inquiries_open());
		foreach(cell, visits)
		{
			Visit	   *visit = lfirst(cell);

			if (!visit->inquiry->is_open)
				is_complete &= continue_visit(visit);
			if (!visit->inquiry->is_open)
			{
				inquiry_close(visit->inquiry);
				visits = foreach_delete_current(visits, cell);
			}
		}

		/* One silent link must not put off the next attempt at the others. */
		if (visits != NIL && !worker_is_out_of_time() && worker_renew())
		{
			watches_sweep_decisions();
			worker_commit();
			is_complete = visit_spoiled(&visits);
		}
	}
	watches_sweep_decisions();
	return is_complete;
}

static bool
is_in_doubt(uint64 watch)
{
	List	   *doubts = watches_list_doubts();
	ListCell   *cell;

	foreach(cell, doubts)
	{
		if (((LinkDoubt *) lfirst(cell))->watch == watch)
			return true;
	}
	return false;
}

/*
 * A route that finds a watch's transaction leads to the right database, at
 * whatever address.  One from an earlier timeline may have lost its watch in a
 * failover, and gets a new one so that it is listed.  A search changes a watch
 * only once, as recovery may be at work on it from then on.
 */
static void
follow_find(const Visit *visit, const FarPrepared *prepared, List **followed)
{
	const LinkRoute *route = visit->inquiry->route;
	const Watch *old = find_watch(watches_read(), prepared->watch);
	WatchRow	row = {prepared->watch, visit->place.address, visit->place.identity,
	old != NULL ? old->row.maker : residence_digest(), prepared->since, prepared->id.timeline, route->mapping};

	if (find_watch(*followed, row.id) != NULL)
		return;
	if (old == NULL ? prepared->id.timeline == GetWALInsertionTimeLine() :
		!prepared->can_finish || !is_in_doubt(old->row.id) ||
		(old->row.mapping == route->mapping && is_place_of(old, &visit->place)))
		return;

	namestrcpy(&row.link, route->server->servername);
	watch_store(&row, old);
	*followed = lappend(*followed, unconstify(Watch *, find_watch(watches_read(), row.id)));
	worker_commit();
	launcher_request(MyDatabaseId, JOB_LINKS, GetCurrentTimestamp());
}

static void
end_search(Visit *visit, List **followed)
{
	ListCell   *cell;

	inquiry_close(visit->inquiry);
	if (read_answers(visit) != NULL)
		return;
	foreach(cell, visit->prepared)
		follow_find(visit, lfirst(cell), followed);
}

static bool
has_room_at(const ForeignServer *server, List *visits)
{
	int			count = 0;
	ListCell   *cell;

	foreach(cell, visits)
		count += ((Visit *) lfirst(cell))->inquiry->route->server->serverid == server->serverid;
	return count < SEARCHES_PER_LINK;
}

static List *
routes_to_search(void)
{
	return catalog_is_installed() && (GetWALInsertionTimeLine() > 1 || watches_list_doubts() != NIL) ?
		link_routes() : NIL;
}

bool
link_recovery_search(void)
{
	List	   *routes = routes_to_search();
	List	   *visits = NIL;
	List	   *followed = NIL;

	while (routes != NIL || visits != NIL)
	{
		ListCell   *cell;

		foreach(cell, routes)
		{
			if (!has_room_at(((LinkRoute *) lfirst(cell))->server, visits))
				continue;
			visits = lappend(visits, begin_visit(NULL, lfirst(cell)));
			routes = foreach_delete_current(routes, cell);
		}
		(void) inquiries_wait(inquiries_open());
		foreach(cell, visits)
		{
			if (((Visit *) lfirst(cell))->inquiry->is_open)
				continue;
			end_search(lfirst(cell), &followed);
			visits = foreach_delete_current(visits, cell);
		}
	}
	return true;
}

void
link_recovery_resume(void)
{
	if (watches_read() != NIL)
		launcher_request(MyDatabaseId, JOB_LINKS, GetCurrentTimestamp());
	else
		watches_sweep_decisions();
	if (routes_to_search() != NIL)
		launcher_request(MyDatabaseId, JOB_SEARCH, GetCurrentTimestamp());
}

static void
put_doubt(ReturnSetInfo *result, const Watch *watch, const LinkDoubt *doubt, const char *gid)
{
	Datum		values[] = {
		CStringGetTextDatum(gid), CStringGetTextDatum(NameStr(watch->row.link)),
		TimestampTzGetDatum(doubt->since), CStringGetTextDatum(doubt->reason)
	};
	bool		isnull[lengthof(values)] = {gid[0] == '\0'};

	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

/* Of a link that cannot be asked, only the commits are known by name. */
static bool
put_decisions(ReturnSetInfo *result, const Watch *watch, const LinkDoubt *doubt)
{
	List	   *confirmed;
	List	   *rows = decisions_unconfirmed(decisions_read(watch->row.id), &confirmed);
	ListCell   *cell;

	foreach(cell, rows)
	{
		CommitId	id = {.timeline = watch->row.timeline};
		char		gid[GIDSIZE];

		id.token = DatumGetUInt64(((CatalogRow *) lfirst(cell))->values[DECISION_TOKEN]);
		decision_format_link_gid(&id, watch->row.id, gid);
		put_doubt(result, watch, doubt, gid);
	}
	return rows != NIL;
}

PG_FUNCTION_INFO_V1(ddb_link_doubts);
Datum
ddb_link_doubts(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	List	   *watches = watches_read();
	List	   *doubts = watches_list_doubts();
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, doubts)
	{
		LinkDoubt  *doubt = lfirst(cell);
		const Watch *watch = find_watch(watches, doubt->watch);

		if (watch != NULL && (doubt->gid[0] != '\0' || !put_decisions(result, watch, doubt)))
			put_doubt(result, watch, doubt, doubt->gid);
	}
	return (Datum) 0;
}

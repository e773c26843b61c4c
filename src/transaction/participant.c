/*
 * participant.c
 *		The parts of other sites, and of links, in this session's transaction.
 *
 * A site learns of BEGIN and SAVEPOINT only along with the next request that it
 * gets, so they cost no round trip.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "catalog/store.h"
#include "transaction/fence.h"
#include "transaction/participant.h"
#include "transaction/stamping.h"
#include "utils/timestamp.h"

/* How long a site that did not answer is tried last, in ms. */
#define SUSPICION_TIME 10000
#define RETRY_INTERVAL 1000

/* In microseconds. */
#define LOOK_INTERVAL 500

/* How long a rollback to a savepoint waits for a site to stop, in ms. */
#define CANCEL_TIMEOUT 750

Participant participants[MAX_SITES];
List	   *joined_participants = NIL;
SiteSet		joined_sites = 0;
bool		serving_remote_call = false;

static SiteSet failed_sites = 0;

void
check_may_call_out(void)
{
	if (serving_remote_call)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a function that runs for another site cannot use rows of a third"),
				errhint("Do not mark a function that reads global tables IMMUTABLE, or fill a column's existing rows with it."));
	if (IsParallelWorker())
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a parallel worker cannot use rows of another server"),
				errhint("Do not mark a function that reads global or linked tables PARALLEL SAFE."));
}

void
participant_disconnect(Participant *participant)
{
	if (participant->connection != NULL)
		connection_close(participant->connection);
	participant->connection = NULL;
	participant->is_vouched = false;
	participant->settings_length = 0;
}

/* Drop the connection if ddb.alter_site has changed where it should lead. */
static void
check_address(Participant *participant)
{
	uint64		generation = catalog_generation;
	char	   *address;

	if (participant->checked_generation == generation)
		return;
	address = psprintf("%s %s", site_name(participant->site),
					   nodeToString(site_options(participant->site)));
	if (participant->address == NULL || strcmp(participant->address, address) != 0)
	{
		participant_disconnect(participant);
		if (participant->address != NULL)
			pfree(participant->address);
		participant->address = NULL;
		participant->address = MemoryContextStrdup(TopMemoryContext, address);
	}
	participant->checked_generation = generation;
}

/* Nothing is lost with a connection that only read, each time afresh. */
static bool
can_reconnect(const Participant *participant)
{
	return participant->write_depth == 0 && (participant->depth == 0 || !IsolationUsesXactSnapshot());
}

/* A statement that tries several ways to its rows waits for a site only once. */
static bool
has_just_failed(const Participant *participant)
{
	return SITE_IN(participant->site, failed_sites) &&
		participant->failed_at >= GetCurrentStatementStartTimestamp() &&
		!TimestampDifferenceExceeds(participant->failed_at, GetCurrentTimestamp(), RETRY_INTERVAL);
}

/* Looking takes a system call, so it is done once for each statement, and not twice in a moment. */
bool
participant_seems_alive(Participant *participant)
{
	bool		has_looked = participant->looked_at >= GetCurrentStatementStartTimestamp() && participant->is_joined;
	TimestampTz now = has_looked ? participant->looked_at : GetCurrentTimestamp();

	if (now >= participant->looked_at && now - participant->looked_at < LOOK_INTERVAL)
		return !connection_is_lost(participant->connection);
	participant->looked_at = now;
	return connection_is_alive(participant->connection);
}

/* Returns the connection if it has yet to be established. */
static Connection *
begin_reaching(Participant *participant)
{
	if (!participant->is_joined)
		check_address(participant);
	if (participant->connection != NULL &&
		(!can_reconnect(participant) ||
		 (participant_seems_alive(participant) && !connection_is_expiring(participant->connection))))
		return NULL;

	if (participant->connection != NULL && has_just_failed(participant))
		return NULL;

	participant_disconnect(participant);
	participant->depth = 0;
	participant->connection = connection_open(site_name(participant->site),
											  site_options(participant->site));
	connection_limit_idleness(participant->connection);
	return participant->connection;
}

void
participant_enlist(Participant *participant)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (!participant->is_joined)
		joined_participants = lappend(joined_participants, participant);
	participant->is_joined = true;
	MemoryContextSwitchTo(caller);
}

static void
note_failure(int site)
{
	participants[site].failed_at = GetCurrentTimestamp();
	failed_sites |= SITE_BIT(site);
}

SiteSet
participants_reach(SiteSet sites)
{
	SiteSet		remote = sites & ~SITE_BIT(local_site());
	List	   *opening = NIL;

	if (remote != 0)
	{
		check_may_call_out();
		fence_check_may_call();
	}
	foreach_site(site, remote)
	{
		Connection *connection;

		participants[site].site = site;
		connection = begin_reaching(&participants[site]);
		if (connection != NULL)
			opening = lappend(opening, connection);
	}
	connections_establish(opening);

	foreach_site(site, remote)
	{
		if (!connection_is_lost(participants[site].connection))
		{
			participant_enlist(&participants[site]);
			joined_sites |= SITE_BIT(site);
			failed_sites &= ~SITE_BIT(site);
			continue;
		}
		if (list_member_ptr(opening, participants[site].connection))
			note_failure(site);
		sites &= ~SITE_BIT(site);
	}
	return sites;
}

SiteSet
participants_reach_working(SiteSet sites)
{
	Command    *answers[MAX_SITES];
	SiteSet		asked = 0;

	sites = participants_reach(sites);
	foreach_site(site, sites & ~SITE_BIT(local_site()))
	{
		if (participants[site].is_vouched)
			continue;
		answers[site] = connection_query(participants[site].connection, "SELECT ddb.check_serving()", 0, NULL);
		asked |= SITE_BIT(site);
	}
	foreach_site(site, asked)
	{
		participants[site].is_vouched = command_succeeded(commands_wait_any(list_make1(answers[site])));
		if (participants[site].is_vouched)
			continue;
		connection_abandon(participants[site].connection);
		note_failure(site);
		sites &= ~SITE_BIT(site);
	}
	return sites;
}

SiteSet
participants_suspected(void)
{
	foreach_site(site, failed_sites)
	{
		if (TimestampDifferenceExceeds(participants[site].failed_at, GetCurrentTimestamp(),
									   SUSPICION_TIME))
			failed_sites &= ~SITE_BIT(site);
	}
	return failed_sites;
}

void
participant_raise_unreachable(int site)
{
	connection_raise(participants[site].connection, NULL);
}

void
participants_require(SiteSet sites)
{
	SiteSet		missing = sites & ~participants_reach(sites);

	if (missing != 0)
		participant_raise_unreachable(site_set_next(missing, 0));
}

static void
post_for_savepoint(Participant *participant, const char *command, int level)
{
	char		sql[32];

	snprintf(sql, sizeof(sql), "%s s%d", command, level);
	connection_post(participant->connection, sql);
}

void
participant_enter(Participant *participant, const char *begin, int level, bool writes)
{
	if (participant->depth == 0)
	{
		connection_post(participant->connection, begin);
		participant->depth = 1;
	}
	while (participant->depth < level && !participant->is_ending)
		post_for_savepoint(participant, "SAVEPOINT", ++participant->depth);
	if (writes && participant->write_depth == 0)
		participant->write_depth = level;
}

const char *
begin_statement(void)
{
	return IsolationIsSerializable() ? "BEGIN ISOLATION LEVEL SERIALIZABLE" :
		IsolationUsesXactSnapshot() ? "BEGIN ISOLATION LEVEL REPEATABLE READ" : "BEGIN";
}

Participant *
participant_join(int site, Involvement involvement)
{
	Participant *participant = &participants[site];

	if (participant->is_prepared)
		elog(ERROR, "site \"%s\" has been asked to prepare already", site_name(site));
	participants_require(SITE_BIT(site));
	participant->is_vouched = true;
	stamping_note_global();
	if (participant->depth > 0 || involvement != INVOLVE_ONCE || IsolationUsesXactSnapshot())
		participant_enter(participant, begin_statement(), GetCurrentTransactionNestLevel(),
						  involvement == INVOLVE_WRITE);
	return participant;
}

void
participant_begin_last_flight(int site)
{
	participants[site].is_ending = true;
	connection_hold(participants[site].connection);
}

void
participant_adopt_transaction(int site)
{
	participants[site].depth = 1;
}

SiteSet
participants_writing(void)
{
	SiteSet		writers = 0;

	foreach_site(site, joined_sites)
	{
		if (participants[site].write_depth > 0)
			writers |= SITE_BIT(site);
	}
	return writers;
}

/* False if the site would not stop, in which case the connection is lost. */
static bool
stop_work(Participant *participant, bool must_keep_connection)
{
	Connection *connection = participant->connection;
	TimestampTz deadline;

	if (connection_drain(connection, connection_patience(connection)))
		return true;
	if (must_keep_connection)
	{
		deadline = TimestampTzPlusMilliseconds(connection_patience(connection), CANCEL_TIMEOUT);
		connection_cancel(connection, deadline);
		if (connection_drain(connection, deadline))
			return true;
	}
	connection_abandon(connection);
	return false;
}

static void
forget_cursors(Participant *participant, int level)
{
	for (int i = list_length(participant->cursors) - 1; i >= 0; i--)
	{
		if (list_nth_int(participant->cursor_levels, i) < level)
			continue;
		participant->cursors = list_delete_nth_cell(participant->cursors, i);
		participant->cursor_levels = list_delete_nth_cell(participant->cursor_levels, i);
	}
}

void
participant_roll_back(Participant *participant, int level)
{
	Connection *connection = participant->connection;
	bool		is_partial = level > 1 && participant->depth > 0 && !participant->is_ending;

	participant->is_ending = false;
	if (connection == NULL || connection_is_opening(connection) ||
		(is_partial && participant->depth < level))
		return;

	/*
	 * A cancel could hit work for an outer level, such as rows being read
	 * ahead.
	 */
	if ((is_partial && connection_works_for_outer_level(connection, level)) ||
		stop_work(participant, is_partial))
	{
		if (is_partial)
		{
			post_for_savepoint(participant, "ROLLBACK TO", level);
			post_for_savepoint(participant, "RELEASE", level);
		}
		else if (connection_in_transaction(connection))
			connection_post(connection, "ROLLBACK");
		connection_flush(connection);
		connection_clear_error(connection);
	}

	forget_cursors(participant, is_partial ? level : 0);
	participant->settings_length = 0;
	participant->depth = is_partial ? level - 1 : 0;
	if (participant->write_depth >= level)
		participant->write_depth = 0;
}

void
participant_release_savepoint(Participant *participant, int level)
{
	ListCell   *cell;

	if (participant->depth < level)
		return;
	post_for_savepoint(participant, "RELEASE", level);
	connection_release_level(participant->connection, level);
	foreach(cell, participant->cursor_levels)
		lfirst_int(cell) = Min(lfirst_int(cell), level - 1);
	participant->depth = level - 1;
	participant->write_depth = Min(participant->write_depth, level - 1);
}

static void
release(Participant *participant)
{
	if (participant->depth > 0)
	{
		/* Rows fetched ahead and never read may have failed it, and its SETs. */
		if (connection_is_busy(participant->connection) ||
			connection_has_failed(participant->connection))
			participant->settings_length = 0;
		connection_post(participant->connection, "COMMIT");
		connection_flush(participant->connection);
		connection_clear_error(participant->connection);
	}
	participant->depth = participant->write_depth = 0;
	participant->unheard_writes = 0;
	participant->is_prepared = participant->is_joined = participant->has_async_writes = false;
	participant->is_ending = false;
	forget_cursors(participant, 0);
	if (participant->is_outdated ||
		(participant->connection != NULL && connection_is_opening(participant->connection)))
		participant_disconnect(participant);
}

void
participants_release(void)
{
	ListCell   *cell;

	foreach(cell, joined_participants)
		release(lfirst(cell));
	list_free(joined_participants);
	joined_participants = NIL;
	joined_sites = 0;
}

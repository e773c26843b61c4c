/*
 * link.c
 *		The connections to links, and their part in this session's transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/member.h"
#include "catalog/stale.h"
#include "catalog/store.h"
#include "commands/defrem.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "remote/conninfo.h"
#include "transaction/commit.h"
#include "transaction/fence.h"
#include "transaction/launcher.h"
#include "transaction/link.h"
#include "transaction/link_place.h"
#include "transaction/link_waits.h"
#include "transaction/lock_waits.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

/* Plain SQL has no way to raise an error but a cast that fails, as of this text. */
#define GUARD_MESSAGE "CHECK constraints have changed since ddb read them for its table "

/* How one role reaches one server. */
typedef struct Access
{
	Link		link;
	Participant *participant;
	bool		needs_password; /* unless the role is a superuser */
	bool		has_password;
	bool		keeps_connection;
} Access;

int			ddb_link_check_interval = 60000;

static List *link_participants = NIL;
static List *accesses = NIL;
static bool accesses_are_current = true;

/* A transaction keeps the connection that it has, wherever the options now lead. */
static void
on_options_change(Datum arg, int cacheid, uint32 hash)
{
	ListCell   *cell;

	accesses_are_current = false;
	foreach(cell, link_participants)
	{
		Participant *participant = lfirst(cell);

		if (hash != 0 &&
			hash !=
			(cacheid == FOREIGNSERVEROID ? participant->server_hash :
			 participant->mapping_hash))
			continue;
		participant->is_outdated = true;
		if (!participant->is_joined)
			participant_disconnect(participant);
	}
}

/* Users' values appear in such errors too, so the message carries a secret. */
static uint32
guard_token(Oid relid)
{
	static uint64 secret = 0;

	if (secret == 0 && !pg_strong_random(&secret, sizeof(secret)))
		elog(ERROR, "could not generate a random number");
	return (uint32) hash_bytes_uint32_extended(relid, secret);
}

Oid
table_of_failed_guard(const ErrorData *error)
{
	const char *message = strstr(error->message, GUARD_MESSAGE);
	Oid			relid = message ? atooid(message + strlen(GUARD_MESSAGE)) : InvalidOid;

	return message && strstr(message, psprintf("%u (%x)", relid, guard_token(relid))) ? relid : InvalidOid;
}

static void
on_remote_error(const ErrorData *error)
{
	Oid			relid = table_of_failed_guard(error);

	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		raise_if_victim();
	if (error->sqlerrcode == ERRCODE_INVALID_TEXT_REPRESENTATION && strstr(error->message, OVERWRITE_MESSAGE))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot update a linked row after a far trigger has changed the same column"),
				errdetail("The statement reaches the link row by row, so the trigger fired before this row was written."),
				errhint("Update one row at a time, or use only what can be sent to the link."));
	if (!OidIsValid(relid))
		return;
	stale_store_at_once(relid);
	raise_stale(relid);
}

void
link_init(void)
{
	CacheRegisterSyscacheCallback(FOREIGNSERVEROID, on_options_change, (Datum) 0);
	CacheRegisterSyscacheCallback(USERMAPPINGOID, on_options_change, (Datum) 0);
	remote_error_hook = on_remote_error;
}

List *
link_options(const ForeignServer *server, const UserMapping *mapping)
{
	List	   *options = list_concat_copy(server->options, mapping->options);
	ListCell   *cell;

	foreach(cell, options)
	{
		if (!is_libpq_option(lfirst_node(DefElem, cell)->defname))
			options = foreach_delete_current(options, cell);
	}
	return options;
}

static Participant *
participant_of(const UserMapping *mapping)
{
	MemoryContext caller;
	Participant *participant;
	ListCell   *cell;

	foreach(cell, link_participants)
	{
		if (((Participant *) lfirst(cell))->mapping == mapping->umid)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(TopMemoryContext);
	participant = palloc0(sizeof(Participant));
	participant->site = NO_SITE;
	participant->server = mapping->serverid;
	participant->mapping = mapping->umid;
	participant->server_hash = GetSysCacheHashValue1(FOREIGNSERVEROID,
													 ObjectIdGetDatum(mapping->serverid));
	participant->mapping_hash = GetSysCacheHashValue1(USERMAPPINGOID, ObjectIdGetDatum(mapping->umid));
	link_participants = lappend(link_participants, participant);
	MemoryContextSwitchTo(caller);
	return participant;
}

static Access
load_access(Link link)
{
	ForeignServer *server = link_server(link.server);
	UserMapping *mapping = GetUserMapping(link.role, link.server);
	DefElem    *password = find_option(mapping->options, "password");
	Access		access = {link, participant_of(mapping)};

	access.needs_password = boolean_option(mapping->options, "password_required", true);
	access.has_password = password != NULL && defGetString(password)[0] != '\0';
	access.keeps_connection = boolean_option(server->options, "keep_connections", true);
	return access;
}

static Access
find_access(Link link)
{
	MemoryContext caller;
	Access		access;
	ListCell   *cell;

	if (!OidIsValid(link.role))
		link.role = GetUserId();
	if (!accesses_are_current)
	{
		list_free_deep(accesses);
		accesses = NIL;
		accesses_are_current = true;
	}
	foreach(cell, accesses)
	{
		if (((Access *) lfirst(cell))->link.server == link.server &&
			((Access *) lfirst(cell))->link.role == link.role)
			return *(Access *) lfirst(cell);
	}
	require_preloaded();
	access = load_access(link);
	caller = MemoryContextSwitchTo(TopMemoryContext);
	accesses = lappend(accesses, memcpy(palloc(sizeof(Access)), &access, sizeof(Access)));
	MemoryContextSwitchTo(caller);
	return access;
}

/* Without one, a role would log in with the server's own identity, files or environment. */
static void
require_password(const Access *access, bool has_password)
{
	if (access->needs_password && !has_password && !superuser_arg(access->link.role))
		ereport(ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
				errmsg("password is required for link \"%s\"",
					   GetForeignServer(access->link.server)->servername),
				errdetail("Only a superuser can use a user mapping without a password, or a far server that asks for none."),
				errhint("A superuser can set password_required to false in the user mapping."));
}

static bool
can_keep_connection(const Access *access)
{
	Participant *participant = access->participant;

	if (participant->depth > 0 || connection_is_opening(participant->connection))
		return true;
	if (participant->is_outdated && access->keeps_connection &&
		!connection_is_busy(participant->connection))
		return false;
	return participant_seems_alive(participant);
}

static void
start_reaching(const Access *access)
{
	Participant *participant = access->participant;
	ForeignServer *server;
	List	   *options;

	check_may_call_out();
	fence_check_link(access->link.server);
	require_password(access, access->has_password);
	if (participant->connection != NULL && can_keep_connection(access))
		return;
	server = GetForeignServer(access->link.server);
	options = link_options(server, GetUserMapping(access->link.role, access->link.server));
	participant_disconnect(participant);
	link_place_reset(participant, server);
	participant->connection = connection_open_link(server->servername, options);
	participant->is_outdated = !access->keeps_connection;
}

void
link_start_reaching(Link link)
{
	Access		access = find_access(link);

	start_reaching(&access);
	participant_enlist(access.participant);
}

Participant *
link_reach(Link link, const char *subject)
{
	Access		access = find_access(link);
	Participant *participant = access.participant;

	start_reaching(&access);
	participant_enlist(participant);
	if (connection_is_opening(participant->connection))
		connections_establish(list_make1(participant->connection));
	if (connection_is_lost(participant->connection))
		connection_raise(participant->connection, subject);
	require_password(&access, connection_used_password(participant->connection));
	link_place_learn(participant, subject);
	return participant;
}

bool
reads_link_again(const Statement *statement, Oid server)
{
	int			scans = 0;
	ListCell   *cell;

	foreach(cell, statement->links_read)
		scans += lfirst_oid(cell) == server;
	return scans > 1;
}

/* The statement whose state of the link it reads, or 0 if it does more than read. */
static uint32
snapshot_owner(const Statement *statement)
{
	if (statement == NULL || !statement->only_reads)
		return 0;
	return statement->lender != 0 ? statement->lender : statement->id;
}

static void
end_other_snapshot(Participant *participant, const Statement *statement)
{
	if (participant->depth == 0 || participant->snapshot_statement == 0 ||
		participant->snapshot_statement == snapshot_owner(statement))
		return;
	if (!participant->has_fixed_snapshot &&
		(participant->cursors != NIL || statement_is_running(participant->snapshot_statement)))
		return;
	if (participant->cursors != NIL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot use %s while a cursor keeps another statement's snapshot there",
					   connection_peer(participant->connection)),
				errhint("Close the cursor first. A function that leaves one open, or leads to a write, should be VOLATILE."));
	connection_post(participant->connection, "COMMIT");
	connection_flush(participant->connection);
	participant->depth = 0;
}

/* A far transaction for one statement can keep its snapshot, since no later one needs a new one. */
bool
link_keeps_snapshot(Participant *participant, const Statement *statement)
{
	end_other_snapshot(participant, statement);
	return IsolationUsesXactSnapshot() ||
		(statement->runs_alone && (participant->depth == 0 || participant->has_fixed_snapshot));
}

static void
join_at_level(Participant *participant, Involvement involvement, const Statement *statement, int level)
{
	const char *begin = begin_statement();

	link_waits_note(participant, 0);
	connection_finish_copy(participant->connection);
	end_other_snapshot(participant, statement);
	if (involvement == INVOLVE_WRITE)
		commit_check_may_write();
	if (participant->depth > 0)
	{
		/* What it writes or locks must last. */
		if (snapshot_owner(statement) == 0)
			participant->snapshot_statement = 0;
	}
	else
	{
		participant->snapshot_statement = IsolationUsesXactSnapshot() ? 0 : snapshot_owner(statement);
		participant->has_fixed_snapshot = participant->snapshot_statement != 0 &&
			(statement->lender != 0 || (statement->runs_alone && reads_link_again(statement, participant->server)));
		if (participant->has_fixed_snapshot)
			begin = "BEGIN ISOLATION LEVEL REPEATABLE READ";
		else if (!IsolationUsesXactSnapshot() && involvement == INVOLVE_ONCE)
			return;
	}
	participant_enter(participant, begin, level, involvement == INVOLVE_WRITE);
}

void
link_join(Participant *participant, Involvement involvement, const Statement *statement)
{
	join_at_level(participant, involvement, statement, GetCurrentTransactionNestLevel());
}

char *
guard_sql(const LinkedTable *table)
{
	StringInfoData sql;
	ListCell   *cell;

	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT ('" GUARD_MESSAGE "%u (%x) ' || pg_catalog.count(*))::pg_catalog.int4 "
					 "FROM pg_catalog.pg_constraint WHERE conrelid = %s::pg_catalog.regclass AND convalidated HAVING (true",
					 table->relid, guard_token(table->relid), quote_literal_cstr(table->far_name));
	foreach(cell, table->checks)
	{
		const char *check = lfirst(cell);
		size_t		length = strcspn(check, " ");

		appendStringInfo(&sql,
						 " AND pg_catalog.bool_or(" FAR_CHECK_HASH " = %s OR " FAR_CHECK_TEXT
						 " = %s)",
						 quote_literal_cstr(pnstrdup(check, length)),
						 quote_literal_cstr(check + length + (check[length] != '\0')));
	}
	appendStringInfoString(&sql, ") IS NOT TRUE");
	return sql.data;
}

void
link_post_guards(Participant *participant, List *relids)
{
	Parameters	none = {0};
	ListCell   *cell;

	foreach(cell, relids)
	{
		const LinkedTable *table = linked_table_get(lfirst_oid(cell));

		if (table->checks != NIL)
			connection_post_binary(participant->connection, guard_sql(table), &none, true);
	}
}

void
link_checks_schedule(void)
{
	static TimestampTz due = 0;
	TimestampTz now = GetCurrentTimestamp();

	if (now >= due)
		due = launcher_request(MyDatabaseId, JOB_CHECKS, TimestampTzPlusMilliseconds(now, ddb_link_check_interval));
}

Command *
link_send(Participant *participant, const char *subject, int level, bool keeps_all)
{
	Command    *command = connection_send(participant->connection, level, keeps_all);

	link_waits_note(participant, 0);
	command->subject = subject;
	return command;
}

PGresult *
link_sql(Link link, const char *subject, Involvement involvement, const char *sql,
		 int nparams, const char *const *params)
{
	Participant *participant = link_reach(link, subject);
	Command    *command;

	link_join(participant, involvement, NULL);
	command = connection_query(participant->connection, sql, nparams, params);
	command->subject = subject;
	return command_result(command);
}

/* It is declared outside later savepoints if it can be, so that it outlasts them. */
int
link_declare(Participant *participant, const Statement *statement, const char *sql,
			 const Parameters *params)
{
	static int	last_cursor = 0;
	MemoryContext caller;

	join_at_level(participant, INVOLVE_READ, statement, statement->nest_level);
	last_cursor = last_cursor % INT_MAX + 1;
	connection_post_binary(participant->connection,
						   psprintf("DECLARE c%d NO SCROLL CURSOR FOR %s", last_cursor, sql),
						   params, false);
	caller = MemoryContextSwitchTo(TopMemoryContext);
	participant->cursors = lappend_int(participant->cursors, last_cursor);
	participant->cursor_levels = lappend_int(participant->cursor_levels, participant->depth);
	MemoryContextSwitchTo(caller);
	return last_cursor;
}

void
link_post_fetch(Participant *participant, int cursor, int count)
{
	Parameters	none = {0};

	if (!list_member_int(participant->cursors, cursor))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_CURSOR_STATE),
				errmsg("the cursor at %s was lost in a rollback to a savepoint",
					   connection_peer(participant->connection)),
				errhint("Fetch from a cursor once before the savepoint."));
	connection_post_binary(participant->connection,
						   psprintf("FETCH %d FROM c%d", count, cursor), &none, false);
}

void
link_close_cursor(Participant *participant, int cursor)
{
	ListCell   *cell;

	foreach(cell, participant->cursors)
	{
		if (lfirst_int(cell) != cursor)
			continue;
		participant->cursor_levels = list_delete_nth_cell(participant->cursor_levels,
														  foreach_current_index(cell));
		participant->cursors = list_delete_cell(participant->cursors, cell);

		/*
		 * A write may have committed with its statement, which closed them
		 * all.
		 */
		if (participant->depth == 0)
			return;
		connection_finish_copy(participant->connection);
		connection_post(participant->connection, psprintf("CLOSE c%d", cursor));
		return;
	}
}

/*
 * serve.c
 *		The receiving end of requests.
 *
 * Another site logs in as a superuser and calls ddb.serve, which gives up those
 * rights for the caller's while the handler runs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/replication.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "transaction/cut_site.h"
#include "transaction/deadlock.h"
#include "transaction/fault.h"
#include "transaction/fence.h"
#include "transaction/pending.h"
#include "transaction/recovery.h"
#include "transaction/serve.h"
#include "transaction/stamping.h"
#include "transaction/steady.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* No role has a catalog's OID, so this stands for one with PUBLIC's rights. */
#define NO_ROLE AuthIdRelationId

/* A reply begins with whether a transaction was begun and the request skipped, the command id, the clock, the time taken, own_logged_xid and has_async_writes. */
#define REPLY_HEADER_SIZE (3 + sizeof(int32) + sizeof(Stamp) + 2 * sizeof(int64))

void		(*close_served_cursor) (void *cursor) = NULL;
void		(*roll_back_served_cursor) (void *cursor, SubTransactionId id) = NULL;

uint64		own_logged_xid = 0;
bool		has_async_writes = false;

static RequestHandler handlers[REQUEST_KINDS];
static List *served_statements = NIL;
static bool has_served = false;

void
serve_register(RequestKind kind, RequestHandler handler)
{
	handlers[kind] = handler;
}

/* The first request's own statement starts before it is served. */
bool
is_site_connection(void)
{
	return has_served || (debug_query_string != NULL && strcmp(debug_query_string, SERVE_SQL) == 0);
}

void
serve_local(Request *request)
{
	Call		call = {.is_local = true,.command_id = request->command_id,
	.body = &request->body,.reply = &request->reply};
	Oid			role = OidIsValid(request->role) ? request->role : BOOTSTRAP_SUPERUSERID;
	bool		changes_role = role != GetUserId();
	SavedRole	saved;

	if (request->statement != NULL)
		call.local_snapshot = request->statement->snapshot;
	initStringInfo(&request->reply);
	if (changes_role)
		saved = role_assume(role);
	handlers[request->kind] (&call);
	if (changes_role)
		role_restore(saved);
}

Oid
find_served_relation(const RangeVar *name, LOCKMODE mode)
{
	Oid			relid = RangeVarGetRelid(name, mode, true);

	if (OidIsValid(relid))
		return relid;
	(void) pending_await(clock_tick());
	AcceptInvalidationMessages();
	return RangeVarGetRelid(name, mode, false);
}

Oid
get_relation(Call *call, LOCKMODE mode)
{
	RangeVar   *name;
	SavedRole	saved;
	Oid			relid;

	if (call->is_local)
	{
		relid = pq_getmsgint(call->body, sizeof(int32));
		if (mode != NoLock)
			LockRelationOid(relid, mode);
		return relid;
	}

	name = makeRangeVar(pstrdup(get_required_string(call->body)), NULL, -1);
	name->relname = pstrdup(get_required_string(call->body));

	/* A view or a foreign key reaches tables in schemas that its user cannot. */
	saved = role_assume(GetSessionUserId());
	relid = find_served_relation(name, mode);
	role_restore(saved);
	return relid;
}

void
get_stored_tid(Call *call, Relation rel, TupleTableSlot *scratch, ItemPointer tid)
{
	get_tid(call->body, tid);
	if (call->is_local)
		return;
	require_well_formed(ItemPointerIsValid(tid) && table_tuple_fetch_row_version(rel, tid, SnapshotAny, scratch),
						"address");
	ExecClearTuple(scratch);
}

Snapshot
call_snapshot(Call *call)
{
	ServedStatement *statement = call->statement;

	if (call->is_local)
		return call->local_snapshot;
	if (statement == NULL)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("request from another site names no statement"));

	if (statement->snapshot == NULL)
	{
		PushCopiedSnapshot(call->cut ? call->cut->site_cut->snapshot :
						   IsolationUsesXactSnapshot() ? GetLatestSnapshot() :
						   GetTransactionSnapshot());
		GetActiveSnapshot()->curcid = statement->command_id;
		statement->snapshot = RegisterSnapshotOnOwner(GetActiveSnapshot(),
													  TopTransactionResourceOwner);
		PopActiveSnapshot();
	}
	return statement->snapshot;
}

static void
end_statement(ServedStatement *statement)
{
	while (statement->cursors != NIL)
	{
		void	   *cursor = linitial(statement->cursors);

		statement->cursors = list_delete_first(statement->cursors);
		close_served_cursor(cursor);
	}
	UnregisterSnapshotFromOwner(statement->snapshot, TopTransactionResourceOwner);
	if (statement->site_cut != NULL)
		site_cut_end(statement->site_cut);
	served_statements = list_delete_ptr(served_statements, statement);
	pfree(statement);
}

void
end_statements_of(const ServedStatement *cut)
{
	for (int i = list_length(served_statements) - 1; i >= 0; i--)
	{
		if (((ServedStatement *) list_nth(served_statements, i))->cut == cut->id)
			end_statement(list_nth(served_statements, i));
	}
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		while (served_statements != NIL)
			end_statement(linitial(served_statements));
	}
	if (event == XACT_EVENT_PRE_PREPARE && has_served)
		fault_point("participant_prepare");
	if (event == XACT_EVENT_PREPARE && has_served)
		fault_point("participant_prepared");
	served_statements = NIL;
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	ListCell   *statement;
	ListCell   *cursor;

	foreach(statement, event == SUBXACT_EVENT_ABORT_SUB ? served_statements : NIL)
	{
		foreach(cursor, ((ServedStatement *) lfirst(statement))->cursors)
			roll_back_served_cursor(lfirst(cursor), id);
	}
}

void
serve_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}

static void
check_address(RequestKind kind, StringInfo in)
{
	uint64		federation_id = pq_getmsgint64(in);
	int			site = pq_getmsgbyte(in);
	const Federation *federation = federation_get();

	fence_check_may_serve();
	if (federation == NULL ? kind != REQUEST_STORE_SITES :
		federation->id != federation_id || federation->local != site)
		ereport(ERROR,
				errcode(ERRCODE_SQLSERVER_REJECTED_ESTABLISHMENT_OF_SQLCONNECTION),
				errmsg("the address of the site leads to another database"),
				errhint("Correct it with ddb.alter_site()."));
}

static bool
is_member(int site, uint64 token)
{
	const Federation *federation = federation_get();

	return federation == NULL || federation->tokens[site] == token;
}

static void
check_membership(int origin, uint64 token)
{
	if (is_member(origin, token))
		return;

	/*
	 * The transaction that added it may have committed there and not yet
	 * here.
	 */
	LockRelationOid(catalog_relid(CATALOG_FEDERATION), ShareLock);
	UnlockRelationOid(catalog_relid(CATALOG_FEDERATION), ShareLock);
	if (!is_member(origin, token))
		ereport(ERROR,
				errcode(ERRCODE_SQLSERVER_REJECTED_ESTABLISHMENT_OF_SQLCONNECTION),
				errmsg("the calling site has been removed from the federation"),
				errhint("Its copies are out of date. Drop its database."));
}

static void
enlist(StringInfo in, int origin)
{
	GlobalTransactionId id = {origin};

	id.pid = (int) pq_getmsgint(in, sizeof(int32));
	id.start = pq_getmsgint64(in);
	deadlock_enlist(&id);
}

/* The role of the caller's name, unless that has other powers here. */
static Oid
get_role(Call *call)
{
	const char *name = get_string(call->body);
	bool		is_superuser = pq_getmsgbyte(call->body);
	Oid			role = name ? get_role_oid(name, true) : InvalidOid;

	call->role_name = name;
	if (OidIsValid(role) && superuser_arg(role) == is_superuser)
		return role;
	call->role_is_missing = !is_superuser;
	return is_superuser ? GetUserId() : NO_ROLE;
}

static void
end_finished_statements(StringInfo in)
{
	int			count = (int) pq_getmsgint(in, sizeof(int32));
	List	   *finished = list_copy(served_statements);
	ListCell   *cell;

	for (int i = 0; i < count; i++)
	{
		uint32		running = pq_getmsgint(in, sizeof(int32));

		foreach(cell, finished)
		{
			if (((ServedStatement *) lfirst(cell))->id == running)
				finished = foreach_delete_current(finished, cell);
		}
	}
	foreach(cell, finished)
		end_statement(lfirst(cell));
}

static ServedStatement *
find_statement(uint32 id)
{
	ServedStatement *statement;
	MemoryContext caller;
	ListCell   *cell;

	if (id == 0)
		return NULL;
	foreach(cell, served_statements)
	{
		if (((ServedStatement *) lfirst(cell))->id == id)
			return lfirst(cell);
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	statement = palloc0(sizeof(ServedStatement));
	statement->id = id;
	served_statements = lappend(served_statements, statement);
	MemoryContextSwitchTo(caller);
	return statement;
}

static void
get_statements(Call *call)
{
	CommandId	command_id;

	call->cut = find_statement(pq_getmsgint(call->body, sizeof(int32)));
	call->statement = find_statement(pq_getmsgint(call->body, sizeof(int32)));
	command_id = pq_getmsgint(call->body, sizeof(int32));
	if (call->statement == NULL || call->statement->snapshot != NULL)
		return;
	call->statement->command_id = command_id;
	call->statement->cut = call->cut ? call->cut->id : 0;
}

/* It was sent behind the cut, before the origin could know the answer to that. */
static bool
must_skip(RequestKind kind, const Call *call)
{
	if (call->cut == NULL || kind == REQUEST_SNAPSHOT)
		return false;
	if (call->cut->site_cut == NULL)
		ereport(ERROR,
				errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the snapshot was lost to a broken connection"));
	return !call->cut->site_cut->is_aligned;
}

static void
adopt_settings(StringInfo in)
{
	if (!pq_getmsgbyte(in))
		return;
	for (const char *const *name = carried_settings; *name != NULL; name++)
	{
		const char *value = get_string(in);

		if (value != NULL && strcmp(value, GetConfigOption(*name, false, false)) != 0)
			(void) set_config_option(*name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SET,
									 true, strcmp(*name, TEXT_SEARCH_SETTING) == 0 ? DEBUG1 : 0, false);
	}
}

static RequestKind
get_kind(StringInfo in)
{
	int			version = pq_getmsgbyte(in);
	int			kind = pq_getmsgbyte(in);

	if (version != PROTOCOL_VERSION || kind >= REQUEST_KINDS)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the sites have different versions of ddb"),
				errhint("Install the same version at every site."));
	return (RequestKind) kind;
}

RequestKind
get_envelope(StringInfo in, int *origin)
{
	RequestKind kind;

	if (!superuser() || serving_remote_call)
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only another site can call ddb.serve"),
				errhint("The user in a site's conninfo must be a superuser there."));
	require_preloaded();
	kind = get_kind(in);
	check_address(kind, in);
	*origin = get_number(in, 1, MAX_SITES);
	check_membership(*origin, pq_getmsgint64(in));
	check_standing(in, *origin, kind == REQUEST_EXCHANGE);
	return kind;
}

/* Reached once the request has been carried out. */
static const char *const fault_points[REQUEST_KINDS] = {
	[REQUEST_SQL] = "served_sql",
	[REQUEST_APPLY] = "served_rows",
	[REQUEST_STORE_SITES] = "served_sites",
	[REQUEST_STORE_LAYOUTS] = "served_layouts",
	[REQUEST_FIND_MOVES] = "served_moves",
	[REQUEST_DEAL_SEQUENCE] = "served_sequence",
};

static void
run_handler(RequestKind kind, Call *call, Oid role, bool never_waits)
{
	SavedRole	saved = role_assume(role);

	/* Whatever the caller's functions set must not outlast the request. */
	int			nest_level = NewGUCNestLevel();

	if (never_waits)
		stop_waiting_for_locks();
	serving_remote_call = true;
	PG_TRY();
	{
		handlers[kind] (call);
	}
	PG_FINALLY();
	{
		serving_remote_call = false;
	}
	PG_END_TRY();
	if (fault_points[kind] != NULL)
		fault_point(fault_points[kind]);
	AtEOXact_GUC(false, nest_level);
	role_restore(saved);
}

/* A cursor needs a transaction block, and only now is it known that one stays. */
static bool
keep_transaction_open(const Call *call)
{
	if (call->statement == NULL || call->statement->cursors == NIL || IsTransactionBlock())
		return false;
	BeginTransactionBlock();
	return true;
}

static void
put_reply_header(const Call *call, bool is_skipped)
{
	CommandId	command_id = GetCurrentCommandId(false);
	StringInfoData header;

	confirm_command_id(call->reply, command_id);
	header = *call->reply;
	header.len = VARHDRSZ;
	pq_writeint8(&header, keep_transaction_open(call));
	pq_writeint8(&header, is_skipped);
	pq_writeint32(&header, command_id);
	pq_writeint64(&header, history_clock_to_tell());
	pq_writeint64(&header, GetCurrentTimestamp() - GetCurrentStatementStartTimestamp());
	pq_writeint64(&header, own_logged_xid);
	pq_writeint8(&header, has_async_writes);
	SET_VARSIZE(call->reply->data, call->reply->len);
}

PG_FUNCTION_INFO_V1(ddb_serve);

Datum
ddb_serve(PG_FUNCTION_ARGS)
{
	bytea	   *request = PG_GETARG_BYTEA_PP(0);
	StringInfoData body = reading_buffer(VARDATA_ANY(request), VARSIZE_ANY_EXHDR(request));
	StringInfoData reply;
	Call		call = {.body = &body,.reply = &reply};
	RequestKind kind;
	Oid			role;
	int64		time_source;
	bool		never_waits;
	bool		is_skipped;

	kind = get_envelope(&body, &call.origin);
	if (!has_served)
		recovery_note_participant();
	has_served = true;

	enlist(&body, call.origin);
	role = get_role(&call);
	call.command_id = get_command_id(&body);
	end_finished_statements(&body);
	get_statements(&call);
	adopt_settings(&body);
	adopt_views(&body);
	clock_observe(get_stamp(&body));
	time_source = pq_getmsgint64(&body);
	steady_note_message(time_source, pq_getmsgint64(&body));
	never_waits = pq_getmsgbyte(&body);
	if (IsTransactionBlock())
		stamping_note_global();
	catch_up_commands(call.command_id);

	initStringInfo(&reply);
	appendStringInfoSpaces(&reply, VARHDRSZ + REPLY_HEADER_SIZE);
	is_skipped = must_skip(kind, &call);
	if (!is_skipped)
		run_handler(kind, &call, role, never_waits);
	put_reply_header(&call, is_skipped);
	PG_RETURN_BYTEA_P(reply.data);
}

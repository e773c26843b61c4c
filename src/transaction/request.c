/*
 * request.c
 *		The sending end of requests.
 *
 * All sites of a transaction count commands alike.  A write carries the origin's
 * command id and a read its snapshot's, so a statement sees the same part of its
 * own transaction's work at every site.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/replication.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/deadlock.h"
#include "transaction/distance.h"
#include "transaction/fence.h"
#include "transaction/history.h"
#include "transaction/serve.h"
#include "transaction/steady.h"
#include "utils/guc_tables.h"
#include "utils/lsyscache.h"

const char *const carried_settings[] = {
	"search_path", "timezone", "datestyle", "intervalstyle", "extra_float_digits",
	"bytea_output", "lc_monetary", "lc_numeric", "lc_time", "lock_timeout",
	"timezone_abbreviations", "array_nulls", "quote_all_identifiers", "xmlbinary",
	"session_replication_role", TEXT_SEARCH_SETTING, NULL
};

static List *running_statements = NIL;

static void
statement_end(void *statement)
{
	running_statements = list_delete_ptr(running_statements, statement);
}

Statement *
statement_begin(MemoryContext context, Snapshot snapshot)
{
	static uint32 last_id = 0;
	Statement  *statement = MemoryContextAllocZero(context, sizeof(Statement));
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	running_statements = lappend(running_statements, statement);
	MemoryContextSwitchTo(caller);

	if (++last_id == 0)
		last_id = 1;
	statement->id = last_id;
	statement->snapshot = snapshot;
	statement->nest_level = GetCurrentTransactionNestLevel();
	statement->cleanup.func = statement_end;
	statement->cleanup.arg = statement;
	MemoryContextRegisterResetCallback(context, &statement->cleanup);
	return statement;
}

Statement *
statement_find(MemoryContext context)
{
	ListCell   *cell;

	foreach(cell, running_statements)
	{
		if (GetMemoryChunkContext(lfirst(cell)) == context)
			return lfirst(cell);
	}
	return NULL;
}

bool
statement_is_running(uint32 id)
{
	ListCell   *cell;

	foreach(cell, running_statements)
	{
		if (((Statement *) lfirst(cell))->id == id)
			return true;
	}
	return false;
}

List *
statements_in_progress(void)
{
	return running_statements;
}

void
statements_release_level(int level)
{
	ListCell   *cell;

	foreach(cell, running_statements)
		((Statement *) lfirst(cell))->nest_level = Min(((Statement *) lfirst(cell))->nest_level,
													   level - 1);
}

Request *
request_new(int site, RequestKind kind, Involvement involvement)
{
	Request    *request = palloc0(sizeof(Request));

	request->site = site;
	request->is_local = site == local_site();
	request->kind = kind;
	request->involvement = involvement;
	request->role = GetUserId();
	request->command_id = GetCurrentCommandId(involvement == INVOLVE_WRITE);
	initStringInfo(&request->body);
	return request;
}

void
put_relation_name(StringInfo out, Oid relid)
{
	put_string(out, get_namespace_name(get_rel_namespace(relid)));
	put_string(out, get_rel_name(relid));
}

void
put_relation(Request *request, Oid relid)
{
	if (request->is_local)
		pq_sendint32(&request->body, relid);
	else
		put_relation_name(&request->body, relid);
}

static struct config_generic *
find_setting(const char *name)
{
	int			count;
	struct config_generic **settings = all_settings(&count);

	for (int i = 0; i < count; i++)
	{
		if (pg_strcasecmp(settings[i]->name, name) == 0)
			return settings[i];
	}
	elog(ERROR, "setting \"%s\" does not exist", name);
	return NULL;
}

/* Bytes that change when a setting does.  Showing them all by name would take a tenth of a short request. */
static void
put_fingerprint(StringInfo out)
{
	static struct config_generic *settings[lengthof(carried_settings) - 1];

	for (int i = 0; i < lengthof(settings); i++)
	{
		if (settings[i] == NULL)
			settings[i] = find_setting(carried_settings[i]);
		if (settings[i]->vartype == PGC_STRING)
			put_string(out, *((struct config_string *) settings[i])->variable);
		else if (settings[i]->vartype == PGC_BOOL)
			pq_sendbyte(out, *((struct config_bool *) settings[i])->variable);
		else if (settings[i]->vartype == PGC_ENUM)
			pq_sendint32(out, *((struct config_enum *) settings[i])->variable);
		else
			pq_sendint32(out, *((struct config_int *) settings[i])->variable);
	}
}

/* They are sent only when they change. */
static void
put_settings(StringInfo out, Participant *participant)
{
	int			start = out->len;
	int			length;
	bool		have_changed;

	put_fingerprint(out);
	length = out->len - start;
	have_changed = participant->settings_length != length ||
		memcmp(participant->settings, out->data + start, length) != 0;
	if (have_changed)
	{
		participant->settings_length = 0;
		participant->settings = participant->settings ? repalloc(participant->settings, length) :
			MemoryContextAlloc(TopMemoryContext, length);
		memcpy(participant->settings, out->data + start, length);
		participant->settings_length = length;
	}
	out->len = start;
	pq_sendbyte(out, have_changed);
	for (const char *const *name = carried_settings; have_changed && *name != NULL; name++)
		put_string(out, GetConfigOption(*name, false, false));
}

void
put_envelope(StringInfo out, RequestKind kind, int site)
{
	const Federation *federation = federation_require();

	pq_sendbyte(out, PROTOCOL_VERSION);
	pq_sendbyte(out, kind);
	pq_sendint64(out, federation->id);
	pq_sendbyte(out, site);
	pq_sendbyte(out, federation->local);
	pq_sendint64(out, federation->tokens[federation->local]);
	put_standing(out, site, kind == REQUEST_EXCHANGE);
}

static void
put_identity(StringInfo out, const Request *request)
{
	GlobalTransactionId id = {local_site(), MyProcPid, GetCurrentTransactionStartTimestamp()};

	put_envelope(out, request->kind, request->site);
	deadlock_enlist(&id);
	pq_sendint32(out, id.pid);
	pq_sendint64(out, id.start);

	put_string(out, OidIsValid(request->role) ? GetUserNameFromId(request->role, false) : NULL);
	pq_sendbyte(out, !OidIsValid(request->role) || superuser_arg(request->role));
}

static void
put_statements(StringInfo out, const Request *request)
{
	const Statement *statement = request->statement;
	ListCell   *cell;

	pq_sendint32(out, list_length(running_statements));
	foreach(cell, running_statements)
		pq_sendint32(out, ((Statement *) lfirst(cell))->id);
	pq_sendint32(out, request->cut);
	pq_sendint32(out, statement ? statement->id : 0);
	pq_sendint32(out, statement ? statement->snapshot->curcid : FirstCommandId);
}

void
request_send(Request *request)
{
	CommandId	command_id = request->involvement == INVOLVE_WRITE ? request->command_id : FirstCommandId;
	Participant *participant;
	StringInfoData message;

	if (request->is_local)
	{
		serve_local(request);
		return;
	}

	participant = participant_join(request->site, request->involvement);
	participant->unheard_writes += request->involvement == INVOLVE_WRITE;
	initStringInfo(&message);
	put_identity(&message, request);
	pq_sendint32(&message, command_id);
	put_statements(&message, request);
	put_settings(&message, participant);
	put_views(&message);
	pq_sendint64(&message, history_clock_to_tell());
	pq_sendint64(&message, steady_source());
	pq_sendint64(&message, steady_now());
	pq_sendbyte(&message, request->never_waits);
	appendBinaryStringInfo(&message, request->body.data, request->body.len);
	confirm_command_id(&message, command_id);
	request->command = connection_call(participant->connection, SERVE_SQL, &message,
									   request->reads_ahead ? request->statement->nest_level :
									   GetCurrentTransactionNestLevel());
	pfree(message.data);
}

void
requests_send(List *requests)
{
	int			here = requests ? local_site() : NO_SITE;
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, requests)
		sites |= SITE_BIT(((Request *) lfirst(cell))->site);
	if (sites != 0)
		participants_require(sites);

	foreach(cell, requests)
	{
		if (((Request *) lfirst(cell))->site != here)
			request_send(lfirst(cell));
	}
	foreach(cell, requests)
	{
		if (((Request *) lfirst(cell))->site == here)
			request_send(lfirst(cell));
	}
}

void
check_command_id(StringInfo in, CommandId command_id)
{
	uint32		confirmation = pg_hton32(command_id);

	require_well_formed(in->len - in->cursor >= (int) sizeof(confirmation), "command");
	in->len -= sizeof(confirmation);
	require_well_formed(memcmp(in->data + in->len, &confirmation, sizeof(confirmation)) == 0, "command");
}

void
catch_up_commands(CommandId command_id)
{
	while (GetCurrentCommandId(false) < command_id)
	{
		CHECK_FOR_INTERRUPTS();
		(void) GetCurrentCommandId(true);
		CommandCounterIncrement();
	}
}

StringInfo
request_reply(Request *request)
{
	PGresult   *result;
	CommandId	command_id;
	uint64		logged_xid;

	if (request->reply.data != NULL)
		return &request->reply;

	result = command_result(request->command);
	if (PQntuples(result) != 1 || PQnfields(result) != 1)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("malformed reply from %s", request->command->peer));
	request->reply = reading_buffer(PQgetvalue(result, 0, 0), PQgetlength(result, 0, 0));

	if (pq_getmsgbyte(&request->reply))
		participant_adopt_transaction(request->site);
	request->was_skipped = pq_getmsgbyte(&request->reply);
	command_id = get_command_id(&request->reply);
	clock_observe(get_stamp(&request->reply));
	request->time_there = pq_getmsgint64(&request->reply);
	logged_xid = pq_getmsgint64(&request->reply);
	if (logged_xid != 0)
		participants[request->site].logged_xid = logged_xid;
	if (pq_getmsgbyte(&request->reply) && participants[request->site].is_joined)
		participants[request->site].has_async_writes = true;
	if (request->command->elapsed > 0)
		distance_note_exchange(request->site, request->body.len + request->reply.len,
							   request->command->elapsed - request->time_there);
	if (request->involvement == INVOLVE_WRITE)
	{
		participants[request->site].unheard_writes--;
		catch_up_commands(command_id);
		(void) GetCurrentCommandId(true);
	}
	return &request->reply;
}

StringInfo
request_outcome(Request *request)
{
	(void) command_outcome(request->command);
	return request_reply(request);
}

/* A site that fails is heard at once, even if another is waiting for a lock. */
void
requests_finish(List *requests)
{
	List	   *commands = NIL;
	ListCell   *cell;

	foreach(cell, requests)
	{
		if (((Request *) lfirst(cell))->command != NULL)
			commands = lappend(commands, ((Request *) lfirst(cell))->command);
	}
	while (list_length(commands) > 1)
	{
		Command    *done = commands_wait_any(commands);

		(void) command_result(done);
		commands = list_delete_ptr(commands, done);
	}
	foreach(cell, requests)
		(void) request_reply(lfirst(cell));
}

void
requests_run(List *requests)
{
	requests_send(requests);
	requests_finish(requests);
}

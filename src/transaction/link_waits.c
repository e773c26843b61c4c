/*
 * link_waits.c
 *		Which distributed transactions wait for which at links.
 *
 * A link tells which of its processes wait for which.  Each origin notes in
 * shared memory which of them work for its transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/store.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "remote/wait_events.h"
#include "storage/proc.h"
#include "transaction/deadlock.h"
#include "transaction/decision.h"
#include "transaction/link_waits.h"
#include "transaction/lock_waits.h"
#include "transaction/shared_area.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* Waits at a transaction's further links are not seen. */
#define MAX_NOTES 128

enum
{
	WAIT_SERVER,
	WAIT_WAITER,
	WAIT_BLOCKER,
	WAIT_BLOCKER_GID,
	WAIT_SINCE,
	WAIT_DESCRIPTION,
	WAIT_COLUMNS
};

/*
 * pg_blocking_pids gives 0 for any prepared transaction.  It can be named if no
 * other has the same object locked.
 */
static const char *const waits_question =
"WITH locks AS (SELECT *, ROW(locktype, database, relation, page, tuple, virtualxid, transactionid,"
" classid, objid, objsubid)::text AS object FROM pg_locks)"
" SELECT " FAR_SERVER ", w.pid, blocker,"
" (SELECT min(p.gid) FROM locks held JOIN locks own USING (virtualtransaction)"
" JOIN pg_prepared_xacts p ON p.transaction = own.transactionid"
" WHERE blocker = 0 AND held.object = w.object AND held.pid IS NULL AND own.pid IS NULL"
" HAVING count(DISTINCT p.gid) = 1), "
FAR_TIMESTAMP("w.waitstart") ","
" w.mode || ' on ' || coalesce('transaction ' || w.transactionid, w.locktype || coalesce("
"CASE w.locktype WHEN 'relation' THEN ' ' ELSE ' of relation ' END || w.relation, ' lock'))"
" FROM locks w, unnest(pg_blocking_pids(w.pid)) blocker"
" WHERE NOT w.granted AND w.waitstart IS NOT NULL AND w.locktype <> 'extend'";

typedef struct Note
{
	Oid			mapping;
	int			pid;
	TimestampTz server;
} Note;

/* One for each backend's PGPROC.  Like an enlistment, it ends with its transaction. */
typedef struct Notes
{
	VirtualTransactionId vxid;
	pg_atomic_uint64 sent_at;
	uint64		token;
	int			count;
	Note		notes[MAX_NOTES];
} Notes;

static Size
notes_size(void)
{
	return sizeof(Notes) * MaxBackends;
}

/* A backend writes its own under a shared lock; readers exclude it. */
static SharedArea area = {"ddb link waits", notes_size};

void
link_waits_init(void)
{
	shared_area_reserve(&area);
}

static Notes *
notes_of(const PGPROC *proc)
{
	return (Notes *) area.memory + (proc - ProcGlobal->allProcs);
}

bool
uses_links(const PGPROC *proc)
{
	return area.memory != NULL && proc_is_running(proc, notes_of(proc)->vxid);
}

static void
begin_notes(Notes *mine)
{
	const Federation *federation = federation_get();
	GlobalTransactionId id = {federation ? federation->local : 0, MyProcPid,
	GetCurrentTransactionStartTimestamp()};

	deadlock_enlist(&id);
	LWLockAcquire(area.lock, LW_SHARED);
	pg_atomic_init_u64(&mine->sent_at, 0);
	mine->token = 0;
	mine->count = 0;
	GET_VXID_FROM_PGPROC(mine->vxid, *MyProc);
	LWLockRelease(area.lock);
}

void
link_waits_note(const Participant *participant, uint64 token)
{
	Notes	   *mine = notes_of(MyProc);
	Note		note = {participant->mapping, connection_far_pid(participant->connection)};
	int			i = 0;

	if (!uses_links(MyProc))
		begin_notes(mine);
	pg_atomic_write_u64(&mine->sent_at, GetCurrentTimestamp());

	while (i < mine->count && mine->notes[i].mapping != note.mapping)
		i++;
	if (i == MAX_NOTES || (i < mine->count && mine->notes[i].pid == note.pid && token == 0))
		return;

	note.server = link_place(participant, NULL)->server;
	LWLockAcquire(area.lock, LW_SHARED);
	mine->notes[i] = note;
	mine->count = Max(mine->count, i + 1);
	mine->token = token;
	LWLockRelease(area.lock);
}

static bool
awaits_reply(const volatile PGPROC *proc)
{
	uint32		event = proc->wait_event_info;

	return event == wait_event_for(WAIT_REPLY) || event == wait_event_for(WAIT_CONNECT);
}

TimestampTz
link_wait_start(const PGPROC *proc)
{
	return awaits_reply(proc) && uses_links(proc) ? pg_atomic_read_u64(&notes_of(proc)->sent_at) : 0;
}

static LinkSession *
make_session(const Enlisted *backend, TimestampTz server, int pid)
{
	LinkSession *session = palloc0(sizeof(LinkSession));

	session->transaction = backend->transaction;
	session->server = server;
	session->pid = pid;
	session->site = NO_SITE;
	session->vxid = backend->vxid;
	return session;
}

static List *
sessions_at_links(const Enlisted *backend, List *routes)
{
	bool		is_awaiting = awaits_reply(backend->proc);
	List	   *sessions = NIL;
	Notes		copy;

	if (!is_awaiting && backend->proc->waitLock == NULL)
		return NIL;
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	copy = *notes_of(backend->proc);
	LWLockRelease(area.lock);

	for (int i = 0; i < copy.count && VirtualTransactionIdEquals(copy.vxid, backend->vxid); i++)
	{
		LinkSession *session = make_session(backend, copy.notes[i].server, copy.notes[i].pid);
		const LinkRoute *route = find_route(routes, copy.notes[i].mapping);

		session->origin_pid = backend->pid;
		session->token = copy.token;
		session->awaits_reply = is_awaiting;
		if (route != NULL && backend->proc->databaseId == MyDatabaseId)
		{
			session->mapping = route->mapping;
			session->link = route->server->servername;
		}
		sessions = lappend(sessions, session);
	}
	return sessions;
}

List *
link_sessions_list(void)
{
	List	   *backends = enlisted_backends();
	List	   *routes = NIL;
	List	   *sessions = NIL;
	ListCell   *cell;

	foreach(cell, backends)
	{
		Enlisted   *backend = lfirst(cell);

		sessions = lappend(sessions, make_session(backend, PgStartTime, backend->pid));
		if (!uses_links(backend->proc))
			continue;
		if (routes == NIL)
			routes = link_routes();
		sessions = list_concat(sessions, sessions_at_links(backend, routes));
	}
	return sessions;
}

static int64
number_at(const PGresult *rows, int row, int column)
{
	return strtoi64(PQgetvalue(rows, row, column), NULL, 10);
}

List *
link_sessions_read(const PGresult *rows, int site)
{
	List	   *sessions = NIL;

	for (int i = 0; i < PQntuples(rows); i++)
	{
		LinkSession *session = palloc0(sizeof(LinkSession));

		session->transaction = PQgetvalue(rows, i, 0);
		session->server = number_at(rows, i, 1);
		session->pid = (int) number_at(rows, i, 2);
		session->origin_pid = (int) number_at(rows, i, 3);
		session->token = number_at(rows, i, 4);
		session->awaits_reply = strcmp(PQgetvalue(rows, i, 5), "t") == 0;
		session->mapping = (Oid) number_at(rows, i, 6);
		session->link = PQgetisnull(rows, i, 7) ? NULL : PQgetvalue(rows, i, 7);
		session->site = site;
		sessions = lappend(sessions, session);
	}
	return sessions;
}

/* NULL if the mapping is gone. */
static Inquiry *
ask_link(Oid mapping, const char *question)
{
	const LinkRoute *route = find_route(link_routes(), mapping);
	Inquiry    *inquiry = route ? inquiry_at_link(route) : NULL;

	if (inquiry != NULL)
		inquiry_ask(inquiry, list_make1(pstrdup(question)));
	return inquiry;
}

Inquiry *
link_waits_inquire(const LinkSession *session)
{
	Inquiry    *inquiry;

	if (session->site == NO_SITE)
		return ask_link(session->mapping, waits_question);
	inquiry = inquiry_at_site(session->site);
	inquiry_ask(inquiry, list_make1(psprintf("SELECT * FROM ddb.link_waits(%u)", session->mapping)));
	return inquiry;
}

/* A session's transaction is known by its token once it is prepared. */
static Process *
find_blocker(WaitGraph *graph, const PGresult *rows, int row, List *sessions)
{
	CommitId	id;
	uint64		watch;
	ListCell   *cell;

	if (!decision_parse_link_gid(PQgetvalue(rows, row, WAIT_BLOCKER_GID), &id, &watch) || id.token == 0)
		return wait_graph_process(graph, (int) number_at(rows, row, WAIT_BLOCKER));

	foreach(cell, sessions)
	{
		LinkSession *session = lfirst(cell);

		if (session->token == id.token && session->server == number_at(rows, row, WAIT_SERVER))
		{
			Process    *process = wait_graph_process(graph, -session->pid);

			process->transaction = session->transaction;
			return process;
		}
	}
	return wait_graph_process(graph, 0);
}

static void
add_far_wait(WaitGraph *graph, const PGresult *rows, int row, List *sessions)
{
	Process    *waiter = wait_graph_process(graph, (int) number_at(rows, row, WAIT_WAITER));
	const LinkSession *session = waiter->session;

	/*
	 * Work sent ahead, which its origin may never wait for, holds up only
	 * others.
	 */
	if (waiter->blockers == NIL && session != NULL &&
		(session->origin_pid == 0 || session->awaits_reply))
		graph->waiters = lappend(graph->waiters, waiter);
	waiter->since = number_at(rows, row, WAIT_SINCE);
	waiter->description = PQgetvalue(rows, row, WAIT_DESCRIPTION);
	waiter->blockers = lappend(waiter->blockers, find_blocker(graph, rows, row, sessions));
}

/* All the sites of a server report a session, but only its own knows its link. */
static void
add_session(WaitGraph *graph, const LinkSession *session)
{
	Process    *process = wait_graph_process(graph, session->pid);

	if (process->session == NULL || (process->session->link == NULL && session->link != NULL))
		process->session = session;
	process->transaction = process->session->transaction;
}

bool
link_waits_answered(const Inquiry *inquiry)
{
	PGresult   *rows = inquiry_rows(inquiry, 0, WAIT_COLUMNS);

	return rows != NULL && (PQntuples(rows) == 0 || !PQgetisnull(rows, 0, WAIT_SERVER));
}

List *
link_waits_read(const Inquiry *inquiry, List *sessions)
{
	PGresult   *rows = inquiry_rows(inquiry, 0, WAIT_COLUMNS);
	WaitGraph	graph;
	ListCell   *cell;

	if (PQntuples(rows) == 0 || !link_waits_answered(inquiry))
		return NIL;

	graph = wait_graph_new();
	foreach(cell, sessions)
	{
		if (((LinkSession *) lfirst(cell))->server == number_at(rows, 0, WAIT_SERVER))
			add_session(&graph, lfirst(cell));
	}
	for (int i = 0; i < PQntuples(rows); i++)
		add_far_wait(&graph, rows, i, sessions);
	return wait_graph_edges(&graph);
}

/*
 * The far process is cancelled, and its origin turns that error into the usual
 * one.  So the far work stops, and a savepoint or a commit under way is left in a
 * known state.
 */
void
link_wait_cancel(const LockWait *wait, const char *detail)
{
	const LinkSession *session = wait->process->session;

	if (session->site != NO_SITE)
		return;
	if (session->origin_pid == 0)
		lock_wait_cancel(session->pid, wait->process->since, detail);
	else if (OidIsValid(session->mapping) && mark_victim(session->origin_pid, session->vxid, detail))
		(void) ask_link(session->mapping,
						psprintf("SELECT pg_cancel_backend(pid) FROM pg_locks WHERE pid = %d AND NOT granted AND "
								 FAR_TIMESTAMP("waitstart") " = " INT64_FORMAT,
								 session->pid, wait->process->since));
}

PG_FUNCTION_INFO_V1(ddb_link_sessions);
Datum
ddb_link_sessions(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	List	   *sessions = link_sessions_list();
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, sessions)
	{
		LinkSession *session = lfirst(cell);
		Datum		values[LINK_SESSIONS_COLUMNS] = {
			CStringGetTextDatum(session->transaction),
			Int64GetDatum(session->server),
			Int32GetDatum(session->pid),
			Int32GetDatum(session->origin_pid),
			UInt64GetDatum(session->token),
			BoolGetDatum(session->awaits_reply),
			ObjectIdGetDatum(session->mapping),
			CStringGetTextDatum(session->link ? session->link : "")
		};
		bool		isnull[LINK_SESSIONS_COLUMNS] = {[LINK_SESSIONS_COLUMNS - 1] = session->link ==
		NULL};

		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

static void
await_and_close(Inquiry *inquiry)
{
	PG_TRY();
	{
		while (inquiry->is_open)
			(void) inquiries_wait(list_make1(inquiry));
	}
	PG_FINALLY();
	{
		inquiry_close(inquiry);
	}
	PG_END_TRY();
}

/* A site that cannot ask its link returns one row of nulls, and so logs no error. */
PG_FUNCTION_INFO_V1(ddb_link_waits);
Datum
ddb_link_waits(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Inquiry    *inquiry;
	PGresult   *rows = NULL;

	require_preloaded();
	InitMaterializedSRF(fcinfo, 0);
	inquiry = ask_link(PG_GETARG_OID(0), waits_question);
	if (inquiry != NULL)
	{
		await_and_close(inquiry);
		rows = inquiry_rows(inquiry, 0, WAIT_COLUMNS);
	}
	for (int i = 0; i < (rows ? PQntuples(rows) : 1); i++)
	{
		Datum		values[WAIT_COLUMNS];
		bool		isnull[WAIT_COLUMNS];

		for (int column = 0; column < WAIT_COLUMNS; column++)
		{
			isnull[column] = rows == NULL || PQgetisnull(rows, i, column);
			values[column] = CStringGetTextDatum(isnull[column] ? "" : PQgetvalue(rows, i, column));
		}
		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

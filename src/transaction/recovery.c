/*
 * recovery.c
 *		Settling of transactions in doubt, in the background.
 *
 * The launcher notices transactions that stay prepared.  A worker then asks
 * their origins for the outcome, again and again until it has one.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "catalog/replication.h"
#include "catalog/store.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "transaction/farewell.h"
#include "transaction/fault.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "transaction/link_recovery.h"
#include "transaction/pending.h"
#include "transaction/quorum_commit.h"
#include "transaction/receipts.h"
#include "transaction/recovery.h"
#include "transaction/shared_area.h"
#include "transaction/stamping.h"
#include "transaction/watch.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

/* A commit that takes longer than this may have lost its origin. */
#define WATCH_INTERVAL_MS 500
#define PARTICIPANT_PATIENCE_MS 1500

/* What no worker could settle is tried again, as its origin may become known. */
#define LOOKS_PER_REQUEST 60

/* Why a transaction is in doubt.  There is one for each of PreparedXactProcs. */
typedef struct Doubt
{
	TransactionId xid;
	char		reason[256];
} Doubt;

/* What the launcher last saw in one of PreparedXactProcs. */
typedef struct Sighting
{
	TransactionId xid;
	uint32		repeats;
} Sighting;

static Size
doubts_size(void)
{
	return sizeof(Doubt) * Max(max_prepared_xacts, 1);
}

static SharedArea area = {"ddb doubts", doubts_size};

void
recovery_init(void)
{
	shared_area_reserve(&area);
	decision_init();
	watch_init();
	launcher_init();
}

/*
 * The transaction that is prepared in a slot, if any.  This needs no database,
 * unlike pg_prepared_xacts.  A free slot keeps its last xid, but is no longer in
 * the process array.  The caller holds ProcArrayLock.
 */
static TransactionId
prepared_in_slot(int slot, Oid *database)
{
	PGPROC	   *proc = &PreparedXactProcs[slot];
	TransactionId xid = proc->xid;

	*database = proc->databaseId;
	return ProcGlobal->xids[proc->pgxactoff] == xid ? xid : InvalidTransactionId;
}

bool
database_has_prepared(void)
{
	bool		found = false;

	LWLockAcquire(ProcArrayLock, LW_SHARED);
	for (int slot = 0; slot < max_prepared_xacts && !found; slot++)
	{
		Oid			database;

		found = TransactionIdIsValid(prepared_in_slot(slot, &database)) &&
			database == MyDatabaseId;
	}
	LWLockRelease(ProcArrayLock);
	return found;
}

void
recovery_wake(void)
{
	if (database_has_prepared())
		launcher_request(MyDatabaseId, JOB_SETTLE, GetCurrentTimestamp());
}

bool
recovery_resume(void)
{
	if (!catalog_is_installed())
		return true;
	if (decisions_read(NO_WATCH) != NIL)
		launcher_request(MyDatabaseId, JOB_SWEEP, GetCurrentTimestamp());
	if (federation_get() != NULL)
		launcher_request(MyDatabaseId, JOB_STATISTICS, GetCurrentTimestamp());
	if (modes_in_use() & MODES_WITH_LOG)
		launcher_request(MyDatabaseId, JOB_FEED, GetCurrentTimestamp());
	if (modes_in_use() & MODE_BIT(REPLICATE_SNAPSHOT))
		launcher_request(MyDatabaseId, JOB_REFRESH, GetCurrentTimestamp());
	if (modes_in_use() & MODE_BIT(REPLICATE_MAJORITY))
		launcher_request(MyDatabaseId, JOB_QUORUM, GetCurrentTimestamp());
	farewells_resume();
	link_recovery_resume();
	return true;
}

static void
wake_at_exit(int code, Datum argument)
{
	recovery_wake();
}

void
recovery_note_participant(void)
{
	static bool is_noted;

	if (!is_noted)
		before_shmem_exit(wake_at_exit, 0);
	is_noted = true;
}

/*
 * Request a worker for each transaction that was already prepared at the last
 * look.  At the first look that is all of them.
 */
TimestampTz
recovery_watch(TimestampTz now)
{
	static TimestampTz next_look;
	static Sighting *sightings;
	bool		is_first = sightings == NULL;
	List	   *databases = NIL;
	ListCell   *cell;

	if (now < next_look)
		return next_look;
	if (is_first)
		sightings = MemoryContextAllocZero(TopMemoryContext, sizeof(Sighting) * max_prepared_xacts);

	LWLockAcquire(ProcArrayLock, LW_SHARED);
	for (int slot = 0; slot < max_prepared_xacts; slot++)
	{
		Sighting   *last = &sightings[slot];
		Oid			database;
		TransactionId xid = prepared_in_slot(slot, &database);

		if (!TransactionIdIsValid(xid) || (xid != last->xid && !is_first))
			last->repeats = 0;
		else if (last->repeats++ % LOOKS_PER_REQUEST == 0)
			databases = list_append_unique_oid(databases, database);
		last->xid = xid;
	}
	LWLockRelease(ProcArrayLock);

	foreach(cell, databases)
		launcher_request(lfirst_oid(cell), JOB_SETTLE, now);

	next_look = TimestampTzPlusMilliseconds(now, WATCH_INTERVAL_MS);
	return next_look;
}

/* Not by a query, as this may be needed to take a transaction's first snapshot. */
List *
prepared_at_server(void)
{
	EState	   *estate = CreateExecutorState();
	ExprContext *econtext = GetPerTupleExprContext(estate);
	Expr	   *call = (Expr *) makeFuncExpr(F_PG_PREPARED_XACT, RECORDOID, NIL, InvalidOid,
											 InvalidOid, COERCE_EXPLICIT_CALL);
	TupleDesc	desc = get_expr_result_tupdesc((Node *) call, false);
	TupleTableSlot *row = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	Tuplestorestate *rows;
	List	   *list = NIL;

	((FuncExpr *) call)->funcretset = true;
	rows =
		ExecMakeTableFunctionResult(ExecInitTableFunctionResult(call, econtext, NULL), econtext,
									AllocSetContextCreate(estate->es_query_cxt, "ddb arguments",
														  ALLOCSET_SMALL_SIZES),
									desc, false);
	while (tuplestore_gettupleslot(rows, true, false, row))
	{
		Prepared   *prepared = palloc(sizeof(Prepared));

		slot_getallattrs(row);
		prepared->xid = DatumGetTransactionId(row->tts_values[0]);
		prepared->gid = TextDatumGetCString(row->tts_values[1]);
		prepared->since = DatumGetTimestampTz(row->tts_values[2]);
		prepared->database = DatumGetObjectId(row->tts_values[4]);
		prepared->is_ddbs = decision_parse_gid(prepared->gid, &prepared->id, &prepared->participant);
		list = lappend(list, prepared);
	}
	ExecDropSingleTupleTableSlot(row);
	tuplestore_end(rows);
	FreeExecutorState(estate);
	return list;
}

TransactionId
prepared_xid(const char *gid)
{
	ListCell   *cell;

	foreach(cell, prepared_at_server())
	{
		Prepared   *prepared = lfirst(cell);

		if (prepared->database == MyDatabaseId && strcmp(prepared->gid, gid) == 0)
			return prepared->xid;
	}
	return InvalidTransactionId;
}

/* Those of ddb's in this database. */
static List *
list_prepared(void)
{
	List	   *list = prepared_at_server();
	ListCell   *cell;

	foreach(cell, list)
	{
		if (((Prepared *) lfirst(cell))->database != MyDatabaseId ||
			!((Prepared *) lfirst(cell))->is_ddbs)
			list = foreach_delete_current(list, cell);
	}
	return list;
}

/* NO_SITE unless it was prepared for this site, by a site that we know. */
static int
known_origin(const Prepared *prepared)
{
	const Federation *federation = federation_get();

	if (federation == NULL || federation->id != prepared->id.federation ||
		federation->local != prepared->participant ||
		!SITE_IN(prepared->id.origin, other_sites()))
		return NO_SITE;
	return prepared->id.origin;
}

/* NULL if it is no longer prepared.  Use it under the area's lock. */
static Doubt *
find_doubt(TransactionId xid)
{
	for (int slot = 0; slot < max_prepared_xacts && area.memory != NULL; slot++)
		if (PreparedXactProcs[slot].xid == xid)
			return (Doubt *) area.memory + slot;
	return NULL;
}

bool
recovery_has_doubt(TransactionId xid)
{
	Doubt	   *doubt = find_doubt(xid);
	bool		has_doubt;

	LWLockAcquire(area.lock, LW_SHARED);
	has_doubt = doubt != NULL && doubt->xid == xid && doubt->reason[0] != '\0';
	LWLockRelease(area.lock);
	return has_doubt;
}

/* NULL if nothing is known to be wrong. */
static const char *
reason_for_doubt(const Prepared *prepared)
{
	Doubt	   *doubt = find_doubt(prepared->xid);
	char	   *reason = NULL;

	if (known_origin(prepared) == NO_SITE)
		return "the origin is not a known site";
	if (doubt == NULL)
		return NULL;

	LWLockAcquire(area.lock, LW_SHARED);
	if (doubt->xid == prepared->xid && doubt->reason[0] != '\0')
		reason = pstrdup(doubt->reason);
	LWLockRelease(area.lock);
	return reason;
}

/* An empty "reason" ends the doubt.  Only its beginning is logged. */
static void
set_doubt(const Prepared *prepared, const char *reason)
{
	Doubt	   *doubt = find_doubt(prepared->xid);

	if (doubt == NULL)
		return;
	if (reason[0] != '\0' && reason_for_doubt(prepared) == NULL)
		ereport(LOG, errmsg("prepared transaction \"%s\" from site \"%s\" is in doubt: %s",
							prepared->gid, site_name(prepared->id.origin), reason));

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	doubt->xid = prepared->xid;
	strlcpy(doubt->reason, reason,
			pg_mbcliplen(reason, strlen(reason), sizeof(doubt->reason) - 1) + 1);
	LWLockRelease(area.lock);
}

/* "stamp" is 0 to roll it back. */
static void
finish_as_told(const Prepared *prepared, Stamp stamp, const char *decider)
{
	finish_stamped(prepared->gid, stamp);
	ereport(LOG, errmsg("prepared transaction \"%s\" was %s, as %s decided",
						prepared->gid, stamp != 0 ? "committed" : "rolled back", decider));
}

static void
finish(const Prepared *prepared, Stamp stamp)
{
	finish_as_told(prepared, stamp, psprintf("site \"%s\"", site_name(prepared->id.origin)));
}

/* False if it is for the origin to decide.  "outcome" is what that has said, or NULL. */
static bool
leave_to_voters(const Prepared *prepared, const char *outcome)
{
	uint64		verdict;

	if (prepared->id.voters == 0 ||
		(outcome != NULL && (strcmp(outcome, OUTCOME_COMMITTED) == 0 || strcmp(outcome, OUTCOME_RUNNING) == 0)))
		return false;
	verdict = quorum_verdict(&prepared->id);
	if (verdict == VERDICT_UNKNOWN)
		set_doubt(prepared, "could not reach a majority of the copies");
	else if (verdict != VERDICT_ORIGINS && TransactionIdIsValid(prepared_xid(prepared->gid)))
		finish_as_told(prepared, verdict == VERDICT_ABORT ? 0 : verdict, "a majority");
	return verdict != VERDICT_ORIGINS;
}

/* The origin may have told another participant before it was lost. */
static bool
follow_participants(const Prepared *prepared, Poll *poll)
{
	SiteSet		sites = other_sites() & ~SITE_BIT(prepared->id.origin) & ~poll_lost_sites(poll);
	Pending		pending;
	SiteSet		unsure;
	Stamp		stamp;

	if (pending_find(prepared->id.token, &pending))
		sites &= pending.sites;
	stamp = recall_at_sites(poll, &prepared->id, steady_now(), sites, &unsure);
	if (stamp != 0 && TransactionIdIsValid(prepared_xid(prepared->gid)))
		finish(prepared, stamp);
	return stamp != 0;
}

/* Act on what the origin answered.  It may have been asked about others only. */
static void
apply_answer(const Prepared *prepared, const Inquiry *inquiry, Poll *poll)
{
	PGresult   *rows = inquiry_rows(inquiry, 0, 3);

	if (rows == NULL && !leave_to_voters(prepared, NULL) && !follow_participants(prepared, poll))
		set_doubt(prepared, psprintf("could not ask the origin: %s", inquiry_failure(inquiry, 0)));

	for (int i = 0; i < PQntuples(rows); i++)
	{
		const char *outcome = PQgetvalue(rows, i, 1);

		if (strcmp(PQgetvalue(rows, i, 0), prepared->gid) != 0 || leave_to_voters(prepared, outcome))
			continue;

		if (strcmp(outcome, OUTCOME_COMMITTED) == 0)
			finish(prepared,
				   PQgetisnull(rows, i, 2) ? clock_tick() :
				   strtou64(PQgetvalue(rows, i, 2), NULL, 10));
		else if (strcmp(outcome, OUTCOME_ABORTED) == 0)
			finish(prepared, 0);
		else if (strcmp(outcome, OUTCOME_RUNNING) == 0)
			set_doubt(prepared, "");
		else if (strcmp(outcome, OUTCOME_OTHER_TIMELINE) == 0)
			set_doubt(prepared, "the origin is on another timeline, and may have lost its decision");
		else
			set_doubt(prepared, "the origin's address leads to a standby or to another database");
	}
}

static void
ask_origins(Inquiry **inquiries, List *list)
{
	if (list == NIL)
		return;

	foreach_site(site, other_sites())
	{
		StringInfoData gids;
		ListCell   *cell;

		initStringInfo(&gids);
		foreach(cell, list)
		{
			Prepared   *prepared = lfirst(cell);

			if (known_origin(prepared) == site)
				appendStringInfo(&gids, "%s(%s)", gids.len > 0 ? ", " : "",
								 quote_literal_cstr(prepared->gid));
		}
		if (gids.len == 0)
			continue;
		if (inquiries[site] == NULL)
			inquiries[site] = inquiry_at_site(site);
		inquiry_ask(inquiries[site],
					list_make1(psprintf("SELECT gid, ddb.commit_outcome(gid), ddb.commit_stamp(gid) FROM (VALUES %s) prepared (gid)",
										gids.data)));
	}
}

/* Those that an origin could settle for us. */
static List *
list_unsettled(void)
{
	List	   *list = list_prepared();
	ListCell   *cell;

	foreach(cell, list)
	{
		if (known_origin(lfirst(cell)) == NO_SITE)
			list = foreach_delete_current(list, cell);
	}
	return list;
}

bool
recovery_settle(void)
{
	Inquiry    *inquiries[MAX_SITES] = {0};
	Poll	   *poll = poll_begin();

	/* The transaction that adds this site is all that knows its origin. */
	if (federation_get() == NULL)
		catalog_show_uncommitted();
	if (federation_get() == NULL || is_switched_off("recovery"))
		return true;

	poll->patience = PARTICIPANT_PATIENCE_MS;
	ask_origins(inquiries, list_unsettled());
	while (inquiries_open() != NIL)
	{
		List	   *done = inquiries_wait(inquiries_open());
		ListCell   *cell;

		/* Look afresh: the origin may have finished some before it answered. */
		List	   *list = list_unsettled();

		foreach(cell, list)
		{
			int			origin = known_origin(lfirst(cell));

			if (origin != NO_SITE && list_member_ptr(done, inquiries[origin]))
				apply_answer(lfirst(cell), inquiries[origin], poll);
		}

		/* One silent origin must not put off the next attempt at the others. */
		if (inquiries_open() != NIL && worker_renew())
			ask_origins(inquiries, list_unsettled());
	}
	return list_unsettled() == NIL;
}

void
recovery_check_settled(int site)
{
	List	   *list = list_prepared();
	ListCell   *cell;

	foreach(cell, list)
	{
		Prepared   *prepared = lfirst(cell);

		if (known_origin(prepared) == site)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("site \"%s\" holds a transaction that site \"%s\" has yet to settle",
						   site_name(local_site()), site_name(site)),
					errdetail("It is prepared as \"%s\".", prepared->gid),
					errhint("If site \"%s\" is gone for good, use force => true, or COMMIT PREPARED or ROLLBACK PREPARED, the same at every site.",
							site_name(site)));
	}
}

PG_FUNCTION_INFO_V1(ddb_prepared_transactions);
Datum
ddb_prepared_transactions(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	List	   *list = list_prepared();
	ListCell   *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, list)
	{
		Prepared   *prepared = lfirst(cell);
		int			origin = known_origin(prepared);
		const char *reason = reason_for_doubt(prepared);
		bool		isnull[] = {false, origin == NO_SITE, false, reason == NULL};
		Datum		values[] = {
			CStringGetTextDatum(prepared->gid),
			CStringGetTextDatum(origin == NO_SITE ? "" : site_name(origin)),
			TimestampTzGetDatum(prepared->since),
			CStringGetTextDatum(reason ? reason : "")
		};

		tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
	}
	return (Datum) 0;
}

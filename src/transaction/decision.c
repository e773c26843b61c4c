/*
 * decision.c
 *		The names of prepared transactions, and the record of their outcome.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/store.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/lock.h"
#include "tcop/utility.h"
#include "transaction/decision.h"
#include "transaction/fence.h"
#include "transaction/launcher.h"
#include "transaction/link_waits.h"
#include "transaction/participant.h"
#include "transaction/shared_area.h"
#include "transaction/watch.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

/* A name is a prefix and numbers, with underscores between. */
typedef struct GidForm
{
	const char *prefix;
	bool		is_hex[6];
} GidForm;

/* Federation, origin, timeline, token, voters and participant. */
static const GidForm site_gid = {"ddb", {true, false, false, true, true, false}};

/* System identifier, database, timeline, token and watch. */
static const GidForm link_gid = {"ddb_link", {true, false, false, true, true}};

/* PostgreSQL's own advisory locks use 1 and 2, so users cannot take ours. */
#define TOKEN_LOCK_CLASS 0xddb

#define CONFIRMED_TOKENS 1024
#define TOKENS_PER_DRAW 32

/*
 * The latest decisions that every participant has carried out.  It only saves
 * the sweep a question, so old entries are simply overwritten.
 */
typedef struct Confirmations
{
	uint64		count;
	uint64		tokens[CONFIRMED_TOKENS];
} Confirmations;

static Size
confirmations_size(void)
{
	return sizeof(Confirmations);
}

static SharedArea area = {"ddb confirmations", confirmations_size};

void
decision_init(void)
{
	shared_area_reserve(&area);
}

static LOCKTAG
token_lock(uint64 token)
{
	LOCKTAG		tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (token >> 32),
						 (uint32) token, TOKEN_LOCK_CLASS);
	return tag;
}

/* A counter, an xid too, could repeat what a crash kept from the disk. */
uint64
random_token(void)
{
	static uint64 tokens[TOKENS_PER_DRAW];
	static int	left = 0;
	static int	drawn_by = 0;	/* the postmaster's are inherited */

	if (left == 0 || drawn_by != MyProcPid)
	{
		if (!pg_strong_random(tokens, sizeof(tokens)))
			ereport(ERROR,
					errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("could not generate a random commit token"));
		left = TOKENS_PER_DRAW;
		drawn_by = MyProcPid;
	}
	return tokens[--left] | 1;
}

CommitId
decision_begin(List *writers)
{
	const Federation *federation = federation_get();
	CommitId	id = {0};
	LOCKTAG		tag;
	ListCell   *cell;

	PreventCommandDuringRecovery("a commit at several sites");

	id.federation = federation ? federation->id : 0;
	id.origin = federation ? federation->local : 0;
	id.timeline = GetWALInsertionTimeLine();
	id.participants = participants_writing();
	id.token = random_token();
	foreach(cell, writers)
	{
		Participant *writer = lfirst(cell);

		if (writer->site != NO_SITE)
			continue;
		watch_enter(writer);
		link_waits_note(writer, id.token);
		id.links = lappend_oid(id.links, writer->mapping);
	}

	tag = token_lock(id.token);
	LockAcquire(&tag, ExclusiveLock, false, false);
	return id;
}

void
decision_close(const CommitId *id)
{
	LOCKTAG		tag = token_lock(id->token);

	LockAcquire(&tag, AccessExclusiveLock, false, false);
}

static bool
token_refuses(uint64 token, LOCKMODE mode)
{
	LOCKTAG		tag = token_lock(token);

	if (LockAcquire(&tag, mode, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, mode, false);
	return false;
}

bool
decision_is_running(uint64 token)
{
	return token_refuses(token, ShareLock);
}

char *
decision_running_query(void)
{
	return psprintf("SELECT (classid::int8 << 32) | objid::int8 FROM pg_catalog.pg_locks "
					"WHERE locktype = 'advisory' AND objsubid = %d", TOKEN_LOCK_CLASS);
}

/* In any other order, it could take an earlier stamp between two of the steps. */
PG_FUNCTION_INFO_V1(ddb_postpone_commit);
Datum
ddb_postpone_commit(PG_FUNCTION_ARGS)
{
	uint64		token = PG_GETARG_INT64(0);

	require_preloaded();
	clock_observe(PG_GETARG_INT64(1));
	PG_RETURN_BOOL(!token_refuses(token, AccessShareLock) && decision_is_running(token));
}

static void
insert_decision(const CommitId *id, uint64 watch, SiteSet sites)
{
	Datum		values[DECISION_COLUMNS];

	values[DECISION_TOKEN] = UInt64GetDatum(id->token);
	values[DECISION_WATCH] = UInt64GetDatum(watch);
	values[DECISION_PARTICIPANTS] = UInt64GetDatum(sites);
	values[DECISION_STAMP] = UInt64GetDatum(id->stamp);
	catalog_insert(CATALOG_DECISION, values, NULL);
}

void
decision_record(const CommitId *id)
{
	ListCell   *cell;

	foreach(cell, id->links)
		insert_decision(id, watch_entered(lfirst_oid(cell)), 0);
	if (id->participants != 0)
	{
		insert_decision(id, NO_WATCH, id->participants);
		launcher_request(MyDatabaseId, JOB_SWEEP,
						 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SWEEP_DELAY_MS));
	}
	commit_synchronously();
}

void
commit_synchronously(void)
{
	if (synchronous_commit < SYNCHRONOUS_COMMIT_ON)
		set_config_option("synchronous_commit", "on", PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_LOCAL, true, 0, false);
}

List *
decisions_read(uint64 watch)
{
	List	   *all = catalog_read_all(CATALOG_DECISION);
	List	   *rows = NIL;
	ListCell   *cell;

	foreach(cell, all)
	{
		if (DatumGetUInt64(((CatalogRow *) lfirst(cell))->values[DECISION_WATCH]) == watch)
			rows = lappend(rows, lfirst(cell));
	}
	return rows;
}

void
decision_confirmed(const CommitId *id)
{
	Confirmations *confirmations = area.memory;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	confirmations->tokens[confirmations->count++ % CONFIRMED_TOKENS] = id->token;
	LWLockRelease(area.lock);
}

static int
compare_tokens(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64));
}

List *
decisions_unconfirmed(List *rows, List **confirmed)
{
	Confirmations copy;
	size_t		count;
	List	   *unconfirmed = NIL;
	ListCell   *cell;

	LWLockAcquire(area.lock, LW_SHARED);
	copy = *(Confirmations *) area.memory;
	LWLockRelease(area.lock);

	count = Min(copy.count, CONFIRMED_TOKENS);
	qsort(copy.tokens, count, sizeof(uint64), compare_tokens);

	*confirmed = NIL;
	foreach(cell, rows)
	{
		CatalogRow *row = lfirst(cell);
		uint64		token = DatumGetUInt64(row->values[DECISION_TOKEN]);

		if (bsearch(&token, copy.tokens, count, sizeof(uint64), compare_tokens))
			*confirmed = lappend(*confirmed, row);
		else
			unconfirmed = lappend(unconfirmed, row);
	}
	return unconfirmed;
}

/* Every commit writes and reads several names, and printf is slow at that. */
static void
format_gid(const GidForm *form, const uint64 *fields, int count, char gid[GIDSIZE])
{
	gid = stpcpy(gid, form->prefix);
	for (int i = 0; i < count; i++)
	{
		*gid++ = '_';
		if (!form->is_hex[i])
		{
			gid += pg_ulltoa_n(fields[i], gid);
			continue;
		}
		for (int shift = pg_leftmost_one_pos64(fields[i] | 1) / 4 * 4; shift >= 0; shift -= 4)
			*gid++ = "0123456789abcdef"[(fields[i] >> shift) & 15];
	}
	*gid = '\0';
}

void
decision_format_gid(const CommitId *id, int participant, char gid[GIDSIZE])
{
	uint64		fields[] = {id->federation, id->origin, id->timeline, id->token, id->voters, participant};

	format_gid(&site_gid, fields, lengthof(fields), gid);
}

static void
format_link_gid(uint64 system, Oid database, const CommitId *id, uint64 watch, char gid[GIDSIZE])
{
	uint64		fields[] = {system, database, id->timeline, id->token, watch};

	format_gid(&link_gid, fields, lengthof(fields), gid);
}

void
decision_format_link_gid(const CommitId *id, uint64 watch, char gid[GIDSIZE])
{
	format_link_gid(GetSystemIdentifier(), MyDatabaseId, id, watch, gid);
}

char *
decision_link_gid_prefix(void)
{
	uint64		fields[] = {GetSystemIdentifier(), MyDatabaseId};
	char		gid[GIDSIZE];

	format_gid(&link_gid, fields, lengthof(fields), gid);
	return psprintf("%s_", gid);
}

/* The number after the next underscore.  Callers format the name again, to see that it was well formed. */
static uint64
next_field(const char **rest, int base)
{
	const char *underscore = strchr(*rest, '_');

	if (underscore == NULL)
		return 0;
	*rest = underscore + 1;
	return strtou64(*rest, NULL, base);
}

bool
decision_parse_link_gid(const char *gid, CommitId *id, uint64 *watch)
{
	const char *rest = gid;
	uint64		system;
	Oid			database;
	char		canonical[GIDSIZE];

	memset(id, 0, sizeof(CommitId));
	(void) next_field(&rest, 16);
	system = next_field(&rest, 16);
	database = (Oid) next_field(&rest, 10);
	id->timeline = (TimeLineID) next_field(&rest, 10);
	id->token = next_field(&rest, 16);
	*watch = next_field(&rest, 16);
	format_link_gid(system, database, id, *watch, canonical);
	return strcmp(gid, canonical) == 0;
}

bool
decision_parse_gid(const char *gid, CommitId *id, int *participant)
{
	const char *rest = gid;
	char		canonical[GIDSIZE];

	memset(id, 0, sizeof(CommitId));
	id->federation = next_field(&rest, 16);
	id->origin = (int) (next_field(&rest, 10) % MAX_SITES);
	id->timeline = (TimeLineID) next_field(&rest, 10);
	id->token = next_field(&rest, 16);
	id->voters = next_field(&rest, 16);
	*participant = (int) (next_field(&rest, 10) % MAX_SITES);
	decision_format_gid(id, *participant, canonical);
	return strcmp(gid, canonical) == 0;
}

/* Does this database speak for that site?  A standby may be behind it. */
static bool
is_site(uint64 federation_id, int site)
{
	const Federation *federation = federation_get();

	return federation != NULL && federation->id == federation_id &&
		federation->local == site && !RecoveryInProgress() && fence_known() == FENCE_NONE;
}

PG_FUNCTION_INFO_V1(ddb_is_site);
Datum
ddb_is_site(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(is_site(PG_GETARG_INT64(0), PG_GETARG_INT32(1)));
}

const char *
decision_outcome(const CommitId *id, bool is_origin)
{
	if (RecoveryInProgress())
		return OUTCOME_OTHER_SITE;

	/* In the other order, it could commit between the two questions. */
	if (decision_is_running(id->token))
		return OUTCOME_RUNNING;
	if (catalog_read(CATALOG_DECISION, UInt64GetDatum(id->token)) != NIL)
		return OUTCOME_COMMITTED;

	/* A row is proof even after this site has left; the lack of one is not. */
	if (!is_origin)
		return OUTCOME_OTHER_SITE;

	/* The old primary may have committed it, and told some participants. */
	if (id->timeline != GetWALInsertionTimeLine())
		return OUTCOME_OTHER_TIMELINE;
	return OUTCOME_ABORTED;
}

PG_FUNCTION_INFO_V1(ddb_commit_outcome);
Datum
ddb_commit_outcome(PG_FUNCTION_ARGS)
{
	char	   *gid = text_to_cstring(PG_GETARG_TEXT_PP(0));
	CommitId	id;
	int			participant;

	if (!decision_parse_gid(gid, &id, &participant))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" is not the name of a transaction prepared by ddb", gid));

	PG_RETURN_TEXT_P(cstring_to_text(decision_outcome(&id, !site_is_fenced() && is_site(id.federation, id.origin))));
}

PG_FUNCTION_INFO_V1(ddb_commit_stamp);

/* Null unless it has committed. */
Datum
ddb_commit_stamp(PG_FUNCTION_ARGS)
{
	CommitId	id;
	int			participant;
	List	   *rows = decision_parse_gid(text_to_cstring(PG_GETARG_TEXT_PP(0)), &id, &participant) ?
		catalog_read(CATALOG_DECISION, UInt64GetDatum(id.token)) : NIL;

	if (rows == NIL)
		PG_RETURN_NULL();
	return ((CatalogRow *) linitial(rows))->values[DECISION_STAMP];
}

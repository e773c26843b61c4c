/*
 * witness.c
 *		Remembering how far the other sites have got, to tell when one goes back.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "catalog/federation.h"
#include "catalog/store.h"
#include "common/controldata_utils.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "remote/codec.h"
#include "replication/syncrep.h"
#include "replication/walsender_private.h"
#include "storage/fd.h"
#include "transaction/decision.h"
#include "transaction/shared_area.h"
#include "transaction/stamping.h"
#include "transaction/steady.h"
#include "transaction/witness.h"
#include "utils/builtins.h"

#define NOTES_FILE "ddb_witness"
#define MAX_NOTES 4096
#define SAVE_INTERVAL USECS_PER_SEC

#define REPORT_PARAMETER "ddb.sighting"
#define SIGHTING_WORDS 4
#define SIGHTING_SIZE (SIGHTING_WORDS * sizeof(uint64))

/* In one run of its server, a site's WAL has reached at least so far. */
typedef struct Sighting
{
	int64		era;			/* a later one has answered for all losses */
	uint64		run;
	XLogRecPtr	reached;
} Sighting;

typedef struct Note
{
	Oid			database;
	uint64		token;			/* of the site */
	Sighting	sighting;
} Note;

typedef struct Witness
{
	uint64		run;			/* random */
	XLogRecPtr	checkpoint;		/* the last before this run */
	bool		is_dirty;
	uint32		count;
	Note		notes[MAX_NOTES];
} Witness;

/* From the last message of the site that this backend works for. */
static Sighting promised;
static int	promiser = NO_SITE;

static Size
witness_size(void)
{
	return sizeof(Witness);
}

static void
start_witness(void *memory)
{
	Witness    *witness = memory;
	bool		is_intact;
	FILE	   *file = AllocateFile(NOTES_FILE, PG_BINARY_R);

	witness->run = random_token();
	witness->checkpoint = get_controlfile(DataDir, &is_intact)->checkPoint;
	if (file == NULL)
		return;
	witness->count = fread(witness->notes, sizeof(Note), MAX_NOTES, file);
	FreeFile(file);
}

static SharedArea area = {"ddb witness", witness_size, start_witness};

void
witness_init(void)
{
	shared_area_reserve(&area);
}

/* It is not synced: a note that is lost only leaves the telling to the other sites. */
void
witness_save(bool is_last)
{
	static SteadyTime saved_at = 0;
	Witness    *witness = area.memory;
	Note	   *notes;
	uint32		count;
	FILE	   *file;
	bool		is_written;

	if (!witness->is_dirty || (!is_last && steady_now() - saved_at < SAVE_INTERVAL))
		return;
	saved_at = steady_now();
	notes = palloc(sizeof(witness->notes));
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	count = Min(witness->count, MAX_NOTES);
	memcpy(notes, witness->notes, count * sizeof(Note));
	witness->is_dirty = false;
	LWLockRelease(area.lock);

	file = AllocateFile(NOTES_FILE ".tmp", PG_BINARY_W);
	is_written = file != NULL && fwrite(notes, sizeof(Note), count, file) == count;
	if (file == NULL || FreeFile(file) != 0 || !is_written || rename(NOTES_FILE ".tmp", NOTES_FILE) != 0)
		ereport(LOG, errcode_for_file_access(), errmsg("could not write file \"%s\": %m", NOTES_FILE));
	pfree(notes);
}

void
witness_remove_file(void)
{
	Witness    *witness = area.memory;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	witness->count = 0;
	witness->is_dirty = false;
	(void) unlink(NOTES_FILE);
	LWLockRelease(area.lock);
}

/* The caller holds the lock. */
static Note *
find_note(uint64 token)
{
	Witness    *witness = area.memory;

	for (Note *note = witness->notes; note < witness->notes + Min(witness->count, MAX_NOTES); note++)
	{
		if (note->token == token && note->database == MyDatabaseId)
			return note;
	}
	return NULL;
}

static Sighting
last_seen(uint64 token)
{
	Sighting	sighting = {0};
	Note	   *note;

	LWLockAcquire(area.lock, LW_SHARED);
	note = find_note(token);
	if (note != NULL)
		sighting = note->sighting;
	LWLockRelease(area.lock);
	return sighting;
}

static void
note_sighting(int site, Sighting sighting)
{
	Witness    *witness = area.memory;
	uint64		token = federation_get() != NULL ? federation_get()->tokens[site] : 0;
	Note	   *note;

	if (token == 0)
		return;
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	note = find_note(token);
	if (note == NULL)
	{
		Note		blank = {MyDatabaseId, token};

		note = &witness->notes[witness->count++ % MAX_NOTES];
		*note = blank;
	}
	if (sighting.era > note->sighting.era ||
		(sighting.era == note->sighting.era && sighting.reached > note->sighting.reached))
	{
		note->sighting = sighting;
		witness->is_dirty = true;
	}
	LWLockRelease(area.lock);
}

/* Where the WAL ended when this run began. */
static XLogRecPtr
start_of_run(void)
{
	static XLogRecPtr start = InvalidXLogRecPtr;

	if (start == InvalidXLogRecPtr)
		start = Max(((Witness *) area.memory)->checkpoint, GetXLogReplayRecPtr(NULL));
	return start;
}

/* What neither a crash nor a failover to a synchronous standby can lose. */
static bool
is_secure(XLogRecPtr end)
{
	bool		is_streamed = true;

	if (SyncRepStandbyNames != NULL && SyncRepStandbyNames[0] != '\0')
	{
		LWLockAcquire(SyncRepLock, LW_SHARED);
		is_streamed = end <= WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH];
		LWLockRelease(SyncRepLock);
	}
	return is_streamed && end <= GetFlushRecPtr(NULL);
}

/* The end of a record of this process.  What has been flushed may end within one, which a crash loses. */
static XLogRecPtr
durable_end(void)
{
	static XLogRecPtr earlier = InvalidXLogRecPtr;
	XLogRecPtr	end = is_secure(XactLastRecEnd) ? XactLastRecEnd : is_secure(earlier) ? earlier : InvalidXLogRecPtr;

	earlier = XactLastRecEnd;
	return end;
}

/* Unless it "is_durable", it holds only once a later record does. */
static Sighting
own_sighting(bool is_durable)
{
	Sighting	own = {federation_require()->residence.era, ((Witness *) area.memory)->run,
	is_durable ? durable_end() : GetXLogInsertRecPtr() + 1};

	return own;
}

/* A snapshot of a machine's memory brings back the run too. */
static bool
contradicts_us(Sighting seen)
{
	if (seen.era != federation_require()->residence.era)
		return false;
	return seen.reached > (seen.run == ((Witness *) area.memory)->run ? GetXLogInsertRecPtr() : start_of_run());
}

/* A sighting that was damaged on its way would fence a sound site. */
static uint64
check_word(Sighting sighting)
{
	return (uint64) sighting.era + 3 * sighting.run + 5 * sighting.reached;
}

static void
put_sighting(StringInfo out, Sighting sighting)
{
	uint64		words[] = {pg_hton64(sighting.era), pg_hton64(sighting.run), pg_hton64(sighting.reached),
	pg_hton64(check_word(sighting))};

	pq_sendbytes(out, (char *) words, sizeof(words));
}

static Sighting
get_sighting(StringInfo in)
{
	uint64		words[SIGHTING_WORDS];
	Sighting	sighting;

	pq_copymsgbytes(in, (char *) words, sizeof(words));
	sighting.era = (int64) pg_ntoh64(words[0]);
	sighting.run = pg_ntoh64(words[1]);
	sighting.reached = pg_ntoh64(words[2]);
	require_well_formed(pg_ntoh64(words[3]) == check_word(sighting), "position");
	return sighting;
}

static char *
sighting_text(Sighting sighting)
{
	char	   *text = palloc0(2 * SIGHTING_SIZE + 1);
	StringInfoData bytes;

	initStringInfo(&bytes);
	put_sighting(&bytes, sighting);
	(void) hex_encode(bytes.data, bytes.len, text);
	return text;
}

static Sighting
parse_sighting(const char *text)
{
	char		bytes[SIGHTING_SIZE];
	StringInfoData in;

	require_well_formed(strlen(text) == 2 * SIGHTING_SIZE, "position");
	in = reading_buffer(bytes, (int) hex_decode(text, 2 * SIGHTING_SIZE, bytes));
	return get_sighting(&in);
}

void
put_sightings(StringInfo out, int receiver, bool is_durable)
{
	put_sighting(out, own_sighting(is_durable));
	pq_sendint64(out, start_of_run());
	put_sighting(out, last_seen(federation_require()->tokens[receiver]));
}

static void
check_sender(int sender, Sighting now, XLogRecPtr start)
{
	Sighting	seen = last_seen(federation_require()->tokens[sender]);

	if (seen.era == now.era && seen.run != now.run && seen.reached > start)
		ereport(ERROR,
				errcode(ERRCODE_SQLSERVER_REJECTED_ESTABLISHMENT_OF_SQLCONNECTION),
				errmsg("the calling site has lost commits that this one has"),
				errhint("Call ddb.rejoin() at the calling site."));
}

bool
check_sightings(StringInfo in, int sender, bool is_durable)
{
	static bool is_checked = false;
	Sighting	senders = get_sighting(in);
	XLogRecPtr	start = pq_getmsgint64(in);
	Sighting	ours = get_sighting(in);

	if (federation_get() == NULL)
		return true;

	/* No connection outlasts the going back of either end. */
	if (!is_checked)
	{
		check_sender(sender, senders, start);
		if (contradicts_us(ours))
			return false;
		is_checked = true;
	}
	if (is_durable)
		note_sighting(sender, senders);
	promised = senders;
	promiser = sender;
	return true;
}

void
witness_note_commit(int origin)
{
	if (origin == promiser)
		note_sighting(origin, promised);
}

void
witness_report(void)
{
	Sighting	none = {0};

	send_parameter(REPORT_PARAMETER, sighting_text(federation_get() != NULL ? own_sighting(false) : none));
}

/* One that has written nothing flushes nothing. */
void
witness_report_commit(void)
{
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()) && XactLastRecEnd != InvalidXLogRecPtr)
		witness_report();
}

void
witness_note_report(int site, Connection *connection)
{
	const char *report = connection_parameter(connection, REPORT_PARAMETER);

	if (report != NULL)
		note_sighting(site, parse_sighting(report));
}

bool
has_gone_back(const char *last_seen)
{
	return contradicts_us(parse_sighting(last_seen));
}

PG_FUNCTION_INFO_V1(ddb_last_seen);
Datum
ddb_last_seen(PG_FUNCTION_ARGS)
{
	require_preloaded();
	PG_RETURN_TEXT_P(cstring_to_text(sighting_text(last_seen(PG_GETARG_INT64(0)))));
}

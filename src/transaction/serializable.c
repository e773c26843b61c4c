/*
 * serializable.c
 *		SERIALIZABLE across sites, on top of each site's own.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "compat.h"
#include "storage/predicate.h"
#include "transaction/serializable.h"
#include "transaction/serve.h"

/* Above PostgreSQL's own flags, and saved with them when a transaction prepares. */
#define SXACT_FLAG_HAS_VOTED 0x00100000

#define SXACT_FLAGS_OVERWRITTEN (SXACT_FLAG_CONFLICT_OUT | SXACT_FLAG_SUMMARY_CONFLICT_OUT)

void
raise_serialization_failure(void)
{
	ereport(ERROR,
			errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not serialize access due to read/write dependencies among transactions"),
			errdetail("One of them uses several sites, and read rows that the other changed."),
			errhint("The transaction might succeed if retried."));
}

static bool
overwrote_voters_read(SERIALIZABLEXACT *own)
{
	ListCell   *cell;

	foreach(cell, sxact_readers(own))
	{
		uint32		flags = ((SERIALIZABLEXACT *) lfirst(cell))->flags;

		if ((flags & SXACT_FLAG_HAS_VOTED) &&
			!(flags & (SXACT_FLAG_COMMITTED | SXACT_FLAG_ROLLED_BACK)))
			return true;
	}
	return false;
}

/* A writer that is still running counts too, as it may be past its own check. */
void
serializable_check(bool is_global)
{
	SERIALIZABLEXACT *own = ShareSerializableXact();
	bool		must_restart;

	if (own == NULL)
		return;
	LWLockAcquire(SerializableXactHashLock, is_global ? LW_EXCLUSIVE : LW_SHARED);
	must_restart = overwrote_voters_read(own) ||
		(is_global && ((own->flags & SXACT_FLAGS_OVERWRITTEN) || sxact_overwriters(own) != NIL));
	if (is_global && !must_restart)
		own->flags |= SXACT_FLAG_HAS_VOTED;
	LWLockRelease(SerializableXactHashLock);
	if (must_restart)
		raise_serialization_failure();
}

void
serializable_check_reader(const LaterWriters *later)
{
	SERIALIZABLEXACT *own = ShareSerializableXact();
	bool		must_restart;
	ListCell   *cell;

	if (own == NULL)
		return;
	serializable_note_later_snapshot();
	LWLockAcquire(SerializableXactHashLock, LW_SHARED);
	must_restart = (own->flags & SXACT_FLAGS_OVERWRITTEN) != 0;
	foreach(cell, sxact_overwriters(own))
	{
		const SERIALIZABLEXACT *writer = lfirst(cell);

		must_restart |= (writer->flags & SXACT_FLAG_PREPARED) &&
			!is_later_writer(later, writer->topXid);
	}
	LWLockRelease(SerializableXactHashLock);
	if (must_restart)
		raise_serialization_failure();
}

/*
 * A reader's origin commits without waiting to hear that the site has.  So if the
 * site's part fails or loses its connection, its reads must count as committed.
 */
static void
commit_reads(void)
{
	SERIALIZABLEXACT *own = ShareSerializableXact();
	bool		is_doomed;

	LWLockAcquire(SerializableXactHashLock, LW_EXCLUSIVE);
	is_doomed = (own->flags & SXACT_FLAG_DOOMED) != 0;
	if (!is_doomed)
		own->flags |= SXACT_FLAG_PREPARED;
	LWLockRelease(SerializableXactHashLock);
	if (!is_doomed)
		ReleasePredicateLocks(true, false);
}

void
serializable_end(bool has_committed)
{
	bool		has_written = TransactionIdIsValid(GetTopTransactionIdIfAny());

	if (has_committed && has_written)
		history_note_serializable();
	else if (!has_committed && !has_written && is_site_connection() && !serializable_is_exempt())
		commit_reads();
}

void
serializable_watch_reads(void)
{
	static SnapshotData unused = {SNAPSHOT_MVCC};
	bool		is_read_only = XactReadOnly;

	if (!serializable_is_exempt() || XactDeferrable || RecoveryInProgress())
		return;
	ReleasePredicateLocks(false, false);
	XactReadOnly = false;
	PG_TRY();
	{
		(void) GetSerializableTransactionSnapshot(&unused);
	}
	PG_FINALLY();
	{
		XactReadOnly = is_read_only;
	}
	PG_END_TRY();
}

/* It takes every commit to be before the snapshot, which only makes it more cautious. */
void
serializable_note_later_snapshot(void)
{
	SERIALIZABLEXACT *own = ShareSerializableXact();

	if (own == NULL)
		return;
	LWLockAcquire(SerializableXactHashLock, LW_EXCLUSIVE);
	own->SeqNo.lastCommitBeforeSnapshot = InvalidSerCommitSeqNo - 1;
	LWLockRelease(SerializableXactHashLock);
}

bool
serializable_is_exempt(void)
{
	SERIALIZABLEXACT *own = ShareSerializableXact();

	return IsolationIsSerializable() && (own == NULL || (own->flags & SXACT_FLAG_READ_ONLY));
}

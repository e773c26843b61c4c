/*
 * generated_keys.c
 *		Letting keys from sequences go unchecked.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_sequence.h"
#include "executor/generated_keys.h"
#include "executor/instrument.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "transaction/serve.h"

/* The values that one site is to keep clear of, in the sequence's order. */
typedef struct Reservation
{
	Oid			sequence;
	int			site;
	int64		first;
	int64		last;
} Reservation;

static void
set_generator_tag(LOCKTAG *tag, Oid sequence)
{
	SET_LOCKTAG_OBJECT(*tag, MyDatabaseId, SequenceRelationId, sequence, 0);
}

static void
take_or_release(List *sequences, LOCKMODE mode, bool take)
{
	ListCell   *cell;

	foreach(cell, sequences)
	{
		LOCKTAG		tag;

		set_generator_tag(&tag, lfirst_oid(cell));
		if (take)
			(void) LockAcquire(&tag, mode, false, false);
		else
			LockRelease(&tag, mode, false);
	}
}

void
lock_generators(List *sequences)
{
	take_or_release(sequences, ShareLock, true);
}

void
unlock_generators(List *sequences)
{
	take_or_release(sequences, ShareLock, false);
}

int64
integer_value(Datum value, int length)
{
	if (length == sizeof(int16))
		return DatumGetInt16(value);
	return length == sizeof(int32) ? DatumGetInt32(value) : DatumGetInt64(value);
}

List *
add_reservation(List *reservations, const GlobalSequence *sequence, int64 value)
{
	int			site = sequence_issuer(sequence, value);
	Reservation *reservation;
	ListCell   *cell;

	if (site == NO_SITE)
		return reservations;
	foreach(cell, reservations)
	{
		reservation = lfirst(cell);
		if (reservation->sequence != sequence->relid || reservation->site != site)
			continue;
		if (sequence_is_past(sequence, value, reservation->last))
			reservation->last = value;
		if (sequence_is_past(sequence, reservation->first, value))
			reservation->first = value;
		return reservations;
	}

	reservation = palloc(sizeof(Reservation));
	reservation->sequence = sequence->relid;
	reservation->site = site;
	reservation->first = reservation->last = value;
	return lappend(reservations, reservation);
}

void
make_reservations(List *reservations)
{
	List	   *requests = NIL;
	ListCell   *cell;

	foreach(cell, reservations)
	{
		Reservation *reservation = lfirst(cell);
		Request    *request = request_new(reservation->site, REQUEST_RESERVE, INVOLVE_READ);

		put_relation(request, reservation->sequence);
		pq_sendint64(&request->body, reservation->first);
		pq_sendint64(&request->body, reservation->last);
		requests = lappend(requests, request);
	}
	requests_run(requests);
}

static void
handle_reserve(Call *call)
{
	Oid			relid = get_relation(call, RowExclusiveLock);
	int64		first = pq_getmsgint64(call->body);
	int64		last = pq_getmsgint64(call->body);
	GlobalSequence sequence;

	if (!sequence_get(relid, &sequence))
		elog(ERROR, "sequence %u is not global", relid);
	if (!sequence_is_past(&sequence, first, sequence_advance(&sequence, last)))
	{
		take_or_release(list_make1_oid(relid), ExclusiveLock, true);
		take_or_release(list_make1_oid(relid), ExclusiveLock, false);
	}
}

void
generated_keys_init(void)
{
	serve_register(REQUEST_RESERVE, handle_reserve);
}

WorkMark
mark_local_work(void)
{
	WorkMark	mark = {TransactionIdIsValid(GetTopTransactionIdIfAny()), pgWalUsage.wal_records};

	return mark;
}

/* Now and then nextval writes a WAL record, and takes a transaction id for it. */
bool
secure_issued_values(List *sequences, WorkMark since)
{
	bool		logged_last = false;
	ListCell   *cell;

	foreach(cell, sequences)
		logged_last |= sequence_flush(lfirst_oid(cell)) == XactLastRecEnd;
	return !TransactionIdIsValid(GetTopTransactionIdIfAny()) ||
		(!since.had_xid && logged_last && pgWalUsage.wal_records == since.wal_records + 1);
}

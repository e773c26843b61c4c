/*
 * generated_keys.h
 *		Letting keys from sequences go unchecked.
 *
 * No other site can issue such a value, so only a key given by hand could clash
 * with it.  Whoever gives one first reserves it: the site that would issue it
 * moves its sequence past it, and if it may have issued it already, waits until
 * the rows that it is generating are stored, where the giver's probe finds them.
 */
#ifndef DDB_GENERATED_KEYS_H
#define DDB_GENERATED_KEYS_H

#include "catalog/sequence.h"

extern void generated_keys_init(void);

/* Hold the lock from before nextval until the row is stored.  "sequences" are OIDs. */
extern void lock_generators(List *sequences);
extern void unlock_generators(List *sequences);

/* Of a column that draws from a sequence. */
extern int64 integer_value(Datum value, int length);

/* Add a value to a list of reservations to make. */
extern List *add_reservation(List *reservations, const GlobalSequence *sequence, int64 value);
extern void make_reservations(List *reservations);

/* What the transaction had done here at some point. */
typedef struct WorkMark
{
	bool		had_xid;
	int64		wal_records;
} WorkMark;

extern WorkMark mark_local_work(void);

/*
 * Make sure that no crash here undoes values that other sites are about to
 * commit.  Returns whether issuing them is all that the transaction has done here.
 */
extern bool secure_issued_values(List *sequences, WorkMark since);

#endif

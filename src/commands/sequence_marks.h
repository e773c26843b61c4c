/*
 * sequence_marks.h
 *		Noting how far a table's rows have got in its sequences, while they are read anyway.
 *
 * Sharing a sequence takes the furthest stored value.  Without an index, to search for
 * that under the lock would keep writers waiting.
 */
#ifndef DDB_SEQUENCE_MARKS_H
#define DDB_SEQUENCE_MARKS_H

#include "executor/tuptable.h"
#include "lib/stringinfo.h"

/* One for each column that a sequence fills, in the same order at all sites. */
extern List *sequence_marks_create(Oid relid);

/* Has any of those columns no index to search? */
extern bool sequence_marks_pay(List *marks);
extern void sequence_marks_note(List *marks, TupleTableSlot *row);

/* The second adds another site's to these. */
extern void put_sequence_marks(StringInfo out, List *marks);
extern void get_sequence_marks(StringInfo in, List *marks);

/* Like sequences_share, but tables that have marks are not searched. */
extern void sequences_share_marked(List *relids, List *marks);

#endif

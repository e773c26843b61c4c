/*
 * seen_rows.h
 *		The members' rows that a write has come to, as a join may repeat them.
 */
#ifndef DDB_SEEN_ROWS_H
#define DDB_SEEN_ROWS_H

#include "executor/member_writer.h"
#include "utils/hsearch.h"

/* In CurrentMemoryContext. */
extern HTAB *seen_rows_create(void);

/* False the first time for each row. */
extern bool was_seen(HTAB *seen, const Member *member, const OldRow *old);

#endif

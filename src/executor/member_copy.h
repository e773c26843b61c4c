/*
 * member_copy.h
 *		Loading many rows into a linked table with COPY.
 */
#ifndef DDB_MEMBER_COPY_H
#define DDB_MEMBER_COPY_H

#include "executor/member_sql.h"
#include "transaction/link.h"

typedef struct MemberCopy MemberCopy;

/*
 * NULL unless COPY does there just what INSERT of "columns" does.  The transaction
 * must have inserted into the table, which keeps it from being altered.
 */
extern MemberCopy *member_copy_begin(const MemberSql *sql, Link link, RowCodec *codec,
									 const Bitmapset *columns);
extern void member_copy_row(MemberCopy *copy, TupleTableSlot *row);

/* Send the rest, and then wait for the number of rows stored. */
extern void member_copy_send(MemberCopy *copy);
extern uint64 member_copy_wait(MemberCopy *copy);

#endif

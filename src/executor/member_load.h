/*
 * member_load.h
 *		Loading many rows straight into a member that is stored here.
 */
#ifndef DDB_MEMBER_LOAD_H
#define DDB_MEMBER_LOAD_H

#include "catalog/partitioned_view.h"
#include "executor/tuptable.h"

typedef struct MemberLoad MemberLoad;

/*
 * NULL unless that does just what INSERT of "columns" does.  Such an INSERT must
 * have run in this statement, to check the rights and fire statement triggers.
 */
extern MemberLoad *member_load_begin(const Member *member, const Bitmapset *columns);
extern void member_load_row(MemberLoad *load, TupleTableSlot *row);

/* Returns the number of rows stored. */
extern uint64 member_load_end(MemberLoad *load);

#endif

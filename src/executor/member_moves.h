/*
 * member_moves.h
 *		Noticing that a write to a partitioned view has raced with a row's move.
 *
 * A write visits the members in turn, and a row that moves meanwhile may be at none
 * of them when it comes.  A link shows no difference between that and a delete.  So
 * a transaction posts its moves in shared memory as it commits, and a write ends by
 * looking there for one that overlapped it, of a row that it wanted at both ends.
 */
#ifndef DDB_MEMBER_MOVES_H
#define DDB_MEMBER_MOVES_H

#include "catalog/partitioned_view.h"
#include "nodes/execnodes.h"

/* Grows when a transaction posts moves, and when it ends. */
typedef uint64 MoveCount;

extern void member_moves_init(void);

extern void note_member_move(Oid view, Oid from, Oid to, TupleTableSlot *old, TupleTableSlot *new);

/* Call before a write reads any member. */
extern MoveCount member_moves_so_far(void);

/*
 * Call after it has locked its rows; raises 40001.  "conditions" are over varno 1,
 * and all the rows that it wants pass them.
 */
extern void require_no_missed_move(const PartitionedView *view, List *conditions, MoveCount start,
								   EState *estate);

/* The same for the views in which a statement has locked rows, since its start or its last call. */
extern void require_no_missed_lock(EState *estate);

#endif

/*
 * triggers.h
 *		Firing users' triggers for the general write path.
 *
 * The origin fires them all, and so each fires once, in the caller's session, and
 * may use any table.  The sites only store the rows that result.
 */
#ifndef DDB_TRIGGERS_H
#define DDB_TRIGGERS_H

#include "catalog/triggers.h"
#include "executor/tuptable.h"
#include "utils/relcache.h"

/* The AFTER triggers that a statement, with its cascades, has yet to fire. */
typedef struct TriggerQueue TriggerQueue;

/* Those of one table for one kind of change.  NULL stands for none, in all that follows. */
typedef struct Triggers Triggers;

/*
 * Fires the BEFORE STATEMENT triggers.  "operation" is CMD_UTILITY for TRUNCATE.  A
 * queue that is NULL is made in "context" when it is needed.
 */
extern Triggers *triggers_begin(TriggerQueue **queue, MemoryContext context, Relation rel,
								CmdType operation, Bitmapset *updated_columns);

/* The row triggers of a partitioned table are fired as those of its leaves. */
extern Triggers *triggers_of_leaf(const Triggers *triggers, Relation leaf, CmdType operation);

/* Do the BEFORE ROW triggers have this one of the USES flags? */
extern bool triggers_use(const Triggers *triggers, int use);
extern bool has_before_row_triggers(const Triggers *triggers);

/* False if the row is to be skipped.  "new" may be left pointing to current memory. */
extern bool triggers_before_row(Triggers *triggers, TupleTableSlot *old, TupleTableSlot *new);

/* These queue the AFTER triggers. */
extern void triggers_after_row(Triggers *triggers, TupleTableSlot *old, TupleTableSlot *new);
extern void triggers_end(Triggers *triggers);

/* False if a trigger has yet to fire, or may have written, and so left work for the commit. */
extern bool trigger_queue_is_done(const TriggerQueue *queue);

/*
 * The events that are queued by now make the next level, which the three functions
 * after this one deal with.  False if there are none.
 */
extern bool trigger_queue_begin_level(TriggerQueue *queue);

/* The "early" ones are row triggers whose names put them ahead of foreign keys. */
extern bool trigger_level_has_early(const TriggerQueue *queue);
extern int	trigger_level_uses(const TriggerQueue *queue, bool only_early, Oid relid);
extern void trigger_level_fire(TriggerQueue *queue, bool only_early);

/* Fire what is left, and free the queue. */
extern void trigger_queue_end(TriggerQueue *queue);

#endif

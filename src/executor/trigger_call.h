/*
 * trigger_call.h
 *		Calling one trigger's function, now or at commit.
 */
#ifndef DDB_TRIGGER_CALL_H
#define DDB_TRIGGER_CALL_H

#include "commands/trigger.h"

typedef struct TriggerCall
{
	Relation	rel;
	Trigger    *trigger;
	FmgrInfo   *function;
	CmdType		operation;		/* CMD_UTILITY for TRUNCATE */
	Bitmapset  *updated_columns;	/* as a range table numbers them */
	TupleTableSlot *old;		/* those that the trigger's kind has */
	TupleTableSlot *new;
	Tuplestorestate *old_table;
	Tuplestorestate *new_table;
	Oid			role;			/* that made the change */
} TriggerCall;

/* False if a BEFORE ROW trigger skips the row.  "new" may be left pointing to current memory. */
extern bool call_trigger(const TriggerCall *call);

extern bool is_in_trigger(void);

/* One level deeper for pg_trigger_depth(), as PostgreSQL runs a foreign key's action. */
extern void run_as_key_trigger(void (*work) (void *arg), void *arg);

/* deferred_triggers.c: deferral.c decides when they are due. */
extern void defer_trigger(const TriggerCall *call);
extern bool trigger_is_deferred(const Trigger *trigger);
extern void fire_deferred_triggers(bool is_commit);

/* On any table, if "relid" is invalid. */
extern bool has_deferred_triggers(Oid relid);

/* Subtransaction "first" is rolled back, with all that began after it. */
extern void deferred_triggers_undo(SubTransactionId first);
extern void deferred_triggers_forget(void);

#endif

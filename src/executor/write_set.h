/*
 * write_set.h
 *		All that one statement writes by the general path, and what follows from it.
 */
#ifndef DDB_WRITE_SET_H
#define DDB_WRITE_SET_H

#include "executor/deferral.h"
#include "executor/triggers.h"

/* What happened to referenced rows. */
typedef enum KeyEvent
{
	KEYS_MOVED,
	KEYS_ARRIVED,				/* a parent that rows may be waiting for */
	KEYS_DELETED,
	KEYS_CHANGED,
	KEYS_VACATED				/* their children are to wait in home 0 */
} KeyEvent;

typedef struct KeyChanges
{
	ForeignKey *key;
	KeyEvent	event;
	KeyBatch	old;			/* each with its row's home */
	KeyBatch	new;			/* in step with it, unless they were deleted */
	int			depth;			/* how many actions led to it */
	bool		is_due;			/* a check that no action left may mend */
	bool		is_taken;		/* it is being acted on, or has been */
	int			nsettled;		/* see write_set_settle */
} KeyChanges;

typedef struct WriteSet
{
	MemoryContext context;
	CommandId	command_id;		/* children may be where their parents were
								 * then */
	List	   *writers;
	List	   *changes;		/* KeyChanges */
	int			depth;			/* of those that are being made */
	List	   *suspects;
	bool		has_undone_rows;	/* whose keys may be among those */
	TriggerQueue *triggers;

	bool		is_unsettled;	/* derived rows may be apart from their
								 * parents */
	bool		has_settled;
	bool		may_reuse_keys; /* so that a derived row seems to have another
								 * parent */
	bool		has_orphans;	/* that it leaves in place, for an error */
} WriteSet;

extern WriteSet *write_set_create(CommandId command_id);

/* These return a batch to add to. */
extern KeyChanges *write_set_changes(WriteSet *set, ForeignKey *key, KeyEvent event);
extern KeyBatch *write_set_suspects(WriteSet *set, UniqueKey *unique, ForeignKey *reference,
									KeyColumns *source);

/* Has it, or the transaction, stored rows whose parent was missing? */
extern bool write_set_may_have_orphans(const WriteSet *set, const ForeignKey *key);

/* See triggers_begin. */
extern Triggers *write_set_triggers(WriteSet *set, Relation rel, CmdType operation,
									Bitmapset *updated_columns);

/* Of all its writers, so that the sites know what the statement has changed so far. */
extern void write_set_flush(WriteSet *set);
extern void write_set_sync(WriteSet *set);

/*
 * Other statements count on finding each derived row with its parent, or else in home 0.
 * So this sends them there, before a function that may use them is called.
 */
extern void write_set_settle(WriteSet *set);

/* Finish the writers, and then see to keys and AFTER triggers, level by level of the cascades. */
extern void write_set_finish(WriteSet *set);

#endif

/*
 * triggers.c
 *		Firing users' triggers for the general write path.
 *
 * PostgreSQL's queue of AFTER triggers holds the addresses of local rows, so ddb
 * keeps its own, with copies of the rows.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/partitions.h"
#include "catalog/pg_trigger.h"
#include "catalog/triggers.h"
#include "compat.h"
#include "executor/trigger_call.h"
#include "executor/triggers.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "rewrite/rewriteManip.h"

/* The early triggers read a level's rows with a pointer of their own. */
#define MAIN_POINTER 0
#define EARLY_POINTER 1

typedef struct ArmedTrigger
{
	Trigger    *trigger;
	FmgrInfo	function;
	ExprState  *condition;
	Triggers   *owner;
	int			last_event;		/* of a statement trigger, which fires only
								 * then */
} ArmedTrigger;

struct Triggers
{
	TriggerQueue *queue;
	Oid			relid;			/* call.rel is valid only while its user has
								 * it open */
	TriggerCall call;			/* what all of its calls have in common */

	/* Lists of ArmedTriggers. */
	List	   *before_statement;
	List	   *before_row;
	List	   *after_row;
	List	   *after_statement;
	int			uses;			/* of its BEFORE ROW triggers */
	bool		is_of_leaf;		/* it has only the row triggers */
	bool		leaves_have_before_row;

	/* The rows of its events, in their order. */
	Tuplestorestate *rows;
	TupleTableSlot *old;
	TupleTableSlot *new;

	/*
	 * The first for the table and operation.  It has their statement
	 * triggers.
	 */
	Triggers   *first;

	/* A trigger has seen its transition tables, so later rows start anew. */
	bool		is_closed;
};

typedef struct QueuedEvent
{
	ArmedTrigger *armed;
	bool		has_next_row;	/* or else that of the event before */
} QueuedEvent;

struct TriggerQueue
{
	EState	   *estate;
	List	   *triggers;
	QueuedEvent *events;
	int			count;
	int			capacity;
	int			level_start;
	int			level_end;
	bool		has_fired_early;	/* in this level */
	int			uses;			/* of all BEFORE triggers */
};

static int
type_of_operation(CmdType operation)
{
	return operation == CMD_INSERT ? TRIGGER_TYPE_INSERT :
		operation == CMD_UPDATE ? TRIGGER_TYPE_UPDATE :
		operation == CMD_DELETE ? TRIGGER_TYPE_DELETE : TRIGGER_TYPE_TRUNCATE;
}

static bool
is_for_columns(const Trigger *trigger, const TriggerCall *call)
{
	for (int i = 0; i < trigger->tgnattr; i++)
	{
		if (bms_is_member(trigger->tgattr[i] - FirstLowInvalidHeapAttributeNumber,
						  call->updated_columns))
			return true;
	}
	return trigger->tgnattr == 0 || call->operation != CMD_UPDATE;
}

static ExprState *
prepare_condition(const Triggers *triggers, const Trigger *trigger)
{
	Node	   *condition = stringToNode(trigger->tgqual);

	condition = expand_virtual_columns_of(condition, triggers->call.rel, PRS2_OLD_VARNO);
	condition = expand_virtual_columns_of(condition, triggers->call.rel, PRS2_NEW_VARNO);
	ChangeVarNodes(condition, PRS2_OLD_VARNO, INNER_VAR, 0);
	ChangeVarNodes(condition, PRS2_NEW_VARNO, OUTER_VAR, 0);
	return ExecPrepareQual(make_ands_implicit((Expr *) condition), triggers->queue->estate);
}

static Tuplestorestate *
need_store(Tuplestorestate **store)
{
	if (*store == NULL)
		*store = tuplestore_begin_heap(false, false, work_mem);
	return *store;
}

static void
arm(Triggers *triggers, Trigger *trigger)
{
	ArmedTrigger *armed = palloc0(sizeof(ArmedTrigger));
	bool		is_before = TRIGGER_FOR_BEFORE(trigger->tgtype);
	int			uses = is_before ? trigger_uses(trigger->tgfoid, triggers->relid) : 0;
	List	  **list = TRIGGER_FOR_ROW(trigger->tgtype) ?
		(is_before ? &triggers->before_row : &triggers->after_row) :
		(is_before ? &triggers->before_statement : &triggers->after_statement);

	armed->trigger = trigger;
	armed->owner = triggers;
	armed->condition = trigger->tgqual ? prepare_condition(triggers, trigger) : NULL;
	fmgr_info(trigger->tgfoid, &armed->function);
	*list = lappend(*list, armed);

	if (trigger->tgoldtable != NULL)
		triggers->call.old_table = need_store(&triggers->first->call.old_table);
	if (trigger->tgnewtable != NULL)
		triggers->call.new_table = need_store(&triggers->first->call.new_table);
	triggers->queue->uses |= uses;
	if (TRIGGER_FOR_ROW(trigger->tgtype))
		triggers->uses |= uses;
}

/* An update that changes a row's leaf fires those of the other operations. */
static void
survey_leaves(Triggers *triggers)
{
	List	   *relids = list_copy(distinctive_leaves(table_require(triggers->relid)));
	ListCell   *cell;

	foreach(cell, lappend_oid(relids, triggers->relid))
	{
		Relation	rel = table_open(lfirst_oid(cell), AccessShareLock);

		for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
		{
			const Trigger *trigger = &rel->trigdesc->triggers[i];

			if (!TRIGGER_FOR_ROW(trigger->tgtype) || !TRIGGER_FOR_BEFORE(trigger->tgtype) ||
				(triggers->call.operation != CMD_UPDATE &&
				 !(trigger->tgtype & type_of_operation(triggers->call.operation))))
				continue;
			triggers->leaves_have_before_row = true;
			triggers->uses |= trigger_uses(trigger->tgfoid, triggers->relid);
		}
		table_close(rel, AccessShareLock);
	}
}

static Triggers *
make_triggers(TriggerQueue *queue, const TriggerCall *call, Triggers *first, bool is_of_leaf)
{
	MemoryContext caller = MemoryContextSwitchTo(queue->estate->es_query_cxt);
	Triggers   *triggers = palloc0(sizeof(Triggers));
	TriggerDesc *all = CopyTriggerDesc(call->rel->trigdesc);
	TupleDesc	desc = RelationGetDescr(call->rel);
	bool		is_partitioned = call->rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;

	triggers->queue = queue;
	triggers->first = first ? first : triggers;
	triggers->call = *call;
	triggers->relid = RelationGetRelid(call->rel);
	triggers->call.updated_columns = bms_copy(call->updated_columns);
	triggers->is_of_leaf = is_of_leaf;
	if (is_partitioned)
		survey_leaves(triggers);
	for (int i = 0; all != NULL && i < all->numtriggers; i++)
	{
		Trigger    *trigger = &all->triggers[i];

		if (TRIGGER_FOR_ROW(trigger->tgtype) ? is_partitioned : is_of_leaf)
			continue;
		if (!trigger->tgisinternal && (trigger->tgtype & type_of_operation(call->operation)) &&
			trigger_is_enabled(trigger) && is_for_columns(trigger, call))
			arm(triggers, trigger);
	}
	if (triggers->after_row != NIL)
	{
		(void) tuplestore_alloc_read_pointer(need_store(&triggers->rows), 0);
		if (call->operation != CMD_INSERT)
			triggers->old = ExecInitExtraTupleSlot(queue->estate, desc, &TTSOpsMinimalTuple);
		if (call->operation != CMD_DELETE)
			triggers->new = ExecInitExtraTupleSlot(queue->estate, desc, &TTSOpsMinimalTuple);
	}
	queue->triggers = lappend(queue->triggers, triggers);
	MemoryContextSwitchTo(caller);
	return triggers;
}

static TriggerQueue *
make_queue(MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	TriggerQueue *queue = palloc0(sizeof(TriggerQueue));

	queue->estate = CreateExecutorState();
	queue->capacity = 16;
	queue->events = palloc(queue->capacity * sizeof(QueuedEvent));
	MemoryContextSwitchTo(caller);
	return queue;
}

static bool
applies(const ArmedTrigger *armed, TupleTableSlot *old, TupleTableSlot *new)
{
	ExprContext *econtext;

	if (armed->condition == NULL)
		return true;
	econtext = GetPerTupleExprContext(armed->owner->queue->estate);
	econtext->ecxt_innertuple = old;
	econtext->ecxt_outertuple = new;
	return ExecQualAndReset(armed->condition, econtext);
}

static TriggerCall
call_of(ArmedTrigger *armed, TupleTableSlot *old, TupleTableSlot *new)
{
	TriggerCall call = armed->owner->call;

	call.trigger = armed->trigger;
	call.function = &armed->function;
	call.old = old;
	call.new = new;
	return call;
}

static bool
fire(ArmedTrigger *armed, TupleTableSlot *old, TupleTableSlot *new)
{
	TriggerCall call = call_of(armed, old, new);

	return call_trigger(&call);
}

Triggers *
triggers_begin(TriggerQueue **queue, MemoryContext context, Relation rel, CmdType operation,
			   Bitmapset *updated_columns)
{
	TriggerCall call = {.rel = rel,.operation = operation,.updated_columns = updated_columns,
	.role = GetUserId()};
	Triggers   *first = NULL;
	Triggers   *triggers;
	ListCell   *cell;

	if (rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ?
		!relation_has_triggers(RelationGetRelid(rel), 0) :
		rel->trigdesc == NULL ||
		!relation_has_triggers(RelationGetRelid(rel), type_of_operation(operation)))
		return NULL;
	if (*queue == NULL)
		*queue = make_queue(context);
	foreach(cell, (*queue)->triggers)
	{
		triggers = lfirst(cell);
		if (triggers->relid != RelationGetRelid(rel) || triggers->call.operation != operation ||
			triggers->is_of_leaf || triggers->first->is_closed)
			continue;
		triggers->call.rel = rel;
		if (triggers->call.role == call.role &&
			bms_equal(triggers->call.updated_columns, updated_columns))
			return triggers;
		first = triggers->first;
	}

	triggers = make_triggers(*queue, &call, first, false);
	foreach(cell, first == NULL ? triggers->before_statement : NIL)
	{
		if (applies(lfirst(cell), NULL, NULL))
			(void) fire(lfirst(cell), NULL, NULL);
	}
	return triggers;
}

Triggers *
triggers_of_leaf(const Triggers *triggers, Relation leaf, CmdType operation)
{
	TriggerCall call = {.rel = leaf,.operation = operation,.role = triggers->call.role};

	if (operation == CMD_UPDATE)
		call.updated_columns = translate_columns(triggers->call.updated_columns, triggers->relid,
												 RelationGetRelid(leaf),
												 -FirstLowInvalidHeapAttributeNumber);
	return make_triggers(triggers->queue, &call, NULL, true);
}

bool
triggers_use(const Triggers *triggers, int use)
{
	return triggers != NULL && (triggers->uses & use);
}

bool
has_before_row_triggers(const Triggers *triggers)
{
	return triggers != NULL && (triggers->before_row != NIL || triggers->leaves_have_before_row);
}

bool
triggers_before_row(Triggers *triggers, TupleTableSlot *old, TupleTableSlot *new)
{
	ListCell   *cell;

	foreach(cell, triggers ? triggers->before_row : NIL)
	{
		if (applies(lfirst(cell), old, new) && !fire(lfirst(cell), old, new))
			return false;
	}
	return true;
}

static void
add_event(TriggerQueue *queue, ArmedTrigger *armed, bool has_next_row)
{
	if (queue->count == queue->capacity)
	{
		if (queue->capacity > INT_MAX / 2)
			ereport(ERROR,
					errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("a statement cannot queue more than %d triggers", queue->capacity));
		queue->capacity *= 2;
		queue->events = repalloc_huge(queue->events, queue->capacity * sizeof(QueuedEvent));
	}
	armed->last_event = queue->count;
	queue->events[queue->count].armed = armed;
	queue->events[queue->count++].has_next_row = has_next_row;
}

static void
keep_row(Tuplestorestate *store, TupleTableSlot *row)
{
	if (store != NULL && row != NULL)
		tuplestore_puttupleslot(store, row);
}

void
triggers_after_row(Triggers *triggers, TupleTableSlot *old, TupleTableSlot *new)
{
	bool		is_kept = false;
	ListCell   *cell;

	if (triggers == NULL)
		return;
	keep_row(triggers->call.old_table, old);
	keep_row(triggers->call.new_table, new);
	foreach(cell, triggers->after_row)
	{
		if (!applies(lfirst(cell), old, new))
			continue;
		add_event(triggers->queue, lfirst(cell), !is_kept);
		if (!is_kept)
		{
			keep_row(triggers->rows, old);
			keep_row(triggers->rows, new);
		}
		is_kept = true;
	}
}

void
triggers_end(Triggers *triggers)
{
	ListCell   *cell;

	foreach(cell, triggers ? triggers->first->after_statement : NIL)
	{
		if (applies(lfirst(cell), NULL, NULL))
			add_event(triggers->queue, lfirst(cell), false);
	}
}

bool
trigger_queue_is_done(const TriggerQueue *queue)
{
	return queue == NULL || (queue->count == 0 && !(queue->uses & USES_WRITES));
}

/* The copy outlasts the reading of the next row. */
static void
read_row(Triggers *triggers, TupleTableSlot *row)
{
	MemoryContext caller = MemoryContextSwitchTo(triggers->queue->estate->es_query_cxt);

	if (row != NULL)
		(void) tuplestore_gettupleslot(triggers->rows, true, true, row);
	MemoryContextSwitchTo(caller);
}

static void
fire_event(TriggerQueue *queue, int number, bool only_early)
{
	ArmedTrigger *armed = queue->events[number].armed;
	Triggers   *triggers = armed->owner;
	TriggerCall call = call_of(armed, NULL, NULL);

	if (TRIGGER_FOR_ROW(armed->trigger->tgtype))
	{
		call.old = triggers->old;
		call.new = triggers->new;
	}
	else if (armed->last_event != number)
		return;
	if (queue->events[number].has_next_row)
	{
		read_row(triggers, call.old);
		read_row(triggers, call.new);
	}
	if (only_early != (queue->has_fired_early && trigger_precedes_keys(armed->trigger)))
		return;
	triggers->first->is_closed |= armed->trigger->tgoldtable != NULL || armed->trigger->tgnewtable != NULL;
	call.rel = table_open(triggers->relid, NoLock);
	if (trigger_is_deferred(armed->trigger))
		defer_trigger(&call);
	else
		(void) call_trigger(&call);
	table_close(call.rel, NoLock);
}

static void
end_store(Tuplestorestate *store)
{
	if (store != NULL)
		tuplestore_end(store);
}

bool
trigger_queue_begin_level(TriggerQueue *queue)
{
	if (queue == NULL)
		return false;
	queue->level_start = queue->level_end;
	queue->level_end = queue->count;
	queue->has_fired_early = false;
	return queue->level_start < queue->level_end;
}

bool
trigger_level_has_early(const TriggerQueue *queue)
{
	for (int i = queue->level_start; i < queue->level_end; i++)
	{
		if (trigger_precedes_keys(queue->events[i].armed->trigger))
			return true;
	}
	return false;
}

int
trigger_level_uses(const TriggerQueue *queue, bool only_early, Oid relid)
{
	List	   *functions = NIL;
	int			uses = 0;
	ListCell   *cell;

	for (int i = queue->level_start; i < queue->level_end; i++)
	{
		const Trigger *trigger = queue->events[i].armed->trigger;

		if (only_early == trigger_precedes_keys(trigger))
			functions = list_append_unique_oid(functions, trigger->tgfoid);
	}
	foreach(cell, functions)
		uses |= trigger_uses(lfirst_oid(cell), relid);
	return uses;
}

/* It starts where the main one is. */
static void
read_rows_with(const TriggerQueue *queue, int pointer)
{
	ListCell   *cell;

	foreach(cell, queue->triggers)
	{
		Tuplestorestate *rows = ((Triggers *) lfirst(cell))->rows;

		if (rows == NULL)
			continue;
		tuplestore_copy_read_pointer(rows, MAIN_POINTER, pointer);
		tuplestore_select_read_pointer(rows, pointer);
	}
}

void
trigger_level_fire(TriggerQueue *queue, bool only_early)
{
	MemoryContext context = AllocSetContextCreate(queue->estate->es_query_cxt, "ddb trigger",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	queue->has_fired_early |= only_early;
	if (only_early)
		read_rows_with(queue, EARLY_POINTER);
	for (int i = queue->level_start; i < queue->level_end; i++)
	{
		CHECK_FOR_INTERRUPTS();
		fire_event(queue, i, only_early);
		MemoryContextReset(context);
	}
	if (only_early)
		read_rows_with(queue, MAIN_POINTER);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

void
trigger_queue_end(TriggerQueue *queue)
{
	ListCell   *cell;

	if (queue == NULL)
		return;
	if (trigger_queue_begin_level(queue))
		trigger_level_fire(queue, false);
	ExecResetTupleTable(queue->estate->es_tupleTable, false);
	foreach(cell, queue->triggers)
	{
		Triggers   *triggers = lfirst(cell);

		end_store(triggers->rows);
		end_store(triggers == triggers->first ? triggers->call.old_table : NULL);
		end_store(triggers == triggers->first ? triggers->call.new_table : NULL);
	}
	FreeExecutorState(queue->estate);
}

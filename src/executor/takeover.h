/*
 * takeover.h
 *		Plan nodes that PostgreSQL sets up and ddb runs.
 *
 * ModifyTable and LockRows assume that a row's ctid is in the local heap.  For
 * global tables their ExecProcNode is replaced, and all else about them stays.
 * So is that of the top node of a lookup that tries this site first.
 */
#ifndef DDB_TAKEOVER_H
#define DDB_TAKEOVER_H

#include "executor/write_set.h"
#include "nodes/execnodes.h"
#include "planner/plan_nodes.h"

/* Lasts as long as the executor state. */
typedef struct Takeover
{
	EState	   *estate;
	const PlannedStmt *stmt;	/* as it was before any route was taken */
	WriteSet   *writes;			/* NULL if it only locks rows */
	List	   *nodes;
	List	   *node_states;
	MemoryContextCallback cleanup;
} Takeover;

extern void executor_init(void);

extern Takeover *take_over(PlanState *node, ExecProcNodeMtd run, void *state);
extern void *takeover_state(const PlanState *node);

/* Above PostgreSQL's own flags: the row is not at this site; see local_first.c. */
#define EXEC_FLAG_SECOND_ATTEMPT 0x4000

extern void take_over_lookup(QueryDesc *query, PlannedStmt *routed);

/* Does a table that the statement writes have triggers, which may yet fail it? */
extern bool statement_has_triggers(const EState *estate);

/* ahead.c: have each Append send all its links their queries at once. */
extern void take_over_appends(QueryDesc *query);

/* member_modify.c */
extern void take_over_member_modify(ModifyTableState *node, WritePlan *plan);

/* modify.c and lock_rows.c; they leave other nodes alone. */
extern void take_over_modify(ModifyTableState *node);
extern void take_over_locking(LockRowsState *node);

#endif

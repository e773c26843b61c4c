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
#include "transaction/cut.h"

/* Lasts as long as the executor state. */
typedef struct Takeover
{
	EState	   *estate;
	const PlannedStmt *stmt;	/* as it was before any route was taken */
	PlanState  *top;
	uint64		asked;			/* rows, of "top" in the current run; 0 for
								 * all */
	WriteSet   *writes;			/* NULL if it only locks rows */
	List	   *nodes;
	List	   *node_states;
	MemoryContextCallback cleanup;
} Takeover;

extern void executor_init(void);

extern Takeover *take_over(PlanState *node, ExecProcNodeMtd run, void *state);
extern bool is_taken_over(const PlanState *node);
extern void *takeover_state(const PlanState *node);

/* Above PostgreSQL's own flags: the row is not at this site, or at the next; see local_first.c. */
#define EXEC_FLAG_SECOND_ATTEMPT 0x4000
#define EXEC_FLAG_LAST_ATTEMPT 0x8000
#define EXEC_FLAGS_ATTEMPT (EXEC_FLAG_SECOND_ATTEMPT | EXEC_FLAG_LAST_ATTEMPT)

/* If "query" finds no row, have it run "routed" with that flag. */
extern void take_over_lookup(QueryDesc *query, PlannedStmt *routed, int next_attempt);

/* Does a table that the statement writes have triggers, which may yet fail it? */
extern bool statement_has_triggers(const EState *estate);

/* ahead.c: find the scans that may repeat, and have each Append start its own at once; and a cursor now. */
extern void prepare_link_scans(QueryDesc *query);
extern void start_cursor_at_links(QueryDesc *query);

/* Have it and its stable functions see one state of each link; see plan_lends_snapshot. */
extern void lend_link_snapshots(QueryDesc *query);

/* The scans that the node will come to, short of an early end. */
extern List *certain_scans(PlanState *node);

/* first_round.c; "cut" may be NULL. */
extern void start_at_sites_together(QueryDesc *query, Cut *cut);
extern bool is_starting_cursor(void);

/* member_modify.c */
extern void take_over_member_modify(ModifyTableState *node, WritePlan *plan);

/* modify.c and lock_rows.c; they leave other nodes alone. */
extern void take_over_modify(ModifyTableState *node);
extern void take_over_locking(LockRowsState *node);

#endif

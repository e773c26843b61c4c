/*
 * wait_events.h
 *		What pg_stat_activity shows while ddb waits.
 */
#ifndef DDB_WAIT_EVENTS_H
#define DDB_WAIT_EVENTS_H

typedef enum WaitReason
{
	WAIT_CONNECT,
	WAIT_REPLY,
	WAIT_COMMIT_OUTCOME,
	WAIT_RIVAL_KEY,
	WAIT_REPLICAS,
	WAIT_LAUNCHER_MAIN,
	WAIT_HORIZON_MAIN,
	WAIT_REASONS
} WaitReason;

extern void wait_events_init(void);

/* The same in every process.  Before PostgreSQL 17, all reasons share one. */
extern uint32 wait_event_for(WaitReason reason);

#endif

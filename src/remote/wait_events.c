/*
 * wait_events.c
 *		What pg_stat_activity shows while ddb waits.
 *
 * They are named at start-up, since naming one can fail, and a commit that is
 * waiting must not.
 */
#include "postgres.h"

#include "compat.h"
#include "remote/wait_events.h"
#include "storage/ipc.h"
#include "utils/wait_event.h"

static const char *const names[WAIT_REASONS] = {
	[WAIT_CONNECT] = "DdbConnect",
	[WAIT_REPLY] = "DdbReply",
	[WAIT_COMMIT_OUTCOME] = "DdbCommitOutcome",
	[WAIT_RIVAL_KEY] = "DdbRivalKey",
	[WAIT_REPLICAS] = "DdbReplicas",
	[WAIT_LAUNCHER_MAIN] = "DdbLauncherMain",
	[WAIT_HORIZON_MAIN] = "DdbHorizonMain",
};

static uint32 events[WAIT_REASONS];
static shmem_startup_hook_type previous_startup_hook;

static void
name_events(void)
{
	if (previous_startup_hook)
		previous_startup_hook();
	for (int i = 0; i < WAIT_REASONS; i++)
		events[i] = named_wait_event(names[i]);
}

void
wait_events_init(void)
{
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = name_events;
}

uint32
wait_event_for(WaitReason reason)
{
	return events[reason] != 0 ? events[reason] : PG_WAIT_EXTENSION;
}

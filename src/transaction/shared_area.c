/*
 * shared_area.c
 *		Named pieces of shared memory, each with a lock.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "transaction/shared_area.h"
#include "utils/memutils.h"

static List *areas;
static shmem_request_hook_type previous_request_hook;
static shmem_startup_hook_type previous_startup_hook;

static void
request_areas(void)
{
	ListCell   *cell;

	if (previous_request_hook)
		previous_request_hook();

	foreach(cell, areas)
	{
		SharedArea *area = lfirst(cell);

		RequestAddinShmemSpace(area->size());
		RequestNamedLWLockTranche(area->name, 1);
	}
}

static void
attach_areas(void)
{
	ListCell   *cell;

	if (previous_startup_hook)
		previous_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	foreach(cell, areas)
	{
		SharedArea *area = lfirst(cell);
		bool		found;

		area->memory = ShmemInitStruct(area->name, area->size(), &found);
		area->lock = &GetNamedLWLockTranche(area->name)->lock;
		if (!found)
			memset(area->memory, 0, area->size());
		if (!found && area->start != NULL)
			area->start(area->memory);
	}
	LWLockRelease(AddinShmemInitLock);
}

void
shared_area_reserve(SharedArea *area)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (areas == NIL)
	{
		previous_request_hook = shmem_request_hook;
		shmem_request_hook = request_areas;
		previous_startup_hook = shmem_startup_hook;
		shmem_startup_hook = attach_areas;
	}
	areas = lappend(areas, area);
	MemoryContextSwitchTo(caller);
}

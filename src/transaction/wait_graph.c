/*
 * wait_graph.c
 *		From the waits between one server's processes to those between
 *		distributed transactions.
 */
#include "postgres.h"

#include "catalog/federation.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "transaction/wait_graph.h"

WaitGraph
wait_graph_new(void)
{
	HASHCTL		options = {.keysize = sizeof(int),
		.entrysize = sizeof(Process),
	.hcxt = CurrentMemoryContext};
	WaitGraph	graph = {
	hash_create("ddb processes", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};

	return graph;
}

Process *
wait_graph_process(WaitGraph *graph, int key)
{
	bool		found;
	Process    *process = hash_search(graph->processes, &key, HASH_ENTER, &found);

	if (!found)
	{
		memset(process, 0, sizeof(Process));
		process->key = key;
	}
	return process;
}

/* All that "waiter" waits for, directly or not. */
static List *
follow_blockers(Process *waiter)
{
	List	   *reached = list_make1(waiter);

	for (int i = 0; i < list_length(reached); i++)
	{
		Process    *process = list_nth(reached, i);
		TimestampTz since = process->since;
		ListCell   *cell;

		/* A wait that has no start yet could not be recognized again. */
		if (since == 0)
			continue;

		foreach(cell, process->blockers)
		{
			Process    *blocker = lfirst(cell);

			if (blocker->reached_from == waiter)
				continue;
			blocker->reached_from = waiter;
			blocker->first_blocker = i == 0 ? blocker : process->first_blocker;
			blocker->chain_since = i == 0 ? since : Max(since, process->chain_since);
			reached = lappend(reached, blocker);
		}
	}
	return list_delete_first(reached);
}

static LockWait *
make_edge(Process *waiter, const Process *holder)
{
	LockWait   *wait = palloc0(sizeof(LockWait));

	wait->waiter = waiter->transaction;
	wait->holder = holder->transaction;
	wait->waiter_pid = waiter->key;
	wait->since = holder->chain_since;
	wait->is_in_database = waiter->proc != NULL && waiter->proc->databaseId == MyDatabaseId;
	wait->description = psprintf("%s; blocked%s by process %d", waiter->description,
								 holder->first_blocker != holder ?
								 psprintf(", by way of process %d,",
										  holder->first_blocker->key) :
								 "",
								 abs(holder->key));

	wait->site = NO_SITE;
	wait->process = waiter;
	return wait;
}

List *
wait_graph_edges(const WaitGraph *graph)
{
	List	   *waits = NIL;
	ListCell   *cell;

	foreach(cell, graph->waiters)
	{
		Process    *waiter = lfirst(cell);
		List	   *holders = waiter->transaction ? follow_blockers(waiter) : NIL;
		ListCell   *holder;

		/* A cycle within one server is for PostgreSQL to reorder or break. */
		if (waiter->reached_from == waiter)
			continue;

		foreach(holder, holders)
		{
			if (((Process *) lfirst(holder))->transaction != NULL)
				waits = lappend(waits, make_edge(waiter, lfirst(holder)));
		}
	}
	return waits;
}

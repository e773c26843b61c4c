/*
 * deadlock.c
 *		Detection of lock waits that form a cycle over several sites.
 *
 * Each site with a waiting distributed transaction gathers the edges of all
 * sites and picks victims by the same rule.  It cancels only those that wait at
 * its own server, so the detectors need not know of each other.
 *
 * The sites are not read at one instant.  So an edge counts only if it is seen
 * twice, as the same wait, and every second look begins after all the first have
 * ended.  Between the two, all the waits of a cycle then existed together.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "transaction/deadlock.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "transaction/lock_waits.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define QUESTION "SELECT * FROM ddb.lock_waits()"

/* Each check starts a worker, so a tiny deadlock_timeout is not followed. */
#define MIN_CHECK_INTERVAL_MS 100

/* A transaction that waits. */
typedef struct Waiter
{
	const char *name;
	List	   *waits;
	bool		is_admitted;	/* the search for cycles may pass through it */
	const LockWait *search;		/* where the last search that passed it began */
} Waiter;

typedef struct Graph
{
	Waiter	   *waiters;		/* the oldest first */
	int			nwaiters;
} Graph;

void
deadlock_init(void)
{
	lock_waits_init();
}

/*
 * The wait that closes a cycle can be anywhere, and need not be the victim's.
 * So checks recur for as long as a distributed transaction waits.
 */
TimestampTz
deadlock_watch(TimestampTz now)
{
	static TimestampTz last_check;
	int			interval = Max(DeadlockTimeout, MIN_CHECK_INTERVAL_MS);
	TimestampTz oldest;
	List	   *databases = lock_waits_glance(&oldest);
	ListCell   *cell;

	if (databases != NIL)
	{
		TimestampTz due = TimestampTzPlusMilliseconds(Max(oldest, last_check), interval);

		if (now < due)
			return due;
		last_check = now;
	}

	foreach(cell, databases)
		launcher_request(lfirst_oid(cell), JOB_DEADLOCK, now);
	return TimestampTzPlusMilliseconds(now, interval);
}

static List *
read_answer(int site)
{
	PGresult   *rows = inquiry_rows(site);
	List	   *waits = NIL;

	for (int i = 0; i < PQntuples(rows); i++)
	{
		LockWait   *wait = palloc0(sizeof(LockWait));

		wait->waiter = PQgetvalue(rows, i, 0);
		wait->holder = PQgetvalue(rows, i, 1);
		wait->waiter_pid = pg_strtoint32(PQgetvalue(rows, i, 2));
		wait->since = pg_strtoint64(PQgetvalue(rows, i, 3));
		wait->is_in_database = strcmp(PQgetvalue(rows, i, 4), "t") == 0;
		wait->description = PQgetvalue(rows, i, 5);
		wait->site = site;
		waits = lappend(waits, wait);
	}
	return waits;
}

/* Orders edges by waiter; equal ones are the same wait, seen twice. */
static int
compare_waits(const ListCell *a, const ListCell *b)
{
	const LockWait *x = lfirst(a);
	const LockWait *y = lfirst(b);
	int			order = strcmp(x->waiter, y->waiter);

	if (order == 0)
		order = strcmp(x->holder, y->holder);
	if (order == 0)
		order = x->site - y->site;
	if (order == 0)
		order = x->waiter_pid - y->waiter_pid;
	if (order == 0)
		order = (x->since > y->since) - (x->since < y->since);
	return order;
}

/* This server's edges as they are now, and those that "sites" last reported. */
static List *
collect_waits(SiteSet sites)
{
	List	   *waits = lock_waits_list();

	foreach_site(site, sites)
		waits = list_concat(waits, read_answer(site));
	list_sort(waits, compare_waits);
	return waits;
}

static List *
common_waits(List *first, List *second)
{
	List	   *common = NIL;
	ListCell   *a = list_head(first);
	ListCell   *b = list_head(second);

	while (a != NULL && b != NULL)
	{
		int			order = compare_waits(a, b);

		if (order == 0)
			common = lappend(common, lfirst(b));
		if (order <= 0)
			a = lnext(first, a);
		if (order >= 0)
			b = lnext(second, b);
	}
	return common;
}

static Graph
build_graph(List *waits)
{
	Graph		graph = {palloc0(sizeof(Waiter) * list_length(waits))};
	Waiter	   *waiter = NULL;
	ListCell   *cell;

	foreach(cell, waits)
	{
		LockWait   *wait = lfirst(cell);

		if (waiter == NULL || strcmp(waiter->name, wait->waiter) != 0)
		{
			waiter = &graph.waiters[graph.nwaiters++];
			waiter->name = wait->waiter;
		}
		waiter->waits = lappend(waiter->waits, wait);
	}
	return graph;
}

static int
compare_name(const void *name, const void *waiter)
{
	return strcmp(name, ((const Waiter *) waiter)->name);
}

/* The shortest cycle that begins with "first" and passes only admitted waiters. */
static List *
find_cycle(Graph *graph, LockWait *first)
{
	List	   *paths = list_make1(list_make1(first));

	for (int i = 0; i < list_length(paths); i++)
	{
		List	   *path = list_nth(paths, i);
		const char *holder = ((LockWait *) llast(path))->holder;
		Waiter	   *next;
		ListCell   *cell;

		if (strcmp(holder, first->waiter) == 0)
			return path;

		next = bsearch(holder, graph->waiters, graph->nwaiters, sizeof(Waiter), compare_name);
		if (next == NULL || !next->is_admitted || next->search == first)
			continue;
		next->search = first;
		foreach(cell, next->waits)
			paths = lappend(paths, lappend(list_copy(path), lfirst(cell)));
	}
	list_free_deep(paths);
	return NIL;
}

/*
 * Admit the transactions from the oldest on; one that would close a cycle is a
 * victim, and stays out.  So a cycle loses its youngest member, and only if no
 * other victim breaks it already.  Returns the cycles, each from its victim on,
 * whose first wait is at this server.
 */
static List *
find_cycles_to_break(List *waits)
{
	Graph		graph = build_graph(waits);
	List	   *cycles = NIL;

	for (int i = 0; i < graph.nwaiters; i++)
	{
		Waiter	   *waiter = &graph.waiters[i];
		bool		is_victim = false;
		ListCell   *cell;

		foreach(cell, waiter->waits)
		{
			LockWait   *wait = lfirst(cell);
			List	   *cycle = find_cycle(&graph, wait);

			is_victim |= cycle != NIL;
			if (cycle != NIL && wait->process != NULL)
				cycles = lappend(cycles, cycle);
		}
		waiter->is_admitted = !is_victim;
	}
	return cycles;
}

/* All the sites of a server report its waits; name the waiter's own. */
static char *
describe_place(const LockWait *wait, List *waits)
{
	ListCell   *cell;

	if (federation_get() == NULL)
		return "";

	foreach(cell, waits)
	{
		LockWait   *twin = lfirst(cell);

		if (twin->is_in_database && twin->waiter_pid == wait->waiter_pid &&
			twin->since == wait->since)
			wait = twin;
	}
	return psprintf(" at %ssite \"%s\"", wait->is_in_database ? "" : "the server of ",
					site_name(wait->site == NO_SITE ? local_site() : wait->site));
}

static char *
describe_cycle(List *cycle, List *waits)
{
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < list_length(cycle); i++)
	{
		LockWait   *wait = list_nth(cycle, i);
		LockWait   *next = list_nth(cycle, (i + 1) % list_length(cycle));

		appendStringInfo(&text, "%sProcess %d%s waits for %s, which is in one transaction with process %d.",
						 i > 0 ? "\n" : "", wait->waiter_pid, describe_place(wait, waits),
						 wait->description, next->waiter_pid);
	}
	return text.data;
}

/* "sites" have just answered. */
static void
break_cycles(SiteSet sites)
{
	List	   *first = collect_waits(sites);
	List	   *cycles;
	ListCell   *cell;

	if (find_cycles_to_break(first) == NIL)
		return;

	inquiry_send(sites, QUESTION);
	while (inquiries_open & sites)
		inquiries_wait(sites);

	cycles = find_cycles_to_break(common_waits(first, collect_waits(sites)));
	foreach(cell, cycles)
		lock_wait_cancel(linitial((List *) lfirst(cell)), describe_cycle(lfirst(cell), first));
}

bool
deadlock_check(void)
{
	/* A database that is being added has no peers yet, but can block itself. */
	SiteSet		sites = federation_get() != NULL ? other_sites() : 0;
	SiteSet		answered = 0;

	if (lock_waits_list() == NIL)
		return true;
	if (sites == 0)
		break_cycles(0);

	inquiry_send(sites, QUESTION);
	while (inquiries_open != 0)
	{
		SiteSet		done = inquiries_wait(sites);

		foreach_site(site, done)
		{
			if (inquiry_rows(site) != NULL)
				answered |= SITE_BIT(site);
		}

		/* Cycles that avoid a silent site are broken without it. */
		if (done != 0 || answered == 0)
			break_cycles(answered);

		if (inquiries_open != 0 && worker_renew())
		{
			inquiry_send(sites, QUESTION);
			answered = 0;
		}
	}
	return true;
}

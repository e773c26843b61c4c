/*
 * deadlock.c
 *		Detection of lock waits that form a cycle over several servers.
 *
 * Each database with a waiting distributed transaction gathers the edges of all
 * sites and of their links, and picks victims by the same rule.  It cancels only
 * those that wait at its own server or through its own links, so the detectors
 * need not know of each other.
 *
 * The servers are not read at one instant.  So an edge counts only if it is seen
 * twice, as the same wait, and every second look begins after all the first have
 * ended.  Between the two, all the waits of a cycle then existed together.
 */
#include "postgres.h"

#include "catalog/replication.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "transaction/deadlock.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "transaction/link_waits.h"
#include "transaction/lock_waits.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define WAITS_QUESTION "SELECT * FROM ddb.lock_waits()"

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

/* A site, or the server that a link leads to. */
typedef struct Source
{
	Inquiry    *inquiry;
	const LinkSession *session; /* whose link is asked; NULL for a site */
} Source;

typedef struct Check
{
	List	   *sources;
	List	   *cancelled;		/* LockWaits */
} Check;

void
deadlock_init(void)
{
	lock_waits_init();
	link_waits_init();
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
read_site_waits(const Inquiry *inquiry)
{
	PGresult   *rows = inquiry_rows(inquiry, 0, 6);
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
		wait->site = inquiry->site;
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

/* This server's as they are now, and those that the sites last reported. */
static List *
collect_sessions(List *sources)
{
	List	   *sessions = link_sessions_list();
	ListCell   *cell;

	foreach(cell, sources)
	{
		Source	   *source = lfirst(cell);

		if (source->session == NULL && !source->inquiry->is_open)
			sessions = list_concat(sessions,
								   link_sessions_read(inquiry_rows(source->inquiry, 1,
																   LINK_SESSIONS_COLUMNS),
													  source->inquiry->site));
	}
	return sessions;
}

/* The same for the edges. */
static List *
collect_waits(List *sources)
{
	List	   *sessions = collect_sessions(sources);
	List	   *waits = lock_waits_list();
	ListCell   *cell;

	foreach(cell, sources)
	{
		Source	   *source = lfirst(cell);

		waits = list_concat(waits, source->session ? link_waits_read(source->inquiry, sessions) :
							read_site_waits(source->inquiry));
	}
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
 * whose first wait is at this server or at a link.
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

static const char *
name_of_site(int site)
{
	return site_name(site == NO_SITE ? local_site() : site);
}

static char *
describe_link(const LinkSession *session)
{
	if (session->link == NULL)
		return psprintf(" at a link, for process %d of another database,", session->origin_pid);
	return psprintf(" at link \"%s\", for process %d%s,", session->link, session->origin_pid,
					federation_get() ? psprintf(" at site \"%s\"", name_of_site(session->site)) : "");
}

/* All the sites of a server report its waits; name the waiter's own. */
static char *
describe_place(const LockWait *wait, List *waits)
{
	const LinkSession *session = wait->process ? wait->process->session : NULL;
	int			site = session ? session->site : wait->site;
	ListCell   *cell;

	if (session != NULL && session->origin_pid != 0)
		return describe_link(session);
	if (federation_get() == NULL)
		return "";

	foreach(cell, waits)
	{
		LockWait   *twin = lfirst(cell);

		if (twin->is_in_database && twin->waiter_pid == wait->waiter_pid &&
			twin->since == wait->since)
			return psprintf(" at site \"%s\"", name_of_site(twin->site));
	}
	return psprintf(" at the server of site \"%s\"", name_of_site(site));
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

static bool
has_answered(const Source *source)
{
	return !source->inquiry->is_open &&
		(source->session ? link_waits_answered(source->inquiry) :
		 inquiry_rows(source->inquiry, 0, 6) != NULL);
}

/* Returns the inquiries. */
static List *
ask_again(List *sources)
{
	List	   *inquiries = NIL;
	ListCell   *cell;

	foreach(cell, sources)
	{
		Inquiry    *inquiry = ((Source *) lfirst(cell))->inquiry;

		inquiry_ask(inquiry, inquiry->questions);
		inquiries = lappend(inquiries, inquiry);
	}
	return inquiries;
}

/* A second cancel of one wait at a link could hit the next statement. */
static void
cancel(Check *check, LockWait *wait, const char *detail)
{
	Process    *process = wait->process;
	ListCell   *cell;

	foreach(cell, check->cancelled)
	{
		LockWait   *earlier = lfirst(cell);

		if (earlier->process->key == process->key && earlier->process->since == process->since)
			return;
	}
	check->cancelled = lappend(check->cancelled, wait);
	if (process->session != NULL)
		link_wait_cancel(wait, detail);
	else
		lock_wait_cancel(process->key, process->since, detail);
}

/* Cycles that avoid a silent server are broken without it. */
static void
break_cycles(Check *check)
{
	List	   *sources = NIL;
	List	   *first;
	List	   *awaited;
	List	   *cycles;
	ListCell   *cell;

	foreach(cell, check->sources)
	{
		if (has_answered(lfirst(cell)))
			sources = lappend(sources, lfirst(cell));
	}
	first = collect_waits(sources);
	if (find_cycles_to_break(first) == NIL)
		return;

	awaited = ask_again(sources);
	while (awaited != NIL)
		awaited = list_difference_ptr(awaited, inquiries_wait(awaited));

	cycles = find_cycles_to_break(common_waits(first, collect_waits(sources)));
	foreach(cell, cycles)
		cancel(check, linitial((List *) lfirst(cell)), describe_cycle(lfirst(cell), first));
}

static void
add_source(Check *check, Inquiry *inquiry, const LinkSession *session)
{
	Source	   *source = palloc(sizeof(Source));

	source->inquiry = inquiry;
	source->session = session;
	check->sources = lappend(check->sources, source);
}

/* A cycle enters a server by one process and leaves by another. */
static bool
has_company(const LinkSession *session, List *sessions)
{
	ListCell   *cell;

	foreach(cell, sessions)
	{
		LinkSession *other = lfirst(cell);

		if (other->server == session->server && other->pid != session->pid)
			return true;
	}
	return false;
}

/* One way to a server is enough, unless it fails. */
static bool
is_worth_asking(const Check *check, const LinkSession *session)
{
	ListCell   *cell;

	foreach(cell, check->sources)
	{
		Source	   *source = lfirst(cell);
		const LinkSession *asked = source->session;

		if (asked != NULL && asked->server == session->server &&
			(source->inquiry->is_open || has_answered(source) ||
			 (asked->site == session->site && asked->mapping == session->mapping)))
			return false;
	}
	return true;
}

static void
add_link_sources(Check *check)
{
	List	   *sessions = collect_sessions(check->sources);
	ListCell   *cell;

	foreach(cell, sessions)
	{
		LinkSession *session = lfirst(cell);
		Inquiry    *inquiry = NULL;

		if (OidIsValid(session->mapping) && is_worth_asking(check, session) &&
			has_company(session, sessions))
			inquiry = link_waits_inquire(session);
		if (inquiry != NULL)
			add_source(check, inquiry, session);
	}
}

bool
deadlock_check(void)
{
	/* A database that is being added has no peers yet, but can block itself. */
	SiteSet		sites = federation_get() != NULL ? other_sites() : 0;
	Check		check = {0};
	TimestampTz oldest;

	if (lock_waits_glance(&oldest) == NIL)
		return true;

	/* The wait may be for a transaction whose origin has gone silent. */
	if (modes_in_use() & MODE_BIT(REPLICATE_MAJORITY))
		launcher_request(MyDatabaseId, JOB_QUORUM, GetCurrentTimestamp());
	foreach_site(site, sites)
	{
		Inquiry    *inquiry = inquiry_at_site(site);

		inquiry_ask(inquiry, list_make2(WAITS_QUESTION, LINK_SESSIONS_QUESTION));
		add_source(&check, inquiry, NULL);
	}

	for (;;)
	{
		add_link_sources(&check);
		break_cycles(&check);
		if (inquiries_open() == NIL)
			return true;
		if (!worker_is_out_of_time() && worker_renew())
			(void) ask_again(check.sources);
		(void) inquiries_wait(inquiries_open());
	}
}

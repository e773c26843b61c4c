/*
 * announcement.c
 *		Telling other sites of snapshots that last, so that they keep them.
 *
 * The backend cannot, as it may be waiting for its client.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/session.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "transaction/announcement.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "transaction/shared_area.h"
#include "utils/timestamp.h"

/* Each site's own history covers this much, so a short transaction stays off the network. */
#define DELAY_MS 20
#define LOOK_INTERVAL_MS 10
#define RECONNECT_INTERVAL_MS 250
#define SNAPSHOTS_PER_BACKEND 4

typedef struct Announcement
{
	Oid			database;
	Beginning	beginning;		/* its stamp is 0 if the slot is free */
	VirtualTransactionId owner; /* if its snapshot can be imported */
} Announcement;

/* What a site is told, or was. */
typedef struct Notice
{
	char	   *stamps;
	char	   *times;
} Notice;

typedef struct Listener
{
	Inquiry    *inquiry;
	char	   *told;			/* the stamps, over the current connection */
	TimestampTz connected_at;
} Listener;

static Size
slots_size(void)
{
	return sizeof(Announcement) * SNAPSHOTS_PER_BACKEND * MaxBackends;
}

static SharedArea area = {"ddb announcements", slots_size};

void
announcement_init(void)
{
	shared_area_reserve(&area);
}

/* A backend writes only its own, under the shared lock; others read under the exclusive one. */
static Announcement *
own_slots(void)
{
	return (Announcement *) area.memory + (MyProc - ProcGlobal->allProcs) * SNAPSHOTS_PER_BACKEND;
}

void
announcement_make(Beginning beginning)
{
	Announcement *slot = own_slots();
	Announcement *end = slot + SNAPSHOTS_PER_BACKEND;
	Announcement announcement = {MyDatabaseId, beginning};

	if (XactIsoLevel == XACT_REPEATABLE_READ)
		GET_VXID_FROM_PGPROC(announcement.owner, *MyProc);
	LWLockAcquire(area.lock, LW_SHARED);
	while (slot < end && slot->beginning.stamp != 0)
		slot++;
	if (slot < end)
		*slot = announcement;
	LWLockRelease(area.lock);
	launcher_request(MyDatabaseId, JOB_ANNOUNCE,
					 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DELAY_MS / 2));
}

void
announcement_withdraw(Stamp stamp)
{
	Announcement *slots = own_slots();

	LWLockAcquire(area.lock, LW_SHARED);
	for (int i = 0; i < SNAPSHOTS_PER_BACKEND; i++)
	{
		if (stamp == 0 || slots[i].beginning.stamp == stamp)
			slots[i].beginning.stamp = 0;
	}
	LWLockRelease(area.lock);
}

bool
announcement_find(VirtualTransactionId owner, Beginning *beginning)
{
	Announcement *slots = area.memory;
	bool		found = false;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (Announcement *slot = slots; slot < slots + SNAPSHOTS_PER_BACKEND * MaxBackends && !found; slot++)
	{
		if (slot->beginning.stamp == 0 || slot->database != MyDatabaseId || !VirtualTransactionIdEquals(slot->owner, owner))
			continue;
		*beginning = slot->beginning;
		found = true;
	}
	LWLockRelease(area.lock);
	return found;
}

/* Returns whether there are any, counting those that are too young to tell of. */
static bool
compose(Notice *notice)
{
	Announcement *slots = area.memory;
	SteadyTime	now = steady_now();
	List	   *stamps = NIL;
	List	   *times = NIL;
	bool		has_any = false;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (Announcement *slot = slots; slot < slots + SNAPSHOTS_PER_BACKEND * MaxBackends; slot++)
	{
		if (slot->beginning.stamp == 0 || slot->database != MyDatabaseId)
			continue;
		has_any = true;
		if (now - slot->beginning.time < DELAY_MS * 1000)
			continue;
		stamps = lappend(stamps, psprintf(UINT64_FORMAT, slot->beginning.stamp));
		times = lappend(times, psprintf(INT64_FORMAT, slot->beginning.time));
	}
	LWLockRelease(area.lock);
	notice->stamps = join_strings(stamps, ",");
	notice->times = join_strings(times, ",");
	return has_any;
}

/* The first question only opens the connection, as that would make the times too late. */
static void
tell(Listener *listener, const Notice *notice)
{
	Inquiry    *inquiry = listener->inquiry;
	bool		is_connected = inquiry->connection != NULL && !connection_is_lost(inquiry->connection);

	if (inquiry->is_open || strcmp(is_connected ? listener->told : "", notice->stamps) == 0)
		return;
	if (!is_connected)
	{
		if (!TimestampDifferenceExceeds(listener->connected_at, GetCurrentTimestamp(), RECONNECT_INTERVAL_MS))
			return;
		listener->connected_at = GetCurrentTimestamp();
		listener->told = "";
		inquiry_ask(inquiry, list_make1("SELECT ddb.local_site()"));
		return;
	}
	listener->told = pstrdup(notice->stamps);
	inquiry_ask(inquiry, list_make1(psprintf("SELECT ddb.keep_snapshots(%d, '{%s}', '{%s}', " INT64_FORMAT ", " INT64_FORMAT ")",
											 local_site(), notice->stamps, notice->times, steady_source(), steady_now())));
}

/* Each worker tells the sites anew, well within the lease. */
bool
announce_snapshots(void)
{
	MemoryContext look_context = AllocSetContextCreate(CurrentMemoryContext, "ddb announcement",
													   ALLOCSET_SMALL_SIZES);
	SiteSet		sites = federation_get() ? other_sites() : 0;
	Listener	listeners[MAX_SITES] = {0};
	bool		has_any = false;

	foreach_site(site, sites)
		listeners[site].inquiry = inquiry_at_site(site);
	while (sites != 0 && !worker_is_out_of_time())
	{
		MemoryContext caller = MemoryContextSwitchTo(look_context);
		TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LOOK_INTERVAL_MS);
		Notice		notice;

		MemoryContextReset(look_context);
		has_any = compose(&notice);
		MemoryContextSwitchTo(caller);
		foreach_site(site, sites)
			tell(&listeners[site], &notice);
		if (inquiries_wait_until(inquiries_open(), deadline) == NIL)
			(void) wait_for_activity(deadline);
		CHECK_FOR_INTERRUPTS();
	}
	return !has_any;
}

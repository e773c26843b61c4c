/*
 * watch.c
 *		Remembering where this database may have left transactions prepared.
 *
 * Shared memory knows whether all commits under a watch have been confirmed.
 * Such a watch is deleted without a question to its link.  A row that shared
 * memory does not know is from before a restart, and counts as spoiled.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xlog.h"
#include "catalog/indexing.h"
#include "catalog/store.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "transaction/decision.h"
#include "transaction/launcher.h"
#include "transaction/shared_area.h"
#include "transaction/watch.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#define MAX_DOUBTS 256

typedef struct WatchState
{
	Oid			database;
	WatchRow	row;
	int			users;			/* transactions that are committing under it */
	TimestampTz last_left;
	bool		is_open;		/* its row is on disk, and more may enter */
	bool		is_spoiled;		/* something may have stayed prepared */
	uint32		reason;			/* a hash of the last doubt, or 0 */
} WatchState;

typedef struct Watches
{
	int			ndoubts;
	LinkDoubt	doubts[MAX_DOUBTS];
	int			nstates;
	WatchState	states[FLEXIBLE_ARRAY_MEMBER];
} Watches;

/* This transaction's use of a watch. */
typedef struct Entry
{
	Oid			mapping;
	uint64		watch;
	bool		is_spoiled;
	MemoryContextCallback leave;
} Entry;

static List *entries = NIL;
static bool links_have_changed = false;

static int
max_states(void)
{
	return 1024 + 4 * MaxBackends;
}

static Size
watches_size(void)
{
	return offsetof(Watches, states) + sizeof(WatchState) * max_states();
}

static SharedArea area = {"ddb watches", watches_size};

/* The caller holds the lock, here and in the next four functions. */
static WatchState *
find_state(uint64 id)
{
	Watches    *watches = area.memory;

	for (int i = 0; i < watches->nstates; i++)
		if (watches->states[i].row.id == id && watches->states[i].database == MyDatabaseId)
			return &watches->states[i];
	return NULL;
}

static WatchState *
find_open_state(const WatchRow *wanted)
{
	Watches    *watches = area.memory;

	for (WatchState *state = watches->states; state < watches->states + watches->nstates; state++)
	{
		if (state->is_open && state->database == MyDatabaseId &&
			state->row.mapping == wanted->mapping && state->row.address == wanted->address &&
			state->row.identity == wanted->identity)
			return state;
	}
	return NULL;
}

/* NULL if there is no room. */
static WatchState *
add_state(const WatchRow *row)
{
	Watches    *watches = area.memory;
	WatchState	state = {MyDatabaseId, *row,.last_left = GetCurrentTimestamp()};

	if (watches->nstates == max_states())
		return NULL;
	watches->states[watches->nstates] = state;
	return &watches->states[watches->nstates++];
}

static void
remove_doubts(const WatchState *state)
{
	Watches    *watches = area.memory;

	for (int i = watches->ndoubts - 1; i >= 0; i--)
		if (watches->doubts[i].watch == state->row.id && watches->doubts[i].database == state->database)
			watches->doubts[i] = watches->doubts[--watches->ndoubts];
}

static void
remove_state(WatchState *state)
{
	Watches    *watches = area.memory;

	remove_doubts(state);
	*state = watches->states[--watches->nstates];
}

static Relation
open_catalog(LOCKMODE mode)
{
	return table_open(get_relname_relid("watch_catalog",
										get_rel_namespace(catalog_relid(CATALOG_DECISION))),
					  mode);
}

static void
insert_row(const WatchRow *row, int options)
{
	Relation	rel = open_catalog(RowExclusiveLock);
	Datum		values[] = {
		UInt64GetDatum(row->id), UInt64GetDatum(row->address), UInt64GetDatum(row->identity),
		UInt64GetDatum(row->maker),
		TimestampTzGetDatum(row->since), UInt32GetDatum(row->timeline), ObjectIdGetDatum(row->mapping),
		NameGetDatum(&row->link)
	};
	bool		isnull[lengthof(values)] = {0};

	heap_insert(rel, heap_form_tuple(RelationGetDescr(rel), values, isnull), GetCurrentCommandId(true),
				options, NULL);
	table_close(rel, NoLock);
}

static void
delete_row(const Watch *watch)
{
	Relation	rel = open_catalog(RowExclusiveLock);

	CatalogTupleDelete(rel, unconstify(ItemPointerData *, &watch->tid));
	table_close(rel, NoLock);
}

List *
watches_read(void)
{
	Relation	rel = open_catalog(AccessShareLock);
	SysScanDesc scan = systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	List	   *list = NIL;
	HeapTuple	tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Watch	   *watch = palloc0(sizeof(Watch));

		watch->row = *(WatchRow *) GETSTRUCT(tuple);
		watch->tid = tuple->t_self;
		list = lappend(list, watch);
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return list;
}

/* This runs after the transaction's locks are released, however it ends. */
static void
leave_watch(void *arg)
{
	Entry	   *entry = arg;
	WatchState *state;

	entries = NIL;
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	state = find_state(entry->watch);
	if (state != NULL)
	{
		state->users--;
		state->last_left = GetCurrentTimestamp();
		state->is_spoiled |= entry->is_spoiled;
		state->is_open &= !entry->is_spoiled;
	}
	LWLockRelease(area.lock);
	if (entry->is_spoiled)
		launcher_request(MyDatabaseId, JOB_LINKS, GetCurrentTimestamp());
}

static Entry *
add_entry(Oid mapping)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Entry	   *entry = palloc0(sizeof(Entry));

	entry->mapping = mapping;
	entry->leave.func = leave_watch;
	entry->leave.arg = entry;
	MemoryContextRegisterResetCallback(TopTransactionContext, &entry->leave);
	entries = lappend(entries, entry);
	MemoryContextSwitchTo(caller);
	return entry;
}

static TimestampTz
closing_time(const WatchRow *row)
{
	return TimestampTzPlusMilliseconds(row->since, SWEEP_DELAY_MS);
}

/* A frozen row stays, whatever becomes of the transaction that wrote it. */
static void
open_watch(const WatchRow *row)
{
	WatchState *state;

	launcher_request(MyDatabaseId, JOB_LINKS, closing_time(row));
	insert_row(row, HEAP_INSERT_FROZEN);
	XLogFlush(XactLastRecEnd);

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	state = find_state(row->id);
	if (state != NULL)
		state->is_open = true;
	LWLockRelease(area.lock);
}

void
watch_enter(const Participant *participant)
{
	Entry	   *entry = add_entry(participant->mapping);
	const char *name;
	const Place *place = link_place(participant, &name);
	WatchRow	row = {random_token(), place->address, place->identity, residence_digest(), GetCurrentTimestamp(),
	GetWALInsertionTimeLine(), participant->mapping};
	WatchState *state;

	namestrcpy(&row.link, name);
	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	state = find_open_state(&row);
	if (state == NULL)
		state = add_state(&row);
	if (state != NULL)
	{
		state->users++;
		entry->watch = state->row.id;
	}
	LWLockRelease(area.lock);

	if (state == NULL)
		ereport(ERROR,
				errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("too many user mappings have commits at links under way"),
				errhint("Try again in a few seconds, or increase \"max_connections\"."));
	if (entry->watch == row.id)
		open_watch(&row);
}

static Entry *
find_entry(Oid mapping)
{
	ListCell   *cell;

	foreach(cell, entries)
	{
		if (((Entry *) lfirst(cell))->mapping == mapping)
			return lfirst(cell);
	}
	pg_unreachable();
}

uint64
watch_entered(Oid mapping)
{
	return find_entry(mapping)->watch;
}

void
watch_spoil(Oid mapping)
{
	find_entry(mapping)->is_spoiled = true;
}

void
watch_delete(const Watch *watch)
{
	WatchState *state;

	delete_row(watch);
	CommandCounterIncrement();

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	state = find_state(watch->row.id);
	if (state != NULL)
		remove_state(state);
	LWLockRelease(area.lock);
}

void
watch_store(const WatchRow *row, const Watch *old)
{
	if (old != NULL)
		delete_row(old);
	insert_row(row, 0);
	CommandCounterIncrement();
}

/* Close the watches whose time is up, and return a copy of all this database's. */
static List *
close_due_states(void)
{
	Watches    *watches = area.memory;
	TimestampTz now = GetCurrentTimestamp();
	List	   *copies = NIL;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (WatchState *state = watches->states; state < watches->states + watches->nstates; state++)
	{
		if (state->database != MyDatabaseId)
			continue;
		state->is_open &= now < closing_time(&state->row);
		copies = lappend(copies, memcpy(palloc(sizeof(WatchState)), state, sizeof(WatchState)));
	}
	LWLockRelease(area.lock);
	return copies;
}

static WatchState
state_of(const Watch *watch)
{
	WatchState	copy = {.is_spoiled = true,.last_left = GetCurrentTimestamp()};
	WatchState *state;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	state = find_state(watch->row.id);
	if (state == NULL && (state = add_state(&watch->row)) != NULL)
		state->is_spoiled = true;
	if (state != NULL)
		copy = *state;
	LWLockRelease(area.lock);
	return copy;
}

const Watch *
find_watch(List *watches, uint64 id)
{
	ListCell   *cell;

	foreach(cell, watches)
	{
		if (((Watch *) lfirst(cell))->row.id == id)
			return lfirst(cell);
	}
	return NULL;
}

/* An administrator deleted the row, or its insertion failed. */
static void
forget_states_without_rows(List *states, List *watches)
{
	ListCell   *cell;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	foreach(cell, states)
	{
		WatchState *copy = lfirst(cell);
		WatchState *state = find_state(copy->row.id);

		if (state != NULL && copy->users == 0 && state->users == 0 &&
			find_watch(watches, copy->row.id) == NULL)
			remove_state(state);
	}
	LWLockRelease(area.lock);
}

List *
watches_review(bool *is_early)
{
	List	   *states = close_due_states();
	List	   *watches = watches_read();
	List	   *spoiled = NIL;
	ListCell   *cell;

	forget_states_without_rows(states, watches);
	*is_early = false;
	foreach(cell, watches)
	{
		Watch	   *watch = lfirst(cell);
		WatchState	state = state_of(watch);

		watch->unused_since = state.users == 0 ? state.last_left : 0;
		if (state.is_spoiled)
			spoiled = lappend(spoiled, watch);
		else if (state.is_open)
			launcher_request(MyDatabaseId, JOB_LINKS, closing_time(&state.row));
		else if (state.users > 0)
			*is_early = true;
		else
			watch_delete(watch);
	}
	return spoiled;
}

/* A watch is older than its decisions, so it is read after them. */
void
watches_sweep_decisions(void)
{
	List	   *decisions = catalog_read_all(CATALOG_DECISION);
	List	   *watches = watches_read();
	List	   *settled = NIL;
	ListCell   *cell;

	foreach(cell, decisions)
	{
		uint64		watch = DatumGetUInt64(((CatalogRow *) lfirst(cell))->values[DECISION_WATCH]);

		if (watch != NO_WATCH && find_watch(watches, watch) == NULL)
			settled = lappend(settled, lfirst(cell));
	}
	catalog_delete(CATALOG_DECISION, settled);
	CommandCounterIncrement();
}

/* Only the beginning of a watch's doubts is logged. */
bool
watch_set_doubts(const Watch *watch, List *doubts)
{
	Watches    *watches = area.memory;
	const char *reason = doubts ? ((LinkDoubt *) linitial(doubts))->reason : NULL;
	uint32		hash = reason ? hash_bytes((const unsigned char *) reason, strlen(reason)) | 1 : 0;
	uint32		former = hash;
	WatchState *state;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	state = find_state(watch->row.id);
	if (state != NULL)
	{
		former = state->reason;
		state->reason = hash;
		remove_doubts(state);
		for (int i = 0; i < list_length(doubts) && watches->ndoubts < MAX_DOUBTS; i++)
			watches->doubts[watches->ndoubts++] = *(LinkDoubt *) list_nth(doubts, i);
	}
	LWLockRelease(area.lock);

	if (reason != NULL && former == 0)
		ereport(LOG,
				errmsg("transactions at link \"%s\" are in doubt: %s", NameStr(watch->row.link),
					   reason));
	return reason != NULL && hash != former;
}

List *
watches_list_doubts(void)
{
	Watches    *watches = area.memory;
	List	   *doubts = NIL;

	if (watches == NULL)
		return NIL;
	LWLockAcquire(area.lock, LW_SHARED);
	for (int i = 0; i < watches->ndoubts; i++)
		if (watches->doubts[i].database == MyDatabaseId)
			doubts = lappend(doubts,
							 memcpy(palloc(sizeof(LinkDoubt)), &watches->doubts[i],
									sizeof(LinkDoubt)));
	LWLockRelease(area.lock);
	return doubts;
}

void
watches_forget(Oid database)
{
	Watches    *watches = area.memory;

	LWLockAcquire(area.lock, LW_EXCLUSIVE);
	for (int i = watches->nstates - 1; i >= 0; i--)
		if (watches->states[i].database == database)
			remove_state(&watches->states[i]);
	LWLockRelease(area.lock);
}

static void
on_link_change(Datum arg, int cacheid, uint32 hash)
{
	links_have_changed |= hash != 0;
}

/* A watch that has lost its link is not polled, but waits for this. */
static void
on_transaction_event(XactEvent event, void *arg)
{
	Watches    *watches = area.memory;

	if (event != XACT_EVENT_COMMIT || !links_have_changed)
		return;
	links_have_changed = false;
	if (watches->ndoubts > 0 && TransactionIdIsValid(GetTopTransactionIdIfAny()))
	{
		launcher_request(MyDatabaseId, JOB_LINKS, GetCurrentTimestamp());
		launcher_request(MyDatabaseId, JOB_SEARCH, GetCurrentTimestamp());
	}
}

void
watch_init(void)
{
	shared_area_reserve(&area);
	CacheRegisterSyscacheCallback(FOREIGNSERVEROID, on_link_change, (Datum) 0);
	CacheRegisterSyscacheCallback(USERMAPPINGOID, on_link_change, (Datum) 0);
	RegisterXactCallback(on_transaction_event, NULL);
}

/*
 * replication.c
 *		The ways in which a fragment's copies are kept, and this session's view of them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/replication.h"
#include "catalog/store.h"
#include "libpq/pqformat.h"
#include "utils/inval.h"
#include "utils/memutils.h"

/* Only those that differ from the layout are kept. */
typedef struct View
{
	Replication mode;
	SiteSet		holders;
	SiteSet		used;
} View;

const char *const replication_names[REPLICATE_COUNT] = {
	"sync", "async", "snapshot", "merge", "majority"
};

uint64		view_generation = 1;
bool		reads_current_copies = false;

static List *views = NIL;

Replication
replication_by_name(const char *name)
{
	for (Replication mode = 0; mode < REPLICATE_COUNT; mode++)
	{
		if (strcmp(name, replication_names[mode]) == 0)
			return mode;
	}
	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unknown replication \"%s\"", name),
			errhint("Use \"sync\", \"majority\", \"async\", \"snapshot\" or \"merge\"."));
	return REPLICATE_SYNC;
}

static uint64
read_modes(void)
{
	int			modes = 0;
	ListCell   *cell;

	foreach(cell, federation_get() != NULL ? catalog_read_all(CATALOG_LAYOUT) : NIL)
		modes |= DatumGetInt32(((CatalogRow *) lfirst(cell))->values[LAYOUT_MODES]);
	return modes;
}

int
modes_in_use(void)
{
	static CatalogMemo memo = {read_modes};

	return (int) catalog_recall(&memo);
}

static View *
find_view(Replication mode, SiteSet holders)
{
	ListCell   *cell;

	foreach(cell, views)
	{
		if (((View *) lfirst(cell))->mode == mode && ((View *) lfirst(cell))->holders == holders)
			return lfirst(cell);
	}
	return NULL;
}

SiteSet
view_of_copies(Replication mode, SiteSet holders)
{
	View	   *view = find_view(mode, holders);

	return view ? view->used : holders;
}

void
set_view_of_copies(Replication mode, SiteSet holders, SiteSet used)
{
	View	   *view = find_view(mode, holders);

	if (used == view_of_copies(mode, holders))
		return;
	if (view == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		views = lappend(views, view = palloc(sizeof(View)));
		view->mode = mode;
		view->holders = holders;
		MemoryContextSwitchTo(caller);
	}
	view->used = used;
	if (used == holders)
	{
		views = list_delete_ptr(views, view);
		pfree(view);
	}

	/* Tables and plans are cached with the old view. */
	view_generation++;
	InvalidateSystemCaches();
}

void
put_views(StringInfo out)
{
	ListCell   *cell;

	foreach(cell, views)
	{
		View	   *view = lfirst(cell);

		if (view->mode != REPLICATE_MAJORITY)
			continue;
		pq_sendbyte(out, true);
		pq_sendint64(out, view->holders);
		pq_sendint64(out, view->used);
	}
	pq_sendbyte(out, false);
}

void
adopt_views(StringInfo in)
{
	List	   *unmentioned = list_copy(views);
	ListCell   *cell;

	while (pq_getmsgbyte(in))
	{
		SiteSet		holders = pq_getmsgint64(in);
		SiteSet		used = pq_getmsgint64(in) & holders;

		unmentioned = list_delete_ptr(unmentioned, find_view(REPLICATE_MAJORITY, holders));
		set_view_of_copies(REPLICATE_MAJORITY, holders, used ? used : holders);
	}
	foreach(cell, unmentioned)
	{
		View	   *view = lfirst(cell);

		set_view_of_copies(view->mode, view->holders, view->holders);
	}
}

void
replication_forget(Oid relid)
{
	catalog_delete_of_relation(CATALOG_CHANGE, relid);
	catalog_delete_of_relation(CATALOG_VERSION, relid);
	catalog_delete_of_relation(CATALOG_CONFLICT, relid);
	catalog_delete_of_relation(CATALOG_POLICY, relid);
	catalog_delete_of_relation(CATALOG_REFRESH, relid);
	catalog_delete_of_relation(CATALOG_PARITY, relid);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		reads_current_copies = false;
}

void
replication_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
}

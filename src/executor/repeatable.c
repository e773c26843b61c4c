/*
 * repeatable.c
 *		Showing a REPEATABLE READ transaction one state of a table whose replicas lag.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/placement.h"
#include "common/hashfn.h"
#include "executor/in_step.h"
#include "executor/repeatable.h"
#include "miscadmin.h"
#include "transaction/cut.h"
#include "transaction/shared_area.h"
#include "transaction/steady.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

/* Which copies the transaction has used, of a table that stores rows.  Each is known by its primary. */
typedef struct CopyUse
{
	Oid			relid;
	SiteSet		replicas;		/* at this site */
	SiteSet		stand_ins;		/* at others */
	SiteSet		primaries;
} CopyUse;

bool		(*replica_differs_hook) (Oid relid, int primary, Snapshot snapshot) = NULL;

/*
 * For each kind of transaction, the second of steady time until which it begins at the
 * primaries.  Kinds that share a place only read the primaries more often.
 */
#define KINDS 8192
#define MEMORY_SECONDS 60

static Size
deadlines_size(void)
{
	return KINDS * sizeof(uint32);
}

static SharedArea area = {"ddb repeatable reads", deadlines_size};

/* For the current transaction. */
static List *uses = NIL;
static volatile uint32 *deadline = NULL;	/* of its kind */
static bool begins_at_primaries = false;
static bool passed_over_replicas = false;	/* only for that reason */
static bool needed_primaries = false;

void
repeatable_init(void)
{
	shared_area_reserve(&area);
}

static uint32
this_second(void)
{
	return (uint32) (steady_now() / USECS_PER_SEC);
}

static void
send_kind_to_primaries(void)
{
	if (deadline != NULL)
		*deadline = this_second() + MEMORY_SECONDS;
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
		return;
	if (passed_over_replicas && needed_primaries)
		send_kind_to_primaries();
	uses = NIL;
	deadline = NULL;
	passed_over_replicas = needed_primaries = false;
}

/* Other sessions are spared the callback. */
static void
await_transaction_end(void)
{
	static bool is_registered = false;

	if (!is_registered)
		RegisterXactCallback(on_transaction_event, NULL);
	is_registered = true;
}

/* By what another try will have too, whichever session of a pool it gets. */
static void
find_kind(Oid first_table)
{
	uint32		traits[] = {MyDatabaseId, GetSessionUserId(), first_table, XactReadOnly,
	hash_bytes((const unsigned char *) application_name, (int) strlen(application_name))};

	await_transaction_end();
	deadline = (uint32 *) area.memory + hash_bytes((const unsigned char *) traits, sizeof(traits)) % KINDS;
	begins_at_primaries = *deadline != 0 && *deadline > this_second();
}

static CopyUse *
use_of(Oid relid)
{
	MemoryContext caller;
	CopyUse    *use;
	ListCell   *cell;

	foreach(cell, uses)
	{
		if (((CopyUse *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	}
	await_transaction_end();
	caller = MemoryContextSwitchTo(TopTransactionContext);
	use = palloc0(sizeof(CopyUse));
	use->relid = relid;
	uses = lappend(uses, use);
	MemoryContextSwitchTo(caller);
	return use;
}

static List *
add_uses(List *found, Oid relid)
{
	GlobalTable *table = table_get(relid);
	ListCell   *cell;

	if (table == NULL || !(table->modes & MODES_THAT_LAG))
		return found;
	foreach(cell, table_is_split(table) ? table->layout.groups : table->leaves)
		found = lappend(found, use_of(lfirst_oid(cell)));
	return found;
}

static SiteSet
primaries_of_replicas(Oid relid)
{
	GlobalTable *table = table_require(relid);

	return primaries_of(table, bms_intersect(table->lagging_homes, table->readable_homes));
}

bool
repeatable_may_lag(const CopyChoice *choice, bool could_lag)
{
	SiteSet		all = 0;
	ListCell   *cell;
	ListCell   *use;

	if (deadline == NULL)
		find_kind(linitial_oid(choice->relids));
	needed_primaries |= !could_lag;
	if (!could_lag || !shares_snapshot(choice))
		return could_lag;
	foreach(cell, choice->relids)
	{
		SiteSet		primaries = primaries_of_replicas(lfirst_oid(cell));

		foreach(use, add_uses(NIL, lfirst_oid(cell)))
		{
			if (((CopyUse *) lfirst(use))->primaries & primaries)
				return false;
		}
		all |= primaries;
	}
	if (!begins_at_primaries || all == 0 || !sites_can_be_asked(all))
		return true;
	passed_over_replicas = true;
	return false;
}

static void
note_lagging_read(QueryDesc *query, const CopyChoice *choice)
{
	ListCell   *cell;
	ListCell   *each;

	foreach(cell, choice->relids)
	{
		foreach(each, add_uses(NIL, lfirst_oid(cell)))
		{
			CopyUse    *use = lfirst(each);

			use->replicas |= primaries_of_replicas(lfirst_oid(cell));
			if (use->stand_ins != 0)
				query->estate->es_top_eflags |= EXEC_FLAG_USES_PRIMARIES;
		}
	}
}

static bool
writes_or_locks(const PlannedStmt *stmt)
{
	ListCell   *cell;

	foreach(cell, stmt->rtable)
	{
		if (((RangeTblEntry *) lfirst(cell))->rellockmode > AccessShareLock)
			return true;
	}
	return false;
}

/* A read with no choice is part of another statement, or has no such table. */
void
repeatable_note_start(QueryDesc *query, const CopyChoice *choice, bool lags)
{
	bool		writes;

	if (!(modes_in_use() & MODES_THAT_LAG) || (query->estate->es_top_eflags & EXEC_FLAG_EXPLAIN_ONLY) ||
		cut_find(query->snapshot) == NULL)
		return;
	writes = writes_or_locks(query->plannedstmt);
	needed_primaries |= writes;
	if (lags)
		note_lagging_read(query, choice);
	else if (writes || choice != NULL)
		query->estate->es_top_eflags |= EXEC_FLAG_USES_PRIMARIES;
}

void
repeatable_note_stand_in(const GlobalTable *table, int primary)
{
	ListCell   *cell;

	foreach(cell, IsolationUsesXactSnapshot() ? add_uses(NIL, table->relid) : NIL)
		((CopyUse *) lfirst(cell))->stand_ins |= SITE_BIT(primary);
}

/* ON CONFLICT DO UPDATE names the table once more, as a composite type. */
static bool
is_only_added_to(const PlannedStmt *stmt, const RangeTblEntry *rte)
{
	return stmt->commandType == CMD_INSERT && !stmt->hasModifyingCTE && rte->rellockmode == RowExclusiveLock &&
		rte->relkind != RELKIND_COMPOSITE_TYPE;
}

static void
turn_to_primary(CopyUse *use, int primary, Snapshot snapshot)
{
	if (SITE_IN(primary, use->stand_ins) ||
		(SITE_IN(primary, use->replicas) && replica_differs_hook(use->relid, primary, snapshot)))
	{
		send_kind_to_primaries();
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to a lagging replica of table \"%s\"", get_rel_name(use->relid)),
				errdetail("The transaction has read it, and now needs the newer rows at site \"%s\".", site_name(primary)),
				errhint("Try it again. It will then read the primary from the start."));
	}
	use->primaries |= SITE_BIT(primary);
}

/* A statement cannot have used a site that is not in the cut, so one that stays here needs no network. */
void
repeatable_check(QueryDesc *query)
{
	Cut		   *cut = cut_find(query->snapshot);
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	List	   *found = NIL;
	ListCell   *cell;

	foreach(cell, cut != NULL ? query->plannedstmt->rtable : NIL)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION && !is_only_added_to(query->plannedstmt, rte))
			found = add_uses(found, rte->relid);
	}
	foreach(cell, found)
	{
		CopyUse    *use = lfirst(cell);

		foreach_site(site, other_sites() & ~use->primaries)
		{
			if (cut_has_site(cut, site))
				turn_to_primary(use, site, query->snapshot);
		}
	}
	list_free(found);
	MemoryContextSwitchTo(caller);
}

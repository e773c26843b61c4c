/*
 * in_step.c
 *		Whether the async replicas that a read would use show whole transactions.
 *
 * Of the rows that are stored here, catalog/halves.h tells.  Nothing tells of those at
 * other sites, so a read that needs some of them asks the primaries in the same flight.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/halves.h"
#include "catalog/placement.h"
#include "executor/cover.h"
#include "executor/in_step.h"
#include "optimizer/optimizer.h"
#include "planner/restriction.h"
#include "tcop/pquery.h"
#include "transaction/commit.h"
#include "transaction/cut.h"

/* Where a read gets its rows.  The first three count only tables that are kept in step. */
typedef struct Sources
{
	SiteSet		followed;		/* primaries whose replicas it uses */
	SiteSet		shown;			/* those, and this site if it has current rows */
	bool		has_far_rows;
	bool		leaves;			/* for any table */
	SiteSet		primaries;		/* that it would need without replicas */
} Sources;

static void
add_homes(Sources *sources, const GlobalTable *table, const Bitmapset *homes)
{
	bool		is_async = is_kept_in_step(table);

	/* Its scan runs as a read of the groups, which chooses for itself. */
	if (table_is_split(table))
		return;
	for (int i = -1; (i = bms_next_member(homes, i)) >= 0;)
	{
		const Home *home = &table->homes[i];

		if (MODE_BIT(home->replication) & MODES_THAT_LAG)
			sources->primaries |= SITE_BIT(home->primary);
		if (!bms_is_member(i, table->readable_homes))
		{
			sources->leaves = true;
			sources->has_far_rows |= is_async;
		}
		else if (is_async && bms_is_member(i, table->local_homes))
			sources->shown |= SITE_BIT(local_site());
		else if (home->replication == REPLICATE_ASYNC)
			sources->followed |= SITE_BIT(home->primary);
	}
	sources->shown |= sources->followed;
}

static Sources
sources_of_tables(const CopyChoice *choice)
{
	Sources		sources = {0};
	ListCell   *cell;

	foreach(cell, choice->planned->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);
		GlobalTable *table = rte->rtekind == RTE_RELATION ? table_get(rte->relid) : NULL;

		if (table != NULL)
			add_homes(&sources, table, table->all_homes);
	}
	return sources;
}

/* What is stable may change before a cursor is read. */
static bool
values_are_known(const CopyChoice *choice, int eflags)
{
	return !(eflags & EXEC_FLAG_EXPLAIN_ONLY) &&
		!((choice->cursor_options & CURSOR_OPT_FAST_PLAN) && contain_mutable_functions((Node *) choice->values));
}

/* A key that is not found here may have left one of this site's homes, so those count too. */
static Sources
sources_after_pruning(QueryDesc *query, const CopyChoice *choice, bool has_values)
{
	Sources		sources = {0};
	Values		values;
	ListCell   *cell;

	if (has_values)
		values_evaluate(&values, choice->values, query->params);
	foreach(cell, choice->restrictions)
	{
		Restriction *restriction = lfirst(cell);
		GlobalTable *table = table_require(restriction->relid);
		Bitmapset  *fragments;
		Bitmapset  *homes = has_values ? restriction_homes(restriction, &values, query->snapshot, &fragments) :
			restriction->homes;

		add_homes(&sources, table,
				  has_values && restriction->has_missed_key ? fragments_homes(table, fragments) : homes);
	}
	return sources;
}

/* Going to other sites may also move the snapshot, after the halves have been looked for. */
static bool
needs_primaries(const Sources *sources)
{
	return sources->followed != 0 && (sources->has_far_rows || (sources->leaves && pg_popcount64(sources->shown) > 1));
}

bool
sites_can_be_asked(SiteSet sites)
{
	sites &= other_sites();
	return (sites & participants_suspected()) == 0 && participants_reach_working(sites) == sites;
}

/* All its statements must come to the same answer, whichever rows they read. */
static bool
transaction_is_in_step(const Sources *sources, Snapshot snapshot)
{
	Cut		   *cut = cut_find(snapshot);

	if ((sources->has_far_rows && sites_can_be_asked(sources->primaries)) ||
		!sites_are_in_step(followed_sites() | SITE_BIT(local_site()), snapshot))
		return false;
	if (cut != NULL)
		cut_fix(cut);
	return true;
}

bool
shares_snapshot(const CopyChoice *choice)
{
	PlannedStmt *top = ActivePortal != NULL && ActivePortal->stmts != NIL ? linitial(ActivePortal->stmts) : NULL;

	return IsolationUsesXactSnapshot() &&
		(top == NULL || top->planTree == NULL || copy_choice_of(top->planTree) != choice ||
		 !statement_ends_transaction(top) || contain_mutable_functions((Node *) choice->query));
}

/* Whichever home that turns out to be, it has one primary. */
static bool
reads_one_home(const CopyChoice *choice)
{
	int			scans = 0;
	bool		has_one_home = false;
	ListCell   *cell;

	foreach(cell, choice->restrictions)
	{
		Restriction *restriction = lfirst(cell);

		if (!is_kept_in_step(table_require(restriction->relid)))
			continue;
		scans++;
		has_one_home = restriction->has_one_home;
	}
	return scans == 1 && has_one_home;
}

bool
replicas_are_in_step(QueryDesc *query, const CopyChoice *choice, int eflags)
{
	Sources		sources = sources_of_tables(choice);

	if (sources.followed == 0)
		return true;
	if (shares_snapshot(choice))
		return transaction_is_in_step(&sources, query->snapshot);
	if (!needs_primaries(&sources) &&
		(pg_popcount64(sources.shown) == 1 || sites_are_in_step(sources.shown, query->snapshot)))
		return true;
	if (choice->restrictions != NIL)
		sources = sources_after_pruning(query, choice, values_are_known(choice, eflags));
	if (needs_primaries(&sources) && reads_one_home(choice))
		return sites_are_in_step(sources.shown, query->snapshot);
	if (needs_primaries(&sources) && sites_can_be_asked(sources.primaries))
		return false;
	return sources.followed == 0 || sites_are_in_step(sources.shown, query->snapshot);
}

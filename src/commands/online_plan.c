/*
 * online_plan.c
 *		Which sites send each table's rows in an online move, and which get new storage.
 */
#include "postgres.h"

#include "commands/movement.h"
#include "commands/online_steps.h"

static bool
strings_are_equal(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

/* Those that could gain or lose a row. */
static SiteSet
sites_that_change(const GlobalTable *old, const GlobalTable *new)
{
	SiteSet		all = old->holders | new->holders;
	SiteSet		sites = 0;
	ListCell   *a;
	ListCell   *b;

	if (!strings_are_equal(old->layout.parent_key, new->layout.parent_key) ||
		list_length(old->fragments) != list_length(new->fragments))
		return all;
	if (new->parent != NULL)
		return sites_that_change(old->parent, new->parent);
	forboth(a, old->fragments, b, new->fragments)
	{
		if (!strings_are_equal(((Fragment *) lfirst(a))->predicate, ((Fragment *) lfirst(b))->predicate))
			return all;
		sites |= holders_of(lfirst(a)) ^ holders_of(lfirst(b));
	}
	for (int i = 0; i < old->nhomes; i++)
		sites |= old->homes[i].holders & ~current_copies(&old->homes[i]);
	return sites;
}

static SiteSet
sources_of(const GlobalTable *old)
{
	SiteSet		sites = 0;

	for (int i = 0; i < old->nhomes; i++)
		sites |= current_copies(&old->homes[i]);
	return sites;
}

static MovedTable *
plan_target(const LayoutChange *change, GlobalTable *new)
{
	MovedTable *table = palloc0(sizeof(MovedTable));
	GlobalTable *child = table_with_far_parents(new);
	GlobalTable *old;

	table->transfer = plan_transfer(change->relid, new->relid);
	old = old_table(table->transfer.source);
	table->sources = old ? sources_of(old) : change->adopters;
	table->parents = child ? sources_of(old_table(child->parent->relid)) : 0;
	if (table->transfer.source != table->transfer.target)
		table->shadows = new->holders;
	else if (old != NULL)
		table->shadows = sites_that_change(old, new);
	else if (new->predicates == NULL && new->nhomes == 1 && !merges_rows(change))
		table->shadows = table->sources ^ new->holders;
	else
		table->shadows = table->sources | new->holders;
	return table;
}

/* A table that is being split gets empty shadows. */
static MovedTable *
plan_emptying(const LayoutChange *change)
{
	MovedTable *table = palloc0(sizeof(MovedTable));
	GlobalTable *old = old_table(change->relid);

	table->transfer.whole = table->transfer.target = table->transfer.source = change->relid;
	table->shadows = old ? old->holders : change->adopters;
	return table;
}

/* What the sweep is to note of whole rows.  One of their targets is enough, unless each must find its twins. */
static void
plan_observations(List *tables, const LayoutChange *change)
{
	GlobalTable *new = table_require(change->relid);
	MovedTable *first = linitial(tables);
	List	   *marks = first->transfer.source == change->relid ? sequence_marks_create(change->relid) : NIL;
	ListCell   *cell;

	first->is_adopted = merges_rows(change);
	first->marks = sequence_marks_pay(marks) ? marks : NIL;
	if (!counts_equal_rows_once(change) || !has_replicas(new) || table_primary_key(new) == NULL)
		return;
	foreach(cell, tables)
		((MovedTable *) lfirst(cell))->is_adopted = ((MovedTable *) lfirst(cell))->unites_rows = true;
}

/* Put before the targets those old groups that are swept only to tell them which rows have changed. */
static List *
add_watches(List *targets, const GlobalTable *old)
{
	List	   *watches = NIL;
	ListCell   *group;
	ListCell   *cell;

	foreach(group, old->layout.groups)
	{
		MovedTable *watch = palloc0(sizeof(MovedTable));

		watch->transfer = plan_transfer(lfirst_oid(group), lfirst_oid(group));
		watch->sources = sources_of(old_table(lfirst_oid(group)));
		foreach(cell, targets)
		{
			if (watches_group(&((MovedTable *) lfirst(cell))->transfer, lfirst_oid(group)))
				watch->followers |= ((MovedTable *) lfirst(cell))->sources;
		}
		watches = lappend(watches, watch);
	}
	return list_concat(watches, targets);
}

static List *
plan_change(const LayoutChange *change)
{
	GlobalTable *new = table_require(change->relid);
	List	   *tables = NIL;
	ListCell   *cell;

	if (new->is_partitioned || new->layout.method == LAYOUT_GROUP)
		return NIL;
	foreach(cell, table_is_split(new) ? new->layout.groups : list_make1_oid(new->relid))
		tables = lappend(tables, plan_target(change, table_require(lfirst_oid(cell))));
	plan_observations(tables, change);
	if (table_is_split(old_table(new->relid)))
		return add_watches(tables, old_table(new->relid));
	return table_is_split(new) ? lappend(tables, plan_emptying(change)) : tables;
}

/* The sites with rows whose far parents are in that table. */
static SiteSet
far_followers(List *tables, Oid parent)
{
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, tables)
	{
		MovedTable *table = lfirst(cell);
		GlobalTable *child = table->parents != 0 ? table_require(table->transfer.target) : NULL;

		if (child != NULL && table_with_far_parents(child) == child && list_member_oid(child->parent->leaves, parent))
			sites |= table->sources;
	}
	return sites;
}

List *
plan_moves(List *changes)
{
	List	   *all = NIL;
	List	   *needed = NIL;
	ListCell   *cell;

	foreach(cell, changes)
		all = list_concat(all, plan_change(lfirst(cell)));
	foreach(cell, all)
	{
		MovedTable *table = lfirst(cell);

		table->followers |= far_followers(all, table->transfer.target);
		if (table->shadows != 0 || table->followers != 0 || table->marks != NIL)
			needed = lappend(needed, table);
	}
	return needed;
}

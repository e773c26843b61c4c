/*
 * layout.c
 *		Giving tables new layouts, at every site.
 *
 * Each site stores the new layouts and keeps the old ones in mind.  Rows are then
 * moved, parents before their children: while the tables are in use, as online.h
 * explains, or else with writers locked out.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/objects.h"
#include "catalog/partitions.h"
#include "catalog/session.h"
#include "commands/definition.h"
#include "commands/dry_run.h"
#include "commands/duplicates.h"
#include "commands/group_layout.h"
#include "commands/layout_steps.h"
#include "commands/layout_store.h"
#include "commands/locking.h"
#include "commands/move_progress.h"
#include "commands/movement.h"
#include "commands/online.h"
#include "commands/partitions.h"
#include "commands/replicas.h"
#include "commands/sequence_marks.h"
#include "commands/sequences.h"
#include "commands/unlogged.h"
#include "compat.h"
#include "executor/choice.h"
#include "replication/catch_up.h"
#include "transaction/attempt.h"
#include "transaction/fault.h"
#include "utils/lsyscache.h"

#define LOCKED_DETAIL "Reads and writes wait, as the table is locked already or is below ddb.online_threshold."

typedef struct RowMove
{
	List	   *changes;
	List	   *tied;
	Company		company;
	List	   *marks;			/* see sequence_marks.h */
} RowMove;

void		(*layouts_stored_hook) (List *relids) = NULL;

LayoutChange *
make_layout_change(Oid relid, LayoutMethod method, List *fragments)
{
	LayoutChange *change = palloc0(sizeof(LayoutChange));

	change->relid = relid;
	change->layout.method = method;
	change->layout.fragments = fragments;
	change->moves_rows = true;
	return change;
}

LayoutChange *
current_layout(Oid relid)
{
	LayoutChange *change = palloc0(sizeof(LayoutChange));

	change->relid = relid;
	change->layout = layout_require(relid);
	return change;
}

List *
whole_table_at(List *sites)
{
	Fragment   *fragment = palloc0(sizeof(Fragment));

	fragment->name = "whole";
	fragment->sites = sites;
	return list_make1(fragment);
}

LayoutChange *
find_layout_change(List *changes, Oid relid)
{
	ListCell   *cell;

	foreach(cell, changes)
	{
		if (((LayoutChange *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	}
	return NULL;
}

/* This site comes first, if it is among them or there are none. */
static List *
where_rows_are(SiteSet holders)
{
	List	   *sites = NIL;

	foreach_site(site, holders)
		sites = site == local_site() ? lcons_int(site, sites) : lappend_int(sites, site);
	return sites ? sites : list_make1_int(local_site());
}

/* Its partitions too.  The tables that are derived from it then follow. */
static void
make_rows_move(Oid relid, List *changes)
{
	ListCell   *cell;

	foreach(cell, OidIsValid(relid) ? partition_tree(partition_root(relid)) : NIL)
		find_layout_change(changes, lfirst_oid(cell))->moves_rows = true;
}

/* One change for each tied table.  One that is not global may yet get rows where it is "in_use". */
static List *
changes_for_tied_tables(List *wanted, List *tied, SiteSet in_use)
{
	List	   *changes = NIL;
	ListCell   *cell;

	foreach(cell, tied)
	{
		Oid			relid = lfirst_oid(cell);
		bool		is_global = table_is_global(relid);
		SiteSet		with_rows = is_global ? 0 : sites_with_rows(relid, federation_require()->sites);
		LayoutChange *change = find_layout_change(wanted, relid);

		if (change == NULL)
			change = is_global ? current_layout(relid) :
				make_layout_change(relid, LAYOUT_TIED, whole_table_at(where_rows_are(with_rows)));
		change->was_global = is_global;
		change->adopters = is_global ? 0 : with_rows | in_use;
		changes = lappend(changes, change);
	}
	inherit_layouts(changes);
	return changes;
}

ForeignKey *
new_parent_key(const LayoutChange *change)
{
	if (change->layout.method != LAYOUT_DERIVED)
		return NULL;
	return foreign_key_load(get_relation_constraint_oid(change->relid, change->layout.parent_key, false));
}

static Oid
parent_under(const LayoutChange *change)
{
	ForeignKey *key = new_parent_key(change);

	return key ? key->parent.relid : InvalidOid;
}

static bool
has_partitions_among(const LayoutChange *change, List *changes)
{
	ListCell   *cell;

	for_each_from(cell, partition_tree(change->relid), 1)
	{
		if (find_layout_change(changes, lfirst_oid(cell)) != NULL)
			return true;
	}
	return false;
}

/* A table also comes after its partitions. */
List *
parents_first(List *changes)
{
	List	   *sorted = NIL;
	ListCell   *cell;

	changes = list_copy(changes);
	foreach(cell, changes)
		((LayoutChange *) lfirst(cell))->parent = parent_under(lfirst(cell));

	for (int before = -1; before < list_length(sorted);)
	{
		before = list_length(sorted);
		foreach(cell, changes)
		{
			LayoutChange *change = lfirst(cell);
			LayoutChange *parent = find_layout_change(sorted, change->parent);

			if ((OidIsValid(change->parent) && parent == NULL) ||
				has_partitions_among(change, changes))
				continue;
			if (parent != NULL && parent->layout.method == LAYOUT_SPLIT)
				refuse_split_parent(change->relid, parent->relid);
			change->moves_rows |= parent != NULL && parent->moves_rows;
			sorted = lappend(sorted, change);
			changes = foreach_delete_current(changes, cell);
		}
	}
	if (changes != NIL)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("table \"%s\" would be derived from itself",
					   get_rel_name(((LayoutChange *) linitial(changes))->relid)),
				errhint("Give one table of the chain a layout of its own."));
	return sorted;
}

/* Rows that came from several places have not yet been compared. */
static void
check_merged_keys(const LayoutChange *change)
{
	GlobalTable *table = table_require(change->relid);
	Relation	rel = table_open(change->relid, NoLock);
	ListCell   *cell;

	foreach(cell, table->is_partitioned ? NIL : table_keys(table)->exclusive)
	{
		UniqueKey  *unique = lfirst(cell);
		Relation	index;

		if (unique->is_implied && !unique->deferral.is_deferrable)
			continue;
		index = index_open(unique->key.index, AccessShareLock);
		require_no_duplicates(rel, index, ADOPTING_KEYS);
		index_close(index, AccessShareLock);
	}
	table_close(rel, NoLock);
}

static List *
as_they_were(List *changes)
{
	List	   *restored = NIL;
	ListCell   *cell;

	foreach(cell, changes)
	{
		GlobalTable *old = old_table(((LayoutChange *) lfirst(cell))->relid);

		if (old == NULL)
			continue;
		restored = lappend(restored, make_layout_change(old->relid, old->layout.method, NIL));
		((LayoutChange *) llast(restored))->layout = old->layout;
	}
	return restored;
}

static void
move_rows_online(RowMove *move)
{
	SiteSet		sites = federation_require()->sites;
	OnlineMove *online = online_prepare(move->changes, move->tied, move->company == COMPANY_ALL_THEN_READERS);

	if (online_must_settle(online))
	{
		store_layouts(as_they_were(move->changes), sites, STORE_REPLACE);
		online_settle(online);
		store_layouts(move->changes, sites, STORE_REPLACE);
	}
	online_finish(online);
	store_layouts(move->changes, sites, STORE_CONCLUDE);
	move->marks = online_switch(online);
}

static void
move_rows_without_writers(const RowMove *move)
{
	ListCell   *cell;

	move_rows(move->changes);
	foreach(cell, move->changes)
	{
		index_groups(lfirst(cell), merges_rows(lfirst(cell)));
		if (merges_rows(lfirst(cell)))
			check_merged_keys(lfirst(cell));
	}
}

static void
relocate_rows(void *arg)
{
	RowMove    *move = arg;
	ListCell   *cell;

	if (!includes_writers(move->company))
	{
		move_rows_without_writers(move);
		return;
	}
	foreach(cell, move->changes)
		index_groups(lfirst(cell), false);
	if (dry_run_is_on())
		count_rows_online(move->changes);
	else
		move_rows_online(move);
}

void
carry_out(List *changes, Company company)
{
	List	   *all = NIL;
	List	   *moved = NIL;
	RowMove		move = {.company = company};
	ListCell   *cell;

	foreach(cell, parents_first(changes))
	{
		LayoutChange *change = lfirst(cell);

		all = lappend_oid(all, change->relid);
		if (!change->moves_rows)
			continue;
		require_unused_by_session(change->relid);
		move.changes = lappend(move.changes, change);
		moved = lappend_oid(moved, change->relid);
	}
	move.tied = with_groups(all);
	foreach(cell, move.changes)
	{
		note_old_groups(lfirst(cell));
		if (!includes_writers(company))
			open_old_groups(lfirst(cell));
	}
	fault_point("before_layout");
	store_layouts(move.changes, federation_require()->sites, company == COMPANY_NONE ? STORE_LOCKED : STORE_EARLY);
	fault_point("layout_stored");
	check_unlogged_tables(all);
	check_replication_rules();
	with_move_progress(relocate_rows, &move, company == COMPANY_NONE ? LOCKED_DETAIL : NULL);
	if (includes_writers(company) && dry_run_is_on())
	{
		dry_run_leave_unmoved(moved);
		return;
	}
	fault_point("rows_moved");
	log_sequences(all);
	sequences_share_marked(moved, move.marks);

	/* Readers have stayed through all the long work. */
	if (company == COMPANY_READERS)
	{
		upgrade_locks(move.tied, AccessExclusiveLock);
		store_layouts(move.changes, federation_require()->sites, STORE_CONCLUDE);
	}
	foreach(cell, move.changes)
		drop_old_groups(lfirst(cell));
	if (layouts_stored_hook != NULL)
		layouts_stored_hook(all);
	fault_point("layout_done");
}

/* Rows are placed by the copies at hand, and by those of a new parent. */
static void
settle_wanted(List *wanted, Company company)
{
	ListCell   *cell;

	foreach(cell, wanted)
	{
		List	   *relids = list_make1_oid(((LayoutChange *) lfirst(cell))->relid);

		if (OidIsValid(parent_under(lfirst(cell))))
			relids = lappend_oid(relids, parent_under(lfirst(cell)));
		if (includes_writers(company))
			(void) confirm_copies(storing_family(relids, MODES_WITH_VIEW), false, NULL);
		else
			settle_copies(relids, MODES_NOT_SYNC);
	}
}

static void
make_changes(const RowMove *wanted)
{
	SiteSet		in_use = admit_only(wanted->company, wanted->tied);
	List	   *changes;
	ListCell   *cell;

	settle_wanted(wanted->changes, wanted->company);
	changes = changes_for_tied_tables(wanted->changes, wanted->tied, in_use);
	foreach(cell, wanted->changes)
	{
		LayoutChange *change = lfirst(cell);

		if (includes_writers(wanted->company))
			make_rows_move(online_parent_to_move(change), changes);
		if (change->predicates != NIL)
			definition_send_expression((Node *) change->predicates, other_sites());
		if (change->new_groups != NIL)
			changes = list_concat(create_groups(change), changes);
	}
	carry_out(changes, wanted->company);
}

static bool
change_beside_readers(void *wanted)
{
	make_changes(wanted);
	return true;
}

/*
 * A reader that has gone on to write waits for the change, and the change for it.  The
 * change then starts again, and locks out readers together with writers.
 */
static void
make_changes_beside_readers(RowMove *wanted, const char *obstacle)
{
	char	   *name = get_rel_name(((LayoutChange *) linitial(wanted->changes))->relid);
	ErrorData  *deadlock;

	if (obstacle != NULL)
		ereport(NOTICE,
				errmsg("writes to table \"%s\" wait until this transaction ends", name),
				errdetail_internal("%s", obstacle));
	if (try_in_subtransaction(change_beside_readers, wanted, ERRCODE_T_R_DEADLOCK_DETECTED, &deadlock))
		return;
	ereport(NOTICE,
			errmsg("reads of table \"%s\" now wait whenever writes do, and its rows move again", name),
			errdetail("A transaction that had read it was waiting to write, and has been let through."));
	wanted->company = includes_writers(wanted->company) ? COMPANY_ALL : COMPANY_NONE;
	make_changes(wanted);
}

/* A table that was local and in use may have had privileges granted or revoked meanwhile. */
static void
send_privileges(List *relids)
{
	List	   *objects = NIL;
	ListCell   *cell;

	foreach(cell, relids)
		objects = objects_add(objects, object_address(RelationRelationId, lfirst_oid(cell)));
	if (objects == NIL)
		return;
	definition_send_dependencies(objects, NIL);
	definition_reconcile(objects);
}

void
layouts_change(List *wanted, List *tied)
{
	List	   *newcomers = global_among(tied, false);
	RowMove		move = {wanted, tied};
	const char *obstacle = NULL;
	ListCell   *cell;

	foreach(cell, wanted)
	{
		Oid			relid = ((LayoutChange *) lfirst(cell))->relid;

		if (get_rel_relispartition(relid))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("partition \"%s\" cannot have a layout of its own", get_rel_name(relid)),
					errhint("Name table \"%s\" instead, or detach the partition.",
							get_rel_name(partition_root(relid))));
	}
	definition_send_tables(newcomers, other_sites());
	move.company = choose_company(wanted, tied, &obstacle);
	if (move.company == COMPANY_READERS || move.company == COMPANY_ALL_THEN_READERS)
		make_changes_beside_readers(&move, obstacle);
	else
		make_changes(&move);
	if (move.company != COMPANY_NONE)
		send_privileges(newcomers);
	definition_send_views(other_sites());
}

void
layout_change(LayoutChange *change, List *tied)
{
	layouts_change(list_make1(change), tied);
}

void
layout_tie_tables(Oid relid)
{
	layouts_change(NIL, layout_lock(relid));
}

void
layout_withdraw(List *relids)
{
	List	   *changes = NIL;
	ListCell   *cell;

	/* They are still in use, and their rows are where they were. */
	if (OidIsValid(dry_run_unmoved_among(relids)))
		return;
	foreach(cell, relids)
		changes = lappend(changes, current_layout(lfirst_oid(cell)));
	store_layouts(changes, federation_require()->sites, STORE_ERASE);
	sequences_unshare(relids);
	definition_withdraw_tables(relids, other_sites());
}

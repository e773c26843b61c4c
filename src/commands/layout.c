/*
 * layout.c
 *		Giving tables new layouts, at every site.
 *
 * With the tables locked everywhere, each site stores the new layouts and keeps
 * the old ones in mind.  Rows are then moved, parents before their children.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/keys.h"
#include "catalog/objects.h"
#include "catalog/partitions.h"
#include "catalog/session.h"
#include "commands/arguments.h"
#include "commands/definition.h"
#include "commands/dry_run.h"
#include "commands/duplicates.h"
#include "commands/group_layout.h"
#include "commands/group_remnants.h"
#include "commands/group_schema.h"
#include "commands/layout.h"
#include "commands/layout_store.h"
#include "commands/locking.h"
#include "commands/move_progress.h"
#include "commands/movement.h"
#include "commands/online.h"
#include "commands/partitions.h"
#include "commands/replicas.h"
#include "commands/sequences.h"
#include "commands/tablecmds.h"
#include "commands/unlogged.h"
#include "compat.h"
#include "executor/choice.h"
#include "miscadmin.h"
#include "replication/catch_up.h"
#include "storage/lmgr.h"
#include "transaction/attempt.h"
#include "transaction/fault.h"
#include "transaction/site_sql.h"
#include "utils/lsyscache.h"

#define LOCKED_DETAIL "Reads and writes wait, as the table is locked already or is below ddb.online_threshold."

/* Who can use the tables while their rows move. */
typedef enum Company
{
	COMPANY_NONE,
	COMPANY_READERS,
	COMPANY_ALL
} Company;

typedef struct TiedLocks
{
	List	   *relids;
	bool		may_be_online;
	LOCKMODE	mode;			/* as chosen */
} TiedLocks;

typedef struct RowMove
{
	List	   *changes;
	List	   *tied;
	Company		company;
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

/* A change that keeps the layout, for now. */
static LayoutChange *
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

static List *
global_among(List *relids, bool are_global)
{
	List	   *chosen = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		if (table_is_global(lfirst_oid(cell)) == are_global)
			chosen = lappend_oid(chosen, lfirst_oid(cell));
	}
	return chosen;
}

/* The policies, rules and defaults of a local table may read others. */
static List *
with_needed_tables(List *relids)
{
	List	   *objects = NIL;
	ListCell   *cell;

	foreach(cell, global_among(relids, false))
		objects = objects_add(objects, object_address(RelationRelationId, lfirst_oid(cell)));
	return list_concat_unique_oid(list_copy(relids), definition_local_tables(objects));
}

static List *
locks_for_tied_tables(void *arg)
{
	TiedLocks  *locks = arg;
	List	   *tied = foreign_key_closure(locks->relids);

	locks->mode = locks->may_be_online && online_is_worthwhile(with_groups(tied), NIL, NULL) ? ONLINE_LOCK : AccessExclusiveLock;
	return want_locks(NIL, tied, locks->mode);
}

/*
 * Whether a write can stay at one site depends on every table that its cascades
 * could reach, so all that keys tie together change together.
 */
static List *
lock_tied_tables(List *tied, bool may_be_online)
{
	TiedLocks	locks = {tied, may_be_online};
	List	   *locked = NIL;
	ListCell   *cell;

	foreach(cell, tied)
	{
		require_ownership(lfirst_oid(cell));
		require_read_committed("change a layout");
		refuse_if_group(lfirst_oid(cell));
		if (!table_is_global(lfirst_oid(cell)))
			definition_check_supported(lfirst_oid(cell));
	}
	lock_with_turn(locks_for_tied_tables, &locks);

	while (tied = foreign_key_closure(with_needed_tables(tied)), list_length(tied) > list_length(locked))
	{
		foreach(cell, global_among(tied, false))
		{
			require_ownership(lfirst_oid(cell));
			LockRelationOid(lfirst_oid(cell), locks.mode);
			definition_check_supported(lfirst_oid(cell));
		}
		lock_tables_everywhere(global_among(tied, true), locks.mode);
		locked = tied;
	}
	dry_run_require_moved(tied);
	return tied;
}

List *
layout_lock(Oid relid)
{
	return lock_tied_tables(list_make1_oid(relid), false);
}

List *
layout_lock_online(List *relids)
{
	return lock_tied_tables(relids, true);
}

/* Can others still read and write any of them? */
static bool
are_in_use(List *relids)
{
	bool		is_in_use = false;
	ListCell   *cell;

	foreach(cell, relids)
	{
		Relation	rel = table_open(lfirst_oid(cell), NoLock);

		is_in_use |= !CheckRelationLockedByMe(rel, AccessExclusiveLock, true);
		table_close(rel, NoLock);
	}
	return is_in_use;
}

static SiteSet
sites_with_rows(Oid relid, SiteSet sites)
{
	char	   *sql = psprintf("SELECT FROM %s LIMIT 1", qualified_relation_name(relid));
	List	   *requests = NIL;
	ListCell   *cell;

	foreach_site(site, sites)
		requests = lappend(requests, site_sql_send(site, relation_owner(relid), SQL_AS_OWNER, sql));
	foreach(cell, requests)
	{
		if (site_sql_rows(lfirst(cell)) == NIL)
			sites &= ~SITE_BIT(((Request *) lfirst(cell))->site);
	}
	return sites;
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

/* One change for each tied table.  One that is still in use here may yet get rows. */
static List *
changes_for_tied_tables(List *wanted, List *tied, bool is_online)
{
	List	   *changes = NIL;
	ListCell   *cell;

	foreach(cell, tied)
	{
		Oid			relid = lfirst_oid(cell);
		bool		is_global = table_is_global(relid);
		SiteSet		adopters = is_global ? 0 : is_online ? SITE_BIT(local_site()) :
			sites_with_rows(relid, federation_require()->sites);
		LayoutChange *change = find_layout_change(wanted, relid);

		if (change == NULL)
			change = is_global ? current_layout(relid) :
				make_layout_change(relid, LAYOUT_TIED, whole_table_at(where_rows_are(adopters)));
		change->was_global = is_global;
		change->adopters = adopters;
		changes = lappend(changes, change);
	}
	inherit_layouts(changes);
	return changes;
}

static Oid
parent_under(const LayoutChange *change)
{
	if (change->layout.method != LAYOUT_DERIVED)
		return InvalidOid;
	return foreign_key_load(get_relation_constraint_oid(change->relid, change->layout.parent_key,
														false))->parent.relid;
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

/* A derived table's rows move whenever its parent's may, and after those of its partitions. */
static List *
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
	Relation	rel = table_open(change->relid, NoLock);
	ListCell   *cell;

	foreach(cell, table_keys(table_require(change->relid))->exclusive)
	{
		UniqueKey  *unique = lfirst(cell);
		Relation	index;

		if (unique->is_implied && !unique->deferral.is_deferrable)
			continue;
		index = index_open(unique->key.index, AccessShareLock);
		require_no_duplicates(rel, index, "adopt the rows of all sites under");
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
move_rows_online(const RowMove *move)
{
	SiteSet		sites = federation_require()->sites;
	OnlineMove *online = online_prepare(move->changes, move->tied);

	if (online_must_settle(online))
	{
		store_layouts(as_they_were(move->changes), sites, STORE_REPLACE);
		online_settle(online);
	}
	store_layouts(move->changes, sites, STORE_CONCLUDE | (online_must_settle(online) ? STORE_REPLACE : 0));
	online_switch(online);
}

static void
relocate_rows(void *arg)
{
	RowMove    *move = arg;

	if (move->company != COMPANY_ALL)
		move_rows(move->changes);
	else if (dry_run_is_on())
		count_rows_online(move->changes);
	else
		move_rows_online(move);
	if (move->company != COMPANY_READERS)
		return;
	upgrade_locks(move->tied, AccessExclusiveLock);
	store_layouts(move->changes, federation_require()->sites, STORE_CONCLUDE);
}

static void
carry_out(List *changes, Company company)
{
	List	   *moved = NIL;
	List	   *all = NIL;
	List	   *relids = NIL;
	RowMove		move = {.company = company};
	ListCell   *cell;

	changes = parents_first(changes);
	foreach(cell, changes)
	{
		LayoutChange *change = lfirst(cell);
		Relation	rel = table_open(change->relid, NoLock);

		all = lappend_oid(all, change->relid);
		if (change->moves_rows)
		{
			CheckTableNotInUse(rel, "change the layout of");
			moved = lappend(moved, change);
			relids = lappend_oid(relids, change->relid);
		}
		table_close(rel, NoLock);
	}

	move.changes = moved;
	move.tied = with_groups(all);
	foreach(cell, moved)
	{
		note_old_groups(lfirst(cell));
		if (company != COMPANY_ALL)
			open_old_groups(lfirst(cell));
	}
	fault_point("before_layout");
	store_layouts(moved, federation_require()->sites, company == COMPANY_NONE ? STORE_LOCKED : STORE_EARLY);
	fault_point("layout_stored");
	check_unlogged_tables(all);
	check_replication_rules();
	foreach(cell, company == COMPANY_ALL ? moved : NIL)
		index_groups(lfirst(cell));
	with_move_progress(relocate_rows, &move, company == COMPANY_NONE ? LOCKED_DETAIL : NULL);
	if (company == COMPANY_ALL && dry_run_is_on())
	{
		dry_run_leave_unmoved(relids);
		return;
	}
	fault_point("rows_moved");
	foreach(cell, moved)
	{
		finish_groups(lfirst(cell));
		if (merges_rows(lfirst(cell)) &&
			!table_get(((LayoutChange *) lfirst(cell))->relid)->is_partitioned)
			check_merged_keys(lfirst(cell));
	}
	log_sequences(all);
	sequences_share(relids);
	if (layouts_stored_hook != NULL)
		layouts_stored_hook(all);
	fault_point("layout_done");
}

/* "obstacle" is set if only readers can stay. */
static Company
choose_company(List *wanted, List *tied, const char **obstacle)
{
	ListCell   *cell;

	if (!are_in_use(tied) || !online_is_worthwhile(with_groups(tied), wanted, obstacle))
		return COMPANY_NONE;
	foreach(cell, global_among(tied, false))
	{
		if (*obstacle == NULL && sites_with_rows(lfirst_oid(cell), other_sites()) != 0)
			*obstacle = psprintf("Table \"%s\" has rows at other sites, which are adopted.", get_rel_name(lfirst_oid(cell)));
	}
	return *obstacle ? COMPANY_READERS : COMPANY_ALL;
}

static void
lock_out(List *tied, LOCKMODE mode)
{
	ListCell   *cell;

	foreach(cell, global_among(tied, false))
		LockRelationOid(lfirst_oid(cell), mode);
	lock_tables_everywhere(global_among(tied, true), mode);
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
		if (company == COMPANY_ALL)
			(void) confirm_copies(storing_family(relids, MODES_WITH_VIEW), false, NULL);
		else
			settle_copies(relids, MODES_NOT_SYNC);
	}
}

static void
make_changes(const RowMove *wanted)
{
	List	   *changes;
	ListCell   *cell;

	settle_wanted(wanted->changes, wanted->company);
	changes = changes_for_tied_tables(wanted->changes, wanted->tied, wanted->company == COMPANY_ALL);
	foreach(cell, wanted->changes)
	{
		LayoutChange *change = lfirst(cell);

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
	lock_out(with_groups(((RowMove *) wanted)->tied), ExclusiveLock);
	make_changes(wanted);
	return true;
}

/* A reader that has gone on to write waits for the change, and the change for it.  False if so. */
static bool
try_beside_readers(RowMove *wanted, const char *obstacle)
{
	char	   *name = get_rel_name(((LayoutChange *) linitial(wanted->changes))->relid);
	ErrorData  *deadlock;

	ereport(NOTICE,
			errmsg("writes to table \"%s\" wait until this transaction ends", name),
			errdetail_internal("%s", obstacle));
	if (try_in_subtransaction(change_beside_readers, wanted, ERRCODE_T_R_DEADLOCK_DETECTED, &deadlock))
		return true;
	ereport(NOTICE,
			errmsg("reads of table \"%s\" now wait too, and its rows move again", name),
			errdetail("A transaction that had read it was waiting to write, and has been let through."));
	return false;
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
	const char *obstacle;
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
	if (move.company == COMPANY_READERS && !try_beside_readers(&move, obstacle))
		move.company = COMPANY_NONE;
	if (move.company == COMPANY_NONE && are_in_use(tied))
		lock_out(tied, AccessExclusiveLock);
	if (move.company != COMPANY_READERS)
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

static LayoutChange *
with_primary(Oid relid, int site)
{
	LayoutChange *change = current_layout(relid);
	ListCell   *cell;

	foreach(cell, change->layout.fragments)
	{
		Fragment   *fragment = lfirst(cell);

		if (list_member_int(fragment->sites, site))
			fragment->sites = lcons_int(site, list_delete_int(fragment->sites, site));
	}
	change->moves_rows = true;
	return change;
}

/* A split table keeps its groups' tables, whose rows are where they belong already. */
void
layout_promote(Oid relid, int site, List *tied)
{
	List	   *relids = lcons_oid(relid, layout_require(relid).groups);
	List	   *changes = NIL;
	ListCell   *cell;

	if (list_length(relids) == 1)
	{
		layout_change(with_primary(relid, site), tied);
		return;
	}
	lock_tables_everywhere(list_concat_unique_oid(list_copy(tied), relids), AccessExclusiveLock);
	settle_copies(relids, MODES_NOT_SYNC);
	foreach(cell, relids)
	{
		Relation	rel = table_open(lfirst_oid(cell), NoLock);

		CheckTableNotInUse(rel, "change the layout of");
		table_close(rel, NoLock);
		changes = lappend(changes, with_primary(lfirst_oid(cell), site));
	}
	store_layouts(changes, federation_require()->sites, STORE_LOCKED);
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

void
layouts_add_site(int site)
{
	List	   *relids = global_table_oids();
	List	   *changes = NIL;
	List	   *unmoved = NIL;
	ListCell   *cell;

	foreach(cell, relids)
	{
		LayoutChange *change = current_layout(lfirst_oid(cell));

		change->was_global = true;
		change->adopters = sites_with_rows(change->relid, SITE_BIT(site));
		change->moves_rows = change->adopters != 0 || change->layout.method == LAYOUT_EVERYWHERE;
		if (change->layout.method == LAYOUT_EVERYWHERE)
		{
			Fragment   *whole = linitial(change->layout.fragments);

			whole->sites = lappend_int(whole->sites, site);
		}
		changes = lappend(changes, change);
	}

	foreach(cell, parents_first(changes))
	{
		if (!((LayoutChange *) lfirst(cell))->moves_rows)
			unmoved = lappend(unmoved, lfirst(cell));
	}
	store_layouts(unmoved, SITE_BIT(site), STORE_LOCKED);
	carry_out(changes, COMPANY_NONE);
	send_policies(site);
}

/* Returns whether the site had a copy. */
static bool
drop_copies(LayoutChange *change, int site, const char *name, bool is_gone)
{
	bool		had_copy = false;
	ListCell   *cell;

	foreach(cell, change->layout.fragments)
	{
		Fragment   *fragment = lfirst(cell);

		had_copy |= list_member_int(fragment->sites, site);
		fragment->sites = list_delete_int(fragment->sites, site);
		if (fragment->sites == NIL && is_gone)
			fragment->sites = list_make1_int(local_site());
		else if (fragment->sites == NIL)
			ereport(ERROR,
					errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("site \"%s\" holds the last copy of fragment \"%s\" of table \"%s\"",
						   name, fragment->name, get_rel_name(change->relid)),
					errhint("Give the table a layout without that site first."));
	}
	return had_copy;
}

/* No row moves, but copies that were behind a site that is gone must agree with its successor. */
void
layouts_remove_site(int site, const char *name)
{
	bool		is_gone = !SITE_IN(site, federation_require()->sites);
	List	   *changes = NIL;
	List	   *relids = NIL;
	List	   *torn = NIL;
	ListCell   *cell;

	foreach(cell, global_table_oids())
	{
		LayoutChange *change = current_layout(lfirst_oid(cell));

		if (is_gone)
		{
			torn = loss_leaves_remnants(&change->layout, site) ? lappend_oid(torn, change->relid) : torn;
			report_losses(change->relid, &change->layout, site, name);
			choose_successors(change->relid, &change->layout, site);
		}
		if (!drop_copies(change, site, name, is_gone))
			continue;
		changes = lappend(changes, change);
		relids = lappend_oid(relids, change->relid);
	}
	if (!is_gone)
		settle_copies(relids, MODES_NOT_SYNC);
	store_layouts(changes, federation_require()->sites & ~SITE_BIT(site), STORE_LOCKED);
	if (is_gone)
		(void) copy_from_firsts(storing_family(relids, MODES_NOT_SYNC), MODES_NOT_SYNC);
	foreach(cell, torn)
		drop_remnants(lfirst_oid(cell));
}

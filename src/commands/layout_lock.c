/*
 * layout_lock.c
 *		Locking tables for a change of layout, and choosing who can still use them.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/keys.h"
#include "catalog/objects.h"
#include "catalog/session.h"
#include "commands/arguments.h"
#include "commands/definition.h"
#include "commands/dry_run.h"
#include "commands/group_schema.h"
#include "commands/layout_steps.h"
#include "commands/locking.h"
#include "commands/online.h"
#include "commands/tablecmds.h"
#include "compat.h"
#include "storage/lmgr.h"
#include "transaction/site_sql.h"
#include "utils/lsyscache.h"

typedef struct TiedLocks
{
	List	   *relids;
	bool		may_be_online;
	LOCKMODE	mode;			/* as chosen */
} TiedLocks;

List *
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

	locks->mode = locks->may_be_online && online_is_worthwhile(with_groups(tied), NULL) ? ONLINE_LOCK : AccessExclusiveLock;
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

SiteSet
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

void
require_unused_by_session(Oid relid)
{
	Relation	rel = table_open(relid, NoLock);

	CheckTableNotInUse(rel, "change the layout of");
	table_close(rel, NoLock);
}

static bool
is_referenced(Oid relid)
{
	ListCell   *cell;

	foreach(cell, foreign_keys_of(relid))
	{
		if (((ForeignKey *) lfirst(cell))->parent.relid == relid)
			return true;
	}
	return false;
}

static bool
has_rows_at_several_sites(Oid relid)
{
	return pg_popcount64(sites_with_rows(relid, federation_require()->sites)) > 1;
}

/*
 * Could equal rows have to count once, with no key to find them by?  "change" is NULL for a table
 * that is merely tied.  So is the parent of a newcomer, which gets a copy wherever it has rows.
 */
static bool
may_unite_keyless_rows(Oid relid, const LayoutChange *change)
{
	ForeignKey *key = change ? new_parent_key(change) : NULL;
	bool		has_copies = key ? has_rows_at_several_sites(key->parent.relid) : change == NULL && is_referenced(relid);
	ListCell   *cell;

	foreach(cell, change ? change->layout.fragments : NIL)
		has_copies |= list_length(((Fragment *) lfirst(cell))->sites) > 1;
	return has_copies && primary_key_columns(relid) == NULL && has_rows_at_several_sites(relid);
}

Company
choose_company(List *wanted, List *tied, const char **obstacle)
{
	MoveSurvey	survey;
	ListCell   *cell;

	if (!are_in_use(tied) || !online_is_worthwhile(with_groups(tied), &survey))
		return COMPANY_NONE;
	*obstacle = survey.obstacle;
	foreach(cell, global_among(tied, false))
	{
		Oid			relid = lfirst_oid(cell);

		if (*obstacle == NULL && !get_rel_relispartition(relid) &&
			may_unite_keyless_rows(relid, find_layout_change(wanted, relid)))
			*obstacle = psprintf("Table \"%s\" has no primary key, and equal rows of several sites are to count once.",
								 get_rel_name(relid));
	}
	if (*obstacle != NULL)
		return COMPANY_READERS;
	return survey.is_published ? COMPANY_ALL_THEN_READERS : COMPANY_ALL;
}

static SiteSet
sites_with_any_rows(List *relids, SiteSet sites)
{
	SiteSet		found = 0;
	ListCell   *cell;

	foreach(cell, relids)
		found |= sites_with_rows(lfirst_oid(cell), sites & ~found);
	return found;
}

/* A site that has no rows of them is given none to send, unless some come before the lock. */
static SiteSet
lock_where_empty(List *relids)
{
	SiteSet		empty = other_sites() & ~sites_with_any_rows(relids, other_sites());

	lock_relations(empty, relids, AccessExclusiveLock, false);
	return (federation_require()->sites & ~empty) | sites_with_any_rows(relids, empty);
}

SiteSet
admit_only(Company company, List *tied)
{
	LOCKMODE	mode = company == COMPANY_NONE ? AccessExclusiveLock : ExclusiveLock;
	List	   *global = global_among(tied, true);

	if (includes_writers(company))
		return lock_where_empty(global_among(tied, false));
	lock_relations(federation_require()->sites, global_among(tied, false), mode, false);
	if (are_in_use(global))
		lock_tables_everywhere(company == COMPANY_NONE ? global : with_groups(global), mode);
	return 0;
}

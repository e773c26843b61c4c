/*
 * layout_sites.c
 *		The changes of layout that give a site a new role: as it joins, leaves or is promoted.
 */
#include "postgres.h"

#include "commands/group_remnants.h"
#include "commands/layout_steps.h"
#include "commands/layout_store.h"
#include "commands/locking.h"
#include "commands/replicas.h"
#include "commands/succession.h"
#include "replication/catch_up.h"
#include "utils/lsyscache.h"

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
		require_unused_by_session(lfirst_oid(cell));
		changes = lappend(changes, with_primary(lfirst_oid(cell), site));
	}
	store_layouts(changes, federation_require()->sites, STORE_LOCKED);
}

void
layouts_add_site(int site)
{
	List	   *relids = global_table_oids();
	List	   *changes = NIL;
	List	   *unmoved = NIL;
	ListCell   *cell;

	lock_relations(SITE_BIT(site), relids, AccessExclusiveLock, false);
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

/* Returns whether the sites had a copy. */
static bool
drop_copies(LayoutChange *change, const Departure *departure)
{
	bool		had_copy = false;
	ListCell   *cell;

	foreach(cell, change->layout.fragments)
	{
		Fragment   *fragment = lfirst(cell);
		SiteSet		leaving = holders_of(fragment) & departure->sites;

		had_copy |= leaving != 0;
		foreach_site(site, leaving)
			fragment->sites = list_delete_int(fragment->sites, site);
		if (fragment->sites == NIL && departure->is_loss)
			fragment->sites = list_make1_int(local_site());
		else if (fragment->sites == NIL)
			ereport(ERROR,
					errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("site \"%s\" holds the last copy of fragment \"%s\" of table \"%s\"",
						   departure->names[site_set_next(leaving, 0)], fragment->name, get_rel_name(change->relid)),
					errhint("Give the table a layout without that site first."));
	}
	return had_copy;
}

/* No row moves, but copies that were behind a site that is gone must agree with its successor. */
void
layouts_remove_sites(const Departure *departure)
{
	List	   *changes = NIL;
	List	   *relids = NIL;
	List	   *torn = NIL;
	ListCell   *cell;

	foreach(cell, global_table_oids())
	{
		LayoutChange *change = current_layout(lfirst_oid(cell));
		bool		has_new_first = false;

		if (departure->is_loss)
		{
			torn = loss_leaves_remnants(&change->layout, departure->sites) ? lappend_oid(torn, change->relid) : torn;
			report_losses(change->relid, &change->layout, departure);
			has_new_first = choose_successors(change->relid, &change->layout, departure->sites);
		}
		if (!drop_copies(change, departure) && !has_new_first)
			continue;
		changes = lappend(changes, change);
		relids = lappend_oid(relids, change->relid);
	}
	if (!departure->is_loss)
		settle_copies(relids, MODES_NOT_SYNC);
	store_layouts(changes, federation_require()->sites & ~departure->sites, STORE_LOCKED);
	if (departure->is_loss)
		(void) copy_from_firsts(storing_family(relids, MODES_NOT_SYNC), MODES_NOT_SYNC);
	foreach(cell, torn)
		drop_remnants(lfirst_oid(cell));
}

/*
 * layout.h
 *		Giving tables new layouts, at every site.
 */
#ifndef DDB_LAYOUT_H
#define DDB_LAYOUT_H

#include "catalog/keys.h"
#include "utils/portal.h"

typedef struct LayoutChange
{
	Oid			relid;
	Layout		layout;
	List	   *predicates;		/* as expressions, where they are new */

	List	   *new_groups;		/* NewGroups, if it splits the table */

	/* Worked out along the way. */
	Oid			parent;			/* under the new layout */
	bool		moves_rows;
	SiteSet		adopters;		/* sites that may have rows which no layout
								 * has placed */
	bool		was_global;
	SiteSet		unanalyzed;		/* sites that have erased its statistics */
	List	   *old_groups;		/* the tables that stored it, if it was split */
	Portal		old_rows;		/* over those */
} LayoutChange;

/* Called once all sites have these tables; also when a site is added.  May be NULL. */
extern void (*layouts_stored_hook) (List *relids);

extern void layout_init(void);

extern LayoutChange *make_layout_change(Oid relid, LayoutMethod method, List *fragments);

extern LayoutChange *find_layout_change(List *changes, Oid relid);

/* NULL unless the new layout is a derived one. */
extern ForeignKey *new_parent_key(const LayoutChange *change);
extern bool layouts_are_equal(const Layout *a, const Layout *b);

/* One fragment with every row; "sites" has the primary first. */
extern List *whole_table_at(List *sites);

/* One fragment for each of "sites", which it sorts. */
extern List *hash_fragments(const char *key, List *sites, int copies);
extern List *site_list(SiteSet set);
extern List *all_sites(void);

/* Checks the fragments' predicates.  "columns" has those that each fragment names, or is NIL. */
extern LayoutChange *predicate_change(Oid relid, LayoutMethod method, List *fragments, List *columns);

/* Raise 42P17 if a row could fit two of the predicates. */
extern void check_no_overlap(Relation rel, List *fragments, List *predicates, const char *column);

/* Check ownership, and lock all that foreign keys tie to the table, everywhere. */
extern List *layout_lock(Oid relid);

/* The same, but large tables stay in use, until a change has all but moved their rows. */
extern List *layout_lock_online(List *relids);

/* "tied" is the result of either. */
extern void layout_change(LayoutChange *change, List *tied);
extern void layouts_change(List *wanted, List *tied);

/* Make the site the primary of the table's fragments that it has a copy of. */
extern void layout_promote(Oid relid, int site, List *tied);

/* Make global the tables that are tied to this one: where they are, or as partitions. */
extern void layout_tie_tables(Oid relid);

/* Make these tables, whose rows are all here, ordinary again. */
extern void layout_withdraw(List *relids);

/* All global tables must exist at the site, and be locked at the others. */
extern void layouts_add_site(int site);

/* If the sites are lost, a fragment that only they held starts again here, empty. */
struct Departure;
extern void layouts_remove_sites(const struct Departure *departure);

#endif

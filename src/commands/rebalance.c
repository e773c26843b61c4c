/*
 * rebalance.c
 *		The SQL functions that bring a site into the layouts of many tables, or out of them.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "catalog/session.h"
#include "commands/arguments.h"
#include "commands/layout.h"
#include "commands/replicas.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* Is the table's layout to change? */
typedef bool (*LayoutTest) (const Layout *layout, SiteSet sites);

PG_FUNCTION_INFO_V1(ddb_rebalance);
PG_FUNCTION_INFO_V1(ddb_drain);

static SiteSet
sites_of_layout(const Layout *layout)
{
	SiteSet		sites = 0;
	ListCell   *cell;

	foreach(cell, layout->fragments)
		sites |= holders_of(lfirst(cell));
	return sites;
}

static List *
find_tables(LayoutTest test, SiteSet sites)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, global_table_oids())
	{
		Layout		layout;
		TransactionId xmin;

		if (layout_read(lfirst_oid(cell), &layout, &xmin) && layout.method != LAYOUT_GROUP &&
			!get_rel_relispartition(lfirst_oid(cell)) && test(&layout, sites))
			relids = lappend_oid(relids, lfirst_oid(cell));
	}
	return relids;
}

/* Layouts can change until the locks are held, and not after. */
static List *
lock_tables(LayoutTest test, SiteSet sites, List **tied)
{
	List	   *locked = find_tables(test, sites);
	List	   *relids;

	if (locked == NIL)
		return NIL;
	*tied = layout_lock_online(locked);
	relids = find_tables(test, sites);
	if (list_difference_oid(relids, locked) != NIL)
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to a concurrent layout change"),
				errhint("The transaction might succeed if retried."));
	return relids;
}

static LayoutChange *
rehash(Oid relid, SiteSet sites)
{
	GlobalTable *table = table_require(relid);
	int			copies = list_length(((Fragment *) linitial(table->fragments))->sites);
	char	   *key = get_attname(relid, (AttrNumber) bms_singleton_member(table->placement_columns), false);

	return predicate_change(relid, LAYOUT_HASH,
							hash_fragments(key, site_list(sites), Min(copies, pg_popcount64(sites))), NIL);
}

static bool
is_hashed_without(const Layout *layout, SiteSet sites)
{
	return layout->method == LAYOUT_HASH && (sites & ~sites_of_layout(layout)) != 0;
}

Datum
ddb_rebalance(PG_FUNCTION_ARGS)
{
	SiteSet		sites = PG_ARGISNULL(0) ? federation_require()->sites :
		SITE_BIT(site_lookup(text_to_cstring(PG_GETARG_TEXT_PP(0)), false));
	List	   *changes = NIL;
	List	   *tied = NIL;
	ListCell   *cell;

	foreach(cell, lock_tables(is_hashed_without, sites, &tied))
		changes = lappend(changes,
						  rehash(lfirst_oid(cell),
								 (table_require(lfirst_oid(cell))->holders | sites) & federation_require()->sites));
	if (changes != NIL)
		layouts_change(changes, tied);
	PG_RETURN_VOID();
}

/* A table that is everywhere loses its copy when the site is removed. */
static bool
is_stored_at(const Layout *layout, SiteSet sites)
{
	return layout->method != LAYOUT_EVERYWHERE && (sites_of_layout(layout) & sites) != 0;
}

/* One of "candidates", or none; by preference one that has rows of the table, and then this one. */
static SiteSet
choose_heir(SiteSet candidates, SiteSet holders)
{
	if ((candidates & holders) != 0)
		candidates &= holders;
	return SITE_IN(local_site(), candidates) ? SITE_BIT(local_site()) : site_set_first(candidates);
}

static void
leave_fragment(Fragment *fragment, int site, int successor, SiteSet holders)
{
	SiteSet		candidates = federation_require()->sites & ~holders_of(fragment);
	int			heir = successor;

	if (!list_member_int(fragment->sites, site))
		return;
	if (heir == NO_SITE && (list_length(fragment->sites) == 1 || fragment->replication == REPLICATE_MAJORITY))
		heir = site_set_next(choose_heir(candidates, holders), 0);
	fragment->sites = list_delete_int(fragment->sites, site);
	if (heir != NO_SITE && SITE_IN(heir, candidates))
		fragment->sites = lappend_int(fragment->sites, heir);
	check_copies_suffice(fragment);
}

static Bitmapset *
columns_of_fragment(const GlobalTable *table, const char *name)
{
	Bitmapset  *columns = NULL;
	ListCell   *group;
	ListCell   *cell;

	foreach(group, table->groups)
	{
		foreach(cell, ((ColumnGroup *) lfirst(group))->rows->fragments)
		{
			if (strcmp(((Fragment *) lfirst(cell))->name, name) == 0)
				columns = bms_add_members(columns, ((ColumnGroup *) lfirst(group))->columns);
		}
	}
	return columns;
}

/* Stored predicates are written for pinned settings. */
static LayoutChange *
split_again(const GlobalTable *table, List *fragments)
{
	int			nest_level = settings_pin();
	List	   *columns = NIL;
	LayoutChange *change;
	ListCell   *cell;

	foreach(cell, fragments)
		columns = lappend(columns, columns_of_fragment(table, ((Fragment *) lfirst(cell))->name));
	change = predicate_change(table->relid, LAYOUT_PREDICATE, fragments, columns);
	settings_unpin(nest_level);
	return change;
}

static LayoutChange *
change_without(Oid relid, int site, int successor)
{
	Layout		layout = layout_require(relid);
	SiteSet		others = sites_of_layout(&layout) & ~SITE_BIT(site);
	ListCell   *cell;

	if (layout.method == LAYOUT_HASH && successor != NO_SITE)
		return rehash(relid, others | SITE_BIT(successor));
	if (layout.method == LAYOUT_HASH)
		return rehash(relid, others ? others : choose_heir(federation_require()->sites & ~SITE_BIT(site), 0));
	foreach(cell, layout.fragments)
		leave_fragment(lfirst(cell), site, successor, others);
	return layout.method == LAYOUT_SPLIT ? split_again(table_require(relid), layout.fragments) :
		make_layout_change(relid, layout.method, layout.fragments);
}

Datum
ddb_drain(PG_FUNCTION_ARGS)
{
	int			site = site_lookup(TextDatumGetCString(required_argument(fcinfo, 0, "site")), false);
	int			successor = PG_ARGISNULL(1) ? NO_SITE : site_lookup(text_to_cstring(PG_GETARG_TEXT_PP(1)), false);
	List	   *changes = NIL;
	List	   *tied = NIL;
	List	   *relids = lock_tables(is_stored_at, SITE_BIT(site), &tied);
	SiteSet		others = federation_require()->sites & ~SITE_BIT(site);
	ListCell   *cell;

	if (others == 0 || (successor != NO_SITE && !SITE_IN(successor, others)))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the rows of site \"%s\" need another site to go to", site_name(site)));
	foreach(cell, relids)
		changes = lappend(changes, change_without(lfirst_oid(cell), site, successor));
	if (changes != NIL)
		layouts_change(changes, tied);
	PG_RETURN_VOID();
}

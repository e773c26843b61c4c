/*
 * table.c
 *		The cache of global tables.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/partitions.h"
#include "catalog/store.h"
#include "catalog/keys.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

typedef struct TableEntry
{
	Oid			relid;
	GlobalTable *table;			/* NULL until it is needed */
} TableEntry;

/* A statement asks about the same table several times. */
static Oid	last_relid = InvalidOid;
static TableEntry *last_entry = NULL;

static uint64 cached_generation = 0;
static MemoryContext cache_context = NULL;
static HTAB *entries = NULL;	/* NULL if no table is global */

/* Indexes are replaced and dropped without any change to ddb's catalog. */
static void
on_relation_change(Datum arg, Oid relid)
{
	if (entries != NULL && hash_search(entries, &relid, HASH_FIND, NULL) != NULL)
		keys_generation++;
}

void
table_cache_init(void)
{
	CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
}

List *
global_table_oids(void)
{
	List	   *relids = NIL;
	ListCell   *cell;

	if (federation_get() == NULL)
		return NIL;
	foreach(cell, catalog_read_all(CATALOG_LAYOUT))
		relids = lappend_oid(relids, DatumGetObjectId(((CatalogRow *) lfirst(cell))->values[0]));
	return relids;
}

/* Those of a derived layout are its root's. */
static int
modes_of_layout(const CatalogRow *row)
{
	while (row != NULL && !row->isnull[2])
	{
		Oid			key = get_relation_constraint_oid(DatumGetObjectId(row->values[0]),
													  TextDatumGetCString(row->values[2]), true);

		row = catalog_read_one(CATALOG_LAYOUT,
							   GetSysCacheOid1(CONSTROID, Anum_pg_constraint_confrelid,
											   ObjectIdGetDatum(key)));
	}
	return row ? DatumGetInt32(row->values[LAYOUT_MODES]) : 0;
}

List *
tables_with_modes(int modes)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, modes_in_use() & modes ? catalog_read_all(CATALOG_LAYOUT) : NIL)
	{
		CatalogRow *row = lfirst(cell);
		Oid			relid = DatumGetObjectId(row->values[0]);

		if (row->isnull[3] && get_rel_relkind(relid) == RELKIND_RELATION &&
			(modes_of_layout(row) & modes))
			relids = lappend_oid(relids, relid);
	}
	return relids;
}

List *
fragments_held_here(int modes)
{
	List	   *fragments = NIL;
	ListCell   *table;
	ListCell   *cell;

	foreach(table, tables_with_modes(modes))
	{
		Layout		layout;
		TransactionId xmin;

		if (!layout_read(lfirst_oid(table), &layout, &xmin))
			continue;
		foreach(cell, layout.fragments)
		{
			Fragment   *fragment = lfirst(cell);

			if ((MODE_BIT(fragment->replication) & modes) && SITE_IN(local_site(), holders_of(fragment)))
				fragments = lappend(fragments, fragment);
		}
	}
	return fragments;
}

static void
reset_cache(void)
{
	uint64		generation = catalog_generation;
	List	   *relids = global_table_oids();
	HASHCTL		control = {.keysize = sizeof(Oid),.entrysize = sizeof(TableEntry)};
	ListCell   *cell;

	catalog_retire(cache_context);
	cache_context = NULL;
	entries = NULL;
	last_relid = InvalidOid;
	if (relids != NIL)
	{
		control.hcxt = cache_context =
			AllocSetContextCreate(CacheMemoryContext, "ddb tables", ALLOCSET_SMALL_SIZES);
		entries = hash_create("ddb tables", list_length(relids), &control,
							  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	foreach(cell, relids)
		((TableEntry *) hash_search(entries, &lfirst_oid(cell), HASH_ENTER, NULL))->table = NULL;
	cached_generation = generation;
}

static pg_noinline TableEntry *
search_entries(Oid relid)
{
	if (cached_generation != catalog_generation)
		reset_cache();
	last_entry = entries ? hash_search(entries, &relid, HASH_FIND, NULL) : NULL;
	last_relid = relid;
	return last_entry;
}

/* Every statement comes here several times, also on ordinary tables. */
static inline TableEntry *
find_entry(Oid relid)
{
	if (relid < FirstNormalObjectId)
		return NULL;
	return relid == last_relid && cached_generation == catalog_generation ? last_entry : search_entries(relid);
}

bool
table_is_global(Oid relid)
{
	return find_entry(relid) != NULL;
}

SiteSet
holders_of(const Fragment *fragment)
{
	SiteSet		holders = 0;
	ListCell   *cell;

	foreach(cell, fragment->sites)
		holders |= SITE_BIT(lfirst_int(cell));
	return holders;
}

static Home
home_of_fragment(const Fragment *fragment)
{
	Home		home = {.first = linitial_int(fragment->sites),.holders = holders_of(fragment)};

	home.replication = list_length(fragment->sites) > 1 ? fragment->replication : REPLICATE_SYNC;
	if (MODE_BIT(home.replication) & MODES_THAT_LAG)
		home.sites = SITE_BIT(home.first);
	else if (home.replication == REPLICATE_MERGE && SITE_IN(local_site(), home.holders))
		home.sites = SITE_BIT(local_site());
	else
		home.sites = view_of_copies(home.replication, home.holders);
	home.primary = SITE_IN(home.first, home.sites) ? home.first : site_set_next(home.sites, 0);
	if (home.replication == REPLICATE_MERGE)
		home.sites = SITE_BIT(home.primary);
	return home;
}

static int
find_or_add_home(GlobalTable *table, const Fragment *fragment)
{
	Home		home = home_of_fragment(fragment);
	int			number = table->nhomes;
	int			here = local_site();

	for (int i = 0; i < table->nhomes; i++)
	{
		if (table->homes[i].first == home.first && table->homes[i].holders == home.holders &&
			table->homes[i].replication == home.replication)
			return i;
	}

	table->homes[table->nhomes++] = home;
	table->sites |= home.sites;
	table->holders |= home.holders;
	table->modes |= MODE_BIT(home.replication);
	table->is_logged |= home.primary == here && (MODE_BIT(home.replication) & MODES_WITH_LOG);
	table->all_homes = bms_add_member(table->all_homes, number);
	if (SITE_IN(here, home.holders))
		table->stored_homes = bms_add_member(table->stored_homes, number);
	if (SITE_IN(here, home.sites))
		table->local_homes = bms_add_member(table->local_homes, number);
	if (SITE_IN(here, laggards_of(&home)))
		table->lagging_homes = bms_add_member(table->lagging_homes, number);
	if (SITE_IN(here, sites_showing(&home, true)))
		table->readable_homes = bms_add_member(table->readable_homes, number);
	return number;
}

static void
assign_homes(GlobalTable *table, List *fragments)
{
	ListCell   *cell;

	table->fragments = fragments;
	table->fragment_homes = palloc(list_length(fragments) * sizeof(int));
	table->homes = palloc(list_length(fragments) * sizeof(Home));
	foreach(cell, fragments)
		table->fragment_homes[foreach_current_index(cell)] = find_or_add_home(table, lfirst(cell));
}

PredicateSet *
predicates_analyze(TupleDesc desc, List *predicates)
{
	static const Oid hash_arguments[] = {ANYELEMENTOID, INT4OID};

	return predicate_set_build(desc, predicates, catalog_function("hash_bucket", 2, hash_arguments));
}

static void
set_predicates(GlobalTable *table, List *predicates)
{
	ListCell   *cell;

	table->predicate_exprs = predicates;
	table->predicates = predicates_analyze(table->desc, predicates);
	foreach(cell, pull_var_clause((Node *) predicates, 0))
		table->placement_columns = bms_add_member(table->placement_columns,
												  lfirst_node(Var, cell)->varattno);
}

static void
load_predicates(GlobalTable *table, Relation rel)
{
	List	   *predicates = predicates_read(rel, table->fragments);

	if (list_length(predicates) > 1 || linitial(predicates) != NULL)
		set_predicates(table, predicates);
}

/* NIL, or the tests that the reference is not null. */
static List *
reference_tests(const GlobalTable *table, const ForeignKey *key)
{
	List	   *tests = NIL;

	for (int attnum = -1; (attnum = bms_next_member(key->child.columns, attnum)) >= 0;)
	{
		if (!column_has_no_nulls(table->desc, attnum))
			tests = lappend(tests, column_is_not_null(table->desc, attnum));
	}
	return tests;
}

/* The parent's predicates over the child's columns; nulls go to the first. */
static List *
inherited_predicates(const GlobalTable *table, const ForeignKey *key)
{
	List	   *predicates = foreign_key_translate(key, table->parent->predicate_exprs);
	List	   *tests = reference_tests(table, key);
	ListCell   *cell;

	foreach(cell, predicates)
	{
		if (tests == NIL || lfirst(cell) == NULL)
			continue;
		if (foreach_current_index(cell) == 0)
			lfirst(cell) = make_orclause(list_make2(make_notclause(make_ands_explicit(tests)),
													lfirst(cell)));
		else
			lfirst(cell) = make_andclause(lappend(list_copy(tests), lfirst(cell)));
	}
	return predicates;
}

static void
load_parent(GlobalTable *table)
{
	ForeignKey *key = foreign_key_load(get_relation_constraint_oid(table->relid,
																   table->layout.parent_key,
																   false));

	check_stack_depth();
	table->parent = table_get(key->parent.relid);
	if (table->parent == NULL)
		elog(ERROR, "parent of global table \"%s\" is not global", get_rel_name(table->relid));
	assign_homes(table, table->parent->fragments);

	if (table->nhomes == 1)
		return;
	if (key_carries_placement(table->parent, key))
		set_predicates(table, inherited_predicates(table, key));
	else
	{
		table->follows_parent = true;
		table->placement_columns = key->child.columns;
	}
}

/* A group's own fragments have the same names, in the same order. */
static List *
fragments_of_group(List *fragments, Oid group)
{
	List	   *own = layout_require(group).fragments;
	List	   *found = NIL;
	ListCell   *cell;

	foreach(cell, fragments)
	{
		if (list_length(found) < list_length(own) &&
			strcmp(((Fragment *) lfirst(cell))->name,
				   ((Fragment *) list_nth(own, list_length(found)))->name) == 0)
			found = lappend(found, lfirst(cell));
	}
	return found;
}

static void
load_groups(GlobalTable *table, Relation rel)
{
	ListCell   *cell;

	foreach(cell, table->layout.groups)
	{
		GlobalTable *rows = palloc0(sizeof(GlobalTable));

		rows->relid = table->relid;
		rows->desc = table->desc;
		assign_homes(rows, fragments_of_group(table->layout.fragments, lfirst_oid(cell)));
		load_predicates(rows, rel);
		table->modes |= rows->modes;
		table->groups = lappend(table->groups, column_group_load(lfirst_oid(cell), rows));
		table->placement_columns = bms_add_members(table->placement_columns,
												   rows->placement_columns);
	}
	assign_homes(table, first_group(table)->rows->fragments);
	table->stored_homes = table->local_homes = table->lagging_homes = table->readable_homes = NULL;
	table->is_logged = false;
	table->predicates = first_group(table)->rows->predicates;
	table->predicate_exprs = predicates_read(rel, table->layout.fragments);
}

/* NULL if the layout is gone. */
static GlobalTable *
build_table(Oid relid)
{
	Relation	rel = table_open(relid, AccessShareLock);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb table",
												  ALLOCSET_START_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	GlobalTable *table = palloc0(sizeof(GlobalTable));

	/* Folding a predicate runs its functions, which are the owner's to run. */
	SavedRole	role = role_assume(rel->rd_rel->relowner);
	int			nest_level = settings_pin();

	table->relid = relid;
	table->context = context;
	table->desc = CreateTupleDescCopyConstr(RelationGetDescr(rel));
	load_partitions(table, rel);
	if (!layout_read(relid, &table->layout, &table->layout_xmin))
		table = NULL;
	else if (table->layout.method == LAYOUT_DERIVED)
		load_parent(table);
	else if (table->layout.method == LAYOUT_SPLIT)
		load_groups(table, rel);
	else
	{
		assign_homes(table, table->layout.fragments);
		load_predicates(table, rel);
	}

	settings_unpin(nest_level);
	role_restore(role);
	MemoryContextSwitchTo(caller);
	table_close(rel, AccessShareLock);
	return table;
}

static pg_noinline GlobalTable *
load_table(Oid relid)
{
	for (;;)
	{
		TableEntry *entry = find_entry(relid);
		uint64		generation = cached_generation;
		GlobalTable *table;

		if (entry == NULL || entry->table != NULL)
			return entry ? entry->table : NULL;

		/* Building takes locks, and so may learn of a change. */
		table = build_table(relid);
		if (generation != catalog_generation)
			continue;
		if (table != NULL)
			MemoryContextSetParent(table->context, cache_context);
		return entry->table = table;
	}
}

GlobalTable *
table_get(Oid relid)
{
	TableEntry *entry = find_entry(relid);

	return entry == NULL ? NULL : entry->table ? entry->table : load_table(relid);
}

GlobalTable *
table_require(Oid relid)
{
	GlobalTable *table = table_get(relid);

	if (table == NULL)
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a global table", get_rel_name(relid)));
	return table;
}

static uint64
read_next_xid(void)
{
	return ReadNextTransactionId();
}

static bool
had_layout_under(Oid relid, Snapshot snapshot)
{
	CatalogScan scan;
	bool		found;

	catalog_scan_begin(&scan, CATALOG_LAYOUT, snapshot, BTEqualStrategyNumber, ObjectIdGetDatum(relid));
	found = catalog_scan_next(&scan);
	catalog_scan_end(&scan);
	return found;
}

static bool
snapshot_may_predate_layouts(Snapshot snapshot)
{
	/* All changes that this backend knows of have earlier xids. */
	static CatalogMemo horizon = {read_next_xid};

	return snapshot->snapshot_type == SNAPSHOT_MVCC &&
		TransactionIdPrecedes(snapshot->xmin, (TransactionId) catalog_recall(&horizon));
}

bool
snapshot_predates_layout(Snapshot snapshot, Oid relid)
{
	if (!snapshot_may_predate_layouts(snapshot) || relid < FirstNormalObjectId || federation_get() == NULL)
		return false;
	if (!table_is_global(relid))
		return had_layout_under(relid, snapshot);
	for (const GlobalTable *table = table_get(relid); table != NULL; table = table->parent)
	{
		if (TransactionIdIsNormal(table->layout_xmin) &&
			XidInMVCCSnapshot(table->layout_xmin, snapshot) &&
			!TransactionIdIsCurrentTransactionId(table->layout_xmin))
			return true;
	}
	return false;
}

void
table_check_snapshot(Oid relid, Snapshot snapshot)
{
	if (snapshot_predates_layout(snapshot, relid))
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to a concurrent layout change of \"%s\"", get_rel_name(relid)),
				errhint("The transaction might succeed if retried."));
}

Var *
column_var(TupleDesc desc, AttrNumber attnum)
{
	Form_pg_attribute attr = TupleDescAttr(desc, attnum - 1);

	return makeVar(1, attnum, attr->atttypid, attr->atttypmod, attr->attcollation, 0);
}

Expr *
column_is_not_null(TupleDesc desc, AttrNumber attnum)
{
	NullTest   *test = makeNode(NullTest);

	test->arg = (Expr *) column_var(desc, attnum);
	test->nulltesttype = IS_NOT_NULL;
	test->location = -1;
	return (Expr *) test;
}

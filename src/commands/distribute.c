/*
 * distribute.c
 *		The SQL functions that state a table's layout.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partitions.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "commands/arguments.h"
#include "commands/group_layout.h"
#include "commands/layout.h"
#include "commands/replicas.h"
#include "compat.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* The fields of type ddb.fragment. */
typedef enum FragmentField
{
	FIELD_NAME = 1,
	FIELD_SITES,
	FIELD_PREDICATE,
	FIELD_COLUMNS,
	FIELD_REPLICATION
} FragmentField;

PG_FUNCTION_INFO_V1(ddb_distribute);
PG_FUNCTION_INFO_V1(ddb_distribute_by_hash);
PG_FUNCTION_INFO_V1(ddb_distribute_by_parent);
PG_FUNCTION_INFO_V1(ddb_replicate);
PG_FUNCTION_INFO_V1(ddb_undistribute);

static Datum
required_field(HeapTupleHeader value, FragmentField field, const char *name)
{
	bool		isnull;
	Datum		datum = GetAttributeByNum(value, field, &isnull);

	require_not_null(isnull, name);
	return datum;
}

static Fragment *
read_fragment(HeapTupleHeader value)
{
	Fragment   *fragment = palloc0(sizeof(Fragment));
	bool		isnull;
	Datum		predicate = GetAttributeByNum(value, FIELD_PREDICATE, &isnull);

	fragment->predicate = isnull ? NULL : TextDatumGetCString(predicate);
	fragment->name = TextDatumGetCString(required_field(value, FIELD_NAME, "name"));
	if (fragment->predicate != NULL && strlen(fragment->predicate) > MAX_PREDICATE_BYTES)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the predicate of fragment \"%s\" is longer than %d bytes", fragment->name, MAX_PREDICATE_BYTES),
				errhint("Use ranges, or put the values in a table and use ddb.distribute_by_parent()."));
	fragment->sites = sites_argument(required_field(value, FIELD_SITES, "sites"));
	fragment->replication =
		replication_by_name(TextDatumGetCString(required_field(value, FIELD_REPLICATION, "replication")));
	check_copies_suffice(fragment);
	return fragment;
}

/* NULL if it has them all. */
static Bitmapset *
read_columns(Oid relid, HeapTupleHeader value)
{
	bool		isnull;
	Datum		names = GetAttributeByNum(value, FIELD_COLUMNS, &isnull);

	return isnull ? NULL : columns_argument(relid, names, "columns");
}

static int
compare_fragment_names(const ListCell *a, const ListCell *b)
{
	return strcmp(((Fragment *) lfirst(a))->name, ((Fragment *) lfirst(b))->name);
}

static void
check_names_differ(List *fragments)
{
	Fragment   *previous = NULL;
	ListCell   *cell;

	fragments = list_copy(fragments);
	list_sort(fragments, compare_fragment_names);
	foreach(cell, fragments)
	{
		Fragment   *fragment = lfirst(cell);

		if (previous != NULL && strcmp(previous->name, fragment->name) == 0)
			ereport(ERROR,
					errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("two fragments are named \"%s\"", fragment->name));
		previous = fragment;
	}
}

/* "column" is one that they share, or NULL if they have all. */
void
check_no_overlap(Relation rel, List *fragments, List *predicates, const char *column)
{
	char	   *where = column ? psprintf(" in column \"%s\"", column) : "";
	Fragment   *rest = NULL;
	int			first;
	int			second;
	char	   *example;
	ListCell   *cell;

	foreach(cell, fragments)
	{
		Fragment   *fragment = lfirst(cell);

		if (rest != NULL && fragment->predicate == NULL)
			ereport(ERROR,
					errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
					errmsg("fragments \"%s\" and \"%s\" overlap%s, as neither has a predicate",
						   rest->name, fragment->name, where),
					errhint("To store rows at several sites, list them all in one fragment."));
		rest = fragment->predicate == NULL ? fragment : rest;
	}
	if (predicate_set_find_overlap(predicates_analyze(RelationGetDescr(rel), predicates),
								   &first, &second, &example))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("fragments \"%s\" and \"%s\" overlap%s",
					   ((Fragment *) list_nth(fragments, first))->name,
					   ((Fragment *) list_nth(fragments, second))->name, where),
				errdetail("A row with %s fits both.", example));
}

LayoutChange *
predicate_change(Oid relid, LayoutMethod method, List *fragments, List *columns)
{
	LayoutChange *change = make_layout_change(relid, method, fragments);
	Relation	rel = table_open(relid, NoLock);
	ListCell   *cell;

	foreach(cell, fragments)
	{
		Fragment   *fragment = lfirst(cell);
		Node	   *predicate = fragment->predicate ? predicate_parse(rel, fragment->predicate) : NULL;

		change->predicates = lappend(change->predicates, predicate);
		if (predicate != NULL)
			fragment->predicate = predicate_deparse(rel, predicate);
	}
	plan_groups(change, rel, columns);
	if (change->layout.method == LAYOUT_PREDICATE)
		check_no_overlap(rel, fragments, change->predicates, NULL);
	foreach(cell, change->new_groups)
	{
		NewGroup   *group = lfirst(cell);

		check_no_overlap(rel, group->fragments, group->predicates, group->first_column);
	}
	check_groups_are_complete(change, rel);
	table_close(rel, NoLock);
	return change;
}

Datum
ddb_distribute(PG_FUNCTION_ARGS)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");
	List	   *values = array_argument(required_argument(fcinfo, 1, "fragments"), "fragments");
	List	   *fragments = NIL;
	List	   *columns = NIL;
	List	   *tied;
	ListCell   *cell;

	if (list_length(values) > MAX_FRAGMENTS)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a table can have at most %d fragments", MAX_FRAGMENTS));

	tied = layout_lock_online(list_make1_oid(relid));
	foreach(cell, values)
	{
		HeapTupleHeader value = DatumGetHeapTupleHeader(PointerGetDatum(lfirst(cell)));

		fragments = lappend(fragments, read_fragment(value));
		columns = lappend(columns, read_columns(relid, value));
	}
	check_names_differ(fragments);
	layout_change(predicate_change(relid, LAYOUT_PREDICATE, fragments, columns), tied);
	PG_RETURN_VOID();
}

static int
compare_site_names(const ListCell *a, const ListCell *b)
{
	return strcmp(site_name(lfirst_int(a)), site_name(lfirst_int(b)));
}

List *
site_list(SiteSet set)
{
	List	   *sites = NIL;

	foreach_site(site, set)
		sites = lappend_int(sites, site);
	return sites;
}

List *
all_sites(void)
{
	return site_list(federation_require()->sites);
}

List *
hash_fragments(const char *key, List *sites, int copies)
{
	int			nsites = list_length(sites);
	List	   *fragments = NIL;

	/* The same sites give the same layout, in whatever order they are listed. */
	list_sort(sites, compare_site_names);
	for (int bucket = 0; bucket < nsites; bucket++)
	{
		Fragment   *fragment = palloc0(sizeof(Fragment));

		fragment->name = psprintf("hash_%d", bucket);
		fragment->predicate = psprintf("ddb.hash_bucket(%s, %d) OPERATOR(pg_catalog.=) %d",
									   quote_identifier(key), nsites, bucket);
		for (int copy = 0; copy < copies; copy++)
			fragment->sites = lappend_int(fragment->sites,
										  list_nth_int(sites, (bucket + copy) % nsites));
		fragments = lappend(fragments, fragment);
	}
	return fragments;
}

Datum
ddb_distribute_by_hash(PG_FUNCTION_ARGS)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");
	char	   *key = TextDatumGetCString(required_argument(fcinfo, 1, "key"));
	int			copies = DatumGetInt32(required_argument(fcinfo, 3, "copies"));
	List	   *tied = layout_lock_online(list_make1_oid(relid));
	List	   *sites = PG_ARGISNULL(2) ? all_sites() : sites_argument(PG_GETARG_DATUM(2));
	int			nsites = list_length(sites);

	(void) hashable_type(get_atttype(relid, require_column(relid, key)));
	if (copies < 1 || copies > nsites)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("copies must be between 1 and the number of sites, %d", nsites));

	layout_change(predicate_change(relid, LAYOUT_HASH, hash_fragments(key, sites, copies), NIL), tied);
	PG_RETURN_VOID();
}

static ForeignKey *
key_to_parent(Oid relid, Oid parent, const char *name)
{
	List	   *keys = NIL;
	ListCell   *cell;

	foreach(cell, foreign_keys_of(relid))
	{
		ForeignKey *key = lfirst(cell);

		if (key->child.relid == relid && key->parent.relid == parent &&
			(name == NULL || strcmp(key->name, name) == 0))
			keys = lappend(keys, key);
	}
	if (keys == NIL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table \"%s\" has no foreign key%s that references \"%s\"", get_rel_name(relid),
					   name ? psprintf(" \"%s\"", name) : "", get_rel_name(parent)));
	if (list_length(keys) > 1)
		ereport(ERROR,
				errcode(ERRCODE_AMBIGUOUS_PARAMETER),
				errmsg("table \"%s\" has several foreign keys that reference \"%s\"",
					   get_rel_name(relid), get_rel_name(parent)),
				errhint("Name one with foreign_key => '%s'.", ((ForeignKey *) linitial(keys))->name));
	return linitial(keys);
}

Datum
ddb_distribute_by_parent(PG_FUNCTION_ARGS)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");
	Oid			parent = relation_argument(fcinfo, 1, "parent");
	List	   *tied = layout_lock_online(list_make1_oid(relid));
	ForeignKey *key = key_to_parent(relid, parent,
									PG_ARGISNULL(2) ? NULL : NameStr(*PG_GETARG_NAME(2)));
	LayoutChange *change = make_layout_change(relid, LAYOUT_DERIVED, NIL);

	if (!key->is_validated)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("foreign key \"%s\" is not validated, so a row may have no parent", key->name),
				errhint("Use ALTER TABLE ... VALIDATE CONSTRAINT first."));
	change->layout.parent_key = key->name;
	layout_change(change, tied);
	PG_RETURN_VOID();
}

Datum
ddb_replicate(PG_FUNCTION_ARGS)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");
	Replication mode = replication_by_name(TextDatumGetCString(required_argument(fcinfo, 1, "replication")));
	List	   *tied = layout_lock_online(list_make1_oid(relid));
	List	   *fragments = whole_table_at(lcons_int(local_site(), list_delete_int(all_sites(), local_site())));

	((Fragment *) linitial(fragments))->replication = mode;
	check_copies_suffice(linitial(fragments));
	layout_change(make_layout_change(relid, LAYOUT_EVERYWHERE, fragments), tied);
	PG_RETURN_VOID();
}

/* Another of the tied tables that has been given a layout of its own, if there is one. */
static Oid
table_with_own_layout(List *tied, Oid relid)
{
	ListCell   *cell;

	foreach(cell, tied)
	{
		LayoutMethod method = table_require(lfirst_oid(cell))->layout.method;

		if (method != LAYOUT_TIED && method != LAYOUT_DERIVED && partition_root(lfirst_oid(cell)) != relid)
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

static LayoutChange *
gathering_here(Oid relid)
{
	return make_layout_change(relid, LAYOUT_TIED, whole_table_at(list_make1_int(local_site())));
}

/* Partitions and derived tables come along by themselves. */
static List *
gatherings_of_others(List *tied, Oid relid)
{
	List	   *changes = NIL;
	ListCell   *cell;

	foreach(cell, tied)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		require_ownership(table->relid);
		if (table->relid != relid && table->layout.method == LAYOUT_TIED && table->holders != SITE_BIT(local_site()) &&
			!get_rel_relispartition(table->relid))
			changes = lappend(changes, gathering_here(table->relid));
	}
	return changes;
}

/* All rows move in one change, since a second would find the tables locked. */
Datum
ddb_undistribute(PG_FUNCTION_ARGS)
{
	Oid			relid = relation_argument(fcinfo, 0, "relation");
	List	   *tied = layout_lock_online(list_make1_oid(relid));
	Oid			anchor;

	(void) table_require(relid);
	anchor = table_with_own_layout(tied, relid);
	layouts_change(lcons(gathering_here(relid), OidIsValid(anchor) ? NIL : gatherings_of_others(tied, relid)), tied);
	if (OidIsValid(anchor))
		ereport(NOTICE,
				errmsg("table \"%s\" is stored whole here, but stays global", get_rel_name(relid)),
				errdetail("Foreign keys tie it to global table \"%s\".", get_rel_name(anchor)));
	else
		layout_withdraw(tied);
	PG_RETURN_VOID();
}

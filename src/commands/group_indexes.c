/*
 * group_indexes.c
 *		The indexes of a split table, as its column groups have them.
 *
 * An index is built in each group that has all its columns.  One that spans groups
 * is built nowhere, unless it is unique; see catalog/group_keys.h.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/session.h"
#include "commands/defrem.h"
#include "commands/duplicates.h"
#include "commands/group_schema.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

typedef struct IndexShape
{
	Oid			oid;
	char	   *name;
	bool		is_primary;
	bool		is_unique;
	bool		is_deferrable;
	const UniqueKey *digested;	/* its key, if that is kept as a digest */
	char	   *definition;		/* from USING on */
	Bitmapset  *columns;
} IndexShape;

DDB_NORETURN static void
refuse_key(Oid relid, const char *key, const char *reason)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("table \"%s\" cannot have both vertical fragments and key \"%s\"",
				   get_rel_name(relid), key),
			errdetail_internal("%s", reason));
}

static char *
index_opening(const IndexShape *shape, const char *name, Oid relid)
{
	return psprintf("CREATE %sINDEX %s ON %s ", shape->is_unique ? "UNIQUE " : "",
					quote_identifier(name), qualified_relation_name(relid));
}

static IndexShape *
shape_of(Relation rel, Relation index)
{
	IndexShape *shape = palloc0(sizeof(IndexShape));
	int			nest_level = settings_pin();
	Datum		oid = ObjectIdGetDatum(RelationGetRelid(index));
	char	   *sql = TextDatumGetCString(DirectFunctionCall1(pg_get_indexdef, oid));

	shape->oid = RelationGetRelid(index);
	shape->name = get_rel_name(shape->oid);
	shape->is_primary = index->rd_index->indisprimary;
	shape->is_unique = index->rd_index->indisunique;
	shape->definition = sql + strlen(index_opening(shape, shape->name, RelationGetRelid(rel)));
	settings_unpin(nest_level);

	/* The split table's own writer checks it. */
	shape->is_deferrable = !index->rd_index->indimmediate;
	shape->is_unique &= !shape->is_deferrable;

	shape->columns = add_expr_columns(NULL,
									  (Node *) list_concat(RelationGetIndexExpressions(index),
														   RelationGetIndexPredicate(index)),
									  RelationGetNumberOfAttributes(rel));
	for (int i = 0; i < index->rd_index->indnatts; i++)
	{
		if (index->rd_index->indkey.values[i] != 0)
			shape->columns = bms_add_member(shape->columns, index->rd_index->indkey.values[i]);
	}
	return shape;
}

static List *
shapes_of(Oid relid)
{
	Relation	rel = table_open(relid, AccessShareLock);
	List	   *shapes = NIL;
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation	index = index_open(lfirst_oid(cell), AccessShareLock);

		if (index->rd_index->indisexclusion)
			refuse_key(relid, RelationGetRelationName(index), "It is an exclusion constraint.");
		if (index->rd_index->indisvalid)
			shapes = lappend(shapes, shape_of(rel, index));
		index_close(index, AccessShareLock);
	}
	table_close(rel, NoLock);
	return shapes;
}

static bool
spans_groups(const GlobalTable *table, const KeyColumns *key)
{
	return key->relid == table->relid && group_with_columns(table, key->columns) == NULL;
}

void
require_references_within_groups(GlobalTable *table)
{
	ListCell   *cell;

	foreach(cell, table_is_split(table) ? foreign_keys_of(table->relid) : NIL)
	{
		ForeignKey *key = lfirst(cell);

		if (spans_groups(table, &key->child) || spans_groups(table, &key->parent))
			refuse_key(table->relid, key->name,
					   "The columns at each end of a foreign key must lie in the same fragments.");
	}
}

static bool
needs_digest(const GlobalTable *table, const IndexShape *shape)
{
	return (shape->is_unique || shape->is_deferrable) && !shape->is_primary &&
		group_with_columns(table, shape->columns) == NULL;
}

static void
index_digest_instead(GlobalTable *table, IndexShape *shape)
{
	shape->digested = table_unique_key(table, shape->oid);
	if (shape->digested->digest_column == NULL)
		refuse_key(table->relid, shape->name,
				   "A unique key that spans fragments cannot be deferrable or have INCLUDE, and "
				   "needs built-in types whose equal values are identical, unlike numeric.");
	shape->definition = psprintf("USING btree (%s)", shape->digested->digest_column);
}

static void
run_everywhere(const char *sql)
{
	site_sql_all(federation_require()->sites, AS_SUPERUSER, SQL_WRITES, sql);
}

static void
add_digests(GlobalTable *table, List *shapes)
{
	ColumnGroup *group = first_group(table);
	ListCell   *cell;

	foreach(cell, shapes)
	{
		const UniqueKey *unique = ((IndexShape *) lfirst(cell))->digested;

		if (unique == NULL || get_attnum(group->relid, unique->digest_column) != InvalidAttrNumber)
			continue;
		run_everywhere(psprintf("ALTER TABLE %s ADD COLUMN %s bytea",
								qualified_relation_name(group->relid), unique->digest_column));
		fill_column(table->relid, group, unique->digest_column, linitial(unique->key.exprs));
	}
}

static void
drop_digests(Oid group, List *kept)
{
	TupleDesc	desc = table_require(group)->desc;

	for (int i = 0; i < desc->natts; i++)
	{
		char	   *name = NameStr(TupleDescAttr(desc, i)->attname);

		if (is_hidden_column(name) && strcmp(name, FRAGMENT_COLUMN) != 0 &&
			!list_member(kept, makeString(name)))
			run_everywhere(psprintf("ALTER TABLE %s DROP COLUMN %s", qualified_relation_name(group),
									quote_identifier(name)));
	}
}

/* Takes it out of "mirrors". */
static IndexShape *
take_mirror(List **mirrors, const IndexShape *shape)
{
	ListCell   *cell;

	foreach(cell, *mirrors)
	{
		IndexShape *mirror = lfirst(cell);

		if (mirror->is_primary != shape->is_primary || mirror->is_unique != shape->is_unique ||
			(!shape->is_primary && strcmp(mirror->definition, shape->definition) != 0))
			continue;
		*mirrors = list_delete_cell(*mirrors, cell);
		return mirror;
	}
	return NULL;
}

List *
mirrors_of_index(Oid relid, Oid index)
{
	GlobalTable *table = table_require(relid);
	IndexShape *shape = NULL;
	List	   *mirrors = NIL;
	ListCell   *cell;

	foreach(cell, shapes_of(relid))
		shape = ((IndexShape *) lfirst(cell))->oid == index ? lfirst(cell) : shape;
	if (shape != NULL && needs_digest(table, shape))
		index_digest_instead(table, shape);
	foreach(cell, shape ? table->layout.groups : NIL)
	{
		List	   *candidates = shapes_of(lfirst_oid(cell));
		IndexShape *mirror = take_mirror(&candidates, shape);

		if (mirror != NULL)
			mirrors = lappend_oid(mirrors, mirror->oid);
	}
	return mirrors;
}

static void
require_unique(Oid relid, Oid index_oid)
{
	GlobalTable *table = table_require(relid);
	Relation	rel;
	Relation	index;

	if (table_unique_key(table, index_oid)->is_implied && !table_is_split(table))
		return;
	rel = table_open(relid, AccessShareLock);
	index = index_open(index_oid, AccessShareLock);
	require_no_duplicates(rel, index, "create");
	index_close(index, AccessShareLock);
	table_close(rel, NoLock);
}

/* A violation names the mirror, so that takes the index's own name if it is free. */
static void
mirror_index(Oid group, const IndexShape *shape, const IndexShape *mirror, bool checks_all)
{
	Oid			schema = get_rel_namespace(group);
	bool		is_free = !OidIsValid(get_relname_relid(shape->name, schema));
	const char *name = is_free ? shape->name : mirror ? mirror->name :
		ChooseRelationName(shape->name, NULL, "part", schema, false);

	if (mirror == NULL)
		run_everywhere(psprintf("%s%s", index_opening(shape, name, group), shape->definition));
	else if (is_free)
		run_everywhere(psprintf("ALTER INDEX %s RENAME TO %s", qualified_relation_name(mirror->oid),
								quote_identifier(name)));
	if (shape->is_unique && (mirror == NULL || checks_all))
		require_unique(group, get_relname_relid(name, schema));
}

static void
mirror_in_group(const ColumnGroup *group, bool is_first, List *shapes, bool checks_all)
{
	List	   *surplus = shapes_of(group->relid);
	ListCell   *cell;

	foreach(cell, shapes)
	{
		IndexShape *shape = lfirst(cell);

		if (shape->is_primary || (shape->digested != NULL && is_first) ||
			bms_is_subset(shape->columns, group->columns))
			mirror_index(group->relid, shape, take_mirror(&surplus, shape), checks_all);
	}
	foreach(cell, surplus)
		run_on_groups("DROP INDEX", list_make1_oid(((IndexShape *) lfirst(cell))->oid));
}

void
mirror_indexes(Oid relid, List *new_indexes, bool checks_all)
{
	GlobalTable *table = table_require(relid);
	List	   *shapes = shapes_of(relid);
	List	   *kept_digests = NIL;
	ListCell   *cell;

	require_references_within_groups(table);
	foreach(cell, shapes)
	{
		IndexShape *shape = lfirst(cell);
		bool		is_new = checks_all ||
			objects_contain(new_indexes, object_address(RelationRelationId, shape->oid));

		if (needs_digest(table, shape))
			index_digest_instead(table, shape);
		if (shape->is_deferrable && is_new)
			require_unique(relid, shape->oid);
		if (shape->digested != NULL && !is_new)
			kept_digests = lappend(kept_digests, makeString(shape->digested->digest_column));
	}
	drop_digests(first_group(table)->relid, kept_digests);
	add_digests(table, shapes);
	foreach(cell, table->groups)
		mirror_in_group(lfirst(cell), foreach_current_index(cell) == 0, shapes, checks_all);
}

/*
 * group_indexes.c
 *		The indexes of a split table, as its column groups have them.
 *
 * An index is built in each group that has all its columns.  One that spans groups
 * is built nowhere, and so cannot be a key.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/session.h"
#include "commands/defrem.h"
#include "commands/duplicates.h"
#include "commands/group_schema.h"
#include "commands/locking.h"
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
	char	   *sql = TextDatumGetCString(DirectFunctionCall1(pg_get_indexdef,
															  ObjectIdGetDatum(RelationGetRelid(index))));

	shape->oid = RelationGetRelid(index);
	shape->name = get_rel_name(shape->oid);
	shape->is_primary = index->rd_index->indisprimary;
	shape->is_unique = index->rd_index->indisunique;
	shape->definition = sql + strlen(index_opening(shape, shape->name, RelationGetRelid(rel)));
	settings_unpin(nest_level);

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

		if (index->rd_index->indisexclusion || !index->rd_index->indimmediate)
			refuse_key(relid, RelationGetRelationName(index),
					   "It is deferrable, or an exclusion constraint.");
		if (index->rd_index->indisvalid)
			shapes = lappend(shapes, shape_of(rel, index));
		index_close(index, AccessShareLock);
	}
	table_close(rel, NoLock);
	return shapes;
}

static void
require_keys_within_groups(GlobalTable *table, List *shapes)
{
	static const char *const reason = "The columns of a key must lie in the same fragments.";
	ListCell   *cell;

	foreach(cell, shapes)
	{
		IndexShape *shape = lfirst(cell);

		if (shape->is_unique && !shape->is_primary && group_with_columns(table, shape->columns) == NULL)
			refuse_key(table->relid, shape->name, reason);
	}
	foreach(cell, table_keys(table)->references)
	{
		ForeignKey *key = lfirst(cell);

		if (group_with_columns(table, key->child.columns) == NULL)
			refuse_key(table->relid, key->name, reason);
	}
}

static void
run_everywhere(const char *sql)
{
	site_sql_all(federation_require()->sites, AS_SUPERUSER, SQL_WRITES, sql);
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

static void
require_unique(Oid relid, Oid index_oid)
{
	Relation	rel;
	Relation	index;

	if (table_unique_key(table_require(relid), index_oid)->is_implied)
		return;
	require_read_committed("check the rows of a table with vertical fragments");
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
mirror_in_group(const ColumnGroup *group, List *shapes, bool checks_all)
{
	List	   *surplus = shapes_of(group->relid);
	ListCell   *cell;

	foreach(cell, shapes)
	{
		IndexShape *shape = lfirst(cell);

		if (shape->is_primary || bms_is_subset(shape->columns, group->columns))
			mirror_index(group->relid, shape, take_mirror(&surplus, shape), checks_all);
	}
	foreach(cell, surplus)
		run_on_groups("DROP INDEX", list_make1_oid(((IndexShape *) lfirst(cell))->oid));
}

void
mirror_indexes(Oid relid, bool checks_all)
{
	GlobalTable *table = table_require(relid);
	List	   *shapes = shapes_of(relid);
	ListCell   *cell;

	require_keys_within_groups(table, shapes);
	foreach(cell, table->groups)
		mirror_in_group(lfirst(cell), shapes, checks_all);
}

/*
 * group_layout.c
 *		The part of a layout change that splits a table, or makes it whole again.
 *
 * Each new layout gets new tables for its groups, and all rows move into them.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/column_group.h"
#include "catalog/namespace.h"
#include "catalog/session.h"
#include "commands/defrem.h"
#include "commands/group_layout.h"
#include "commands/group_schema.h"
#include "commands/movement.h"
#include "compat.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

static const char *
column_name(Relation rel, int attnum)
{
	return NameStr(TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attname);
}

static bool
names_columns(List *columns)
{
	ListCell   *cell;

	foreach(cell, columns)
	{
		if (lfirst(cell) != NULL)
			return true;
	}
	return false;
}

static Bitmapset *
require_primary_key(Relation rel)
{
	Bitmapset  *key = primary_key_columns(RelationGetRelid(rel));

	if (key == NULL)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("table \"%s\" needs a primary key to have vertical fragments",
					   RelationGetRelationName(rel)),
				errdetail("A row's parts are joined by that key, which cannot be deferrable."));
	return key;
}

static NewGroup *
group_for_column(const LayoutChange *change, Relation rel, List *columns, int attnum)
{
	NewGroup   *group = palloc0(sizeof(NewGroup));
	ListCell   *cell;

	group->first_column = column_name(rel, attnum);
	foreach(cell, columns)
	{
		int			i = foreach_current_index(cell);

		if (lfirst(cell) != NULL && !bms_is_member(attnum, lfirst(cell)))
			continue;
		group->fragments = lappend(group->fragments, list_nth(change->layout.fragments, i));
		group->predicates = lappend(group->predicates, list_nth(change->predicates, i));
	}
	if (group->fragments == NIL)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("column \"%s\" of table \"%s\" lies in no fragment", group->first_column,
					   RelationGetRelationName(rel)),
				errhint("Add it to the columns of a fragment."));
	return group;
}

/* Returns the one among "groups" with the same fragments, which may be this one. */
static NewGroup *
add_group(List **groups, NewGroup *group)
{
	ListCell   *cell;

	foreach(cell, *groups)
	{
		List	   *fragments = ((NewGroup *) lfirst(cell))->fragments;

		if (list_length(fragments) == list_length(group->fragments) &&
			memcmp(list_head(fragments), list_head(group->fragments),
				   list_length(fragments) * sizeof(ListCell)) == 0)
			return lfirst(cell);
	}
	*groups = lappend(*groups, group);
	return group;
}

static NewGroup *
require_group_in(List *groups, const Fragment *fragment)
{
	ListCell   *cell;

	foreach(cell, groups)
	{
		if (list_member_ptr(((NewGroup *) lfirst(cell))->fragments, fragment))
			return lfirst(cell);
	}
	ereport(ERROR,
			errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("fragment \"%s\" has no stored column besides the primary key", fragment->name));
	return NULL;
}

static bool
has_merged_fragment(const NewGroup *group)
{
	ListCell   *cell;

	foreach(cell, group->fragments)
	{
		if (((Fragment *) lfirst(cell))->replication == REPLICATE_MERGE &&
			list_length(((Fragment *) lfirst(cell))->sites) > 1)
			return true;
	}
	return false;
}

/* It is where rows are locked and referred to, which works across sites only if it is not merged. */
static NewGroup *
choose_first_group(List *groups, List *fragments)
{
	ListCell   *fragment;
	ListCell   *cell;

	foreach(fragment, fragments)
	{
		foreach(cell, groups)
		{
			if (list_member_ptr(((NewGroup *) lfirst(cell))->fragments, lfirst(fragment)) &&
				!has_merged_fragment(lfirst(cell)))
				return lfirst(cell);
		}
	}
	return require_group_in(groups, linitial(fragments));
}

void
plan_groups(LayoutChange *change, Relation rel, List *columns)
{
	Bitmapset  *key = names_columns(columns) ? require_primary_key(rel) : NULL;
	List	   *groups = NIL;
	NewGroup   *group;
	ListCell   *cell;

	if (key == NULL)
		return;
	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		if (!column_is_stored(RelationGetDescr(rel), attnum) || bms_is_member(attnum, key))
			continue;
		group = add_group(&groups, group_for_column(change, rel, columns, attnum));
		group->columns = bms_add_member(bms_add_members(group->columns, key), attnum);
	}
	foreach(cell, change->layout.fragments)
		(void) require_group_in(groups, lfirst(cell));
	if (list_length(groups) == 1)
		return;

	check_can_split(rel);
	group = choose_first_group(groups, change->layout.fragments);
	change->new_groups = lcons(group, list_delete_ptr(groups, group));
	change->layout.method = LAYOUT_SPLIT;
}

static Expr *
fits_a_fragment(const NewGroup *group)
{
	if (list_member_ptr(group->predicates, NULL))
		return (Expr *) makeBoolConst(true, false);
	return list_length(group->predicates) == 1 ? linitial(group->predicates) :
		make_orclause(group->predicates);
}

/* Where that can be neither shown nor ruled out, each written row is checked. */
static void
require_same_rows(Relation rel, const NewGroup *has, const NewGroup *lacks)
{
	Expr	   *is_missing = make_boolean_test(fits_a_fragment(lacks), IS_NOT_TRUE);
	int			first;
	int			second;
	char	   *example;

	if (predicate_set_find_overlap(predicates_analyze(RelationGetDescr(rel),
													  list_make2(fits_a_fragment(has), is_missing)),
								   &first, &second, &example))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("column \"%s\" of some rows lies in no fragment", lacks->first_column),
				errdetail("A row with %s has a fragment for column \"%s\", but none for that one.",
						  example, has->first_column),
				errhint("Add a fragment with that column and no predicate."));
}

void
check_groups_are_complete(const LayoutChange *change, Relation rel)
{
	ListCell   *cell;

	for_each_from(cell, change->new_groups, 1)
	{
		require_same_rows(rel, linitial(change->new_groups), lfirst(cell));
		require_same_rows(rel, lfirst(cell), linitial(change->new_groups));
	}
}

static bool
needs_fragment_column(const NewGroup *group, Relation rel)
{
	return !bms_is_subset(add_expr_columns(NULL, (Node *) group->predicates,
										   RelationGetNumberOfAttributes(rel)),
						  group->columns);
}

static List *
stored_fragments(const NewGroup *group, Relation rel)
{
	bool		are_numbered = needs_fragment_column(group, rel);
	List	   *fragments = NIL;
	ListCell   *cell;

	foreach(cell, group->fragments)
	{
		Fragment   *fragment = memcpy(palloc(sizeof(Fragment)), lfirst(cell), sizeof(Fragment));

		if (are_numbered)
			fragment->predicate =
				psprintf("(" FRAGMENT_COLUMN " = %d)", foreach_current_index(cell));
		fragments = lappend(fragments, fragment);
	}
	return fragments;
}

/* Row security with no policy keeps out all but the owner, whatever is granted by default. */
static Oid
create_group_table(const NewGroup *group, Relation rel)
{
	Oid			schema = get_namespace_oid("ddb", false);
	char	   *name = ChooseRelationName(RelationGetRelationName(rel),
										  ((Fragment *) linitial(group->fragments))->name, "part",
										  schema, false);
	char	   *table = quote_qualified_identifier("ddb", name);
	List	   *columns = NIL;
	int			nest_level = settings_pin();

	for (int attnum = -1; (attnum = bms_next_member(group->columns, attnum)) >= 0;)
		columns = lappend(columns, group_column_sql(RelationGetDescr(rel), attnum));
	settings_unpin(nest_level);
	if (needs_fragment_column(group, rel))
		columns = lappend(columns, FRAGMENT_COLUMN " integer NOT NULL");

	site_sql_all(federation_require()->sites, AS_SUPERUSER, SQL_WRITES,
				 psprintf("CREATE TABLE %s (%s, CONSTRAINT %s PRIMARY KEY (%s)) USING heap; "
						  "ALTER TABLE %s ENABLE ROW LEVEL SECURITY, OWNER TO %s",
						  table, join_strings(columns, ", "),
						  quote_identifier(ChooseRelationName(name, NULL, "pkey", schema, true)),
						  pg_get_indexdef_columns(primary_key_index(RelationGetRelid(rel)), false),
						  table,
						  quote_identifier(GetUserNameFromId(rel->rd_rel->relowner, false))));
	return get_relname_relid(name, schema);
}

List *
create_groups(LayoutChange *change)
{
	Relation	rel = table_open(change->relid, NoLock);
	List	   *changes = NIL;
	ListCell   *cell;

	change->layout.groups = NIL;
	foreach(cell, change->new_groups)
	{
		Oid			relid = create_group_table(lfirst(cell), rel);

		follow_storage(change->relid, relid);
		change->layout.groups = lappend_oid(change->layout.groups, relid);
		changes = lappend(changes,
						  make_layout_change(relid, LAYOUT_GROUP,
											 stored_fragments(lfirst(cell), rel)));
	}
	table_close(rel, NoLock);
	return changes;
}

/* With a null in the place of each column that is not stored. */
static char *
all_rows_sql(const GlobalTable *table)
{
	List	   *columns = NIL;

	for (int i = 0; i < table->desc->natts; i++)
	{
		const char *name = quote_identifier(NameStr(TupleDescAttr(table->desc, i)->attname));

		columns = lappend(columns, pstrdup(column_is_stored(table->desc, i + 1) ? name : "NULL"));
	}
	return psprintf("SELECT %s FROM %s", join_strings(columns, ", "),
					qualified_relation_name(table->relid));
}

void
note_old_groups(LayoutChange *change)
{
	GlobalTable *table = table_get(change->relid);

	change->old_groups = table_is_split(table) && !equal(table->layout.groups, change->layout.groups) ?
		list_copy(table->layout.groups) : NIL;
}

/* The cursor's plan goes on reading the old groups, whatever the table's layout becomes. */
void
open_old_groups(LayoutChange *change)
{
	SavedRole	role;

	if (change->old_groups == NIL)
		return;
	role = role_assume_owner(change->relid);
	SPI_connect();
	change->old_rows = SPI_cursor_open_with_args(NULL, all_rows_sql(table_require(change->relid)), 0, NULL, NULL, NULL,
												 false, CURSOR_OPT_NO_SCROLL);
	SPI_finish();
	role_restore(role);
}

void
index_groups(const LayoutChange *change, bool checks_keys)
{
	if (change->new_groups != NIL)
		mirror_indexes(change->relid, NIL, checks_keys);
}

/* The new indexes can then take the names that the old ones had. */
void
drop_old_groups(const LayoutChange *change)
{
	if (change->old_groups == NIL)
		return;
	run_on_groups("DROP TABLE", change->old_groups);
	index_groups(change, false);
}

void
refuse_split_parent(Oid child, Oid parent)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("table \"%s\" cannot be derived from \"%s\", which has vertical fragments",
				   get_rel_name(child), get_rel_name(parent)),
			errhint("Give \"%s\" a layout of its own.", get_rel_name(child)));
}

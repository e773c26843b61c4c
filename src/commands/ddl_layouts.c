/*
 * ddl_layouts.c
 *		Keeping ddb's catalog true while the objects that it names change.
 *
 * Predicates are stored as text, so pg_depend knows nothing of what they use.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/table.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "replication/policy.h"
#include "utils/lsyscache.h"

/* A layout with its names resolved. */
typedef struct ResolvedLayout
{
	Oid			relid;
	Layout		layout;
	List	   *predicates;		/* one for each fragment, or NIL */
	Oid			parent_key;
} ResolvedLayout;

typedef struct LayoutUses
{
	Oid			relid;
	List	   *objects;
} LayoutUses;

struct StoredNames
{
	List	   *layouts;
	List	   *labels;
	List	   *objects;		/* what each label stood for */
	List	   *resolvers;
};

static ResolvedLayout *
resolve_layout(Oid relid)
{
	ResolvedLayout *resolved = palloc0(sizeof(ResolvedLayout));

	resolved->relid = relid;
	resolved->layout = layout_require(relid);
	if (resolved->layout.parent_key != NULL)
		resolved->parent_key = get_relation_constraint_oid(relid, resolved->layout.parent_key,
														   false);
	else
		resolved->predicates = copyObject(table_get(relid)->predicate_exprs);
	return resolved;
}

/* A function's SQL body, or a domain's base type, decides a row's home too. */
static List *
with_dependencies(List *objects)
{
	ListCell   *cell;

	for (int i = 0; i < list_length(objects); i++)
	{
		foreach(cell, object_dependencies(lfirst_object(list_nth_cell(objects, i))))
		{
			Form_pg_depend row = lfirst(cell);

			objects = objects_add(objects, object_address(row->refclassid, row->refobjid));
		}
	}
	return objects;
}

static List *
objects_used_by(const ResolvedLayout *resolved)
{
	List	   *objects = with_dependencies(expression_objects((Node *) resolved->predicates));
	ListCell   *cell;

	if (OidIsValid(resolved->parent_key))
		objects = objects_add(objects, object_address(ConstraintRelationId, resolved->parent_key));
	foreach(cell, pull_var_clause((Node *) resolved->predicates, 0))
	{
		ObjectAddress column;

		ObjectAddressSubSet(column, RelationRelationId, resolved->relid,
							lfirst_node(Var, cell)->varattno);
		objects = objects_add(objects, column);
	}
	return objects;
}

List *
layout_uses(void)
{
	List	   *all = NIL;
	ListCell   *cell;

	foreach(cell, global_table_oids())
	{
		LayoutUses *uses = palloc(sizeof(LayoutUses));

		uses->relid = lfirst_oid(cell);
		uses->objects = objects_used_by(resolve_layout(uses->relid));
		all = lappend(all, uses);
	}
	return all;
}

static List *
layouts_using(List *uses, ObjectAddress object)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, uses)
	{
		LayoutUses *table = lfirst(cell);

		if (objects_contain(table->objects, object) && table_is_global(table->relid))
			relids = lappend_oid(relids, table->relid);
	}
	return relids;
}

static bool
has_parent_key(Oid relid)
{
	return OidIsValid(get_relation_constraint_oid(relid, layout_require(relid).parent_key, true));
}

void
check_layouts_survive(List *uses, const Effects *effects, List *placed)
{
	ListCell   *cell;
	ListCell   *user;

	foreach(cell, effects->dropped)
	{
		Dropped    *dropped = lfirst(cell);

		foreach(user, layouts_using(uses, dropped->object))
		{
			if (dropped->object.classId != ConstraintRelationId ||
				!list_member_oid(placed, lfirst_oid(user)) || !has_parent_key(lfirst_oid(user)))
				ereport(ERROR,
						errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
						errmsg("cannot drop %s because the layout of table \"%s\" depends on it",
							   dropped->description, get_rel_name(lfirst_oid(user))),
						errhint("Give the table another layout first."));
		}
	}
}

/* Could this make a predicate give other results for the rows that are stored? */
static bool
redefines(Node *statement)
{
	return IsA(statement, CreateFunctionStmt) || IsA(statement, AlterFunctionStmt) ||
		IsA(statement, AlterTSConfigurationStmt) || IsA(statement, AlterTSDictionaryStmt) ||
		(IsA(statement, AlterEnumStmt) && ((AlterEnumStmt *) statement)->oldVal != NULL);
}

static bool
columns_place_rows(GlobalTable *table, const Bitmapset *columns)
{
	bool		places = bms_overlap(columns, table->placement_columns) ||
		(table->parent != NULL && bms_overlap(columns, table_parent_key(table)->child.columns));
	ListCell   *cell;

	foreach(cell, table_keys(table)->referenced_by)
	{
		ForeignKey *key = lfirst(cell);

		places |= key->places_child && bms_overlap(columns, key->parent.columns);
	}
	return places;
}

List *
tables_moved_by(Node *statement, List *targets)
{
	ObjectAddress target = targets ? lfirst_object(list_head(targets)) : InvalidObjectAddress;
	Oid			relid = target.objectId;
	Bitmapset  *columns;

	if (targets != NIL && redefines(statement) && owns_object(target))
		return layouts_using(layout_uses(), target);
	if (!IsA(statement, AlterTableStmt) || !table_is_global(relid))
		return NIL;
	columns = rewritten_columns((AlterTableStmt *) statement, relid);
	return columns != NULL && columns_place_rows(table_require(relid), columns) ?
		list_make1_oid(relid) : NIL;
}

StoredNames *
names_resolve(void)
{
	StoredNames *names = palloc0(sizeof(StoredNames));
	ListCell   *cell;

	foreach(cell, global_table_oids())
		names->layouts = lappend(names->layouts, resolve_layout(lfirst_oid(cell)));
	foreach(cell, object_stored_labels())
	{
		ObjectAddress *object = palloc(sizeof(ObjectAddress));

		*object = object_lookup(lfirst(cell));
		if (!OidIsValid(object->objectId))
			continue;
		names->labels = lappend(names->labels, lfirst(cell));
		names->objects = lappend(names->objects, object);
	}
	names->resolvers = policy_resolvers();
	return names;
}

/* Returns whether the name changed. */
static bool
rewrite(char **stored, char *current)
{
	bool		changed = strcmp(*stored, current) != 0;

	*stored = current;
	return changed;
}

static void
rewrite_layout(ResolvedLayout *resolved)
{
	Relation	rel = table_open(resolved->relid, AccessShareLock);
	bool		changed = false;
	ListCell   *predicate;
	ListCell   *fragment;

	if (OidIsValid(resolved->parent_key))
		changed = rewrite(&resolved->layout.parent_key, get_constraint_name(resolved->parent_key));
	forboth(predicate, resolved->predicates, fragment, resolved->layout.fragments)
	{
		if (lfirst(predicate) != NULL)
			changed |= rewrite(&((Fragment *) lfirst(fragment))->predicate,
							   predicate_deparse(rel, lfirst(predicate)));
	}
	if (changed)
		layout_store(resolved->relid, &resolved->layout);
	table_close(rel, AccessShareLock);
}

void
names_rewrite(const StoredNames *names)
{
	ListCell   *label;
	ListCell   *cell;

	foreach(cell, names->layouts)
		rewrite_layout(lfirst(cell));
	foreach(cell, names->resolvers)
		policy_store_resolver(linitial_oid(lfirst(cell)), lsecond_oid(lfirst(cell)));
	forboth(label, names->labels, cell, names->objects)
	{
		if (strcmp(lfirst(label), object_label(lfirst_object(cell))) == 0)
			continue;
		object_erase(lfirst(label));
		object_store(lfirst_object(cell));
	}
}

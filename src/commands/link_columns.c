/*
 * link_columns.c
 *		Comparing a linked table's columns with the far ones, and following them.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "catalog/table.h"
#include "commands/dependent_views.h"
#include "commands/link_options.h"
#include "commands/link_refresh.h"
#include "commands/local_sql.h"
#include "planner/far_sql.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

Form_pg_attribute
next_column(Relation rel, AttrNumber after)
{
	for (int i = after; i < RelationGetNumberOfAttributes(rel); i++)
	{
		if (!TupleDescAttr(RelationGetDescr(rel), i)->attisdropped)
			return TupleDescAttr(RelationGetDescr(rel), i);
	}
	return NULL;
}

static bool
is_imported(const Pairing *pairing)
{
	return table_is_imported(RelationGetRelid(pairing->rel));
}

static bool
imports(const Pairing *pairing, const char *part)
{
	return names_contain(option_names(GetForeignTable(RelationGetRelid(pairing->rel))->options,
									  OPTION_IMPORTED),
						 part);
}

/* An imported table's own "same_collation" is ddb's finding, and not the user's word. */
Pairing
pairing_open(Oid relid, const FarTable *far, LOCKMODE mode)
{
	Pairing		pairing = {table_open(relid, mode), far};
	LinkedTable *linked = linked_table_load(pairing.rel);

	pairing.columns = palloc0(RelationGetNumberOfAttributes(pairing.rel) * sizeof(FarColumn *));
	foreach_column(attr, pairing.rel)
		pairing.columns[attr->attnum - 1] =
		far_column_named(far, strVal(list_nth(linked->far_columns, attr->attnum - 1)));
	pairing.trusts_collation = !is_imported(&pairing) ? linked->has_same_collation :
		boolean_option(GetForeignServer(linked->server)->options, OPTION_SAME_COLLATION, false);
	return pairing;
}

static Oid
wanted_collation(const Pairing *pairing, const FarColumn *column)
{
	return imports(pairing, "collate") ? column->collation : get_typcollation(column->type);
}

static char *
wanted_type(const Pairing *pairing, const FarColumn *column)
{
	return type_sql(column->type, column->typmod, wanted_collation(pairing, column));
}

Bitmapset *
outdated_columns(const Pairing *pairing)
{
	Bitmapset  *attnums = NULL;

	if (!is_imported(pairing))
		return NULL;
	foreach_column(attr, pairing->rel)
	{
		const FarColumn *column = pairing->columns[attr->attnum - 1];

		if (column == NULL || column->type != attr->atttypid || column->typmod != attr->atttypmod ||
			wanted_collation(pairing, column) != attr->attcollation)
			attnums = bms_add_member(attnums, attr->attnum);
	}
	return attnums;
}

static List *
new_columns(const Pairing *pairing)
{
	List	   *columns = is_imported(pairing) ? list_copy(pairing->far->columns) : NIL;

	foreach_column(attr, pairing->rel)
		columns = list_delete_ptr(columns, pairing->columns[attr->attnum - 1]);
	return columns;
}

List *
column_differences(const Pairing *pairing)
{
	Bitmapset  *outdated = outdated_columns(pairing);
	List	   *differences = NIL;
	ListCell   *cell;

	foreach_column(attr, pairing->rel)
	{
		const FarColumn *column = pairing->columns[attr->attnum - 1];
		const char *name = NameStr(attr->attname);

		if (column == NULL)
			differences = lappend(differences, psprintf("column \"%s\" is not in the far table", name));
		else if (bms_is_member(attr->attnum, outdated))
			differences =
				lappend(differences,
						psprintf("column \"%s\" is %s here, but %s in the far table", name,
								 type_sql(attr->atttypid, attr->atttypmod, attr->attcollation),
								 wanted_type(pairing, column)));
		else if (attr->attnotnull && !column->is_not_null && imports(pairing, "not_null"))
			differences = lappend(differences,
								  psprintf("column \"%s\" can be null in the far table", name));
	}
	foreach(cell, new_columns(pairing))
		differences = lappend(differences,
							  psprintf("column \"%s\" is only in the far table",
									   ((FarColumn *) lfirst(cell))->name));
	return differences;
}

char *
table_default_sql(Oid type)
{
	return psprintf("ddb.table_default(NULL::%s)", format_type_with_typemod(type, -1));
}

static Node *
stored_default(Relation rel, const FormData_pg_attribute *attr)
{
	return attr->atthasdef ? build_column_default(rel, attr->attnum) : NULL;
}

/* A default that the user has set stays. */
static bool
manages_default(const Pairing *pairing, const FormData_pg_attribute *attr)
{
	return !attr->atthasdef || attr->attgenerated || imports(pairing, "default") ||
		is_table_default(stored_default(pairing->rel, attr));
}

static char *
column_command(const FormData_pg_attribute *attr, const char *action)
{
	return psprintf("ALTER COLUMN %s %s", quote_identifier(NameStr(attr->attname)), action);
}

static char *
drop_default_command(const FormData_pg_attribute *attr)
{
	return column_command(attr, attr->attgenerated ? "DROP EXPRESSION" : "DROP DEFAULT");
}

void
alter_foreign_table(Oid relid, List *commands)
{
	if (commands != NIL)
		(void) local_sql("ALTER FOREIGN TABLE %s %s", qualified_relation_name(relid), join_strings(commands, ", "));
}

static char *
add_column_command(const Pairing *pairing, const FarColumn *column)
{
	/* A far view can have a column named like a system column. */
	char	   *name = SystemAttributeByName(column->name) ? psprintf("%s_", column->name) :
		column->name;

	return psprintf("ADD COLUMN %s %s OPTIONS (column_name %s)%s", quote_identifier(name),
					format_type_with_typemod(column->type, column->typmod),
					quote_literal_cstr(column->name),
					collate_sql(column->type, wanted_collation(pairing, column)));
}

static void
check_unused(Oid relid, const FormData_pg_attribute *attr)
{
	List	   *views = views_over_columns(relid, bms_make_singleton(attr->attnum));

	if (views != NIL)
		refuse_for_view(psprintf("column \"%s\" of %s", NameStr(attr->attname), describe_member(relid)),
						linitial_oid(views));
}

void
refresh_columns(Oid relid, const FarTable *far)
{
	Pairing		pairing = pairing_open(relid, far, NoLock);
	Bitmapset  *outdated = outdated_columns(&pairing);
	List	   *obstacles = NIL;
	List	   *commands = NIL;
	ListCell   *cell;

	foreach_column(attr, pairing.rel)
	{
		const FarColumn *column = pairing.columns[attr->attnum - 1];
		bool		is_outdated = bms_is_member(attr->attnum, outdated);

		/* These would be in the way; refresh_column_parts puts them back. */
		if (attr->attgenerated ? outdated != NULL : is_outdated && manages_default(&pairing, attr))
			obstacles = lappend(obstacles, drop_default_command(attr));
		if (!is_outdated)
			continue;
		check_unused(relid, attr);
		commands =
			lappend(commands,
					column ?
					column_command(attr,
								   psprintf("TYPE %s", wanted_type(&pairing, column))) :
					psprintf("DROP COLUMN %s", quote_identifier(NameStr(attr->attname))));
	}
	foreach(cell, new_columns(&pairing))
		commands = lappend(commands, add_column_command(&pairing, lfirst(cell)));
	table_close(pairing.rel, NoLock);
	alter_foreign_table(relid, obstacles);
	alter_foreign_table(relid, commands);
}

/* No command does this to an existing column, and a new one would lose its place and its grants. */
static void
make_generated(Oid relid, AttrNumber attnum, const char *expression)
{
	Relation	rel = table_open(relid, AccessExclusiveLock);
	Relation	catalog = table_open(AttributeRelationId, RowExclusiveLock);
	HeapTuple	tuple = SearchSysCacheCopyAttNum(relid, attnum);
	RawColumnDefault generation = {.attnum = attnum,.raw_default = parse_expression(expression),
	.generated = ATTRIBUTE_GENERATED_STORED};

	((Form_pg_attribute) GETSTRUCT(tuple))->attgenerated = ATTRIBUTE_GENERATED_STORED;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
	(void) AddRelationNewConstraints(rel, list_make1(&generation), NIL, false, true, false, NULL);
	table_close(rel, NoLock);
	CommandCounterIncrement();
}

static bool
wants_generation(const Pairing *pairing, const FormData_pg_attribute *attr)
{
	return pairing->columns[attr->attnum - 1]->is_generated && imports(pairing, "generated");
}

/* The text of the column's default or generation, or NULL for none. */
static char *
wanted_default(const Pairing *pairing, const FormData_pg_attribute *attr)
{
	const FarColumn *column = pairing->columns[attr->attnum - 1];
	const char *obstacle;
	char	   *expression = NULL;

	if (column->expression != NULL && imports(pairing, column->is_generated ? "generated" : "default"))
		expression = far_expression(pairing, column->expression, attr->attnum, &obstacle);
	if (expression != NULL || !column->has_default)
		return expression;
	return wants_generation(pairing, attr) ?
		psprintf("NULL::%s", format_type_with_typemod(attr->atttypid, -1)) :
		table_default_sql(attr->atttypid);
}

static bool
has_wanted_default(const Pairing *pairing, const FormData_pg_attribute *attr, const char *wanted)
{
	if (wants_generation(pairing, attr) != (attr->attgenerated != '\0'))
		return false;
	if (wanted == NULL || !attr->atthasdef)
		return wanted == NULL && !attr->atthasdef;
	return strcmp(wanted, predicate_deparse(pairing->rel, stored_default(pairing->rel, attr))) == 0;
}

void
refresh_column_parts(Oid relid, const FarTable *far)
{
	Pairing		pairing = pairing_open(relid, far, NoLock);
	int			natts = RelationGetNumberOfAttributes(pairing.rel);
	char	  **generations = palloc0(natts * sizeof(char *));
	List	   *drops = NIL;
	List	   *commands = NIL;

	foreach_column(attr, pairing.rel)
	{
		char	   *wanted = wanted_default(&pairing, attr);

		if (imports(&pairing, "not_null") &&
			attr->attnotnull != pairing.columns[attr->attnum - 1]->is_not_null)
			commands = lappend(commands,
							   column_command(attr,
											  attr->attnotnull ? "DROP NOT NULL" :
											  "SET NOT NULL"));
		if (has_wanted_default(&pairing, attr, wanted) ||
			!(manages_default(&pairing, attr) || wants_generation(&pairing, attr)))
			continue;
		if (attr->atthasdef)
			drops = lappend(drops, drop_default_command(attr));
		if (wants_generation(&pairing, attr))
			generations[attr->attnum - 1] = wanted;
		else if (wanted != NULL)
			commands = lappend(commands, column_command(attr, psprintf("SET DEFAULT (%s)", wanted)));
	}
	table_close(pairing.rel, NoLock);
	alter_foreign_table(relid, drops);
	alter_foreign_table(relid, commands);
	for (int i = 0; i < natts; i++)
	{
		if (generations[i] != NULL)
			make_generated(relid, (AttrNumber) (i + 1), generations[i]);
	}
}

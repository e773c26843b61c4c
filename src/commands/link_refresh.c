/*
 * link_refresh.c
 *		Bringing a linked table up to date, in place.
 *
 * Only what differs is altered, so a table that is up to date keeps its readers.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_collation.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "commands/defrem.h"
#include "commands/dependent_views.h"
#include "commands/link_options.h"
#include "commands/link_refresh.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

/* The far CHECK constraints that a table can have. */
typedef struct Checks
{
	List	   *far;			/* FarChecks */
	List	   *expressions;	/* and each one's text here */
} Checks;

static List *
table_options(Oid relid)
{
	return GetForeignTable(relid)->options;
}

bool
table_is_imported(Oid relid)
{
	return find_option(table_options(relid), OPTION_IMPORTED) != NULL;
}

bool
table_follows_far(Oid relid)
{
	return table_is_imported(relid) || find_option(table_options(relid), OPTION_CHECKS) != NULL;
}

/* A "value" of NULL drops the option. */
static void
set_option(Oid relid, const char *name, const char *value)
{
	char	   *old = option_value(table_options(relid), name);

	if (value == NULL && old != NULL)
		alter_foreign_table(relid, list_make1(psprintf("OPTIONS (DROP %s)", name)));
	else if (value != NULL && (old == NULL || strcmp(old, value) != 0))
		alter_foreign_table(relid, list_make1(psprintf("OPTIONS (%s %s %s)", old ? "SET" : "ADD", name,
													   quote_literal_cstr(value))));
}

static bool
collations_agree(const Pairing *pairing)
{
	FarDatabase *database = pairing->far->database;

	for (int i = 0; i < RelationGetNumberOfAttributes(pairing->rel); i++)
	{
		if (pairing->columns[i] != NULL &&
			!collation_agrees(database, pairing->columns[i]->far_collation,
							  TupleDescAttr(RelationGetDescr(pairing->rel), i)->attcollation))
			return false;
	}
	return collation_agrees(database, database->collation, DEFAULT_COLLATION_OID);
}

/* A user's "false" on the table stands, and so does either value on the server. */
static void
refresh_same_collation(Oid relid, const FarTable *far)
{
	Pairing		pairing = pairing_open(relid, far, NoLock);
	List	   *server_options = GetForeignServer(GetForeignTable(relid)->serverid)->options;
	bool		is_same = find_option(server_options, OPTION_SAME_COLLATION) == NULL &&
		collations_agree(&pairing);

	table_close(pairing.rel, NoLock);
	if (boolean_option(table_options(relid), OPTION_SAME_COLLATION, true))
		set_option(relid, OPTION_SAME_COLLATION, is_same ? "true" : NULL);
}

static char *
check_expression(const Pairing *pairing, const FarCheck *check, const char **obstacle)
{
	if (!check->is_valid)
		*obstacle = "it is not validated";
	else if (!check->covers_all_rows)
		*obstacle = "it is not enforced for all rows";
	else if (!check->is_built_in)
		*obstacle = "it uses something that is not built in";
	else
		return far_expression(pairing, check->expression, 0, obstacle);
	return NULL;
}

static Checks
choose_checks(const Pairing *pairing)
{
	Checks		checks = {0};
	ListCell   *cell;

	foreach(cell, pairing->far->checks)
	{
		FarCheck   *check = lfirst(cell);
		const char *obstacle;
		char	   *expression = check_expression(pairing, check, &obstacle);

		if (expression == NULL)
		{
			ereport(NOTICE,
					errmsg("CHECK constraint \"%s\" of %s is left out: %s", check->name,
						   describe_member(RelationGetRelid(pairing->rel)), obstacle));
			continue;
		}
		checks.far = lappend(checks.far, check);
		checks.expressions = lappend(checks.expressions, expression);
	}
	return checks;
}

static char *
checks_option(List *checks)
{
	List	   *elements = NIL;
	ListCell   *cell;

	foreach(cell, checks)
		elements = lappend(elements,
						   psprintf("%s %s", ((FarCheck *) lfirst(cell))->hash,
									((FarCheck *) lfirst(cell))->text));
	return elements ?
		OidOutputFunctionCall(F_ARRAY_OUT, PointerGetDatum(strlist_to_textarray(elements))) :
		NULL;
}

static void
drop_checks(Oid relid)
{
	List	   *commands = NIL;
	ListCell   *cell;

	foreach(cell, option_names(table_options(relid), OPTION_CHECK_NAMES))
	{
		if (ConstraintNameIsUsed(CONSTRAINT_RELATION, relid, lfirst(cell)))
			commands = lappend(commands,
							   psprintf("DROP CONSTRAINT %s", quote_identifier(lfirst(cell))));
	}
	alter_foreign_table(relid, commands);
}

/* The far name, unless one of the user's constraints has it. */
static char *
free_name(Oid relid, const char *far_name)
{
	char	   *name = makeObjectName(far_name, NULL, NULL);

	for (int i = 1; ConstraintNameIsUsed(CONSTRAINT_RELATION, relid, name); i++)
		name = makeObjectName(far_name, NULL, psprintf("%d", i));
	return pstrdup(quote_identifier(name));
}

static void
add_checks(Oid relid, Checks checks)
{
	List	   *names = NIL;
	ListCell   *check;
	ListCell   *expression;

	forboth(check, checks.far, expression, checks.expressions)
	{
		names = lappend(names, free_name(relid, ((FarCheck *) lfirst(check))->name));
		alter_foreign_table(relid,
							list_make1(psprintf("ADD CONSTRAINT %s CHECK (%s)",
												(char *) llast(names),
												(char *) lfirst(expression))));
	}
	set_option(relid, OPTION_CHECKS, checks_option(checks.far));
	set_option(relid, OPTION_CHECK_NAMES, names ? join_strings(names, ", ") : NULL);
}

static bool
has_checks(Oid relid, List *checks)
{
	char	   *old = option_value(table_options(relid), OPTION_CHECKS);
	List	   *names = option_names(table_options(relid), OPTION_CHECK_NAMES);
	ListCell   *cell;

	foreach(cell, names)
	{
		if (!ConstraintNameIsUsed(CONSTRAINT_RELATION, relid, lfirst(cell)))
			return false;
	}
	if (old == NULL || checks == NIL)
		return old == NULL && checks == NIL;
	return list_length(names) == list_length(checks) && strcmp(old, checks_option(checks)) == 0;
}

/* A dump and restore at the far end changes the hashes, but not the constraints. */
List *
changed_checks(const Pairing *pairing)
{
	List	   *changed = NIL;
	ListCell   *cell;

	foreach(cell, linked_table_load(pairing->rel)->checks)
	{
		char	   *element = lfirst(cell);
		FarCheck   *check = far_check_for(pairing->far->checks, element);

		if (check == NULL || !check->covers_all_rows)
			changed = lappend(changed,
							  psprintf("the far table no longer enforces%s",
									   element + strcspn(element, " ")));
	}
	return changed;
}

static void
refresh_checks(Oid relid, const FarTable *far)
{
	Pairing		pairing = pairing_open(relid, far, NoLock);
	Checks		checks = choose_checks(&pairing);
	bool		have_changed = changed_checks(&pairing) != NIL ||
		list_length(linked_table_load(pairing.rel)->checks) != list_length(checks.far);
	ListCell   *cell;

	table_close(pairing.rel, NoLock);
	if (has_checks(relid, checks.far))
		return;
	drop_checks(relid);
	add_checks(relid, checks);
	foreach(cell, have_changed ? partitioned_views_over(relid) : NIL)
	{
		if (!relation_is_stale(lfirst_oid(cell)))
			stale_store(lfirst_oid(cell));
	}
}

static void
refresh_imported(Oid relid, const FarTable *far)
{
	Pairing		pairing = pairing_open(relid, far, NoLock);
	bool		changes_columns = outdated_columns(&pairing) != NULL;

	table_close(pairing.rel, NoLock);
	if (changes_columns)
		drop_checks(relid);
	set_option(relid, "schema_name", far->schema);
	refresh_columns(relid, far);
	refresh_column_parts(relid, far);
	refresh_same_collation(relid, far);
}

static void
refresh_error_context(void *member)
{
	errcontext("importing %s", (char *) member);
}

void
linked_table_refresh(Oid relid, const FarTable *far)
{
	ErrorContextCallback context = {error_context_stack, refresh_error_context};
	SavedRole	role;
	int			nest_level = settings_pin();
	bool		is_imported;

	LockRelationOid(relid, ShareUpdateExclusiveLock);
	role = role_assume(relation_owner(relid));
	is_imported = table_is_imported(relid);
	context.arg = describe_member(relid);
	error_context_stack = &context;

	if (is_imported)
		refresh_imported(relid, far);
	if (!is_imported || find_option(table_options(relid), OPTION_CHECKS) != NULL ||
		names_contain(option_names(table_options(relid), OPTION_IMPORTED), "check"))
		refresh_checks(relid, far);
	stale_erase(relid);

	error_context_stack = context.previous;
	role_restore(role);
	settings_unpin(nest_level);
}

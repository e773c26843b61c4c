/*
 * ddl_parent_key.c
 *		Dropping the foreign key of a derived layout, to add it again.
 *
 * Migration tools do so around any change to the key's columns.  The layout cannot
 * do without it, so it is only renamed, and goes when its successor has come.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/layout.h"
#include "commands/local_sql.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#define RETIRED_KEY "ddb_dropped_key"

static bool has_retired_keys = false;

static bool
is_derived_by(Oid relid, const char *key)
{
	const char *name = table_is_global(relid) ? layout_require(relid).parent_key : NULL;

	return name != NULL && strcmp(name, key) == 0;
}

bool
retire_parent_key(Node *statement, Oid relid)
{
	List	   *commands = IsA(statement, AlterTableStmt) ?
		((AlterTableStmt *) statement)->cmds : NIL;
	AlterTableCmd *command = list_length(commands) == 1 ? linitial(commands) : NULL;

	/* A partition has its own name for the key. */
	if (command == NULL || command->subtype != AT_DropConstraint || !IsTransactionBlock() ||
		!is_derived_by(relid, command->name) || get_rel_relkind(relid) != RELKIND_RELATION ||
		get_rel_relispartition(relid))
		return false;
	has_retired_keys = true;
	(void) local_sql("ALTER TABLE %s RENAME CONSTRAINT %s TO " RETIRED_KEY,
					 qualified_relation_name(relid), quote_identifier(command->name));
	return true;
}

static ForeignKey *
successor_of(ForeignKey *retired)
{
	ListCell   *cell;

	foreach(cell, table_keys(table_require(retired->child.relid))->references)
	{
		ForeignKey *key = lfirst(cell);

		if (!key->places_child && key->is_validated && key->parent.relid == retired->parent.relid &&
			bms_equal(key->child.columns, retired->child.columns))
			return key;
	}
	return NULL;
}

void
replace_retired_key(Oid relid)
{
	ForeignKey *successor;
	LayoutChange *change;

	if (!has_retired_keys || !is_derived_by(relid, RETIRED_KEY) ||
		(successor = successor_of(table_parent_key(table_require(relid)))) == NULL)
		return;
	change = make_layout_change(relid, LAYOUT_DERIVED, NIL);
	change->layout.parent_key = successor->name;
	layout_change(change, layout_lock(relid));
	(void) local_sql("ALTER TABLE %s DROP CONSTRAINT " RETIRED_KEY, qualified_relation_name(relid));
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	bool		checks = has_retired_keys &&
		(event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE);
	ListCell   *cell;

	has_retired_keys = false;
	foreach(cell, checks ? global_table_oids() : NIL)
	{
		if (is_derived_by(lfirst_oid(cell), RETIRED_KEY))
			ereport(ERROR,
					errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot drop the foreign key that the layout of table \"%s\" depends on",
						   get_rel_name(lfirst_oid(cell))),
					errhint("Add it again in the same transaction, or give the table another layout first."));
	}
}

void
parent_key_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
}

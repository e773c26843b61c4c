/*
 * replicas.c
 *		What changes of layout and schema owe to copies that are not synchronous.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/store.h"
#include "commands/locking.h"
#include "commands/replicas.h"
#include "executor/capture.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "replication/batch.h"
#include "replication/catch_up.h"
#include "replication/policy.h"

void
settle_copies(List *relids, int modes)
{
	List	   *family = storing_family(relids, modes);

	lock_tables_everywhere(family, ShareRowExclusiveLock);
	(void) catch_up_copies(family, modes);
}

/* It does not look at stored rows, and leaves their keys as they are. */
static bool
is_blind(const AlterTableCmd *command)
{
	ListCell   *cell;

	switch (command->subtype)
	{
		case AT_AddColumn:
			foreach(cell, castNode(ColumnDef, command->def)->constraints)
			{
				ConstrType	type = lfirst_node(Constraint, cell)->contype;

				if (type != CONSTR_NULL && type != CONSTR_DEFAULT)
					return false;
			}
			return true;
		case AT_ChangeOwner:
		case AT_ColumnDefault:
		case AT_DisableRowSecurity:
		case AT_DisableTrig:
		case AT_DropColumn:
		case AT_DropNotNull:
		case AT_EnableRowSecurity:
		case AT_EnableTrig:
		case AT_ForceRowSecurity:
		case AT_NoForceRowSecurity:
		case AT_ResetRelOptions:
		case AT_SetRelOptions:
		case AT_SetStatistics:
			return true;
		default:
			return false;
	}
}

/* Merged rows keep a version for each column, and deleted ones their values. */
static int
modes_to_settle(const AlterTableStmt *statement)
{
	int			modes = 0;
	ListCell   *cell;

	foreach(cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst(cell);

		if (!is_blind(command))
			return MODES_NOT_SYNC;
		if (command->subtype == AT_AddColumn || command->subtype == AT_DropColumn)
			modes = MODE_BIT(REPLICATE_MERGE);
	}
	return modes;
}

/* The modes that must be settled in tables that it does not name, whose columns it may change or drop. */
static int
modes_reached_through_columns(Node *statement)
{
	if (IsA(statement, AlterDomainStmt) ||
		(IsA(statement, AlterEnumStmt) && ((AlterEnumStmt *) statement)->oldVal != NULL) ||
		(IsA(statement, AlterTableStmt) && ((AlterTableStmt *) statement)->objtype == OBJECT_TYPE))
		return MODES_NOT_SYNC;
	if (IsA(statement, DropOwnedStmt) ||
		(IsA(statement, DropStmt) && ((DropStmt *) statement)->behavior == DROP_CASCADE))
		return MODE_BIT(REPLICATE_MERGE);
	return 0;
}

static bool
has_dependent_column(const GlobalTable *table)
{
	for (int i = 0; i < table->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(table->desc, i);

		if (!column->attisdropped && (column->attgenerated || column->atttypid >= FirstUnpinnedObjectId ||
									  column->attcollation >= FirstUnpinnedObjectId))
			return true;
	}
	return false;
}

static void
settle_dependent_tables(int modes, List *dropped)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, list_difference_oid(tables_with_modes(modes), dropped))
	{
		if (has_dependent_column(table_require(lfirst_oid(cell))))
			relids = lappend_oid(relids, lfirst_oid(cell));
	}
	settle_copies(relids, modes);
}

/* A new constraint must not fail on a lagging row, nor meet one later that breaks it. */
void
copies_before_change(Node *statement, List *relids, List *rewritten)
{
	bool		drops_tables = IsA(statement, DropStmt) && ((DropStmt *) statement)->removeType == OBJECT_TABLE;

	if (!(modes_in_use() & MODES_NOT_SYNC))
		return;
	settle_dependent_tables(modes_reached_through_columns(statement), drops_tables ? relids : NIL);
	if (rewritten != NIL || (IsA(statement, IndexStmt) && ((IndexStmt *) statement)->unique))
		settle_copies(list_concat_copy(relids, rewritten), MODES_NOT_SYNC);
	else if (IsA(statement, AlterTableStmt))
		settle_copies(relids, modes_to_settle((AlterTableStmt *) statement));
}

void
copies_after_change(Node *statement, List *relids)
{
	List	   *emptied = NIL;
	ListCell   *cell;

	if (!(modes_in_use() & MODES_NOT_SYNC))
		return;
	foreach(cell, IsA(statement, TruncateStmt) ? relids : NIL)
	{
		GlobalTable *table = table_require(lfirst_oid(cell));

		if (table->modes & MODE_BIT(REPLICATE_MERGE))
			emptied = list_concat_unique_oid(emptied, table->groups ? table->layout.groups : table->leaves);
	}
	forget_changes(emptied);
	check_replication_rules();
}

/* Nothing would keep its function from being dropped. */
static void
drop_unused_resolver(Oid relid)
{
	ListCell   *cell;

	foreach(cell, layout_require(relid).fragments)
	{
		if (((Fragment *) lfirst(cell))->replication == REPLICATE_MERGE)
			return;
	}
	policy_store_resolver(relid, InvalidOid);
}

void
copies_begin_anew(Oid relid)
{
	drop_unused_resolver(relid);
	if (!(modes_in_use() & MODES_NOT_SYNC))
		return;
	note_refreshed(relid);
	bar_earlier_batches();
	wake_feeds_at_end();
	if (modes_in_use() & MODE_BIT(REPLICATE_SNAPSHOT))
		schedule_refresh();
}

void
send_policies(int site)
{
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_POLICY))
	{
		Oid			relid = DatumGetObjectId(((CatalogRow *) lfirst(cell))->values[0]);
		Policy		policy = policy_read(relid);

		policy_send(relid, &policy, SITE_BIT(site));
	}
}

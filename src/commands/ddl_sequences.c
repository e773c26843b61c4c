/*
 * ddl_sequences.c
 *		Schema changes that create, alter or start to use a global sequence.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/sequence.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/locking.h"
#include "commands/sequences.h"
#include "utils/lsyscache.h"

/* The global sequence whose values the statement may change, or InvalidOid. */
static Oid
redeclared_sequence(Node *statement)
{
	AlterSeqStmt *alter = (AlterSeqStmt *) statement;
	Oid			relid;

	if (!IsA(statement, AlterSeqStmt) ||
		(list_length(alter->options) == 1 &&
		 strcmp(linitial_node(DefElem, alter->options)->defname, "owned_by") == 0))
		return InvalidOid;
	relid = RangeVarGetRelid(alter->sequence, NoLock, true);
	return sequence_get(relid, NULL) ? relid : InvalidOid;
}

/* A new serial column's sequence must have its share before the rows draw from it. */
void
run_with_sequences(const Utility *utility)
{
	const DdlWatch *watch = current_watch;
	bool		is_replayed = watch->is_replayed &&
		(IsA(watch->statement, AlterTableStmt) || IsA(watch->statement, AlterSeqStmt));
	Oid			redeclared = is_replayed ? redeclared_sequence(utility->statement) : InvalidOid;

	if (OidIsValid(redeclared))
		sequence_restore_declaration(redeclared);
	run_next_hook(utility);
	if (OidIsValid(redeclared))
	{
		MemoryContext caller = MemoryContextSwitchTo(watch->context);

		watch->effects->redeclared = list_append_unique_oid(watch->effects->redeclared, redeclared);
		MemoryContextSwitchTo(caller);
		CommandCounterIncrement();
		sequence_note_declaration(redeclared);
	}
	else if (is_replayed && IsA(utility->statement, CreateSeqStmt))
	{
		CommandCounterIncrement();
		sequence_take_share(RangeVarGetRelid(((CreateSeqStmt *) utility->statement)->sequence,
											 NoLock, false));
	}
}

/* They have just been sent, and the rows of other sites may be about to draw from them. */
void
deal_adopted_sequences(List *relids)
{
	ListCell   *cell;

	foreach(cell, relids)
		sequences_deal(list_difference_oid(sequences_of_table(lfirst_oid(cell)),
										   global_sequence_oids()),
					   NIL);
}

/* Keys given by hand while a column had no such default were never reserved. */
static void
skip_stored_values(AlterTableStmt *statement)
{
	Oid			relid = RangeVarGetRelid(statement->relation, NoLock, true);
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, table_is_global(relid) ? statement->cmds : NIL)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_ColumnDefault || command->subtype == AT_AddIdentity)
			columns = bms_add_member(columns, Max(get_attnum(relid, command->name), 0));
	}
	if (columns != NULL)
		sequences_skip_stored(relid, bms_del_member(columns, 0));
}

void
settle_sequences(Node *statement, const Effects *effects)
{
	ListCell   *cell;

	/* The same statement may have gone on to drop it. */
	foreach(cell, effects->redeclared)
	{
		if (sequence_get(lfirst_oid(cell), NULL))
			sequences_deal(list_make1_oid(lfirst_oid(cell)), global_table_oids());
	}
	if (IsA(statement, AlterTableStmt))
		skip_stored_values((AlterTableStmt *) statement);
}

/* The global table that a local statement has given a sequence to, or InvalidOid. */
static Oid
new_owning_table(const Effects *effects)
{
	ListCell   *cell;

	foreach(cell, list_concat_copy(effects->created, effects->altered))
	{
		ObjectAddress object = lfirst_object(cell);
		Oid			table;
		int32		column;

		if (object.classId == RelationRelationId &&
			get_rel_relkind(object.objectId) == RELKIND_SEQUENCE &&
			!sequence_get(object.objectId, NULL) &&
			sequenceIsOwned(object.objectId, DEPENDENCY_AUTO, &table, &column) &&
			table_is_global(table))
			return table;
	}
	return InvalidOid;
}

void
adopt_owned_sequences(const Effects *effects)
{
	Oid			table = new_owning_table(effects);

	if (!OidIsValid(table))
		return;
	lock_federation();
	definition_send_dependencies(objects_add(NIL, object_address(RelationRelationId, table)), NIL);
	deal_adopted_sequences(list_make1_oid(table));
}

void
refuse_owned_sequences(Node *statement, const Effects *effects)
{
	Oid			table = new_owning_table(effects);

	if (OidIsValid(table))
		refuse_change(statement, object_address(RelationRelationId, table),
					  "It cannot reach other sites from within another schema change.");
}

/*
 * ddl_table.c
 *		The forms of ALTER TABLE and ALTER SEQUENCE that all sites can follow.
 *
 * Each site alters its own rows, so whatever computes new values must give the
 * same ones for every copy, and must not change where a row belongs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/sequence.h"
#include "catalog/table.h"
#include "commands/ddl_change.h"
#include "commands/defrem.h"
#include "commands/sequences.h"
#include "common/int.h"
#include "parser/parse_expr.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

static List *
add_foreign_keys(List *keys, Node *element)
{
	ListCell   *cell;

	if (element == NULL)
		return keys;
	if (IsA(element, Constraint) && ((Constraint *) element)->contype == CONSTR_FOREIGN)
		return lappend(keys, element);
	if (IsA(element, AlterTableCmd))
	{
		AlterTableCmd *command = (AlterTableCmd *) element;

		if (command->subtype == AT_AddColumn || command->subtype == AT_AddConstraint)
			return add_foreign_keys(keys, command->def);
	}
	if (IsA(element, ColumnDef))
		return add_foreign_keys(keys, (Node *) ((ColumnDef *) element)->constraints);
	if (IsA(element, List))
	{
		foreach(cell, (List *) element)
			keys = add_foreign_keys(keys, lfirst(cell));
	}
	return keys;
}

List *
statement_foreign_keys(Node *statement)
{
	if (IsA(statement, CreateStmt))
		return add_foreign_keys(NIL, (Node *) ((CreateStmt *) statement)->tableElts);
	if (IsA(statement, AlterTableStmt))
		return add_foreign_keys(NIL, (Node *) ((AlterTableStmt *) statement)->cmds);
	return NIL;
}

/* VALIDATE CONSTRAINT has no way to skip its check, but this leaves it none. */
static bool
mark_key_valid(Oid constraint)
{
	HeapTuple	tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
	Form_pg_constraint form = tuple ? (Form_pg_constraint) GETSTRUCT(tuple) : NULL;
	Relation	catalog;
	ListCell   *cell;

	if (form == NULL || form->contype != CONSTRAINT_FOREIGN || form->convalidated ||
		!constraint_is_enforced(form))
		return false;
	form->convalidated = true;
	catalog = table_open(ConstraintRelationId, RowExclusiveLock);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();

	/* Its copies for partitions. */
	foreach(cell, object_dependents(object_address(ConstraintRelationId, constraint)))
	{
		if (((Form_pg_depend) lfirst(cell))->classid == ConstraintRelationId)
			(void) mark_key_valid(((Form_pg_depend) lfirst(cell))->objid);
	}
	return true;
}

List *
postpone_key_validation(Node *statement)
{
	AlterTableStmt *alter = (AlterTableStmt *) statement;
	List	   *marked = NIL;
	ListCell   *cell;

	if (!IsA(statement, AlterTableStmt))
		return NIL;
	foreach(cell, statement_foreign_keys(statement))
		lfirst_node(Constraint, cell)->skip_validation = true;
	foreach(cell, alter->cmds)
	{
		AlterTableCmd *command = lfirst(cell);
		Oid			relid = RangeVarGetRelid(alter->relation, NoLock, true);
		Oid			constraint;

		if (command->subtype != AT_ValidateConstraint || !table_is_global(relid))
			continue;
		constraint = get_relation_constraint_oid(relid, command->name, true);
		if (mark_key_valid(constraint))
			marked = lappend_oid(marked, constraint);
	}
	return marked;
}

static bool
column_is_in_foreign_key(ObjectAddress column)
{
	ListCell   *cell;

	foreach(cell, object_dependents(column))
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == ConstraintRelationId && row->refobjsubid == column.objectSubId &&
			OidIsValid(GetSysCacheOid1(CONSTROID, Anum_pg_constraint_confrelid,
									   ObjectIdGetDatum(row->objid))))
			return true;
	}
	return false;
}

static bool
is_mutable_over(Relation rel, Node *raw_expression)
{
	ParseState *pstate = make_parsestate(NULL);

	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, false, true),
					 false, true, true);
	return contain_mutable_functions(transformExpr(pstate, copyObject(raw_expression),
												   EXPR_KIND_ALTER_COL_TRANSFORM));
}

static const char *
type_change_obstacle(AlterTableCmd *command, Oid relid)
{
	Node	   *using = castNode(ColumnDef, command->def)->raw_default;
	ObjectAddress column;
	Relation	rel;
	bool		is_mutable;
	bool		is_identity;

	ObjectAddressSubSet(column, RelationRelationId, relid, get_attnum(relid, command->name));
	if (column.objectSubId <= 0)
		return NULL;
	if (OidIsValid(layout_using(layout_uses(), column)))
		return "The type of a column that the layout uses cannot be changed.";
	if (column_is_in_foreign_key(column))
		return "The type of a column in a foreign key cannot be changed.";

	rel = relation_open(relid, AccessShareLock);
	is_mutable = using != NULL && is_mutable_over(rel, using);
	is_identity = TupleDescAttr(RelationGetDescr(rel), column.objectSubId - 1)->attidentity;
	relation_close(rel, NoLock);
	if (is_identity)
		return "The type of an identity column cannot be changed.";
	return is_mutable ? "The USING expression must be immutable." : NULL;
}

static bool
is_only_option(List *options, const char *name)
{
	return list_length(options) == 1 &&
		strcmp(linitial_node(DefElem, options)->defname, name) == 0;
}

/* The default that filled the column would be gone before it can be checked. */
static bool
adds_column(const AlterTableStmt *statement, const char *name)
{
	ListCell   *cell;

	foreach(cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_AddColumn &&
			strcmp(castNode(ColumnDef, command->def)->colname, name) == 0)
			return true;
	}
	return false;
}

static const char *
command_obstacle(const AlterTableStmt *statement, AlterTableCmd *command, Oid relid)
{
	switch (command->subtype)
	{
		case AT_AddColumn:
		case AT_AddConstraint:
		case AT_AlterConstraint:
		case AT_AttachPartition:
		case AT_ChangeOwner:
		case AT_ClusterOn:
		case AT_DetachPartition:
		case AT_DisableRowSecurity:
		case AT_DisableTrig:
		case AT_DisableTrigAll:
		case AT_DisableTrigUser:
		case AT_DropCluster:
		case AT_DropColumn:
		case AT_DropConstraint:
		case AT_DropExpression:
		case AT_DropIdentity:
		case AT_DropNotNull:
		case AT_EnableAlwaysTrig:
		case AT_EnableReplicaTrig:
		case AT_EnableRowSecurity:
		case AT_EnableTrig:
		case AT_EnableTrigAll:
		case AT_EnableTrigUser:
		case AT_ForceRowSecurity:
		case AT_NoForceRowSecurity:
		case AT_ReplicaIdentity:
		case AT_ResetOptions:
		case AT_ResetRelOptions:
		case AT_SetCompression:
		case AT_SetLogged:
		case AT_SetNotNull:
		case AT_SetOptions:
		case AT_SetRelOptions:
		case AT_SetStatistics:
		case AT_SetStorage:
		case AT_SetUnLogged:
		case AT_ValidateConstraint:
			return NULL;
		case AT_ColumnDefault:
			return adds_column(statement, command->name) ?
				"A column's default cannot be changed by the statement that adds it." : NULL;
		case AT_AlterColumnType:
			return type_change_obstacle(command, relid);
		case AT_SetIdentity:
			return is_only_option((List *) command->def, "generated") ? NULL :
				"An identity column's sequence can only be restarted, by a statement of its own.";
		case AT_AddInherit:
			return "A global table cannot take part in inheritance.";
		default:
			return "This form cannot be run at all sites.";
	}
}

void
check_alter_table(AlterTableStmt *statement, Oid relid)
{
	ListCell   *cell;

	foreach(cell, statement->cmds)
	{
		const char *obstacle = command_obstacle(statement, lfirst(cell), relid);

		if (obstacle != NULL)
			refuse_change((Node *) statement,
						  object_whole(object_address(RelationRelationId, relid)), obstacle);
	}
}

void
check_altered_table(Node *statement, Oid relid, const Effects *effects, List *old_sequences)
{
	ObjectAddress table = object_address(RelationRelationId, relid);
	Relation	rel;
	ListCell   *cell;

	if (list_difference_oid(sequences_of_table(relid), old_sequences) != NIL)
		refuse_change(statement, table, "A global table cannot start to use a sequence.");

	rel = table_open(relid, NoLock);
	foreach(cell, effects->created)
	{
		ObjectAddress column = lfirst_object(cell);

		if (column.classId == RelationRelationId && column.objectId == relid &&
			column.objectSubId > 0 &&
			contain_mutable_functions(build_column_default(rel, column.objectSubId)))
			refuse_change(statement, table,
						  "A new column's default must be immutable. "
						  "Add the column without it, then set the default and update the rows.");
	}
	table_close(rel, NoLock);
}

static void
restart(Oid relid, DefElem *option)
{
	GlobalSequence sequence;
	int64		value;

	if (!sequence_get(relid, &sequence))
		elog(ERROR, "sequence %u is not global", relid);
	value = option->arg ? defGetInt64(option) : sequence.first;
	if (sequence_is_past(&sequence, value, sequence.last))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("RESTART value (%lld) is out of bounds for sequence \"%s\"",
					   (long long) value, get_rel_name(relid)));
	if (!pg_sub_s64_overflow(value, sequence.step > 0 ? 1 : -1, &value))
		sequence_advance_everywhere(relid, value);
}

static Oid
identity_sequence(Oid relid, const char *column)
{
	AttrNumber	attnum = get_attnum(relid, column);
	ListCell   *cell;

	foreach(cell, object_dependents(object_address(RelationRelationId, relid)))
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == RelationRelationId && row->refobjsubid == attnum &&
			sequence_get(row->objid, NULL) && row->deptype == DEPENDENCY_INTERNAL)
			return row->objid;
	}
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("column \"%s\" of relation \"%s\" is not an identity column",
				   column, get_rel_name(relid)));
}

bool
restart_sequence(Node *statement, Oid relid)
{
	if (IsA(statement, AlterSeqStmt) && sequence_get(relid, NULL))
	{
		List	   *options = ((AlterSeqStmt *) statement)->options;

		if (!is_only_option(options, "restart"))
			refuse_change(statement, object_address(RelationRelationId, relid),
						  "Its values are dealt to the sites, so it can only be restarted.");
		restart(relid, linitial(options));
		return true;
	}
	if (IsA(statement, AlterTableStmt) && list_length(((AlterTableStmt *) statement)->cmds) == 1)
	{
		AlterTableCmd *command = linitial(((AlterTableStmt *) statement)->cmds);

		if (command->subtype != AT_SetIdentity || !is_only_option((List *) command->def, "restart"))
			return false;
		restart(identity_sequence(relid, command->name), linitial((List *) command->def));
		return true;
	}
	return false;
}

/*
 * ddl_table.c
 *		The forms of ALTER TABLE that all sites can follow.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/table.h"
#include "commands/ddl_change.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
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

/* It may read tables or the session. */
static bool
is_mutable_user_function(Oid function, void *context)
{
	return function >= FirstNormalObjectId && func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

static bool
calls_mutable_user_function(Node *node, void *context)
{
	return node != NULL && (check_functions_in_node(node, is_mutable_user_function, context) ||
							expression_tree_walker(node, calls_mutable_user_function, context));
}

/* The same for a raw expression, where it is sure whichever function of the name is meant. */
static bool
names_mutable_user_function(Node *node, void *context)
{
	FuncCandidateList candidate = node == NULL || !IsA(node, FuncCall) ? NULL :
		FuncnameGetCandidates(((FuncCall *) node)->funcname, -1, NIL, false, false, false, true);
	bool		is_sure = candidate != NULL;

	for (; candidate != NULL; candidate = candidate->next)
		is_sure &= is_mutable_user_function(candidate->oid, NULL);
	return is_sure || raw_expression_tree_walker(node, names_mutable_user_function, context);
}

char *
check_needing_origin(HeapTuple constraint)
{
	bool		isnull;
	Datum		expression = SysCacheGetAttr(CONSTROID, constraint, Anum_pg_constraint_conbin, &isnull);
	char	   *tree = isnull ? NULL : TextDatumGetCString(expression);

	return tree != NULL && calls_mutable_user_function(stringToNode(tree), NULL) ? tree : NULL;
}

/* The partitions' copies of a CHECK would stay unmarked. */
static bool
can_postpone(HeapTuple constraint)
{
	Form_pg_constraint form = (Form_pg_constraint) GETSTRUCT(constraint);

	return form->contype == CONSTRAINT_FOREIGN ||
		(get_rel_relkind(form->conrelid) == RELKIND_RELATION && form->coninhcount == 0 &&
		 check_needing_origin(constraint) != NULL);
}

/* VALIDATE CONSTRAINT has no way to skip its check, but this leaves it none. */
static bool
mark_key_valid(Oid constraint)
{
	HeapTuple	tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
	Form_pg_constraint form = tuple ? (Form_pg_constraint) GETSTRUCT(tuple) : NULL;
	Relation	catalog;
	ListCell   *cell;

	if (form == NULL || !can_postpone(tuple) || form->convalidated || !constraint_is_enforced(form))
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
		Constraint *added = command->subtype == AT_AddConstraint ? (Constraint *) command->def : NULL;
		Oid			constraint;

		if (!table_is_global(relid))
			continue;
		if (added != NULL && added->contype == CONSTR_CHECK)
			added->skip_validation |= names_mutable_user_function(added->raw_expr, NULL);
		if (command->subtype != AT_ValidateConstraint)
			continue;
		constraint = get_relation_constraint_oid(relid, command->name, true);
		if (mark_key_valid(constraint))
			marked = lappend_oid(marked, constraint);
	}
	return marked;
}

Bitmapset *
rewritten_columns(const AlterTableStmt *statement, Oid relid)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst(cell);

		if ((command->subtype == AT_AlterColumnType || command_sets_expression(command)) &&
			get_attnum(relid, command->name) > 0)
			columns = bms_add_member(columns, get_attnum(relid, command->name));
	}
	return columns;
}

static bool
key_uses(const ForeignKey *key, Oid relid, const Bitmapset *columns)
{
	return (key->child.relid == relid && bms_overlap(key->child.columns, columns)) ||
		(key->parent.relid == relid && bms_overlap(key->parent.columns, columns));
}

bool
drops_or_rebuilds(const AlterTableStmt *statement, Oid relid, const ForeignKey *key)
{
	Bitmapset  *columns = rewritten_columns(statement, relid);
	ListCell   *cell;

	foreach(cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_DropConstraint && strcmp(command->name, key->name) == 0)
			return true;
		if (command->subtype == AT_DropColumn && get_attnum(relid, command->name) > 0)
			columns = bms_add_member(columns, get_attnum(relid, command->name));
	}
	return key_uses(key, relid, columns);
}

static bool
may_read_all(Oid relid)
{
	return pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK &&
		(owns_relation(relid, GetUserId()) ||
		 check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED);
}

/* PostgreSQL would then check a rebuilt key row by row, against one site's parents. */
static bool
rebuilds_hidden_key(const AlterTableStmt *statement, Oid relid)
{
	ListCell   *cell;

	foreach(cell, table_is_global(relid) ? foreign_keys_of(relid) : NIL)
	{
		ForeignKey *key = lfirst(cell);

		if (key->is_validated && key_uses(key, relid, rewritten_columns(statement, relid)) &&
			!(may_read_all(key->child.relid) && may_read_all(key->parent.relid)))
			return true;
	}
	return false;
}

static const char *
command_obstacle(const AlterTableStmt *statement, AlterTableCmd *command, Oid relid)
{
	if (command->subtype == AT_AlterColumnType || command_sets_expression(command))
		return !rebuilds_hidden_key(statement, relid) ? NULL :
			"The current role must be able to read all rows of the tables that the column's keys join.";
	switch (command->subtype)
	{
		case AT_AddColumn:
		case AT_AddConstraint:
		case AT_AddIdentity:
		case AT_AlterConstraint:
		case AT_AttachPartition:
		case AT_ChangeOwner:
		case AT_ClusterOn:
		case AT_ColumnDefault:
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
		case AT_SetAccessMethod:
		case AT_SetCompression:
		case AT_SetIdentity:
		case AT_SetLogged:
		case AT_SetNotNull:
		case AT_SetOptions:
		case AT_SetRelOptions:
		case AT_SetStatistics:
		case AT_SetStorage:
		case AT_SetUnLogged:
		case AT_ValidateConstraint:
			return NULL;
		case AT_DisableRule:
		case AT_DropOids:
		case AT_EnableAlwaysRule:
		case AT_EnableReplicaRule:
		case AT_EnableRule:
			return NULL;
		case AT_SetTableSpace:
			return "Tablespaces are each site's own.  Use a statement for that alone.";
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

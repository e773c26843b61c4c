/*
 * ddl_targets.c
 *		Which objects a statement names.
 *
 * Names that resolve to nothing are left for the statement itself to report.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/partitions.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "commands/ddl_change.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"

static List *
add_found(List *targets, ObjectAddress object)
{
	return OidIsValid(object.objectId) ? objects_add(targets, object) : targets;
}

static List *
add_relation(List *targets, const RangeVar *name)
{
	return add_found(targets, object_address(RelationRelationId,
											 RangeVarGetRelid(name, NoLock, true)));
}

/* For a name such as schema.table.column, the table. */
static List *
add_relation_of(List *targets, List *name)
{
	if (list_length(name) < 2)
		return targets;
	name = list_truncate(list_copy(name), list_length(name) - 1);
	return add_relation(targets, makeRangeVarFromNameList(name));
}

static List *
add_type(List *targets, Node *name)
{
	if (IsA(name, List))
		name = (Node *) makeTypeNameFromNameList((List *) name);
	return add_found(targets, object_resolve(OBJECT_TYPE, name));
}

/* Objects of the kinds that are never shared are passed over. */
static List *
add_object(List *targets, ObjectType type, Node *name)
{
	switch (type)
	{
		case OBJECT_INDEX:
		case OBJECT_MATVIEW:
		case OBJECT_SEQUENCE:
		case OBJECT_TABLE:
		case OBJECT_VIEW:
			return add_relation(targets, IsA(name, RangeVar) ? (RangeVar *) name :
								makeRangeVarFromNameList((List *) name));
		case OBJECT_COLUMN:
		case OBJECT_POLICY:
		case OBJECT_RULE:
		case OBJECT_TABCONSTRAINT:
		case OBJECT_TRIGGER:
			return add_relation_of(targets, (List *) name);
		case OBJECT_DOMAIN:
		case OBJECT_TYPE:
			return add_type(targets, name);
		case OBJECT_DOMCONSTRAINT:
			/* COMMENT has the domain and the constraint; RENAME, the domain. */
			return add_type(targets, IsA(linitial((List *) name), TypeName) ?
							linitial((List *) name) : name);
		case OBJECT_AGGREGATE:
		case OBJECT_CAST:
		case OBJECT_COLLATION:
		case OBJECT_EXTENSION:
		case OBJECT_FUNCTION:
		case OBJECT_OPERATOR:
		case OBJECT_PROCEDURE:
		case OBJECT_ROUTINE:
		case OBJECT_SCHEMA:
		case OBJECT_STATISTIC_EXT:
		case OBJECT_TSCONFIGURATION:
		case OBJECT_TSDICTIONARY:
			return add_found(targets, object_resolve(type, name));
		default:
			return targets;
	}
}

static List *
named_objects(ObjectType type, List *names)
{
	List	   *targets = NIL;
	ListCell   *cell;

	foreach(cell, names)
		targets = add_object(targets, type, lfirst(cell));
	return targets;
}

static List *
relation_or_object(const RangeVar *relation, ObjectType type, Node *name)
{
	if (relation != NULL)
		return add_relation(NIL, relation);
	return name ? add_object(NIL, type, name) : NIL;
}

static List *
rename_targets(RenameStmt *stmt)
{
	if (stmt->renameType == OBJECT_SCHEMA)
		return add_object(NIL, OBJECT_SCHEMA, (Node *) makeString(stmt->subname));
	return relation_or_object(stmt->relation, stmt->renameType, stmt->object);
}

static List *
truncate_targets(TruncateStmt *stmt)
{
	List	   *targets = named_objects(OBJECT_TABLE, stmt->relations);
	ListCell   *cell;

	for (int i = 0; stmt->behavior == DROP_CASCADE && i < list_length(targets); i++)
	{
		Oid			relid = lfirst_object(list_nth_cell(targets, i)).objectId;

		foreach(cell, heap_truncate_find_FKs(partition_tree(relid)))
			targets = objects_add(targets, object_address(RelationRelationId, lfirst_oid(cell)));
	}
	return targets;
}

/* More than ALL TABLES or ALL SEQUENCES means, which does no harm. */
static List *
schema_members(List *schemas, ObjectType type)
{
	Oid			classid = type == OBJECT_TABLE || type == OBJECT_SEQUENCE ?
		RelationRelationId : ProcedureRelationId;
	List	   *targets = NIL;
	ListCell   *schema;
	ListCell   *cell;

	foreach(schema, named_objects(OBJECT_SCHEMA, schemas))
	{
		foreach(cell, object_dependents(lfirst_object(schema)))
		{
			Form_pg_depend row = lfirst(cell);

			if (row->classid == classid)
				targets = objects_add(targets, object_address(classid, row->objid));
		}
	}
	return targets;
}

/* Privileges on an extension's members are each site's own. */
static List *
grant_targets(GrantStmt *stmt)
{
	List	   *targets = stmt->targtype == ACL_TARGET_ALL_IN_SCHEMA ?
		schema_members(stmt->objects, stmt->objtype) :
		named_objects(stmt->objtype, stmt->objects);
	ListCell   *cell;

	foreach(cell, targets)
	{
		if (object_whole(lfirst_object(cell)).classId == ExtensionRelationId)
			targets = foreach_delete_current(targets, cell);
	}
	return targets;
}

static List *
replaced_view(ViewStmt *stmt)
{
	if (!stmt->replace || stmt->view->relpersistence == RELPERSISTENCE_TEMP)
		return NIL;
	return add_found(NIL, object_address(RelationRelationId,
										 get_relname_relid(stmt->view->relname,
														   RangeVarGetCreationNamespace(stmt->view))));
}

static List *
replaced_routine(List *qualified_name, List *parameters)
{
	ObjectWithArgs *signature = makeNode(ObjectWithArgs);
	char	   *name;
	Oid			schema = QualifiedNameGetCreationNamespace(qualified_name, &name);
	ListCell   *cell;

	signature->objname = list_make2(makeString(get_namespace_name(schema)), makeString(name));
	foreach(cell, parameters)
	{
		FunctionParameter *parameter = lfirst(cell);

		if (parameter->mode != FUNC_PARAM_OUT && parameter->mode != FUNC_PARAM_TABLE)
			signature->objargs = lappend(signature->objargs, parameter->argType);
	}
	return add_object(NIL, OBJECT_ROUTINE, (Node *) signature);
}

static List *
replaced_function(CreateFunctionStmt *stmt)
{
	return stmt->replace ? replaced_routine(stmt->funcname, stmt->parameters) : NIL;
}

static List *
replaced_aggregate(DefineStmt *stmt)
{
	return stmt->replace && !stmt->oldstyle ?
		replaced_routine(stmt->defnames, linitial(stmt->args)) : NIL;
}

static List *
table_of_statistics(CreateStatsStmt *stmt)
{
	return IsA(linitial(stmt->relations), RangeVar) ?
		add_relation(NIL, linitial(stmt->relations)) : NIL;
}

static List *
extension_contents(AlterExtensionContentsStmt *stmt)
{
	return add_object(add_object(NIL, stmt->objtype, stmt->object),
					  OBJECT_EXTENSION, (Node *) makeString(stmt->extname));
}

#define FIELD(type, field) (((type *) statement)->field)

List *
statement_targets(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_AlterDomainStmt:
			return add_type(NIL, (Node *) FIELD(AlterDomainStmt, typeName));
		case T_AlterEnumStmt:
			return add_type(NIL, (Node *) FIELD(AlterEnumStmt, typeName));
		case T_AlterExtensionContentsStmt:
			return extension_contents((AlterExtensionContentsStmt *) statement);
		case T_AlterExtensionStmt:
			return add_object(NIL, OBJECT_EXTENSION,
							  (Node *) makeString(FIELD(AlterExtensionStmt, extname)));
		case T_AlterFunctionStmt:
			return add_object(NIL, FIELD(AlterFunctionStmt, objtype),
							  (Node *) FIELD(AlterFunctionStmt, func));
		case T_AlterObjectSchemaStmt:
			return relation_or_object(FIELD(AlterObjectSchemaStmt, relation),
									  FIELD(AlterObjectSchemaStmt, objectType),
									  FIELD(AlterObjectSchemaStmt, object));
		case T_AlterOperatorStmt:
			return add_object(NIL, OBJECT_OPERATOR, (Node *) FIELD(AlterOperatorStmt, opername));
		case T_AlterOwnerStmt:
			return add_object(NIL, FIELD(AlterOwnerStmt, objectType),
							  FIELD(AlterOwnerStmt, object));
		case T_AlterPolicyStmt:
			return add_relation(NIL, FIELD(AlterPolicyStmt, table));
		case T_AlterSeqStmt:
			return add_relation(NIL, FIELD(AlterSeqStmt, sequence));
		case T_AlterStatsStmt:
			return add_object(NIL, OBJECT_STATISTIC_EXT, (Node *) FIELD(AlterStatsStmt, defnames));
		case T_AlterTableStmt:
			return add_relation(NIL, FIELD(AlterTableStmt, relation));
		case T_AlterTSConfigurationStmt:
			return add_object(NIL, OBJECT_TSCONFIGURATION,
							  (Node *) FIELD(AlterTSConfigurationStmt, cfgname));
		case T_AlterTSDictionaryStmt:
			return add_object(NIL, OBJECT_TSDICTIONARY,
							  (Node *) FIELD(AlterTSDictionaryStmt, dictname));
		case T_CommentStmt:
			return add_object(NIL, FIELD(CommentStmt, objtype), FIELD(CommentStmt, object));
		case T_CreateFunctionStmt:
			return replaced_function((CreateFunctionStmt *) statement);
		case T_CreatePolicyStmt:
			return add_relation(NIL, FIELD(CreatePolicyStmt, table));
		case T_CreateStatsStmt:
			return table_of_statistics((CreateStatsStmt *) statement);
		case T_CreateTrigStmt:
			return add_relation(NIL, FIELD(CreateTrigStmt, relation));
		case T_DefineStmt:
			return replaced_aggregate((DefineStmt *) statement);
		case T_DropOwnedStmt:
		case T_ReassignOwnedStmt:
			return role_statement_targets(statement);
		case T_DropStmt:
			return named_objects(FIELD(DropStmt, removeType), FIELD(DropStmt, objects));
		case T_GrantStmt:
			return grant_targets((GrantStmt *) statement);
		case T_IndexStmt:
			return add_relation(NIL, FIELD(IndexStmt, relation));
		case T_RenameStmt:
			return rename_targets((RenameStmt *) statement);
		case T_RuleStmt:
			return add_relation(NIL, FIELD(RuleStmt, relation));
		case T_TruncateStmt:
			return truncate_targets((TruncateStmt *) statement);
		case T_ViewStmt:
			return replaced_view((ViewStmt *) statement);
		default:
			return NIL;
	}
}

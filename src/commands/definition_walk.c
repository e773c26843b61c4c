/*
 * definition_walk.c
 *		Finding what an object needs at another site, in order of creation.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objects.h"
#include "catalog/operators.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_language.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_ts_config.h"
#include "catalog/pg_ts_dict.h"
#include "catalog/pg_type.h"
#include "catalog/table.h"
#include "commands/definition.h"
#include "commands/definition_parts.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

static bool visit(Walk *walk, ObjectAddress object);

static bool
is_relation(ObjectAddress object, char relkind)
{
	return object.classId == RelationRelationId &&
		get_rel_relkind(object.objectId) == relkind;
}

static char *
describe(ObjectAddress object)
{
	return getObjectDescription(&object, false);
}

static bool
blocked(Walk *walk, char *obstacle)
{
	walk->obstacle = obstacle;
	return false;
}

/* It is no part of a definition. */
static bool
is_invalid_index(ObjectAddress object)
{
	return is_relation(object, RELKIND_INDEX) && !get_index_isvalid(object.objectId);
}

/* The object itself, and its indexes, constraints, rules and the like. */
static List *
pieces_of(ObjectAddress whole)
{
	List	   *pieces = objects_add(NIL, whole);

	/* An extension's script makes all its members. */
	if (whole.classId != RelationRelationId && whole.classId != TypeRelationId)
		return pieces;

	for (int i = 0; i < list_length(pieces); i++)
	{
		ListCell   *cell;

		foreach(cell, object_dependents(lfirst_object(list_nth_cell(pieces, i))))
		{
			Form_pg_depend row = lfirst(cell);
			ObjectAddress piece = object_address(row->classid, row->objid);

			if (row->deptype != DEPENDENCY_NORMAL && !is_invalid_index(piece) &&
				same_object(object_whole(piece), whole))
				pieces = objects_add(pieces, piece);
		}
	}
	return pieces;
}

/* Is this piece of a table added only once all objects exist? */
static bool
is_late(ObjectAddress piece, ObjectAddress table)
{
	if (piece.classId == AttrDefaultRelationId)
		return !get_attgenerated(table.objectId,
								 GetAttrDefaultColumnAddress(piece.objectId).objectSubId);
	return !same_object(piece, table);
}

static bool
is_key_to(ObjectAddress piece, ObjectAddress table)
{
	return piece.classId == ConstraintRelationId && table.classId == RelationRelationId &&
		GetSysCacheOid1(CONSTROID, Anum_pg_constraint_confrelid,
						ObjectIdGetDatum(piece.objectId)) == table.objectId;
}

/* Tables and sequences are sent only where the caller will make them global. */
static void
admit_relation(Walk *walk, ObjectAddress piece, ObjectAddress needed)
{
	if (is_relation(needed, RELKIND_SEQUENCE) ? piece.classId == AttrDefaultRelationId :
		walk->follow_keys && is_key_to(piece, needed))
		walk->relations = list_append_unique_oid(walk->relations, needed.objectId);
}

static void
postpone_sequences(Walk *walk, ObjectAddress table)
{
	ListCell   *cell;

	foreach(cell, getOwnedSequences(table.objectId))
	{
		walk->relations = list_append_unique_oid(walk->relations, lfirst_oid(cell));
		walk->postponed = objects_add(walk->postponed,
									  object_address(RelationRelationId,
													 lfirst_oid(cell)));
	}
}

/* Looks at every expression in the piece's catalog row. */
static bool
hides_operator(ObjectAddress piece)
{
	bool		is_index = is_relation(piece, RELKIND_INDEX) ||
		is_relation(piece, RELKIND_PARTITIONED_INDEX);
	Relation	catalog = table_open(is_index ? IndexRelationId : piece.classId, AccessShareLock);
	TupleDesc	desc = RelationGetDescr(catalog);
	HeapTuple	tuple = is_index ?
		SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(piece.objectId)) :
		get_catalog_object_by_oid(catalog, 1, piece.objectId);
	bool		hides = false;

	for (int i = 0; i < desc->natts && HeapTupleIsValid(tuple); i++)
	{
		bool		isnull;
		Datum		tree = heap_getattr(tuple, i + 1, desc, &isnull);

		if (!isnull && TupleDescAttr(desc, i)->atttypid == PG_NODE_TREEOID)
			hides |= tree_hides_operator(stringToNode(TextDatumGetCString(tree)));
	}
	table_close(catalog, AccessShareLock);
	return hides;
}

static bool
visit_dependencies(Walk *walk, ObjectAddress whole)
{
	bool		is_table = object_is_table(whole);
	ListCell   *piece_cell;
	ListCell   *cell;

	foreach(piece_cell, pieces_of(whole))
	{
		ObjectAddress piece = lfirst_object(piece_cell);

		foreach(cell, object_dependencies(piece))
		{
			Form_pg_depend row = lfirst(cell);
			ObjectAddress needed = object_whole(object_address(row->refclassid,
															   row->refobjid));

			if (row->refclassid == OperatorRelationId && hides_operator(piece))
				return blocked(walk, psprintf(HIDDEN_OPERATOR_USE ", for %s", describe(piece)));
			if (same_object(needed, whole))
				continue;
			if (is_table && is_late(piece, whole))
			{
				admit_relation(walk, piece, needed);
				walk->postponed = objects_add(walk->postponed, needed);
			}
			else if (!visit(walk, needed))
				return false;
		}
	}
	if (is_table)
		postpone_sequences(walk, whole);
	return true;
}

static bool
is_temporary(ObjectAddress object)
{
	return object.classId == NamespaceRelationId &&
		isAnyTempNamespace(object.objectId);
}

static bool
check_sendable(Walk *walk, ObjectAddress object)
{
	const char *obstacle;

	if (objects_contain(walk->path, object))
		return blocked(walk, psprintf("%s, which depends on itself", describe(object)));
	if (object.classId == RelationRelationId && !object_is_view(object) &&
		!list_member_oid(walk->relations, object.objectId) && !object_is_shared(object))
		return blocked(walk, psprintf("%s, which is local", describe(object)));
	if (!can_describe(object) || is_temporary(object))
		return blocked(walk, psprintf("%s, which cannot be sent to other sites",
									  describe(object)));
	if (object.classId == RelationRelationId && !is_relation(object, RELKIND_SEQUENCE) &&
		(obstacle = relation_obstacle(object.objectId)) != NULL)
		return blocked(walk, psprintf("%s, which cannot be global because %s",
									  describe(object), obstacle));
	return true;
}

static bool
needs_sending(Walk *walk, ObjectAddress object)
{
	if (object_is_built_in(object) || objects_contain(walk->objects, object))
		return false;
	if (object_is_shared(object))
		return walk->resend;
	return !object_belongs_to_ddb(object) || object.classId == RelationRelationId;
}

static bool
visit(Walk *walk, ObjectAddress object)
{
	bool		sendable;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (!needs_sending(walk, object))
		return true;
	if (walk->notes_tables && object_is_table(object) &&
		!list_member_oid(walk->relations, object.objectId))
	{
		walk->local_tables = list_append_unique_oid(walk->local_tables, object.objectId);
		return true;
	}
	if (!check_sendable(walk, object))
		return false;

	walk->path = objects_add(walk->path, object);
	sendable = visit_dependencies(walk, object);
	walk->path = list_delete_last(walk->path);
	if (sendable)
		walk->objects = objects_add(walk->objects, object);
	return sendable;
}

static void
finish_visit(Walk *walk, ObjectAddress object, bool sendable)
{
	while (sendable && walk->postponed != NIL)
	{
		ObjectAddress next = lfirst_object(list_head(walk->postponed));

		walk->postponed = list_delete_first(walk->postponed);
		sendable = visit(walk, next);
	}
	if (!sendable)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot send %s to other sites", describe(object)),
				errdetail("It needs %s.", walk->obstacle));
}

void
walk_require(Walk *walk, ObjectAddress object)
{
	finish_visit(walk, object, visit(walk, object_whole(object)));
}

void
walk_require_dependencies(Walk *walk, ObjectAddress object)
{
	finish_visit(walk, object, visit_dependencies(walk, object));
}

/* Tables are never offered, so nothing is postponed. */
void
walk_offer(Walk *walk, ObjectAddress object)
{
	int			before = list_length(walk->objects);

	if (!visit(walk, object))
		walk->objects = list_truncate(walk->objects, before);
}

/* The library behind a C function may well be missing elsewhere. */
static bool
is_written_in_c(Oid function)
{
	return GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang,
						   ObjectIdGetDatum(function)) == ClanguageId;
}

void
walk_offer_function(Walk *walk, Oid oid)
{
	ObjectAddress function = object_address(ProcedureRelationId, oid);

	if (same_object(object_whole(function), function) && !is_written_in_c(oid))
		walk_offer(walk, function);
}

void
walk_offer_functions(Walk *walk, Oid schema)
{
	ListCell   *cell;

	foreach(cell, object_dependents(object_address(NamespaceRelationId, schema)))
	{
		Form_pg_depend row = lfirst(cell);

		if (row->classid == ProcedureRelationId)
			walk_offer_function(walk, row->objid);
	}
}

/*
 * Deparsed SQL names a cast's types and not its function, and pg_depend does
 * not tell who uses a cast.  So casts follow their functions and types.
 */
void
walk_offer_casts(Walk *walk)
{
	ListCell   *object_cell;
	ListCell   *cell;

	foreach(object_cell, walk->objects)
	{
		foreach(cell, object_dependents(lfirst_object(object_cell)))
		{
			Form_pg_depend row = lfirst(cell);

			if (row->classid == CastRelationId && row->deptype == DEPENDENCY_NORMAL)
				walk_offer(walk, object_whole(object_address(row->classid,
															 row->objid)));
		}
	}
}

static bool
reads_global_table(ObjectAddress view, List **seen)
{
	ListCell   *piece_cell;
	ListCell   *cell;

	check_stack_depth();
	*seen = objects_add(*seen, view);
	foreach(piece_cell, pieces_of(view))
	{
		if (lfirst_object(piece_cell).classId != RewriteRelationId)
			continue;
		foreach(cell, object_dependencies(lfirst_object(piece_cell)))
		{
			Form_pg_depend row = lfirst(cell);
			ObjectAddress read = object_address(row->refclassid, row->refobjid);

			if (read.classId != RelationRelationId || objects_contain(*seen, read))
				continue;
			if (object_is_view(read) ? reads_global_table(read, seen) :
				table_is_global(read.objectId))
				return true;
		}
	}
	return false;
}

void
walk_offer_view(Walk *walk, Oid relid)
{
	ObjectAddress view = object_address(RelationRelationId, relid);
	List	   *seen = NIL;

	if (needs_sending(walk, view) && reads_global_table(view, &seen))
		walk_offer(walk, view);
}

static void
add_shared_dependents(List **found, List **seen, ObjectAddress whole)
{
	ListCell   *piece;
	ListCell   *cell;

	check_stack_depth();
	foreach(piece, pieces_of(whole))
	{
		foreach(cell, object_dependents(lfirst_object(piece)))
		{
			Form_pg_depend row = lfirst(cell);
			ObjectAddress user = object_whole(object_address(row->classid, row->objid));

			if (objects_contain(*seen, user) || is_relation(user, RELKIND_SEQUENCE) ||
				!object_is_shared(user))
				continue;
			if (object_is_table(user))
				ereport(ERROR,
						errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
						errmsg("cannot make %s local because global %s depends on it",
							   describe(whole), describe(user)));
			*seen = objects_add(*seen, user);
			add_shared_dependents(found, seen, user);
			*found = objects_add(*found, user);
		}
	}
}

List *
shared_dependents(List *relids)
{
	List	   *found = NIL;
	List	   *seen = NIL;
	ListCell   *cell;

	foreach(cell, relids)
		seen = objects_add(seen, object_address(RelationRelationId, lfirst_oid(cell)));
	foreach(cell, relids)
		add_shared_dependents(&found, &seen,
							  object_address(RelationRelationId, lfirst_oid(cell)));
	return found;
}

static void
note_object(List **objects, Oid classid, Oid objid)
{
	ObjectAddress object = object_address(classid, objid);

	if (!object_is_built_in(object))
		*objects = objects_add(*objects, object);
}

static bool
note_function(Oid function, void *objects)
{
	note_object(objects, ProcedureRelationId, function);
	return false;
}

static void
note_constant(List **objects, Const *constant)
{
	if (constant->constisnull)
		return;
	if (constant->consttype == REGCONFIGOID)
		note_object(objects, TSConfigRelationId,
					DatumGetObjectId(constant->constvalue));
	else if (constant->consttype == REGDICTIONARYOID)
		note_object(objects, TSDictionaryRelationId,
					DatumGetObjectId(constant->constvalue));
}

static bool
expression_objects_walker(Node *node, void *objects)
{
	ListCell   *cell;

	if (node == NULL)
		return false;
	check_functions_in_node(node, note_function, objects);
	if (IsA(node, OpExpr) || IsA(node, DistinctExpr) || IsA(node, NullIfExpr))
		note_object(objects, OperatorRelationId, ((OpExpr *) node)->opno);
	else if (IsA(node, ScalarArrayOpExpr))
		note_object(objects, OperatorRelationId, ((ScalarArrayOpExpr *) node)->opno);
	else if (IsA(node, RowCompareExpr))
	{
		foreach(cell, ((RowCompareExpr *) node)->opnos)
			note_object(objects, OperatorRelationId, lfirst_oid(cell));
	}
	else if (IsA(node, Const))
		note_constant(objects, (Const *) node);

	if (!IsA(node, List) && !IsA(node, CaseWhen))
	{
		note_object(objects, TypeRelationId, exprType(node));
		note_object(objects, CollationRelationId, exprCollation(node));
	}
	return expression_tree_walker(node, expression_objects_walker, objects);
}

List *
expression_objects(Node *expr)
{
	List	   *objects = NIL;

	expression_objects_walker(expr, &objects);
	return objects;
}

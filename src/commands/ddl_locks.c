/*
 * ddl_locks.c
 *		The locks that a schema change takes at all sites before it runs at any.
 *
 * One that is missing here is still taken, by the statement itself at each site
 * in turn.  That can deadlock with transactions that use several sites.
 */
#include "postgres.h"

#include "catalog/keys.h"
#include "catalog/namespace.h"
#include "catalog/partitions.h"
#include "catalog/pg_namespace.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/locking.h"
#include "commands/partitions.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

List *
referenced_global_tables(Node *statement)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, statement_foreign_keys(statement))
	{
		Oid			relid = RangeVarGetRelid(lfirst_node(Constraint, cell)->pktable, NoLock, true);

		if (table_is_global(relid))
			relids = list_append_unique_oid(relids, relid);
	}
	return relids;
}

static LOCKMODE
lock_mode_for(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_AlterTableStmt:
			return AlterTableGetLockLevel(((AlterTableStmt *) statement)->cmds);
		case T_AlterStatsStmt:
		case T_CommentStmt:
		case T_CreateStatsStmt:
			return ShareUpdateExclusiveLock;
		case T_AlterSeqStmt:
		case T_CreateTrigStmt:
			return ShareRowExclusiveLock;
		case T_GrantStmt:
			return NoLock;
		case T_AlterDomainStmt:
		case T_IndexStmt:
			return ShareLock;
		default:
			return AccessExclusiveLock;
	}
}

bool
owns_object(ObjectAddress object)
{
	Oid			owner = object_owner(object);

	return OidIsValid(owner) && has_privs_of_role(GetUserId(), owner);
}

/* Only those whom the statement itself would let through may lock a table. */
void
check_may_change(Node *statement, Oid relid)
{
	Oid			schema_owner = GetSysCacheOid1(NAMESPACEOID, Anum_pg_namespace_nspowner,
											   ObjectIdGetDatum(get_rel_namespace(relid)));
	ObjectType	type = get_relkind_objtype(get_rel_relkind(relid));

	if (IsA(statement, TruncateStmt) || IsA(statement, CreateTrigStmt))
	{
		if (pg_class_aclcheck(relid, GetUserId(),
							  IsA(statement, TruncateStmt) ? ACL_TRUNCATE : ACL_TRIGGER) !=
			ACLCHECK_OK)
			aclcheck_error(ACLCHECK_NO_PRIV, type, get_rel_name(relid));
	}
	else if (!IsA(statement, GrantStmt) && !owns_relation(relid, GetUserId()) &&
			 !(IsA(statement, DropStmt) && has_privs_of_role(GetUserId(), schema_owner)))
		aclcheck_error(ACLCHECK_NOT_OWNER, type, get_rel_name(relid));
}

static List *
want_shared(List *locks, Oid relid, LOCKMODE mode)
{
	return mode == NoLock ? locks : want_locks(locks, list_make1_oid(relid), mode);
}

/* A key has triggers on both its tables. */
static List *
want_other_ends(List *locks, Node *statement, Oid relid)
{
	ListCell   *cell;

	foreach(cell, foreign_keys_of(relid))
	{
		ForeignKey *key = lfirst(cell);

		if (IsA(statement, DropStmt) || drops_or_rebuilds((AlterTableStmt *) statement, relid, key))
			locks = want_locks(locks, list_make2_oid(key->child.relid, key->parent.relid),
							   AccessExclusiveLock);
	}
	return locks;
}

static List *
want_dependents(List *locks, ObjectAddress object, LOCKMODE mode)
{
	List	   *reached = objects_add(NIL, object);
	ListCell   *cell;

	for (int i = 0; i < list_length(reached); i++)
	{
		foreach(cell, object_dependents(lfirst_object(list_nth_cell(reached, i))))
		{
			Form_pg_depend row = lfirst(cell);
			ObjectAddress dependent = object_address(row->classid, row->objid);
			ObjectAddress whole = object_whole(dependent);

			if (whole.classId == RelationRelationId)
				locks = want_shared(locks, whole.objectId, mode);
			if (row->objsubid == 0)
				reached = objects_add(reached, dependent);
		}
	}
	return locks;
}

static List *
want_target(List *locks, Node *statement, ObjectAddress target)
{
	ObjectAddress whole = object_whole(target);

	/* These name what a role merely has rights on as well. */
	if (names_roles(statement) &&
		!(owns_object(whole) && list_member_oid(named_roles(statement), object_owner(whole))))
		return locks;
	if (whole.classId == RelationRelationId)
	{
		check_may_change(statement, whole.objectId);

		/*
		 * Statements are planned for a partitioned table without a lock on
		 * its partitions.
		 */
		locks = want_shared(locks, IsA(statement, TruncateStmt) ? whole.objectId :
							partition_root(whole.objectId),
							lock_mode_for(statement));
	}
	if (target.classId == RelationRelationId && table_is_global(target.objectId) &&
		(IsA(statement, AlterTableStmt) ||
		 (IsA(statement, DropStmt) && ((DropStmt *) statement)->removeType == OBJECT_TABLE)))
		locks = want_other_ends(locks, statement, target.objectId);
	if ((IsA(statement, AlterDomainStmt) ||
		 (IsA(statement, DropStmt) && ((DropStmt *) statement)->behavior == DROP_CASCADE)) &&
		owns_object(whole))
		locks = want_dependents(locks, target, lock_mode_for(statement));
	return locks;
}

/* A key between a local and a global table changes the layouts of all that are tied. */
static List *
want_referenced(List *locks, Node *statement, List *targets)
{
	List	   *tables = NIL;
	bool		ties = targets == NIL;
	ListCell   *cell;

	if (statement_foreign_keys(statement) == NIL)
		return locks;
	foreach(cell, targets)
		tables = lappend_oid(tables, lfirst_object(cell).objectId);
	foreach(cell, statement_foreign_keys(statement))
		tables = lappend_oid(tables,
							 RangeVarGetRelid(lfirst_node(Constraint, cell)->pktable, NoLock,
											  true));
	foreach(cell, tables)
	{
		ties |= !table_is_global(lfirst_oid(cell));
		if (!table_is_global(lfirst_oid(cell)))
			tables = foreach_delete_current(tables, cell);
	}
	return ties ? want_locks(locks, foreign_key_closure(tables), AccessExclusiveLock) :
		want_locks(locks, referenced_global_tables(statement), ShareRowExclusiveLock);
}

static List *
locks_for(void *statement)
{
	List	   *targets = statement_targets(statement);
	Oid			parent = partition_command(statement) != NULL && targets != NIL ?
		lfirst_object(list_head(targets)).objectId : parent_of_new_partition(statement);
	List	   *locks = NIL;
	ListCell   *cell;

	foreach(cell, targets)
		locks = want_target(locks, statement, lfirst_object(cell));
	locks = want_locks(locks, tables_to_place(tables_moved_by(statement, targets), true),
					   AccessExclusiveLock);
	if (OidIsValid(parent) && owns_relation(parent, GetUserId()))
		locks = want_locks(locks, foreign_key_closure(list_make1_oid(parent)), AccessExclusiveLock);
	return want_referenced(locks, statement, targets);
}

List *
lock_for_change(Node *statement)
{
	lock_with_turn(locks_for, statement);
	return statement_targets(statement);
}

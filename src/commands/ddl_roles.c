/*
 * ddl_roles.c
 *		Statements about roles that shared objects mention.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/federation.h"
#include "catalog/pg_auth_members.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_shdepend.h"
#include "catalog/table.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/locking.h"
#include "miscadmin.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

List *
role_oids(List *specs)
{
	List	   *roles = NIL;
	ListCell   *cell;

	foreach(cell, specs)
	{
		RoleSpec   *spec = lfirst(cell);
		Oid			role = spec->roletype == ROLESPEC_PUBLIC ? InvalidOid :
			get_rolespec_oid(spec, true);

		if (OidIsValid(role))
			roles = list_append_unique_oid(roles, role);
	}
	return roles;
}

/* A shared object that the role owns or has rights on; invalid if none. */
static ObjectAddress
object_mentioning(Oid role)
{
	Relation	catalog = table_open(SharedDependRelationId, AccessShareLock);
	ObjectAddress found = InvalidObjectAddress;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple	tuple;

	ScanKeyInit(&keys[0], Anum_pg_shdepend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(AuthIdRelationId));
	ScanKeyInit(&keys[1], Anum_pg_shdepend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(role));
	scan = systable_beginscan(catalog, SharedDependReferenceIndexId, true, NULL, 2, keys);
	while (!OidIsValid(found.objectId) && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_shdepend row = (Form_pg_shdepend) GETSTRUCT(tuple);
		ObjectAddress object = object_address(row->classid, row->objid);

		if (row->dbid == MyDatabaseId && object_is_shared(object))
			found = object_whole(object);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

static bool
role_is_shared(Oid role)
{
	CatCList   *groups;
	bool		is_shared;

	/* Nothing records what the bootstrap superuser owns. */
	if (role == BOOTSTRAP_SUPERUSERID)
		return global_table_oids() != NIL;

	check_stack_depth();
	is_shared = OidIsValid(object_mentioning(role).objectId);
	groups = SearchSysCacheList1(AUTHMEMMEMROLE, ObjectIdGetDatum(role));
	for (int i = 0; !is_shared && i < groups->n_members; i++)
		is_shared = role_is_shared(((Form_pg_auth_members)
									GETSTRUCT(&groups->members[i]->tuple))->roleid);
	ReleaseSysCacheList(groups);
	return is_shared;
}

static void
check_rename(RenameStmt *statement)
{
	Oid			role = get_role_oid(statement->subname, true);

	if (OidIsValid(role) && role_is_shared(role))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot rename role \"%s\" because it has rights on global objects",
					   statement->subname),
				errdetail("Other sites know the role by its name."));
}

/* Taking away grants and policies is not reported to the object access hook. */
void
check_role_statement(Node *statement)
{
	ListCell   *cell;

	if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_ROLE)
		check_rename((RenameStmt *) statement);
	if (!IsA(statement, DropOwnedStmt))
		return;
	foreach(cell, role_oids(((DropOwnedStmt *) statement)->roles))
	{
		ObjectAddress object = object_mentioning(lfirst_oid(cell));

		if (OidIsValid(object.objectId))
			refuse_change(statement, object,
						  "Drop the object, or revoke the role's rights on it, by name.");
	}
}

static void
send_revocation(Oid group, List *members)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, members)
	{
		if (!has_privs_of_role(lfirst_oid(cell), group))
			names = lappend(names,
							unconstify(char *,
									   quote_identifier(GetUserNameFromId(lfirst_oid(cell), false))));
	}
	if (names != NIL)
		site_sql_all(sites_on_other_servers(), AS_SUPERUSER, SQL_WRITES,
					 psprintf("REVOKE %s FROM %s",
							  quote_identifier(GetUserNameFromId(group, false)),
							  join_strings(names, ", ")));
}

/* The statement has run here, so the caller may administer the group. */
static void
send_members(Oid group, List *members, bool is_grant)
{
	if (group < FirstNormalObjectId || !role_is_shared(group))
		return;
	lock_federation();
	definition_send_dependencies(NIL, lcons_oid(group, list_copy(members)));
	if (!is_grant)
		send_revocation(group, members);
}

void
send_new_member(CreateRoleStmt *statement)
{
	ListCell   *cell;
	ListCell   *group;

	CommandCounterIncrement();
	foreach(cell, statement->options)
	{
		DefElem    *option = lfirst(cell);

		foreach(group,
				strcmp(option->defname, "addroleto") == 0 ? role_oids((List *) option->arg) :
				NIL)
			send_members(lfirst_oid(group), list_make1_oid(get_role_oid(statement->role, false)), true);
	}
}

void
send_membership_change(GrantRoleStmt *statement)
{
	ListCell   *cell;

	foreach(cell, statement->granted_roles)
		send_members(get_role_oid(lfirst_node(AccessPriv, cell)->priv_name, false),
					 role_oids(statement->grantee_roles), statement->is_grant);
}

/*
 * ddl_roles.c
 *		Statements about roles that shared objects mention.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/federation.h"
#include "catalog/pg_auth_members.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_shdepend.h"
#include "catalog/pg_statistic_ext.h"
#include "catalog/table.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/locking.h"
#include "commands/policy.h"
#include "miscadmin.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* The SQL for each other server, and for the catalog of every site. */
typedef struct RoleChange
{
	char	   *at_servers;
	char	   *in_catalogs;
} RoleChange;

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

/* The rows of pg_shdepend by which shared objects mention the roles. */
static List *
mentions_of(List *roles)
{
	Relation	catalog = table_open(SharedDependRelationId, AccessShareLock);
	List	   *rows = NIL;
	ListCell   *cell;

	foreach(cell, roles)
	{
		ScanKeyData keys[2];
		SysScanDesc scan;
		HeapTuple	tuple;

		ScanKeyInit(&keys[0], Anum_pg_shdepend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(AuthIdRelationId));
		ScanKeyInit(&keys[1], Anum_pg_shdepend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(lfirst_oid(cell)));
		scan = systable_beginscan(catalog, SharedDependReferenceIndexId, true, NULL, 2, keys);
		while ((tuple = systable_getnext(scan)) != NULL)
		{
			Form_pg_shdepend row = (Form_pg_shdepend) GETSTRUCT(tuple);

			if (row->dbid == MyDatabaseId &&
				object_is_shared(object_address(row->classid, row->objid)))
				rows = lappend(rows, GETSTRUCT(heap_copytuple(tuple)));
		}
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	return rows;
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
	is_shared = mentions_of(list_make1_oid(role)) != NIL;
	groups = SearchSysCacheList1(AUTHMEMMEMROLE, ObjectIdGetDatum(role));
	for (int i = 0; !is_shared && i < groups->n_members; i++)
		is_shared = role_is_shared(((Form_pg_auth_members)
									GETSTRUCT(&groups->members[i]->tuple))->roleid);
	ReleaseSysCacheList(groups);
	return is_shared;
}

bool
names_roles(Node *statement)
{
	return IsA(statement, DropOwnedStmt) || IsA(statement, ReassignOwnedStmt);
}

List *
named_roles(Node *statement)
{
	return role_oids(IsA(statement, DropOwnedStmt) ? ((DropOwnedStmt *) statement)->roles :
					 ((ReassignOwnedStmt *) statement)->roles);
}

/* The owner of an extension, and the rights on its members, are each site's own. */
List *
role_statement_targets(Node *statement)
{
	List	   *targets = NIL;
	ListCell   *cell;

	foreach(cell, mentions_of(named_roles(statement)))
	{
		Form_pg_shdepend row = lfirst(cell);
		ObjectAddress whole = object_whole(object_address(row->classid, row->objid));

		if (IsA(statement, DropOwnedStmt) || row->deptype == SHARED_DEPENDENCY_OWNER)
			targets = objects_add(targets, whole);
		if (IsA(statement, DropOwnedStmt) && row->classid == ExtensionRelationId)
			refuse_change(statement, whole, "Drop the extension by name first.");
	}
	return targets;
}

/* A sequence that a table owns has changed hands with it, by the time its turn comes. */
static char *
reassigning_sql(ReassignOwnedStmt *statement)
{
	const char *heir = quote_identifier(get_rolespec_name(statement->newrole));
	List	   *statements = NIL;
	ListCell   *cell;

	foreach(cell, mentions_of(named_roles((Node *) statement)))
	{
		Form_pg_shdepend row = lfirst(cell);
		ObjectAddress object = object_address(row->classid, row->objid);
		char	   *sql;

		if (row->deptype != SHARED_DEPENDENCY_OWNER || row->classid == ExtensionRelationId ||
			!(same_object(object_whole(object), object) || row->classid == StatisticExtRelationId))
			continue;
		sql = psprintf("ALTER %s OWNER TO %s", object_label(object), heir);
		statements = row->classid == RelationRelationId &&
			get_rel_relkind(row->objid) == RELKIND_SEQUENCE ?
			lappend(statements, sql) : lcons(sql, statements);
	}
	return statements ? join_strings(statements, "; ") : NULL;
}

char *
role_statement_sql(Node *statement)
{
	List	   *names = NIL;
	ListCell   *cell;

	if (IsA(statement, ReassignOwnedStmt))
		return reassigning_sql((ReassignOwnedStmt *) statement);
	foreach(cell, named_roles(statement))
	{
		char	   *name = GetUserNameFromId(lfirst_oid(cell), false);

		if (mentions_of(list_make1_oid(lfirst_oid(cell))) != NIL && role_is_everywhere(name))
			names = lappend(names, unconstify(char *, quote_identifier(name)));
	}
	return names == NIL ? NULL :
		psprintf("DROP OWNED BY %s%s", join_strings(names, ", "),
				 ((DropOwnedStmt *) statement)->behavior == DROP_CASCADE ? " CASCADE" : "");
}

void
drop_shared_owned(DropOwnedStmt *statement)
{
	ObjectAddresses *doomed = new_object_addresses();
	ListCell   *cell;

	foreach(cell, mentions_of(role_oids(statement->roles)))
	{
		Form_pg_shdepend row = lfirst(cell);
		ObjectAddress object = object_address(row->classid, row->objid);

		if (!has_privs_of_role(GetUserId(), row->refobjid))
			ereport(ERROR,
					errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied to drop objects"));
		if (row->deptype == SHARED_DEPENDENCY_ACL)
			RemoveRoleFromObjectACL(row->refobjid, row->classid, row->objid);
		else if (row->deptype == SHARED_DEPENDENCY_POLICY ?
				 !RemoveRoleFromObjectPolicy(row->refobjid, row->classid, row->objid) :
				 row->deptype == SHARED_DEPENDENCY_OWNER &&
				 object_whole(object).classId != ExtensionRelationId)
			add_exact_object_address(&object, doomed);
		CommandCounterIncrement();
	}
	performMultipleDeletions(doomed, statement->behavior, 0);
}

static List *
add_role_change(List *changes, const char *name, const char *new_name)
{
	Oid			role = get_role_oid(name, true);
	RoleChange *change;

	if (!OidIsValid(role) || !role_is_everywhere(name))
		return changes;
	lock_federation();
	if (!superuser())
		check_roles_alike(list_make1_oid(role));

	change = palloc(sizeof(RoleChange));
	change->at_servers = new_name == NULL ?
		psprintf("DROP ROLE IF EXISTS %s", quote_identifier(name)) :
		psprintf("ALTER ROLE %s RENAME TO %s", quote_identifier(name), quote_identifier(new_name));
	change->in_catalogs = psprintf("DELETE FROM ddb.role_catalog WHERE name = %s",
								   quote_literal_cstr(name));
	if (new_name != NULL)
		change->in_catalogs =
			psprintf("%s; INSERT INTO ddb.role_catalog VALUES (%s) ON CONFLICT DO NOTHING",
					 change->in_catalogs, quote_literal_cstr(new_name));
	return lappend(changes, change);
}

List *
begin_role_change(Node *statement)
{
	RenameStmt *rename = (RenameStmt *) statement;
	List	   *changes = NIL;
	ListCell   *cell;

	if (IsA(statement, RenameStmt) && rename->renameType == OBJECT_ROLE)
		return add_role_change(NIL, rename->subname, rename->newname);
	foreach(cell, IsA(statement, DropRoleStmt) ? ((DropRoleStmt *) statement)->roles : NIL)
	{
		if (lfirst_node(RoleSpec, cell)->roletype == ROLESPEC_CSTRING)
			changes = add_role_change(changes, lfirst_node(RoleSpec, cell)->rolename, NULL);
	}
	return changes;
}

void
finish_role_change(List *changes)
{
	SiteSet		servers = changes != NIL ? sites_on_other_servers() : 0;
	ListCell   *cell;

	foreach(cell, changes)
	{
		RoleChange *change = lfirst(cell);

		site_sql_all(servers, AS_SUPERUSER, SQL_WRITES, change->at_servers);
		site_sql_all(federation_require()->sites, AS_SUPERUSER, SQL_WRITES, change->in_catalogs);
	}
}

/* Rights that come by way of another role go when that one's membership does. */
static bool
inherits_directly(Oid member, Oid group)
{
	CatCList   *groups = SearchSysCacheList1(AUTHMEMMEMROLE, ObjectIdGetDatum(member));
	bool		found = false;

	for (int i = 0; i < groups->n_members; i++)
		found |= ((Form_pg_auth_members) GETSTRUCT(&groups->members[i]->tuple))->roleid == group;
	ReleaseSysCacheList(groups);
	return found && has_privs_of_role(member, group);
}

static void
send_revocation(Oid group, List *members)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, members)
	{
		if (!inherits_directly(lfirst_oid(cell), group))
			names = lappend(names,
							unconstify(char *,
									   quote_identifier(GetUserNameFromId(lfirst_oid(cell),
																		  false))));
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
	/*
	 * One that has lost its rights for now keeps its members at the other
	 * sites.
	 */
	bool		may_have_members = !is_grant && role_is_everywhere(GetUserNameFromId(group, false));

	if (group < FirstNormalObjectId || !(may_have_members || role_is_shared(group)))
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
			send_members(lfirst_oid(group), list_make1_oid(get_role_oid(statement->role, false)),
						 true);
	}
}

void
send_group_change(AlterRoleStmt *statement)
{
	ListCell   *cell;

	foreach(cell, statement->options)
	{
		DefElem    *option = lfirst(cell);

		if (strcmp(option->defname, "rolemembers") == 0)
			send_members(get_rolespec_oid(statement->role, false), role_oids((List *) option->arg),
						 statement->action > 0);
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

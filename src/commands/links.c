/*
 * links.c
 *		The SQL functions that manage links.
 *
 * A link is a foreign server, a user mapping and a schema, all of one name and
 * one owner.  No SQL text is made of its options, so the password cannot reach a
 * log or an error.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objects.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_user_mapping.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "commands/defrem.h"
#include "commands/dependent_views.h"
#include "commands/link_options.h"
#include "commands/link_refresh.h"
#include "commands/local_sql.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "remote/conninfo.h"
#include "storage/lmgr.h"
#include "transaction/link.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

PG_FUNCTION_INFO_V1(ddb_link);
PG_FUNCTION_INFO_V1(ddb_unlink);

static char *
link_name_argument(FunctionCallInfo fcinfo)
{
	char	   *name = TextDatumGetCString(required_argument(fcinfo, 0, "name"));

	/* The text is not shown, as it may be a conninfo in the wrong place. */
	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_NAME),
				errmsg("a link's name must have 1 to %d bytes", NAMEDATALEN - 1));
	PreventCommandIfReadOnly("a change to a link");
	return name;
}

/* NULL if there is no server of that name. */
static ForeignServer *
lock_link(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	if (server == NULL)
		return NULL;
	if (!server_is_ddbs(server->serverid))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("server \"%s\" is not a link", name),
				errdetail("It belongs to wrapper \"%s\".",
						  GetForeignDataWrapper(server->fdwid)->fdwname));
	(void) link_server(server->serverid);
	if (!has_privs_of_role(GetUserId(), server->owner))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_FOREIGN_SERVER, name);
	LockDatabaseObject(ForeignServerRelationId, server->serverid, 0, ExclusiveLock);
	return GetForeignServerByName(name, true);
}

static bool
is_schema_of(Oid schema, Oid owner)
{
	ObjectAddress address = object_address(NamespaceRelationId, schema);

	return schema >= FirstNormalObjectId && !object_belongs_to_ddb(address) &&
		GetSysCacheOid1(NAMESPACEOID, Anum_pg_namespace_nspowner, ObjectIdGetDatum(schema)) == owner;
}

static void
provide_schema(const char *name)
{
	Oid			schema = get_namespace_oid(name, true);

	if (!OidIsValid(schema))
		(void) local_sql("CREATE SCHEMA %s", quote_identifier(name));
	else if (!is_schema_of(schema, GetUserId()))
		ereport(ERROR,
				errcode(ERRCODE_DUPLICATE_SCHEMA),
				errmsg("cannot name a link \"%s\": a schema that is not its owner's has that name", name),
				errhint("Choose another name, or use IMPORT FOREIGN SCHEMA."));
}

static void
create_server(char *name)
{
	CreateForeignServerStmt *stmt = makeNode(CreateForeignServerStmt);

	stmt->servername = name;
	stmt->fdwname = WRAPPER_NAME;
	(void) CreateForeignServer(stmt);
	CommandCounterIncrement();
}

static DefElem *
option_change(char *name, char *value, DefElemAction action)
{
	return makeDefElemExtended(NULL, name, value ? (Node *) makeString(value) : NULL, action, -1);
}

/* What makes the libpq options among "old" those of "conninfo" that belong there. */
static List *
conninfo_changes(List *old, List *conninfo, bool is_mapping)
{
	List	   *changes = NIL;
	ListCell   *cell;

	foreach(cell, old)
	{
		char	   *name = lfirst_node(DefElem, cell)->defname;

		if (is_libpq_option(name) &&
			(find_option(conninfo, name) == NULL || is_login_option(name) != is_mapping))
			changes = lappend(changes, option_change(name, NULL, DEFELEM_DROP));
	}
	foreach(cell, conninfo)
	{
		DefElem    *option = lfirst(cell);
		char	   *value = option_value(old, option->defname);

		if (is_login_option(option->defname) == is_mapping &&
			(value == NULL || strcmp(value, defGetString(option)) != 0))
			changes = lappend(changes, option_change(option->defname, defGetString(option),
													 value ? DEFELEM_SET : DEFELEM_ADD));
	}
	return changes;
}

static void
alter_server(const ForeignServer *server, List *changes)
{
	AlterForeignServerStmt *stmt = makeNode(AlterForeignServerStmt);

	stmt->servername = server->servername;
	stmt->options = changes;
	if (changes != NIL)
		(void) AlterForeignServer(stmt);
	CommandCounterIncrement();
}

static bool
has_mapping(Oid role, Oid server)
{
	return SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(role),
								 ObjectIdGetDatum(server));
}

/* A superuser's is for PUBLIC, so that GRANT alone shares the link.  Returns whether it changed. */
static bool
store_mapping(const ForeignServer *server, List *conninfo)
{
	bool		is_public = superuser() && !has_mapping(GetUserId(), server->serverid);
	RoleSpec   *user = makeNode(RoleSpec);
	AlterUserMappingStmt *alter = makeNode(AlterUserMappingStmt);

	user->roletype = is_public ? ROLESPEC_PUBLIC : ROLESPEC_CURRENT_USER;
	if (!has_mapping(is_public ? InvalidOid : GetUserId(), server->serverid))
	{
		CreateUserMappingStmt *create = makeNode(CreateUserMappingStmt);

		create->user = user;
		create->servername = server->servername;
		(void) CreateUserMapping(create);
		CommandCounterIncrement();
	}
	alter->user = user;
	alter->servername = server->servername;
	alter->options = conninfo_changes(GetUserMapping(GetUserId(), server->serverid)->options,
									  conninfo, true);
	if (alter->options != NIL)
		(void) AlterUserMapping(alter);
	CommandCounterIncrement();
	return alter->options != NIL;
}

static void
store_conninfo(const ForeignServer *server, List *conninfo)
{
	List	   *changes = conninfo_changes(server->options, conninfo, false);

	alter_server(server, changes);
	if ((store_mapping(server, conninfo) || changes != NIL) &&
		link_reach(link_as(server->serverid, InvalidOid), NULL)->depth > 0)
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot change the conninfo of link \"%s\" in a transaction that has used it",
					   server->servername));
}

static char *
store_far_schema(const ForeignServer *server, char *given)
{
	char	   *old = option_value(server->options, OPTION_FAR_SCHEMA);
	char	   *schema = given ? given : old ? old : "public";

	if (old == NULL || strcmp(old, schema) != 0)
		alter_server(server,
					 list_make1(option_change(OPTION_FAR_SCHEMA, schema,
											  old ? DEFELEM_SET : DEFELEM_ADD)));
	return schema;
}

/* The OIDs of its foreign tables, or of its user mappings. */
static List *
server_dependents(Oid server, Oid classid)
{
	List	   *oids = NIL;
	ListCell   *cell;

	foreach(cell, object_dependents(object_address(ForeignServerRelationId, server)))
	{
		if (((Form_pg_depend) lfirst(cell))->classid == classid)
			oids = lappend_oid(oids, ((Form_pg_depend) lfirst(cell))->objid);
	}
	list_sort(oids, list_oid_cmp);
	return oids;
}

static void
drop_vanished_table(Oid relid)
{
	List	   *views = views_over(relid);

	if (views != NIL)
		refuse_for_view(describe_member(relid), linitial_oid(views));
	(void) local_sql("DROP FOREIGN TABLE %s", qualified_relation_name(relid));
}

/* Those outside the link's schema, or made by hand, are refreshed but never dropped. */
static void
refresh_other_table(Oid relid)
{
	FarTable   *far = table_follows_far(relid) ? far_table_read(relid, InvalidOid) : NULL;

	if (far != NULL)
		linked_table_refresh(relid, far);
}

/* Returns the far tables that the link's schema lacks. */
static List *
refresh_tables(const ForeignServer *server, const char *far_schema)
{
	Oid			schema = get_namespace_oid(server->servername, false);
	const char *old_far_schema = option_value(server->options, OPTION_FAR_SCHEMA);
	List	   *far_tables = far_schema_read(link_as(server->serverid, InvalidOid), far_schema);
	List	   *missing = list_copy(far_tables);
	ListCell   *cell;

	foreach(cell, server_dependents(server->serverid, RelationRelationId))
	{
		Oid			relid = lfirst_oid(cell);
		bool		is_in_schema = get_rel_namespace(relid) == schema;
		bool		is_links = is_in_schema && table_is_imported(relid) &&
			strcmp(far_schema_name(relid), old_far_schema ? old_far_schema : far_schema) == 0;
		FarTable   *far = far_table_named(far_tables,
										  is_links ? far_table_name(relid) : get_rel_name(relid));

		if (is_in_schema)
			missing = list_delete_ptr(missing, far);
		if (!owns_relation(relid, GetUserId()))
			continue;
		if (!is_links)
			refresh_other_table(relid);
		else if (far != NULL)
			linked_table_refresh(relid, far);
		else
			drop_vanished_table(relid);
	}
	return missing;
}

static void
require_wrapper_usage(void)
{
	if (!DatumGetBool(DirectFunctionCall2(has_foreign_data_wrapper_privilege_name,
										  CStringGetTextDatum(WRAPPER_NAME),
										  CStringGetTextDatum("USAGE"))))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for foreign-data wrapper %s", WRAPPER_NAME),
				errhint("A superuser can GRANT USAGE ON FOREIGN DATA WRAPPER %s.", WRAPPER_NAME));
}

Datum
ddb_link(PG_FUNCTION_ARGS)
{
	char	   *name = link_name_argument(fcinfo);
	ForeignServer *server;
	SavedRole	role;
	char	   *far_schema;
	ListCell   *cell;

	require_wrapper_usage();
	require_preloaded();
	if (lock_link(name) == NULL)
	{
		require_not_null(PG_ARGISNULL(1), "the conninfo of a new link");
		create_server(name);
	}
	server = GetForeignServerByName(name, false);

	/* Whoever calls, the link stays its owner's. */
	role = role_assume(server->owner);
	provide_schema(name);
	if (!PG_ARGISNULL(1))
		store_conninfo(server, conninfo_parse(name, text_to_cstring(PG_GETARG_TEXT_PP(1))));
	far_schema = store_far_schema(server,
								  PG_ARGISNULL(2) ? NULL :
								  text_to_cstring(PG_GETARG_TEXT_PP(2)));
	foreach(cell, refresh_tables(server, far_schema))
	{
		if (!((FarTable *) lfirst(cell))->is_partition)
			linked_table_import(lfirst(cell), server->serverid, name, USUAL_IMPORTS);
	}
	role_restore(role);
	PG_RETURN_VOID();
}

/* CASCADE would take its rows too. */
static void
refuse_local_heirs(Oid relid)
{
	ListCell   *cell;

	foreach(cell, find_all_inheritors(relid, NoLock, NULL))
	{
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
			ereport(ERROR,
					errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot drop %s because table %s inherits from it", describe_member(relid),
						   qualified_relation_name(lfirst_oid(cell))));
	}
}

static ObjectAddresses *
parts_of_link(const ForeignServer *server, Oid schema)
{
	ObjectAddresses *parts = new_object_addresses();
	ObjectAddress part;
	ListCell   *cell;

	foreach(cell, server_dependents(server->serverid, RelationRelationId))
	{
		refuse_local_heirs(lfirst_oid(cell));
		part = object_address(RelationRelationId, lfirst_oid(cell));
		if (get_rel_namespace(part.objectId) == schema)
			add_exact_object_address(&part, parts);
	}
	foreach(cell, server_dependents(server->serverid, UserMappingRelationId))
	{
		part = object_address(UserMappingRelationId, lfirst_oid(cell));
		add_exact_object_address(&part, parts);
	}
	part = object_address(ForeignServerRelationId, server->serverid);
	add_exact_object_address(&part, parts);
	return parts;
}

static void
drop_link(const ForeignServer *server, Oid schema, DropBehavior behavior)
{
	ObjectAddresses *parts = parts_of_link(server, schema);
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		performMultipleDeletions(parts, behavior, 0);
	}
	PG_CATCH();
	{
		ErrorData  *error;

		if (geterrcode() != ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST || behavior == DROP_CASCADE)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		error->message = psprintf("cannot drop link \"%s\" because other objects depend on it",
								  server->servername);
		error->hint = "Call ddb.unlink() with cascade => true to drop them too.";
		ReThrowError(error);
	}
	PG_END_TRY();
	CommandCounterIncrement();
}

static bool
schema_is_empty(Oid schema)
{
	ListCell   *cell;

	foreach(cell, object_dependents(object_address(NamespaceRelationId, schema)))
	{
		if (((Form_pg_depend) lfirst(cell))->deptype == DEPENDENCY_NORMAL)
			return false;
	}
	return true;
}

Datum
ddb_unlink(PG_FUNCTION_ARGS)
{
	char	   *name = link_name_argument(fcinfo);
	bool		cascade = DatumGetBool(required_argument(fcinfo, 1, "cascade"));
	ForeignServer *server = lock_link(name);
	Oid			schema = get_namespace_oid(name, true);

	if (server == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("link \"%s\" does not exist", name));
	drop_link(server, schema, cascade ? DROP_CASCADE : DROP_RESTRICT);
	if (is_schema_of(schema, server->owner) && schema_is_empty(schema) &&
		!object_is_shared(object_address(NamespaceRelationId, schema)))
		(void) local_sql("DROP SCHEMA %s", quote_identifier(name));
	stale_erase(InvalidOid);
	PG_RETURN_VOID();
}

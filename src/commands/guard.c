/*
 * guard.c
 *		Refusing global tables where their heaps would pass for current and whole.
 *
 * That is so in a database that is fenced, and on a server that was started
 * without ddb.  For the latter, a site's database names the library in its
 * session_preload_libraries.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dump_session.h"
#include "catalog/objectaccess.h"
#include "catalog/objects.h"
#include "catalog/sequence.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/dbcommands.h"
#include "commands/guard.h"
#include "commands/local_sql.h"
#include "compat.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "transaction/fence.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#define LIBRARY "ddb"
#define SETTING "session_preload_libraries"

static ExecutorCheckPerms_hook_type next_check_perms;
static object_access_hook_type next_object_access;

static List *
add_library(List *libraries, const char *name)
{
	A_Const    *value = makeNode(A_Const);

	value->val.sval.type = T_String;
	value->val.sval.sval = pstrdup(name);
	value->location = -1;
	return lappend(libraries, value);
}

/* Leaving out this one. */
static List *
other_libraries(const char *setting)
{
	List	   *names = NIL;
	List	   *libraries = NIL;
	ListCell   *cell;

	(void) SplitDirectoriesString(pstrdup(setting), ',', &names);
	foreach(cell, names)
	{
		if (strcmp(lfirst(cell), LIBRARY) != 0)
			libraries = add_library(libraries, lfirst(cell));
	}
	return libraries;
}

static bool
are_servers_own(List *libraries)
{
	List	   *settings = local_sql("SELECT setting FROM pg_file_settings WHERE lower(name) = '" SETTING "' ORDER BY seqno");

	return settings != NIL && equal(libraries, other_libraries(llast(settings)));
}

void
guard_database(bool is_site)
{
	AlterDatabaseSetStmt *stmt = makeNode(AlterDatabaseSetStmt);
	VariableSetStmt *setting = makeNode(VariableSetStmt);

	/* The database's setting replaces the server's, so that is kept in it. */
	setting->args = other_libraries(GetConfigOption(SETTING, false, false));
	if (is_site)
		setting->args = add_library(setting->args, LIBRARY);
	else if (setting->args != NIL && are_servers_own(setting->args))
		setting->args = NIL;

	setting->kind = setting->args ? VAR_SET_VALUE : VAR_RESET;
	setting->name = SETTING;
	stmt->dbname = get_database_name(MyDatabaseId);
	stmt->setstmt = setting;
	(void) AlterDatabaseSet(stmt);
	CommandCounterIncrement();
}

bool
any_database_is_guarded(void)
{
	return local_sql("SELECT 1 FROM pg_db_role_setting, unnest(setconfig) setting"
					 " WHERE setting ~ '^" SETTING "=.*\\m" LIBRARY "\\M'") != NIL;
}

/* A restored dump has no caches, as its catalog may be only half there. */
static bool
is_behind_fence(Oid relid)
{
	if (!federation_is_restored())
		return table_is_global(relid);
	return !session_restores_site() && (catalog_read(CATALOG_LAYOUT, ObjectIdGetDatum(relid)) != NIL ||
										catalog_read(CATALOG_VIEW, ObjectIdGetDatum(relid)) != NIL);
}

static void
refuse_if_global(Oid relid)
{
	if (relid < FirstNormalObjectId || session_is_dump())
		return;
	if (ddb_preloaded)
	{
		if (is_behind_fence(relid))
			fence_check_table(relid);
	}
	else if (table_is_global(relid) || sequence_get(relid, NULL))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot use global table \"%s\": site \"%s\" was started without ddb",
					   get_rel_name(relid), site_name(local_site())),
				errhint("Add ddb to shared_preload_libraries, and restart the server."));
}

static bool
on_check_perms(CHECK_PERMS_PARAMETERS)
{
	ListCell   *cell;

	foreach(cell, ddb_preloaded && fence_is_known_open() ? NIL : rtable)
	{
		if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_RELATION)
			refuse_if_global(lfirst_node(RangeTblEntry, cell)->relid);
	}
	return next_check_perms == NULL || next_check_perms(CHECK_PERMS_ARGUMENTS);
}

/* A schema change holds at least a ShareLock on each table that it changes. */
static void
on_object_access(ObjectAccessType access, Oid classid, Oid objid, int subid, void *arg)
{
	ListCell   *cell;

	if (next_object_access != NULL)
		next_object_access(access, classid, objid, subid, arg);
	if (access == OAT_NAMESPACE_SEARCH || access == OAT_FUNCTION_EXECUTE)
		return;

	/*
	 * At a site, such a change takes the federation's lock, which the fence
	 * stops.
	 */
	if (ddb_preloaded)
	{
		if (classid == RelationRelationId && (access == OAT_TRUNCATE || access == OAT_POST_ALTER || (access == OAT_POST_CREATE && subid > 0)) &&
			federation_is_restored())
			refuse_if_global(objid);
		return;
	}

	if (classid == RelationRelationId)
		refuse_if_global(objid);
	if (access == OAT_DROP && global_table_oids() != NIL && object_belongs_to_ddb(object_address(classid, objid)))
		refuse_if_global(linitial_oid(global_table_oids()));
	foreach(cell, global_table_oids())
	{
		Relation	rel = RelationIdGetRelation(lfirst_oid(cell));
		bool		is_changing = rel != NULL && CheckRelationLockedByMe(rel, ShareLock, true);

		if (rel != NULL)
			RelationClose(rel);
		if (is_changing)
			refuse_if_global(lfirst_oid(cell));
	}
}

void
guard_init(void)
{
	next_check_perms = ExecutorCheckPerms_hook;
	ExecutorCheckPerms_hook = on_check_perms;
	next_object_access = object_access_hook;
	object_access_hook = on_object_access;
}

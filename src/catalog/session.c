/*
 * session.c
 *		Temporary changes of role and settings.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "catalog/pg_database.h"
#include "catalog/pg_namespace.h"
#include "catalog/session.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/evtcache.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#define SAFE_SEARCH_PATH "pg_catalog, pg_temp"

static const char *const pinned_settings[][2] = {
	{"search_path", SAFE_SEARCH_PATH},
	{"datestyle", "ISO, MDY"},
	{"intervalstyle", "postgres"},
	{"timezone", "GMT"},
	{"extra_float_digits", "3"},
	{"bytea_output", "hex"},
	{"lc_monetary", "C"},
	{"standard_conforming_strings", "on"},
	{"array_nulls", "on"},
	{"transform_null_equals", "off"},
	{"quote_all_identifiers", "off"},
	{"xmloption", "content"},
};

SavedRole
role_assume(Oid role)
{
	SavedRole	saved;
	int			added = SECURITY_LOCAL_USERID_CHANGE;

	if (!superuser_arg(role))
		added |= SECURITY_RESTRICTED_OPERATION;
	GetUserIdAndSecContext(&saved.role, &saved.security_context);
	SetUserIdAndSecContext(role, saved.security_context | added);
	return saved;
}

SavedRole
role_assume_owner(Oid relid)
{
	SavedRole	saved = role_assume(relation_owner(relid));
	Oid			owner;
	int			security_context;

	GetUserIdAndSecContext(&owner, &security_context);
	SetUserIdAndSecContext(owner, security_context | SECURITY_NOFORCE_RLS);
	return saved;
}

void
role_restore(SavedRole saved)
{
	SetUserIdAndSecContext(saved.role, saved.security_context);
}

int
settings_pin(void)
{
	int			nest_level = NewGUCNestLevel();

	for (int i = 0; i < lengthof(pinned_settings); i++)
	{
		const char *name = pinned_settings[i][0];
		const char *value = pinned_settings[i][1];

		if (strcmp(GetConfigOption(name, false, false), value) != 0)
			(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION,
									 GUC_ACTION_SAVE, true, 0, false);
	}
	return nest_level;
}

void
settings_unpin(int nest_level)
{
	AtEOXact_GUC(true, nest_level);
}

static bool
can_act_as(Oid role, Oid owner)
{
	if (role == ROLE_PG_DATABASE_OWNER)
	{
		HeapTuple	database = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));

		role = ((Form_pg_database) GETSTRUCT(database))->datdba;
		ReleaseSysCache(database);
	}
	return role != ACL_ID_PUBLIC && has_privs_of_role(role, owner);
}

/* Can only those create objects in it who could act as "owner" anyway? */
static bool
schema_is_trusted(Oid schema, Oid owner)
{
	HeapTuple	tuple = SearchSysCache1(NAMESPACEOID, ObjectIdGetDatum(schema));
	bool		is_trusted;
	bool		isnull;
	Datum		grants;
	Acl		   *acl;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_trusted = can_act_as(((Form_pg_namespace) GETSTRUCT(tuple))->nspowner, owner);
	grants = SysCacheGetAttr(NAMESPACEOID, tuple, Anum_pg_namespace_nspacl, &isnull);
	acl = isnull ? make_empty_acl() : DatumGetAclP(grants);
	for (const AclItem *item = ACL_DAT(acl); item < ACL_DAT(acl) + ACL_NUM(acl); item++)
		is_trusted &= !(ACLITEM_GET_PRIVS(*item) & ACL_CREATE) || can_act_as(item->ai_grantee, owner);
	ReleaseSysCache(tuple);
	return is_trusted;
}

void
use_search_path_of(Oid relid)
{
	Oid			schemas[] = {get_rel_namespace(relid), get_namespace_oid("public", true)};
	List	   *names = list_make1("pg_catalog");

	for (int i = 0; i < lengthof(schemas); i++)
	{
		if (schema_is_trusted(schemas[i], relation_owner(relid)))
			names = lappend(names, pstrdup(quote_identifier(get_namespace_name(schemas[i]))));
	}
	(void) set_config_option("search_path", join_strings(lappend(names, "pg_temp"), ", "), PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

void
shield_event_triggers(bool for_session)
{
	if (EventCacheLookup(EVT_DDLCommandStart) != NIL ||
		EventCacheLookup(EVT_DDLCommandEnd) != NIL || EventCacheLookup(EVT_SQLDrop) != NIL)
		(void) set_config_option("search_path", SAFE_SEARCH_PATH, PGC_USERSET, PGC_S_SESSION,
								 for_session ? GUC_ACTION_SET : GUC_ACTION_SAVE, true, 0, false);
}

void
stop_waiting_for_locks(void)
{
	(void) set_config_option("lock_timeout", "1", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
							 true, 0, false);
}

Oid
relation_owner(Oid relid)
{
	HeapTuple	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	return ((Form_pg_class) GETSTRUCT(tuple))->relowner;
}

char *
qualified_relation_name(Oid relid)
{
	char	   *name = get_rel_name(relid);

	if (name == NULL)
		elog(ERROR, "cache lookup failed for relation %u", relid);
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), name);
}

char *
join_strings(List *strings, const char *separator)
{
	StringInfo	joined = makeStringInfo();
	ListCell   *cell;

	foreach(cell, strings)
		appendStringInfo(joined, "%s%s", foreach_current_index(cell) > 0 ? separator : "",
						 (char *) lfirst(cell));
	return joined->data;
}

/*
 * definition_roles.c
 *		Making the roles that definitions mention exist at other sites.
 *
 * Roles belong to servers, and one server may hold several sites.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/catalog.h"
#include "catalog/pg_auth_members.h"
#include "catalog/store.h"
#include "commands/definition.h"
#include "commands/definition_parts.h"
#include "miscadmin.h"
#include "remote/connection.h"
#include "transaction/site_sql.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/syscache.h"

/*
 * Returns (fact, role, detail), the server's identity first.  The role
 * functions, unlike the transaction's snapshot, see the latest commits.
 */
#define FACTS_QUERY \
	"WITH wanted AS (SELECT name, to_regrole(quote_ident(name))::oid AS oid," \
	"     parent, to_regrole(quote_ident(parent))::oid AS parent_oid" \
	"   FROM unnest(ARRAY[%s]::text[], ARRAY[%s]::text[]) roles (name, parent))" \
	" SELECT * FROM (SELECT 'server', system_identifier || ' ' ||" \
	"   pg_postmaster_start_time(), '' FROM pg_control_system()" \
	" UNION ALL SELECT 'exists', name, '' FROM wanted WHERE oid IS NOT NULL" \
	" UNION ALL SELECT 'member', name, parent FROM wanted" \
	"   WHERE (oid, parent_oid) IN (SELECT member, roleid FROM pg_auth_members)" \
	" UNION ALL SELECT 'power', name, power FROM wanted JOIN pg_roles USING (oid)," \
	"   unnest(ARRAY['SUPERUSER', 'BYPASSRLS', 'CREATEROLE', 'REPLICATION']," \
	"     ARRAY[rolsuper, rolbypassrls, rolcreaterole, rolreplication])" \
	"     powers (power, is_held) WHERE is_held" \
	" UNION ALL SELECT 'power', name, 'membership in ' ||" \
	"     CASE WHEN rolsuper THEN 'a superuser role' ELSE rolname END" \
	"   FROM wanted, pg_roles r" \
	"   WHERE (rolsuper OR rolname ~ '^pg_(read|write|execute)_(server|all_data)')" \
	"     AND pg_has_role(wanted.oid, r.oid, 'MEMBER')" \
	" ) facts (fact) ORDER BY fact <> 'server'"

typedef struct WantedRole
{
	Oid			role;
	Oid			parent;			/* whose rights it inherits, or InvalidOid */
} WantedRole;

/* What each site said about itself and the wanted roles. */
typedef struct Survey
{
	List	   *facts[MAX_SITES];
} Survey;

static const char *
role_name(Oid role)
{
	return OidIsValid(role) ? GetUserNameFromId(role, false) : "";
}

static List *
want_role(List *wanted, Oid role, Oid parent)
{
	WantedRole *entry = palloc(sizeof(WantedRole));

	entry->role = role;
	entry->parent = parent;
	return lappend(wanted, entry);
}

/* Membership in a superuser or predefined role is for each server to give. */
static List *
with_members(List *roles)
{
	List	   *wanted = NIL;

	roles = list_copy(roles);
	for (int i = 0; i < list_length(roles); i++)
	{
		Oid			role = list_nth_oid(roles, i);
		CatCList   *members;

		wanted = want_role(wanted, role, InvalidOid);
		if (superuser_arg(role) || IsReservedName(role_name(role)))
			continue;
		members = SearchSysCacheList1(AUTHMEMROLEMEM, ObjectIdGetDatum(role));
		for (int j = 0; j < members->n_members; j++)
		{
			HeapTuple	tuple = &members->members[j]->tuple;
			Oid			member = ((Form_pg_auth_members) GETSTRUCT(tuple))->member;

			if (!has_privs_of_role(member, role))
				continue;
			wanted = want_role(wanted, member, role);
			roles = list_append_unique_oid(roles, member);
		}
		ReleaseSysCacheList(members);
	}
	return wanted;
}

static Survey *
survey_sites(List *wanted, SiteSet sites)
{
	Survey	   *survey = palloc0(sizeof(Survey));
	Request    *requests[MAX_SITES];
	StringInfo	names = makeStringInfo();
	StringInfo	parents = makeStringInfo();
	ListCell   *cell;
	char	   *sql;

	foreach(cell, wanted)
	{
		WantedRole *entry = lfirst(cell);
		const char *comma = names->len > 0 ? ", " : "";

		appendStringInfo(names, "%s%s", comma, quote_literal_cstr(role_name(entry->role)));
		appendStringInfo(parents, "%s%s", comma, OidIsValid(entry->parent) ?
						 quote_literal_cstr(role_name(entry->parent)) : "NULL");
	}
	sql = psprintf(FACTS_QUERY, names->data, parents->data);

	sites |= SITE_BIT(local_site());
	foreach_site(site, sites)
		requests[site] = site_sql_send(site, AS_SUPERUSER, SQL_READS, sql);
	foreach_site(site, sites)
	{
		survey->facts[site] = checked_rows(site_sql_rows(requests[site]), 3, 3);
		require_well_formed(survey->facts[site] != NIL, "list of roles");
	}
	return survey;
}

static bool
has_fact(List *facts, const char *fact, const char *role, const char *detail)
{
	ListCell   *cell;

	foreach(cell, facts)
	{
		List	   *row = lfirst(cell);

		if (strcmp(lsecond(row), role) == 0 && strcmp(linitial(row), fact) == 0 &&
			strcmp(lthird(row), detail) == 0)
			return true;
	}
	return false;
}

/* Those of "sites" that are on the same server as "site". */
static SiteSet
neighbors(const Survey *survey, int site, SiteSet sites)
{
	const char *server = lsecond((List *) linitial(survey->facts[site]));
	SiteSet		found = 0;

	foreach_site(other, sites)
	{
		if (has_fact(survey->facts[other], "server", server, ""))
			found |= SITE_BIT(other);
	}
	return found;
}

/* One of "sites" for each server but this one. */
static SiteSet
one_for_each_server(const Survey *survey, SiteSet sites)
{
	SiteSet		covered = neighbors(survey, local_site(), sites);
	SiteSet		chosen = 0;

	foreach_site(site, sites)
	{
		if (!SITE_IN(site, covered))
			chosen |= SITE_BIT(site);
		covered |= neighbors(survey, site, sites);
	}
	return chosen;
}

SiteSet
sites_on_other_servers(void)
{
	return one_for_each_server(survey_sites(NIL, other_sites()), other_sites());
}

/* A power that the role has at "site" and lacks here, or NULL. */
static const char *
extra_power(const Survey *survey, int site, Oid role)
{
	const char *name = role_name(role);
	ListCell   *cell;

	if (superuser_arg(role))
		return NULL;
	foreach(cell, survey->facts[site])
	{
		List	   *row = lfirst(cell);

		if (strcmp(linitial(row), "power") == 0 && strcmp(lsecond(row), name) == 0 &&
			!has_fact(survey->facts[local_site()], "power", name, lthird(row)))
			return lthird(row);
	}
	return NULL;
}

static void
check_actors(const Survey *survey, int site, List *actors)
{
	ListCell   *cell;

	foreach(cell, actors)
	{
		const char *power = extra_power(survey, site, lfirst_oid(cell));

		if (power != NULL)
			ereport(ERROR,
					errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("role \"%s\" is more powerful at site \"%s\" than here",
						   role_name(lfirst_oid(cell)), site_name(site)),
					errdetail("It has %s there, which its code would run with.", power));
	}
}

static bool
exists_at(const Survey *survey, int site, Oid role)
{
	return has_fact(survey->facts[site], "exists", role_name(role), "");
}

/* A role that the site had before may hold rights that are unknown here. */
static bool
should_grant(const Survey *survey, int site, const WantedRole *entry)
{
	if (has_fact(survey->facts[site], "member", role_name(entry->role),
				 role_name(entry->parent)))
		return false;
	return !exists_at(survey, site, entry->parent) ||
		(is_admin_of_role(GetUserId(), entry->parent) &&
		 extra_power(survey, site, entry->parent) == NULL);
}

static List *
statements_for(const Survey *survey, int site, List *wanted)
{
	List	   *creations = NIL;
	List	   *grants = NIL;
	ListCell   *cell;

	foreach(cell, wanted)
	{
		WantedRole *entry = lfirst(cell);
		const char *name = quote_identifier(role_name(entry->role));

		if (!OidIsValid(entry->parent) && !exists_at(survey, site, entry->role))
			creations = lappend(creations, psprintf("CREATE ROLE %s NOLOGIN", name));
		else if (OidIsValid(entry->parent) && should_grant(survey, site, entry))
			grants = lappend(grants, psprintf("GRANT %s TO %s",
											  quote_identifier(role_name(entry->parent)),
											  name));
	}
	return list_concat(creations, grants);
}

/* Another site of this server can neither see such a role nor create it. */
static void
check_committed(const Survey *survey, int site, List *roles)
{
	ListCell   *cell;

	foreach(cell, roles)
	{
		if (!exists_at(survey, site, lfirst_oid(cell)))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("site \"%s\" cannot use role \"%s\" before it is committed",
						   site_name(site), role_name(lfirst_oid(cell))),
					errdetail("The site is another database of this server."),
					errhint("Create the role in a transaction of its own."));
	}
}

static void
commit_separately(int site, List *statements)
{
	Connection *connection = connection_open(site_name(site), site_options(site));

	PG_TRY();
	{
		ListCell   *cell;

		connections_establish(list_make1(connection));
		if (connection_is_lost(connection))
			connection_raise(connection, NULL);
		foreach(cell, statements)
			(void) command_result(connection_query(connection, lfirst(cell), 0, NULL));
	}
	PG_FINALLY();
	{
		connection_close(connection);
	}
	PG_END_TRY();
}

void
check_roles_alike(List *roles)
{
	Survey	   *survey = survey_sites(with_members(roles), other_sites());

	foreach_site(site, other_sites())
		check_actors(survey, site, roles);
}

bool
role_is_everywhere(const char *name)
{
	return catalog_read(CATALOG_ROLE, CStringGetTextDatum(name)) != NIL;
}

static void
record_roles(List *names, SiteSet sites)
{
	List	   *rows = NIL;
	ListCell   *cell;

	foreach(cell, names)
		rows = list_append_unique(rows, makeString(lfirst(cell)));
	foreach(cell, rows)
		lfirst(cell) = psprintf("(%s)", quote_literal_cstr(strVal(lfirst(cell))));
	if (rows != NIL)
		site_sql_all(sites, AS_SUPERUSER, SQL_WRITES,
					 psprintf("INSERT INTO ddb.role_catalog VALUES %s", join_strings(rows, ", ")));
}

static List *
unrecorded_names(List *wanted)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, wanted)
	{
		char	   *name = GetUserNameFromId(((WantedRole *) lfirst(cell))->role, false);

		if (!IsReservedName(name) && !role_is_everywhere(name))
			names = lappend(names, name);
	}
	return names;
}

void
roles_send_all(int site)
{
	List	   *names = NIL;
	List	   *roles = NIL;
	ListCell   *cell;

	foreach(cell, catalog_read_all(CATALOG_ROLE))
	{
		names = lappend(names, TextDatumGetCString(((CatalogRow *) lfirst(cell))->values[0]));
		if (OidIsValid(get_role_oid(llast(names), true)))
			roles = lappend_oid(roles, get_role_oid(llast(names), true));
	}
	record_roles(names, SITE_BIT(site));
	roles_send(roles, NIL, SITE_BIT(site));
}

void
roles_send(List *roles, List *actors, SiteSet sites)
{
	List	   *wanted = with_members(roles);
	Survey	   *survey = survey_sites(wanted, sites);
	SiteSet		next_door = neighbors(survey, local_site(), sites);
	SiteSet		servers = one_for_each_server(survey, sites);

	foreach_site(site, next_door)
		check_committed(survey, site, roles);
	foreach_site(site, servers)
		check_actors(survey, site, actors);
	record_roles(unrecorded_names(wanted), federation_require()->sites);

	foreach_site(site, servers)
	{
		List	   *statements = statements_for(survey, site, wanted);

		if (statements == NIL)
			continue;

		/* Sites on one server see only each other's committed work. */
		if (neighbors(survey, site, sites) != SITE_BIT(site))
			commit_separately(site, statements);
		else
			(void) site_sql(site, AS_SUPERUSER, SQL_WRITES, join_strings(statements, "; "));
	}
}

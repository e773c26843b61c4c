/*
 * rejoin_catalog.c
 *		Giving a site that rejoins the catalog of a working one, the "model".
 */
#include "postgres.h"

#include "catalog/table.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/local_sql.h"
#include "commands/rejoin_catalog.h"
#include "commands/rejoin_rows.h"
#include "commands/rejoin_schema.h"
#include "commands/sites.h"
#include "nodes/makefuncs.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#define OPTIONS_SQL \
	"SELECT option_name, option_value FROM pg_foreign_server s JOIN pg_user_mapping ON umserver = s.oid," \
	" pg_options_to_table(srvoptions || umoptions) WHERE srvname = %s"

/* Membership in a superuser role is for each server to give. */
#define MEMBERSHIPS_SQL \
	"SELECT r.rolname AS role, m.rolname AS member FROM pg_auth_members" \
	" JOIN pg_roles r ON r.oid = roleid JOIN pg_roles m ON m.oid = member" \
	" WHERE NOT r.rolsuper AND ARRAY[r.rolname, m.rolname]::text[] COLLATE \"C\" <@ ARRAY(TABLE ddb.role_catalog)"

#define LAYOUTS_SQL \
	"SELECT relation::text, groups::text, concat_ws(';', to_jsonb(l)," \
	"  (SELECT jsonb_agg(f ORDER BY ordinal) FROM ddb.fragment_catalog f WHERE f.relation = l.relation)) AS layout" \
	" FROM ddb.layout_catalog l"

/* The rows of a query at a site, as a literal that jsonb_to_recordset takes. */
static char *
rows_at(int site, const char *query)
{
	char	   *sql = psprintf("SELECT coalesce(jsonb_agg(to_jsonb(r) ORDER BY to_jsonb(r)::text COLLATE \"C\"), '[]')"
							   " FROM (%s) r", query);

	return quote_literal_cstr(only_value(site_sql(site, AS_SUPERUSER, SQL_READS, sql), false));
}

/* Returns whether it differed. */
static bool
adopt_table(const char *name, int model)
{
	char	   *query = psprintf("TABLE ddb.%s", name);
	char	   *theirs = rows_at(model, query);

	if (strcmp(theirs, rows_at(local_site(), query)) == 0)
		return false;
	(void) site_sql(local_site(), AS_SUPERUSER, SQL_WRITES,
					psprintf("DELETE FROM ddb.%s; INSERT INTO ddb.%s SELECT * FROM jsonb_populate_recordset(NULL::ddb.%s, %s)",
							 name, name, name, theirs));
	CacheInvalidateRelcacheAll();
	catalog_changed();
	return true;
}

static void
adopt_tenures(int model)
{
	ListCell   *cell;

	foreach(cell, checked_rows(site_sql(model, AS_SUPERUSER, SQL_READS,
										"SELECT token, max(tenure) FROM ddb.tenure_catalog GROUP BY token"), 2, 2))
	{
		uint64		token = pg_strtoint64(linitial(lfirst(cell)));
		int64		tenure = pg_strtoint64(lsecond(lfirst(cell)));

		if (tenure > tenure_read(token))
			tenure_store(token, tenure);
	}
}

static List *
options_at(int model, const char *name)
{
	List	   *options = NIL;
	ListCell   *cell;

	foreach(cell, checked_rows(site_sql(model, AS_SUPERUSER, SQL_READS,
										psprintf(OPTIONS_SQL, quote_literal_cstr(name))), 2, 2))
		options = lappend(options, makeDefElem(linitial(lfirst(cell)), (Node *) makeString(lsecond(lfirst(cell))), -1));
	return options;
}

static bool
knows_site(int asked, int site)
{
	return site_sql(asked, AS_SUPERUSER, SQL_READS,
					psprintf("SELECT FROM ddb.site_catalog WHERE token = '" INT64_FORMAT "'",
							 (int64) federation_require()->tokens[site])) != NIL;
}

/* A model that joined later has no note of the removal.  One that is behind must not cause one. */
static bool
is_removed(int site, int model, SiteSet working)
{
	return federation_require()->tenures[site] == TENURE_ENDED ||
		(!knows_site(model, site) && !(SITE_IN(site, working) && knows_site(site, site)));
}

/* The sites that are known keep their addresses, which may be those of a staging copy. */
SiteSet
adopt_sites(int model, SiteSet working)
{
	List	   *sites = checked_rows(site_sql(model, AS_SUPERUSER, SQL_READS, "TABLE ddb.site_catalog"), 3, 3);
	List	   *options = NIL;
	SiteSet		changed = 0;
	ListCell   *cell;

	adopt_tenures(model);
	foreach_site(site, other_sites())
		changed |= is_removed(site, model, working) ? SITE_BIT(site) : 0;

	/*
	 * The model itself may have an earlier site's number, and be about to
	 * lose its entry.
	 */
	foreach(cell, sites)
		options = lappend(options, options_at(model, lsecond(lfirst(cell))));
	foreach_site(site, changed)
	{
		ereport(NOTICE, errmsg("caught up: site \"%s\" has been removed", site_name(site)));
		dismiss_site(site);
	}
	foreach(cell, sites)
	{
		int			site = pg_strtoint32(linitial(lfirst(cell)));
		const char *name = lsecond(lfirst(cell));

		require_well_formed(site >= 0 && site < MAX_SITES, "site");
		if (SITE_IN(site, federation_require()->sites))
			continue;
		ereport(NOTICE, errmsg("caught up: site \"%s\" has been added", name));
		site_store(site, name, pg_strtoint64(lthird(lfirst(cell))), list_nth(options, foreach_current_index(cell)));
		changed |= SITE_BIT(site);
	}
	return changed;
}

static void
run_each(List *statements)
{
	ListCell   *cell;

	foreach(cell, statements)
		mend_here(AS_SUPERUSER, lfirst(cell));
}

/* Revoking comes first, while the catalog still has the roles that were dropped. */
void
adopt_roles(int model)
{
	char	   *theirs = psprintf("SELECT * FROM jsonb_to_recordset(%s) AS theirs (role name, member name)",
								  rows_at(model, MEMBERSHIPS_SQL));

	run_each(local_sql("SELECT format('REVOKE %%I FROM %%I GRANTED BY %%I', role, extra.member, pg_get_userbyid(grantor))"
					   " FROM (" MEMBERSHIPS_SQL " EXCEPT %s) extra JOIN pg_auth_members m"
					   " ON (pg_get_userbyid(roleid), pg_get_userbyid(m.member)) = (role, extra.member)", theirs));
	(void) adopt_table("role_catalog", model);
	run_each(local_sql("SELECT format('CREATE ROLE %%I NOLOGIN', name) FROM ddb.role_catalog"
					   " WHERE name NOT IN (SELECT rolname FROM pg_roles)"
					   " AND name IN (SELECT unnest(ARRAY[role, member]) FROM (%s) theirs) GROUP BY name", theirs));
	run_each(local_sql("SELECT format('GRANT %%I TO %%I', role, member) FROM (%s EXCEPT " MEMBERSHIPS_SQL ") missing"
					   " WHERE role NOT IN (SELECT rolname FROM pg_roles WHERE rolsuper)", theirs));
}

bool
adopt_sequences(int model)
{
	return adopt_table("sequence_catalog", model);
}

static bool
holds_rows(Oid relid)
{
	return site_sql(local_site(), relation_owner(relid), SQL_AS_OWNER,
					psprintf("SELECT FROM %s LIMIT 1", qualified_relation_name(relid))) != NIL;
}

static List *
list_changed_layouts(int model)
{
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, site_sql(local_site(), AS_SUPERUSER, SQL_READS,
						   psprintf("SELECT relation::regclass::oid, groups FROM (SELECT * FROM jsonb_to_recordset(%s)"
									" AS theirs (relation text, groups text, layout text) EXCEPT " LAYOUTS_SQL ") changed",
									rows_at(model, LAYOUTS_SQL))))
	{
		Oid			relid = atooid(linitial(lfirst(cell)));
		char	   *table = qualified_relation_name(relid);

		if (lsecond(lfirst(cell)) != NULL && holds_rows(relid))
			refuse_to_guess(psprintf("TABLE %s", table), model,
							"It has been split into vertical fragments, and the rows here are whole.",
							psprintf("CREATE TABLE saved AS TABLE %s; DELETE FROM %s", table, table));
		relids = lappend_oid(relids, relid);
	}
	return relids;
}

static bool
has_only_copy(const GlobalTable *table)
{
	for (int i = 0; i < table->nhomes; i++)
	{
		if (table->homes[i].holders == SITE_BIT(local_site()))
			return true;
	}
	return false;
}

List *
adopt_layouts(int model)
{
	List	   *changed = list_changed_layouts(model);
	List	   *moved;
	ListCell   *cell;

	(void) adopt_table("fragment_catalog", model);
	(void) adopt_table("layout_catalog", model);
	(void) adopt_table("policy_catalog", model);
	moved = delete_strays_under(changed);
	foreach(cell, moved)
	{
		if (has_only_copy(table_require(lfirst_oid(cell))))
			ereport(WARNING,
					errmsg("table \"%s\" lacks any rows that came to this site after the backup",
						   get_rel_name(lfirst_oid(cell))),
					errdetail("Its layout is newer than the backup, and this site has the only copy of a fragment."),
					errhint("Rows that were moved here are in the earlier backups of the sites that they came from."));
	}
	return moved;
}

/*
 * rejoin_catalog.c
 *		Giving a site that rejoins the catalog of a working one, the "model".
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/local_sql.h"
#include "commands/rejoin_catalog.h"
#include "commands/rejoin_schema.h"
#include "commands/sites.h"
#include "compat.h"
#include "executor/apply.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "transaction/site_sql.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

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

/* The sites that are known keep their addresses, which may be those of a staging copy. */
SiteSet
adopt_sites(int model)
{
	SiteSet		changed = 0;
	ListCell   *cell;

	adopt_tenures(model);
	foreach_site(site, other_sites())
	{
		if (federation_require()->tenures[site] != TENURE_ENDED)
			continue;
		ereport(NOTICE, errmsg("caught up: site \"%s\" has been removed", site_name(site)));
		dismiss_site(site);
		changed |= SITE_BIT(site);
	}
	foreach(cell, checked_rows(site_sql(model, AS_SUPERUSER, SQL_READS, "TABLE ddb.site_catalog"), 3, 3))
	{
		int			site = pg_strtoint32(linitial(lfirst(cell)));
		const char *name = lsecond(lfirst(cell));

		require_well_formed(site >= 0 && site < MAX_SITES, "site");
		if (SITE_IN(site, federation_require()->sites))
			continue;
		ereport(NOTICE, errmsg("caught up: site \"%s\" has been added", name));
		site_store(site, name, pg_strtoint64(lthird(lfirst(cell))), options_at(model, name));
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

/* The snapshot goes on showing the parents that tell where their rows belong. */
static int64
delete_strays(GlobalTable *table, Snapshot snapshot)
{
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row", ALLOCSET_DEFAULT_SIZES);
	Relation	rel = table_open(table->relid, NoLock);
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	SavedRole	saved = role_assume_owner(table->relid);
	int64		count = 0;
	HomeFinder	finder;

	home_finder_init(&finder, table, snapshot);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		if (!row_is_in(&finder, row, table->stored_homes))
		{
			delete_row(rel, &row->tts_tid, GetCurrentCommandId(true), true);
			count++;
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	home_finder_end(&finder);
	role_restore(saved);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	table_close(rel, NoLock);
	return count;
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

static void
sort_out_rows(GlobalTable *table, Snapshot snapshot)
{
	int64		count = delete_strays(table, snapshot);

	if (count > 0)
		ereport(NOTICE,
				errmsg("caught up: %lld rows of table \"%s\" have moved to other sites",
					   (long long) count, get_rel_name(table->relid)));
	if (has_only_copy(table))
		ereport(WARNING,
				errmsg("table \"%s\" lacks any rows that came to this site after the backup", get_rel_name(table->relid)),
				errdetail("Its layout is newer than the backup, and this site has the only copy of a fragment."),
				errhint("Rows that were moved here are in the earlier backups of the sites that they came from."));
}

static bool
follows_any(const GlobalTable *table, List *relids)
{
	return table != NULL && (list_member_oid(relids, table->relid) || follows_any(table->parent, relids));
}

List *
adopt_layouts(int model)
{
	List	   *changed = list_changed_layouts(model);
	List	   *moved = NIL;
	Snapshot	snapshot;
	ListCell   *cell;

	(void) adopt_table("fragment_catalog", model);
	(void) adopt_table("layout_catalog", model);
	(void) adopt_table("policy_catalog", model);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	foreach(cell, changed != NIL ? global_table_oids() : NIL)
	{
		GlobalTable *table;

		LockRelationOid(lfirst_oid(cell), AccessExclusiveLock);
		table = table_require(lfirst_oid(cell));
		if (table->is_partitioned || table->groups != NIL || !follows_any(table, changed))
			continue;
		sort_out_rows(table, snapshot);
		moved = lappend_oid(moved, table->relid);
	}
	UnregisterSnapshot(snapshot);
	CommandCounterIncrement();
	return moved;
}

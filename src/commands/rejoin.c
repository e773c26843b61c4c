/*
 * rejoin.c
 *		Letting a restored, copied or upgraded database take its site's place.
 *
 * Until this transaction commits, the other sites find the database fenced.  Sites
 * that are still fenced themselves are only read, and catch up when they rejoin.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/backup_time.h"
#include "catalog/column_group.h"
#include "catalog/objects.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "commands/candidate.h"
#include "commands/guard.h"
#include "commands/local_sql.h"
#include "commands/locking.h"
#include "commands/orphans.h"
#include "commands/rejoin_catalog.h"
#include "commands/rejoin_checks.h"
#include "commands/rejoin_order.h"
#include "commands/rejoin_rows.h"
#include "commands/rejoin_schema.h"
#include "commands/sequences.h"
#include "commands/sites.h"
#include "replication/late_writes.h"
#include "replication/restored.h"
#include "storage/lmgr.h"
#include "transaction/fence.h"
#include "transaction/greeting.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/inval.h"

/* Those that read global tables, directly or through views, in the order of their making. */
static const char *const global_views =
"WITH RECURSIVE reader (oid) AS (SELECT relation::oid FROM ddb.layout_catalog UNION"
"  SELECT ev_class FROM reader JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = reader.oid"
"  JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid)"
" SELECT oid::regclass FROM reader JOIN pg_class USING (oid) WHERE relkind = 'm' ORDER BY oid";

static void
refuse_if_removed(bool is_removed)
{
	if (is_removed)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot rejoin: site \"%s\" has been removed from the federation", site_name(local_site())),
				errhint("Save its rows with pg_dump if you need them. Then call ddb.remove_site(%s, force => true) here, and ddb.add_site() at a site.",
						quote_literal_cstr(site_name(local_site()))));
}

/* Neither pg_dump nor pg_upgrade carries these over. */
static void
mend_catalog(void)
{
	ListCell   *cell;

	foreach(cell, global_table_oids())
	{
		Layout		layout = layout_require(lfirst_oid(cell));

		if (layout.groups == NIL)
			continue;
		LockRelationOid(lfirst_oid(cell), ShareUpdateExclusiveLock);
		column_groups_attach(lfirst_oid(cell), layout.groups);
		CommandCounterIncrement();
	}
	guard_database(true);
}

/* NULL if it is not populated. */
static const char *
digest_of_view(int site, const char *view)
{
	char	   *sql = psprintf("SELECT FROM pg_class WHERE oid = %s::regclass AND relispopulated", quote_literal_cstr(view));

	if (site_sql(site, AS_SUPERUSER, SQL_READS, sql) == NIL)
		return NULL;
	sql = psprintf("SELECT coalesce(sum(hashtextextended((v.*)::text, 0)), 0) FROM %s v", view);
	return only_value(site_sql(site, AS_SUPERUSER, SQL_READS, sql), false);
}

/* A restored dump has filled it from this site's rows alone. */
static bool
view_is_outdated(const char *view, int model, bool is_from_dump)
{
	const char *ours = digest_of_view(local_site(), view);
	const char *theirs = model != NO_SITE ? digest_of_view(model, view) : NULL;

	if (ours == NULL)
		return theirs != NULL;
	return is_from_dump || (model != NO_SITE && (theirs == NULL || strcmp(ours, theirs) != 0));
}

static void
refill_views(SiteSet working, bool is_from_dump)
{
	ListCell   *cell;

	foreach(cell, local_sql("%s", global_views))
	{
		char	   *view = lfirst(cell);
		char	   *sql = psprintf("REFRESH MATERIALIZED VIEW %s", view);
		bool		is_shared = object_is_shared(object_lookup(psprintf("MATERIALIZED VIEW %s", view)));

		if (!view_is_outdated(view, is_shared ? site_set_next(working, 0) : NO_SITE, is_from_dump))
			continue;
		if (working == other_sites())
		{
			(void) local_sql("%s", sql);
			continue;
		}
		(void) site_sql(local_site(), AS_SUPERUSER, SQL_WRITES, psprintf("%s WITH NO DATA", sql));
		ereport(NOTICE, errmsg("materialized view %s is left unpopulated until it is refreshed", view));
	}
}

/* Returns the other sites that work. */
static SiteSet
take_place(bool force, bool *has_new_sites)
{
	SiteSet		silent = 0;
	SiteSet		working;
	SiteSet		changed;
	int64		tenure;

	fence_lift();
	refuse_if_removed(tenure_read(federation_require()->tokens[local_site()]) == TENURE_ENDED);
	check_server_settings();
	check_own_address();
	working = find_working_sites(other_sites(), &silent);
	tenure = check_place_is_free(working);
	refuse_if_removed(tenure == TENURE_ENDED);
	fence_take_residence(Max(tenure, federation_require()->residence.tenure));

	changed = working != 0 ? adopt_sites(site_set_next(working, 0), working) : 0;
	silent &= ~changed;
	working = (working & ~changed) | find_working_sites(changed & other_sites(), &silent);
	check_none_silent(silent, force);
	*has_new_sites = changed != 0;
	return working;
}

PG_FUNCTION_INFO_V1(ddb_rejoin);

Datum
ddb_rejoin(PG_FUNCTION_ARGS)
{
	bool		force = DatumGetBool(required_argument(fcinfo, 0, "force"));
	bool		is_from_dump = federation_is_restored();
	bool		must_deal;
	TimestampTz taken_at;
	SiteSet		working;
	List	   *moved = NIL;
	List	   *late;
	List	   *tables;

	require_site_manager();
	require_preloaded();
	require_read_committed("rejoin");
	taken_at = fence_known() != FENCE_NONE ? backup_time() : DT_NOEND;
	working = take_place(force, &must_deal);
	check_order_of_rejoining(taken_at, working, force);
	backup_time_forget();
	settle_orphans(local_site(), working | SITE_BIT(local_site()));
	settle_restored(working);
	mend_catalog();
	late = gather_late_writes(working);

	if (!PG_ARGISNULL(1))
		(void) site_sql(local_site(), AS_SUPERUSER, SQL_WRITES | SQL_USER_SETTINGS,
						text_to_cstring(PG_GETARG_TEXT_PP(1)));
	if (working != 0)
	{
		int			model = site_set_next(working, 0);

		adopt_schema(model);
		adopt_roles(model);
		moved = adopt_layouts(model);
		must_deal |= adopt_sequences(model);
		mend_catalog();
	}
	check_same_catalog(working);

	tables = choose_sources(working, moved, late);
	delete_superseded_rows(tables);
	restore_copies(tables, working);
	if (working == other_sites())
		check_keys_of_all(force);
	if (must_deal)
		sequences_share_all();
	sequences_skip_stored_at(working | SITE_BIT(local_site()));
	refill_views(working, is_from_dump);

	send_sites(working, SITE_BIT(local_site()), SITES_STAY);
	site_sql_all(working, AS_SUPERUSER, SQL_WRITES, greeting_sql());
	CacheInvalidateRelcacheAll();
	fence_resume_at_commit();
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(ddb_settle);

Datum
ddb_settle(PG_FUNCTION_ARGS)
{
	require_site_manager();
	fence_check_may_call();
	settle_orphans(local_site(), federation_require()->sites);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(ddb_note_restore);

/* A trigger, for sessions that have found this database to be no site. */
Datum
ddb_note_restore(PG_FUNCTION_ARGS)
{
	catalog_changed();
	return PointerGetDatum(NULL);
}

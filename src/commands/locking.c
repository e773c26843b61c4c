/*
 * locking.c
 *		Locks that changes of the catalog or the schema take at every site.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/definition.h"
#include "commands/locking.h"
#include "executor/deferral.h"
#include "miscadmin.h"
#include "transaction/site_sql.h"

static const char *const mode_names[] = {
	[AccessShareLock] = "ACCESS SHARE",
	[RowShareLock] = "ROW SHARE",
	[RowExclusiveLock] = "ROW EXCLUSIVE",
	[ShareUpdateExclusiveLock] = "SHARE UPDATE EXCLUSIVE",
	[ShareLock] = "SHARE",
	[ShareRowExclusiveLock] = "SHARE ROW EXCLUSIVE",
	[ExclusiveLock] = "EXCLUSIVE",
	[AccessExclusiveLock] = "ACCESS EXCLUSIVE",
};

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

void
lock_relations(List *relids, LOCKMODE mode, bool nowait)
{
	SiteSet		sites = federation_require()->sites;
	List	   *names = NIL;
	char	   *sql;
	ListCell   *cell;

	if (relids == NIL)
		return;
	foreach(cell, relids)
		names = lappend(names, qualified_relation_name(lfirst_oid(cell)));
	list_sort(names, compare_names);
	sql = psprintf("LOCK TABLE %s IN %s MODE%s", join_strings(names, ", "), mode_names[mode],
				   nowait ? " NOWAIT" : "");

	participants_require(sites);
	foreach_site(site, sites)
		(void) site_sql(site, AS_SUPERUSER, SQL_WRITES, sql);
}

void
lock_tables_everywhere(List *relids, LOCKMODE mode)
{
	ListCell   *cell;

	foreach(cell, mode > ShareLock ? relids : NIL)
		require_no_deferred_checks(lfirst_oid(cell));
	lock_relations(relids, mode, false);
}

void
lock_federation(void)
{
	SiteSet		locked;

	require_preloaded();
	PreventCommandIfReadOnly("a change to the federation");

	/* Whoever had the turn before may have added a site. */
	do
	{
		locked = federation_require()->sites;
		lock_tables_everywhere(list_make1_oid(catalog_relid(CATALOG_FEDERATION)),
							   ShareRowExclusiveLock);
	} while (locked != federation_require()->sites);
}

void
require_read_committed(const char *action)
{
	if (IsolationUsesXactSnapshot())
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot %s in a transaction that keeps one snapshot", action),
				errhint("Use isolation level READ COMMITTED."));
}

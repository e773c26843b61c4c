/*
 * rejoin_order.c
 *		Keeping an older backup from rejoining before a newer one.
 *
 * A site that rejoins takes the schema and the copies of those that work.  So none may
 * start to work while a later backup is waiting with something that would be undone.
 * The latest is never refused, and so there is always an order.
 */
#include "postgres.h"

#include "catalog/session.h"
#include "commands/definition_parts.h"
#include "commands/rejoin_checks.h"
#include "commands/rejoin_order.h"
#include "commands/rejoin_rows.h"
#include "commands/waiting_site.h"
#include "remote/message.h"
#include "replication/parity.h"
#include "replication/restored.h"
#include "transaction/attempt.h"
#include "transaction/ballot.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

/* An owner's own privileges differ between versions. */
static const char *const grants_sql =
"SELECT format('table %s', oid::regclass), concat(ARRAY(SELECT (attname, grantee::regrole, privilege_type, is_grantable)::text COLLATE \"C\""
"  FROM (SELECT '', relacl UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped)"
"  acls (attname, acl), aclexplode(acl) WHERE grantee <> relowner AND privilege_type <> 'MAINTAIN' GROUP BY 1 ORDER BY 1))"
" FROM pg_class c WHERE oid IN (SELECT relation FROM ddb.layout_catalog WHERE method <> 'g' UNION TABLE ddb.view_catalog)";

static const char *const definitions_sql =
"SELECT * FROM ddb.shared_definitions() d (object, kind, part, text)"
" ORDER BY object COLLATE \"C\", kind COLLATE \"C\", part COLLATE \"C\"";

/* A site that is waiting with a later backup than this one's. */
typedef struct Later
{
	int			site;
	Connection *connection;
	TimestampTz ours_taken_at;
	SiteSet		working;
} Later;

/* The query has one value. */
static int64
number_at(Connection *connection, const char *sql)
{
	List	   *rows = waiting_site_sql(connection, InvalidOid, sql, 1);

	require_well_formed(list_length(rows) == 1, "row");
	return pg_strtoint64(linitial(linitial(rows)));
}

static const char *
differing_row(const Later *later, Oid relid, const char *sql)
{
	return first_difference(waiting_site_sql(NULL, relid, sql, 2), waiting_site_sql(later->connection, relid, sql, 2));
}

static bool
definitions_agree(List *ours, List *theirs)
{
	Part		a = {.kind = *(unsigned char *) lsecond(ours),.name = lthird(ours),.text = lfourth(ours)};
	Part		b = {.kind = *(unsigned char *) lsecond(theirs),.name = lthird(theirs),.text = lfourth(theirs)};

	return strcmp(linitial(ours), linitial(theirs)) == 0 && a.kind == b.kind && strcmp(a.name, b.name) == 0 &&
		parts_agree(&a, &b);
}

static const char *
differing_definition(const Later *later)
{
	List	   *ours = waiting_site_sql(NULL, InvalidOid, definitions_sql, 4);
	List	   *theirs = waiting_site_sql(later->connection, InvalidOid, definitions_sql, 4);
	ListCell   *a;
	ListCell   *b;

	forboth(a, ours, b, theirs)
	{
		if (!definitions_agree(lfirst(a), lfirst(b)))
			return strcmp(linitial(lfirst(a)), linitial(lfirst(b))) < 0 ? linitial(lfirst(a)) : linitial(lfirst(b));
	}
	return list_length(ours) == list_length(theirs) ? NULL :
		linitial(llast(list_length(ours) > list_length(theirs) ? ours : theirs));
}

/* Versions of PostgreSQL print the same definition differently. */
static const char *
differing_object(const Later *later)
{
	const char *name = differing_row(later, InvalidOid, catalog_digests);

	if (name == NULL)
		name = differing_row(later, InvalidOid, grants_sql);
	if (name == NULL &&
		number_at(later->connection, "SELECT current_setting('server_version_num')") / 10000 == PG_VERSION_NUM / 10000)
		name = differing_definition(later);
	return name;
}

/* Has its copy been made equal to others in a way that this site knows nothing of? */
static bool
has_later_parity(const Later *later, Oid relid, ParityKind kind)
{
	char	   *sql = parity_sql(relid, kind, later->site);

	return number_at(later->connection, sql) > number_at(NULL, sql);
}

static bool
has_later_batch(const Later *later)
{
	return number_at(later->connection,
					 psprintf("SELECT count(*) FROM ddb.intake_catalog WHERE source = %d"
							  " AND extract(epoch FROM as_of - '2000-01-01Z') * 1e6 > " INT64_FORMAT,
							  local_site(), later->ours_taken_at)) > 0;
}

/* The copies of the home that its backup takes to be current. */
static SiteSet
current_copies(const Later *later, const Home *home)
{
	if (home->replication != REPLICATE_MAJORITY)
		return MODE_BIT(home->replication) & MODES_THAT_LAG ? SITE_BIT(home->first) : home->holders;
	return number_at(later->connection,
					 psprintf("SELECT coalesce(max(chosen), '" INT64_FORMAT "') FROM ddb.ballot_catalog"
							  " WHERE question = %d AND voters = '" INT64_FORMAT "'",
							  (int64) home->holders, (int) QUESTION_MEMBERS, (int64) home->holders));
}

/* Would its copy give way to this one, though it may have writes that this one lacks? */
static bool
is_at_stake(const Later *later, Oid relid, const Home *home, SiteSet current)
{
	if (!SITE_IN(later->site, home->holders) || !SITE_IN(local_site(), current))
		return false;
	switch (home->replication)
	{
		case REPLICATE_ASYNC:
			return has_later_batch(later) || has_later_parity(later, relid, PARITY_SETTLED);
		case REPLICATE_SNAPSHOT:
			return has_later_parity(later, relid, PARITY_REFRESHED);
		case REPLICATE_MERGE:
			return (current & later->working) == 0 && has_later_parity(later, relid, PARITY_SETTLED);
		default:
			return (current & later->working) == 0 && SITE_IN(later->site, current);
	}
}

/* Sites may have the columns in different orders.  If none places the rows, all are in one home. */
static char *
digests_sql(const GlobalTable *table, List *homes)
{
	List	   *columns = NIL;

	for (int i = 0; i < table->desc->natts; i++)
	{
		if (!TupleDescAttr(table->desc, i)->attisdropped)
			columns = lappend(columns, psprintf("stored.%s", quote_identifier(NameStr(TupleDescAttr(table->desc, i)->attname))));
	}
	return psprintf("SELECT home, sum(hash) FROM (SELECT %s, hashtextextended(ROW(%s)::text COLLATE \"C\", 0) FROM %s stored)"
					" hashes (home, hash) WHERE home IN (%s) GROUP BY home",
					table->follows_parent || !bms_is_empty(table->placement_columns) ? home_sql(table) : (char *) linitial(homes),
					join_strings(columns, ", "), qualified_relation_name(table->relid),
					join_strings(homes, ", "));
}

static bool
has_newer_rows(const Later *later, GlobalTable *table)
{
	int		   *sources = palloc(table->nhomes * sizeof(int));
	List	   *at_stake = NIL;

	for (int i = 0; i < table->nhomes; i++)
	{
		const Home *home = &table->homes[i];
		SiteSet		current = SITE_IN(later->site, home->holders) ? current_copies(later, home) : 0;

		if (is_at_stake(later, table->relid, home, current))
			at_stake = lappend(at_stake, psprintf("%d", i));
		sources[i] = SITE_IN(later->site, current) && (current & later->working) == 0 &&
			!SITE_IN(local_site(), current) ? later->site : NO_SITE;
	}
	return (at_stake != NIL && differing_row(later, table->relid, digests_sql(table, at_stake)) != NULL) ||
		has_rows_that_moved(table, sources, later->connection);
}

static void
refuse_to_go_first(const Later *later, const char *detail)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("site \"%s\" has a newer backup, and should rejoin first", site_name(later->site)),
			errdetail_internal("%s", detail),
			errhint("Call ddb.rejoin() there, and then here. With force => true, what this site has will replace it."));
}

static void
compare_backups(const Later *later)
{
	const char *object = differing_object(later);
	ListCell   *cell;

	if (object != NULL)
		refuse_to_go_first(later, psprintf("It has another definition of %s.", object));
	foreach(cell, lock_storing_tables())
	{
		GlobalTable *table = lfirst(cell);

		if (has_newer_rows(later, table))
			refuse_to_go_first(later, psprintf("It has newer rows of table \"%s\".", get_rel_name(table->relid)));
	}
}

/* A schema change that is in doubt at either site holds its locks until that site rejoins. */
static void
check_against(void *arg)
{
	Later	   *later = arg;
	int			nest_level = NewGUCNestLevel();

	(void) set_config_option("lock_timeout", psprintf("%d", ddb_connect_timeout), PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	later->connection = waiting_site_open(later->site);
	PG_TRY();
	{
		compare_backups(later);
	}
	PG_FINALLY();
	{
		connection_close(later->connection);
	}
	PG_END_TRY();
	AtEOXact_GUC(true, nest_level);
}

/* The latest comes first, so that the site that is named can rejoin at once. */
void
check_order_of_rejoining(TimestampTz taken_at, SiteSet working, bool force)
{
	TimestampTz times[MAX_SITES] = {0};
	SiteSet		unchecked = 0;

	foreach_site(site, other_sites() & ~working)
	{
		times[site] = waiting_site_time(site);
		unchecked |= times[site] > taken_at ? SITE_BIT(site) : 0;
	}
	while (unchecked != 0)
	{
		Later		later = {site_set_next(unchecked, 0), NULL, taken_at, working};
		ErrorData  *error;

		foreach_site(site, unchecked)
			later.site = times[site] > times[later.site] ? site : later.site;
		unchecked &= ~SITE_BIT(later.site);
		error = catch_call(check_against, &later);
		if (error == NULL)
			continue;
		if (!force || error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);
		error->elevel = WARNING;
		error->hint = NULL;
		ThrowErrorData(error);
	}
}

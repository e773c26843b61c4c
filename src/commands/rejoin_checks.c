/*
 * rejoin_checks.c
 *		Checking that a copy of a site may take its place.
 */
#include "postgres.h"

#include "commands/rejoin_checks.h"
#include "transaction/greeting.h"
#include "transaction/inquiry.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"

const char *const catalog_digests =
"SELECT format('site \"%s\"', name), site || ' ' || token FROM ddb.site_catalog"
" UNION ALL SELECT format('table %s', relation), md5(concat_ws(';', to_jsonb(l),"
"  (SELECT jsonb_agg(f ORDER BY ordinal) FROM ddb.fragment_catalog f WHERE f.relation = l.relation),"
"  (SELECT array_agg((attname, format_type(atttypid, atttypmod), attnotnull, atthasdef) ORDER BY attname)"
"   FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped),"
"  (SELECT array_agg(contype ORDER BY contype) FROM pg_constraint"
"   WHERE conrelid = relation AND contype <> 'n' AND conparentid = 0),"
"  (SELECT count(*) FROM pg_index WHERE indrelid = relation AND indisunique AND indisvalid),"
"  (SELECT array_agg(tgname ORDER BY tgname) FROM pg_trigger WHERE tgrelid = relation AND NOT tgisinternal),"
"  (SELECT array_agg(polname ORDER BY polname) FROM pg_policy WHERE polrelid = relation)))"
" FROM ddb.layout_catalog l";

static void
refuse_taken_place(const char *detail)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("another database is working as site \"%s\"", site_name(local_site())),
			errdetail_internal("%s", detail),
			errhint("Stop it first. For a separate copy of the federation, give every site its new address with ddb.alter_site()."));
}

void
check_own_address(void)
{
	Occupancy	occupancy = address_occupancy(local_site(), ddb_connect_timeout);

	if (occupancy.holder != NULL)
		refuse_taken_place("The site's own address leads to it.");
	if (occupancy.own_host < 0)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the address of site \"%s\" does not lead to this database", site_name(local_site())),
				errhint("Correct it here with ddb.alter_site()."));
}

SiteSet
find_working_sites(SiteSet sites, SiteSet *silent)
{
	SiteSet		working = 0;

	foreach_site(site, sites)
	{
		Occupancy	occupancy = address_occupancy(site, ddb_connect_timeout);

		if (occupancy.holder != NULL)
			working |= SITE_BIT(site);
		else if (!occupancy.is_reached)
			*silent |= SITE_BIT(site);
	}
	return working;
}

void
check_none_silent(SiteSet silent, bool force)
{
	foreach_site(site, silent)
		ereport(force ? WARNING : ERROR,
				errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
				errmsg("could not reach site \"%s\"", site_name(site)),
				force ? errhint("If it comes back without being restored, call ddb.rejoin() here again.") :
				errhint("Start it, correct its address here with ddb.alter_site(), or rejoin with force => true."));
}

/* Not by a request, which a site turns away if it knows a later tenure. */
int64
check_place_is_free(SiteSet sites)
{
	const Federation *federation = federation_require();
	List	   *inquiries = NIL;
	int64		tenure = 0;
	ListCell   *cell;

	foreach_site(site, sites)
		inquiries = lappend(inquiries, inquiry_at_site(site));
	inquiries_ask_once(inquiries,
					   psprintf("SELECT ddb.greet('" INT64_FORMAT "', 0, ''), ddb.site_holder(%d)",
								(int64) federation->tokens[federation->local], federation->local),
					   Min(ddb_connect_timeout, INT_MAX / 2) + GREETING_PATIENCE_MS);
	foreach(cell, inquiries)
	{
		const char *site = site_name(((Inquiry *) lfirst(cell))->site);
		PGresult   *rows = inquiry_rows(lfirst(cell), 0, 2);

		if (PQntuples(rows) != 1)
			ereport(ERROR,
					errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("could not ask site \"%s\" whether this one may rejoin", site));
		tenure = Max(tenure, pg_strtoint64(PQgetvalue(rows, 0, 0)));
		if (tenure != TENURE_ENDED && !PQgetisnull(rows, 0, 1) &&
			strcmp(PQgetvalue(rows, 0, 1), instance_name()) != 0)
			refuse_taken_place(psprintf("Site \"%s\" uses it.", site));
	}
	return tenure;
}

/* The name of one of "rows" that "others" lacks, or NULL. */
static const char *
first_unmatched(List *rows, List *others)
{
	ListCell   *row;
	ListCell   *other;

	foreach(row, rows)
	{
		bool		is_matched = false;

		foreach(other, others)
			is_matched |= strcmp(linitial(lfirst(row)), linitial(lfirst(other))) == 0 &&
			strcmp(lsecond(lfirst(row)), lsecond(lfirst(other))) == 0;
		if (!is_matched)
			return linitial(lfirst(row));
	}
	return NULL;
}

const char *
first_difference(List *ours, List *theirs)
{
	const char *name = first_unmatched(ours, theirs);

	return name != NULL ? name : first_unmatched(theirs, ours);
}

void
check_same_catalog(SiteSet sites)
{
	List	   *ours = site_sql(local_site(), AS_SUPERUSER, SQL_READS, catalog_digests);

	foreach_site(site, sites)
	{
		List	   *theirs = checked_rows(site_sql(site, AS_SUPERUSER, SQL_READS, catalog_digests), 2, 2);
		const char *name = first_difference(ours, theirs);

		if (name != NULL)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot rejoin: %s is not the same here as at site \"%s\"", name, site_name(site)),
					errdetail("The working sites differ among themselves."),
					errhint("Call ddb.doctor() at one of them."));
	}
}

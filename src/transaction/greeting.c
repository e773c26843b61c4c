/*
 * greeting.c
 *		Finding out who is at a site's address, and what the others make of us.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/address.h"
#include "catalog/store.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "transaction/decision.h"
#include "transaction/farewell.h"
#include "transaction/greeting.h"
#include "transaction/inquiry.h"
#include "transaction/shared_area.h"
#include "transaction/witness.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

static Size
instance_size(void)
{
	return sizeof(uint64);
}

static void
draw_instance(void *memory)
{
	*(uint64 *) memory = random_token();
}

static SharedArea area = {"ddb instance", instance_size, draw_instance};

void
greeting_init(void)
{
	shared_area_reserve(&area);
}

char *
instance_name(void)
{
	return psprintf(UINT64_FORMAT "/%u", *(uint64 *) area.memory, MyDatabaseId);
}

PG_FUNCTION_INFO_V1(ddb_instance);
Datum
ddb_instance(PG_FUNCTION_ARGS)
{
	require_preloaded();
	PG_RETURN_TEXT_P(cstring_to_text(instance_name()));
}

static bool
answered(const Inquiry *inquiry, int ncolumns)
{
	return PQntuples(inquiry_rows(inquiry, 0, ncolumns)) == 1;
}

static char *
answer(const Inquiry *inquiry, int column)
{
	return PQgetvalue(((Command *) linitial(inquiry->commands))->result, 0, column);
}

Occupancy
address_occupancy(int site, int patience_ms)
{
	Occupancy	occupancy = {.own_host = -1};
	List	   *options = site_options(site);
	List	   *inquiries = NIL;
	char	   *question = psprintf("SELECT ddb.instance(), ddb.is_site('" INT64_FORMAT "', %d),"
									" (SELECT coalesce(max(tenure), 0) FROM ddb.residence_catalog)",
									(int64) federation_require()->id, site);
	ListCell   *cell;

	for (int host = 0; host < address_count_hosts(options); host++)
	{
		Inquiry    *inquiry = inquiry_at_site(site);

		inquiry->options = address_of_host(options, host);
		inquiries = lappend(inquiries, inquiry);
	}
	inquiries_ask_once(inquiries, question, patience_ms);
	foreach(cell, inquiries)
	{
		if (!answered(lfirst(cell), 3))
			continue;
		occupancy.is_reached = true;
		if (strcmp(answer(lfirst(cell), 0), instance_name()) == 0)
			occupancy.own_host = occupancy.own_host < 0 ? foreach_current_index(cell) : occupancy.own_host;
		else if (strcmp(answer(lfirst(cell), 1), "t") == 0 &&
				 pg_strtoint64(answer(lfirst(cell), 2)) > occupancy.holders_tenure)
		{
			occupancy.holder = answer(lfirst(cell), 0);
			occupancy.holders_tenure = pg_strtoint64(answer(lfirst(cell), 2));
		}
	}
	return occupancy;
}

PG_FUNCTION_INFO_V1(ddb_site_holder);
Datum
ddb_site_holder(PG_FUNCTION_ARGS)
{
	int			site = PG_GETARG_INT32(0);
	char	   *holder;

	require_preloaded();
	holder = site >= 0 && site < MAX_SITES && SITE_IN(site, other_sites()) ?
		address_occupancy(site, GREETING_PATIENCE_MS).holder : NULL;
	if (holder == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(holder));
}

char *
greeting_sql(void)
{
	const Federation *federation = federation_require();

	return psprintf("SELECT ddb.greet('" INT64_FORMAT "', " INT64_FORMAT ", %s)",
					(int64) federation->tokens[federation->local], federation->residence.tenure,
					quote_literal_cstr(address_first_host(site_options(federation->local))));
}

Fence
greet_sites(SiteSet sites, SiteSet *answered_sites)
{
	const Federation *federation = federation_require();
	Fence		fence = FENCE_NONE;
	List	   *inquiries = NIL;
	ListCell   *cell;

	foreach_site(site, sites)
		inquiries = lappend(inquiries, inquiry_at_site(site));
	inquiries_ask_once(inquiries,
					   psprintf("%s, ddb.last_seen('" INT64_FORMAT "')", greeting_sql(),
								(int64) federation->tokens[federation->local]), GREETING_PATIENCE_MS);
	foreach(cell, inquiries)
	{
		int64		tenure;

		if (!answered(lfirst(cell), 2))
			continue;
		*answered_sites |= SITE_BIT(((Inquiry *) lfirst(cell))->site);
		tenure = strtoi64(answer(lfirst(cell), 0), NULL, 10);
		if (tenure == TENURE_ENDED)
			fence = FENCE_REMOVED;
		else if (tenure > federation->residence.tenure && fence == FENCE_NONE)
			fence = FENCE_REPLACED;
		else if (fence == FENCE_NONE && has_gone_back(answer(lfirst(cell), 1)))
			fence = FENCE_GONE_BACK;
	}
	return fence;
}

static void
note_successor(int site, int64 tenure, const char *first_host)
{
	List	   *options = site_options(site);

	tenure_store(federation_require()->tokens[site], tenure);
	for (int host = 1; host < address_count_hosts(options); host++)
	{
		if (strcmp(address_first_host(address_of_host(options, host)), first_host) == 0)
		{
			farewell_store(site, address_of_host(options, 0));
			site_prefer_host(site, host);
			break;
		}
	}
}

/*
 * Returns the highest tenure known for that site.  A database that has never
 * heard of it, such as an old copy of another site, so cannot fence it.
 */
PG_FUNCTION_INFO_V1(ddb_greet);
Datum
ddb_greet(PG_FUNCTION_ARGS)
{
	uint64		token = PG_GETARG_INT64(0);
	int64		tenure = PG_GETARG_INT64(1);
	int64		known = tenure_read(token);

	require_preloaded();
	if (tenure <= known || federation_get() == NULL || RecoveryInProgress())
		PG_RETURN_INT64(known);
	foreach_site(site, other_sites())
	{
		if (federation_require()->tokens[site] == token)
			note_successor(site, tenure, text_to_cstring(PG_GETARG_TEXT_PP(2)));
	}
	PG_RETURN_INT64(tenure);
}

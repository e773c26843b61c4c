/*
 * sweep.c
 *		Removal of decisions that no other site can still ask for.
 *
 * Every participant had prepared before a decision became visible.  So one that
 * is asked after the decision was read, and does not hold the transaction, has
 * committed it.  The rows for links go with their watches instead.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "transaction/decision.h"
#include "transaction/fault.h"
#include "transaction/inquiry.h"
#include "transaction/receipts.h"
#include "transaction/stamping.h"
#include "transaction/sweep.h"
#include "utils/builtins.h"
#include "utils/guc.h"

typedef struct Decision
{
	uint64		token;
	SiteSet		unsettled;		/* participants that may hold it prepared */
	SiteSet		holders;		/* those that last said they do */
	CatalogRow *row;
} Decision;

typedef struct Sweep
{
	Decision   *decisions;		/* ordered by token */
	int			ndecisions;
} Sweep;

static int
compare_decisions(const void *a, const void *b)
{
	return memcmp(&((const Decision *) a)->token, &((const Decision *) b)->token,
				  sizeof(uint64));
}

static Sweep
begin_sweep(List *rows)
{
	Sweep		sweep = {palloc0(sizeof(Decision) * list_length(rows)), list_length(rows)};

	for (int i = 0; i < sweep.ndecisions; i++)
	{
		Decision   *decision = &sweep.decisions[i];

		decision->row = list_nth(rows, i);
		decision->token = DatumGetUInt64(decision->row->values[DECISION_TOKEN]);
		decision->unsettled = DatumGetUInt64(decision->row->values[DECISION_PARTICIPANTS]);
	}
	qsort(sweep.decisions, sweep.ndecisions, sizeof(Decision), compare_decisions);
	return sweep;
}

/* A removed site cannot be asked, but may still ask; its decisions stay. */
static SiteSet
sites_to_ask(const Sweep *sweep)
{
	SiteSet		sites = 0;

	for (int i = 0; i < sweep->ndecisions; i++)
		sites |= sweep->decisions[i].unsettled;
	return federation_get() != NULL ? sites & other_sites() : 0;
}

/* "orders" go first, whatever comes of them. */
static void
ask_what_is_prepared(Inquiry *inquiry, List *orders)
{
	inquiry_ask(inquiry,
				lappend(orders, psprintf("SELECT ddb.is_site('" INT64_FORMAT "', %d), gid "
										 "FROM (SELECT) one LEFT JOIN ddb.prepared_transactions() ON true",
										 (int64) federation_get()->id, inquiry->site)));
}

static Decision *
find_decision(const Sweep *sweep, const char *gid)
{
	CommitId	id;
	int			participant;
	Decision	key;

	if (!decision_parse_gid(gid, &id, &participant) ||
		id.federation != federation_get()->id || id.origin != local_site())
		return NULL;

	key.token = id.token;
	return bsearch(&key, sweep->decisions, sweep->ndecisions, sizeof(Decision),
				   compare_decisions);
}

/*
 * A participant normally asks for the outcome itself.  But it cannot if the
 * transaction in doubt is the one that tells it this site's address.
 */
static void
read_answer(Sweep *sweep, Inquiry *inquiry)
{
	int			site = inquiry->site;
	int			ntold = list_length(inquiry->commands) - 1;
	PGresult   *rows = inquiry_rows(inquiry, ntold, 2);
	bool		is_that_site = PQntuples(rows) > 0 && strcmp(PQgetvalue(rows, 0, 0), "t") == 0;
	List	   *orders = NIL;

	for (int i = 0; i < PQntuples(rows); i++)
	{
		char	   *gid = PQgetvalue(rows, i, 1);
		Decision   *decision = find_decision(sweep, gid);

		if (decision == NULL)
			continue;
		decision->holders |= SITE_BIT(site);
		if (ntold == 0 && !decision_is_running(decision->token))
			orders = lappend(orders,
							 psprintf("COMMIT PREPARED %s" STAMP_COMMENT,
									  quote_literal_cstr(gid),
									  DatumGetUInt64(decision->row->values[DECISION_STAMP])));
	}

	for (int i = 0; i < sweep->ndecisions; i++)
	{
		Decision   *decision = &sweep->decisions[i];

		if (is_that_site && !SITE_IN(site, decision->holders))
			decision->unsettled &= ~SITE_BIT(site);
		decision->holders = 0;
	}

	if (orders != NIL)
		ask_what_is_prepared(inquiry, orders);
}

/* A snapshot that left one out while it was in doubt may yet ask whether it has committed. */
static void
delete_decisions(List *rows)
{
	ListCell   *cell;

	foreach(cell, federation_get() != NULL ? rows : NIL)
	{
		const Datum *values = ((CatalogRow *) lfirst(cell))->values;
		CommitId	id = {federation_get()->id, local_site(),.token = DatumGetUInt64(values[DECISION_TOKEN])};

		receipt_note(&id, DatumGetUInt64(values[DECISION_STAMP]));
	}
	catalog_delete(CATALOG_DECISION, rows);
}

bool
sweep_decisions(void)
{
	List	   *settled;
	Sweep		sweep;
	SiteSet		asked;

	if (!catalog_is_installed() || is_switched_off("recovery"))
		return true;

	/* A lost deletion is only done again, so wait for no disk or standby. */
	SetConfigOption("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION);

	sweep = begin_sweep(decisions_unconfirmed(decisions_read(NO_WATCH), &settled));
	asked = sites_to_ask(&sweep);
	foreach_site(site, asked)
		ask_what_is_prepared(inquiry_at_site(site), NIL);

	while (inquiries_open() != NIL)
	{
		List	   *done = inquiries_wait(inquiries_open());
		ListCell   *cell;

		foreach(cell, done)
			read_answer(&sweep, lfirst(cell));
	}

	for (int i = 0; i < sweep.ndecisions; i++)
		if (sweep.decisions[i].unsettled == 0)
			settled = lappend(settled, sweep.decisions[i].row);
	delete_decisions(settled);

	return sites_to_ask(&sweep) == 0;
}

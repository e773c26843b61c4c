/*
 * sweep.c
 *		Removal of decisions that no participant can still ask for.
 *
 * Every participant had prepared before a decision became visible.  So one that
 * is asked after the decision was read, and does not hold the transaction, has
 * committed it.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "transaction/decision.h"
#include "transaction/inquiry.h"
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
	SiteSet		told;			/* sites that were sent COMMIT PREPARED */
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

static void
ask_what_is_prepared(int site)
{
	inquiry_send(SITE_BIT(site),
				 psprintf("SELECT ddb.is_site('" INT64_FORMAT "', %d), gid "
						  "FROM (SELECT) one LEFT JOIN ddb.prepared_transactions() ON true",
						  (int64) federation_get()->id, site));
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
read_answer(Sweep *sweep, int site, PGresult *rows)
{
	bool		is_that_site = strcmp(PQgetvalue(rows, 0, 0), "t") == 0;
	bool		may_tell = !SITE_IN(site, sweep->told);

	for (int i = 0; i < PQntuples(rows); i++)
	{
		char	   *gid = PQgetvalue(rows, i, 1);
		Decision   *decision = find_decision(sweep, gid);

		if (decision == NULL)
			continue;
		decision->holders |= SITE_BIT(site);
		if (may_tell && !decision_is_running(decision->token))
		{
			inquiry_post(site, psprintf("COMMIT PREPARED %s", quote_literal_cstr(gid)));
			sweep->told |= SITE_BIT(site);
		}
	}

	for (int i = 0; i < sweep->ndecisions; i++)
	{
		Decision   *decision = &sweep->decisions[i];

		if (is_that_site && !SITE_IN(site, decision->holders))
			decision->unsettled &= ~SITE_BIT(site);
		decision->holders = 0;
	}

	if (may_tell && SITE_IN(site, sweep->told))
		ask_what_is_prepared(site);
}

bool
sweep_decisions(void)
{
	List	   *settled;
	Sweep		sweep;
	SiteSet		asked;

	if (!catalog_is_installed())
		return true;

	/* A lost deletion is only done again, so wait for no disk or standby. */
	SetConfigOption("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION);

	sweep = begin_sweep(decisions_unconfirmed(catalog_read_all(CATALOG_DECISION), &settled));
	asked = sites_to_ask(&sweep);
	foreach_site(site, asked)
		ask_what_is_prepared(site);

	while (inquiries_open != 0)
	{
		SiteSet		done = inquiries_wait(asked);

		foreach_site(site, done)
		{
			if (inquiry_rows(site) != NULL)
				read_answer(&sweep, site, inquiry_rows(site));
		}
	}

	for (int i = 0; i < sweep.ndecisions; i++)
		if (sweep.decisions[i].unsettled == 0)
			settled = lappend(settled, sweep.decisions[i].row);
	catalog_delete(CATALOG_DECISION, settled);

	return sites_to_ask(&sweep) == 0;
}

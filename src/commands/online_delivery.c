/*
 * online_delivery.c
 *		Taking what the sources find to the sites that need it.
 *
 * A site fetches a large parcel from its source's stock, so the calling site passes on
 * only where that is.  It takes the parcel along itself if the two cannot connect.
 */
#include "postgres.h"

#include "catalog/session.h"
#include "commands/move_progress.h"
#include "commands/online_steps.h"
#include "executor/stock.h"
#include "libpq/pqformat.h"
#include "utils/guc.h"
#include "utils/memutils.h"

typedef struct Round
{
	const MovedTable *table;
	bool		only_counts;
	List	   *requests;
	List	   *stocks;			/* for each of those; NULL if it has the items */
} Round;

/* One of "stock" and "items" is NULL. */
static void
add_delivery(Round *round, int source, int site, Stock *stock, const StringInfoData *items)
{
	Request    *request;

	require_well_formed(SITE_IN(site, round->table->shadows), "parcel");
	if (round->only_counts)
		return;
	request = step_request(site, ONLINE_STORE);
	put_relation(request, round->table->transfer.target);
	pq_sendbyte(&request->body, source);
	pq_sendbyte(&request->body, stock != NULL);
	if (stock != NULL)
		put_stock(&request->body, stock);
	else
		appendBinaryStringInfo(&request->body, items->data, items->len);
	round->requests = lappend(round->requests, request);
	round->stocks = lappend(round->stocks, stock);
}

static void
deliver(const Round *round, SiteSet detours[MAX_SITES])
{
	Round		again = {round->table};
	ListCell   *cell;

	requests_run(round->requests);
	foreach(cell, round->requests)
	{
		Request    *request = lfirst(cell);
		Stock	   *stock = list_nth(round->stocks, foreach_current_index(cell));

		if (stock == NULL || pq_getmsgbyte(request_reply(request)))
			continue;
		detours[stock->site] |= SITE_BIT(request->site);
		add_delivery(&again, stock->site, request->site, NULL, stock_gather_bytes(stock, request->site));
	}
	requests_run(again.requests);
	report_batch();
}

/* Predicates and domains run the owner's functions. */
static Parcels *
assemble_as_owner(const Round *round, StringInfo items)
{
	SavedRole	role = role_assume(relation_owner(round->table->transfer.whole));
	int			nest_level = NewGUCNestLevel();
	Parcels    *parcels = assemble_rows(round->table, items, round->only_counts);

	AtEOXact_GUC(false, nest_level);
	role_restore(role);
	return parcels;
}

static void
deliver_assembled(const Round *round, int source, StringInfo items)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb assembled rows", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (; buffer_has_more(items); MemoryContextReset(context))
	{
		Parcels    *parcels = assemble_as_owner(round, items);
		Round		slice = {round->table, round->only_counts};

		foreach_site(site, parcels->sites)
		{
			report_rows(round->table->transfer.whole, SITE_BIT(site), parcels->to[site].rows, parcels->to[site].row_bytes);
			add_delivery(&slice, source, site, NULL, &parcels->to[site].items);
		}
		requests_run(slice.requests);
		report_batch();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Reads what put_parcels wrote. */
static void
take_parcels(Round *round, int source, StringInfo reply)
{
	SiteSet		direct = pq_getmsgint64(reply);
	Stock	   *stock = direct != 0 ? get_stock(reply) : NULL;

	require_well_formed(stock == NULL || (stock->site == source && source != local_site()), "parcel");
	while (buffer_has_more(reply))
	{
		int			site = get_number(reply, 1, MAX_SITES);
		int			rows = get_number(reply, sizeof(int32), INT_MAX);
		int			row_bytes = get_number(reply, sizeof(int32), INT_MAX);
		int			length = get_number(reply, sizeof(int32), INT_MAX);
		StringInfoData items = reading_buffer(pq_getmsgbytes(reply, length), length);

		if (round->table->transfer.is_assembled)
			deliver_assembled(round, source, &items);
		else
		{
			add_delivery(round, source, site, SITE_IN(site, direct) ? stock : NULL, &items);
			report_rows(round->table->transfer.whole, SITE_BIT(site), rows, row_bytes);
		}
	}
}

static Request *
sweep_request(const MovedTable *table, int source, SiteSet detours, const StringInfoData *answers)
{
	Request    *request = step_request(source, ONLINE_SWEEP);

	put_relation(request, table->transfer.target);
	pq_sendint64(&request->body, request->is_local || table->transfer.is_assembled ? 0 : other_sites() & ~detours);
	pq_sendbyte(&request->body, table->is_adopted);
	pq_sendbyte(&request->body, table->marks != NIL);
	put_buffer(&request->body, answers);
	return request;
}

/* Returns how many changes the source has found. */
static uint32
take_findings(Round *round, int source, StringInfo reply, StringInfo answers)
{
	const MovedTable *table = round->table;
	uint32		changed = pq_getmsgint(reply, sizeof(int32));
	StringInfoData questions = get_buffer(reply);
	StringInfoData departures = get_buffer(reply);
	StringInfoData keys = get_buffer(reply);

	get_sequence_marks(reply, table->marks);
	look_up_homes(table, &questions, answers);
	(void) take_step_for(table->transfer.target, ONLINE_FOLLOW, table->followers, &departures);
	(void) take_step_for(table->transfer.target, ONLINE_CHECK_KEYS, table->sources & ~SITE_BIT(source), &keys);
	take_parcels(round, source, reply);
	return changed;
}

/* All sources sweep at once, a batch at a time. */
int64
sweep_sources(const MovedTable *table, bool only_counts, SiteSet detours[MAX_SITES])
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "ddb sweep", ALLOCSET_DEFAULT_SIZES);
	MemoryContext batch = AllocSetContextCreate(context, "ddb swept rows", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	StringInfoData answers[MAX_SITES];
	int64		changed = 0;

	foreach_site(site, table->sources)
		initStringInfo(&answers[site]);
	MemoryContextSwitchTo(batch);
	for (SiteSet left = table->sources; left != 0; MemoryContextReset(batch))
	{
		Round		round = {table, only_counts};
		List	   *sweeps = NIL;
		ListCell   *cell;

		foreach_site(site, left)
			sweeps = lappend(sweeps, sweep_request(table, site, detours[site], &answers[site]));
		requests_run(sweeps);
		foreach(cell, sweeps)
		{
			int			site = ((Request *) lfirst(cell))->site;
			StringInfo	reply = request_reply(lfirst(cell));

			if (!pq_getmsgbyte(reply))
				left &= ~SITE_BIT(site);
			changed += take_findings(&round, site, reply, &answers[site]);
		}
		deliver(&round, detours);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return changed;
}

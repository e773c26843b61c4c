/*
 * analyze_worker.c
 *		Keeping the summaries of this site's rows fresh at every site.
 *
 * A worker looks at the tables soon after any commit that wrote.  It samples one
 * only if much has happened to it, and uses the network only if a site lacks the
 * summary.  It gives up on a lock long before it could cause a deadlock.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "catalog/placement.h"
#include "commands/analyze.h"
#include "miscadmin.h"
#include "postmaster/autovacuum.h"
#include "storage/lmgr.h"
#include "transaction/launcher.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Lets a burst of changes end, and limits how often a busy database is looked at. */
#define DELAY_MS 5000

/* Short enough that the worker does not hold up DROP DATABASE. */
#define CONNECT_TIMEOUT_MS 2000

#define LOCK_TIMEOUT "100ms"

/* Counts of changes arrive late, while a load shows in the size at once. */
static bool
needs_sample(const Summary *summary, const SummaryMark *then, const SummaryMark *now)
{
	int64		changes = now->changes - then->changes;

	return now->definition != then->definition || changes < 0 ||
		(changes > 0 && now->analyses != then->analyses) ||
		(double) changes > autovacuum_anl_thresh + autovacuum_anl_scale * summary->rows ||
		fabs(now->pages - then->pages) > autovacuum_anl_scale * then->pages;
}

/* Returns the summary that is then stored, and its mark. */
static bytea *
refresh_summary(GlobalTable *table, SummaryMark *mark)
{
	SummaryMark now = mark_table(table);
	bytea	   *stored = summary_read(table->relid, local_site(), mark);
	Summary    *fresh;

	if (stored != NULL && !needs_sample(summary_unpack(stored), mark, &now))
		return stored;
	fresh = summarize_here(table);

	/* ANALYZE may have run meanwhile. */
	InvalidateCatalogSnapshot();
	stored = summary_read(table->relid, local_site(), mark);
	if (stored == NULL || summaries_differ_much(summary_unpack(stored), fresh))
		stored = summary_pack(fresh);
	else
		mark_told(&now, sites_told(mark));
	*mark = now;
	summary_store(table->relid, local_site(), stored, mark);
	return stored;
}

/* False if it has to be done again.  Sites that do not answer are taken out of "hopeful". */
static bool
refresh_table(Oid relid, SiteSet *hopeful)
{
	bytea	   *summaries[MAX_SITES] = {0};
	GlobalTable *table;
	SummaryMark mark;
	SiteSet		untold;
	SiteSet		reached;

	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return false;
	table = table_get(relid);
	if (table == NULL ||
		homes_with_modes(table, ~0, SITE_BIT(local_site()), 0) == NULL)
		return true;

	summaries[local_site()] = refresh_summary(table, &mark);
	untold = other_sites() & ~sites_told(&mark);
	reached = participants_reach(untold & *hopeful);
	*hopeful &= reached | ~untold;
	if (reached != 0)
	{
		mark_told(&mark, sites_told(&mark) | send_summaries(relid, summaries, reached, INVOLVE_ONCE));
		summary_store(relid, local_site(), summaries[local_site()], &mark);
	}
	return (untold & ~sites_told(&mark)) == 0;
}

static bool
refresh_statistics(void)
{
	SiteSet		hopeful = ~UINT64CONST(0);
	bool		is_done = true;
	ListCell   *cell;

	ddb_connect_timeout = Min(ddb_connect_timeout, CONNECT_TIMEOUT_MS);
	SetConfigOption("lock_timeout", LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION);
	foreach(cell, global_table_oids())
	{
		MemoryContextSwitchTo(TopTransactionContext);
		PushActiveSnapshot(GetTransactionSnapshot());
		is_done &= refresh_table(lfirst_oid(cell), &hopeful);
		PopActiveSnapshot();

		/* Having stored something, it will be called again soon. */
		if (worker_is_out_of_time() && TransactionIdIsValid(GetTopTransactionIdIfAny()))
			return false;
		worker_commit();
	}
	return is_done;
}

/* Autovacuum's analysis is such a commit too. */
static void
on_transaction_event(XactEvent event, void *arg)
{
	static TimestampTz next_look = 0;
	TimestampTz now;

	if ((event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE) ||
		!TransactionIdIsValid(GetTopTransactionIdIfAny()) || !OidIsValid(MyDatabaseId))
		return;
	now = GetCurrentTimestamp();
	if (now >= next_look && federation_get() != NULL)
		next_look = launcher_request(MyDatabaseId, JOB_STATISTICS,
									 TimestampTzPlusMilliseconds(now, DELAY_MS));
}

void
analyze_worker_init(void)
{
	launcher_define(JOB_STATISTICS, refresh_statistics);
	RegisterXactCallback(on_transaction_event, NULL);
}

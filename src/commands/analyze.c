/*
 * analyze.c
 *		ANALYZE of global tables.
 *
 * Every site that holds rows analyzes them for its own plans, and each primary
 * makes a summary.  A second round gives all summaries to all sites.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partitions.h"
#include "catalog/pg_database.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "commands/analyze.h"
#include "commands/defrem.h"
#include "common/hashfn.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "transaction/distance.h"
#include "transaction/fence.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

/* Of all that a summary depends on, besides the rows. */
static uint64
definition_label(const GlobalTable *table)
{
	uint64		label = layout_label(table);

	for (const GlobalTable *ancestor = table; ancestor != NULL; ancestor = ancestor->parent)
		label = hash_combine64(label, ancestor->layout_xmin);
	for (int i = 0; i < table->desc->natts; i++)
	{
		if (!TupleDescAttr(table->desc, i)->attisdropped)
			label = hash_combine64(label, column_label(TupleDescAttr(table->desc, i)));
	}
	return label;
}

SummaryMark
mark_table(const GlobalTable *table)
{
	SummaryMark mark = {.definition = definition_label(table)};
	ListCell   *cell;

	foreach(cell, table->leaves)
	{
		PgStat_StatTabEntry *counts = pgstat_fetch_stat_tabentry(lfirst_oid(cell));
		Relation	rel = table_open(lfirst_oid(cell), AccessShareLock);

		mark.pages += RelationGetNumberOfBlocks(rel);
		table_close(rel, NoLock);
		if (counts == NULL)
			continue;
		mark.changes += counts->tuples_inserted + counts->tuples_updated + counts->tuples_deleted;
		mark.analyses += autoanalyze_count_of(counts);
	}
	return mark;
}

static uint64
tokens_of(SiteSet sites)
{
	uint64		tokens = 0;

	foreach_site(site, sites & federation_require()->sites)
		tokens ^= federation_require()->tokens[site];
	return tokens;
}

void
mark_told(SummaryMark *mark, SiteSet sites)
{
	mark->told = sites;
	mark->told_tokens = tokens_of(sites);
}

SiteSet
sites_told(const SummaryMark *mark)
{
	return mark->told_tokens == tokens_of(mark->told) ? mark->told : 0;
}

Summary *
summarize_here(GlobalTable *table)
{
	SavedRole	saved = role_assume(relation_owner(table->relid));
	int			nest_level = settings_pin();
	Summary    *summary;
	double		pace;

	summary = summarize_table(table, &pace);
	settings_unpin(nest_level);
	role_restore(saved);
	distance_note_pace(local_site(), pace);
	return summary;
}

/* A summary travels with the pace of its site. */
static void
put_summary(StringInfo out, int site, const bytea *summary)
{
	pq_sendbyte(out, site);
	pq_sendfloat8(out, site_pace(site));
	pq_sendint32(out, VARSIZE(summary) - VARHDRSZ);
	pq_sendbytes(out, VARDATA(summary), (int) (VARSIZE(summary) - VARHDRSZ));
}

static void
get_summaries(StringInfo in, bytea **summaries)
{
	while (buffer_has_more(in))
	{
		int			site = get_number(in, 1, MAX_SITES);
		int			size;

		distance_note_pace(site, pq_getmsgfloat8(in));
		size = get_number(in, sizeof(int32), in->len);
		summaries[site] = palloc(VARHDRSZ + size);
		SET_VARSIZE(summaries[site], VARHDRSZ + size);
		pq_copymsgbytes(in, VARDATA(summaries[site]), size);
	}
}

/* NULL if it is locked and the request does not wait, or is no longer global. */
static GlobalTable *
get_table(Call *call)
{
	bool		waits = pq_getmsgbyte(call->body);
	Oid			relid = get_relation(call, waits ? AccessShareLock : NoLock);

	return waits || ConditionalLockRelationOid(relid, AccessShareLock) ? table_get(relid) : NULL;
}

static Request *
table_request(int site, RequestKind kind, Involvement involvement, Oid relid, bool waits)
{
	Request    *request = request_new(site, kind, involvement);

	request->role = AS_SUPERUSER;
	pq_sendbyte(&request->body, waits);
	put_relation(request, relid);
	return request;
}

static void
handle_analyze(Call *call)
{
	GlobalTable *table = get_table(call);
	SummaryMark mark;
	bytea	   *summary;

	if (table == NULL)
		return;

	/* To wait for an ANALYZE that began here would be to deadlock with it. */
	if (!call->is_local && ConditionalLockRelationOid(table->relid, ShareUpdateExclusiveLock))
		(void) site_sql(local_site(), AS_SUPERUSER, SQL_WRITES,
						psprintf("ANALYZE %s", qualified_relation_name(table->relid)));
	if (!SITE_IN(local_site(), primaries_of(table, table->all_homes)))
		return;

	mark = mark_table(table);
	mark_told(&mark, pq_getmsgint64(call->body));
	summary = summary_pack(summarize_here(table));
	summary_store(table->relid, local_site(), summary, &mark);
	put_summary(call->reply, local_site(), summary);
}

static void
handle_summaries(Call *call)
{
	GlobalTable *table = get_table(call);
	bytea	   *summaries[MAX_SITES] = {0};

	pq_sendbyte(call->reply, table != NULL);
	if (table == NULL)
		return;
	get_summaries(call->body, summaries);
	for (int site = 0; site < MAX_SITES; site++)
	{
		if (summaries[site] != NULL)
			summary_store(table->relid, site, summaries[site], NULL);
	}
}

/* Only a transaction waits for locks; what is sent once is sent again later. */
SiteSet
send_summaries(Oid relid, bytea **summaries, SiteSet sites, Involvement involvement)
{
	List	   *requests = NIL;
	SiteSet		told = 0;
	ListCell   *cell;

	foreach_site(site, sites)
	{
		Request    *request = table_request(site, REQUEST_STORE_SUMMARIES, involvement, relid,
											involvement != INVOLVE_ONCE);

		for (int from = 0; from < MAX_SITES; from++)
		{
			if (from != site && summaries[from] != NULL)
				put_summary(&request->body, from, summaries[from]);
		}
		requests = lappend(requests, request);
	}
	requests_run(requests);
	foreach(cell, requests)
	{
		if (pq_getmsgbyte(request_reply(lfirst(cell))))
			told |= SITE_BIT(((Request *) lfirst(cell))->site);
	}
	return told;
}

static void
analyze_table(const GlobalTable *table, SiteSet sites)
{
	bytea	   *summaries[MAX_SITES] = {0};
	List	   *requests = NIL;
	ListCell   *cell;

	foreach_site(site, table->holders & sites)
	{
		Request    *request = table_request(site, REQUEST_ANALYZE, INVOLVE_WRITE, table->relid, true);

		pq_sendint64(&request->body, sites);
		requests = lappend(requests, request);
	}
	requests_run(requests);
	foreach(cell, requests)
		get_summaries(request_reply(lfirst(cell)), summaries);
	(void) send_summaries(table->relid, summaries, sites, INVOLVE_WRITE);
}

static bool
option_is_on(const VacuumStmt *stmt, const char *name)
{
	bool		is_on = false;
	ListCell   *cell;

	foreach(cell, stmt->options)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			is_on = defGetBoolean(lfirst(cell));
	}
	return is_on;
}

/* PostgreSQL has warned of those that the role may not analyze. */
static List *
tables_to_analyze(const VacuumStmt *stmt)
{
	List	   *named = stmt->rels == NIL ? global_table_oids() : NIL;
	List	   *relids = NIL;
	ListCell   *cell;

	foreach(cell, stmt->rels)
	{
		Oid			relid = RangeVarGetRelid(lfirst_node(VacuumRelation, cell)->relation, NoLock, true);

		named = list_concat_unique_oid(named, partition_tree(relid));
	}
	foreach(cell, named)
	{
		if (table_is_global(lfirst_oid(cell)) &&
			(may_maintain(lfirst_oid(cell), GetUserId()) || owns_this_database(GetUserId())))
			relids = lappend_oid(relids, lfirst_oid(cell));
	}
	return relids;
}

static SiteSet
reach_sites(void)
{
	SiteSet		reached = participants_reach(federation_require()->sites);

	foreach_site(site, other_sites() & ~reached)
		ereport(WARNING,
				errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
				errmsg("skipping analyze at site \"%s\" --- could not reach it", site_name(site)),
				errdetail("The last statistics of its rows stay in use."));
	return reached;
}

void
analyze_at_all_sites(const VacuumStmt *stmt)
{
	bool		waits = !option_is_on(stmt, "skip_locked");
	MemoryContext context;
	List	   *relids;
	SiteSet		sites;
	ListCell   *cell;

	if (site_sql_in_progress() || (stmt->is_vacuumcmd && !option_is_on(stmt, "analyze")) ||
		federation_get() == NULL || site_is_fenced() || (relids = tables_to_analyze(stmt)) == NIL)
		return;

	sites = reach_sites();
	context = AllocSetContextCreate(CurrentMemoryContext, "ddb analyze", ALLOCSET_DEFAULT_SIZES);
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, relids)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Oid			relid = lfirst_oid(cell);

		if (waits)
			LockRelationOid(relid, AccessShareLock);
		if (ConditionalLockRelationOid(relid, AccessShareLock) && table_is_global(relid))
			analyze_table(table_require(relid), sites);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	PopActiveSnapshot();
	MemoryContextDelete(context);
}

void
analyze_init(void)
{
	serve_register(REQUEST_ANALYZE, handle_analyze);
	serve_register(REQUEST_STORE_SUMMARIES, handle_summaries);
	analyze_worker_init();
}

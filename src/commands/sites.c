/*
 * sites.c
 *		The SQL functions that add and alter sites, and telling the others of them.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "commands/arguments.h"
#include "commands/candidate.h"
#include "commands/definition.h"
#include "commands/defrem.h"
#include "commands/guard.h"
#include "commands/layout.h"
#include "commands/locking.h"
#include "commands/replicas.h"
#include "commands/sequences.h"
#include "commands/sites.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "remote/conninfo.h"
#include "storage/lmgr.h"
#include "transaction/farewell.h"
#include "transaction/fault.h"
#include "transaction/fence.h"
#include "transaction/recovery.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/inval.h"

PG_FUNCTION_INFO_V1(ddb_create_federation);
PG_FUNCTION_INFO_V1(ddb_add_site);
PG_FUNCTION_INFO_V1(ddb_alter_site);
PG_FUNCTION_INFO_V1(ddb_local_site);

static void
join_federation(uint64 id, int site)
{
	/* Plans made before now call PostgreSQL's own setval. */
	CacheInvalidateRelcacheAll();
	federation_store(id, site);
	fence_take_residence(0);
	guard_database(true);
}

void
leave_federation(void)
{
	ListCell   *cell;

	foreach(cell, global_sequence_oids())
		sequence_restore_declaration(lfirst_oid(cell));
	foreach_site(site, federation_require()->sites)
		site_erase(site);
	for (CatalogTable table = 0; table < CATALOG_COUNT; table++)
	{
		if (table != CATALOG_DECISION)
			catalog_delete(table, catalog_read_all(table));
	}
	catalog_changed();
	guard_database(false);
}

void
dismiss_site(int site)
{
	if (SITE_IN(site, federation_require()->sites))
		tenure_store(federation_require()->tokens[site], TENURE_ENDED);
	site_erase(site);
}

void
dismiss_gone_site(int site)
{
	if (SITE_IN(site, federation_require()->sites))
		farewell_store(site, site_options(site));
	dismiss_site(site);
}

/* The federation, the receiver's number, the SiteNews, and then sites. */
static void
handle_store_sites(Call *call)
{
	StringInfo	in = call->body;
	uint64		id = pq_getmsgint64(in);
	int			here = get_number(in, 1, MAX_SITES);
	SiteNews	news = (SiteNews) get_number(in, 1, SITES_ARE_GONE + 1);

	LockRelationOid(catalog_relid(CATALOG_FEDERATION), ShareRowExclusiveLock);
	if (federation_get() == NULL)
		join_federation(id, here);
	if (federation_require()->id != id)
		ereport(ERROR,
				errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("the database has just joined another federation"));

	while (buffer_has_more(in))
	{
		int			site = get_number(in, 1, MAX_SITES);
		const char *name = get_string(in);
		uint64		token = pq_getmsgint64(in);
		List	   *options = NIL;
		const char *option;

		while ((option = get_string(in)) != NULL)
			options = lappend(options,
							  makeDefElem(pstrdup(option),
										  (Node *) makeString(pstrdup(get_required_string(in))), -1));
		if (name != NULL)
			site_store(site, name, token, options);
		else if (site == here)
			leave_federation();
		else if (news == SITES_ARE_GONE)
			dismiss_gone_site(site);
		else
			dismiss_site(site);
	}
}

static void
handle_check_settled(Call *call)
{
	recovery_check_settled(get_number(call->body, 1, MAX_SITES));
}

void
sites_init(void)
{
	serve_register(REQUEST_CHECK_SETTLED, handle_check_settled);
	serve_register(REQUEST_STORE_SITES, handle_store_sites);
}

void
send_sites(SiteSet receivers, SiteSet sites, SiteNews news)
{
	bool		leave = news != SITES_STAY;
	List	   *requests = NIL;
	ListCell   *cell;

	foreach_site(receiver, receivers)
	{
		Request    *request = request_new(receiver, REQUEST_STORE_SITES, INVOLVE_WRITE);

		request->role = AS_SUPERUSER;
		pq_sendint64(&request->body, federation_require()->id);
		pq_sendbyte(&request->body, receiver);
		pq_sendbyte(&request->body, news);
		foreach_site(site, sites)
		{
			pq_sendbyte(&request->body, site);
			put_string(&request->body, leave ? NULL : site_name(site));
			pq_sendint64(&request->body, federation_require()->tokens[site]);
			foreach(cell, leave ? NIL : site_options(site))
			{
				put_string(&request->body, lfirst_node(DefElem, cell)->defname);
				put_string(&request->body, defGetString(lfirst(cell)));
			}
			put_string(&request->body, NULL);
		}
		requests = lappend(requests, request);
	}
	requests_run(requests);
}

void
require_site_manager(void)
{
	if (!superuser())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to manage sites"));
	PreventCommandIfReadOnly("a change to the federation");
}

char *
site_name_argument(FunctionCallInfo fcinfo)
{
	char	   *name = TextDatumGetCString(required_argument(fcinfo, 0, "name"));

	require_site_manager();
	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_NAME),
				errmsg("a site's name must have 1 to %d bytes", NAMEDATALEN - 1));
	return name;
}

static List *
conninfo_argument(FunctionCallInfo fcinfo, const char *site)
{
	return conninfo_parse(site, TextDatumGetCString(required_argument(fcinfo, 1, "conninfo")));
}

Datum
ddb_create_federation(PG_FUNCTION_ARGS)
{
	char	   *name = site_name_argument(fcinfo);
	List	   *options = conninfo_argument(fcinfo, name);

	LockRelationOid(catalog_relid(CATALOG_FEDERATION), ShareRowExclusiveLock);
	fence_check_may_call();
	if (federation_get() != NULL)
		ereport(ERROR,
				errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("this database is already site \"%s\" of a federation", site_name(local_site())),
				errhint("Use ddb.add_site() to add others to it."));
	check_first_site(name, options);

	join_federation(random_token(), 0);
	site_store(0, name, random_token(), options);
	PG_RETURN_VOID();
}

static int
number_for_new_site(const char *name)
{
	int			site = site_set_next(~federation_require()->sites, 0);

	if (site_lookup(name, true) != NO_SITE)
		ereport(ERROR,
				errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("site \"%s\" already exists", name),
				errhint("Choose another name, or use ddb.alter_site() to change its address."));
	if (site == NO_SITE)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a federation can have at most %d sites", MAX_SITES));
	return site;
}

Datum
ddb_add_site(PG_FUNCTION_ARGS)
{
	char	   *name = site_name_argument(fcinfo);
	List	   *options = conninfo_argument(fcinfo, name);
	int			site;

	require_read_committed("add a site");

	/* A refusal need not wait for the lock. */
	(void) number_for_new_site(name);
	lock_federation();
	site = number_for_new_site(name);
	check_new_site(name, options);
	lock_tables_everywhere(global_table_oids(), AccessExclusiveLock);
	settle_copies(tables_with_modes(MODES_NOT_SYNC), MODES_NOT_SYNC);

	site_store(site, name, random_token(), options);
	send_sites(SITE_BIT(site), federation_require()->sites, SITES_STAY);
	send_sites(other_sites() & ~SITE_BIT(site), SITE_BIT(site), SITES_STAY);
	fault_point("site_stored");

	definition_send_all(site);
	fault_point("schema_sent");
	layouts_add_site(site);
	sequences_share_all();
	fault_point("site_done");
	PG_RETURN_VOID();
}

Datum
ddb_alter_site(PG_FUNCTION_ARGS)
{
	char	   *name = site_name_argument(fcinfo);
	List	   *options = conninfo_argument(fcinfo, name);
	int			site;

	/* A copy must be able to learn where the sites are before it rejoins. */
	require_preloaded();
	if (site_is_fenced())
	{
		fence_keep();
		site_store_address(name, options);
		PG_RETURN_VOID();
	}
	site = site_lookup(name, false);
	check_site_address(name, options);

	/*
	 * The old address may lead nowhere, so the new one is needed for the
	 * lock.
	 */
	LockRelationOid(catalog_relid(CATALOG_FEDERATION), ShareRowExclusiveLock);
	site_store(site, name, federation_require()->tokens[site], options);
	lock_federation();
	send_sites(other_sites(), SITE_BIT(site), SITES_STAY);
	PG_RETURN_VOID();
}

Datum
ddb_local_site(PG_FUNCTION_ARGS)
{
	if (federation_get() == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(site_name(local_site())));
}

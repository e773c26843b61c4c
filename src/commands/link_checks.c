/*
 * link_checks.c
 *		Noticing, in the background, that the far CHECKs of a member have changed.
 *
 * A statement that prunes a member does not contact it, so its guard might never be
 * sent.  Planning asks for a worker, which sends each one.  It also drops the members'
 * plans, so it is asked for again just if they are still in use.
 */
#include "postgres.h"

#include "catalog/member.h"
#include "catalog/pg_user_mapping.h"
#include "catalog/session.h"
#include "catalog/stale.h"
#include "catalog/store.h"
#include "commands/link_checks.h"
#include "commands/local_sql.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "transaction/inquiry.h"
#include "transaction/launcher.h"
#include "transaction/link.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#define MEMBERS_SQL \
	"SELECT ftrelid FROM pg_foreign_table WHERE ftrelid IN (SELECT inhrelid FROM pg_inherits) OR EXISTS " \
	"(SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ftrelid " \
	"AND classid = 'pg_rewrite'::regclass)"

/* A guard compares constraints as the login's own path prints them. */
#define FIRST_QUESTION "RESET search_path"

typedef struct Guard
{
	Oid			relid;
	Oid			mapping;
	bool		needs_password; /* as its table's owner would */
	char	   *sql;
} Guard;

/* Its SQL is NULL if it needs none, or is being altered. */
static Guard *
guard_of(Oid relid)
{
	Guard	   *guard = palloc0(sizeof(Guard));
	const LinkedTable *table;

	guard->relid = relid;
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
	{
		link_checks_schedule();
		return guard;
	}
	table = table_is_linked(relid) ? linked_table_get(relid) : NULL;
	if (table == NULL || table->checks == NIL)
		return guard;
	guard->sql = guard_sql(table);
	guard->needs_password = !superuser_arg(relation_owner(relid));
	guard->mapping = GetSysCacheOid2(USERMAPPINGUSERSERVER, Anum_pg_user_mapping_oid,
									 ObjectIdGetDatum(relation_owner(relid)), ObjectIdGetDatum(table->server));
	if (!OidIsValid(guard->mapping))
		guard->mapping = GetSysCacheOid2(USERMAPPINGUSERSERVER, Anum_pg_user_mapping_oid,
										 ObjectIdGetDatum(InvalidOid), ObjectIdGetDatum(table->server));
	return guard;
}

static List *
guards_of_members(void)
{
	List	   *guards = NIL;
	ListCell   *cell;

	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, local_sql(MEMBERS_SQL))
	{
		Guard	   *guard = table_is_linked(atooid(lfirst(cell))) ? guard_of(atooid(lfirst(cell))) : NULL;

		if (guard == NULL || guard->sql == NULL)
			continue;
		CacheInvalidateRelcacheByRelid(guard->relid);
		guards = lappend(guards, guard);
	}
	PopActiveSnapshot();
	return guards;
}

static void
send_guards(const LinkRoute *given, List *guards, bool needs_password)
{
	LinkRoute  *route = memcpy(palloc(sizeof(LinkRoute)), given, sizeof(LinkRoute));
	List	   *questions = list_make1(FIRST_QUESTION);
	ListCell   *cell;

	foreach(cell, guards)
	{
		const Guard *guard = lfirst(cell);

		if (guard->mapping == route->mapping && guard->needs_password == needs_password)
			questions = lappend(questions, guard->sql);
	}
	route->needs_password |= needs_password && !route->waives_password;
	if (list_length(questions) > 1)
		inquiry_ask(inquiry_at_link(route), questions);
}

/* The table may have been read again since it was asked about. */
static void
note_failed_guards(Inquiry *inquiry)
{
	ListCell   *question;
	ListCell   *command;

	forboth(question, inquiry->questions, command, inquiry->commands)
	{
		const ErrorData *error = ((Command *) lfirst(command))->error;
		Oid			relid = error ? table_of_failed_guard(error) : InvalidOid;
		const char *sql = OidIsValid(relid) ? guard_of(relid)->sql : NULL;

		if (sql != NULL && strcmp(sql, lfirst(question)) == 0)
			stale_store_at_once(relid);
	}
	inquiry_close(inquiry);
}

static bool
check_members(void)
{
	List	   *guards = catalog_is_installed() ? guards_of_members() : NIL;
	ListCell   *cell;

	if (guards == NIL)
		return true;
	foreach(cell, link_routes())
	{
		send_guards(lfirst(cell), guards, false);
		send_guards(lfirst(cell), guards, true);
	}
	while (inquiries_open() != NIL)
	{
		/* No lock is kept while a link is silent. */
		worker_commit();
		foreach(cell, inquiries_wait(inquiries_open()))
			note_failed_guards(lfirst(cell));
	}
	return true;
}

void
link_checks_init(void)
{
	launcher_define(JOB_CHECKS, check_members);
}

/*
 * dump_session.c
 *		Telling the sessions of pg_dump and pg_restore from a user's.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/dump_session.h"
#include "catalog/federation.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "utils/guc.h"

/* It stays set while a function or REFRESH has a search_path of its own. */
static bool began_restore = false;

static bool
has_no_search_path(void)
{
	return namespace_search_path[0] == '\0';
}

/* restrict_nonsystem_relation_kind would not do: administrators set it for others too. */
bool
session_is_dump(void)
{
	return am_walsender ||
		(!synchronize_seqscans && XactReadOnly && IsolationUsesXactSnapshot() && has_no_search_path());
}

bool
session_is_restore(void)
{
	return !check_function_bodies && has_no_search_path();
}

/* In a parallel restore, the rows of ddb's catalog may come last of all. */
bool
session_restores_site(void)
{
	return began_restore && !check_function_bodies && federation_get() == NULL && any_site_has_server();
}

/* A parallel restore may make a partitioned table's foreign keys before it loads the rows. */
void
dump_session_note_setting(const char *name)
{
	if (name == NULL || strcmp(name, "check_function_bodies") != 0)
		return;
	began_restore = session_is_restore();
	if (session_restores_site() && superuser())
		SetConfigOption("session_replication_role", "replica", PGC_SUSET, PGC_S_SESSION);
}

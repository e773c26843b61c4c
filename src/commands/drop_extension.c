/*
 * drop_extension.c
 *		DROP EXTENSION ddb.
 *
 * The last site of a federation leaves it on the way.  Any other cannot, since
 * the commit that tells the rest is recorded in the extension's own tables.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "commands/drop_extension.h"
#include "commands/guard.h"
#include "commands/local_sql.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "transaction/clock.h"
#include "transaction/witness.h"
#include "utils/builtins.h"

static ProcessUtility_hook_type next_utility;

/* The subtransaction that has dropped it, on a server that has no site left. */
static SubTransactionId last_dropper = InvalidSubTransactionId;

static bool
drops_ddb(const Node *tree)
{
	return IsA(tree, DropStmt) && ((DropStmt *) tree)->removeType == OBJECT_EXTENSION &&
		list_member(((DropStmt *) tree)->objects, makeString("ddb"));
}

static void
leave_federation_first(void)
{
	List	   *tables = local_sql("SELECT relation FROM ddb.layout_catalog WHERE method <> %s ORDER BY relation::text",
								   psprintf("'%c'", LAYOUT_GROUP));

	if (tables != NIL)
		ereport(ERROR,
				errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop extension \"ddb\" while tables are global"),
				errdetail("These are global: %s.", join_strings(tables, ", ")),
				errhint("Call ddb.undistribute() for each, at the site that is to keep it."));
	if (other_sites() != 0)
		ereport(ERROR,
				errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop extension \"ddb\" while the federation has other sites"),
				errhint("Call ddb.remove_site() for each of them, or at one of them for this site."));
	(void) local_sql("SELECT ddb.remove_site(%s)", quote_literal_cstr(site_name(local_site())));
	CommandCounterIncrement();
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && id <= last_dropper)
		last_dropper = InvalidSubTransactionId;
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT && last_dropper != InvalidSubTransactionId)
	{
		clock_remove_file();
		witness_remove_file();
	}
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		last_dropper = InvalidSubTransactionId;
}

static void
remove_files_at_commit(void)
{
	static bool is_registered = false;

	if (!is_registered)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
	}
	is_registered = true;
	last_dropper = GetCurrentSubTransactionId();
}

static void
on_utility(PlannedStmt *stmt, const char *sql, bool is_read_only, ProcessUtilityContext context,
		   ParamListInfo params, QueryEnvironment *environment, DestReceiver *receiver,
		   QueryCompletion *completion)
{
	if (drops_ddb(stmt->utilityStmt) && superuser())
	{
		if (federation_get() != NULL)
			leave_federation_first();
		if (ddb_preloaded && !any_database_is_guarded())
			remove_files_at_commit();
	}
	next_utility(stmt, sql, is_read_only, context, params, environment, receiver, completion);
}

void
drop_extension_init(void)
{
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = on_utility;
}

/*
 * utility.c
 *		Utility statements other than schema changes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dump_session.h"
#include "catalog/namespace.h"
#include "catalog/objects.h"
#include "commands/analyze.h"
#include "commands/copy_table.h"
#include "commands/lockcmds.h"
#include "commands/locking.h"
#include "commands/maintenance.h"
#include "commands/sequence_calls.h"
#include "commands/utility.h"
#include "executor/deferral.h"
#include "executor/foreign_modify.h"
#include "tcop/utility.h"
#include "transaction/commit.h"
#include "transaction/cut.h"
#include "transaction/site_sql.h"
#include "transaction/stamping.h"
#include "utils/snapmgr.h"

static ProcessUtility_hook_type next_utility;

/* PostgreSQL checks the privileges only as it takes the lock, which is then let go. */
static Oid
check_may_lock(const LockStmt *stmt, RangeVar *relation)
{
	ResourceOwner caller = CurrentResourceOwner;
	ResourceOwner owner = ResourceOwnerCreate(caller, "ddb lock check");
	LockStmt	one = *stmt;
	Oid			relid;

	one.relations = list_make1(relation);
	CurrentResourceOwner = owner;
	LockTableCommand(&one);
	CurrentResourceOwner = caller;
	relid = RangeVarGetRelid(relation, NoLock, false);
	ResourceOwnerRelease(owner, RESOURCE_RELEASE_LOCKS, false, false);
	ResourceOwnerDelete(owner);
	return relid;
}

/* Before PostgreSQL's own lock, so that all origins take the sites in one order. */
static void
lock_at_all_sites(const LockStmt *stmt, bool is_top_level)
{
	List	   *relids = NIL;
	ListCell   *cell;

	/* The weakest mode only keeps out schema changes, which lock every site. */
	if (stmt->mode == AccessShareLock)
		return;
	RequireTransactionBlock(is_top_level, "LOCK TABLE");
	foreach(cell, stmt->relations)
	{
		Oid			relid = RangeVarGetRelid(lfirst(cell), NoLock, true);

		if (OidIsValid(relid) &&
			(table_is_global(relid) || object_is_global(RelationRelationId, relid)))
			relids = lappend_oid(relids, check_may_lock(stmt, lfirst(cell)));
	}
	lock_relations(federation_require()->sites, relids, stmt->mode, stmt->nowait);
}

static void
run_copy_from(const CopyStmt *stmt, Oid relid, const char *sql, QueryEnvironment *environment,
			  QueryCompletion *completion)
{
	ParseState *pstate = make_parsestate(NULL);
	uint64		count;

	pstate->p_sourcetext = sql;
	pstate->p_queryEnv = environment;
	count = copy_into_table(pstate, copyObject(unconstify(CopyStmt *, stmt)), relid);
	if (completion != NULL)
		SetQueryCompletion(completion, CMDTAG_COPY, count);
	free_parsestate(pstate);
	CommandCounterIncrement();
}

/* Returns the xid of a prepared transaction that the statement is to finish. */
static TransactionId
before_utility(Node **statement, const char *sql, ParamListInfo params, bool is_top_level)
{
	Node	   *tree = *statement;

	if (IsA(tree, TransactionStmt))
		return stamping_before_statement((TransactionStmt **) statement, sql, params);
	if (IsA(tree, LockStmt) && !site_sql_in_progress() && federation_get() != NULL)
		lock_at_all_sites((LockStmt *) tree, is_top_level);

	/* It reads a table without the executor. */
	if (IsA(tree, CopyStmt) && IsolationUsesXactSnapshot() && federation_get() != NULL &&
		!serving_remote_call && cut_find(GetActiveSnapshot()) == NULL)
		cut_fix(cut_begin(GetActiveSnapshot()));
	return InvalidTransactionId;
}

static void
after_setting(const VariableSetStmt *stmt)
{
	dump_session_note_setting(stmt->name);
	if (stmt->kind == VAR_SET_MULTI && strcmp(stmt->name, "TRANSACTION SNAPSHOT") == 0 &&
		federation_get() != NULL)
		cut_import(strVal(&linitial_node(A_Const, stmt->args)->val));
}

static void
on_utility(PlannedStmt *stmt, const char *sql, bool is_read_only, ProcessUtilityContext context,
		   ParamListInfo params, QueryEnvironment *environment, DestReceiver *receiver,
		   QueryCompletion *completion)
{
	Node	   *tree = with_column_groups(stmt->utilityStmt, sql);
	Oid			copied = IsA(tree, CopyStmt) ? copy_target((CopyStmt *) tree) : InvalidOid;
	TransactionId finished = before_utility(&tree, sql, params, context == PROCESS_UTILITY_TOPLEVEL);
	Maintenance maintenance = maintenance_begin(tree, sql, context == PROCESS_UTILITY_TOPLEVEL);
	Node	   *outer = commit_enter_utility(tree, context == PROCESS_UTILITY_TOPLEVEL);
	uint64		skipped_outside = rows_skipped_in_copy;

	rows_skipped_in_copy = 0;
	PG_TRY();
	{
		PlannedStmt rewritten = *stmt;

		if (OidIsValid(copied) && ((CopyStmt *) tree)->is_from)
			run_copy_from((CopyStmt *) tree, copied, sql, environment, completion);
		else
		{
			rewritten.utilityStmt = OidIsValid(copied) ?
				(Node *) copy_as_query((CopyStmt *) tree, copied) :
				with_sequence_stand_ins(tree);
			(next_utility ? next_utility : standard_ProcessUtility)
				(rewritten.utilityStmt != stmt->utilityStmt ? &rewritten : stmt, sql, is_read_only,
				 context, params, environment, receiver, completion);
		}
		if (completion != NULL && rows_skipped_in_copy > 0)
			completion->nprocessed -= rows_skipped_in_copy;
	}
	PG_FINALLY();
	{
		commit_leave_utility(outer);
		rows_skipped_in_copy = skipped_outside;
	}
	PG_END_TRY();

	stamping_after_statement(finished);
	maintenance_finish(maintenance, context == PROCESS_UTILITY_TOPLEVEL);
	if (IsA(tree, ConstraintsSetStmt))
		set_constraints((ConstraintsSetStmt *) tree);
	else if (IsA(tree, VariableSetStmt))
		after_setting((VariableSetStmt *) tree);
	else if (IsA(tree, VacuumStmt))
		analyze_at_all_sites((VacuumStmt *) tree);
	else if (IsA(tree, DiscardStmt) && (((DiscardStmt *) tree)->target == DISCARD_ALL ||
										((DiscardStmt *) tree)->target == DISCARD_SEQUENCES))
		currval_forget_all();
}

void
utility_init(void)
{
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = on_utility;
}

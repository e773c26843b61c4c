/*
 * ddl_index.c
 *		CREATE INDEX and DROP INDEX with CONCURRENTLY.
 *
 * Each site builds or drops the index as PostgreSQL does, but it is valid at all
 * sites or at none.  A new unique index is first enforced across sites, and
 * becomes valid when the rows that were there before have been checked.  As on
 * one server, a failure leaves an invalid index.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/column_group.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/keys.h"
#include "catalog/namespace.h"
#include "catalog/partitions.h"
#include "catalog/store.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "commands/duplicates.h"
#include "commands/group_schema.h"
#include "commands/locking.h"
#include "commands/sequences.h"
#include "commands/site_session.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "parser/parse_utilcmd.h"
#include "storage/lmgr.h"
#include "transaction/attempt.h"
#include "transaction/history.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

typedef enum IndexState
{
	STATE_ABANDONED,			/* writers ignore it */
	STATE_BUILT,				/* they keep it up to date */
	STATE_ENFORCED,				/* and check its keys at other sites */
	STATE_VALID
} IndexState;

typedef struct IndexJob
{
	Utility    *utility;
	Oid			index;
	Oid			table;
	bool		is_unique;
} IndexJob;

static void
set_state_here(Oid index, IndexState state)
{
	Relation	catalog = table_open(IndexRelationId, RowExclusiveLock);
	HeapTuple	tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));
	Form_pg_index form = (Form_pg_index) GETSTRUCT(tuple);
	Datum		key = ObjectIdGetDatum(index);

	if (state > STATE_BUILT && !form->indisready)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("index \"%s\" has not been built", get_rel_name(index)));
	form->indisready &= state != STATE_ABANDONED;
	form->indisvalid = state == STATE_VALID;
	form->indisclustered &= form->indisvalid;
	form->indisreplident &= form->indisvalid;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);

	catalog_delete(CATALOG_INDEX, catalog_read(CATALOG_INDEX, key));
	if (state == STATE_ENFORCED)
		catalog_insert(CATALOG_INDEX, &key, NULL);
	CacheInvalidateRelcacheByRelid(form->indrelid);
	catalog_changed();
}

/* After a failure, a site may have no index of that name, or another one. */
static void
handle_state(Call *call)
{
	Oid			table = get_relation(call, ShareUpdateExclusiveLock);
	const char *name = get_required_string(call->body);
	IndexState	state = (IndexState) get_number(call->body, 1, STATE_VALID + 1);
	bool		has_failed = pq_getmsgbyte(call->body);
	Oid			index = get_relname_relid(name, get_rel_namespace(table));

	if (IndexGetRelation(index, true) == table)
	{
		if (!has_failed || !get_index_isvalid(index))
			set_state_here(index, state);
	}
	else if (state > STATE_BUILT)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("index \"%s\" was not built at site \"%s\"", name, site_name(local_site())));
}

void
indexes_init(void)
{
	serve_register(REQUEST_INDEX_STATE, handle_state);
}

static List *
locks_for_step(void *arg)
{
	const IndexJob *job = arg;

	if (IndexGetRelation(job->index, true) != job->table ||
		!object_is_shared(object_address(RelationRelationId, job->table)))
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the index was dropped meanwhile, or its table made local"));
	return want_lock(NIL, job->table, ShareUpdateExclusiveLock);
}

/* Begin a step that no other schema change can come between. */
static void
take_turn(const IndexJob *job)
{
	lock_with_turn(locks_for_step, unconstify(IndexJob *, job));
	PushActiveSnapshot(GetTransactionSnapshot());
}

static void
set_state(const IndexJob *job, IndexState state, bool has_failed)
{
	List	   *requests = NIL;

	take_turn(job);
	foreach_site(site, federation_require()->sites)
	{
		Request    *request = request_new(site, REQUEST_INDEX_STATE, INVOLVE_WRITE);

		request->role = AS_SUPERUSER;
		put_relation(request, job->table);
		put_string(&request->body, get_rel_name(job->index));
		pq_sendbyte(&request->body, state);
		pq_sendbyte(&request->body, has_failed);
		requests = lappend(requests, request);
	}
	requests_run(requests);
	if (state == STATE_VALID)
		definition_reconcile(objects_add(NIL, object_address(RelationRelationId, job->table)));
	commit_and_go_on();
}

/* Those that began before the last change of state may not know of it. */
static void
outwait_users(const IndexJob *job, LOCKMODE mode)
{
	LockRelationOid(job->table, AccessShareLock);
	(void) locks_for_step(unconstify(IndexJob *, job));
	outwait_lockers(job->table, mode);
	commit_and_go_on();
}

/* PostgreSQL marks it valid in the transaction that it leaves open. */
static void
build_here(IndexJob *job)
{
	MemoryContext caller = CurrentMemoryContext;

	run_watched(job->utility, true);
	MemoryContextSwitchTo(caller);
	job->index = effects_new_relation(&job->utility->effects);
	if (OidIsValid(job->index))
	{
		PushActiveSnapshot(GetLatestSnapshot());
		set_state_here(job->index, STATE_BUILT);

		/* It lacks rows that older snapshots need. */
		history_close_past();
	}
	commit_and_go_on();
}

static void
build_elsewhere(IndexJob *job)
{
	char	   *sql;

	take_turn(job);
	definition_send_dependencies(objects_add(NIL, object_address(RelationRelationId, job->index)),
								 NIL);
	sql = index_sql(job->index, false);
	commit_and_go_on();
	run_in_sessions(other_sites(), list_make1(sql));
}

/* A site may be generating keys that others had given by hand before. */
static void
check_old_rows(const IndexJob *job)
{
	Relation	rel = table_open(job->table, AccessShareLock);
	UniqueKey  *unique = table_unique_key(table_require(job->table), job->index);
	bool		is_implied = unique->is_implied;
	Relation	index;

	PushActiveSnapshot(GetTransactionSnapshot());
	if (!is_implied)
		sequences_skip_stored(job->table, unique->key.columns);
	table_close(rel, NoLock);
	commit_and_go_on();
	if (is_implied)
		return;
	outwait_users(job, ShareLock);

	rel = table_open(job->table, AccessShareLock);
	index = index_open(job->index, AccessShareLock);
	PushActiveSnapshot(GetTransactionSnapshot());
	require_no_duplicates(rel, index, "create");
	index_close(index, NoLock);
	table_close(rel, NoLock);
	commit_and_go_on();
}

static void
make_valid(IndexJob *job)
{
	if (job->is_unique && table_is_global(job->table))
	{
		set_state(job, STATE_ENFORCED, false);
		outwait_users(job, ShareLock);
		check_old_rows(job);
	}
	set_state(job, STATE_VALID, false);
}

/* Returns the step's error, unless there is no point in going on. */
static ErrorData *
attempt(void (*step) (IndexJob *), IndexJob *job)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData  *volatile error = NULL;

	PG_TRY();
	{
		step(job);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		current_watch = NULL;
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();

	if (error == NULL)
		return NULL;
	if (is_circumstantial(error->sqlerrcode) ||
		ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_CONNECTION_EXCEPTION)
		ReThrowError(error);
	roll_back_and_go_on();
	job->index = effects_new_relation(&job->utility->effects);
	if (!OidIsValid(IndexGetRelation(job->index, true)))
		ReThrowError(error);
	return error;
}

static void
create_concurrently(IndexJob *job)
{
	ErrorData  *error = attempt(build_here, job);
	ErrorData  *far_error;

	if (!OidIsValid(job->index))
		return;

	/* Even after a failure, so that the index can be dropped from any site. */
	job->table = IndexGetRelation(job->index, false);
	far_error = attempt(build_elsewhere, job);
	error = error ? error : far_error ? far_error : attempt(make_valid, job);
	if (error == NULL)
		return;
	set_state(job, STATE_BUILT, true);
	outwait_users(job, ShareLock);
	set_state(job, STATE_ABANDONED, true);
	ReThrowError(error);
}

/* Otherwise PostgreSQL refuses the statement before it changes anything. */
static bool
can_drop(const DropStmt *statement, ObjectAddress index)
{
	return list_length(statement->objects) == 1 && statement->behavior != DROP_CASCADE &&
		get_rel_relkind(index.objectId) == RELKIND_INDEX &&
		!get_rel_relispartition(index.objectId) && object_dependents(index) == NIL &&
		!OidIsValid(get_index_constraint(index.objectId));
}

/* This site is last, so that the statement can be given again after a failure. */
static void
drop_concurrently(IndexJob *job)
{
	char	   *sql = psprintf("DROP INDEX CONCURRENTLY IF EXISTS %s",
							   qualified_relation_name(job->index));

	set_state(job, STATE_BUILT, false);
	outwait_users(job, AccessExclusiveLock);
	run_in_sessions(other_sites(), list_make1(sql));
	PushActiveSnapshot(GetTransactionSnapshot());
	run_next_hook(job->utility);
}

/* NULL for any other statement. */
static bool *
concurrent_flag(Node *statement)
{
	if (IsA(statement, IndexStmt))
		return &((IndexStmt *) statement)->concurrent;
	return IsA(statement, DropStmt) ? &((DropStmt *) statement)->concurrent : NULL;
}

static void
use_own_copy(Utility *utility)
{
	utility->plan = copyObject(utility->plan);
	utility->statement = utility->plan->utilityStmt;
}

bool
change_index_concurrently(Utility *utility, ObjectAddress target)
{
	Node	   *statement = utility->statement;
	IndexJob	job = {utility};

	if (concurrent_flag(statement) == NULL || !*concurrent_flag(statement))
		return false;
	PreventInTransactionBlock(utility->context == PROCESS_UTILITY_TOPLEVEL,
							  psprintf("%s CONCURRENTLY", CreateCommandName(statement)));
	job.table = object_whole(target).objectId;
	check_may_change(statement, job.table);
	refuse_if_group(job.table);

	/*
	 * Its indexes and those of its groups can only change together.  A new
	 * key needs equal copies.
	 */
	if ((any_table_is_split() && table_is_split(table_get(job.table))) ||
		(IsA(statement, IndexStmt) && ((IndexStmt *) statement)->unique && table_is_global(job.table) &&
		 (table_get(job.table)->modes & MODES_NOT_SYNC)))
	{
		use_own_copy(utility);
		*concurrent_flag(utility->statement) = false;
		return false;
	}

	participants_require(federation_require()->sites);
	if (IsA(statement, IndexStmt))
	{
		job.is_unique = ((IndexStmt *) statement)->unique;
		create_concurrently(&job);
	}
	else if (can_drop((DropStmt *) statement, target))
	{
		job.index = target.objectId;
		drop_concurrently(&job);
	}
	else
		run_next_hook(utility);
	return true;
}

/* Even reading the definition can run the owner's code.  PostgreSQL sees to the rest. */
void
read_index_as_owner(Utility *utility, LOCKMODE mode)
{
	IndexStmt  *statement = copyObject((IndexStmt *) utility->statement);
	Oid			table = RangeVarGetRelid(statement->relation, mode, false);
	SavedRole	role = role_assume(relation_owner(table));
	int			nest_level = NewGUCNestLevel();

	statement = transformIndexStmt(table, statement, utility->source);
	AtEOXact_GUC(false, nest_level);
	role_restore(role);

	use_own_copy(utility);
	utility->plan->utilityStmt = utility->statement = (Node *) statement;
}

void
build_index_for_origin(Utility *utility)
{
	IndexJob	job = {utility};

	read_index_as_owner(utility, ShareUpdateExclusiveLock);
	*concurrent_flag(utility->statement) = true;
	build_here(&job);
}

static List *
add_invalid_unique(List *invalid, Oid relid)
{
	Relation	rel = table_open(relid, AccessShareLock);
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		HeapTuple	tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index form = tuple ? (Form_pg_index) GETSTRUCT(tuple) : NULL;

		if (form != NULL && form->indisunique && !form->indisvalid)
			invalid = lappend_oid(invalid, lfirst_oid(cell));
	}
	table_close(rel, AccessShareLock);
	return invalid;
}

List *
invalid_unique_indexes(Oid relid)
{
	List	   *invalid = NIL;
	ListCell   *cell;

	foreach(cell, partition_tree(relid))
	{
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
			invalid = add_invalid_unique(invalid, lfirst_oid(cell));
	}
	return invalid;
}

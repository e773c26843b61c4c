/*
 * copy_table.c
 *		COPY to and from global tables and partitioned views.
 *
 * PostgreSQL reads and writes the file.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dump_session.h"
#include "catalog/member.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/store.h"
#include "commands/copy.h"
#include "commands/copy_table.h"
#include "commands/copyfrom_internal.h"
#include "commands/progress.h"
#include "commands/trigger.h"
#include "compat.h"
#include "executor/choice.h"
#include "executor/view_writer.h"
#include "executor/writer.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/clauses.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "planner/containment.h"
#include "planner/planner.h"
#include "utils/backend_progress.h"
#include "utils/lsyscache.h"
#include "utils/portal.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

typedef struct Load
{
	Relation	rel;
	CopyFromState input;
	EState	   *estate;
	ResultRelInfo *info;
	ExprState  *filter;
	TupleTableSlot *row;
	Writer	   *writer;			/* one of these two is set */
	ViewWriter *view_writer;
	Triggers   *triggers;		/* for the former */
	Bitmapset  *default_columns;	/* that members are to fill */
	int64		nskipped;
} Load;

Oid
copy_target(const CopyStmt *stmt)
{
	Oid			relid;

	if (stmt->relation == NULL || !catalog_is_installed())
		return InvalidOid;
	relid = RangeVarGetRelid(stmt->relation, stmt->is_from ? RowExclusiveLock : AccessShareLock, true);
	if (OidIsValid(relid) && members_of_target(relid, get_rel_relkind(relid)) != NULL)
	{
		if (find_option(stmt->options, "default") != NULL)
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("COPY with DEFAULT is not supported on linked tables and partitioned views"),
					errhint("Leave the column out of the column list."));
		return stmt->is_from && table_is_linked(relid) ? InvalidOid : relid;
	}
	/* Only a query would notice. */
	if (!stmt->is_from && get_rel_relkind(relid) == RELKIND_RELATION &&
		snapshot_predates_layout(GetActiveSnapshot(), relid))
		return relid;

	/* PostgreSQL refuses to copy a partitioned table out. */
	if (!table_is_global(relid) || (!stmt->is_from && table_get(relid)->is_partitioned))
		return InvalidOid;
	if (!stmt->is_from && session_is_dump())
		return InvalidOid;
	if (stmt->is_from && table_is_wholly_here(table_get(relid)) &&
		insert_is_contained(table_get(relid)))
		return InvalidOid;
	return relid;
}

/* Without a list, COPY leaves out generated columns, and a view does not know its own. */
static List *
copied_columns(const CopyStmt *stmt, Relation rel)
{
	PartitionedView *view = view_is_partitioned(rel) ?
		partitioned_view_get(RelationGetRelid(rel)) :
		NULL;
	List	   *names = NIL;

	if (stmt->attlist != NIL || view == NULL)
		return stmt->attlist;
	for (int attnum = 1; attnum <= view->desc->natts; attnum++)
	{
		bool		is_generated = true;

		for (int i = 0; i < view->nmembers; i++)
			is_generated &= bms_is_member(attnum, view->members[i].generated_columns);
		if (!is_generated)
			names = lappend(names,
							makeString(pstrdup(NameStr(TupleDescAttr(view->desc, attnum - 1)->attname))));
	}
	return names;
}

/* The query would know nothing of the table's other columns. */
static void
check_quoted_columns(const CopyStmt *stmt, Relation rel, List *copied)
{
	DefElem    *option = find_option(stmt->options, "force_quote");
	List	   *others;

	if (option == NULL || option->arg == NULL || !IsA(option->arg, List))
		return;
	others = list_difference_int(CopyGetAttnums(RelationGetDescr(rel), rel, (List *) option->arg),
								 copied);
	if (others != NIL)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
				errmsg("FORCE_QUOTE column \"%s\" not referenced by COPY",
					   get_attname(RelationGetRelid(rel), (AttrNumber) linitial_int(others),
								   false)));
}

CopyStmt *
copy_as_query(const CopyStmt *stmt, Oid relid)
{
	Relation	rel = table_open(relid, NoLock);
	CopyStmt   *copy = copyObject(unconstify(CopyStmt *, stmt));
	SelectStmt *select = makeNode(SelectStmt);
	List	   *attnums = CopyGetAttnums(RelationGetDescr(rel), rel, copied_columns(stmt, rel));
	ListCell   *cell;

	check_quoted_columns(stmt, rel, attnums);
	foreach(cell, attnums)
	{
		ResTarget  *target = makeNode(ResTarget);
		ColumnRef  *column = makeNode(ColumnRef);

		column->fields = list_make1(makeString(get_attname(relid, (AttrNumber) lfirst_int(cell), false)));
		column->location = target->location = -1;
		target->val = (Node *) column;
		select->targetList = lappend(select->targetList, target);
	}
	select->fromClause = list_make1(makeRangeVar(get_namespace_name(RelationGetNamespace(rel)),
												 get_rel_name(relid), -1));
	table_close(rel, NoLock);

	copy->query = (Node *) select;
	copy->relation = NULL;
	copy->attlist = NIL;
	return copy;
}

static void
check_may_load(ParseState *pstate, const CopyStmt *stmt, Relation rel, ParseNamespaceItem *item)
{
	Oid			file_role = stmt->is_program ? ROLE_PG_EXECUTE_SERVER_PROGRAM :
		ROLE_PG_READ_SERVER_FILES;
	RelationRights *rights = rights_of_item(item);
	ListCell   *cell;

	if (stmt->filename != NULL && !has_privs_of_role(GetUserId(), file_role))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to COPY from a %s",
					   stmt->is_program ? "program" : "file"),
				errdetail("That takes the privileges of role \"%s\".",
						  GetUserNameFromId(file_role, false)),
				errhint("Anyone can COPY from stdin, as psql's \\copy does."));

	rights->requiredPerms = ACL_INSERT;
	foreach(cell, CopyGetAttnums(RelationGetDescr(rel), rel, copied_columns(stmt, rel)))
		rights->insertedCols = bms_add_member(rights->insertedCols,
											  lfirst_int(cell) - FirstLowInvalidHeapAttributeNumber);
	(void) check_parsed_rights(pstate);

	if (check_enable_rls(RelationGetRelid(rel), InvalidOid, false) == RLS_ENABLED)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("COPY FROM not supported with row-level security"),
				errhint("Use INSERT statements instead."));
	PreventCommandIfReadOnly("COPY FROM");
	PreventCommandIfParallelMode("COPY FROM");
}

/* The rows are stored as any others, but the option is allowed only where PostgreSQL allows it. */
static void
check_may_freeze(Relation rel)
{
	if (!ThereAreNoReadyPortals())
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot perform COPY FREEZE because of prior transaction activity"));
	if (rel->rd_createSubid != GetCurrentSubTransactionId() &&
		relation_emptied_in(rel) != GetCurrentSubTransactionId())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot perform COPY FREEZE because the table was not created or truncated in the current subtransaction"));
}

static Expr *
read_filter(ParseState *pstate, const CopyStmt *stmt, Relation rel, ParseNamespaceItem *item)
{
	TupleDesc	desc = RelationGetDescr(rel);
	Bitmapset  *columns;
	Node	   *filter;

	if (stmt->whereClause == NULL)
		return NULL;
	addNSItemToQuery(pstate, item, false, true, true);
	filter = coerce_to_boolean(pstate,
							   transformExpr(pstate, stmt->whereClause, EXPR_KIND_COPY_WHERE),
							   "WHERE");
	assign_expr_collations(pstate, filter);

	columns = add_expr_columns(NULL, filter, desc->natts);
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
	{
		if (TupleDescAttr(desc, attnum - 1)->attgenerated)
			ereport(ERROR,
					errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
					errmsg("generated columns are not supported in COPY FROM WHERE conditions"));
	}
	return (Expr *) filter;
}

static Bitmapset *
generated_columns(Relation rel, List *given)
{
	Bitmapset  *columns = NULL;

	for (AttrNumber attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		if (!list_member_int(given, attnum) &&
			!TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attisdropped &&
			expr_generates_key(build_column_default(rel, attnum), rel, attnum))
			columns = bms_add_member(columns, attnum);
	}
	return columns;
}

/* Under ON_ERROR, NextCopyFrom counts the rows that it could not read. */
static bool
skips_bad_row(Load *load)
{
	int64		limit = copy_reject_limit(load->input);

	if (copy_error_count(load->input) == load->nskipped)
		return false;
	copy_clear_error(load->input);
	if (++load->nskipped > limit && limit > 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("skipped more than REJECT_LIMIT (%lld) rows due to data type incompatibility",
					   (long long) limit));
	return true;
}

/* False at the end of the input.  An error here is about this very line. */
static bool
read_row(Load *load, bool *is_wanted)
{
	ErrorContextCallback context = {error_context_stack, CopyFromErrorCallback, load->input};
	ExprContext *econtext = GetPerTupleExprContext(load->estate);
	TupleTableSlot *row = ExecClearTuple(load->row);
	bool		found;

	ResetExprContext(econtext);
	error_context_stack = &context;
	found = NextCopyFrom(load->input, econtext, row->tts_values, row->tts_isnull);
	*is_wanted = found && !skips_bad_row(load);
	if (*is_wanted)
	{
		econtext->ecxt_scantuple = ExecStoreVirtualTuple(row);
		*is_wanted = ExecQual(load->filter, econtext);
	}
	if (*is_wanted && load->writer != NULL)
	{
		RowChange	change = {.new = row};

		*is_wanted = writer_admit(load->writer, load->triggers, &change);
	}
	if (*is_wanted)
		complete_row(load->writer, load->info, load->estate, row, CMD_INSERT);
	error_context_stack = context.previous;
	return found;
}

static void
store_row(Load *load, bool is_watched)
{
	RowChange	change = {.new = load->row};

	if (load->writer != NULL)
		writer_insert(load->writer, load->row);
	else
		(void) view_writer_insert(load->view_writer, load->row, load->default_columns);
	if (load->triggers != NULL)
		writer_after_row(load->writer, load->triggers, &change);
	if (is_watched && load->writer != NULL)
		writer_flush(load->writer);
	else if (is_watched)
		view_writer_flush(load->view_writer);
}

static uint64
load_rows(Load *load, bool is_watched)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(load->estate));
	int64		count = 0;
	bool		is_wanted;

	while (read_row(load, &is_wanted))
	{
		CHECK_FOR_INTERRUPTS();
		if (!is_wanted)
			continue;
		store_row(load, is_watched);
		pgstat_progress_update_param(PROGRESS_COPY_TUPLES_PROCESSED, ++count);
	}
	MemoryContextSwitchTo(caller);
	if (load->nskipped > 0 && !copy_is_silent(load->input))
		ereport(NOTICE,
				errmsg_plural("%lld row was skipped due to data type incompatibility",
							  "%lld rows were skipped due to data type incompatibility",
							  load->nskipped, (long long) load->nskipped));
	return count;
}

/* A user's volatile function in a default or the filter may look at the table. */
static bool
is_watched(Relation rel, List *given, Expr *filter)
{
	bool		watched = calls_volatile_user_function((Node *) filter);

	for (AttrNumber attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		if (!list_member_int(given, attnum) &&
			!TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attisdropped)
			watched |= calls_volatile_user_function(build_column_default(rel, attnum));
	}
	return watched;
}

static uint64
load_table(Load *load, bool is_watched)
{
	WriteSet   *writes;
	uint64		count;

	(void) confirm_copies(copies_for_write(RelationGetRelid(load->rel), true), true, NULL);
	writes = write_set_create(GetCurrentCommandId(true));
	load->triggers = write_set_triggers(writes, load->rel, CMD_INSERT, NULL);
	load->writer = writer_begin(writes, load->rel, writes->command_id,
								generated_columns(load->rel, load->input->attnumlist));
	writes->writers = list_make1(load->writer);
	count = load_rows(load, is_watched);
	triggers_end(load->triggers);
	write_set_finish(writes);
	return count;
}

static uint64
load_view(Load *load, PartitionedView *view, bool is_watched)
{
	WriteOptions options = {.estate = load->estate,.override = OVERRIDING_SYSTEM_VALUE};
	uint64		count;

	require_no_row_triggers(load->rel);
	load->default_columns = omitted_columns(load->rel, load->input->attnumlist);
	load->view_writer = view_writer_begin(view, &options);
	AfterTriggerBeginQuery();
	ExecBSInsertTriggers(load->estate, load->info);
	(void) load_rows(load, is_watched);
	count = view_writer_finish(load->view_writer, NULL);
	ExecASInsertTriggers(load->estate, load->info, NULL);
	AfterTriggerEndQuery(load->estate);
	ExecResetTupleTable(load->estate->es_tupleTable, false);
	ExecCloseResultRelations(load->estate);
	return count;
}

uint64
copy_into_table(ParseState *pstate, const CopyStmt *stmt, Oid relid)
{
	Load		load = {.rel = table_open(relid, NoLock)};
	ParseNamespaceItem *item = addRangeTableEntryForRelation(pstate, load.rel, RowExclusiveLock,
															 NULL, false, false);
	Expr	   *filter = read_filter(pstate, stmt, load.rel, item);
	PartitionedView *view = members_of_target(relid, load.rel->rd_rel->relkind);
	bool		watched;
	uint64		count;

	check_may_load(pstate, stmt, load.rel, item);
	load.input = BeginCopyFrom(pstate, load.rel, NULL, stmt->filename, stmt->is_program, NULL,
							   copied_columns(stmt, load.rel), stmt->options);
	if (load.input->opts.freeze)
		check_may_freeze(load.rel);
	load.estate = CreateExecutorState();
	init_range_table(load.estate, pstate);
	load.info = makeNode(ResultRelInfo);
	InitResultRelInfo(load.info, load.rel, 1, NULL, 0);
	load.filter = filter ? ExecPrepareQual(list_make1(filter), load.estate) : NULL;
	load.row = MakeSingleTupleTableSlot(RelationGetDescr(load.rel), &TTSOpsVirtual);
	watched = is_watched(load.rel,
						 find_option(stmt->options, "default") ? NIL : load.input->attnumlist,
						 filter);
	count = view ? load_view(&load, view, watched) : load_table(&load, watched);
	EndCopyFrom(load.input);
	ExecDropSingleTupleTableSlot(load.row);
	FreeExecutorState(load.estate);
	table_close(load.rel, NoLock);
	return count;
}

/*
 * member_writer.c
 *		Writing rows to one linked table, or one member of a view, as plain SQL.
 *
 * Values are parameters, and the same few statements recur, so they are planned
 * once.  The member's own triggers, constraints and defaults all apply.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "catalog/stale.h"
#include "compat.h"
#include "executor/member_copy.h"
#include "executor/member_load.h"
#include "executor/scan.h"
#include "executor/site_cursor.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "planner/far_sql.h"
#include "transaction/commit.h"
#include "transaction/link.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#define ROWS_PER_INSERT 100
#define VALUES_PER_INSERT 4000
#define BATCH_STATEMENTS 1000
#define BATCH_BYTES ((Size) 1024 * 1024)

/* A longer load is worth the round trips that COPY takes to start. */
#define BYTES_BEFORE_LOAD ((Size) 256 * 1024)

typedef struct MemberStatement
{
	CmdType		operation;
	bool		is_move;
	int			nrows;
	Bitmapset  *defaults;
	Parameters	params;			/* for a link */
	Values		values;			/* for a table here */
	StringInfo	tids;			/* these two if it lists its rows */
	StringInfo	homes;
} MemberStatement;

struct MemberWriter
{
	MemberSql	sql;
	Oid			role;
	MemoryContext context;
	int			rows_per_insert;
	uint64		processed;

	MemoryContext batch_context;
	List	   *batch;
	Size		batch_bytes;

	/* For a link. */
	RowCodec   *codec;
	RowCodec   *address_codec;
	RowCodec   *upsert_codec;
	RowCodec   *returned_codec;
	Participant *participant;
	MemoryContext sent_context;
	List	   *sent;
	Command    *command;

	/* A long run of inserts goes on by one of these. */
	bool		may_load;		/* neither has been tried yet */
	MemberCopy *copy;
	MemberLoad *load;
	Bitmapset  *load_defaults;

	/* The rows that came back, and for each row given, whether it did. */
	Tuplestorestate *returned;
	StringInfoData outcomes;
	TupleTableSlot *narrow_row;
	TupleTableSlot *wide_row;
};

void
require_member_writable(const PartitionedView *view, const Member *member, CmdType operation)
{
	AclMode		mode = operation == CMD_INSERT ? ACL_INSERT :
		operation == CMD_UPDATE ? ACL_UPDATE :
		ACL_DELETE;
	Relation	rel;

	/* PostgreSQL checks all this for a table that a statement names. */
	if (member->linked == NULL || member->relid == view->relid)
		return;
	if (pg_class_aclcheck(member->relid,
						  OidIsValid(view->check_as) ? view->check_as : GetUserId(),
						  mode) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FOREIGN_TABLE, get_rel_name(member->relid));
	if (!member->linked->is_updatable)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s does not allow writes", describe_member(member->relid)));
	rel = table_open(member->relid, RowExclusiveLock);
	if (rel->trigdesc != NULL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot write through a partitioned view to %s, which has triggers here", describe_member(member->relid)),
				errhint("Put the triggers on the far table."));
	table_close(rel, NoLock);
}

Bitmapset *
omitted_columns(Relation rel, List *given)
{
	Bitmapset  *columns = NULL;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		Node	   *expr;

		if (list_member_int(given, attnum) ||
			TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attisdropped)
			continue;
		expr = build_column_default(rel, attnum);
		if (expr == NULL || is_table_default(expr))
			columns = bms_add_member(columns, attnum);
	}
	return columns;
}

static MemoryContext
make_batch_context(const MemberWriter *writer)
{
	return AllocSetContextCreate(writer->context, "ddb batch", ALLOCSET_DEFAULT_SIZES);
}

static void
prepare_to_return(MemberWriter *writer)
{
	TupleDesc	desc = returned_desc(&writer->sql);

	writer->returned = tuplestore_begin_heap(false, false, work_mem);
	initStringInfo(&writer->outcomes);
	writer->narrow_row = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	writer->wide_row = MakeSingleTupleTableSlot(writer->sql.desc, &TTSOpsVirtual);
	writer->returned_codec = writer->codec ? codec_create_for_link(desc) : NULL;
}

MemberWriter *
member_writer_begin(TupleDesc desc, const Member *member, Oid role, const WriteOptions *options)
{
	MemberWriter *writer = palloc0(sizeof(MemberWriter));

	member_sql_init(&writer->sql, desc, member, options);
	writer->role = role;
	writer->context = CurrentMemoryContext;
	writer->rows_per_insert = Max(1, Min(ROWS_PER_INSERT, VALUES_PER_INSERT / Max(desc->natts, 1)));
	writer->batch_context = make_batch_context(writer);
	if (member->linked != NULL)
	{
		Statement  *statement = statement_find(options->estate->es_query_cxt);

		keep_others_from_work(statement, member->linked->server, true);
		if (statement != NULL && options->reads_later)
			keep_scans_from_later_work(statement, member->linked->server);
		writer->codec = codec_create_for_link(desc);
	}
	if (member->linked != NULL && options->upsert_values.count > 0)
		writer->upsert_codec = codec_create_for_link(values_desc(&options->upsert_values));
	if (options->upsert != NULL && OidIsValid(member->other_server))
		refuse_member_upsert(member->relid, "It belongs to another foreign-data wrapper.");
	writer->may_load = !OidIsValid(member->other_server) && !options->returns_rows &&
		!options->skips_conflicts && !options->is_held &&
		options->override != OVERRIDING_USER_VALUE && options->updated_columns == NULL;
	if (options->returns_rows)
		prepare_to_return(writer);
	return writer;
}

static MemberStatement *
add_statement(MemberWriter *writer, CmdType operation, const Bitmapset *defaults, int capacity)
{
	MemberStatement *statement = palloc0(sizeof(MemberStatement));

	statement->operation = operation;
	statement->defaults = bms_copy(defaults);
	if (writer->codec != NULL)
		parameters_allocate(&statement->params, capacity);
	else
		values_allocate(&statement->values, capacity);
	statement->values.count = 0;
	writer->batch = lappend(writer->batch, statement);
	return statement;
}

/* "codec" is NULL for a table here. */
static void
add_value(MemberWriter *writer, MemberStatement *statement, RowCodec *codec, Form_pg_attribute column,
		  Datum value, bool isnull)
{
	Values	   *values = &statement->values;

	if (codec != NULL)
	{
		codec_add_parameter(codec, column->attnum - 1, &statement->params, value, isnull);
		writer->batch_bytes += statement->params.lengths[statement->params.count - 1] + sizeof(int64);
		return;
	}
	values->types[values->count] = column->atttypid;
	values->isnull[values->count] = isnull;
	values->datums[values->count++] = isnull ?
		(Datum) 0 :
		datumCopy(value, column->attbyval, column->attlen);
	writer->batch_bytes += isnull ?
		0 :
		datumGetSize(value, column->attbyval, column->attlen) + sizeof(int64);
}

static void
add_columns(MemberWriter *writer, MemberStatement *statement, TupleTableSlot *row,
			const Bitmapset *columns)
{
	slot_getallattrs(row);
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		add_value(writer, statement, writer->codec, TupleDescAttr(writer->sql.desc, attnum - 1),
				  row->tts_values[attnum - 1], row->tts_isnull[attnum - 1]);
}

static void
add_identity(MemberWriter *writer, MemberStatement *statement, const OldRow *old)
{
	TupleDesc	desc = address_desc();

	if (writer->sql.member->key_columns != NULL)
	{
		add_columns(writer, statement, old->values, writer->sql.member->key_columns);
		return;
	}
	if (writer->codec != NULL && writer->address_codec == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->context);

		writer->address_codec = codec_create_for_link(desc);
		MemoryContextSwitchTo(caller);
	}
	add_value(writer, statement, writer->address_codec, TupleDescAttr(desc, 0),
			  PointerGetDatum(&old->tid), false);
	add_value(writer, statement, writer->address_codec, TupleDescAttr(desc, 1),
			  ObjectIdGetDatum(old->home), false);
}

/* Another wrapper may commit each row, so it gets none until it is known to be the only writer. */
static void
send_if_full(MemberWriter *writer)
{
	if (!writer->sql.options->is_held && !OidIsValid(writer->sql.member->other_server) &&
		(list_length(writer->batch) >= BATCH_STATEMENTS || writer->batch_bytes >= BATCH_BYTES))
		member_writer_send(writer, NULL);
}

static void
try_loading(MemberWriter *writer, const Bitmapset *defaults)
{
	const Member *member = writer->sql.member;
	MemoryContext caller;

	member_writer_send(writer, NULL);
	caller = MemoryContextSwitchTo(writer->context);
	writer->may_load = false;
	writer->load_defaults = bms_copy(defaults);
	if (member->linked != NULL)
		writer->copy = member_copy_begin(&writer->sql,
										 link_as(member->linked->server, writer->role),
										 writer->codec,
										 inserted_columns(&writer->sql, defaults));
	else
		writer->load = member_load_begin(member, inserted_columns(&writer->sql, defaults));
	MemoryContextSwitchTo(caller);
}

static void
stop_loading(MemberWriter *writer)
{
	if (writer->copy != NULL)
	{
		member_copy_send(writer->copy);
		writer->processed += member_copy_wait(writer->copy);
	}
	if (writer->load != NULL)
		writer->processed += member_load_end(writer->load);
	writer->copy = NULL;
	writer->load = NULL;
}

static MemberStatement *
add_insert(MemberWriter *writer, const Bitmapset *defaults, int ncolumns)
{
	const Values *values = &writer->sql.options->upsert_values;
	TupleDesc	desc = values->count > 0 ? values_desc(values) : NULL;
	MemberStatement *statement = add_statement(writer, CMD_INSERT, defaults,
											   values->count + writer->rows_per_insert * ncolumns);

	for (int i = 0; i < values->count; i++)
		add_value(writer, statement, writer->upsert_codec, TupleDescAttr(desc, i), values->datums[i],
				  values->isnull[i]);
	return statement;
}

static void
add_inserted_row(MemberWriter *writer, TupleTableSlot *row, const Bitmapset *defaults)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->batch_context);
	MemberStatement *statement = writer->batch ? llast(writer->batch) : NULL;
	const Bitmapset *columns = inserted_columns(&writer->sql, defaults);

	if (statement == NULL || statement->operation != CMD_INSERT ||
		statement->nrows == writer->rows_per_insert || columns == NULL ||
		!bms_equal(statement->defaults, defaults))
		statement = add_insert(writer, defaults, bms_num_members(columns));
	add_columns(writer, statement, row, columns);
	MemoryContextSwitchTo(caller);

	/*
	 * Statements of one length are planned once, so a batch ends with a full
	 * one if it can.
	 */
	if (++statement->nrows < writer->rows_per_insert && writer->batch_bytes < 2 * BATCH_BYTES &&
		columns != NULL)
		return;
	if (writer->may_load && writer->batch_bytes >= BYTES_BEFORE_LOAD)
		try_loading(writer, defaults);
	else
		send_if_full(writer);
}

void
member_insert(MemberWriter *writer, TupleTableSlot *row, const Bitmapset *defaults)
{
	if (!bms_equal(defaults, writer->load_defaults))
		stop_loading(writer);
	if (writer->copy != NULL)
		member_copy_row(writer->copy, row);
	else if (writer->load != NULL)
		member_load_row(writer->load, row);
	else
		add_inserted_row(writer, row, defaults);
}

void
member_update(MemberWriter *writer, const OldRow *old, TupleTableSlot *row, const Bitmapset *defaults)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->batch_context);
	MemberStatement *statement = add_statement(writer, CMD_UPDATE, defaults,
											   2 * writer->sql.desc->natts + 2);

	statement->nrows = 1;
	add_identity(writer, statement, old);
	add_columns(writer, statement, row, assigned_columns(&writer->sql, defaults));
	add_columns(writer, statement, old->values, guarded_columns(&writer->sql));
	MemoryContextSwitchTo(caller);
	send_if_full(writer);
}

static void
list_row(MemberWriter *writer, const OldRow *old)
{
	MemberStatement *statement = writer->batch ? llast(writer->batch) : add_statement(writer, CMD_DELETE, NULL, 2);
	char		separator = statement->nrows++ == 0 ? '{' : ',';

	if (statement->tids == NULL)
	{
		statement->tids = makeStringInfo();
		statement->homes = makeStringInfo();
	}
	appendStringInfo(statement->tids, "%c\"(%u,%u)\"", separator, ItemPointerGetBlockNumberNoCheck(&old->tid),
					 ItemPointerGetOffsetNumberNoCheck(&old->tid));
	appendStringInfo(statement->homes, "%c%u", separator, old->home);
}

static void
add_list(Parameters *params, StringInfo list)
{
	appendStringInfoChar(list, '}');
	params->types[params->count] = InvalidOid;
	params->formats[params->count] = 0;
	params->lengths[params->count] = list->len;
	params->values[params->count++] = list->data;
}

void
member_delete(MemberWriter *writer, const OldRow *old, bool is_move)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->batch_context);
	MemberStatement *statement;

	if (lists_rows(&writer->sql, CMD_DELETE, is_move))
		list_row(writer, old);
	else
	{
		statement = add_statement(writer, CMD_DELETE, NULL, writer->sql.desc->natts + 2);
		statement->nrows = 1;
		statement->is_move = is_move;
		add_identity(writer, statement, old);
	}
	MemoryContextSwitchTo(caller);
	send_if_full(writer);
}

static const char *
statement_sql(MemberWriter *writer, const MemberStatement *statement)
{
	return member_sql(&writer->sql, statement->operation, statement->defaults, statement->nrows,
					  statement->is_move);
}

/* It is not known which rows of an INSERT were skipped, but nothing else is paired with them. */
static void
note_outcome(MemberWriter *writer, const MemberStatement *statement, uint64 count)
{
	if (statement->is_move && count != 1)
		ereport(ERROR,
				errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
				errmsg("could not move a row out of %s", describe_member(writer->sql.member->relid)),
				errdetail("A trigger or a policy there kept it from being deleted."));
	if (statement->is_move)
		return;
	writer->processed += count;
	for (uint64 i = 0; writer->returned != NULL && i < Max(count, (uint64) statement->nrows); i++)
		appendStringInfoChar(&writer->outcomes, (char) (i < count));
}

/* A row that was locked may be newer than the statement's snapshot. */
static void
run_here(MemberWriter *writer)
{
	Snapshot	snapshot = RegisterSnapshot(GetTransactionSnapshot());
	MemoryContext context = make_batch_context(writer);
	MemoryContext caller = MemoryContextSwitchTo(context);
	ListCell   *cell;

	if (OidIsValid(writer->sql.member->other_server))
		commit_claim_only_writer(writer->sql.member->other_server);
	else
		commit_check_may_write();
	foreach(cell, writer->batch)
	{
		MemberStatement *statement = lfirst(cell);
		SiteQuery	query = member_query(statement_sql(writer, statement), statement->values, writer->role);

		note_outcome(writer, statement,
					 local_member_write(&query, snapshot,
										statement->is_move ? NULL : writer->returned));
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	UnregisterSnapshot(snapshot);
}

static void
keep_returned(MemberWriter *writer, const PGresult *result, int row)
{
	TupleTableSlot *slot = ExecClearTuple(writer->narrow_row);

	require_well_formed(PQnfields(result) >= slot->tts_tupleDescriptor->natts, "row");
	codec_get_result(writer->returned_codec, result, row, slot->tts_values, slot->tts_isnull);
	tuplestore_putvalues(writer->returned, slot->tts_tupleDescriptor, slot->tts_values, slot->tts_isnull);
}

/* They come back in any order. */
static void
keep_listed(MemberWriter *writer, const MemberStatement *statement, const PGresult *result)
{
	int		   *positions = palloc0(statement->nrows * sizeof(int));
	int			last = PQnfields(result) - 1;

	for (int row = 0; row < PQntuples(result); row++)
	{
		StringInfoData field = reading_buffer(PQgetvalue(result, row, last), PQgetlength(result, row, last));
		int			number = (int) pq_getmsgint(&field, sizeof(int32));

		require_well_formed(number >= 1 && number <= statement->nrows, "row");
		positions[number - 1] = row + 1;
	}
	for (int i = 0; i < statement->nrows; i++)
	{
		appendStringInfoChar(&writer->outcomes, (char) (positions[i] > 0));
		if (positions[i] > 0)
			keep_returned(writer, result, positions[i] - 1);
	}
	writer->processed += PQntuples(result);
}

static void
take_result(MemberWriter *writer, const MemberStatement *statement, PGresult *result)
{
	if (statement->tids != NULL && writer->returned != NULL)
	{
		keep_listed(writer, statement, result);
		return;
	}
	note_outcome(writer, statement, strtou64(PQcmdTuples(result), NULL, 10));
	for (int row = 0; writer->returned != NULL && row < PQntuples(result); row++)
		keep_returned(writer, result, row);
}

static bool
is_write(PGresult *result)
{
	const char *tag = PQcmdStatus(result);

	return strncmp(tag, "INSERT ", 7) == 0 || strncmp(tag, "UPDATE ", 7) == 0 ||
		strncmp(tag, "DELETE ", 7) == 0;
}

static void
finish_sent(MemberWriter *writer)
{
	MemoryContext caller;
	int			count = 0;
	ListCell   *cell;

	if (writer->command == NULL)
		return;
	caller = MemoryContextSwitchTo(writer->sent_context);
	(void) command_result(writer->command);
	foreach(cell, lappend(list_copy(writer->command->earlier), writer->command->result))
	{
		if (is_write(lfirst(cell)) && count < list_length(writer->sent))
			take_result(writer, list_nth(writer->sent, count++), lfirst(cell));
	}
	writer->command = NULL;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(writer->sent_context);
}

static void
send_to_link(MemberWriter *writer, List *statements)
{
	const LinkedTable *table = writer->sql.member->linked;
	MemoryContext caller;
	ListCell   *cell;

	finish_sent(writer);
	writer->sent_context = make_batch_context(writer);
	caller = MemoryContextSwitchTo(writer->sent_context);
	if (writer->participant == NULL)
	{
		writer->participant = link_reach(link_as(table->server, writer->role), table->subject);
		link_join(writer->participant, INVOLVE_WRITE, NULL);
		if (writer->sql.member->predicate != NULL)
			link_post_guards(writer->participant, list_make1_oid(table->relid));
	}
	link_join(writer->participant, INVOLVE_WRITE, NULL);
	foreach(cell, statements)
	{
		MemberStatement *statement = lfirst(cell);

		if (statement->tids != NULL)
		{
			add_list(&statement->params, statement->tids);
			add_list(&statement->params, statement->homes);
		}
		connection_post_binary(writer->participant->connection, statement_sql(writer, statement),
							   &statement->params, true);
	}
	writer->command = link_send(writer->participant, table->subject,
								GetCurrentTransactionNestLevel(), true);
	writer->sent = list_copy(statements);
	MemoryContextSwitchTo(caller);
}

/* A batch that was held goes in pieces, as each statement's result takes memory. */
static void
send_batch_to_link(MemberWriter *writer)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->batch_context);
	List	   *piece = NIL;
	ListCell   *cell;

	foreach(cell, writer->batch)
	{
		piece = lappend(piece, lfirst(cell));
		if (list_length(piece) < BATCH_STATEMENTS && lnext(writer->batch, cell) != NULL)
			continue;
		send_to_link(writer, piece);
		piece = NIL;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(writer->batch_context, writer->sent_context);
	writer->batch_context = make_batch_context(writer);
}

void
member_writer_send(MemberWriter *writer, const PlannedStmt *last_of)
{
	if (writer->copy != NULL)
		member_copy_send(writer->copy);
	else
		stop_loading(writer);
	if (writer->batch == NIL)
		return;
	if (writer->codec == NULL)
	{
		run_here(writer);
		MemoryContextReset(writer->batch_context);
	}
	else
		send_batch_to_link(writer);
	writer->batch = NIL;
	writer->batch_bytes = 0;
	if (writer->codec != NULL && last_of != NULL && !has_written_here() &&
		can_commit_with_statement(last_of, writer->participant))
		commit_only_writer(writer->participant, writer->command->subject);
}

uint64
member_writer_wait(MemberWriter *writer)
{
	finish_sent(writer);
	stop_loading(writer);
	return writer->processed;
}

TupleTableSlot *
member_writer_next(MemberWriter *writer)
{
	TupleTableSlot *row = ExecClearTuple(writer->wide_row);
	const Bitmapset *columns = writer->sql.options->returned_columns;
	int			i = 0;

	if (!buffer_has_more(&writer->outcomes) || !writer->outcomes.data[writer->outcomes.cursor++])
		return NULL;
	memset(row->tts_isnull, true, row->tts_tupleDescriptor->natts * sizeof(bool));
	if (columns != NULL && !tuplestore_gettupleslot(writer->returned, true, false, writer->narrow_row))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("%s returned fewer rows than it wrote",
					   describe_member(writer->sql.member->relid)));
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		row->tts_values[attnum - 1] = slot_getattr(writer->narrow_row, ++i,
												   &row->tts_isnull[attnum - 1]);
	return ExecStoreVirtualTuple(row);
}

void
member_writer_end(MemberWriter *writer)
{
	if (writer->returned != NULL)
		tuplestore_end(writer->returned);
	writer->returned = NULL;
}

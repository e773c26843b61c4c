/*
 * member_copy.c
 *		Loading many rows into a linked table with COPY.
 *
 * One COPY takes piece after piece with no round trip, until something else needs
 * the connection.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/session.h"
#include "executor/member_copy.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"

#define PIECE_BYTES (256 * 1024)

/* An error shows only at the end of a COPY. */
#define PIECES_PER_COPY 256

/* The signature, no flags, and no header extension. */
static const char binary_header[19] = "PGCOPY\n\377\r\n";

struct MemberCopy
{
	Link		link;
	const char *subject;
	char	   *sql;
	RowCodec   *codec;
	List	   *columns;
	StringInfoData piece;
	MemoryContext context;		/* of the command */
	Command    *command;
	int			npieces;
	uint64		processed;
};

static bool
is_plain_table(const MemberSql *sql, Link link, List *columns)
{
	const LinkedTable *table = sql->member->linked;
	List	   *pairs = NIL;
	PGresult   *result;
	ListCell   *cell;

	foreach(cell, columns)
		pairs =
		lappend(pairs,
				psprintf("(%s, %u)",
						 quote_literal_cstr(strVal(list_nth(sql->member->columns, lfirst_int(cell) - 1))),
						 link_binary_type(TupleDescAttr(sql->desc, lfirst_int(cell) - 1)->atttypid)));
	result = link_sql(link, table->subject, INVOLVE_WRITE,
					  psprintf("SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute ON attrelid = c.oid "
							   "WHERE c.oid = %s::pg_catalog.regclass AND relkind IN ('r', 'p') "
							   "AND NOT relrowsecurity AND NOT relhasrules AND (attname, atttypid) IN (%s)",
							   quote_literal_cstr(table->far_name), join_strings(pairs, ", ")),
					  0, NULL);
	return PQntuples(result) == list_length(columns);
}

MemberCopy *
member_copy_begin(const MemberSql *sql, Link link, RowCodec *codec, const Bitmapset *columns)
{
	MemberCopy *copy = palloc0(sizeof(MemberCopy));
	List	   *names = NIL;

	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
	{
		copy->columns = lappend_int(copy->columns, attnum);
		names = lappend(names,
						pstrdup(quote_identifier(strVal(list_nth(sql->member->columns, attnum - 1)))));
	}
	if (!is_plain_table(sql, link, copy->columns))
		return NULL;
	copy->link = link;
	copy->subject = sql->member->linked->subject;
	copy->sql = psprintf("COPY %s (%s) FROM STDIN (FORMAT binary)", sql->member->name,
						 join_strings(names, ", "));
	copy->codec = codec;
	copy->context = AllocSetContextCreate(CurrentMemoryContext, "ddb copy", ALLOCSET_SMALL_SIZES);
	initStringInfo(&copy->piece);
	return copy;
}

uint64
member_copy_wait(MemberCopy *copy)
{
	if (copy->command == NULL)
		return copy->processed;
	if (command_takes_rows(copy->command))
		connection_end_copy(copy->command->connection, true);
	copy->processed += strtou64(PQcmdTuples(command_result(copy->command)), NULL, 10);
	copy->command = NULL;
	MemoryContextReset(copy->context);
	return copy->processed;
}

static void
start_copy(MemberCopy *copy)
{
	StringInfoData header = reading_buffer(binary_header, sizeof(binary_header));
	Participant *participant;
	MemoryContext caller;

	(void) member_copy_wait(copy);
	caller = MemoryContextSwitchTo(copy->context);
	participant = link_reach(copy->link, copy->subject);
	link_join(participant, INVOLVE_WRITE, NULL);
	copy->command = connection_begin_copy(participant->connection, copy->sql,
										  GetCurrentTransactionNestLevel());
	copy->command->subject = copy->subject;
	MemoryContextSwitchTo(caller);
	if (command_takes_rows(copy->command))
		command_put_rows(copy->command, &header);
}

static void
send_piece(MemberCopy *copy)
{
	if (copy->command == NULL || !command_takes_rows(copy->command) ||
		++copy->npieces % PIECES_PER_COPY == 0)
		start_copy(copy);

	/* It can only have failed. */
	if (!command_takes_rows(copy->command))
		(void) command_result(copy->command);
	command_put_rows(copy->command, &copy->piece);
	resetStringInfo(&copy->piece);
}

void
member_copy_row(MemberCopy *copy, TupleTableSlot *row)
{
	ListCell   *cell;

	slot_getallattrs(row);
	pq_sendint16(&copy->piece, list_length(copy->columns));
	foreach(cell, copy->columns)
	{
		int			i = lfirst_int(cell) - 1;

		codec_put_copy_field(copy->codec, i, &copy->piece, row->tts_values[i], row->tts_isnull[i]);
	}
	if (copy->piece.len >= PIECE_BYTES)
		send_piece(copy);
}

void
member_copy_send(MemberCopy *copy)
{
	if (copy->piece.len > 0)
		send_piece(copy);
	if (copy->command != NULL && command_takes_rows(copy->command))
		connection_end_copy(copy->command->connection, true);
}

/*
 * member_sql.c
 *		The statements of a member writer.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/member_sql.h"
#include "planner/far_sql.h"
#include "transaction/link.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

/* The login may have rights on a partitioned table alone, and currtid2 asks for the partition's. */
#define LATEST_ADDRESS(tid, home) \
	"(SELECT COALESCE((SELECT pg_catalog.currtid2(oid::pg_catalog.regclass::pg_catalog.text, " tid ") FROM pg_catalog.pg_class " \
	"WHERE oid = " home " AND relkind = 'r' AND pg_catalog.has_table_privilege(oid, 'SELECT') " \
	"AND pg_catalog.has_schema_privilege(relnamespace, 'USAGE')), " tid "))"

#define LISTED_ROWS_SQL \
	" USING (SELECT %s, home, number FROM ROWS FROM (pg_catalog.unnest($1::pg_catalog.tid[]), " \
	"pg_catalog.unnest($2::pg_catalog.oid[])) WITH ORDINALITY listed (address, home, number) OFFSET 0) " \
	"ddb_listed (ddb_address, ddb_home, ddb_number) WHERE ctid = ddb_address AND tableoid = ddb_home"

void
member_sql_init(MemberSql *sql, TupleDesc desc, const Member *member, const WriteOptions *options)
{
	*sql = (MemberSql)
	{
		.desc = desc,.member = member,.options = options,.context = CurrentMemoryContext
	};
}

const Bitmapset *
inserted_columns(MemberSql *sql, const Bitmapset *defaults)
{
	MemoryContext caller;

	if (sql->recent_columns != NULL && bms_equal(sql->recent_defaults, defaults))
		return sql->recent_columns;
	caller = MemoryContextSwitchTo(sql->context);
	bms_free(sql->recent_defaults);
	bms_free(sql->recent_columns);
	sql->recent_defaults = bms_copy(defaults);
	sql->recent_columns = NULL;
	for (int attnum = 1; attnum <= sql->desc->natts; attnum++)
	{
		if (!TupleDescAttr(sql->desc, attnum - 1)->attisdropped && !bms_is_member(attnum, defaults))
			sql->recent_columns = bms_add_member(sql->recent_columns, attnum);
	}
	MemoryContextSwitchTo(caller);
	return sql->recent_columns;
}

Bitmapset *
assigned_columns(const MemberSql *sql, const Bitmapset *defaults)
{
	return bms_difference(sql->options->updated_columns, defaults);
}

TupleDesc
address_desc(void)
{
	static TupleDesc kept = NULL;

	if (kept == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
		TupleDesc	desc = CreateTemplateTupleDesc(2);

		TupleDescInitEntry(desc, 1, "ctid", TIDOID, -1, 0);
		TupleDescInitEntry(desc, 2, "tableoid", OIDOID, -1, 0);
		MemoryContextSwitchTo(caller);
		kept = desc;
	}
	return kept;
}

TupleDesc
returned_desc(const MemberSql *sql)
{
	const Bitmapset *columns = sql->options->returned_columns;
	TupleDesc	desc = CreateTemplateTupleDesc(bms_num_members(columns));
	AttrNumber	position = 0;

	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		TupleDescCopyEntry(desc, ++position, sql->desc, (AttrNumber) attnum);
	return desc;
}

static void
append_insert(MemberSql *sql, StringInfo out, const Bitmapset *defaults, int nrows)
{
	const Bitmapset *columns = inserted_columns(sql, defaults);
	OverridingKind override = sql->options->override;
	const MemberUpsert *upsert = sql->options->upsert;
	int			ncolumns = bms_num_members(columns);
	int			first = sql->options->upsert_values.count + 1;
	List	   *names = NIL;

	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		names = lappend(names, unconstify(char *, far_column_name(sql->member, attnum)));
	appendStringInfo(out, "INSERT INTO %s %s", sql->member->name, upsert ? "AS r1 " : "");
	if (names == NIL)
		appendStringInfoString(out, "DEFAULT VALUES");
	else
		appendStringInfo(out, "(%s)%s VALUES ", join_strings(names, ", "),
						 override == OVERRIDING_SYSTEM_VALUE ? " OVERRIDING SYSTEM VALUE" :
						 override == OVERRIDING_USER_VALUE ? " OVERRIDING USER VALUE" : "");
	for (int i = 0; i < nrows * ncolumns; i++)
		appendStringInfo(out, "%s$%d%s", i == 0 ? "(" : i % ncolumns == 0 ? ", (" : ", ", first + i,
						 i % ncolumns == ncolumns - 1 ? ")" : "");
	if (upsert != NULL)
		appendStringInfo(out, " %s", far_upsert(upsert, sql->member));
	else if (sql->options->skips_conflicts)
		appendStringInfoString(out, " ON CONFLICT DO NOTHING");
}

static void
append_assignments(const MemberSql *sql, StringInfo out, const Bitmapset *defaults)
{
	int			number = sql->member->key_columns ? bms_num_members(sql->member->key_columns) :
		address_desc()->natts;
	const char *separator = " SET ";

	for (int attnum = -1;
		 (attnum = bms_next_member(sql->options->updated_columns, attnum)) >= 0;
		 separator = ", ")
		appendStringInfo(out, "%s%s = %s", separator, far_column_name(sql->member, attnum),
						 bms_is_member(attnum, defaults) ? "DEFAULT" : psprintf("$%d", ++number));
}

/*
 * A link fires triggers and foreign key actions after each row, and they may give
 * later rows new addresses.  Two writes in one statement must not both find a row.
 */
static bool
follows_rows(const MemberSql *sql)
{
	return sql->member->linked != NULL && !sql->options->estate->es_plannedstmt->hasModifyingCTE;
}

bool
lists_rows(const MemberSql *sql, CmdType operation, bool is_move)
{
	return operation == CMD_DELETE && !is_move && sql->member->linked != NULL;
}

const Bitmapset *
guarded_columns(const MemberSql *sql)
{
	return follows_rows(sql) ? sql->options->updated_columns : NULL;
}

/*
 * On one server an AFTER trigger's change to a later row would come last, so it must not be
 * overwritten.  A foreign key's action may be, since the key is then checked.
 */
static void
append_overwrite_guard(const MemberSql *sql, StringInfo out, const Bitmapset *defaults)
{
	int			number = address_desc()->natts + bms_num_members(assigned_columns(sql, defaults));
	List	   *stored = NIL;
	List	   *read = NIL;

	for (int attnum = -1; (attnum = bms_next_member(guarded_columns(sql), attnum)) >= 0;)
	{
		Oid			type = TupleDescAttr(sql->desc, attnum - 1)->atttypid;

		stored = lappend(stored, as_link_output(far_column_name(sql->member, attnum), type));
		read = lappend(read, as_link_output(psprintf("$%d", ++number), type));
	}
	appendStringInfo(out,
					 " AND CASE WHEN ctid = $1 OR ROW(%s)::pg_catalog.text = ROW(%s)::pg_catalog.text "
					 "OR NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = $2 AND NOT tgisinternal) "
					 "THEN true ELSE ('" OVERWRITE_MESSAGE "' || ctid)::pg_catalog.bool END",
					 join_strings(stored, ", "), join_strings(read, ", "));
}

/* A wrapper's own key is one column, and is never null; equality lets it use an index. */
static void
append_condition(const MemberSql *sql, StringInfo out, CmdType operation, bool is_move)
{
	const Bitmapset *keys = sql->member->key_columns;
	int			number = 0;

	if (lists_rows(sql, operation, is_move))
		appendStringInfo(out, LISTED_ROWS_SQL, follows_rows(sql) ? LATEST_ADDRESS("address", "home") : "address");
	else if (keys == NULL)
		appendStringInfo(out, " WHERE ctid = %s AND tableoid = $2", follows_rows(sql) && !is_move ? LATEST_ADDRESS("$1", "$2") : "$1");
	for (int attnum = -1; (attnum = bms_next_member(keys, attnum)) >= 0;)
	{
		appendStringInfo(out, " %s %s %s $%d", number == 0 ? "WHERE" : "AND", far_column_name(sql->member, attnum),
						 bms_num_members(keys) == 1 ? "=" : "IS NOT DISTINCT FROM", number + 1);
		number++;
	}
}

static void
append_returning(const MemberSql *sql, StringInfo out)
{
	const char *separator = " RETURNING ";

	for (int attnum = -1;
		 (attnum = bms_next_member(sql->options->returned_columns, attnum)) >= 0;
		 separator = ", ")
		appendStringInfo(out, "%s%s", separator,
						 sql->member->linked == NULL ?
						 far_column_name(sql->member, attnum) :
						 as_link_output(far_column_name(sql->member, attnum),
										TupleDescAttr(sql->desc, attnum - 1)->atttypid));
}

const char *
member_sql(MemberSql *sql, CmdType operation, const Bitmapset *defaults, int nrows, bool is_move)
{
	RecentSql  *recent = &sql->recent[operation];
	StringInfoData out;
	MemoryContext caller;

	if (recent->sql != NULL && recent->nrows == nrows && recent->is_move == is_move &&
		bms_equal(recent->defaults, defaults))
		return recent->sql;
	initStringInfo(&out);
	if (operation == CMD_INSERT)
		append_insert(sql, &out, defaults, nrows);
	else
		appendStringInfo(&out, "%s %s", operation == CMD_UPDATE ? "UPDATE" : "DELETE FROM",
						 sql->member->name);
	if (operation == CMD_UPDATE)
		append_assignments(sql, &out, defaults);
	if (operation != CMD_INSERT)
		append_condition(sql, &out, operation, is_move);
	if (operation == CMD_UPDATE && guarded_columns(sql) != NULL)
		append_overwrite_guard(sql, &out, defaults);
	if (!is_move)
		append_returning(sql, &out);
	if (lists_rows(sql, operation, is_move) && sql->options->returns_rows)
		appendStringInfo(&out, "%s ddb_number::pg_catalog.int4", sql->options->returned_columns ? "," : " RETURNING");

	caller = MemoryContextSwitchTo(sql->context);
	if (recent->sql != NULL)
		pfree(recent->sql);
	bms_free(recent->defaults);
	*recent = (RecentSql)
	{
		bms_copy(defaults), nrows, is_move, pstrdup(out.data)
	};
	MemoryContextSwitchTo(caller);
	return recent->sql;
}

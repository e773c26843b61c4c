/*
 * group_remnants.c
 *		Parts of split rows whose other parts are missing.
 *
 * A site that is gone may have been the only one to know of a merged part's insert or
 * delete.  Without the other parts, either the insert is lost whole or the delete is done.
 * A repair knows of no such cause, and so keeps every value that is left.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/session.h"
#include "commands/group_remnants.h"
#include "commands/group_schema.h"
#include "commands/local_sql.h"
#include "commands/replicas.h"
#include "compat.h"
#include "transaction/attempt.h"
#include "transaction/decision.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#define ROWS_PER_STATEMENT 1000

char *
remnants_sql(const ColumnGroup *has, const ColumnGroup *lacks)
{
	return psprintf("%s a WHERE NOT EXISTS (SELECT FROM %s b WHERE %s)", qualified_relation_name(has->relid),
					qualified_relation_name(lacks->relid), group_same_key_sql(has, "a", "b"));
}

bool
loss_leaves_remnants(const Layout *layout, SiteSet lost)
{
	bool		was_merged = false;
	ListCell   *cell;

	foreach(cell, layout->groups ? layout->fragments : NIL)
	{
		Fragment   *fragment = lfirst(cell);

		/*
		 * Rows may then lack whole groups, and the rest of them is not for
		 * ddb to give up.
		 */
		if (SITE_IN(linitial_int(fragment->sites), lost) &&
			((holders_of(fragment) & ~lost) == 0 || (MODE_BIT(fragment->replication) & MODES_THAT_LAG)))
			return false;
		was_merged |= fragment->replication == REPLICATE_MERGE && (holders_of(fragment) & lost) != 0;
	}
	return was_merged;
}

static int
drop_parts(const ColumnGroup *has, const ColumnGroup *lacks)
{
	return list_length(local_sql("DELETE FROM %s RETURNING 1", remnants_sql(has, lacks)));
}

/* A row that others may refer to stays, for ddb.verify to report. */
void
drop_remnants(Oid relid)
{
	GlobalTable *table = table_require(relid);
	SavedRole	role = role_assume_owner(relid);
	int			count = 0;
	ListCell   *cell;

	for_each_from(cell, table_keys(table)->referenced_by ? NIL : table->groups, 1)
		count += drop_parts(first_group(table), lfirst(cell));
	for_each_from(cell, table->groups, 1)
		count += drop_parts(lfirst(cell), first_group(table));
	role_restore(role);
	if (count == 0)
		return;
	ereport(WARNING,
			errmsg_plural("deleted %d part of a row of table \"%s\" whose other parts are lost",
						  "deleted %d parts of rows of table \"%s\" whose other parts are lost",
						  count, count, get_rel_name(relid)));
	settle_copies(list_make1_oid(relid), MODES_WITH_LOG);
}

/* Rows that lack parts, on their way back into the table. */
typedef struct Mending
{
	const GlobalTable *table;
	List	   *rows;			/* literals of its row type, with nulls for
								 * what is missing */
} Mending;

/* The groups in a full join, under the aliases g0, g1 and so on. */
static List *
find_broken_rows(const GlobalTable *table)
{
	List	   *values = NIL;
	List	   *gaps = NIL;
	StringInfoData from;
	ListCell   *cell;

	initStringInfo(&from);
	foreach(cell, table->groups)
	{
		ColumnGroup *group = lfirst(cell);
		int			i = foreach_current_index(cell);

		appendStringInfo(&from, "%s(SELECT *, true AS ddb_is_there FROM %s) g%d", i > 0 ? " FULL JOIN " : "",
						 qualified_relation_name(group->relid), i);
		if (i > 0)
			appendStringInfo(&from, " USING (%s)", group_key_sql(group));
		gaps = lappend(gaps, psprintf("g%d.ddb_is_there IS NULL", i));
	}
	for (int attnum = 1; attnum <= table->desc->natts; attnum++)
	{
		Form_pg_attribute column = TupleDescAttr(table->desc, attnum - 1);

		if (!column->attisdropped)
			values = lappend(values, !column_is_stored(table->desc, attnum) ? "NULL" :
							 pstrdup(quote_identifier(NameStr(column->attname))));
	}
	return local_sql("SELECT quote_literal(ROW(%s)::text) FROM %s WHERE %s", join_strings(values, ", "), from.data,
					 join_strings(gaps, " OR "));
}

static char *
rows_sql(const Mending *mending)
{
	return psprintf("unnest(ARRAY[%s]::%s[]) broken", join_strings(mending->rows, ", "),
					qualified_relation_name(mending->table->relid));
}

static void
delete_parts(const Mending *mending)
{
	ListCell   *cell;

	foreach(cell, mending->table->groups)
		(void) local_sql("DELETE FROM %s part USING %s WHERE %s",
						 qualified_relation_name(((ColumnGroup *) lfirst(cell))->relid), rows_sql(mending),
						 group_same_key_sql(lfirst(cell), "part", "broken"));
}

/* Through the table itself, which checks them and knows where their parts go. */
static void
insert_anew(void *arg)
{
	const Mending *mending = arg;
	Relation	rel = table_open(mending->table->relid, NoLock);
	List	   *names = NIL;
	List	   *values = NIL;

	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
		char	   *name = pstrdup(quote_identifier(NameStr(column->attname)));
		List	   *fallback;

		if (column->attisdropped || column->attgenerated)
			continue;
		fallback = !column->attnotnull ? NIL :
			local_sql("SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = %u AND adnum = %d",
					  RelationGetRelid(rel), attnum);
		names = lappend(names, name);
		values = lappend(values, fallback ? psprintf("coalesce(%s, %s)", name, (char *) linitial(fallback)) : name);
	}
	table_close(rel, NoLock);
	delete_parts(mending);
	(void) local_sql("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s",
					 qualified_relation_name(mending->table->relid), join_strings(names, ", "),
					 join_strings(values, ", "), rows_sql(mending));
}

/* Returns those that the table does not take. */
static List *
complete_rows(const GlobalTable *table, List *rows)
{
	Mending		mending = {table, rows};
	int			half = list_length(rows) / 2;

	if (rows == NIL || (list_length(rows) <= ROWS_PER_STATEMENT && try_call(insert_anew, &mending) == NULL))
		return NIL;
	return half == 0 ? rows :
		list_concat(complete_rows(table, list_copy_head(rows, half)), complete_rows(table, list_copy_tail(rows, half)));
}

static bool
is_all_merged(const GlobalTable *table)
{
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		if (((ColumnGroup *) lfirst(cell))->rows->modes != MODE_BIT(REPLICATE_MERGE))
			return false;
	}
	return true;
}

/* As under "merge" a delete wins over an update, whose values are then kept. */
static void
give_up_rows(const GlobalTable *table, List *rows)
{
	Mending		mending = {table, rows};
	const char *key = group_key_sql(first_group(table));
	SiteSet		holders = 0;
	List	   *values;
	ListCell   *cell;

	foreach(cell, table->layout.fragments)
		holders |= holders_of(lfirst(cell));
	values = local_sql("SELECT format('(%%s, %%L, %%L)', hashtextextended(broken::text, " INT64_FORMAT "),"
					   " %s || ROW(%s)::text, broken) FROM %s", (int64) random_token(),
					   quote_literal_cstr(psprintf("(%s)=", key)), key, rows_sql(&mending));
	delete_parts(&mending);
	site_sql_all(holders, AS_SUPERUSER, SQL_WRITES,
				 psprintf("INSERT INTO ddb.conflict_catalog (id, key, losing_value, relation, found_at)"
						  " SELECT *, %s::regclass, %s::timestamptz FROM (VALUES %s) lost",
						  quote_literal_cstr(qualified_relation_name(table->relid)),
						  quote_literal_cstr(linitial(local_sql("SELECT now()"))), join_strings(values, ", ")));
}

static void
report_mending(const GlobalTable *table, int completed, int left)
{
	const char *name = get_rel_name(table->relid);

	if (completed > 0)
		ereport(WARNING,
				errmsg_plural("completed %d row of table \"%s\" that lacked a part",
							  "completed %d rows of table \"%s\" that lacked parts", completed, completed, name),
				errdetail("The missing columns are null, or if they cannot be, have their defaults."));
	if (left > 0 && is_all_merged(table))
		ereport(WARNING,
				errmsg_plural("deleted %d row of table \"%s\" that cannot do without its missing part",
							  "deleted %d rows of table \"%s\" that cannot do without their missing parts", left, left, name),
				errdetail("ddb.conflicts has the values that were left."));
	else if (left > 0)
		ereport(WARNING,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("some rows of table \"%s\" cannot do without parts that no copy has", name),
				errhint("ddb.verify() names their keys and tables. Insert the missing parts there, or delete the others."));
}

/* To the table's triggers, and to rows that reference them, these are neither new nor gone. */
int
mend_remnants(const GlobalTable *table)
{
	SavedRole	role = role_assume_owner(table->relid);
	int			nest_level = NewGUCNestLevel();
	List	   *rows = table_is_split(table) ? find_broken_rows(table) : NIL;
	List	   *left;

	if (rows != NIL)
		(void) set_config_option("session_replication_role", "replica", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE,
								 true, 0, false);
	left = complete_rows(table, rows);
	if (left != NIL && is_all_merged(table))
		give_up_rows(table, left);
	AtEOXact_GUC(true, nest_level);
	role_restore(role);
	report_mending(table, list_length(rows) - list_length(left), list_length(left));
	return list_length(rows) - (left != NIL && !is_all_merged(table) ? list_length(left) : 0);
}

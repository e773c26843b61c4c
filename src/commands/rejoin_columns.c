/*
 * rejoin_columns.c
 *		The changes since a backup that bear on stored values.
 */
#include "postgres.h"

#include "catalog/objects.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "commands/rejoin_schema.h"
#include "transaction/site_sql.h"
#include "utils/builtins.h"

/*
 * A column's name, its type, whether it is in doubt what rows older than it got, and
 * that value.  PostgreSQL keeps it until the table is rewritten.
 */
#define COLUMNS_SQL \
	"SELECT quote_ident(attname), concat_ws(' COLLATE ', format_type(atttypid, atttypmod)," \
	"   nullif(attcollation, 0)::regcollation)," \
	"  old.value IS NULL AND (atthasdef OR attnotnull), old.value" \
	" FROM pg_attribute a, LATERAL (SELECT min((attmissingval::text::text[])[1]) FROM pg_attribute" \
	"   WHERE attname = a.attname AND atthasmissing" \
	"    AND attrelid IN (SELECT a.attrelid UNION SELECT relid FROM pg_partition_tree(a.attrelid))) old (value)" \
	" WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"

#define LABELS_SQL "SELECT enumlabel FROM pg_enum WHERE enumtypid = %s::regtype ORDER BY enumsortorder"

static char *
name_of(List *row)
{
	return linitial(row);
}

/* Those of "rows" whose names "others" has, or else lacks. */
static List *
select_by_name(List *rows, List *others, bool are_common)
{
	List	   *chosen = NIL;
	ListCell   *row;
	ListCell   *other;

	foreach(row, rows)
	{
		bool		is_common = false;

		foreach(other, others)
			is_common |= strcmp(name_of(lfirst(row)), name_of(lfirst(other))) == 0;
		if (is_common == are_common)
			chosen = lappend(chosen, lfirst(row));
	}
	return chosen;
}

static void
add_column(Oid relid, List *column, int model)
{
	char	   *table = qualified_relation_name(relid);
	char	   *sql = psprintf("ALTER TABLE %s ADD %s %s", table, name_of(column), (char *) lsecond(column));

	if (strcmp(lthird(column), "t") == 0 &&
		site_sql(local_site(), relation_owner(relid), SQL_AS_OWNER, psprintf("SELECT FROM %s LIMIT 1", table)) != NIL)
		refuse_to_guess(psprintf("TABLE %s", table), model,
						psprintf("Column %s is new, and what it is to hold in the rows here is not known.", name_of(column)),
						psprintf("%s DEFAULT ...", sql));
	mend_here(relation_owner(relid), lfourth(column) == NULL ? sql :
			  psprintf("%s DEFAULT %s; ALTER TABLE %s ALTER %s DROP DEFAULT", sql,
					   quote_literal_cstr(lfourth(column)), table, name_of(column)));
}

void
adopt_columns(Oid relid, int model)
{
	char	   *table = qualified_relation_name(relid);
	char	   *label = psprintf("TABLE %s", table);
	char	   *sql = psprintf(COLUMNS_SQL, quote_literal_cstr(table));
	List	   *ours = site_sql(local_site(), AS_SUPERUSER, SQL_READS, sql);
	List	   *theirs = checked_rows(site_sql(model, AS_SUPERUSER, SQL_READS, sql), 4, 3);
	List	   *dropped = select_by_name(ours, theirs, false);
	List	   *added = select_by_name(theirs, ours, false);
	ListCell   *cell;
	ListCell   *other;

	if (dropped != NIL && added != NIL)
		refuse_to_guess(label, model,
						psprintf("Column %s is gone and column %s is new, so one may have been renamed.",
								 name_of(linitial(dropped)), name_of(linitial(added))),
						psprintf("ALTER %s RENAME %s TO %s", label, name_of(linitial(dropped)), name_of(linitial(added))));
	ours = select_by_name(ours, theirs, true);
	theirs = select_by_name(theirs, ours, true);
	forboth(cell, ours, other, theirs)
	{
		List	   *column = lfirst(cell);

		if (strcmp(name_of(column), name_of(lfirst(other))) == 0 && strcmp(lsecond(column), lsecond(lfirst(other))) != 0)
			refuse_to_guess(label, model, psprintf("Column %s has another type.", name_of(column)),
							psprintf("ALTER %s ALTER %s TYPE %s", label, name_of(column), (char *) lsecond(lfirst(other))));
	}
	foreach(cell, dropped)
		mend_here(AS_SUPERUSER, psprintf("ALTER %s DROP %s", label, name_of(lfirst(cell))));
	foreach(cell, added)
		add_column(relid, lfirst(cell), model);
}

void
adopt_enum_values(Oid type, int model)
{
	char	   *name = object_identity(object_address(TypeRelationId, type));
	char	   *sql = psprintf(LABELS_SQL, quote_literal_cstr(name));
	List	   *ours = site_sql(local_site(), AS_SUPERUSER, SQL_READS, sql);
	List	   *theirs = checked_rows(site_sql(model, AS_SUPERUSER, SQL_READS, sql), 1, 1);
	ListCell   *cell;

	if (select_by_name(ours, list_copy_head(theirs, list_length(ours)), false) != NIL)
		return;
	foreach(cell, select_by_name(theirs, ours, false))
		mend_here(AS_SUPERUSER, psprintf("ALTER TYPE %s ADD VALUE %s", name, quote_literal_cstr(name_of(lfirst(cell)))));

	/*
	 * The copies may need them before the commit.  A last value sorts by its
	 * OID alone, so a rollback leaves no index unreadable.
	 */
	AtEOXact_Enum();
}

/*
 * verify_groups.c
 *		Checking that the column groups of a split table agree on its rows.
 */
#include "postgres.h"

#include "catalog/session.h"
#include "commands/group_remnants.h"
#include "commands/group_schema.h"
#include "commands/local_sql.h"
#include "commands/verify.h"
#include "funcapi.h"
#include "replication/backlog.h"
#include "replication/compare.h"
#include "utils/fmgroids.h"

/* "text" is a row of the key's values. */
static int
range_of_key(const ColumnGroup *group, char *text)
{
	TupleDesc	desc = BlessTupleDesc(CreateTupleDescCopy(group_primary_key(group)->key.desc));
	TupleTableSlot *key = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	int			nest_level = settings_pin();
	RowHasher	hasher;

	ExecStoreHeapTupleDatum(OidInputFunctionCall(F_RECORD_IN, text, RECORDOID, desc->tdtypmod), key);
	settings_unpin(nest_level);
	row_hasher_init(&hasher, desc, 0);
	return (int) (hash_row(&hasher, key->tts_values, key->tts_isnull) % KEY_RANGES);
}

static void
report_keys(ReturnSetInfo *result, const char *problem, const ColumnGroup *group, const char *from, const bool *unsettled)
{
	List	   *keys = local_sql("SELECT ROW(%s) FROM %s LIMIT %d", group_key_sql(group), from,
								 MAX_PROBLEMS);
	ListCell   *cell;

	foreach(cell, keys)
	{
		if (unsettled == NULL || !unsettled[range_of_key(group, lfirst(cell))])
			report_problem(result, problem, NULL,
						   psprintf("key %s in %s", (char *) lfirst(cell),
									qualified_relation_name(group->relid)));
	}
}

static void
find_missing_parts(ReturnSetInfo *result, const ColumnGroup *has, const ColumnGroup *lacks, const bool *unsettled)
{
	report_keys(result, "missing part", lacks, remnants_sql(has, lacks), unsettled);
}

/* The fragment that the row belongs in, by its number. */
static char *
fragment_sql(const ColumnGroup *group)
{
	char	   *rest = "";
	StringInfoData sql;
	ListCell   *cell;

	initStringInfo(&sql);
	foreach(cell, group->rows->fragments)
	{
		const char *predicate = ((Fragment *) lfirst(cell))->predicate;

		if (predicate == NULL)
			rest = psprintf(" ELSE %d", foreach_current_index(cell));
		else
			appendStringInfo(&sql, " WHEN %s THEN %d", predicate, foreach_current_index(cell));
	}
	return psprintf("CASE%s%s END", sql.data, rest);
}

static void
find_misnumbered_parts(ReturnSetInfo *result, const ColumnGroup *group)
{
	char	   *proper = psprintf("SELECT %s, %s AS " FRAGMENT_COLUMN " FROM %s",
								  group_key_sql(group), fragment_sql(group),
								  qualified_relation_name(group->rows->relid));

	report_keys(result, "misplaced row", group,
				psprintf("(%s) a WHERE EXISTS (SELECT FROM %s b WHERE %s AND b." FRAGMENT_COLUMN
						 " IS DISTINCT FROM a." FRAGMENT_COLUMN ")",
						 proper, qualified_relation_name(group->relid),
						 group_same_key_sql(group, "a", "b")), NULL);
}

void
verify_groups(ReturnSetInfo *result, const GlobalTable *table, const bool *unsettled)
{
	SavedRole	role = role_assume_owner(table->relid);
	ListCell   *cell;

	foreach(cell, table->groups)
	{
		ColumnGroup *group = lfirst(cell);

		if (group != first_group(table))
		{
			find_missing_parts(result, first_group(table), group, unsettled);
			find_missing_parts(result, group, first_group(table), unsettled);
		}
		if (group->fragment_column != InvalidAttrNumber)
			find_misnumbered_parts(result, group);
	}
	role_restore(role);
}

/*
 * group_remnants.c
 *		Parts of split rows whose other parts are missing.
 *
 * A site that is gone may have been the only one to know of a merged part's insert or
 * delete.  Without the other parts, either the insert is lost whole or the delete is done.
 */
#include "postgres.h"

#include "catalog/session.h"
#include "commands/group_remnants.h"
#include "commands/group_schema.h"
#include "commands/local_sql.h"
#include "commands/replicas.h"
#include "utils/lsyscache.h"

char *
remnants_sql(const ColumnGroup *has, const ColumnGroup *lacks)
{
	return psprintf("%s a WHERE NOT EXISTS (SELECT FROM %s b WHERE %s)", qualified_relation_name(has->relid),
					qualified_relation_name(lacks->relid), group_same_key_sql(has, "a", "b"));
}

bool
loss_leaves_remnants(const Layout *layout, int site)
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
		if (linitial_int(fragment->sites) == site &&
			(list_length(fragment->sites) == 1 || (MODE_BIT(fragment->replication) & MODES_THAT_LAG)))
			return false;
		was_merged |= fragment->replication == REPLICATE_MERGE && list_member_int(fragment->sites, site);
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

static bool
has_remnants(const ColumnGroup *has, const ColumnGroup *lacks)
{
	return local_sql("SELECT 1 FROM %s LIMIT 1", remnants_sql(has, lacks)) != NIL;
}

void
warn_of_remnants(const GlobalTable *table)
{
	SavedRole	role = role_assume_owner(table->relid);
	bool		found = false;
	ListCell   *cell;

	for_each_from(cell, table->groups, 1)
		found = found || has_remnants(first_group(table), lfirst(cell)) || has_remnants(lfirst(cell), first_group(table));
	role_restore(role);
	if (found)
		ereport(WARNING,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("some rows of table \"%s\" lack parts that no copy has", get_rel_name(table->relid)),
				errhint("ddb.verify() names their keys and tables. Insert the missing parts there, or delete the others."));
}

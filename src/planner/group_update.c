/*
 * group_update.c
 *		An UPDATE of a split table that needs only one merged group.
 *
 * The rules for "merge" leave no key, predicate or constraint that ties such a group's
 * columns to another's.  For those within it, see executor/part_checks.h.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "catalog/triggers.h"
#include "compat.h"
#include "parser/parsetree.h"
#include "planner/cursor.h"
#include "planner/group_update.h"
#include "storage/lmgr.h"

/* Every update must check these, whichever columns it changes. */
static bool
has_checks_on_whole_rows(TupleDesc desc)
{
	for (int i = 0; desc->constr != NULL && i < desc->constr->num_check; i++)
	{
		if (!desc->constr->check[i].ccvalid)
			return true;
	}
	for (int i = 0; i < desc->natts; i++)
	{
		if (TupleDescAttr(desc, i)->attnotnull &&
			(column_is_virtual(TupleDescAttr(desc, i)) || !column_has_no_nulls(desc, i + 1)))
			return true;
	}
	return false;
}

List *
columns_updated_alone(const Query *query)
{
	RangeTblEntry *target = query->commandType == CMD_UPDATE ? rt_fetch(query->resultRelation, query->rtable) : NULL;
	GlobalTable *table = target ? table_get(target->relid) : NULL;
	Bitmapset  *merged = table_is_split(table) ? merged_columns(table) : NULL;
	List	   *vars = NIL;
	ListCell   *cell;

	if (merged == NULL || query->hasModifyingCTE || query->withCheckOptions != NIL || target->securityQuals != NIL ||
		is_positioned(query) || relation_has_triggers(table->relid, TRIGGER_TYPE_UPDATE) ||
		has_checks_on_whole_rows(table->desc))
		return NIL;
	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (entry->resjunk)
			continue;
		if (!bms_is_member(entry->resno, merged))
			return NIL;
		vars = lappend(vars, column_var(table->desc, entry->resno));
	}
	return vars;
}

void
update_group_instead(Query *query, const ColumnGroup *group)
{
	RangeTblEntry *target = rt_fetch(query->resultRelation, query->rtable);
	RelationRights *rights = rights_of_entry(query, target);
	ListCell   *cell;

	LockRelationOid(group->relid, target->rellockmode = RowExclusiveLock);
	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (entry->resjunk)
			continue;
		entry->resno = group->places->attnums[entry->resno - 1];
		rights->updatedCols = bms_add_member(rights->updatedCols, entry->resno - FirstLowInvalidHeapAttributeNumber);
	}
}

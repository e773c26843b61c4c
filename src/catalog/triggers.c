/*
 * triggers.c
 *		What a table's triggers mean for where its writes can run.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/partitions.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "catalog/reach.h"
#include "catalog/triggers.h"
#include "commands/trigger.h"
#include "utils/rel.h"

bool
trigger_is_enabled(const Trigger *trigger)
{
	return trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
		trigger->tgenabled == (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA ?
							   TRIGGER_FIRES_ON_REPLICA : TRIGGER_FIRES_ON_ORIGIN);
}

bool
relation_has_triggers(Oid relid, int type)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	GlobalTable *table = rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ? table_get(relid) : NULL;
	bool		found = false;
	ListCell   *cell;

	foreach(cell, table ? distinctive_leaves(table) : NIL)
		found = found || relation_has_triggers(lfirst_oid(cell), type);
	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		found |= !trigger->tgisinternal && (trigger->tgtype & type) == type;
	}
	relation_close(rel, AccessShareLock);
	return found;
}

bool
foreign_key_is_enabled(const ForeignKey *key, Oid relid)
{
	Relation	rel = RelationIdGetRelation(relid);
	bool		is_enabled = SessionReplicationRole != SESSION_REPLICATION_ROLE_REPLICA;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		if (rel->trigdesc->triggers[i].tgconstraint == key->deferral.constraint)
			is_enabled = trigger_is_enabled(&rel->trigdesc->triggers[i]);
	}
	RelationClose(rel);
	return is_enabled;
}

int
trigger_uses(Oid function, Oid relid)
{
	const TriggerReach *reach = trigger_reach(function);
	int			uses = reach->writes ? USES_WRITES : 0;
	ListCell   *cell;

	if (reach->is_unknown)
		return USES_TABLE | USES_DERIVED_ROWS | USES_WRITES | USES_UNKNOWN;
	foreach(cell, reach->tables)
	{
		if (lfirst_oid(cell) == relid)
			uses |= USES_TABLE;
		for (GlobalTable *table = table_get(lfirst_oid(cell)); table != NULL && table->follows_parent;
			 table = table->parent)
			uses |= USES_DERIVED_ROWS | (table->relid == relid ? USES_FOLLOWERS : 0);
	}
	return uses;
}

/* Triggers fire in the order of their names, and those of foreign keys have this one. */
bool
trigger_precedes_keys(const Trigger *trigger)
{
	return TRIGGER_FOR_ROW(trigger->tgtype) && strcmp(trigger->tgname, "RI_ConstraintTrigger") < 0;
}

static bool
is_early(const Trigger *trigger)
{
	return !TRIGGER_FOR_AFTER(trigger->tgtype);
}

static bool
is_late(const Trigger *trigger)
{
	return TRIGGER_FOR_AFTER(trigger->tgtype) && (trigger->tgtype & (TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE));
}

static bool
is_late_but_before_keys(const Trigger *trigger)
{
	return is_late(trigger) && trigger_precedes_keys(trigger);
}

static int
triggers_of_table_use(Oid owner, Oid relid, bool (*counts) (const Trigger *))
{
	Relation	rel = relation_open(owner, AccessShareLock);
	TriggerDesc *triggers = CopyTriggerDesc(rel->trigdesc);
	int			uses = 0;
	ListCell   *cell;

	foreach(cell, rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ?
			(table_is_global(owner) ? distinctive_leaves(table_get(owner)) :
			 find_inheritance_children(owner, AccessShareLock)) : NIL)
		uses |= triggers_of_table_use(lfirst_oid(cell), relid, counts);
	relation_close(rel, AccessShareLock);
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (!trigger->tgisinternal && counts(trigger))
			uses |= trigger_uses(trigger->tgfoid, relid);
	}
	return uses;
}

int
early_triggers_use(Oid owner, Oid relid)
{
	return triggers_of_table_use(owner, relid, is_early);
}

int
late_triggers_use(Oid owner, Oid relid, bool only_before_keys)
{
	return triggers_of_table_use(owner, relid, only_before_keys ? is_late_but_before_keys : is_late);
}

bool
orphans_must_leave(const GlobalTable *table, const Bitmapset *homes, int uses)
{
	for (int home = -1; (uses & USES_UNKNOWN) && (home = bms_next_member(homes, home)) >= 0;)
	{
		for (int other = 0; other < table->nhomes; other++)
		{
			if (other != home && (table->homes[other].sites & table->homes[home].sites))
				return true;
		}
	}
	return (uses & USES_FOLLOWERS) != 0;
}

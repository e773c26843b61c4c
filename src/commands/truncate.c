/*
 * truncate.c
 *		The triggers of a TRUNCATE that all sites run.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/objects.h"
#include "catalog/pg_trigger.h"
#include "catalog/triggers.h"
#include "commands/partitions.h"
#include "commands/trigger.h"
#include "commands/truncate.h"
#include "executor/triggers.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/rel.h"

void
silence_truncate_triggers(List *tables)
{
	ListCell   *cell;

	foreach(cell, with_partitions(tables))
	{
		if (relation_has_triggers(lfirst_object(cell).objectId, TRIGGER_TYPE_TRUNCATE))
			(void) set_config_option("session_replication_role", "replica", PGC_SUSET,
									 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	}
}

static void
require_silenceable(Relation rel)
{
	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		if (TRIGGER_FOR_TRUNCATE(trigger->tgtype) &&
			(trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
			 trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA))
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot truncate table \"%s\" at all sites", RelationGetRelationName(rel)),
					errdetail("Trigger \"%s\" is enabled as ALWAYS or REPLICA.", trigger->tgname));
	}
}

void
truncate_with_triggers(List *tables, void (*truncate) (void *arg), void *arg)
{
	TriggerQueue *queue = NULL;
	int			nest_level;
	ListCell   *cell;

	foreach(cell, with_partitions(tables))
	{
		Oid			relid = lfirst_object(cell).objectId;
		Relation	rel;

		/* The statement itself reports what is wrong with the others. */
		if (!relation_has_triggers(relid, TRIGGER_TYPE_TRUNCATE) ||
			(objects_contain(tables, lfirst_object(cell)) &&
			 pg_class_aclcheck(relid, GetUserId(), ACL_TRUNCATE) != ACLCHECK_OK))
			continue;
		rel = table_open(relid, AccessExclusiveLock);
		require_silenceable(rel);
		triggers_end(triggers_begin(&queue, CurrentMemoryContext, rel, CMD_UTILITY, NULL));
		table_close(rel, NoLock);
	}
	nest_level = NewGUCNestLevel();
	silence_truncate_triggers(tables);
	truncate(arg);
	AtEOXact_GUC(true, nest_level);
	trigger_queue_end(queue);
}

/*
 * online_choice.c
 *		Whether a change of layout can leave its tables in use, and if not, why.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "commands/online_steps.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

int			ddb_online_threshold = 8 * 1024;

/* A move reads the pages themselves. */
bool
can_have_shadow(Relation rel)
{
	return rel->rd_tableam == GetHeapamTableAmRoutine();
}

/* A guess waits for no lock, as its caller has the turn; it takes such a table to be large. */
void
measure_tables(Call *call)
{
	bool		waits = pq_getmsgbyte(call->body);
	bool		is_locked = false;
	bool		is_published = false;
	const char *obstacle = NULL;
	int64		bytes = 0;

	while (buffer_has_more(call->body))
	{
		Oid			relid = get_relation(call, NoLock);
		Relation	rel;

		if (waits)
			LockRelationOid(relid, AccessShareLock);
		else if (!ConditionalLockRelationOid(relid, AccessShareLock))
		{
			bytes += (int64) INT_MAX * 1024;
			continue;
		}
		rel = try_table_open(relid, NoLock);
		if (rel != NULL)
		{
			/* One that is new to this site is locked by its creation. */
			is_locked |= (call->is_local || table_is_global(relid)) &&
				CheckRelationLockedByMe(rel, AccessExclusiveLock, true);
			is_published |= waits && table_is_published(rel);
			if (rel->rd_rel->relkind == RELKIND_RELATION && !can_have_shadow(rel))
				obstacle = psprintf("Table \"%s\" is not a heap at site \"%s\".", RelationGetRelationName(rel),
									site_name(local_site()));
			bytes += DatumGetInt64(DirectFunctionCall1(pg_table_size, ObjectIdGetDatum(relid)));
			table_close(rel, NoLock);
		}
		UnlockRelationOid(relid, AccessShareLock);
	}
	pq_sendbyte(call->reply, is_locked);
	pq_sendint64(call->reply, bytes);
	pq_sendbyte(call->reply, is_published);
	put_string(call->reply, obstacle);
}

/* Is it to follow a parent that it is not stored with, and whose placement its key does not tell? */
static bool
will_have_far_parents(const LayoutChange *change)
{
	ForeignKey *key = new_parent_key(change);
	GlobalTable *parent = key ? table_get(key->parent.relid) : NULL;

	return parent != NULL && parent->nhomes > 1 && !key_carries_placement(parent, key) &&
		!is_derived_by(table_require(change->relid), key->name);
}

Oid
online_parent_to_move(const LayoutChange *change)
{
	ForeignKey *key = new_parent_key(change);
	GlobalTable *table = key ? table_get(key->parent.relid) : NULL;

	if (table == NULL || (!(table->modes & MODES_NOT_SYNC) && !will_have_far_parents(change)))
		return InvalidOid;
	while (table->parent != NULL)
		table = table->parent;
	return table->relid;
}

bool
online_is_worthwhile(List *relids, MoveSurvey *survey)
{
	List	   *requests = NIL;
	MoveSurvey	found = {0};
	uint64		bytes = 0;
	bool		is_locked = false;
	ListCell   *cell;

	if (ddb_online_threshold < 0)
		return false;

	/* Other sites may have rows of it, and cannot be asked yet. */
	if (survey == NULL && !table_is_global(linitial_oid(relids)))
		return true;
	foreach_site(site, federation_require()->sites)
	{
		Request    *request = step_request(site, ONLINE_MEASURE);

		pq_sendbyte(&request->body, survey != NULL);
		foreach(cell, relids)
			put_relation(request, lfirst_oid(cell));
		requests = lappend(requests, request);
	}
	requests_run(requests);
	foreach(cell, requests)
	{
		StringInfo	reply = request_reply(lfirst(cell));

		is_locked |= pq_getmsgbyte(reply) != 0;
		bytes += pq_getmsgint64(reply);
		found.is_published |= pq_getmsgbyte(reply) != 0;
		found.obstacle = found.obstacle ? found.obstacle : get_string(reply);
	}
	if (survey != NULL)
		*survey = found;
	return !is_locked && bytes >= (uint64) ddb_online_threshold * 1024;
}

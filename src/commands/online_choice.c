/*
 * online_choice.c
 *		Whether a change of layout can leave its tables in use, and if not, why.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_publication.h"
#include "commands/online_steps.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

int			ddb_online_threshold = 8 * 1024;

/* Such an index is tied to the table's row type. */
static bool
has_index_on_whole_row(Relation rel)
{
	Bitmapset  *columns = NULL;
	ListCell   *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation	index = index_open(lfirst_oid(cell), AccessShareLock);

		pull_varattnos((Node *) RelationGetIndexExpressions(index), 1, &columns);
		pull_varattnos((Node *) RelationGetIndexPredicate(index), 1, &columns);
		index_close(index, AccessShareLock);
	}
	return bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, columns);
}

/* An exchange of files would go unseen by subscribers. */
const char *
storage_obstacle(Relation rel)
{
	PublicationDesc publication;
	const char *fault;

	if (rel->rd_rel->relkind != RELKIND_RELATION)
		return NULL;
	RelationBuildPublicationDesc(rel, &publication);
	if (rel->rd_rel->relam != HEAP_TABLE_AM_OID)
		fault = "is not a heap";
	else if (publication.pubactions.pubinsert || publication.pubactions.pubdelete)
		fault = "is in a publication";
	else if (has_index_on_whole_row(rel))
		fault = "has an index on its whole row";
	else
		return NULL;
	return psprintf("Table \"%s\" %s at site \"%s\".", RelationGetRelationName(rel), fault, site_name(local_site()));
}

/* A guess waits for no lock, as its caller has the turn; it takes such a table to be large. */
void
measure_tables(Call *call)
{
	bool		waits = pq_getmsgbyte(call->body);
	bool		is_locked = false;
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
			if (waits && obstacle == NULL)
				obstacle = storage_obstacle(rel);
			bytes += DatumGetInt64(DirectFunctionCall1(pg_table_size, ObjectIdGetDatum(relid)));
			table_close(rel, NoLock);
		}
		UnlockRelationOid(relid, AccessShareLock);
	}
	pq_sendbyte(call->reply, is_locked);
	pq_sendint64(call->reply, bytes);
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

/* Merged parts change without the first, and no site has all the columns to look a parent up by. */
static const char *
change_obstacle(const LayoutChange *change)
{
	GlobalTable *old = table_get(change->relid);

	if (table_is_split(old) && (old->modes & MODE_BIT(REPLICATE_MERGE)))
		return psprintf("Table \"%s\" has vertical fragments under \"merge\".", get_rel_name(change->relid));
	if (table_is_split(old) && will_have_far_parents(change))
		return psprintf("Table \"%s\" has vertical fragments, and its parent is placed by other columns.",
						get_rel_name(change->relid));
	return NULL;
}

bool
online_is_worthwhile(List *relids, List *wanted, const char **obstacle)
{
	List	   *requests = NIL;
	const char *found = NULL;
	uint64		bytes = 0;
	bool		is_locked = false;
	ListCell   *cell;

	if (ddb_online_threshold < 0)
		return false;

	/* Other sites may have rows of it, and cannot be asked yet. */
	if (obstacle == NULL && !table_is_global(linitial_oid(relids)))
		return true;
	foreach_site(site, federation_require()->sites)
	{
		Request    *request = step_request(site, ONLINE_MEASURE);

		pq_sendbyte(&request->body, obstacle != NULL);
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
		found = found ? found : get_string(reply);
	}
	foreach(cell, wanted)
		found = found ? found : change_obstacle(lfirst(cell));
	if (obstacle != NULL)
		*obstacle = found;
	return !is_locked && bytes >= (uint64) ddb_online_threshold * 1024;
}

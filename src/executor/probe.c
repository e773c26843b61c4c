/*
 * probe.c
 *		Asking sites for rows by key, on behalf of a constraint.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/group_keys.h"
#include "catalog/partitions.h"
#include "executor/probe.h"
#include "libpq/pqformat.h"
#include "storage/lmgr.h"
#include "transaction/cut.h"

/* The key's number, the home, whether it is pending, and the address; and maybe a leaf. */
#define MATCH_SIZE (4 + 2 + 1 + 6)

KeyColumns *
probed_key(const Probe *probe)
{
	if (probe->kind == PROBE_RIVALS)
		return &probe->unique->key;
	return probe->kind == PROBE_PARENTS ? &probe->reference->parent : &probe->reference->child;
}

KeyColumns *
searched_key(const Probe *probe)
{
	return probe->kind == PROBE_RIVALS ? stored_unique_key(probe->unique) : stored_key(probed_key(probe));
}

static Request *
begin_request(const Probe *probe, int site, RequestKind kind, int flags)
{
	/* A parent's lock must hold until the child is committed, crash or not. */
	Request    *request = request_new(site, kind,
									  probe->kind == PROBE_PARENTS ? INVOLVE_WRITE : INVOLVE_READ);

	request->statement = probe->pin;
	pq_sendbyte(&request->body, probe->kind);
	pq_sendint16(&request->body, flags | (probe->keys->key != probed_key(probe) ? PROBE_OPPOSITE : 0));
	pq_sendint32(&request->body, probe->patience);
	pq_sendint32(&request->body, probe->command_id);
	if (probe->kind == PROBE_RIVALS)
	{
		put_relation(request, probe->unique->key.relid);
		put_relation(request, probe->unique->key.index);
	}
	else
	{
		put_relation(request, probe->reference->child.relid);
		put_string(&request->body, probe->reference->name);
	}
	return request;
}

/* A snapshot of the present would find the same rows, and might make the transaction restart. */
static int
flags_for_site(const Probe *probe, int site, int flags)
{
	if ((flags & PROBE_IN_SNAPSHOT) && site != local_site() &&
		cut_takes_present(cut_find(probe->pin->snapshot), site))
		return flags & ~PROBE_IN_SNAPSHOT;
	return flags;
}

static List *
send_keys(const Probe *probe, const SiteSet *sites, RequestKind kind, int flags)
{
	const KeyBatch *keys = probe->keys;
	List	   *requests = NIL;
	SiteSet		asked = 0;

	/* Its partitions must stay as the sites number them. */
	if (table_get(probed_key(probe)->relid)->is_partitioned)
		LockRelationOid(probed_key(probe)->relid, AccessShareLock);
	for (int i = 0; i < keys->count; i++)
		asked |= sites[i];
	foreach_site(site, asked)
	{
		int			own_flags = flags_for_site(probe, site, flags);
		Request    *request = begin_request(probe, site, kind, own_flags);
		RowCodec   *codec = codec_create(keys->key->desc, request->is_local);

		for (int i = 0; i < keys->count; i++)
		{
			if (!SITE_IN(site, sites[i]))
				continue;
			pq_sendint32(&request->body, i);
			codec_put(codec, &request->body, key_values(keys, i), key_isnull(keys, i));
		}
		if ((own_flags & PROBE_IN_SNAPSHOT) && !request->is_local)
		{
			cut_fix(cut_find(probe->pin->snapshot));
			cut_attach(cut_find(probe->pin->snapshot), request);
		}
		requests = lappend(requests, request);
	}
	requests_send(requests);
	return requests;
}

List *
probe_send(const Probe *probe, const SiteSet *sites)
{
	return send_keys(probe, sites, REQUEST_PROBE, probe->flags);
}

List *
probe_yield(const Probe *probe, const SiteSet *sites, bool yields)
{
	return send_keys(probe, sites, REQUEST_YIELD, yields ? PROBE_YIELDS : 0);
}

Matches
probe_collect(const Probe *probe, List *requests)
{
	GlobalTable *table = table_get(searched_key(probe)->relid);
	Matches		matches = {0};
	Size		total = 0;
	ListCell   *cell;

	foreach(cell, requests)
	{
		if (((Request *) lfirst(cell))->cut != 0)
			cut_await(cut_find(probe->pin->snapshot), lfirst(cell));
	}
	requests_finish(requests);
	foreach(cell, requests)
		total += request_reply(lfirst(cell))->len / MATCH_SIZE;
	matches.items = palloc_extended(total * sizeof(Match), MCXT_ALLOC_HUGE);

	foreach(cell, requests)
	{
		StringInfo	reply = request_reply(lfirst(cell));

		while (buffer_has_more(reply))
		{
			Match		match = {.site = ((Request *) lfirst(cell))->site};

			match.key = get_number(reply, sizeof(int32), probe->keys->count);
			match.home = get_number(reply, sizeof(int16), table->nhomes);
			match.is_pending = pq_getmsgbyte(reply);
			get_tid(reply, &match.tid);
			match.leaf = !table->is_partitioned ? table->relid :
				numbered_leaf(table, (int) pq_getmsgint(reply, sizeof(int32)));
			matches.items[matches.count++] = match;
		}
	}
	return matches;
}

/*
 * part_stamps.c
 *		Making the merged parts of a split row agree on whether it exists.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/part_stamps.h"
#include "executor/versions.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "transaction/serve.h"
#include "utils/snapmgr.h"

List *
stamp_parts(const KeyBatch *keys, Stamp stamp)
{
	GlobalTable *table = table_require(keys->key->relid);
	RowCodec   *codec = codec_create(keys->key->desc, false);
	Request    *by_site[MAX_SITES] = {0};
	List	   *requests = NIL;

	for (int i = 0; i < keys->count; i++)
	{
		int			site = table->homes[keys->homes[i]].primary;

		if (by_site[site] == NULL)
		{
			requests = lappend(requests, by_site[site] = request_new(site, REQUEST_STAMP_PARTS, INVOLVE_WRITE));
			put_relation(by_site[site], table->relid);
			pq_sendint64(&by_site[site]->body, stamp);
			pq_sendbyte(&by_site[site]->body, local_site());
		}
		codec_put(codec, &by_site[site]->body, key_values(keys, i), key_isnull(keys, i));
	}
	return requests;
}

static void
handle_stamp_parts(Call *call)
{
	GlobalTable *table = table_require(get_relation(call, RowExclusiveLock));
	Stamp		stamp = get_stamp(call->body);
	int			author = get_number(call->body, 1, MAX_SITES);
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row", ALLOCSET_DEFAULT_SIZES);
	VersionStore *store;

	require_well_formed(table->layout.method == LAYOUT_GROUP, "stamp");
	store = version_store_begin(table, SnapshotSelf);
	CommandCounterIncrement();
	while (buffer_has_more(call->body))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		codec_get(store->key_codec, call->body, store->key.values, store->key.isnull);
		for (int i = 0; i < store->key.key->ncolumns; i++)
			require_well_formed(!store->key.isnull[i], "stamp");
		require_well_formed(versions_find(store) &&
							TransactionIdIsCurrentTransactionId(store->entry_xmin), "stamp");
		versions_date_existence(store, stamp, author);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	version_store_end(store);
	MemoryContextDelete(row_context);
}

void
part_stamps_init(void)
{
	serve_register(REQUEST_STAMP_PARTS, handle_stamp_parts);
}

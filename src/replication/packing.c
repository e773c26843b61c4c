/*
 * packing.c
 *		Turning the keys in the log into the rows that replicas are sent.
 */
#include "postgres.h"

#include "catalog/placement.h"
#include "catalog/session.h"
#include "common/hashfn.h"
#include "compat.h"
#include "executor/capture.h"
#include "executor/versions.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/batch.h"
#include "transaction/request.h"
#include "utils/snapmgr.h"

typedef struct PackedKey
{
	const char *bytes;
	int			length;
} PackedKey;

typedef struct KeyEntry
{
	PackedKey	key;
	uint32		hash;
	char		status;
} KeyEntry;

#define SH_PREFIX packed_keys
#define SH_ELEMENT_TYPE KeyEntry
#define SH_KEY_TYPE PackedKey
#define SH_KEY key
#define SH_HASH_KEY(table, k) hash_bytes((const unsigned char *) (k).bytes, (k).length)
#define SH_EQUAL(table, a, b) ((a).length == (b).length && memcmp((a).bytes, (b).bytes, (a).length) == 0)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Packer
{
	GlobalTable *table;
	Snapshot	snapshot;
	RowCodec   *key_codec;
	RowCodec   *row_codec;
	KeySearch  *search;
	HomeFinder	finder;
	VersionStore *versions;		/* NULL unless rows are merged here */
	SiteSet		followers;		/* of async homes */
	bool		calls_functions;	/* of predicates, or of the key's types */
	StringInfoData item;
	MemoryContext row_context;

	/* Those in the current parts, so that a busy row is sent once. */
	MemoryContext keys_context;
	packed_keys_hash *keys;
};

void
part_init(BatchPart *part)
{
	initStringInfo(&part->bytes);
	part_reset(part);
}

void
part_reset(BatchPart *part)
{
	resetStringInfo(&part->bytes);
	part->relid = InvalidOid;
}

/* "kind" is a ChangeKind. */
static void
part_add(BatchPart *part, Oid relid, char kind, const char *item, int length)
{
	uint32		size;

	if (part->relid != relid || part->kind != kind)
	{
		pq_sendbyte(&part->bytes, kind);
		put_relation_name(&part->bytes, relid);
		part->relid = relid;
		part->kind = kind;
		part->length_at = part->bytes.len;
		pq_sendint32(&part->bytes, 0);
	}
	appendBinaryStringInfo(&part->bytes, item, length);
	size = pg_hton32(part->bytes.len - part->length_at - sizeof(size));
	memcpy(part->bytes.data + part->length_at, &size, sizeof(size));
}

static SiteSet
followers_of(const GlobalTable *table, Replication mode)
{
	SiteSet		sites = 0;

	for (int i = 0; i < table->nhomes; i++)
	{
		if (table->homes[i].replication == mode && table->homes[i].primary == local_site())
			sites |= table->homes[i].holders;
	}
	return sites & other_sites();
}

/* The sites that are sent this table's log rows of that kind. */
static SiteSet
audience_of(const GlobalTable *table, char kind)
{
	if (kind == WANTED_KEYS)
		return other_sites() & primaries_of(table, homes_with_modes(table, MODE_BIT(REPLICATE_ASYNC), ANY_SITE,
																	SITE_BIT(local_site())));
	return followers_of(table, REPLICATE_MERGE) |
		(kind == CHANGED_KEYS ? followers_of(table, REPLICATE_ASYNC) : 0);
}

Packer *
packer_begin(Oid relid, Snapshot snapshot)
{
	Packer	   *packer = palloc0(sizeof(Packer));
	GlobalTable *table = table_require(relid);
	const KeyColumns *key = &table_primary_key(table)->key;

	packer->table = table;
	packer->snapshot = snapshot;
	packer->key_codec = codec_create(key->desc, false);
	packer->row_codec = codec_create(table->desc, false);
	packer->search = key_search_begin(key, key->operand_types, snapshot);
	home_finder_init(&packer->finder, table, snapshot);
	packer->versions = followers_of(table, REPLICATE_MERGE) ? version_store_begin(table, snapshot) : NULL;
	packer->followers = followers_of(table, REPLICATE_ASYNC);
	packer->calls_functions = table->nhomes > 1;
	for (int i = 0; i < key->ncolumns; i++)
		packer->calls_functions |= TupleDescAttr(key->desc, i)->atttypid >= FirstNormalObjectId;
	initStringInfo(&packer->item);
	packer->row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row", ALLOCSET_DEFAULT_SIZES);
	packer->keys_context = AllocSetContextCreate(CurrentMemoryContext, "ddb packed keys",
												 ALLOCSET_DEFAULT_SIZES);
	packer_forget_keys(packer);
	return packer;
}

void
packer_forget_keys(Packer *packer)
{
	uint32		expected = packer->keys ? packer->keys->members : 0;

	MemoryContextReset(packer->keys_context);
	packer->keys = packed_keys_create(packer->keys_context, Max(expected, 64), NULL);
}

void
packer_end(Packer *packer)
{
	home_finder_end(&packer->finder);
	key_search_end(packer->search);
	version_store_end(packer->versions);
}

static void
add_item(Packer *packer, SiteSet sites, BatchPart **parts)
{
	foreach_site(site, sites)
		part_add(parts[site], packer->table->relid, CHANGED_KEYS, packer->item.data, packer->item.len);
}

static void
begin_item(Packer *packer, ItemKind kind)
{
	resetStringInfo(&packer->item);
	appendStringInfoCharMacro(&packer->item, kind);
}

/* The key decides the home of a row that is merged. */
static void
pack_merged(Packer *packer, TupleTableSlot *row, SiteSet sites, BatchPart **parts)
{
	VersionStore *store = packer->versions;
	GlobalTable *table = packer->table;
	Datum	   *values = palloc(table->desc->natts * sizeof(Datum));
	bool	   *isnull = palloc(table->desc->natts * sizeof(bool));

	for (int i = 0; i < store->key.key->ncolumns; i++)
	{
		values[store->key.key->attnums[i] - 1] = store->key.values[i];
		isnull[store->key.key->attnums[i] - 1] = false;
	}
	begin_item(packer, ITEM_MERGED);
	appendBinaryStringInfo(&packer->item, store->data.data, store->data.len);
	if (row != NULL)
		codec_put_row(packer->row_codec, &packer->item, row);
	add_item(packer, sites & table->homes[table->nhomes > 1 ? home_by_predicate(table, values, isnull) : 0].holders,
			 parts);
}

static bool
is_merged(Packer *packer, const Datum *values, const bool *isnull)
{
	KeyReader  *key = packer->versions ? &packer->versions->key : NULL;

	if (key == NULL)
		return false;
	memcpy(key->values, values, key->key->ncolumns * sizeof(Datum));
	memcpy(key->isnull, isnull, key->key->ncolumns * sizeof(bool));
	return versions_find(packer->versions);
}

static void
pack_key(Packer *packer, PackedKey image, const Datum *values, const bool *isnull, SiteSet sites,
		 BatchPart **parts)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(packer));
	TupleTableSlot *row;
	const Home *home;
	SiteSet		holders;

	/* The index scan allocates what it keeps as it goes. */
	key_search_start(packer->search, values, isnull);
	row = key_search_next(packer->search) ? packer->search->row : NULL;
	MemoryContextSwitchTo(caller);
	if (is_merged(packer, values, isnull))
	{
		/* A damaged copy may lack the row that its versions speak of. */
		if (versions_show_row(packer->versions) == (row != NULL))
			pack_merged(packer, row, sites, parts);
		return;
	}

	home = row ? &packer->table->homes[home_of_stored_row(&packer->finder, row)] : NULL;
	holders = home && home->replication == REPLICATE_ASYNC && home->primary == local_site() ?
		home->holders : 0;
	sites &= packer->followers;
	if ((sites & holders) != 0)
	{
		begin_item(packer, ITEM_ROW);
		codec_put_row(packer->row_codec, &packer->item, row);
		add_item(packer, sites & holders, parts);
	}
	begin_item(packer, ITEM_GONE);
	appendBinaryStringInfo(&packer->item, image.bytes, image.length);
	add_item(packer, sites & ~holders, parts);
}

static void
pack_keys(Packer *packer, StringInfo keys, SiteSet sites, BatchPart **parts)
{
	char	   *kept = memcpy(MemoryContextAlloc(packer->keys_context, keys->len), keys->data, keys->len);

	while (buffer_has_more(keys))
	{
		PackedKey	image = {kept + keys->cursor, -keys->cursor};
		Datum		values[INDEX_MAX_KEYS];
		bool		isnull[INDEX_MAX_KEYS];
		bool		is_packed;

		codec_get(packer->key_codec, keys, values, isnull);
		image.length += keys->cursor;
		(void) packed_keys_insert(packer->keys, image, &is_packed);
		if (!is_packed)
			pack_key(packer, image, values, isnull, sites, parts);
	}
}

/* Predicates and the functions of types are the owner's to run. */
void
pack_change(Packer *packer, char kind, StringInfo data, SiteSet sites, BatchPart **parts)
{
	MemoryContext caller = MemoryContextSwitchTo(packer->row_context);
	SavedRole	role = role_assume(packer->search->rel->rd_rel->relowner);
	int			nest_level = NewGUCNestLevel();

	CHECK_FOR_INTERRUPTS();
	if (packer->calls_functions)
	{
		use_search_path_of(packer->table->relid);
		PushActiveSnapshot(packer->snapshot);
	}
	sites &= audience_of(packer->table, kind);
	if (kind == CHANGED_KEYS && sites != 0)
		pack_keys(packer, data, sites, parts);
	foreach_site(site, kind == CHANGED_KEYS ? 0 : sites)
		part_add(parts[site], packer->table->relid, kind, data->data, data->len);
	if (packer->calls_functions)
		PopActiveSnapshot();
	AtEOXact_GUC(false, nest_level);
	role_restore(role);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(packer->row_context);
}

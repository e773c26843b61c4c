/*
 * online_adoption.c
 *		Checking the keys of tables that are adopted while they are in use.
 *
 * Each source's indexes keep its own rows apart.  The keys of each row that comes in a
 * pass are sought at the other sources.  So of two rows that clash, the later meets the other.
 */
#include "postgres.h"

#include "commands/duplicates.h"
#include "commands/online_steps.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

typedef struct KeyList
{
	UniqueKey  *unique;
	KeyReader	reader;
	ExprState  *predicate;
	ExprContext *econtext;
	RowCodec   *codec;
	StringInfoData keys;
} KeyList;

List *
key_lists_create(Oid relid)
{
	List	   *lists = NIL;
	ListCell   *cell;

	foreach(cell, table_keys(table_require(relid))->exclusive)
	{
		KeyList    *list = palloc(sizeof(KeyList));

		list->unique = lfirst(cell);
		key_reader_init(&list->reader, &list->unique->key);
		list->predicate = ExecInitQual(list->unique->predicate, NULL);
		list->econtext = CreateStandaloneExprContext();
		list->codec = codec_create(list->unique->key.desc, false);
		initStringInfo(&list->keys);
		lists = lappend(lists, list);
	}
	return lists;
}

void
key_lists_add(List *lists, TupleTableSlot *row)
{
	ListCell   *cell;

	foreach(cell, lists)
	{
		KeyList    *list = lfirst(cell);

		list->econtext->ecxt_scantuple = row;
		if (ExecQualAndReset(list->predicate, list->econtext) &&
			(key_read(&list->reader, row) == 0 || list->unique->nulls_are_equal))
			codec_put(list->codec, &list->keys, list->reader.values, list->reader.isnull);
	}
}

/* Each goes after the name of its index, as their order may differ between sites. */
void
put_key_lists(StringInfo out, List *lists)
{
	ListCell   *cell;

	foreach(cell, lists)
	{
		KeyList    *list = lfirst(cell);

		if (list->keys.len == 0)
			continue;
		put_string(out, get_rel_name(list->unique->key.index));
		put_buffer(out, &list->keys);
	}
}

static UniqueKey *
get_unique_key(StringInfo in, Oid relid)
{
	const char *name = get_required_string(in);
	ListCell   *cell;

	foreach(cell, table_keys(table_require(relid))->exclusive)
	{
		if (strcmp(get_rel_name(((UniqueKey *) lfirst(cell))->key.index), name) == 0)
			return lfirst(cell);
	}
	raise_malformed("key");
}

static void
seek_keys(KeyColumns *key, StringInfo keys, Snapshot snapshot)
{
	KeySearch  *search = key_search_begin(key, key->operand_types, snapshot);
	RowCodec   *codec = codec_create(key->desc, false);

	while (buffer_has_more(keys))
	{
		Datum		values[INDEX_MAX_KEYS];
		bool		isnull[INDEX_MAX_KEYS];

		CHECK_FOR_INTERRUPTS();
		codec_get(codec, keys, values, isnull);
		key_search_start(search, values, isnull);
		if (key_search_next(search))
			raise_duplicate(search->rel, search->index, ADOPTING_KEYS, describe_key(key, values, isnull));
	}
	key_search_end(search);
}

/* The body is what put_key_lists wrote at another source. */
void
refuse_clashes(Call *call, SiteMove *move, Relocation *relocation)
{
	while (buffer_has_more(call->body))
	{
		UniqueKey  *unique = get_unique_key(call->body, relocation->transfer.whole);
		StringInfoData keys = get_buffer(call->body);

		seek_keys(&unique->key, &keys, move->now);
	}
}

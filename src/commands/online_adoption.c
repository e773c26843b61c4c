/*
 * online_adoption.c
 *		Checking the keys of tables that are adopted while they are in use.
 *
 * Each source's indexes keep its own rows apart.  The keys of each row that comes in a
 * pass are sought at the other sources.  So of two rows that clash, the later meets the other.
 *
 * Where equal rows count once, a key travels with its row's new home and primary key.  A row
 * that has the same is no clash here: both reach the same shadows, which compare them.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/key_columns.h"
#include "commands/duplicates.h"
#include "commands/online_steps.h"
#include "executor/executor.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

/* Reads and sends the primary keys of a source's rows. */
typedef struct Identifier
{
	KeyReader	reader;
	RowCodec   *codec;
} Identifier;

/* Tells whether a row that has a sought key may equal the row that the key came from. */
typedef struct TwinTest
{
	Identifier *identifier;
	KeyComparator comparator;
	Reshaper   *reshaper;
	const GlobalTable *target;
	bool		decides_copies; /* as a whole table or a first group does */

	/* Of the row that the key came from. */
	int			home;
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];
} TwinTest;

typedef struct KeyList
{
	UniqueKey  *unique;
	KeyReader	reader;
	ExprState  *predicate;
	ExprContext *econtext;
	RowCodec   *codec;
	Identifier *identifier;		/* NULL unless equal rows count once */
	StringInfoData keys;
} KeyList;

/* The sources have their rows whole, and so no digest of a key that is to span groups. */
static UniqueKey *
key_at_sources(UniqueKey *unique)
{
	Relation	rel;

	if (unique->digest_column == NULL)
		return unique;
	rel = table_open(unique->key.relid, NoLock);
	unique = unique_key_load(rel, unique->key.index);
	table_close(rel, NoLock);
	return unique;
}

static Identifier *
identifier_create(Oid relid)
{
	KeyColumns *key = &table_primary_key(table_require(relid))->key;
	Identifier *identifier = palloc(sizeof(Identifier));

	key_reader_init(&identifier->reader, key);
	identifier->codec = codec_create(key->desc, false);
	return identifier;
}

List *
key_lists_create(const Relocation *relocation)
{
	GlobalTable *table = table_require(relocation->transfer.whole);
	Identifier *identifier = relocation->unites_rows ? identifier_create(table->relid) : NULL;
	bool		has_one_home = table_require(relocation->transfer.target)->nhomes == 1;
	List	   *lists = NIL;
	ListCell   *cell;

	foreach(cell, table_keys(table)->exclusive)
	{
		KeyList    *list;

		if (identifier != NULL && has_one_home && lfirst(cell) == table_primary_key(table))
			continue;
		list = palloc(sizeof(KeyList));
		list->identifier = identifier;
		list->unique = key_at_sources(lfirst(cell));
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
key_lists_add(List *lists, TupleTableSlot *row, int home)
{
	ListCell   *cell;

	foreach(cell, lists)
	{
		KeyList    *list = lfirst(cell);

		list->econtext->ecxt_scantuple = row;
		if (!ExecQualAndReset(list->predicate, list->econtext) ||
			(key_read(&list->reader, row) > 0 && !list->unique->nulls_are_equal))
			continue;
		codec_put(list->codec, &list->keys, list->reader.values, list->reader.isnull);
		if (list->identifier == NULL)
			continue;
		pq_sendint16(&list->keys, home);
		(void) key_read(&list->identifier->reader, row);
		codec_put(list->identifier->codec, &list->keys, list->identifier->reader.values, list->identifier->reader.isnull);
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
			return key_at_sources(lfirst(cell));
	}
	raise_malformed("key");
}

static TwinTest *
twin_test_begin(const Transfer *transfer)
{
	TwinTest   *test = palloc(sizeof(TwinTest));
	GlobalTable *whole = table_require(transfer->whole);

	test->identifier = identifier_create(transfer->whole);
	key_comparator_init(&test->comparator, test->identifier->reader.key, test->identifier->reader.key->operand_types);
	test->reshaper = reshaper_begin(transfer);
	test->target = table_require(transfer->target);
	test->decides_copies = !table_is_split(whole) || first_group(whole)->relid == transfer->target;
	return test;
}

static void
read_sender(TwinTest *test, StringInfo keys)
{
	test->home = get_number(keys, sizeof(int16), test->target->nhomes);
	codec_get(test->identifier->codec, keys, test->values, test->isnull);
}

/* Under WITHOUT OVERLAPS, a comparator would leave out the period. */
static bool
has_senders_identity(TwinTest *test, TupleTableSlot *row)
{
	KeyReader  *reader = &test->identifier->reader;

	(void) key_read(reader, row);
	if (is_exclusion_key(reader->key))
		return keys_are_identical(reader->key, reader->values, test->values);
	return key_compare(&test->comparator, reader->values, reader->isnull, test->values, test->isnull) == 0;
}

static bool
may_be_twin(TwinTest *test, TupleTableSlot *row)
{
	if (test->decides_copies && pg_popcount64(test->target->homes[test->home].holders) == 1)
		return false;
	return has_senders_identity(test, row) && reshape(test->reshaper, row) == test->home;
}

/* "twins" may be NULL. */
static void
seek_keys(KeyColumns *key, StringInfo keys, Snapshot snapshot, TwinTest *twins)
{
	KeySearch  *search = key_search_begin(key, key->operand_types, snapshot);
	RowCodec   *codec = codec_create(key->desc, false);

	while (buffer_has_more(keys))
	{
		Datum		values[INDEX_MAX_KEYS];
		bool		isnull[INDEX_MAX_KEYS];

		CHECK_FOR_INTERRUPTS();
		codec_get(codec, keys, values, isnull);
		if (twins != NULL)
			read_sender(twins, keys);
		key_search_start(search, values, isnull);
		while (key_search_next(search))
		{
			if (twins == NULL || !may_be_twin(twins, search->row))
				raise_duplicate(search->rel, search->index, ADOPTING_KEYS, describe_key(key, values, isnull));
		}
	}
	key_search_end(search);
}

/* The body is what put_key_lists wrote at another source. */
void
refuse_clashes(Call *call, SiteMove *move, Relocation *relocation)
{
	TwinTest   *twins = relocation->unites_rows ? twin_test_begin(&relocation->transfer) : NULL;

	while (buffer_has_more(call->body))
	{
		UniqueKey  *unique = get_unique_key(call->body, relocation->transfer.whole);
		StringInfoData keys = get_buffer(call->body);

		seek_keys(&unique->key, &keys, move->now, twins);
	}
	if (twins != NULL)
		reshaper_end(twins->reshaper);
}

/*
 * online_assembly.c
 *		Joining the parts of rows, for a target that no one old group can fill.
 *
 * One group is the source, and the calling site finds the other parts by key, under the same
 * pass's snapshot.  Groups that can change without the source are watched, and make its parts
 * suspects; see online_followers.c.
 */
#include "postgres.h"

#include "commands/movement.h"
#include "commands/online_steps.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#define ROWS_PER_SLICE 2000

typedef struct AssembledRow
{
	ItemPointerData origin;
	TupleTableSlot *row;		/* NULL if it has gone */
	int			nparts;			/* besides the source's */
	int			start;			/* of its item */
} AssembledRow;

typedef struct Slice
{
	int			count;
	int			nsought;		/* in all groups; the rest must wait */
	AssembledRow rows[ROWS_PER_SLICE];
	StringInfoData keys;		/* each after its row's number */
} Slice;

static Slice *
read_slice(const Transfer *transfer, StringInfo items)
{
	Slice	   *slice = palloc0(sizeof(Slice));
	ColumnGroup *group = source_group(transfer);
	GlobalTable *whole = old_table(transfer->whole);
	TupleTableSlot *part = empty_row(old_table(group->relid));
	RowCodec   *codec = codec_create(part->tts_tupleDescriptor, false);
	RowCodec   *key_codec = codec_create(key_of_group(group->relid)->desc, false);
	KeyReader	key;

	key_reader_init(&key, key_of_group(group->relid));
	initStringInfo(&slice->keys);
	for (; slice->count < ROWS_PER_SLICE && buffer_has_more(items); slice->count++)
	{
		AssembledRow *row = &slice->rows[slice->count];

		row->start = items->cursor;
		if (!get_item(items, &row->origin))
			continue;
		codec_get_row(codec, items, part);
		add_part(row->row = empty_row(whole), group, part);
		(void) key_read(&key, part);
		pq_sendint16(&slice->keys, slice->count);
		codec_put(key_codec, &slice->keys, key.values, key.isnull);
	}
	slice->nsought = slice->count;
	return slice;
}

/*
 * Replies with the parts that this site is the one to send, each after its row's number.
 * A number alone is that of the first row that there was no room for.
 */
void
find_parts(Call *call, SiteMove *move, Relocation *relocation)
{
	GlobalTable *group = old_table(get_relation(call, AccessShareLock));
	KeyColumns *key;
	RowCodec   *key_codec;
	RowCodec   *codec;
	KeySearch  *search;
	HomeFinder	finder;

	require_well_formed(group != NULL && group->layout.method == LAYOUT_GROUP, "move");
	key = key_of_group(group->relid);
	key_codec = codec_create(key->desc, false);
	codec = codec_create(group->desc, false);
	search = key_search_begin(key, key->operand_types, move->now);
	home_finder_init(&finder, group, move->now);
	while (buffer_has_more(call->body))
	{
		int			number = get_number(call->body, sizeof(int16), ROWS_PER_SLICE);
		Datum		values[INDEX_MAX_KEYS];
		bool		isnull[INDEX_MAX_KEYS];

		CHECK_FOR_INTERRUPTS();
		if (call->reply->len >= REPLY_BYTES)
		{
			pq_sendint16(call->reply, number);
			break;
		}
		codec_get(key_codec, call->body, values, isnull);
		key_search_start(search, values, isnull);
		if (!key_search_next(search) || home_sent_from_here(&finder, search->row) == NO_HOME)
			continue;
		pq_sendint16(call->reply, number);
		codec_put_row(codec, call->reply, search->row);
	}
	home_finder_end(&finder);
	key_search_end(search);
}

/* The copy of a merged group that sends its parts need not be the one that this session uses. */
static void
add_parts(Slice *slice, const Transfer *transfer, const ColumnGroup *group)
{
	GlobalTable *table = old_table(group->relid);
	TupleTableSlot *part = empty_row(table);
	RowCodec   *codec = codec_create(table->desc, false);
	List	   *requests = NIL;
	ListCell   *cell;

	foreach_site(site, table->holders)
	{
		Request    *request = step_request(site, ONLINE_FIND_PARTS);

		put_relation(request, transfer->target);
		put_relation(request, group->relid);
		appendBinaryStringInfo(&request->body, slice->keys.data, slice->keys.len);
		requests = lappend(requests, request);
	}
	requests_run(requests);
	foreach(cell, requests)
	{
		for (StringInfo reply = request_reply(lfirst(cell)); buffer_has_more(reply);)
		{
			int			number = get_number(reply, sizeof(int16), slice->count);
			AssembledRow *row = &slice->rows[number];

			require_well_formed(row->row != NULL && (number > 0 || buffer_has_more(reply)), "part");
			if (!buffer_has_more(reply))
			{
				slice->nsought = Min(slice->nsought, number);
				break;
			}
			codec_get_row(codec, reply, part);
			add_part(row->row, group, part);
			row->nparts++;
		}
	}
}

/* One that lacks a part is no row to queries either. */
static bool
is_complete(const AssembledRow *row, List *groups)
{
	return row->row != NULL && row->nparts == list_length(groups);
}

/* As online_lookup.c explains.  Afterward the reshaper can place the complete rows, in their order. */
static void
look_up_parents(const MovedTable *table, const Slice *slice, List *groups, Reshaper *reshaper)
{
	Lookup	   *lookup = lookup_begin(table_require(table->transfer.target), makeStringInfo(), false);

	if (lookup == NULL)
		return;
	reshaper->homes.far = &lookup->far;
	lookup->questions = makeStringInfo();
	for (const AssembledRow *row = slice->rows; row < slice->rows + slice->nsought; row++)
	{
		if (is_complete(row, groups))
			(void) reshape(reshaper, row->row);
	}
	look_up_homes(table, lookup->questions, lookup->answers);
	lookup->questions = NULL;
}

/* Any site may have a row that has gone. */
Parcels *
assemble_rows(const MovedTable *table, StringInfo items, bool only_counts)
{
	GlobalTable *target = table_require(table->transfer.target);
	Parcels    *parcels = parcels_create(target->desc, only_counts);
	Slice	   *slice = read_slice(&table->transfer, items);
	List	   *groups = further_groups(&table->transfer);
	Reshaper   *reshaper = reshaper_begin(&table->transfer);
	ListCell   *cell;

	foreach(cell, slice->keys.len > 0 ? groups : NIL)
		add_parts(slice, &table->transfer, lfirst(cell));
	if (slice->nsought < slice->count)
		items->cursor = slice->rows[slice->nsought].start;
	look_up_parents(table, slice, groups, reshaper);
	for (AssembledRow *row = slice->rows; row < slice->rows + slice->nsought; row++)
	{
		if (row->row == NULL)
			parcels_add(parcels, table->shadows, &row->origin, NULL);
		else if (is_complete(row, groups))
		{
			int			home = reshape(reshaper, row->row);

			parcels_add(parcels, target->homes[home].holders, &row->origin, reshaper->result);
		}
	}
	reshaper_end(reshaper);
	return parcels;
}

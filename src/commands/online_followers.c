/*
 * online_followers.c
 *		Finding the unchanged rows that must move because their parents have.
 *
 * Parents are swept first.  Where a key has passed to a row with another home, its
 * children become suspects, which their own sweep places under both snapshots.  A far
 * parent's site reports that as a departure: the children's relocation, and the key.
 */
#include "postgres.h"

#include "access/tupconvert.h"
#include "commands/online_steps.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"

/* A table whose rows follow the swept one's. */
typedef struct Follower
{
	SiteMove   *move;
	int			number;			/* of its relocation */
	SuspectRows *suspects;
	KeyReader	key;
	RowCodec   *codec;			/* of that */
	KeySearch  *parents;
	HomeFinder	homes;			/* of those */
	KeySearch  *children;		/* NULL if it has no index for that */
	StringInfo	departures;		/* NULL unless its parents are far */
	TupleConversionMap *map;	/* from the swept partition's rows, or NULL */
	TupleTableSlot *converted;
} Follower;

static Follower *
follower_begin(SiteMove *move, int number, GlobalTable *swept)
{
	Relocation *relocation = list_nth(move->relocations, number);
	GlobalTable *child = table_require(relocation->transfer.target);
	Follower   *follower = palloc0(sizeof(Follower));
	ForeignKey *key = table_parent_key(child);

	follower->move = move;
	follower->number = number;
	follower->suspects = &relocation->suspects;
	key_reader_init(&follower->key, &key->parent);
	follower->codec = codec_create(key->parent.desc, false);
	follower->parents = key_search_begin(&key->parent, key->parent.operand_types, move->now);
	home_finder_init(&follower->homes, child->parent, move->now);
	if (OidIsValid(key->child.index))
		follower->children = key_search_begin(&key->child, key->parent.operand_types, move->now);
	else if (follower->suspects->parents.key == NULL)
	{
		key_batch_init(&follower->suspects->parents, &key->parent);
		follower->suspects->parents.context = move->pass_context;
	}
	follower->map = convert_tuples_by_name(swept->desc, child->parent->desc);
	follower->converted = empty_row(child->parent);
	return follower;
}

List *
followers_begin(SiteMove *move, GlobalTable *swept, Lookup *lookup, StringInfo departures)
{
	List	   *followers = NIL;
	ListCell   *cell;

	foreach(cell, move->before ? move->relocations : NIL)
	{
		GlobalTable *child = table_require(((Relocation *) lfirst(cell))->transfer.target);
		Follower   *follower;

		if (!child->follows_parent || !list_member_oid(child->parent->leaves, swept->relid))
			continue;
		follower = follower_begin(move, foreach_current_index(cell), swept);
		follower->homes.far = lookup ? &lookup->far : NULL;
		follower->departures = table_with_far_parents(child) == child ? departures : NULL;
		followers = lappend(followers, follower);
	}
	return followers;
}

/* Of the key that was read last. */
static void
suspect_children(Follower *follower)
{
	SuspectRows *suspects = follower->suspects;

	if (follower->children == NULL)
	{
		key_batch_add(&suspects->parents, follower->key.values, follower->key.isnull, NO_HOME);
		return;
	}
	key_search_start(follower->children, follower->key.values, follower->key.isnull);
	while (key_search_next(follower->children))
	{
		MemoryContext caller = MemoryContextSwitchTo(follower->move->pass_context);

		suspects->blocks = bms_add_member(suspects->blocks,
										  (int) ItemPointerGetBlockNumber(&follower->children->stored->tts_tid));
		MemoryContextSwitchTo(caller);
	}
}

/* A parent that has left this site has taken its children along, unless they are far. */
static bool
key_has_left(Follower *follower, int home)
{
	key_search_start(follower->parents, follower->key.values, follower->key.isnull);
	if (!key_search_next(follower->parents))
		return follower->departures != NULL;
	return home_of_row(&follower->homes, follower->parents->row) != home;
}

static void
warn_follower(Follower *follower, TupleTableSlot *row, int home)
{
	if (follower->map != NULL)
		row = execute_attr_map_slot(follower->map->attrMap, row, follower->converted);
	if (key_read(&follower->key, row) > 0 || (home != NO_HOME && !key_has_left(follower, home)))
		return;
	if (follower->departures == NULL)
		suspect_children(follower);
	else
	{
		pq_sendint32(follower->departures, follower->number);
		codec_put(follower->codec, follower->departures, follower->key.values, follower->key.isnull);
	}
}

void
warn_followers(List *followers, TupleTableSlot *row, int home)
{
	ListCell   *cell;

	foreach(cell, followers)
	{
		/* An index scan allocates what it keeps as it goes. */
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(lfirst(cell)));

		warn_follower(lfirst(cell), row, home);
		MemoryContextSwitchTo(caller);
	}
}

void
followers_end(List *followers)
{
	ListCell   *cell;

	foreach(cell, followers)
	{
		Follower   *follower = lfirst(cell);

		key_search_end(follower->parents);
		home_finder_end(&follower->homes);
		if (follower->children != NULL)
			key_search_end(follower->children);
	}
}

static Follower *
get_follower(StringInfo in, List *followers)
{
	int			number = get_number(in, sizeof(int32), INT_MAX);
	ListCell   *cell;

	foreach(cell, followers)
	{
		if (((Follower *) lfirst(cell))->number == number)
			return lfirst(cell);
	}
	raise_malformed("departure");
}

/* The body has departures from the relocation's table. */
void
follow_parents(Call *call, SiteMove *move, Relocation *relocation)
{
	List	   *followers = followers_begin(move, table_require(relocation->transfer.target), NULL, NULL);

	while (buffer_has_more(call->body))
	{
		Follower   *follower = get_follower(call->body, followers);

		CHECK_FOR_INTERRUPTS();
		codec_get(follower->codec, call->body, follower->key.values, follower->key.isnull);
		suspect_children(follower);
	}
	followers_end(followers);
}

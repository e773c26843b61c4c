/*
 * online_followers.c
 *		Finding the unchanged rows that must be sent again, as their parents or other parts have changed.
 *
 * Parents are swept first.  Where a key has passed to a row with another home, its
 * children become suspects, which their own sweep places under both snapshots.  A far
 * parent's site reports that as a departure: the children's relocation, and the key.
 * The site of a watched group does the same for every part that changes.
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
	KeySearch  *parents;		/* NULL if the swept rows are parts */
	HomeFinder	homes;			/* of those */
	KeySearch  *children;		/* NULL if it has no index for that */
	StringInfo	departures;		/* NULL if its rows are stored with the swept
								 * ones */
	TupleConversionMap *map;	/* from the swept partition's rows, or NULL */
	TupleTableSlot *converted;
} Follower;

/* "key" is in the swept rows, and "reference" in the follower's. */
static Follower *
follower_begin(SiteMove *move, int number, KeyColumns *key, const KeyColumns *reference)
{
	Follower   *follower = palloc0(sizeof(Follower));

	follower->move = move;
	follower->number = number;
	follower->suspects = &((Relocation *) list_nth(move->relocations, number))->suspects;
	key_reader_init(&follower->key, key);
	follower->codec = codec_create(key->desc, false);
	if (OidIsValid(reference->index))
		follower->children = key_search_begin(reference, key->operand_types, move->now);
	else if (follower->suspects->parents.key == NULL)
	{
		key_batch_init(&follower->suspects->parents, key);
		follower->suspects->parents.context = move->pass_context;
	}
	return follower;
}

static Follower *
child_begin(SiteMove *move, int number, GlobalTable *swept, Lookup *lookup)
{
	const Transfer *transfer = &((Relocation *) list_nth(move->relocations, number))->transfer;
	GlobalTable *child = table_require(transfer->target);
	KeyColumns *key = &table_parent_key(child)->parent;
	Follower   *follower = follower_begin(move, number, key, reference_in_source(transfer));

	follower->parents = key_search_begin(key, key->operand_types, move->now);
	home_finder_init(&follower->homes, child->parent, move->now);
	follower->homes.far = lookup ? &lookup->far : NULL;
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
		const Transfer *transfer = &((Relocation *) lfirst(cell))->transfer;
		GlobalTable *target = table_require(transfer->target);
		Follower   *follower;

		if (watches_group(transfer, swept->relid))
			follower = follower_begin(move, foreach_current_index(cell), key_of_group(swept->relid),
									  key_of_group(transfer->source));
		else if (target->follows_parent && list_member_oid(target->parent->leaves, swept->relid))
			follower = child_begin(move, foreach_current_index(cell), swept, lookup);
		else
			continue;
		if (follower->parents == NULL || table_with_far_parents(target) == target)
			follower->departures = departures;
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
		diff_add_suspect(follower->move, suspects, &follower->children->stored->tts_tid);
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

		if (follower->parents != NULL)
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

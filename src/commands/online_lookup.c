/*
 * online_lookup.c
 *		Placing rows by parents that are at other sites.
 *
 * A source goes through each batch of versions twice.  The first time it notes a question
 * for every parent that it needs: under which snapshot, and the key.  The calling site puts
 * those to the parents' sites, whose snapshots are of the same cuts.  The second time the
 * source needs the same parents in the same order, and has a home for each.
 */
#include "postgres.h"

#include "commands/movement.h"
#include "commands/online_steps.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"

GlobalTable *
table_with_far_parents(GlobalTable *table)
{
	for (; table->follows_parent; table = table->parent)
	{
		GlobalTable *old = old_table(table->relid);

		if (old != NULL && !is_derived_by(old, table->layout.parent_key))
			return table;
	}
	return NULL;
}

static int
home_of_far_parent(FarParents *far, const KeyReader *reference)
{
	Lookup	   *lookup = (Lookup *) far;

	if (lookup->questions == NULL)
		return get_number(lookup->answers, sizeof(int16), lookup->nhomes);
	pq_sendbyte(lookup->questions, lookup->is_of_before);
	codec_put(lookup->codec, lookup->questions, reference->values, reference->isnull);
	return 0;
}

Lookup *
lookup_begin(GlobalTable *target, StringInfo answers, bool is_of_before)
{
	GlobalTable *child = table_with_far_parents(target);
	Lookup	   *lookup;

	if (child == NULL)
		return NULL;
	lookup = palloc0(sizeof(Lookup));
	lookup->far.relid = child->parent->relid;
	lookup->far.home_of = home_of_far_parent;
	lookup->nhomes = child->nhomes;
	lookup->is_of_before = is_of_before;
	lookup->codec = codec_create(table_parent_key(child)->child.desc, false);
	lookup->answers = answers;
	return lookup;
}

/* Only one site has each parent to send, and the others say 0.  That is also the home of a row with none. */
void
look_up_homes(const MovedTable *table, const StringInfoData *questions, StringInfo answers)
{
	List	   *requests = take_step_for(table->transfer.target, ONLINE_FIND_HOMES, table->parents, questions);
	ListCell   *cell;

	resetStringInfo(answers);
	while (requests != NIL && buffer_has_more(request_reply(linitial(requests))))
	{
		int			home = 0;

		foreach(cell, requests)
			home |= get_number(request_reply(lfirst(cell)), sizeof(int16), MAX_FRAGMENTS);
		pq_sendint16(answers, home);
	}
}

void
find_homes(Call *call, SiteMove *move, Relocation *relocation)
{
	GlobalTable *child = table_with_far_parents(table_require(relocation->transfer.target));
	int			nsnapshots = move->before ? 2 : 1;
	KeySearch  *searches[2];
	HomeFinder	finders[2];
	const ForeignKey *key;
	RowCodec   *codec;

	require_well_formed(child != NULL && old_table(child->parent->relid) != NULL, "move");
	key = table_parent_key(child);
	codec = codec_create(key->child.desc, false);
	for (int i = 0; i < nsnapshots; i++)
	{
		Snapshot	snapshot = i == 0 ? move->now : move->before;

		searches[i] = key_search_begin(&key->parent, key->child.operand_types, snapshot);
		home_finder_init(&finders[i], old_table(child->parent->relid), snapshot);
	}
	while (buffer_has_more(call->body))
	{
		int			i = get_number(call->body, 1, nsnapshots);
		Datum		values[INDEX_MAX_KEYS];
		bool		isnull[INDEX_MAX_KEYS];
		int			home;

		CHECK_FOR_INTERRUPTS();
		codec_get(codec, call->body, values, isnull);
		key_search_start(searches[i], values, isnull);
		home = key_search_next(searches[i]) ? home_sent_from_here(&finders[i], searches[i]->row) : NO_HOME;
		pq_sendint16(call->reply, Max(home, 0));
	}
	for (int i = 0; i < nsnapshots; i++)
	{
		home_finder_end(&finders[i]);
		key_search_end(searches[i]);
	}
}

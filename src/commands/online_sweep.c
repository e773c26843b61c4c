/*
 * online_sweep.c
 *		Finding the rows that differ between two snapshots, and where they are to go.
 *
 * A site copies the rows that it keeps from its own table.  Those that are new to a site
 * come from their old primary.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/visibilitymap.h"
#include "commands/movement.h"
#include "commands/online.h"
#include "compat.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"

/* One request ends with the block that reaches either. */
#define REPLY_SIZE (1024 * 1024)
#define CHANGES_PER_REQUEST 50000

/* The homes of rows as one snapshot shows them and their parents. */
typedef struct Viewpoint
{
	HomeFinder	old_homes;
	HomeFinder	new_homes;
} Viewpoint;

/* A table whose rows follow the swept one's. */
typedef struct Follower
{
	Relocation *relocation;
	KeyReader	key;
	KeySearch  *parents;
} Follower;

typedef struct Sweep
{
	const SiteMove *move;
	Relocation *relocation;
	Relation	rel;
	GlobalTable *old;			/* NULL if the table was not global */
	GlobalTable *new;
	Viewpoint	before;
	Viewpoint	now;
	List	   *followers;

	TupleTableSlot *row;
	RowCodec   *codec;
	ShadowWriter *writer;		/* may be NULL */
	StringInfo	reply;
	uint32		changed;
	MemoryContext context;
	MemoryContext row_context;
} Sweep;

typedef struct Version
{
	HeapTupleData tuple;
	bool		was_visible;
	bool		is_visible;
} Version;

static int
new_home(Sweep *sweep, Viewpoint *viewpoint, TupleTableSlot *row)
{
	int			home = new_home_of(&viewpoint->new_homes, sweep->rel, row);

	return home == UNKNOWN_HOME ? 0 : home;
}

/* The sites whose shadows get the current row from this site. */
static SiteSet
recipients(Sweep *sweep, Viewpoint *viewpoint)
{
	int			here = local_site();
	SiteSet		holders = sweep->new->homes[new_home(sweep, viewpoint, sweep->row)].holders;
	Home		old = {.first = here,.holders = SITE_BIT(here)};

	if (sweep->old != NULL)
		old = sweep->old->homes[home_of_stored_row(&viewpoint->old_homes, sweep->row)];
	return holders & (SITE_BIT(here) | (old.first == here ? ~old.holders : 0));
}

static void
put_item(Sweep *sweep, SiteSet sites, SweptKind kind)
{
	StringInfo	reply = sweep->reply;
	uint32		length;
	int			start;

	if (sites == 0)
		return;
	pq_sendint64(reply, sites);
	pq_sendbyte(reply, kind);
	put_tid(reply, &sweep->row->tts_tid);
	pq_sendint32(reply, 0);
	start = reply->len;
	if (kind != SWEPT_GONE)
		codec_put_row(sweep->codec, reply, sweep->row);
	length = pg_hton32(reply->len - start);
	memcpy(reply->data + start - sizeof(length), &length, sizeof(length));
	if (kind == SWEPT_COUNTED)
		reply->len = start;
}

static void
keep_row(Sweep *sweep)
{
	TupleTableSlot *copy = shadow_next_row(sweep->writer);

	slot_getallattrs(sweep->row);
	for (int i = 0; i < sweep->new->desc->natts; i++)
	{
		copy->tts_values[i] = sweep->row->tts_values[i];
		copy->tts_isnull[i] = sweep->row->tts_isnull[i] || TupleDescAttr(sweep->new->desc, i)->attisdropped;
	}
	ExecMaterializeSlot(ExecStoreVirtualTuple(copy));
	shadow_insert(sweep->writer, &sweep->row->tts_tid);
}

static void
add_row(Sweep *sweep)
{
	SiteSet		sites = recipients(sweep, &sweep->now);

	put_item(sweep, sites & other_sites(), sweep->move->only_counts ? SWEPT_COUNTED : SWEPT_ROW);
	if (sweep->writer != NULL && SITE_IN(local_site(), sites))
		keep_row(sweep);
	sweep->changed++;
}

/* If its key has passed to a row with another home, its children must go there too. */
static void
warn_followers(Sweep *sweep)
{
	ListCell   *cell;

	foreach(cell, sweep->followers)
	{
		Follower   *follower = lfirst(cell);
		MemoryContext caller;
		bool		found;

		if (follower->relocation->parents_moved || key_read(&follower->key, sweep->row) > 0)
			continue;

		/* The index scan allocates what it keeps as it goes. */
		caller = MemoryContextSwitchTo(sweep->context);
		key_search_start(follower->parents, follower->key.values, follower->key.isnull);
		found = key_search_next(follower->parents);
		MemoryContextSwitchTo(caller);
		follower->relocation->parents_moved = found &&
			new_home(sweep, &sweep->now, follower->parents->row) != new_home(sweep, &sweep->before, sweep->row);
	}
}

static void
remove_row(Sweep *sweep)
{
	SiteSet		sites = recipients(sweep, &sweep->before);

	put_item(sweep, sites & other_sites(), SWEPT_GONE);
	if (sweep->writer != NULL && SITE_IN(local_site(), sites))
		shadow_delete(sweep->writer, &sweep->row->tts_tid);
	warn_followers(sweep);
	sweep->changed++;
}

static void
sweep_version(Sweep *sweep, Version *version, Buffer buffer)
{
	MemoryContext caller = MemoryContextSwitchTo(sweep->row_context);

	ExecStoreBufferHeapTuple(&version->tuple, sweep->row, buffer);
	if (version->was_visible != version->is_visible ||
		new_home(sweep, &sweep->before, sweep->row) != new_home(sweep, &sweep->now, sweep->row))
	{
		if (version->was_visible)
			remove_row(sweep);
		if (version->is_visible)
			add_row(sweep);
	}
	ExecClearTuple(sweep->row);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(sweep->row_context);
}

/* Those that may call for a change.  They stay in place while the buffer is pinned. */
static int
find_versions(const Sweep *sweep, Buffer buffer, Version *versions)
{
	Page		page = BufferGetPage(buffer);
	BlockNumber block = BufferGetBlockNumber(buffer);
	int			count = 0;
	OffsetNumber last;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	last = PageGetMaxOffsetNumber(page);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		ItemId		item = PageGetItemId(page, offset);
		Version    *version = &versions[count];

		if (!ItemIdIsNormal(item))
			continue;
		version->tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
		version->tuple.t_len = ItemIdGetLength(item);
		version->tuple.t_tableOid = RelationGetRelid(sweep->rel);
		ItemPointerSet(&version->tuple.t_self, block, offset);
		version->was_visible = sweep->move->before != NULL &&
			HeapTupleSatisfiesVisibility(&version->tuple, sweep->move->before, buffer);
		version->is_visible = HeapTupleSatisfiesVisibility(&version->tuple, sweep->move->now, buffer);
		if (version->was_visible != version->is_visible || (version->is_visible && sweep->relocation->parents_moved))
			count++;
	}
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return count;
}

/* Returns the block to go on from, if any.  One that is all visible looks the same to both snapshots. */
static BlockNumber
sweep_blocks(Sweep *sweep, BlockNumber block)
{
	BlockNumber nblocks = RelationGetNumberOfBlocks(sweep->rel);
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	bool		may_skip = sweep->move->before != NULL && !sweep->relocation->parents_moved;
	Buffer		map = InvalidBuffer;
	Version		versions[MaxHeapTuplesPerPage];

	for (; block < nblocks && sweep->reply->len < REPLY_SIZE && sweep->changed < CHANGES_PER_REQUEST; block++)
	{
		Buffer		buffer;
		int			count;

		CHECK_FOR_INTERRUPTS();
		if (may_skip && VM_ALL_VISIBLE(sweep->rel, block, &map))
			continue;
		buffer = ReadBufferExtended(sweep->rel, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
		count = find_versions(sweep, buffer, versions);
		for (int i = 0; i < count; i++)
			sweep_version(sweep, &versions[i], buffer);
		ReleaseBuffer(buffer);
	}
	if (BufferIsValid(map))
		ReleaseBuffer(map);
	return block < nblocks ? block : InvalidBlockNumber;
}

static void
begin_followers(Sweep *sweep)
{
	ListCell   *cell;

	foreach(cell, sweep->move->before ? sweep->move->relocations : NIL)
	{
		GlobalTable *child = table_require(((Relocation *) lfirst(cell))->relid);
		const KeyColumns *key;
		Follower   *follower;

		if (!child->follows_parent || child->parent->relid != sweep->new->relid)
			continue;
		key = &table_parent_key(child)->parent;
		follower = palloc(sizeof(Follower));
		follower->relocation = lfirst(cell);
		key_reader_init(&follower->key, key);
		follower->parents = key_search_begin(key, key->operand_types, sweep->move->now);
		sweep->followers = lappend(sweep->followers, follower);
	}
}

static void
viewpoint_init(Viewpoint *viewpoint, const Sweep *sweep, Snapshot snapshot)
{
	home_finder_init(&viewpoint->old_homes, sweep->old, snapshot);
	home_finder_init(&viewpoint->new_homes, sweep->new, snapshot);
}

static void
viewpoint_end(Viewpoint *viewpoint)
{
	home_finder_end(&viewpoint->old_homes);
	home_finder_end(&viewpoint->new_homes);
}

void
sweep_table(const SiteMove *move, Relocation *relocation, BlockNumber block, StringInfo reply)
{
	Sweep		sweep = {move, relocation, table_open(relocation->relid, NoLock), old_table(relocation->relid),
	table_require(relocation->relid)};
	int			start = reply->len;
	uint32		header[2] = {0};
	ListCell   *cell;

	viewpoint_init(&sweep.before, &sweep, move->before);
	viewpoint_init(&sweep.now, &sweep, move->now);
	begin_followers(&sweep);
	sweep.row = table_slot_create(sweep.rel, NULL);
	sweep.codec = codec_create(RelationGetDescr(sweep.rel), false);
	sweep.writer = relocation->shadow ? shadow_writer_begin(relocation->shadow, local_site()) : NULL;
	sweep.reply = reply;
	sweep.context = CurrentMemoryContext;
	sweep.row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row", ALLOCSET_DEFAULT_SIZES);

	appendBinaryStringInfo(reply, (char *) header, sizeof(header));
	header[0] = pg_hton32(sweep_blocks(&sweep, block));
	header[1] = pg_hton32(sweep.changed);
	memcpy(reply->data + start, header, sizeof(header));

	if (sweep.writer != NULL)
		shadow_writer_end(sweep.writer);
	foreach(cell, sweep.followers)
		key_search_end(((Follower *) lfirst(cell))->parents);
	viewpoint_end(&sweep.before);
	viewpoint_end(&sweep.now);
	ExecDropSingleTupleTableSlot(sweep.row);
	table_close(sweep.rel, NoLock);
}

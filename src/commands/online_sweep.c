/*
 * online_sweep.c
 *		Finding the rows that differ between two snapshots, and where they are to go.
 *
 * A site copies the rows that it keeps from its own table.  Those that are new to a site,
 * or of which its copy may lag, come from their old primary.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tupconvert.h"
#include "access/visibilitymap.h"
#include "commands/movement.h"
#include "commands/online_steps.h"
#include "compat.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"

/* One request ends with the block that reaches either. */
#define PARCEL_BYTES ((Size) 4 * 1024 * 1024)
#define CHANGES_PER_REQUEST 200000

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
	HomeFinder	homes;			/* of those */
	KeySearch  *children;		/* NULL if it has no index for that */
	TupleConversionMap *map;	/* from the swept partition's rows, or NULL */
	TupleTableSlot *converted;
} Follower;

typedef struct Sweep
{
	const SiteMove *move;
	Relocation *relocation;
	Relation	rel;
	GlobalTable *old;			/* the source; NULL if it was not global */
	GlobalTable *new;			/* the target */
	Viewpoint	before;
	Viewpoint	now;
	List	   *followers;

	TupleTableSlot *row;
	TupleTableSlot *shaped;		/* as it is sent; see new_home */
	Reshaper   *reshaper;		/* these three may be NULL */
	ColumnGroup *group;
	TupleTableSlot *whole_row;
	ShadowWriter *writer;		/* and so may this */
	Parcels    *parcels;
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

/* That of the current row, which it leaves in "shaped". */
static int
new_home(Sweep *sweep, Viewpoint *viewpoint)
{
	int			home;

	if (sweep->reshaper == NULL)
	{
		home = new_home_of(&viewpoint->new_homes, sweep->rel, sweep->row);
		return home == UNKNOWN_HOME ? 0 : home;
	}
	if (sweep->group != NULL)
		add_part(sweep->whole_row, sweep->group, sweep->row);
	home = reshape(sweep->reshaper, sweep->group ? sweep->whole_row : sweep->row);
	sweep->shaped = sweep->reshaper->result;
	return home;
}

/* The sites that this one is to give the current row, if they are to have it; none if its copy may lag. */
static SiteSet
dependents(Sweep *sweep, Viewpoint *viewpoint)
{
	int			here = local_site();
	const Home *home;
	int			number;

	if (sweep->old == NULL)
		return ANY_SITE;

	/* A replica may have lost a row's parent before the row. */
	number = known_home_of_row(&viewpoint->old_homes, sweep->row);
	if (number == NO_HOME && sweep->old->lagging_homes != NULL)
		return 0;
	home = &sweep->old->homes[Max(number, 0)];
	if (sending_copy(home) == here)
		return SITE_BIT(here) | ~current_copies(home);
	if (sweep->relocation->transfer.is_assembled || SITE_IN(here, home->holders & ~current_copies(home)))
		return 0;
	return SITE_BIT(here);
}

static void
keep_row(Sweep *sweep)
{
	TupleTableSlot *copy = shadow_next_row(sweep->writer);

	slot_getallattrs(sweep->shaped);
	for (int i = 0; i < sweep->new->desc->natts; i++)
	{
		copy->tts_values[i] = sweep->shaped->tts_values[i];
		copy->tts_isnull[i] = sweep->shaped->tts_isnull[i] || TupleDescAttr(sweep->new->desc, i)->attisdropped;
	}
	ExecMaterializeSlot(ExecStoreVirtualTuple(copy));
	shadow_insert(sweep->writer, &sweep->row->tts_tid);
}

static void
suspect_children(Follower *follower)
{
	Relocation *relocation = follower->relocation;

	relocation->all_are_suspect = follower->children == NULL;
	if (relocation->all_are_suspect)
		return;
	key_search_start(follower->children, follower->key.values, follower->key.isnull);
	while (key_search_next(follower->children))
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(relocation));

		relocation->suspect_blocks = bms_add_member(relocation->suspect_blocks,
													(int) ItemPointerGetBlockNumber(&follower->children->row->tts_tid));
		MemoryContextSwitchTo(caller);
	}
}

/* If its key has passed to a row with another home, its children must go there too. */
static void
warn_followers(Sweep *sweep, int home)
{
	ListCell   *cell;

	foreach(cell, sweep->followers)
	{
		Follower   *follower = lfirst(cell);
		TupleTableSlot *row = sweep->row;
		MemoryContext caller;

		if (follower->map != NULL)
			row = execute_attr_map_slot(follower->map->attrMap, row, follower->converted);
		if (follower->relocation->all_are_suspect || key_read(&follower->key, row) > 0)
			continue;

		/* The index scan allocates what it keeps as it goes. */
		caller = MemoryContextSwitchTo(sweep->context);
		key_search_start(follower->parents, follower->key.values, follower->key.isnull);
		if (key_search_next(follower->parents) && home_of_row(&follower->homes, follower->parents->row) != home)
			suspect_children(follower);
		MemoryContextSwitchTo(caller);
	}
}

/* The current row has come, or gone. */
static void
pass_on_row(Sweep *sweep, bool has_come)
{
	Viewpoint  *viewpoint = has_come ? &sweep->now : &sweep->before;
	ItemPointer origin = &sweep->row->tts_tid;
	SiteSet		sites = dependents(sweep, viewpoint);
	int			home;

	if (sites == 0)
		return;
	sweep->changed++;
	if (sweep->relocation->transfer.is_assembled)
	{
		parcels_add(sweep->parcels, SITE_BIT(local_site()), origin, has_come ? sweep->row : NULL);
		return;
	}
	home = new_home(sweep, viewpoint);
	sites &= sweep->new->homes[home].holders;
	parcels_add(sweep->parcels, sites & other_sites(), origin, has_come ? sweep->shaped : NULL);
	if (sweep->writer != NULL && SITE_IN(local_site(), sites))
	{
		if (has_come)
			keep_row(sweep);
		else
			shadow_delete_known(sweep->writer, origin);
	}
	if (!has_come)
		warn_followers(sweep, home);
}

static void
sweep_version(Sweep *sweep, Version *version, Buffer buffer)
{
	MemoryContext caller = MemoryContextSwitchTo(sweep->row_context);

	ExecStoreBufferHeapTuple(&version->tuple, sweep->row, buffer);
	if (version->was_visible != version->is_visible ||
		(dependents(sweep, &sweep->now) != 0 && new_home(sweep, &sweep->before) != new_home(sweep, &sweep->now)))
	{
		if (version->was_visible)
			pass_on_row(sweep, false);
		if (version->is_visible)
			pass_on_row(sweep, true);
	}
	ExecClearTuple(sweep->row);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(sweep->row_context);
}

static bool
is_suspect(const Sweep *sweep, BlockNumber block)
{
	const Relocation *relocation = sweep->relocation;

	return relocation->all_are_suspect ||
		(relocation->suspect_blocks != NULL && bms_is_member((int) block, relocation->suspect_blocks));
}

/* Those that may call for a change.  They stay in place while the buffer is pinned. */
static int
find_versions(const Sweep *sweep, Buffer buffer, Version *versions)
{
	Page		page = BufferGetPage(buffer);
	BlockNumber block = BufferGetBlockNumber(buffer);
	bool		takes_unchanged = is_suspect(sweep, block);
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
		if (version->was_visible != version->is_visible || (version->is_visible && takes_unchanged))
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
	Buffer		map = InvalidBuffer;
	Version		versions[MaxHeapTuplesPerPage];

	for (; block < nblocks && sweep->parcels->size < PARCEL_BYTES && sweep->changed < CHANGES_PER_REQUEST; block++)
	{
		Buffer		buffer;
		int			count;

		CHECK_FOR_INTERRUPTS();
		if (sweep->move->before != NULL && !is_suspect(sweep, block) && VM_ALL_VISIBLE(sweep->rel, block, &map))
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
		GlobalTable *child = table_require(((Relocation *) lfirst(cell))->transfer.target);
		const ForeignKey *key;
		Follower   *follower;

		if (!child->follows_parent || !list_member_oid(child->parent->leaves, sweep->new->relid))
			continue;
		key = table_parent_key(child);
		follower = palloc(sizeof(Follower));
		follower->relocation = lfirst(cell);
		key_reader_init(&follower->key, &key->parent);
		follower->parents = key_search_begin(&key->parent, key->parent.operand_types, sweep->move->now);
		follower->children = !OidIsValid(key->child.index) ? NULL :
			key_search_begin(&key->child, key->parent.operand_types, sweep->move->now);
		home_finder_init(&follower->homes, child->parent, sweep->move->now);
		follower->map = convert_tuples_by_name(sweep->new->desc, child->parent->desc);
		follower->converted = empty_row(child->parent);
		sweep->followers = lappend(sweep->followers, follower);
	}
}

static void
end_follower(Follower *follower)
{
	key_search_end(follower->parents);
	home_finder_end(&follower->homes);
	if (follower->children != NULL)
		key_search_end(follower->children);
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

static void
begin_reshaping(Sweep *sweep, const Transfer *transfer)
{
	sweep->shaped = sweep->row;
	if (transfer->source == transfer->target || transfer->is_assembled)
		return;
	sweep->reshaper = reshaper_begin(transfer);
	sweep->group = source_group(transfer);
	sweep->whole_row = empty_row(sweep->reshaper->table);
}

BlockNumber
sweep_table(const SiteMove *move, Relocation *relocation, BlockNumber block, Parcels *parcels, uint32 *changed)
{
	const Transfer *transfer = &relocation->transfer;
	Sweep		sweep = {move, relocation, table_open(transfer->source, NoLock), old_table(transfer->source),
	table_require(transfer->target)};
	ListCell   *cell;

	viewpoint_init(&sweep.before, &sweep, move->before);
	viewpoint_init(&sweep.now, &sweep, move->now);
	begin_followers(&sweep);
	sweep.row = table_slot_create(sweep.rel, NULL);
	begin_reshaping(&sweep, transfer);
	sweep.writer = relocation->shadow ? shadow_writer_begin(relocation->shadow, local_site()) : NULL;
	sweep.parcels = parcels;
	sweep.context = CurrentMemoryContext;
	sweep.row_context = AllocSetContextCreate(CurrentMemoryContext, "ddb row", ALLOCSET_DEFAULT_SIZES);

	block = sweep_blocks(&sweep, block);
	*changed = sweep.changed;

	if (sweep.writer != NULL)
		shadow_writer_end(sweep.writer);
	if (sweep.reshaper != NULL)
		reshaper_end(sweep.reshaper);
	foreach(cell, sweep.followers)
		end_follower(lfirst(cell));
	viewpoint_end(&sweep.before);
	viewpoint_end(&sweep.now);
	ExecDropSingleTupleTableSlot(sweep.row);
	table_close(sweep.rel, NoLock);
	return block;
}

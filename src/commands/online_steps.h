/*
 * online_steps.h
 *		What the files of an online move share; online.h has the idea.
 */
#ifndef DDB_ONLINE_STEPS_H
#define DDB_ONLINE_STEPS_H

#include "access/htup_details.h"
#include "commands/online.h"
#include "commands/reshape.h"
#include "commands/sequence_marks.h"
#include "commands/shadow.h"
#include "executor/key_batch.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"
#include "utils/hsearch.h"

/* The body of REQUEST_ONLINE begins with one of these. */
typedef enum OnlineStep
{
	ONLINE_MEASURE,
	ONLINE_BEGIN,
	ONLINE_NEXT_PASS,
	ONLINE_SWEEP,
	ONLINE_FIND_PARTS,
	ONLINE_FIND_HOMES,
	ONLINE_FOLLOW,
	ONLINE_CHECK_KEYS,
	ONLINE_STORE,
	ONLINE_INDEX,
	ONLINE_FINISH,
	ONLINE_SWITCH,
	ONLINE_STEPS
} OnlineStep;

/* A reply ends with the row that makes it this large. */
#define REPLY_BYTES (4 * 1024 * 1024)

extern Request *step_request(int site, OnlineStep step);

/* Send "body" to "sites", unless it is empty, for a step that concerns one table.  Returns the requests, answered. */
extern List *take_step_for(Oid target, OnlineStep step, SiteSet sites, const StringInfoData *body);

/* One part of a message. */
static inline void
put_buffer(StringInfo out, const StringInfoData *buffer)
{
	put_bytes(out, buffer->data, buffer->len);
}

static inline StringInfoData
get_buffer(StringInfo in)
{
	int			length;
	const char *data = get_bytes(in, &length);

	return reading_buffer(data, length);
}

static inline bool
is_derived_by(const GlobalTable *table, const char *key)
{
	return table->parent != NULL && strcmp(table->layout.parent_key, key) == 0;
}

static inline KeyColumns *
key_of_group(Oid relid)
{
	return &table_primary_key(table_require(relid))->key;
}

/* The copies that a move relies on.  The others are sent all their rows again. */
static inline SiteSet
current_copies(const Home *home)
{
	return home->replication == REPLICATE_MERGE ? SITE_BIT(home->first) : home->sites;
}

/* The one of those that sends rows. */
static inline int
sending_copy(const Home *home)
{
	return home->replication == REPLICATE_MERGE ? home->first : home->primary;
}

/* Of a stored row.  NULL if that cannot be told, as a replica may lose a row's parent before the row. */
static inline const Home *
present_home(HomeFinder *finder, TupleTableSlot *row)
{
	int			number = known_home_of_row(finder, row);

	return number == NO_HOME && finder->table->lagging_homes != NULL ? NULL : &finder->table->homes[Max(number, 0)];
}

/* Its number, if this site is the one to send the row; else NO_HOME. */
static inline int
home_sent_from_here(HomeFinder *finder, TupleTableSlot *row)
{
	const Home *home = present_home(finder, row);

	return home != NULL && sending_copy(home) == local_site() ? (int) (home - finder->table->homes) : NO_HOME;
}

/* A transfer, as the calling site leads it. */
typedef struct MovedTable
{
	Transfer	transfer;
	SiteSet		sources;
	SiteSet		shadows;
	SiteSet		parents;		/* that know the homes of its far parents */
	SiteSet		followers;		/* with rows that it has far parents or parts
								 * of */
	bool		is_adopted;		/* its sources' keys may clash */
	bool		unites_rows;	/* but equal rows count once */
	List	   *marks;			/* of its sequences, if they pay */
} MovedTable;

/* Unchanged rows that may have moved with their parents, or have other parts that changed, in this pass. */
typedef struct SuspectRows
{
	HTAB	   *addresses;		/* may be NULL */
	Bitmapset  *blocks;			/* of those */
	KeyBatch	parents;		/* instead, if no index finds their children */
	KeySorter  *sorter;			/* of those, once it is needed */
} SuspectRows;

/* A transfer at one site. */
typedef struct Relocation
{
	Transfer	transfer;
	Shadow	   *shadow;			/* NULL if this site keeps what it has */
	bool		unites_rows;
	SuspectRows suspects;
} Relocation;

/* A version of a row that one of a pass's snapshots shows and the other does not, or a suspect. */
typedef struct DiffEntry
{
	ItemPointerData address;
	bool		was_visible;
	bool		is_visible;
} DiffEntry;

#define VERSIONS_PER_BATCH 20000

/* How far the sweep of a table has got.  It may take many requests. */
typedef struct Diff
{
	BlockNumber next_block;
	int			ntaken;
	int			count;
	DiffEntry	versions[VERSIONS_PER_BATCH + MaxHeapTuplesPerPage];
} Diff;

typedef struct SiteMove
{
	List	   *relocations;	/* in the same order at all sites */
	bool		only_counts;
	Snapshot	before;			/* NULL in the first pass */
	Snapshot	now;
	MemoryContext pass_context;
	Diff		diff;
	StringInfoData answers;		/* for its versions; see online_lookup.c */
	File		stock;			/* of the last sweep, or 0 */
} SiteMove;

/*
 * online_parcel.c.  A parcel has the changes that one source has for one site, as items:
 * whether there is a row, its address at the source, and the row.  A row that is to be
 * assembled is in the source's own parcel, which the calling site takes.
 */
typedef struct Parcel
{
	int			rows;
	int			row_bytes;
	StringInfoData items;
} Parcel;

typedef struct Parcels
{
	RowCodec   *codec;
	bool		only_counts;
	MemoryContext context;
	StringInfoData item;
	SiteSet		sites;
	Size		size;
	Parcel		to[MAX_SITES];
} Parcels;

extern Parcels *parcels_create(TupleDesc desc, bool only_counts);

/* "row" is NULL for one that has gone. */
extern void parcels_add(Parcels *parcels, SiteSet sites, ItemPointer origin, TupleTableSlot *row);

/* Read an item up to its row, and return whether it has one. */
extern bool get_item(StringInfo in, ItemPointer origin);

/* Into a sweep's reply.  Large ones for "direct" go into a stock instead, which is returned; else 0. */
extern File put_parcels(StringInfo out, const Parcels *parcels, SiteSet direct);

/* What one request's share of a sweep comes up with. */
typedef struct Findings
{
	uint32		changed;
	Parcels    *parcels;
	StringInfoData questions;	/* for look_up_homes */
	StringInfoData departures;	/* for follow_parents */
	List	   *key_lists;		/* NIL unless the table is adopted */
	List	   *marks;
} Findings;

/* online_plan.c: MovedTables for stored changes, parents first. */
extern List *plan_moves(List *changes);

/* online_delivery.c: one pass over a table, at all its sources.  Returns how many changes they found. */
extern int64 sweep_sources(const MovedTable *table, bool only_counts, SiteSet detours[MAX_SITES]);

/* online_sweep.c: do some of a pass.  False once the table is done. */
extern bool sweep_table(SiteMove *move, Relocation *relocation, Findings *findings);

/* online_diff.c: reads a relocation's source, for one request. */
typedef struct DiffScan DiffScan;

extern DiffScan *diff_begin(SiteMove *move, Relocation *relocation, Relation source);

/* Replace the move's versions with "wanted" or a few more.  False, and ready for another table, if none is left. */
extern bool diff_find_more(DiffScan *scan, int wanted);

/* The slot is the scan's. */
extern TupleTableSlot *diff_fetch(DiffScan *scan, const DiffEntry *version);
extern void diff_end(DiffScan *scan);

/* Before the scan. */
extern void diff_add_suspect(SiteMove *move, SuspectRows *suspects, ItemPointer address);

/*
 * online_lookup.c.  A table's parents are "far" if they are not stored with their children
 * yet.  This gives the table or its ancestor that has such parents; or NULL.
 */
extern GlobalTable *table_with_far_parents(GlobalTable *table);

/* For a HomeFinder under one of the pass's snapshots. */
typedef struct Lookup
{
	FarParents	far;
	int			nhomes;
	bool		is_of_before;
	RowCodec   *codec;
	StringInfo	answers;
	StringInfo	questions;		/* while it is set, they are only noted */
} Lookup;

/* NULL if the target needs none. */
extern Lookup *lookup_begin(GlobalTable *target, StringInfo answers, bool is_of_before);
extern void look_up_homes(const MovedTable *table, const StringInfoData *questions, StringInfo answers);
extern void find_homes(Call *call, SiteMove *move, Relocation *relocation);

/* online_followers.c: the tables whose rows follow those of "swept".  "lookup" is its own, under "now". */
extern List *followers_begin(SiteMove *move, GlobalTable *swept, Lookup *lookup, StringInfo departures);

/* The row has gone from "home"; or with NO_HOME, has changed its home or is a part that has changed. */
extern void warn_followers(List *followers, TupleTableSlot *row, int home);
extern void followers_end(List *followers);
extern void follow_parents(Call *call, SiteMove *move, Relocation *relocation);

/* online_adoption.c: gathers the keys of rows that have come, for the other sources to check. */
extern List *key_lists_create(const Relocation *relocation);
extern void key_lists_add(List *lists, TupleTableSlot *row, int home);
extern void put_key_lists(StringInfo out, List *lists);
extern void refuse_clashes(Call *call, SiteMove *move, Relocation *relocation);

/* online_assembly.c: complete some of "items", and return them as the target's. */
extern Parcels *assemble_rows(const MovedTable *table, StringInfo items, bool only_counts);
extern void find_parts(Call *call, SiteMove *move, Relocation *relocation);

/* online_choice.c */
extern void measure_tables(Call *call);
extern bool can_have_shadow(Relation rel);

#endif

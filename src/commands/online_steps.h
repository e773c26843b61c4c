/*
 * online_steps.h
 *		What the files of an online move share; online.h has the idea.
 */
#ifndef DDB_ONLINE_STEPS_H
#define DDB_ONLINE_STEPS_H

#include "commands/online.h"
#include "commands/reshape.h"
#include "commands/shadow.h"
#include "transaction/serve.h"
#include "transaction/site_sql.h"

/* The body of REQUEST_ONLINE begins with one of these. */
typedef enum OnlineStep
{
	ONLINE_MEASURE,
	ONLINE_BEGIN,
	ONLINE_NEXT_PASS,
	ONLINE_SWEEP,
	ONLINE_FIND_PARTS,
	ONLINE_STORE,
	ONLINE_INDEX,
	ONLINE_SWITCH,
	ONLINE_STEPS
} OnlineStep;

extern Request *step_request(int site, OnlineStep step);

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

/* A transfer, as the calling site leads it. */
typedef struct MovedTable
{
	Transfer	transfer;
	SiteSet		sources;
	SiteSet		shadows;
} MovedTable;

/* The same at one site. */
typedef struct Relocation
{
	Transfer	transfer;
	Shadow	   *shadow;			/* NULL if this site keeps what it has */

	/* Where unchanged rows may have moved with their parents, in this pass. */
	Bitmapset  *suspect_blocks;
	bool		all_are_suspect;
} Relocation;

typedef struct SiteMove
{
	List	   *relocations;
	bool		only_counts;
	Snapshot	before;			/* NULL in the first pass */
	Snapshot	now;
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

/* online_delivery.c: one pass over a table, at all its sources.  Returns how many changes they found. */
extern int64 sweep_sources(const MovedTable *table, bool only_counts, SiteSet detours[MAX_SITES]);

/* online_sweep.c: do some of a pass, from "block" on.  Returns the block to go on from, if any. */
extern BlockNumber sweep_table(const SiteMove *move, Relocation *relocation, BlockNumber block, Parcels *parcels,
							   uint32 *changed);

/* online_assembly.c: complete some of "items", and return them as the target's. */
extern Parcels *assemble_rows(const MovedTable *table, StringInfo items, bool only_counts);
extern void find_parts(Call *call, Snapshot snapshot);

/* online_choice.c */
extern void measure_tables(Call *call);

#endif

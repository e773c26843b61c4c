/*
 * batch.h
 *		Changed rows on their way from one copy to another.
 *
 * A batch takes a replica from one snapshot of its source to a later one, in one
 * transaction.  It travels in "parts", each of which is a series of sections: a kind,
 * a table and items.  An item states a row as it is, so applying it twice does no harm.
 */
#ifndef DDB_BATCH_H
#define DDB_BATCH_H

#include "catalog/table.h"
#include "lib/stringinfo.h"

#define PART_SIZE (256 * 1024)

/* An item of a section of CHANGED_KEYS begins with one of these. */
typedef enum ItemKind
{
	ITEM_ROW,
	ITEM_GONE,					/* a key, whose row this replica is not to
								 * have */
	ITEM_MERGED,				/* versions, and then the row */
	ITEM_KINDS
} ItemKind;

/* A part that is being written. */
typedef struct BatchPart
{
	StringInfoData bytes;
	Oid			relid;			/* these three are of its last section */
	char		kind;
	int			length_at;
} BatchPart;

extern void part_init(BatchPart *part);
extern void part_reset(BatchPart *part);

/* packing.c: turns the log's keys into items, as they are under a snapshot. */
typedef struct Packer Packer;

extern Packer *packer_begin(Oid relid, Snapshot snapshot);

/* Add to parts[site], for those of "sites" that it concerns, what one row of the log calls for. */
extern void pack_change(Packer *packer, char kind, StringInfo data, SiteSet sites, BatchPart **parts);

/* The keys so far may be packed again, as the replicas will have flushed them. */
extern void packer_forget_keys(Packer *packer);
extern void packer_end(Packer *packer);

/* receive.c */
extern void receive_init(void);

/* "read_at" is the source's clock when it had locked the tables, or 0 if the caller has. */
extern void apply_part(StringInfo part, int source, uint64 read_at);

/* Refuse the batches that were read before now.  The caller has locked the changed tables everywhere. */
extern void bar_earlier_batches(void);

/* merge.c: apply one ITEM_MERGED. */
typedef struct Merger Merger;
struct Applier;

extern Merger *merger_begin(GlobalTable *table, Relation rel, struct Applier *applier);
extern void merge_item(Merger *merger, StringInfo in);
extern void merger_end(Merger *merger);

#endif

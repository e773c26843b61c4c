/*
 * statistics_sample.c
 *		Summarizing this site's rows of a global table from a sample.
 *
 * PostgreSQL's own statistics will not do: they count replicas too, and cannot
 * tell whether two sites have the same values or different ones.
 */
#include "postgres.h"

#include <math.h>

#include "access/detoast.h"
#include "access/table.h"
#include "access/visibilitymap.h"
#include "catalog/partitions.h"
#include "catalog/placement.h"
#include "catalog/statistics_summary.h"
#include "compat.h"
#include "miscadmin.h"
#include "portability/instr_time.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/sampling.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#define SAMPLE_PAGES 10000
#define SAMPLE_ROWS 30000
#define SKETCH_SIZE 256
#define MAX_COMMON 100

/* So that the bounds of a small table are not a copy of it. */
#define MIN_BIN_ROWS 10

/* As in ANALYZE, a wider value is taken to be like no other. */
#define MAX_HASHED_WIDTH 1024

/* Sorting fewer hashes than this is too brief to time. */
#define MIN_TIMED 5000

typedef struct Sample
{
	HeapTuple  *rows;			/* in the order of the heap */
	int			nrows;
	double		fraction;		/* of all the rows that they stand for */
	double		pace;
	uint64		offered;
} Sample;

/* The leaves of a table are sampled as if their pages followed one another. */
typedef struct Heap
{
	Relation	rel;
	RowConverter converter;
	BlockNumber first_page;
	BlockNumber pages;
} Heap;

typedef struct PlacedBound
{
	double		bound;
	int			place;			/* in the heap's order */
} PlacedBound;

static int
compare_addresses(const void *a, const void *b)
{
	return ItemPointerCompare(&(*(const HeapTuple *) a)->t_self, &(*(const HeapTuple *) b)->t_self);
}

static int
compare_hashes(const void *a, const void *b)
{
	return (*(const uint32 *) a > *(const uint32 *) b) - (*(const uint32 *) a < *(const uint32 *) b);
}

static int
compare_bounds(const void *a, const void *b)
{
	const PlacedBound *x = a;
	const PlacedBound *y = b;

	return x->bound != y->bound ? (x->bound > y->bound ? 1 : -1) : x->place - y->place;
}

/* Each of the rows that are offered has the same chance to stay. */
static void
offer_row(Sample *sample, TupleTableSlot *row, BlockNumber page, pg_prng_state *random)
{
	uint64		offered = sample->offered++;
	uint64		place = offered < SAMPLE_ROWS ? (uint64) sample->nrows++ :
		pg_prng_uint64_range(random, 0, offered);

	if (place >= SAMPLE_ROWS)
		return;
	if (offered >= SAMPLE_ROWS)
		heap_freetuple(sample->rows[place]);
	sample->rows[place] = ExecCopySlotHeapTuple(row);
	ItemPointerSet(&sample->rows[place]->t_self, page, ItemPointerGetOffsetNumber(&row->tts_tid));
}

/* SnapshotSelf takes no predicate locks. */
static void
offer_block(Sample *sample, const Heap *heap, BlockNumber block, pg_prng_state *random)
{
	TupleTableSlot *row = table_slot_create(heap->rel, NULL);
	ItemPointerData first;
	ItemPointerData last;
	TableScanDesc scan;

	ItemPointerSet(&first, block, FirstOffsetNumber);
	ItemPointerSet(&last, block, MaxOffsetNumber);
	scan = table_beginscan_tidrange(heap->rel, SnapshotSelf, &first, &last);
	while (table_scan_getnextslot_tidrange(scan, ForwardScanDirection, row))
		offer_row(sample, convert_row(&heap->converter, row), heap->first_page + block, random);
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(row);
}

/* The seeds are fixed, so that only a change of rows changes the summary. */
static Sample
take_sample(const Heap *heap, BlockNumber pages)
{
	Sample		sample = {.rows = palloc(SAMPLE_ROWS * sizeof(HeapTuple))};
	BlockSamplerData blocks;
	BlockNumber nblocks = BlockSampler_Init(&blocks, pages, SAMPLE_PAGES, 0);
	pg_prng_state random;

	pg_prng_seed(&random, 0);
	while (BlockSampler_HasMore(&blocks))
	{
		BlockNumber block = BlockSampler_Next(&blocks);

		CHECK_FOR_INTERRUPTS();
		while (block - heap->first_page >= heap->pages)
			heap++;
		offer_block(&sample, heap, block - heap->first_page, &random);
	}
	qsort(sample.rows, sample.nrows, sizeof(HeapTuple), compare_addresses);
	sample.fraction = sample.offered == 0 ? 1 :
		(double) sample.nrows / (double) sample.offered * nblocks / pages;
	return sample;
}

/* Also sets the summary's counts of pages. */
static Sample
sample_leaves(const GlobalTable *table, Summary *summary)
{
	Heap	   *heaps = palloc(list_length(table->leaves) * sizeof(Heap));
	BlockNumber pages = 0;
	double		all_visible = 0;
	Sample		sample;
	ListCell   *cell;

	foreach(cell, table->leaves)
	{
		Heap	   *heap = &heaps[foreach_current_index(cell)];
		BlockNumber visible;

		heap->rel = table_open(lfirst_oid(cell), AccessShareLock);
		heap->converter = make_converter(table_require(lfirst_oid(cell)), table);
		heap->first_page = pages;
		heap->pages = Min(RelationGetNumberOfBlocks(heap->rel), MaxBlockNumber - pages);
		pages += heap->pages;
		visibilitymap_count(heap->rel, &visible, NULL);
		all_visible += visible;
	}
	sample = take_sample(heaps, pages);
	for (int i = 0; i < list_length(table->leaves); i++)
		table_close(heaps[i].rel, NoLock);
	summary->heap_pages = pages;
	summary->all_visible = Min(all_visible / Max(pages, 1), 1);
	return sample;
}

/* Count the rows of each home, and keep those of which this site is the primary. */
static void
drop_replicas(Sample *sample, GlobalTable *table, Summary *summary)
{
	TupleTableSlot *row = MakeSingleTupleTableSlot(table->desc, &TTSOpsHeapTuple);
	HomeFinder	finder;

	home_finder_init(&finder, table, SnapshotSelf);
	for (int i = 0; i < sample->nrows; i++)
	{
		int			home = home_of_stored_row(&finder, ExecStoreHeapTuple(sample->rows[i], row, false));

		if (table->homes[home].first != local_site())
			continue;
		summary->home_rows[home] += 1 / sample->fraction;
		sample->rows[summary->sampled++] = sample->rows[i];
	}
	home_finder_end(&finder);
	ExecDropSingleTupleTableSlot(row);

	summary->rows = summary->sampled / sample->fraction;
	summary->pages = sample->nrows > 0 ? summary->heap_pages * summary->sampled / sample->nrows : 0;
	sample->nrows = summary->sampled;
}

/* Sorting hashes that mostly differ is the same work at any site, so it is timed. */
static HashCount *
count_hashes(Sample *sample, uint32 *hashes, int nhashes, int *ncounts)
{
	HashCount  *counts = palloc0(nhashes * sizeof(HashCount));
	instr_time	start;
	instr_time	time;

	INSTR_TIME_SET_CURRENT(start);
	qsort(hashes, nhashes, sizeof(uint32), compare_hashes);
	INSTR_TIME_SET_CURRENT(time);
	INSTR_TIME_SUBTRACT(time, start);

	*ncounts = 0;
	for (int i = 0; i < nhashes; i++)
	{
		if (i == 0 || hashes[i] != hashes[i - 1])
			counts[(*ncounts)++].hash = hashes[i];
		counts[*ncounts - 1].count++;
	}
	if (nhashes >= MIN_TIMED && *ncounts > nhashes / 2)
	{
		double		pace = INSTR_TIME_GET_DOUBLE(time) * 1e9 / (nhashes * log2(nhashes));

		sample->pace = sample->pace > 0 ? Min(sample->pace, pace) : pace;
	}
	return counts;
}

/* The least count that is too far above the mean for chance, and that few reach. */
static double
least_common_count(const HashCount *counts, int ncounts, int nhashes)
{
	double		mean = (double) nhashes / ncounts;
	uint32	   *sorted = palloc(ncounts * sizeof(uint32));

	for (int i = 0; i < ncounts; i++)
		sorted[i] = counts[i].count;
	qsort(sorted, ncounts, sizeof(uint32), compare_hashes);
	return Max(mean + 4 * sqrt(mean) + 2, sorted[ncounts - MAX_COMMON - 1] + 1);
}

static void
summarize_hashes(ColumnSummary *column, Sample *sample, uint32 *hashes, int nhashes, int nwide)
{
	int			ncounts;
	HashCount  *counts = count_hashes(sample, hashes, nhashes, &ncounts);
	bool		has_all = ncounts <= SKETCH_SIZE;
	double		common = !has_all ? least_common_count(counts, ncounts, nhashes) :
		sample->fraction < 1 ? 2 :
		1;
	int			singles = 0;

	column->sketch_limit = has_all ? PG_UINT32_MAX : counts[SKETCH_SIZE - 1].hash;
	column->hashes = counts;
	for (int i = 0; i < ncounts; i++)
	{
		singles += counts[i].count == 1;
		counts[i].is_common = counts[i].count >= common;
		if (i < SKETCH_SIZE || counts[i].is_common)
			counts[column->nhashes++] = counts[i];
	}
	column->hashes = repalloc(counts, column->nhashes * sizeof(HashCount));
	column->distinct = estimate_distinct(nhashes + nwide, ncounts + nwide, singles + nwide,
										 sample->fraction);
}

static void
summarize_bounds(ColumnSummary *column, PlacedBound *bounds, int count)
{
	int			nbins = Min(HISTOGRAM_BINS, Max(count / MIN_BIN_ROWS, 1));
	double		squares = 0;

	qsort(bounds, count, sizeof(PlacedBound), compare_bounds);
	column->nbounds = nbins + 1;
	column->bounds = palloc(column->nbounds * sizeof(double));
	for (int i = 0; i <= nbins; i++)
		column->bounds[i] = bounds[Min(i * count / nbins, count - 1)].bound;

	/* Spearman's coefficient. */
	for (int i = 0; i < count; i++)
		squares += pow(i - bounds[i].place, 2);
	column->correlation = count > 1 ? 1 - 6 * squares / (count * (pow(count, 2) - 1)) : 1;
}

static ColumnSummary *
summarize_column(Sample *sample, TupleDesc desc, Form_pg_attribute attr, MemoryContext scratch)
{
	ColumnSummary *column = palloc0(sizeof(ColumnSummary));
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Oid			type = getBaseType(attr->atttypid);
	TypeCacheEntry *hashable = find_hashable_type(type);
	uint32	   *hashes = palloc(sample->nrows * sizeof(uint32));
	PlacedBound *bounds = palloc(sample->nrows * sizeof(PlacedBound));
	int			nhashes = 0;
	int			count = 0;

	for (int i = 0; i < sample->nrows; i++)
	{
		bool		isnull;
		Datum		value = heap_getattr(sample->rows[i], attr->attnum, desc, &isnull);

		if (isnull)
			continue;
		column->width += attr->attlen == -1 ? (double) VARSIZE_ANY(DatumGetPointer(value)) :
			attr->attlen;
		if (hashable != NULL && (attr->attlen != -1 || toast_raw_datum_size(value) <= MAX_HASHED_WIDTH))
			hashes[nhashes++] = statistics_hash(hashable, attr->attcollation, value);
		bounds[count].bound = type_has_bounds(type) ? value_to_bound(value, type) : 0;
		bounds[count].place = count;
		count++;
	}
	MemoryContextSwitchTo(caller);

	column->label = column_label(attr);
	column->nulls = 1 - (double) count / sample->nrows;
	column->width /= Max(count, 1);
	if (hashable != NULL)
		summarize_hashes(column, sample, hashes, nhashes, count - nhashes);
	if (count > 0 && type_has_bounds(type))
		summarize_bounds(column, bounds, count);
	return column;
}

/* SET STATISTICS 0 keeps a column out. */
static bool
wants_statistics(Oid relid, Form_pg_attribute attr)
{
	HeapTuple	tuple = column_is_virtual(attr) ? NULL : SearchSysCacheCopyAttNum(relid, attr->attnum);
	bool		is_default = false;

	return tuple != NULL &&
		(DatumGetInt16(SysCacheGetAttr(ATTNUM, tuple, Anum_pg_attribute_attstattarget,
									   &is_default)) != 0 ||
		 is_default);
}

Summary *
summarize_table(GlobalTable *table, double *pace)
{
	TupleDesc	desc = table->desc;
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "ddb column sample",
												  ALLOCSET_DEFAULT_SIZES);
	Summary    *summary = palloc0(sizeof(Summary));
	Sample		sample = sample_leaves(table, summary);

	summary->layout = layout_label(table);
	summary->nhomes = table->nhomes;
	summary->home_rows = palloc0(table->nhomes * sizeof(double));
	drop_replicas(&sample, table, summary);

	for (int i = 0; i < desc->natts && sample.nrows > 0; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (wants_statistics(table->relid, TupleDescAttr(desc, i)))
			summary->columns = lappend(summary->columns,
									   summarize_column(&sample, desc, TupleDescAttr(desc, i),
														scratch));
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	*pace = sample.pace;
	return summary;
}

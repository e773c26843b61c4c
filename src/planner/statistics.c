/*
 * statistics.c
 *		Showing the planner a global table as one server would have it.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/itup.h"
#include "catalog/column_group.h"
#include "compat.h"
#include "lib/ilist.h"
#include "optimizer/plancat.h"
#include "parser/parsetree.h"
#include "planner/planning.h"
#include "planner/scan_path.h"
#include "planner/input_statistics.h"
#include "planner/statistics.h"
#include "planner/statistics_column.h"
#include "utils/selfuncs.h"

/* PostgreSQL takes a table to have at least these until it is first analyzed. */
#define NEW_TABLE_PAGES 10

#define UNKNOWN_KEY_WIDTH 16

/* A relation of one run of the planner.  It lasts as long as that run's memory. */
typedef struct GlobalRel
{
	dlist_node	link;
	PlannerInfo *root;
	RelOptInfo *rel;
	const RangeTblEntry *rte;
	GlobalTable *table;
	const TableStatistics *statistics;
	HeapTuple  *columns;		/* by attnum - 1, made when first needed */
	MemoryContextCallback cleanup;
} GlobalRel;

static dlist_head global_rels = DLIST_STATIC_INIT(global_rels);
static get_relation_stats_hook_type next_get_relation_stats;

static void
forget_rel(void *entry)
{
	dlist_delete(&((GlobalRel *) entry)->link);
}

static void
remember_rel(PlannerInfo *root, RelOptInfo *rel, GlobalTable *table, const TableStatistics *statistics)
{
	GlobalRel  *entry = palloc(sizeof(GlobalRel));

	entry->root = root;
	entry->rel = rel;
	entry->rte = planner_rt_fetch(rel->relid, root);
	entry->table = table;
	entry->statistics = statistics;
	entry->columns = palloc0(statistics->ncolumns * sizeof(HeapTuple));
	entry->cleanup.func = forget_rel;
	entry->cleanup.arg = entry;

	MemoryContextRegisterResetCallback(CurrentMemoryContext, &entry->cleanup);
	dlist_push_head(&global_rels, &entry->link);
}

static GlobalRel *
find_rel(const PlannerInfo *root, const RangeTblEntry *rte)
{
	dlist_iter	iter;

	dlist_foreach(iter, &global_rels)
	{
		GlobalRel  *entry = dlist_container(GlobalRel, link, iter.cur);

		if (entry->root == root && entry->rte == rte)
			return entry;
	}
	return NULL;
}

static void
keep_tuple(HeapTuple tuple)
{
}

static bool
on_relation_stats(PlannerInfo *root, RangeTblEntry *rte, AttrNumber attnum, VariableStatData *vardata)
{
	GlobalRel  *entry = attnum > 0 ? find_rel(root, rte) : NULL;

	vardata->statsTuple = input_statistics(rte, attnum);
	if (vardata->statsTuple != NULL)
	{
		vardata->freefunc = keep_tuple;
		return true;
	}
	if (entry == NULL || attnum > entry->statistics->ncolumns ||
		entry->statistics->columns[attnum - 1] == NULL)
		return next_get_relation_stats != NULL && next_get_relation_stats(root, rte, attnum, vardata);

	if (entry->columns[attnum - 1] == NULL)
	{
		/* The genetic optimizer works in memory that it soon resets. */
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(entry));

		entry->columns[attnum - 1] = make_column_statistics(root, entry->rel, entry->table,
															entry->statistics, attnum);

		MemoryContextSwitchTo(caller);
	}
	vardata->statsTuple = entry->columns[attnum - 1];

	vardata->freefunc = keep_tuple;
	vardata->acl_ok = may_read_all_of_column(root, entry->rel->relid, attnum);
	return true;
}

void
global_statistics_init(void)
{
	next_get_relation_stats = get_relation_stats_hook;
	get_relation_stats_hook = on_relation_stats;
}

static void
assume_large(RelOptInfo *rel, const GlobalTable *table)
{
	int			width = get_relation_data_width(table->relid, NULL) + MAXALIGN(SizeofHeapTupleHeader) +
		sizeof(ItemIdData);

	rel->tuples = Max(rel->tuples * table->nhomes, ASSUMED_TUPLES);
	rel->pages = (BlockNumber) Min(ceil(rel->tuples * width / BLCKSZ), MaxBlockNumber);
}

static void
count_rows_of_group(RelOptInfo *rel, const ColumnGroup *group)
{
	double		rows = table_statistics(group_table(group, AccessShareLock))->rows;

	if (rows > 0)
		rel->tuples = rint(rows);
}

static void
set_sizes(RelOptInfo *rel, const TableStatistics *statistics)
{
	double		growth = statistics->pages_here < 0 ?
		1 :
		rel->pages / Max(statistics->pages_here, NEW_TABLE_PAGES);

	/* A load since the last summary has likely reached other sites too. */
	if (growth < 2)
		growth = 1;
	rel->tuples = rint(statistics->rows * growth);
	rel->pages = (BlockNumber) Min(ceil(statistics->pages * growth), MaxBlockNumber);
	rel->allvisfrac = statistics->all_visible / growth;
	for (int i = 0; i < Min(statistics->ncolumns, rel->max_attr); i++)
	{
		if (statistics->columns[i] != NULL)
			rel->attr_widths[i + 1 - rel->min_attr] = (int32) (statistics->columns[i]->width + 0.001);
	}
}

/* As a B-tree over all the rows would be. */
static void
set_index_size(IndexOptInfo *index, const RelOptInfo *rel)
{
	int			width = sizeof(IndexTupleData);
	double		per_page;

	for (int i = 0; i < index->ncolumns; i++)
	{
		int			known = index->indexkeys[i] > 0 ?
			rel->attr_widths[index->indexkeys[i] - rel->min_attr] :
			0;

		width += known > 0 ? known : UNKNOWN_KEY_WIDTH;
	}
	per_page = Max(0.9 * BLCKSZ / (double) (MAXALIGN(width) + sizeof(ItemIdData)), 2);
	index->tuples = rel->tuples;
	index->pages = (BlockNumber) Min(ceil(rel->tuples / per_page) + 1, MaxBlockNumber);
	if (index->tree_height >= 0)
		index->tree_height = (int) (log(Max(rel->tuples, 1)) / log(per_page));

	/* This only keeps the planner from reading this site's extremes. */
	index->hypothetical = true;
}

void
use_global_statistics(PlannerInfo *root, RelOptInfo *rel, GlobalTable *table)
{
	GlobalTable *parent = scanned_through(root, rel);
	const TableStatistics *statistics;
	ListCell   *cell;

	if (bms_equal(table->local_homes, table->all_homes) && !table->is_partitioned)
		return;

	/*
	 * A table that was empty when last seen is most likely being loaded; not
	 * so one partition.
	 */
	statistics = table_statistics(table);
	if (statistics->rows == 0 && parent != NULL && table_statistics(parent)->rows > 0)
		return;
	if (statistics->rows == 0)
		assume_large(rel, table);
	else
	{
		set_sizes(rel, statistics);
		remember_rel(root, rel, table, statistics);
	}
	if (table_is_split(table))
		count_rows_of_group(rel, first_group(table));
	foreach(cell, rel->indexlist)
		set_index_size(lfirst(cell), rel);
}

double
share_of_homes(GlobalTable *table, const Bitmapset *homes)
{
	const TableStatistics *statistics = table_statistics(table);
	double		rows = 0;

	if (statistics->rows == 0)
		return (double) bms_num_members(homes) / table->nhomes;
	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
		rows += statistics->home_rows[home];
	return Min(rows / statistics->rows, 1);
}

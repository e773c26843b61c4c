/*
 * statistics.c
 *		Showing the planner a global table as one server would have it.
 */
#include "postgres.h"

#include <math.h>

#include "optimizer/plancat.h"
#include "planner/scan_path.h"
#include "planner/statistics.h"

void
use_global_statistics(PlannerInfo *root, RelOptInfo *rel, GlobalTable *table)
{
	ListCell   *cell;

	if (bms_equal(table->local_homes, table->all_homes))
		return;
	rel->tuples = Max(rel->tuples * table->nhomes, ASSUMED_TUPLES);
	rel->pages = (BlockNumber) ceil(rel->tuples * (get_relation_data_width(table->relid, NULL) + 28) / BLCKSZ);
	foreach(cell, rel->indexlist)
	{
		IndexOptInfo *index = lfirst(cell);

		index->tuples = rel->tuples;
		index->pages = (BlockNumber) ceil(rel->tuples / 300);
	}
}

double
share_of_homes(GlobalTable *table, const Bitmapset *homes)
{
	return (double) bms_num_members(homes) / table->nhomes;
}

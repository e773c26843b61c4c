/*
 * partitioned_scan.c
 *		Planning a partitioned table as one relation.
 *
 * Sites are sent the table's name, and each prunes its own partitions.  For a
 * read, PostgreSQL expands the table here as well, which gives the estimates,
 * and the plan if this site has the rows.  For a write or a lock it does not,
 * so that there is one scan to recheck and one relation to change.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/statistics.h"
#include "parser/parsetree.h"
#include "planner/planning.h"

void
keep_from_expanding(RangeTblEntry *rte)
{
	/* With ONLY, there are no rows to find. */
	if (rte->relkind == RELKIND_PARTITIONED_TABLE && rte->inh)
	{
		rte->relkind = RELKIND_RELATION;
		rte->inh = false;
	}
}

bool
is_unexpanded(const RangeTblEntry *rte, const GlobalTable *table)
{
	return table->is_partitioned && rte->relkind == RELKIND_RELATION;
}

GlobalTable *
scanned_through(PlannerInfo *root, const RelOptInfo *rel)
{
	AppendRelInfo *info = root->append_rel_array ? root->append_rel_array[rel->relid] : NULL;

	return info ? table_get(info->parent_reloid) : NULL;
}

void
forget_partitions(RelOptInfo *rel, GlobalTable *table)
{
	/* PostgreSQL would put the partitions' paths in the place of ours. */
	rel->nparts = 0;
	rel->consider_partitionwise_join = false;

	/* It has counted only the rows that pass the scan's clauses. */
	rel->tuples = Max(rel->tuples, table_statistics(table)->rows);
}

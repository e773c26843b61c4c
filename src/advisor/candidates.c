/*
 * candidates.c
 *		The designs that are worth costing for a table.
 */
#include "postgres.h"

#include "advisor/affinity.h"
#include "advisor/design.h"
#include "advisor/locality.h"
#include "advisor/minterms.h"
#include "advisor/wishes.h"
#include "catalog/column_group.h"
#include "catalog/placement.h"
#include "commands/group_schema.h"
#include "compat.h"
#include "transaction/attempt.h"

#define MAX_MIXED_PARTS 64
#define MAX_EVEN_PARTS 32
#define COLUMNS_TO_TRY 3

/* Pins come first, so that no part holds both pinned rows and others. */
static List *
add_divided(List *designs, const ModelTable *table, List *predicates, int limit)
{
	List	   *pinned = NIL;
	List	   *minterms;
	ListCell   *cell;

	foreach(cell, table->pins)
		pinned = lappend(pinned, ((Pin *) lfirst(cell))->predicate);
	minterms = minterms_of(table, list_concat(pinned, predicates), Max(limit, 2 * list_length(table->pins)));
	foreach(cell, designs)
	{
		if (equal(((Slice *) linitial(((Design *) lfirst(cell))->slices))->division->predicates, minterms))
			return designs;
	}
	return lappend(designs, make_design(make_division(table, minterms), NIL));
}

static bool
is_key(const ModelTable *table, AttrNumber column)
{
	ListCell   *cell;

	foreach(cell, table->keys)
	{
		if (bms_equal(lfirst(cell), bms_make_singleton(column)))
			return true;
	}
	return false;
}

/* Those on one column, or on any.  A key's value stands for any row, and makes no fragment. */
static List *
predicates_on(const ModelTable *table, List *simple, AttrNumber column)
{
	List	   *predicates = NIL;
	ListCell   *cell;

	foreach(cell, simple)
	{
		const Comparison *comparison = ((SimplePredicate *) lfirst(cell))->comparison;

		if ((column == InvalidAttrNumber || comparison->column == column) &&
			!(comparison->test == TEST_EQUAL && is_key(table, comparison->column)))
			predicates = lappend(predicates, comparison->expr);
	}
	return predicates;
}

static List *
add_by_minterms(List *designs, const ModelTable *table)
{
	List	   *simple = simple_predicates(table);
	double	   *calls = palloc0(table->desc->natts * sizeof(double));
	ListCell   *cell;

	foreach(cell, simple)
	{
		SimplePredicate *predicate = lfirst(cell);

		if (predicates_on(table, list_make1(predicate), InvalidAttrNumber) != NIL)
			calls[predicate->comparison->column - 1] += predicate->calls;
	}
	foreach(cell, top_columns(calls, table->desc->natts, COLUMNS_TO_TRY))
		designs = add_divided(designs, table, predicates_on(table, simple, (AttrNumber) lfirst_int(cell)), MAX_PARTS);
	return add_divided(designs, table, predicates_on(table, simple, InvalidAttrNumber), MAX_MIXED_PARTS);
}

/* The first column of the first key, and the column that is joined most. */
static List *
columns_to_spread_by(const ModelTable *table)
{
	double	   *calls = palloc0(table->desc->natts * sizeof(double));
	List	   *columns;
	ListCell   *access;
	ListCell   *join;

	foreach(access, table->accesses)
	{
		foreach(join, ((Access *) lfirst(access))->joins)
			calls[((AccessJoin *) lfirst(join))->column - 1] += ((Access *) lfirst(access))->calls;
	}
	columns = list_append_unique_int(top_columns(calls, table->desc->natts, 1),
									 bms_next_member(table->keys ? linitial(table->keys) : table->fetched, -1));
	foreach(join, columns)
	{
		if (!column_is_comparable(table->desc, (AttrNumber) lfirst_int(join)) ||
			!bms_is_member(lfirst_int(join), table->fetched))
			columns = foreach_delete_current(columns, join);
	}
	return columns;
}

List *
candidate_designs(const ModelTable *table, bool needs_small_parts)
{
	List	   *designs = add_divided(NIL, table, NIL, MAX_PARTS);
	List	   *spreading = columns_to_spread_by(table);
	const Design *current = table->current;
	ListCell   *cell;

	/*
	 * Its present parts need not cover all rows, and so not all that are
	 * pinned.
	 */
	if (table->pins == NIL && list_length(current->slices) == 1 && current->hash_column == InvalidAttrNumber &&
		current->nunits > 1 && current->nunits <= MAX_PARTS)
		designs = lappend(designs, make_design(((Slice *) linitial(current->slices))->division, NIL));
	designs = add_by_minterms(designs, table);
	foreach(cell, predicates_for_locality(table))
		designs = add_divided(designs, table, lfirst(cell), MAX_PARTS);
	for (int parts = 2; needs_small_parts && spreading != NIL && parts <= MAX_EVEN_PARTS; parts *= 2)
		designs = add_divided(designs, table, even_ranges(table, (AttrNumber) llast_int(spreading), parts), MAX_PARTS);

	foreach(cell, spreading)
	{
		if (find_hashable_type(TupleDescAttr(table->desc, lfirst_int(cell) - 1)->atttypid) != NULL)
			designs = lappend(designs, hash_design(table, (AttrNumber) lfirst_int(cell)));
	}
	foreach(cell, table->references)
	{
		if (((ModelReference *) lfirst(cell))->key->is_validated)
			designs = lappend(designs, derived_design(lfirst(cell)));
	}
	return designs;
}

static List *
keep_together(List *groups, const Bitmapset *columns)
{
	ListCell   *first = NULL;
	ListCell   *cell;

	foreach(cell, groups)
	{
		if (!bms_overlap(lfirst(cell), columns))
			continue;
		if (first == NULL)
			first = cell;
		else
		{
			lfirst(first) = bms_union(lfirst(first), lfirst(cell));
			return keep_together(list_delete_cell(groups, cell), columns);
		}
	}
	return groups;
}

static void
check_split(void *rel)
{
	check_can_split(rel);
}

/* Not every unique key may span groups, and no foreign key or exclusion constraint. */
List *
column_groups_to_try(const Model *model, const ModelTable *table)
{
	List	   *groups;
	ListCell   *cell;

	if (primary_key_columns(table->relid) == NULL || try_call(check_split, table->rel) != NULL)
		return NIL;
	groups = best_column_groups(model->workload, table->rel);
	foreach(cell, RelationGetIndexList(table->rel))
	{
		Relation	index = index_open(lfirst_oid(cell), AccessShareLock);
		Bitmapset  *columns = add_expr_columns(NULL, (Node *) list_make2(RelationGetIndexExpressions(index),
																		 RelationGetIndexPredicate(index)),
											   table->desc->natts);

		for (int i = 0; i < index->rd_index->indnatts; i++)
			columns = bms_add_member(columns, index->rd_index->indkey.values[i]);
		if (index->rd_index->indisexclusion)
			groups = NIL;
		else if (index->rd_index->indisunique)
			groups = keep_together(groups, columns);
		index_close(index, NoLock);
	}
	foreach(cell, foreign_keys_of(table->relid))
	{
		ForeignKey *key = lfirst(cell);

		if (key->child.relid == table->relid)
			groups = keep_together(groups, key->child.columns);
	}
	return list_length(groups) > 1 ? groups : NIL;
}

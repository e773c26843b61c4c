/*
 * design.c
 *		Layouts that tables have or could have.
 */
#include "postgres.h"

#include "advisor/design.h"
#include "advisor/wishes.h"
#include "catalog/column_group.h"
#include "commands/layout.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"

/* In sampled rows, so that no part is taken to be empty. */
#define LEAST_SHARE 0.01

static int
part_of_row(PredicateSet *set, const ModelRow *row)
{
	int			second;

	return row ? predicate_set_match(set, row->values, row->isnull, &second) : PREDICATE_NONE;
}

static void
measure_parts(Division *division, const ModelTable *table, PredicateSet *set)
{
	double		total = list_length(table->sample) + LEAST_SHARE * division->count;
	ListCell   *cell;

	for (int i = 0; i < division->count; i++)
	{
		division->shares[i] = LEAST_SHARE / total;
		division->allowed[i] = ~(SiteSet) 0;
	}
	foreach(cell, table->sample)
	{
		int			part = part_of_row(set, lfirst(cell));

		if (part != PREDICATE_NONE)
			division->shares[part] += 1 / total;
	}
	foreach(cell, table->pins)
	{
		Pin		   *pin = lfirst(cell);
		Bitmapset  *parts = predicate_set_prune(set, list_make1(expression_planner(pin->predicate)));

		for (int i = -1; (i = bms_next_member(parts, i)) >= 0;)
			division->allowed[i] &= pin->sites;
	}
}

Division *
make_division(const ModelTable *table, List *predicates)
{
	Division   *division = palloc(sizeof(Division));
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext solver = AllocSetContextCreate(caller, "ddb division", ALLOCSET_DEFAULT_SIZES);
	MemoryContext scratch = AllocSetContextCreate(solver, "ddb division pruning", ALLOCSET_DEFAULT_SIZES);
	int			count = list_length(predicates);
	PredicateSet *set;
	ListCell   *cell;

	division->predicates = predicates;
	division->count = count;
	division->columns = add_expr_columns(NULL, (Node *) predicates, table->desc->natts);
	division->shares = palloc(count * sizeof(double));
	division->allowed = palloc(count * sizeof(SiteSet));
	division->asked = palloc(list_length(table->accesses) * sizeof(Bitmapset *));
	division->found = palloc(list_length(table->accesses) * sizeof(int));

	MemoryContextSwitchTo(solver);
	set = predicates_analyze(table->desc, predicates);
	measure_parts(division, table, set);
	foreach(cell, table->accesses)
	{
		Access	   *access = lfirst(cell);
		Bitmapset  *asked;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(scratch);
		asked = predicate_set_prune(set, access_clauses(access));
		division->found[access->number] = part_of_row(set, access->row);
		MemoryContextSwitchTo(caller);
		division->asked[access->number] = bms_copy(asked);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(solver);
	return division;
}

static void
add_slice(Design *design, Division *division, Bitmapset *columns)
{
	Slice	   *slice = palloc(sizeof(Slice));

	slice->columns = columns;
	slice->division = division;
	slice->first_unit = design->nunits;
	design->slices = lappend(design->slices, slice);
	design->nunits += division->count;
}

Design *
make_design(Division *division, List *groups)
{
	Design	   *design = palloc0(sizeof(Design));
	ListCell   *cell;

	foreach(cell, groups ? groups : list_make1(NULL))
		add_slice(design, division, lfirst(cell));
	return design;
}

Design *
derived_design(ModelReference *reference)
{
	Design	   *design = palloc0(sizeof(Design));

	design->reference = reference;
	return design;
}

Expr *
any_of(List *predicates)
{
	if (list_member_ptr(predicates, NULL))
		return NULL;
	return list_length(predicates) == 1 ? linitial(predicates) : make_orclause(predicates);
}

static bool
are_kept_alike(const Fragment *a, const Fragment *b)
{
	return holders_of(a) == holders_of(b) && a->replication == b->replication &&
		(a->replication == REPLICATE_SYNC || linitial_int(a->sites) == linitial_int(b->sites));
}

/* Of very many fragments, those that are kept alike count as one. */
static void
add_placed_slice(Design *design, const ModelTable *table, List *fragments, Bitmapset *columns)
{
	SiteSet    *sites = palloc((design->nunits + list_length(fragments)) * sizeof(SiteSet));
	List	   *parts = NIL;
	ListCell   *cell;

	for (int unit = 0; unit < design->nunits; unit++)
		sites[unit] = design->sites[unit];
	design->sites = sites;
	sites += design->nunits;
	foreach(cell, predicates_read(table->rel, fragments))
	{
		Fragment   *fragment = list_nth(fragments, foreach_current_index(cell));
		int			part = list_length(fragments) > MAX_PARTS ? 0 : list_length(parts);

		while (part < list_length(parts) && !are_kept_alike(list_nth(design->fragments, design->nunits + part), fragment))
			part++;
		if (part == list_length(parts))
		{
			parts = lappend(parts, NIL);
			design->fragments = lappend(design->fragments, fragment);
		}
		sites[part] = holders_of(fragment);
		lfirst(list_nth_cell(parts, part)) = lappend(list_nth(parts, part), lfirst(cell));
	}
	foreach(cell, parts)
		lfirst(cell) = any_of(lfirst(cell));
	add_slice(design, make_division(table, parts), columns);
}

Design *
hash_design(const ModelTable *table, AttrNumber column)
{
	Design	   *design = palloc0(sizeof(Design));

	design->hash_column = column;
	add_placed_slice(design, table,
					 hash_fragments(NameStr(TupleDescAttr(table->desc, column - 1)->attname), all_sites(), 1),
					 NULL);
	return design;
}

static ModelReference *
reference_named(const ModelTable *table, const char *name)
{
	ListCell   *cell;

	foreach(cell, table->references)
	{
		if (strcmp(((ModelReference *) lfirst(cell))->key->name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

Design *
current_design(const ModelTable *table)
{
	GlobalTable *global = table_get(table->relid);
	Design	   *design = palloc0(sizeof(Design));
	ListCell   *cell;

	if (global == NULL)
		add_placed_slice(design, table, whole_table_at(list_make1_int(local_site())), NULL);
	else if (global->parent != NULL)
	{
		design->reference = reference_named(table, global->layout.parent_key);
		if (design->reference == NULL)
			elog(ERROR, "table \"%s\" lacks the key of its layout", RelationGetRelationName(table->rel));
	}
	else if (!table_is_split(global))
		add_placed_slice(design, table, global->fragments, NULL);
	foreach(cell, global ? global->groups : NIL)
	{
		ColumnGroup *group = lfirst(cell);

		add_placed_slice(design, table, group->rows->fragments,
						 bms_difference(group->columns, primary_key_columns(table->relid)));
	}
	if (global !=NULL && global->layout.method == LAYOUT_HASH)
		design->hash_column = (AttrNumber) Max(bms_next_member(global->placement_columns, -1), 0);
	return design;
}

ModelTable *
root_of(ModelTable *table)
{
	while (table->design->reference != NULL)
		table = table->design->reference->parent;
	return table;
}

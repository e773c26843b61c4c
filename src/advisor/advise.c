/*
 * advise.c
 *		The search for the best layouts.
 *
 * Each table in turn takes its best design, given those of the others.  A parent may be
 * worth dividing only once its children follow it, so the search for all tables also
 * starts from children that do.
 */
#include "postgres.h"

#include "advisor/design.h"
#include "advisor/result.h"
#include "advisor/wishes.h"
#include "catalog/column_group.h"
#include "catalog/partitions.h"
#include "catalog/session.h"
#include "miscadmin.h"
#include "transaction/site_sql.h"
#include "utils/float.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#define MAX_PASSES 3
#define MAX_HYBRID_UNITS 128

/* Costs are estimates, and moving rows is work: a new layout must gain this share of the stake. */
#define WORTHWHILE 0.05

/* What a simpler layout is worth: a share of the stake, and milliseconds. */
#define PRICE_OF_BORDER 0.002
#define PRICE_OF_SLICE 0.5

/* Of a capacity; sizes are estimates. */
#define USABLE_SHARE 0.95

typedef struct Adviser
{
	Model	   *model;
	List	   *free_tables;	/* parents first */
	double		room[MAX_SITES];	/* for the tables of the model */
	bool		has_capacities;
	MemoryContext scratch;
} Adviser;

typedef struct Choice
{
	Design	   *design;
	Score		score;
} Choice;

PG_FUNCTION_INFO_V1(ddb_advise);

/* The tables that store the rows of global tables outside the model. */
static List *
other_storage(const Model *model)
{
	List	   *relids = global_table_oids();
	ListCell   *cell;

	foreach(cell, model->tables)
	{
		GlobalTable *table = table_get(((ModelTable *) lfirst(cell))->relid);

		if (table != NULL)
			relids = list_difference_oid(list_difference_oid(relids, partition_tree(table->relid)),
										 table->layout.groups);
	}
	return relids;
}

static double
bytes_at(int site, List *relids)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, relids)
		names = lappend(names, quote_literal_cstr(qualified_relation_name(lfirst_oid(cell))));
	return strtod(only_value(site_sql(site, AS_SUPERUSER, SQL_READS,
									  psprintf("SELECT coalesce(sum(pg_table_size(t)), 0) "
											   "FROM unnest(ARRAY[%s]::regclass[]) t",
											   join_strings(names, ", "))), false), NULL);
}

static void
find_room(Adviser *adviser)
{
	foreach_site(site, adviser->model->workload->network.sites)
	{
		adviser->room[site] = site_capacity(site) * USABLE_SHARE;
		if (isinf(adviser->room[site]))
			continue;
		adviser->has_capacities = true;
		adviser->room[site] -= bytes_at(site, other_storage(adviser->model));
	}
}

/* Of the families of these tables. */
static Score
score_tables(const Adviser *adviser, List *tables)
{
	MemoryContext caller = MemoryContextSwitchTo(adviser->scratch);
	List	   *roots = NIL;
	Score		total = {0};
	ListCell   *cell;

	foreach(cell, tables)
		roots = list_append_unique_ptr(roots, root_of(lfirst(cell)));
	foreach(cell, roots)
	{
		ModelTable *root = lfirst(cell);
		Score		score = allocation_score(family_problem(adviser->model, root, adviser->room), root->design->sites);

		total.misplaced += score.misplaced;
		total.cost += score.cost;
		total.round_trips += score.round_trips;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(adviser->scratch);
	return total;
}

/* Those whose costs its design bears on, itself included. */
static List *
neighbours_of(ModelTable *table)
{
	List	   *tables = list_make1(table);
	ListCell   *cell;
	ListCell   *join;

	foreach(cell, table->references)
		tables = list_append_unique_ptr(tables, ((ModelReference *) lfirst(cell))->parent);
	foreach(cell, table->accesses)
	{
		foreach(join, ((Access *) lfirst(cell))->joins)
			tables = list_append_unique_ptr(tables, ((AccessJoin *) lfirst(join))->other->table);
	}
	return tables;
}

static Design *
place(const Adviser *adviser, ModelTable *table, const Design *candidate)
{
	Design	   *design = memcpy(palloc(sizeof(Design)), candidate, sizeof(Design));
	SiteSet    *sites = palloc(design->nunits * sizeof(SiteSet));
	MemoryContext caller = MemoryContextSwitchTo(adviser->scratch);

	table->design = design;
	memcpy(sites, allocate(family_problem(adviser->model, table, adviser->room)), design->nunits * sizeof(SiteSet));
	design->sites = sites;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(adviser->scratch);
	return design;
}

/* No table can be derived from itself, or from one with vertical fragments. */
static bool
can_follow(const ModelTable *table, const ModelReference *reference)
{
	const ModelTable *ancestor = reference->parent;

	while (ancestor != table && ancestor->design->reference != NULL)
		ancestor = ancestor->design->reference->parent;
	return ancestor != table && list_length(ancestor->design->slices) == 1 && reference->key->is_validated;
}

static bool
is_followed(const Model *model, const ModelTable *table)
{
	ListCell   *cell;

	foreach(cell, model->tables)
	{
		const ModelReference *now = ((ModelTable *) lfirst(cell))->current->reference;
		const ModelReference *then = ((ModelTable *) lfirst(cell))->design->reference;

		if ((now != NULL && now->parent == table) || (then != NULL && then->parent == table))
			return true;
	}
	return false;
}

/* What the calls on these tables would cost if each took a round trip, or "cost" if that is less. */
static double
stake(const Adviser *adviser, List *tables, double cost)
{
	const Network *network = &adviser->model->workload->network;
	double		total = 0;
	ListCell   *table;
	ListCell   *cell;

	foreach(table, tables)
	{
		foreach(cell, ((ModelTable *) lfirst(table))->accesses)
		{
			const Access *access = lfirst(cell);

			total += access->calls * round_trip_cost(network, access->site, network->sites);
		}
	}
	return Min(total, cost);
}

/* What a change to the table's design is taken to cost. */
static double
weighed_cost(const Adviser *adviser, ModelTable *table, double cost)
{
	const Design *design = table->design;
	int			borders = 0;

	for (int unit = 1; unit < design->nunits; unit++)
		borders += design->sites[unit] != design->sites[unit - 1];
	return cost + stake(adviser, list_make1(table), cost) * (WORTHWHILE + PRICE_OF_BORDER * borders) +
		PRICE_OF_SLICE * Max(list_length(design->slices) - 1, 0);
}

static bool
is_kept(const ModelTable *table)
{
	return table->design == table->current && table_is_global(table->relid);
}

/* Of equals, the first stays. */
static void
weigh(const Adviser *adviser, ModelTable *table, List *neighbours, Design *design, Choice *best)
{
	Score		score;

	table->design = design;
	score = score_tables(adviser, neighbours);
	if (!is_kept(table))
		score.cost = weighed_cost(adviser, table, score.cost);
	if (best->design == NULL || score_is_better(score, best->score))
	{
		best->design = design;
		best->score = score;
	}
}

static int
compare_site_sets(const void *a, const void *b)
{
	return (*(const SiteSet *) a > *(const SiteSet *) b) - (*(const SiteSet *) a < *(const SiteSet *) b);
}

/* Parts that are used alike get their sites in no order, and do as well side by side. */
static Design *
side_by_side(const Design *design)
{
	Design	   *sorted = memcpy(palloc(sizeof(Design)), design, sizeof(Design));
	Size		size = design->nunits * sizeof(SiteSet);

	sorted->sites = memcpy(palloc(size), design->sites, size);
	qsort(sorted->sites, design->nunits, sizeof(SiteSet), compare_site_sets);
	return sorted;
}

static void
consider(const Adviser *adviser, ModelTable *table, List *neighbours, Design *design, Choice *best)
{
	if (design->reference == NULL && design->sites == NULL)
	{
		design = place(adviser, table, design);
		if (adviser->has_capacities)
			weigh(adviser, table, neighbours, side_by_side(design), best);
	}
	if (design->reference == NULL || can_follow(table, design->reference))
		weigh(adviser, table, neighbours, design, best);
}

static void
consider_columns(const Adviser *adviser, ModelTable *table, List *neighbours, Choice *best)
{
	SavedRole	role = role_assume(relation_owner(table->relid));
	List	   *groups = column_groups_to_try(adviser->model, table);
	Design	   *whole = linitial(table->candidates);
	Design	   *divided = best->design;

	role_restore(role);
	if (groups == NIL)
		return;
	consider(adviser, table, neighbours, make_design(((Slice *) linitial(whole->slices))->division, groups), best);
	if (list_length(divided->slices) == 1 && divided->hash_column == InvalidAttrNumber &&
		divided->nunits > whole->nunits && divided->nunits * list_length(groups) <= MAX_HYBRID_UNITS)
		consider(adviser, table, neighbours, make_design(((Slice *) linitial(divided->slices))->division, groups),
				 best);
}

static bool
designs_are_alike(const Design *a, const Design *b)
{
	return a->reference == b->reference && a->nunits == b->nunits &&
		(a->nunits == 0 || memcmp(a->sites, b->sites, a->nunits * sizeof(SiteSet)) == 0);
}

/* Returns whether its design changed. */
static bool
choose_design(const Adviser *adviser, ModelTable *table)
{
	List	   *neighbours = neighbours_of(table);
	Design	   *before = table->design;
	Choice		best = {0};
	ListCell   *cell;

	if (list_length(table->current->slices) <= 1 || !is_followed(adviser->model, table))
		consider(adviser, table, neighbours, table->current, &best);
	foreach(cell, table->candidates)
		consider(adviser, table, neighbours, lfirst(cell), &best);
	if (best.design != NULL && !is_followed(adviser->model, table))
		consider_columns(adviser, table, neighbours, &best);
	table->design = best.design ? best.design : before;
	return !designs_are_alike(before, table->design);
}

static void
descend(const Adviser *adviser)
{
	int			passes = list_length(adviser->free_tables) > 1 ? MAX_PASSES : 1;
	ListCell   *cell;

	for (bool has_changed = true; has_changed && passes > 0; passes--)
	{
		has_changed = false;
		foreach(cell, adviser->free_tables)
			has_changed |= choose_design(adviser, lfirst(cell));
	}
}

/* A join counts for more than a call that only names the parent. */
static double
calls_along(const ModelTable *table, const ModelReference *reference)
{
	double		calls = 0;
	ListCell   *cell;

	foreach(cell, table->accesses)
	{
		const Access *parent = ((Access *) lfirst(cell))->parents[reference->number];

		calls += parent == NULL ? 0 : parent->calls * (parent->use ? 2 : 1);
	}
	return calls;
}

/* A parent with more rows can be divided more finely; one with few is better copied. */
static bool
follow_busiest_parent(ModelTable *table)
{
	double		most = 0;
	ListCell   *cell;

	foreach(cell, table->references)
	{
		ModelReference *reference = lfirst(cell);
		double		weight = calls_along(table, reference) * log(1 + reference->parent->rows);

		if (weight > most && can_follow(table, reference))
		{
			most = weight;
			table->design = derived_design(reference);
		}
	}
	return most > 0;
}

/* Gives the free tables these designs, or with NIL those of today, and returns what they had. */
static List *
swap_designs(const Adviser *adviser, List *designs)
{
	List	   *old = NIL;
	ListCell   *cell;

	foreach(cell, adviser->free_tables)
	{
		ModelTable *table = lfirst(cell);

		old = lappend(old, table->design);
		table->design = designs ? list_nth(designs, foreach_current_index(cell)) : table->current;
	}
	return old;
}

static void
search(const Adviser *adviser)
{
	bool		has_other_start = false;
	List	   *designs;
	Score		first;
	Score		second;
	ListCell   *cell;

	descend(adviser);
	if (list_length(adviser->free_tables) == 1)
		return;
	first = score_tables(adviser, adviser->model->tables);
	designs = swap_designs(adviser, NIL);

	foreach(cell, adviser->free_tables)
		has_other_start |= follow_busiest_parent(lfirst(cell));
	if (has_other_start)
		descend(adviser);
	second = score_tables(adviser, adviser->model->tables);
	second.cost += stake(adviser, adviser->free_tables, second.cost) * WORTHWHILE;
	if (!has_other_start || !score_is_better(second, first))
		(void) swap_designs(adviser, designs);
}

/* Where an unlogged table has a foreign key, most layouts are refused. */
static bool
is_worth_advice(const ModelTable *table)
{
	return table->is_free && (RelationIsPermanent(table->rel) || foreign_keys_of(table->relid) == NIL);
}

static void
add_after_parents(Adviser *adviser, ModelTable *table, List **seen)
{
	ListCell   *cell;

	if (list_member_ptr(*seen, table))
		return;
	check_stack_depth();
	*seen = lappend(*seen, table);
	foreach(cell, table->references)
		add_after_parents(adviser, ((ModelReference *) lfirst(cell))->parent, seen);
	if (is_worth_advice(table))
		adviser->free_tables = lappend(adviser->free_tables, table);
}

/* Predicates and pins may call functions, which are the owner's to run. */
static void
prepare_designs(Adviser *adviser)
{
	List	   *seen = NIL;
	ListCell   *cell;

	foreach(cell, adviser->model->tables)
	{
		ModelTable *table = lfirst(cell);
		SavedRole	role = role_assume(relation_owner(table->relid));

		table->design = table->current = current_design(table);
		if (is_worth_advice(table))
			table->candidates = candidate_designs(table, adviser->has_capacities);
		role_restore(role);
		add_after_parents(adviser, table, &seen);
	}
}

static void
require_fit(const Adviser *adviser, ModelTable *table)
{
	if (score_tables(adviser, list_make1(table)).misplaced > 0)
		ereport(ERROR,
				errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("found no layout of table \"%s\" that keeps to the pins and capacities",
					   RelationGetRelationName(table->rel)),
				errhint("Look at ddb.pins and ddb.capacities, and use ddb.unpin() or ddb.set_capacity()."));
}

/* A table leaves its parent before that changes, and follows a new one afterward. */
static int
turn_of(const ModelTable *table)
{
	return table->design->reference != NULL ? Max(turn_of(table->design->reference->parent), 1) + 1 :
		table->current->reference == NULL;
}

static int
compare_turns(const ListCell *a, const ListCell *b)
{
	const ModelTable *first = lfirst(a);
	const ModelTable *second = lfirst(b);

	if (turn_of(first) != turn_of(second))
		return turn_of(first) - turn_of(second);
	return (first->relid > second->relid) - (first->relid < second->relid);
}

static char *
all_statements(const Adviser *adviser)
{
	List	   *tables = list_copy(adviser->model->tables);
	List	   *statements = NIL;
	ListCell   *cell;

	list_sort(tables, compare_turns);
	foreach(cell, tables)
	{
		ModelTable *table = lfirst(cell);

		if (table->is_free)
			require_fit(adviser, table);
		if (table->is_free && !is_kept(table))
			statements = lappend(statements,
								 design_statement(table, table->design->reference ? NULL :
												  family_problem(adviser->model, table, adviser->room)));
	}
	return statements ? join_strings(statements, ";\n") : "SELECT 'no change is advised'";
}

static void
put_advice(ReturnSetInfo *result, const Adviser *adviser, Score now)
{
	Score		after = score_tables(adviser, adviser->model->tables);
	Datum		values[] = {CStringGetTextDatum(all_statements(adviser)),
		Float8GetDatum(rint(now.cost * 1000) / 1000), Float8GetDatum(rint(after.cost * 1000) / 1000),
	Float8GetDatum(rint(now.round_trips)), Float8GetDatum(rint(after.round_trips))};

	put_result_row(result, values);
}

Datum
ddb_advise(PG_FUNCTION_ARGS)
{
	Oid			relid = PG_NARGS() > 0 ? advised_table_argument(fcinfo) : InvalidOid;
	int			nest_level = settings_pin();
	Adviser		adviser = {model_build(relid)};
	Score		now;

	InitMaterializedSRF(fcinfo, 0);
	adviser.scratch = AllocSetContextCreate(CurrentMemoryContext, "ddb advice", ALLOCSET_DEFAULT_SIZES);
	find_room(&adviser);
	model_read_rows(adviser.model, adviser.has_capacities);
	prepare_designs(&adviser);
	now = score_tables(&adviser, adviser.model->tables);
	search(&adviser);
	put_advice((ReturnSetInfo *) fcinfo->resultinfo, &adviser, now);
	model_close(adviser.model);
	settings_unpin(nest_level);
	return (Datum) 0;
}

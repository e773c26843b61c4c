/*
 * demand.c
 *		What the workload would ask of the fragments of a family, wherever they were.
 *
 * This is where the advisor knows how ddb runs statements.
 */
#include "postgres.h"

#include "advisor/design.h"
#include "advisor/wishes.h"
#include "miscadmin.h"
#include "utils/rel.h"

/* The share of the rows' bytes that travel if sites can aggregate or limit them. */
#define REDUCED_SHARE 0.01

/* Like a Demand, but "rows" and "bytes" are for all calls. */
typedef struct Need
{
	int			site;
	bool		writes;
	bool		rides_along;
	bool		is_anywhere;	/* its one row may be in any unit asked */
	bool		is_pruned;		/* and only that unit is then asked */
	Bitmapset  *asked;
	Bitmapset  *found;
	double		calls;
	double		rows;
	double		bytes;
} Need;

/* How an access to a derived table comes down to one to the root. */
typedef struct Ascent
{
	const Access *top;			/* NULL if nothing is known of the root's rows */
	bool		is_joined;		/* to an ancestor */
	bool		has_one_home;
} Ascent;

static Ascent
ascend(const Access *access)
{
	Ascent		ascent = {access, false, access_inserts(access) || lookup_key(access) != NULL};

	for (const ModelTable *table = access->table; ascent.top != NULL && table->design->reference != NULL;
		 table = table->design->reference->parent)
	{
		ascent.top = ascent.top->parents[table->design->reference->number];
		ascent.is_joined |= ascent.top != NULL && ascent.top->use != NULL;
		ascent.has_one_home |= ascent.top != NULL && lookup_key(ascent.top) != NULL;
	}
	return ascent;
}

static bool
is_everywhere(const Model *model, ModelTable *table)
{
	const Design *design = root_of(table)->design;

	for (int unit = 0; unit < design->nunits; unit++)
	{
		if (design->sites == NULL || design->sites[unit] != model->workload->network.sites)
			return false;
	}
	return true;
}

static bool
is_derived_along(const Access *child, const Access *parent)
{
	const ModelReference *reference = child->table->design->reference;

	return reference != NULL && child->parents[reference->number] == parent;
}

static bool
are_hashed_alike(const Access *access, const AccessJoin *join)
{
	const Design *ours = access->table->design;
	const Design *theirs = join->other->table->design;

	return ours->hash_column == join->column && theirs->hash_column == join->other_column &&
		ours->nunits == theirs->nunits && memcmp(ours->sites, theirs->sites, ours->nunits * sizeof(SiteSet)) == 0;
}

static bool
is_hashed_with(const Access *access, const Access *other)
{
	ListCell   *cell;

	foreach(cell, access->joins)
	{
		if (((AccessJoin *) lfirst(cell))->other == other && are_hashed_alike(access, lfirst(cell)))
			return true;
	}
	return false;
}

/* Can each site do the access's joins with its own rows?  One of a pair hashed alike asks for both. */
static bool
joins_at_sites(const Model *model, const Access *access, bool *rides_along)
{
	bool		is_colocated = true;
	ListCell   *cell;

	foreach(cell, access->joins)
	{
		Access	   *other = ((AccessJoin *) lfirst(cell))->other;
		bool		is_hashed = is_hashed_with(access, other);

		*rides_along |= is_hashed && other->table->relid < access->table->relid;
		is_colocated &= is_hashed || is_derived_along(access, other) || is_derived_along(other, access) ||
			is_everywhere(model, other->table);
	}
	return is_colocated;
}

/* Those whose values decide where its rows are. */
static Bitmapset *
placement_columns(const ModelTable *table)
{
	const Design *design = table->design;

	return design->reference ? design->reference->key->child.columns :
		((Slice *) linitial(design->slices))->division->columns;
}

/* One that sets most columns is taken to be an ORM's, which gives them their old values. */
static bool
moves_rows(const Access *access)
{
	return access->use != NULL && access->use->kind == USE_TO_CHANGE &&
		bms_overlap(access->use->written, placement_columns(access->table)) &&
		bms_num_members(access->use->written) * 2 <= access->table->desc->natts;
}

static bool
probes_for_keys(const Access *access)
{
	ListCell   *cell;

	foreach(cell, access_inserts(access) ? access->table->keys : NIL)
	{
		if (access_fixes(access, lfirst(cell)) && !bms_is_subset(placement_columns(access->table), lfirst(cell)))
			return true;
	}
	return false;
}

/* A read that names only the key takes the first. */
static List *
slices_for(const Design *design, const Access *access)
{
	List	   *slices = NIL;
	ListCell   *cell;

	foreach(cell, access->use ? design->slices : NIL)
	{
		if (access->use->kind != USE_TO_READ || bms_overlap(((Slice *) lfirst(cell))->columns, access->use->columns))
			slices = lappend(slices, lfirst(cell));
	}
	return slices ? slices : list_make1(linitial(design->slices));
}

static void
find_units(Need *need, List *slices, const Access *access, Ascent ascent)
{
	const Access *top = moves_rows(access) ? NULL : ascent.top;
	bool		is_found = top != NULL;
	Bitmapset  *columns = ((Slice *) linitial(slices))->division->columns;
	ListCell   *cell;

	foreach(cell, slices)
	{
		Slice	   *slice = lfirst(cell);
		int			found = top ? slice->division->found[top->number] : PREDICATE_NONE;

		for (int part = 0; part < slice->division->count; part++)
		{
			if (top == NULL || bms_is_member(part, slice->division->asked[top->number]))
				need->asked = bms_add_member(need->asked, slice->first_unit + part);
		}
		is_found &= found != PREDICATE_NONE && bms_is_member(slice->first_unit + found, need->asked);
		need->found = is_found ? bms_add_member(need->found, slice->first_unit + found) : NULL;
	}
	if (is_found || list_length(slices) > 1 || moves_rows(access))
		return;
	need->is_pruned = top != NULL && (access_inserts(top) || access_fixes(top, columns));
	need->is_anywhere = need->is_pruned || ascent.has_one_home;
}

static Need *
need_of(const Model *model, const Design *design, const Access *access)
{
	Need	   *need = palloc0(sizeof(Need));
	Ascent		ascent = ascend(access);
	List	   *slices = slices_for(design, access);
	const TableUse *use = access->use;
	bool		is_colocated;

	need->site = access->site;
	need->calls = access->calls;
	need->rows = access->calls * access->rows * list_length(slices);
	need->writes = use != NULL && use->kind != USE_TO_READ;
	need->rides_along = ascent.is_joined;
	is_colocated = joins_at_sites(model, access, &need->rides_along) && list_length(slices) == 1;
	need->rides_along &= !need->writes;
	find_units(need, slices, access, ascent);

	/* A write that the sites can do by themselves travels as a statement. */
	if (use != NULL && !(use->kind == USE_TO_CHANGE && is_colocated))
		need->bytes = access->calls * access->rows * (use->columns ? width_of(access->table, use->columns) : 1) *
			(use->is_reduced && is_colocated ? REDUCED_SHARE : 1);
	return need;
}

static Need *
probe_of(const Design *design, const Access *access)
{
	Need	   *need = palloc0(sizeof(Need));

	need->site = access->site;
	need->calls = access->calls;
	need->asked = bms_add_range(NULL, 0, ((Slice *) linitial(design->slices))->division->count - 1);
	return need;
}

/* An implied access costs something only as the check of a new row whose parent may be elsewhere. */
static bool
is_made(const Access *access)
{
	return access->use != NULL || (access_inserts(access->child) && !is_derived_along(access->child, access));
}

static List *
add_needs(List *needs, const Model *model, const Design *design, const ModelTable *table)
{
	ListCell   *cell;

	foreach(cell, table->accesses)
	{
		if (is_made(lfirst(cell)))
			needs = lappend(needs, need_of(model, design, lfirst(cell)));
		if (probes_for_keys(lfirst(cell)))
			needs = lappend(needs, probe_of(design, lfirst(cell)));
	}
	return needs;
}

static int
kind_of_need(const Need *need)
{
	return need->site << 4 | need->writes << 3 | need->rides_along << 2 | need->is_anywhere << 1 | need->is_pruned;
}

static int
compare_needs(const ListCell *a, const ListCell *b)
{
	const Need *first = lfirst(a);
	const Need *second = lfirst(b);
	int			order = kind_of_need(first) - kind_of_need(second);

	order = order != 0 ? order : bms_compare(first->asked, second->asked);
	return order != 0 ? order : bms_compare(first->found, second->found);
}

static List *
merge_needs(List *needs)
{
	List	   *merged = NIL;
	ListCell   *cell;

	list_sort(needs, compare_needs);
	foreach(cell, needs)
	{
		Need	   *need = lfirst(cell);
		Need	   *same = merged != NIL && compare_needs(list_last_cell(merged), cell) == 0 ? llast(merged) : NULL;

		if (same != NULL)
		{
			same->calls += need->calls;
			same->rows += need->rows;
			same->bytes += need->bytes;
		}
		else if (!bms_is_empty(need->asked))
			merged = lappend(merged, need);
	}
	return merged;
}

/* Calls whose rows may be anywhere are shared among the units, by size. */
static List *
spread_need(const Need *need, const Unit *units)
{
	List	   *needs = NIL;
	double		total = 0;

	for (int unit = -1; (unit = bms_next_member(need->asked, unit)) >= 0;)
		total += units[unit].bytes;
	for (int unit = -1; (unit = bms_next_member(need->asked, unit)) >= 0;)
	{
		Need	   *part = palloc0(sizeof(Need));
		double		share = units[unit].bytes / total;

		part->site = need->site;
		part->writes = need->writes;
		part->rides_along = need->rides_along;
		part->found = bms_make_singleton(unit);
		part->calls = need->calls * share;
		part->rows = need->rows * share;
		part->bytes = need->bytes * share;
		part->asked = need->is_pruned ? part->found : need->asked;
		needs = lappend(needs, part);
	}
	return needs;
}

static UnitList
list_units(const Bitmapset *units)
{
	UnitList	list = {0, palloc(bms_num_members(units) * sizeof(int))};

	for (int unit = -1; (unit = bms_next_member(units, unit)) >= 0;)
		list.members[list.count++] = unit;
	return list;
}

static void
set_demands(Problem *problem, List *needs)
{
	List	   *spread = NIL;
	ListCell   *cell;

	foreach(cell, merge_needs(needs))
	{
		Need	   *need = lfirst(cell);

		spread = need->is_anywhere ? list_concat(spread, spread_need(need, problem->units)) : lappend(spread, need);
	}
	spread = merge_needs(spread);
	problem->demands = palloc(list_length(spread) * sizeof(Demand));
	foreach(cell, spread)
	{
		Need	   *need = lfirst(cell);
		Demand	   *demand = &problem->demands[problem->ndemands++];

		demand->origin = need->site;
		demand->calls = need->calls;
		demand->writes = need->writes;
		demand->rides_along = need->rides_along;
		demand->asked = list_units(need->asked);
		demand->found = list_units(need->found);
		demand->rows = need->rows / need->calls;
		demand->bytes = need->bytes / need->calls;
	}
}

/* A derived table's rows are taken to be spread as its root's are. */
static void
add_sizes(Unit *units, const Design *design, const ModelTable *table)
{
	ListCell   *cell;

	foreach(cell, design->slices)
	{
		Slice	   *slice = lfirst(cell);
		double		width = ROW_OVERHEAD + width_of(table, slice->columns) +
			(slice->columns ? width_of(table, linitial(table->keys)) : 0);

		for (int part = 0; part < slice->division->count; part++)
			units[slice->first_unit + part].bytes += table->rows * slice->division->shares[part] * width;
	}
}

/* Nothing tells which fragments a derived table's pinned rows would be in. */
static void
add_pins(Unit *units, const Design *design, const ModelTable *table)
{
	SiteSet		allowed = ~(SiteSet) 0;
	ListCell   *cell;

	foreach(cell, table->design == design ? NIL : table->pins)
		allowed &= ((Pin *) lfirst(cell))->sites;
	foreach(cell, design->slices)
	{
		Slice	   *slice = lfirst(cell);

		for (int part = 0; part < slice->division->count; part++)
			units[slice->first_unit + part].allowed &= allowed & slice->division->allowed[part];
	}
}

static void
take_room(double *room, ModelTable *table)
{
	const Design *design = root_of(table)->design;
	Unit	   *units = palloc0(design->nunits * sizeof(Unit));

	add_sizes(units, design, table);
	for (int unit = 0; unit < design->nunits; unit++)
	{
		foreach_site(site, design->sites[unit])
			room[site] -= units[unit].bytes;
	}
}

Problem *
family_problem(const Model *model, ModelTable *root, const double *room)
{
	const Design *design = root->design;
	Problem    *problem = palloc0(sizeof(Problem));
	List	   *needs = NIL;
	ListCell   *cell;

	CHECK_FOR_INTERRUPTS();
	problem->network = &model->workload->network;
	problem->nunits = design->nunits;
	problem->units = palloc0(design->nunits * sizeof(Unit));
	problem->allows_replicas = true;
	memcpy(problem->room, room, sizeof(problem->room));
	for (int unit = 0; unit < design->nunits; unit++)
		problem->units[unit].allowed = ~(SiteSet) 0;
	foreach(cell, design->fragments)
	{
		problem->units[foreach_current_index(cell)].replication = ((Fragment *) lfirst(cell))->replication;
		problem->units[foreach_current_index(cell)].primary = linitial_int(((Fragment *) lfirst(cell))->sites);
	}

	foreach(cell, model->tables)
	{
		ModelTable *table = lfirst(cell);

		if (root_of(table) != root)
		{
			take_room(problem->room, table);
			continue;
		}
		add_sizes(problem->units, design, table);
		add_pins(problem->units, design, table);
		problem->allows_replicas &= RelationIsPermanent(table->rel);
		needs = add_needs(needs, model, design, table);
	}
	set_demands(problem, needs);
	return problem;
}

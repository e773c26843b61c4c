/*
 * affinity.c
 *		Which columns of a table are used together.
 *
 * The bond energy algorithm orders the columns so that those with like affinities are
 * neighbours.  That ring is then cut in two where the calls that use only the one
 * part, times those that use only the other, most exceed the square of those that use
 * both.  The parts are cut again while that gains anything.
 */
#include "postgres.h"

#include "access/table.h"
#include "advisor/affinity.h"
#include "advisor/model.h"
#include "advisor/result.h"
#include "catalog/column_group.h"
#include "miscadmin.h"
#include "utils/rel.h"

#define MAX_GROUPS 8

/* A row of the usage matrix. */
typedef struct Usage
{
	double		calls;
	Bitmapset  *columns;
} Usage;

/* The first "size" columns, after the ring is turned to begin at "start". */
typedef struct RingCut
{
	int			start;
	int			size;
	double		gain;
} RingCut;

PG_FUNCTION_INFO_V1(ddb_affinity);
PG_FUNCTION_INFO_V1(ddb_column_groups);

static List *
usage_of(const Workload *workload, Oid relid)
{
	List	   *usages = NIL;
	ListCell   *entry;
	ListCell   *cell;

	foreach(entry, workload->entries)
	{
		Usage	   *usage = palloc0(sizeof(Usage));

		usage->calls = (double) ((WorkloadEntry *) lfirst(entry))->calls;
		foreach(cell, ((WorkloadEntry *) lfirst(entry))->uses)
		{
			if (((TableUse *) lfirst(cell))->relid == relid)
				usage->columns = bms_add_members(usage->columns, ((TableUse *) lfirst(cell))->columns);
		}
		if (usage->columns != NULL)
			usages = lappend(usages, usage);
	}
	return usages;
}

/* Indexed by attnums. */
static double **
affinity_matrix(List *usages, int natts)
{
	double	  **matrix = palloc((natts + 1) * sizeof(double *));
	int		   *used = palloc(natts * sizeof(int));
	ListCell   *cell;

	for (int a = 0; a <= natts; a++)
		matrix[a] = palloc0((natts + 1) * sizeof(double));
	foreach(cell, usages)
	{
		Usage	   *usage = lfirst(cell);
		int			count = 0;

		CHECK_FOR_INTERRUPTS();
		for (int a = -1; (a = bms_next_member(usage->columns, a)) >= 0 && a <= natts;)
			used[count++] = a;
		for (int a = 0; a < count; a++)
		{
			for (int b = 0; b < count; b++)
				matrix[used[a]][used[b]] += usage->calls;
		}
	}
	return matrix;
}

/* Column 0, which has no affinities, stands for either end. */
static double
bond(double **matrix, List *columns, int a, int b)
{
	double		sum = 0;
	ListCell   *cell;

	foreach(cell, columns)
		sum += matrix[a][lfirst_int(cell)] * matrix[b][lfirst_int(cell)];
	return sum;
}

static List *
cluster(double **matrix, List *columns)
{
	List	   *order = NIL;
	ListCell   *cell;

	foreach(cell, columns)
	{
		int			column = lfirst_int(cell);
		int			best_place = 0;
		double		best = 0;

		CHECK_FOR_INTERRUPTS();
		for (int place = 0; place <= list_length(order); place++)
		{
			int			left = place > 0 ? list_nth_int(order, place - 1) : 0;
			int			right = place < list_length(order) ? list_nth_int(order, place) : 0;
			double		energy = bond(matrix, columns, left, column) + bond(matrix, columns, column, right) -
				bond(matrix, columns, left, right);

			if (place == 0 || energy >= best)
			{
				best = energy;
				best_place = place;
			}
		}
		order = list_insert_nth_int(order, best_place, column);
	}
	return order;
}

/* For each start, adds the calls to the places of the usage's first and last columns. */
static void
add_extents(const Usage *usage, List *ring, double *firsts, double *lasts)
{
	int			count = list_length(ring);
	int		   *places = palloc(count * sizeof(int));
	int			nplaces = 0;
	int			next = 0;

	for (int i = 0; i < count; i++)
	{
		if (bms_is_member(list_nth_int(ring, i), usage->columns))
			places[nplaces++] = i;
	}
	for (int start = 0; nplaces > 0 && start < count; start++)
	{
		next += next < nplaces && places[next] < start;
		firsts[start * count + (next < nplaces ? places[next] : places[0] + count) - start] += usage->calls;
		lasts[start * count + (next > 0 ? places[next - 1] + count : places[nplaces - 1]) - start] += usage->calls;
	}
	pfree(places);
}

static RingCut
best_cut(List *usages, List *ring)
{
	int			count = list_length(ring);
	double	   *firsts = palloc0(sizeof(double) * count * count);
	double	   *lasts = palloc0(sizeof(double) * count * count);
	RingCut		best = {.gain = -1};
	double		total = 0;
	ListCell   *cell;

	foreach(cell, usages)
		add_extents(lfirst(cell), ring, firsts, lasts);
	for (int place = 0; place < count; place++)
		total += firsts[place];
	for (int start = 0; start < count; start++)
	{
		double		begun = 0;
		double		ended = 0;

		for (int size = 1; size < count; size++)
		{
			double		gain;

			begun += firsts[start * count + size - 1];
			ended += lasts[start * count + size - 1];
			gain = ended * (total - begun) - (begun - ended) * (begun - ended);
			if (gain > best.gain)
			{
				best.start = start;
				best.size = size;
				best.gain = gain;
			}
		}
	}
	pfree(firsts);
	pfree(lasts);
	return best;
}

static List *
arc(List *ring, int start, int size)
{
	return list_truncate(list_copy_tail(list_concat_copy(ring, ring), start), size);
}

static List *
cut_ring(List *usages, List *ring)
{
	List	   *parts = list_make1(ring);

	for (int i = 0; i < list_length(parts) && list_length(parts) < MAX_GROUPS;)
	{
		List	   *part = list_nth(parts, i);
		RingCut		cut = best_cut(usages, part);

		if (cut.gain <= 0)
		{
			i++;
			continue;
		}
		lfirst(list_nth_cell(parts, i)) = arc(part, cut.start, cut.size);
		parts = lappend(parts, arc(arc(part, cut.start, list_length(part)), cut.size, list_length(part) - cut.size));
	}
	return parts;
}

static int
compare_first_columns(const ListCell *a, const ListCell *b)
{
	return bms_next_member(lfirst(a), -1) - bms_next_member(lfirst(b), -1);
}

/* Columns that nothing uses make a group of their own, unless the others already make several. */
List *
best_column_groups(const Workload *workload, Relation rel)
{
	TupleDesc	desc = RelationGetDescr(rel);
	Bitmapset  *key = primary_key_columns(RelationGetRelid(rel));
	List	   *usages = usage_of(workload, RelationGetRelid(rel));
	double	  **matrix = affinity_matrix(usages, desc->natts);
	List	   *used = NIL;
	List	   *unused = NIL;
	List	   *groups;
	ListCell   *group;
	ListCell   *cell;

	for (int attnum = 1; attnum <= desc->natts; attnum++)
	{
		List	  **list = matrix[attnum][attnum] > 0 ? &used : &unused;

		if (column_is_stored(desc, attnum) && !bms_is_member(attnum, key))
			*list = lappend_int(*list, attnum);
	}
	groups = used ? cut_ring(usages, cluster(matrix, used)) : NIL;
	if (list_length(groups) > 1)
		llast(groups) = list_concat(llast(groups), unused);
	else if (unused != NIL)
		groups = lappend(groups, unused);

	foreach(group, groups)
	{
		Bitmapset  *columns = NULL;

		foreach(cell, (List *) lfirst(group))
			columns = bms_add_member(columns, lfirst_int(cell));
		lfirst(group) = columns;
	}
	list_sort(groups, compare_first_columns);
	return groups;
}

List *
column_names(TupleDesc desc, const Bitmapset *columns)
{
	List	   *names = NIL;

	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
		names = lappend(names, NameStr(TupleDescAttr(desc, attnum - 1)->attname));
	return names;
}

static Relation
begin_call(FunctionCallInfo fcinfo, Workload **workload)
{
	Oid			relid = advised_table_argument(fcinfo);

	*workload = workload_gather();
	require_workload(*workload, relid);
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	return table_open(relid, NoLock);
}

Datum
ddb_affinity(PG_FUNCTION_ARGS)
{
	Workload   *workload;
	Relation	rel = begin_call(fcinfo, &workload);
	TupleDesc	desc = RelationGetDescr(rel);
	double	  **matrix = affinity_matrix(usage_of(workload, RelationGetRelid(rel)), desc->natts);
	Datum	   *names = palloc(desc->natts * sizeof(Datum));

	for (int a = 0; a < desc->natts; a++)
		names[a] = CStringGetTextDatum(NameStr(TupleDescAttr(desc, a)->attname));
	for (int a = 0; a < desc->natts; a++)
	{
		for (int b = 0; b < desc->natts; b++)
		{
			Datum		values[] = {names[a], names[b], calls_as_bigint(matrix[a + 1][b + 1])};

			if (!TupleDescAttr(desc, a)->attisdropped && !TupleDescAttr(desc, b)->attisdropped)
				put_result_row((ReturnSetInfo *) fcinfo->resultinfo, values);
		}
	}
	table_close(rel, NoLock);
	return (Datum) 0;
}

Datum
ddb_column_groups(PG_FUNCTION_ARGS)
{
	Workload   *workload;
	Relation	rel = begin_call(fcinfo, &workload);
	ListCell   *cell;

	foreach(cell, best_column_groups(workload, rel))
	{
		Datum		names = strings_as_array(column_names(RelationGetDescr(rel), lfirst(cell)));

		put_result_row((ReturnSetInfo *) fcinfo->resultinfo, &names);
	}
	table_close(rel, NoLock);
	return (Datum) 0;
}

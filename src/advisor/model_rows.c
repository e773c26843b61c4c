/*
 * model_rows.c
 *		What the rows of the tables tell about the workload.
 *
 * A sample gives sizes.  The rows that lookups by key find are fetched too, since
 * their other columns, and those of their parents, may tell which site uses them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "advisor/model.h"
#include "advisor/wishes.h"
#include "catalog/pg_authid.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#define SAMPLE_ROWS 1000
#define PRECISE_SAMPLE_ROWS 10000
#define ROWS_FOR_WIDTHS 200

/* Wider columns are fetched only if something tests them. */
#define NARROW_BYTES 32

#define MAX_SOUGHT_ROWS 20000
#define MAX_GENERATIONS 4
#define MAX_ACCESSES 50000

/* For values that are not known. */
#define EQUALITY_SHARE 0.02
#define RANGE_SHARE 0.33

List *
read_as_owner(const ModelTable *table, const char *sql)
{
	MemoryContext caller = CurrentMemoryContext;
	SavedRole	role = role_assume(BOOTSTRAP_SUPERUSERID);
	List	   *rows = NIL;
	SPIPlanPtr	plan;

	/* The owner need have no rights on the schema. */
	SPI_connect();
	plan = SPI_prepare(sql, 0, NULL);
	role_restore(role);
	role = role_assume_owner(table->relid);
	if (SPI_execute_plan(plan, NULL, NULL, false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not read table \"%s\"", RelationGetRelationName(table->rel));
	role_restore(role);

	MemoryContextSwitchTo(caller);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		TupleDesc	desc = SPI_tuptable->tupdesc;
		ModelRow   *row = palloc(sizeof(ModelRow));

		row->values = palloc(desc->natts * sizeof(Datum));
		row->isnull = palloc(desc->natts * sizeof(bool));
		heap_deform_tuple(heap_copytuple(SPI_tuptable->vals[i]), desc, row->values, row->isnull);
		rows = lappend(rows, row);
	}
	SPI_finish();
	return rows;
}

static const char *
column_sql(const ModelTable *table, int attnum)
{
	return quote_identifier(NameStr(TupleDescAttr(table->desc, attnum - 1)->attname));
}

static void
read_widths(ModelTable *table)
{
	List	   *outputs = NIL;
	ModelRow   *row;

	for (int i = 0; i < table->desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(table->desc, i);

		outputs = lappend(outputs, attr->attisdropped || attr->attlen > 0 ? "NULL" :
						  psprintf("avg(coalesce(pg_column_size(%s), 0))::float8", column_sql(table, i + 1)));
	}
	row = linitial(read_as_owner(table, psprintf("SELECT %s FROM (SELECT * FROM %s LIMIT %d) s",
												 join_strings(lappend(outputs, "count(*)"), ", "),
												 qualified_relation_name(table->relid), ROWS_FOR_WIDTHS)));
	table->widths = palloc0(table->desc->natts * sizeof(double));
	for (int i = 0; i < table->desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(table->desc, i);

		if (!attr->attisdropped)
			table->widths[i] = row->isnull[i] ? get_typavgwidth(attr->atttypid, attr->atttypmod) :
				DatumGetFloat8(row->values[i]);
	}
}

double
width_of(const ModelTable *table, const Bitmapset *columns)
{
	double		width = 0;

	for (int i = 0; i < table->desc->natts; i++)
		width += columns == NULL || bms_is_member(i + 1, columns) ? table->widths[i] : 0;
	return width;
}

static Bitmapset *
columns_to_fetch(const ModelTable *table)
{
	GlobalTable *global = table_get(table->relid);
	Bitmapset  *columns = global ? bms_copy(global->placement_columns) : NULL;
	ListCell   *cell;
	ListCell   *comparison;

	for (int attnum = 1; attnum <= table->desc->natts; attnum++)
	{
		if (table->widths[attnum - 1] <= NARROW_BYTES && column_is_comparable(table->desc, attnum))
			columns = bms_add_member(columns, attnum);
	}
	foreach(cell, table->keys)
		columns = bms_add_members(columns, lfirst(cell));
	foreach(cell, table->references)
		columns = bms_add_members(columns, ((ModelReference *) lfirst(cell))->key->child.columns);
	foreach(cell, table->pins)
		columns = add_expr_columns(columns, (Node *) ((Pin *) lfirst(cell))->predicate, table->desc->natts);
	foreach(cell, table->accesses)
	{
		foreach(comparison, access_inserts(lfirst(cell)) ? NIL : ((Access *) lfirst(cell))->comparisons)
			columns = bms_add_member(columns, ((Comparison *) lfirst(comparison))->column);
	}
	return columns;
}

static List *
read_rows(const ModelTable *table, const char *clauses)
{
	List	   *outputs = NIL;

	for (int attnum = 1; attnum <= table->desc->natts; attnum++)
		outputs = lappend(outputs,
						  pstrdup(bms_is_member(attnum, table->fetched) ? column_sql(table, attnum) : "NULL"));
	return read_as_owner(table, psprintf("SELECT %s FROM %s %s", join_strings(outputs, ", "),
										 qualified_relation_name(table->relid), clauses));
}

static void
sample_table(ModelTable *table, double size)
{
	ModelRow   *count = linitial(read_as_owner(table, psprintf("SELECT count(*) FROM %s",
															   qualified_relation_name(table->relid))));

	table->rows = Max((double) DatumGetInt64(count->values[0]), 1);
	read_widths(table);
	table->fetched = columns_to_fetch(table);
	table->sample = read_rows(table, table->rows <= size ? "" :
							  psprintf("TABLESAMPLE BERNOULLI (%g) REPEATABLE (0)",
									   100 * size / table->rows));
}

static bool
row_passes(const Access *access, const ModelRow *row)
{
	ListCell   *cell;

	foreach(cell, access->comparisons)
	{
		Comparison *comparison = lfirst(cell);
		int			i = comparison->column - 1;

		if (comparison->expr != NULL && bms_is_member(comparison->column, access->table->fetched) &&
			!comparison_passes(access->table->desc, comparison, row->values[i], row->isnull[i]))
			return false;
	}
	return true;
}

static bool
knows_values(const Access *access, const Bitmapset *key)
{
	for (int column = -1; (column = bms_next_member(key, column)) >= 0;)
	{
		if (equality_on(access, (AttrNumber) column)->expr == NULL)
			return false;
	}
	return true;
}

static char *
sought_keys_sql(const ModelTable *table, const Bitmapset *key, List *seekers)
{
	Datum	   *values = palloc(list_length(seekers) * sizeof(Datum));
	List	   *tests = NIL;
	ListCell   *cell;

	for (int column = -1; (column = bms_next_member(key, column)) >= 0;)
	{
		foreach(cell, seekers)
			values[foreach_current_index(cell)] = equality_on(lfirst(cell), (AttrNumber) column)->values[0];
		tests = lappend(tests, comparison_expr(table->desc, (AttrNumber) column, TEST_EQUAL, values,
											   list_length(seekers)));
	}
	return predicate_deparse(table->rel, (Node *) make_ands_explicit(tests));
}

typedef struct KeyOrder
{
	TupleDesc	desc;
	const Bitmapset *key;
} KeyOrder;

static int
compare_keys(const void *a, const void *b, void *arg)
{
	const KeyOrder *order = arg;
	int			result = 0;

	for (int column = -1; result == 0 && (column = bms_next_member(order->key, column)) >= 0;)
		result = compare_in_column(order->desc, (AttrNumber) column,
								   ((const ModelRow *) lfirst((const ListCell *) a))->values[column - 1],
								   ((const ModelRow *) lfirst((const ListCell *) b))->values[column - 1]);
	return result;
}

static void
seek_by_key(ModelTable *table, const Bitmapset *key)
{
	KeyOrder	order = {table->desc, key};
	ModelRow	sought = {palloc(table->desc->natts * sizeof(Datum))};
	ListCell	target = {.ptr_value = &sought};
	List	   *seekers = NIL;
	List	   *rows;
	ListCell   *cell;

	foreach(cell, table->accesses)
	{
		Access	   *access = lfirst(cell);

		if (access->was_sought || lookup_key(access) != key || !knows_values(access, key))
			continue;
		access->was_sought = true;
		seekers = lappend(seekers, access);
	}
	rows = seekers == NIL ? NIL :
		read_rows(table, psprintf("WHERE %s LIMIT %d", sought_keys_sql(table, key, seekers), MAX_SOUGHT_ROWS));
	if (rows == NIL)
		return;

	qsort_arg(rows->elements, list_length(rows), sizeof(ListCell), compare_keys, &order);
	foreach(cell, seekers)
	{
		ListCell   *found;

		for (int column = -1; (column = bms_next_member(key, column)) >= 0;)
			sought.values[column - 1] = equality_on(lfirst(cell), (AttrNumber) column)->values[0];
		found = bsearch_arg(&target, rows->elements, list_length(rows), sizeof(ListCell), compare_keys, &order);
		((Access *) lfirst(cell))->row = found ? lfirst(found) : NULL;
	}
}

static bool
is_joined_on(const Access *access, AttrNumber column, const Access *other, AttrNumber other_column)
{
	ListCell   *cell;

	foreach(cell, access->joins)
	{
		AccessJoin *join = lfirst(cell);

		if (join->column == column && join->other == other && join->other_column == other_column)
			return true;
	}
	return false;
}

static Access *
joined_parent(const Access *access, const ModelReference *reference)
{
	const ForeignKey *key = reference->key;
	ListCell   *cell;

	foreach(cell, access->joins)
	{
		Access	   *other = ((AccessJoin *) lfirst(cell))->other;
		bool		is_joined = other->table == reference->parent;

		for (int i = 0; is_joined && i < key->child.ncolumns; i++)
			is_joined = is_joined_on(access, key->child_attnums[i], other, key->parent.attnums[i]);
		if (is_joined)
			return other;
	}
	return NULL;
}

/* What the access, or else its row, tells of one column of the parent's key; or NULL. */
static Comparison *
referenced_value(const Access *access, const ModelReference *reference, int position)
{
	AttrNumber	column = reference->key->child_attnums[position];
	Comparison *equality = equality_on(access, column);
	Comparison *value;

	if (equality == NULL && (access->row == NULL || access->row->isnull[column - 1]))
		return NULL;
	value = comparison_from_texts(reference->parent->desc, reference->key->parent.attnums[position], TEST_EQUAL,
								  equality ? equality->texts :
								  list_make1(value_text(access->row->values[column - 1], false,
														TupleDescAttr(access->table->desc, column - 1)->atttypid)));
	if (value != NULL)
		value->is_inferred = equality == NULL || equality->is_inferred;
	return value;
}

static void
follow_reference(Model *model, Access *access, const ModelReference *reference)
{
	Access	  **parent = &access->parents[reference->number];

	*parent = *parent ? *parent : joined_parent(access, reference);
	for (int i = 0; i < reference->key->child.ncolumns && model->naccesses < MAX_ACCESSES; i++)
	{
		Comparison *value = *parent && equality_on(*parent, reference->key->parent.attnums[i]) ? NULL :
			referenced_value(access, reference, i);

		if (value != NULL && *parent == NULL)
		{
			*parent = add_access(model, reference->parent, access->site, access->calls);
			(*parent)->child = access;
			(*parent)->is_sampled = access->is_sampled;
		}
		if (value != NULL)
			(*parent)->comparisons = lappend((*parent)->comparisons, value);
	}
}

static void
seek_rows(Model *model, ModelTable *table)
{
	ListCell   *cell;
	ListCell   *reference;

	foreach(cell, table->keys)
		seek_by_key(table, lfirst(cell));
	foreach(cell, table->accesses)
	{
		CHECK_FOR_INTERRUPTS();
		foreach(reference, table->references)
			follow_reference(model, lfirst(cell), lfirst(reference));
	}
}

static double
estimate_rows(const Access *access)
{
	const ModelTable *table = access->table;
	double		share = 1;
	int			passed = 0;
	ListCell   *cell;

	if (access->use == NULL || access_inserts(access) || lookup_key(access) != NULL)
		return 1;
	CHECK_FOR_INTERRUPTS();
	foreach(cell, access->comparisons)
	{
		Comparison *comparison = lfirst(cell);

		if (comparison->expr == NULL && comparison->test != TEST_UNEQUAL)
			share *= comparison->test == TEST_EQUAL ? EQUALITY_SHARE : RANGE_SHARE;
	}
	if (access->comparisons != NIL && table->sample != NIL)
	{
		int			tried = Min(list_length(table->sample), SAMPLE_ROWS);

		for (int i = 0; i < tried; i++)
			passed += row_passes(access, list_nth(table->sample, i * list_length(table->sample) / tried));
		share *= Max(passed, 0.5) / tried;
	}
	return Max(share * table->rows, 1);
}

/* Each side of a join along a foreign key thins the other. */
static void
thin_by_joins(Access *access)
{
	for (int i = 0; i < list_length(access->table->references); i++)
	{
		Access	   *parent = access->parents[i];

		if (parent == NULL || parent->use == NULL)
			continue;
		access->rows = Max(Min(access->rows, access->table->rows * parent->rows / parent->table->rows), 1);
		parent->rows = Min(parent->rows, access->rows);
	}
}

void
model_read_rows(Model *model, bool sizes_matter)
{
	ListCell   *table;
	ListCell   *cell;

	foreach(table, model->tables)
		sample_table(lfirst(table), sizes_matter ? PRECISE_SAMPLE_ROWS : SAMPLE_ROWS);
	for (int generation = 0; generation < MAX_GENERATIONS; generation++)
	{
		foreach(table, model->tables)
			seek_rows(model, lfirst(table));
	}
	foreach(table, model->tables)
	{
		foreach(cell, ((ModelTable *) lfirst(table))->accesses)
			((Access *) lfirst(cell))->rows = estimate_rows(lfirst(cell));
	}
	for (int generation = 0; generation < MAX_GENERATIONS; generation++)
	{
		foreach(table, model->tables)
		{
			foreach(cell, ((ModelTable *) lfirst(table))->accesses)
				thin_by_joins(lfirst(cell));
		}
	}
}

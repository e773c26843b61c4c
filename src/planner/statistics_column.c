/*
 * statistics_column.c
 *		A column of a global table, as a row of pg_statistic.
 *
 * Common values are known only by their hashes.  So the row lists the values that
 * are at hand, each with the frequency of its hash: the constants that the query
 * compares the column with, and the bounds of the histogram.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_statistic.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "planner/statistics_column.h"
#include "utils/array.h"
#include "utils/attoptcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* The planner searches the list for each constant. */
#define MAX_LISTED 300

typedef struct ListedValue
{
	Datum		value;
	uint32		hash;
	double		frequency;
} ListedValue;

typedef struct ColumnDraft
{
	PlannerInfo *root;
	Index		rti;
	Form_pg_attribute attr;
	const ColumnStatistics *statistics;
	TypeCacheEntry *type;		/* its base type */
	bool		has_hashes;
	bool		needs_values;	/* as a clause tests more than equality */
	int			nlisted;
	ListedValue listed[MAX_LISTED];

	Datum		values[Natts_pg_statistic];
	bool		isnull[Natts_pg_statistic];
	int			nslots;
} ColumnDraft;

/* Returns whether it is in the list, which takes no value rarer than "least". */
static bool
list_value(ColumnDraft *draft, Datum value, double least)
{
	uint32		hash = statistics_hash(draft->type, draft->attr->attcollation, value);
	const CommonValue *common = find_common_value(draft->statistics, hash);
	ListedValue listed = {value, hash,
		Max(common ? common->frequency : 0,
			draft->statistics->other_frequency)};

	for (int i = 0; i < draft->nlisted; i++)
	{
		if (draft->listed[i].hash == hash)
			return true;
	}
	if (listed.frequency < least || draft->nlisted == MAX_LISTED)
		return false;
	draft->listed[draft->nlisted++] = listed;
	return true;
}

/* A type that the column's can be joined to by hash is another size of the same number. */
static void
list_constant(ColumnDraft *draft, Datum value, Oid type)
{
	Oid			own = draft->type->type_id;

	type = getBaseType(type);
	if (type_has_bounds(type) && type_has_bounds(own) && type != own)
		value = bound_to_value(value_to_bound(value, type), own);
	else if (!IsBinaryCoercible(type, own))
		return;
	if (draft->type->typlen == -1)
		value = PointerGetDatum(PG_DETOAST_DATUM(value));
	(void) list_value(draft, value, 0);
}

static void
list_elements(ColumnDraft *draft, ArrayType *array)
{
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	Datum		value;
	bool		isnull;

	while (draft->nlisted < MAX_LISTED && array_iterate(iterator, &value, &isnull))
	{
		if (!isnull)
			list_constant(draft, value, ARR_ELEMTYPE(array));
	}
}

static bool
is_the_column(const ColumnDraft *draft, const Node *node)
{
	while (IsA(node, RelabelType))
		node = (Node *) ((const RelabelType *) node)->arg;
	return IsA(node, Var) && ((const Var *) node)->varno == (int) draft->rti &&
		((const Var *) node)->varattno == draft->attr->attnum && ((const Var *) node)->varlevelsup == 0;
}

static void
note_comparison(ColumnDraft *draft, Oid operator, Node *column, Node *other, bool is_array)
{
	Oid			negator;

	if (!is_the_column(draft, column))
		return;
	negator = get_negator(operator);
	if (!op_hashjoinable(operator, exprType(column)) &&
		!(OidIsValid(negator) && op_hashjoinable(negator, exprType(column))))
	{
		draft->needs_values = true;
		return;
	}
	other = estimate_expression_value(draft->root, other);
	if (!draft->has_hashes || !IsA(other, Const) || ((Const *) other)->constisnull)
		return;
	if (is_array)
		list_elements(draft, DatumGetArrayTypeP(((Const *) other)->constvalue));
	else
		list_constant(draft, ((Const *) other)->constvalue, exprType(other));
}

static bool
find_comparisons(Node *node, ColumnDraft *draft)
{
	if (node == NULL)
		return false;
	if (IsA(node, RestrictInfo))
		return find_comparisons((Node *) ((RestrictInfo *) node)->clause, draft);
	if ((IsA(node, OpExpr) || IsA(node, DistinctExpr)) && list_length(((OpExpr *) node)->args) == 2)
	{
		OpExpr	   *test = (OpExpr *) node;

		note_comparison(draft, test->opno, linitial(test->args), lsecond(test->args), false);
		note_comparison(draft, test->opno, lsecond(test->args), linitial(test->args), false);
	}
	else if (IsA(node, ScalarArrayOpExpr))
	{
		ScalarArrayOpExpr *test = (ScalarArrayOpExpr *) node;

		note_comparison(draft, test->opno, linitial(test->args), lsecond(test->args), true);
	}
	return expression_tree_walker(node, find_comparisons, draft);
}

/* Either array may be NULL. */
static void
add_slot(ColumnDraft *draft, int kind, Oid operator, Datum *numbers, Datum *values, int count)
{
	const TypeCacheEntry *type = draft->type;
	int			slot = draft->nslots++;

	draft->values[Anum_pg_statistic_stakind1 - 1 + slot] = Int16GetDatum((int16) kind);
	draft->values[Anum_pg_statistic_staop1 - 1 + slot] = ObjectIdGetDatum(operator);
	draft->values[Anum_pg_statistic_stacoll1 - 1 + slot] = ObjectIdGetDatum(draft->attr->attcollation);
	draft->isnull[Anum_pg_statistic_stanumbers1 - 1 + slot] = numbers == NULL;
	draft->isnull[Anum_pg_statistic_stavalues1 - 1 + slot] = values == NULL;
	if (numbers != NULL)
		draft->values[Anum_pg_statistic_stanumbers1 - 1 + slot] = PointerGetDatum(construct_array(numbers, count, FLOAT4OID, sizeof(float4), true, TYPALIGN_INT));
	if (values != NULL)
		draft->values[Anum_pg_statistic_stavalues1 - 1 + slot] = PointerGetDatum(construct_array(values, count, type->type_id, type->typlen, type->typbyval,
																								 type->typalign));
}

/* PostgreSQL's histogram leaves out the listed values, such as any that fills a bin. */
static void
add_histogram(ColumnDraft *draft)
{
	const ColumnStatistics *column = draft->statistics;
	Datum	   *bounds = palloc(column->nbounds * sizeof(Datum));
	Datum		correlation = Float4GetDatum((float4) column->correlation);
	double		bin = (1 - column->nulls) / (column->nbounds - 1);
	int			count = 0;

	for (int i = 0; i < column->nbounds; i++)
	{
		bounds[count] = bound_to_value(column->bounds[i], draft->type->type_id);
		if (!list_value(draft, bounds[count], bin))
			count++;
	}
	if (count >= 2)
		add_slot(draft, STATISTIC_KIND_HISTOGRAM, draft->type->lt_opr, NULL, bounds, count);
	add_slot(draft, STATISTIC_KIND_CORRELATION, draft->type->lt_opr, &correlation, NULL, 1);
}

static int
compare_frequencies(const void *a, const void *b)
{
	double		x = ((const ListedValue *) a)->frequency;
	double		y = ((const ListedValue *) b)->frequency;

	return (x < y) - (x > y);
}

static void
add_listed_values(ColumnDraft *draft)
{
	Datum		frequencies[MAX_LISTED];
	Datum		values[MAX_LISTED];

	qsort(draft->listed, draft->nlisted, sizeof(ListedValue), compare_frequencies);
	for (int i = 0; i < draft->nlisted; i++)
	{
		frequencies[i] = Float4GetDatum((float4) draft->listed[i].frequency);
		values[i] = draft->listed[i].value;
	}
	add_slot(draft, STATISTIC_KIND_MCV, draft->type->eq_opr, frequencies, values, draft->nlisted);
}

static void
add_global_slots(ColumnDraft *draft)
{
	for (int i = Anum_pg_statistic_stanumbers1 - 1; i < Natts_pg_statistic; i++)
		draft->isnull[i] = true;
	if (draft->type->type_id == BOOLOID)
	{
		(void) list_value(draft, BoolGetDatum(true), 0);
		(void) list_value(draft, BoolGetDatum(false), 0);
	}
	if (draft->statistics->nbounds > 0 && type_has_bounds(draft->type->type_id))
		add_histogram(draft);
	if (draft->nlisted > 0)
		add_listed_values(draft);
}

/*
 * For patterns, ranges of text and the like, the values that are stored here stand
 * for all, unless it is for those values that the rows are here.
 */
static bool
take_local_slots(ColumnDraft *draft, const GlobalTable *table, TupleDesc desc)
{
	HeapTuple	local;

	if (!draft->needs_values || draft->statistics->nbounds > 0 ||
		bms_is_empty(table->local_homes) ||
		(table->layout.method != LAYOUT_HASH &&
		 bms_is_member(draft->attr->attnum, table->placement_columns)))
		return false;
	local = SearchSysCacheCopy3(STATRELATTINH, ObjectIdGetDatum(table->relid),
								Int16GetDatum(draft->attr->attnum), BoolGetDatum(false));
	if (local != NULL)
		heap_deform_tuple(local, desc, draft->values, draft->isnull);
	return local != NULL;
}

static double
stated_distinct(Oid relid, AttrNumber attnum, const TableStatistics *statistics)
{
	AttributeOpts *options = get_attribute_options(relid, attnum);
	double		distinct = statistics->columns[attnum - 1]->distinct;

	if (options != NULL && options->n_distinct != 0)
		return options->n_distinct;
	return distinct > statistics->rows / 10 ? -Min(distinct / statistics->rows, 1) : distinct;
}

HeapTuple
make_plain_statistics(double nulls, double distinct)
{
	Relation	catalog = table_open(StatisticRelationId, AccessShareLock);
	ColumnDraft draft = {0};
	HeapTuple	tuple;

	memset(&draft.isnull[Anum_pg_statistic_stanumbers1 - 1], true, 2 * STATISTIC_NUM_SLOTS);
	draft.values[Anum_pg_statistic_stanullfrac - 1] = Float4GetDatum((float4) nulls);
	draft.values[Anum_pg_statistic_stadistinct - 1] = Float4GetDatum((float4) distinct);
	tuple = heap_form_tuple(RelationGetDescr(catalog), draft.values, draft.isnull);
	table_close(catalog, AccessShareLock);
	return tuple;
}

HeapTuple
make_column_statistics(PlannerInfo *root, RelOptInfo *rel, const GlobalTable *table,
					   const TableStatistics *statistics, AttrNumber attnum)
{
	Relation	catalog = table_open(StatisticRelationId, AccessShareLock);
	ColumnDraft draft = {.root = root,.rti = rel->relid,.attr = TupleDescAttr(table->desc, attnum - 1),
	.statistics = statistics->columns[attnum - 1]};
	HeapTuple	tuple;

	draft.type = lookup_type_cache(getBaseType(draft.attr->atttypid),
								   TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);
	draft.has_hashes = find_hashable_type(draft.type->type_id) != NULL;
	(void) find_comparisons((Node *) rel->baserestrictinfo, &draft);
	(void) find_comparisons((Node *) rel->joininfo, &draft);
	if (!take_local_slots(&draft, table, RelationGetDescr(catalog)))
		add_global_slots(&draft);

	draft.values[Anum_pg_statistic_starelid - 1] = ObjectIdGetDatum(table->relid);
	draft.values[Anum_pg_statistic_staattnum - 1] = Int16GetDatum(attnum);
	draft.values[Anum_pg_statistic_stanullfrac - 1] = Float4GetDatum((float4) draft.statistics->nulls);
	draft.values[Anum_pg_statistic_stawidth - 1] = Int32GetDatum((int32) draft.statistics->width);
	draft.values[Anum_pg_statistic_stadistinct - 1] =
		Float4GetDatum((float4) stated_distinct(table->relid, attnum, statistics));
	tuple = heap_form_tuple(RelationGetDescr(catalog), draft.values, draft.isnull);
	table_close(catalog, AccessShareLock);
	return tuple;
}

/*
 * probe.c
 *		SQL functions that call the predicate solver, for its tests.
 *
 * A session has one set of predicates at a time, which outlives transactions.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "predicate/predicate.h"
#include "tcop/tcopprot.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/typcache.h"

PG_MODULE_MAGIC;

static MemoryContext set_context;
static PredicateSet *set;
static TupleDesc row_type;
static Oid	relation;

static Expr *
parse_expression(Datum source, const Oid *param_types, int nparams)
{
	char	   *sql = psprintf("SELECT %s FROM %s", TextDatumGetCString(source),
							   quote_identifier(get_rel_name(relation)));
	Query	   *query = parse_analyze_fixedparams(linitial(pg_parse_query(sql)), sql,
												  param_types, nparams, NULL);

	return linitial_node(TargetEntry, query->targetList)->expr;
}

static List *
plan_clauses(Datum source, const Oid *param_types, int nparams)
{
	Expr	   *expr = expression_planner(parse_expression(source, param_types, nparams));

	return make_ands_implicit(canonicalize_qual(expr, false));
}

static Datum
bitmapset_to_array(const Bitmapset *members)
{
	ArrayBuildState *array = initArrayResult(INT4OID, CurrentMemoryContext, false);
	int			member = -1;

	while ((member = bms_next_member(members, member)) >= 0)
		accumArrayResult(array, Int32GetDatum(member), false, INT4OID, CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

PG_FUNCTION_INFO_V1(solver_build);
Datum
solver_build(PG_FUNCTION_ARGS)
{
	Relation	rel = table_open(PG_GETARG_OID(0), AccessShareLock);
	ArrayIterator sources = array_create_iterator(PG_GETARG_ARRAYTYPE_P(1), 0, NULL);
	List	   *predicates = NIL;
	Datum		source;
	bool		isnull;
	MemoryContext caller;

	relation = RelationGetRelid(rel);
	while (array_iterate(sources, &source, &isnull))
		predicates = lappend(predicates, isnull ? NULL : parse_expression(source, NULL, 0));

	if (set_context == NULL)
		set_context = AllocSetContextCreate(TopMemoryContext, "solver test", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(set_context);
	caller = MemoryContextSwitchTo(set_context);
	row_type = CreateTupleDescCopy(RelationGetDescr(rel));
	set = predicate_set_build(RelationGetDescr(rel), predicates, PG_GETARG_OID(2));
	MemoryContextSwitchTo(caller);

	table_close(rel, NoLock);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(solver_memory);
Datum
solver_memory(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64((int64) MemoryContextMemAllocated(set_context, true));
}

PG_FUNCTION_INFO_V1(solver_match);
Datum
solver_match(PG_FUNCTION_ARGS)
{
	HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER(0);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(row),.t_data = row};
	Datum	   *values = palloc(row_type->natts * sizeof(Datum));
	bool	   *isnull = palloc(row_type->natts * sizeof(bool));
	Bitmapset  *matches = NULL;
	int			found[2];

	heap_deform_tuple(&tuple, row_type, values, isnull);
	found[0] = predicate_set_match(set, values, isnull, &found[1]);
	for (int i = 0; i < lengthof(found); i++)
	{
		if (found[i] != PREDICATE_NONE)
			matches = bms_add_member(matches, found[i]);
	}
	return bitmapset_to_array(matches);
}

PG_FUNCTION_INFO_V1(solver_prune);
Datum
solver_prune(PG_FUNCTION_ARGS)
{
	return bitmapset_to_array(predicate_set_prune(set, plan_clauses(PG_GETARG_DATUM(0), NULL, 0)));
}

/* The arguments after the clause are its parameters. */
PG_FUNCTION_INFO_V1(solver_run);
Datum
solver_run(PG_FUNCTION_ARGS)
{
	Oid			types[FUNC_MAX_ARGS] = {0};
	Datum		values[FUNC_MAX_ARGS];
	bool		isnull[FUNC_MAX_ARGS];
	PredicateQuery *query;

	for (int i = 1; i < PG_NARGS(); i++)
	{
		types[i - 1] = get_fn_expr_argtype(fcinfo->flinfo, i);
		values[i - 1] = PG_GETARG_DATUM(i);
		isnull[i - 1] = PG_ARGISNULL(i);
	}
	query = predicate_query_prepare(set, plan_clauses(PG_GETARG_DATUM(0), types, PG_NARGS() - 1));
	return bitmapset_to_array(predicate_query_run(query, values, isnull));
}

PG_FUNCTION_INFO_V1(solver_is_useful);
Datum
solver_is_useful(PG_FUNCTION_ARGS)
{
	Oid			param_type = INT4OID;
	List	   *clauses = plan_clauses(PG_GETARG_DATUM(0), &param_type, 1);

	PG_RETURN_BOOL(predicate_clause_is_useful(set, (Node *) make_ands_explicit(clauses)));
}

/* The two predicates and the example, as text, or NULL. */
PG_FUNCTION_INFO_V1(solver_overlap);
Datum
solver_overlap(PG_FUNCTION_ARGS)
{
	int			first;
	int			second;
	char	   *example;

	if (!predicate_set_find_overlap(set, &first, &second, &example))
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(psprintf("%d %d %s", first, second, example)));
}

PG_FUNCTION_INFO_V1(solver_determined_by);
Datum
solver_determined_by(PG_FUNCTION_ARGS)
{
	ArrayIterator names = array_create_iterator(PG_GETARG_ARRAYTYPE_P(0), 0, NULL);
	Bitmapset  *columns = NULL;
	Datum		name;
	bool		isnull;

	while (array_iterate(names, &name, &isnull))
		columns = bms_add_member(columns, get_attnum(relation, TextDatumGetCString(name)));
	PG_RETURN_BOOL(predicate_set_determined_by(set, columns));
}

/* Like the extension's: it finds its type in the call, and accepts NULL. */
PG_FUNCTION_INFO_V1(solver_bucket);
Datum
solver_bucket(PG_FUNCTION_ARGS)
{
	TypeCacheEntry *type = lookup_type_cache(get_fn_expr_argtype(fcinfo->flinfo, 0),
											 TYPECACHE_HASH_PROC_FINFO);
	uint32		hash = 0;

	if (!PG_ARGISNULL(0))
		hash = DatumGetUInt32(FunctionCall1Coll(&type->hash_proc_finfo, PG_GET_COLLATION(),
												PG_GETARG_DATUM(0)));
	PG_RETURN_INT32(hash % PG_GETARG_INT32(1));
}

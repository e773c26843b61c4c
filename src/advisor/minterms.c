/*
 * minterms.c
 *		The sets of rows that simple predicates tell apart.
 *
 * A minterm is a set of literals.  Number 2n stands for predicate n, and 2n + 1 for
 * its being false or null.  The solver says which literals a row of a minterm may pass.
 */
#include "postgres.h"

#include "advisor/minterms.h"
#include "advisor/result.h"
#include "catalog/session.h"
#include "compat.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#define MAX_SIMPLE_PREDICATES 256
#define MAX_SHOWN_MINTERMS 256

/* Among samples, a value that comes up less often says little of other calls. */
#define MIN_SIGHTINGS 3

#define opposite(literal) ((literal) ^ 1)

typedef struct Sighting
{
	SimplePredicate predicate;
	char	   *key;
	int			count;
} Sighting;

typedef struct Minterm
{
	Bitmapset  *literals;
	Bitmapset  *possible;		/* the literals that its rows may pass */
} Minterm;

typedef struct Literals
{
	const ModelTable *table;
	List	   *exprs;
	List	   *clauses;		/* the same, planned */
	PredicateSet *set;
} Literals;

PG_FUNCTION_INFO_V1(ddb_minterms);

static int
compare_keys(const ListCell *a, const ListCell *b)
{
	return strcmp(((Sighting *) lfirst(a))->key, ((Sighting *) lfirst(b))->key);
}

static int
compare_calls(const ListCell *a, const ListCell *b)
{
	double		first = ((Sighting *) lfirst(a))->predicate.calls;
	double		second = ((Sighting *) lfirst(b))->predicate.calls;

	return first == second ? compare_keys(a, b) : first > second ? -1 : 1;
}

static List *
sightings_in(const Access *access)
{
	List	   *sightings = NIL;
	ListCell   *cell;

	foreach(cell, access->use == NULL || access_inserts(access) ? NIL : access->comparisons)
	{
		Comparison *comparison = lfirst(cell);
		Sighting   *sighting = palloc(sizeof(Sighting));

		sighting->predicate.comparison = comparison;
		sighting->predicate.calls = access->calls;
		sighting->key = psprintf("%04d %d %s", comparison->column, comparison->test, join_strings(comparison->texts, "\t"));
		sighting->count = access->is_sampled ? 1 : MIN_SIGHTINGS;
		if (comparison->expr != NULL && !comparison->is_inferred)
			sightings = lappend(sightings, sighting);
	}
	return sightings;
}

List *
simple_predicates(const ModelTable *table)
{
	List	   *sightings = NIL;
	List	   *predicates = NIL;
	ListCell   *cell;

	foreach(cell, table->accesses)
		sightings = list_concat(sightings, sightings_in(lfirst(cell)));
	list_sort(sightings, compare_keys);
	foreach(cell, sightings)
	{
		Sighting   *sighting = lfirst(cell);
		ListCell   *next = lnext(sightings, cell);

		if (next != NULL && compare_keys(cell, next) == 0)
		{
			((Sighting *) lfirst(next))->predicate.calls += sighting->predicate.calls;
			((Sighting *) lfirst(next))->count += sighting->count;
		}
		else if (sighting->count >= MIN_SIGHTINGS)
			predicates = lappend(predicates, &sighting->predicate);
	}
	list_sort(predicates, compare_calls);
	return predicates;
}

static Minterm *
make_minterm(const Literals *literals, Bitmapset *members)
{
	Minterm    *minterm = palloc(sizeof(Minterm));
	List	   *clauses = NIL;

	CHECK_FOR_INTERRUPTS();
	for (int literal = -1; (literal = bms_next_member(members, literal)) >= 0;)
		clauses = lappend(clauses, list_nth(literals->clauses, literal));
	minterm->literals = members;
	minterm->possible = predicate_set_prune(literals->set, clauses);
	return minterm;
}

static bool
is_split_by(const Minterm *minterm, int literal)
{
	return bms_is_member(literal, minterm->possible) && bms_is_member(opposite(literal), minterm->possible);
}

/* Literals that the new one implies are dropped. */
static Minterm *
narrow(const Literals *literals, const Minterm *minterm, const Minterm *by)
{
	Bitmapset  *members = bms_copy(by->literals);

	for (int literal = -1; (literal = bms_next_member(minterm->literals, literal)) >= 0;)
	{
		if (bms_is_member(opposite(literal), by->possible))
			members = bms_add_member(members, literal);
	}
	return make_minterm(literals, members);
}

static List *
split_minterms(const Literals *literals, List *minterms, int literal, int limit)
{
	int			count = list_length(minterms);
	List	   *result = NIL;
	Minterm    *passing;
	Minterm    *failing;
	ListCell   *cell;

	foreach(cell, minterms)
		count += is_split_by(lfirst(cell), literal);
	if (count == list_length(minterms) || count > limit)
		return minterms;

	passing = make_minterm(literals, bms_make_singleton(literal));
	failing = make_minterm(literals, bms_make_singleton(opposite(literal)));
	foreach(cell, minterms)
	{
		if (is_split_by(lfirst(cell), literal))
			result = lappend(lappend(result, narrow(literals, lfirst(cell), passing)),
							 narrow(literals, lfirst(cell), failing));
		else
			result = lappend(result, lfirst(cell));
	}
	return result;
}

/* The column of a comparison that is null only if that is; or else InvalidAttrNumber. */
static AttrNumber
compared_column(Expr *expr)
{
	List	   *args = IsA(expr, OpExpr) ? ((OpExpr *) expr)->args : NIL;
	Expr	   *left = list_length(args) == 2 ? strip_relabeling(linitial(args)) : NULL;

	if (left == NULL || !IsA(left, Var) || !IsA(lsecond(args), Const) || lsecond_node(Const, args)->constisnull ||
		!OidIsValid(get_negator(((OpExpr *) expr)->opno)) || ((OpExpr *) expr)->opno >= FirstNormalObjectId)
		return InvalidAttrNumber;
	return ((Var *) left)->varattno;
}

/* Where a column cannot be null, "a >= 1" reads better than "(a < 1) IS NOT TRUE". */
static Expr *
minterm_expr(const Literals *literals, const Minterm *minterm)
{
	Bitmapset  *not_null = NULL;
	List	   *parts = NIL;

	for (int literal = -1; (literal = bms_next_member(minterm->literals, literal)) >= 0;)
		not_null = bms_add_member(not_null, compared_column(list_nth(literals->exprs, literal)));
	for (int literal = -1; (literal = bms_next_member(minterm->literals, literal)) >= 0;)
	{
		Expr	   *predicate = list_nth(literals->exprs, literal & ~1);
		AttrNumber	column = compared_column(predicate);
		bool		is_never_null = IsA(predicate, NullTest) ||
			(column > 0 && (bms_is_member(column, not_null) || column_has_no_nulls(literals->table->desc, column)));

		parts = lappend(parts, literal % 2 == 1 && is_never_null ? (Expr *) negate_clause((Node *) predicate) :
						list_nth(literals->exprs, literal));
	}
	return make_ands_explicit(parts);
}

List *
minterms_of(const ModelTable *table, List *predicates, int limit)
{
	Literals	literals = {table};
	List	   *minterms;
	ListCell   *cell;

	if (predicates == NIL)
		return list_make1(makeBoolConst(true, false));
	foreach(cell, list_truncate(list_copy(predicates), MAX_SIMPLE_PREDICATES))
		literals.exprs = lappend(lappend(literals.exprs, lfirst(cell)), make_boolean_test(lfirst(cell), IS_NOT_TRUE));
	literals.clauses = (List *) expression_planner((Expr *) literals.exprs);
	literals.set = predicates_analyze(table->desc, literals.exprs);

	minterms = list_make1(make_minterm(&literals, NULL));
	for (int literal = 0; literal < list_length(literals.exprs); literal += 2)
		minterms = split_minterms(&literals, minterms, literal, limit);
	foreach(cell, minterms)
		lfirst(cell) = minterm_expr(&literals, lfirst(cell));
	return minterms;
}

static int64 *
count_rows(const ModelTable *table, List *predicates)
{
	int64	   *counts = palloc0(list_length(predicates) * sizeof(int64));
	List	   *branches = NIL;
	ListCell   *cell;

	foreach(cell, predicates)
		branches = lappend(branches, psprintf("WHEN %s THEN %d", (char *) lfirst(cell), foreach_current_index(cell)));
	foreach(cell, read_as_owner(table, psprintf("SELECT CASE %s END, count(*) FROM %s GROUP BY 1",
												join_strings(branches, " "), qualified_relation_name(table->relid))))
	{
		ModelRow   *row = lfirst(cell);

		if (!row->isnull[0])
			counts[DatumGetInt32(row->values[0])] = DatumGetInt64(row->values[1]);
	}
	return counts;
}

static double *
count_calls(const ModelTable *table, List *minterms)
{
	double	   *calls = palloc0(list_length(minterms) * sizeof(double));
	PredicateSet *set = predicates_analyze(table->desc, minterms);
	ListCell   *cell;

	foreach(cell, table->accesses)
	{
		Bitmapset  *reached = predicate_set_prune(set, access_clauses(lfirst(cell)));

		for (int i = -1; (i = bms_next_member(reached, i)) >= 0;)
			calls[i] += ((Access *) lfirst(cell))->calls;
	}
	return calls;
}

static void
put_minterms(ReturnSetInfo *result, const ModelTable *table, List *minterms)
{
	double	   *calls = count_calls(table, minterms);
	List	   *texts = NIL;
	int64	   *counts;
	ListCell   *cell;

	foreach(cell, minterms)
		texts = lappend(texts, predicate_deparse(table->rel, lfirst(cell)));
	counts = count_rows(table, texts);
	for (int i = 0; i < list_length(texts); i++)
	{
		Datum		values[] = {CStringGetTextDatum(list_nth(texts, i)), Int64GetDatum(counts[i]),
		calls_as_bigint(calls[i])};

		put_result_row(result, values);
	}
}

Datum
ddb_minterms(PG_FUNCTION_ARGS)
{
	Oid			relid = advised_table_argument(fcinfo);
	int			nest_level = settings_pin();
	Model	   *model = model_build(relid);
	ModelTable *table = model_table(model, relid);
	List	   *predicates = NIL;
	ListCell   *cell;

	require_workload(model->workload, relid);
	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, simple_predicates(table))
		predicates = lappend(predicates, ((SimplePredicate *) lfirst(cell))->comparison->expr);
	put_minterms((ReturnSetInfo *) fcinfo->resultinfo, table, minterms_of(table, predicates, MAX_SHOWN_MINTERMS));
	model_close(model);
	settings_unpin(nest_level);
	return (Datum) 0;
}

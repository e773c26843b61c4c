/*
 * prefix.c
 *		What follows from a clause that fixes how a text begins.
 *
 * Texts with one prefix make a range only in the order of bytes.  Under any other
 * collation, all that can be ruled out is the single values that predicates name.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_database.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "predicate/solver.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

typedef struct PrefixTest
{
	Expr	   *subject;
	char	   *prefix;
	bool		is_all;			/* every text with the prefix passes */
} PrefixTest;

/* No server encoding has an ASCII byte inside another character. */
static void
read_like_pattern(PrefixTest *test, const char *pattern)
{
	char	   *end = test->prefix = palloc0(strlen(pattern) + 1);

	while (*pattern != '\0' && *pattern != '%' && *pattern != '_')
	{
		if (pattern[0] == '\\' && pattern[1] != '\0')
			pattern++;
		*end++ = *pattern++;
	}
	test->is_all = strcmp(pattern, "%") == 0;
}

/* False unless it is LIKE, starts_with or its operator, with a constant. */
static bool
read_prefix_test(PrefixTest *test, Expr *expr)
{
	OpExpr	   *op = (OpExpr *) expr;
	FuncExpr   *call = (FuncExpr *) expr;
	Oid			function = IsA(expr, OpExpr) ? get_opcode(op->opno) :
		IsA(expr, FuncExpr) ? call->funcid : InvalidOid;
	List	   *args;
	Oid			collation;
	Const	   *pattern;

	if (function != F_TEXTLIKE && function != F_STARTS_WITH)
		return false;
	args = IsA(expr, OpExpr) ? op->args : call->args;
	collation = IsA(expr, OpExpr) ? op->inputcollid : call->inputcollid;
	pattern = (Const *) strip_relabeling(lsecond(args));
	if (!IsA(pattern, Const) || pattern->constisnull || !OidIsValid(collation) ||
		!get_collation_isdeterministic(collation))
		return false;
	*test = (PrefixTest)
	{
		strip_relabeling(linitial(args)), TextDatumGetCString(pattern->constvalue), true
	};
	if (function == F_TEXTLIKE)
		read_like_pattern(test, test->prefix);
	return true;
}

static bool
begins_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* PostgreSQL's own test is in a header that needs ICU's. */
static bool
collation_orders_bytes(Oid collation)
{
	HeapTuple	database;
	bool		isnull;
	const char *locale;

	if (collation != DEFAULT_COLLATION_OID)
		return collation == C_COLLATION_OID;
	database = SearchSysCacheCopy1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	locale = TextDatumGetCString(SysCacheGetAttr(DATABASEOID, database, Anum_pg_database_datcollate, &isnull));
	return ((Form_pg_database) GETSTRUCT(database))->datlocprovider == COLLPROVIDER_LIBC &&
		(strcmp(locale, "C") == 0 || strcmp(locale, "POSIX") == 0);
}

/* The upper bound need not be valid text, as it is only compared by its bytes. */
static ValueSet *
range_with_prefix(Ordering *order, const char *prefix)
{
	unsigned char *bound = (unsigned char *) pstrdup(prefix);
	size_t		length = strlen(prefix);

	while (length > 0 && bound[length - 1] == UCHAR_MAX)
		bound[--length] = '\0';
	if (length > 0)
		bound[length - 1]++;
	return value_set_between(cut_before(order, CStringGetTextDatum(prefix), false),
							 cut_before(order, CStringGetTextDatum((char *) bound), length == 0));
}

static ValueSet *
without_other_named_values(PredicateSet *set, Dimension *dimension, const char *prefix)
{
	List	   *others = NIL;
	ListCell   *cell;

	foreach(cell, set->boxes)
	{
		ValueSet   *values = values_in_box(((IndexedBox *) lfirst(cell))->box, dimension);

		for (int i = 0; values != NULL && i < values->count; i++)
		{
			Span	   *span = &values->spans[i];

			if (span->low.kind == CUT_BEFORE && span_size(&dimension->order, span) == 1 &&
				!begins_with(TextDatumGetCString(value_at_cut(&dimension->order, span->low)), prefix))
				others = lappend(others, value_set_between(span->low, span->high));
		}
	}
	return others ? value_set_complement(value_set_union(&dimension->order, others)) : NULL;
}

/* For a dimension that is itself such a test. */
static ValueSet *
outcome_of_test(Dimension *dimension, const PrefixTest *test, const char *prefix)
{
	bool		passes = begins_with(prefix, test->prefix);
	Span		span;

	if (passes ? !test->is_all : begins_with(test->prefix, prefix))
		return NULL;
	span = span_of_value(&dimension->order, cut_before(&dimension->order, BoolGetDatum(passes), false));
	return value_set_between(span.low, span.high);
}

/* NULL if nothing follows. */
static ValueSet *
values_with_prefix(PredicateSet *set, Dimension *dimension, const PrefixTest *clause)
{
	Ordering   *order = &dimension->order;
	PrefixTest	test;

	if (read_prefix_test(&test, dimension->expr))
		return same_expression(test.subject, clause->subject) ?
			outcome_of_test(dimension, &test, clause->prefix) : NULL;
	if ((order->type != TEXTOID && order->type != VARCHAROID) || !OidIsValid(order->collation) ||
		!same_expression(dimension->expr, clause->subject) ||
		!get_collation_isdeterministic(order->collation))
		return NULL;
	return collation_orders_bytes(order->collation) ? range_with_prefix(order, clause->prefix) :
		without_other_named_values(set, dimension, clause->prefix);
}

List *
sides_by_prefix(PredicateSet *set, Expr *expr)
{
	PrefixTest	clause;
	List	   *sides = NIL;
	ListCell   *cell;

	if (!read_prefix_test(&clause, expr) || clause.prefix[0] == '\0')
		return NIL;
	foreach(cell, set->dimensions)
	{
		Side		side = {lfirst(cell), values_with_prefix(set, lfirst(cell), &clause)};

		if (side.values != NULL)
			sides = lappend(sides, memcpy(palloc(sizeof(Side)), &side, sizeof(Side)));
	}
	return sides;
}

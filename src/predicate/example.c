/*
 * example.c
 *		Finding a row for which two predicates are both true.
 *
 * Values are guessed as text and read by the column's input function, so they
 * suit any type and obey its modifier and domain.  Only evaluating the
 * predicates decides, so a bad guess costs nothing but time.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "predicate/solver.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#define MAX_EFFORT			50000	/* values read and rows tried, in a pass */
#define MAX_ROWS			2000	/* for one pair of boxes */
#define MAX_SPANS			8
#define MAX_CONSTANTS		12
#define RUN_LENGTH			200 /* consecutive integers, for remainders */

typedef struct Hunt
{
	PredicateSet *set;
	bool		thorough;		/* are expressions involved? */
	int			effort;
	Evaluator  *predicates[2];
	Bitmapset  *columns;
	List	   *constants;		/* of both predicates, as text */
	Datum	   *values;
	bool	   *isnull;
} Hunt;

/* The values to try in one column. */
typedef struct Choices
{
	Hunt	   *hunt;
	Dimension  *column;
	ValueSet   *allowed;		/* NULL for all */
	List	   *found;			/* of NullableDatum */
	const char *string;			/* being read */
	const Span *span;			/* being sampled */
	List	   *guesses;		/* made from it */
} Choices;

static const char *const common_guesses[] = {
	"0", "1", "a", "z", "A", "", "-1", "2000-01-01", "12:00", "{}", "empty", "0.0.0.0",
	"00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff",
	"-infinity", "infinity", "-1000 years", "1000 years"
};

static char *
value_to_text(Oid type, Datum value)
{
	Oid			function;
	bool		is_varlena;

	getTypeOutputInfo(type, &function, &is_varlena);
	return OidOutputFunctionCall(function, value);
}

static bool
gather_constants(Node *node, Hunt *hunt)
{
	if (node == NULL)
		return false;
	if (IsA(node, Const) && !((Const *) node)->constisnull)
		hunt->constants = lappend(hunt->constants,
								  value_to_text(((Const *) node)->consttype,
												((Const *) node)->constvalue));
	return list_length(hunt->constants) >= MAX_CONSTANTS ||
		expression_tree_walker(node, gather_constants, hunt);
}

static void
offer_value(Choices *choices, Datum value, bool isnull)
{
	Ordering   *order = &choices->column->order;
	Cut			cut = cut_before(order, value, isnull);
	NullableDatum *choice;

	if (choices->allowed && !value_set_contains(order, choices->allowed, &cut))
		return;
	choice = palloc(sizeof(NullableDatum));
	choice->value = value;
	choice->isnull = isnull;
	choices->found = lappend(choices->found, choice);
}

static void
read_guess(void *arg)
{
	Choices    *choices = arg;
	Form_pg_attribute attribute = TupleDescAttr(choices->hunt->set->desc, choices->column->attnum - 1);
	Oid			function;
	Oid			io_param;

	getTypeInputInfo(attribute->atttypid, &function, &io_param);
	offer_value(choices,
				OidInputFunctionCall(function, choices->string ? pstrdup(choices->string) : NULL,
									 io_param, attribute->atttypmod),
				choices->string == NULL);
}

/* Without expressions, any one value within the box will do. */
static void
offer(Choices *choices, const char *string)
{
	if (choices->found != NIL && !choices->hunt->thorough)
		return;
	choices->hunt->effort--;
	choices->string = string;
	call_trapping_errors(read_guess, choices);
}

static void
guess(Choices *choices, char *string)
{
	choices->guesses = lappend(choices->guesses, string);
}

static Datum
text_to_numeric(const char *string)
{
	return DirectFunctionCall3(numeric_in, CStringGetDatum(string), ObjectIdGetDatum(InvalidOid),
							   Int32GetDatum(-1));
}

static char *
calculate(const char *a, PGFunction operation, const char *b)
{
	return value_to_text(NUMERICOID,
						 DirectFunctionCall2(operation, text_to_numeric(a),
											 text_to_numeric(b)));
}

static void
guess_near_number(Choices *choices, const char *number)
{
	static const char *const steps[] = {"1", "-1", "0.01", "-0.01"};

	for (int i = 0; i < lengthof(steps); i++)
		guess(choices, calculate(number, numeric_add, steps[i]));
}

/* Lengthen, shorten, or change the last character. */
static void
guess_near_text(Choices *choices, const char *string)
{
	int			length = (int) strlen(string);

	guess(choices, psprintf("%sa", string));
	guess(choices, psprintf("%s0", string));
	guess(choices, psprintf("%s.5", string));
	if (length == 0 || !isalnum((unsigned char) string[length - 1]) ||
		IS_HIGHBIT_SET(string[length - 1]))
		return;
	guess(choices, psprintf("%.*s%c", length - 1, string, string[length - 1] + 1));
	guess(choices, psprintf("%.*s%c", length - 1, string, string[length - 1] - 1));
	guess(choices, pnstrdup(string, length - 1));
}

/* Go up from the start of the span, or down from its end if it has no start. */
static void
guess_in_discrete_span(Choices *choices, const Span *span)
{
	Ordering   *order = &choices->column->order;
	uint64		count = Min(span_size(order, span) - (span->high.kind == CUT_LAST),
							choices->hunt->thorough ? RUN_LENGTH : 2);

	for (uint64 i = 0; i < count; i++)
	{
		Cut			cut = {.kind = CUT_BEFORE};

		if (cut_has_key(&span->low))
			cut.key.number = span->low.key.number + (int64) i;
		else if (cut_has_key(&span->high))
			cut.key.number = span->high.key.number - 1 - (int64) i;
		else
			return;
		guess(choices, value_to_text(order->type, value_at_cut(order, cut)));
	}
}

/* This may fail part of the way; the guesses made until then still count. */
static void
guess_in_span(void *arg)
{
	Choices    *choices = arg;
	const Span *span = choices->span;
	Ordering   *order = &choices->column->order;
	bool		is_number = order->type == NUMERICOID || order->type == FLOAT4OID ||
		order->type == FLOAT8OID;
	char	   *bounds[2];
	int			count = 0;

	if (order->discrete)
	{
		guess_in_discrete_span(choices, span);
		return;
	}

	if (cut_has_key(&span->low))
		bounds[count++] = value_to_text(order->type, span->low.key.datum);
	if (cut_has_key(&span->high))
		bounds[count++] = value_to_text(order->type, span->high.key.datum);
	for (int i = 0; i < count; i++)
		guess(choices, bounds[i]);
	for (int i = 0; i < count; i++)
		(is_number ? guess_near_number : guess_near_text) (choices, bounds[i]);
	if (is_number && count == 2)
		guess(choices, calculate(calculate(bounds[0], numeric_add, bounds[1]), numeric_mul, "0.5"));
}

static void
guess_enum_labels(Choices *choices)
{
	CatCList   *labels = SearchSysCacheList1(ENUMTYPOIDNAME,
											 ObjectIdGetDatum(choices->column->order.type));

	for (int i = 0; i < labels->n_members; i++)
		guess(choices,
			  pstrdup(NameStr(((Form_pg_enum) GETSTRUCT(&labels->members[i]->tuple))->enumlabel)));
	ReleaseSysCacheList(labels);
}

/* A string that a LIKE pattern or a simple regular expression would match. */
static char *
without_wildcards(const char *pattern)
{
	StringInfoData string;

	initStringInfo(&string);
	for (; *pattern; pattern++)
	{
		if (strchr("%^$*\\", *pattern) == NULL)
			appendStringInfoChar(&string, *pattern);
	}
	return string.data;
}

static bool
is_digits(const char *string)
{
	return *string != '\0' && string[strspn(string, "0123456789")] == '\0';
}

/* Values that might give "constant" when an expression is applied to them. */
static void
guess_from_constant(Choices *choices, char *constant)
{
	TYPCATEGORY category = TypeCategory(choices->column->order.type);
	ListCell   *cell;

	guess(choices, constant);
	guess_near_text(choices, constant);
	if (category == TYPCATEGORY_STRING)
	{
		guess(choices, without_wildcards(constant));
		guess(choices, asc_toupper(constant, strlen(constant)));
	}
	for (int month = 1; category == TYPCATEGORY_DATETIME && is_digits(constant) && month <= 12; month++)
		guess(choices, psprintf("%s-%02d-01", strlen(constant) == 4 ? constant : "2000", month));

	foreach(cell, choices->hunt->constants)
	{
		if (category == TYPCATEGORY_STRING)
			guess(choices, without_wildcards(psprintf("%s%s", constant, (char *) lfirst(cell))));
		else if (category == TYPCATEGORY_NUMERIC && is_digits(constant) && is_digits(lfirst(cell)) &&
				 strlen(constant) + strlen(lfirst(cell)) < 100)
			guess(choices, calculate(constant, numeric_mul, lfirst(cell)));
	}
}

static List *
choose_values(Hunt *hunt, Box *box, Dimension *column)
{
	Choices		choices = {hunt, column, values_in_box(box, column)};
	TYPCATEGORY category = TypeCategory(column->order.type);
	ListCell   *cell;

	for (int i = 0; choices.allowed && i < Min(choices.allowed->count, MAX_SPANS); i++)
	{
		choices.span = &choices.allowed->spans[i];
		if (choices.span->low.kind != CUT_NULL)
			call_trapping_errors(guess_in_span, &choices);
	}
	if (category == TYPCATEGORY_ENUM)
		guess_enum_labels(&choices);
	for (int i = 0; i < lengthof(common_guesses); i++)
		guess(&choices, pstrdup(common_guesses[i]));
	foreach(cell, hunt->constants)
		guess_from_constant(&choices, lfirst(cell));
	if (hunt->thorough && (category == TYPCATEGORY_NUMERIC || category == TYPCATEGORY_STRING))
	{
		for (int i = 2; i < RUN_LENGTH; i++)
			guess(&choices, psprintf("%d", i));
	}

	foreach(cell, choices.guesses)
		offer(&choices, lfirst(cell));
	offer(&choices, NULL);
	return choices.found;
}

static bool
row_matches_both(Hunt *hunt)
{
	hunt->effort--;
	for (int i = 0; i < lengthof(hunt->predicates); i++)
	{
		NullableDatum result;

		if (!evaluator_try(hunt->predicates[i], hunt->values, hunt->isnull, &result) ||
			result.isnull || !DatumGetBool(result.value))
			return false;
	}
	return true;
}

/* Try every combination of choices, or a repeatable sample of too many. */
static bool
try_rows(Hunt *hunt, List **choices, double combinations)
{
	pg_prng_state random;

	pg_prng_seed(&random, 0);
	for (int row = 0; row < Min(combinations, MAX_ROWS); row++)
	{
		int			digits = row;
		int			attnum = -1;

		CHECK_FOR_INTERRUPTS();
		while ((attnum = bms_next_member(hunt->columns, attnum)) >= 0)
		{
			int			count = list_length(choices[attnum - 1]);
			int			pick = digits % count;
			NullableDatum *choice;

			/* The likeliest choices come first, and NULL last. */
			if (combinations > MAX_ROWS && row > 0)
				pick = ((int) pg_prng_uint64_range(&random, 0, Min(count, 2 + row / 8)) +
						count - 1) %
					count;
			digits /= count;
			choice = list_nth(choices[attnum - 1], pick);
			hunt->values[attnum - 1] = choice->value;
			hunt->isnull[attnum - 1] = choice->isnull;
		}
		if (row_matches_both(hunt))
			return true;
	}
	return false;
}

static bool
find_row(Hunt *hunt, IndexedBox *a, IndexedBox *b)
{
	PredicateSet *set = hunt->set;
	Box		   *box = intersect_boxes(intersect_boxes(a->box, b->box), set->valid_rows);
	List	  **choices = palloc0(set->desc->natts * sizeof(List *));
	double		combinations = 1;
	int			attnum = -1;

	if (box == NULL)
		return false;

	hunt->predicates[0] = evaluator_of_predicate(set, a->predicate);
	hunt->predicates[1] = evaluator_of_predicate(set, b->predicate);
	hunt->columns = bms_union(columns_used_by(hunt->predicates[0]->expr),
							  columns_used_by(hunt->predicates[1]->expr));
	hunt->constants = NIL;
	for (int i = 0; hunt->thorough && i < box->count; i++)
		gather_constants((Node *) box->sides[i].dimension->expr, hunt);
	if (hunt->thorough)
		gather_constants((Node *) list_make2(hunt->predicates[0]->expr,
											 hunt->predicates[1]->expr),
						 hunt);

	while (combinations > 0 && (attnum = bms_next_member(hunt->columns, attnum)) >= 0)
	{
		choices[attnum - 1] = choose_values(hunt, box, set->column_dimensions[attnum - 1]);
		combinations *= list_length(choices[attnum - 1]);
	}
	return try_rows(hunt, choices, combinations);
}

static char *
describe_row(Hunt *hunt)
{
	StringInfoData names;
	StringInfoData values;
	int			attnum = -1;

	initStringInfo(&names);
	initStringInfo(&values);
	while ((attnum = bms_next_member(hunt->columns, attnum)) >= 0)
	{
		Form_pg_attribute attribute = TupleDescAttr(hunt->set->desc, attnum - 1);
		const char *separator = names.len > 0 ? ", " : "";

		appendStringInfo(&names, "%s%s", separator, quote_identifier(NameStr(attribute->attname)));
		appendStringInfo(&values, "%s%s", separator, hunt->isnull[attnum - 1] ? "null" :
						 value_to_text(attribute->atttypid, hunt->values[attnum - 1]));
	}
	return psprintf("(%s) = (%s)", names.data, values.data);
}

/* Does any row with the right columns match? */
static bool
is_plain(IndexedBox *indexed)
{
	for (int i = 0; i < indexed->box->count; i++)
	{
		if (indexed->box->sides[i].dimension->evaluator)
			return false;
	}
	return indexed->exact;
}

/* A later predicate that shares a row with this box, or PREDICATE_NONE. */
static int
find_rival(Hunt *hunt, IndexedBox *indexed)
{
	ListCell   *cell;

	if (!hunt->thorough && !is_plain(indexed))
		return PREDICATE_NONE;

	foreach(cell, box_tree_search(hunt->set->tree, indexed->box))
	{
		IndexedBox *other = lfirst(cell);

		if (other->predicate > indexed->predicate && hunt->effort > 0 &&
			hunt->thorough != (is_plain(indexed) && is_plain(other)) &&
			find_row(hunt, indexed, other))
			return other->predicate;
	}
	return PREDICATE_NONE;
}

/* Plain overlaps get a pass of their own, so that guesswork cannot hide them. */
bool
predicate_set_find_overlap(PredicateSet *set, int *first, int *second, char **example)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "ddb predicate overlap",
												  ALLOCSET_DEFAULT_SIZES);
	Hunt		hunt = {.set = set};
	int			rival = PREDICATE_NONE;

	hunt.values = palloc0(set->desc->natts * sizeof(Datum));
	hunt.isnull = palloc0(set->desc->natts * sizeof(bool));

	MemoryContextSwitchTo(scratch);
	for (int pass = 0; pass < 2 && rival == PREDICATE_NONE; pass++)
	{
		hunt.thorough = pass > 0;
		hunt.effort = MAX_EFFORT;
		for (int i = 0; i < list_length(set->boxes) && hunt.effort > 0 && rival == PREDICATE_NONE; i++)
		{
			IndexedBox *indexed = list_nth(set->boxes, i);

			MemoryContextReset(scratch);
			rival = find_rival(&hunt, indexed);
			*first = indexed->predicate;
		}
	}
	MemoryContextSwitchTo(caller);

	*second = rival;
	*example = rival != PREDICATE_NONE ? describe_row(&hunt) : NULL;
	MemoryContextDelete(scratch);
	return rival != PREDICATE_NONE;
}

/*
 * solver.h
 *		What the files of the predicate solver share.  See README.
 */
#ifndef DDB_SOLVER_H
#define DDB_SOLVER_H

#include "access/stratnum.h"
#include "fmgr.h"
#include "nodes/execnodes.h"
#include "predicate/predicate.h"

/* ordering.c: where values lie in a type's default btree order */

typedef struct Ordering
{
	Oid			type;			/* never a domain */
	Oid			collation;
	Oid			family;			/* invalid: only NULL can be told apart */
	Oid			input_type;		/* of the operator class */
	int16		typlen;
	bool		typbyval;
	bool		discrete;		/* values are the numbers min..max */
	int64		min;
	int64		max;
	FmgrInfo	compare;
} Ordering;

typedef enum CutKind
{
	CUT_FIRST,					/* before everything */
	CUT_BEFORE,
	CUT_AFTER,					/* a discrete type cuts before the next */
	CUT_NULL,					/* after every value, and before NULL */
	CUT_LAST					/* after NULL */
} CutKind;

/* A place between values.  The cut just before a value stands for it. */
typedef struct Cut
{
	CutKind		kind;
	union
	{
		int64		number;		/* if the ordering is discrete */
		Datum		datum;
	}			key;
} Cut;

typedef struct Span
{
	Cut			low;
	Cut			high;
} Span;

typedef enum ConversionKind
{
	CONVERT_NONE,
	CONVERT_INTEGER,
	CONVERT_FLOAT,
	CONVERT_NAME,
	CONVERT_BY_SEARCH
} ConversionKind;

/* How to place an operator's right operand in the ordering of its left. */
typedef struct Conversion
{
	ConversionKind kind;
	Oid			left_type;
	Oid			right_type;
	FmgrInfo	compare;		/* for CONVERT_BY_SEARCH */
} Conversion;

#define CUT(cut_kind) ((Cut) {.kind = (cut_kind)})

static inline Span
make_span(Cut low, Cut high)
{
	Span		span = {low, high};

	return span;
}

static inline bool
cut_has_key(const Cut *cut)
{
	return cut->kind == CUT_BEFORE || cut->kind == CUT_AFTER;
}

static inline int
compare_cuts(Ordering *order, const Cut *a, const Cut *b)
{
	int			result = 0;

	if (cut_has_key(a) && cut_has_key(b))
	{
		if (order->discrete)
			result = (a->key.number > b->key.number) - (a->key.number < b->key.number);
		else
			result = DatumGetInt32(FunctionCall2Coll(&order->compare, order->collation,
													 a->key.datum, b->key.datum));
	}
	return result != 0 ? result : (int) a->kind - (int) b->kind;
}

extern void ordering_init(Ordering *order, Oid type, Oid collation);
extern bool ordering_equal_is_identical(Ordering *order);
extern Cut	cut_before(Ordering *order, Datum value, bool isnull);
extern Span span_of_value(Ordering *order, Cut cut);
extern Datum value_at_cut(Ordering *order, Cut cut);
extern uint64 span_size(Ordering *order, const Span *span);
extern bool conversion_init(Conversion *conversion, Ordering *order, Oid family,
							Oid left_type, Oid right_type);
extern Span span_equal_to(Ordering *order, Conversion *conversion, Datum operand);

/* value_set.c: immutable sets of values, as ascending spans that never touch */

typedef struct ValueSet
{
	int			count;
	Span		spans[FLEXIBLE_ARRAY_MEMBER];
} ValueSet;

extern ValueSet *value_set_between(Cut low, Cut high);
extern ValueSet *value_set_from_spans(Ordering *order, Span *spans, int count);
extern ValueSet *value_set_copy(Ordering *order, const ValueSet *set);
extern ValueSet *value_set_complement(const ValueSet *set);
extern ValueSet *value_set_union(Ordering *order, List *sets);
extern ValueSet *value_set_intersect(Ordering *order, const ValueSet *a, const ValueSet *b);
extern bool value_sets_overlap(Ordering *order, const ValueSet *a, const ValueSet *b);
extern bool value_set_contains(Ordering *order, const ValueSet *set, const Cut *value);
extern bool value_set_is_everything(const ValueSet *set);

/* evaluator.c: running expressions */

typedef struct Evaluator
{
	Expr	   *expr;
	TupleDesc	desc;
	bool		may_fail;		/* on some values */
	bool		stateful;		/* its ExprState suits one transaction and
								 * role */
	bool		reusable;		/* worth keeping even then */

	ExprState  *state;
	MemoryContext context;		/* of the evaluator itself */
	MemoryContext state_context;	/* these four only if stateful */
	uint64		transaction;
	Oid			role;
	bool		running;
} Evaluator;

extern Evaluator *evaluator_for_row(Expr *expr, TupleDesc desc, Oid hash_function);
extern Evaluator *evaluator_for_params(Expr *expr, bool allow_params);
extern Datum evaluator_run(Evaluator *evaluator, const Datum *values,
						   const bool *isnull, bool *result_isnull);
extern bool evaluator_try(Evaluator *evaluator, const Datum *values,
						  const bool *isnull, NullableDatum *result);
extern bool call_trapping_errors(void (*function) (void *), void *arg);

/* dimension.c: the columns and expressions that predicates compare */

typedef struct Dimension
{
	int			id;
	Expr	   *expr;
	uint32		hash;
	Ordering	order;
	AttrNumber	attnum;			/* if it is a column, in its own collation */
	Evaluator  *evaluator;		/* otherwise */
	Bitmapset  *columns;
	bool		keeps_equality; /* equal columns give equal values */
	bool		unguarded;		/* matching may evaluate it for any row */
} Dimension;

extern Bitmapset *columns_used_by(Expr *expr);
extern bool same_expression(Expr *of_dimension, Expr *expr);
extern Dimension *dimension_find(PredicateSet *set, Expr *expr, Oid collation);
extern Dimension *dimension_add(PredicateSet *set, Expr *expr, Oid collation);

/* box.c: a box limits some dimensions; a List of boxes is their union */

typedef struct Side
{
	Dimension  *dimension;
	ValueSet   *values;
} Side;

typedef struct Box
{
	int			count;
	Side		sides[FLEXIBLE_ARRAY_MEMBER];	/* by dimension id */
} Box;

/* A Box is never empty: these return NULL instead, and accept it. */
extern Box *make_box(Dimension *dimension, ValueSet *values);
extern Box *intersect_boxes(Box *a, Box *b);
extern Box *narrow_box(Box *box, Dimension *dimension, ValueSet *values);

extern Box *make_unlimited_box(void);
extern Box *copy_box(const Box *box);
extern ValueSet *values_in_box(const Box *box, const Dimension *dimension);
extern int64 count_box_spans(const Box *box);
extern bool boxes_overlap(const Box *a, const Box *b);
extern List *unite_boxes(List *boxes);
extern List *intersect_unions(List *unions, bool *exact);
extern bool boxes_cover(List *boxes, Box *box);

/* prefix.c: the Sides that hold every row for which a LIKE or starts_with is true */

extern List *sides_by_prefix(PredicateSet *set, Expr *expr);

/* condition.c: boolean expressions, with NOT and NULL resolved */

typedef enum ConditionKind
{
	CONDITION_AND,
	CONDITION_OR,
	CONDITION_FIXED,			/* dimension in values */
	CONDITION_COMPARE,			/* dimension against operand */
	CONDITION_OPERAND			/* a boolean that is the same for all rows */
} ConditionKind;

typedef struct Condition
{
	ConditionKind kind;
	List	   *children;
	Dimension  *dimension;
	ValueSet   *values;
	Expr	   *operand;
	Evaluator  *evaluator;		/* unless operand is a Const or a Param */
	Conversion	conversion;
	StrategyNumber strategy;	/* btree's, or RTNotEqualStrategyNumber */
	bool		is_array;
	bool		all;			/* ALL, not ANY */
	bool		null_is_value;	/* IS NOT DISTINCT FROM */
	bool		wanted;			/* the value of a CONDITION_OPERAND */
	bool		complement;		/* holds just where the above does not */
} Condition;

typedef enum ConditionSource
{
	FROM_PREDICATE,				/* adds the dimensions that it needs */
	FROM_PLANNED_CLAUSE,
	FROM_EXECUTED_CLAUSE		/* Params and settings will be known */
} ConditionSource;

/* NULL stands for a condition that rules nothing out. */
extern Condition *make_condition(PredicateSet *set, Expr *expr, ConditionSource source);

/* expand.c: conditions into boxes */

typedef struct ParamValues
{
	const Datum *values;
	const bool *isnull;
} ParamValues;

extern bool condition_operand(Condition *condition, const ParamValues *params,
							  NullableDatum *result);
extern ValueSet *comparison_values(Condition *condition, NullableDatum operand);
extern List *expand_condition(Condition *condition, const ParamValues *params, bool *exact);

/* index.c: a decision tree over the boxes of all predicates */

typedef struct IndexedBox
{
	int			id;
	int			predicate;
	bool		exact;			/* every row in it matches the predicate */
	Box		   *box;
} IndexedBox;

typedef struct BoxTree BoxTree;

extern BoxTree *box_tree_build(List *boxes, MemoryContext context);
extern List *box_tree_search(BoxTree *tree, const Box *box);

/* predicate.c */

struct PredicateSet
{
	MemoryContext context;
	TupleDesc	desc;
	Oid			hash_function;
	int			count;
	Expr	  **predicates;
	Evaluator **evaluators;		/* see evaluator_of_predicate */
	int			rest;			/* the NULL predicate, or PREDICATE_NONE */

	List	   *dimensions;
	List	   *expressions;	/* those dimensions that are not columns */
	Dimension **column_dimensions;	/* by attnum - 1 */
	Bitmapset  *columns;		/* that have one */
	Bitmapset  *not_null_columns;
	List	   *comparisons;	/* see KnownComparison */

	List	   *boxes;			/* of IndexedBox */
	BoxTree    *tree;
	Box		   *valid_rows;		/* what NOT NULL constraints allow */
	Box		   *rest_bound;		/* holds every row of the NULL predicate */
};

/* It is made when first needed, as boxes answer most questions. */
extern Evaluator *evaluator_of_predicate(PredicateSet *set, int number);

#endif

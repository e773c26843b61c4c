/*
 * colocation.c
 *		Which fragments of two tables can hold rows that join.
 */
#include "postgres.h"

#include "catalog/placement.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "planner/colocation.h"

/* Layouts that differ are compared fragment by fragment, up to this many. */
#define MAX_FRAGMENTS_COMPARED 128

/* Columns of a table that name one row: its own, or its parent. */
typedef struct RowName
{
	const KeyColumns *key;
	const KeyColumns *columns;
} RowName;

static List *
add_row_name(List *names, const KeyColumns *key, const KeyColumns *columns)
{
	RowName    *name = palloc(sizeof(RowName));

	name->key = key;
	name->columns = columns;
	return bms_equal(plainly_compared_columns(key), key->columns) && !key->has_expressions &&
		!columns->has_expressions ?
		lappend(names, name) :
		names;
}

static List *
row_names(GlobalTable *table)
{
	List	   *names = NIL;
	ListCell   *cell;

	foreach(cell, table_keys(table)->unique)
	{
		UniqueKey  *unique = lfirst(cell);

		if (unique->predicate == NIL && !unique->deferral.is_deferrable)
			names = add_row_name(names, &unique->key, &unique->key);
	}
	if (table->parent != NULL)
		names = add_row_name(names, &table_parent_key(table)->parent, &table_parent_key(table)->child);
	return names;
}

static bool
are_equated(const Equated *equated, int left, int right)
{
	ListCell   *a;
	ListCell   *b;

	forboth(a, equated->left_columns, b, equated->right_columns)
	{
		if (lfirst_int(a) == left && lfirst_int(b) == right)
			return true;
	}
	return false;
}

static bool
name_the_same_row(const Equated *equated, const RowName *left, const RowName *right)
{
	if (left->key->relid != right->key->relid || !bms_equal(left->key->columns, right->key->columns))
		return false;
	for (int i = 0; i < left->key->ncolumns; i++)
	{
		for (int j = 0; j < right->key->ncolumns; j++)
		{
			if (left->key->attnums[i] == right->key->attnums[j] &&
				!are_equated(equated, left->columns->attnums[i], right->columns->attnums[j]))
				return false;
		}
	}
	return true;
}

static bool
are_placed_by_one_row(const Equated *equated)
{
	List	   *right_names = row_names(equated->right);
	ListCell   *left;
	ListCell   *right;

	foreach(left, row_names(equated->left))
	{
		foreach(right, right_names)
		{
			if (name_the_same_row(equated, lfirst(left), lfirst(right)))
				return true;
		}
	}
	return false;
}

static Form_pg_attribute
column_of(const GlobalTable *table, int attnum)
{
	return TupleDescAttr(table->desc, attnum - 1);
}

static bool
are_hashed_alike(const Equated *equated)
{
	int			left;
	int			right;

	return equated->left->layout.method == LAYOUT_HASH &&
		equated->right->layout.method == LAYOUT_HASH &&
		bms_get_singleton_member(equated->left->placement_columns, &left) &&
		bms_get_singleton_member(equated->right->placement_columns, &right) &&
		are_equated(equated, left, right) &&
		column_of(equated->left, left)->attcollation ==
		column_of(equated->right, right)->attcollation &&
		types_hash_alike(column_of(equated->left, left)->atttypid,
						 column_of(equated->right, right)->atttypid);
}

typedef struct Translation
{
	const Equated *equated;
	bool		has_failed;
} Translation;

static Node *
translate_column(Node *node, void *context)
{
	Translation *translation = context;
	const Equated *equated = translation->equated;
	ListCell   *left;
	ListCell   *right;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, translate_column, context);
	forboth(left, equated->left_columns, right, equated->right_columns)
	{
		Form_pg_attribute column = column_of(equated->right, lfirst_int(right));

		if (lfirst_int(left) == ((Var *) node)->varattno && column->atttypid == exprType(node) &&
			column->attcollation == exprCollation(node))
			return (Node *) column_var(equated->right->desc, (AttrNumber) lfirst_int(right));
	}
	translation->has_failed = true;
	return node;
}

/* The left table's predicates over the right one's columns, or NIL. */
static List *
translated_predicates(const Equated *equated)
{
	Translation translation = {equated, false};
	GlobalTable *left = equated->left;
	List	   *predicates;

	if (left->predicates == NULL || equated->right->predicates == NULL ||
		equated->left_columns == NIL ||
		!predicate_set_determined_by(left->predicates, left->placement_columns))
		return NIL;
	predicates = (List *) translate_column((Node *) left->predicate_exprs, &translation);
	return translation.has_failed ? NIL : predicates;
}

bool
fragments_match_in_order(const Equated *equated)
{
	List	   *predicates;

	if (equated->left_columns == NIL ||
		list_length(equated->left->fragments) != list_length(equated->right->fragments))
		return false;
	if (are_hashed_alike(equated) || are_placed_by_one_row(equated))
		return true;
	predicates = translated_predicates(equated);
	return predicates != NIL && equal(predicates, equated->right->predicate_exprs);
}

static List *
none_is_true(List *predicates)
{
	List	   *clauses = NIL;
	ListCell   *cell;

	foreach(cell, predicates)
	{
		if (lfirst(cell) != NULL)
			clauses = lappend(clauses, make_boolean_test(lfirst(cell), IS_NOT_TRUE));
	}
	return clauses;
}

Bitmapset **
matching_fragments(const Equated *equated)
{
	List	   *predicates = list_length(equated->left->fragments) <= MAX_FRAGMENTS_COMPARED ?
		translated_predicates(equated) :
		NIL;
	List	   *not_null = NIL;
	Bitmapset **matches;
	ListCell   *cell;

	if (predicates == NIL)
		return NULL;
	foreach(cell, equated->right_columns)
		not_null = lappend(not_null,
						   column_is_not_null(equated->right->desc,
											  (AttrNumber) lfirst_int(cell)));
	matches = palloc(list_length(predicates) * sizeof(Bitmapset *));
	foreach(cell, predicates)
		matches[foreach_current_index(cell)] =
		predicate_set_prune(equated->right->predicates,
							list_concat(lfirst(cell) ? list_make1(lfirst(cell)) :
										none_is_true(predicates),
										not_null));
	return matches;
}

Bitmapset *
columns_that_place(GlobalTable *table)
{
	Bitmapset  *columns = bms_copy(table->placement_columns);
	ListCell   *cell;

	foreach(cell, row_names(table))
		columns = bms_add_members(columns, ((RowName *) lfirst(cell))->columns->columns);
	return columns;
}

bool
columns_decide_home(GlobalTable *table, const Bitmapset *columns)
{
	UniqueKey  *identity = table_keys(table)->identity;

	if (identity != NULL &&
		bms_is_subset(identity->key.columns,
					  bms_intersect(plainly_compared_columns(&identity->key), columns)))
		return true;
	if (table->follows_parent)
	{
		KeyColumns *reference = &table_parent_key(table)->child;

		return bms_is_subset(reference->columns,
							 bms_intersect(plainly_compared_columns(reference), columns));
	}
	return table->predicates != NULL && bms_is_subset(table->placement_columns, columns) &&
		predicate_set_determined_by(table->predicates, columns);
}

bool
has_homes_of(const GlobalTable *table, const GlobalTable *other)
{
	return memcmp(table->fragment_homes, other->fragment_homes,
				  list_length(table->fragments) * sizeof(int)) == 0;
}

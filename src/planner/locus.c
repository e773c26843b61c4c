/*
 * locus.c
 *		Where the rows of a join can be computed.
 */
#include "postgres.h"

#include "catalog/placement.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "planner/colocation.h"
#include "planner/locus.h"
#include "planner/restriction.h"
#include "planner/values.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* A table whose row, in any row of the join, is in the fragment of the anchor's number. */
typedef struct Placed
{
	GlobalTable *table;
	List	   *attnums;		/* one may come several times */
	List	   *vars;			/* that they equal */
	bool		is_nullable;
} Placed;

/* Pairs of Vars, both ways round. */
typedef struct Equalities
{
	List	   *left;
	List	   *right;
} Equalities;

static Placed *
new_placed(GlobalTable *table, bool is_nullable)
{
	Placed	   *placed = palloc0(sizeof(Placed));

	placed->table = table;
	placed->is_nullable = is_nullable;
	return placed;
}

static void
add_column(Placed *placed, int attnum, Node *var)
{
	placed->attnums = lappend_int(placed->attnums, attnum);
	placed->vars = lappend(placed->vars, var);
}

Locus
locus_of_table(GlobalTable *table, const RelOptInfo *rel, Restriction *restriction, List *values)
{
	Locus		locus = {table, restriction, values, rel->rows, restriction->fragments};
	Placed	   *placed = new_placed(table, false);
	Bitmapset  *columns = table->nhomes > 1 ? columns_that_place(table) : NULL;

	locus.home_sites = palloc(table->nhomes * sizeof(SiteSet));
	for (int home = 0; home < table->nhomes; home++)
		locus.home_sites[home] = restriction->use != USE_READ ? SITE_BIT(table->homes[home].primary) :
			table->homes[home].sites |
			(bms_is_member(home, homes_usable_here(restriction, table)) ? SITE_BIT(local_site()) : 0);
	for (int attnum = -1; (attnum = bms_next_member(columns, attnum)) >= 0;)
	{
		Var		   *var = column_var(table->desc, (AttrNumber) attnum);

		var->varno = (int) rel->relid;
		add_column(placed, attnum, (Node *) var);
	}
	locus.placed = list_make1(placed);
	return locus;
}

Node *
plainly_compared(Node *expr, Oid operator, Oid collation)
{
	expr = (Node *) strip_relabeling((Expr *) expr);
	if (!IsA(expr, Var) || !collations_equate_alike(collation, exprCollation(expr)) ||
		get_op_opfamily_strategy(operator,
								 lookup_type_cache(exprType(expr), TYPECACHE_BTREE_OPFAMILY)
								 ->btree_opf) != BTEqualStrategyNumber)
		return NULL;
	return expr;
}

static Equalities
equalities_in(List *clauses)
{
	Equalities	equalities = {0};
	ListCell   *cell;

	foreach(cell, clauses)
	{
		OpExpr	   *op = lfirst(cell);
		Node	   *left;
		Node	   *right;

		if (!is_opclause(op) || list_length(op->args) != 2)
			continue;
		left = plainly_compared(linitial(op->args), op->opno, op->inputcollid);
		right = plainly_compared(lsecond(op->args), op->opno, op->inputcollid);
		if (left == NULL || right == NULL)
			continue;
		equalities.left = lappend(lappend(equalities.left, left), right);
		equalities.right = lappend(lappend(equalities.right, right), left);
	}
	return equalities;
}

/* The table's columns that equal one of "from", each now with that one's counterpart in "to". */
static Placed *
translated(const Placed *placed, List *from, List *to)
{
	Placed	   *result = new_placed(placed->table, placed->is_nullable);
	ListCell   *attnum;
	ListCell   *var;
	ListCell   *source;
	ListCell   *target;

	forboth(attnum, placed->attnums, var, placed->vars)
	{
		forboth(source, from, target, to)
		{
			if (is_same_column(lfirst(var), lfirst(source)))
				add_column(result, lfirst_int(attnum), lfirst(target));
		}
	}
	return result;
}

static List *
add_equal_columns(List *all, const Equalities *equalities)
{
	List	   *result = NIL;
	ListCell   *cell;

	foreach(cell, all)
	{
		Placed	   *old = lfirst(cell);
		Placed	   *placed = translated(old, equalities->left, equalities->right);

		placed->attnums = list_concat_copy(old->attnums, placed->attnums);
		placed->vars = list_concat_copy(old->vars, placed->vars);
		result = lappend(result, placed);
	}
	return result;
}

static Equated
equated_columns(const Placed *outer, const Placed *inner, const Equalities *equalities)
{
	Placed	   *partners = translated(outer, equalities->left, equalities->right);
	Equated		equated = {outer->table, inner->table};
	ListCell   *left;
	ListCell   *partner;
	ListCell   *right;
	ListCell   *var;

	forboth(left, partners->attnums, partner, partners->vars)
	{
		forboth(right, inner->attnums, var, inner->vars)
		{
			if (!is_same_column(lfirst(partner), lfirst(var)))
				continue;
			equated.left_columns = lappend_int(equated.left_columns, lfirst_int(left));
			equated.right_columns = lappend_int(equated.right_columns, lfirst_int(right));
		}
	}
	return equated;
}

/* True if the fragments match in order.  Otherwise "matches" may be set. */
static bool
pair_fragments(const Locus *outer, const Locus *inner, const Equalities *equalities,
			   Bitmapset ***matches)
{
	ListCell   *left;
	ListCell   *right;

	*matches = NULL;
	foreach(left, outer->placed)
	{
		foreach(right, inner->placed)
		{
			Equated		equated = equated_columns(lfirst(left), lfirst(right), equalities);

			if (fragments_match_in_order(&equated))
				return true;
			if (*matches == NULL)
				*matches = matching_fragments(&equated);
		}
	}
	return false;
}

static SiteSet
sites_with_all(const Locus *locus, const Bitmapset *fragments)
{
	SiteSet		sites = ~(SiteSet) 0;

	for (int i = -1; (i = bms_next_member(fragments, i)) >= 0;)
		sites &= locus->home_sites[locus->table->fragment_homes[i]];
	return sites;
}

static bool
keep_sites_with_partners(Locus *join, const Locus *inner, bool is_in_order, Bitmapset **matches,
						 bool needs_partner)
{
	SiteSet		with_all = sites_with_all(inner, inner->fragments);

	for (int i = -1; (i = bms_next_member(join->fragments, i)) >= 0;)
	{
		SiteSet    *sites = &join->home_sites[join->table->fragment_homes[i]];
		Bitmapset  *partners = inner->fragments;

		if (is_in_order)
			partners = bms_is_member(i, partners) ? bms_make_singleton(i) : NULL;
		else if (matches != NULL)
			partners = bms_intersect(matches[i], partners);
		if (bms_is_empty(partners) && needs_partner)
			join->fragments = bms_del_member(join->fragments, i);
		*sites &= partners == inner->fragments ? with_all : sites_with_all(inner, partners);
		if (*sites == 0)
			return false;
	}
	return true;
}

/* A site then returns all its rows of either table, so no row may have a copy. */
static bool
can_join_fully(const Locus *outer, const Locus *inner)
{
	for (int i = 0; i < list_length(outer->table->fragments); i++)
	{
		int			left = outer->table->fragment_homes[i];
		int			right = inner->table->fragment_homes[i];

		if (pg_popcount64(outer->table->homes[left].holders | inner->table->homes[right].holders) > 1)
			return false;
	}
	return bms_equal(outer->fragments, inner->fragments) && outer->restriction->partners == NIL &&
		outer->restriction->clauses == NIL && outer->restriction->key_values == NIL;
}

static List *
as_nullable(List *all)
{
	List	   *result = NIL;
	ListCell   *cell;

	foreach(cell, all)
	{
		result = lappend(result, memcpy(palloc(sizeof(Placed)), lfirst(cell), sizeof(Placed)));
		((Placed *) llast(result))->is_nullable = true;
	}
	return result;
}

bool
locus_of_join(Locus *join, const Locus *outer, const Locus *inner, JoinType type, List *clauses,
			  bool is_arbitrary)
{
	Equalities	equalities = equalities_in(clauses);
	Size		size = outer->table->nhomes * sizeof(SiteSet);
	Bitmapset **matches;
	bool		is_in_order = pair_fragments(outer, inner, &equalities, &matches);

	if (is_arbitrary && !(is_in_order && has_homes_of(outer->table, inner->table)) &&
		bms_membership(locus_homes(outer)) == BMS_MULTIPLE)
		return false;
	if (type == JOIN_FULL && !(is_in_order && can_join_fully(outer, inner)))
		return false;
	*join = *outer;
	join->fragments = bms_copy(outer->fragments);
	join->home_sites = memcpy(palloc(size), outer->home_sites, size);
	if (!keep_sites_with_partners(join, inner, is_in_order, matches,
								  type == JOIN_INNER || type == JOIN_SEMI))
		return false;
	if (type == JOIN_INNER)
		join->placed = add_equal_columns(list_concat_copy(outer->placed,
														  is_in_order ? inner->placed : NIL),
										 &equalities);
	else if (type == JOIN_LEFT && is_in_order)
		join->placed = list_concat_copy(outer->placed, as_nullable(inner->placed));
	else if (type == JOIN_FULL)
		join->placed = as_nullable(list_concat_copy(outer->placed, inner->placed));
	return true;
}

Locus
locus_with_input(const Locus *outer, JoinType type, List *clauses)
{
	Equalities	equalities = equalities_in(clauses);
	Locus		join = *outer;

	if (type == JOIN_INNER)
		join.placed = add_equal_columns(outer->placed, &equalities);
	return join;
}

Locus
locus_renamed(const Locus *locus, List *exprs, List *columns)
{
	Locus		renamed = *locus;
	ListCell   *cell;

	renamed.placed = NIL;
	foreach(cell, locus->placed)
		renamed.placed = lappend(renamed.placed, translated(lfirst(cell), exprs, columns));
	return renamed;
}

Bitmapset *
locus_homes(const Locus *locus)
{
	return fragments_homes(locus->table, locus->fragments);
}

bool
has_constant_home(const Locus *locus)
{
	return bms_membership(locus_homes(locus)) == BMS_SINGLETON &&
		restriction_is_final(locus->restriction);
}

bool
locus_keeps_together(const Locus *locus, List *clauses, List *targets)
{
	List	   *keys = NIL;
	ListCell   *cell;

	if (bms_membership(locus_homes(locus)) == BMS_SINGLETON)
		return true;
	foreach(cell, clauses)
	{
		Node	   *key = get_sortgroupclause_expr(lfirst(cell), targets);

		key = plainly_compared(key, lfirst_node(SortGroupClause, cell)->eqop, exprCollation(key));
		if (key != NULL)
			keys = lappend(keys, key);
	}
	foreach(cell, locus->placed)
	{
		Placed	   *placed = translated(lfirst(cell), keys, keys);
		Bitmapset  *columns = NULL;
		ListCell   *attnum;

		foreach(attnum, placed->attnums)
			columns = bms_add_member(columns, lfirst_int(attnum));
		if (!placed->is_nullable && has_homes_of(placed->table, locus->table) &&
			columns_decide_home(placed->table, columns))
			return true;
	}
	return false;
}

List *
locus_routing(const Locus *locus, List *clauses, List *columns)
{
	Equalities	equalities = equalities_in(clauses);
	GlobalTable *table = locus->table;
	Placed	   *partners = translated(linitial(locus->placed), equalities.left, equalities.right);
	List	   *numbers = NIL;

	if (table->predicates == NULL || partners->is_nullable ||
		!predicate_set_determined_by(table->predicates, table->placement_columns))
		return NIL;
	for (int attnum = -1; (attnum = bms_next_member(table->placement_columns, attnum)) >= 0;)
	{
		int			found = 0;

		for (int i = 0; i < list_length(partners->vars) && found == 0; i++)
		{
			Node	   *var = list_nth(partners->vars, i);

			if (list_nth_int(partners->attnums, i) == attnum &&
				exprType(var) == TupleDescAttr(table->desc, attnum - 1)->atttypid)
				found = column_position(columns, var);
		}
		if (found == 0)
			return NIL;
		numbers = lappend_int(numbers, found);
	}
	return numbers;
}

static bool
has_sites_of(const GlobalTable *table, const GlobalTable *other)
{
	for (int i = 0; i < list_length(table->fragments); i++)
	{
		if (table->homes[table->fragment_homes[i]].sites !=
			other->homes[other->fragment_homes[i]].sites)
			return false;
	}
	return true;
}

/* Nulls are not equal, and so need not share a home. */
bool
locus_stores_in_place(const Locus *locus, GlobalTable *table, List *targets)
{
	Placed	   *stored = new_placed(table, false);
	Equalities	equalities;
	ListCell   *cell;

	foreach(cell, targets)
		add_column(stored, lfirst_node(TargetEntry, cell)->resno,
				   (Node *) lfirst_node(TargetEntry, cell)->expr);
	equalities.left = equalities.right = stored->vars;
	foreach(cell, locus->placed)
	{
		Placed	   *source = lfirst(cell);
		Equated		equated = equated_columns(source, stored, &equalities);
		bool		fits = !source->is_nullable;

		for (int i = 0; i < list_length(equated.left_columns); i++)
		{
			int			attnum = list_nth_int(equated.left_columns, i);

			fits &= column_has_no_nulls(source->table->desc, attnum) &&
				TupleDescAttr(source->table->desc, attnum - 1)->attcollation ==
				TupleDescAttr(table->desc, list_nth_int(equated.right_columns, i) - 1)
				->attcollation;
		}
		if (fits && fragments_match_in_order(&equated) && has_sites_of(table, locus->table))
			return true;
	}
	return false;
}

Restriction *
locus_restriction(const Locus *locus)
{
	Restriction *restriction = copyObject(locus->restriction);

	restriction->fragments = locus->fragments;
	restriction->homes = locus_homes(locus);
	for (int home = 0; home < locus->table->nhomes; home++)
	{
		/* A replica elsewhere can stand in only for a scan of one table. */
		if (locus->home_sites[home] != locus->table->homes[home].sites ||
			laggards_of(&locus->table->homes[home]) != 0)
		{
			restriction->nhomes = locus->table->nhomes;
			restriction->home_sites = locus->home_sites;
		}
	}
	return restriction;
}

/*
 * join_graph.c
 *		The pairs of fragments of two tables whose rows can join.
 *
 * The solver is given a joined row: the columns of "b", and then those of "a".  In the
 * predicates of "a", each join column is replaced by its partner.
 */
#include "postgres.h"

#include "advisor/minterms.h"
#include "advisor/result.h"
#include "catalog/column_group.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "commands/arguments.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

typedef struct JoinedTables
{
	GlobalTable *a;
	GlobalTable *b;
	AttrNumber *partners;		/* for each column of "a", that of "b" or 0 */
	bool		has_condition;
	TupleDesc	desc;
	Bitmapset **edges;			/* for each fragment of "a" */
} JoinedTables;

PG_FUNCTION_INFO_V1(ddb_join_graph);

static void
pair_columns(JoinedTables *join, AttrNumber a, AttrNumber b)
{
	if (a <= 0 || b <= 0)
		return;
	join->partners[a - 1] = b;
	join->has_condition = true;
}

static bool
places(const ForeignKey *key, const GlobalTable *table)
{
	return key->child.relid == table->relid && table->parent != NULL &&
		strcmp(key->name, table->layout.parent_key) == 0;
}

/* Of several, the one that a layout follows, or else the first. */
static ForeignKey *
key_between(const JoinedTables *join)
{
	ForeignKey *found = NULL;
	ListCell   *cell;

	foreach(cell, foreign_keys_of(join->a->relid))
	{
		ForeignKey *key = lfirst(cell);
		Oid			other = key->child.relid == join->a->relid ? key->parent.relid : key->child.relid;

		if (other == join->b->relid && (found == NULL || places(key, join->a) || places(key, join->b)))
			found = key;
	}
	return found;
}

/* Returns whether rows that join are sure to be in fragments of the same name. */
static bool
pair_by_keys(JoinedTables *join)
{
	ForeignKey *key = key_between(join);
	ForeignKey *of_a = join->a->parent ? table_parent_key(join->a) : NULL;
	ForeignKey *of_b = join->b->parent ? table_parent_key(join->b) : NULL;

	if (key == NULL)
		return of_a != NULL && of_b != NULL && of_a->parent.relid == of_b->parent.relid &&
			bms_equal(of_a->parent.columns, of_b->parent.columns);
	for (int i = 0; i < key->child.ncolumns; i++)
	{
		if (key->child.relid == join->a->relid)
			pair_columns(join, key->child_attnums[i], key->parent.attnums[i]);
		else
			pair_columns(join, key->parent.attnums[i], key->child_attnums[i]);
	}
	return places(key, join->a) || places(key, join->b);
}

static Oid
table_of(const WorkloadEntry *entry, ColumnUse column)
{
	return ((TableUse *) list_nth(entry->uses, column.use))->relid;
}

static void
pair_as_in(JoinedTables *join, const WorkloadEntry *entry)
{
	ListCell   *cell;

	foreach(cell, entry->joins)
	{
		ColumnUse	left = ((ColumnJoin *) lfirst(cell))->left;
		ColumnUse	right = ((ColumnJoin *) lfirst(cell))->right;

		if (table_of(entry, left) == join->a->relid && table_of(entry, right) == join->b->relid)
			pair_columns(join, left.attnum, right.attnum);
		else if (table_of(entry, right) == join->a->relid && table_of(entry, left) == join->b->relid)
			pair_columns(join, right.attnum, left.attnum);
	}
}

static int
compare_calls(const ListCell *a, const ListCell *b)
{
	int64		first = ((WorkloadEntry *) lfirst(a))->calls;
	int64		second = ((WorkloadEntry *) lfirst(b))->calls;

	return (first < second) - (first > second);
}

static void
pair_by_workload_or_names(JoinedTables *join)
{
	List	   *entries = workload_gather()->entries;

	list_sort(entries, compare_calls);
	for (int i = 0; i < list_length(entries) && !join->has_condition; i++)
		pair_as_in(join, list_nth(entries, i));
	if (join->has_condition)
		return;

	for (int attnum = 1; attnum <= join->a->desc->natts; attnum++)
		pair_columns(join, (AttrNumber) attnum,
					 get_attnum(join->b->relid, NameStr(TupleDescAttr(join->a->desc, attnum - 1)->attname)));
	if (!join->has_condition)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("nothing tells how tables \"%s\" and \"%s\" join", get_rel_name(join->a->relid),
					   get_rel_name(join->b->relid)),
				errhint("Add a foreign key, or give ddb.declare_workload() a statement that joins them."));
}

/* NULL unless the expression is a join column of "a" whose partner compares alike. */
static Var *
partner_of(const JoinedTables *join, Node *node)
{
	Var		   *var = (Var *) strip_relabeling((Expr *) node);
	Var		   *partner;

	if (!IsA(var, Var) || join->partners[var->varattno - 1] == InvalidAttrNumber)
		return NULL;
	partner = column_var(join->b->desc, join->partners[var->varattno - 1]);
	return partner->varcollid == var->varcollid ? partner : NULL;
}

/* The same comparison of a column of another type; InvalidOid if there is none. */
static Oid
operator_for(Oid operator, Oid type)
{
	TypeCacheEntry *entry = lookup_type_cache(getBaseType(type), TYPECACHE_BTREE_OPFAMILY);
	int			strategy = get_op_opfamily_strategy(operator, entry->btree_opf);
	Oid			left;
	Oid			right;

	op_input_types(operator, &left, &right);
	return strategy == 0 ? InvalidOid :
		get_opfamily_member(entry->btree_opf, entry->btree_opintype, right, (int16) strategy);
}

static bool
is_hash_call(const Node *node)
{
	static const Oid types[] = {ANYELEMENTOID, INT4OID};

	return IsA(node, FuncExpr) && ((const FuncExpr *) node)->funcid == catalog_function("hash_bucket", 2, types);
}

static List *
arguments_of(const Node *node)
{
	if (IsA(node, OpExpr))
		return ((const OpExpr *) node)->args;
	if (IsA(node, ScalarArrayOpExpr))
		return ((const ScalarArrayOpExpr *) node)->args;
	return is_hash_call(node) ? ((const FuncExpr *) node)->args : NIL;
}

/* Make a comparison or a hash fit for a first argument of another type, if it can be. */
static bool
retype(Node *node, Oid old_type, Oid new_type)
{
	Oid		   *operator;
	Oid			other;

	if (IsA(node, FuncExpr))
		return types_hash_alike(old_type, new_type);
	operator = IsA(node, OpExpr) ? &((OpExpr *) node)->opno : &((ScalarArrayOpExpr *) node)->opno;
	other = operator_for(*operator, new_type);
	if (!OidIsValid(other))
		return false;
	*operator = other;
	*(IsA(node, OpExpr) ? &((OpExpr *) node)->opfuncid : &((ScalarArrayOpExpr *) node)->opfuncid) = get_opcode(other);
	return true;
}

static Node *
onto_joined_row(Node *node, void *context)
{
	JoinedTables *join = context;
	Node	   *first = node && arguments_of(node) ? linitial(arguments_of(node)) : NULL;
	Var		   *partner;
	Node	   *copy = expression_tree_mutator(node, onto_joined_row, context);

	if (node != NULL && IsA(node, Var))
	{
		partner = partner_of(join, node);
		if (partner != NULL && partner->vartype == ((Var *) node)->vartype)
			return (Node *) partner;
		((Var *) copy)->varattno += join->b->desc->natts;
	}
	partner = first ? partner_of(join, first) : NULL;
	if (partner != NULL && partner->vartype != exprType((Node *) strip_relabeling((Expr *) first)) &&
		retype(copy, exprType(first), partner->vartype))
		linitial(arguments_of(copy)) = partner;
	return copy;
}

static TupleDesc
joined_row(const JoinedTables *join)
{
	TupleDesc	a = join->a->desc;
	TupleDesc	b = join->b->desc;
	TupleDesc	desc = CreateTemplateTupleDesc(b->natts + a->natts);

	for (int attnum = 1; attnum <= desc->natts; attnum++)
		TupleDescCopyEntry(desc, (AttrNumber) attnum, attnum <= b->natts ? b : a,
						   (AttrNumber) (attnum <= b->natts ? attnum : attnum - b->natts));
	return desc;
}

/* What the rows of a fragment pass, and the tests that a null joins nothing. */
static List *
clauses_of_fragment(JoinedTables *join, const GlobalTable *rows, int number)
{
	Expr	   *predicate = rows->predicate_exprs ? list_nth(rows->predicate_exprs, number) : NULL;
	List	   *clauses = predicate ? list_make1(predicate) : NIL;
	ListCell   *cell;

	foreach(cell, predicate ? NIL : rows->predicate_exprs)
	{
		if (lfirst(cell) != NULL)
			clauses = lappend(clauses, make_boolean_test(lfirst(cell), IS_NOT_TRUE));
	}
	clauses = (List *) onto_joined_row((Node *) clauses, join);
	for (int i = 0; i < join->a->desc->natts; i++)
	{
		if (join->partners[i] != InvalidAttrNumber)
			clauses = lappend(clauses, column_is_not_null(join->desc, join->partners[i]));
	}
	return (List *) expression_planner((Expr *) clauses);
}

/* A split table's fragments are told apart only within each group of columns. */
static List *
row_sets_of(GlobalTable *table)
{
	List	   *sets = NIL;
	ListCell   *cell;

	foreach(cell, table->groups)
		sets = lappend(sets, ((ColumnGroup *) lfirst(cell))->rows);
	return sets ? sets : list_make1(table);
}

static List *
all_fragments(const GlobalTable *table)
{
	return table_is_split(table) ? table->layout.fragments : table->fragments;
}

static int
number_in(const GlobalTable *table, const GlobalTable *rows, int number)
{
	const Fragment *fragment = list_nth(rows->fragments, number);

	/* A group's fragments are some of the table's, in the same order. */
	while (list_nth(all_fragments(table), number) != fragment)
		number++;
	return number;
}

/* Predicates may call functions, which are their owners' to run. */
static Bitmapset *
reached_from(JoinedTables *join, const GlobalTable *a, int number, PredicateSet *set)
{
	SavedRole	role = role_assume(relation_owner(a->relid));
	List	   *clauses = clauses_of_fragment(join, a, number);
	Bitmapset  *reached;

	role_restore(role);
	role = role_assume(relation_owner(join->b->relid));
	reached = predicate_set_prune(set, clauses);
	role_restore(role);
	return reached;
}

static void
add_edges(JoinedTables *join, const GlobalTable *a, const GlobalTable *b)
{
	SavedRole	role = role_assume(relation_owner(b->relid));
	PredicateSet *set = b->predicate_exprs ? predicates_analyze(join->desc, b->predicate_exprs) : NULL;

	role_restore(role);
	for (int i = 0; i < list_length(a->fragments); i++)
	{
		Bitmapset **edges = &join->edges[number_in(join->a, a, i)];
		Bitmapset  *reached = set ? reached_from(join, a, i, set) :
			bms_add_range(NULL, 0, list_length(b->fragments) - 1);

		CHECK_FOR_INTERRUPTS();
		for (int j = -1; (j = bms_next_member(reached, j)) >= 0;)
			*edges = bms_add_member(*edges, number_in(join->b, b, j));
	}
}

static void
find_edges(JoinedTables *join)
{
	ListCell   *a;
	ListCell   *b;

	if (pair_by_keys(join))
	{
		for (int i = 0; i < list_length(join->a->fragments); i++)
			join->edges[i] = bms_make_singleton(i);
		return;
	}
	if (!join->has_condition)
		pair_by_workload_or_names(join);
	join->desc = joined_row(join);
	foreach(a, row_sets_of(join->a))
	{
		foreach(b, row_sets_of(join->b))
			add_edges(join, lfirst(a), lfirst(b));
	}
}

static const char *
kind_of_graph(Bitmapset **edges, int count)
{
	Bitmapset  *all = NULL;
	Bitmapset  *connected = NULL;
	bool		is_simple = true;

	for (int i = 0; i < count; i++)
	{
		is_simple &= bms_num_members(edges[i]) <= 1 && !bms_overlap(all, edges[i]);
		all = bms_add_members(all, edges[i]);
	}
	for (int before = -1; before < bms_num_members(connected);)
	{
		before = bms_num_members(connected);
		for (int i = 0; i < count; i++)
		{
			if (connected == NULL || bms_overlap(connected, edges[i]))
				connected = bms_add_members(connected, edges[i]);
		}
	}
	return is_simple ? "simple" : bms_equal(connected, all) ? "total" : "partitioned";
}

static GlobalTable *
table_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	Oid			relid = relation_argument(fcinfo, number, name);

	LockRelationOid(relid, AccessShareLock);
	return table_require(relid);
}

static Datum
fragment_name(const GlobalTable *table, int number)
{
	return CStringGetTextDatum(((Fragment *) list_nth(all_fragments(table), number))->name);
}

Datum
ddb_join_graph(PG_FUNCTION_ARGS)
{
	JoinedTables join = {table_argument(fcinfo, 0, "a"), table_argument(fcinfo, 1, "b")};
	int			count = list_length(all_fragments(join.a));
	int			nest_level = settings_pin();
	Datum		kind;

	join.partners = palloc0(join.a->desc->natts * sizeof(AttrNumber));
	join.edges = palloc0(count * sizeof(Bitmapset *));
	find_edges(&join);
	settings_unpin(nest_level);

	InitMaterializedSRF(fcinfo, 0);
	kind = CStringGetTextDatum(kind_of_graph(join.edges, count));
	for (int i = 0; i < count; i++)
	{
		for (int j = -1; (j = bms_next_member(join.edges[i], j)) >= 0;)
		{
			Datum		values[] = {fragment_name(join.a, i), fragment_name(join.b, j), kind};

			put_result_row((ReturnSetInfo *) fcinfo->resultinfo, values);
		}
	}
	return (Datum) 0;
}

/*
 * profile.c
 *		Finding a statement's columns, simple predicates and joins.
 */
#include "postgres.h"

#include "advisor/profile.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "predicate/predicate.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#define NO_USE (-1)

typedef struct Profiler
{
	const Shape *shape;
	StringInfoData facts;
	int			nuses;
} Profiler;

/* One level of the statement.  The arrays are indexed by range table index. */
typedef struct Scope
{
	Profiler   *profiler;
	Query	   *query;
	struct Scope *outer;
	int		   *uses;
	struct Scope **subqueries;
} Scope;

typedef struct UsedColumn
{
	int			use;			/* NO_USE if the expression is no column */
	AttrNumber	attnum;
	Oid			type;
} UsedColumn;

static Scope *profile_query(Profiler *profiler, Query *query, Scope *outer);

bool
type_is_plain(Oid type)
{
	char		kind = get_typtype(type);

	return (kind == TYPTYPE_BASE || kind == TYPTYPE_ENUM) && !type_is_array(type);
}

static void
add_fact(const Scope *scope, Fact fact)
{
	appendBinaryStringInfo(&scope->profiler->facts, (char *) &fact, sizeof(Fact));
}

/* "columns" are numbered as privileges have them. */
static void
add_columns(const Scope *scope, FactKind kind, int use, const Bitmapset *columns)
{
	int			offset = FirstLowInvalidHeapAttributeNumber;
	Fact		range = {.kind = kind,.use = use,.column = 1,.other = MaxHeapAttributeNumber};

	if (bms_is_member(InvalidAttrNumber - offset, columns))
	{
		add_fact(scope, range);
		return;
	}
	for (int last = -offset; (last = bms_next_member(columns, last)) >= 0;)
	{
		range.column = (AttrNumber) (last + offset);
		while (bms_is_member(last + 1, columns))
			last++;
		range.other = (AttrNumber) (last + offset);
		add_fact(scope, range);
	}
}

static bool
reduces_rows(const Scope *scope)
{
	return scope != NULL &&
		(scope->query->hasAggs || scope->query->limitCount != NULL || reduces_rows(scope->outer));
}

static void
add_use(Scope *scope, int rti)
{
	Query	   *query = scope->query;
	RangeTblEntry *rte = rt_fetch(rti, query->rtable);
	int			use = scope->profiler->nuses;
	UseKind		kind = rti != query->resultRelation ? USE_TO_READ :
		query->commandType == CMD_INSERT ? USE_TO_INSERT : USE_TO_CHANGE;
	Fact		fact = {.kind = FACT_USE,.use = use,.detail = kind,.other = reduces_rows(scope),
	.relid = rte->relid};

	if (rte->rtekind != RTE_RELATION || scope->uses[rti] != NO_USE || use == MAX_USES ||
		(rte->relkind != RELKIND_RELATION && rte->relkind != RELKIND_PARTITIONED_TABLE))
		return;
	scope->uses[rti] = scope->profiler->nuses++;
	add_fact(scope, fact);
	if (!entry_has_rights(rte))
		return;
	add_columns(scope, FACT_READS, use, rights_of_entry(query, rte)->selectedCols);
	add_columns(scope, FACT_WRITES, use, bms_union(rights_of_entry(query, rte)->insertedCols,
												   rights_of_entry(query, rte)->updatedCols));
}

/* Follows joins and subqueries down to a table. */
static UsedColumn
column_of(const Scope *scope, Node *expr)
{
	Var		   *var = (Var *) strip_relabeling((Expr *) expr);
	UsedColumn	none = {NO_USE};
	RangeTblEntry *rte;
	TargetEntry *output;

	if (!IsA(var, Var) || var->varattno <= 0)
		return none;
	for (Index up = var->varlevelsup; up > 0 && scope != NULL; up--)
		scope = scope->outer;
	if (scope == NULL)
		return none;

	rte = rt_fetch(var->varno, scope->query->rtable);
	if (rte->rtekind == RTE_JOIN)
		return column_of(scope, list_nth(rte->joinaliasvars, var->varattno - 1));
	if (scope->subqueries[var->varno] == NULL)
	{
		UsedColumn	column = {scope->uses[var->varno], var->varattno, getBaseType(var->vartype)};

		return column;
	}
	output = get_tle_by_resno(rte->subquery->targetList, var->varattno);
	if (output == NULL || rte->subquery->limitCount != NULL || rte->subquery->setOperations != NULL)
		return none;
	return column_of(scope->subqueries[var->varno], (Node *) output->expr);
}

/* A condition on an outer query's column does not limit that query's rows. */
static UsedColumn
tested_column(const Scope *scope, Node *expr)
{
	UsedColumn	column = column_of(scope, expr);

	if (column.use != NO_USE && (!contain_vars_of_level(expr, 0) || !type_is_plain(column.type)))
		column.use = NO_USE;
	return column;
}

/* OPERAND_UNKNOWN if it is no constant or parameter. */
static int
operand_number(const Scope *scope, Node *expr)
{
	Node	   *operand = uncast(expr);
	ListCell   *cell;

	foreach(cell, scope->profiler->shape->operands)
	{
		if (lfirst(cell) == operand && foreach_current_index(cell) <= PG_INT16_MAX)
			return foreach_current_index(cell);
	}
	return OPERAND_UNKNOWN;
}

/* 0 unless the operator is one of the type's own comparisons. */
static int
test_of_operator(Oid operator, Oid type)
{
	Oid			family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	int			strategy = get_op_opfamily_strategy(operator, family);

	return strategy == 0 && get_op_opfamily_strategy(get_negator(operator), family) == TEST_EQUAL ?
		TEST_UNEQUAL :
		strategy;
}

static bool
set_comparison(Fact *fact, UsedColumn column, int test, int operand)
{
	Fact		comparison = {.kind = FACT_COMPARISON,.use = column.use,.detail = test,.column = column.attnum,
	.other = operand};

	*fact = comparison;
	return column.use != NO_USE && test != 0;
}

static bool
read_operator(const Scope *scope, Oid operator, Node *left, Node *right, Fact *fact)
{
	UsedColumn	column = tested_column(scope, left);
	int			operand = column.use == NO_USE ? OPERAND_UNKNOWN : operand_number(scope, right);

	return operand != OPERAND_UNKNOWN &&
		set_comparison(fact, column, test_of_operator(operator, column.type), operand);
}

static bool
read_comparison(const Scope *scope, Node *clause, Fact *fact)
{
	OpExpr	   *op = (OpExpr *) clause;
	ScalarArrayOpExpr *list = (ScalarArrayOpExpr *) clause;
	NullTest   *null_test = (NullTest *) clause;
	BooleanTest *truth = (BooleanTest *) clause;

	if (IsA(clause, OpExpr))
		return list_length(op->args) == 2 &&
			(read_operator(scope, op->opno, linitial(op->args), lsecond(op->args), fact) ||
			 read_operator(scope, get_commutator(op->opno), lsecond(op->args), linitial(op->args), fact));
	if (IsA(clause, ScalarArrayOpExpr))
		return read_operator(scope, list->opno, linitial(list->args), lsecond(list->args), fact) &&
			fact->detail == (list->useOr ? TEST_EQUAL : TEST_UNEQUAL);
	if (IsA(clause, NullTest))
		return set_comparison(fact, tested_column(scope, (Node *) null_test->arg),
							  null_test->nulltesttype == IS_NULL ? TEST_NULL : TEST_NOT_NULL,
							  OPERAND_UNKNOWN);
	if (IsA(clause, BooleanTest))
		return (truth->booltesttype == IS_TRUE || truth->booltesttype == IS_FALSE) &&
			set_comparison(fact, tested_column(scope, (Node *) truth->arg), TEST_EQUAL,
						   truth->booltesttype == IS_TRUE ? OPERAND_TRUE : OPERAND_FALSE);
	if (is_notclause(clause))
		return set_comparison(fact, tested_column(scope, (Node *) get_notclausearg(clause)), TEST_EQUAL,
							  OPERAND_FALSE);
	return set_comparison(fact, tested_column(scope, clause), TEST_EQUAL, OPERAND_TRUE);
}

/* Equalities on one column, joined by OR, are like IN. */
static void
add_alternatives(const Scope *scope, List *clauses)
{
	Fact	   *facts = palloc(list_length(clauses) * sizeof(Fact));

	for (int i = 0; i < list_length(clauses); i++)
	{
		if (!read_comparison(scope, list_nth(clauses, i), &facts[i]) || facts[i].detail != TEST_EQUAL ||
			facts[i].use != facts[0].use || facts[i].column != facts[0].column)
			return;
		facts[i].kind = i == 0 ? FACT_COMPARISON : FACT_ALTERNATIVE;
	}
	for (int i = 0; i < list_length(clauses); i++)
		add_fact(scope, facts[i]);
}

static void
add_join(const Scope *scope, Oid operator, UsedColumn a, UsedColumn b)
{
	Fact		fact = {.kind = FACT_JOIN,.use = a.use,.column = a.attnum,.other_use = b.use,
	.other = b.attnum};

	if (a.use != NO_USE && b.use != NO_USE && a.use != b.use &&
		test_of_operator(operator, a.type) == TEST_EQUAL)
		add_fact(scope, fact);
}

/* The condition of an outer join does not limit all the rows that it tests. */
static void
add_condition(const Scope *scope, Node *clause, bool limits_rows)
{
	OpExpr	   *op = (OpExpr *) clause;
	Fact		fact;
	ListCell   *cell;

	if (clause == NULL)
		return;
	check_stack_depth();
	if (is_notclause(clause))
		clause = negate_clause((Node *) get_notclausearg(clause));
	else if (IsA(clause, OpExpr) && list_length(op->args) == 2)
		add_join(scope, op->opno, column_of(scope, linitial(op->args)), column_of(scope, lsecond(op->args)));

	if (is_andclause(clause))
	{
		foreach(cell, ((BoolExpr *) clause)->args)
			add_condition(scope, lfirst(cell), limits_rows);
	}
	else if (limits_rows && is_orclause(clause))
		add_alternatives(scope, ((BoolExpr *) clause)->args);
	else if (limits_rows && read_comparison(scope, clause, &fact))
		add_fact(scope, fact);
}

static void
add_join_tree(Scope *scope, Node *node)
{
	JoinExpr   *join = (JoinExpr *) node;
	ListCell   *cell;

	if (IsA(node, RangeTblRef))
		add_use(scope, ((RangeTblRef *) node)->rtindex);
	else if (IsA(node, JoinExpr))
	{
		add_join_tree(scope, join->larg);
		add_join_tree(scope, join->rarg);
		add_condition(scope, join->quals, join->jointype == JOIN_INNER);
	}
	else
	{
		foreach(cell, ((FromExpr *) node)->fromlist)
			add_join_tree(scope, lfirst(cell));
		add_condition(scope, ((FromExpr *) node)->quals, true);
	}
}

/* Of several rows of VALUES, the first stands for all. */
static Node *
inserted_value(const Query *query, Node *expr)
{
	Var		   *var = (Var *) uncast(expr);

	if (!IsA(var, Var) || rt_fetch(var->varno, query->rtable)->rtekind != RTE_VALUES || var->varattno <= 0)
		return expr;
	return list_nth(linitial(rt_fetch(var->varno, query->rtable)->values_lists), var->varattno - 1);
}

/* A new row's values count as equalities. */
static void
add_new_row(const Scope *scope)
{
	ListCell   *cell;

	foreach(cell, scope->query->targetList)
	{
		TargetEntry *entry = lfirst(cell);
		UsedColumn	column = {scope->uses[scope->query->resultRelation], entry->resno};
		int			operand = operand_number(scope, inserted_value(scope->query, (Node *) entry->expr));
		Fact		fact;

		if (operand != OPERAND_UNKNOWN && type_is_plain(getBaseType(exprType((Node *) entry->expr))) &&
			set_comparison(&fact, column, TEST_EQUAL, operand))
			add_fact(scope, fact);
	}
}

static bool
add_sublinks(Node *node, void *context)
{
	Scope	   *scope = context;

	if (node != NULL && IsA(node, SubLink))
	{
		SubLink    *link = (SubLink *) node;
		Scope	   *inner = profile_query(scope->profiler, (Query *) link->subselect, scope);
		OpExpr	   *test = (OpExpr *) link->testexpr;

		if (link->subLinkType == ANY_SUBLINK && IsA(test, OpExpr))
			add_join(scope, test->opno, column_of(scope, linitial(test->args)),
					 column_of(inner, (Node *) linitial_node(TargetEntry, inner->query->targetList)->expr));
	}
	return expression_tree_walker(node, add_sublinks, context);
}

static Scope *
profile_query(Profiler *profiler, Query *query, Scope *outer)
{
	Scope	   *scope = palloc(sizeof(Scope));
	int			size = list_length(query->rtable) + 1;
	ListCell   *cell;

	check_stack_depth();
	scope->profiler = profiler;
	scope->query = query;
	scope->outer = outer;
	scope->uses = palloc(size * sizeof(int));
	scope->subqueries = palloc0(size * sizeof(Scope *));
	for (int rti = 0; rti < size; rti++)
		scope->uses[rti] = NO_USE;
	if (query->resultRelation > 0)
		add_use(scope, query->resultRelation);
	foreach(cell, query->cteList)
		(void) profile_query(profiler, (Query *) lfirst_node(CommonTableExpr, cell)->ctequery, scope);
	for (int rti = 1; rti < size; rti++)
	{
		if (rt_fetch(rti, query->rtable)->rtekind == RTE_SUBQUERY)
			scope->subqueries[rti] = profile_query(profiler, rt_fetch(rti, query->rtable)->subquery, scope);
	}

	add_join_tree(scope, (Node *) query->jointree);
	if (query->commandType == CMD_INSERT)
		add_new_row(scope);
	if (query->hasSubLinks)
		(void) add_sublinks((Node *) list_make4(query->targetList, query->jointree, query->havingQual,
												query->returningList), scope);
	return scope;
}

Profile
profile_of(Query *query, const Shape *shape)
{
	Profiler	profiler = {shape};
	Profile		profile;

	initStringInfo(&profiler.facts);
	(void) profile_query(&profiler, query, NULL);
	profile.facts = (Fact *) profiler.facts.data;
	profile.count = (int) (profiler.facts.len / sizeof(Fact));
	return profile;
}

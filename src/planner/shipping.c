/*
 * shipping.c
 *		SQL for other sites and for links.
 *
 * PostgreSQL's own deparser writes it.  A part that shippable.c does not admit,
 * but that is constant, is computed here and sent as a parameter.
 */
#include "postgres.h"

#include "catalog/objects.h"
#include "catalog/operators.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "compat.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "planner/containment.h"
#include "planner/restriction.h"
#include "planner/rewrite.h"
#include "planner/shippable.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "remote/codec.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

/* A longer list with parameters goes as one array. */
#define MAX_LISTED_VALUES 100

/* A whole statement with more is not sent, as planning it may make them constants. */
#define MAX_STATEMENT_VALUES 4000

static Node *ship_node(Node *node, void *context);

Node *
collated(Node *node, Oid collation)
{
	CollateExpr *collate = makeNode(CollateExpr);

	collate->arg = (Expr *) node;
	collate->collOid = collation;
	collate->location = -1;
	return (Node *) collate;
}

static void
spell_out_length_check(Node *node)
{
	if (checks_length(node))
		((FuncExpr *) node)->funcformat = COERCE_EXPLICIT_CALL;
}

bool
spell_out_length_checks(Node *node, void *context)
{
	if (node == NULL)
		return false;
	spell_out_length_check(node);
	return expression_tree_walker(node, spell_out_length_checks, context);
}

static Node *
ship_as_value(Node *node, Shipment *shipment)
{
	Oid			collation = exprCollation(node);
	Node	   *param;

	if ((!shipment->is_planned && list_length(*shipment->values) >= MAX_STATEMENT_VALUES) ||
		!type_can_cross(exprType(node), shipment) ||
		!exists_there(shipment, CollationRelationId, collation))
	{
		shipment->has_failed = true;
		return node;
	}
	param = (Node *) add_value(shipment->values, node);
	if (shipment->link != NULL && link_reads_as_text(exprType(node)))
		param = (Node *) makeRelabelType((Expr *) param, exprType(node), -1, collation,
										 COERCE_EXPLICIT_CAST);
	return OidIsValid(collation) && collation != get_typcollation(exprType(node)) ?
		collated(param, collation) : param;
}

static bool
may_skip_arguments(Node *node)
{
	ListCell   *cell;

	/*
	 * The order of AND is open, except that an arm without columns goes
	 * first.
	 */
	foreach(cell, is_andclause(node) ? ((BoolExpr *) node)->args : NIL)
	{
		if (!contain_var_clause(lfirst(cell)))
			return true;
	}
	return IsA(node, CaseExpr) || IsA(node, CoalesceExpr) || is_orclause(node);
}

/* A parameter may stand for a subquery, which must not run for an arm that is not taken. */
static bool
guards_subquery(Node *node)
{
	return (IsA(node, CaseExpr) || IsA(node, CoalesceExpr)) && uses_executor_params(node);
}

static bool
is_long_list_of_values(Node *node)
{
	return IsA(node, ArrayExpr) && list_length(((ArrayExpr *) node)->elements) > MAX_LISTED_VALUES &&
		has_params_or_subplans(node) && is_scan_constant(node) && cannot_fail(node);
}

static Node *
ship_expression(Node *node, Shipment *shipment)
{
	bool		was_guarded = shipment->is_guarded;

	if (node_hides_operator(node) || guards_subquery(node) || !expression_can_go(node, shipment) ||
		(shipment->link == NULL && is_long_list_of_values(node)))
	{
		if (is_scan_constant(node) && (!shipment->is_guarded || cannot_fail(node)))
			return ship_as_value(node, shipment);
		shipment->has_failed = true;
		return node;
	}

	shipment->is_guarded |= may_skip_arguments(node);
	node = expression_tree_mutator(node, ship_node, shipment);
	shipment->is_guarded = was_guarded;
	spell_out_length_check(node);

	/*
	 * Without its cast, the site would take it for a record, and send it as
	 * one.
	 */
	if (IsA(node, RowExpr) && exprType(node) != RECORDOID)
		((RowExpr *) node)->row_format = COERCE_EXPLICIT_CAST;
	if (shipment->is_planned && IsA(node, RelabelType) && OidIsValid(exprCollation(node)) &&
		exprCollation(node) != exprCollation((Node *) ((RelabelType *) node)->arg))
		return collated(node, exprCollation(node));
	return node;
}

static bool
range_entry_can_go(RangeTblEntry *rte, const Shipment *shipment)
{
	if (rte->securityQuals != NIL || rte->security_barrier)
		return false;

	switch (rte->rtekind)
	{
		case RTE_RELATION:
			/* The rewriter leaves entries for views, which are not printed. */
			return rte->tablesample == NULL &&
				(rte->relkind == RELKIND_VIEW || shipment->link != NULL || table_is_global(rte->relid));
		case RTE_SUBQUERY:
			/* A view's columns may have been renamed since it was made. */
			rte->alias = rte->eref;
			return true;
		case RTE_VALUES:
			return rte->coltypes != NIL;
		case RTE_CTE:
		case RTE_FUNCTION:
		case RTE_JOIN:
			return true;
		default:
			return rte_is_grouping_step(rte);
	}
}

/* A column that a full join has merged is printed bare, and could mean an alias. */
static bool
sorting_can_go(const Query *query, List *clauses, const Shipment *shipment)
{
	ListCell   *cell;

	foreach(cell, clauses)
	{
		Var		   *key = (Var *) get_sortgroupclause_expr(lfirst(cell), query->targetList);

		if (!exists_there(shipment, OperatorRelationId,
						  lfirst_node(SortGroupClause, cell)->sortop) ||
			(IsA(key, Var) && key->varlevelsup == 0 &&
			 rt_fetch(key->varno, query->rtable)->rtekind == RTE_JOIN))
			return false;
	}
	return true;
}

/* The deparser overruns its arrays if a joined view has since gained columns. */
static bool
joins_grown_view(const Query *query, Node *input, List *columns)
{
	RangeTblEntry *rte = IsA(input, RangeTblRef) ?
		rt_fetch(((RangeTblRef *) input)->rtindex, query->rtable) :
		NULL;

	return rte != NULL && rte->rtekind == RTE_SUBQUERY &&
		list_length(rte->eref->colnames) != list_length(columns);
}

static bool
join_can_go(const Query *query, JoinExpr *join)
{
	RangeTblEntry *rte = rt_fetch(join->rtindex, query->rtable);

	return !node_hides_operator((Node *) join) &&
		!joins_grown_view(query, join->larg, rte->joinleftcols) &&
		!joins_grown_view(query, join->rarg, rte->joinrightcols);
}

bool
grouping_can_go(const Query *query)
{
	List	   *exprs = query->groupingSets ?
		get_sortgrouplist_exprs(query->groupClause, query->targetList) :
		NIL;

	return list_length(list_concat_unique(NIL, exprs)) == list_length(exprs);
}

static Node *
ship_subquery(Query *query, Shipment *shipment)
{
	Query	   *outer = shipment->query;
	ListCell   *cell;

	check_stack_depth();
	shipment->query = query;
	query = query_tree_mutator(query, ship_node, shipment, 0);
	shipment->query = outer;
	if (query->withCheckOptions != NIL || query->hasModifyingCTE ||
		(shipment->link == NULL && write_fires_triggers(query)) ||
		!sorting_can_go(query, query->sortClause, shipment) ||
		!sorting_can_go(query, query->distinctClause, shipment) || !grouping_can_go(query) ||
		(shipment->link != NULL && !link_sorts_alike(shipment->link, query)))
		shipment->has_failed = true;
	foreach(cell, query->rtable)
	{
		if (!range_entry_can_go(lfirst(cell), shipment))
			shipment->has_failed = true;
	}
	return (Node *) query;
}

/* A link need not know the type of such a column. */
static bool
is_only_passed_on(const TargetEntry *entry)
{
	Var		   *var = (Var *) entry->expr;

	return IsA(var, Var) && var->varattno > 0 && !var_is_old_or_new(var) &&
		entry->ressortgroupref == 0 && var->vartype != RECORDOID &&
		var->vartype != RECORDARRAYOID;
}

static Node *
ship_node(Node *node, void *context)
{
	Shipment   *shipment = context;

	if (node == NULL || shipment->has_failed)
		return node;

	switch (nodeTag(node))
	{
		case T_Query:
			shipment->subqueries = lappend(shipment->subqueries, node);
			return ship_subquery((Query *) node, shipment);
		case T_CommonTableExpr:
			shipment->has_failed |= ((CommonTableExpr *) node)->cycle_clause != NULL ||
				((CommonTableExpr *) node)->search_clause != NULL;
			break;
		case T_JoinExpr:
			shipment->has_failed |= shipment->query == NULL ||
				!join_can_go(shipment->query, (JoinExpr *) node);
			break;
		case T_TargetEntry:
			if (shipment->link != NULL && is_only_passed_on((TargetEntry *) node))
				return copyObject(node);
			if (shipment->query != NULL && shipment->query->commandType == CMD_UPDATE &&
				list_member_ptr(shipment->query->targetList, node))
				shipment->assigned = ((TargetEntry *) node)->expr;
			break;
		case T_CaseWhen:
		case T_FromExpr:
		case T_InferenceElem:
		case T_List:
		case T_OnConflictExpr:
		case T_RangeTblFunction:
		case T_RangeTblRef:
		case T_SetOperationStmt:
		case T_SortGroupClause:
			break;
		default:
			return ship_expression(node, shipment);
	}
	return expression_tree_mutator(node, ship_node, context);
}

Node *
ship_planned(Node *expr, const Dialect *link, List **values)
{
	List	   *new_values = list_copy(*values);
	Shipment	shipment = {.link = link,.values = &new_values,.is_planned = true};

	if (contain_subplans(expr))
		return NULL;
	expr = ship_node(expr, &shipment);
	if (shipment.has_failed)
		return NULL;
	*values = new_values;
	return expr;
}

/* An array's elements are checked on arrival, and a computed one may be null. */
static bool
output_can_cross(Node *expr, const Shipment *shipment)
{
	Oid			type = exprType(expr);

	return type_can_cross(type, shipment) &&
		(IsA(expr, Var) || is_builtin(type) || get_typtype(get_element_type(type)) != TYPTYPE_DOMAIN);
}

bool
value_can_cross(Node *expr)
{
	Shipment	shipment = {0};

	return output_can_cross(expr, &shipment);
}

static bool
outputs_can_cross(List *targets, const Shipment *shipment)
{
	ListCell   *cell;

	foreach(cell, targets)
	{
		TargetEntry *entry = lfirst(cell);

		if (!entry->resjunk && !(shipment->link != NULL && is_only_passed_on(entry)) &&
			!output_can_cross((Node *) entry->expr, shipment))
			return false;
	}
	return true;
}

/*
 * The whole row, defaults included, is computed here.  It is taken out of the
 * statement first, and put back as parameters by restore_row.
 */
static List *
take_row(Query *query, Shipment *shipment)
{
	List	   *row = query->targetList;

	shipment->has_failed = !is_one_row_insert(query) || query->hasSubLinks;
	query->targetList = NIL;
	query->override = row ? OVERRIDING_SYSTEM_VALUE : OVERRIDING_NOT_SET;
	return row;
}

static void
restore_row(Query *query, List *row, Shipment *shipment)
{
	ListCell   *cell;

	foreach(cell, row)
	{
		TargetEntry *entry = lfirst(cell);

		entry->expr = (Expr *) ship_as_value((Node *) entry->expr, shipment);
	}
	query->targetList = row;
}

/* The deparser prints only the SELECT of an INSERT, so that must come to compute the whole row. */
static void
select_whole_row(Query *query, int source)
{
	RangeTblEntry *rte = rt_fetch(source, query->rtable);
	Query	   *select = select_from(rte->subquery);
	ListCell   *cell;

	rte->subquery = select;
	rte->eref->colnames = NIL;
	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);
		TargetEntry *output;

		ChangeVarNodes((Node *) entry, source, 1, 0);
		output = add_output(select, entry->expr);
		entry->expr = (Expr *) makeVarFromTargetEntry(source, output);
		rte->eref->colnames = lappend(rte->eref->colnames, makeString(output->resname));
	}
	query->override = OVERRIDING_SYSTEM_VALUE;
}

Query *
ship_statement(Query *query, const Dialect *link, ShippedQuery *shipped)
{
	Shipment	shipment = {.link = link,.values = &shipped->values};
	int			source = link == NULL ? source_of_insert(query) : 0;
	List	   *row = NIL;

	if (query->commandType == CMD_MERGE ||
		!outputs_can_cross(query->commandType == CMD_SELECT ? query->targetList :
						   query->returningList,
						   &shipment))
		return NULL;
	if (link == NULL && (query->commandType == CMD_INSERT || query->commandType == CMD_UPDATE) &&
		!table_checks_can_go(rt_fetch(query->resultRelation, query->rtable)->relid, &shipment))
		return NULL;
	query = copyObject(query);
	if (source != 0)
		select_whole_row(query, source);
	else if (query->commandType == CMD_INSERT)
		row = take_row(query, &shipment);
	if (!shipment.has_failed)
		query = (Query *) ship_subquery(query, &shipment);
	if (row != NIL && !shipment.has_failed)
		restore_row(query, row, &shipment);
	shipped->subqueries = shipment.subqueries;
	return shipment.has_failed ? NULL : query;
}

/* With one entry the deparser qualifies no column, and ORDER BY could mean an alias. */
static void
qualify_sort_keys(Query *query)
{
	RangeTblEntry *extra;

	if (list_length(query->rtable) != 1 || (query->sortClause == NIL && query->distinctClause == NIL))
		return;
	extra = makeNode(RangeTblEntry);
	extra->rtekind = RTE_RESULT;
	extra->eref = makeAlias("*RESULT*", NIL);
	query->rtable = lappend(query->rtable, extra);
}

char *
deparse_statement(Query *query)
{
	int			nest_level;
	char	   *sql;

	query->isReturn = false;

	/* The table under an updated view would be printed in FROM as well. */
	if (query->resultRelation > 0)
		rt_fetch(query->resultRelation, query->rtable)->inFromCl = false;

	qualify_sort_keys(query);
	nest_level = settings_pin();
	sql = pg_get_querydef(query, false);
	settings_unpin(nest_level);
	return sql;
}

ShippedQuery *
ship_query(Query *query)
{
	ShippedQuery *shipped = palloc0(sizeof(ShippedQuery));

	/* The deparser would leave out the table that the rule is on. */
	query = query->querySource == QSRC_ORIGINAL || query->querySource == QSRC_PARSER ?
		ship_statement(query, NULL, shipped) : NULL;
	shipped->sql = query ? deparse_statement(query) : NULL;
	return shipped;
}

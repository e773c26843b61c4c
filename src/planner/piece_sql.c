/*
 * piece_sql.c
 *		The SQL for a piece: a Query, for PostgreSQL's deparser to print.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "planner/cursor.h"
#include "planner/home_filter.h"
#include "planner/piece.h"
#include "planner/rewrite.h"
#include "planner/shipping.h"
#include "planner/values.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"

typedef struct Writing
{
	const Piece *top;
	List	  **values;
	int			homes_parameter;	/* or 0 */
	bool		wants_first_home;
} Writing;

/* One level of the query, with a piece for each entry of its range table. */
typedef struct Scope
{
	Writing    *writing;
	Query	   *query;
	List	   *pieces;
	struct Scope *outer;		/* of an EXISTS */
} Scope;

static Query *select_query(Writing *writing, const Piece *select);

static Scope
new_scope(Writing *writing, Scope *outer)
{
	Scope		scope = {writing, makeNode(Query), NIL, outer};

	scope.query->commandType = CMD_SELECT;
	return scope;
}

static Node *
find_column(const Scope *scope, Node *column)
{
	for (Index level = 0; scope != NULL; scope = scope->outer, level++)
	{
		ListCell   *cell;

		foreach(cell, scope->pieces)
		{
			const Piece *piece = lfirst(cell);
			int			attnum = column_position(piece->columns, column);

			if (piece->kind == PIECE_TABLE && IsA(column, Var) &&
				((Var *) column)->varno == piece->rel->relid)
				attnum = ((Var *) column)->varattno;
			else if (attnum == 0)
				continue;
			return (Node *) makeVar(foreach_current_index(cell) + 1, (AttrNumber) attnum,
									exprType(column), exprTypmod(column), exprCollation(column),
									level);
		}
	}
	return NULL;
}

static Node *
replace_columns(Node *node, void *context)
{
	Node	   *column;

	if (node == NULL || !(IsA(node, Var) || IsA(node, PlaceHolderVar)))
		return expression_tree_mutator(node, replace_columns, context);
	column = find_column(context, node);
	if (column == NULL && IsA(node, Var))
		elog(ERROR, "a column is missing from the query for other sites");
	return column ? column : replace_columns((Node *) ((PlaceHolderVar *) node)->phexpr, context);
}

static Node *
shipped(Scope *scope, void *expr)
{
	Node	   *result;

	if (expr == NULL)
		return NULL;
	expr = replace_columns(expr, scope);
	result = address_at_site(expr, scope->query);
	if (result == NULL)
		result = ship_planned(expr, NULL, scope->writing->values);
	if (result == NULL)
		elog(ERROR, "an expression can no longer be sent to other sites");
	return result;
}

static List *
numbered_names(int count)
{
	List	   *names = NIL;

	for (int i = 1; i <= count; i++)
		names = lappend(names, makeString(psprintf(SCAN_COLUMN_NAME, i)));
	return names;
}

static RangeTblEntry *
add_entry(Scope *scope, const Piece *piece, RTEKind kind, const char *name, List *column_names)
{
	RangeTblEntry *rte = makeNode(RangeTblEntry);

	rte->rtekind = kind;
	rte->eref = makeAlias(name, column_names);
	rte->inFromCl = true;
	scope->query->rtable = lappend(scope->query->rtable, rte);
	scope->pieces = lappend(scope->pieces, unconstify(Piece *, piece));
	return rte;
}

static Node *
last_entry(const Scope *scope)
{
	RangeTblRef *reference = makeNode(RangeTblRef);

	reference->rtindex = list_length(scope->query->rtable);
	return (Node *) reference;
}

static Node *
add_table(Scope *scope, const Piece *piece, List **where)
{
	GlobalTable *table = table_get(piece->relid);

	add_table_entry(scope->query, table);
	scope->pieces = lappend(scope->pieces, unconstify(Piece *, piece));
	if (scope->writing->homes_parameter != 0 &&
		piece->locus.restriction == scope->writing->top->locus.restriction)
		*where = lappend(*where, home_filter(table, list_length(scope->pieces), scope->writing->homes_parameter, scope->writing->wants_first_home));
	return last_entry(scope);
}

static Node *
add_input(Scope *scope, const Piece *piece)
{
	int			number = 1;
	RangeTblEntry *rte;

	while (list_nth(scope->writing->top->inputs, number - 1) != piece)
		number++;
	rte = add_entry(scope, piece, RTE_CTE, psprintf(SCAN_INPUT_NAME, number),
					numbered_names(list_length(piece->columns)));
	rte->ctename = rte->eref->aliasname;
	return last_entry(scope);
}

/* OFFSET 0 keeps the conditions around it from running before its own. */
static Node *
add_subquery(Scope *scope, const Piece *piece)
{
	RangeTblEntry *rte = add_entry(scope, piece, RTE_SUBQUERY, "part",
								   numbered_names(list_length(piece->columns)));

	rte->alias = makeAlias("part", NIL);
	rte->subquery = select_query(scope->writing, piece);
	if (piece->hides_rows && rte->subquery->limitOffset == NULL)
		rte->subquery->limitOffset = (Node *) make_bigint(0);
	return last_entry(scope);
}

/* Returns the numbers of its columns, and adds their names. */
static List *
joined_columns(const Scope *scope, Node *input, List **names)
{
	int			rti = IsA(input, JoinExpr) ? ((JoinExpr *) input)->rtindex :
		((RangeTblRef *) input)->rtindex;
	List	   *numbers = NIL;
	ListCell   *cell;

	foreach(cell, rt_fetch(rti, scope->query->rtable)->eref->colnames)
	{
		if (strVal(lfirst(cell))[0] == '\0')
			continue;
		numbers = lappend_int(numbers, foreach_current_index(cell) + 1);
		*names = lappend(*names, lfirst(cell));
	}
	return numbers;
}

static Node *
conjunction(List *conditions)
{
	return conditions ? (Node *) make_ands_explicit(conditions) : NULL;
}

static Node *add_piece_to(Scope *scope, const Piece *piece, List **where);

static Node *
exists(Scope *outer, const Piece *join)
{
	Scope		scope = new_scope(outer->writing, outer);
	SubLink    *link = makeNode(SubLink);
	List	   *where = NIL;
	Node	   *from = add_piece_to(&scope, join->inner, &where);

	scope.query->jointree =
		makeFromExpr(list_make1(from),
					 conjunction(list_concat((List *) shipped(&scope, join->join_conditions), where)));
	link->subLinkType = EXISTS_SUBLINK;
	link->subselect = (Node *) scope.query;
	return join->join_type == JOIN_ANTI ? (Node *) make_notclause((Expr *) link) : (Node *) link;
}

static Node *
add_join(Scope *scope, const Piece *piece, List **where)
{
	Node	   *outer = add_piece_to(scope, piece->outer, where);
	JoinExpr   *join = makeNode(JoinExpr);
	List	   *on = NIL;
	RangeTblEntry *rte;

	if (piece->join_type == JOIN_SEMI || piece->join_type == JOIN_ANTI)
	{
		*where = lappend(*where, exists(scope, piece));
		return outer;
	}
	join->jointype = piece->join_type;
	join->larg = outer;
	join->rarg = add_piece_to(scope, piece->inner, piece->join_type == JOIN_INNER ? where : &on);
	join->quals = conjunction(list_concat((List *) shipped(scope, piece->join_conditions), on));

	rte = add_entry(scope, piece, RTE_JOIN, "unnamed_join", NIL);
	rte->jointype = join->jointype;
	rte->joinleftcols = joined_columns(scope, join->larg, &rte->eref->colnames);
	rte->joinrightcols = joined_columns(scope, join->rarg, &rte->eref->colnames);
	for (int i = 0; i < list_length(rte->eref->colnames); i++)
		rte->joinaliasvars = lappend(rte->joinaliasvars, NULL);
	join->rtindex = list_length(scope->pieces);
	return (Node *) join;
}

/* Returns its item for FROM, and adds to "where" the conditions that this leaves out. */
static Node *
add_piece_to(Scope *scope, const Piece *piece, List **where)
{
	Node	   *item = piece->kind == PIECE_TABLE ? add_table(scope, piece, where) :
		piece->kind == PIECE_INPUT ? add_input(scope, piece) :
		piece->kind == PIECE_JOIN ? add_join(scope, piece, where) : add_subquery(scope, piece);

	*where = list_concat(*where, (List *) shipped(scope, piece->conditions));
	return item;
}

static TargetEntry *
add_target(Scope *scope, Node *expr, bool is_junk)
{
	int			number = list_length(scope->query->targetList) + 1;
	TargetEntry *entry = makeTargetEntry((Expr *) expr, (AttrNumber) number,
										 psprintf(SCAN_COLUMN_NAME, number), is_junk);

	scope->query->targetList = lappend(scope->query->targetList, entry);
	return entry;
}

static TargetEntry *
target_for(Scope *scope, Node *expr)
{
	TargetEntry *entry = tlist_member((Expr *) expr, scope->query->targetList);

	entry = entry ? entry : add_target(scope, expr, true);
	entry->ressortgroupref = entry->resno;
	return entry;
}

static List *
shipped_keys(Scope *scope, List *clauses, List *targets)
{
	ListCell   *cell;

	clauses = copyObject(clauses);
	foreach(cell, clauses)
	{
		SortGroupClause *clause = lfirst(cell);

		clause->tleSortGroupRef =
			target_for(scope, shipped(scope, get_sortgroupclause_expr(clause, targets)))
			->ressortgroupref;
	}
	return clauses;
}

static WindowClause *
shipped_window(Scope *scope, const WindowClause *given, List *targets)
{
	WindowClause *window = makeNode(WindowClause);

	window->partitionClause = shipped_keys(scope, given->partitionClause, targets);
	window->orderClause = shipped_keys(scope, given->orderClause, targets);
	window->frameOptions = given->frameOptions;
	window->startOffset = shipped(scope, given->startOffset);
	window->endOffset = shipped(scope, given->endOffset);
	window->winref = given->winref;
	return window;
}

/* The planner may also want keys of groups or windows, which a plain DISTINCT would compare too. */
static bool
has_outputs_beside_distinct(const Query *query)
{
	ListCell   *cell;

	foreach(cell, query->distinctClause ? query->targetList : NIL)
	{
		TargetEntry *entry = lfirst(cell);

		if (!entry->resjunk &&
			get_sortgroupref_clause_noerr(entry->ressortgroupref, query->distinctClause) ==
			NULL)
			return true;
	}
	return false;
}

static Query *
select_query(Writing *writing, const Piece *select)
{
	Scope		scope = new_scope(writing, NULL);
	const Query *clauses = select->clauses;
	Query	   *query = scope.query;
	List	   *where = NIL;
	Node	   *from = add_piece_to(&scope, select->outer, &where);
	ListCell   *cell;

	query->jointree = makeFromExpr(list_make1(from), conjunction(where));
	foreach(cell, select->outputs)
		(void) add_target(&scope, shipped(&scope, lfirst(cell)), false);
	query->groupClause = shipped_keys(&scope, clauses->groupClause, clauses->targetList);
	if (clauses->hasAggs && clauses->groupClause == NIL)
		query->groupingSets = list_make1(makeGroupingSet(GROUPING_SET_EMPTY, NIL, -1));
	query->havingQual = conjunction((List *) shipped(&scope, clauses->havingQual));
	foreach(cell, clauses->windowClause)
		query->windowClause = lappend(query->windowClause,
									  shipped_window(&scope, lfirst(cell),
													 clauses->targetList));
	query->distinctClause = shipped_keys(&scope, clauses->distinctClause, clauses->targetList);
	query->hasDistinctOn = clauses->hasDistinctOn || has_outputs_beside_distinct(query);
	query->sortClause = shipped_keys(&scope, clauses->sortClause, clauses->targetList);
	query->limitCount = shipped(&scope, clauses->limitCount);
	query->limitOffset = shipped(&scope, clauses->limitOffset);
	query->limitOption = clauses->limitOption;
	if (query->groupingSets != NIL && contain_aggs_of_level((Node *) query->targetList, 0))
		query->groupingSets = NIL;
	return query;
}

void
write_piece_sql(const Piece *select, ScanPlan *plan, List **values)
{
	Writing		writing = {select, values, 0};

	plan->sql = deparse_statement(select_query(&writing, select));
	writing.homes_parameter = list_length(*values) + 1;
	for (int i = 0; i < lengthof(plan->filtered_sql) && has_replicas(select->locus.table) &&
		 select->locus.table->nhomes > 1;
		 i++)
	{
		writing.wants_first_home = i;
		plan->filtered_sql[i] = deparse_statement(select_query(&writing, select));
	}
}

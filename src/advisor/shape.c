/*
 * shape.c
 *		What statements have in common that differ only in their values.
 *
 * Every statement that is planned pays for the hash, so it covers little more than
 * profile.c looks at, and the commonest nodes skip PostgreSQL's walker.
 */
#include "postgres.h"

#include "advisor/shape.h"
#include "catalog/table.h"
#include "common/keywords.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/scanner.h"

/* The numbers that scanner.h promises for these tokens. */
#define TOKEN_FIRST_LITERAL 260 /* FCONST */
#define TOKEN_LAST_STRING 264	/* XCONST */
#define TOKEN_INTEGER 266		/* ICONST */

bool
may_use_global_tables(const Query *query)
{
	ListCell   *cell;

	foreach(cell, query->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION ? table_is_global(rte->relid) :
			rte->rtekind == RTE_SUBQUERY)
			return true;
	}
	return query->hasSubLinks || query->cteList != NIL;
}

Node *
uncast(Node *node)
{
	for (;;)
	{
		if (IsA(node, RelabelType))
			node = (Node *) ((RelabelType *) node)->arg;
		else if (IsA(node, CoerceToDomain))
			node = (Node *) ((CoerceToDomain *) node)->arg;
		else if (IsA(node, ArrayCoerceExpr))
			node = (Node *) ((ArrayCoerceExpr *) node)->arg;
		else if (IsA(node, CoerceViaIO))
			node = (Node *) ((CoerceViaIO *) node)->arg;
		else if (IsA(node, FuncExpr) && (((FuncExpr *) node)->funcformat == COERCE_IMPLICIT_CAST ||
										 ((FuncExpr *) node)->funcformat == COERCE_EXPLICIT_CAST))
			node = linitial(((FuncExpr *) node)->args);
		else
			return node;
	}
}

static inline void
mix(Shape *shape, uint64 value)
{
	shape->hash = (((shape->hash << 23) | (shape->hash >> 41)) ^ value) * UINT64CONST(0x9e3779b97f4a7c15);
}

static bool add_node(Node *node, void *context);

static void
add_nodes(Shape *shape, List *nodes)
{
	ListCell   *cell;

	mix(shape, list_length(nodes));
	foreach(cell, nodes)
		(void) add_node(lfirst(cell), shape);
}

static void
add_range_table(Shape *shape, List *rtable)
{
	ListCell   *cell;

	foreach(cell, rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		mix(shape, rte->relid);
		if (rte->rtekind == RTE_RELATION)
			shape->uses_global_tables |= table_is_global(rte->relid);
		else if (rte->rtekind == RTE_SUBQUERY)
			(void) add_node((Node *) rte->subquery, shape);
		else if (rte->rtekind == RTE_VALUES)
			add_nodes(shape, linitial(rte->values_lists));
	}
}

static void
add_query(Shape *shape, Query *query)
{
	void	   *rarer[] = {query->returningList, query->havingQual, query->cteList,
	query->onConflict, query->mergeActionList};

	mix(shape, query->commandType << 3 | (query->rowMarks != NIL) << 2 |
		(query->limitCount != NULL) << 1 | (query->sortClause != NIL));
	add_range_table(shape, query->rtable);
	add_nodes(shape, query->targetList);
	(void) add_node((Node *) query->jointree, shape);
	for (int i = 0; i < lengthof(rarer); i++)
	{
		if (rarer[i] != NULL)
			(void) add_node(rarer[i], shape);
	}
}

/* A list of values has one shape, whatever its length. */
static bool
is_list_of_values(const ArrayExpr *array)
{
	ListCell   *cell;

	foreach(cell, array->elements)
	{
		Node	   *element = uncast(lfirst(cell));

		if (!IsA(element, Const) && !IsA(element, Param))
			return false;
	}
	return true;
}

static bool
add_operand(Shape *shape, Node *operand)
{
	mix(shape, nodeTag(operand));
	shape->operands = lappend(shape->operands, operand);
	return false;
}

static uint64
distinction(const Node *node)
{
	switch (nodeTag(node))
	{
		case T_FuncExpr:
			return ((const FuncExpr *) node)->funcid;
		case T_Aggref:
			return ((const Aggref *) node)->aggfnoid;
		case T_BoolExpr:
			return ((const BoolExpr *) node)->boolop;
		case T_NullTest:
			return ((const NullTest *) node)->nulltesttype;
		case T_BooleanTest:
			return ((const BooleanTest *) node)->booltesttype;
		case T_ScalarArrayOpExpr:
			return (uint64) ((const ScalarArrayOpExpr *) node)->opno << 1 |
				((const ScalarArrayOpExpr *) node)->useOr;
		case T_JoinExpr:
			return ((const JoinExpr *) node)->jointype;
		default:
			return 0;
	}
}

static bool
add_node(Node *node, void *context)
{
	Shape	   *shape = context;

	if (node == NULL)
		return false;
	if (IsA(node, TargetEntry))
	{
		mix(shape, ((TargetEntry *) node)->resno);
		node = (Node *) ((TargetEntry *) node)->expr;
	}
	switch (nodeTag(node))
	{
		case T_Var:
			mix(shape, (uint64) ((Var *) node)->varno << 32 | ((Var *) node)->varlevelsup << 16 |
				(uint16) ((Var *) node)->varattno);
			return false;
		case T_RangeTblRef:
			return false;
		case T_Const:
		case T_Param:
			return add_operand(shape, node);
		case T_OpExpr:
			check_stack_depth();
			mix(shape, ((OpExpr *) node)->opno);
			add_nodes(shape, ((OpExpr *) node)->args);
			return false;
		case T_FromExpr:
			add_nodes(shape, ((FromExpr *) node)->fromlist);
			return add_node(((FromExpr *) node)->quals, shape);
		case T_Query:
			check_stack_depth();
			add_query(shape, (Query *) node);
			return false;
		default:
			if (IsA(node, ArrayExpr) && is_list_of_values((ArrayExpr *) node))
				return add_operand(shape, node);
			mix(shape, distinction(node) << 16 | nodeTag(node));
			(void) expression_tree_walker(node, add_node, shape);
			mix(shape, 0);
			return false;
	}
}

Shape
shape_of(Query *query)
{
	Shape		shape = {0};

	add_query(&shape, query);
	return shape;
}

static void
append_tokens(StringInfo out, const char *sql, int size)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(sql, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	YYLTYPE		start;
	int			end = 0;
	int			token;

	extra.escape_string_warning = false;
	while (out->len < size && (token = core_yylex(&value, &start, scanner)) != 0)
	{
		/* The scanner ends the token with a zero in its buffer. */
		const char *text = extra.scanbuf + start;
		bool		is_constant = (token >= TOKEN_FIRST_LITERAL && token <= TOKEN_LAST_STRING) ||
			token == TOKEN_INTEGER || pg_strcasecmp(text, "true") == 0 ||
			pg_strcasecmp(text, "false") == 0;

		if (start > end && out->len > 0)
			appendStringInfoChar(out, ' ');
		appendStringInfoString(out, is_constant ? "?" : text);
		end = start + (int) strlen(text);
	}
	scanner_finish(scanner);
}

char *
text_without_constants(const Query *query, const char *sql, int size)
{
	MemoryContext caller = CurrentMemoryContext;
	StringInfo	out = makeStringInfo();
	const char *start;

	if (sql == NULL || (Size) Max(query->stmt_location, 0) >= strlen(sql))
		return out->data;
	start = sql + Max(query->stmt_location, 0);

	/*
	 * The text may read otherwise under today's settings than when it was
	 * parsed.
	 */
	PG_TRY();
	{
		append_tokens(out, query->stmt_len > 0 ? pnstrdup(start, query->stmt_len) : start, size);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (geterrcode() == ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();
		FlushErrorState();
		resetStringInfo(out);
	}
	PG_END_TRY();
	return pnstrdup(out->data, pg_mbcliplen(out->data, out->len, size - 1));
}

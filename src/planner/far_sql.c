/*
 * far_sql.c
 *		Writing SQL in the names that a link, or a member, has for things.
 *
 * PostgreSQL's deparser writes the expressions, over range table entries that
 * carry only those names.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "catalog/session.h"
#include "catalog/store.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "planner/far_sql.h"
#include "remote/codec.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

/* Errors name this many of a statement's tables. */
#define MAX_TABLES_NAMED 4

typedef struct Renumbering
{
	const FarScope *scope;
	Index		level;
} Renumbering;

void
scope_add(FarScope *scope, Index varno, const Member *member)
{
	scope->varnos = lappend_int(scope->varnos, (int) varno);
	scope->members = lappend(scope->members, unconstify(Member *, member));
	scope->aliases = lappend(scope->aliases, psprintf("r%d", list_length(scope->varnos)));
	scope->context = NIL;
}

static int
position_in_scope(const FarScope *scope, Index varno)
{
	ListCell   *cell;

	foreach(cell, scope->varnos)
	{
		if (lfirst_int(cell) == varno)
			return foreach_current_index(cell);
	}
	elog(ERROR, "relation %u is not in the statement for the link", varno);
	return 0;
}

char *
scope_table(const FarScope *scope, Index varno)
{
	int			i = position_in_scope(scope, varno);

	return psprintf("%s %s", ((Member *) list_nth(scope->members, i))->name,
					(char *) list_nth(scope->aliases, i));
}

static List *
deparser_context(FarScope *scope)
{
	PlannedStmt *stmt;
	ListCell   *cell;

	if (scope->context != NIL)
		return scope->context;
	stmt = makeNode(PlannedStmt);
	foreach(cell, scope->members)
	{
		RangeTblEntry *rte = makeNode(RangeTblEntry);

		rte->rtekind = RTE_NAMEDTUPLESTORE;
		rte->eref = makeAlias("far", ((Member *) lfirst(cell))->columns);
		stmt->rtable = lappend(stmt->rtable, rte);
	}
	return scope->context = deparse_context_for_plan_tree(stmt, scope->aliases);
}

/* Two columns here may be one there, and the deparser would rename the second. */
static AttrNumber
first_of_its_name(const Member *member, AttrNumber attnum)
{
	ListCell   *cell;

	foreach(cell, member->columns)
	{
		if (equal(lfirst(cell), list_nth(member->columns, attnum - 1)))
			break;
	}
	return (AttrNumber) (list_cell_number(member->columns, cell) + 1);
}

/* Text here may be of any type there, and an array may be one of a domain. */
static bool
needs_cast(Oid type)
{
	return type == TEXTOID || (type < FirstGenbkiObjectId && type_is_array(type));
}

static Node *
far_column(const FarScope *scope, const Var *original)
{
	int			i = position_in_scope(scope, original->varno);
	const Member *member = list_nth(scope->members, i);
	Var		   *var = copyObject(unconstify(Var *, original));

	var->varnosyn = var->varno = i + 1;
	var->varattnosyn = var->varattno = first_of_its_name(member, var->varattno);
	if (member->linked == NULL || !needs_cast(var->vartype))
		return (Node *) var;
	return (Node *) makeRelabelType((Expr *) var, var->vartype, -1, var->varcollid,
									COERCE_EXPLICIT_CAST);
}

static Node *
renumber(Node *node, void *context)
{
	Renumbering *renumbering = context;
	Renumbering inner = {renumbering->scope, renumbering->level + 1};

	if (node != NULL && IsA(node, Var) && ((Var *) node)->varlevelsup == renumbering->level)
		return far_column(renumbering->scope, (Var *) node);
	if (node != NULL && IsA(node, Query))
		return (Node *) query_tree_mutator((Query *) node, renumber, &inner, 0);
	return expression_tree_mutator(node, renumber, context);
}

/* False for columns, whole numbers and built-in operators, which no setting could make misread. */
static bool
needs_pinning(Node *node, void *context)
{
	if (node == NULL || IsA(node, Var) || IsA(node, Param))
		return false;
	if (IsA(node, Const))
		return exprType(node) != INT4OID && exprType(node) != INT8OID;
	if (IsA(node, List) || IsA(node, BoolExpr) || (IsA(node, RelabelType) && exprType(node) == TEXTOID) ||
		(IsA(node, OpExpr) && ((OpExpr *) node)->opno < FirstGenbkiObjectId))
		return expression_tree_walker(node, needs_pinning, context);
	return true;
}

char *
scope_expression(FarScope *scope, Node *expr)
{
	Renumbering renumbering = {scope, 0};
	int			nest_level;
	char	   *sql;

	expr = renumber(expr, &renumbering);

	/* Pinning costs more than most expressions do. */
	if (!needs_pinning(expr, NULL))
		return deparse_expression(expr, deparser_context(scope), true, true);
	nest_level = settings_pin();
	sql = deparse_expression(expr, deparser_context(scope), true, true);
	settings_unpin(nest_level);
	return sql;
}

char *
as_link_output(const char *sql, Oid type)
{
	Oid			binary = link_binary_type(type);
	const char *name = format_type_with_typemod(OidIsValid(binary) ? binary : TEXTOID, -1);

	return psprintf(strpbrk(sql, " -") ? "(%s)::%s" : "%s::%s", sql, name);
}

char *
scope_output(FarScope *scope, Node *expr)
{
	/* Such a column is cast already. */
	if (IsA(expr, Var) && exprType(expr) == TEXTOID)
		return scope_expression(scope, expr);
	return as_link_output(scope_expression(scope, expr), exprType(expr));
}

bool
is_table_default(Node *expr)
{
	static const Oid argument = ANYELEMENTOID;

	expr = strip_implicit_coercions(expr);
	return expr != NULL && IsA(expr, FuncExpr) && ((FuncExpr *) expr)->funcid >= FirstNormalObjectId &&
		((FuncExpr *) expr)->funcid == catalog_function("table_default", 1, &argument);
}

LinkQuery *
far_query(List *members, Oid role, RowUse use)
{
	LinkQuery  *query = make_link_query();
	const LinkedTable *first = ((Member *) linitial(members))->linked;
	List	   *subjects = NIL;
	List	   *named = NIL;
	ListCell   *cell;

	query->link.role = role;
	query->use = use;
	if (first == NULL)
		return query;
	query->link.server = first->server;
	query->fetch_size = first->fetch_size;
	foreach(cell, members)
	{
		const LinkedTable *table = ((Member *) lfirst(cell))->linked;

		if (list_length(named) < MAX_TABLES_NAMED && !list_member_oid(named, table->relid))
			subjects = lappend(subjects, table->subject);
		named = list_append_unique_oid(named, table->relid);
	}
	query->subject = join_strings(subjects, " and ");
	return query;
}

void
far_query_set_select(LinkQuery *query, char *sql, double rows, double max_rows, bool has_limit)
{
	int			limit = query->fetch_size > 0 ? Min(query->fetch_size, SMALL_RESULT_ROWS) :
		SMALL_RESULT_ROWS;

	query->sql = sql;
	query->is_surely_small = max_rows >= 0 && max_rows <= limit;
	if (query->is_surely_small)
		query->small_sql = sql;
	else if (rows < limit)
		query->small_sql = psprintf(has_limit ? "SELECT * FROM (%s) s LIMIT %d" : "%s LIMIT %d",
									sql, SMALL_RESULT_ROWS);
}

/* The far column may be of any type, which can read a bare literal or parameter. */
static const char *
assigned_sql(FarScope *scope, Node *expr)
{
	if (expr == NULL)
		return "DEFAULT";

	/* Printed, this cast would cut short the elements that are too long. */
	if (IsA(expr, ArrayCoerceExpr))
		expr = strip_implicit_coercions(expr);
	if (IsA(expr, Const) && (exprType(expr) == TEXTOID || exprType(expr) == TEXTARRAYOID))
		return ((Const *) expr)->constisnull ?
			"NULL" :
			quote_literal_cstr(value_text(((Const *) expr)->constvalue, false, exprType(expr)));
	if (IsA(expr, RelabelType) && IsA(((RelabelType *) expr)->arg, Param) &&
		exprType(expr) == exprType((Node *) ((RelabelType *) expr)->arg))
		expr = (Node *) ((RelabelType *) expr)->arg;
	return scope_expression(scope, expr);
}

const char *
far_column_name(const Member *member, int attnum)
{
	return quote_identifier(strVal(list_nth(member->columns, attnum - 1)));
}

static List *
assignments(FarScope *scope, const FarWrite *write)
{
	const Member *target = linitial(scope->members);
	List	   *parts = NIL;
	ListCell   *column;
	ListCell   *value;

	forboth(column, write->columns, value, write->values)
		parts = lappend(parts,
						psprintf("%s = %s",
								 far_column_name(target, lfirst_int(column)),
								 assigned_sql(scope, lfirst(value))));
	return parts;
}

/* A column that is only copied needs no cast, whatever its far type. */
static char *
upsert_action(const MemberUpsert *upsert, const Member *member)
{
	FarScope	scope = {0};
	List	   *parts = NIL;
	ListCell   *column;
	ListCell   *value;

	scope_add(&scope, upsert->target, member);
	scope_add(&scope, upsert->excluded, member);
	llast(scope.aliases) = "excluded";
	forboth(column, upsert->columns, value, upsert->assigned)
	{
		const char *name = far_column_name(member, lfirst_int(column));

		parts = lappend(parts, is_excluded_column(upsert, lfirst(value), lfirst_int(column)) ?
						psprintf("%s = excluded.%s", name, name) :
						psprintf("%s = %s", name, assigned_sql(&scope, lfirst(value))));
	}
	return psprintf("UPDATE SET %s%s%s", join_strings(parts, ", "), upsert->condition ? " WHERE " : "",
					upsert->condition ? scope_expression(&scope, upsert->condition) : "");
}

char *
far_upsert(const MemberUpsert *upsert, const Member *member)
{
	List	   *key = NIL;

	for (int attnum = -1; (attnum = bms_next_member(upsert->key_columns, attnum)) >= 0;)
		key = lappend(key, unconstify(char *, far_column_name(member, attnum)));
	return psprintf("ON CONFLICT (%s) DO %s", join_strings(key, ", "),
					upsert->columns ? upsert_action(upsert, member) : "NOTHING");
}

LinkQuery *
far_write(FarScope *scope, const FarWrite *write, Oid role)
{
	LinkQuery  *query = far_query(scope->members, role, USE_WRITE);
	List	   *tables = NIL;
	List	   *outputs = NIL;
	StringInfoData sql;
	ListCell   *cell;

	foreach(cell, scope->varnos)
		tables = lappend(tables, scope_table(scope, lfirst_int(cell)));
	initStringInfo(&sql);
	if (write->operation == CMD_UPDATE)
		appendStringInfo(&sql, "UPDATE %s SET %s", (char *) linitial(tables), join_strings(assignments(scope, write), ", "));
	else
		appendStringInfo(&sql, "DELETE FROM %s", (char *) linitial(tables));
	if (list_length(tables) > 1)
		appendStringInfo(&sql, " %s %s", write->operation == CMD_UPDATE ? "FROM" : "USING",
						 join_strings(list_copy_tail(tables, 1), ", "));
	if (write->condition != NULL)
		appendStringInfo(&sql, " WHERE %s", scope_expression(scope, write->condition));
	foreach(cell, write->returned)
		outputs = lappend(outputs,
						  (OidIsValid(query->link.server) ?
						   scope_output :
						   scope_expression) (scope, lfirst(cell)));
	if (outputs != NIL)
		appendStringInfo(&sql, " RETURNING %s", join_strings(outputs, ", "));
	query->sql = sql.data;
	return query;
}

/*
 * ddl_values.c
 *		The values that ALTER TABLE gives to existing rows.
 *
 * Each site computes them for its own rows.  What has one value in a statement,
 * such as now(), is worked out at the origin, and the expression that remains is
 * sent along with the statement.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/function_body.h"
#include "catalog/heap.h"
#include "catalog/session.h"
#include "commands/ddl_change.h"
#include "commands/definition.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_type.h"
#include "parser/parser.h"
#include "planner/shipping.h"
#include "transaction/attempt.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

static Constraint *
find_constraint(const ColumnDef *column, ConstrType type)
{
	ListCell   *cell;

	foreach(cell, column->constraints)
	{
		if (lfirst_node(Constraint, cell)->contype == type)
			return lfirst(cell);
	}
	return NULL;
}

static bool
has_command(const AlterTableStmt *statement, AlterTableType type, const char *column)
{
	ListCell   *cell;

	foreach(cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst(cell);

		if (command->subtype == type && strcmp(command->name, column) == 0)
			return true;
	}
	return false;
}

static bool
needs_input(Node *node, void *context)
{
	return node != NULL && (IsA(node, Var) || IsA(node, CaseTestExpr) ||
							expression_tree_walker(node, needs_input, context));
}

static void
evaluate(void *arg)
{
	Node	  **node = arg;

	*node = (Node *) evaluate_expr(expression_planner((Expr *) *node), exprType(*node),
								   exprTypmod(*node), exprCollation(*node));
}

/* A part that fails is left to the sites, as it may be in a branch that no row takes. */
static Node *
fold_stable_parts(Node *node, void *context)
{
	/* No walker can start at a WHEN. */
	if (node != NULL && (IsA(node, List) || IsA(node, CaseWhen) || IsA(node, NamedArgExpr)))
		return expression_tree_mutator(node, fold_stable_parts, context);
	if (!contain_mutable_functions(node))
		return node;
	if (needs_input(node, NULL) || contain_volatile_functions(node) ||
		get_typtype(exprType(node)) == TYPTYPE_PSEUDO)
		return expression_tree_mutator(node, fold_stable_parts, context);
	(void) try_call(evaluate, &node);
	return node;
}

static void
refuse_filling(Oid function, const char *name)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot fill existing rows of a global table with function %s, which uses \"%s\"",
				   get_func_name(function), name),
			errdetail("The function would run at each site, where that is not the same."),
			errhint("Change the column without it, and then UPDATE the rows."));
}

static bool
refuse_if_needs_origin(Oid function, void *context)
{
	const char *name = function_needs_origin(function, setting_stays_here);

	if (name != NULL)
		refuse_filling(function, name);
	return false;
}

/* A call with a constant name has been made by now, unless that failed. */
static bool
check_calls(Node *node, void *context)
{
	FuncExpr   *call = node != NULL && IsA(node, FuncExpr) ? (FuncExpr *) node : NULL;

	if (call != NULL && (call->funcid == F_CURRENT_SETTING_TEXT || call->funcid == F_CURRENT_SETTING_TEXT_BOOL) &&
		!IsA(linitial(call->args), Const))
		refuse_filling(call->funcid, "any setting");
	return node != NULL && (check_functions_in_node(node, refuse_if_needs_origin, context) ||
							expression_tree_walker(node, check_calls, context));
}

/* NULL if it has none.  A type that cannot be found is serial, or a mistake. */
static Node *
new_columns_default(const ColumnDef *column, bool *is_serial)
{
	Constraint *given = find_constraint(column, CONSTR_DEFAULT);
	Oid			type = LookupTypeNameOid(NULL, column->typeName, true);
	int32		typmod;

	*is_serial = !OidIsValid(type) || find_constraint(column, CONSTR_IDENTITY) != NULL;
	if (*is_serial || find_constraint(column, CONSTR_GENERATED) != NULL)
		return NULL;
	if (given == NULL)
		return get_typdefault(type);
	typenameTypeIdAndMod(NULL, column->typeName, &type, &typmod);
	return cookDefault(make_parsestate(NULL), copyObject(given->raw_expr), type, typmod,
					   column->colname, '\0');
}

static Node *
conversion_of(const ColumnDef *column, Relation rel)
{
	ParseState *pstate = make_parsestate(NULL);
	Node	   *conversion;

	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, false, true),
					 false, true, true);
	conversion = transformExpr(pstate, copyObject(column->raw_default),
							   EXPR_KIND_ALTER_COL_TRANSFORM);
	assign_expr_collations(pstate, conversion);
	return conversion;
}

static Node *
value_of(const AlterTableStmt *statement, const AlterTableCmd *command, Relation rel,
		 bool *is_serial)
{
	ColumnDef  *column = (ColumnDef *) command->def;

	*is_serial = false;
	if (command->subtype == AT_AlterColumnType)
		return conversion_of(column, rel);
	if (command->subtype == AT_AddColumn &&
		(get_attnum(RelationGetRelid(rel), column->colname) == InvalidAttrNumber ||
		 has_command(statement, AT_DropColumn, column->colname)))
		return new_columns_default(column, is_serial);
	return NULL;
}

/* Each site casts it to the column's type again, as an assignment. */
static char *
value_sql(Node *value, Relation rel)
{
	int			nest_level = settings_pin();
	char	   *sql;

	value = copyObject(strip_implicit_coercions(value));
	(void) spell_out_length_checks(value, NULL);
	sql = deparse_expression(value,
							 deparse_context_for(RelationGetRelationName(rel), RelationGetRelid(rel)),
							 false, true);
	settings_unpin(nest_level);
	return sql;
}

/* The result is a select list, whose names are the numbers of the commands. */
char *
fix_values(const AlterTableStmt *statement, Oid relid, bool *may_differ)
{
	Relation	rel = relation_open(relid, AccessShareLock);
	List	   *values = NIL;
	ListCell   *cell;

	*may_differ = false;
	foreach(cell, statement->cmds)
	{
		bool		is_serial;
		Node	   *value = value_of(statement, lfirst(cell), rel, &is_serial);
		Node	   *folded = fold_stable_parts(value, NULL);

		if (table_require(relid)->holders & other_sites())
			(void) check_calls(folded, NULL);
		*may_differ |= is_serial || contain_mutable_functions(folded);
		definition_send_expression((Node *) list_make2(value, folded), other_sites());
		if (!equal(value, folded))
			values = lappend(values, psprintf("%s AS \"%d\"", value_sql(folded, rel),
											  foreach_current_index(cell)));
	}
	relation_close(rel, NoLock);
	return join_strings(values, ", ");
}

/* Returns the command that gives the column the default that it was meant to have. */
static AlterTableCmd *
replace_default(ColumnDef *column, Node *value)
{
	AlterTableCmd *restoring = makeNode(AlterTableCmd);
	Constraint *given = find_constraint(column, CONSTR_DEFAULT);

	if (given == NULL)
	{
		given = makeNode(Constraint);
		given->contype = CONSTR_DEFAULT;
		given->location = -1;
		column->constraints = lappend(column->constraints, given);
	}
	restoring->subtype = AT_ColumnDefault;
	restoring->name = column->colname;
	restoring->def = given->raw_expr;
	given->raw_expr = value;
	return restoring;
}

AlterTableStmt *
use_fixed_values(AlterTableStmt *statement, const char *values)
{
	int			nest_level = settings_pin();
	RawStmt    *raw = linitial(raw_parser(psprintf("SELECT %s", values), RAW_PARSE_DEFAULT));
	AlterTableStmt *sequel = copyObject(statement);
	ListCell   *cell;

	settings_unpin(nest_level);
	sequel->cmds = NIL;
	foreach(cell, castNode(SelectStmt, raw->stmt)->targetList)
	{
		ResTarget  *value = lfirst(cell);
		AlterTableCmd *command = list_nth(statement->cmds, pg_strtoint32(value->name));
		ColumnDef  *column = castNode(ColumnDef, command->def);

		if (command->subtype == AT_AlterColumnType)
			column->raw_default = value->val;
		else if (has_command(statement, AT_ColumnDefault, column->colname))
			(void) replace_default(column, value->val);
		else
			sequel->cmds = lappend(sequel->cmds, replace_default(column, value->val));
	}
	return sequel->cmds != NIL ? sequel : NULL;
}

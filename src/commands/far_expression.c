/*
 * far_expression.c
 *		Far CHECK constraints and defaults, as expressions over a linked table.
 *
 * The far end is not trusted, so its text never goes into a statement.  It is
 * parsed, held to immutable built-ins, and written anew.  The caller has pinned
 * the settings.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "catalog/table.h"
#include "commands/far_expression.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "remote/codec.h"
#include "transaction/attempt.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

typedef struct Translation
{
	const Pairing *pairing;
	const char *source;
	AttrNumber	attnum;
	Node	   *expression;
} Translation;

/* These give the same under all deterministic collations, and in all encodings. */
static const Oid equality_functions[] = {
	F_TEXTEQ, F_TEXTNE, F_BPCHAREQ, F_BPCHARNE,
	F_NAMEEQ, F_NAMENE, F_NAMEEQTEXT, F_NAMENETEXT,
	F_TEXT_BPCHAR, F_TEXTCAT, F_JSONB_OBJECT_FIELD, F_JSONB_OBJECT_FIELD_TEXT,
};

/* These do within one encoding. */
static const Oid character_functions[] = {
	F_TEXTLIKE,
	F_TEXTNLIKE,
	F_BPCHARLIKE,
	F_BPCHARNLIKE,
	F_STARTS_WITH,
	F_LENGTH_TEXT,
	F_LENGTH_BPCHAR,
	F_CHAR_LENGTH_TEXT,
	F_CHAR_LENGTH_BPCHAR,
	F_LEFT,
	F_RIGHT,
	F_SUBSTR_TEXT_INT4_INT4,
	F_SUBSTRING_TEXT_INT4_INT4,
	F_BTRIM_TEXT,
	F_MD5_TEXT,
};

/* far_expression catches this, and hands on the reason. */
static void
refuse(const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg_internal("%s", reason));
}

static void
require_built_in(bool is_built_in)
{
	if (!is_built_in)
		refuse("it uses something that is not built in");
}

/* Reading a literal of a user's type runs that user's code, so this comes first. */
static bool
check_names(Node *node, void *context)
{
	List	   *name = NIL;

	if (node == NULL)
		return false;
	if (IsA(node, TypeName))
		name = ((TypeName *) node)->names;
	else if (IsA(node, FuncCall))
		name = ((FuncCall *) node)->funcname;
	else if (IsA(node, A_Expr))
		name = ((A_Expr *) node)->name;
	else if (IsA(node, CollateClause))
		name = ((CollateClause *) node)->collname;
	require_built_in(list_length(name) <= 1 ||
					 (list_length(name) == 2 && strcmp(strVal(linitial(name)), "pg_catalog") == 0));
	return raw_expression_tree_walker(node, check_names, context);
}

/* A foreign table made by hand often has wider types than the far one. */
static bool
holds_far_values(const FormData_pg_attribute *attr, const FarColumn *column)
{
	if (attr->atttypid == column->type)
		return attr->atttypmod == column->typmod || attr->atttypmod < 0;
	if (column->type == VARCHAROID || column->type == TEXTOID)
		return (attr->atttypid == TEXTOID || attr->atttypid == VARCHAROID) && attr->atttypmod < 0;
	return (column->type == INT2OID && attr->atttypid == INT4OID) ||
		((column->type == INT2OID || column->type == INT4OID) && attr->atttypid == INT8OID);
}

static bool
column_collation_agrees(const Pairing *pairing, const Var *var)
{
	return pairing->trusts_collation ||
		collation_agrees(pairing->far->database,
						 pairing->columns[var->varattno - 1]->far_collation, var->varcollid);
}

static Node *
column_as_var(const Pairing *pairing, AttrNumber attnum)
{
	const FarColumn *column = pairing->columns[attnum - 1];
	Var		   *var = column_var(RelationGetDescr(pairing->rel), attnum);

	require_built_in(column->is_built_in);
	if (!holds_far_values(TupleDescAttr(RelationGetDescr(pairing->rel), attnum - 1), column))
		refuse("it uses a column whose type differs here");
	if (OidIsValid(var->varcollid) &&
		!(column->is_deterministic && get_collation_isdeterministic(var->varcollid)) &&
		!column_collation_agrees(pairing, var))
		refuse("it depends on a collation that differs here");
	return (Node *) var;
}

static Node *
resolve_column(ParseState *pstate, ColumnRef *reference)
{
	const Pairing *pairing = pstate->p_ref_hook_state;
	Node	   *name = linitial(reference->fields);
	FarColumn  *column = list_length(reference->fields) == 1 && IsA(name, String) ?
		far_column_named(pairing->far, strVal(name)) : NULL;

	for (AttrNumber attnum = 1;
		 column != NULL && attnum <= RelationGetNumberOfAttributes(pairing->rel); attnum++)
	{
		if (pairing->columns[attnum - 1] == column)
			return column_as_var(pairing, attnum);
	}
	refuse("it uses a column that the foreign table lacks");
	return NULL;
}

static bool
is_among(Oid function, const Oid *functions, int count)
{
	for (int i = 0; i < count; i++)
	{
		if (functions[i] == function)
			return true;
	}
	return false;
}

static bool
minds_collation(Oid function, void *database)
{
	return !is_among(function, equality_functions, lengthof(equality_functions)) &&
		!(((FarDatabase *) database)->has_same_encoding &&
		  is_among(function, character_functions, lengthof(character_functions)));
}

static bool
is_collate_clause(Node *node, void *context)
{
	if (node == NULL)
		return false;
	return IsA(node, CollateExpr) ||
		((IsA(node, List) || IsA(node, RelabelType)) &&
		 expression_tree_walker(node, is_collate_clause, context));
}

static bool
compares_alike(const Pairing *pairing, Node *node)
{
	FarDatabase *database = pairing->far->database;
	ListCell   *cell;

	if (pairing->trusts_collation)
		return true;
	if (expression_tree_walker(node, is_collate_clause, NULL))
		return database->has_same_encoding;
	foreach(cell, pull_var_clause(node, 0))
	{
		if (!column_collation_agrees(pairing, lfirst(cell)))
			return false;
	}
	return exprInputCollation(node) != DEFAULT_COLLATION_OID ||
		collation_agrees(database, database->collation, DEFAULT_COLLATION_OID);
}

static bool
uses_collation(const Pairing *pairing, Node *node)
{
	if (IsA(node, RowCompareExpr))
		return list_difference_oid(((RowCompareExpr *) node)->inputcollids,
								   list_make1_oid(InvalidOid)) != NIL;
	return OidIsValid(exprInputCollation(node)) &&
		(IsA(node, MinMaxExpr) ||
		 check_functions_in_node(node, minds_collation, pairing->far->database));
}

static bool
is_user_function(Oid function, void *context)
{
	return function >= FirstGenbkiObjectId;
}

static bool
check_meaning(Node *node, void *pairing)
{
	if (node == NULL)
		return false;
	if (!IsA(node, List) && !IsA(node, CaseWhen))
	{
		require_built_in(exprType(node) < FirstGenbkiObjectId && !type_names_objects(exprType(node)) &&
						 !check_functions_in_node(node, is_user_function, NULL) &&
						 !(IsA(node, CollateExpr) && exprCollation(node) >= FirstGenbkiObjectId));
		if (uses_collation(pairing, node) && !compares_alike(pairing, node))
			refuse("it depends on a collation that differs here");
	}
	return expression_tree_walker(node, check_meaning, pairing);
}

static Node *
coerce_to_column(ParseState *pstate, Node *expression, const FormData_pg_attribute *attr)
{
	expression = coerce_to_target_type(pstate, expression, exprType(expression), attr->atttypid,
									   attr->atttypmod, COERCION_ASSIGNMENT,
									   COERCE_IMPLICIT_CAST, -1);
	if (expression == NULL)
		refuse("it is not of the column's type");
	return expression;
}

static void
translate(void *arg)
{
	Translation *translation = arg;
	Pairing    *pairing = unconstify(Pairing *, translation->pairing);
	ParseState *pstate = make_parsestate(NULL);
	Node	   *expression = parse_expression(translation->source);

	(void) check_names(expression, NULL);
	pstate->p_pre_columnref_hook = resolve_column;
	pstate->p_ref_hook_state = pairing;
	expression = transformExpr(pstate, expression, EXPR_KIND_CHECK_CONSTRAINT);
	expression = translation->attnum == 0 ?
		coerce_to_boolean(pstate, expression, "CHECK") :
		coerce_to_column(pstate, expression,
						 TupleDescAttr(RelationGetDescr(pairing->rel),
									   translation->attnum - 1));
	assign_expr_collations(pstate, expression);
	(void) check_meaning(expression, pairing);
	if (contain_mutable_functions(expression))
		refuse("it is not immutable");
	translation->expression = expression;
}

char *
far_expression(const Pairing *pairing, const char *source, AttrNumber attnum, const char **obstacle)
{
	Translation translation = {pairing, source, attnum};
	ErrorData  *error = try_call(translate, &translation);

	*obstacle = error ? error->message : NULL;
	return error ? NULL : predicate_deparse(pairing->rel, translation.expression);
}

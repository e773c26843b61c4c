/*
 * dialect.c
 *		What a link is known to have, and to mean the same by.
 *
 * It may run any supported version, under any collation.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "planner/dialect.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

/* Built-ins whose result is the same under any deterministic collation, and in any encoding. */
static const char *const collation_blind_prefixes[] = {
	"array_append",
	"array_cat",
	"array_eq",
	"array_length",
	"array_ne",
	"arraycontain",
	"arrayoverlap",
	"bpchareq",
	"bpcharlike",
	"bpcharne",
	"bpcharnlike",
	"btrim",
	"cardinality",
	"char_length",
	"count",
	"json_array_element",
	"json_extract_path",
	"json_object_field",
	"jsonb_array_element",
	"jsonb_exists",
	"jsonb_extract_path",
	"jsonb_object_field",
	"left",
	"length",
	"lpad",
	"ltrim",
	"nameeq",
	"namene",
	"position",
	"repeat",
	"replace",
	"reverse",
	"right",
	"rpad",
	"rtrim",
	"split_part",
	"starts_with",
	"strpos",
	"substr",
	"textcat",
	"texteq",
	"textlike",
	"textne",
	"textnlike",
};

Dialect
dialect_of(const LinkedTable *table)
{
	Dialect		dialect = {table->extensions, table->has_same_collation};

	return dialect;
}

Dialect
dialects_meet(Dialect a, Dialect b)
{
	a.extensions = list_difference_oid(a.extensions, list_difference_oid(a.extensions, b.extensions));
	a.has_same_collation &= b.has_same_collation;
	return a;
}

bool
link_has_object(const Dialect *link, Oid classid, Oid oid)
{
	if (classid == CollationRelationId)
		return !OidIsValid(oid) || oid == DEFAULT_COLLATION_OID || oid == C_COLLATION_OID;
	if (oid < FirstGenbkiObjectId)
		return classid != ProcedureRelationId || function_is_in_14(oid);
	return link->extensions != NIL &&
		list_member_oid(link->extensions, getExtensionOfObject(classid, oid));
}

bool
link_equates_alike(const Dialect *link, Oid collation)
{
	return link->has_same_collation || !OidIsValid(collation) ||
		get_collation_isdeterministic(collation);
}

static bool
heeds_collation(Oid function, void *context)
{
	const char *name = get_func_name(function);

	if (function >= FirstGenbkiObjectId)
		return true;

	/* The casts between string types are named after them. */
	if (strcmp(name, "text") == 0 || strcmp(name, "varchar") == 0 || strcmp(name, "bpchar") == 0)
		return false;
	for (int i = 0; i < lengthof(collation_blind_prefixes); i++)
	{
		if (strncmp(name, collation_blind_prefixes[i], strlen(collation_blind_prefixes[i])) == 0)
			return false;
	}
	return true;
}

/* The strings in jsonb and in records are compared under a collation that the expression does not show. */
static bool
may_hold_strings(Node *expr)
{
	Oid			type = getBaseType(exprType(expr));

	if (OidIsValid(get_element_type(type)))
		type = get_element_type(type);
	return OidIsValid(exprCollation(expr)) || type == JSONBOID || type_is_rowtype(type);
}

bool
link_orders_alike(const Dialect *link, Node *expr)
{
	return link->has_same_collation || !may_hold_strings(expr);
}

static bool
is_inequality(Oid operator)
{
	RegProcedure estimator = get_oprrest(operator);

	return estimator == F_SCALARLTSEL || estimator == F_SCALARLESEL || estimator == F_SCALARGTSEL ||
		estimator == F_SCALARGESEL;
}

/* What the node compares for order, if anything. */
static List *
ordered_arguments(Node *node)
{
	if (IsA(node, OpExpr) && is_inequality(((OpExpr *) node)->opno))
		return ((OpExpr *) node)->args;
	if (IsA(node, ScalarArrayOpExpr) && is_inequality(((ScalarArrayOpExpr *) node)->opno))
		return ((ScalarArrayOpExpr *) node)->args;
	if (IsA(node, RowCompareExpr))
		return ((RowCompareExpr *) node)->largs;
	if (IsA(node, Aggref) && ((Aggref *) node)->aggfnoid != F_COUNT_ANY)
		return get_sortgrouplist_exprs(list_concat_copy(((Aggref *) node)->aggorder,
														((Aggref *) node)->aggdistinct),
									   ((Aggref *) node)->args);
	return IsA(node, MinMaxExpr) ? ((MinMaxExpr *) node)->args : NIL;
}

static bool
has_strings(List *exprs)
{
	ListCell   *cell;

	foreach(cell, exprs)
	{
		if (may_hold_strings(lfirst(cell)))
			return true;
	}
	return false;
}

/* Its like_regex follows the database's locale. */
static bool
runs_json_path(Oid function, void *context)
{
	return strncmp(get_func_name(function), "jsonb_path_", strlen("jsonb_path_")) == 0;
}

/* These are printed with a COLLATE clause, unless the collation is what it would be anyway. */
static bool
names_collation(Node *node)
{
	if (IsA(node, RelabelType))
		return exprCollation(node) != exprCollation((Node *) ((RelabelType *) node)->arg);
	return IsA(node, CollateExpr) || IsA(node, Const);
}

bool
link_collates_alike(const Dialect *link, Node *node)
{
	Oid			collation = exprInputCollation(node);

	if (names_collation(node) && !link_has_object(link, CollationRelationId, exprCollation(node)))
		return false;
	if (link->has_same_collation)
		return true;
	if (has_strings(ordered_arguments(node)) || check_functions_in_node(node, runs_json_path, NULL))
		return false;
	if (IsA(node, Var))
		return link_equates_alike(link, exprCollation(node));
	return !OidIsValid(collation) ||
		(link_equates_alike(link, collation) && !check_functions_in_node(node, heeds_collation, NULL));
}

bool
link_sorts_alike(const Dialect *link, const Query *query)
{
	ListCell   *cell;

	if (link->has_same_collation)
		return true;
	foreach(cell, query->windowClause)
	{
		if (has_strings(get_sortgrouplist_exprs(lfirst_node(WindowClause, cell)->orderClause,
												query->targetList)))
			return false;
	}
	return !has_strings(get_sortgrouplist_exprs(query->sortClause, query->targetList));
}

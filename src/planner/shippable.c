/*
 * shippable.c
 *		What PostgreSQL's deparser prints faithfully, and means the same at the other end.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/function_body.h"
#include "catalog/objects.h"
#include "catalog/operators.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "catalog/table.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "parser/parse_coerce.h"
#include "planner/shippable.h"
#include "planner/values.h"
#include "remote/codec.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

/* Stable built-ins that depend only on the settings that requests carry. */
static const char *const setting_dependent_prefixes[] = {
	"anytextcat", "array_to_json", "array_to_string", "concat", "date", "extract", "format",
	"generate_series", "in_range", "interval_pl_timestamptz", "json_agg", "json_build_",
	"json_object_agg", "jsonb_agg", "jsonb_build_", "jsonb_object_agg", "money", "numeric",
	"overlaps", "quote_", "row_to_json", "textanycat", "time", "to_char", "to_date", "to_json",
	"to_number", "to_timestamp",
};

bool
exists_there(const Shipment *shipment, Oid classid, Oid oid)
{
	if (shipment->link != NULL)
		return link_has_object(shipment->link, classid, oid);
	return is_builtin(oid) || object_is_global(classid, oid);
}

static bool
depends_only_on_settings(Oid function)
{
	const char *name = get_func_name(function);

	/* format_type reads the catalogs, and the offset of a timetz the clock. */
	if (strcmp(name, "format_type") == 0 || get_func_rettype(function) == TIMETZOID)
		return false;
	for (int i = 0; i < lengthof(setting_dependent_prefixes); i++)
	{
		if (strncmp(name, setting_dependent_prefixes[i], strlen(setting_dependent_prefixes[i])) == 0)
			return true;
	}
	return false;
}

static bool function_must_stay(Oid function, void *context);

/* An aggregate counts as immutable, whatever it is made of. */
static bool
aggregate_must_stay(Oid function, Shipment *shipment)
{
	HeapTuple	tuple = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(function));
	Form_pg_aggregate form;

	if (!HeapTupleIsValid(tuple))
		return false;
	form = (Form_pg_aggregate) GETSTRUCT(tuple);
	return function_must_stay(form->aggtransfn, shipment) || OidIsValid(form->aggmtransfn) ||
		(OidIsValid(form->aggfinalfn) && function_must_stay(form->aggfinalfn, shipment));
}

static bool
function_must_stay(Oid function, void *context)
{
	Shipment   *shipment = context;
	char		volatility = func_volatile(function);

	/* Inlining one could bring in tables that nobody has pruned or checked. */
	if (!is_builtin(function) && (get_func_retset(function) || aggregate_must_stay(function, shipment)))
		return true;
	if (volatility == PROVOLATILE_IMMUTABLE)
		return !exists_there(shipment, ProcedureRelationId, function) ||
			function_needs_session(function);
	return volatility == PROVOLATILE_VOLATILE || !is_builtin(function) || shipment->link != NULL ||
		!depends_only_on_settings(function);
}

/* A constraint cannot have parts computed here, as the site applies its own copy. */
static bool
check_must_stay(Node *node, void *context)
{
	return node != NULL &&
		(IsA(node, SQLValueFunction) ||
		 check_functions_in_node(node, function_must_stay, context) ||
		 expression_tree_walker(node, check_must_stay, context));
}

static bool
domain_checks_can_go(Oid domain, Shipment *shipment)
{
	DomainConstraintRef *checks = palloc(sizeof(DomainConstraintRef));
	ListCell   *cell;

	InitDomainConstraintRef(domain, checks, CurrentMemoryContext, false);
	foreach(cell, checks->constraints)
	{
		DomainConstraintState *check = lfirst(cell);

		if (check_must_stay((Node *) check->check_expr, shipment))
			return false;
	}
	return true;
}

bool
table_checks_can_go(Oid relid, Shipment *shipment)
{
	Relation	rel = table_open(relid, AccessShareLock);
	TupleConstr *constraints = RelationGetDescr(rel)->constr;
	bool		can_go = true;

	for (int i = 0; can_go && constraints != NULL && i < constraints->num_check; i++)
		can_go = !check_must_stay(stringToNode(constraints->check[i].ccbin), shipment);
	table_close(rel, AccessShareLock);
	return can_go;
}

static bool
type_can_go(Oid type, const Shipment *shipment)
{
	Oid			element = get_element_type(type);

	if (OidIsValid(element))
		type = element;
	if (is_builtin(type))
		return !type_names_objects(type);
	return (shipment->link == NULL && table_is_global(get_typ_typrelid(type))) ||
		exists_there(shipment, TypeRelationId, type);
}

bool
type_can_cross(Oid type, const Shipment *shipment)
{
	return type_can_go(type, shipment) && get_typtype(type) != TYPTYPE_PSEUDO && type != RECORDARRAYOID;
}

/* Reading a literal of another type could run a domain's checks too early. */
static bool
literal_can_go(const Const *literal, const Shipment *shipment)
{
	Oid			type = literal->consttype;

	if (literal->constisnull || type == UNKNOWNOID)
		return true;
	return is_builtin(type) ? type_can_cross(type, shipment) : type_is_enum(type);
}

static bool
gather_collations(Node *node, void *context)
{
	List	  **collations = context;

	if (node == NULL || IsA(node, SortGroupClause) || is_run_condition(node))
		return false;
	if (IsA(node, List) || IsA(node, TargetEntry) || IsA(node, NamedArgExpr))
		return expression_tree_walker(node, gather_collations, context);
	if (OidIsValid(exprCollation(node)))
		*collations = list_append_unique_oid(*collations, exprCollation(node));
	return false;
}

/* Will the other site's parser arrive at the same collation?  Any beats the default. */
static bool
collation_follows_from_arguments(Node *node)
{
	Oid			collation = exprInputCollation(node);
	List	   *collations = NIL;

	if (!OidIsValid(collation))
		return true;
	(void) expression_tree_walker(node, gather_collations, &collations);
	if (collation != DEFAULT_COLLATION_OID)
		collations = list_delete_oid(collations, DEFAULT_COLLATION_OID);
	return list_length(collations) == 1 && linitial_oid(collations) == collation;
}

/* The deparser prints no field names. */
static bool
has_default_field_names(const RowExpr *row)
{
	ListCell   *cell;

	foreach(cell, row->row_typeid == RECORDOID ? row->colnames : NIL)
	{
		if (strcmp(strVal(lfirst(cell)), psprintf("f%d", foreach_current_index(cell) + 1)) != 0)
			return false;
	}
	return true;
}

/* Text such as 'now' would be read by the other site's clock. */
static bool
reads_date_or_time(const CoerceViaIO *cast)
{
	Oid			element = get_element_type(cast->resulttype);

	return TypeCategory(OidIsValid(element) ? element : cast->resulttype) == TYPCATEGORY_DATETIME;
}

/* These count as immutable, but heed bytea_output or extra_float_digits. */
static bool
prints_by_settings(const CoerceViaIO *cast)
{
	Oid			type = getBaseType(exprType((Node *) cast->arg));

	return type == BYTEAOID || type == FLOAT4OID || type == FLOAT8OID ||
		TypeCategory(type) == TYPCATEGORY_GEOMETRIC;
}

static bool
operator_can_go(const OpExpr *op, const Shipment *shipment)
{
	/*
	 * It would be read as a comparison of fields, which treats nulls
	 * otherwise.
	 */
	if (IsA(linitial(op->args), RowExpr) && IsA(llast(op->args), RowExpr))
		return false;
	return exists_there(shipment, OperatorRelationId, op->opno);
}

/* CASE x WHEN y is printed from the comparisons that the parser made of it. */
static bool
case_can_go(const CaseExpr *expr)
{
	ListCell   *cell;

	foreach(cell, expr->arg ? expr->args : NIL)
	{
		OpExpr	   *test = (OpExpr *) lfirst_node(CaseWhen, cell)->expr;

		if (!IsA(test, OpExpr) || list_length(test->args) != 2 ||
			!IsA(strip_implicit_coercions(linitial(test->args)), CaseTestExpr))
			return false;
	}
	return true;
}

bool
checks_length(Node *node)
{
	Const	   *is_explicit;

	if (!exprIsLengthCoercion(node, NULL) || !IsA(node, FuncExpr) || list_length(((FuncExpr *) node)->args) != 3)
		return false;
	is_explicit = lthird(((FuncExpr *) node)->args);
	return IsA(is_explicit, Const) && !DatumGetBool(is_explicit->constvalue);
}

static bool
has_length_check(Node *node, void *context)
{
	return node != NULL && (checks_length(node) || expression_tree_walker(node, has_length_check, context));
}

bool
expression_can_go(Node *node, Shipment *shipment)
{
	switch (nodeTag(node))
	{
		case T_Var:
			if (((Var *) node)->varattno < 0 || var_is_old_or_new((Var *) node) ||
				(((Var *) node)->varattno == 0 && !table_is_global(get_typ_typrelid(exprType(node)))))
				return false;
			break;
		case T_Const:
			if (!literal_can_go((Const *) node, shipment))
				return false;
			break;
		case T_Param:
			return ((Param *) node)->paramkind == PARAM_SUBLINK;
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
			if (!operator_can_go((OpExpr *) node, shipment))
				return false;
			break;
		case T_ScalarArrayOpExpr:
			if (!exists_there(shipment, OperatorRelationId, ((ScalarArrayOpExpr *) node)->opno))
				return false;
			break;
		case T_SubscriptingRef:
			if (((SubscriptingRef *) node)->refassgnexpr != NULL)
				return false;
			break;
		case T_RowExpr:
			if (!has_default_field_names((RowExpr *) node))
				return false;
			break;
		case T_CoerceViaIO:
			if (reads_date_or_time((CoerceViaIO *) node) ||
				(shipment->link != NULL && prints_by_settings((CoerceViaIO *) node)))
				return false;
			break;
		case T_SubLink:
			return ((SubLink *) node)->subLinkType != MULTIEXPR_SUBLINK;
		case T_CaseExpr:
			if (!case_can_go((CaseExpr *) node))
				return false;
			break;
		case T_CoerceToDomain:
			if (!domain_checks_can_go(exprType(node), shipment))
				return false;
			break;
		case T_ArrayCoerceExpr:
			if (node != (Node *) shipment->assigned &&
				has_length_check((Node *) ((ArrayCoerceExpr *) node)->elemexpr, NULL))
				return false;
			break;
		case T_Aggref:
		case T_ArrayExpr:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
		case T_CollateExpr:
		case T_FieldSelect:
		case T_FuncExpr:
		case T_GroupingFunc:
		case T_MinMaxExpr:
		case T_NamedArgExpr:
		case T_NullTest:
		case T_RelabelType:
		case T_RowCompareExpr:
		case T_WindowFunc:
			break;
		default:
			return false;
	}
	if (shipment->link != NULL)
		return type_can_go(IsA(node, Var) ? getBaseType(exprType(node)) : exprType(node), shipment) &&
			link_collates_alike(shipment->link, node) &&
			(!shipment->is_planned || collation_follows_from_arguments(node)) &&
			!check_functions_in_node(node, function_must_stay, shipment);
	return type_can_go(exprType(node), shipment) &&
		exists_there(shipment, CollationRelationId, exprCollation(node)) &&
		(!shipment->is_planned || collation_follows_from_arguments(node)) &&
		(IsA(node, CoerceViaIO) || !check_functions_in_node(node, function_must_stay, shipment));
}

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
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "planner/dialect.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

/* Built-ins whose result is the same under any deterministic collation. */
static const char *const collation_blind_prefixes[] = {
	"array_append", "array_cat", "array_eq", "array_length", "array_ne", "arraycontain", "arrayoverlap",
	"ascii", "bpchareq", "bpcharlike", "bpcharne", "bpcharnlike", "btrim", "cardinality", "char_length",
	"count", "json_array_element", "json_extract_path", "json_object_field", "jsonb_array_element",
	"jsonb_exists", "jsonb_extract_path", "jsonb_object_field", "left", "length", "lpad", "ltrim", "md5",
	"nameeq", "namene", "octet_length", "position", "repeat", "replace", "reverse", "right", "rpad", "rtrim",
	"split_part", "starts_with", "strpos", "substr", "textcat", "texteq", "textlike", "textne", "textnlike",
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
	return link->extensions != NIL && list_member_oid(link->extensions, getExtensionOfObject(classid, oid));
}

bool
link_equates_alike(const Dialect *link, Oid collation)
{
	return link->has_same_collation || !OidIsValid(collation) || get_collation_isdeterministic(collation);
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

static bool
has_collated_key(List *clauses, List *targets)
{
	ListCell   *cell;

	foreach(cell, clauses)
	{
		if (OidIsValid(exprCollation(get_sortgroupclause_expr(lfirst(cell), targets))))
			return true;
	}
	return false;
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
	if (IsA(node, RowCompareExpr))
		return list_delete_oid(list_concat_unique_oid(NIL, ((RowCompareExpr *) node)->inputcollids), InvalidOid) == NIL;
	if (IsA(node, Aggref) && has_collated_key(((Aggref *) node)->aggorder, ((Aggref *) node)->args))
		return false;
	if (IsA(node, Var))
		return link_equates_alike(link, exprCollation(node));
	return !OidIsValid(collation) ||
		(!IsA(node, MinMaxExpr) && link_equates_alike(link, collation) &&
		 !check_functions_in_node(node, heeds_collation, NULL));
}

bool
link_sorts_alike(const Dialect *link, const Query *query)
{
	ListCell   *cell;

	if (link->has_same_collation)
		return true;
	foreach(cell, query->windowClause)
	{
		if (has_collated_key(lfirst_node(WindowClause, cell)->orderClause, query->targetList))
			return false;
	}
	return !has_collated_key(query->sortClause, query->targetList);
}

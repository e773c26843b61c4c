/*
 * layout.c
 *		The stored form of layouts and their predicates.
 */
#include "postgres.h"

#include "catalog/column_group.h"
#include "catalog/store.h"
#include "catalog/operators.h"
#include "catalog/pg_type.h"
#include "catalog/session.h"
#include "catalog/statistics.h"
#include "catalog/table.h"
#include "compat.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parser.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/ruleutils.h"

#define PREDICATES_PER_PARSE_STATE 32

static Fragment *
fragment_from_row(const CatalogRow *row)
{
	Fragment   *fragment = palloc0(sizeof(Fragment));
	Datum	   *sites;
	int			nsites;

	fragment->name = TextDatumGetCString(row->values[2]);
	if (!row->isnull[3])
		fragment->predicate = TextDatumGetCString(row->values[3]);
	deconstruct_array(DatumGetArrayTypeP(row->values[4]), INT4OID, sizeof(int32), true,
					  TYPALIGN_INT, &sites, NULL, &nsites);
	for (int i = 0; i < nsites; i++)
		fragment->sites = lappend_int(fragment->sites, DatumGetInt32(sites[i]));
	fragment->replication = (Replication) DatumGetInt32(row->values[5]);
	return fragment;
}

static List *
groups_from_array(Datum array)
{
	ArrayType  *oids = DatumGetArrayTypeP(array);
	List	   *groups = NIL;

	for (int i = 0; i < ARR_DIMS(oids)[0]; i++)
		groups = lappend_oid(groups, ((Oid *) ARR_DATA_PTR(oids))[i]);
	return groups;
}

static Datum
groups_as_array(List *groups)
{
	Datum	   *oids = palloc(list_length(groups) * sizeof(Datum));
	ListCell   *cell;

	foreach(cell, groups)
		oids[foreach_current_index(cell)] = ObjectIdGetDatum(lfirst_oid(cell));
	return PointerGetDatum(construct_array(oids, list_length(groups), REGCLASSOID, sizeof(Oid), true,
										   TYPALIGN_INT));
}

bool
layout_read(Oid relid, Layout *layout, TransactionId *xmin)
{
	List	   *rows = catalog_read(CATALOG_LAYOUT, ObjectIdGetDatum(relid));
	CatalogRow *row;
	ListCell   *cell;

	if (rows == NIL)
		return false;
	row = linitial(rows);
	*xmin = row->xmin;
	layout->method = (LayoutMethod) DatumGetChar(row->values[1]);
	layout->parent_key = row->isnull[2] ? NULL : TextDatumGetCString(row->values[2]);
	layout->groups = row->isnull[3] ? NIL : groups_from_array(row->values[3]);
	layout->fragments = NIL;
	foreach(cell, catalog_read(CATALOG_FRAGMENT, ObjectIdGetDatum(relid)))
		layout->fragments = lappend(layout->fragments, fragment_from_row(lfirst(cell)));
	return true;
}

Layout
layout_require(Oid relid)
{
	Layout		layout;
	TransactionId xmin;

	if (!layout_read(relid, &layout, &xmin))
		elog(ERROR, "table %u has no layout", relid);
	return layout;
}

static void
store_fragment(Oid relid, int ordinal, const Fragment *fragment)
{
	Datum		values[6];
	bool		isnull[6] = {0};
	Datum		sites[MAX_SITES];
	ListCell   *cell;

	foreach(cell, fragment->sites)
		sites[foreach_current_index(cell)] = Int32GetDatum(lfirst_int(cell));

	values[0] = ObjectIdGetDatum(relid);
	values[1] = Int32GetDatum(ordinal);
	values[2] = CStringGetTextDatum(fragment->name);
	isnull[3] = fragment->predicate == NULL;
	values[3] = isnull[3] ? (Datum) 0 : CStringGetTextDatum(fragment->predicate);
	values[4] = PointerGetDatum(construct_array(sites, list_length(fragment->sites), INT4OID,
												sizeof(int32), true, TYPALIGN_INT));
	values[5] = Int32GetDatum(fragment->replication);
	catalog_insert(CATALOG_FRAGMENT, values, isnull);
}

static void
delete_layout_rows(Oid relid)
{
	catalog_delete(CATALOG_LAYOUT, catalog_read(CATALOG_LAYOUT, ObjectIdGetDatum(relid)));
	catalog_delete(CATALOG_FRAGMENT, catalog_read(CATALOG_FRAGMENT, ObjectIdGetDatum(relid)));
}

static int
modes_of(const Layout *layout)
{
	int			modes = 0;
	ListCell   *cell;

	foreach(cell, layout->fragments)
	{
		if (list_length(((Fragment *) lfirst(cell))->sites) > 1)
			modes |= MODE_BIT(((Fragment *) lfirst(cell))->replication);
	}
	return modes;
}

void
layout_store(Oid relid, const Layout *layout)
{
	Datum		values[] = {ObjectIdGetDatum(relid), CharGetDatum(layout->method), 0, 0,
	Int32GetDatum(modes_of(layout))};
	bool		isnull[] = {false, false, layout->parent_key == NULL, layout->groups == NIL, false};
	ListCell   *cell;

	delete_layout_rows(relid);
	if (layout->parent_key != NULL)
		values[2] = CStringGetTextDatum(layout->parent_key);
	if (layout->groups != NIL)
	{
		values[3] = groups_as_array(layout->groups);
		column_groups_attach(relid, layout->groups);
	}
	catalog_insert(CATALOG_LAYOUT, values, isnull);
	foreach(cell, layout->fragments)
		store_fragment(relid, foreach_current_index(cell), lfirst(cell));

	/* Plans made while it was an ordinary table depend on nothing else. */
	CacheInvalidateRelcacheByRelid(relid);
	catalog_changed();
}

void
layout_erase(Oid relid)
{
	delete_layout_rows(relid);
	summaries_erase(relid);
	replication_forget(relid);
	catalog_changed();
}

/* The grammar's only entry for a bare expression also takes SELECT's clauses. */
Node *
parse_expression(const char *source)
{
	RawStmt    *raw = linitial_node(RawStmt, raw_parser(source, RAW_PARSE_PLPGSQL_EXPR));
	SelectStmt *select = castNode(SelectStmt, raw->stmt);
	SelectStmt *bare = makeNode(SelectStmt);

	bare->targetList = select->targetList;
	bare->limitOption = select->limitOption;
	if (list_length(select->targetList) != 1 || !equal(select, bare) ||
		linitial_node(ResTarget, select->targetList)->name != NULL)
		ereport(ERROR,
				errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("\"%s\" is not one expression", source));
	return linitial_node(ResTarget, select->targetList)->val;
}

static void
check_predicate_columns(Node *predicate)
{
	ListCell   *cell;

	foreach(cell, pull_var_clause(predicate, 0))
	{
		if (lfirst_node(Var, cell)->varattno <= 0)
			ereport(ERROR,
					errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
					errmsg("a predicate cannot use a system column or the whole row"));
	}
}

static void
predicate_error_context(void *source)
{
	int			position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(source);
	}
	errcontext("predicate of a fragment");
}

static ParseState *
parse_state_over(Relation rel)
{
	ParseState *pstate = make_parsestate(NULL);

	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, false, true),
					 false, true, true);
	return pstate;
}

static Node *
transform_predicate(ParseState *pstate, const char *source)
{
	Node	   *predicate;

	pstate->p_sourcetext = source;
	predicate = transformExpr(pstate, parse_expression(source), EXPR_KIND_CHECK_CONSTRAINT);
	if (exprType(predicate) != BOOLOID)
		predicate = coerce_to_boolean(pstate, predicate, "predicate");
	assign_expr_collations(pstate, predicate);
	return predicate;
}

Node *
predicate_parse(Relation rel, const char *source)
{
	ErrorContextCallback context = {error_context_stack, predicate_error_context,
	unconstify(char *, source)};
	Node	   *predicate;

	error_context_stack = &context;
	predicate = expand_virtual_columns(transform_predicate(parse_state_over(rel), source), rel);
	check_predicate_columns(predicate);
	if (tree_hides_operator(predicate))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a predicate cannot have " HIDDEN_OPERATOR_USE),
				errhint("Write the operator out."));
	if (contain_mutable_functions_after_planning((Expr *) predicate))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("functions in a predicate must be marked IMMUTABLE"));
	error_context_stack = context.previous;
	return predicate;
}

/* Parsing takes several times the memory of its result, which a session keeps. */
List *
predicates_read(Relation rel, List *fragments)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "ddb parsing", ALLOCSET_DEFAULT_SIZES);
	ParseState *pstate = NULL;
	List	   *predicates = NIL;
	ListCell   *cell;

	foreach(cell, fragments)
	{
		const char *source = ((Fragment *) lfirst(cell))->predicate;
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Node	   *predicate;

		if (foreach_current_index(cell) % PREDICATES_PER_PARSE_STATE == 0)
		{
			MemoryContextReset(scratch);
			pstate = parse_state_over(rel);
		}
		predicate = source ? transform_predicate(pstate, source) : NULL;
		MemoryContextSwitchTo(caller);
		predicates = lappend(predicates, copyObject(predicate));
	}
	MemoryContextDelete(scratch);
	return predicates;
}

char *
predicate_deparse(Relation rel, Node *predicate)
{
	int			nest_level = settings_pin();
	char	   *source;

	source = deparse_expression(predicate,
								deparse_context_for(RelationGetRelationName(rel),
													RelationGetRelid(rel)),
								false, false);
	settings_unpin(nest_level);
	return source;
}

/*
 * home_filter.c
 *		SQL by which a site leaves out the copies that another is asked for.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "catalog/placement.h"
#include "catalog/store.h"
#include "compat.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "planner/home_filter.h"
#include "planner/planner.h"
#include "planner/rewrite.h"
#include "planner/shipping.h"
#include "rewrite/rewriteManip.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* In operators: finding a row's fragment, and its parent in a hash table. */
#define MATCHING_COST 8
#define PARENT_COST 16

void
add_table_entry(Query *query, const GlobalTable *table)
{
	RangeTblEntry *rte = makeNode(RangeTblEntry);

	rte->rtekind = RTE_RELATION;
	rte->relid = table->relid;
	rte->relkind = RELKIND_RELATION;
	rte->rellockmode = AccessShareLock;
	rte->inh = rte->inFromCl = true;
	rte->eref = makeAlias(get_rel_name(table->relid), NIL);
	for (int i = 0; i < table->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(table->desc, i);

		rte->eref->colnames =
			lappend(rte->eref->colnames,
					makeString(column->attisdropped ? "" : NameStr(column->attname)));
	}
	query->rtable = lappend(query->rtable, rte);
}

static Expr *
home_number(int home)
{
	return (Expr *) makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(home), false, true);
}

static Expr *
call_for_home(const char *function, const GlobalTable *table, int rti)
{
	static const Oid types[] = {REGCLASSOID, ANYOID};
	List	   *arguments = list_make1(makeConst(REGCLASSOID, -1, InvalidOid, sizeof(Oid),
												 ObjectIdGetDatum(table->relid), false, true));

	if (table->nhomes == 1 || table->placement_columns == NULL)
		return home_number(table->nhomes == 1 ? 0 : Max(home_by_predicate(table, NULL, NULL), 0));
	/* An address is one within a partition. */
	if (table->follows_parent && table->is_partitioned)
		linitial(arguments) =
			makeRelabelType((Expr *) makeVar(1, TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0),
							REGCLASSOID, -1, InvalidOid, COERCE_EXPLICIT_CAST);
	if (table->follows_parent)
		arguments = lappend(arguments,
							makeVar(1, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid,
									0));
	for (int attnum = -1; !table->follows_parent &&
		 (attnum = bms_next_member(table->placement_columns, attnum)) >= 0;)
		arguments = lappend(arguments, column_var(table->desc, (AttrNumber) attnum));
	ChangeVarNodes((Node *) arguments, 1, rti, 0);
	return (Expr *) makeFuncExpr(catalog_function(function, lengthof(types), types), INT4OID,
								 arguments, InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

Expr *
home_expression(const GlobalTable *table, int rti)
{
	return call_for_home("row_home", table, rti);
}

Const *
homes_constant(const Bitmapset *homes)
{
	Datum	   *numbers = palloc(bms_num_members(homes) * sizeof(Datum));
	int			count = 0;

	for (int home = -1; (home = bms_next_member(homes, home)) >= 0;)
		numbers[count++] = Int32GetDatum(home);
	return makeConst(INT4ARRAYOID, -1, InvalidOid, -1,
					 PointerGetDatum(construct_array(numbers, count, INT4OID, sizeof(int32), true,
													 TYPALIGN_INT)), false, false);
}

bool
hides_rows_here(const GlobalTable *table, bool may_lag)
{
	return !bms_is_subset(table->lagging_homes, homes_shown_here(table, may_lag));
}

/* The planner is about to replace the conditions of a union's member, and keeps only these. */
static void
add_to_member(PlannerInfo *root, RelOptInfo *rel, Expr *test)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);

	rte->securityQuals = lappend(list_copy(rte->securityQuals), list_make1(test));
	root->qual_security_level = Max(root->qual_security_level, list_length(rte->securityQuals));
}

static void
add_to_table(PlannerInfo *root, RelOptInfo *rel, Expr *test, Selectivity selectivity)
{
	RestrictInfo *condition = make_simple_restrictinfo(root, test);

	condition->norm_selec = selectivity;
	rel->baserestrictinfo = lappend(rel->baserestrictinfo, condition);
	rel->baserestrict_min_security = 0;
}

/* A plain false would make the planner drop the scan, which is how we learn what the query reads. */
static Expr *
no_row(int rti)
{
	Expr	   *test = make_opclause(lookup_type_cache(OIDOID, TYPECACHE_EQ_OPR)->eq_opr, BOOLOID, false,
									 (Expr *) makeVar(rti, TableOidAttributeNumber, OIDOID, -1, InvalidOid, 0),
									 (Expr *) makeConst(OIDOID, -1, InvalidOid, sizeof(Oid), InvalidOid, false, true),
									 InvalidOid, InvalidOid);

	set_opfuncid((OpExpr *) test);
	return test;
}

static Expr *
is_in_none_of(const GlobalTable *table, int rti, const Bitmapset *homes)
{
	Expr	   *home = call_for_home("known_home", table, rti);
	ScalarArrayOpExpr *test = makeNode(ScalarArrayOpExpr);

	if (IsA(home, Const) && bms_is_member(DatumGetInt32(((Const *) home)->constvalue), homes))
		return no_row(rti);
	test->opno = get_negator(Int4EqualOperator);
	test->opfuncid = get_opcode(test->opno);
	test->location = -1;
	test->args = list_make2(home, homes_constant(homes));
	return (Expr *) test;
}

/* A partition inherits the condition. */
void
hide_lagging_rows(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	AppendRelInfo *append = IS_OTHER_REL(rel) ? root->append_rel_array[rel->relid] : NULL;
	GlobalTable *table = append && OidIsValid(append->parent_reloid) ? NULL : table_get(relid);
	Expr	   *test;

	if (table == NULL || !hides_rows_here(table, plan_may_lag()))
		return;
	test = is_in_none_of(table, (int) rel->relid,
						 bms_difference(table->lagging_homes, homes_shown_here(table, plan_may_lag())));
	if (append != NULL)
		add_to_member(root, rel, test);
	else
		add_to_table(root, rel, test,
					 1 - (double) bms_num_members(table->lagging_homes) /
					 (bms_num_members(table->stored_homes) + 1));
	root->glob->relationOids = lappend_oid(root->glob->relationOids, catalog_relid(CATALOG_LAYOUT));
}

/* Without the COALESCE, a site's planner would expect hardly any row to pass. */
static Expr *
is_listed(Expr *home, int parameter)
{
	ScalarArrayOpExpr *test = makeNode(ScalarArrayOpExpr);
	CoalesceExpr *filter = makeNode(CoalesceExpr);
	Param	   *homes = makeNode(Param);

	homes->paramkind = PARAM_EXTERN;
	homes->paramid = parameter;
	homes->paramtype = INT4ARRAYOID;
	test->opno = Int4EqualOperator;
	test->useOr = true;
	test->args = list_make2(home, homes);
	filter->coalescetype = BOOLOID;
	filter->args = list_make1(test);
	return (Expr *) filter;
}

static Expr *
column_of_key(const KeyColumns *key, int i, int rti)
{
	Node	   *expr = copyObject((Node *) list_nth(key->exprs, i));

	ChangeVarNodes(expr, 1, rti, 0);
	return (Expr *) expr;
}

/* Rows without a parent are in the first home, so if that is wanted, the others' rows are taken away. */
static Node *
filter_by_ancestors(GlobalTable *table, int rti, int parameter, bool wants_first)
{
	Query	   *ancestors = make_select();
	Expr	   *exists = make_sublink(EXISTS_SUBLINK, ancestors, NULL);
	List	   *conditions = NIL;
	Expr	   *test;

	for (int level = 1; table->follows_parent; level++, table = table->parent)
	{
		const ForeignKey *key = table_parent_key(table);
		RangeTblRef *reference = makeNode(RangeTblRef);

		add_table_entry(ancestors, table->parent);
		reference->rtindex = level;
		ancestors->jointree->fromlist = lappend(ancestors->jointree->fromlist, reference);
		for (int i = 0; i < key->parent.ncolumns; i++)
		{
			Expr	   *child = column_of_key(&key->child, i, level == 1 ? rti : level - 1);

			IncrementVarSublevelsUp((Node *) child, level == 1, 0);
			if (exprCollation((Node *) child) != key->parent.collations[i])
				child = (Expr *) collated((Node *) child, key->parent.collations[i]);
			conditions =
				lappend(conditions,
						make_opclause(key_equality_operator(&key->parent, i,
															key->child.operand_types[i]),
									  BOOLOID, false, column_of_key(&key->parent, i, level),
									  child, InvalidOid, key->parent.collations[i]));
		}
	}
	test = is_listed(home_expression(table, list_length(ancestors->rtable)), parameter);
	set_conditions(ancestors, lappend(conditions, wants_first ? make_notclause(test) : test));
	return (Node *) (wants_first ? make_notclause(exists) : exists);
}

Node *
home_filter(GlobalTable *table, int rti, int parameter, bool wants_first)
{
	return table->follows_parent ? filter_by_ancestors(table, rti, parameter, wants_first) :
		(Node *) is_listed(home_expression(table, rti), parameter);
}

Cost
home_filter_cost(const GlobalTable *table)
{
	if (table->nhomes == 1 || !has_replicas(table))
		return 0;
	return table->follows_parent ?
		PARENT_COST * cpu_operator_cost + home_filter_cost(table->parent) :
		MATCHING_COST * cpu_operator_cost;
}
